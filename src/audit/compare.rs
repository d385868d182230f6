//! The scores of two runs side by side, with paired intervals.

use super::segments::divide;
mod suites;

use super::pairing::{Pair, Pairing, TaskPairs};
use super::stats::{self, Interval, Sample};
use super::tally::{Coverage, Score, Tally, case_score, is_plain_mean};
use crate::evidence::{Case, Metric, Run};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

/// One metric in two runs. Differences are the second run less the first.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Comparison {
    /// A task or a suite.
    pub task: String,
    /// The metric's name.
    pub metric: String,
    /// For a breakdown, which part of the task, as `segment=value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment: Option<String>,
    /// The first run's headline.
    pub a: Option<f64>,
    /// The second run's headline.
    pub b: Option<f64>,
    /// Over the paired cases or, where `paired` is null, between the headlines.
    pub difference: Option<f64>,
    /// 95%, for cases like these.
    pub interval: Option<Interval>,
    /// Of the difference; clustered where cases share a group.
    pub stderr: Option<f64>,
    /// McNemar's exact test, for independent pass/fail cases.
    pub p_exact: Option<f64>,
    /// The exact test where it applies, or else the paired t test.
    pub p: Option<f64>,
    /// `p` adjusted by Holm's method across the main metrics of all tasks.
    pub p_holm: Option<f64>,
    /// The least true difference that this many cases would detect 80% of the time.
    pub mde: Option<f64>,
    /// The cases needed to detect the effect that was asked about, or else the observed one.
    pub cases_needed: Option<u64>,
    /// The difference that `cases_needed` is for.
    #[serde(skip)]
    pub(crate) effect: Option<f64>,
    /// The cases scored in both runs.
    pub paired: Option<Paired>,
    /// The cases that only the first run scored.
    pub only_a: Option<Unpaired>,
    /// The cases that only the second run scored.
    pub only_b: Option<Unpaired>,
    /// The denominators of the two headlines.
    pub coverage: [Option<Coverage>; 2],
    /// Whether a fall is an improvement.
    pub lower_is_better: bool,
    /// Whether this is the task's first metric.
    pub is_main: bool,
    /// Whether `task` is a suite.
    pub is_suite: bool,
}

/// The cases that both runs scored.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Paired {
    /// How many there are.
    pub cases: usize,
    /// Their mean in the first run.
    pub a: f64,
    /// Their mean in the second run.
    pub b: f64,
    /// How many rose.
    pub gained: u64,
    /// How many fell.
    pub lost: u64,
    /// The number of groups, if cases share any.
    pub clusters: Option<usize>,
}

/// The cases that only one run scored.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Unpaired {
    /// How many there are.
    pub cases: usize,
    /// Their mean.
    pub score: f64,
}

impl Comparison {
    /// Whether the interval leaves out zero. The interval alone decides, never a p-value.
    pub fn is_beyond_chance(&self) -> bool {
        self.interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }
}

/// The scores of pairs of cases.
#[derive(Default)]
pub struct PairedScores {
    a: Vec<f64>,
    b: Vec<f64>,
    differences: Sample,
}

impl PairedScores {
    pub fn add<'a>(&mut self, pairs: impl IntoIterator<Item = &'a Pair<'a>>, [metric_a, metric_b]: [&Metric; 2]) {
        for pair in pairs {
            if let Some((a, b)) = case_score(pair.a, metric_a).zip(case_score(pair.b, metric_b)) {
                self.push(a, b, pair.a.group.as_deref().or(pair.b.group.as_deref()));
            }
        }
    }

    pub fn push(&mut self, a: f64, b: f64, group: Option<&str>) {
        self.a.push(a);
        self.b.push(b);
        self.differences.push(b - a, group);
    }

    /// Fills in the paired statistics, if there is any pair.
    pub fn fill(&self, comparison: &mut Comparison, effect: Option<f64>) {
        let sample = &self.differences;
        let Some(difference) = sample.mean() else { return };
        let all = || self.a.iter().chain(&self.b).copied();
        let is_binary = all().all(|score| score == 0.0 || score == 1.0);
        let (gained, lost) = sample.flips();
        let cases = sample.values().len();
        let clusters = sample.cluster_count();
        comparison.difference = Some(difference);
        comparison.interval = sample.paired_interval(stats::range_of(all()), is_binary);
        comparison.stderr = sample.stderr();
        comparison.p_exact = (is_binary && clusters.is_none()).then(|| stats::mcnemar(gained, lost));
        comparison.p = comparison.p_exact.or_else(|| sample.p_value());
        comparison.effect = Some(effect.unwrap_or(difference)).filter(|effect| effect.abs() > 1e-9);
        if let Some(variance) = sample.case_variance() {
            comparison.mde = Some(stats::minimum_detectable_effect(variance, cases as f64));
            comparison.cases_needed = comparison.effect.map(|effect| stats::cases_needed(variance, effect));
        }
        let mean = |scores: &[f64]| scores.iter().sum::<f64>() / cases as f64;
        comparison.paired = Some(Paired { cases, a: mean(&self.a), b: mean(&self.b), gained, lost, clusters });
    }
}

/// The metrics of a task that both runs have. Runs that share none are compared on their main ones.
pub fn shared_metrics<'a>(tallies: [&'a Tally; 2], names: [&str; 2]) -> Vec<[&'a Metric; 2]> {
    let of_a = &tallies[0].tasks[names[0]].metrics;
    let of_b = &tallies[1].tasks[names[1]].metrics;
    let mut shared = Vec::new();
    for a in of_a {
        if let Some(b) = of_b.iter().find(|b| Metric::plain_name(&b.name) == Metric::plain_name(&a.name)) {
            shared.push([a, b]);
        }
    }
    if shared.is_empty()
        && let Some((a, b)) = of_a.first().zip(of_b.first())
    {
        shared.push([a, b]);
    }
    shared
}

/// Whether the task's headlines are plain means over rows that are all at hand.
pub fn can_pair(runs: [&Run; 2], tallies: [&Tally; 2], names: [&str; 2], metrics: [&Metric; 2]) -> bool {
    (0..2).all(|side| {
        let score = tallies[side].score(names[side], &metrics[side].name);
        score.is_some_and(|score| score.cases.unlogged == 0)
            && is_plain_mean(runs[side].cases(names[side]), metrics[side])
    })
}

/// Every task and suite, and then the breakdowns by segment.
pub fn scores(
    runs: [&Run; 2],
    tallies: [&Tally; 2],
    pairing: &Pairing,
    effect: Option<f64>,
) -> (Vec<Comparison>, Vec<Comparison>) {
    let mut rows = Vec::new();
    let mut segments = Vec::new();
    let main_score = |side: usize, task: &str| tallies[side].tasks[task].scores.first();
    for task in &pairing.tasks {
        let shared = shared_metrics(tallies, task.names);
        if shared.is_empty() {
            rows.extend(headlines(main_score(0, task.names[0]), main_score(1, task.names[1])));
        }
        for (at, metrics) in shared.into_iter().enumerate() {
            let a = tallies[0].score(task.names[0], &metrics[0].name);
            let b = tallies[1].score(task.names[1], &metrics[1].name);
            let Some(mut row) = headlines(a, b) else { continue };
            row.is_main = at == 0;
            if can_pair(runs, tallies, task.names, metrics) {
                pair_up(&mut row, task, metrics, effect);
                if row.is_main {
                    segments.extend(by_segments(&row, task, metrics));
                }
            }
            rows.push(row);
        }
    }
    let [only_a, only_b] = &pairing.lone_tasks;
    rows.extend(only_a.iter().filter_map(|task| headlines(main_score(0, task), None)));
    rows.extend(only_b.iter().filter_map(|task| headlines(None, main_score(1, task))));

    let tested: Vec<_> = rows.iter_mut().filter(|row| row.is_main && row.p.is_some()).collect();
    let p_values: Vec<_> = tested.iter().filter_map(|row| row.p).collect();
    for (row, adjusted) in tested.into_iter().zip(stats::holm(&p_values)) {
        row.p_holm = Some(adjusted);
    }
    rows.extend(suites::compare(runs, tallies, pairing, &rows, effect));
    (rows, segments)
}

/// None if neither run has the score.
fn headlines(of_a: Option<&Score>, of_b: Option<&Score>) -> Option<Comparison> {
    let either = of_a.or(of_b)?;
    let a = of_a.and_then(|score| score.score);
    let b = of_b.and_then(|score| score.score);
    let with_interval = |score: Option<&Score>| score?.score.zip(score?.interval);
    let mut metric = either.metric.clone();
    if let Some(other) = of_b
        && Metric::plain_name(&other.metric) != Metric::plain_name(&metric)
    {
        metric = format!("{metric} / {}", other.metric);
    }
    Some(Comparison {
        task: either.task.clone(),
        metric,
        a,
        b,
        difference: a.zip(b).map(|(a, b)| b - a),
        interval: with_interval(of_a).zip(with_interval(of_b)).map(|(a, b)| stats::unpaired(a, b)),
        coverage: [of_a.map(|score| score.cases), of_b.map(|score| score.cases)],
        lower_is_better: either.lower_is_better,
        is_main: true,
        is_suite: either.is_suite,
        ..Comparison::default()
    })
}

fn pair_up(row: &mut Comparison, task: &TaskPairs, metrics: [&Metric; 2], effect: Option<f64>) {
    let mut paired = PairedScores::default();
    paired.add(&task.pairs, metrics);
    paired.fill(row, effect);
    // A collapse can hide in the cases that did not pair.
    let [mut only_a, mut only_b] = task.only.clone();
    for pair in &task.pairs {
        if case_score(pair.b, metrics[1]).is_none() {
            only_a.push(pair.a);
        } else if case_score(pair.a, metrics[0]).is_none() {
            only_b.push(pair.b);
        }
    }
    row.only_a = unpaired(&only_a, metrics[0]);
    row.only_b = unpaired(&only_b, metrics[1]);
}

fn unpaired(cases: &[&Case], metric: &Metric) -> Option<Unpaired> {
    let sample = super::tally::sample(cases.iter().copied(), metric);
    Some(Unpaired { cases: sample.values().len(), score: sample.mean()? })
}

fn by_segments(whole: &Comparison, task: &TaskPairs, metrics: [&Metric; 2]) -> Vec<Comparison> {
    let mut rows = Vec::new();
    for part in divide(task.pairs.iter().map(|pair| (pair.a, pair))) {
        let mut row = Comparison {
            task: whole.task.clone(),
            metric: whole.metric.clone(),
            segment: Some(format!("{}={}", part.segment, part.value)),
            lower_is_better: whole.lower_is_better,
            ..Comparison::default()
        };
        let mut paired = PairedScores::default();
        paired.add(part.items, metrics);
        paired.fill(&mut row, None);
        row.a = row.paired.as_ref().map(|paired| paired.a);
        row.b = row.paired.as_ref().map(|paired| paired.b);
        rows.push(row);
    }
    rows
}

/// The pairs of some tasks of the second run, each given with its metric. None unless every one can be paired.
pub fn pooled(
    runs: [&Run; 2],
    tallies: [&Tally; 2],
    pairing: &Pairing,
    tasks: &BTreeMap<&str, &str>,
) -> Option<PairedScores> {
    let mut pooled = PairedScores::default();
    let mut found = 0;
    for task in &pairing.tasks {
        let Some(wanted) = tasks.get(task.names[1]) else { continue };
        let metrics = shared_metrics(tallies, task.names).into_iter().find(|[_, b]| b.name == *wanted)?;
        if !can_pair(runs, tallies, task.names, metrics) {
            return None;
        }
        pooled.add(&task.pairs, metrics);
        found += 1;
    }
    if found == tasks.len() { Some(pooled) } else { None }
}
