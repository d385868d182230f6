//! The plan of a run in between two others: A's, with some layers as they are in B.

use super::RequestPlan;
use super::job::Job;
use crate::dialect::Part;
use crate::error::{Error, Result};
use crate::evidence::{CaseRef, Layer, Manifest, TaskSpec};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// `cases` maps A's name of each case that is to be asked to B's name of it. They keep A's names and order.
pub fn mixed_plan(
    a: &RequestPlan,
    b: &RequestPlan,
    cases: &HashMap<CaseRef, CaseRef>,
    switched: &[Layer],
) -> Result<RequestPlan> {
    let jobs_of_b: HashMap<_, _> = b.jobs.iter().map(|job| (job.case_ref(), job)).collect();
    let mut jobs = Vec::new();
    for job in &a.jobs {
        if let Some(theirs) = cases.get(&job.case_ref()).and_then(|case| jobs_of_b.get(case)) {
            jobs.push(mixed_job(job, theirs, switched)?);
        }
    }
    let task_names: BTreeSet<_> = cases.iter().map(|(in_a, in_b)| (&in_a.task, &in_b.task)).collect();
    let mut specs = BTreeMap::new();
    for (in_a, in_b) in task_names {
        let mut settings = a.manifest.declared(in_a);
        let theirs = b.manifest.declared(in_b);
        for layer in switched {
            settings.layer_mut(*layer).clone_from(theirs.layer(*layer));
        }
        let metrics = a.manifest.tasks.get(in_a).map(|task| task.metrics.clone()).unwrap_or_default();
        specs.insert(in_a.clone(), TaskSpec { settings, metrics });
    }
    let Manifest { settings, tasks, .. } = Manifest::from_tasks("", specs);
    Ok(RequestPlan {
        manifest: Manifest { settings, tasks, ..a.manifest.clone() },
        jobs,
        skipped: Vec::new(),
        inherited: None,
        graders: a.graders.clone(),
        ungraded: a.ungraded.clone(),
        ..*a
    })
}

fn mixed_job(a: &Job, b: &Job, switched: &[Layer]) -> Result<Job> {
    if a.dialect != b.dialect {
        return Err(Error::unestablished(
            "the runs speak to the model in different APIs, so their requests cannot be mixed",
        ));
    }
    let is_switched = |member: &str| match a.dialect.part_of(member) {
        Part::Messages => switched.contains(&Layer::Messages),
        Part::Decoding => switched.contains(&Layer::Decoding),
        Part::Model => switched.contains(&Layer::Model),
        Part::Transport => false,
    };
    let mut job = a.clone();
    if let Some(body) = job.body.as_object_mut() {
        body.retain(|member, _| !is_switched(member));
        for (member, value) in b.body.as_object().into_iter().flatten() {
            if is_switched(member) {
                body.insert(member.clone(), value.clone());
            }
        }
    }
    if switched.contains(&Layer::Messages) {
        job.case.messages.clone_from(&b.case.messages);
        job.case.prompt.clone_from(&b.case.prompt);
    }
    if switched.contains(&Layer::Model) {
        job.path.clone_from(&b.path);
    }
    Ok(job)
}
