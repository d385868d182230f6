//! `show --case`: the whole transcript of one case, with who signed it.

use super::Workspace;
use super::cases::read_subjects;
use super::resolve::Resolved;
use crate::error::Result;
use crate::evidence::{Absence, Call, Grade, Label, Response};
use crate::evidence::{Detail, Event, Item, KeepText};
use crate::ledger::StoredRun;
use crate::verify::Record;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashSet;

/// How to find a case, and how much of it to read.
#[derive(Debug, Clone, Default)]
pub struct ShowCaseOptions {
    /// Needed only where several tasks have a case of that id.
    pub task: Option<String>,
    /// Also read the harness's own text of the case, and its recorded calls.
    pub raw: bool,
}

/// All that a run holds of one case.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ShownCase {
    /// The task that it belongs to.
    pub task: String,
    /// Its id.
    pub case: String,
    /// Who signed its records, labels apart. Empty for files, which nobody has signed.
    pub authors: Vec<String>,
    /// The case's own signers are not known, so `authors` names everyone who signed a part of the run.
    pub authors_are_of_run: bool,
    /// Why its text is not shown.
    pub absent: Option<Absence>,
    /// A secret or a masked value was removed from it.
    pub redacted: bool,
    /// One for each trial.
    pub responses: Vec<Response>,
    /// One for each trial and metric.
    pub grades: Vec<Grade>,
    /// Oldest first; the last is in force.
    pub labels: Vec<Label>,
    /// The pieces of the harness's files that it was read from.
    pub raw: Vec<String>,
    /// The recorded calls behind its trials.
    pub calls: Vec<Call>,
}

impl Workspace {
    /// Reads one case of a run, by its id or by the data set's own id.
    pub fn show_case(&self, run: &str, case: &str, options: &ShowCaseOptions) -> Result<ShownCase> {
        let session = self.session();
        let resolved = session.resolve(run)?;
        let detail = if options.raw { Detail::WithRaw } else { Detail::Parsed };
        // A case that is named in full is found without reading the rest of the run.
        if let Some(task) = &options.task
            && let Some(stored) = resolved.stored()
            && let Some(shown) = ShownCase::in_ledger(&stored, task, case, detail)?
            && (!shown.responses.is_empty() || !shown.grades.is_empty())
        {
            return Ok(shown);
        }
        let loaded = resolved.load(KeepText::Nothing)?;
        let (task, found) = loaded.find_case(options.task.as_deref(), case)?;
        if let Some(stored) = resolved.stored()
            && let Some(shown) = ShownCase::in_ledger(&stored, task, &found.id, detail)?
        {
            return Ok(shown);
        }
        let shown = ShownCase::in_stream(&resolved, task, &found.id, detail)?;
        Ok(ShownCase { absent: found.absence, ..shown })
    }
}

impl ShownCase {
    /// None once the key that numbers the run's cases has been erased.
    fn in_ledger(stored: &StoredRun, task: &str, case: &str, detail: Detail) -> Result<Option<Self>> {
        let Some(numbering) = stored.numbering()? else { return Ok(None) };
        let mut shown = Self { task: task.into(), case: case.into(), ..Self::default() };
        let own = HashSet::from([numbering.case(task, case)]);
        read_subjects(stored, &own, detail, |records, items| shown.add_signed(stored, records, items))?;
        let calls: HashSet<_> = shown.call_ids().map(|id| numbering.call(id)).collect();
        if detail != Detail::Parsed && !calls.is_empty() {
            read_subjects(stored, &calls, detail, |records, items| shown.add_signed(stored, records, items))?;
        }
        Ok(Some(shown))
    }

    fn in_stream(resolved: &Resolved, task: &str, case: &str, detail: Detail) -> Result<Self> {
        let mut shown = Self { task: task.into(), case: case.into(), ..Self::default() };
        resolved.source().stream(detail, &mut |items| {
            for item in items {
                shown.add(item);
            }
            Ok(())
        })?;
        // A call comes before the response that names it, so all were kept until here.
        let own: HashSet<_> = shown.call_ids().cloned().collect();
        shown.calls.retain(|call| own.contains(&call.id));
        if let Some(provenance) = resolved.provenance()? {
            shown.authors_are_of_run = provenance.authors.len() > 1;
            shown.authors = provenance.authors;
        }
        Ok(shown)
    }

    fn call_ids(&self) -> impl Iterator<Item = &String> {
        self.responses.iter().flat_map(|response| &response.calls)
    }

    /// Takes records that are all about this case.
    fn add_signed(&mut self, stored: &StoredRun, records: &[Record], items: Vec<Item>) -> Result<()> {
        for record in records {
            let author = &stored.ledger.authority().member(record.entry.author)?.name;
            if record.entry.kind.is_part_of_run() && !self.authors.contains(author) {
                self.authors.push(author.clone());
            }
        }
        for item in items {
            if let Event::Absent { why, .. } = item.event {
                self.absent = Some(why);
            }
            self.add(item);
        }
        Ok(())
    }

    fn add(&mut self, item: Item) {
        let is_own = item.event.case() == Some((&self.task, &self.case));
        if is_own && item.redacted {
            self.redacted = true;
        }
        match item.event {
            Event::Call(call) => self.calls.push(*call),
            Event::Response(response) if is_own => self.responses.push(*response),
            Event::Grade(grade) if is_own => self.grades.push(grade),
            Event::Label(label) if is_own => self.labels.push(label),
            Event::Raw(raw) if is_own => self.raw.push(String::from_utf8_lossy(&raw.bytes).into()),
            _ => {}
        }
    }
}
