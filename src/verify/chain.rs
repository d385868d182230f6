//! The one checker of signed commits: who signed each, whether they might, and whether its bodies are what it says.
//!
//! A ledger gives it whole commits, a bundle parts of commits, and a proof one entry. That the entries lie under the
//! commit's checkpoint is shown before they come here, by `Commit::parse`, `Excerpt::prove` or `Receipt::parse`.

use super::Record;
use crate::error::{Error, Result};
use crate::proof::merkle::sha256;
use crate::proof::{Authority, Checkpoint, Entry};

/// The authority records of a ledger so far, each of them checked.
#[derive(Debug, Clone, Default)]
pub struct Chain {
    authority: Authority,
}

/// What the stored bytes of a record are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Intact,
    /// An erasure lists the record, so the bytes must not be used.
    Erased,
    Changed,
}

/// Gives the stored body of an authority record.
pub type Bodies<'a> = dyn Fn(&Entry) -> Result<Vec<u8>> + 'a;

impl Chain {
    /// For a reader who is shown only some of the authority records.
    pub fn excerpted() -> Self {
        Self { authority: Authority::excerpted() }
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// Takes in the next commit. After an error the chain may hold part of it, and must be dropped.
    pub fn accept(&mut self, checkpoint: &Checkpoint, entries: &[Entry], bodies: &Bodies) -> Result<()> {
        self.authorise(entries, bodies)?;
        self.require_signature(checkpoint, entries)
    }

    /// Takes in the records that an excerpt shows of a commit, which must not start before `next_index`.
    pub fn accept_excerpt(&mut self, checkpoint: &Checkpoint, records: &[Record], next_index: u64) -> Result<()> {
        if checkpoint.first < next_index {
            return Err(Error::failed(format!("record {}: its commit is repeated, or out of order", checkpoint.first)));
        }
        let entries: Vec<_> = records.iter().map(|record| record.entry.clone()).collect();
        let body_of = |entry: &Entry| {
            let place = records.partition_point(|record| record.entry.index < entry.index);
            let left_out = |_| Error::failed(format!("record {}: its body was left out, and may not be", entry.index));
            records[place].body.clone().map_err(left_out)
        };
        self.accept(checkpoint, &entries, &body_of)
    }

    /// The part of [`Self::accept`] that a writer needs for a commit that it has just signed itself.
    pub fn authorise(&mut self, entries: &[Entry], bodies: &Bodies) -> Result<()> {
        for entry in entries {
            if !Self::is_changed_by(entry) {
                self.authority.permit(entry)?;
                continue;
            }
            let body = bodies(entry)?;
            if sha256(&body) != *entry.stored_hash() {
                return Err(changed_body(entry));
            }
            self.authority.apply(entry, &body)?;
        }
        Ok(())
    }

    /// Whether taking in `entry` changes a chain. A commit with no such entry only needs [`Self::recheck`].
    pub fn is_changed_by(entry: &Entry) -> bool {
        entry.is_authority() || entry.index == 0
    }

    /// Checks a commit that the chain has passed: its signature, and each entry against the authority of its time.
    pub fn recheck(&self, checkpoint: &Checkpoint, entries: &[Entry]) -> Result<()> {
        self.require_signature(checkpoint, entries)?;
        self.require_permitted(entries)
    }

    /// The part of [`Self::recheck`] that needs no signature to be checked.
    pub fn require_permitted(&self, entries: &[Entry]) -> Result<()> {
        for entry in entries {
            if entry.is_authority() && self.authority.records().binary_search(&entry.index).is_err() {
                let problem = format!("record {}: later entries pass over this authority record", entry.index);
                return Err(Error::failed(problem));
            }
            self.authority.permit(entry)?;
        }
        Ok(())
    }

    fn require_signature(&self, checkpoint: &Checkpoint, entries: &[Entry]) -> Result<()> {
        // A commit of which nothing is shown vouches for nothing, so nothing rests on who signed it.
        let Some(first) = entries.first() else { return Ok(()) };
        let check = || {
            if entries.iter().any(|entry| entry.author != first.author) {
                return Err(Error::failed("the commit has several authors"));
            }
            checkpoint.note.require_sole_signer(&self.authority.member(first.author)?.key)
        };
        check().map_err(|error| error.at(checkpoint.describe_commit()))
    }

    /// Judges the bytes that a store holds for a record.
    pub fn judge_body(&self, entry: &Entry, stored: &[u8]) -> Result<Body> {
        match self.authority.excuse_for(entry)? {
            Some(erasure) if erasure.is_done && stored.iter().any(|&byte| byte != 0) => {
                Err(Error::failed(format!("record {}: it was erased, yet its body is not all zeros", entry.index)))
            }
            Some(_) => Ok(Body::Erased),
            None if sha256(stored) == *entry.stored_hash() => Ok(Body::Intact),
            None => Ok(Body::Changed),
        }
    }
}

pub fn changed_body(entry: &Entry) -> Error {
    Error::failed(format!("record {}: its body was changed, and no erasure lists it", entry.index))
}
