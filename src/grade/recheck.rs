//! Asks the built-in graders again for a run's recorded grades, as the run is read or as it is recorded.

use super::mapping::built_in_graders;
use super::{Grader, GraderSet};
use crate::error::Result;
use crate::evidence::{
    Answer, Expected, Grade, GradeState, GradeTally, GraderOrigin, KeepText, MASKED, Manifest, Profile, REDACTED,
    Regraded, Regrader, Response, Run, Source, Status, entry_named, json,
};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Reads a run, and checks each grade that a built-in grader applies to. Whatever gives a verdict reads runs so.
pub fn load(source: &dyn Source, keep: KeepText) -> Result<Run> {
    let mut graders = RunGraders::default();
    let run = Run::read_regrading(source, keep, Some(&mut graders))?;
    if graders.tasks.keys().all(|task| graders.is_current(&run.manifest, task)) {
        return Ok(run);
    }
    // A manifest came after the responses that it describes, so they are graded again under the whole of it.
    let mut graders = RunGraders::default();
    for task in run.tasks.keys() {
        graders.prepare(&run.manifest, task);
    }
    drop(run);
    Run::read_regrading(source, keep, Some(&mut graders))
}

/// As [`load`], for a run whose text may be asked for later.
pub fn load_shared(source: Arc<dyn Source>, keep: KeepText) -> Result<Run> {
    let mut run = load(&*source, keep)?;
    run.source = Some(source);
    Ok(run)
}

/// The built-in graders of each task of one run.
#[derive(Default)]
pub struct RunGraders {
    tasks: BTreeMap<String, TaskGraders>,
    /// By the grader's JSON. Tasks often share one, and patterns are slow to compile.
    compiled: HashMap<Vec<u8>, Option<Arc<GraderSet>>>,
    has_late_manifest: bool,
}

struct TaskGraders {
    described: Vec<(Grader, GraderOrigin)>,
    /// Those of them whose patterns compile.
    usable: Vec<MetricGrader>,
}

struct MetricGrader {
    metric: Arc<str>,
    origin: GraderOrigin,
    grader: Arc<GraderSet>,
}

impl RunGraders {
    /// Whether the graders in use for `task` are those that `manifest` describes.
    fn is_current(&self, manifest: &Manifest, task: &str) -> bool {
        let Some(graders) = self.tasks.get(task) else { return false };
        !self.has_late_manifest || graders.described == built_in_graders(manifest, task)
    }

    fn of_task(&self, task: &str) -> &[MetricGrader] {
        self.tasks.get(task).map_or(&[], |graders| &graders.usable)
    }
}

impl Regrader for RunGraders {
    fn prepare(&mut self, manifest: &Manifest, task: &str) {
        if self.tasks.contains_key(task) {
            return;
        }
        let described = built_in_graders(manifest, task);
        let mut usable = Vec::new();
        for (grader, origin) in &described {
            let compile = || GraderSet::new(std::slice::from_ref(grader)).ok().map(Arc::new);
            if let Some(compiled) = self.compiled.entry(json::to_vec(grader)).or_insert_with(compile) {
                let metric = grader.metric().name.into();
                usable.push(MetricGrader { metric, origin: *origin, grader: compiled.clone() });
            }
        }
        self.tasks.insert(task.into(), TaskGraders { described, usable });
    }

    fn note_manifest(&mut self) {
        self.has_late_manifest |= !self.tasks.is_empty();
    }

    fn expect(&self, response: &Response) -> Vec<Expected> {
        let graders = self.of_task(&response.task);
        let has_gaps = !graders.is_empty() && has_gaps(response);
        let mut expected = Vec::new();
        for MetricGrader { metric, grader, .. } in graders {
            // Only a grader that is a program can fail, and none of these is one.
            let grades = grader.grade(response).unwrap_or_default();
            let score = match grades.first().map(|grade| grade.score) {
                Some(Some(score)) => Regraded::Score(score),
                Some(None) if response.target.is_some() => Regraded::Undecided,
                _ => Regraded::Unread,
            };
            expected.push(Expected { metric: metric.clone(), score, has_gaps });
        }
        expected
    }

    fn origin(&self, task: &str, metric: &str) -> Option<GraderOrigin> {
        self.of_task(task).iter().find(|own| *own.metric == *metric).map(|own| own.origin)
    }

    fn declares_any(&self, task: &str) -> bool {
        self.of_task(task).iter().any(|own| own.origin == GraderOrigin::Declared)
    }
}

/// A secret that was removed from elsewhere in a record, such as its prompt, excuses no grade.
fn has_gaps(response: &Response) -> bool {
    let is_marked = |text: &str| text.contains(REDACTED) || text.contains(MASKED);
    let mut graded = response.output.iter().chain(&response.target).chain(&response.continuations);
    graded.any(|text| is_marked(text)) || response.choices.iter().any(|choice| is_marked(&json::text(choice)))
}

/// Tallies grades as a ledger takes them in. It holds only the responses and grades that still wait for each other.
#[derive(Default)]
pub struct GradeMatcher {
    pub graders: RunGraders,
    /// By task, then by metric.
    tasks: BTreeMap<String, BTreeMap<String, MetricMatcher>>,
}

#[derive(Default)]
struct MetricMatcher {
    tally: GradeTally,
    /// By case and trial.
    waiting: HashMap<(String, u32), Waiting>,
}

enum Waiting {
    Answer(Answer),
    Grade { score: Option<f64>, edited_from: Option<f64> },
}

impl GradeMatcher {
    /// `expected` is what [`Regrader::expect`] gave for the response.
    pub fn add_response(&mut self, response: &Response, expected: Vec<Expected>, is_redacted: bool) {
        for Expected { metric, score, has_gaps } in expected {
            let is_redacted = is_redacted && has_gaps;
            let answer = Answer { has_failed: response.status == Status::Error, is_redacted, expected: score };
            let matcher = entry_named(entry_named(&mut self.tasks, &response.task), &metric);
            matcher.add((response.case.clone(), response.trial), Waiting::Answer(answer));
        }
    }

    pub fn add_grade(&mut self, grade: Grade) {
        if self.graders.origin(&grade.task, &grade.metric).is_some() {
            let matcher = entry_named(entry_named(&mut self.tasks, &grade.task), &grade.metric);
            matcher
                .add((grade.case, grade.trial), Waiting::Grade { score: grade.score, edited_from: grade.edited_from });
        }
    }

    /// Puts the tallies in the profile. A task whose graders were named too late gets none.
    pub fn finish(mut self, manifest: &Manifest, profile: &mut Profile) {
        for (task, profile) in &mut profile.tasks {
            if !self.graders.is_current(manifest, task) {
                continue;
            }
            let mut tallies = BTreeMap::new();
            for (metric, matcher) in self.tasks.remove(task).unwrap_or_default() {
                let grader = self.graders.origin(task, &metric);
                tallies.insert(metric, GradeTally { grader, ..matcher.finish() });
            }
            profile.grades = Some(tallies);
        }
    }
}

impl MetricMatcher {
    fn add(&mut self, trial: (String, u32), arrived: Waiting) {
        let Some(earlier) = self.waiting.remove(&trial) else {
            self.waiting.insert(trial, arrived);
            return;
        };
        match (&earlier, &arrived) {
            (Waiting::Answer(answer), Waiting::Grade { score, edited_from })
            | (Waiting::Grade { score, edited_from }, Waiting::Answer(answer)) => {
                self.tally.add(GradeState::judge(*score, *edited_from, Some(*answer)));
            }
            // Of two results for one trial, the earlier stands.
            _ => {
                self.waiting.insert(trial, earlier);
            }
        }
    }

    fn finish(mut self) -> GradeTally {
        for waiting in self.waiting.into_values() {
            if let Waiting::Grade { score, edited_from } = waiting {
                self.tally.add(GradeState::judge(score, edited_from, None));
            }
        }
        self.tally
    }
}
