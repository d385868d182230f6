//! The denominator of a score: which cases have a result, and what became of the others.

use crate::evidence::{Absence, Aggregation, Case, Metric, Run, Trial};
use schemars::JsonSchema;
use serde::Serialize;

/// The denominator of a score, in cases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
pub struct Coverage {
    /// Null when the run does not say.
    pub planned: Option<u64>,
    /// With a grade.
    pub scored: u64,
    /// Ended in an error.
    pub errored: u64,
    /// Stopped at a token limit.
    pub truncated: u64,
    /// With no answer that the grader could find.
    pub unparsed: u64,
    /// Answered from a response cache.
    pub cached: u64,
    /// Planned, with no result and no error.
    pub missing: u64,
    /// Counted by the harness, with no row in the files.
    pub unlogged: u64,
    /// With text or scores that were erased.
    pub erased: u64,
    /// Locked, withheld or erased so wholly that the result is unknown.
    pub unreadable: u64,
    /// With an error and no score.
    #[serde(skip)]
    pub dropped: u64,
}

/// Cases that a task may have, and of which no record can be read.
#[derive(Clone, Copy, Default)]
pub struct Hidden {
    cases: u64,
    erased: u64,
}

impl Coverage {
    /// Planned cases that the run left without a score.
    pub fn unscored(&self) -> u64 {
        self.missing.saturating_add(self.dropped)
    }

    /// Cases that may have a score, and whose rows are not at hand.
    pub fn absent(&self) -> u64 {
        self.unlogged.saturating_add(self.unreadable)
    }

    /// The cases that were planned or, if there are more, those that are known.
    pub fn size(&self) -> u64 {
        self.planned.unwrap_or(0).max(self.scored.saturating_add(self.unscored()))
    }

    /// All the cases that the score is meant to cover, with those whose rows are not at hand.
    pub fn whole(&self) -> u64 {
        self.size().max(self.scored.saturating_add(self.unscored()).saturating_add(self.absent()))
    }

    /// The cases of several tasks together.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self { planned: Some(0), ..Self::default() };
        for part in parts {
            sum.planned = sum.planned.zip(part.planned).map(|(so_far, more)| so_far.saturating_add(more));
            sum.scored += part.scored;
            sum.errored += part.errored;
            sum.truncated += part.truncated;
            sum.unparsed += part.unparsed;
            sum.cached += part.cached;
            sum.missing = sum.missing.saturating_add(part.missing);
            sum.unlogged = sum.unlogged.saturating_add(part.unlogged);
            sum.erased += part.erased;
            sum.unreadable += part.unreadable;
            sum.dropped += part.dropped;
        }
        sum
    }

    pub(super) fn of(run: &Run, task: &str, metric: Option<&Metric>, hidden: Hidden) -> Self {
        let cases = run.cases(task);
        let mut coverage = Self { planned: run.manifest.plan.size(task), ..Self::default() };
        for case in cases {
            coverage.add(case, metric);
        }

        let headline = metric.and_then(|metric| run.headlines(task).find(|headline| headline.metric == metric.name));
        let headline = headline.filter(|headline| headline.score.is_some());
        let rows = cases.len() as u64;
        let expected = coverage.planned.or(headline.and_then(|headline| headline.cases)).unwrap_or(0).max(rows);
        let gap = expected - coverage.scored - coverage.dropped - coverage.unreadable;
        // Rows that a reported score counted are lacking evidence. Other gaps are cases that never got a result.
        if let Some(headline) = headline {
            let mut trials = cases.iter().flat_map(|case| &case.trials);
            let has_grades = trials.any(|trial| trial.grade(&headline.metric).is_some());
            let most = if has_grades { coverage.scored + (expected - rows) } else { expected };
            let counted = headline.cases.map_or(most, |counted| counted.min(most));
            coverage.unlogged = counted.saturating_sub(coverage.scored).min(gap);
        }
        coverage.missing = gap - coverage.unlogged;

        let once_unlogged = hidden.cases.min(coverage.unlogged);
        coverage.unlogged -= once_unlogged;
        coverage.missing = coverage.missing.saturating_sub(hidden.cases - once_unlogged);
        coverage.unreadable += hidden.cases;
        coverage.erased += hidden.erased;
        coverage
    }

    fn add(&mut self, case: &Case, metric: Option<&Metric>) {
        let is_graded = case.trials.iter().any(|trial| !trial.grades.is_empty());
        let has_result = match metric {
            Some(metric) if metric.aggregation == Aggregation::Custom => is_graded,
            Some(metric) => case.scores(&metric.name).next().is_some(),
            None => case.trials.iter().any(|trial| trial.answered) && !case.has_error(),
        };
        if has_result {
            self.scored += 1;
        } else if case.has_error() {
            self.dropped += 1;
        } else if case.absence.is_some() && !is_graded {
            self.unreadable += 1;
        }
        let is_unparsed =
            |trial: &Trial| metric.and_then(|metric| trial.grade(&metric.name)).is_some_and(|grade| grade.unparsed);
        self.errored += u64::from(case.has_error());
        self.truncated += u64::from(case.trials.iter().any(Trial::is_truncated));
        self.unparsed += u64::from(case.trials.iter().any(is_unparsed));
        self.cached += u64::from(case.trials.iter().any(|trial| trial.cached));
        self.erased += u64::from(case.absence == Some(Absence::Erased));
    }
}

/// A case whose every record is absent names no task. This gives each of `tasks` those that may be its own.
pub fn share_out_hidden_cases(run: &Run, tasks: &[(&str, Vec<Metric>)]) -> Vec<Hidden> {
    let all: u64 = run.absent_cases.values().sum();
    if all == 0 {
        return vec![Hidden::default(); tasks.len()];
    }
    let mut left = Hidden { cases: all, erased: run.absent_cases.get(&Absence::Erased).copied().unwrap_or(0) };
    let mut shares = Vec::with_capacity(tasks.len());
    let mut is_uncounted = Vec::with_capacity(tasks.len());
    for (task, metrics) in tasks {
        let coverage = Coverage::of(run, task, metrics.first(), Hidden::default());
        let cases = left.cases.min(coverage.missing.saturating_add(coverage.unlogged));
        let erased = left.erased.min(cases);
        left.cases -= cases;
        left.erased -= erased;
        shares.push(Hidden { cases, erased });
        is_uncounted.push(coverage.planned.is_none() && cases == 0);
    }
    // A task with no count of its cases could have any of them. Failing that, any task could have more than planned.
    let any_is_uncounted = is_uncounted.contains(&true);
    for (share, is_uncounted) in shares.iter_mut().zip(is_uncounted) {
        if is_uncounted {
            share.cases = all;
        } else if !any_is_uncounted {
            share.cases += left.cases;
        } else {
            continue;
        }
        share.erased += std::mem::take(&mut left.erased);
    }
    shares
}
