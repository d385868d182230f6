//! Baselines: closed runs under a name that never moves, with a signed disposition.

use super::{Key, Ledger, Writer};
use crate::error::{Error, Result};
use crate::evidence::Baseline;
use crate::proof::Kind;
use crate::verify::{BaselineRecord, BaselineWording, StoredBaseline};

impl Ledger {
    pub(crate) fn baselines(&self) -> Result<Vec<StoredBaseline>> {
        let mut baselines = self.baselines_without_run_names()?;
        for stored in &mut baselines {
            self.name_runs_of(stored)?;
        }
        Ok(baselines)
    }

    pub(super) fn baselines_without_run_names(&self) -> Result<Vec<StoredBaseline>> {
        let mut baselines = Vec::new();
        self.commits(Some(Key::Kind(Kind::BASELINE)), &mut |commits| {
            self.read_records(commits, &|entry| StoredBaseline::takes(entry.kind), &mut |records| {
                baselines.extend(StoredBaseline::all_among(&records)?);
                Ok(())
            })
        })?;
        StoredBaseline::name_corrected(&mut baselines);
        Ok(baselines)
    }

    /// The first baseline to take the name.
    pub(crate) fn baseline(&self, name: &str) -> Result<Option<StoredBaseline>> {
        let mut found = self.baselines_without_run_names()?.into_iter().find(|stored| stored.baseline.name == name);
        if let Some(stored) = &mut found {
            self.name_runs_of(stored)?;
        }
        Ok(found)
    }

    fn name_runs_of(&self, stored: &mut StoredBaseline) -> Result<()> {
        for frozen in &mut stored.baseline.runs {
            if let Some(run) = self.run(frozen.id)? {
                frozen.name = run.opening.name;
            }
        }
        Ok(())
    }

    /// The name of the baseline that corrects this one.
    pub(crate) fn successor(&self, name: &str) -> Result<Option<String>> {
        let all = self.baselines_without_run_names()?;
        let Some(own) = all.iter().find(|stored| stored.baseline.name == name) else { return Ok(None) };
        Ok(all.iter().find(|later| later.corrects(own)).map(|later| later.baseline.name.clone()))
    }
}

impl Writer {
    /// Signs `baseline`, and leaves its words as they were stored: without secrets, or what its policy masks.
    pub(crate) fn freeze(&mut self, baseline: &mut Baseline) -> Result<u64> {
        self.require_role_for(Kind::BASELINE)?;
        super::runs::require_name(&baseline.name)?;
        let runs: Vec<_> = baseline.runs.iter().map(|run| run.id).collect();
        let of_name = self.policy_for(Kind::BASELINE_NAME, &runs)?;
        let of_wording = self.policy_for(Kind::BASELINE_WORDING, &runs)?;
        for run in &runs {
            let policy = self.policy_for(Kind::BASELINE_WORDING, &[*run])?;
            policy.require_unmasked(&baseline.name)?;
            for words in baseline.caveats.iter_mut().chain(&mut baseline.question).chain(&mut baseline.decision) {
                *words = policy.cleaned(words);
            }
        }
        let name = &baseline.name;
        let range = self.commit_with(|view| {
            if view.ledger.baseline(name)?.is_some() || view.ledger.run_named(name)?.is_some_and(|run| runs != [run.id])
            {
                return Err(Error::input(format!("the name `{name}` is taken, and a name never moves"))
                    .hint(format!("freeze a correction under a new name, with --supersedes {name}")));
            }
            let mut corrects = None;
            if let Some(earlier) = &baseline.supersedes {
                let missing = || Error::input(format!("there is no baseline `{earlier}` to supersede"));
                corrects = Some(view.ledger.baseline(earlier)?.ok_or_else(missing)?.entry.index);
            }
            let drafts = vec![
                of_name.json(Kind::BASELINE, &BaselineRecord::new(baseline, corrects))?,
                of_name.json(Kind::BASELINE_NAME, name)?,
                of_wording.json(Kind::BASELINE_WORDING, &BaselineWording::new(baseline))?,
            ];
            Ok(drafts.into())
        })?;
        Ok(range.start)
    }
}
