use super::Exit;
use super::context::{Context, PolicyArguments};
use super::screen::Screen;
use crate::error::Result;
use crate::words::count;
use crate::workspace::{AppendSummary, ImportOptions};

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

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = ImportOptions { name: self.name, policy: self.policy.choice()? };
        let imported = context.workspace.import(&self.paths, &options)?;
        context.print(&imported, |screen, imported| draw(screen, &imported.runs))
    }
}

pub fn draw(screen: &mut Screen, runs: &[AppendSummary]) {
    for run in runs {
        let mut line = format!("{} ({}, {}): ", run.name, run.id.short(), run.format);
        if run.added == 0 {
            line += "already in the ledger; nothing added";
        } else {
            line += &format!("{} added, under the policy {}", count(run.added, "record"), run.policy);
        }
        if run.redacted > 0 {
            line += &format!("; secrets or masked values removed from {}", run.redacted);
        }
        if !run.closed {
            line += "; not closed";
        }
        screen.line(line);
    }
}

/// Make a ledger, and a signing key if you have none
#[derive(clap::Args)]
pub struct Init {
    /// The owner's name, as the ledger will show it
    #[arg(long)]
    name: Option<String>,
}

impl Init {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let made = context.workspace.init(self.name.as_deref())?;
        context.print(&made, |screen, made| {
            let is = if made.created { "is now" } else { "already is" };
            screen.line(format!("{} {is} the ledger {}. Its first owner's key is", made.ledger, made.origin));
            screen.verbatim(&made.owner);
        })
    }
}
