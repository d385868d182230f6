//! Arguments and presentation, a module a command.

mod append;
mod audit;
mod bar;
mod bundle;
mod check;
mod context;
mod diagnose;
mod erase;
mod export;
mod find;
mod freeze;
mod gate;
mod import;
mod isolate;
mod key;
mod label;
mod log;
mod manual;
mod mirror;
mod policy;
mod prove;
mod record;
mod regrade;
mod replay;
mod report;
mod run;
mod runs;
mod screen;
mod show;
mod stream;
mod trust;
mod verify;

use crate::error::{Error, Fault, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use context::{Context, Globals};
use std::process::ExitCode;
use tracing_subscriber::prelude::*;

/// How a command that ran to its end came out: None when everything holds.
type Exit = Option<Fault>;

/// Keeps the evidence of LLM evaluations in a signed ledger, and says why two runs differ
#[derive(Parser)]
#[command(name = "evl", version, max_term_width = 80)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

macro_rules! commands {
    ($($heading:literal { $($name:ident($arguments:ty $(, $extra:expr)?),)* })*) => {
        #[derive(Subcommand)]
        enum Command {
            $($($name($arguments),)*)*
        }

        impl Command {
            const GROUPS: &[(&str, &[&str])] = &[$(($heading, &[$(stringify!($name)),*])),*];

            fn run(self, context: &Context) -> Result<Exit> {
                match self {
                    $($(Self::$name(arguments) => arguments.run(context $(, $extra)?),)*)*
                }
            }
        }
    };
}

commands! {
    "Engineers: why do two runs differ?" {
        Diagnose(diagnose::Arguments),
        Check(check::Arguments),
        Gate(gate::Arguments),
        Record(record::Arguments),
        Playback(record::PlayBack),
        Replay(replay::Arguments),
        Regrade(regrade::Arguments),
        Isolate(isolate::Arguments),
        Run(run::Arguments),
    }
    "Reviewers: who recorded this, and has it changed?" {
        Verify(verify::Arguments),
        Show(show::Arguments),
        Log(log::Arguments),
        Audit(audit::Arguments),
        Prove(prove::Arguments),
        Checkpoint(prove::Checkpoint),
        Label(label::Arguments),
        Find(find::Arguments),
        Erase(erase::Arguments),
        Hold(erase::Hold),
    }
    "Publishers: let a stranger check it" {
        Freeze(freeze::Arguments),
        Report(report::Arguments),
        Bundle(bundle::Arguments),
        Anchor(bundle::Anchor),
    }
    "The ledger" {
        Init(import::Init),
        Import(import::Arguments),
        Append(append::Arguments),
        Export(export::Arguments),
        Runs(runs::Arguments),
        Key(key::Arguments),
        Trust(trust::Arguments),
        Policy(policy::Arguments),
        Mirror(mirror::Arguments),
    }
    "About evl" {
        Completions(manual::Completions, Cli::command()),
        Man(manual::Man, Cli::command()),
        Schema(manual::SchemaOf),
    }
}

/// The definitions, with the commands grouped by who uses them.
fn command() -> clap::Command {
    let command = Cli::command();
    let bold = screen::BOLD;
    let mut list = String::new();
    for (heading, names) in Command::GROUPS {
        list += &format!("{bold}{heading}{bold:#}\n");
        for one in names.iter().filter_map(|name| command.find_subcommand(name.to_lowercase())) {
            let line = format!("  {:<12}{}\n", one.get_name(), one.get_about().unwrap_or_default());
            list += &textwrap::fill(&line, textwrap::Options::new(80).subsequent_indent(&" ".repeat(14)));
        }
        list += "\n";
    }
    let ending = "RUN is a run's name or id, a baseline, a harness's file or folder, or a bundle.\n\
        Exit: 0 holds, 1 failed, 2 bad input, 3 not established, 4 disk or network.";
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{{options}}\n\n{ending}"))
}

/// Runs `evl` with the process's own arguments.
pub fn main() -> ExitCode {
    start_logging();
    bar::install();
    let wants_json = std::env::args_os().take_while(|argument| argument != "--").any(|argument| argument == "--json");
    match parse_and_run(wants_json) {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            screen::print_error(&error, wants_json);
            ExitCode::from(error.fault.exit_status())
        }
    }
}

/// Returns the exit status.
fn parse_and_run(wants_json: bool) -> Result<u8> {
    let cli = match command().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(usage) if wants_json && usage.use_stderr() => {
            return Err(Error::input(usage.render().to_string().trim_start_matches("error: ").trim_end()));
        }
        Err(usage) => usage.exit(),
    };
    let context = Context::new(cli.globals)?;
    let exit = cli.command.run(&context)?;
    Ok(context.exit_code(exit))
}

/// Logs to standard error at the level that `EVL_LOG` names. Any other word there, such as `off`, logs nothing.
fn start_logging() {
    let level = std::env::var("EVL_LOG").unwrap_or_else(|_| "warn".into());
    let Ok(level) = level.parse::<tracing::Level>() else { return };
    // Libraries may log a URL or a header, so only this crate's events are shown.
    let filter = tracing_subscriber::filter::Targets::new().with_target("evidence_ledger", level);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).without_time();
    tracing_subscriber::registry().with(format).with(filter).init();
}
