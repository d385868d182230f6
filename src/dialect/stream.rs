//! The framing of streamed answers: server-sent events, or one JSON value a line.

use super::{ALL, distinct};
use crate::evidence::json;
use regex::bytes::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// The payload with which OpenAI-style streams end.
pub(super) const DONE: &[u8] = b"[DONE]";
/// No more of a stream's end than this is searched for its last event.
const LAST_EVENT_BYTES_MAX: usize = 1 << 20;

pub fn is_stream_type(content_type: &str) -> bool {
    content_type.contains("event-stream") || content_type.contains("ndjson")
}

/// The places of the JSON payloads in a body: its data lines, its lines, or the whole.
pub fn payloads(body: &[u8], is_stream: bool) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    if !is_stream {
        places.push(0..body.len());
        return places;
    }
    let mut start = 0;
    for line in body.split(|&byte| byte == b'\n') {
        let payload = if line.starts_with(b"{") { Some(line) } else { line.strip_prefix(b"data:") };
        if let Some(payload) = payload {
            let end = start + line.trim_ascii_end().len();
            places.push(end - payload.trim_ascii().len()..end);
        }
        start += line.len() + 1;
    }
    places
}

/// Whether a client of any dialect that has these bytes may take the answer for finished.
pub fn holds_end_of_stream(bytes: &[u8]) -> bool {
    static END: LazyLock<Regex> = LazyLock::new(|| {
        let marks = distinct(ALL.iter().map(|dialect| dialect.end_mark));
        Regex::new(&format!("(?mR-u){}", marks.join("|"))).expect("the patterns are fixed")
    });
    END.is_match(bytes)
}

/// The mark of an end may come before the rest of its event, so only a whole last event counts.
pub fn ends_with_last_event(body: &[u8]) -> bool {
    let tail = &body[body.len().saturating_sub(LAST_EVENT_BYTES_MAX)..];
    let Some(place) = payloads(tail, true).pop() else { return false };
    let payload = &tail[place];
    let event = json::value(payload).unwrap_or_default();
    payload == DONE || ALL.iter().any(|dialect| (dialect.is_last_event)(&event))
}
