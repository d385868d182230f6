//! Findings: what a rule saw, as data, and the words that are rendered from it.

mod code;
mod wording;

pub use code::Code;
pub(super) use code::{CutOff, Objection, Seen, Variation};
pub(super) use wording::{effect, names};

use crate::evidence::{CaseRef, Layer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// A kind of failure to reproduce.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    /// A layer changed, or the task, the model's name or the metric is missing.
    Identity,
    /// The run did not go as configured.
    Execution,
    /// Results and scores do not fit together.
    Contract,
    /// Nothing changed, yet the results differ.
    Variation,
    /// Raw output or grader detail is not at hand.
    Evidence,
    /// No one layer can be given the credit.
    Attribution,
}

impl Class {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How much weight a finding has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The evidence shows it.
    Fault,
    /// The evidence suggests it, or it may have been meant.
    Warning,
}

/// Which of two runs shows a finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WhichRun {
    /// The first.
    A,
    /// The second.
    B,
    /// Each of them, alike.
    Both,
}

/// One fault or warning. Its message never quotes a case, so it can be stored and published with the scores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Its kind, which follows from `code`.
    pub class: Class,
    /// What was seen, for a program.
    pub code: Code,
    /// Whether it is a fault or a warning.
    pub severity: Severity,
    /// In a diagnosis, the run that shows it on its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub side: Option<WhichRun>,
    /// The tasks that show it. Empty when it is about the whole run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<String>,
    /// The first case that shows it.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub case: Option<CaseRef>,
    /// How many cases, trials, grades or scores show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The layer that changed, or that was claimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
    /// What was seen, for a person.
    pub message: String,
    /// What to do about it.
    pub next: String,
}

impl Finding {
    /// The finding as a baseline's record writes it down.
    pub(crate) fn as_frozen(&self) -> String {
        match self.severity {
            Severity::Fault => format!("{}: {}", self.class.name(), self.message),
            Severity::Warning => format!("warning: {}", self.message),
        }
    }
}

/// What a rule returns: a finding before it is put into words.
#[derive(Debug, Clone)]
pub(super) struct Found {
    pub seen: Seen,
    pub severity: Severity,
    pub side: Option<WhichRun>,
    pub tasks: Vec<String>,
    pub case: Option<CaseRef>,
    pub count: u64,
}

impl Found {
    pub fn fault(seen: Seen) -> Self {
        Self { seen, severity: Severity::Fault, side: None, tasks: Vec::new(), case: None, count: 0 }
    }

    pub fn warning(seen: Seen) -> Self {
        Self { severity: Severity::Warning, ..Self::fault(seen) }
    }

    pub fn counting(self, count: u64) -> Self {
        Self { count, ..self }
    }

    pub fn in_task(self, task: &str) -> Self {
        Self { tasks: vec![task.into()], ..self }
    }

    /// The finding about `tasks`, unless there are none.
    pub fn in_tasks<'a>(mut self, tasks: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        self.tasks = tasks.into_iter().map(String::from).collect();
        if self.tasks.is_empty() { Vec::new() } else { vec![self] }
    }

    /// The finding about `cases`, each given by its task and its id, unless there are none.
    pub fn in_cases<'a>(mut self, cases: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<Self> {
        let mut tasks = BTreeSet::new();
        for (task, case) in cases {
            self.case.get_or_insert_with(|| CaseRef::new(task, case));
            self.count += 1;
            tasks.insert(task);
        }
        self.in_tasks(tasks)
    }

    pub fn code(&self) -> Code {
        Code::from(&self.seen)
    }

    pub fn class(&self) -> Class {
        self.code().class()
    }

    pub fn is_fault(&self) -> bool {
        self.severity == Severity::Fault
    }

    /// Whether another run shows the same thing, in as many cases of the same tasks.
    pub fn is_like(&self, other: &Self) -> bool {
        self.seen == other.seen && self.count == other.count && self.tasks == other.tasks
    }

    pub fn message(&self) -> String {
        let message = wording::message(self);
        match self.side {
            None => message,
            Some(WhichRun::A) => format!("A: {message}"),
            Some(WhichRun::B) => format!("B: {message}"),
            Some(WhichRun::Both) => format!("both runs: {message}"),
        }
    }

    /// `a` and `b` are the runs as the user would type them. For a check, both are its one run.
    pub fn into_finding(self, a: &str, b: &str) -> Finding {
        let layer = match self.seen {
            Seen::LayerChanged { layer, .. } | Seen::ClaimUnsupported { layer, .. } => Some(layer),
            _ => None,
        };
        Finding {
            class: self.class(),
            code: self.code(),
            message: self.message(),
            next: wording::next(&self, a, b),
            severity: self.severity,
            side: self.side,
            tasks: self.tasks,
            case: self.case,
            count: Some(self.count).filter(|count| *count > 0),
            layer,
        }
    }
}

/// Puts what the rules found into words: the faults in the order of their classes, and then the warnings.
pub(super) fn in_words(found: Vec<Found>, a: &str, b: &str) -> (Vec<Finding>, Vec<Finding>) {
    let findings = found.into_iter().map(|found| found.into_finding(a, b));
    let (mut faults, warnings): (Vec<_>, Vec<_>) = findings.partition(|finding| finding.severity == Severity::Fault);
    faults.sort_by_key(|finding| finding.class);
    (faults, warnings)
}

/// The classes of `findings`, each once, in the taxonomy's order.
pub(super) fn classes(findings: &[Finding]) -> Vec<Class> {
    let classes: BTreeSet<_> = findings.iter().map(|finding| finding.class).collect();
    classes.into_iter().collect()
}
