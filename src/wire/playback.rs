//! Serves a run's answers again, failures included. A miss is an error; nothing here can reach a live server.

use super::capture::Capture;
use super::recorded::{Recorded, call_key, conversation_key};
use super::server::{Reply, refusal};
use super::{Captured, Variables};
use crate::error::{Error, Result};
use crate::evidence::{Detail, Digest, Ending, Event, Manifest, Response, Source, json};
use bytes::Bytes;
use hyper::{Request, StatusCode};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// No more of the nearest request than this is quoted in a miss.
const QUOTED_BYTES_MAX: usize = 2000;

pub struct Playback {
    /// At least one, and all of one kind.
    recorded: Vec<Recorded>,
    /// The path at which the recorded server was addressed.
    pub path: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Equal requests are separate trials, and are answered in turn.
    waiting: HashMap<Digest, VecDeque<usize>>,
    served: u64,
    misses: Vec<String>,
}

enum Miss {
    NeverRecorded,
    UsedUp,
}

impl Playback {
    pub fn load(source: &dyn Source) -> Result<Self> {
        let mut calls = Vec::new();
        let mut responses = Vec::new();
        let mut manifest = Manifest::default();
        source.stream(Detail::WithCalls, &mut |items| {
            for item in items {
                match item.event {
                    Event::Call(call) => calls.push(call),
                    Event::Response(response) if calls.is_empty() && is_generation(&response) => {
                        responses.push(response);
                    }
                    Event::Manifest(more) => {
                        manifest.merge(*more);
                    }
                    _ => {}
                }
            }
            Ok(())
        })?;
        calls.sort_by_key(|call| call.started);
        let recorded: Vec<_> = if calls.is_empty() {
            responses.into_iter().map(|response| Recorded::logged(response, &manifest)).collect()
        } else {
            calls.into_iter().map(Recorded::Call).collect()
        };
        if recorded.is_empty() {
            return Err(Error::input(format!("{} has no call or generated answer that can be read", source.name()))
                .hint("`evl check` says whether its text is locked, erased or was never kept"));
        }
        let mut state = State::default();
        for (at, one) in recorded.iter().enumerate() {
            state.waiting.entry(one.key()).or_default().push_back(at);
        }
        let path = endpoint_path(&manifest).unwrap_or("/v1".into());
        Ok(Self { recorded, path, state: Mutex::new(state) })
    }

    pub fn variables(&self, origin: &str) -> Variables {
        super::upstream::variables(crate::dialect::providers(), origin, &self.path)
    }

    /// How many requests were answered.
    pub fn served(&self) -> u64 {
        self.state().served
    }

    /// What was said to each request that was not.
    pub fn misses(&self) -> Vec<String> {
        self.state().misses.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn answer(&self, request: Request<Bytes>) -> Option<Reply> {
        let (parts, body) = request.into_parts();
        let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
        let asked = Capture::new(parts.method.as_str(), path, parts.headers, body, 0).finish(Ending::Complete);
        let why = match self.take_next(&asked) {
            Ok(recorded) => return recorded.reply(&asked),
            Err(Miss::UsedUp) => "this request was recorded, but fewer times than it has now been made".into(),
            Err(Miss::NeverRecorded) => self.describe_nearest(&asked),
        };
        let message = format!("evl playback has no answer for {} {}: {why}", asked.call.method, asked.call.path);
        let reply = refusal(StatusCode::NOT_FOUND, &message);
        self.state().misses.push(message);
        Some(reply)
    }

    fn take_next(&self, asked: &Captured) -> Result<&Recorded, Miss> {
        let key = match (&self.recorded[0], &asked.response) {
            (Recorded::Logged { .. }, Some(trial)) => conversation_key(trial),
            _ => call_key(asked),
        };
        let mut state = self.state();
        let waiting = state.waiting.get_mut(&key).ok_or(Miss::NeverRecorded)?;
        let recorded = &self.recorded[*waiting.front().ok_or(Miss::UsedUp)?];
        if !recorded.fits(asked) {
            return Err(Miss::NeverRecorded);
        }
        // Asking what models there are is no trial, so it can be done again.
        if asked.response.is_some() || waiting.len() > 1 {
            waiting.pop_front();
        }
        state.served += 1;
        Ok(recorded)
    }

    fn describe_nearest(&self, asked: &Captured) -> String {
        let ours = json::value(&asked.call.request.bytes()).unwrap_or_default();
        let requests = self.recorded.iter().map(|recorded| (recorded, recorded.request()));
        let Some((nearest, theirs)) = requests.max_by_key(|(_, theirs)| likeness(&ours, theirs)) else {
            return String::new();
        };
        let place = match nearest {
            Recorded::Call(call) => &call.path,
            Recorded::Logged { .. } => "the log",
        };
        let differing = differing_members(&ours, &theirs);
        let how = if differing.is_empty() { "its path or headers".into() } else { differing.join(", ") };
        let text = theirs.to_string();
        let quoted = &text[..text.floor_char_boundary(QUOTED_BYTES_MAX)];
        format!("the nearest recorded request ({place}) differs in {how}: {quoted}")
    }
}

fn is_generation(response: &Response) -> bool {
    (response.prompt.is_some() || !response.messages.is_empty()) && response.continuations.is_empty()
}

fn endpoint_path(manifest: &Manifest) -> Option<String> {
    let endpoint = manifest.settings.circumstances.get("endpoint")?.as_str()?;
    Some(reqwest::Url::parse(endpoint).ok()?.path().trim_end_matches('/').into())
}

/// How many bytes the members of two requests have in common at their starts and at their ends.
fn likeness(ours: &Value, theirs: &Value) -> usize {
    let mut common = 0;
    for (key, value) in ours.as_object().into_iter().flatten() {
        let ours = value.to_string();
        let theirs = theirs[key].to_string();
        common += ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count();
        common += ours.bytes().rev().zip(theirs.bytes().rev()).take_while(|(a, b)| a == b).count();
    }
    common
}

fn differing_members<'a>(ours: &'a Value, theirs: &'a Value) -> Vec<&'a str> {
    let bodies = [ours, theirs].into_iter().filter_map(Value::as_object);
    let keys: BTreeSet<_> = bodies.flat_map(|body| body.keys()).map(String::as_str).collect();
    keys.into_iter().filter(|key| Digest::of_value(&ours[key]) != Digest::of_value(&theirs[key])).collect()
}
