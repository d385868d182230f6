//! A recording session: probe, serve, probe again, and join the harness's log.

use super::Harness;
use crate::error::{Error, Result};
use crate::evidence::{Defect, Detail, Event, Item, Manifest, SettingMap, Source, Summary};
use crate::import::{self, HarnessRun, Hints};
use crate::ledger::Appender;
use crate::wire::{CallLog, Captured, Casebook, Joined, Keep, Listener, Probe, Proxy, Upstream};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::SystemTime;
use tokio::sync::oneshot;

pub struct Recording {
    /// A run that is open in the appender.
    pub name: String,
    pub upstream: Upstream,
    pub harness: Harness,
    pub logs: Option<PathBuf>,
    pub hints: Hints,
}

/// Which model the requests asked for, and which settings every one of them sent.
#[derive(Default)]
pub(super) struct Asked {
    models: BTreeMap<String, u64>,
    always_sent: Option<BTreeSet<String>>,
}

impl Asked {
    pub fn add(&mut self, observed: &SettingMap) {
        if let Some(model) = observed.get("model.id").and_then(|model| model.as_str()) {
            *self.models.entry(model.into()).or_default() += 1;
        }
        self.always_sent
            .get_or_insert_with(|| observed.keys().cloned().collect())
            .retain(|path| observed.contains_key(path));
    }

    pub fn model(&self) -> Option<&str> {
        self.models.iter().max_by_key(|(_, times)| **times).map(|(model, _)| model.as_str())
    }

    /// What the server said of itself, and a defect if that changed while the run was under way.
    pub fn probed(&self, before: &Probe, after: &Probe) -> Vec<Item> {
        let is_sent =
            |name: &str| self.always_sent.as_ref().is_some_and(|sent| sent.contains(&format!("decoding.{name}")));
        let mut manifest = after.manifest(self.model(), &is_sent);
        manifest.merge(before.manifest(self.model(), &is_sent));
        let changed = before.differences(after, self.model());
        let defect = (!changed.is_empty())
            .then(|| Defect::Execution(format!("the server changed during the run: {}", changed.join(", "))));
        let summary = defect.map(|defect| Event::Summary(Summary { defects: vec![defect], ..Summary::default() }));
        [Event::Manifest(Box::new(manifest))].into_iter().chain(summary).map(Item::from).collect()
    }
}

impl Recording {
    /// Records until the harness ends, closes the run, and returns the harness's exit status.
    pub fn run(&self, appender: &mut Appender, listener: Listener, ready: impl FnOnce() + Send) -> Result<Option<u8>> {
        let (runtime, old_logs) = (super::runtime()?, self.logs.as_deref().map(modification_times).unwrap_or_default());
        let credentials = self.upstream.credentials(None, None)?;
        let before = runtime.block_on(Probe::take(&self.upstream, &credentials, None));
        let mut write = |items: Vec<Item>| {
            appender.append(items.into_iter().map(|item| (self.name.clone(), item)).collect()).map(drop)
        };
        write(vec![Event::Manifest(Box::new(self.circumstances())).into()])?;

        let (sender, exchanges) = mpsc::channel::<Option<(Captured, oneshot::Sender<()>)>>();
        let to_journal = sender.clone();
        let keep: Keep = Box::new(move |captured| {
            let (done, is_durable) = oneshot::channel();
            _ = to_journal.send(Some((captured, done)));
            is_durable
        });
        let proxy = Proxy::new(self.upstream.clone(), keep);
        let (mut casebook, mut calls, mut asked, mut failure) =
            (Casebook::default(), CallLog::default(), Asked::default(), None);
        let status = std::thread::scope(|scope| {
            let harness = scope.spawn(|| {
                let status = runtime.block_on(async {
                    let serving = proxy.clone();
                    let server = tokio::spawn(listener.serve(move |request| serving.clone().answer(request)));
                    let status = self.harness.run(ready).await;
                    server.abort();
                    proxy.drain().await;
                    status
                });
                _ = sender.send(None);
                status
            });
            // Whatever arrives while one commit syncs goes into the next.
            let (mut is_over, mut is_busy) = (false, false);
            while !is_over {
                if is_busy {
                    // Under load, fewer and larger commits leave the processor to the proxy.
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
                let arrived: Vec<_> =
                    [exchanges.recv().ok().flatten()].into_iter().chain(exchanges.try_iter().take(1024)).collect();
                (is_over, is_busy) = (arrived.iter().any(Option::is_none), arrived.len() >= 4);
                let (mut items, mut acknowledgements) = (Vec::new(), Vec::new());
                for (mut captured, done) in arrived.into_iter().flatten() {
                    captured.response.iter().for_each(|response| asked.add(&response.observed));
                    self.logs.iter().for_each(|_| calls.add(&mut captured));
                    items.extend(casebook.items(captured));
                    acknowledgements.push(done);
                }
                match write(items) {
                    Ok(()) => acknowledgements.into_iter().for_each(|done| _ = done.send(())),
                    Err(error) => drop(failure.get_or_insert_with(|| {
                        tracing::error!(%error, "the ledger cannot be written, so every call now fails");
                        error
                    })),
                }
            }
            harness.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        failure.map_or(Ok(()), Err)?;

        let log = self.logs.as_deref().map(|folder| self.new_log(folder, &old_logs)).transpose();
        let mut calls = Some(calls);
        let joined = log.as_ref().map_err(Error::clone).and_then(|log| {
            log.as_ref()
                .zip(calls.take())
                .map(|(log, calls)| Joined::new(log, calls, self.upstream.describe()))
                .transpose()
        });
        if let Ok(Some(joined)) = &joined {
            let mut answers = Asked::default();
            joined.answers().for_each(|observed| answers.add(observed));
            asked = if answers.model().is_some() { answers } else { asked };
            joined.stream(Detail::WithRaw, &mut |items| {
                write(items.into_iter().filter(|item| item.event != Event::Close).collect())
            })?;
        }
        let after = runtime.block_on(Probe::take(
            &self.upstream,
            proxy.credentials.get().unwrap_or(&credentials),
            asked.model(),
        ));
        let unfinished = match (&joined, &status) {
            (Err(_), _) => Some("the harness left no log that could be read".into()),
            (_, Err(_)) => Some("the harness could not be started".into()),
            (Ok(None), Ok(Some(code @ 1..))) => Some(format!("the harness exited with status {code}")),
            _ => None,
        };
        let sources = log.iter().flatten().map(|log| log.digests().map(Event::Sources)).collect::<Result<Vec<_>>>()?;
        let summary = unfinished.map(|why| Event::Summary(Summary { unfinished: Some(why), ..Summary::default() }));
        let closing = sources.into_iter().chain(summary).chain([Event::Close]).map(Item::from);
        write(casebook.finish().into_iter().chain(asked.probed(&before, &after)).chain(closing).collect())?;
        match (joined, status?) {
            (Err(error), None | Some(0)) => Err(Error {
                message: format!("{error}; the calls are kept in run {}, as unfinished", self.name),
                ..error
            }),
            (_, status) => Ok(status),
        }
    }

    fn circumstances(&self) -> Manifest {
        let mut manifest = Manifest { format: "wire".into(), ..Manifest::default() };
        manifest.settings.set_circumstance("endpoint", self.upstream.describe());
        if !self.harness.command.is_empty() {
            let git = std::process::Command::new("git")
                .args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"])
                .output()
                .ok();
            manifest.settings.set_circumstance(
                "code_revision",
                git.filter(|git| git.status.success())
                    .map(|git| String::from_utf8_lossy(&git.stdout).trim().to_owned()),
            );
            let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
            let processor = processors
                .lines()
                .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
                .map_or("", |(_, name)| name);
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            manifest.settings.set_circumstance(
                "hardware",
                format!("{} {}, {cores} cores{processor}", std::env::consts::OS, std::env::consts::ARCH),
            );
        }
        manifest
    }

    /// The run that the harness wrote just now. The folder may hold older ones too.
    fn new_log(&self, folder: &Path, old: &BTreeMap<PathBuf, SystemTime>) -> Result<HarnessRun> {
        let now = modification_times(folder);
        let hints = Hints {
            only: Some(
                now.into_iter().filter(|(path, time)| old.get(path) != Some(time)).map(|(path, _)| path).collect(),
            ),
            ..self.hints.clone()
        };
        import::select(import::find(folder, &hints)?, &folder.display().to_string(), None)
    }
}

fn modification_times(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).into_iter().flatten();
    entries.filter_map(|entry| Some((entry.path().to_owned(), entry.metadata().ok()?.modified().ok()?))).collect()
}
