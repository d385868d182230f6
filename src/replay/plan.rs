//! What it would take to ask a run's questions again.

use super::job::Job;
use crate::error::Result;
use crate::evidence::{Call, CaseRef, Detail, Event, Layer, Manifest, Response, Run, Source, Status, TaskSpec};
use crate::grade::{GraderSet, Regrade};
use crate::wire::Probe;
use rand::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};

const CONCURRENCY_MAX: u64 = 256;

/// A case that cannot be asked again.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Skipped {
    /// Its task and id.
    #[serde(flatten)]
    pub case: CaseRef,
    /// The reason, in words.
    pub why: String,
}

/// The requests of a run that is yet to be made, and how its answers will be graded.
#[derive(Clone)]
pub struct RequestPlan {
    pub manifest: Manifest,
    /// In the order in which they were first sent.
    pub jobs: Vec<Job>,
    pub skipped: Vec<Skipped>,
    /// What the new run says of the erased cases among those.
    pub inherited: Option<Event>,
    /// By task.
    pub graders: BTreeMap<String, GraderSet>,
    /// Why the new answers will not be graded.
    pub ungraded: Option<String>,
    pub concurrency: usize,
    pub trials: u32,
}

/// What a run asked, without what it was answered.
#[derive(Default)]
struct Requests {
    /// By id.
    calls: HashMap<String, Call>,
    /// One trial stands for a case: the first that got an answer, if any did. Each has its place in the run.
    trials: HashMap<CaseRef, (usize, Box<Response>)>,
}

impl Requests {
    fn read(source: &dyn Source) -> Result<Self> {
        let mut requests = Self::default();
        let mut place = 0;
        source.stream(Detail::WithCalls, &mut |items| {
            for item in items {
                match item.event {
                    Event::Call(call) => {
                        requests.calls.insert(call.id.clone(), Call { response: Default::default(), ..*call });
                    }
                    Event::Response(response) => requests.add_trial(place, response),
                    _ => {}
                }
                place += 1;
            }
            Ok(())
        })?;
        Ok(requests)
    }

    fn add_trial(&mut self, place: usize, mut response: Box<Response>) {
        let case = CaseRef::new(&response.task, &response.case);
        let is_better = |held: &Response| held.status == Status::Error && response.status != Status::Error;
        if self.trials.get(&case).is_none_or(|(_, held)| is_better(held)) {
            response.output = None;
            response.reasoning = None;
            self.trials.insert(case, (place, response));
        }
    }
}

impl RequestPlan {
    /// `run` must have been read from `source`.
    pub fn of(run: &Run, source: &dyn Source) -> Result<Self> {
        let Requests { calls, mut trials } = Requests::read(source)?;
        let mut jobs = Vec::new();
        let mut skipped = Vec::new();
        let mut declared_concurrency = None;
        for (task, cases) in &run.tasks {
            let settings = run.settings(task);
            let concurrency = settings.circumstances.get("concurrency").and_then(|value| value.as_u64());
            declared_concurrency = declared_concurrency.max(concurrency);
            for case in cases {
                let case_ref = CaseRef::new(task, &case.id);
                let mut why = "its request was not kept".into();
                if let Some((place, response)) = trials.remove(&case_ref) {
                    let call = response.calls.iter().find_map(|id| calls.get(id));
                    let has_failed = response.status == Status::Error;
                    let order = (call.map(|call| call.started), task, response.position, has_failed, place);
                    match Job::repeating(*response, call, &settings) {
                        Ok(job) => {
                            jobs.push((order, job));
                            continue;
                        }
                        Err(reason) => why = reason,
                    }
                }
                if let Some(absence) = case.absence {
                    why = format!("its text is {}", absence.name());
                }
                skipped.push(Skipped { case: case_ref, why });
            }
        }
        jobs.sort_by_key(|(order, _)| *order);
        let concurrency = calls.values().map(|call| u64::from(call.in_flight)).max().or(declared_concurrency);
        let regrade = Regrade::of(run);
        Ok(Self {
            manifest: manifest(run, regrade.is_ok()),
            jobs: jobs.into_iter().map(|(_, job)| job).collect(),
            skipped,
            inherited: run.erasure_to_inherit(),
            ungraded: regrade.as_ref().err().map(ToString::to_string),
            graders: regrade.map(|regrade| regrade.graders).unwrap_or_default(),
            concurrency: concurrency.unwrap_or(1).clamp(1, CONCURRENCY_MAX) as usize,
            trials: 1,
        })
    }

    /// Keeps `size` cases, drawn by `seed`, in their order.
    pub fn sample(&mut self, size: usize, seed: u64) {
        let drawn = (0..self.jobs.len()).sample(&mut StdRng::seed_from_u64(seed), size.min(self.jobs.len()));
        let chosen = BTreeSet::from_iter(drawn);
        for (at, job) in std::mem::take(&mut self.jobs).into_iter().enumerate() {
            if chosen.contains(&at) {
                self.jobs.push(job);
            }
        }
    }

    pub fn ask_model(&mut self, model: &str) {
        for job in &mut self.jobs {
            job.dialect.set_model(&mut job.path, &mut job.body, model);
        }
        for task in self.manifest.tasks.values_mut() {
            task.settings.model.clear();
        }
        self.manifest.settings.model.insert("id".into(), model.into());
    }

    pub fn cases(&self) -> BTreeSet<CaseRef> {
        self.jobs.iter().map(Job::case_ref).collect()
    }

    /// How many calls it takes, if none is retried.
    pub fn calls(&self) -> u64 {
        self.jobs.len() as u64 * u64::from(self.trials)
    }

    /// An estimate of the tokens in and out.
    pub fn tokens(&self) -> u64 {
        let once = self.jobs.iter().map(Job::expected_tokens).fold(0, u64::saturating_add);
        once.saturating_mul(self.trials.into())
    }
}

/// The old run's settings, less what was true only of its server, its harness or its grader.
fn manifest(run: &Run, is_graded: bool) -> Manifest {
    let old = &run.manifest;
    let mut tasks = BTreeMap::new();
    for task in run.tasks.keys() {
        let mut spec = TaskSpec { settings: old.declared(task), metrics: Vec::new() };
        Probe::forget(&mut spec.settings);
        if is_graded {
            spec.metrics = run.metrics(task);
        } else {
            spec.settings.evaluator.clear();
        }
        tasks.insert(task.clone(), spec);
    }
    let mut absent_is_default = old.absent_is_default.clone();
    absent_is_default.remove(&Layer::Runtime);
    if !is_graded {
        absent_is_default.remove(&Layer::Evaluator);
    }
    Manifest {
        absent_is_default,
        sometimes_recorded: old.sometimes_recorded.clone(),
        stand_ins: old.stand_ins.clone(),
        follows: old.follows.clone(),
        ..Manifest::from_tasks(&old.format, tasks)
    }
}
