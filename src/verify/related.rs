//! Other runs of a baseline's model and tasks. A publisher who tried several and kept the best must show the rest.

use super::TaskScore;
use crate::proof::RunId;
use crate::words::{number, some_of, time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A run in the publisher's ledger that has the model, and a task, of one of the baseline's runs.
///
/// It is part of a bundle's signed statement, so a change here changes what is stored.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RelatedRun {
    /// Its id in the ledger.
    pub id: RunId,
    /// Null where its policy keeps even its scores from being published.
    pub name: Option<String>,
    /// When it was opened, in milliseconds since 1970, by its author's clock.
    pub recorded: u64,
    /// How it ended.
    pub state: RunState,
    /// How it differs from the baseline's run, as `layer.field`. Only the layers, where its name is null.
    pub differs: Vec<String>,
    /// Its main score in each task that it shares with the baseline. Null where its policy withholds them.
    pub scores: Option<Vec<TaskScore>>,
}

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// It ran to its end, and was closed.
    Finished,
    /// It was never closed, or its harness stopped early.
    Unfinished,
    /// Some of its results were erased since.
    Erased,
}

impl std::fmt::Display for RelatedRun {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let name = self.name.clone().unwrap_or_else(|| format!("run {}", self.id.short()));
        let state = match self.state {
            RunState::Finished => "finished",
            RunState::Unfinished => "never finished",
            RunState::Erased => "results erased",
        };
        write!(f, "{name} ({}, {state}): ", time(self.recorded))?;
        match self.scores.as_deref() {
            None => f.write_str("its policy withholds its scores")?,
            Some([]) => f.write_str("no score")?,
            Some(scores) => {
                let spell = |own: &TaskScore| format!("{} {} ({})", own.task, number(own.score), own.denominator());
                f.write_str(&some_of(scores.iter().map(spell)))?;
            }
        }
        if self.differs.is_empty() {
            f.write_str("; no recorded setting differs")
        } else {
            write!(f, "; differs in {}", some_of(&self.differs))
        }
    }
}
