//! OpenAI's chat and completions APIs, which vLLM, llama.cpp, OpenRouter and most gateways speak too.

use super::answer::{Answer, filled};
use super::request::{self, ToolLog};
use super::{Dialect, Keys, MIXED_KEYS, ModelPlace, Mount, Provider, items};
use crate::evidence::{Response, Usage, json};
use serde_json::Value;

pub static OPENAI: Provider = Provider {
    host: Some("api.openai.com"),
    gateway_word: None,
    key_variable: "OPENAI_API_KEY",
    key_header: "authorization",
    key_prefix: "Bearer ",
    required_headers: &[],
    behaviour_headers: &["openai-beta"],
    base_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    root_variables: &[],
};

pub static CHAT: Dialect = Dialect {
    endings: &["/chat/completions"],
    mount: Mount::Base,
    provider: &OPENAI,
    model_place: ModelPlace::Body,
    keys: MIXED_KEYS,
    read_messages,
    read_event,
    uncounted_input: &[],
    end_mark: r"^data: ?\[DONE\]",
    // Only `[DONE]` is, which is no JSON. The usage comes after the finish reason.
    is_last_event: |_| false,
};

pub static COMPLETIONS: Dialect = Dialect { endings: &["/completions"], read_messages: read_prompt, ..CHAT };

pub(super) static KEYS: Keys = Keys {
    messages: &["messages", "prompt", "suffix", "tools", "tool_choice", "functions"],
    model: &["model", "provider", "models"],
    transport: &["stream", "stream_options", "user", "metadata", "store", "safety_identifier", "prompt_cache_key"],
    decoding_groups: &[],
    decoding_names: &[("max_completion_tokens", "max_tokens"), ("n_predict", "max_tokens")],
    state: &[],
    nested_state: &["file_id"],
    served_model: "model",
    usage_member: "usage",
    read_usage,
    streamed_text: &["content", "text", "refusal", "arguments", "reasoning", "reasoning_content"],
    tokens: &["logprobs", "prompt_logprobs", "token_ids", "prompt_token_ids", "tokens"],
};

pub(super) fn read_messages(body: &Value, response: &mut Response) {
    request::read_conversation(body, response, note_tools);
}

/// A batch of prompts is kept as its JSON, and a batch of one as that one.
fn read_prompt(body: &Value, response: &mut Response) {
    request::read_system(body, response);
    let asked = request::asked(body);
    let prompt = match asked.as_array().map(Vec::as_slice) {
        Some([only]) if only.is_string() => only,
        _ => asked,
    };
    response.prompt = Some(json::text(prompt).into());
}

/// The API has no way to say that a tool failed. Ollama names a result's tool in `tool_name`.
fn note_tools<'a>(turn: &'a Value, tools: &mut ToolLog<'a>) {
    for call in items(&turn["tool_calls"]) {
        tools.add_call(&call["id"], &call["function"]["name"]);
    }
    if turn["role"] == "tool" || turn["role"] == "function" {
        let named = filled(&turn["name"]).or(filled(&turn["tool_name"]));
        tools.add_result(tools.called(&turn["tool_call_id"]).or(named), None);
    }
}

/// Of several choices, the first is the answer.
fn read_event(event: &Value, answer: &mut Answer) -> bool {
    for choice in items(&event["choices"]) {
        if choice["index"].as_u64().unwrap_or(0) != 0 {
            continue;
        }
        let message = choice.get("message").unwrap_or(&choice["delta"]);
        answer.add_text(choice.get("text").unwrap_or(&message["content"]));
        // Some servers send the same text under both names.
        if let Some(reasoning) = filled(&message["reasoning"]).or(filled(&message["reasoning_content"])) {
            answer.reasoning.push_str(reasoning);
        }
        add_tool_calls(message, answer);
        answer.set_finish(&choice["finish_reason"]);
    }
    event["choices"].is_array()
}

pub(super) fn add_tool_calls(message: &Value, answer: &mut Answer) {
    for call in items(&message["tool_calls"]) {
        answer.add_tool_call(&call["function"]["name"], &call["function"]["arguments"]);
    }
}

fn read_usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: usage["prompt_tokens"].as_u64(),
        output_tokens: usage["completion_tokens"].as_u64(),
        reasoning_tokens: usage["completion_tokens_details"]["reasoning_tokens"].as_u64(),
    }
}
