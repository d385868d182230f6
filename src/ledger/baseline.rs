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
        let records = self.records(Key::Subject(Kind::BASELINE, name_number(name)), &|_| true)?;
        Ok(records
            .iter()
            .map(StoredBaseline::read)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .find(|stored| stored.baseline.name == name))
    }

    /// The name of the baseline that corrects this one.
    pub(crate) fn successor(&self, name: &str) -> Result<Option<String>> {
        Ok(self
            .baselines()?
            .into_iter()
            .map(|stored| stored.baseline)
            .find(|later| later.supersedes.as_deref() == Some(name))
            .map(|later| later.name))
    }
}

impl Writer {
    pub(crate) fn freeze(&mut self, baseline: &Baseline) -> Result<u64> {
        self.require_role_for(Kind::BASELINE)?;
        let name = &baseline.name;
        super::runs::require_name(name)?;
        let policy = self.policy_for(Kind::BASELINE, &baseline.runs.iter().map(|run| run.id).collect::<Vec<_>>())?;
        let draft = [policy.json(Kind::BASELINE, baseline)?.about(None, Some(name_number(name)))];
        let range = self.commit_with(|turn| {
            let is_other_run = |id| !matches!(&baseline.runs[..], [only] if only.id == id);
            if turn.ledger.baseline(name)?.is_some()
                || turn.ledger.run_named(name)?.is_some_and(|run| is_other_run(run.id))
            {
                return Err(Error::input(format!("the name `{name}` is taken, and a name never moves"))
                    .hint(format!("freeze a correction under a new name, with --supersedes {name}")));
            }
            match &baseline.supersedes {
                Some(earlier) if turn.ledger.baseline(earlier)?.is_none() => {
                    Err(Error::input(format!("there is no baseline `{earlier}` to supersede")))
                }
                _ => Ok(draft[..].into()),
            }
        })?;
        Ok(range.start)
    }
}
