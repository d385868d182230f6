//! Counts a task's cases, and recomputes its scores from them.

use super::stats::{self, Interval, Sample};
use crate::evidence::{Absence, Aggregation, Case, Metric, Reducer, Run, Trial};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

/// The denominator of a score, in cases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
pub struct Coverage {
    /// Null when the run does not say.
    pub planned: Option<u64>,
    pub scored: u64,
    pub errored: u64,
    pub truncated: u64,
    pub unparsed: u64,
    pub cached: u64,
    /// Planned, with no result and no error.
    pub missing: u64,
    /// Counted by the harness, with no row in the files.
    pub unlogged: u64,
    pub erased: u64,
    /// Locked or withheld so wholly that the result is unknown.
    pub unreadable: u64,
    /// With an error and no score.
    #[serde(skip)]
    pub dropped: u64,
}

impl Coverage {
    /// Planned cases that the run left without a score.
    pub fn unscored(&self) -> u64 {
        self.missing.saturating_add(self.dropped)
    }

    /// The cases that the score is meant to cover.
    pub fn size(&self) -> u64 {
        self.planned.unwrap_or(0).max(self.scored + self.unscored())
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        parts.into_iter().fold(Self { planned: Some(0), ..Self::default() }, |sum, part| Self {
            planned: sum.planned.zip(part.planned).map(|(a, b)| a.saturating_add(b)),
            scored: sum.scored + part.scored,
            errored: sum.errored + part.errored,
            truncated: sum.truncated + part.truncated,
            unparsed: sum.unparsed + part.unparsed,
            cached: sum.cached + part.cached,
            missing: sum.missing.saturating_add(part.missing),
            unlogged: sum.unlogged.saturating_add(part.unlogged),
            erased: sum.erased + part.erased,
            unreadable: sum.unreadable + part.unreadable,
            dropped: sum.dropped + part.dropped,
        })
    }
}

/// One metric of one task or suite.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Score {
    pub task: String,
    pub metric: String,
    /// The harness's own figure or, where it gave none, the recomputed one.
    pub score: Option<f64>,
    pub recorded: Option<f64>,
    pub recomputed: Option<f64>,
    /// Whether the recorded score follows from the rows. Null when that could not be checked.
    pub agrees: Option<bool>,
    /// Why it was not recomputed.
    pub unchecked: Option<String>,
    pub stderr: Option<f64>,
    pub interval: Option<Interval>,
    pub clusters: Option<usize>,
    /// The score if every unscored case had failed, and if every one had passed.
    pub bounds: Option<Interval>,
    pub lower_is_better: bool,
    pub is_suite: bool,
    pub cases: Coverage,
}

/// The scores of every task, each task's main metric first.
pub struct Tally {
    pub tasks: BTreeMap<String, TaskTally>,
}

#[derive(Clone)]
pub struct TaskTally {
    pub coverage: Coverage,
    pub metrics: Vec<Metric>,
    pub scores: Vec<Score>,
}

impl Tally {
    pub fn of(run: &Run) -> Self {
        let mut absent = run.absent_cases.clone();
        let mut task = |name: &String| {
            let metrics = run.metrics(name);
            let mut coverage = coverage(run, name, metrics.first());
            // A case whose every record is absent names no task, so it is set against a task that lacks one.
            let mut explained = Coverage::default();
            for (why, left) in &mut absent {
                let share = (*left).min(coverage.missing + coverage.unlogged - explained.unreadable);
                *left -= share;
                explained.unreadable += share;
                explained.erased += if *why == Absence::Erased { share } else { 0 };
            }
            // With no count of its cases, any task could be the one that lacks them.
            if coverage.planned.is_none() && explained.unreadable == 0 {
                explained.unreadable = run.absent_cases.values().sum();
                explained.erased = absent.remove(&Absence::Erased).unwrap_or(0);
            }
            let explain = |coverage: &mut Coverage| {
                let gap = if coverage.unlogged > 0 { &mut coverage.unlogged } else { &mut coverage.missing };
                *gap = gap.saturating_sub(explained.unreadable);
                (coverage.unreadable, coverage.erased) = (explained.unreadable, coverage.erased + explained.erased);
            };
            explain(&mut coverage);
            let own = |metric: &Metric| {
                let mut own = self::coverage(run, name, Some(metric));
                explain(&mut own);
                score(run, name, metric, own)
            };
            (name.clone(), TaskTally { coverage, scores: metrics.iter().map(own).collect(), metrics })
        };
        Self { tasks: run.tasks.keys().map(&mut task).collect() }
    }

    pub fn total(&self) -> Coverage {
        Coverage::sum(self.tasks.values().map(|task| &task.coverage))
    }

    pub fn score(&self, task: &str, metric: &str) -> Option<&Score> {
        self.tasks.get(task)?.scores.iter().find(|score| score.metric == metric)
    }
}

fn coverage(run: &Run, task: &str, metric: Option<&Metric>) -> Coverage {
    let cases = run.cases(task);
    let count = |test: &dyn Fn(&Case) -> bool| cases.iter().filter(|case| test(case)).count() as u64;
    let with_trial = |test: &dyn Fn(&Trial) -> bool| count(&|case| case.trials.iter().any(test));
    let has_result = |case: &Case| match metric {
        Some(metric) if metric.aggregation == Aggregation::Custom => {
            case.trials.iter().any(|trial| !trial.grades.is_empty())
        }
        Some(metric) => case.scores(&metric.name).next().is_some(),
        None => case.trials.iter().any(|trial| trial.answered) && !case.has_error(),
    };
    let (planned, scored) = (run.manifest.plan.size(task), count(&has_result));
    let dropped = count(&|case| case.has_error() && !has_result(case));
    let headline = metric.and_then(|metric| run.headlines(task).find(|headline| headline.metric == metric.name));
    let headline = headline.filter(|headline| headline.score.is_some());
    let expected = planned.or(headline.and_then(|headline| headline.cases)).unwrap_or(0).max(cases.len() as u64);
    let gap = expected - scored - dropped;
    // Rows that a reported score counted are lacking evidence. Other gaps are cases that never got a result.
    let has_grades = metric.is_some_and(|metric| with_trial(&|trial| trial.grade(&metric.name).is_some()) > 0);
    let counted = headline.map_or(0, |headline| match headline.cases {
        _ if !has_grades => headline.cases.unwrap_or(expected),
        Some(counted) => counted.min(scored + expected - cases.len() as u64),
        None => scored + expected - cases.len() as u64,
    });
    let unlogged = counted.saturating_sub(scored).min(gap);
    Coverage {
        planned,
        scored,
        dropped,
        unlogged,
        missing: gap - unlogged,
        errored: count(&Case::has_error),
        truncated: with_trial(&Trial::is_truncated),
        unparsed: with_trial(&|trial| {
            metric.and_then(|metric| trial.grade(&metric.name)).is_some_and(|grade| grade.unparsed)
        }),
        cached: with_trial(&|trial| trial.cached),
        erased: count(&|case| case.absence == Some(Absence::Erased)),
        unreadable: 0,
    }
}

/// The score of one case: its trials, reduced as the metric says.
pub fn case_score(case: &Case, metric: &Metric) -> Option<f64> {
    if let [only] = &case.trials[..] {
        return only.grade(&metric.name)?.score;
    }
    let mut scores: Vec<_> = case.scores(&metric.name).collect();
    let (n, passed) = (scores.len() as f64, scores.iter().filter(|&&score| score >= 1.0).count() as f64);
    let first = *scores.first()?;
    Some(match metric.reducer {
        Reducer::Mean => scores.iter().sum::<f64>() / n,
        Reducer::Median => median(&mut scores),
        Reducer::Max => scores.into_iter().fold(first, f64::max),
        Reducer::Mode => {
            let mut times = std::collections::HashMap::<u64, usize>::new();
            scores.iter().for_each(|score| *times.entry(score.to_bits()).or_default() += 1);
            scores.into_iter().rev().max_by_key(|score| times[&score.to_bits()]).unwrap_or(first)
        }
        Reducer::AtLeast(least) => f64::from(passed >= f64::from(least)),
        Reducer::PassAt(k) => {
            1.0 - (0..k.min(n as u32))
                .map(|drawn| ((n - passed - f64::from(drawn)) / (n - f64::from(drawn))).max(0.0))
                .product::<f64>()
        }
    })
}

fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

fn weight(case: &Case, metric: &Metric) -> Option<f64> {
    case.trials.iter().find_map(|trial| trial.grade(&metric.name)?.weight)
}

/// Whether the score is a plain mean over cases, so that cases can be paired and given an interval.
pub fn is_plain_mean(cases: &[Case], metric: &Metric) -> bool {
    metric.aggregation == Aggregation::Mean && cases.iter().all(|case| weight(case, metric).is_none())
}

pub fn sample<'a>(cases: impl IntoIterator<Item = &'a Case>, metric: &Metric) -> Sample {
    let mut sample = Sample::default();
    for case in cases {
        case_score(case, metric).into_iter().for_each(|score| sample.push(score, case.group.as_deref()));
    }
    sample
}

fn aggregate(cases: &[Case], metric: &Metric) -> Option<f64> {
    let weighted =
        cases.iter().filter_map(|case| Some((case_score(case, metric)?, weight(case, metric).unwrap_or(1.0))));
    let (mut scores, weights): (Vec<_>, Vec<_>) = weighted.unzip();
    let mean =
        scores.iter().zip(&weights).map(|(score, weight)| score * weight).sum::<f64>() / weights.iter().sum::<f64>();
    match metric.aggregation {
        _ if scores.is_empty() => None,
        Aggregation::Mean => Some(mean),
        Aggregation::Median => Some(median(&mut scores)),
        Aggregation::Perplexity => Some((-mean).exp()),
        Aggregation::Bits => Some(-mean / std::f64::consts::LN_2),
        Aggregation::Custom => None,
    }
    .filter(|score| score.is_finite())
}

/// Whether a reported number is `exact`, allowing for single precision and for printing to four or more places.
pub fn is_rounding_of(reported: f64, exact: f64) -> bool {
    let places = reported.to_string().split_once('.').map_or(0, |(_, decimals)| decimals.len()).max(4);
    (reported - exact).abs() <= (1e-6 * exact.abs()).max(0.500_001 * 10_f64.powi(-(places.min(12) as i32)))
}

fn score(run: &Run, task: &str, metric: &Metric, cases: Coverage) -> Score {
    let rows = run.cases(task);
    let headline = run.headlines(task).find(|headline| headline.metric == metric.name);
    let recorded = headline.and_then(|headline| headline.score);
    let unchecked = match () {
        () if cases.unreadable > 0 => Some("some of its rows are erased, locked or withheld".into()),
        () if cases.scored == 0 => Some("the files hold no rows for it".into()),
        () if cases.unlogged > 0 => {
            Some(format!("the files hold {} of its {} rows", cases.scored, cases.scored + cases.unlogged))
        }
        () if metric.aggregation == Aggregation::Custom => Some("its aggregation is the harness's own code".into()),
        () => None,
    };
    let mut recomputed = aggregate(rows, metric).filter(|_| unchecked.is_none());
    let is_percentage = recorded
        .zip(recomputed)
        .is_some_and(|(recorded, share)| recorded > 1.0 && share <= 1.0 && is_rounding_of(recorded, share * 100.0));
    let scale = if is_percentage { 100.0 } else { 1.0 };
    recomputed = recomputed.map(|score| score * scale);
    // A harness may count an errored case as zero, which is no fault.
    let with_errors_as_zero =
        recomputed.map(|score| score * cases.scored as f64 / (cases.scored + cases.dropped) as f64);
    if recorded.zip(with_errors_as_zero).is_some_and(|(recorded, exact)| is_rounding_of(recorded, exact)) {
        recomputed = with_errors_as_zero;
    }
    let mut score = Score {
        task: task.into(),
        metric: metric.name.clone(),
        score: if headline.is_some() { recorded } else { recomputed },
        agrees: recorded.zip(recomputed).map(|(recorded, exact)| is_rounding_of(recorded, exact)),
        stderr: headline.and_then(|headline| headline.stderr),
        lower_is_better: metric.lower_is_better,
        recorded,
        recomputed,
        unchecked,
        cases,
        ..Score::default()
    };
    if score.unchecked.is_none() && is_plain_mean(rows, metric) {
        let sample = sample(rows, metric);
        let (sum, range) = (sample.values().iter().sum::<f64>(), stats::range_of(sample.values().iter().copied()));
        let bound = |each: f64| scale * (sum + each * cases.unscored() as f64) / cases.size() as f64;
        score.bounds = (cases.unscored() > 0 && range == [0.0, 1.0]).then(|| range.map(bound));
        score.stderr = sample.stderr().map(|stderr| stderr * scale);
        score.interval = sample.interval().map(|interval| interval.map(|end| end * scale));
        score.clusters = sample.cluster_count();
    } else if let Some(recorded) = recorded {
        score.interval =
            reported_interval(recorded, score.stderr, headline.and_then(|headline| headline.cases).or(cases.planned));
    }
    score
}

/// Wilson's interval if the figures are those of a pass rate, or else from the reported standard error.
pub fn reported_interval(score: f64, stderr: Option<f64>, cases: Option<u64>) -> Option<Interval> {
    let implied = stderr.filter(|&stderr| stderr > 0.0).map(|stderr| score * (1.0 - score) / (stderr * stderr) + 1.0);
    let is_whole = |number: f64| (number - number.round()).abs() < 1e-4;
    let n = cases.map(|cases| cases as f64).or(implied.filter(|&n| is_whole(n)));
    match n.filter(|&n| n >= 1.0 && (0.0..=1.0).contains(&score) && is_whole(score * n)) {
        Some(n) => Some(stats::wilson(score, n)),
        None => stderr.filter(|&stderr| stderr > 0.0).map(|stderr| stats::around(score, stderr)),
    }
}

/// Whether a case errored, or fell short of full marks on `metric`.
pub fn has_failed(case: &Case, metric: Option<&Metric>) -> bool {
    let falls_short = |metric: &Metric| {
        case_score(case, metric)
            .is_some_and(|score| if metric.lower_is_better { score > 0.0 } else { (0.0..1.0).contains(&score) })
    };
    case.has_error() || metric.is_some_and(falls_short)
}
