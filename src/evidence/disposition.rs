//! The decision that is signed when a run is frozen.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a run can serve as a baseline. It says nothing of the model's quality.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "native", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Disposition {
    /// Usable for controlled comparison
    Usable,
    /// Repair before comparison
    Repair,
    /// Blocked by authority or policy
    Blocked,
}

impl Disposition {
    /// The same in words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Usable => "usable for controlled comparison",
            Self::Repair => "repair before comparison",
            Self::Blocked => "blocked by authority or policy",
        }
    }
}
