//! Floors and ceilings. A limit holds only if it would hold however the unscored and absent cases had gone.

use super::{Gate, Outcome, Task};
use crate::audit::stats::Interval;
use crate::audit::suite;
use crate::audit::tally::Score;
use crate::error::{Error, Result};

/// What is known of the value of a score, or of an average of scores.
struct Reading {
    score: Option<f64>,
    /// None if nothing limits it.
    range: Option<Interval>,
    /// What the grades give in place of an aggregation that cannot be recomputed.
    plain_mean: Option<f64>,
    is_percentage: bool,
    lower_is_better: bool,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Side {
    Floor,
    Ceiling,
}

impl Side {
    fn admits(self, value: f64, limit: f64) -> bool {
        match self {
            Self::Floor => value - limit >= -1e-12,
            Self::Ceiling => limit - value >= -1e-12,
        }
    }
}

impl Gate<'_> {
    pub(super) fn limits(&mut self, task: &Task) -> Result<()> {
        let Some(score) = &task.score else { return Ok(()) };
        let reading = self.reading(task, score)?;
        self.judge_limits(&task.shown.task, &reading, task.rule.min, task.rule.max)
    }

    /// Judges the plain average of the configured tasks, and returns it.
    pub(super) fn average(&mut self, tasks: &[Task]) -> Result<Option<f64>> {
        let suites: Vec<_> = tasks.iter().filter(|task| self.suites.contains_key(&task.shown.task)).collect();
        let is_counted = |task: &&Task| !suites.iter().any(|suite| self.is_inside(&task.shown.task, &suite.shown.task));
        let counted: Vec<_> = tasks.iter().filter(is_counted).collect();
        let has_limit = self.rules.min.is_some() || self.rules.max.is_some();
        let mut readings = Vec::new();
        for task in &counted {
            let Some(score) = &task.score else {
                if has_limit {
                    self.notes.push("there is no average, because a configured task has no score".into());
                }
                return Ok(None);
            };
            readings.push(self.reading(task, score)?);
        }
        let Some(first) = readings.first() else { return Ok(None) };
        let scores = || readings.iter().filter_map(|reading| reading.score);
        let is_mixed = readings.iter().any(|reading| reading.lower_is_better != first.lower_is_better)
            || (scores().any(|score| score.abs() > 1.0) && scores().any(|score| score.abs() <= 1.0));
        if is_mixed && has_limit {
            let error = Error::input("the tasks' metrics differ in direction or scale, so their average means nothing");
            return Err(error.hint("give each task its own floor in a rules file"));
        }
        if is_mixed {
            return Ok(None);
        }
        let mean = |of: fn(&Reading) -> Option<f64>| {
            Some(readings.iter().map(of).sum::<Option<f64>>()? / readings.len() as f64)
        };
        let lowest = mean(|reading| reading.range.map(|[low, _]| low));
        let highest = mean(|reading| reading.range.map(|[_, high]| high));
        let has_plain_mean = readings.iter().any(|reading| reading.plain_mean.is_some());
        let average = Reading {
            score: mean(|reading| reading.score),
            range: lowest.zip(highest).map(|(low, high)| [low, high]),
            plain_mean: if has_plain_mean { mean(|reading| reading.plain_mean.or(reading.score)) } else { None },
            is_percentage: readings.iter().any(|reading| reading.is_percentage),
            lower_is_better: first.lower_is_better,
        };
        let name = match &counted[..] {
            [only] => only.shown.task.clone(),
            several => format!("average of {} tasks", several.len()),
        };
        self.judge_limits(&name, &average, self.rules.min, self.rules.max)?;
        Ok(average.score)
    }

    /// A task inside a configured suite already counts there. Of two suites over the same tasks, the first counts.
    fn is_inside(&self, inner: &str, outer: &str) -> bool {
        let inner_leaves = suite::leaves(&self.suites, inner);
        let outer_leaves = suite::leaves(&self.suites, outer);
        let is_smaller = inner_leaves.len() < outer_leaves.len() || !self.suites.contains_key(inner) || inner > outer;
        inner != outer && is_smaller && inner_leaves.iter().all(|leaf| outer_leaves.contains(leaf))
    }

    fn reading(&self, task: &Task, score: &Score) -> Result<Reading> {
        let cases = score.cases.whole();
        let may_be_unchecked = match &self.rules.max_unchecked {
            Some(limit) => limit.of(cases)? >= cases,
            None => false,
        };
        Ok(Reading {
            score: score.score,
            range: score.range(),
            plain_mean: if may_be_unchecked { None } else { score.plain_mean },
            is_percentage: score.is_percentage,
            lower_is_better: task.shown.lower_is_better,
        })
    }

    fn judge_limits(&mut self, name: &str, reading: &Reading, min: Option<f64>, max: Option<f64>) -> Result<()> {
        if reading.lower_is_better && min.is_some() && max.is_none() {
            return Err(Error::input(format!("for {name} lower is better, so a floor would pass a worse run"))
                .hint("set a ceiling with --max"));
        }
        for (side, limit) in [(Side::Floor, min), (Side::Ceiling, max)] {
            if let Some(limit) = limit {
                let (outcome, message) = reading.against(side, limit);
                self.record(format!("{name}: {side}"), outcome, message);
            }
        }
        Ok(())
    }
}

impl Reading {
    fn against(&self, side: Side, limit: f64) -> (Outcome, String) {
        let shown = match (self.range, self.score) {
            (Some([low, high]), _) if low != high => format!("between {low:.4} and {high:.4}"),
            (Some([value, _]), _) | (None, Some(value)) => format!("{value:.4}"),
            (None, None) => "the score".into(),
        };
        let rule = format!("the {side} of {limit}");
        let [low, high] = self.range.unwrap_or([f64::MIN, f64::MAX]);
        if !side.admits(low, limit) && !side.admits(high, limit) {
            return (Outcome::Fail, format!("{shown} misses {rule}"));
        }
        if !side.admits(low, limit) || !side.admits(high, limit) {
            return (Outcome::Inconclusive, format!("{shown} depends on the unscored cases to meet {rule}"));
        }
        if self.is_percentage && limit <= 1.0 && !side.admits(low / 100.0, limit) {
            let meant = limit * 100.0;
            return (
                Outcome::Inconclusive,
                format!("{shown} is a percentage, and {rule} looks like a share of {meant}%"),
            );
        }
        if let Some(mean) = self.plain_mean
            && !side.admits(mean, limit)
        {
            let doubt =
                format!("{shown} meets {rule}, but cannot be recomputed, and the mean of its grades is {mean:.4}");
            return (Outcome::Inconclusive, format!("{doubt}; max_unchecked of 100% accepts that"));
        }
        (Outcome::Pass, format!("{shown} meets {rule}"))
    }
}
