//! OpenAI's Responses API.

use super::answer::{Answer, filled, unwrapped};
use super::request::{self, ToolLog};
use super::{Dialect, Keys, MIXED_KEYS, ModelPlace, Mount, OPENAI, items};
use crate::evidence::{Response, Usage};
use serde_json::Value;

pub static RESPONSES: Dialect = Dialect {
    endings: &["/responses"],
    mount: Mount::Base,
    provider: &OPENAI,
    model_place: ModelPlace::Body,
    keys: MIXED_KEYS,
    read_messages,
    read_event,
    uncounted_input: &[],
    end_mark: r#""type"\s*:\s*"response\.(?:completed|incomplete|failed)""#,
    is_last_event,
};

pub(super) static KEYS: Keys = Keys {
    messages: &["input", "instructions", "prompt", "tools", "tool_choice", "previous_response_id", "conversation"],
    model: &["model"],
    transport: &["stream", "stream_options", "user", "metadata", "store", "safety_identifier", "prompt_cache_key"],
    decoding_groups: &[],
    decoding_names: &[("max_output_tokens", "max_tokens")],
    state: &["previous_response_id", "conversation", "background"],
    nested_state: &["file_id", "encrypted_content"],
    served_model: "model",
    usage_member: "usage",
    read_usage,
    streamed_text: &["delta", "text", "arguments"],
    tokens: &["logprobs"],
};

fn read_messages(body: &Value, response: &mut Response) {
    request::read_conversation(body, response, note_tools);
}

/// The API has no way to say that a function failed.
fn note_tools<'a>(item: &'a Value, tools: &mut ToolLog<'a>) {
    match item["type"].as_str() {
        Some("function_call" | "custom_tool_call") => tools.add_call(&item["call_id"], &item["name"]),
        Some("function_call_output" | "custom_tool_call_output") => {
            tools.add_result(tools.called(&item["call_id"]), None);
        }
        _ => {}
    }
}

/// The deltas count only if the stream is cut, since its last event holds the whole answer.
fn read_event(event: &Value, answer: &mut Answer) -> bool {
    match event["type"].as_str() {
        Some("response.output_text.delta") => answer.add_text(&event["delta"]),
        Some("response.reasoning_text.delta" | "response.reasoning_summary_text.delta") => {
            answer.add_reasoning(&event["delta"]);
        }
        _ => {}
    }
    let whole = unwrapped(event);
    let is_over = matches!(whole["status"].as_str(), Some("completed" | "incomplete" | "failed" | "cancelled"));
    if is_over && whole["output"].is_array() {
        read_whole(whole, answer);
    }
    whole.get("output").is_some()
}

fn read_whole(whole: &Value, answer: &mut Answer) {
    answer.text.clear();
    let mut thoughts = Vec::new();
    for item in items(&whole["output"]) {
        for part in items(&item["content"]) {
            if part["type"] == "output_text" {
                answer.add_text(&part["text"]);
            }
        }
        if item["type"] == "reasoning" {
            thoughts.extend(thoughts_in(item));
        }
        answer.add_tool_call(&item["name"], &item["arguments"]);
    }
    if !thoughts.is_empty() {
        answer.reasoning = thoughts.join("\n\n");
    }
    answer.set_finish(whole["incomplete_details"].get("reason").unwrap_or(&whole["status"]));
    answer.is_ended = true;
}

/// The reasoning itself where the server shows it, and else its summary.
fn thoughts_in(item: &Value) -> Vec<&str> {
    let texts = |member: &str| items(&item[member]).filter_map(|part| filled(&part["text"])).collect::<Vec<_>>();
    let own = texts("content");
    if own.is_empty() { texts("summary") } else { own }
}

fn is_last_event(event: &Value) -> bool {
    matches!(event["type"].as_str(), Some("response.completed" | "response.incomplete" | "response.failed"))
}

fn read_usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: usage["input_tokens"].as_u64(),
        output_tokens: usage["output_tokens"].as_u64(),
        reasoning_tokens: usage["output_tokens_details"]["reasoning_tokens"].as_u64(),
    }
}
