//! Serves a run's answers again, failures included. A miss is an error; nothing here can reach a live server.

use super::capture::Capture;
use super::join::conversation_keys;
use super::server::{Reply, refusal, streamed, whole};
use super::{Captured, Dialect};
use crate::error::{Error, Result};
use crate::evidence::{
    Call, Detail, Digest, Ending, Event, Manifest, Response, Setting, SettingMap, Source, Status, json,
};
use bytes::Bytes;
use hyper::{HeaderMap, Request, StatusCode};
use serde_json::{Value, json};
use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, PoisonError};

pub struct Playback {
    recorded: Vec<Recorded>,
    /// The path at which the recorded server was addressed.
    pub path: String,
    state: Mutex<State>,
}

/// A call as it was recorded or, for a run with only a log, the trial that a call would have to ask for.
enum Recorded {
    Call(Box<Call>),
    Logged(Box<Response>, SettingMap),
}

#[derive(Default)]
struct State {
    /// Equal requests are separate trials, and are answered in turn.
    waiting: HashMap<Digest, VecDeque<usize>>,
    served: u64,
    misses: Vec<String>,
}

/// These change what is answered.
fn key_of(captured: &Captured) -> Digest {
    let headers = ["anthropic-version", "anthropic-beta", "openai-beta"]
        .map(|name| captured.call.request_headers.get(name).map_or("", String::as_str));
    Digest::of_parts([&captured.key.0[..]].into_iter().chain(headers.map(str::as_bytes)))
}

fn conversation_key(response: &Response) -> Digest {
    Digest::of(conversation_keys(response).pop().unwrap_or(0).to_be_bytes())
}

impl Playback {
    pub fn load(source: &dyn Source) -> Result<Self> {
        let (mut calls, mut responses, mut manifest) = (Vec::new(), Vec::new(), Manifest::default());
        source.stream(Detail::WithCalls, &mut |items| {
            for item in items {
                match item.event {
                    Event::Call(call) => calls.push(call),
                    Event::Response(response)
                        if calls.is_empty() && (response.prompt.is_some() || !response.messages.is_empty()) =>
                    {
                        responses.push(response)
                    }
                    Event::Manifest(more) => drop(manifest.merge(*more)),
                    _ => {}
                }
            }
            Ok(())
        })?;
        calls.sort_by_key(|call| call.started);
        let logged = responses
            .into_iter()
            .filter(|response| calls.is_empty() && response.continuations.is_empty())
            .map(|response| {
                let declared = manifest.declared(&response.task);
                let decoding = ["temperature", "top_p", "max_tokens"]
                    .iter()
                    .filter_map(|name| Some((format!("decoding.{name}"), declared.decoding.get(*name)?.clone())));
                Recorded::Logged(
                    response,
                    decoding.chain(declared.model.get("id").map(|id| ("model.id".into(), id.clone()))).collect(),
                )
            });
        let mut recorded: Vec<_> = logged.collect();
        recorded.extend(calls.into_iter().map(Recorded::Call));
        if recorded.is_empty() {
            return Err(Error::input(format!("{} has no call or generated answer that can be read", source.name()))
                .hint("`evl check` says whether its text is locked, erased or was never kept"));
        }
        let mut state = State::default();
        recorded.iter().enumerate().for_each(|(at, one)| state.waiting.entry(one.key()).or_default().push_back(at));
        let endpoint =
            manifest.settings.circumstances.get("endpoint").and_then(|url| reqwest::Url::parse(url.as_str()?).ok());
        Ok(Self {
            recorded,
            path: endpoint.map_or("/v1".into(), |url| url.path().trim_end_matches('/').into()),
            state: Mutex::new(state),
        })
    }

    pub fn variables(&self, origin: &str) -> Vec<(&'static str, String)> {
        super::upstream::variables(origin, &self.path)
    }

    /// How many requests were answered, and what was said to each that was not.
    pub fn outcome(&self) -> (u64, Vec<String>) {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (state.served, state.misses.clone())
    }

    pub fn answer(&self, request: Request<Bytes>) -> Option<Reply> {
        let (parts, body) = request.into_parts();
        let asked = Capture::new(
            parts.method.as_str(),
            parts.uri.path_and_query().map_or("/", |path| path.as_str()),
            parts.headers,
            body,
            0,
        )
        .finish(Ending::Complete);
        let key = match (&self.recorded[0], &asked.response) {
            (Recorded::Logged(..), Some(trial)) => conversation_key(trial),
            _ => key_of(&asked),
        };
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let waiting = state.waiting.get_mut(&key);
        let is_used_up = waiting.as_ref().is_some_and(|waiting| waiting.is_empty());
        // Asking what models there are is no trial, so it can be done again.
        let found = waiting.and_then(|waiting| {
            let at = *waiting.front().filter(|&&at| self.recorded[at].fits(&asked))?;
            (asked.response.is_some() || waiting.len() > 1).then(|| waiting.pop_front());
            Some(at)
        });
        let Some(at) = found else {
            let why = if is_used_up {
                "this request was recorded, but fewer times than it has now been made".into()
            } else {
                self.nearest(&asked)
            };
            let message = format!("evl playback has no answer for {} {}: {why}", asked.call.method, asked.call.path);
            state.misses.push(message.clone());
            return Some(refusal(StatusCode::NOT_FOUND, &message));
        };
        state.served += 1;
        self.recorded[at].reply(&asked)
    }

    fn nearest(&self, asked: &Captured) -> String {
        let ours = json::value(&asked.call.request.bytes()).unwrap_or_default();
        let bodies = self.recorded.iter().map(|recorded| (recorded, recorded.request()));
        let likeness = |theirs: &Value| {
            let member = |(key, value): (&String, &Value)| {
                let (a, b) = (value.to_string(), theirs[key].to_string());
                let common = |same: &mut dyn Iterator<Item = (u8, u8)>| same.take_while(|(a, b)| a == b).count();
                if a == b {
                    2 * a.len()
                } else {
                    common(&mut a.bytes().zip(b.bytes())) + common(&mut a.bytes().rev().zip(b.bytes().rev()))
                }
            };
            ours.as_object().into_iter().flatten().map(member).sum::<usize>()
        };
        let Some((recorded, theirs)) = bodies.max_by_key(|(_, theirs)| likeness(theirs)) else { return String::new() };
        let keys: std::collections::BTreeSet<_> =
            [&ours, &theirs].into_iter().filter_map(Value::as_object).flat_map(|body| body.keys()).collect();
        let differing: Vec<_> = keys
            .into_iter()
            .filter(|key| Digest::of_value(&ours[key]) != Digest::of_value(&theirs[key]))
            .map(String::as_str)
            .collect();
        let (path, theirs) =
            (if let Recorded::Call(call) = recorded { call.path.as_str() } else { "the log" }, theirs.to_string());
        let how = if differing.is_empty() { "its path or headers".into() } else { differing.join(", ") };
        format!(
            "the nearest recorded request ({path}) differs in {how}: {}",
            &theirs[..theirs.floor_char_boundary(2000)]
        )
    }
}

impl Recorded {
    fn key(&self) -> Digest {
        match self {
            Self::Logged(response, _) => conversation_key(response),
            Self::Call(call) => {
                let headers = call
                    .request_headers
                    .iter()
                    .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
                key_of(
                    &Capture::new(
                        &call.method,
                        &call.path,
                        headers.collect::<HeaderMap>(),
                        call.request.bytes().into_owned().into(),
                        0,
                    )
                    .finish(Ending::Complete),
                )
            }
        }
    }

    /// A logged answer holds only for the settings under which it was given.
    fn fits(&self, asked: &Captured) -> bool {
        let Self::Logged(_, settings) = self else { return true };
        let is_sent = |(path, value): (&String, &Setting)| {
            asked
                .response
                .as_ref()
                .and_then(|trial| trial.observed.get(path))
                .is_some_and(|sent| Setting::digest(sent) == Setting::digest(value))
        };
        matches!(Dialect::of(&asked.call.path), Some(Dialect::Chat | Dialect::Completions))
            && settings.iter().all(is_sent)
    }

    fn request(&self) -> Value {
        match self {
            Self::Call(call) => json::value(&call.request.bytes()).unwrap_or_default(),
            Self::Logged(response, settings) => {
                let name = |path: &str| path.strip_prefix("decoding.").unwrap_or("model").to_owned();
                let asked = response
                    .prompt
                    .as_ref()
                    .map_or(("messages".into(), json!(response.messages)), |prompt| ("prompt".into(), json!(prompt)));
                settings.iter().map(|(path, value)| (name(path), json!(value))).chain([asked]).collect()
            }
        }
    }

    /// None where the recorded attempt got no answer, so that this one gets none either.
    fn reply(&self, asked: &Captured) -> Option<Reply> {
        let call = match self {
            Self::Call(call) => call,
            Self::Logged(response, _) if response.status == Status::Error => {
                return Some(refusal(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    response.error.as_deref().unwrap_or("the recorded trial failed"),
                ));
            }
            Self::Logged(response, _) => &from_log(response, asked),
        };
        let body = Bytes::from(call.response.bytes().into_owned());
        let mut reply = Reply::new(if call.ending == Ending::Complete {
            whole(body)
        } else {
            streamed(futures_util::stream::iter([Some(body), None]))
        });
        *reply.status_mut() = StatusCode::from_u16(call.status?).ok()?;
        reply.headers_mut().extend(
            call.response_headers.iter().filter_map(|(name, value)| {
                Some((name.parse::<hyper::header::HeaderName>().ok()?, value.parse().ok()?))
            }),
        );
        Some(reply)
    }
}

/// An OpenAI-style answer around a logged output.
fn from_log(response: &Response, asked: &Captured) -> Call {
    let request = json::value(&asked.call.request.bytes()).unwrap_or_default();
    let (is_stream, tool_calls) =
        (request["stream"] == true, response.steps.first().and_then(|step| step.tool_calls.as_ref()));
    let mut choice = json!({"index": 0, "finish_reason": if response.is_truncated() { "length" } else { "stop" }});
    choice[if response.prompt.is_some() {
        "text"
    } else if is_stream {
        "delta"
    } else {
        "message"
    }] = if response.prompt.is_some() {
        json!(response.output)
    } else {
        json!({"role": "assistant", "content": response.output})
    };
    let (input, output) = (response.usage.input_tokens.unwrap_or(0), response.usage.output_tokens.unwrap_or(0));
    let answer = json!({
        "id": "playback", "object": if is_stream { "chat.completion.chunk" } else { "chat.completion" }, "created": 0, "choices": [choice],
        "model": response.observed.get("model.served").and_then(Setting::known).unwrap_or(&request["model"]),
        "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(output)},
    });
    let (status, kind, body) = match tool_calls {
        Some(_) => (404, "application/json", json!({"error": {"type": "evl", "message": "a trial with tool calls can be played back only if it was recorded"}}).to_string()),
        None if is_stream => (200, "text/event-stream", format!("data: {answer}\n\ndata: [DONE]\n\n")),
        None => (200, "application/json", answer.to_string()),
    };
    Call {
        status: Some(status),
        response_headers: [("content-type".into(), kind.into())].into(),
        response: body.into_bytes().into(),
        ..Call::default()
    }
}
