//! The records outside a run that an erasure from it must also take.

use super::annotate::remarks_subject;
use super::erase_plan::Choice;
use super::{Key, Ledger, StoredRun};
use crate::audit::Rules;
use crate::error::Result;
use crate::proof::{Entry, Kind, RunId};
use crate::verify::StoredBaseline;
use serde::Deserialize;

impl Ledger {
    /// The records outside a run that may quote what goes from it, each with the run whose hold keeps it, if any.
    pub(super) fn mentions_of(
        &self,
        run: &StoredRun,
        choice: &Choice,
        touches_cases: bool,
        baselines: &[StoredBaseline],
    ) -> Result<Vec<(Entry, Option<RunId>)>> {
        let authority = self.authority();
        let mut entries = Vec::new();
        if touches_cases || choice.name {
            entries.extend(self.entries(Key::Subject(Kind::REMARKS, remarks_subject(run.id)), &|_| true)?);
        }
        if run.is_format_1 && (choice.all_ids || !choice.ids.is_empty()) {
            entries.extend(self.diagnoses_of(run.id)?);
        }
        let mut found = Vec::new();
        for entry in entries {
            let holder = entry.run.filter(|_| entry.run != Some(run.id) && authority.is_held(entry.run));
            found.push((entry, holder));
        }
        if choice.is_whole && choice.all_ids {
            for stored in baselines.iter().filter(|stored| stored.has_run(run.id)) {
                let mut runs = stored.baseline.runs.iter().map(|other| other.id);
                let holder = runs.find(|other| *other != run.id && authority.is_held(Some(*other)));
                let parts = stored.parts.iter().filter(|part| choice.name || part.kind == Kind::BASELINE_WORDING);
                found.extend(parts.map(|part| (part.clone(), holder)));
                if choice.name {
                    found.extend(self.rules_against(&stored.baseline.name)?.into_iter().map(|entry| (entry, holder)));
                }
            }
        }
        if choice.name {
            found.extend(self.rules_against(&run.opening.name)?.into_iter().map(|entry| (entry, None)));
        }
        found.retain(|(entry, _)| authority.erasure_of(entry.index).is_none());
        Ok(found)
    }

    /// The registered rules that have this name for their baseline.
    fn rules_against(&self, name: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for record in self.records(Key::Kind(Kind::RULES), &|_| true)? {
            let baseline = record.json::<Rules>().ok().and_then(|rules| rules.baseline?.run);
            if baseline.as_deref() == Some(name) {
                entries.push(record.entry);
            }
        }
        Ok(entries)
    }

    /// Format 1 has the ids of cases in the diagnosis itself.
    fn diagnoses_of(&self, run: RunId) -> Result<Vec<Entry>> {
        #[derive(Deserialize)]
        struct Diagnosed {
            runs: Vec<RunId>,
        }
        let mut entries = Vec::new();
        for record in self.records(Key::Kind(Kind::DIAGNOSIS), &|_| true)? {
            if record.entry.run == Some(run) || record.json().is_ok_and(|own: Diagnosed| own.runs.contains(&run)) {
                entries.push(record.entry);
            }
        }
        Ok(entries)
    }
}
