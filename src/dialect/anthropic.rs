//! Anthropic's Messages API.

use super::answer::Answer;
use super::request::{self, ToolLog, text_of};
use super::{Dialect, Keys, MIXED_KEYS, ModelPlace, Mount, Provider, items};
use crate::evidence::{Response, Usage};
use serde_json::Value;

static ANTHROPIC: Provider = Provider {
    host: Some("api.anthropic.com"),
    gateway_word: Some("anthropic"),
    key_variable: "ANTHROPIC_API_KEY",
    key_header: "x-api-key",
    key_prefix: "",
    required_headers: &[("anthropic-version", "2023-06-01")],
    behaviour_headers: &["anthropic-version", "anthropic-beta"],
    base_variables: &[],
    root_variables: &["ANTHROPIC_BASE_URL"],
};

pub static MESSAGES: Dialect = Dialect {
    endings: &["/messages"],
    mount: Mount::Base,
    provider: &ANTHROPIC,
    model_place: ModelPlace::Body,
    keys: MIXED_KEYS,
    read_messages,
    read_event,
    uncounted_input: &["cache_read_input_tokens", "cache_creation_input_tokens"],
    end_mark: r#""type"\s*:\s*"message_stop""#,
    is_last_event,
};

pub(super) static KEYS: Keys = Keys {
    messages: &["messages", "system", "tools", "tool_choice"],
    model: &["model"],
    transport: &["stream", "metadata"],
    decoding_groups: &[],
    decoding_names: &[("stop_sequences", "stop")],
    state: &["container"],
    nested_state: &["file_id", "encrypted_content"],
    served_model: "model",
    usage_member: "usage",
    read_usage,
    streamed_text: &["text", "thinking", "partial_json"],
    tokens: &[],
};

fn read_messages(body: &Value, response: &mut Response) {
    request::read_conversation(body, response, note_tools);
}

fn note_tools<'a>(turn: &'a Value, tools: &mut ToolLog<'a>) {
    for block in items(&turn["content"]) {
        if block["type"] == "tool_use" {
            tools.add_call(&block["id"], &block["name"]);
        } else if block["type"] == "tool_result" {
            let error = if block["is_error"] == true { Some(text_of(&block["content"])) } else { None };
            tools.add_result(tools.called(&block["tool_use_id"]), error);
        }
    }
}

fn read_event(event: &Value, answer: &mut Answer) -> bool {
    let is_whole = event["content"].is_array();
    for block in items(&event["content"]).chain(event.get("content_block")) {
        answer.add_text(&block["text"]);
        answer.add_reasoning(&block["thinking"]);
        // In a stream, a call's block starts with an empty input, and the deltas give the real one.
        answer.add_tool_call(&block["name"], if is_whole { &block["input"] } else { &Value::Null });
    }
    let delta = &event["delta"];
    answer.add_text(&delta["text"]);
    answer.add_reasoning(&delta["thinking"]);
    answer.add_tool_call(&Value::Null, &delta["partial_json"]);
    answer.set_finish(delta.get("stop_reason").unwrap_or(&event["stop_reason"]));
    answer.is_ended |= is_last_event(event);
    is_whole || answer.is_ended
}

fn is_last_event(event: &Value) -> bool {
    event["type"] == "message_stop"
}

fn read_usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: usage["input_tokens"].as_u64(),
        output_tokens: usage["output_tokens"].as_u64(),
        reasoning_tokens: None,
    }
}
