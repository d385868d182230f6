//! The failure taxonomy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A kind of failure to reproduce.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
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
        ["identity", "execution", "contract", "variation", "evidence", "attribution"][self as usize]
    }
}

/// One failure. Its words never quote a case, so it can be stored and published with the scores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Its kind.
    pub class: Class,
    /// What was seen.
    pub message: String,
    /// What to do about it.
    pub next: String,
}

impl Finding {
    pub(crate) fn new(class: Class, message: impl Into<String>, next: impl Into<String>) -> Self {
        Self { class, message: message.into(), next: next.into() }
    }
}

/// The classes of `findings`, each once, in the taxonomy's order.
pub fn classes(findings: &[Finding]) -> Vec<Class> {
    Vec::from_iter(findings.iter().map(|finding| finding.class).collect::<std::collections::BTreeSet<_>>())
}
