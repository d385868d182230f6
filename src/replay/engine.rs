//! Sends a plan's requests, grades the answers, and keeps each as it comes, so that an interrupted run can resume.

use super::asked::Asked;
use super::job::Job;
use super::{RequestPlan, RunOutput, double};
use crate::dialect::UNREACHABLE;
use crate::error::{Error, Result};
use crate::evidence::{Digest, Event, Input, Item, KeepText, Layer, Manifest, Response, Run, RunHeader, json};
use crate::ledger::{AppendSummary, Appender, Ledger, Naming, NewRun};
use crate::proof::RunId;
use crate::wire::{Captured, Client, Probe, item};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

pub enum Destination {
    Live(Client),
    /// Answers from a script, with no network.
    Double,
}

/// A plan, and the run that it is to become.
pub struct Execution<'a> {
    pub plan: &'a RequestPlan,
    pub destination: &'a Destination,
    pub header: RunHeader,
    pub naming: Naming,
}

/// A closed run in the ledger.
pub struct MadeRun {
    pub id: RunId,
    pub name: String,
}

/// One trial that is still to be made.
#[derive(Clone, Copy)]
struct Pending<'a> {
    job: &'a Job,
    trial: u32,
}

/// The same plan for the same server takes up its unfinished run, if there is one.
fn unfinished_run(ledger: &Ledger, input: &Input) -> Result<Option<(RunId, Run)>> {
    for stored in ledger.runs_made_from(input)? {
        if stored.is_closed()? {
            continue;
        }
        let run = Run::read(&stored, KeepText::Nothing)?;
        if run.absent_header.is_none() && run.absent_cases.is_empty() {
            return Ok(Some((stored.id, run)));
        }
    }
    Ok(None)
}

impl Execution<'_> {
    /// `on_resume` learns how many of the trials an earlier attempt made, if it made any.
    pub fn run(self, appender: &mut Appender, on_resume: impl FnOnce(usize)) -> Result<MadeRun> {
        let input = self.input();
        let unfinished = unfinished_run(appender.writer()?.ledger(), &input)?;
        let mut done = BTreeSet::new();
        for (task, case) in unfinished.iter().flat_map(|(_, run)| run.all_cases()) {
            done.extend(case.trials.iter().map(|trial| (task, case.id.as_str(), trial.number)));
        }
        if !done.is_empty() {
            on_resume(done.len());
        }
        let mut pending = Vec::new();
        for trial in 1..=self.plan.trials {
            for job in &self.plan.jobs {
                if !done.contains(&(&job.case.task, &job.case.case, trial)) {
                    pending.push(Pending { job, trial });
                }
            }
        }

        let new = NewRun { header: self.header.clone(), naming: self.naming, input: Some(input) };
        let AppendSummary { id, name, .. } = appender.begin(&new, unfinished.as_ref().map(|(id, _)| *id))?;
        let mut output = RunOutput { appender, name: &name };
        output.write(vec![Event::Manifest(Box::new(self.manifest())).into()])?;
        let mut closing = match self.destination {
            Destination::Live(client) => self.ask_all(client, &pending, &mut output)?,
            Destination::Double => self.script_all(&pending)?,
        };
        closing.extend(self.plan.inherited.clone().map(Item::from));
        closing.push(Event::Close.into());
        output.write(closing)?;
        Ok(MadeRun { id, name })
    }

    fn input(&self) -> Input {
        let request_digest = |job: &Job| Digest::of_parts([json::to_vec(&job.case), json::to_vec(&job.body)]).0;
        let requests = Digest::of_parts(self.plan.jobs.iter().map(request_digest));
        let plan = Digest::of_parts([json::to_vec(&self.manifest()), json::to_vec(&self.header), requests.0.into()]);
        Input { digest: plan, size: self.plan.calls(), stamp: None }
    }

    fn manifest(&self) -> Manifest {
        let mut planned = BTreeMap::<_, u64>::new();
        for job in &self.plan.jobs {
            *planned.entry(&job.case.task).or_default() += 1;
        }
        let mut manifest = self.plan.manifest.clone();
        manifest.tasks.retain(|task, _| planned.contains_key(task));
        for (task, cases) in planned {
            manifest.plan.set_size(task, cases);
        }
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

    fn script_all(&self, pending: &[Pending]) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for Pending { job, trial } in pending {
            items.extend(self.graded(double::answer(job, *trial)?, false)?);
        }
        Ok(items)
    }

    /// Returns what the probes found.
    fn ask_all(&self, client: &Client, pending: &[Pending], output: &mut RunOutput) -> Result<Vec<Item>> {
        let runtime = super::runtime()?;
        let credentials = client.credentials(self.plan.jobs.first().map(|job| job.dialect))?;
        let mut asked = Asked::default();
        for job in &self.plan.jobs {
            let mut request = Response::default();
            job.dialect.read_request(&job.path, &job.body, &mut request);
            asked.add(&request.observed);
        }
        let probe = || runtime.block_on(Probe::take(&client.upstream, &credentials, asked.model()));
        let before = probe();
        // Kept at once, so that a server that has changed when the run resumes contradicts it.
        output.write(asked.probed(&before, &before))?;
        let (sender, answers) = mpsc::channel();
        std::thread::scope(|scope| -> Result<()> {
            scope.spawn(|| runtime.block_on(send_all(client, pending, self.plan.concurrency, sender)));
            for (at, attempts) in answers {
                self.keep(client, pending[at], attempts?, output)?;
            }
            Ok(())
        })?;
        Ok(asked.probed(&before, &probe()))
    }

    /// Writes every attempt at one trial, and the last one's answer with its grades.
    fn keep(
        &self,
        client: &Client,
        pending: Pending,
        mut attempts: Vec<Captured>,
        output: &mut RunOutput,
    ) -> Result<()> {
        let calls: Vec<_> = attempts.iter().map(|attempt| attempt.call.id.clone()).collect();
        let answer = attempts.last_mut().and_then(|last| last.response.take()).unwrap_or_default();
        let redacted = attempts.last().is_some_and(|last| last.redacted);
        let mut items: Vec<_> = attempts.into_iter().map(Captured::into_call).collect();
        if answer.error_class.as_deref() == Some(UNREACHABLE) {
            output.write(items)?;
            return Err(Error::environment(format!("{} cannot be reached", client.upstream.describe()))
                .hint("run the same command again to resume"));
        }
        let retries = calls.len() as u32 - 1;
        let response = Response { trial: pending.trial, retries, calls, ..answer.about(pending.job.case.clone()) };
        items.extend(self.graded(response, redacted)?);
        crate::progress::advance(1);
        output.write(items)
    }

    fn graded(&self, response: Response, redacted: bool) -> Result<Vec<Item>> {
        let grades = match self.plan.graders.get(&response.task) {
            Some(graders) => graders.grade(&response)?,
            None => Vec::new(),
        };
        let mut items = vec![item(Event::Response(Box::new(response)), redacted)];
        items.extend(grades.into_iter().map(|grade| item(Event::Grade(grade), redacted)));
        Ok(items)
    }
}

/// Hands on the attempts at each trial, with its place in `pending`. Stops once nobody is left to keep them.
async fn send_all(
    client: &Client,
    pending: &[Pending<'_>],
    concurrency: usize,
    answers: mpsc::Sender<(usize, Result<Vec<Captured>>)>,
) {
    let ask = async |at: usize| {
        let job = pending[at].job;
        (at, client.ask(job.dialect, &job.path, &job.body).await)
    };
    let mut asking = stream::iter(0..pending.len()).map(ask).buffer_unordered(concurrency);
    while let Some(answer) = asking.next().await {
        if answers.send(answer).is_err() {
            break;
        }
    }
}
