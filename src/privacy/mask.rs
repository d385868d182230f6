//! Masks the patterns and JSON fields that a policy names.

use crate::error::{Error, Result};
use crate::evidence::{MASKED, json};
use regex::Regex;
use serde_json::Value;
use std::borrow::Cow;

/// A shorter value, such as `1` or `no`, would be masked all over the text.
const ECHO_BYTES_MIN: usize = 4;

#[derive(Debug, Clone)]
pub struct Mask {
    patterns: Vec<Regex>,
    fields: Vec<String>,
}

impl Mask {
    pub fn new(patterns: &[String], fields: &[String]) -> Result<Self> {
        let patterns = patterns.iter().map(|pattern| compile(pattern)).collect::<Result<_>>()?;
        Ok(Self { patterns, fields: fields.into() })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(text))
    }

    fn is_masked(&self, field: &str) -> bool {
        self.fields.iter().any(|masked| masked.eq_ignore_ascii_case(field))
    }

    /// Gathers the values of masked fields. A prompt that was built from such a field echoes it.
    pub fn gather(&self, value: &Value, is_inside: bool, echoes: &mut Vec<String>) {
        match value {
            Value::Object(members) => {
                for (key, member) in members {
                    self.gather(member, is_inside || self.is_masked(key), echoes);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.gather(item, is_inside, echoes);
                }
            }
            Value::String(_) | Value::Number(_) if is_inside => {
                let text = json::text(value);
                if text.len() >= ECHO_BYTES_MIN {
                    echoes.push(text.into_owned());
                }
            }
            Value::String(text) => {
                if let Some(inner) = nested(text) {
                    self.gather(&inner, false, echoes);
                }
            }
            _ => {}
        }
    }

    /// Masks `value` in place, and returns whether it changed.
    pub fn apply(&self, value: &mut Value, echoes: &[String]) -> bool {
        let mut changed = false;
        match value {
            Value::Array(items) => {
                for item in items {
                    changed |= self.apply(item, echoes);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    if !self.is_masked(key) {
                        changed |= self.apply(member, echoes);
                    } else if !member.is_null() && *member != MASKED {
                        *member = MASKED.into();
                        changed = true;
                    }
                }
            }
            Value::String(text) => changed = self.apply_to_text(text, echoes),
            _ => {}
        }
        changed
    }

    fn apply_to_text(&self, text: &mut String, echoes: &[String]) -> bool {
        let mut changed = false;
        // JSON inside a string escapes its own text, which would hide it from a pattern.
        if let Some(mut inner) = nested(text)
            && self.apply(&mut inner, echoes)
        {
            *text = inner.to_string();
            changed = true;
        }
        for echo in echoes {
            if text.contains(echo.as_str()) {
                *text = text.replace(echo, MASKED);
                changed = true;
            }
        }
        for pattern in &self.patterns {
            if let Cow::Owned(masked) = pattern.replace_all(text, MASKED) {
                *text = masked;
                changed = true;
            }
        }
        changed
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    let regex = Regex::new(pattern).map_err(|error| Error::input(format!("a mask pattern is invalid: {error}")))?;
    if regex.is_match("") {
        return Err(Error::input(format!("the mask pattern `{pattern}` matches empty text")));
    }
    Ok(regex)
}

/// The object or array that a string spells out.
fn nested(text: &str) -> Option<Value> {
    if !text.starts_with(['{', '[']) {
        return None;
    }
    json::value(text.as_bytes()).ok()
}
