//! The records that freeze runs: what was decided, then its name, then its words. A change here changes what is stored.

use super::Record;
use crate::error::{Error, Result};
use crate::evidence::{Absence, Baseline, Disposition, FrozenRun};
use crate::proof::{Entry, Kind, RunId};
use serde::{Deserialize, Serialize};

/// The body of a `baseline` record. It outlives every erasure, so it holds all that a verdict rests on, and no text.
#[derive(Serialize, Deserialize)]
pub struct BaselineRecord {
    runs: Vec<FrozenRecord>,
    disposition: Disposition,
    /// The index of the record of the baseline that this one corrects.
    corrects: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct FrozenRecord {
    id: RunId,
    /// How many faults it was frozen with.
    faults: usize,
}

/// The body of a `baseline-wording` record.
#[derive(Serialize, Deserialize)]
pub struct BaselineWording {
    caveats: Vec<String>,
    question: Option<String>,
    decision: Option<String>,
    /// Those of each run, in order.
    failures: Vec<Vec<String>>,
}

/// A baseline as its records tell it.
#[derive(Debug, Clone)]
pub struct StoredBaseline {
    /// Without a name that can be read, it is called `baseline-` and the index of its record.
    pub baseline: Baseline,
    /// The entry of the `baseline` record.
    pub entry: Entry,
    /// Those of its name and its wording. A baseline of format 1 has none.
    pub parts: Vec<Entry>,
    pub(super) corrects: Option<u64>,
}

impl BaselineRecord {
    pub fn new(baseline: &Baseline, corrects: Option<u64>) -> Self {
        let runs = baseline.runs.iter().map(|run| FrozenRecord { id: run.id, faults: run.failures.len() });
        Self { runs: runs.collect(), disposition: baseline.disposition, corrects }
    }
}

impl BaselineWording {
    pub fn new(baseline: &Baseline) -> Self {
        Self {
            caveats: baseline.caveats.clone(),
            question: baseline.question.clone(),
            decision: baseline.decision.clone(),
            failures: baseline.runs.iter().map(|run| run.failures.clone()).collect(),
        }
    }

    /// Words that are gone must not read as if there had been nothing to say.
    fn absent(why: Absence) -> Self {
        let caveats = vec![format!("The baseline's wording, with any caveats, is {}.", why.name())];
        Self { caveats, question: None, decision: None, failures: Vec::new() }
    }
}

impl StoredBaseline {
    /// Whether [`Self::all_among`] reads records of this kind.
    pub fn takes(kind: Kind) -> bool {
        matches!(kind, Kind::BASELINE | Kind::BASELINE_NAME | Kind::BASELINE_WORDING)
    }

    /// The baselines among some records, in order. Their runs go by their ids until [`Self::name_runs`].
    pub fn all_among(records: &[Record]) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for (place, record) in records.iter().enumerate() {
            if record.entry.kind != Kind::BASELINE || record.body.is_err() {
                continue;
            }
            let part = |offset: usize, kind: Kind| {
                let is_own =
                    |next: &&Record| next.entry.kind == kind && next.entry.index == record.entry.index + offset as u64;
                records.get(place + offset).filter(is_own)
            };
            found.push(match (part(1, Kind::BASELINE_NAME), part(2, Kind::BASELINE_WORDING)) {
                (Some(name), Some(wording)) => Self::of_parts(record, name, wording)?,
                // Format 1 has all of it in the one record.
                _ => Self { baseline: record.json()?, entry: record.entry.clone(), parts: Vec::new(), corrects: None },
            });
        }
        Ok(found)
    }

    fn of_parts(record: &Record, name: &Record, wording: &Record) -> Result<Self> {
        let decided: BaselineRecord = record.json()?;
        let words = match &wording.body {
            Ok(_) => wording.json()?,
            Err(why) => BaselineWording::absent(*why),
        };
        let mut failures = words.failures.into_iter();
        let mut runs = Vec::new();
        for FrozenRecord { id, faults } in decided.runs {
            let failures = match failures.next() {
                Some(failures) if failures.len() == faults => failures,
                Some(_) => return Err(Error::failed(format!("{wording}: it lists other faults than {record} counts"))),
                None if faults == 0 => Vec::new(),
                None => vec![format!("{}, in words that cannot be read", crate::words::count(faults, "fault"))],
            };
            runs.push(FrozenRun { id, name: id.short(), identity: None, failures });
        }
        let baseline = Baseline {
            name: name.json_if_present()?.unwrap_or_else(|| format!("baseline-{}", record.entry.index)),
            runs,
            disposition: decided.disposition,
            caveats: words.caveats,
            question: words.question,
            decision: words.decision,
            supersedes: decided.corrects.map(|index| format!("baseline-{index}")),
        };
        let parts = vec![name.entry.clone(), wording.entry.clone()];
        Ok(Self { baseline, entry: record.entry.clone(), parts, corrects: decided.corrects })
    }

    /// A baseline cites the one that it corrects by its record, so that the name can be erased.
    pub fn name_corrected(all: &mut [Self]) {
        for place in 0..all.len() {
            let Some(index) = all[place].corrects else { continue };
            if let Ok(earlier) = all.binary_search_by_key(&index, |own| own.entry.index) {
                all[place].baseline.supersedes = Some(all[earlier].baseline.name.clone());
            }
        }
    }

    pub fn name_runs(&mut self, name_of: impl Fn(RunId) -> Option<String>) {
        for run in &mut self.baseline.runs {
            if let Some(name) = name_of(run.id) {
                run.name = name;
            }
        }
    }

    pub fn has_run(&self, id: RunId) -> bool {
        self.baseline.runs.iter().any(|run| run.id == id)
    }

    pub fn corrects(&self, earlier: &Self) -> bool {
        match self.corrects {
            Some(index) => index == earlier.entry.index,
            None => self.parts.is_empty() && self.baseline.supersedes.as_ref() == Some(&earlier.baseline.name),
        }
    }
}
