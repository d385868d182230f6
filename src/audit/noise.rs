//! How often outputs differ when nothing changed.

use super::pairing::Pairing;
use super::stats;
use crate::evidence::{Case, Digest, Run};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;

/// The noise floor, beside the difference between the two runs.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Noise {
    /// The chance that two trials of one case, under one configuration, give different outputs.
    pub share: f64,
    /// How many cases that rests on.
    pub cases: usize,
    /// The same chance between the two runs.
    pub between_runs: f64,
    /// The 95% intervals of the two shares do not overlap, and the runs differ more.
    pub exceeded: bool,
}

/// Measures noise from the trials within `runs`, and between each of `repeats` and the run that it repeats.
pub fn measure(runs: [&Run; 2], pairing: &Pairing, repeats: &[Pairing]) -> Option<Noise> {
    let within = runs.iter().flat_map(|run| run.all_cases()).filter_map(|(_, case)| disagreement(case, case));
    let across =
        |pairing: &Pairing| pairing.pairs().filter_map(|(_, pair)| disagreement(pair.a, pair.b)).collect::<Vec<_>>();
    let floor: Vec<_> = within.chain(repeats.iter().flat_map(across)).collect();
    let between = across(pairing);
    if floor.is_empty() || between.is_empty() {
        return None;
    }
    let mean = |shares: &[f64]| shares.iter().sum::<f64>() / shares.len() as f64;
    let share = mean(&floor);
    let between_runs = mean(&between);
    let exceeded = stats::wilson(between_runs, between.len() as f64)[0] > stats::wilson(share, floor.len() as f64)[1];
    Some(Noise { share, cases: floor.len(), between_runs, exceeded })
}

/// The chance that a trial of `a` and another of `b` differ. A cached answer is no new trial.
fn disagreement(a: &Case, b: &Case) -> Option<f64> {
    let outputs = |case: &Case| {
        let live = case.trials.iter().filter(|trial| !trial.cached && trial.error_class.is_none());
        live.filter_map(|trial| Some(trial.output.as_ref()?.digest)).collect::<Vec<Digest>>()
    };
    let is_itself = std::ptr::eq(a, b);
    if is_itself && a.trials.len() < 2 {
        return None;
    }
    let ours = outputs(a);
    let theirs = outputs(b);
    let mut times = HashMap::<_, usize>::new();
    for output in &theirs {
        *times.entry(output).or_default() += 1;
    }
    let pairs_with_itself = if is_itself { ours.len() } else { 0 };
    let equal = ours.iter().filter_map(|output| times.get(output)).sum::<usize>() - pairs_with_itself;
    let all = ours.len() * theirs.len() - pairs_with_itself;
    if all > 0 { Some(1.0 - equal as f64 / all as f64) } else { None }
}
