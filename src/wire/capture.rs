//! Turns what crossed the wire into a [`Call`] that is safe to store: known headers only, and no secret.

use super::redaction::Redactor;
use crate::dialect::{self, Dialect, is_stream_type};
use crate::evidence::{Call, Digest, Ending, Event, Item, Response, json};
use crate::privacy::{Scope, is_credential_name, scrub_str};
use bytes::Bytes;
use hyper::HeaderMap;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read;
use std::time::Instant;

/// The most of one request or response that is held.
pub const BODY_BYTES_MAX: usize = 128 << 20;

/// Headers that say who asked, what answered, or when to retry. These and the providers' behaviour headers are stored.
const KEPT_HEADERS: &[&str] = &[
    "content-type",
    "user-agent",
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
    started: Instant,
    /// In microseconds since 1970.
    started_at: u64,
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
        Self {
            method: method.into(),
            path: path.into(),
            request_headers,
            request,
            status: None,
            response_headers: HeaderMap::new(),
            response: Vec::new(),
            in_flight,
            started: Instant::now(),
            started_at: jiff::Timestamp::now().as_microsecond() as u64,
        }
    }

    /// Notes the status and the headers of an answer that has begun.
    pub fn begin_answer(&mut self, answer: &reqwest::Response) {
        self.status = Some(answer.status().as_u16());
        self.response_headers = answer.headers().clone();
    }

    pub fn is_stream(&self) -> bool {
        self.response_headers.get("content-type").and_then(|kind| kind.to_str().ok()).is_some_and(is_stream_type)
    }

    pub fn finish(self, ending: Ending) -> Captured {
        let latency_ms = (self.started.elapsed().as_secs_f64() * 1e6).round() / 1e3;
        let (path, mut credentials) = without_credentials(&self.path);
        credentials.extend(credentials_in(&self.request_headers));
        let mut redactor = Redactor::new(credentials);
        let is_stream = self.is_stream();
        let request = redactor.clean(decoded(&self.request_headers, self.request.into()));
        let response = redactor.clean_answer(decoded(&self.response_headers, self.response), is_stream);
        let body = json::value(&request).ok();
        let body_digest = body.as_ref().map_or_else(|| Digest::of(&request), Digest::of_value);
        let key = Digest::of_parts([self.method.as_bytes(), path.as_bytes(), &body_digest.0]);
        let call = Call {
            id: hex::encode(rand::random::<[u8; 8]>()),
            started: self.started_at,
            in_flight: self.in_flight,
            request_headers: kept_headers(&self.request_headers, &mut redactor),
            response_headers: kept_headers(&self.response_headers, &mut redactor),
            method: self.method,
            request: request.into(),
            status: self.status,
            response: response.into(),
            path,
            ending,
            latency_ms,
        };
        let response = trial(&call, &body.unwrap_or_default());
        Captured { call, response, key, redacted: redactor.has_redacted }
    }
}

impl Captured {
    pub fn into_call(self) -> Item {
        item(Event::Call(Box::new(self.call)), self.redacted)
    }
}

/// An event, marked if a secret was removed from it.
pub fn item(event: Event, redacted: bool) -> Item {
    Item { redacted, ..event.into() }
}

/// None if the call asked no model anything.
fn trial(call: &Call, body: &Value) -> Option<Response> {
    if call.method != "POST" {
        return None;
    }
    let dialect = Dialect::of(&call.path)?;
    let mut response = Response { trial: 1, calls: vec![call.id.clone()], ..Response::default() };
    dialect.read_request(&call.path, body, &mut response);
    dialect.read_answer(call, &mut response);
    let mut cache_states = ["x-cache", "helicone-cache"].iter().filter_map(|name| call.response_headers.get(*name));
    response.cached = cache_states.any(|state| state.to_lowercase().starts_with("hit"));
    Some(response)
}

fn kept_headers(headers: &HeaderMap, redactor: &mut Redactor) -> BTreeMap<String, String> {
    let mut kept = BTreeMap::new();
    for (name, value) in headers {
        let name = name.as_str();
        if KEPT_HEADERS.contains(&name) || dialect::behaviour_headers().any(|known| known == name) {
            kept.insert(name.into(), String::from_utf8_lossy(&redactor.clean(value.as_bytes().into())).into());
        }
    }
    kept
}

/// The values of the credential headers, without a scheme such as `Bearer`.
fn credentials_in(headers: &HeaderMap) -> Vec<String> {
    let mut credentials = Vec::new();
    for (name, value) in headers {
        if is_credential_name(name.as_str().as_bytes(), Scope::Settings)
            && let Ok(value) = value.to_str()
        {
            credentials.push(value.rsplit_once(' ').map_or(value, |(_, credential)| credential).into());
        }
    }
    credentials
}

/// The path without credential parameters, and their values. The rest of the query stays byte for byte.
fn without_credentials(path: &str) -> (String, Vec<String>) {
    let Some((path, query)) = path.split_once('?') else { return (scrub_str(path), Vec::new()) };
    let mut credentials = Vec::new();
    let mut kept = Vec::new();
    for pair in query.split('&') {
        match pair.split_once('=') {
            Some((name, value)) if is_credential_parameter(name) => credentials.push(value.into()),
            _ => kept.push(pair),
        }
    }
    let path = if kept.is_empty() { path.into() } else { format!("{path}?{}", kept.join("&")) };
    (scrub_str(&path), credentials)
}

fn is_credential_parameter(name: &str) -> bool {
    ["key", "sig", "code"].contains(&name) || is_credential_name(name.as_bytes(), Scope::Settings)
}

/// A compressed body would hide its secrets. Plain ones are asked for, so this is for servers that do not listen.
fn decoded(headers: &HeaderMap, body: Vec<u8>) -> Vec<u8> {
    match headers.get("content-encoding").map(|encoding| encoding.as_bytes()) {
        None | Some(b"identity") => body,
        Some(b"gzip") => {
            let mut plain = Vec::new();
            // Of a body that was cut, the part that came is kept.
            flate2::read::MultiGzDecoder::new(&body[..]).take(BODY_BYTES_MAX as u64).read_to_end(&mut plain).ok();
            plain
        }
        Some(_) => b"[not kept: the body was in an encoding that could not be searched for secrets]".into(),
    }
}
