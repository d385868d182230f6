//! One answer that playback can give: which request it belongs to, and the reply that it makes.

use super::Captured;
use super::call_log::conversation_keys;
use super::capture::Capture;
use super::server::{Reply, as_it_ended, refusal};
use crate::dialect::{self, Dialect};
use crate::evidence::{Call, Digest, Ending, Manifest, Message, Response, Setting, SettingMap, Status, json};
use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The decoding settings that a request must share with a logged trial, where the log declares them.
const MUST_MATCH: [&str; 3] = ["temperature", "top_p", "max_tokens"];

pub enum Recorded {
    Call(Box<Call>),
    /// For a run with only a log: the trial that a call would have to ask for, and under which settings.
    Logged {
        response: Box<Response>,
        settings: SettingMap,
    },
}

/// The same for two calls that must get the same answer.
pub fn call_key(captured: &Captured) -> Digest {
    let mut parts = vec![&captured.key.0[..]];
    for name in dialect::behaviour_headers() {
        parts.push(captured.call.request_headers.get(name).map_or(&[], String::as_bytes));
    }
    Digest::of_parts(parts)
}

pub fn conversation_key(response: &Response) -> Digest {
    Digest::of(conversation_keys(response).pop().unwrap_or(0).to_be_bytes())
}

impl Recorded {
    pub fn logged(response: Box<Response>, manifest: &Manifest) -> Self {
        let mut declared = manifest.declared(&response.task);
        let mut settings = SettingMap::new();
        for name in MUST_MATCH {
            if let Some(value) = declared.decoding.remove(name) {
                settings.insert(format!("decoding.{name}"), value);
            }
        }
        if let Some(model) = declared.model.remove("id") {
            settings.insert("model.id".into(), model);
        }
        Self::Logged { response, settings }
    }

    pub fn key(&self) -> Digest {
        match self {
            Self::Logged { response, .. } => conversation_key(response),
            Self::Call(call) => {
                let headers = header_map(&call.request_headers);
                let body = call.request.bytes().into_owned().into();
                call_key(&Capture::new(&call.method, &call.path, headers, body, 0).finish(Ending::Complete))
            }
        }
    }

    /// A logged answer holds only for the settings under which it was given, and is built only in OpenAI's shape.
    pub fn fits(&self, asked: &Captured) -> bool {
        let Self::Logged { settings, .. } = self else { return true };
        let Some(trial) = &asked.response else { return false };
        let dialect = Dialect::of(&asked.call.path);
        let is_sent = |(path, value): (&String, &Setting)| {
            trial.observed.get(path).is_some_and(|sent| sent.digest() == value.digest())
        };
        (dialect == Some(&dialect::CHAT) || dialect == Some(&dialect::COMPLETIONS)) && settings.iter().all(is_sent)
    }

    /// The body of the request that it answers.
    pub fn request(&self) -> Value {
        match self {
            Self::Call(call) => json::value(&call.request.bytes()).unwrap_or_default(),
            Self::Logged { response, settings } => {
                let mut body = match &response.prompt {
                    Some(prompt) => json!({"prompt": prompt}),
                    None => json!({"messages": Vec::from_iter(response.messages.iter().map(Message::as_sent))}),
                };
                for (path, value) in settings {
                    body[path.strip_prefix("decoding.").unwrap_or("model")] = json!(value);
                }
                body
            }
        }
    }

    /// None where the recorded attempt got no answer, so that this one gets none either.
    pub fn reply(&self, asked: &Captured) -> Option<Reply> {
        match self {
            Self::Call(call) => {
                let body = Bytes::from(call.response.bytes().into_owned());
                let mut reply = Reply::new(as_it_ended(body, call.ending));
                *reply.status_mut() = StatusCode::from_u16(call.status?).ok()?;
                *reply.headers_mut() = header_map(&call.response_headers);
                Some(reply)
            }
            Self::Logged { response, .. } => Some(reply_from_log(response, asked)),
        }
    }
}

/// Those of the headers that HTTP can carry.
fn header_map(headers: &BTreeMap<String, String>) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        if let Ok(name) = name.parse::<HeaderName>()
            && let Ok(value) = value.parse()
        {
            map.append(name, value);
        }
    }
    map
}

fn reply_from_log(response: &Response, asked: &Captured) -> Reply {
    if response.status == Status::Error {
        let message = response.error.as_deref().unwrap_or("the recorded trial failed");
        return refusal(StatusCode::INTERNAL_SERVER_ERROR, message);
    }
    if response.steps.first().is_some_and(|step| step.tool_calls.is_some()) {
        return refusal(StatusCode::NOT_FOUND, "a trial with tool calls can be played back only if it was recorded");
    }
    let request = json::value(&asked.call.request.bytes()).unwrap_or_default();
    let is_stream = request["stream"] == true;
    let answer = completion(response, &request, is_stream);
    let body = if is_stream { format!("data: {answer}\n\ndata: [DONE]\n\n") } else { answer.to_string() };
    let kind = if is_stream { "text/event-stream" } else { "application/json" };
    let mut reply = Reply::new(as_it_ended(body.into(), Ending::Complete));
    reply.headers_mut().insert("content-type", HeaderValue::from_static(kind));
    reply
}

/// An OpenAI-style answer around a logged output.
fn completion(response: &Response, request: &Value, is_stream: bool) -> Value {
    let mut choice = json!({"index": 0, "finish_reason": if response.is_truncated() { "length" } else { "stop" }});
    if response.prompt.is_some() {
        choice["text"] = json!(response.output);
    } else {
        let member = if is_stream { "delta" } else { "message" };
        choice[member] = json!({"role": "assistant", "content": response.output});
    }
    let input = response.usage.input_tokens.unwrap_or(0);
    let output = response.usage.output_tokens.unwrap_or(0);
    json!({
        "id": "playback",
        "object": if is_stream { "chat.completion.chunk" } else { "chat.completion" },
        "created": 0,
        "choices": [choice],
        "model": response.observed.get("model.served").and_then(Setting::known).unwrap_or(&request["model"]),
        "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(output)},
    })
}
