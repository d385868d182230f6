//! An evaluation for people with no harness: cases, messages, decoding and graders, apart from any endpoint.

use super::RequestPlan;
use super::job::Job;
use crate::dialect;
use crate::error::{Error, Result};
use crate::evidence::{Layer, Manifest, Message, Response, SettingMap, json};
use crate::grade::{Grader, GraderSet};
use crate::import::read_text;
use crate::import::sheet::{Layout, Row, plain_name};
use crate::privacy::{Scope, scrub};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// An evaluation, as written in TOML.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Eval {
    /// The task's name.
    pub name: String,
    /// A CSV or JSONL file, relative to this one, with the columns `input` and `target`, and perhaps `id`.
    cases: PathBuf,
    version: Option<serde_json::Value>,
    #[serde(default)]
    messages: Messages,
    /// Sent with every request, such as `temperature` and `max_tokens`.
    #[serde(default)]
    decoding: SettingMap,
    graders: Vec<Grader>,
    trials: Option<std::num::NonZeroU32>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Messages {
    system: Option<String>,
    /// Pairs of a question and its answer.
    #[serde(default)]
    examples: Vec<(String, String)>,
    /// The last turn, in which `{column}` stands for that cell. The default is `{input}`.
    user: Option<String>,
}

impl Eval {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let text = String::from_utf8_lossy(&scrub(text.as_bytes(), Scope::Content)).into_owned();
        let eval: Self = toml::from_str(&text).map_err(|error| {
            Error::input(error.to_string().trim_end()).at(path.display()).hint("see docs/replay.md")
        })?;
        if eval.graders.is_empty() || eval.name.is_empty() {
            return Err(Error::input("an evaluation needs a name and at least one grader").at(path.display()));
        }
        Ok(Self { cases: path.with_file_name("").join(&eval.cases), ..eval })
    }

    pub fn plan(&self) -> Result<RequestPlan> {
        Ok(RequestPlan {
            jobs: self.jobs()?,
            manifest: self.manifest(),
            skipped: Vec::new(),
            inherited: None,
            graders: [(self.name.clone(), GraderSet::new(&self.graders)?)].into(),
            ungraded: None,
            concurrency: 1,
            trials: self.trials.map_or(1, Into::into),
        })
    }

    fn manifest(&self) -> Manifest {
        let mut manifest = Manifest {
            format: "evl".into(),
            metrics: self.graders.iter().map(Grader::metric).collect(),
            absent_is_default: [Layer::Task, Layer::Messages, Layer::Decoding, Layer::Evaluator].into(),
            ..Manifest::default()
        };
        let settings = &mut manifest.settings;
        settings.set(Layer::Task, "version", self.version.clone());
        settings.set(Layer::Messages, "system", self.messages.system.clone());
        settings.set(Layer::Messages, "user", self.messages.user.clone());
        settings.set(Layer::Evaluator, "graders", json!(self.graders));
        settings.decoding.clone_from(&self.decoding);
        manifest
    }

    fn jobs(&self) -> Result<Vec<Job>> {
        let layout = Layout::of(&self.cases, "an `input` or `target` column", |names| {
            names.iter().any(|name| ["input", "target"].contains(&name.as_str()))
        })?;
        let mut jobs = Vec::new();
        let mut ids = BTreeSet::new();
        layout.rows(&self.cases, |rows| {
            for row in &rows {
                let at_line = |error: Error| error.at(format_args!("{}: line {}", self.cases.display(), row.line));
                let job = self.job(row, jobs.len()).map_err(at_line)?;
                if !ids.insert(job.case.case.clone()) {
                    return Err(at_line(Error::input("an earlier row has the same id")));
                }
                jobs.push(job);
            }
            Ok(())
        })?;
        Ok(jobs)
    }

    fn job(&self, row: &Row, position: usize) -> Result<Job> {
        let messages = self.messages.for_row(row)?;
        let mut body = json!(self.decoding);
        body["messages"] = json!(messages);
        // As text, so that a CSV file and a JSONL file of the same cases are the same cases.
        let cells = row.cells.iter().filter(|(name, _)| *name != "double");
        let document = cells.map(|(name, cell)| (name.clone(), json::text(cell))).collect();
        let case = Response {
            position: Some(position as u64),
            document: Some(document),
            input: row.text("input"),
            target: row.text("target"),
            group: row.text("group"),
            messages,
            ..Response::new(&self.name, row.text("id").unwrap_or((position + 1).to_string()))
        };
        let scripted = row.text("double").map(|ending| ending.trim().to_lowercase());
        Ok(Job { case, dialect: &dialect::CHAT, path: String::new(), body, tokens: None, scripted })
    }
}

impl Messages {
    fn for_row(&self, row: &Row) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        if let Some(system) = &self.system {
            messages.push(Message::new("system", system.as_str()));
        }
        for (question, answer) in &self.examples {
            messages.push(Message::new("user", question.as_str()));
            messages.push(Message::new("assistant", answer.as_str()));
        }
        messages.push(Message::new("user", filled(self.user.as_deref().unwrap_or("{input}"), row)?));
        Ok(messages)
    }
}

/// Puts each `{column}` in, once: braces in a cell stay as they are, and so do those around anything but a name.
fn filled(template: &str, row: &Row) -> Result<String> {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}') {
            Some((name, rest)) if is_column_name(name) => {
                let Some(cell) = row.text(&plain_name(name)) else {
                    return Err(Error::input(format!("the row has no `{name}`, which the message needs")));
                };
                text.push_str(&cell);
                text.push_str(rest);
            }
            _ => {
                text.push('{');
                text.push_str(piece);
            }
        }
    }
    Ok(text)
}

fn is_column_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}
