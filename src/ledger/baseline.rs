//! Baselines: closed runs under a name that never moves, with a signed disposition.

use super::{Key, Ledger, Writer, name_number};
use crate::error::{Error, Result};
use crate::evidence::Baseline;
use crate::proof::{Entry, Kind};
use crate::verify::Record;

#[derive(Debug, Clone)]
pub struct StoredBaseline {
    pub baseline: Baseline,
    pub entry: Entry,
}

impl StoredBaseline {
    pub fn read(record: &Record) -> Result<Self> {
        Ok(Self { baseline: record.json()?, entry: record.entry.clone() })
    }
}

impl Ledger {
    pub(crate) fn baselines(&self) -> Result<Vec<StoredBaseline>> {
        self.records(Key::Kind(Kind::BASELINE), &|_| true)?.iter().map(StoredBaseline::read).collect()
    }

    /// The first baseline to take the name.
    pub(crate) fn baseline(&self, name: &str) -> Result<Option<StoredBaseline>> {
        for record in self.records(Key::Subject(Kind::BASELINE, name_number(name)), &|_| true)? {
            let stored = StoredBaseline::read(&record)?;
            if stored.baseline.name == name {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// The name of the baseline that corrects this one.
    pub(crate) fn successor(&self, name: &str) -> Result<Option<String>> {
        let later = self.baselines()?.into_iter().find(|later| later.baseline.supersedes.as_deref() == Some(name));
        Ok(later.map(|later| later.baseline.name))
    }
}

impl Writer {
    pub(crate) fn freeze(&mut self, baseline: &Baseline) -> Result<u64> {
        self.require_role_for(Kind::BASELINE)?;
        let name = &baseline.name;
        super::runs::require_name(name)?;
        let policy = self.policy_for(Kind::BASELINE, &baseline.runs.iter().map(|run| run.id).collect::<Vec<_>>())?;
        let draft = [policy.json(Kind::BASELINE, baseline)?.about(None, Some(name_number(name)))];
        let range = self.commit_with(|view| {
            let is_other_run = |id| !matches!(&baseline.runs[..], [only] if only.id == id);
            if view.ledger.baseline(name)?.is_some()
                || view.ledger.run_named(name)?.is_some_and(|run| is_other_run(run.id))
            {
                return Err(Error::input(format!("the name `{name}` is taken, and a name never moves"))
                    .hint(format!("freeze a correction under a new name, with --supersedes {name}")));
            }
            match &baseline.supersedes {
                Some(earlier) if view.ledger.baseline(earlier)?.is_none() => {
                    Err(Error::input(format!("there is no baseline `{earlier}` to supersede")))
                }
                _ => Ok(draft[..].into()),
            }
        })?;
        Ok(range.start)
    }
}
