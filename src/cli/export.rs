use super::Exit;
use super::context::Context;
use super::screen;
use super::stream::{JsonArray, Stream};
use crate::error::{Error, Fault, Result};
use crate::evidence::json;
use crate::words::count;
use crate::workspace::{EveryEvalEverOptions, ExportedEvents};
use std::io::Write;
use std::path::PathBuf;

/// Print a run as events, or as a table
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// A row for each trial, with `label` and `note` columns to fill in
    #[arg(long)]
    csv: bool,
    /// Write the run into this folder, in the Every Eval Ever schema
    #[arg(long, value_name = "FOLDER", conflicts_with = "csv")]
    eee: Option<PathBuf>,
    /// With --eee: who ran the evaluation
    #[arg(long, value_name = "NAME", requires = "eee")]
    organization: Option<String>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if let Some(folder) = &self.eee {
            let options = EveryEvalEverOptions { organization: self.organization };
            let written = context.workspace.export_every_eval_ever(&self.run, folder, &options)?;
            return context.print(&written, |screen, written| {
                for path in &written.files {
                    screen.verbatim(path.display().to_string());
                }
            });
        }
        if self.csv && context.json {
            return Err(Error::input("--csv and --json ask for different output"));
        }
        if self.csv {
            let mut out = Stream::new();
            let outcome = context.workspace.export_csv(&self.run, &mut out);
            out.finish(outcome)?;
            return Ok(None);
        }
        match print_events(context, &self.run)? {
            Some(ExportedEvents { absent }) if absent > 0 => {
                screen::tell(format!("{} could not be exported: locked, withheld or erased", count(absent, "record")));
                Ok(Some(Fault::Unestablished))
            }
            _ => Ok(None),
        }
    }
}

/// None if the reader went away before the end.
fn print_events(context: &Context, run: &str) -> Result<Option<ExportedEvents>> {
    if context.json {
        let mut array = JsonArray::new();
        let outcome = context.workspace.export(run, |line| array.push(&json::value(line)?));
        return array.finish(outcome);
    }
    let mut out = Stream::new();
    let outcome = context.workspace.export(run, |line| {
        out.write_all(line)?;
        Ok(out.write_all(b"\n")?)
    });
    out.finish(outcome)
}
