use super::Exit;
use super::context::{Context, PolicyArguments};
use super::screen::{self, Screen};
use crate::error::{Fault, Result};
use crate::words::{count, quoted};
use crate::workspace::{Listening, RecordOptions, ServeOptions};
use std::io::Write;
use std::path::PathBuf;

/// No more of playback's misses than this are shown as text.
const MISSES_SHOWN: usize = 3;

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
    fn options(self, context: &Context) -> ServeOptions {
        ServeOptions { listen: Some(self.listen), command: self.command, keep_stdout_clear: context.json }
    }
}

fn say_listening(doing: &str, listening: &Listening, serving: &ServeOptions) {
    let url = crate::privacy::scrub_str(&listening.url);
    let until = if serving.command.is_empty() { " until stopped" } else { "" };
    let mut screen = Screen::default();
    screen.verbatim(format!("{doing} {} at {url}{until}", listening.run));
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

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let serving = self.serving.options(context);
        let options = RecordOptions { name: self.name, logs: self.logs, policy: self.policy.choice()?, serving };
        let on_ready = |listening: &Listening| say_listening("Recording", listening, &options.serving);
        let recorded = context.workspace.record(&self.upstream, &options, on_ready)?;
        if let Some(status) = recorded.status {
            context.passed_on.get_or_init(|| status);
        }
        if context.json {
            return context.print(&recorded, |_, _| {});
        }
        // Standard output belongs to the harness, which may have left its last line open.
        if !options.serving.command.is_empty() {
            // The run is kept, so a terminal that has gone is no failure.
            writeln!(std::io::stderr()).ok();
        }
        if let Some(run) = &recorded.run {
            let name = quoted(&run.name);
            screen::tell(format!("Kept {} as {name}. Next: evl check {name}", count(run.records, "record")));
        }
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

impl PlayBack {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = self.serving.options(context);
        let on_ready = |listening: &Listening| say_listening("Playing back", listening, &options);
        let played = context.workspace.playback(&self.run, &options, on_ready)?;
        if let Some(status @ 1..) = played.status {
            context.passed_on.get_or_init(|| status);
        }
        for miss in played.misses.iter().take(MISSES_SHOWN) {
            screen::tell(miss);
        }
        screen::tell(format!("Served {}; {} had no recording.", count(played.served, "request"), played.misses.len()));
        context.print(&played, |_, _| {})?;
        Ok(match played.misses[..] {
            [] => None,
            _ => Some(Fault::Failed),
        })
    }
}
