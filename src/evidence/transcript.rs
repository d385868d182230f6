//! The parts of a transcript: turns with their tool calls and results, what each call cost, and a judge's call.

use super::SettingMap;
use super::json::{self, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One turn of a conversation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// Text, or a list of parts.
    #[serde(default)]
    pub content: Value,
    /// The tools that the model called in this turn, with their arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_calls: Option<Value>,
    /// What the model thought before this turn. It is no part of `content`.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub reasoning: Option<String>,
    /// For a tool's result: the name of the tool.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// For a tool's result: why the tool failed.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// For a model's turn: the finish reason of its call.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub finish: Option<String>,
    /// For a model's turn: the tokens of its call.
    #[serde(default, deserialize_with = "json::if_it_fits", skip_serializing_if = "is_default")]
    pub usage: Option<Box<Usage>>,
}

impl Message {
    pub(crate) fn new(role: &str, content: impl Into<Value>) -> Self {
        Self { role: role.into(), content: content.into(), ..Self::default() }
    }

    /// The turn as a model is sent it, without what was only observed about it.
    pub fn as_sent(&self) -> Self {
        Self { tool_calls: self.tool_calls.clone(), ..Self::new(&self.role, self.content.clone()) }
    }

    pub(super) fn is_system(&self) -> bool {
        self.role == "system" || self.role == "developer"
    }
}

/// Token counts. `input_tokens` includes cached ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// In the prompt.
    #[serde(alias = "prompt_tokens", skip_serializing_if = "is_default")]
    pub input_tokens: Option<u64>,
    /// In the answer.
    #[serde(alias = "completion_tokens", skip_serializing_if = "is_default")]
    pub output_tokens: Option<u64>,
    /// Spent on reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_tokens: Option<u64>,
}

/// A judge model's call: what it was asked, under which settings, and what it said.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Judgment {
    /// The judge's name.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// Its decoding settings.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: SettingMap,
    /// What it was sent.
    #[serde(skip_serializing_if = "is_default")]
    pub messages: Vec<Message>,
    /// With its reasoning, finish reason and usage.
    #[serde(skip_serializing_if = "is_default")]
    pub reply: Option<Message>,
}
