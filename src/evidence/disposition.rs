//! The decision that is signed when a run is frozen.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a run can serve as a baseline. It says nothing of the model's quality.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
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
    pub fn describe(self) -> &'static str {
        ["usable for controlled comparison", "repair before comparison", "blocked by authority or policy"]
            [self as usize]
    }
}
