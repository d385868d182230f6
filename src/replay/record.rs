//! A recording: probe, serve, probe again, and join the harness's log.

use super::asked::Asked;
use super::journal::{self, Arrival, Journal};
use super::{Harness, RunOutput};
use crate::error::{Error, Result};
use crate::evidence::{Detail, Event, Manifest, Source, Summary};
use crate::import::{self, HarnessRun, Hints};
use crate::ledger::Appender;
use crate::wire::{CallLog, Joined, Listener, Probe, Proxy, Upstream};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::SystemTime;

/// When each file under a folder was last changed.
type FileTimes = BTreeMap<PathBuf, SystemTime>;

pub struct Recording {
    /// A run that is open in the appender.
    pub name: String,
    pub upstream: Upstream,
    pub harness: Harness,
    pub logs: Option<PathBuf>,
    pub hints: Hints,
}

/// What became of the harness's log.
enum Log {
    NotAskedFor,
    Joined,
    Unreadable(Error),
}

impl Recording {
    /// Records until the harness ends, closes the run, and returns the harness's exit status.
    pub fn run(&self, appender: &mut Appender, listener: Listener, ready: impl FnOnce() + Send) -> Result<Option<u8>> {
        let runtime = super::runtime()?;
        let old_logs = self.logs.as_deref().map(file_times).unwrap_or_default();
        let credentials = self.upstream.credentials(None, None)?;
        let before = runtime.block_on(Probe::take(&self.upstream, &credentials, None));
        let mut output = RunOutput { appender, name: &self.name };
        output.write(vec![Event::Manifest(Box::new(self.circumstances())).into()])?;

        let (sender, arrivals) = mpsc::channel();
        let proxy = Proxy::new(self.upstream.clone(), journal::keep_in(sender.clone()));
        let mut journal = Journal { call_log: self.logs.as_ref().map(|_| CallLog::default()), ..Journal::default() };
        let status = std::thread::scope(|scope| {
            let harness = scope.spawn(|| runtime.block_on(self.serve(&proxy, listener, ready, sender)));
            let written = journal.write_all(&arrivals, &mut output);
            let status = harness.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            written.map(|()| status)
        })?;

        let Journal { casebook, call_log, mut asked } = journal;
        let mut log = Log::NotAskedFor;
        let mut sources = None;
        if let Some((folder, calls)) = self.logs.as_deref().zip(call_log) {
            match self.new_log(folder, &old_logs) {
                Ok(found) => {
                    log = self.join(&found, calls, &mut asked, &mut output)?;
                    sources = Some(found.digests()?);
                }
                Err(error) => log = Log::Unreadable(error),
            }
        }
        let credentials = proxy.credentials.get().unwrap_or(&credentials);
        let after = runtime.block_on(Probe::take(&self.upstream, credentials, asked.model()));

        let mut closing = casebook.finish();
        closing.extend(asked.probed(&before, &after));
        if let Some(digests) = sources {
            closing.push(Event::Sources(digests).into());
        }
        if let Some(why) = why_unfinished(&log, &status) {
            closing.push(Event::Summary(Summary { unfinished: Some(why), ..Summary::default() }).into());
        }
        closing.push(Event::Close.into());
        output.write(closing)?;

        // A harness that failed has said why it left no log, and its status is passed on.
        match (log, status?) {
            (Log::Unreadable(error), None | Some(0)) => {
                let message = format!("{error}; the calls are kept in run {}, as unfinished", self.name);
                Err(Error { message, ..error })
            }
            (_, status) => Ok(status),
        }
    }

    /// Serves for as long as the harness runs, then ends the journal.
    async fn serve(
        &self,
        proxy: &Arc<Proxy>,
        listener: Listener,
        ready: impl FnOnce(),
        journal: mpsc::Sender<Option<Arrival>>,
    ) -> Result<Option<u8>> {
        let serving = proxy.clone();
        let server = tokio::spawn(listener.serve(move |request| serving.clone().answer(request)));
        let status = self.harness.run(ready).await;
        server.abort();
        proxy.drain().await;
        // A journal that has gone needs no ending.
        journal.send(None).ok();
        status
    }

    /// Writes the log with its calls tied to it. `asked` becomes what its cases asked, without their judges.
    fn join(&self, log: &HarnessRun, calls: CallLog, asked: &mut Asked, output: &mut RunOutput) -> Result<Log> {
        let joined = match Joined::new(log, calls, self.upstream.describe()) {
            Ok(joined) => joined,
            Err(error) => return Ok(Log::Unreadable(error)),
        };
        let mut by_cases = Asked::default();
        for observed in joined.answers() {
            by_cases.add(observed);
        }
        if by_cases.model().is_some() {
            *asked = by_cases;
        }
        joined.stream(Detail::WithRaw, &mut |mut items| {
            items.retain(|item| item.event != Event::Close);
            output.write(items)
        })?;
        Ok(Log::Joined)
    }

    fn circumstances(&self) -> Manifest {
        let mut manifest = Manifest { format: "wire".into(), ..Manifest::default() };
        manifest.settings.set_circumstance("endpoint", self.upstream.describe());
        // Without a command, the harness may be run from anywhere.
        if !self.harness.command.is_empty() {
            manifest.settings.set_circumstance("code_revision", code_revision());
            manifest.settings.set_circumstance("hardware", hardware());
        }
        manifest
    }

    /// The run that the harness has just written. The folder may hold older ones too.
    fn new_log(&self, folder: &Path, old: &FileTimes) -> Result<HarnessRun> {
        let mut changed = file_times(folder);
        changed.retain(|path, time| old.get(path) != Some(time));
        let hints = Hints { only: Some(changed.into_keys().collect()), ..self.hints.clone() };
        import::select(import::find(folder, &hints)?, &folder.display().to_string(), None)
    }
}

fn why_unfinished(log: &Log, status: &Result<Option<u8>>) -> Option<String> {
    match (log, status) {
        (Log::Unreadable(_), _) => Some("the harness left no log that could be read".into()),
        (_, Err(_)) => Some("the harness could not be started".into()),
        // A log says for itself whether its run finished.
        (Log::NotAskedFor, Ok(Some(code @ 1..))) => Some(format!("the harness exited with status {code}")),
        _ => None,
    }
}

/// The commit of the working folder, if that is a Git checkout.
fn code_revision() -> Option<String> {
    let arguments = ["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"];
    let git = std::process::Command::new("git").args(arguments).output().ok()?;
    if git.status.success() { Some(String::from_utf8_lossy(&git.stdout).trim().into()) } else { None }
}

fn hardware() -> String {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let named = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let processor = named.map_or("", |(_, name)| name);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{} {}, {cores} cores{processor}", std::env::consts::OS, std::env::consts::ARCH)
}

fn file_times(folder: &Path) -> FileTimes {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).into_iter().flatten();
    entries.filter_map(|entry| Some((entry.path().to_owned(), entry.metadata().ok()?.modified().ok()?))).collect()
}
