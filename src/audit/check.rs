//! One run on its own: its identity, its denominators, and whether its scores follow from its rows.

mod faults;
mod symptoms;

use super::finding::{Class, Finding, classes};
use super::inventory::{self, Field};
use super::stats::Interval;
use super::suite;
use super::tally::{self, Coverage, Score, Tally};
use crate::evidence::{AuditLabel, Case, Disposition, Identity, Run, Setting, json};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

pub(super) use faults::{faults, integrity};

/// The result of checking one run.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Check {
    pub run: String,
    pub format: String,
    pub finished: bool,
    /// The answers came from the test double, so the run tests a pipeline and no model.
    pub test_double: bool,
    pub disposition: Disposition,
    pub classes: Vec<Class>,
    pub findings: Vec<Finding>,
    /// What the evidence suggests but cannot show.
    pub suspicions: Vec<Finding>,
    pub notes: Vec<String>,
    pub identity: Identity,
    pub fields: Vec<Field>,
    /// Settings that were both declared and seen in calls.
    pub sent: Vec<Sent>,
    pub cases: Coverage,
    pub scores: Vec<Score>,
    pub segments: Vec<Segment>,
    pub labels: Labels,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Sent {
    pub field: String,
    pub declared: Option<Setting>,
    pub sent: Option<Setting>,
    /// What the server said: its answer's model name, or the default that it applies.
    pub served: Option<Setting>,
}

/// A task's main metric over the cases that share one value of a segment.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Segment {
    pub task: String,
    pub segment: String,
    pub value: String,
    pub cases: usize,
    pub score: Option<f64>,
    pub interval: Option<Interval>,
}

/// Audit labels in force. They stand beside the scores and never enter them.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Labels {
    pub failures: u64,
    pub unlabelled_failures: u64,
    pub counts: BTreeMap<AuditLabel, u64>,
    /// Cases on which the latest labels of two labellers differ, as `task/case`.
    pub disputed: Vec<String>,
}

/// Checks one run.
pub fn check(run: &Run) -> Check {
    let tally = Tally::of(run);
    let scores = suite::all_scores(run, &tally);
    let findings = faults(run, &tally, &scores);
    let (suspicions, notes) = symptoms::symptoms(run, &tally);
    let is_locked = run.absent_header.is_some()
        || run.all_cases().any(|(_, case)| case.absence == Some(crate::evidence::Absence::Locked));
    let only_lacks_access = is_locked && findings.iter().all(|finding| finding.class == Class::Evidence);
    Check {
        run: run.name.clone(),
        format: if run.manifest.format.is_empty() { "events".into() } else { run.manifest.format.clone() },
        finished: run.is_finished(),
        test_double: run.manifest.test_double,
        disposition: match () {
            () if findings.is_empty() => Disposition::Usable,
            () if only_lacks_access => Disposition::Blocked,
            () => Disposition::Repair,
        },
        classes: classes(&findings),
        identity: run.identity(),
        fields: inventory::fields(run),
        sent: sent(run),
        cases: tally.total(),
        segments: segments(run, &tally),
        labels: labels(run, &tally),
        findings,
        suspicions,
        notes,
        scores,
    }
}

fn sent(run: &Run) -> Vec<Sent> {
    let mut rows = BTreeMap::new();
    for (task, profile) in &run.profile.tasks {
        let (declared, all) = (run.manifest.declared(task), run.settings(task));
        let was_sent = |path: &str| {
            profile
                .observed
                .get(path)
                .map(|values| if let [only] = &values[..] { only.clone() } else { serde_json::json!(values).into() })
        };
        let mut add = |field: String, declared: Option<&Setting>, sent: Option<Setting>, served: Option<&Setting>| {
            let key = (field.clone(), declared.map(Setting::digest), sent.as_ref().map(Setting::digest));
            rows.entry(key).or_insert(Sent { field, declared: declared.cloned(), sent, served: served.cloned() });
        };
        if let Some(served) = was_sent("model.served") {
            add("model.id".into(), declared.model.get("id"), was_sent("model.id"), Some(&served));
        }
        let defaults = all.decoding.keys().filter_map(|name| name.strip_prefix("default."));
        for name in profile.observed.keys().filter_map(|path| path.strip_prefix("decoding.")).chain(defaults) {
            let (path, default) = (format!("decoding.{name}"), all.decoding.get(&format!("default.{name}")));
            let sent = was_sent(&path);
            add(path, declared.decoding.get(name), sent.clone(), default.filter(|_| sent.is_none()));
        }
    }
    rows.into_values().collect()
}

/// The cases of a task by segment and value, for segments that divide it into a few parts.
pub(super) fn by_segment<'a, T: Copy>(items: impl Iterator<Item = (&'a Case, T)>) -> Vec<(&'a str, String, Vec<T>)> {
    const PARTS_MAX: usize = 60;
    let mut segments = BTreeMap::<&str, BTreeMap<String, Vec<T>>>::new();
    for (case, item) in items {
        for (name, value) in &case.segments {
            segments.entry(name).or_default().entry(json::text(value).into()).or_default().push(item);
        }
    }
    segments.retain(|_, parts| (2..=PARTS_MAX).contains(&parts.len()));
    segments
        .into_iter()
        .flat_map(|(name, parts)| parts.into_iter().map(move |(value, items)| (name, value, items)))
        .collect()
}

fn segments(run: &Run, tally: &Tally) -> Vec<Segment> {
    let mut found = Vec::new();
    for (task, cases) in &run.tasks {
        let Some(metric) = tally.tasks[task].metrics.first().filter(|metric| tally::is_plain_mean(cases, metric))
        else {
            continue;
        };
        for (segment, value, cases) in by_segment(cases.iter().map(|case| (case, case))) {
            let sample = tally::sample(cases.iter().copied(), metric);
            let (task, segment) = (task.clone(), segment.into());
            found.push(Segment {
                task,
                segment,
                value,
                cases: cases.len(),
                score: sample.mean(),
                interval: sample.interval(),
            });
        }
    }
    found
}

fn labels(run: &Run, tally: &Tally) -> Labels {
    let mut labels = Labels::default();
    for (task, case) in run.all_cases() {
        let has_failed = tally::has_failed(case, tally.tasks[task].metrics.first());
        labels.failures += u64::from(has_failed);
        labels.unlabelled_failures += u64::from(has_failed && case.labels.is_empty());
        if let Some(latest) = case.labels.last() {
            *labels.counts.entry(latest.label).or_default() += 1;
            let by_labeller: BTreeMap<_, _> = case.labels.iter().map(|label| (&label.by, label.label)).collect();
            labels.disputed.extend(
                by_labeller.values().any(|label| *label != latest.label).then(|| format!("{task}/{}", case.id)),
            );
        }
    }
    labels
}
