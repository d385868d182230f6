//! From the grades of trials to the score of a case, and from cases to the score of a task.

use crate::audit::stats::{Interval, Sample};
use crate::evidence::{Aggregation, Case, Metric, Reducer};
use std::collections::HashMap;

/// The score of one case: its trials, reduced as the metric says.
pub fn case_score(case: &Case, metric: &Metric) -> Option<f64> {
    if let [only] = &case.trials[..] {
        return only.grade(&metric.name)?.score;
    }
    let mut scores: Vec<_> = case.scores(&metric.name).collect();
    if scores.is_empty() {
        return None;
    }
    let trials = scores.len() as f64;
    let passed = scores.iter().filter(|&&score| score >= 1.0).count() as f64;
    match metric.reducer {
        Reducer::Mean => Some(scores.iter().sum::<f64>() / trials),
        Reducer::Median => Some(median(&mut scores)),
        Reducer::Max => scores.into_iter().reduce(f64::max),
        Reducer::Mode => mode(&scores),
        Reducer::AtLeast(least) => Some(f64::from(passed >= f64::from(least))),
        Reducer::PassAt(draws) => {
            let mut all_fail = 1.0;
            for drawn in (0..draws.min(trials as u32)).map(f64::from) {
                all_fail *= ((trials - passed - drawn) / (trials - drawn)).max(0.0);
            }
            Some(1.0 - all_fail)
        }
    }
}

/// Whether a case errored, or fell short of full marks on `metric`.
pub fn has_failed(case: &Case, metric: Option<&Metric>) -> bool {
    if case.has_error() {
        return true;
    }
    let Some(metric) = metric else { return false };
    let Some(score) = case_score(case, metric) else { return false };
    if metric.lower_is_better { score > 0.0 } else { (0.0..1.0).contains(&score) }
}

/// Whether the score is a plain mean over cases, so that cases can be paired and given an interval.
pub fn is_plain_mean(cases: &[Case], metric: &Metric) -> bool {
    if metric.aggregation != Aggregation::Mean {
        return false;
    }
    let mut weights = cases.iter().filter_map(|case| weight(case, metric));
    let Some(first) = weights.next() else { return true };
    first > 0.0 && weights.all(|weight| weight == first)
}

pub fn sample<'a>(cases: impl IntoIterator<Item = &'a Case>, metric: &Metric) -> Sample {
    let mut sample = Sample::default();
    for case in cases {
        if let Some(score) = case_score(case, metric) {
            sample.push(score, case.group.as_deref());
        }
    }
    sample
}

/// None for a case with no score.
fn weight(case: &Case, metric: &Metric) -> Option<f64> {
    case.scores(&metric.name).next()?;
    Some(case.trials.iter().find_map(|trial| trial.grade(&metric.name)?.weight).unwrap_or(1.0))
}

/// The scored cases of one task on one metric.
pub struct Rows {
    aggregation: Aggregation,
    scores: Vec<f64>,
    weights: Vec<f64>,
}

impl Rows {
    pub fn of(cases: &[Case], metric: &Metric) -> Self {
        let mut rows = Self { aggregation: metric.aggregation, scores: Vec::new(), weights: Vec::new() };
        for case in cases {
            if let Some(score) = case_score(case, metric) {
                rows.scores.push(score);
                rows.weights.push(weight(case, metric).unwrap_or(1.0));
            }
        }
        if rows.aggregation == Aggregation::Median {
            rows.scores.sort_by(f64::total_cmp);
        }
        rows
    }

    /// The task's score. None if it is not a finite number, or is the harness's own code.
    pub fn aggregate(&self) -> Option<f64> {
        if self.scores.is_empty() {
            return None;
        }
        let weighted_sum: f64 = self.scores.iter().zip(&self.weights).map(|(score, weight)| score * weight).sum();
        let mean = weighted_sum / self.weights.iter().sum::<f64>();
        let score = match self.aggregation {
            Aggregation::Mean => mean,
            Aggregation::Median => self.median_with(0, 0.0),
            Aggregation::Perplexity => (-mean).exp(),
            Aggregation::Bits => -mean / std::f64::consts::LN_2,
            Aggregation::Custom => return None,
        };
        Some(score).filter(|score| score.is_finite())
    }

    /// The task's score if `errors` more cases had scored zero.
    pub fn with_zeros(&self, errors: u64) -> Option<f64> {
        let scored = self.scores.len() as f64;
        match self.aggregation {
            Aggregation::Mean => Some(self.aggregate()? * scored / (scored + errors as f64)),
            Aggregation::Median if scored > 0.0 => Some(self.median_with(errors, 0.0)),
            _ => None,
        }
    }

    pub fn plain_mean(&self) -> Option<f64> {
        if self.scores.is_empty() { None } else { Some(self.sum() / self.scores.len() as f64) }
    }

    /// Whether there are scores, and all lie from 0 to 1.
    pub fn are_shares(&self) -> bool {
        !self.scores.is_empty() && self.scores.iter().all(|score| (0.0..=1.0).contains(score))
    }

    /// The highest score that a case can have, if the rows show it: 1, or 100 where each is all or nothing.
    pub fn full_marks(&self) -> Option<f64> {
        if self.are_shares() {
            Some(1.0)
        } else if !self.scores.is_empty() && self.scores.iter().all(|&score| score == 0.0 || score == 100.0) {
            Some(100.0)
        } else {
            None
        }
    }

    /// The least and the greatest weight, if the weights make some cases count for more than the metric itself does.
    pub fn uneven_weights(&self) -> Option<Interval> {
        let least = self.weights.iter().copied().reduce(f64::min)?;
        let most = self.weights.iter().copied().reduce(f64::max)?;
        let is_uneven = match self.aggregation {
            Aggregation::Mean => least <= 0.0 || least != most,
            // These are defined per word or per byte, so a case rightly counts by its length.
            Aggregation::Perplexity | Aggregation::Bits => least <= 0.0,
            Aggregation::Median | Aggregation::Custom => false,
        };
        if is_uneven { Some([least, most]) } else { None }
    }

    /// The task's score if `low` more cases had the least score, and if `high` more had full marks.
    pub fn extremes(&self, low: u64, high: u64) -> Option<Interval> {
        let top = self.full_marks()?;
        let scored = self.scores.len() as f64;
        match self.aggregation {
            // A case that is not at hand could carry any weight.
            Aggregation::Mean if self.uneven_weights().is_some() => Some([0.0, top]),
            Aggregation::Mean => {
                Some([self.sum() / (scored + low as f64), (self.sum() + top * high as f64) / (scored + high as f64)])
            }
            Aggregation::Median => Some([self.median_with(low, 0.0), self.median_with(high, top)]),
            Aggregation::Perplexity | Aggregation::Bits | Aggregation::Custom => None,
        }
    }

    fn sum(&self) -> f64 {
        self.scores.iter().sum()
    }

    /// The median of the sorted scores and `copies` of `value`, which are never written out.
    fn median_with(&self, copies: u64, value: f64) -> f64 {
        let below = self.scores.partition_point(|score| *score < value) as u128;
        let copies = u128::from(copies);
        let at = |place: u128| {
            if place < below {
                self.scores[place as usize]
            } else if place < below + copies {
                value
            } else {
                self.scores[(place - copies) as usize]
            }
        };
        let all = self.scores.len() as u128 + copies;
        f64::midpoint(at((all - 1) / 2), at(all / 2))
    }
}

fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// The commonest value, or the earliest of several.
fn mode(values: &[f64]) -> Option<f64> {
    let mut times = HashMap::<u64, usize>::new();
    for value in values {
        *times.entry(value.to_bits()).or_default() += 1;
    }
    values.iter().rev().copied().max_by_key(|value| times[&value.to_bits()])
}
