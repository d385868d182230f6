//! A sample's turns as messages, with their attachments put in.

use super::schema::{Sample, Step, Turn};
use crate::error::Result;
use crate::evidence::{Digest, Message, json};
use crate::import::transcript::unless_blank;
use crate::import::values::items;
use serde_json::{Value, json};
use std::collections::HashMap;

impl Sample {
    /// The turns that a model call was given. Newer logs keep them in a pool, and refer to stretches of it.
    pub fn sent_turns(&self, call: &Step) -> Result<Vec<Message>> {
        let mut sent = Vec::new();
        if let Some(input) = &call.input {
            let own: Vec<Turn> = json::typed(input)?;
            sent.extend(own.iter().map(|turn| self.message(turn)));
        }
        let pool = self.events_data.as_ref().map_or(&self.message_pool, |pool| &pool.messages);
        let stretches = call.input_refs.iter().flatten();
        let pooled = stretches.flat_map(|&(start, end)| pool.get(start..end).unwrap_or_default());
        // Without a bound, a few references could blow a small file up without end.
        sent.extend(pooled.take(pool.len() * 4).map(|turn| self.message(turn)));
        Ok(sent)
    }

    /// The first `count` of the turns that followed the request, each with what is known of the call behind it.
    pub fn steps(&self, answered: &[Turn], count: usize, calls: &[&Step]) -> Vec<Message> {
        if count == 0 {
            return Vec::new();
        }
        let replied: Vec<_> = calls.iter().copied().filter(|call| call.choice().is_some()).collect();
        let mut by_id = HashMap::new();
        for &call in &replied {
            if let Some(id) = call.choice().and_then(|choice| choice.message.id.as_ref()) {
                by_id.insert(id, call);
            }
        }
        // Old logs give turns no ids. Their order will do, unless some call left no turn.
        let is_reply = |turn: &Turn| turn.role == "assistant";
        let is_one_each = by_id.is_empty() && answered.iter().filter(|turn| is_reply(turn)).count() == replied.len();
        let mut in_order = replied.iter().copied();
        let mut steps = Vec::new();
        for turn in &answered[..count] {
            let call = if is_one_each && is_reply(turn) {
                in_order.next()
            } else {
                turn.id.as_ref().and_then(|id| by_id.get(id).copied())
            };
            steps.push(self.observed_message(turn, call));
        }
        steps
    }

    /// A turn as it is sent to a model.
    pub fn message(&self, turn: &Turn) -> Message {
        let mut calls = Vec::new();
        for call in turn.tool_calls.iter().flatten() {
            calls.push(json!({"name": call.function, "arguments": self.resolved(&call.arguments)}));
        }
        let tool_calls = (!calls.is_empty()).then(|| calls.into());
        Message { tool_calls, ..Message::new(&turn.role, self.text(&turn.content, true)) }
    }

    /// A turn with all that the log says about it. `call` is the model call that gave it.
    pub fn observed_message(&self, turn: &Turn, call: Option<&Step>) -> Message {
        let mut message = self.message(turn);
        message.reasoning = self.reasoning(turn);
        message.tool = turn.function.as_ref().and_then(Value::as_str).map(Into::into);
        if let Some(error) = turn.error.as_ref().or(turn.tool_error.as_ref()) {
            message.error = Some(self.text(error.get("message").unwrap_or(error), false));
        }
        if let Some(call) = call {
            message.finish = call.choice().and_then(|choice| choice.stop_reason.clone());
            let tokens = call.output.as_ref().and_then(|output| output.usage.as_ref());
            message.usage = tokens.map(|tokens| Box::new(tokens.usage()));
        }
        message
    }

    /// Where a provider gives the reasoning only in encrypted form, its summary stands for it.
    pub fn reasoning(&self, turn: &Turn) -> Option<String> {
        let readable = |text: &Value| unless_blank(self.attached(text.as_str()?));
        let mut thoughts = Vec::new();
        for part in items(&turn.content).iter().filter(|part| part["type"] == "reasoning") {
            let full = if part["redacted"] == true { None } else { readable(&part["reasoning"]) };
            thoughts.extend(full.or_else(|| readable(&part["summary"])));
        }
        if thoughts.is_empty() {
            return readable(turn.reasoning.as_ref()?);
        }
        Some(thoughts.join("\n"))
    }

    /// The text of a message. With `media`, a part that is not text stands as its digest.
    pub fn text(&self, content: &Value, media: bool) -> String {
        let Some(parts) = content.as_array() else {
            return content.as_str().map_or_else(|| content.to_string(), |text| self.attached(text).into());
        };
        let part = |part: &Value| match part["type"].as_str() {
            Some("text") => Some(self.attached(part["text"].as_str().unwrap_or_default()).to_owned()),
            Some(kind @ ("image" | "audio" | "video" | "document")) if media => {
                Some(format!("[{kind} {}]", Digest::of_value(&self.resolved(&part[kind])).short()))
            }
            _ => None,
        };
        parts.iter().filter_map(part).collect::<Vec<_>>().join("\n")
    }

    fn attached<'a>(&'a self, text: &'a str) -> &'a str {
        let key = text.strip_prefix("attachment://").or_else(|| text.strip_prefix("tc://"));
        key.and_then(|key| self.attachments.get(key)).map_or(text, String::as_str)
    }

    /// `value` with its attachments put in, and without the nulls that only some versions write.
    pub fn resolved(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.attached(text).into(),
            Value::Array(items) => items.iter().map(|item| self.resolved(item)).collect(),
            Value::Object(members) => {
                members.iter().filter(|(_, v)| !v.is_null()).map(|(key, v)| (key.clone(), self.resolved(v))).collect()
            }
            other => other.clone(),
        }
    }
}
