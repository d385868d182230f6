//! A pass or a fail over the configured tasks. Missing data never passes.

mod baseline;
mod choice;
mod limits;
mod lost;
mod margin;
mod soundness;
#[cfg(test)]
mod tests;

use super::compare::Comparison;
use super::rules::{Rules, TaskRule};
use super::stats::Interval;
use super::suite::{self, Suites};
use super::tally::{Coverage, Score, Tally};
use crate::error::{Error, Result};
use crate::evidence::{CaseRef, Run};
use crate::words::{count, some_of};
use choice::Choice;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// From best to worst.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// The evidence shows that it holds.
    Pass,
    /// The evidence is too weak to say.
    Inconclusive,
    /// The evidence shows that it does not hold.
    Fail,
}

impl Outcome {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Whether a run meets a gate's rules.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Decision {
    /// The name by which the run was asked for.
    pub run: String,
    /// The worst outcome among `checks`. On a ledger that is in doubt it is always inconclusive.
    pub decision: Outcome,
    /// The plain average over the configured tasks. Null unless every one has a score.
    pub score: Option<f64>,
    /// The configured tasks and suites.
    pub tasks: Vec<GatedTask>,
    /// Everything that was judged.
    pub checks: Vec<RuleCheck>,
    /// Worth knowing, and no failure.
    pub notes: Vec<String>,
}

/// One task or suite of a gate.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct GatedTask {
    /// Its name.
    pub task: String,
    /// The metric that it was judged on.
    pub metric: Option<String>,
    /// Null when it has none.
    pub score: Option<f64>,
    /// 95%, for cases like these.
    pub interval: Option<Interval>,
    /// The score if every unscored or absent case had failed, and if every one had passed.
    pub bounds: Option<Interval>,
    /// Whether a fall is an improvement.
    pub lower_is_better: bool,
    /// The denominator.
    pub cases: Option<Coverage>,
    /// The paired difference from the baseline.
    pub against_baseline: Option<Comparison>,
}

/// One thing that a gate judged.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct RuleCheck {
    /// What was judged, such as `sums: floor`.
    pub name: String,
    /// How it came out.
    pub outcome: Outcome,
    /// Why. It names no case.
    pub message: String,
    /// The cases that went from pass to fail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<CaseRef>,
}

impl RuleCheck {
    pub(crate) fn new(name: impl Into<String>, outcome: Outcome, message: impl Into<String>) -> Self {
        Self { name: name.into(), outcome, message: message.into(), cases: Vec::new() }
    }

    /// The message, with the first few of its cases.
    pub fn detail(&self) -> String {
        if self.cases.is_empty() {
            return self.message.clone();
        }
        format!("{}: {}", self.message, some_of(self.cases.iter().map(CaseRef::to_string)))
    }
}

/// The run that a gate compares against.
pub struct Reference<'a> {
    pub run: &'a Run,
    /// Why it cannot be relied on, such as an untrusted signer.
    pub objections: Vec<String>,
}

/// Decides whether `run` meets `rules`. An error means that the rules do not fit the run.
pub fn gate(run: &Run, rules: &Rules, baseline: Option<&Reference>) -> Result<Decision> {
    rules.validate()?;
    if baseline.is_none() && rules.needs_baseline() {
        return Err(Error::input("the rules compare with a baseline, but name none").hint("pass --baseline RUN"));
    }
    let tally = Tally::of(run);
    let mut gate =
        Gate { run, tally: &tally, rules, suites: rules.suites_with(run), checks: Vec::new(), notes: Vec::new() };
    let mut named = rules.task_rules();
    if let Some(baseline) = baseline
        && named.is_empty()
    {
        named = baseline.run.tasks.keys().map(|task| (task.as_str(), TaskRule::default())).collect();
    }
    if named.is_empty() {
        gate.record("baseline", Outcome::Inconclusive, "it has no task that can be read, and none was named");
    }
    let mut tasks = Vec::new();
    for (name, rule) in named {
        tasks.push(gate.task(run.manifest.task_named(name), rule)?);
    }
    gate.judge_run(&tasks)?;
    let score = gate.average(&tasks)?;
    if let Some(baseline) = baseline {
        gate.compare_with(baseline, &mut tasks)?;
    }
    Ok(Decision {
        run: run.name.clone(),
        decision: gate.checks.iter().map(|check| check.outcome).max().unwrap_or(Outcome::Inconclusive),
        score,
        tasks: tasks.into_iter().map(|task| task.shown).collect(),
        checks: gate.checks,
        notes: gate.notes,
    })
}

struct Gate<'a> {
    run: &'a Run,
    tally: &'a Tally,
    rules: &'a Rules,
    suites: Suites,
    checks: Vec<RuleCheck>,
    notes: Vec<String>,
}

/// A configured task or suite.
struct Task<'a> {
    rule: TaskRule,
    shown: GatedTask,
    /// None if it has nothing to be judged on.
    score: Option<Score>,
    /// The scores of single tasks behind it.
    members: Vec<&'a Score>,
}

impl<'a> Gate<'a> {
    fn record(&mut self, name: impl Into<String>, outcome: Outcome, message: impl Into<String>) {
        self.checks.push(RuleCheck::new(name, outcome, message));
    }

    fn task(&mut self, name: &str, rule: TaskRule) -> Result<Task<'a>> {
        let shown = GatedTask { task: name.into(), ..GatedTask::default() };
        let label = format!("{name}: score");
        let score = match self.choose(name, rule.metric.as_deref().or(self.rules.metric.as_deref()))? {
            Choice::Score(score) => *score,
            Choice::Lacking(outcome, why) => {
                self.record(label, outcome, why);
                return Ok(Task { rule, shown, score: None, members: Vec::new() });
            }
        };
        let shown = GatedTask {
            metric: Some(score.metric.clone()),
            score: score.score,
            interval: score.interval,
            bounds: if score.range().is_some() { score.bounds } else { Some([f64::MIN, f64::MAX]) },
            lower_is_better: rule.lower_is_better.unwrap_or(score.lower_is_better),
            cases: Some(score.cases),
            ..shown
        };
        let members = if score.is_suite {
            score.members.iter().filter_map(|(task, metric)| self.tally.score(task, metric)).collect()
        } else {
            Vec::from_iter(self.tally.score(name, &score.metric))
        };

        let problems = self.problems(&score, &members)?;
        if problems.is_empty() {
            self.record(&label, Outcome::Pass, describe(&score));
        }
        for (outcome, message) in problems {
            self.record(&label, outcome, message);
        }
        if let Some(why) = &score.unchecked
            && score.recorded.is_some()
        {
            self.notes.push(format!("{name}: the harness's own score was not recomputed, because {why}"));
        }
        let task = Task { rule, shown, score: Some(score), members };
        self.limits(&task)?;
        Ok(task)
    }

    /// The configured names, and the tasks under them.
    fn covered<'s>(&'s self, tasks: &'s [Task]) -> BTreeSet<&'s str> {
        let names = tasks.iter().map(|task| task.shown.task.as_str());
        names.clone().flat_map(|name| suite::leaves(&self.suites, name)).chain(names).collect()
    }
}

fn describe(score: &Score) -> String {
    let value = score.score.map_or("bounded".into(), |value| format!("{value:.4}"));
    match score.cases.whole() {
        0 => format!("{} is {value}", score.metric),
        cases => format!("{} is {value} over {}", score.metric, count(cases, "case")),
    }
}
