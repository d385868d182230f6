//! Turns what crossed the wire into a [`Call`] that is safe to store: known headers only, and no secret.

use super::Dialect;
use super::answer::{is_stream_type, payloads};
use crate::evidence::{Call, Digest, Ending, Event, Item, Response, json};
use crate::privacy::{REDACTED, Scope, is_credential_name, locate, scrub};
use bytes::Bytes;
use hyper::HeaderMap;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::time::Instant;

/// The most of one request or response that is held.
pub const BODY_BYTES_MAX: usize = 128 << 20;

/// Headers that say what was asked, what answered, or when to retry. All others are forwarded and not stored.
const KEPT_HEADERS: [&str; 24] = [
    "content-type",
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "x-stainless-retry-count",
    "x-irid",
    "server",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "x-request-id",
    "request-id",
    "apim-request-id",
    "openai-model",
    "openai-version",
    "x-ms-served-model",
    "x-ms-region",
    "x-ms-deployment-name",
    "x-ms-spillover-from-deployment",
    "x-generation-id",
    "x-cache",
    "helicone-cache",
    "x-goog-api-client",
];

/// An exchange under way.
pub struct Capture {
    pub method: String,
    pub path: String,
    pub request_headers: HeaderMap,
    pub request: Bytes,
    pub status: Option<u16>,
    pub response_headers: HeaderMap,
    pub response: Vec<u8>,
    in_flight: u32,
    started: (Instant, u64),
}

/// A finished exchange, and the trial that it amounts to if it asked a model anything.
pub struct Captured {
    pub call: Call,
    pub response: Option<Response>,
    /// The same for two requests that mean the same.
    pub key: Digest,
    pub redacted: bool,
}

impl Capture {
    pub fn new(method: &str, path: &str, request_headers: HeaderMap, request: Bytes, in_flight: u32) -> Self {
        let started = (Instant::now(), jiff::Timestamp::now().as_microsecond() as u64);
        Self {
            method: method.into(),
            path: path.into(),
            request_headers,
            request,
            status: None,
            response_headers: HeaderMap::new(),
            response: Vec::new(),
            in_flight,
            started,
        }
    }

    pub fn finish(self, ending: Ending) -> Captured {
        let latency_ms = (self.started.0.elapsed().as_secs_f64() * 1e6).round() / 1e3;
        let (path, mut known) = without_credentials(&self.path);
        let credentials = self
            .request_headers
            .iter()
            .filter(|(name, _)| is_credential_name(name.as_str().as_bytes(), Scope::Settings));
        known.extend(credentials.filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next().map(Into::into)));
        // A short one, such as `none`, would be removed all over the text.
        known.retain(|credential| credential.len() >= 8);
        let mut cleaner = Cleaner { known, redacted: false };
        let is_stream =
            self.response_headers.get("content-type").and_then(|kind| kind.to_str().ok()).is_some_and(is_stream_type);
        let request = cleaner.clean(decoded(&self.request_headers, self.request.into()));
        let response = cleaner.clean_answer(decoded(&self.response_headers, self.response), is_stream);
        let body = json::value(&request).ok();
        let key = Digest::of_parts([
            self.method.as_bytes(),
            path.as_bytes(),
            &body.as_ref().map_or_else(|| Digest::of(&request), Digest::of_value).0,
        ]);
        let call = Call {
            id: hex::encode(rand::random::<[u8; 8]>()),
            started: self.started.1,
            in_flight: self.in_flight,
            request_headers: cleaner.headers(&self.request_headers),
            response_headers: cleaner.headers(&self.response_headers),
            method: self.method,
            request: request.into(),
            status: self.status,
            response: response.into(),
            path,
            ending,
            latency_ms,
        };
        let response = Dialect::of(&call.path).filter(|_| call.method == "POST").map(|dialect| {
            let mut response = Response { trial: 1, calls: vec![call.id.clone()], ..Response::default() };
            dialect.read_request(&call.path, &body.unwrap_or_default(), &mut response);
            dialect.read_answer(&call, &mut response);
            response.cached = ["x-cache", "helicone-cache"].iter().any(|name| {
                call.response_headers.get(*name).is_some_and(|value| value.to_lowercase().starts_with("hit"))
            });
            response
        });
        Captured { call, response, key, redacted: cleaner.redacted }
    }
}

impl Captured {
    pub fn item(&self, event: Event) -> Item {
        Item { redacted: self.redacted, ..event.into() }
    }

    pub fn into_call(self) -> Item {
        Item { redacted: self.redacted, ..Event::Call(Box::new(self.call)).into() }
    }
}

/// The path without credential parameters, and their values.
fn without_credentials(path: &str) -> (String, Vec<String>) {
    let Some((path, query)) = path.split_once('?') else { return (crate::privacy::scrub_str(path), Vec::new()) };
    let is_credential = |pair: &&str| {
        pair.split_once('=').is_some_and(|(name, _)| {
            ["key", "sig", "code"].contains(&name) || is_credential_name(name.as_bytes(), Scope::Settings)
        })
    };
    let (credentials, kept): (Vec<_>, Vec<_>) = query.split('&').partition(is_credential);
    let path = if kept.is_empty() { path.into() } else { format!("{path}?{}", kept.join("&")) };
    (
        crate::privacy::scrub_str(&path),
        credentials.iter().filter_map(|pair| Some(pair.split_once('=')?.1.into())).collect(),
    )
}

/// A compressed body would hide its secrets. Plain ones are asked for, so this is for servers that do not listen.
fn decoded(headers: &HeaderMap, body: Vec<u8>) -> Vec<u8> {
    let mut plain = Vec::new();
    match headers.get("content-encoding").map(|encoding| encoding.as_bytes()) {
        None | Some(b"identity") => return body,
        Some(b"gzip") => {
            _ = flate2::read::MultiGzDecoder::new(&body[..]).take(BODY_BYTES_MAX as u64).read_to_end(&mut plain)
        }
        Some(_) => plain.extend(b"[not kept: the body was in an encoding that could not be searched for secrets]"),
    }
    plain
}

struct Cleaner {
    /// The credentials that the request itself carried, which need look like nothing in particular.
    known: Vec<String>,
    redacted: bool,
}

impl Cleaner {
    fn headers(&mut self, headers: &HeaderMap) -> BTreeMap<String, String> {
        let kept = headers.iter().filter(|(name, _)| KEPT_HEADERS.contains(&name.as_str()));
        kept.map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(&self.clean(value.as_bytes().into())).into())
        })
        .collect()
    }

    fn clean(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let mut before = self.known_in(&bytes);
        self.redacted |= !before.is_empty();
        while let Some(secret) = before.pop() {
            bytes.splice(secret, REDACTED.bytes());
        }
        let std::borrow::Cow::Owned(clean) = scrub(&bytes, Scope::Content) else { return bytes };
        self.redacted = true;
        clean
    }

    /// In order, and not overlapping.
    fn known_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let places =
            self.known.iter().flat_map(|known| memchr::memmem::find_iter(text, known).map(|at| at..at + known.len()));
        merged(places.collect())
    }

    /// A secret may be spread over the events of a stream, or over the tokens in a list of log-probabilities.
    fn clean_answer(&mut self, body: Vec<u8>, is_stream: bool) -> Vec<u8> {
        let was_redacted = std::mem::take(&mut self.redacted);
        let mut body = if is_stream { body } else { self.clean(body) };
        if is_stream || self.redacted {
            let places = payloads(&body, is_stream);
            let mut events: Vec<_> = places.iter().map(|place| json::value(&body[place.clone()]).ok()).collect();
            let mut channels = BTreeMap::new();
            events.iter_mut().flatten().for_each(|event| gather(event, &mut String::new(), &mut channels));
            self.redacted |= channels.into_values().fold(false, |found, pieces| self.clean_pieces(pieces) | found);
            for (place, event) in places.into_iter().zip(events).rev().filter(|_| self.redacted) {
                if let Some(mut event) = event {
                    drop_tokens(&mut event);
                    body.splice(place, json::to_vec(&event));
                }
            }
            body = self.clean(body);
        }
        self.redacted |= was_redacted;
        body
    }

    /// Removes the secrets in the text that `pieces` make up. Returns whether there were any.
    fn clean_pieces(&self, mut pieces: Vec<&mut String>) -> bool {
        let joined: String = pieces.iter().map(|piece| piece.as_str()).collect();
        let secrets = merged([locate(joined.as_bytes()), self.known_in(joined.as_bytes())].concat());
        let mut start = 0;
        for piece in pieces.iter_mut().filter(|_| !secrets.is_empty()) {
            let mut clean = String::new();
            for (at, c) in piece.char_indices().map(|(at, c)| (start + at, c)) {
                match secrets
                    .get(secrets.partition_point(|secret| secret.end <= at))
                    .filter(|secret| secret.start <= at)
                {
                    Some(secret) => clean.push_str(if secret.start == at { REDACTED } else { "" }),
                    None => clean.push(c),
                }
            }
            start += std::mem::replace(*piece, clean).len();
        }
        !secrets.is_empty()
    }
}

fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| (next.start < last.end).then(|| last.end = last.end.max(next.end)).is_some());
    ranges
}

/// Collects the strings that a stream adds to piece by piece, by where in an event they lie.
fn gather<'a>(value: &'a mut Value, path: &mut String, channels: &mut BTreeMap<String, Vec<&'a mut String>>) {
    const GROWING: [&str; 9] = [
        "content",
        "text",
        "delta",
        "response",
        "arguments",
        "partial_json",
        "thinking",
        "reasoning",
        "reasoning_content",
    ];
    let length = path.len();
    match value {
        Value::String(text) if GROWING.contains(&path.rsplit('/').next().unwrap_or_default()) => {
            channels.entry(path.clone()).or_default().push(text)
        }
        Value::Array(items) => items.iter_mut().for_each(|item| gather(item, path, channels)),
        Value::Object(members) => {
            let choice = members.get("index").and_then(Value::as_u64).unwrap_or(0);
            for (key, member) in members {
                *path += &format!("{choice}/{key}");
                gather(member, path, channels);
                path.truncate(length);
            }
        }
        _ => {}
    }
}

/// Tokens and their ids spell out the same text again.
fn drop_tokens(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_tokens),
        Value::Object(members) => members.iter_mut().for_each(|(key, member)| match key.as_str() {
            "logprobs" | "logprobsResult" | "prompt_logprobs" | "token_ids" | "prompt_token_ids" | "tokens"
            | "context" => *member = Value::Null,
            _ => drop_tokens(member),
        }),
        _ => {}
    }
}
