//! Google's Gemini API.

use super::answer::Answer;
use super::request::{self, ToolLog};
use super::{Dialect, Keys, MIXED_KEYS, ModelPlace, Mount, Provider, items};
use crate::evidence::{Response, Usage, json};
use serde_json::Value;

static GOOGLE: Provider = Provider {
    host: Some("generativelanguage.googleapis.com"),
    gateway_word: None,
    key_variable: "GEMINI_API_KEY",
    key_header: "x-goog-api-key",
    key_prefix: "",
    required_headers: &[],
    behaviour_headers: &[],
    base_variables: &[],
    root_variables: &["GOOGLE_GEMINI_BASE_URL"],
};

pub static GENERATE_CONTENT: Dialect = Dialect {
    endings: &[":generateContent", ":streamGenerateContent"],
    mount: Mount::Recorded,
    provider: &GOOGLE,
    model_place: ModelPlace::Path,
    keys: MIXED_KEYS,
    read_messages,
    read_event,
    uncounted_input: &[],
    end_mark: r#""finishReason""#,
    // Its streams have no closing event.
    is_last_event: |_| false,
};

pub(super) static KEYS: Keys = Keys {
    messages: &["contents", "systemInstruction", "system_instruction", "tools", "toolConfig"],
    model: &[],
    transport: &[],
    decoding_groups: &["generationConfig", "generation_config"],
    decoding_names: &[
        ("maxOutputTokens", "max_tokens"),
        ("stopSequences", "stop"),
        ("topP", "top_p"),
        ("topK", "top_k"),
    ],
    state: &["cachedContent", "previous_interaction_id"],
    nested_state: &["thoughtSignature", "fileUri"],
    served_model: "modelVersion",
    usage_member: "usageMetadata",
    read_usage,
    streamed_text: &["text"],
    tokens: &["logprobsResult"],
};

fn read_messages(body: &Value, response: &mut Response) {
    request::read_conversation(body, response, note_tools);
}

/// A function's response names its function, and holds any failure under `error`.
fn note_tools<'a>(turn: &'a Value, tools: &mut ToolLog<'a>) {
    for part in items(&turn["parts"]) {
        let Some(result) = part.get("functionResponse").or_else(|| part.get("function_response")) else { continue };
        let error = match &result["response"]["error"] {
            Value::Null | Value::Bool(false) => None,
            error => Some(json::text(error).into()),
        };
        tools.add_result(result["name"].as_str(), error);
    }
}

fn read_event(event: &Value, answer: &mut Answer) -> bool {
    let candidate = &event["candidates"][0];
    for part in items(&candidate["content"]["parts"]) {
        if part["thought"] == true {
            answer.add_reasoning(&part["text"]);
        } else {
            answer.add_text(&part["text"]);
            answer.add_tool_call(&part["functionCall"]["name"], &part["functionCall"]["args"]);
        }
    }
    answer.set_finish(candidate.get("finishReason").unwrap_or(&event["promptFeedback"]["blockReason"]));
    answer.is_ended = answer.finish.is_some();
    candidate.is_object() || answer.is_ended
}

fn read_usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: usage["promptTokenCount"].as_u64(),
        output_tokens: usage["candidatesTokenCount"].as_u64(),
        reasoning_tokens: usage["thoughtsTokenCount"].as_u64(),
    }
}
