//! Where a run stands with its retention period, with holds and with erasure.

use crate::proof::RunId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a run must stay, has gone, or should have gone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retention {
    /// A legal hold, on it or on the whole ledger, keeps it from erasure.
    pub held: bool,
    /// How much of it was erased. Null if nothing was.
    pub erased: Option<ErasedExtent>,
    /// When its retention ends, or that of a run which it repeats if that is sooner. Null if it may be kept for good.
    pub due: Option<String>,
    /// It is past that date, and still has records that `erase --expired` takes.
    pub overdue: bool,
}

/// How much of a run was erased.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErasedExtent {
    /// Some of its text is left.
    InPart,
    /// None of its text is left. Its ids and scores may be.
    AllText,
}

/// A run that is held, erased or overdue.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct MarkedRun {
    /// Its id in the ledger.
    pub id: RunId,
    /// Its name. In an audit pack, its short id where its policy does not publish scores.
    pub name: String,
    /// Which of those it is.
    #[serde(flatten)]
    pub retention: Retention,
}

impl Retention {
    /// A word or two for each thing that is so. Empty for a run that is simply kept.
    pub fn marks(&self) -> Vec<&'static str> {
        let mut marks = Vec::new();
        if self.held {
            marks.push("held");
        }
        if self.overdue {
            marks.push("overdue");
        }
        if let Some(extent) = self.erased {
            marks.push(extent.describe());
        }
        marks
    }
}

impl ErasedExtent {
    /// The same in words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::InPart => "erased in part",
            Self::AllText => "erased",
        }
    }
}
