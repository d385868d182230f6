//! One request to be sent: as it was recorded, or as a log's messages and settings amount to.

use crate::dialect::{self, Dialect};
use crate::evidence::{Call, CaseRef, Message, Response, Settings, json};
use crate::privacy::REDACTED;
use serde_json::{Value, json};

/// The decoding settings that OpenAI-style servers take under the same name.
const SENDABLE: [&str; 11] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "max_tokens",
    "seed",
    "stop",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "reasoning_effort",
];
/// Settings that no request carried in the first place.
const LOCAL: [&str; 12] = [
    "output_type",
    "do_sample",
    "random_seed",
    "numpy_seed",
    "torch_seed",
    "max_length",
    "context_length",
    "message_limit",
    "max_messages",
    "token_limit",
    "turn_limit",
    "cost_limit",
];

/// How a log's text stands for what was no text.
const MEDIA_MARKS: [&str; 4] = ["[image ", "[audio ", "[video ", "[document "];

/// One request, and the case that it asks.
#[derive(Clone)]
pub struct Job {
    /// Without any result.
    pub case: Response,
    pub dialect: &'static Dialect,
    /// Where it was first sent. Empty if it never was.
    pub path: String,
    pub body: Value,
    /// What it cost before, where that is known.
    pub tokens: Option<u64>,
    /// For the test double: how it is to end.
    pub scripted: Option<String>,
}

impl Job {
    /// The request that would ask `response` again, or else why there is none. `call` is its recorded one.
    pub fn repeating(response: Response, call: Option<&Call>, settings: &Settings) -> Result<Self, String> {
        let has_results = response.steps.iter().any(|step| step.role != "assistant");
        if has_results || (call.is_none() && !response.steps.is_empty()) {
            return Err("it took several turns, and after the first, later requests would no longer follow".into());
        }
        if !response.continuations.is_empty() {
            return Err("it was scored by log-likelihood, which a replay does not ask for".into());
        }
        let body = match call {
            Some(call) => json::value(&call.request.bytes()).unwrap_or_default(),
            None => rebuilt(&response, settings)?,
        };
        if !body.is_object() {
            return Err("its request is not a JSON object".into());
        }
        let dialect = match call {
            Some(call) => Dialect::of(&call.path).ok_or("its call is in no known dialect")?,
            None if response.messages.is_empty() && response.prompt.is_some() => &dialect::COMPLETIONS,
            None => &dialect::CHAT,
        };
        require_repeatable(dialect, &body)?;
        let tokens = match (response.usage.input_tokens, response.usage.output_tokens) {
            (Some(input), Some(output)) => Some(input.saturating_add(output)),
            _ => None,
        };
        let path = call.map(|call| call.path.clone()).unwrap_or_default();
        Ok(Self { case: response.question(), dialect, path, body, tokens, scripted: None })
    }

    pub fn case_ref(&self) -> CaseRef {
        CaseRef::new(&self.case.task, &self.case.case)
    }

    /// Tokens in and out, going by the first run or else by the length of the request and its limit.
    pub fn expected_tokens(&self) -> u64 {
        self.tokens.unwrap_or_else(|| {
            let input = self.body.to_string().len() as u64 / 4;
            input.saturating_add(self.body["max_tokens"].as_u64().unwrap_or(256))
        })
    }
}

fn require_repeatable(dialect: &Dialect, body: &Value) -> Result<(), String> {
    if let Some(state) = dialect.server_state(body) {
        return Err(format!("it leans on state kept by the server ({state})"));
    }
    if body["prompt"][1].is_string() {
        return Err("it was sent in one batch with other cases".into());
    }
    let text = body.to_string();
    if text.contains(REDACTED) || text.contains("[masked]") {
        return Err("a secret or a masked value was removed from its request".into());
    }
    Ok(())
}

/// The request that a log's messages and settings amount to.
fn rebuilt(response: &Response, settings: &Settings) -> Result<Value, String> {
    let offers_tools = settings.messages.get("tools").is_some_and(|tools| !tools.is(json!([])));
    if offers_tools || response.messages.iter().any(|turn| turn.tool_calls.is_some() || has_media(turn)) {
        return Err("it uses tools or media, which only a recorded call keeps in full".into());
    }
    let mut body = question(response, settings).ok_or("its request was not kept")?;
    body["model"] = json!(settings.model.get("id"));
    for (name, value) in &settings.decoding {
        let was_never_sent = LOCAL.contains(&name.as_str()) || name.starts_with("default.") || name == "sent";
        if was_never_sent || value.is(json!([])) {
            continue;
        }
        if !SENDABLE.contains(&name.as_str()) || value.is_concealed() {
            return Err(format!("its setting {name} cannot be sent as the harness sent it"));
        }
        body[name] = json!(value);
    }
    Ok(body)
}

/// A body with only the messages or the prompt.
fn question(response: &Response, settings: &Settings) -> Option<Value> {
    let mut messages: Vec<_> = response.messages.iter().map(Message::as_sent).collect();
    if messages.is_empty() {
        if let Some(prompt) = &response.prompt {
            return Some(json!({"prompt": prompt}));
        }
        if let Some(system) = settings.messages.get("system").and_then(|system| system.as_str()) {
            messages.push(Message::new("system", system));
        }
        messages.push(Message::new("user", response.input.as_deref()?));
    }
    Some(json!({"messages": messages}))
}

fn has_media(turn: &Message) -> bool {
    let text = json::text(&turn.content);
    MEDIA_MARKS.iter().any(|mark| text.contains(mark))
}
