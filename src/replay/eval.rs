//! An evaluation for people with no harness: cases, messages, decoding and graders, apart from any endpoint.

use super::plan::{Job, Plan};
use crate::error::{At, Error, Result};
use crate::evidence::{Layer, Manifest, Message, Response, SettingMap, json};
use crate::grade::{Grader, GraderSet};
use crate::import::read_text;
use crate::import::sheet::{Layout, Row, plain_name};
use crate::privacy::{Scope, scrub};
use crate::wire::Dialect;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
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
        match eval.graders.is_empty() || eval.name.is_empty() {
            true => Err(Error::input("an evaluation needs a name and at least one grader").at(path.display())),
            false => Ok(Self { cases: path.with_file_name("").join(&eval.cases), ..eval }),
        }
    }

    pub fn plan(&self) -> Result<Plan> {
        let layout = Layout::of(&self.cases, "an `input` or `target` column", |names| {
            names.iter().any(|name| ["input", "target"].contains(&name.as_str()))
        })?;
        let (mut jobs, mut ids) = (Vec::new(), std::collections::BTreeSet::new());
        layout.rows(&self.cases, |rows| {
            rows.iter().try_for_each(|row| {
                let job = self.job(row, jobs.len()).and_then(|job| {
                    if ids.insert(job.case.case.clone()) {
                        Ok(job)
                    } else {
                        Err(Error::input("an earlier row has the same id"))
                    }
                });
                job.at(format_args!("{}: line {}", self.cases.display(), row.line)).map(|job| jobs.push(job))
            })
        })?;
        let mut manifest = Manifest {
            format: "evl".into(),
            metrics: self.graders.iter().map(Grader::metric).collect(),
            ..Manifest::default()
        };
        let settings = &mut manifest.settings;
        settings.set(Layer::Task, "version", self.version.clone());
        settings.set(Layer::Messages, "system", self.messages.system.clone());
        settings.set(Layer::Messages, "user", self.messages.user.clone());
        settings.set(Layer::Evaluator, "graders", json!(self.graders));
        settings.decoding.clone_from(&self.decoding);
        manifest.absent_is_default = [Layer::Task, Layer::Messages, Layer::Decoding, Layer::Evaluator].into();
        let panels = [(self.name.clone(), GraderSet::new(&self.graders)?)].into();
        Ok(Plan {
            manifest,
            jobs,
            skipped: Vec::new(),
            panels,
            ungraded: None,
            concurrency: 1,
            trials: self.trials.map_or(1, Into::into),
        })
    }

    fn job(&self, row: &Row, position: usize) -> Result<Job> {
        let mut messages = Vec::from_iter(self.messages.system.as_deref().map(|system| Message::new("system", system)));
        messages.extend(self.messages.examples.iter().flat_map(|(user, assistant)| {
            [Message::new("user", user.as_str()), Message::new("assistant", assistant.as_str())]
        }));
        messages.push(Message::new("user", filled(self.messages.user.as_deref().unwrap_or("{input}"), row)?));
        let mut body = json!(self.decoding);
        body["messages"] = json!(messages);
        // As text, so that a CSV file and a JSONL file of the same cases are the same cases.
        let document =
            row.cells.iter().filter(|(name, _)| *name != "double").map(|(name, cell)| (name.clone(), json::text(cell)));
        let case = Response {
            position: Some(position as u64),
            document: Some(document.collect()),
            input: row.text("input"),
            target: row.text("target"),
            group: row.text("group"),
            messages,
            ..Response::new(&self.name, row.text("id").unwrap_or((position + 1).to_string()))
        };
        Ok(Job {
            case,
            dialect: Dialect::Chat,
            path: String::new(),
            body,
            tokens: None,
            scripted: row.text("double").map(|ending| ending.trim().to_lowercase()),
        })
    }
}

/// Puts each `{column}` in, once: braces in a cell stay as they are, and so do those around anything but a name.
fn filled(template: &str, row: &Row) -> Result<String> {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once('}')
            .filter(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'))
        {
            Some((name, rest)) => {
                text += &(row
                    .text(&plain_name(name))
                    .ok_or_else(|| Error::input(format!("the row has no `{name}`, which the message needs")))?
                    + rest)
            }
            None => text += &format!("{{{piece}"),
        }
    }
    Ok(text)
}
