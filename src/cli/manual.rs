//! What `evl` can print about itself: completions, man pages and JSON Schemas.

use super::context::{Context, Done};
use super::screen::{self, ignore_closed_pipe};
use super::{Exit, diagnose, freeze, gate, log};
use crate::error::{At, Result};
use crate::{audit, evidence, ledger, privacy, publish, workspace};
use clap::builder::PossibleValuesParser;
use schemars::generate::SchemaSettings;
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
        if context.json {
            screen::print_json(&String::from_utf8_lossy(&script))?;
        } else {
            ignore_closed_pipe(std::io::stdout().write_all(&script))?;
        }
        Ok(None)
    }
}

/// Write the man pages into a folder
#[derive(clap::Args)]
pub struct Man {
    folder: PathBuf,
}

impl Man {
    pub fn run(self, context: &Context, definitions: clap::Command) -> Result<Exit> {
        std::fs::create_dir_all(&self.folder).at(self.folder.display())?;
        clap_mangen::generate_to(definitions, &self.folder).at(self.folder.display())?;
        let written = workspace::Written { files: vec![self.folder.join("evl.1")] };
        context.print(&written, |screen, written| {
            screen.line(format!("Read it with `man {}`", written.files[0].display()));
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
        if let Some((_, schema)) = SCHEMAS.iter().find(|(name, _)| *name == self.name) {
            screen::print_json(&schema())?;
        }
        Ok(None)
    }
}

/// The schema of an input, or of an error.
fn bare<T: JsonSchema>() -> Schema {
    schema_for!(T)
}

/// The schema of a result. One that is an object may also say why the ledger is in doubt.
fn of<T: JsonSchema>() -> Schema {
    let mut schema = schema_for!(T);
    let mut generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut doubts = generator.subschema_for::<Vec<ledger::Doubt>>();
    doubts.insert("description".into(), "Why the ledger that was read cannot be relied on. Absent if it can.".into());
    if let Some(serde_json::Value::Object(properties)) = schema.get_mut("properties") {
        properties.insert("ledger_doubts".into(), doubts.into());
    }
    schema
}

type Entry = (&'static str, fn() -> Schema);

const SCHEMAS: &[Entry] = &[
    ("event", bare::<evidence::Event>),
    ("policy", bare::<privacy::Policy>),
    ("rules", bare::<audit::Rules>),
    ("eval", bare::<crate::replay::Eval>),
    ("error", bare::<screen::Failure>),
    ("diagnose", of::<diagnose::Diagnosed>),
    ("check", of::<audit::Check>),
    ("gate", of::<gate::Gated>),
    ("record", of::<crate::Recorded>),
    ("playback", of::<crate::PlayedBack>),
    ("replay", of::<crate::Repeated>),
    ("regrade", of::<crate::Repeated>),
    ("isolate", of::<crate::Isolation>),
    ("run", of::<audit::Check>),
    ("cost", of::<crate::Cost>),
    ("verify", of::<crate::verify::Verification>),
    ("show", of::<workspace::ShownRun>),
    ("show-case", of::<workspace::ShownCase>),
    ("show-record", of::<workspace::ShownRecord>),
    ("log", of::<log::Logged>),
    ("audit", of::<publish::Audited>),
    ("prove", of::<workspace::Proof>),
    ("checkpoint", of::<workspace::Latest>),
    ("label", of::<workspace::Labelled>),
    ("find", of::<workspace::Mentions>),
    ("erase", of::<workspace::Erasures>),
    ("erase-matching", of::<workspace::ErasedMentions>),
    ("freeze", of::<freeze::Frozen>),
    ("report", of::<publish::Report>),
    ("bundle", of::<publish::Bundled>),
    ("init", of::<workspace::Made>),
    ("import", of::<workspace::Imported>),
    ("append", of::<workspace::Imported>),
    ("runs", of::<workspace::RunList>),
    ("key-show", of::<workspace::ShownKey>),
    ("key-list", of::<workspace::KeyList>),
    ("trust", of::<workspace::Trusted>),
    ("policy-list", of::<workspace::PolicyList>),
    ("mirror", of::<ledger::Mirrored>),
    ("written", of::<workspace::Written>),
    ("done", of::<Done>),
];
