//! What a bundle says was run, for a reader who will open nothing else.

use super::{Bundle, BundledRun};
use crate::audit::Score;
use crate::error::Result;
use crate::evidence::{Disposition, GradeCounts, Provenance, Run, Setting};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The baseline in a bundle.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct BaselineOverview {
    /// Its name.
    pub name: String,
    /// What its signer judged it fit for.
    pub disposition: Disposition,
    /// Who signed it.
    pub frozen_by: String,
    /// When, in milliseconds since 1970, by the signer's clock.
    pub frozen: u64,
    /// The question that its runs are to answer.
    pub question: Option<String>,
    /// The decision that they support.
    pub decision: Option<String>,
    /// The limitations that its signer wrote down.
    pub caveats: Vec<String>,
    /// Prompts and responses are withheld.
    pub scores_only: bool,
}

/// One run in a bundle.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RunOverview {
    /// Its name.
    pub name: String,
    /// The harness that wrote it.
    pub format: String,
    /// The models that were asked for. One whose name is a local path is only a digest.
    pub models: Vec<Setting>,
    /// The names under which the server answered.
    pub served: Vec<Setting>,
    /// When it began, by the harness's own clock. Null where the run does not say.
    #[schemars(with = "Option<String>")]
    pub started: Option<jiff::Timestamp>,
    /// Who put it in the ledger, and when.
    #[serde(flatten)]
    pub provenance: Provenance,
    /// Each metric of each task and suite.
    pub scores: Vec<TaskScore>,
    /// How many of its grades could be checked, and how they came out.
    pub grades: GradeCounts,
}

/// A score with its denominator.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TaskScore {
    /// A task or a suite.
    pub task: String,
    /// The metric's name.
    pub metric: String,
    /// Null where the run gives none.
    pub score: Option<f64>,
    /// How many cases have a grade that can be read.
    pub scored: u64,
    /// How many cases there were meant to be. Null where the run does not say.
    pub planned: Option<u64>,
}

impl BaselineOverview {
    pub(super) fn of(bundle: &Bundle) -> Result<Self> {
        let baseline = bundle.baseline.clone();
        Ok(Self {
            name: baseline.name,
            disposition: baseline.disposition,
            frozen_by: bundle.authority().member(bundle.frozen.author)?.name.clone(),
            frozen: bundle.frozen.time,
            question: baseline.question,
            decision: baseline.decision,
            caveats: baseline.caveats,
            scores_only: bundle.predicate.scores_only,
        })
    }
}

impl RunOverview {
    pub(super) fn of(bundled: &BundledRun, run: &Run, scores: &[Score], grades: GradeCounts) -> Self {
        Self {
            name: bundled.opening.name.clone(),
            format: bundled.opening.format.clone(),
            models: run.model_settings("id"),
            served: run.model_settings("served"),
            started: run.manifest.started,
            provenance: bundled.provenance.clone(),
            scores: scores.iter().map(TaskScore::of).collect(),
            grades,
        }
    }
}

impl TaskScore {
    pub(crate) fn of(score: &Score) -> Self {
        Self {
            task: score.task.clone(),
            metric: score.metric.clone(),
            score: score.score,
            scored: score.cases.scored,
            planned: score.cases.planned,
        }
    }

    /// A headline that its own rows disprove is not passed on under a signature.
    pub(crate) fn undisputed(score: &Score) -> Self {
        let value = if score.agrees == Some(false) { score.recomputed } else { score.score };
        Self { score: value, ..Self::of(score) }
    }

    /// The cases behind the score, in words.
    pub fn denominator(&self) -> String {
        match self.planned {
            Some(planned) if planned != self.scored => format!("{} of {planned} cases", self.scored),
            _ => crate::words::count(self.scored, "case"),
        }
    }
}
