use super::*;
use crate::evidence::{Call, Status};
use serde_json::json;

const CHAT_PATH: &str = "/v1/chat/completions";
const GEMINI_PATH: &str = "/v1beta/models/g:streamGenerateContent?alt=sse";

fn answered(path: &str, body: &str) -> Response {
    let is_stream = body.starts_with("data") || body.starts_with("event") || body.trim().contains("}\n{");
    let kind = if is_stream { "text/event-stream" } else { "application/json" };
    let call = Call {
        status: Some(200),
        response: body.as_bytes().to_vec().into(),
        response_headers: [("content-type".into(), kind.into())].into(),
        ..Call::default()
    };
    let mut response = Response::default();
    Dialect::of(path).unwrap().read_answer(&call, &mut response);
    response
}

fn asked(path: &str, body: &Value) -> Response {
    let mut response = Response::default();
    Dialect::of(path).unwrap().read_request(path, body, &mut response);
    response
}

fn recorded(name: &str) -> String {
    std::fs::read_to_string(format!("{}/fixtures/wire/{name}.body", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn stream_of(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect()
}

#[test]
fn each_dialect_is_found_by_each_of_its_endings() {
    for dialect in ALL {
        for ending in dialect.endings {
            assert!(Dialect::of(&format!("/gateway{ending}/?version=1")) == Some(*dialect), "{ending}");
        }
    }
    assert!(Dialect::of("/v1/threads/t/messages").is_none() && Dialect::of("/v1/models").is_none());
}

#[test]
fn a_real_stream_gives_the_text_of_the_real_whole_answer() {
    for (path, whole, stream) in [
        (CHAT_PATH, "llama-server/chat", "llama-server/chat-stream-usage"),
        ("/v1/messages", "llama-server/messages", "llama-server/messages-stream"),
        ("/v1/responses", "llama-server/responses", "llama-server/responses-stream"),
        ("/api/chat", "ollama/chat", "ollama/chat-stream"),
    ] {
        let stream = recorded(stream);
        let whole = answered(path, &recorded(whole));
        let streamed = answered(path, &stream);
        assert!(whole.output.as_ref().is_some_and(|text| text.contains("Paris")), "{path}: {whole:?}");
        assert!(whole.finish.is_some() && whole.usage.input_tokens.is_some(), "{path}: {whole:?}");
        assert_eq!(streamed.status, Status::Ok, "{path}");
        assert_eq!((&streamed.output, &streamed.finish), (&whole.output, &whole.finish), "{path}");
        assert_eq!(streamed.usage, whole.usage, "{path}");
        assert_eq!((streamed.reasoning, whole.reasoning), (None, None), "{path}: this model does not reason");

        let cut = &stream[..stream.len() * 2 / 3];
        assert_eq!(answered(path, cut).error_class.as_deref(), Some("cut_stream"), "{path}");
        assert!(holds_end_of_stream(stream.as_bytes()) && ends_with_last_event(stream.as_bytes()), "{path}");
        let half = &stream.as_bytes()[..stream.len() / 2];
        assert!(!holds_end_of_stream(half) && !ends_with_last_event(half), "{path}");
    }
}

#[test]
fn gemini_keeps_thoughts_apart_and_reports_truncation() {
    let parts = json!([{"text": "hm", "thought": true}, {"text": "Par"}]);
    let last = json!({"content": {"parts": [{"text": "is"}]}, "finishReason": "MAX_TOKENS"});
    let events = [
        json!({"candidates": [{"content": {"parts": parts}}], "modelVersion": "g-001"}),
        json!({"candidates": [last], "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 2}}),
    ];
    for body in [json!(events).to_string(), stream_of(&events)] {
        let response = answered(GEMINI_PATH, &body);
        assert_eq!((response.output.as_deref(), response.reasoning.as_deref()), (Some("Paris"), Some("hm")));
        assert!(response.is_truncated());
        assert_eq!(response.usage.input_tokens, Some(5));
        assert_eq!(response.observed["model.served"], "g-001".into());
    }
}

#[test]
fn reasoning_is_kept_apart_from_the_answer() {
    let choice = |member: &str, message: Value| json!({"choices": [{member: message}]});
    let output = |thought: Value| {
        let message = json!({"type": "message", "content": [{"type": "output_text", "text": "4"}]});
        json!({"model": "m", "status": "completed", "output": [thought, message]})
    };
    let summary = json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": "2+2"}]});
    let both = json!({"type": "reasoning", "summary": [{"text": "adds"}], "content": [{"text": "2+2"}]});
    let block_delta = |delta: Value| json!({"type": "content_block_delta", "delta": delta});
    let chat_stream = stream_of(&[
        choice("delta", json!({"reasoning": "2+", "reasoning_content": "2+"})),
        choice("delta", json!({"reasoning": null, "reasoning_content": "2"})),
        choice("delta", json!({"content": "4"})),
    ]);
    let responses_stream = stream_of(&[
        json!({"type": "response.reasoning_summary_text.delta", "delta": "2+2"}),
        json!({"type": "response.completed", "response": output(summary.clone())}),
    ]);
    let cut_responses_stream = stream_of(&[
        json!({"type": "response.reasoning_text.delta", "delta": "2+2"}),
        json!({"type": "response.output_text.delta", "delta": "4"}),
    ]);
    let messages_stream = stream_of(&[
        json!({"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}}),
        block_delta(json!({"type": "thinking_delta", "thinking": "2+2"})),
        block_delta(json!({"type": "signature_delta", "signature": "opaque"})),
        block_delta(json!({"type": "text_delta", "text": "4"})),
        json!({"type": "message_stop"}),
    ]);
    let ollama_stream = [json!({"thinking": "2+", "content": ""}), json!({"thinking": "2"}), json!({"content": "4"})]
        .map(|message| format!("{}\n", json!({"message": message, "done": message["content"] == "4"})));
    for (path, body) in [
        (CHAT_PATH, choice("message", json!({"content": "4", "reasoning": "2+2"})).to_string()),
        (CHAT_PATH, chat_stream + "data: [DONE]\n\n"),
        ("/v1/responses", output(summary).to_string()),
        ("/v1/responses", output(both).to_string()),
        ("/v1/responses", responses_stream),
        ("/v1/responses", cut_responses_stream),
        ("/v1/messages", json!({"content": [{"type": "thinking", "thinking": "2+2"}, {"text": "4"}]}).to_string()),
        ("/v1/messages", messages_stream),
        ("/api/chat", ollama_stream.concat()),
        ("/api/generate", json!({"thinking": "2+2", "response": "4", "done": true}).to_string()),
    ] {
        let response = answered(path, &body);
        assert_eq!((response.output.as_deref(), response.reasoning.as_deref()), (Some("4"), Some("2+2")), "{body}");
    }
}

#[test]
fn a_turn_that_calls_a_tool_has_its_finish_reason_and_usage() {
    let call = json!({"type": "tool_use", "id": "a", "name": "add", "input": {"x": 1}});
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 3});
    let body = json!({"content": [call], "stop_reason": "tool_use", "usage": usage});
    let turn = json!({
        "role": "assistant", "content": "", "tool_calls": [{"name": "add", "arguments": {"x": 1}}],
        "finish": "tool_use", "usage": {"input_tokens": 25, "output_tokens": 3},
    });
    assert_eq!(json!(answered("/v1/messages", &body.to_string()).steps), json!([turn]));
}

#[test]
fn a_tools_result_names_its_tool_and_its_failure() {
    let chat_call = json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "add"}}]});
    let item_call = json!({"type": "function_call", "call_id": "a", "name": "add"});
    let uses = [("a", "add"), ("b", "halve")].map(|(id, name)| json!({"type": "tool_use", "id": id, "name": name}));
    let uses = json!({"role": "assistant", "content": uses});
    let failed = json!({"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": "overflow"});
    let halved = json!({"type": "tool_result", "tool_use_id": "b", "content": "2"});
    let function = json!({"functionResponse": {"name": "add", "response": {"error": "overflow"}}});
    for (path, turns, tool, error) in [
        (CHAT_PATH, json!([chat_call, {"role": "tool", "tool_call_id": "a", "content": "4"}]), Some("add"), None),
        (CHAT_PATH, json!([chat_call, {"role": "tool", "tool_call_id": "z", "content": "4"}]), None, None),
        (CHAT_PATH, json!([{"role": "user", "name": "ann", "content": "4"}]), None, None),
        ("/api/chat", json!([{"role": "tool", "tool_name": "add", "content": "4"}]), Some("add"), None),
        ("/v1/responses", json!([item_call, {"type": "function_call_output", "call_id": "a"}]), Some("add"), None),
        ("/v1/messages", json!([uses, {"role": "user", "content": [failed]}]), Some("add"), Some("overflow")),
        ("/v1/messages", json!([uses, {"role": "user", "content": [failed, halved]}]), None, Some("overflow")),
        (GEMINI_PATH, json!([{"role": "user", "parts": [function]}]), Some("add"), Some("overflow")),
    ] {
        let mut messages = asked(path, &json!({"messages": turns})).messages;
        let last = messages.pop().unwrap();
        assert_eq!((last.tool.as_deref(), last.error.as_deref()), (tool, error), "{turns}");
        assert!(messages.iter().all(|turn| *turn == turn.as_sent()), "{turns}");
    }
}

#[test]
fn one_providers_keys_are_read_on_anothers_path() {
    let body = json!({
        "model": "m", "prompt": "q", "keep_alive": "5m", "stream": true, "stop_sequences": ["."], "seed": null,
        "options": {"num_predict": 7}, "generationConfig": {"topP": 0.5},
    });
    let settings = json!({
        "model.id": "m", "messages.tool_schemas": [], "decoding.sent": ["max_tokens", "stop", "top_p"],
        "decoding.max_tokens": 7, "decoding.stop": ["."], "decoding.top_p": 0.5,
    });
    let answer = json!({"modelVersion": "served", "usage": {"prompt_tokens": 5, "eval_count": 2}}).to_string();
    for path in [CHAT_PATH, "/v1/completions", "/v1/responses", "/v1/messages", GEMINI_PATH, "/api/generate"] {
        assert_eq!(json!(asked(path, &body).observed), settings, "{path}");
        assert_eq!(json!(answered(path, &answer).usage), json!({"input_tokens": 5, "output_tokens": 2}), "{path}");
    }
}

#[test]
fn a_model_is_named_where_its_dialect_reads_it() {
    for dialect in ALL {
        let mut path = format!("/v1/models/old{}", dialect.ending());
        let mut body = json!({});
        dialect.set_model(&mut path, &mut body, "new");
        assert_eq!(asked(&path, &body).observed["model.id"], "new".into(), "{path}");
        assert_eq!(body.get("model").is_none(), matches!(dialect.model_place, ModelPlace::Path), "{path}");
    }
}

#[test]
fn an_error_inside_a_200_is_an_error() {
    for (path, body) in [
        (CHAT_PATH, r#"{"error":{"message":"overloaded"}}"#),
        (CHAT_PATH, "data: {\"error\":{\"message\":\"overloaded\"}}\n\ndata: [DONE]\n\n"),
        ("/v1/messages", "event: error\ndata: {\"type\":\"error\",\"error\":{\"message\":\"overloaded\"}}\n\n"),
        ("/api/chat", "{\"done\":false}\n{\"error\":\"overloaded\"}\n"),
    ] {
        let response = answered(path, body);
        assert_eq!((response.status, response.error.as_deref()), (Status::Error, Some("overloaded")), "{body}");
    }
}
