//! The arithmetic of an isolation: from each case's score under each set of changes to each change's share.

use crate::audit::stats::{self, Interval, Sample};
use crate::audit::{Comparison, PairedScores};
use crate::evidence::Layer;
use schemars::JsonSchema;
use serde::Serialize;

/// The parts sum to the gap. Scores are means over all cases of each task's main metric.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Isolation {
    /// The first run's score.
    pub a: f64,
    /// The second run's score.
    pub b: f64,
    /// B's score less A's.
    pub gap: f64,
    /// The cases that both runs scored and that could be run again.
    pub cases: usize,
    /// What each change does when it alone is made to A.
    pub shares: Vec<Effect>,
    /// What the changes do together beyond the sum of their shares.
    pub interaction: Effect,
    /// What no experiment explained: noise, hidden changes, and layers that could not be switched.
    pub remainder: Effect,
    /// The runs in between, which are now in the ledger.
    pub runs: Vec<String>,
}

/// One part of the gap between two runs.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Effect {
    /// The layers that it is put down to.
    pub layers: Vec<Layer>,
    /// How far it moves the score.
    pub share: f64,
    /// 95%. Null for the case set, whose share is arithmetic.
    pub interval: Option<Interval>,
}

/// The scores of the shared cases. Every list has them in the same order.
pub struct Experiments<'a> {
    pub groups: Vec<Option<&'a str>>,
    /// What each case gained from A to B, as recorded.
    pub recorded_gains: Vec<f64>,
    pub unchanged: Vec<f64>,
    /// The layers of each change, with the scores after that change alone.
    pub alone: Vec<(Vec<Layer>, Vec<f64>)>,
    pub all_changed: Vec<f64>,
}

impl Experiments<'_> {
    pub fn shares(&self) -> Vec<Effect> {
        let mut shares = Vec::new();
        for (layers, scores) in &self.alone {
            let mut pairs = PairedScores::default();
            for (at, group) in self.groups.iter().enumerate() {
                pairs.push(self.unchanged[at], scores[at], *group);
            }
            let mut comparison = Comparison::default();
            pairs.fill(&mut comparison, None);
            let share = comparison.difference.unwrap_or(0.0);
            shares.push(Effect { layers: layers.clone(), share, interval: comparison.interval });
        }
        shares
    }

    pub fn interaction(&self) -> Effect {
        let layers = self.alone.iter().flat_map(|(layers, _)| layers).copied().collect();
        let mut effect = self.mean_effect(layers, |at| {
            let gains_alone: f64 = self.alone.iter().map(|(_, scores)| scores[at] - self.unchanged[at]).sum();
            self.explained_gain(at) - gains_alone
        });
        // One change has nothing to interact with, so its zero is no estimate.
        if self.alone.len() < 2 {
            effect.interval = None;
        }
        effect
    }

    /// `unswitched` are the layers that changed and that no experiment could switch.
    pub fn remainder(&self, unswitched: Vec<Layer>) -> Effect {
        self.mean_effect(unswitched, |at| self.recorded_gains[at] - self.explained_gain(at))
    }

    pub fn mean_recorded_gain(&self) -> f64 {
        self.recorded_gains.iter().sum::<f64>() / self.recorded_gains.len() as f64
    }

    fn explained_gain(&self, at: usize) -> f64 {
        self.all_changed[at] - self.unchanged[at]
    }

    fn mean_effect(&self, layers: Vec<Layer>, value_of_case: impl Fn(usize) -> f64) -> Effect {
        let mut sample = Sample::default();
        for (at, group) in self.groups.iter().enumerate() {
            sample.push(value_of_case(at), *group);
        }
        let range = stats::range_of(sample.values().iter().map(|value| value.abs()));
        Effect { layers, share: sample.mean().unwrap_or(0.0), interval: sample.paired_interval(range, false) }
    }
}
