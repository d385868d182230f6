//! The table of rules about one run, and the facts that they are given.

use super::{answers, contract, evidence, execution, grades, identity};
use crate::audit::finding::{Found, Seen};
use crate::audit::tally::{Coverage, Score, Tally};
use crate::evidence::{Case, Defect, Metric, Run, TaskProfile};

/// Within a class, findings are told in this order.
const RULES: &[fn(&Facts) -> Vec<Found>] = &[
    identity::no_task,
    identity::no_model,
    identity::no_metric,
    identity::setting_changed,
    execution::unfinished,
    execution::call_failed,
    execution::cached_answers,
    execution::setting_not_applied,
    contract::cases_missing,
    contract::task_empty,
    contract::more_than_planned,
    contract::errors_left_out,
    contract::score_does_not_follow,
    contract::score_not_finite,
    contract::error_counted_as_success,
    contract::trials_missing,
    contract::recorded_twice,
    grades::contradicted,
    grades::disputed,
    grades::edited,
    grades::uneven_weights,
    identity::other_model_served,
    answers::cut_before_answering,
    answers::empty,
    answers::target_in_output,
    answers::cut_below_limit,
    execution::prompt_cut,
    identity::mixed_servers,
    evidence::records_absent,
    evidence::no_cases,
    evidence::no_output,
    evidence::repeats_unread,
    evidence::setting_unread,
    logged_defects,
];

/// A run, with the tasks and scores that are to be judged.
pub struct Facts<'a> {
    pub run: &'a Run,
    pub tally: &'a Tally,
    pub scores: Vec<&'a Score>,
    /// In the order of their names.
    pub tasks: Vec<&'a str>,
}

impl<'a> Facts<'a> {
    pub fn of(run: &'a Run, tally: &'a Tally) -> Self {
        Self { run, tally, scores: tally.scores().collect(), tasks: run.tasks.keys().map(String::as_str).collect() }
    }

    /// The facts about those of the run's tasks and suites that are wanted.
    pub fn within(run: &'a Run, tally: &'a Tally, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut facts = Self::of(run, tally);
        facts.tasks.retain(|task| is_wanted(task));
        facts.scores.retain(|score| is_wanted(&score.task));
        facts
    }

    /// What all the rules find.
    pub fn apply_rules(&self) -> Vec<Found> {
        RULES.iter().flat_map(|rule| rule(self)).collect()
    }

    pub(super) fn cases(&self) -> impl Iterator<Item = (&'a str, &'a Case)> {
        let run = self.run;
        self.tasks.iter().flat_map(move |&task| run.cases(task).iter().map(move |case| (task, case)))
    }

    /// The task and the id of each case that passes `test`.
    pub(super) fn cases_where(&self, test: impl Fn(&str, &Case) -> bool) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.cases().filter(move |(task, case)| test(task, case)).map(|(task, case)| (task, case.id.as_str()))
    }

    pub(super) fn tasks_where(&self, test: impl Fn(&str) -> bool) -> impl Iterator<Item = &'a str> {
        self.tasks.iter().copied().filter(move |task| test(task))
    }

    pub(super) fn profiles(&self) -> impl Iterator<Item = (&'a str, &'a TaskProfile)> {
        self.tasks.iter().filter_map(|&task| Some((task, self.run.profile.tasks.get(task)?)))
    }

    pub(super) fn coverage(&self, task: &str) -> Coverage {
        self.tally.tasks[task].coverage
    }

    pub(super) fn total(&self) -> Coverage {
        Coverage::sum(self.tasks.iter().map(|task| &self.tally.tasks[*task].coverage))
    }

    pub(super) fn main_metric(&self, task: &str) -> Option<&'a Metric> {
        self.tally.tasks[task].metrics.first()
    }
}

/// The faults that only the reader of a format can see.
fn logged_defects(facts: &Facts) -> Vec<Found> {
    let mut found = Vec::new();
    for defect in &facts.run.summary.defects {
        found.push(Found::fault(match defect.clone() {
            Defect::Identity(words) => Seen::LogIdentity(words),
            Defect::Execution(words) => Seen::LogExecution(words),
            Defect::Contract(words) => Seen::LogContract(words),
            Defect::Evidence(words) => Seen::LogEvidence(words),
            Defect::Note(_) => continue,
        }));
    }
    found
}
