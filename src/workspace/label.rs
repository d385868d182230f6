//! `label`: signs why cases failed. A label never changes a score.

use super::Workspace;
use super::cases::{Origin, Texts};
use crate::audit::has_failed;
use crate::error::Result;
use crate::evidence::{AuditLabel, Case, CaseRef, CaseText, Event, Item, KeepText, Label, Metric, Run, Trial};
use crate::import::read_labels;
use crate::ledger::{Appender, PolicyChoice, StoredRun};
use crate::privacy::scrub_str;
use crate::proof::{Kind, RunId};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;
use std::path::Path;

/// What may go with one case's label.
#[derive(Debug, Clone, Default)]
pub struct LabelOptions {
    /// Needed only where several tasks have a case of that id.
    pub task: Option<String>,
    /// It is stored as the run's text is, without any secret in it.
    pub note: Option<String>,
}

/// What labelling added.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Labelled {
    /// How many labels were signed.
    pub added: usize,
    /// Rows of the sheet that already were the label in force.
    pub unchanged: usize,
    /// Cases that another labeller had labelled otherwise.
    pub disagreements: Vec<String>,
}

/// A failure that has no label yet, with the text of its first trial that failed.
#[derive(Debug, Clone, Default)]
pub struct FailedCase {
    /// The task that it belongs to.
    pub task: String,
    /// Its id.
    pub case: String,
    /// What the model was asked.
    pub prompt: Option<String>,
    /// What it answered.
    pub output: Option<String>,
    /// What it should have answered.
    pub target: Option<String>,
    /// The part of the output that was graded.
    pub extracted: Option<String>,
    /// What the grader said.
    pub reason: Option<String>,
    /// Why the call failed.
    pub error: Option<String>,
    /// What may explain the failure.
    pub signs: Vec<FailureSign>,
}

/// Something about a failure that points to a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum FailureSign {
    /// A token limit cut the output.
    #[strum(to_string = "it ended at the token limit")]
    Truncated,
    /// The grader could not parse the output.
    #[strum(to_string = "the grader found no answer in the output")]
    Unparsed,
    /// The right answer may have been missed.
    #[strum(to_string = "the output holds the target")]
    HoldsTarget,
    /// There is nothing to judge it by.
    #[strum(to_string = "its text is locked or erased")]
    TextAbsent,
}

/// What a labeller makes of one failure.
#[derive(Debug, Clone)]
pub enum LabelAnswer {
    /// Sign this label.
    Label {
        /// Why the case failed.
        label: AuditLabel,
        /// In the labeller's own words.
        note: Option<String>,
    },
    /// Leave it unlabelled.
    Skip,
    /// Leave it and all the rest.
    Stop,
}

impl Workspace {
    /// Labels one case. Files are imported first, unless they already were.
    pub fn label(&self, run: &str, case: &str, label: AuditLabel, options: &LabelOptions) -> Result<Labelled> {
        self.labelling(run, |labeller, run| {
            let (task, case) = run.find_case(options.task.as_deref(), case)?;
            let label = Label { task: task.into(), case: case.id.clone(), label, note: options.note.clone(), by: None };
            labeller.sign(vec![(label, case.labels.last())])
        })
    }

    /// Signs the labels of a CSV or JSONL sheet. One bad row refuses them all.
    pub fn label_from_sheet(&self, run: &str, sheet: &Path) -> Result<Labelled> {
        self.labelling(run, |labeller, run| {
            let standing: HashMap<_, _> =
                run.all_cases().map(|(task, case)| ((task, case.id.as_str()), case.labels.last())).collect();
            let mut changed = Vec::new();
            for label in read_labels(sheet, run)? {
                let earlier = standing.get(&(label.task.as_str(), label.case.as_str())).copied().flatten();
                // A sheet comes back with every label that it was exported with.
                if earlier.is_some_and(|earlier| repeats(&label, earlier)) {
                    labeller.labelled.unchanged += 1;
                } else {
                    changed.push((label, earlier));
                }
            }
            labeller.sign(changed)
        })
    }

    /// Calls `ask` with each unlabelled failure, its number from 1, and how many there are. Each label is signed as it
    /// is given, so none is lost if `ask` then fails.
    pub fn label_failures(
        &self,
        run: &str,
        mut ask: impl FnMut(&FailedCase, usize, usize) -> std::io::Result<LabelAnswer>,
    ) -> Result<Labelled> {
        self.labelling(run, |labeller, run| {
            let failures = unlabelled_failures(run, labeller.appender.writer()?.ledger().existing_run(labeller.run)?)?;
            for (place, failure) in failures.iter().enumerate() {
                match ask(failure, place + 1, failures.len())? {
                    LabelAnswer::Label { label, note } => {
                        let task = failure.task.clone();
                        let case = failure.case.clone();
                        labeller.sign(vec![(Label { task, case, label, note, by: None }, None)])?;
                    }
                    LabelAnswer::Skip => {}
                    LabelAnswer::Stop => break,
                }
            }
            Ok(())
        })
    }

    fn labelling(&self, run: &str, work: impl FnOnce(&mut Labeller, &Run) -> Result<()>) -> Result<Labelled> {
        let session = self.session();
        let resolved = session.resolve(run)?;
        if session.ledger_if_any()?.is_some() {
            // Files are labelled in the ledger too, so the user must hear of its doubts.
            session.ledger()?;
        }
        let id = session.ensure_kept(&resolved, Kind::LABEL)?;
        session.appending(PolicyChoice::default(), |appender| {
            let writer = appender.writer()?;
            writer.require_role_for(Kind::LABEL)?;
            let name = writer.member()?.name.clone();
            let run = Run::read(&writer.ledger().existing_run(id)?, KeepText::Nothing)?;
            let mut labeller = Labeller { appender, run: id, name, labelled: Labelled::default() };
            work(&mut labeller, &run)?;
            Ok(labeller.labelled)
        })
    }
}

struct Labeller<'a> {
    appender: &'a mut Appender,
    run: RunId,
    /// Of the key that signs.
    name: String,
    labelled: Labelled,
}

impl Labeller<'_> {
    /// Each label comes with the one in force for its case.
    fn sign(&mut self, labels: Vec<(Label, Option<&Label>)>) -> Result<()> {
        let mut items = Vec::new();
        for (mut label, earlier) in labels {
            if let Some(earlier) = earlier
                && earlier.label != label.label
                && let Some(other) = &earlier.by
                && *other != self.name
            {
                let case = CaseRef::new(&label.task, &label.case);
                self.labelled.disagreements.push(format!("{case}: {other} said {}", earlier.label.name()));
            }
            let note = label.note.as_deref().map(scrub_str);
            let redacted = note != label.note;
            label.note = note;
            items.push(Item { redacted, ..Event::Label(label).into() });
        }
        self.labelled.added += items.len();
        self.appender.append_to(self.run, items)
    }
}

/// Whether a sheet's label says what the one in force does. A sheet's cells are trimmed.
fn repeats(label: &Label, earlier: &Label) -> bool {
    let note = label.note.as_deref().map(scrub_str);
    label.label == earlier.label && note.as_deref() == earlier.note.as_deref().map(str::trim)
}

fn unlabelled_failures(run: &Run, stored: StoredRun) -> Result<Vec<FailedCase>> {
    let mut metrics = HashMap::new();
    let mut cases = Vec::new();
    for (task, case) in run.all_cases() {
        let metric = metrics.entry(task).or_insert_with(|| run.metrics(task).into_iter().next());
        if case.labels.is_empty() && has_failed(case, metric.as_ref()) {
            cases.push((task, case));
        }
    }
    let mut texts = Texts::new(Origin::Ledger(Box::new(stored)), &cases);
    let mut failures = Vec::new();
    for (place, (task, case)) in cases.iter().enumerate() {
        failures.push(FailedCase::of(task, case, metrics[task].as_ref(), texts.get(place)?));
    }
    Ok(failures)
}

impl FailedCase {
    fn of(task: &str, case: &Case, metric: Option<&Metric>, text: &CaseText) -> Self {
        let mut failed = Self { task: task.into(), case: case.id.clone(), ..Self::default() };
        if case.content.is_some() {
            failed.prompt = Some(text.asked.prompt.as_deref().unwrap_or(text.asked.shown()).into());
            failed.target = text.asked.target.as_deref().map(Into::into);
        }
        let first_failed = case.trials.iter().find(|trial| trial_has_failed(trial, metric));
        if let Some(trial) = first_failed.or(case.trials.first()) {
            failed.add_trial(trial, metric, text);
        }
        if case.absence.is_some() {
            failed.signs.push(FailureSign::TextAbsent);
        }
        failed
    }

    fn add_trial(&mut self, trial: &Trial, metric: Option<&Metric>, text: &CaseText) {
        if let Some(said) = text.trial(trial.number) {
            self.output.clone_from(&said.output);
            self.error.clone_from(&said.error);
            if let Some(grade) = metric.and_then(|metric| said.grade(&metric.name)) {
                self.extracted.clone_from(&grade.extracted);
                self.reason.clone_from(&grade.reason);
            }
        }
        if trial.is_truncated() {
            self.signs.push(FailureSign::Truncated);
        }
        if metric.and_then(|metric| trial.grade(&metric.name)).is_some_and(|grade| grade.unparsed) {
            self.signs.push(FailureSign::Unparsed);
        }
        if let (Some(output), Some(target)) = (&self.output, &self.target)
            && !target.trim().is_empty()
            && output.contains(target.trim())
        {
            self.signs.push(FailureSign::HoldsTarget);
        }
    }
}

fn trial_has_failed(trial: &Trial, metric: Option<&Metric>) -> bool {
    if trial.error_class.is_some() {
        return true;
    }
    let Some(metric) = metric else { return false };
    let Some(score) = trial.grade(&metric.name).and_then(|grade| grade.score) else { return false };
    if metric.lower_is_better { score > 0.0 } else { score < 1.0 }
}
