//! Masks the patterns and JSON fields that a policy names.

use crate::error::{Error, Result};
use crate::evidence::json;
use regex::Regex;
use serde_json::Value;
use std::borrow::Cow;

const MASKED: &str = "[masked]";
/// A shorter value, such as `1` or `no`, would be masked all over the text.
const ECHO_BYTES_MIN: usize = 4;

#[derive(Debug, Clone)]
pub struct Mask {
    patterns: Vec<Regex>,
    fields: Vec<String>,
}

impl Mask {
    pub fn new(patterns: &[String], fields: &[String]) -> Result<Self> {
        let compile = |pattern: &String| match Regex::new(pattern) {
            Ok(regex) if !regex.is_match("") => Ok(regex),
            Ok(_) => Err(Error::input(format!("the mask pattern `{pattern}` matches empty text"))),
            Err(error) => Err(Error::input(format!("a mask pattern is invalid: {error}"))),
        };
        Ok(Self { patterns: patterns.iter().map(compile).collect::<Result<_>>()?, fields: fields.into() })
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
                members.iter().for_each(|(key, member)| self.gather(member, is_inside || self.is_masked(key), echoes))
            }
            Value::Array(items) => items.iter().for_each(|item| self.gather(item, is_inside, echoes)),
            Value::String(text) if !is_inside => {
                nested(text).iter().for_each(|inner| self.gather(inner, false, echoes))
            }
            Value::String(_) | Value::Number(_) if is_inside => {
                echoes.extend(Some(json::text(value).into_owned()).filter(|text| text.len() >= ECHO_BYTES_MIN))
            }
            _ => {}
        }
    }

    /// Masks `value` in place, and returns whether it changed.
    pub fn apply(&self, value: &mut Value, echoes: &[String]) -> bool {
        match value {
            Value::Array(items) => items.iter_mut().fold(false, |changed, item| self.apply(item, echoes) | changed),
            Value::Object(members) => members.iter_mut().fold(false, |changed, (key, member)| {
                match self.is_masked(key) && !member.is_null() {
                    true => std::mem::replace(member, MASKED.into()) != MASKED || changed,
                    false => self.apply(member, echoes) | changed,
                }
            }),
            Value::String(text) => {
                // JSON inside a string escapes its own text, which would hide it from a pattern.
                let inner =
                    nested(text).and_then(|mut inner| self.apply(&mut inner, echoes).then(|| inner.to_string()));
                let mut masked = inner.map_or(Cow::Borrowed(text.as_str()), Cow::Owned);
                for echo in echoes {
                    masked = if masked.contains(echo.as_str()) { masked.replace(echo, MASKED).into() } else { masked };
                }
                for pattern in &self.patterns {
                    masked = if pattern.is_match(&masked) {
                        pattern.replace_all(&masked, MASKED).into_owned().into()
                    } else {
                        masked
                    };
                }
                let Cow::Owned(masked) = masked else { return false };
                *text = masked;
                true
            }
            _ => false,
        }
    }
}

fn nested(text: &str) -> Option<Value> {
    text.starts_with(['{', '[']).then(|| json::value(text.as_bytes()).ok()).flatten()
}
