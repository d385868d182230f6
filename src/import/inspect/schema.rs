//! The parts of a sample that are read, under Inspect's own names.

use crate::evidence::{Usage, json};
use crate::import::lenient::if_object;
use crate::import::transcript::JudgeConfig;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};

#[derive(Deserialize)]
pub struct Sample {
    #[serde(deserialize_with = "json::id")]
    pub id: String,
    pub epoch: u32,
    pub input: Value,
    #[serde(default)]
    pub target: Value,
    pub choices: Option<Vec<Value>>,
    #[serde(default)]
    pub messages: Vec<Turn>,
    pub output: Option<Output>,
    pub scores: Option<BTreeMap<String, Score>>,
    pub metadata: Option<Segments>,
    #[serde(default)]
    pub events: Vec<Step>,
    /// The oldest logs keep events and attachments here.
    pub transcript: Option<Transcript>,
    #[serde(default)]
    pub attachments: HashMap<String, String>,
    pub events_data: Option<Pool>,
    #[serde(default)]
    pub message_pool: Vec<Turn>,
    pub error: Option<Failure>,
    pub error_retries: Option<Vec<IgnoredAny>>,
    pub limit: Option<IgnoredAny>,
    pub total_time: Option<f64>,
}

#[derive(Deserialize)]
pub struct Turn {
    pub role: String,
    #[serde(default)]
    pub content: Value,
    pub source: Option<String>,
    pub tool_calls: Option<Vec<ToolCall>>,
    pub id: Option<Value>,
    /// Old logs keep it here, and not among the parts of `content`.
    pub reasoning: Option<Value>,
    /// For a tool's result: the tool's name.
    pub function: Option<Value>,
    pub error: Option<Value>,
    /// What the oldest logs call `error`.
    pub tool_error: Option<Value>,
}

#[derive(Deserialize)]
pub struct ToolCall {
    pub function: Value,
    #[serde(default)]
    pub arguments: Value,
}

#[derive(Deserialize)]
pub struct Output {
    pub model: Option<String>,
    #[serde(default)]
    pub choices: Vec<Choice>,
    pub usage: Option<Tokens>,
}

#[derive(Deserialize)]
pub struct Choice {
    pub message: Turn,
    pub stop_reason: Option<String>,
}

#[derive(Deserialize)]
pub struct Tokens {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub input_tokens_cache_read: Option<u64>,
    pub input_tokens_cache_write: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub total_cost: Option<f64>,
}

#[derive(Deserialize)]
pub struct Score {
    #[serde(default)]
    pub value: Value,
    pub answer: Option<Value>,
    pub explanation: Option<Value>,
    #[serde(default)]
    pub history: Vec<Edit>,
}

#[derive(Deserialize)]
pub struct Edit {
    #[serde(default)]
    pub value: Value,
}

#[derive(Deserialize)]
pub struct Segments {
    pub category: Option<Value>,
    pub subject: Option<Value>,
    pub difficulty: Option<Value>,
    pub language: Option<Value>,
    pub domain: Option<Value>,
}

/// An entry of the sample's transcript. Only spans and model calls matter here.
#[derive(Deserialize)]
pub struct Step {
    pub event: String,
    #[serde(rename = "type")]
    pub kind: Option<Value>,
    /// Of a span.
    pub name: Option<Value>,
    #[serde(default, deserialize_with = "if_object")]
    pub config: Option<Box<JudgeConfig>>,
    pub model: Option<Value>,
    pub input: Option<Value>,
    pub input_refs: Option<Vec<(usize, usize)>>,
    pub tools: Option<Value>,
    pub cache: Option<Value>,
    pub retries: Option<u32>,
    pub error: Option<IgnoredAny>,
    pub call: Option<Exchange>,
    #[serde(default, deserialize_with = "if_object")]
    pub output: Option<Box<Answered>>,
}

#[derive(Deserialize)]
pub struct Exchange {
    pub request: Option<Sent>,
    #[serde(default, deserialize_with = "if_object")]
    pub response: Option<Served>,
}

#[derive(Deserialize)]
pub struct Sent {
    pub temperature: Option<Value>,
    pub top_p: Option<Value>,
    pub seed: Option<Value>,
    pub max_tokens: Option<Value>,
}

#[derive(Deserialize)]
pub struct Served {
    pub system_fingerprint: Option<Value>,
}

#[derive(Deserialize)]
pub struct Answered {
    pub model: Option<Value>,
    pub choices: Option<Vec<Choice>>,
    #[serde(default, deserialize_with = "if_object")]
    pub usage: Option<Tokens>,
}

#[derive(Deserialize)]
pub struct Transcript {
    pub events: Vec<Step>,
    #[serde(default)]
    pub content: HashMap<String, String>,
}

#[derive(Deserialize)]
pub struct Pool {
    #[serde(default)]
    pub messages: Vec<Turn>,
}

#[derive(Deserialize)]
pub struct Failure {
    pub message: String,
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let cached = [self.input_tokens_cache_read, self.input_tokens_cache_write].into_iter().flatten();
        let input_tokens = self.input_tokens.map(|fresh| cached.fold(fresh, u64::saturating_add));
        Usage { input_tokens, output_tokens: self.output_tokens, reasoning_tokens: self.reasoning_tokens }
    }
}

impl Step {
    pub fn has_kind(&self, kind: &str) -> bool {
        self.kind.as_ref().is_some_and(|own| own == kind)
    }

    pub fn is_call(&self) -> bool {
        self.event == "model"
    }

    /// What a model call gave, if it did not fail.
    pub fn choice(&self) -> Option<&Choice> {
        if self.error.is_some() {
            return None;
        }
        self.output.as_ref()?.choices.as_ref()?.first()
    }

    /// The model that answered, or else the one that was asked.
    pub fn model_name(&self) -> Option<String> {
        let served = self.output.as_ref().and_then(|output| output.model.as_ref());
        Some(json::text(served.or(self.model.as_ref())?).into_owned())
    }
}
