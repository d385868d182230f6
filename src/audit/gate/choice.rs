//! Which score a configured name stands for.

use super::{Gate, Outcome};
use crate::audit::suite;
use crate::audit::tally::Score;
use crate::error::{Error, Result};
use crate::evidence::Metric;
use crate::words::some_of;

pub(super) enum Choice {
    Score(Box<Score>),
    /// There is none, and this is why.
    Lacking(Outcome, String),
}

impl Gate<'_> {
    /// An error means that the user must say which one is meant.
    pub(super) fn choose(&self, name: &str, metric: Option<&str>) -> Result<Choice> {
        let scores = if self.suites.contains_key(name) {
            suite::scores(self.run, self.tally, &self.suites, name, metric)
        } else if let Some(task) = self.tally.tasks.get(name) {
            task.scores.clone()
        } else if let Some(tasks) = self.run.manifest.task_tags.get(name) {
            let problem =
                format!("`{name}` is a tag, not a task: it selects {} and has no score of its own", some_of(tasks));
            return Err(
                Error::input(problem).hint("name the tasks that you mean, or define a suite over them in a rules file")
            );
        } else {
            return Ok(self.lacking(name, format!("the run has no result for {name}; {}", self.suggestion(name))));
        };
        let chosen = match metric {
            Some(wanted) => by_name(&scores, wanted)?,
            None => {
                self.require_main_metrics(name)?;
                scores.first()
            }
        };
        let Some(chosen) = chosen else {
            let why = match metric {
                Some(wanted) if !scores.is_empty() => {
                    format!("{name} has no metric {wanted}; it has {}", some_of(scores.iter().map(|own| &own.metric)))
                }
                _ => format!("{name} has no score to gate on"),
            };
            return Ok(self.lacking(name, why));
        };
        if chosen.is_suite {
            let unscored =
                some_of(suite::leaves(&self.suites, name).into_iter().filter(|task| self.has_no_score(task)));
            if !unscored.is_empty() {
                return Ok(self.lacking(name, format!("{name} lacks a score from {unscored}")));
            }
        }
        let is_reported = self.run.headlines(name).any(|headline| headline.metric == chosen.metric);
        if chosen.score.is_none() && (is_reported || chosen.cases.unreadable == 0) {
            return Ok(self.lacking(name, format!("{name} has no finite {}", chosen.metric)));
        }
        Ok(Choice::Score(Box::new(chosen.clone())))
    }

    fn has_no_score(&self, task: &str) -> bool {
        let Some(task) = self.tally.tasks.get(task) else { return true };
        task.coverage.unreadable == 0 && task.scores.iter().all(|score| score.score.is_none())
    }

    /// A score that may only be out of reach is not shown to be missing.
    fn lacking(&self, name: &str, why: String) -> Choice {
        if let Some(why) = self.run.absent_header {
            return Choice::Lacking(Outcome::Inconclusive, format!("its settings or scores are {}", why.name()));
        }
        let is_unreadable = |task: &&str| {
            let has_no_metric = self.tally.tasks.get(*task).is_some_and(|task| task.metrics.is_empty());
            let has_absence = || self.run.cases(task).iter().any(|case| case.absence.is_some());
            has_no_metric && (self.tally.tasks[*task].coverage.unreadable > 0 || has_absence())
        };
        if suite::leaves(&self.suites, name).iter().any(is_unreadable) {
            return Choice::Lacking(Outcome::Inconclusive, "its rows are erased, locked or withheld".into());
        }
        Choice::Lacking(Outcome::Fail, why)
    }

    fn suggestion(&self, mistyped: &str) -> String {
        let known: Vec<_> = self.tally.tasks.keys().chain(self.suites.keys()).map(String::as_str).collect();
        let mut close: Vec<_> =
            known.iter().map(|name| (strsim::normalized_levenshtein(mistyped, name), *name)).collect();
        close.retain(|(likeness, _)| *likeness >= 0.6);
        close.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let closest: Vec<_> = close.iter().take(3).map(|(_, name)| *name).collect();
        if known.is_empty() {
            "it has no scores at all".into()
        } else if closest.is_empty() {
            format!("it has {}", some_of(&known))
        } else {
            format!("did you mean {}?", closest.join(" or "))
        }
    }

    /// The order in which undeclared metrics happen to appear must not choose what a gate judges.
    fn require_main_metrics(&self, name: &str) -> Result<()> {
        if self.run.absent_header.is_some() {
            return Ok(());
        }
        for task in suite::leaves(&self.suites, name) {
            let Some(tally) = self.tally.tasks.get(task) else { continue };
            let manifest = &self.run.manifest;
            if tally.metrics.len() > 1 && (manifest.no_main_metric || manifest.declared_metrics(task).is_empty()) {
                let candidates: Vec<_> = tally.metrics.iter().map(|metric| metric.name.as_str()).collect();
                let problem = format!("{task} has several metrics, and the run declares none as its main one");
                return Err(Error::input(problem).hint(format!("name one with --metric: {}", candidates.join(" or "))));
            }
        }
        Ok(())
    }
}

fn by_name<'a>(scores: &'a [Score], wanted: &str) -> Result<Option<&'a Score>> {
    if let Some(exact) = scores.iter().find(|score| score.metric == wanted) {
        return Ok(Some(exact));
    }
    let named: Vec<_> = scores.iter().filter(|score| Metric::answers_to(&score.metric, wanted)).collect();
    if let [first, _, ..] = &named[..] {
        let candidates: Vec<_> = named.iter().map(|score| score.metric.as_str()).collect();
        let problem = format!("{} has several metrics called {wanted}", first.task);
        return Err(Error::input(problem).hint(format!("name one of {}", candidates.join(" or "))));
    }
    Ok(named.first().copied())
}
