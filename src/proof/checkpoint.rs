//! Checkpoints (c2sp.org/tlog-checkpoint), with one extension line:
//!
//! ```text
//! evl/5f0c…      the origin: the first 16 bytes of the first entry's leaf hash
//! 83             the number of records
//! rKbDipC…=      the root of their tree
//! commit 41      the first record of the commit that this checkpoint ends
//! ```

use super::{Hash, Note, Signer};
use crate::error::{Error, Result};
use base64::prelude::*;

/// A signed claim about the whole ledger up to some size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
    pub first: u64,
    pub note: Note,
}

impl Checkpoint {
    pub fn origin_of(first_leaf: &Hash) -> String {
        format!("evl/{}", hex::encode(&first_leaf[..16]))
    }

    pub fn sign(origin: String, size: u64, root: Hash, first: u64, signer: &Signer) -> Self {
        Self { note: Note::sign(&text(&origin, size, &root, first), signer), origin, size, root, first }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let note = Note::parse(bytes)?;
        Self::of_note(note).ok_or_else(|| Error::failed("not the checkpoint of an evl ledger"))
    }

    fn of_note(note: Note) -> Option<Self> {
        let lines: Vec<_> = note.text().lines().collect();
        let [origin, size, root, first] = lines[..] else { return None };
        let origin = origin.to_owned();
        let size = size.parse().ok()?;
        let root = BASE64_STANDARD.decode(root).ok()?.try_into().ok()?;
        let first = first.strip_prefix("commit ")?.parse().ok()?;
        // Numbers can be spelled in several ways, and only one of them is taken.
        if first >= size || text(&origin, size, &root, first) != note.text() {
            return None;
        }
        Some(Self { origin, size, root, first, note })
    }

    /// Names the commit's records in a message.
    pub fn describe_commit(&self) -> String {
        super::commit::describe_records(self.first..self.size)
    }

    pub fn as_str(&self) -> &str {
        self.note.as_str()
    }

    pub fn tree(&self) -> (u64, &Hash) {
        (self.size, &self.root)
    }
}

fn text(origin: &str, size: u64, root: &Hash, first: u64) -> String {
    format!("{origin}\n{size}\n{}\ncommit {first}\n", BASE64_STANDARD.encode(root))
}
