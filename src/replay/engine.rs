//! Sends a plan's requests, grades the answers, and keeps each as it comes, so that an interrupted run can resume.

use super::plan::{Job, Plan};
use super::record::Asked;
use crate::error::{Error, Result};
use crate::evidence::{Digest, Event, Item, Layer, Manifest, Response, Run, RunHeader, Status, json};
use crate::ledger::Appender;
use crate::proof::RunId;
use crate::wire::{Captured, Client, Probe};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};

pub enum Destination {
    Live(Client),
    /// Answers from a script, with no network.
    Double,
}

/// A plan, and the run that it is to become.
pub struct Execution<'a> {
    pub plan: &'a Plan,
    pub destination: &'a Destination,
    pub opening: RunHeader,
    pub naming: crate::ledger::Naming,
}

impl Execution<'_> {
    /// Returns the new run's id and name. `announce` learns how many of the calls an earlier attempt already made.
    pub fn run(self, appender: &mut Appender, announce: impl FnOnce(usize)) -> Result<(RunId, String)> {
        let (id, earlier) = self.identify(appender)?;
        let done: BTreeSet<_> = earlier
            .iter()
            .flat_map(Run::all_cases)
            .flat_map(|(task, case)| case.trials.iter().map(move |trial| (task, case.id.as_str(), trial.number)))
            .collect();
        announce(done.len());
        let name = appender.begin(id, self.opening.clone(), self.naming)?;
        let mut write =
            |items: Vec<Item>| appender.append(items.into_iter().map(|item| (name.clone(), item)).collect()).map(drop);
        write(vec![Event::Manifest(Box::new(self.manifest())).into()])?;
        let trials = (1..=self.plan.trials).flat_map(|trial| self.plan.jobs.iter().map(move |job| (job, trial)));
        let left: Vec<_> = trials
            .filter(|(job, trial)| !done.contains(&(job.case.task.as_str(), job.case.case.as_str(), *trial)))
            .collect();
        let closing = match self.destination {
            Destination::Live(client) => self.ask_all(client, &left, &mut write)?,
            Destination::Double => left
                .iter()
                .map(|(job, trial)| self.graded(scripted(job, *trial)?, false))
                .collect::<Result<Vec<_>>>()?
                .concat(),
        };
        write(closing.into_iter().chain([Event::Close.into()]).collect())?;
        Ok((id, name))
    }

    /// The same plan for the same server takes up its unfinished run, if there is one.
    fn identify(&self, appender: &mut Appender) -> Result<(RunId, Option<Run>)> {
        let requests =
            self.plan.jobs.iter().map(|job| Digest::of_parts([json::to_vec(&job.case), json::to_vec(&job.body)]).0);
        let plan = Digest::of_parts([
            json::to_vec(&self.manifest()),
            json::to_vec(&self.opening),
            Digest::of_parts(requests).0.into(),
        ]);
        let ledger = appender.writer()?.ledger();
        let mut attempt = 0_u32;
        loop {
            // The origin salts the id, which would otherwise be a digest of the cases' text.
            let id = RunId::derived([ledger.checkpoint().origin.as_bytes(), &plan.0, &attempt.to_be_bytes()]);
            match ledger.run(id)?.map(|run| Run::read(&run, crate::evidence::KeepText::Nothing)).transpose()? {
                Some(run) if run.closed || run.absent_header.is_some() || !run.absent_cases.is_empty() => attempt += 1,
                earlier => return Ok((id, earlier)),
            }
        }
    }

    fn manifest(&self) -> Manifest {
        let (mut manifest, mut planned) = (self.plan.manifest.clone(), BTreeMap::<_, u64>::new());
        self.plan.jobs.iter().for_each(|job| *planned.entry(&job.case.task).or_default() += 1);
        manifest.tasks.retain(|task, _| planned.contains_key(task));
        planned.iter().for_each(|(task, cases)| manifest.plan.set_size(task, *cases));
        let settings = &mut manifest.settings;
        settings.set_circumstance("harness_version", concat!("evl-", env!("CARGO_PKG_VERSION")));
        settings.set_circumstance("trials", self.plan.trials);
        settings.set_circumstance("concurrency", self.plan.concurrency);
        match self.destination {
            Destination::Live(client) => settings.set_circumstance("endpoint", client.upstream.describe()),
            Destination::Double => {
                settings.set(Layer::Model, "id", "test-double");
                manifest.test_double = true;
            }
        }
        manifest
    }

    /// Returns what the probes found.
    fn ask_all(
        &self,
        client: &Client,
        left: &[(&Job, u32)],
        write: &mut dyn FnMut(Vec<Item>) -> Result<()>,
    ) -> Result<Vec<Item>> {
        let (runtime, mut asked) = (super::runtime()?, Asked::default());
        let credentials = client.credentials(self.plan.jobs.first().map(|job| job.dialect))?;
        for job in &self.plan.jobs {
            let mut request = Response::default();
            job.dialect.read_request(&job.path, &job.body, &mut request);
            asked.add(&request.observed);
        }
        let probe = || runtime.block_on(Probe::take(&client.upstream, &credentials, asked.model()));
        let before = probe();
        // Kept at once, so that a server that has changed when the run resumes contradicts it.
        write(asked.probed(&before, &before))?;
        let (sender, answers) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let runtime = &runtime;
            // Sending stops at the first answer that nobody is left to keep.
            scope.spawn(move || {
                let ask =
                    async |at: usize| (at, client.ask(left[at].0.dialect, &left[at].0.path, &left[at].0.body).await);
                let asking = stream::iter(0..left.len()).map(ask).buffer_unordered(self.plan.concurrency);
                runtime.block_on(asking.all(|answer| std::future::ready(sender.send(answer).is_ok())))
            });
            answers.into_iter().try_for_each(|(at, attempts)| {
                let (job, trial) = left[at];
                let mut attempts = attempts?;
                let calls: Vec<_> = attempts.iter().map(|attempt| attempt.call.id.clone()).collect();
                let (answer, redacted) = attempts
                    .last_mut()
                    .and_then(|last| Some((last.response.take()?, last.redacted)))
                    .unwrap_or_default();
                let mut items: Vec<_> = attempts.into_iter().map(Captured::into_call).collect();
                if answer.error_class.as_deref() == Some("connection") {
                    write(items)?;
                    return Err(Error::environment(format!("{} cannot be reached", client.upstream.describe()))
                        .hint("run the same command again to resume"));
                }
                let (retries, case) = (calls.len() as u32 - 1, job.case.clone());
                items.extend(self.graded(Response { trial, retries, calls, ..answer.about(case) }, redacted)?);
                crate::progress::advance(1);
                write(items)
            })
        })?;
        Ok(asked.probed(&before, &probe()))
    }

    fn graded(&self, response: Response, redacted: bool) -> Result<Vec<Item>> {
        let grades =
            self.plan.panels.get(&response.task).map(|panel| panel.grade(&response)).transpose()?.unwrap_or_default();
        let events = [Event::Response(Box::new(response))].into_iter().chain(grades.into_iter().map(Event::Grade));
        Ok(events.map(|event| Item { redacted, ..event.into() }).collect())
    }
}

/// What the test double answers: the target, unless the case scripts another ending.
fn scripted(job: &Job, trial: u32) -> Result<Response> {
    let answered = |status, output: &str| Response {
        trial,
        status,
        output: Some(output.into()),
        finish: Some("stop".into()),
        ..job.case.clone()
    };
    let failed =
        |class: &str| Response { trial, status: Status::Error, error_class: Some(class.into()), ..job.case.clone() };
    Ok(match job.scripted.as_deref().unwrap_or("success") {
        "success" => answered(Status::Ok, job.case.target.as_deref().unwrap_or_default()),
        "invalid" => answered(Status::Invalid, "{\"unclosed\": "),
        "abstain" => answered(Status::Abstain, "I cannot answer this from what is given."),
        "escalate" => answered(Status::Escalate, "This needs a person to decide."),
        "timeout" => failed("timeout"),
        "auth" => failed("auth"),
        other => {
            return Err(Error::input(format!("case {}: the double has no ending `{other}`", job.case.case))
                .hint("use success, invalid, timeout, auth, abstain or escalate"));
        }
    })
}
