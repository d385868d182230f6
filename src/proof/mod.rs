//! The format: entries, the Merkle tree, signed commits, and who may sign what.
//!
//! Nothing here touches a file, a clock or a source of randomness. docs/format.md specifies the same bytes.

mod authority;
pub mod body;
mod checkpoint;
mod commit;
pub mod control;
mod entry;
mod key;
mod kind;
pub mod merkle;
mod note;
mod receipt;
mod runs;

pub use authority::{Authority, Erasure, Member};
pub use checkpoint::Checkpoint;
pub use commit::{Commit, HEADER_BYTES, Header, RECORDS_MAX, Tip};
pub use entry::{Entry, RunId, Seal};
pub use key::{PublicKey, Signer};
pub use kind::{ErasedWith, InBundle, Kind, Role};
pub use merkle::Hash;
pub use note::Note;
pub use receipt::Receipt;
pub use runs::{RunBook, RunTally};

#[cfg(test)]
mod vectors;
