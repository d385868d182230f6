//! The response side of each provider's API, streamed or not. HTTP 200 does not mean success.

use super::Dialect;
use crate::evidence::{Call, Ending, Message, Response, Status, Usage, json};
use regex::bytes::Regex;
use serde_json::{Value, json};
use std::ops::Range;
use std::sync::LazyLock;

/// The places of the JSON payloads in a body: its SSE data lines, its lines, or the whole.
pub fn payloads(body: &[u8], is_stream: bool) -> Vec<Range<usize>> {
    if !is_stream {
        return std::iter::once(0..body.len()).collect();
    }
    let mut start = 0;
    let line = |line: &[u8]| {
        let end = start + line.trim_ascii_end().len();
        start += line.len() + 1;
        let data = line.strip_prefix(b"data:").or(line.starts_with(b"{").then_some(line))?.trim_ascii();
        Some(end - data.len()..end)
    };
    body.split(|&byte| byte == b'\n').filter_map(line).collect()
}

pub fn is_stream_type(content_type: &str) -> bool {
    content_type.contains("event-stream") || content_type.contains("ndjson")
}

/// Whether a client that has these bytes may take the answer for finished.
pub fn holds_end_of_stream(bytes: &[u8]) -> bool {
    // Each needs a bare quote or line end, which a model's text, being a JSON string, cannot hold.
    static END: LazyLock<Regex> = LazyLock::new(|| {
        let last_type = r#""type"\s*:\s*"(?:message_stop|response\.(?:completed|incomplete|failed))""#;
        Regex::new(&format!(r#"(?mR-u)^data: ?\[DONE\]|{last_type}|"done"\s*:\s*true|"finishReason""#))
            .expect("a fixed pattern")
    });
    END.is_match(bytes)
}

#[derive(Default)]
struct Answer {
    text: String,
    /// For each tool call: its name, and its arguments as JSON text.
    tools: Vec<(String, String)>,
    finish: Option<String>,
    usage: Usage,
    error: Option<String>,
    is_ended: bool,
    observed: Vec<(&'static str, Value)>,
}

impl Dialect {
    /// Fills in what came back.
    pub fn read_answer(self, call: &Call, response: &mut Response) {
        let (body, mut answer) = (call.response.bytes(), Answer::default());
        let is_stream = call.response_headers.get("content-type").is_some_and(|kind| is_stream_type(kind));
        let mut is_understood = false;
        for payload in payloads(&body, is_stream).into_iter().map(|range| &body[range]) {
            answer.is_ended |= payload == b"[DONE]";
            let Ok(event) = json::value(payload) else { continue };
            for event in event.as_array().map_or(std::slice::from_ref(&event), Vec::as_slice) {
                is_understood |= answer.add(self, event);
            }
        }
        let served =
            call.response_headers.get("x-ms-served-model").map(|model| ("model.served", model.as_str().into()));
        let failure = match (call.ending, call.status.unwrap_or(0)) {
            (Ending::TimedOut, _) | (_, 408 | 504) => Some("timeout"),
            (Ending::Aborted, _) => Some("aborted"),
            (Ending::Cut, 0) => Some("connection"),
            (_, 401 | 403) => Some("auth"),
            (_, 429) => Some("rate_limit"),
            (_, 300..=399) => Some("redirect"),
            (_, 400..=499) => Some("request"),
            (_, 500..) => Some("server"),
            _ if answer.error.is_some() || answer.finish.as_deref() == Some("error") => Some("provider"),
            (Ending::Cut, _) => Some("cut_stream"),
            _ if is_stream && !answer.is_ended => Some("cut_stream"),
            _ if !is_understood => Some("malformed"),
            _ => None,
        };
        if let Some(class) = failure {
            (response.status, response.error_class) = (Status::Error, Some(class.into()));
            response.error = answer.error.or(call.status.map(|status| format!("HTTP {status}")));
        } else {
            response
                .observed
                .extend(answer.observed.into_iter().chain(served).map(|(path, value)| (path.into(), value.into())));
        }
        let tool = |(name, arguments): &(String, String)| json!({"name": name, "arguments": json::value(arguments.as_bytes()).unwrap_or_else(|_| arguments.as_str().into())});
        response.steps.extend((!answer.tools.is_empty()).then(|| Message {
            tool_calls: Some(answer.tools.iter().map(tool).collect()),
            ..Message::new("assistant", "")
        }));
        response.output = Some(answer.text).filter(|text| failure.is_none() || !text.is_empty());
        (response.finish, response.usage, response.latency_ms) = (answer.finish, answer.usage, Some(call.latency_ms));
    }
}

impl Answer {
    /// Takes a whole answer or one event of a stream. Returns whether it had the dialect's shape.
    fn add(&mut self, dialect: Dialect, event: &Value) -> bool {
        // Streams of two dialects wrap a whole answer in their first or last event.
        let whole = [&event["response"], &event["message"]]
            .into_iter()
            .find(|inner| inner.get("model").is_some())
            .unwrap_or(event);
        if let Some(error) =
            whole.get("error").or((event["type"] == "error").then_some(event)).filter(|error| !error.is_null())
        {
            self.error = Some(json::text(error.get("message").unwrap_or(error)).into());
        }
        for (path, keys) in [
            ("model.served", &["model", "modelVersion"][..]),
            ("runtime.fingerprint", &["system_fingerprint"]),
            ("model.host", &["provider"]),
        ] {
            let value = keys
                .iter()
                .find_map(|key| whole.get(key))
                .filter(|value| value.as_str().is_some_and(|text| !text.is_empty() && text != "fp_ollama"));
            if let Some(value) = value.filter(|_| self.observed.iter().all(|(known, _)| *known != path)) {
                self.observed.push((path, value.clone()));
            }
        }
        self.add_usage(dialect, ["usage", "usageMetadata"].iter().find_map(|key| whole.get(key)).unwrap_or(whole));
        match dialect {
            Dialect::Chat | Dialect::Completions => self.add_choice(event),
            Dialect::Responses => self.add_response(event, whole),
            Dialect::Anthropic => self.add_blocks(event),
            Dialect::Gemini => self.add_candidate(event),
            Dialect::OllamaChat | Dialect::OllamaGenerate => {
                self.push(event["message"].get("content").unwrap_or(&event["response"]));
                items(&event["message"]["tool_calls"])
                    .for_each(|call| self.push_tool(&call["function"]["name"], &call["function"]["arguments"]));
                self.is_ended |= event["done"] == true;
                self.end(&event["done_reason"]);
                event.get("done").is_some()
            }
        }
    }

    fn add_usage(&mut self, dialect: Dialect, usage: &Value) {
        let count = |paths: &[&str]| paths.iter().find_map(|path| usage.pointer(path)?.as_u64());
        // Anthropic alone leaves cached tokens out of the input count.
        let cached = ["/cache_read_input_tokens", "/cache_creation_input_tokens"]
            .map(|path| count(&[path]).filter(|_| dialect == Dialect::Anthropic));
        let input = count(&["/prompt_tokens", "/input_tokens", "/promptTokenCount", "/prompt_eval_count"]);
        let reasoning = count(&[
            "/completion_tokens_details/reasoning_tokens",
            "/output_tokens_details/reasoning_tokens",
            "/thoughtsTokenCount",
        ]);
        self.usage = Usage {
            input_tokens: input
                .map(|input| cached.into_iter().flatten().fold(input, u64::saturating_add))
                .or(self.usage.input_tokens),
            output_tokens: count(&["/completion_tokens", "/output_tokens", "/candidatesTokenCount", "/eval_count"])
                .or(self.usage.output_tokens),
            reasoning_tokens: reasoning.or(self.usage.reasoning_tokens),
        };
    }

    fn add_choice(&mut self, event: &Value) -> bool {
        for choice in items(&event["choices"]).filter(|choice| choice["index"].as_u64().unwrap_or(0) == 0) {
            let message = choice.get("message").unwrap_or(&choice["delta"]);
            self.push(choice.get("text").unwrap_or(&message["content"]));
            items(&message["tool_calls"])
                .for_each(|call| self.push_tool(&call["function"]["name"], &call["function"]["arguments"]));
            self.end(&choice["finish_reason"]);
        }
        event["choices"].is_array()
    }

    fn add_response(&mut self, event: &Value, whole: &Value) -> bool {
        if event["type"] == "response.output_text.delta" {
            self.push(&event["delta"]);
        }
        if whole["status"]
            .as_str()
            .is_some_and(|status| ["completed", "incomplete", "failed", "cancelled"].contains(&status))
            && whole["output"].is_array()
        {
            (self.text, self.is_ended) = (String::new(), true);
            for item in items(&whole["output"]) {
                items(&item["content"])
                    .filter(|part| part["type"] == "output_text")
                    .for_each(|part| self.push(&part["text"]));
                self.push_tool(&item["name"], &item["arguments"]);
            }
            self.end(whole["incomplete_details"].get("reason").unwrap_or(&whole["status"]));
        }
        whole.get("output").is_some()
    }

    fn add_blocks(&mut self, event: &Value) -> bool {
        for block in items(&event["content"]).chain(event.get("content_block")) {
            self.push(&block["text"]);
            self.push_tool(&block["name"], if event["content"].is_array() { &block["input"] } else { &Value::Null });
        }
        self.push(&event["delta"]["text"]);
        self.push_tool(&Value::Null, &event["delta"]["partial_json"]);
        self.end(event["delta"].get("stop_reason").unwrap_or(&event["stop_reason"]));
        self.is_ended |= event["type"] == "message_stop";
        event["content"].is_array() || self.is_ended
    }

    fn add_candidate(&mut self, event: &Value) -> bool {
        let candidate = &event["candidates"][0];
        for part in items(&candidate["content"]["parts"]).filter(|part| part["thought"] != true) {
            self.push(&part["text"]);
            self.push_tool(&part["functionCall"]["name"], &part["functionCall"]["args"]);
        }
        self.end(candidate.get("finishReason").unwrap_or(&event["promptFeedback"]["blockReason"]));
        self.is_ended = self.finish.is_some();
        candidate.is_object() || self.is_ended
    }

    fn push(&mut self, text: &Value) {
        self.text.push_str(text.as_str().unwrap_or_default());
    }

    /// A name begins a call; arguments add to the last one.
    fn push_tool(&mut self, name: &Value, arguments: &Value) {
        self.tools.extend(name.as_str().filter(|name| !name.is_empty()).map(|name| (name.into(), String::new())));
        if let Some((_, so_far)) = self.tools.last_mut().filter(|_| !arguments.is_null()) {
            so_far.push_str(&json::text(arguments));
        }
    }

    fn end(&mut self, reason: &Value) {
        self.finish = reason.as_str().filter(|reason| !reason.is_empty()).map(Into::into).or(self.finish.take());
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str, body: &str) -> Response {
        let kind = if body.starts_with("data") || body.starts_with("event") || body.trim().contains("}\n{") {
            "text/event-stream"
        } else {
            "application/json"
        };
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

    fn recorded(name: &str) -> String {
        std::fs::read_to_string(format!("{}/fixtures/wire/{name}.body", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn a_real_stream_gives_the_text_of_the_real_whole_answer() {
        for (path, whole, stream) in [
            ("/v1/chat/completions", "llama-server/chat", "llama-server/chat-stream-usage"),
            ("/v1/messages", "llama-server/messages", "llama-server/messages-stream"),
            ("/v1/responses", "llama-server/responses", "llama-server/responses-stream"),
            ("/api/chat", "ollama/chat", "ollama/chat-stream"),
        ] {
            let stream = recorded(stream);
            let (whole, streamed) = (read(path, &recorded(whole)), read(path, &stream));
            assert!(whole.output.as_ref().is_some_and(|text| text.contains("Paris")), "{path}: {whole:?}");
            assert_eq!(
                (&streamed.output, &streamed.finish, streamed.usage, streamed.status),
                (&whole.output, &whole.finish, whole.usage, Status::Ok),
                "{path}"
            );
            assert_eq!(
                read(path, &stream[..stream.len() * 2 / 3]).error_class.as_deref(),
                Some("cut_stream"),
                "{path}"
            );
            assert!(
                holds_end_of_stream(stream.as_bytes()) && !holds_end_of_stream(&stream.as_bytes()[..stream.len() / 2]),
                "{path}"
            );
        }
    }

    #[test]
    fn gemini_leaves_out_thoughts_and_reports_truncation() {
        let events = [
            json!({"candidates": [{"content": {"parts": [{"text": "hm", "thought": true}, {"text": "Par"}]}}], "modelVersion": "g-001"}),
            json!({"candidates": [{"content": {"parts": [{"text": "is"}]}, "finishReason": "MAX_TOKENS"}], "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 2}}),
        ];
        for body in [json!(events).to_string(), format!("data: {}\r\n\r\ndata: {}\r\n\r\n", events[0], events[1])] {
            let response = read("/v1beta/models/g:streamGenerateContent?alt=sse", &body);
            assert_eq!(
                (response.output.as_deref(), response.is_truncated(), response.usage.input_tokens),
                (Some("Paris"), true, Some(5))
            );
            assert_eq!(response.observed["model.served"], "g-001".into());
        }
    }

    #[test]
    fn an_error_inside_a_200_is_an_error() {
        for (path, body) in [
            ("/v1/chat/completions", r#"{"error":{"message":"overloaded"}}"#),
            ("/v1/chat/completions", "data: {\"error\":{\"message\":\"overloaded\"}}\n\ndata: [DONE]\n\n"),
            ("/v1/messages", "event: error\ndata: {\"type\":\"error\",\"error\":{\"message\":\"overloaded\"}}\n\n"),
            ("/api/chat", "{\"done\":false}\n{\"error\":\"overloaded\"}\n"),
        ] {
            let response = read(path, body);
            assert_eq!((response.status, response.error.as_deref()), (Status::Error, Some("overloaded")), "{body}");
        }
    }
}
