//! Removes text that a server's answer spreads over the events of a stream, or over a list of tokens.

use crate::dialect::{is_streamed_text, is_tokens, payloads};
use crate::evidence::json;
use serde_json::Value;
use std::collections::BTreeMap;
use std::ops::Range;

/// The pieces of each text that a stream builds up, by where in an event they lie.
type Channels<'a> = BTreeMap<String, Vec<&'a mut String>>;

/// Gives the places of what must go from a text, in order and not overlapping.
type Find<'a> = dyn Fn(&str) -> Vec<Range<usize>> + 'a;

/// Puts `mark` in place of what `find` finds in the texts that an answer builds up. If it finds any, or the answer is
/// already known to have had a secret, the answer's tokens go too. Returns whether they did.
pub fn remove_spread(body: &mut Vec<u8>, is_stream: bool, mut has_secret: bool, mark: &str, find: &Find) -> bool {
    let places = payloads(body, is_stream);
    let mut events: Vec<_> = places.iter().map(|place| json::value(&body[place.clone()]).ok()).collect();
    for pieces in channels(events.iter_mut().flatten()).into_values() {
        has_secret |= clean_pieces(pieces, mark, find);
    }
    if !has_secret {
        return false;
    }
    let mut clean = Vec::with_capacity(body.len());
    let mut copied = 0;
    for (place, event) in places.into_iter().zip(events) {
        if let Some(mut event) = event {
            drop_tokens(&mut event);
            clean.extend_from_slice(&body[copied..place.start]);
            clean.extend(json::to_vec(&event));
            copied = place.end;
        }
    }
    clean.extend_from_slice(&body[copied..]);
    *body = clean;
    true
}

/// The texts that these events build up from several pieces.
pub fn joined_texts(events: &mut [Value]) -> Vec<String> {
    if events.len() < 2 {
        return Vec::new();
    }
    channels(events.iter_mut()).values().filter(|pieces| pieces.len() > 1).map(|pieces| joined(pieces)).collect()
}

fn channels<'a>(events: impl Iterator<Item = &'a mut Value>) -> Channels<'a> {
    let mut channels = Channels::new();
    for event in events {
        gather(event, &mut String::new(), &mut channels);
    }
    channels
}

fn joined(pieces: &[&mut String]) -> String {
    pieces.iter().map(|piece| piece.as_str()).collect()
}

/// Removes the secrets in the text that `pieces` make up. Returns whether there were any.
fn clean_pieces(pieces: Vec<&mut String>, mark: &str, find: &Find) -> bool {
    let secrets = find(&joined(&pieces));
    if secrets.is_empty() {
        return false;
    }
    let mut start = 0;
    for piece in pieces {
        let clean = without_secrets(piece, start, &secrets, mark);
        start += piece.len();
        *piece = clean;
    }
    true
}

/// `piece` begins at `start` in the text that has the `secrets`. A secret's mark goes in the piece where it begins.
fn without_secrets(piece: &str, start: usize, secrets: &[Range<usize>], mark: &str) -> String {
    let mut clean = String::new();
    for (offset, character) in piece.char_indices() {
        let at = start + offset;
        match secrets.get(secrets.partition_point(|secret| secret.end <= at)) {
            Some(secret) if secret.start == at => clean.push_str(mark),
            Some(secret) if secret.start < at => {}
            _ => clean.push(character),
        }
    }
    clean
}

/// In order, and not overlapping.
pub fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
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
