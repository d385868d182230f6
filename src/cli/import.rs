use super::Exit;
use super::context::{Context, PolicyArguments};
use super::screen::{self, Screen};
use crate::error::{Error, Result};
use crate::import;
use crate::ledger::{AppendSummary, Writer};
use crate::words::count;
use crate::workspace::resolve::{import_files, split_selector};
use schemars::JsonSchema;
use serde::Serialize;
use std::path::Path;

/// Put a harness's runs in the ledger
///
/// Formats are told apart by content. Credentials are removed first. Importing a run again adds nothing, and
/// finishes an import that was interrupted.
#[derive(clap::Args)]
pub struct Arguments {
    /// Files or folders; PATH#RUN takes one run of several
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// The run's name [default: that of its file or folder]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    policy: PolicyArguments,
}

#[derive(Serialize, JsonSchema)]
pub struct Imported {
    pub runs: Vec<AppendSummary>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let mut logs = Vec::new();
        for (path, selector) in self.paths.iter().map(|argument| split_selector(argument)) {
            if crate::publish::is_bundle(Path::new(path)) {
                return Err(Error::input(format!(
                    "{path} is a bundle, which keeps its publisher's signatures and is never imported"
                ))
                .hint("give it to any command as a RUN, with --trust"));
            }
            let found = import::find(Path::new(path), &context.workspace.hints)?;
            logs.extend(if selector.is_some() { vec![import::select(found, path, selector)?] } else { found });
        }
        // A results file and its sample files, as a shell's `*` gives them, are one run.
        let mut seen = std::collections::BTreeSet::new();
        logs.retain(|log| seen.insert((log.files.clone(), log.part.clone())));
        if self.name.is_some() && logs.len() > 1 {
            return Err(Error::input(format!("--name names one run, and these paths hold {}", logs.len()))
                .hint("import them one at a time, as PATH#1"));
        }
        let mut runs = Vec::new();
        let outcome = context.session().appending(self.policy.choice()?, |appender| {
            logs.iter()
                .try_for_each(|log| import_files(appender, log, self.name.as_deref()).map(|kept| runs.push(kept)))
        });
        if outcome.is_err() && !runs.is_empty() {
            screen::tell(format!(
                "{} went in before this error: {}",
                count(runs.len(), "run"),
                crate::words::some_of(runs.iter().map(|run| &run.name))
            ));
        }
        outcome.and_then(|()| context.print(&Imported { runs }, |screen, imported| draw(screen, &imported.runs)))
    }
}

pub fn draw(screen: &mut Screen, runs: &[AppendSummary]) {
    for run in runs {
        let what = if run.added == 0 {
            "already in the ledger; nothing added".into()
        } else {
            format!("{} added, under the policy {}", count(run.added, "record"), run.policy)
        };
        let redacted = if run.redacted > 0 {
            format!("; secrets or masked values removed from {}", run.redacted)
        } else {
            String::new()
        };
        screen.line(format!(
            "{} ({}, {}): {what}{redacted}{}",
            run.name,
            run.id.short(),
            run.format,
            if run.closed { "" } else { "; not closed" }
        ));
    }
}

/// Make a ledger, and a signing key if you have none
#[derive(clap::Args)]
pub struct Init {
    /// The owner's name, as the ledger will show it
    #[arg(long)]
    name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Made {
    ledger: String,
    origin: String,
    owner: String,
    created: bool,
}

impl Init {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let writer = context
            .session()
            .ledger_if_any()?
            .is_none()
            .then(|| Writer::open_at(&context.workspace.location, &context.workspace.home, self.name.as_deref()))
            .transpose()?;
        writer.iter().for_each(|writer| context.session().announce(writer));
        let ledger = writer
            .as_ref()
            .map_or_else(|| context.session().ledger().map(|ledger| &**ledger), |writer| Ok(writer.ledger()))?;
        let made = Made {
            ledger: context.workspace.location.to_string(),
            origin: ledger.checkpoint().origin.clone(),
            owner: ledger.authority().member(0)?.key.to_string(),
            created: writer.as_ref().is_some_and(|writer| writer.made_ledger),
        };
        context.print(&made, |screen, made| {
            screen.line(format!(
                "{} {} the ledger {}. Its first owner's key is",
                made.ledger,
                if made.created { "is now" } else { "already is" },
                made.origin
            ));
            screen.verbatim(&made.owner);
        })
    }
}
