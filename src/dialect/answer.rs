//! What reading an answer comes to in every dialect, streamed or not. HTTP 200 does not mean success.

use super::stream::{DONE, is_stream_type, payloads};
use super::{Dialect, ollama};
use crate::evidence::{Call, Ending, Message, Response, Status, Usage, json};
use serde_json::{Value, json};

/// The class of error of a call that no server answered.
pub const UNREACHABLE: &str = "connection";

/// An answer, as far as its events have told it.
#[derive(Default)]
pub(super) struct Answer {
    pub text: String,
    pub reasoning: String,
    pub finish: Option<String>,
    /// The stream came to its proper end.
    pub is_ended: bool,
    tool_calls: Vec<ToolCall>,
    usage: Usage,
    error: Option<String>,
    /// Some event had the dialect's shape.
    is_understood: bool,
    /// What the server said of itself, by the path of the setting.
    observed: Vec<(&'static str, Value)>,
}

struct ToolCall {
    name: String,
    /// JSON text, which a stream sends in pieces.
    arguments: String,
}

impl Dialect {
    /// Fills in what came back.
    pub fn read_answer(&self, call: &Call, response: &mut Response) {
        let is_stream = call.response_headers.get("content-type").is_some_and(|kind| is_stream_type(kind));
        let answer = self.read_events(&call.response.bytes(), is_stream);
        let failure = http_failure(call).or_else(|| answer.failure(call.ending, is_stream));
        if let Some(class) = failure {
            response.status = Status::Error;
            response.error_class = Some(class.into());
            response.error = answer.error.or_else(|| call.status.map(|status| format!("HTTP {status}")));
        } else {
            for (path, value) in answer.observed {
                response.observed.insert(path.into(), value.into());
            }
            // Azure's body names only the deployment's alias.
            if let Some(model) = call.response_headers.get("x-ms-served-model") {
                response.observed.insert("model.served".into(), model.as_str().into());
            }
        }
        if !answer.tool_calls.is_empty() {
            response.steps.push(Message {
                tool_calls: Some(answer.tool_calls.iter().map(ToolCall::to_json).collect()),
                finish: answer.finish.clone(),
                usage: turn_usage(answer.usage),
                ..Message::new("assistant", "")
            });
        }
        response.output = Some(answer.text).filter(|text| failure.is_none() || !text.is_empty());
        response.reasoning = Some(answer.reasoning).filter(|reasoning| !reasoning.is_empty());
        response.finish = answer.finish;
        response.usage = answer.usage;
        response.latency_ms = Some(call.latency_ms);
    }

    fn read_events(&self, body: &[u8], is_stream: bool) -> Answer {
        let mut answer = Answer::default();
        for place in payloads(body, is_stream) {
            let payload = &body[place];
            answer.is_ended |= payload == DONE;
            match json::value(payload) {
                // Without `alt=sse`, Gemini sends its events as one array.
                Ok(Value::Array(events)) => {
                    for event in &events {
                        self.add_event(event, &mut answer);
                    }
                }
                Ok(event) => self.add_event(&event, &mut answer),
                Err(_) => {}
            }
        }
        answer
    }

    fn add_event(&self, event: &Value, answer: &mut Answer) {
        let whole = unwrapped(event);
        if let Some(error) = error_in(event, whole) {
            answer.error = Some(json::text(error.get("message").unwrap_or(error)).into());
        }
        answer.observe("model.served", self.keys.iter().find_map(|keys| whole.get(keys.served_model)));
        answer.observe("runtime.fingerprint", whole.get("system_fingerprint"));
        answer.observe("model.host", whole.get("provider"));
        answer.usage = either(self.usage_in(whole), answer.usage);
        answer.is_understood |= (self.read_event)(event, answer);
    }

    fn usage_in(&self, whole: &Value) -> Usage {
        let counts = self.keys.iter().find_map(|keys| whole.get(keys.usage_member)).unwrap_or(whole);
        let mut usage = Usage::default();
        for keys in self.keys {
            usage = either(usage, (keys.read_usage)(counts));
        }
        if let Some(input) = &mut usage.input_tokens {
            for member in self.uncounted_input {
                *input = input.saturating_add(counts[member].as_u64().unwrap_or(0));
            }
        }
        usage
    }
}

/// Some streams wrap a whole answer in their first or last event.
pub(super) fn unwrapped(event: &Value) -> &Value {
    let wrapped = [&event["response"], &event["message"]];
    wrapped.into_iter().find(|inner| inner.get("model").is_some()).unwrap_or(event)
}

fn error_in<'a>(event: &'a Value, whole: &'a Value) -> Option<&'a Value> {
    match whole.get("error") {
        Some(Value::Null) => None,
        Some(error) => Some(error),
        None if event["type"] == "error" => Some(event),
        None => None,
    }
}

/// Each count from `first`, or else from `second`.
fn either(first: Usage, second: Usage) -> Usage {
    Usage {
        input_tokens: first.input_tokens.or(second.input_tokens),
        output_tokens: first.output_tokens.or(second.output_tokens),
        reasoning_tokens: first.reasoning_tokens.or(second.reasoning_tokens),
    }
}

/// The class of a failure that shows without reading the body.
fn http_failure(call: &Call) -> Option<&'static str> {
    match (call.ending, call.status.unwrap_or(0)) {
        (Ending::TimedOut, _) | (_, 408 | 504) => Some("timeout"),
        (Ending::Aborted, _) => Some("aborted"),
        (Ending::Cut, 0) => Some(UNREACHABLE),
        (_, 401 | 403) => Some("auth"),
        (_, 429) => Some("rate_limit"),
        (_, 300..=399) => Some("redirect"),
        (_, 400..=499) => Some("request"),
        (_, 500..) => Some("server"),
        _ => None,
    }
}

impl Answer {
    pub fn add_text(&mut self, text: &Value) {
        self.text.push_str(text.as_str().unwrap_or_default());
    }

    pub fn add_reasoning(&mut self, text: &Value) {
        self.reasoning.push_str(text.as_str().unwrap_or_default());
    }

    /// A name begins a call; arguments add to the last one.
    pub fn add_tool_call(&mut self, name: &Value, arguments: &Value) {
        if let Some(name) = filled(name) {
            self.tool_calls.push(ToolCall { name: name.into(), arguments: String::new() });
        }
        if let Some(last) = self.tool_calls.last_mut()
            && !arguments.is_null()
        {
            last.arguments.push_str(&json::text(arguments));
        }
    }

    pub fn set_finish(&mut self, reason: &Value) {
        if let Some(reason) = filled(reason) {
            self.finish = Some(reason.into());
        }
    }

    /// The first value that the server gives stands.
    fn observe(&mut self, path: &'static str, value: Option<&Value>) {
        if let Some(text) = value.and_then(filled)
            && text != ollama::CONSTANT_FINGERPRINT
            && self.observed.iter().all(|(known, _)| *known != path)
        {
            self.observed.push((path, text.into()));
        }
    }

    /// The class of a failure that only the body shows.
    fn failure(&self, ending: Ending, is_stream: bool) -> Option<&'static str> {
        if self.error.is_some() || self.finish.as_deref() == Some("error") {
            Some("provider")
        } else if ending == Ending::Cut || (is_stream && !self.is_ended) {
            Some("cut_stream")
        } else if !self.is_understood {
            Some("malformed")
        } else {
            None
        }
    }
}

impl ToolCall {
    fn to_json(&self) -> Value {
        let arguments = json::value(self.arguments.as_bytes()).unwrap_or_else(|_| self.arguments.as_str().into());
        json!({"name": self.name, "arguments": arguments})
    }
}

/// The string, unless it is empty or no string.
pub(super) fn filled(text: &Value) -> Option<&str> {
    text.as_str().filter(|text| !text.is_empty())
}

/// A call's token counts as a turn holds them, which is not at all if there are none.
pub fn turn_usage(usage: Usage) -> Option<Box<Usage>> {
    if usage == Usage::default() { None } else { Some(Box::new(usage)) }
}
