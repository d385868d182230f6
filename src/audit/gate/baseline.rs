//! Whether a baseline can be compared against. It is held to the same standard as the run.

use super::soundness::{Doubts, Problem, outcome_of};
use super::{Gate, Outcome, Reference, Task};
use crate::audit::compare::shared_metrics;
use crate::audit::diagnose::{DiagnoseOptions, PairFacts, shared_cache};
use crate::audit::finding::{Class, Code, Found, WhichRun};
use crate::audit::pairing::TaskPairs;
use crate::audit::tally::{Score, Tally};
use crate::error::Result;
use crate::evidence::Metric;
use std::collections::BTreeSet;

impl Gate<'_> {
    pub(super) fn compare_with(&mut self, baseline: &Reference, tasks: &mut [Task]) -> Result<()> {
        let tally = Tally::of(baseline.run);
        let facts = PairFacts::of([baseline.run, self.run], [&tally, self.tally], &DiagnoseOptions::default());
        let mut problems: Vec<_> = baseline.objections.iter().map(|why| (Outcome::Inconclusive, why.clone())).collect();
        if baseline.run.hides_outcomes {
            problems.push((Outcome::Inconclusive, format!("in the baseline, {}", super::soundness::HIDDEN_OUTCOMES)));
        }
        let varying = self.rules.baseline.as_ref().map_or(&[][..], |rule| &rule.varying);
        let reasons = facts.why_incomparable(varying);
        if !reasons.is_empty() {
            problems.push((Outcome::Inconclusive, format!("the runs are not comparable: {}", reasons.join("; "))));
        }
        problems.extend(own_faults(&facts, &self.covered(tasks)));
        problems.extend(shared_cache(&facts).iter().map(|found| (Outcome::Inconclusive, found.message())));
        for task in tasks.iter() {
            let scores: Vec<_> = task.members.iter().filter_map(|member| counterpart(&facts, member)).collect();
            let doubts = Doubts::of(baseline.run, &tally, &scores, self.rules)?;
            let told = |doubt: String| format!("in the baseline's {}, {doubt}", task.shown.task);
            problems.extend(doubts.standing.into_iter().map(|doubt| (Outcome::Inconclusive, told(doubt))));
            self.notes.extend(doubts.allowed.into_iter().map(told));
        }
        if !problems.is_empty() {
            for (outcome, message) in problems {
                self.record("baseline", outcome, message);
            }
            return Ok(());
        }
        for task in tasks.iter_mut() {
            self.margin(&facts, task)?;
        }
        self.lost_cases(&facts, tasks)
    }
}

fn own_faults(facts: &PairFacts, covered: &BTreeSet<&str>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for found in facts.own_faults.iter().filter(|found| found.side != Some(WhichRun::B)) {
        let is_gated = found.tasks.iter().any(|task| covered.contains(task.as_str()));
        let outcome = match found.code() {
            Code::GradeContradicts | Code::ScoreDoesNotFollow if is_gated => Outcome::Fail,
            Code::GradeContradicts | Code::GradeDisputed => continue,
            _ if matches!(found.class(), Class::Execution | Class::Contract) => Outcome::Inconclusive,
            _ if outcome_of(found).is_some() => Outcome::Inconclusive,
            _ => continue,
        };
        let message = Found { side: None, ..found.clone() }.message();
        problems.push((outcome, format!("in the baseline, {message}")));
    }
    problems
}

/// The pairs behind a score of the run, with its metric in the baseline and in the run.
pub(super) fn pairs_behind<'a>(facts: &'a PairFacts, score: &Score) -> Option<(&'a TaskPairs<'a>, [&'a Metric; 2])> {
    let task = facts.pairing.task_of_second(&score.task)?;
    let metrics = shared_metrics(facts.tallies, task.names).into_iter().find(|[_, own]| own.name == score.metric)?;
    Some((task, metrics))
}

/// The baseline's score for one of the run's.
fn counterpart<'a>(facts: &'a PairFacts, score: &Score) -> Option<&'a Score> {
    let (task, [metric, _]) = pairs_behind(facts, score)?;
    facts.tallies[0].score(task.names[0], &metric.name)
}
