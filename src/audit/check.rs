//! One run on its own: its identity, its denominators, and whether its scores follow from its rows.

mod answers;
mod contract;
mod evidence;
mod execution;
mod facts;
mod grades;
mod identity;
#[cfg(test)]
mod tests;

pub(super) use facts::Facts;

use super::Outcome;
use super::finding::{Class, Code, Finding, classes, in_words};
use super::inventory::{self, Field, Sent};
use super::segments::{self, Segment};
use super::tally::{Coverage, Score, Tally, has_failed};
use crate::evidence::{Absence, AuditLabel, Defect, Disposition, GradeCounts, Identity, Run};
use crate::parallel;
use crate::words::count;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

/// The result of checking one run.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Check {
    /// The name by which the run was asked for.
    pub run: String,
    /// What wrote it.
    pub format: String,
    /// It was closed, and did not stop early.
    pub finished: bool,
    /// The answers came from the test double, so the run tests a pipeline and no model.
    pub test_double: bool,
    /// A pass with no finding, inconclusive if the only one is `grade-disputed`, and otherwise a fail.
    pub outcome: Outcome,
    /// The disposition that the run supports.
    pub disposition: Disposition,
    /// The classes of `findings`.
    pub classes: Vec<Class>,
    /// The faults.
    pub findings: Vec<Finding>,
    /// The warnings.
    pub suspicions: Vec<Finding>,
    /// Worth knowing, and no failure.
    pub notes: Vec<String>,
    /// The digests of what the run was. Null where they are locked, withheld or erased.
    pub identity: Option<Identity>,
    /// What the identity is made of, and what it lacks.
    pub fields: Vec<Field>,
    /// Settings that were both declared and seen in calls.
    pub sent: Vec<Sent>,
    /// The cases of all tasks.
    pub cases: Coverage,
    /// The grades of all tasks and metrics.
    pub grades: GradeCounts,
    /// Each metric of each task, then of each suite.
    pub scores: Vec<Score>,
    /// Each task's main metric by segment.
    pub segments: Vec<Segment>,
    /// The audit labels in force.
    pub labels: Labels,
}

/// Audit labels in force. They stand beside the scores and never enter them.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Labels {
    /// The cases that errored or fell short of full marks.
    pub failures: u64,
    /// Those of them that have no label.
    pub unlabelled_failures: u64,
    /// The cases by their latest label.
    pub counts: BTreeMap<AuditLabel, u64>,
    /// Cases on which the latest labels of two labellers differ, as `task/case`.
    pub disputed: Vec<String>,
}

/// Checks one run.
pub fn check(run: &Run) -> Check {
    let tally = Tally::of(run);
    let (found, (identity, fields, sent)) = parallel::join(
        || Facts::of(run, &tally).apply_rules(),
        || (run.identity(), inventory::fields(run), inventory::sent(run)),
    );
    let (findings, suspicions) = in_words(found, &run.name, &run.name);
    let mut grades = GradeCounts::default();
    for score in tally.scores().filter(|score| !score.is_suite) {
        grades += score.grades;
    }
    Check {
        run: run.name.clone(),
        format: if run.manifest.format.is_empty() { "events".into() } else { run.manifest.format.clone() },
        finished: run.is_finished(),
        test_double: run.manifest.test_double,
        outcome: outcome(&findings),
        disposition: disposition(run, &findings),
        classes: classes(&findings),
        findings,
        suspicions,
        notes: notes(run),
        identity,
        fields,
        sent,
        cases: tally.total(),
        grades,
        scores: tally.scores().cloned().collect(),
        segments: segments::of_run(run, &tally),
        labels: labels(run, &tally),
    }
}

fn outcome(faults: &[Finding]) -> Outcome {
    if faults.is_empty() {
        Outcome::Pass
    } else if faults.iter().all(|fault| fault.code == Code::GradeDisputed) {
        Outcome::Inconclusive
    } else {
        Outcome::Fail
    }
}

fn disposition(run: &Run, faults: &[Finding]) -> Disposition {
    if faults.is_empty() {
        return Disposition::Usable;
    }
    let is_locked =
        run.absent_header.is_some() || run.all_cases().any(|(_, case)| case.absence == Some(Absence::Locked));
    if is_locked && faults.iter().all(|fault| fault.class == Class::Evidence) {
        Disposition::Blocked
    } else {
        Disposition::Repair
    }
}

fn notes(run: &Run) -> Vec<String> {
    let mut notes = Vec::new();
    if run.manifest.test_double {
        notes.push("the answers came from a test double, and say nothing about a live model".into());
    }
    let trials = run.all_cases().flat_map(|(_, case)| &case.trials);
    let retried = trials.filter(|trial| trial.retries > 0 && trial.error_class.is_none()).count();
    if retried > 0 {
        notes.push(format!("{} succeeded after a retry", count(retried, "trial")));
    }
    if run.stray_labels > 0 {
        notes.push(format!("{} label(s) name no case of the run", run.stray_labels));
    }
    if run.redacted > 0 {
        notes.push("credentials were removed from the log".into());
    }
    for defect in &run.summary.defects {
        if let Defect::Note(note) = defect {
            notes.push(note.clone());
        }
    }
    notes
}

fn labels(run: &Run, tally: &Tally) -> Labels {
    let mut labels = Labels::default();
    for (task, case) in run.all_cases() {
        if has_failed(case, tally.tasks[task].metrics.first()) {
            labels.failures += 1;
            labels.unlabelled_failures += u64::from(case.labels.is_empty());
        }
        let Some(latest) = case.labels.last() else { continue };
        *labels.counts.entry(latest.label).or_default() += 1;
        let by_labeller: BTreeMap<_, _> = case.labels.iter().map(|label| (&label.by, label.label)).collect();
        if by_labeller.values().any(|label| *label != latest.label) {
            labels.disputed.push(format!("{task}/{}", case.id));
        }
    }
    labels
}
