//! A run's closing record commits to all of its records, so that none can be left out unnoticed.

use super::control::Close;
use super::{Commit, Entry, Hash, Kind, RunId};
use crate::error::{Error, Result};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};

/// The records of one run so far.
#[derive(Clone, Default)]
pub struct RunTally {
    pub count: u64,
    pub is_closed: bool,
    leaves: Sha256,
}

impl RunTally {
    /// Takes in any record that names the run.
    pub fn add(&mut self, entry: &Entry, leaf: &Hash) {
        if entry.kind.is_part_of_run() {
            self.count += 1;
            self.leaves.update(leaf);
        }
        self.is_closed |= entry.kind == Kind::CLOSE;
    }

    /// Takes in the records of `commit` that name `run`.
    pub fn add_from(&mut self, commit: &Commit, run: RunId) {
        for (entry, leaf) in commit.entries.iter().zip(&commit.leaves) {
            if entry.run == Some(run) {
                self.add(entry, leaf);
            }
        }
    }

    /// Whether the run is open and has exactly `count` records.
    pub fn is_open_at(&self, count: u64) -> bool {
        !self.is_closed && self.count == count
    }

    pub fn close(&self) -> Close {
        Close { count: self.count, digest: self.leaves.clone().finalize().into() }
    }
}

/// Checks that every run opens once, closes at most once, and closes on exactly its records.
#[derive(Default)]
pub struct RunBook {
    open: BTreeMap<RunId, RunTally>,
    closed: BTreeSet<RunId>,
}

impl RunBook {
    /// `close` is the content of a closing record.
    pub fn add(&mut self, entry: &Entry, leaf: &Hash, close: Option<&Close>) -> Result<()> {
        if !entry.kind.shapes_run() {
            return Ok(());
        }
        let fail = |problem| Err(Error::failed(format!("record {}: {problem}", entry.index)));
        let Some(run) = entry.run else { return fail("it names no run") };
        if entry.kind == Kind::RUN
            && (self.closed.contains(&run) || self.open.insert(run, RunTally::default()).is_some())
        {
            return fail("it opens a run a second time");
        }
        let Some(tally) = self.open.get_mut(&run) else { return fail("its run is not open") };
        tally.add(entry, leaf);
        if entry.kind == Kind::CLOSE {
            if close != Some(&tally.close()) {
                return fail("the run was closed on other records than these: one is missing or added");
            }
            self.open.remove(&run);
            self.closed.insert(run);
        }
        Ok(())
    }

    pub fn closed(&self) -> &BTreeSet<RunId> {
        &self.closed
    }

    pub fn unfinished(&self) -> usize {
        self.open.len()
    }
}
