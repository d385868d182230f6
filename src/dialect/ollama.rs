//! Ollama's own chat and generate APIs. Its `/v1` routes are in OpenAI's dialect.

use super::answer::Answer;
use super::{Dialect, Keys, MIXED_KEYS, ModelPlace, Mount, OPENAI, Provider, openai_chat};
use crate::evidence::Usage;
use serde_json::Value;

/// What its `/v1` routes give as the fingerprint of every build and model, so it tells nothing.
pub(super) const CONSTANT_FINGERPRINT: &str = "fp_ollama";

/// It takes a key as OpenAI does, where it takes one at all.
static OLLAMA: Provider =
    Provider { host: None, behaviour_headers: &[], base_variables: &[], root_variables: &["OLLAMA_HOST"], ..OPENAI };

pub static CHAT: Dialect = Dialect {
    endings: &["/api/chat"],
    mount: Mount::Root,
    provider: &OLLAMA,
    model_place: ModelPlace::Body,
    keys: MIXED_KEYS,
    read_messages: openai_chat::read_messages,
    read_event,
    uncounted_input: &[],
    end_mark: r#""done"\s*:\s*true"#,
    is_last_event,
};

pub static GENERATE: Dialect = Dialect { endings: &["/api/generate"], ..CHAT };

pub(super) static KEYS: Keys = Keys {
    messages: &["messages", "prompt", "suffix", "system", "images", "tools", "context"],
    model: &["model"],
    transport: &["stream", "keep_alive"],
    decoding_groups: &["options"],
    decoding_names: &[("num_predict", "max_tokens")],
    state: &[],
    nested_state: &[],
    served_model: "model",
    usage_member: "usage",
    read_usage,
    streamed_text: &["content", "response", "thinking"],
    tokens: &["logprobs", "context"],
};

/// A chat's answer lies in `message`, and a generation's in the event itself.
fn read_event(event: &Value, answer: &mut Answer) -> bool {
    let message = &event["message"];
    answer.add_text(message.get("content").unwrap_or(&event["response"]));
    answer.add_reasoning(message.get("thinking").unwrap_or(&event["thinking"]));
    openai_chat::add_tool_calls(message, answer);
    answer.set_finish(&event["done_reason"]);
    answer.is_ended |= is_last_event(event);
    event.get("done").is_some()
}

fn is_last_event(event: &Value) -> bool {
    event["done"] == true
}

fn read_usage(event: &Value) -> Usage {
    Usage {
        input_tokens: event["prompt_eval_count"].as_u64(),
        output_tokens: event["eval_count"].as_u64(),
        reasoning_tokens: None,
    }
}
