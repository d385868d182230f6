//! What counts as verified, for ledgers, bundles and proofs alike.

mod decode;
mod record;
mod trust;

pub use decode::RecordDecoder;
pub use record::Record;
pub use trust::{Trust, parse_keys};
