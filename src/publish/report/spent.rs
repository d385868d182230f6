//! A run's latency, tokens and cost.

use crate::evidence::{Run, Trial};
use crate::words::count;
use schemars::JsonSchema;
use serde::Serialize;

/// A run's latency, tokens and cost. Each is null where no trial recorded it, and all are null if any case cannot be
/// read: without its text, a trial keeps its figures only if it failed, was cut off or was otherwise unusual.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Spent {
    /// The trials that the run has a response or a grade of.
    pub trials: usize,
    /// The cases whose responses are locked, withheld or erased.
    pub unread_cases: u64,
    /// Of the trials that record a latency.
    pub median_latency_ms: Option<f64>,
    /// The sum over the trials that record it.
    pub input_tokens: Option<u64>,
    /// The sum over the trials that record it.
    pub output_tokens: Option<u64>,
    /// The sum over the trials that record it, in US dollars.
    pub cost: Option<f64>,
    /// How many trials each figure rests on.
    pub recorded_by: RecordedBy,
}

/// How many of a run's trials record each figure.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct RecordedBy {
    /// Their latency.
    pub latency: usize,
    /// The tokens that went in.
    pub input_tokens: usize,
    /// The tokens that came out.
    pub output_tokens: usize,
    /// Their cost.
    pub cost: usize,
}

impl Spent {
    pub(super) fn of(run: &Run) -> Self {
        let trials: Vec<&Trial> = run.all_cases().flat_map(|(_, case)| &case.trials).collect();
        let without_text = run.all_cases().filter(|(_, case)| case.absence.is_some()).count() as u64;
        let unread_cases = without_text + run.absent_cases.values().sum::<u64>();
        if unread_cases > 0 {
            return Self { trials: trials.len(), unread_cases, ..Self::default() };
        }
        let mut latencies: Vec<_> = trials.iter().filter_map(|trial| trial.latency_ms).collect();
        latencies.sort_by(f64::total_cmp);
        let inputs: Vec<_> = trials.iter().filter_map(|trial| trial.usage.input_tokens).collect();
        let outputs: Vec<_> = trials.iter().filter_map(|trial| trial.usage.output_tokens).collect();
        let costs: Vec<_> = trials.iter().filter_map(|trial| trial.cost).collect();
        Self {
            trials: trials.len(),
            unread_cases,
            recorded_by: RecordedBy {
                latency: latencies.len(),
                input_tokens: inputs.len(),
                output_tokens: outputs.len(),
                cost: costs.len(),
            },
            median_latency_ms: latencies.get(latencies.len() / 2).copied(),
            input_tokens: inputs.into_iter().reduce(u64::saturating_add),
            output_tokens: outputs.into_iter().reduce(u64::saturating_add),
            cost: costs.into_iter().reduce(|sum, cost| sum + cost),
        }
    }

    /// `unlogged` is how many cases the harness counted and left no row of.
    pub(super) fn describe(&self, unlogged: u64) -> String {
        if self.unread_cases > 0 {
            let cases = count(self.unread_cases, "case");
            return format!("Latency, tokens and cost are not known, as the responses of {cases} cannot be read.");
        }
        let mut figures = Vec::new();
        if let Some(latency) = self.median_latency_ms {
            figures.push(self.with_scope(format!("a median latency of {latency:.0} ms"), self.recorded_by.latency));
        }
        if let Some(tokens) = self.input_tokens {
            figures.push(self.with_scope(format!("{tokens} tokens in"), self.recorded_by.input_tokens));
        }
        if let Some(tokens) = self.output_tokens {
            figures.push(self.with_scope(format!("{tokens} tokens out"), self.recorded_by.output_tokens));
        }
        if let Some(cost) = self.cost {
            figures.push(self.with_scope(format!("a cost of ${cost:.4}"), self.recorded_by.cost));
        }
        if figures.is_empty() {
            return "Latency, tokens and cost are not known.".into();
        }
        let mut sentence = format!("Over {}: {}.", count(self.trials, "trial"), figures.join(", "));
        if unlogged > 0 {
            sentence += &format!(" That leaves out {} with no row.", count(unlogged, "case"));
        }
        sentence
    }

    fn with_scope(&self, figure: String, recorded_by: usize) -> String {
        if recorded_by == self.trials { figure } else { format!("{figure} (recorded for only {recorded_by} of them)") }
    }
}
