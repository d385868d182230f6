//! Counts a run's cases, and recomputes its scores from them.

mod coverage;
mod rows;
mod score;

pub use coverage::Coverage;
pub use rows::{case_score, has_failed, is_plain_mean, sample};
pub use score::{Score, Weights, is_rounding_of, is_within, reported_interval};

use super::suite;
use crate::evidence::{Metric, Run};
use crate::parallel;
use std::collections::BTreeMap;

/// The scores of every task and suite.
pub struct Tally {
    pub tasks: BTreeMap<String, TaskTally>,
    pub suites: BTreeMap<String, Vec<Score>>,
}

/// The scores of one task. Its main metric comes first, and is the one that `coverage` counts.
pub struct TaskTally {
    pub coverage: Coverage,
    pub metrics: Vec<Metric>,
    pub scores: Vec<Score>,
}

impl TaskTally {
    fn of(run: &Run, task: &str, metrics: Vec<Metric>, hidden: coverage::Hidden) -> Self {
        let mut scores = Vec::with_capacity(metrics.len());
        for metric in &metrics {
            scores.push(Score::of(run, task, metric, Coverage::of(run, task, Some(metric), hidden)));
        }
        let coverage = scores.first().map_or_else(|| Coverage::of(run, task, None, hidden), |main| main.cases);
        Self { coverage, metrics, scores }
    }
}

impl Tally {
    pub fn of(run: &Run) -> Self {
        let metrics: Vec<_> = run.tasks.keys().map(|task| (task.as_str(), run.metrics(task))).collect();
        let hidden = coverage::share_out_hidden_cases(run, &metrics);
        let mut parts: Vec<_> = metrics.into_iter().zip(hidden).collect();
        let tasks = parallel::map_mut(&mut parts, |((task, metrics), hidden)| {
            ((*task).to_owned(), TaskTally::of(run, task, std::mem::take(metrics), *hidden))
        });
        let mut tally = Self { tasks: tasks.into_iter().collect(), suites: BTreeMap::new() };
        for name in run.manifest.suites.keys() {
            let scores = suite::scores(run, &tally, &run.manifest.suites, name, None);
            tally.suites.insert(name.clone(), scores);
        }
        tally
    }

    pub fn total(&self) -> Coverage {
        Coverage::sum(self.tasks.values().map(|task| &task.coverage))
    }

    /// Those of tasks, then those of suites.
    pub fn scores(&self) -> impl Iterator<Item = &Score> {
        self.tasks.values().flat_map(|task| &task.scores).chain(self.suites.values().flatten())
    }

    pub fn score(&self, task: &str, metric: &str) -> Option<&Score> {
        self.tasks.get(task)?.scores.iter().find(|score| score.metric == metric)
    }
}
