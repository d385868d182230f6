//! Tells each record's run name and outcome, and reads only the few bodies that this takes.

use super::Ledger;
use super::read::Filter;
use crate::error::{Fault, Result};
use crate::evidence::{Baseline, RunHeader};
use crate::proof::{Commit, Entry, Kind, RunId};
use crate::verify::{RecordOutcome, Surroundings};
use std::collections::{BTreeMap, HashMap};

/// After this many runs were looked up one by one, it is quicker to read them all.
const LOOKUPS_MAX: usize = 16;

/// An entry, with what its run is called and what it decided.
pub struct Told<'a> {
    pub entry: &'a Entry,
    pub run_name: Option<&'a str>,
    pub outcome: Option<RecordOutcome>,
}

/// A damaged body costs only its own outcome, so that a damaged ledger can still be listed.
pub struct Narrator<'a> {
    ledger: &'a Ledger,
    /// Grades lie among the responses, so reading them means reading nearly the whole of their commits.
    reads_grades: bool,
    /// None for a run that has no opening which can be read.
    openings: HashMap<RunId, Option<RunHeader>>,
    baselines: BTreeMap<u64, Baseline>,
    has_read_baselines: bool,
}

impl<'a> Narrator<'a> {
    pub fn new(ledger: &'a Ledger, reads_grades: bool) -> Self {
        Self { ledger, reads_grades, openings: HashMap::new(), baselines: BTreeMap::new(), has_read_baselines: false }
    }

    /// Shows `visit` the entries of `commits` that pass `filter`, in order.
    pub fn tell(
        &mut self,
        commits: &[Commit],
        filter: &Filter,
        visit: &mut dyn FnMut(Told) -> Result<()>,
    ) -> Result<()> {
        let entries = commits.iter().flat_map(|commit| &commit.entries);
        let entries: Vec<_> = entries.filter(|entry| filter(entry)).collect();
        let mut last_run = None;
        for entry in &entries {
            if let Some(run) = entry.run
                && entry.run != last_run
            {
                self.learn_run(run)?;
            }
            last_run = entry.run;
            if matches!(entry.kind, Kind::BASELINE | Kind::RELEASE) {
                self.learn_baselines()?;
            }
        }
        let is_read = |entry: &Entry| self.reads(entry.kind) && filter(entry);
        let mut outcomes = BTreeMap::new();
        if unless_damaged(self.read_outcomes(commits, &is_read, &mut outcomes))?.is_none() {
            for commit in commits {
                unless_damaged(self.read_outcomes(std::slice::from_ref(commit), &is_read, &mut outcomes))?;
            }
        }
        for entry in entries {
            let outcome = if self.reads(entry.kind) {
                outcomes.remove(&entry.index).unwrap_or(Some(RecordOutcome::Unreadable))
            } else {
                self.absence(entry)?
            };
            let run_name = self.opening(entry).map(|opening| opening.name.as_str());
            visit(Told { entry, run_name, outcome })?;
        }
        Ok(())
    }

    fn reads(&self, kind: Kind) -> bool {
        if kind == Kind::GRADE { self.reads_grades } else { RecordOutcome::is_told_by(kind) }
    }

    fn opening(&self, entry: &Entry) -> Option<&RunHeader> {
        self.openings.get(&entry.run?)?.as_ref()
    }

    fn read_outcomes(
        &self,
        commits: &[Commit],
        filter: &Filter,
        outcomes: &mut BTreeMap<u64, Option<RecordOutcome>>,
    ) -> Result<()> {
        let authority = self.ledger.authority();
        self.ledger.read_records(commits, filter, &mut |records| {
            for record in records {
                let around =
                    Surroundings { authority, opening: self.opening(&record.entry), baselines: &self.baselines };
                outcomes.insert(record.entry.index, RecordOutcome::of(&record, &around));
            }
            Ok(())
        })
    }

    /// Why a body could not be read, as far as its entry tells.
    fn absence(&self, entry: &Entry) -> Result<Option<RecordOutcome>> {
        if self.ledger.authority().erasure_of(entry.index).is_some() {
            return Ok(Some(RecordOutcome::Erased));
        }
        let Some(seal) = entry.seal else { return Ok(None) };
        Ok(match unless_damaged(self.ledger.data_key(seal.key))? {
            Some(Some(_)) => None,
            _ => Some(RecordOutcome::Locked),
        })
    }

    fn learn_run(&mut self, id: RunId) -> Result<()> {
        if self.openings.contains_key(&id) {
            return Ok(());
        }
        if self.openings.len() == LOOKUPS_MAX {
            for run in unless_damaged(self.ledger.runs())?.unwrap_or_default() {
                self.openings.insert(run.id, Some(run.opening));
            }
        }
        let run = unless_damaged(self.ledger.run(id))?.flatten();
        self.openings.insert(id, run.map(|run| run.opening));
        Ok(())
    }

    fn learn_baselines(&mut self) -> Result<()> {
        if !self.has_read_baselines {
            for stored in unless_damaged(self.ledger.baselines())?.unwrap_or_default() {
                self.baselines.insert(stored.entry.index, stored.baseline);
            }
            self.has_read_baselines = true;
        }
        Ok(())
    }
}

/// None where the evidence is at fault. Any other error is passed on.
pub fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.fault, Fault::Failed | Fault::Unestablished) => Ok(None),
        Err(error) => Err(error),
    }
}
