//! What `evl` can print about itself: completions, man pages and JSON Schemas.

use super::context::{Context, Done};
use super::screen::{self, ignore_closed_pipe};
use super::{
    Exit, diagnose, erase, export, freeze, gate, import, key, label, log, policy, prove, record, replay, runs, show,
    trust,
};
use crate::error::{At, Result};
use crate::{audit, evidence, ledger, privacy, publish};
use clap::builder::PossibleValuesParser;
use schemars::{JsonSchema, Schema, schema_for};
use std::io::Write;
use std::path::PathBuf;

/// Print completions for a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, context: &Context, mut definitions: clap::Command) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definitions, "evl", &mut script);
        match context.json {
            true => screen::print_json(&String::from_utf8_lossy(&script)),
            false => ignore_closed_pipe(std::io::stdout().write_all(&script)),
        }
        .map(|()| None)
    }
}

/// Write the man pages into a folder
#[derive(clap::Args)]
pub struct Man {
    folder: PathBuf,
}

impl Man {
    pub fn run(self, context: &Context, definitions: clap::Command) -> Result<Exit> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(definitions, &self.folder))
            .at(self.folder.display())?;
        let files = vec![self.folder.join("evl.1")];
        context.print(&export::Written { files }, |screen, written| {
            screen.line(format!("Read it with `man {}`", written.files[0].display()))
        })
    }
}

/// Print the JSON Schema of an input, or of a command's --json
#[derive(clap::Args)]
pub struct SchemaOf {
    #[arg(value_parser = PossibleValuesParser::new(SCHEMAS.iter().map(|(name, _)| *name)))]
    name: String,
}

impl SchemaOf {
    pub fn run(self, _: &Context) -> Result<Exit> {
        SCHEMAS
            .iter()
            .filter(|(name, _)| *name == self.name)
            .try_for_each(|(_, schema)| screen::print_json(&schema()))
            .map(|()| None)
    }
}

fn of<T: JsonSchema>() -> Schema {
    schema_for!(T)
}

type Entry = (&'static str, fn() -> Schema);

const SCHEMAS: &[Entry] = &[
    ("event", of::<evidence::Event>),
    ("policy", of::<privacy::Policy>),
    ("rules", of::<audit::Rules>),
    ("eval", of::<crate::replay::Eval>),
    ("error", of::<screen::Failure>),
    ("diagnose", of::<diagnose::Diagnosed>),
    ("check", of::<audit::Check>),
    ("gate", of::<gate::Gated>),
    ("record", of::<record::Recorded>),
    ("playback", of::<record::PlayedBack>),
    ("replay", of::<replay::Repeated>),
    ("regrade", of::<replay::Repeated>),
    ("isolate", of::<crate::replay::Isolation>),
    ("run", of::<audit::Check>),
    ("cost", of::<replay::Cost>),
    ("verify", of::<ledger::Verification>),
    ("show", of::<show::ShownRun>),
    ("show-case", of::<show::ShownCase>),
    ("show-record", of::<log::ShownRecord>),
    ("log", of::<log::Logged>),
    ("prove", of::<prove::Proof>),
    ("checkpoint", of::<prove::Latest>),
    ("label", of::<label::Labelled>),
    ("erase", of::<erase::Erasures>),
    ("freeze", of::<freeze::Frozen>),
    ("report", of::<publish::Report>),
    ("bundle", of::<publish::Bundled>),
    ("init", of::<import::Made>),
    ("import", of::<import::Imported>),
    ("append", of::<import::Imported>),
    ("runs", of::<runs::Listed>),
    ("key-show", of::<key::Shown>),
    ("key-list", of::<key::Members>),
    ("trust", of::<trust::Trusted>),
    ("policy-list", of::<policy::Policies>),
    ("mirror", of::<ledger::Mirrored>),
    ("written", of::<export::Written>),
    ("done", of::<Done>),
];
