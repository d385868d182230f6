//! Scores broken down by the segments that cases name.

use super::stats::Interval;
use super::tally::{self, Tally};
use crate::evidence::{Case, Run, json};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

/// A segment with more values than this is no breakdown.
const PARTS_MAX: usize = 60;

/// A task's main metric over the cases that share one value of a segment.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Segment {
    /// The task.
    pub task: String,
    /// The segment's name, such as `language`.
    pub segment: String,
    /// Its value in these cases.
    pub value: String,
    /// How many cases have that value.
    pub cases: usize,
    /// Their mean score.
    pub score: Option<f64>,
    /// 95%, for cases like these.
    pub interval: Option<Interval>,
}

/// The items whose cases share one value of a segment.
pub struct Part<'a, T> {
    pub segment: &'a str,
    pub value: String,
    pub items: Vec<T>,
}

/// Divides a task's items by segment and value, for segments that give a few parts.
pub fn divide<'a, T: Copy>(items: impl Iterator<Item = (&'a Case, T)>) -> Vec<Part<'a, T>> {
    let mut segments = BTreeMap::<&str, BTreeMap<String, Vec<T>>>::new();
    for (case, item) in items {
        for (name, value) in &case.segments {
            segments.entry(name).or_default().entry(json::text(value).into()).or_default().push(item);
        }
    }
    let mut parts = Vec::new();
    for (segment, values) in segments {
        if (2..=PARTS_MAX).contains(&values.len()) {
            parts.extend(values.into_iter().map(|(value, items)| Part { segment, value, items }));
        }
    }
    parts
}

pub fn of_run(run: &Run, tally: &Tally) -> Vec<Segment> {
    let mut found = Vec::new();
    for (task, cases) in &run.tasks {
        let Some(metric) = tally.tasks[task].metrics.first() else { continue };
        if !tally::is_plain_mean(cases, metric) {
            continue;
        }
        for part in divide(cases.iter().map(|case| (case, case))) {
            let sample = tally::sample(part.items.iter().copied(), metric);
            found.push(Segment {
                task: task.clone(),
                segment: part.segment.into(),
                value: part.value,
                cases: part.items.len(),
                score: sample.mean(),
                interval: sample.interval(),
            });
        }
    }
    found
}
