//! What counts as verified, for ledgers, bundles, packs and proofs. Nothing here touches a file, a clock or a socket.
//!
//! [`Chain`] is the one checker of signatures, authority and bodies. Each kind of subject puts its commits through
//! it and notes the outcomes on a [`Checklist`], from which the status follows.

mod archive;
mod attestation;
mod bundle;
mod bundle_claims;
mod census;
mod chain;
mod claims;
mod decode;
mod erasure_receipt;
mod excerpt;
mod frozen;
mod opening;
mod outcome;
mod overview;
mod pack;
mod pack_claims;
pub(crate) mod pack_file;
mod pack_records;
mod receipt;
mod record;
mod related;
mod retention;
mod scores;
pub(crate) mod timestamp;
mod trust;

pub use archive::{Members, ReadAt, Zip};
pub use bundle_claims::verify_bundle;
pub use claims::{Claim, ClaimCode, ClaimState, Claims, Verification, VerifyStatus, Warning, WarningCode};
pub use erasure_receipt::ReceiptCounts;
pub use outcome::RecordOutcome;
pub use overview::{BaselineOverview, RunOverview, TaskScore};
pub use pack::{AuditPack, Disclosed, PackedRecord, PackedResults, PackedRun, Period};
pub use pack_claims::verify_pack;
pub use receipt::verify_proof;
pub use related::{RelatedRun, RunState};
pub use retention::{ErasedExtent, MarkedRun, Retention};
pub use timestamp::{Roots, check_time_stamp};
pub use trust::Trust;

pub(crate) use archive::{CHECKPOINT, RECORDS, STATEMENT, is_member_name, missing};
pub(crate) use attestation::{Predicate, Statement};
pub(crate) use bundle::{Bundle, BundledRun, FromLedger};
pub(crate) use bundle_claims::open_bundle;
pub(crate) use census::Census;
pub(crate) use chain::{Body, Chain, changed_body};
pub(crate) use claims::{Checklist, Subject};
pub(crate) use decode::RecordDecoder;
pub(crate) use erasure_receipt::{ErasureReceipt, RECEIPT_START, check_erasure_receipt};
pub(crate) use excerpt::Excerpt;
pub(crate) use frozen::{BaselineRecord, BaselineWording, StoredBaseline};
pub(crate) use opening::{KeyedName, Opening, RunRecord};
pub(crate) use outcome::Surroundings;
pub(crate) use pack::SECTIONS;
pub(crate) use pack_claims::check_pack;
pub(crate) use pack_file::PackFile;
pub(crate) use receipt::{Witness, check_proof};
pub(crate) use record::{FoundText, Record, SharedText, content_as_json, link};
pub(crate) use trust::parse_keys;
