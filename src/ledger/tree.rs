//! Consistency proofs. Each subtree is hashed from the one commit that ends it, so no hash is cached or believed.

use super::{Ledger, state};
use crate::error::Result;
use crate::proof::{Checkpoint, Commit, Hash, merkle};
use std::collections::HashMap;
use std::ops::Range;

/// Makes proofs, and keeps the subtrees that they share.
pub struct Prover<'a> {
    ledger: &'a Ledger,
    subtrees: HashMap<Range<u64>, Hash>,
    last_read: Option<Commit>,
}

impl Prover<'_> {
    /// The proof that the ledger as it now is extends its first `size` records.
    pub fn consistency(&mut self, size: u64) -> Result<Vec<Hash>> {
        merkle::prove_consistency(size, self.ledger.size(), &mut |range| self.subtree(range))
    }

    fn subtree(&mut self, range: Range<u64>) -> Result<Hash> {
        if let Some(known) = self.subtrees.get(&range) {
            return Ok(*known);
        }
        let last = range.end - 1;
        let commit =
            match self.last_read.take().filter(|commit| (commit.header.first..commit.header.end()).contains(&last)) {
                Some(commit) => commit,
                None => state::commit_holding(&*self.ledger.store, last)?,
            };
        let hash = commit.subtree(range.clone());
        self.subtrees.insert(range, hash);
        self.last_read = Some(commit);
        Ok(hash)
    }
}

impl Ledger {
    pub(crate) fn prover(&self) -> Prover<'_> {
        Prover { ledger: self, subtrees: HashMap::new(), last_read: None }
    }

    /// For a checkpoint no larger than the ledger.
    pub(super) fn extends(&self, earlier: &Checkpoint) -> Result<bool> {
        Ok(merkle::is_consistent(earlier.tree(), self.checkpoint().tree(), &self.prover().consistency(earlier.size)?))
    }
}
