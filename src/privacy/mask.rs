//! Masks the patterns and JSON fields that a policy names.

use super::echoes::{ECHO_BYTES_MIN, Echoes};
use super::spread::{joined_texts, merged, remove_spread};
use super::vocabulary::VOCABULARY;
use crate::dialect::payloads;
use crate::error::{Error, Result};
use crate::evidence::{MASKED, REDACTED, json};
use regex::Regex;
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::ops::Range;

/// Words of events that their schema does not list.
const ROLES_AND_ENDINGS: [&str; 7] = ["system", "user", "assistant", "tool", "stop", "length", "max_tokens"];

#[derive(Debug, Clone)]
pub struct Mask {
    patterns: Vec<Regex>,
    fields: Vec<String>,
}

/// The values of masked fields that a text may repeat.
#[derive(Clone, Copy)]
pub enum Repeats<'a> {
    Nothing,
    /// Those that had come by this time.
    Known(&'a Echoes, u64),
    /// They are not at hand, so any text may hold one.
    Unknown,
}

impl Mask {
    pub fn new(patterns: &[String], fields: &[String]) -> Result<Self> {
        let patterns = patterns.iter().map(|pattern| compile(pattern)).collect::<Result<_>>()?;
        Ok(Self { patterns, fields: fields.into() })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(text))
    }

    pub fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Masks a text that is no part of an event, such as a reason or a name. It is borrowed if nothing was masked.
    pub fn apply_to_str<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut masked = text.to_owned();
        if self.apply_to_text(&mut masked, Repeats::Nothing) { masked.into() } else { text.into() }
    }

    fn is_masked(&self, field: &str) -> bool {
        self.fields.iter().any(|masked| masked.eq_ignore_ascii_case(field))
    }

    /// The values of masked fields. A prompt that was built from such a field echoes it.
    pub fn field_values(&self, value: &Value) -> Vec<String> {
        let mut found = Vec::new();
        if self.has_fields() {
            self.gather(value, false, &mut found);
        }
        let is_mark = |text: &str| MASKED.contains(text) || REDACTED.contains(text);
        found.retain(|text| text.len() >= ECHO_BYTES_MIN && !is_mark(text) && !is_word_of_format(text));
        found
    }

    fn gather(&self, value: &Value, is_inside: bool, found: &mut Vec<String>) {
        match value {
            Value::Object(members) => {
                for (key, member) in members {
                    self.gather(member, is_inside || self.is_masked(key), found);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.gather(item, is_inside, found);
                }
            }
            Value::String(text) => {
                if is_inside {
                    found.push(text.clone());
                }
                let mut inner: Vec<_> = nested(text).into_iter().map(|(_, value)| value).collect();
                // A stream may spell out a tool's arguments a few letters at a time.
                for joined in joined_texts(&mut inner) {
                    inner.push(joined.into());
                }
                for value in &inner {
                    self.gather(value, is_inside, found);
                }
            }
            Value::Number(number) if is_inside => found.push(number.to_string()),
            _ => {}
        }
    }

    /// Masks `value` in place, and returns whether it changed. It leaves alone what lies at the `kept` paths, such as
    /// `scores/*/task`, and the names on the way there.
    pub fn apply(&self, value: &mut Value, kept: &[&str], repeats: Repeats) -> bool {
        if kept.contains(&"") {
            return false;
        }
        match value {
            Value::Array(items) => {
                let kept = paths_under(kept, "*");
                let mut changed = false;
                for item in items {
                    changed |= self.apply(item, &kept, repeats);
                }
                changed
            }
            Value::Object(members) => self.apply_to_members(members, kept, repeats),
            Value::String(text) => self.apply_to_text(text, repeats),
            _ => false,
        }
    }

    fn apply_to_members(&self, members: &mut Map<String, Value>, kept: &[&str], repeats: Repeats) -> bool {
        let mut changed = false;
        let mut renamed = Vec::new();
        for (key, member) in members.iter_mut() {
            let kept = paths_under(kept, key);
            if !kept.is_empty() || !self.is_masked(key) {
                changed |= self.apply(member, &kept, repeats);
            } else if !member.is_null() && *member != MASKED {
                *member = MASKED.into();
                changed = true;
            }
            if kept.is_empty()
                && let Some(name) = self.without_matches(key, repeats)
                && !is_word_of_format(key)
            {
                renamed.push((key.clone(), name));
            }
        }
        // Names that are masked alike are numbered, so that no member is lost.
        let mut number = 1;
        for (key, name) in renamed {
            let member = members.remove(&key).unwrap_or_default();
            let mut free = name.clone();
            while members.contains_key(&free) {
                number += 1;
                free = format!("{name} {number}");
            }
            members.insert(free, member);
            changed = true;
        }
        changed
    }

    /// Masks what a server's answer spreads over the events of a stream, and drops the tokens that spell it again.
    /// What lies in one piece is left to [`Self::apply`].
    pub fn apply_to_answer(&self, answer: &mut String, repeats: Repeats) -> bool {
        let is_stream = whole_json(answer).is_none();
        let has_match = self.apply_to_text(&mut answer.clone(), repeats);
        if !is_stream && !has_match {
            return false;
        }
        let mut body = answer.clone().into_bytes();
        let changed = remove_spread(&mut body, is_stream, has_match, MASKED, &|text| self.places_in(text, repeats));
        if changed {
            *answer = String::from_utf8_lossy(&body).into_owned();
        }
        changed
    }

    fn apply_to_text(&self, text: &mut String, repeats: Repeats) -> bool {
        // JSON inside a string escapes its own text, which would hide it from a pattern.
        let mut rewritten = Vec::new();
        for (place, mut inner) in nested(text) {
            if self.apply(&mut inner, &[], repeats) {
                rewritten.push((place, inner.to_string()));
            }
        }
        let mut changed = !rewritten.is_empty();
        if changed {
            *text = replaced(text, rewritten);
        }
        if let Some(masked) = self.without_matches(text, repeats) {
            *text = masked;
            changed = true;
        }
        changed
    }

    /// None if there are none.
    fn without_matches(&self, text: &str, repeats: Repeats) -> Option<String> {
        let places = self.places_in(text, repeats);
        if places.is_empty() {
            return None;
        }
        Some(replaced(text, places.into_iter().map(|place| (place, MASKED))))
    }

    /// All are found in the same text, so that masking one cannot break up another and leave a part of it.
    fn places_in(&self, text: &str, repeats: Repeats) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        match repeats {
            Repeats::Known(echoes, time) => places = echoes.places_in(text, time),
            Repeats::Unknown if text.len() >= ECHO_BYTES_MIN && text != MASKED && !is_word_of_format(text) => {
                places.push(0..text.len());
            }
            _ => {}
        }
        for pattern in &self.patterns {
            places.extend(pattern.find_iter(text).filter(|found| !found.is_empty()).map(|found| found.range()));
        }
        merged(places)
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    let regex = Regex::new(pattern).map_err(|error| Error::input(format!("a mask pattern is invalid: {error}")))?;
    if regex.is_match("") {
        return Err(Error::input(format!("the mask pattern `{pattern}` matches empty text")));
    }
    Ok(regex)
}

/// What is left of each path that starts at `name`.
fn paths_under<'a>(paths: &[&'a str], name: &str) -> Vec<&'a str> {
    let mut under = Vec::new();
    for path in paths {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        if first == name || first == "*" {
            under.push(rest);
        }
    }
    under
}

/// The places must be in order, and not overlap.
fn replaced(text: &str, replacements: impl IntoIterator<Item = (Range<usize>, impl AsRef<str>)>) -> String {
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for (place, replacement) in replacements {
        result.push_str(&text[copied..place.start]);
        result.push_str(replacement.as_ref());
        copied = place.end;
    }
    result + &text[copied..]
}

/// The object or array that a string spells out, or else those that its lines do, as in a stream.
fn nested(text: &str) -> Vec<(Range<usize>, Value)> {
    if let Some(value) = whole_json(text) {
        return vec![(0..text.len(), value)];
    }
    let mut found = Vec::new();
    if text.contains('{') {
        for place in payloads(text.as_bytes(), true) {
            if let Some(value) = whole_json(&text[place.clone()]) {
                found.push((place, value));
            }
        }
    }
    found
}

fn whole_json(text: &str) -> Option<Value> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    json::value(text.as_bytes()).ok()
}

/// Whether it is a key or a fixed value of events. Such a word tells nothing, and masking it would change their sense.
fn is_word_of_format(text: &str) -> bool {
    ROLES_AND_ENDINGS.contains(&text) || VOCABULARY.keys.contains(text) || VOCABULARY.constants.contains(text)
}
