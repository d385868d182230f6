//! Audit labels: why a recorded failure happened. They never change a score.

use super::json::{self, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a case failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", try_from = "String")]
#[schemars(!try_from)]
pub enum AuditLabel {
    /// The answer ignored the required form.
    Format,
    /// The grader rejected a right answer.
    GraderFalseNegative,
    /// A token limit or the runtime cut it short.
    Truncation,
    /// The answer is wrong.
    ModelFailure,
    /// It needs another look.
    Uncertain,
}

impl AuditLabel {
    pub(crate) const ALL: [Self; 5] =
        [Self::Format, Self::GraderFalseNegative, Self::Truncation, Self::ModelFailure, Self::Uncertain];

    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// The short name, the report template's name, and other published ones.
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Format => &["format", "format or instruction failure"],
            Self::GraderFalseNegative => &["grader-false-negative"],
            Self::Truncation => &["truncation", "truncation or runtime related", "truncated or runtime related"],
            Self::ModelFailure => &["model-failure", "substantive model failure"],
            Self::Uncertain => &["uncertain", "uncertain / needs follow-up", "ambiguous requires manual review"],
        }
    }
}

impl std::str::FromStr for AuditLabel {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let letters = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
        let wanted = letters(typed);
        let wanted = wanted.strip_prefix("likely").unwrap_or(&wanted);
        Self::ALL
            .into_iter()
            .find(|label| label.spellings().iter().any(|spelling| letters(spelling) == wanted))
            .ok_or_else(|| format!("`{typed}` is not a label; use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl TryFrom<String> for AuditLabel {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        typed.parse()
    }
}

/// One labeller's judgment of one case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    /// The case's task.
    pub task: String,
    /// The case's id.
    #[serde(deserialize_with = "json::id")]
    pub case: String,
    /// Why it failed.
    pub label: AuditLabel,
    /// The labeller's own words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
    /// Who signed it. The ledger fills this in; a file cannot claim it.
    #[serde(skip_deserializing, skip_serializing_if = "is_default")]
    pub by: Option<String>,
}
