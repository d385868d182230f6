//! How many cases went from pass to fail. It needs no statistics, so it suits a small smoke test.

use super::baseline::pairs_behind;
use super::{Gate, Outcome, RuleCheck, Task};
use crate::audit::diagnose::PairFacts;
use crate::audit::suite;
use crate::audit::tally::{Score, case_score};
use crate::error::{Error, Result};
use crate::evidence::{Case, CaseRef, Metric};
use crate::words::count;
use std::collections::BTreeSet;

const NAME: &str = "lost cases";

/// Each case counts once, even if it is gated on several metrics or through several suites.
#[derive(Default)]
struct Losses<'a> {
    passed: BTreeSet<(&'a str, &'a str)>,
    lost: BTreeSet<(&'a str, &'a str)>,
    /// With no score in one of the runs, so that they may have been lost.
    unknown: BTreeSet<(&'a str, &'a str)>,
}

impl Gate<'_> {
    pub(super) fn lost_cases(&mut self, facts: &PairFacts, tasks: &[Task]) -> Result<()> {
        let Some(limit) = &self.rules.max_lost else { return Ok(()) };
        let mut losses = Losses::default();
        for task in tasks.iter().filter(|task| task.score.is_some()) {
            let mut is_counted = task.members.len() == suite::leaves(&self.suites, &task.shown.task).len();
            for member in &task.members {
                is_counted &= losses.add(facts, member, task.shown.lower_is_better)?;
            }
            if !is_counted {
                let why = format!("the cases of {} are not all graded in both runs", task.shown.task);
                self.record(NAME, Outcome::Inconclusive, why);
            }
        }
        let most = limit.of(losses.passed.len() as u64)?;
        let lost = losses.lost.len() as u64;
        let unknown = losses.unknown.difference(&losses.lost).count() as u64;
        let found = format!("{lost} of the {} that passed in the baseline", count(losses.passed.len(), "case"));
        let (outcome, message) = if lost > most {
            (Outcome::Fail, format!("{found} failed, which is over the limit of {most}"))
        } else if lost + unknown > most {
            (Outcome::Inconclusive, format!("{found} failed, and {unknown} unscored could exceed the limit of {most}"))
        } else {
            (Outcome::Pass, format!("{found} failed, within the limit of {most}"))
        };
        let cases = losses.lost.into_iter().map(|(task, case)| CaseRef::new(task, case)).collect();
        self.checks.push(RuleCheck { cases, ..RuleCheck::new(NAME, outcome, message) });
        Ok(())
    }
}

impl<'a> Losses<'a> {
    /// Returns whether the score has pairs to count.
    fn add(&mut self, facts: &'a PairFacts, score: &Score, lower_is_better: bool) -> Result<bool> {
        let Some((task, [old_metric, new_metric])) = pairs_behind(facts, score) else { return Ok(false) };
        let grades = || {
            task.pairs.iter().flat_map(|pair| pair.a.scores(&old_metric.name).chain(pair.b.scores(&new_metric.name)))
        };
        let full_marks = if grades().any(|grade| grade == 100.0) { 100.0 } else { 1.0 };
        let best = if lower_is_better { 0.0 } else { full_marks };
        let is_all_or_nothing = grades().all(|grade| grade == 0.0 || grade == full_marks);
        let passes = |case: &Case, metric: &Metric| match case_score(case, metric) {
            _ if case.has_error() => Some(false),
            score => score.map(|score| score == best),
        };
        let some_passed = task.pairs.iter().any(|pair| passes(pair.a, old_metric) == Some(true));
        let has_partial_credit = some_passed && grades().all(|grade| (0.0..=1.0).contains(&grade));
        if !is_all_or_nothing && !has_partial_credit {
            let problem = format!("{} of {} is no pass or fail, so no case could be lost", score.metric, score.task);
            return Err(Error::input(problem).hint("gate it with --margin"));
        }
        for pair in &task.pairs {
            let case = (task.names[1], pair.b.id.as_str());
            let before = passes(pair.a, old_metric);
            if before == Some(true) {
                self.passed.insert(case);
            }
            match (before, passes(pair.b, new_metric)) {
                (Some(false), _) | (_, Some(true)) => continue,
                (Some(true), Some(false)) => self.lost.insert(case),
                _ => self.unknown.insert(case),
            };
        }
        Ok(grades().next().is_some())
    }
}
