//! The scores of two runs side by side, with paired intervals.

use super::check::by_segment;
use super::pairing::{Pair, Pairing, TaskPairs};
use super::stats::{self, Interval, Sample};
use super::suite;
use super::tally::{Coverage, Score, Tally, case_score, is_plain_mean, is_rounding_of};
use crate::evidence::{Case, Metric, Run, SuiteRule};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeSet;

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

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Paired {
    pub cases: usize,
    pub a: f64,
    pub b: f64,
    pub gained: u64,
    pub lost: u64,
    pub clusters: Option<usize>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Unpaired {
    pub cases: usize,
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
    sides: [Vec<f64>; 2],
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
        self.sides[0].push(a);
        self.sides[1].push(b);
        self.differences.push(b - a, group);
    }

    /// Fills in the paired statistics, if there is any pair.
    pub fn fill(&self, comparison: &mut Comparison, effect: Option<f64>) {
        let (sample, all) = (&self.differences, || self.sides.iter().flatten().copied());
        let Some(difference) = sample.mean() else { return };
        let is_binary = all().all(|score| score == 0.0 || score == 1.0);
        let ((gained, lost), cases, clusters) = (sample.flips(), sample.values().len(), sample.cluster_count());
        let [a, b] = self.sides.each_ref().map(|scores| scores.iter().sum::<f64>() / cases as f64);
        comparison.difference = Some(difference);
        comparison.interval = sample.paired_interval(stats::range_of(all()), is_binary);
        comparison.stderr = sample.stderr();
        comparison.p_exact = (is_binary && clusters.is_none()).then(|| stats::mcnemar(gained, lost));
        comparison.p = comparison.p_exact.or_else(|| sample.p_value());
        comparison.mde =
            sample.case_variance().map(|variance| stats::minimum_detectable_effect(variance, cases as f64));
        let effect = Some(effect.unwrap_or(difference)).filter(|effect| effect.abs() > 1e-9);
        comparison.effect = effect;
        comparison.cases_needed =
            sample.case_variance().zip(effect).map(|(variance, effect)| stats::cases_needed(variance, effect));
        comparison.paired = Some(Paired { cases, a, b, gained, lost, clusters });
    }
}

/// The metrics of a task that both runs have. Runs that share none are compared on their main ones.
pub fn shared_metrics<'a>(tallies: [&'a Tally; 2], names: [&str; 2]) -> Vec<[&'a Metric; 2]> {
    let [a, b] = [0, 1].map(|side| &tallies[side].tasks[names[side]].metrics);
    let plain = |metric: &'a Metric| metric.name.trim_end_matches(",none");
    let shared: Vec<_> = a.iter().filter_map(|a| Some([a, b.iter().find(|b| plain(b) == plain(a))?])).collect();
    if shared.is_empty() { a.first().zip(b.first()).map(|(a, b)| [a, b]).into_iter().collect() } else { shared }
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
    let (mut rows, mut segments) = (Vec::new(), Vec::new());
    for task in &pairing.tasks {
        let metrics = shared_metrics(tallies, task.names);
        if metrics.is_empty() {
            let main = |side: usize| tallies[side].tasks[task.names[side]].scores.first();
            rows.extend(headlines([main(0), main(1)]));
        }
        for (at, metrics) in metrics.into_iter().enumerate() {
            let Some(mut row) =
                headlines([0, 1].map(|side| tallies[side].score(task.names[side], &metrics[side].name)))
            else {
                continue;
            };
            row.is_main = at == 0;
            if can_pair(runs, tallies, task.names, metrics) {
                pair_up(&mut row, task, metrics, effect);
                segments.extend(if at == 0 { by_segments(&row, task, metrics) } else { Vec::new() });
            }
            rows.push(row);
        }
    }
    for (side, tasks) in pairing.lone_tasks.iter().enumerate() {
        let scores = tasks.iter().filter_map(|task| tallies[side].tasks[*task].scores.first());
        rows.extend(scores.filter_map(|score| headlines([0, 1].map(|own| (own == side).then_some(score)))));
    }
    let tested: Vec<_> = rows.iter().filter(|row| row.is_main).filter_map(|row| row.p).collect();
    let mut adjusted = stats::holm(&tested).into_iter();
    rows.iter_mut().filter(|row| row.is_main && row.p.is_some()).for_each(|row| row.p_holm = adjusted.next());
    rows.extend(suites(runs, tallies, pairing, &rows, effect));
    (rows, segments)
}

fn headlines(scores: [Option<&Score>; 2]) -> Option<Comparison> {
    let either = scores[0].or(scores[1])?;
    let [a, b] = scores.map(|score| score?.score);
    let [with_a, with_b] = scores.map(|score| score?.score.zip(score?.interval));
    let other_name = scores[1]
        .map(|b| &b.metric)
        .filter(|name| name.trim_end_matches(",none") != either.metric.trim_end_matches(",none"));
    Some(Comparison {
        task: either.task.clone(),
        metric: other_name.map_or(either.metric.clone(), |other| format!("{} / {other}", either.metric)),
        a,
        b,
        difference: a.zip(b).map(|(a, b)| b - a),
        interval: with_a.zip(with_b).map(|(a, b)| stats::unpaired(a, b)),
        coverage: scores.map(|score| Some(score?.cases)),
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
    let unpaired = |side: usize| {
        let widowed = task
            .pairs
            .iter()
            .map(|pair| [pair.a, pair.b])
            .filter(|cases| case_score(cases[1 - side], metrics[1 - side]).is_none());
        let cases = task.only[side].iter().copied().chain(widowed.map(|cases| cases[side]));
        let scores: Vec<_> = cases.filter_map(|case: &Case| case_score(case, metrics[side])).collect();
        (!scores.is_empty())
            .then(|| Unpaired { cases: scores.len(), score: scores.iter().sum::<f64>() / scores.len() as f64 })
    };
    (row.only_a, row.only_b) = (unpaired(0), unpaired(1));
}

fn by_segments(whole: &Comparison, task: &TaskPairs, metrics: [&Metric; 2]) -> Vec<Comparison> {
    let part = |(name, value, pairs): (&str, String, Vec<&Pair>)| {
        let (task, metric, segment) = (whole.task.clone(), whole.metric.clone(), Some(format!("{name}={value}")));
        let mut row =
            Comparison { task, metric, segment, lower_is_better: whole.lower_is_better, ..Comparison::default() };
        let mut paired = PairedScores::default();
        paired.add(pairs, metrics);
        paired.fill(&mut row, None);
        (row.a, row.b) = row.paired.as_ref().map(|paired| (paired.a, paired.b)).unzip();
        row
    };
    by_segment(task.pairs.iter().map(|pair| (pair.a, pair))).into_iter().map(part).collect()
}

/// The pairs of all the tasks under `name`, if every one of them can be paired on `metric` or on its main one.
pub fn pooled(
    runs: [&Run; 2],
    tallies: [&Tally; 2],
    pairing: &Pairing,
    tasks: &[&str],
    metric: Option<&str>,
) -> Option<PairedScores> {
    let wanted: BTreeSet<_> = tasks.iter().collect();
    let (mut pooled, mut found) = (PairedScores::default(), 0);
    for task in pairing.tasks.iter().filter(|task| wanted.contains(&task.names[1])) {
        let own_main = tallies[1].tasks[task.names[1]].metrics.first().map(|main| main.name.as_str());
        let metrics =
            shared_metrics(tallies, task.names).into_iter().find(|[_, b]| Some(b.name.as_str()) == metric.or(own_main));
        pooled.add(&task.pairs, metrics.filter(|metrics| can_pair(runs, tallies, task.names, *metrics))?);
        found += 1;
    }
    (found == wanted.len()).then_some(pooled)
}

fn suites(
    runs: [&Run; 2],
    tallies: [&Tally; 2],
    pairing: &Pairing,
    of_tasks: &[Comparison],
    effect: Option<f64>,
) -> Vec<Comparison> {
    let mut rows = Vec::new();
    for name in runs[0].manifest.suites.keys().filter(|name| runs[1].manifest.suites.contains_key(*name)) {
        let [of_a, of_b] =
            [0, 1].map(|side| suite::scores(runs[side], tallies[side], &runs[side].manifest.suites, name));
        let [tasks, tasks_b] = runs.map(|run| suite::leaves(&run.manifest.suites, name));
        for (at, a) in of_a.iter().enumerate() {
            let Some(mut row) = headlines([Some(a), of_b.iter().find(|b| b.metric == a.metric)]) else { continue };
            row.is_main = at == 0;
            let mut by_cases = row.clone();
            pooled(runs, tallies, pairing, &tasks, Some(&a.metric))
                .filter(|_| tasks == tasks_b)
                .inspect(|pairs| pairs.fill(&mut by_cases, effect));
            let gives_headlines = |rule: &SuiteRule| {
                [row.a, row.b].into_iter().enumerate().all(|(side, headline)| {
                    let member = |task: &str| {
                        let score = tallies[side].score(task, &a.metric)?;
                        Some((score.score?, score.cases.size()))
                    };
                    let combined = suite::combine(&runs[side].manifest.suites, name, *rule, &member);
                    headline.zip(combined).is_some_and(|(headline, combined)| is_rounding_of(headline, combined))
                })
            };
            let rule = [SuiteRule::Weighted, SuiteRule::Average, SuiteRule::AverageOfAverages]
                .into_iter()
                .find(gives_headlines)
                .filter(|_| by_cases.paired.is_some());
            let has_other_cases = BTreeSet::from_iter(&tasks) != BTreeSet::from_iter(&tasks_b)
                || of_tasks.iter().any(|task| {
                    (task.only_a.is_some() || task.only_b.is_some()) && tasks.contains(&task.task.as_str())
                });
            // Pooling the cases stands for the suite only if the suite is weighted by its cases.
            if rule == Some(SuiteRule::Weighted) {
                row = by_cases;
            } else if has_other_cases {
                // The gap between the headlines would pass off a change of cases as a gain or a loss.
                let over_pairs = |of: fn(&Paired) -> f64| {
                    let member = |task: &str| {
                        let own = of_tasks.iter().find(|own| own.task == task && own.metric == a.metric)?;
                        own.paired.as_ref().map(|paired| (of(paired), paired.cases as u64))
                    };
                    suite::combine(&runs[0].manifest.suites, name, rule?, &member)
                };
                let means = over_pairs(|paired| paired.a).zip(over_pairs(|paired| paired.b));
                row.paired = by_cases.paired.zip(means).map(|(paired, (a, b))| Paired { a, b, ..paired });
                (row.difference, row.interval) = (means.map(|(a, b)| b - a), None);
            }
            rows.push(row);
        }
    }
    rows
}
