use super::Exit;
use super::context::{Context, PolicyArguments};
use super::screen::{self, Screen};
use crate::error::{Fault, Result};
use crate::evidence::{RunHeader, RunOrigin};
use crate::ledger::AppendSummary;
use crate::proof::RunId;
use crate::replay::{self, Harness, Recording};
use crate::wire::{Listener, Playback, Upstream};
use crate::words::{count, quoted};
use schemars::JsonSchema;
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
struct Serving {
    /// A loopback address [default: any free port]
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    /// A harness to run, with base-URL variables set and {url} replaced. Without one, serves until stopped
    #[arg(last = true)]
    command: Vec<String>,
}

impl Serving {
    fn harness(self, context: &Context, url: String, variables: Vec<(&'static str, String)>) -> Harness {
        Harness { command: self.command, url, variables, keeps_stdout_clear: context.json }
    }
}

fn say_listening(doing: &str, harness: &Harness) {
    let mut screen = Screen::default();
    screen.verbatim(format!(
        "{doing} at {}{}",
        crate::privacy::scrub_str(&harness.url),
        if harness.command.is_empty() { " until stopped" } else { "" }
    ));
    screen.print_aside();
}

/// Record every call between a harness and its model
///
/// A proxy on loopback. It also asks the server what it is, which shows a model swapped behind its alias.
#[derive(clap::Args)]
pub struct Arguments {
    /// The model server, as the harness would be given it
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// The run's name [default: recorded]
    #[arg(long)]
    name: Option<String>,
    /// Where the harness writes its log, to join the calls to its cases
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArguments,
    #[command(flatten)]
    serving: Serving,
}

#[derive(Serialize, JsonSchema)]
pub struct Recorded {
    run: Option<AppendSummary>,
    /// The harness's exit status.
    status: Option<u8>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (upstream, listener) = (Upstream::new(&self.upstream)?, Listener::bind(&self.serving.listen)?);
        let origin = listener.origin()?;
        let harness = self.serving.harness(context, origin.clone() + &upstream.path(), upstream.variables(&origin));
        harness.require_program()?;
        let has_command = !harness.command.is_empty();
        let recorded = context.session().appending(self.policy.choice()?, |appender| {
            let opening = RunHeader::new(self.name.as_deref().unwrap_or("recorded"), RunOrigin::Recorded, "wire");
            let name = appender.begin(RunId(rand::random()), opening, crate::ledger::Naming::of(&self.name))?;
            // Said now, and only now, because from here on the terminal is the harness's.
            let writer = appender.writer()?;
            context.session().announce(writer);
            (writer.made_ledger, writer.made_key) = (false, false);
            let recording =
                Recording { name, upstream, harness, logs: self.logs, hints: context.workspace.hints.clone() };
            let status = recording.run(appender, listener, || {
                say_listening(&format!("Recording {}", recording.name), &recording.harness)
            })?;
            Ok(Recorded { run: appender.summaries().last().cloned(), status })
        })?;
        recorded.status.into_iter().for_each(|status| _ = context.passed_on.set(status));
        if context.json {
            return context.print(&recorded, |_, _| {});
        }
        // Standard output belongs to the harness, which may have left its last line open.
        if has_command {
            _ = std::io::Write::write_all(&mut std::io::stderr(), b"\n");
        }
        recorded.run.iter().for_each(|run| {
            screen::tell(format!("Kept {} as {}. Next: evl check {1}", count(run.records, "record"), quoted(&run.name)))
        });
        Ok(None)
    }
}

/// Serve a run's answers offline, so a harness needs no model
///
/// A request that was not recorded gets an error that shows the nearest one. Exits 1 if any did.
#[derive(clap::Args)]
pub struct PlayBack {
    run: String,
    #[command(flatten)]
    serving: Serving,
}

#[derive(Serialize, JsonSchema)]
pub struct PlayedBack {
    served: u64,
    misses: Vec<String>,
    /// The harness's exit status.
    status: Option<u8>,
}

impl PlayBack {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let playback = Arc::new(Playback::load(context.session().resolve(&self.run)?.source())?);
        let listener = Listener::bind(&self.serving.listen)?;
        let origin = listener.origin()?;
        let harness = self.serving.harness(context, origin.clone() + &playback.path, playback.variables(&origin));
        let status = replay::serve(&playback, listener, &harness, || {
            say_listening(&format!("Playing back {}", self.run), &harness)
        })?;
        status.filter(|status| *status != 0).into_iter().for_each(|status| _ = context.passed_on.set(status));
        let (served, misses) = playback.outcome();
        misses.iter().take(3).for_each(screen::tell);
        screen::tell(format!("Served {}; {} had no recording.", count(served, "request"), misses.len()));
        let exit = (!misses.is_empty()).then_some(Fault::Failed);
        context.print(&PlayedBack { served, misses, status }, |_, _| {}).map(|_| exit)
    }
}
