//! Removes secrets from the bodies of a call, even one that is spread over the events of a stream.

use crate::dialect::{is_streamed_text, is_tokens, payloads};
use crate::evidence::json;
use crate::privacy::{REDACTED, Scope, locate, scrub};
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

/// A shorter credential, such as `none`, would be removed all over the text.
const CREDENTIAL_BYTES_MIN: usize = 8;

/// The pieces of each text that a stream builds up, by where in an event they lie.
type Channels<'a> = BTreeMap<String, Vec<&'a mut String>>;

pub struct Redactor {
    /// The credentials that the request itself carried, which need look like nothing in particular.
    credentials: Vec<String>,
    pub has_redacted: bool,
}

impl Redactor {
    pub fn new(mut credentials: Vec<String>) -> Self {
        credentials.retain(|credential| credential.len() >= CREDENTIAL_BYTES_MIN);
        Self { credentials, has_redacted: false }
    }

    pub fn clean(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        self.has_redacted |= self.remove_secrets(&mut bytes);
        bytes
    }

    /// A secret may be spread over the events of a stream, or over the tokens in a list of log-probabilities.
    pub fn clean_answer(&mut self, mut body: Vec<u8>, is_stream: bool) -> Vec<u8> {
        let mut has_secret = !is_stream && self.remove_secrets(&mut body);
        if !is_stream && !has_secret {
            return body;
        }
        let places = payloads(&body, is_stream);
        let mut events: Vec<_> = places.iter().map(|place| json::value(&body[place.clone()]).ok()).collect();
        let mut channels = Channels::new();
        for event in events.iter_mut().flatten() {
            gather(event, &mut String::new(), &mut channels);
        }
        for pieces in channels.into_values() {
            has_secret |= self.clean_pieces(pieces);
        }
        if has_secret {
            self.has_redacted = true;
            // From the end, so that the earlier places stay where they are.
            for (place, event) in places.into_iter().zip(events).rev() {
                if let Some(mut event) = event {
                    drop_tokens(&mut event);
                    body.splice(place, json::to_vec(&event));
                }
            }
        }
        self.clean(body)
    }

    /// Returns whether there were any.
    fn remove_secrets(&self, bytes: &mut Vec<u8>) -> bool {
        let places = merged(self.credentials_in(bytes));
        let mut has_secret = !places.is_empty();
        for place in places.into_iter().rev() {
            bytes.splice(place, REDACTED.bytes());
        }
        if let Cow::Owned(clean) = scrub(bytes, Scope::Content) {
            *bytes = clean;
            has_secret = true;
        }
        has_secret
    }

    fn credentials_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for credential in &self.credentials {
            places.extend(memchr::memmem::find_iter(text, credential).map(|at| at..at + credential.len()));
        }
        places
    }

    /// Removes the secrets in the text that `pieces` make up. Returns whether there were any.
    fn clean_pieces(&self, pieces: Vec<&mut String>) -> bool {
        let joined: String = pieces.iter().map(|piece| piece.as_str()).collect();
        let secrets = merged([locate(joined.as_bytes()), self.credentials_in(joined.as_bytes())].concat());
        if secrets.is_empty() {
            return false;
        }
        let mut start = 0;
        for piece in pieces {
            let clean = without_secrets(piece, start, &secrets);
            start += piece.len();
            *piece = clean;
        }
        true
    }
}

/// `piece` begins at `start` in the text that has the `secrets`. A secret's mark goes in the piece where it begins.
fn without_secrets(piece: &str, start: usize, secrets: &[Range<usize>]) -> String {
    let mut clean = String::new();
    for (offset, character) in piece.char_indices() {
        let at = start + offset;
        match secrets.get(secrets.partition_point(|secret| secret.end <= at)) {
            Some(secret) if secret.start == at => clean.push_str(REDACTED),
            Some(secret) if secret.start < at => {}
            _ => clean.push(character),
        }
    }
    clean
}

/// In order, and not overlapping.
fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start < last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

/// Collects the strings under `value` that a stream adds to. `path` says where in its event `value` lies.
fn gather<'a>(value: &'a mut Value, path: &mut String, channels: &mut Channels<'a>) {
    match value {
        Value::String(text) if is_streamed_text(path.rsplit('/').next().unwrap_or_default()) => {
            channels.entry(path.clone()).or_default().push(text);
        }
        Value::Array(items) => {
            for item in items {
                gather(item, path, channels);
            }
        }
        Value::Object(members) => {
            let length = path.len();
            // Each choice or block is a text of its own.
            let index = members.get("index").and_then(Value::as_u64).unwrap_or(0).to_string();
            for (key, member) in members {
                path.extend([&index, "/", key]);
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
        Value::Array(items) => {
            for item in items {
                drop_tokens(item);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                if is_tokens(key) {
                    *member = Value::Null;
                } else {
                    drop_tokens(member);
                }
            }
        }
        _ => {}
    }
}
