//! One trial of one case: what was asked, and what came back.

use super::json::{self, is_default};
use super::{Digest, Grade, Message, Setting, SettingMap, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// The finish reasons that may stand with the scores, beside those of truncation.
const FINISHES: [&str; 12] = [
    "stop",
    "end_turn",
    "stop_sequence",
    "eos",
    "tool_calls",
    "tool_use",
    "function_call",
    "content_filter",
    "safety",
    "refusal",
    "abort",
    "error",
];
/// The error classes that may.
const ERROR_CLASSES: [&str; 13] = [
    "auth",
    "rate_limit",
    "timeout",
    "connection",
    "cancelled",
    "server",
    "request",
    "exception",
    "aborted",
    "redirect",
    "provider",
    "cut_stream",
    "malformed",
];
/// What stands there for any other.
const UNLISTED: &str = "other";

/// How a trial ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// The model answered.
    #[default]
    Ok,
    /// The output broke the required shape.
    Invalid,
    /// The model declined to answer.
    Abstain,
    /// The model passed the case on.
    Escalate,
    /// The call failed.
    Error,
}

/// One trial of one case.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Response {
    /// The task's name.
    pub task: String,
    /// The case's id, unique within the task.
    #[serde(deserialize_with = "json::id")]
    pub case: String,
    /// Counted from 1.
    #[serde(default = "first_trial", skip_serializing_if = "is_first_trial")]
    pub trial: u32,
    /// The data set's own id, where `case` is only a position.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub native_id: Option<String>,
    /// The place in the planned order, from 0. The default is the order of arrival.
    #[serde(default, skip_serializing_if = "is_default")]
    pub position: Option<u64>,
    /// The data set's row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub document: Option<Value>,
    /// The question. The default is the last user turn of `messages`.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub input: Option<String>,
    /// The options of a multiple-choice question.
    #[serde(default, skip_serializing_if = "is_default")]
    pub choices: Vec<Value>,
    /// The right answer.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub target: Option<String>,
    /// The turns sent to a chat model in the first call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub messages: Vec<Message>,
    /// The rendered text sent to a completion model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompt: Option<String>,
    /// The texts whose likelihood after `prompt` was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continuations: Vec<String>,
    /// The model's final answer.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub output: Option<String>,
    /// What the model thought before it gave `output`. It is no part of the answer.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub reasoning: Option<String>,
    /// The log-likelihood of each of `continuations`. Null where it is not a finite number.
    #[serde(default, deserialize_with = "json::numbers", skip_serializing_if = "is_default")]
    pub likelihoods: Vec<Option<f64>>,
    /// What happened between the first call and the output: tool calls and their results.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<Message>,
    /// The finish reason, as the provider spelled it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finish: Option<String>,
    /// How the trial ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: Status,
    /// Such as `auth`, `timeout` or `rate_limit`. An error needs one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_class: Option<String>,
    /// The error's own message.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The answer came from a response cache, not from the model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cached: bool,
    /// How often the call was repeated before this result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The tokens of the whole trial.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// How long it took.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latency_ms: Option<f64>,
    /// In US dollars.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
    /// Cases that share a passage or a template share a group, and are not independent.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// Ways to break the scores down, such as `{"language": "th"}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub segments: BTreeMap<String, Value>,
    /// Settings seen in this very call, such as `{"model.served": "…", "decoding.temperature": 0}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed: SettingMap,
    /// The ids of the recorded calls behind this trial.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: Vec<String>,
}

pub(super) fn first_trial() -> u32 {
    1
}

pub(super) fn is_first_trial(trial: &u32) -> bool {
    *trial == 1
}

/// Whether a finish reason, in any provider's spelling, means that a token limit cut the output.
pub(super) fn is_truncation(finish: &str) -> bool {
    ["length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "truncated"]
        .iter()
        .any(|known| finish.eq_ignore_ascii_case(known))
}

impl Response {
    pub(crate) fn new(task: impl Into<String>, case: impl Into<String>) -> Self {
        Self { task: task.into(), case: case.into(), trial: 1, ..Self::default() }
    }

    /// Marks the trial as an error, classed by its message.
    pub fn fail(&mut self, message: impl Into<String>) {
        let message = message.into();
        self.status = Status::Error;
        self.error_class = Some(error_class(&message).into());
        self.error = Some(message);
    }

    /// Takes a list of turns as the messages, and anything else as the rendered prompt.
    pub fn set_prompt(&mut self, prompt: Value) {
        match json::typed(&prompt) {
            Ok(turns) => self.messages = turns,
            Err(_) if prompt.is_null() => self.prompt = None,
            Err(_) => self.prompt = Some(json::into_text(prompt)),
        }
    }

    /// Notes a setting, as `layer.field`, that was seen in this trial. Null notes nothing.
    pub fn observe(&mut self, path: &str, value: impl Into<Setting>) {
        let value = value.into();
        if value != Setting::Default {
            self.observed.insert(path.into(), value);
        }
    }

    /// A grade of this trial.
    pub fn grade(&self, metric: &str, score: Option<f64>) -> Grade {
        Grade {
            task: self.task.clone(),
            case: self.case.clone(),
            trial: self.trial,
            metric: metric.into(),
            score: score.filter(|score| score.is_finite()),
            ..Grade::default()
        }
    }

    pub(crate) fn is_truncated(&self) -> bool {
        self.finish.as_deref().is_some_and(is_truncation)
    }

    /// Whether a reader who sees only the grades would miss something that a gate must know.
    pub fn is_notable(&self) -> bool {
        let has_ties = self.group.is_some() || !self.calls.is_empty();
        self.status != Status::Ok || self.is_truncated() || self.cached || has_ties
    }

    /// What was asked, without any answer.
    pub fn question(self) -> Self {
        Self::new("", "").about(self)
    }

    /// This answer, to what `case` asks.
    pub fn about(self, case: Self) -> Self {
        Self {
            task: case.task,
            case: case.case,
            native_id: case.native_id,
            position: case.position,
            document: case.document,
            input: case.input,
            choices: case.choices,
            target: case.target,
            messages: case.messages,
            prompt: case.prompt,
            group: case.group,
            segments: case.segments,
            ..self
        }
    }

    /// Frees the bulk of its text, which is quicker on the many threads that have just read it than on one.
    pub fn drop_text(&mut self) {
        self.document = None;
        self.messages = Vec::new();
        self.prompt = None;
        self.output = None;
        self.reasoning = None;
        self.steps = Vec::new();
    }

    /// The finish reason as it may stand with the scores.
    pub fn listed_finish(&self) -> Option<&str> {
        let is_listed =
            |finish: &str| is_truncation(finish) || FINISHES.iter().any(|own| finish.eq_ignore_ascii_case(own));
        self.finish.as_deref().map(|finish| if is_listed(finish) { finish } else { UNLISTED })
    }

    /// How the trial ended, without any of its text.
    pub(crate) fn bare(&self, handles: &impl Handles) -> Self {
        Self {
            trial: self.trial,
            position: self.position,
            finish: self.listed_finish().map(Into::into),
            status: self.status,
            error_class: self.error_class.as_deref().map(|class| listed_class(class).into()),
            cached: self.cached,
            retries: self.retries,
            usage: self.usage,
            latency_ms: self.latency_ms,
            cost: self.cost,
            group: self.group.as_deref().map(|group| spell_group(handles.group(group))),
            calls: self.calls.iter().map(|id| handles.call(id)).collect(),
            ..Self::new(&self.task, &self.case)
        }
    }
}

/// What stands with the scores for a trial's group and its calls, whose own names are text.
pub(crate) trait Handles {
    /// It must be the same for the same group within a run, and tell nothing about its name.
    fn group(&self, group: &str) -> Digest;
    fn call(&self, id: &str) -> String;
}

pub(super) fn listed_class(class: &str) -> &str {
    if ERROR_CLASSES.contains(&class) { class } else { UNLISTED }
}

fn spell_group(digest: Digest) -> String {
    format!("group:{}", digest.short())
}

/// A group's name may be the shared passage itself, so only a handle is held.
pub(super) fn group_handle(group: &str) -> String {
    if group.starts_with("group:") && group.len() == 18 { group.into() } else { spell_group(Digest::of(group)) }
}

/// The class of an error of which only the message is known.
pub fn error_class(message: &str) -> &'static str {
    const CLASSES: [(&str, &[&str]); 7] = [
        ("auth", &["code: 401", "code: 403", "authentication", "api key", "api_key", "unauthorized", "permission"]),
        ("rate_limit", &["code: 429", "rate limit", "ratelimit", "rate_limit"]),
        ("timeout", &["timeout", "timed out"]),
        ("connection", &["connection", "connect error"]),
        ("cancelled", &["cancelled", "canceled"]),
        ("server", &["code: 5", "internalserver", "overloaded"]),
        ("request", &["code: 4", "badrequest"]),
    ];
    let message = message.to_lowercase();
    for (class, signs) in CLASSES {
        if signs.iter().any(|sign| message.contains(sign)) {
            return class;
        }
    }
    "exception"
}
