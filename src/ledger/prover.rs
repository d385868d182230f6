//! Consistency proofs. Each subtree is hashed from the one commit that ends it, so no hash is cached or believed.

use super::log::{self, Log};
use crate::error::Result;
use crate::proof::{Checkpoint, Commit, Hash, merkle};
use std::collections::HashMap;
use std::ops::Range;

/// Makes proofs, and keeps the subtrees that they share.
pub struct Prover<'a> {
    log: &'a Log,
    subtrees: HashMap<Range<u64>, Hash>,
    last_read: Option<Commit>,
}

impl<'a> Prover<'a> {
    pub(super) fn new(log: &'a Log) -> Self {
        Self { log, subtrees: HashMap::new(), last_read: None }
    }

    /// The proof that the ledger as it now is extends its first `size` records.
    pub fn consistency(&mut self, size: u64) -> Result<Vec<Hash>> {
        merkle::prove_consistency(size, self.log.size(), &mut |range| self.subtree(range))
    }

    fn subtree(&mut self, range: Range<u64>) -> Result<Hash> {
        if let Some(known) = self.subtrees.get(&range) {
            return Ok(*known);
        }
        let last = range.end - 1;
        let commit = match self.last_read.take() {
            Some(commit) if (commit.header.first..commit.header.end()).contains(&last) => commit,
            _ => log::commit_holding(&*self.log.store, last)?,
        };
        let hash = commit.subtree(range.clone());
        self.subtrees.insert(range, hash);
        self.last_read = Some(commit);
        Ok(hash)
    }
}

/// How `log` fails to extend `earlier`, if it does. `source` says where that came from, as "this machine saw".
pub fn contradiction(log: &Log, earlier: &Checkpoint, source: &str) -> Result<Option<String>> {
    let ours = log.checkpoint();
    let size = earlier.size;
    if earlier.origin != ours.origin {
        return Ok(Some(format!("{source} the ledger {}, and this is {}", earlier.origin, ours.origin)));
    }
    if size > ours.size {
        let left = ours.size;
        return Ok(Some(format!(
            "records {left} to {} are gone: {source} {size} records, and {left} remain",
            size - 1
        )));
    }
    if !merkle::is_consistent(earlier.tree(), ours.tree(), &Prover::new(log).consistency(size)?) {
        return Ok(Some(format!("the ledger has forked: {source} other records among the first {size}")));
    }
    Ok(None)
}
