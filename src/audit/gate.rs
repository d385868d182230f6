//! A pass or a fail over the configured tasks. Missing data never passes.

mod margin;

use super::compare::Comparison;
use super::finding::{Class, Code};
use super::rules::{Limit, Rules, TaskRule};
use super::stats::Interval;
use super::suite::{self, Suites};
use super::tally::{Coverage, Score, Tally};
use crate::error::{Error, Result};
use crate::evidence::Run;
use crate::words::{count, some_of};
use schemars::JsonSchema;
use serde::Serialize;

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Pass,
    Inconclusive,
    Fail,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        ["pass", "inconclusive", "fail"][self as usize]
    }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Decision {
    pub run: String,
    /// The worst outcome among `checks`.
    pub decision: Outcome,
    /// The plain average over the configured tasks. Null unless every one has a score.
    pub score: Option<f64>,
    pub tasks: Vec<GatedTask>,
    pub checks: Vec<RuleCheck>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct GatedTask {
    pub task: String,
    pub metric: Option<String>,
    pub score: Option<f64>,
    pub interval: Option<Interval>,
    /// The score if every unscored case had failed, and if every one had passed.
    pub bounds: Option<Interval>,
    pub lower_is_better: bool,
    pub cases: Option<Coverage>,
    pub against_baseline: Option<Comparison>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct RuleCheck {
    pub name: String,
    pub outcome: Outcome,
    pub message: String,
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
    let mut suites = run.manifest.suites.clone();
    suites.extend(rules.suites.clone());
    let mut gate = Gate { run, rules, tally: Tally::of(run), suites, checks: Vec::new(), notes: Vec::new() };
    let configured: Vec<_> =
        rules.task_rules().into_iter().map(|(name, rule)| (run.manifest.task_named(name), rule)).collect();
    let mut tasks = configured.iter().map(|(name, rule)| gate.task(name, rule)).collect::<Result<Vec<_>>>()?;
    gate.soundness(&configured);
    let score = gate.average(&tasks)?;
    if let Some(rule) = &rules.baseline {
        let baseline = baseline
            .ok_or_else(|| Error::input("the rules have a margin, but name no baseline").hint("pass --baseline RUN"))?;
        gate.non_inferiority(baseline, rule, &configured, &mut tasks)?;
    }
    let Gate { checks, notes, .. } = gate;
    let decision = checks.iter().map(|check| check.outcome).max().unwrap_or(Outcome::Inconclusive);
    Ok(Decision { run: run.name.clone(), decision, score, tasks, checks, notes })
}

struct Gate<'a> {
    run: &'a Run,
    rules: &'a Rules,
    tally: Tally,
    suites: Suites,
    checks: Vec<RuleCheck>,
    notes: Vec<String>,
}

impl Gate<'_> {
    fn record(&mut self, name: impl Into<String>, outcome: Outcome, message: impl Into<String>) {
        self.checks.push(RuleCheck { name: name.into(), outcome, message: message.into() });
    }

    fn task(&mut self, name: &str, rule: &TaskRule) -> Result<GatedTask> {
        let mut task = GatedTask {
            task: name.into(),
            metric: None,
            score: None,
            interval: None,
            bounds: None,
            lower_is_better: false,
            cases: None,
            against_baseline: None,
        };
        let score = match self.score(name, rule.metric.as_deref().or(self.rules.metric.as_deref()))? {
            Ok(score) => score,
            Err(why) => {
                let is_locked = self.run.absent_header.is_some();
                let why = if is_locked { "its scores cannot be read without a key".into() } else { why };
                self.record(
                    format!("{name}: score"),
                    if is_locked { Outcome::Inconclusive } else { Outcome::Fail },
                    why,
                );
                return Ok(task);
            }
        };
        task.bounds = self.bounds(&score);
        task.lower_is_better = rule.lower_is_better.unwrap_or(score.lower_is_better);
        (task.metric, task.score, task.interval, task.cases) =
            (Some(score.metric.clone()), score.score, score.interval, Some(score.cases));
        self.denominator(name, &score)?;
        if score.recomputed.is_none() {
            self.notes.push(format!(
                "{name}: the harness's own score is used, because {}",
                score.unchecked.as_deref().unwrap_or("it has no rows")
            ));
        }
        self.limits(name, &task, rule.min, rule.max)?;
        Ok(task)
    }

    /// The score to gate on, or why there is none.
    fn score(&self, name: &str, metric: Option<&str>) -> Result<Result<Score, String>> {
        if let Some(tasks) = self
            .run
            .manifest
            .task_tags
            .get(name)
            .filter(|_| !self.suites.contains_key(name) && !self.tally.tasks.contains_key(name))
        {
            return Err(Error::input(format!(
                "`{name}` is a tag, not a task: it selects {} and has no score of its own",
                some_of(tasks)
            ))
            .hint("name the tasks that you mean, or define a suite over them in a rules file"));
        }
        let scores = match (self.suites.get(name), self.tally.tasks.get(name)) {
            (Some(_), _) => suite::scores(self.run, &self.tally, &self.suites, name, metric),
            (None, Some(task)) => task.scores.clone(),
            (None, None) => {
                let known: Vec<_> = self.tally.tasks.keys().chain(self.suites.keys()).map(String::as_str).collect();
                let close = similar::get_close_matches(name, &known, 3, 0.6);
                let hint = if close.is_empty() {
                    format!("it has {}", some_of(&known))
                } else {
                    format!("did you mean {}?", close.join(" or "))
                };
                return Ok(Err(format!(
                    "the run has no result for {name}; {}",
                    if known.is_empty() { "it has no scores at all" } else { &hint }
                )));
            }
        };
        let Some(chosen) = choose(&scores, metric)? else {
            return Ok(Err(match metric {
                _ if scores.is_empty() => format!("{name} has no score to gate on"),
                wanted => format!(
                    "{name} has no metric {}; it has {}",
                    wanted.unwrap_or_default(),
                    some_of(scores.iter().map(|score| &score.metric))
                ),
            }));
        };
        let lacks = |task: &&str| {
            self.tally.tasks.get(*task).is_none_or(|task| task.scores.iter().all(|score| score.score.is_none()))
        };
        let lacking = some_of(suite::leaves(&self.suites, name).into_iter().filter(lacks));
        Ok(match chosen.score {
            _ if chosen.is_suite && !lacking.is_empty() => Err(format!("{name} lacks a score from {lacking}")),
            None => Err(format!("{name} has no finite {}", chosen.metric)),
            Some(_) => Ok(chosen.clone()),
        })
    }

    fn bounds(&self, score: &Score) -> Option<Interval> {
        match score.score {
            _ if score.cases.unscored() == 0 => None,
            // Any one task could hold all of a suite's weight, so only the widest bounds are sure.
            Some(value) if score.is_suite && (0.0..=1.0).contains(&value) => {
                let share = |task: &&str| {
                    self.tally
                        .tasks
                        .get(*task)
                        .map_or(1.0, |task| task.coverage.unscored() as f64 / task.coverage.size().max(1) as f64)
                };
                let most = suite::leaves(&self.suites, &score.task).iter().map(share).fold(0.0, f64::max);
                Some([(value - most).max(0.0), (value + most).min(1.0)])
            }
            _ => score.bounds.or(Some([f64::MIN, f64::MAX])),
        }
    }

    fn denominator(&mut self, name: &str, score: &Score) -> Result<()> {
        let cases = score.cases;
        let over = |limit: Option<&Limit>, found: u64| {
            limit.map(|limit| limit.of(cases.size())).transpose().map(|most| most.filter(|most| found > *most))
        };
        let mut problems = Vec::new();
        if cases.missing > 0 {
            problems.push((
                Outcome::Fail,
                format!("{} of {} cases have no result and no error", cases.missing, cases.size()),
            ));
        }
        for (limit, found, what) in [
            (Some(&self.rules.max_errored), cases.errored, "errored"),
            (self.rules.max_truncated.as_ref(), cases.truncated, "were truncated"),
        ] {
            problems.extend(
                over(limit, found)?.map(|most| {
                    (Outcome::Fail, format!("{found} of {} cases {what}; the limit is {most}", cases.size()))
                }),
            );
        }
        let says_how_trials_ended = || {
            suite::leaves(&self.suites, name)
                .iter()
                .flat_map(|task| self.run.cases(task))
                .flat_map(|case| &case.trials)
                .any(|trial| trial.finish.is_some() || !trial.answered)
        };
        if self.rules.max_truncated.is_some() && !says_how_trials_ended() {
            problems
                .push((Outcome::Inconclusive, "the log has no finish reasons, so truncation cannot be counted".into()));
        }
        if cases.cached > 0 {
            problems
                .push((Outcome::Inconclusive, format!("{} came from a response cache", count(cases.cached, "answer"))));
        }
        let is_wrong =
            |task: &&str| self.tally.score(task, &score.metric).is_some_and(|score| score.agrees == Some(false));
        if score.agrees == Some(false) || suite::leaves(&self.suites, name).iter().any(is_wrong) {
            problems.push((Outcome::Fail, "the reported score does not follow from its rows".into()));
        }
        if problems.is_empty() {
            let size = if cases.size() > 0 { format!(" over {}", count(cases.size(), "case")) } else { String::new() };
            problems.push((Outcome::Pass, format!("{} is {:.4}{size}", score.metric, score.score.unwrap_or(f64::NAN))));
        }
        problems.into_iter().for_each(|(outcome, message)| self.record(format!("{name}: score"), outcome, message));
        Ok(())
    }

    /// A limit holds only if it would hold however the unscored cases had gone.
    fn limits(&mut self, name: &str, task: &GatedTask, min: Option<f64>, max: Option<f64>) -> Result<()> {
        let Some(score) = task.score else { return Ok(()) };
        if task.lower_is_better && min.is_some() && max.is_none() {
            return Err(Error::input(format!("for {name} lower is better, so a floor would pass a worse run"))
                .hint("set a ceiling with --max"));
        }
        let [low, high] = task.bounds.unwrap_or([score; 2]);
        let shown = task
            .bounds
            .filter(|_| low > f64::MIN)
            .map_or(format!("{score:.4}"), |_| format!("between {low:.4} and {high:.4}"));
        for (rule, limit, sign) in [("floor", min, 1.0), ("ceiling", max, -1.0)] {
            let Some(limit) = limit else { continue };
            let (outcome, verb) = match [low, high].map(|end| (end - limit) * sign >= -1e-12) {
                [true, true] => (Outcome::Pass, "meets"),
                [false, false] => (Outcome::Fail, "misses"),
                _ => (Outcome::Inconclusive, "depends on the unscored cases to meet"),
            };
            self.record(format!("{name}: {rule}"), outcome, format!("{shown} {verb} the {rule} of {limit}"));
        }
        Ok(())
    }

    /// What is wrong with the run as a whole.
    fn soundness(&mut self, configured: &[(&str, TaskRule)]) {
        let run = self.run;
        if !run.is_finished() {
            self.record("run", Outcome::Fail, "the run is unfinished");
        }
        if run.manifest.test_double {
            self.record(
                "run",
                Outcome::Inconclusive,
                "the answers came from a test double, which cannot stand in for a live model",
            );
        }
        // Errors and gaps are judged task by task, against the rules' own limits.
        let gated: Vec<_> =
            configured.iter().flat_map(|(name, _)| suite::leaves(&self.suites, name)).map(str::to_owned).collect();
        let found =
            super::check::Facts::within(run, &self.tally, |task| gated.iter().any(|own| own == task)).apply_rules();
        use Code::*;
        for finding in found.into_iter().filter(|found| {
            matches!(
                found.code(),
                SettingNotApplied
                    | SettingChanged
                    | LogIdentity
                    | LogExecution
                    | LogContract
                    | LogEvidence
                    | ErrorCountedAsSuccess
                    | TrialsMissing
                    | RecordedTwice
                    | GradeContradicts
            )
        }) {
            self.record(
                "run",
                if finding.class() == Class::Contract { Outcome::Fail } else { Outcome::Inconclusive },
                finding.message(),
            );
        }
    }

    fn average(&mut self, tasks: &[GatedTask]) -> Result<Option<f64>> {
        // A task inside a configured suite already counts there.
        let is_inside = |inner: &GatedTask, outer: &GatedTask| {
            let [inner_leaves, outer_leaves] = [inner, outer].map(|task| suite::leaves(&self.suites, &task.task));
            let is_smaller = inner_leaves.len() < outer_leaves.len()
                || !self.suites.contains_key(&inner.task)
                || inner.task > outer.task;
            inner.task != outer.task && is_smaller && inner_leaves.iter().all(|leaf| outer_leaves.contains(leaf))
        };
        let outer: Vec<_> = tasks.iter().filter(|task| self.suites.contains_key(&task.task)).collect();
        let counted: Vec<_> = tasks.iter().filter(|task| !outer.iter().any(|suite| is_inside(task, suite))).collect();
        let has_limit = self.rules.min.or(self.rules.max).is_some();
        let Some(scores) = counted.iter().map(|task| task.score).collect::<Option<Vec<_>>>() else {
            self.notes.extend(has_limit.then(|| "there is no average, because a configured task has no score".into()));
            return Ok(None);
        };
        let is_mixed = counted.iter().any(|task| task.lower_is_better != counted[0].lower_is_better)
            || (scores.iter().any(|score| score.abs() > 1.0) && scores.iter().any(|score| score.abs() <= 1.0));
        if is_mixed {
            let error = Error::input("the tasks' metrics differ in direction or scale, so their average means nothing");
            return if has_limit { Err(error.hint("give each task its own floor in a rules file")) } else { Ok(None) };
        }
        let mean = |end: usize| {
            counted
                .iter()
                .zip(&scores)
                .map(|(task, score)| task.bounds.map_or(*score, |bounds| bounds[end]) / scores.len() as f64)
                .sum()
        };
        let score = Some(scores.iter().sum::<f64>() / scores.len() as f64);
        let bounds = counted.iter().any(|task| task.bounds.is_some()).then(|| [mean(0), mean(1)]);
        let name =
            if counted.len() == 1 { counted[0].task.clone() } else { format!("average of {} tasks", counted.len()) };
        self.limits(&name, &GatedTask { score, bounds, ..counted[0].clone() }, self.rules.min, self.rules.max)?;
        Ok(score)
    }
}

/// A metric answers to its full name, and to the part before its filter. It never answers to a substring.
fn is_called(metric: &str, wanted: &str) -> bool {
    metric == wanted || metric.split_once(',').is_some_and(|(name, _)| name == wanted)
}

fn choose<'a>(scores: &'a [Score], metric: Option<&str>) -> Result<Option<&'a Score>> {
    let Some(wanted) = metric else { return Ok(scores.first()) };
    let named: Vec<_> = scores.iter().filter(|score| is_called(&score.metric, wanted)).collect();
    match named.iter().find(|score| score.metric == wanted) {
        None if named.len() > 1 => Err(Error::input(format!("{} has several metrics called {wanted}", named[0].task))
            .hint(format!(
                "name one of {}",
                named.iter().map(|score| score.metric.as_str()).collect::<Vec<_>>().join(" or ")
            ))),
        exact => Ok(exact.or(named.first()).copied()),
    }
}
