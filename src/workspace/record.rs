//! `record`: every call between a harness and its model, as a new run.

use super::Workspace;
use crate::error::Result;
use crate::evidence::{RunHeader, RunOrigin};
use crate::ledger::{AppendSummary, Naming, NewRun, PolicyChoice};
use crate::replay::{Harness, Recording};
use crate::wire::{Listener, Upstream, Variables};
use schemars::JsonSchema;
use serde::Serialize;
use std::path::PathBuf;

/// Where to listen, and which harness to serve.
#[derive(Debug, Clone, Default)]
pub struct ServeOptions {
    /// A loopback address or a port. The default is any free port.
    pub listen: Option<String>,
    /// A program and its arguments, run with base-URL variables set and `{url}` replaced. Without one, the call
    /// serves until the process is interrupted or told to terminate.
    pub command: Vec<String>,
    /// Sends the program's standard output to standard error.
    pub keep_stdout_clear: bool,
}

/// How to record.
#[derive(Debug, Clone, Default)]
pub struct RecordOptions {
    /// The run's name. The default is `recorded`, made unique.
    pub name: Option<String>,
    /// Where the harness writes its log, to join the calls to its cases.
    pub logs: Option<PathBuf>,
    /// How the run is kept.
    pub policy: PolicyChoice,
    /// Where to listen, and for whom.
    pub serving: ServeOptions,
}

/// A server that is ready for requests.
#[derive(Debug, Clone)]
pub struct Listening {
    /// The run that is recorded or played back.
    pub run: String,
    /// The address to give a harness. It holds any credential that the upstream's URL has in its query.
    pub url: String,
}

/// The result of recording.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Recorded {
    /// What was kept.
    pub run: Option<AppendSummary>,
    /// The harness's exit status.
    pub status: Option<u8>,
}

impl ServeOptions {
    pub(super) fn bind(&self) -> Result<Listener> {
        Listener::bind(self.listen.as_deref().unwrap_or("127.0.0.1:0"))
    }

    pub(super) fn harness(&self, url: String, variables: Variables) -> Harness {
        Harness { command: self.command.clone(), url, variables, keeps_stdout_clear: self.keep_stdout_clear }
    }
}

impl Workspace {
    /// Records every call to the model server at `upstream`, through a proxy on loopback, until the harness ends.
    ///
    /// `on_ready` is called once the proxy listens, before the harness starts.
    pub fn record(
        &self,
        upstream: &str,
        options: &RecordOptions,
        on_ready: impl FnOnce(&Listening) + Send,
    ) -> Result<Recorded> {
        let session = self.session();
        let upstream = Upstream::new(upstream)?;
        let listener = options.serving.bind()?;
        let origin = listener.origin()?;
        let harness = options.serving.harness(format!("{origin}{}", upstream.path()), upstream.variables(&origin));
        harness.require_program()?;
        session.appending(options.policy.clone(), |appender| {
            let header = RunHeader::new(options.name.as_deref().unwrap_or("recorded"), RunOrigin::Recorded, "wire");
            let name = appender.begin(&NewRun { header, naming: Naming::of(&options.name), input: None }, None)?.name;
            // A new ledger is told of here and not at the end, because from here on the terminal is the harness's.
            let writer = appender.writer()?;
            session.announce(writer);
            writer.made_ledger = false;
            writer.made_key = false;

            let listening = Listening { run: name.clone(), url: harness.url.clone() };
            let recording =
                Recording { name, upstream, harness, logs: options.logs.clone(), hints: self.hints.clone() };
            let status = recording.run(appender, listener, || on_ready(&listening))?;
            Ok(Recorded { run: appender.summaries().last().cloned(), status })
        })
    }
}
