//! All that the rules about two runs are given. It is worked out once, and no rule changes it.

use super::DiagnoseOptions;
use crate::audit::compare::shared_metrics;
use crate::audit::finding::Found;
use crate::audit::layers::{self, LayerReport, LayerStatus};
use crate::audit::noise::{self, Noise};
use crate::audit::pairing::{Pair, Pairing};
use crate::audit::tally::{Score, Tally, case_score};
use crate::evidence::{Layer, Metric, Run, Setting};
use crate::parallel;
use schemars::JsonSchema;
use serde::Serialize;

/// More trials cannot make any one trial come out otherwise, so this circumstance explains nothing.
pub const TRIALS: &str = "trials";

pub struct PairFacts<'a> {
    pub runs: [&'a Run; 2],
    pub tallies: [&'a Tally; 2],
    pub pairing: Pairing<'a>,
    pub layers: Vec<LayerReport>,
    pub changed: Vec<Layer>,
    pub unobservable: Vec<String>,
    pub cases: PairCounts,
    pub differing: Vec<Differing<'a>>,
    /// Whether some task has a score in both runs.
    pub has_scores: bool,
    pub noise: Option<Noise>,
    pub claim: Option<Layer>,
    /// What the rules about one run find in each.
    pub own_faults: Vec<Found>,
    pub notes: Vec<String>,
}

/// How the cases of two runs paired up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
pub struct PairCounts {
    /// Cases that both runs have.
    pub paired: usize,
    /// Cases that only the first run has.
    pub only_a: usize,
    /// Cases that only the second run has.
    pub only_b: usize,
    /// Pairs whose outputs differ.
    pub outputs_differ: usize,
    /// Pairs whose scores differ on some metric.
    pub scores_differ: usize,
    /// Pairs in which both outputs could be read.
    pub outputs_compared: usize,
}

/// A pair whose output, score or ending differs.
pub struct Differing<'a> {
    pub tasks: [&'a str; 2],
    pub pair: Pair<'a>,
    pub score_moved: bool,
    /// The metric that moved, or else the main one.
    pub metrics: Option<[&'a Metric; 2]>,
}

impl<'a> PairFacts<'a> {
    pub fn of(runs: [&'a Run; 2], tallies: [&'a Tally; 2], options: &DiagnoseOptions<'a>) -> Self {
        let pairing = Pairing::new(runs[0], runs[1]);
        let (cases, differing) = count_cases(runs, tallies, &pairing);
        let (repeats, notes) = repeats(runs, tallies, &options.noise);
        let noise = noise::measure(runs, &pairing, &repeats);
        let (mut layers, own_faults) =
            parallel::join(|| layers::compare(runs, tallies, &pairing), || super::own_faults(runs, tallies));
        promote_circumstances(&mut layers, runs, noise.as_ref(), options.strict);
        let has_score = |tally: &Tally, task: &str| {
            tally.tasks[task].scores.iter().any(|score| score.score.is_some() || score.cases.scored > 0)
        };
        let mut tasks = pairing.tasks.iter();
        Self {
            runs,
            tallies,
            has_scores: tasks.any(|task| has_score(tallies[0], task.names[0]) && has_score(tallies[1], task.names[1])),
            pairing,
            changed: layers::changed(&layers).map(|report| report.layer).collect(),
            layers,
            unobservable: runs[0].unobservable().intersection(&runs[1].unobservable()).cloned().collect(),
            cases,
            differing,
            noise,
            claim: options.claim,
            own_faults,
            notes,
        }
    }

    /// Each score of a task or a suite that both runs have.
    pub fn shared_scores(&self) -> Vec<[&'a Score; 2]> {
        let [tally_a, tally_b] = self.tallies;
        let mut shared = Vec::new();
        for task in &self.pairing.tasks {
            for [a, b] in shared_metrics(self.tallies, task.names) {
                let scores = tally_a.score(task.names[0], &a.name).zip(tally_b.score(task.names[1], &b.name));
                shared.extend(scores.map(|(a, b)| [a, b]));
            }
        }
        for a in tally_a.suites.values().flatten() {
            let mut of_b = tally_b.suites.get(&a.task).into_iter().flatten();
            shared.extend(of_b.find(|b| b.metric == a.metric).map(|b| [a, b]));
        }
        shared
    }

    pub fn results_differ(&self) -> bool {
        self.cases.outputs_differ + self.cases.scores_differ > 0
    }

    pub fn is_incomplete(&self) -> bool {
        self.runs.iter().any(|run| !run.is_finished()) || self.tallies.iter().any(|tally| tally.total().unscored() > 0)
    }
}

fn count_cases<'a>(
    runs: [&Run; 2],
    tallies: [&'a Tally; 2],
    pairing: &Pairing<'a>,
) -> (PairCounts, Vec<Differing<'a>>) {
    let mut counts = PairCounts::default();
    let mut differing = Vec::new();
    for task in &pairing.tasks {
        let metrics = shared_metrics(tallies, task.names);
        for &pair in &task.pairs {
            let moved = metrics.iter().find(|[a, b]| {
                case_score(pair.a, a).zip(case_score(pair.b, b)).is_some_and(|(a, b)| (a - b).abs() > 1e-9)
            });
            let outputs_differ = pair.outputs_differ();
            counts.paired += 1;
            counts.outputs_compared += usize::from(outputs_differ.is_some());
            counts.outputs_differ += usize::from(outputs_differ == Some(true));
            counts.scores_differ += usize::from(moved.is_some());
            if moved.is_some() || outputs_differ == Some(true) || pair.a.has_error() != pair.b.has_error() {
                let metrics = moved.or(metrics.first()).copied();
                differing.push(Differing { tasks: task.names, pair, score_moved: moved.is_some(), metrics });
            }
        }
    }
    counts.only_a = runs[0].all_cases().count() - counts.paired;
    counts.only_b = runs[1].all_cases().count() - counts.paired;
    (counts, differing)
}

/// Pairs each noise run with the run that it repeats. One that repeats neither is left out, with a note.
fn repeats<'a>(runs: [&'a Run; 2], tallies: [&Tally; 2], noise: &[&'a Run]) -> (Vec<Pairing<'a>>, Vec<String>) {
    let mut pairings = Vec::new();
    let mut notes = Vec::new();
    for &repeat in noise {
        if runs.iter().any(|run| run.name == repeat.name) {
            notes.push(format!("{} is one of the two runs, so it measures no noise", repeat.name));
            continue;
        }
        let own_tally = Tally::of(repeat);
        let pair_if_repeated = |(run, tally): (&'a Run, &Tally)| {
            let pairing = Pairing::new(run, repeat);
            let reports = layers::compare([run, repeat], [tally, &own_tally], &pairing);
            if layers::changed(&reports).next().is_none() { Some(pairing) } else { None }
        };
        match runs.into_iter().zip(tallies).find_map(pair_if_repeated) {
            Some(pairing) => pairings.push(pairing),
            None => {
                notes.push(format!("{} has the configuration of neither run, so it measures no noise", repeat.name));
            }
        }
    }
    (pairings, notes)
}

/// Circumstances count as a change when asked, or when nothing else can explain a difference beyond noise.
fn promote_circumstances(reports: &mut [LayerReport], runs: [&Run; 2], noise: Option<&Noise>, strict: bool) {
    let is_beyond_noise = layers::changed(reports).next().is_none() && noise.is_some_and(|noise| noise.exceeded);
    let Some(runtime) = reports.iter_mut().find(|report| report.layer == Layer::Runtime) else { return };
    // A replay has another harness and often another address by its nature, so neither points to a cause.
    // Whatever stands behind that address may differ too, so no other circumstance can be blamed either.
    let is_resent = runs.into_iter().any(is_sent_by_evl)
        && runtime.circumstances.iter().any(|change| change.field == "harness_version" || change.field == "endpoint");
    let is_unexplained = is_beyond_noise && !is_resent;
    let promoted = runtime.circumstances.extract_if(.., |change| strict || (is_unexplained && change.field != TRIALS));
    runtime.changes.extend(promoted);
    if !runtime.changes.is_empty() {
        runtime.status = LayerStatus::Changed;
    }
}

fn is_sent_by_evl(run: &Run) -> bool {
    let harness = run.manifest.settings.circumstances.get("harness_version");
    harness.and_then(Setting::as_str).is_some_and(|version| version.starts_with("evl-"))
}
