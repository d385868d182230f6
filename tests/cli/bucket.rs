//! One ledger in a bucket, against a real MinIO.
