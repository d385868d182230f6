//! JSON as Python writes it: bare `NaN`, integers of any size, and halves of surrogate pairs.

use crate::error::{Error, Result};
use jiter::JsonValue;
use jiter::serde::JiterDeserializer;
use memchr::memmem::Finder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use std::borrow::Cow;
use std::sync::LazyLock;

/// The members of a JSON object.
pub type Fields = std::collections::BTreeMap<String, Value>;

/// How deep JSON may nest.
#[derive(Debug, Clone, Copy)]
pub enum Nesting {
    /// 200 levels, for whatever comes from outside.
    OfInput,
    /// A record wraps values that came in at that limit in a few levels of its own, and must still be readable.
    OfRecord,
}

/// Parses one JSON value that came from outside into `T`.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    parse_within(bytes, Nesting::OfInput)
}

pub fn parse_within<T: DeserializeOwned>(bytes: &[u8], nesting: Nesting) -> Result<T> {
    let levels = match nesting {
        Nesting::OfInput => 200,
        Nesting::OfRecord => 240,
    };
    let bytes = spell_out_lone_surrogates(bytes);
    let mut deserializer = JiterDeserializer::new(&bytes).with_allow_inf_nan().with_recursion_limit(levels);
    T::deserialize(&mut deserializer)
        .and_then(|parsed| deserializer.finish().map(|()| parsed))
        .map_err(|error| malformed(error.description(&bytes), &bytes))
}

/// Parses JSON of any shape. Numbers that [`Value`] cannot hold become strings.
pub fn value(bytes: &[u8]) -> Result<Value> {
    let bytes = spell_out_lone_surrogates(bytes);
    let parsed = JsonValue::parse(&bytes, true).map_err(|error| malformed(error.description(&bytes), &bytes))?;
    Ok(convert(&parsed))
}

/// Reads a typed view of a value that is already parsed.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(Error::input)
}

/// Compact JSON for one of this crate's own types.
pub fn to_vec(value: &impl Serialize) -> Vec<u8> {
    jiter::serde::to_vec(value).expect("our types have string keys")
}

/// A string as it is, and anything else as compact JSON.
pub fn text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}

/// As [`text`], without a copy.
pub fn into_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// A finite number, whether written as a number, a boolean or a numeric string.
pub fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Bool(truth) => Some(f64::from(*truth)),
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64(),
    }
    .filter(|number| number.is_finite())
}

/// For `deserialize_with`: an id, which harnesses write as a string or a number.
pub fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(id) if !id.is_empty() => Ok(id),
        Value::Number(id) => Ok(id.to_string()),
        _ => Err(serde::de::Error::custom("an id must be a number or a string that is not empty")),
    }
}

/// For `deserialize_with`: any value as text, and null as nothing.
pub fn optional_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Value>::deserialize(deserializer)?.map(into_text))
}

/// For `deserialize_with`, on a key that users' events may also use in a sense of their own. A value of another
/// shape is passed over as an unknown key would be, and stays in the stored line.
pub fn if_it_fits<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(Value::deserialize(deserializer)?).ok())
}

/// For `deserialize_with`: a list of numbers, in which any other value stands for no number.
pub fn numbers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Option<f64>>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Array(items) => Ok(items.iter().map(number).collect()),
        _ => Ok(Vec::new()),
    }
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn malformed(description: String, bytes: &[u8]) -> Error {
    // The caller numbers the lines of a JSONL file, so "line 1" would mislead.
    let one_line = !bytes.trim_ascii_end().contains(&b'\n');
    let is_cut_off = description.starts_with("EOF");
    let error = Error::input(if one_line { description.replace("line 1 column", "column") } else { description });
    if is_cut_off {
        return error.hint("the JSON is cut off: copy the file again, or wait until the harness has written it");
    }
    error
}

fn convert(value: &JsonValue) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(truth) => Value::Bool(*truth),
        JsonValue::Int(int) => Value::from(*int),
        JsonValue::BigInt(int) => Value::String(int.to_string()),
        JsonValue::Float(float) if float.is_finite() => Value::from(*float),
        JsonValue::Float(float) => Value::String(float.to_string()),
        JsonValue::Str(text) => Value::String(text.to_string()),
        JsonValue::Array(items) => items.iter().map(convert).collect(),
        JsonValue::Object(members) => members.iter().map(|(key, member)| (key.to_string(), convert(member))).collect(),
    }
}

/// An output cut inside an emoji leaves half a pair, which is no character. It is read as the text of its escape.
pub fn spell_out_lone_surrogates(bytes: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut mended = Vec::new();
    let mut copied = 0;
    let mut paired_until = 0;
    static ESCAPES: LazyLock<[Finder; 2]> = LazyLock::new(|| ["\\ud", "\\uD"].map(Finder::new));
    let mut places: Vec<_> = ESCAPES.iter().flat_map(|escape| escape.find_iter(bytes)).collect();
    places.sort_unstable();
    for at in places {
        let escaped = || bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        match unit(at) {
            _ if at < paired_until || escaped() => {}
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => paired_until = at + 12,
            Some(0xd800..=0xdfff) => {
                mended.extend_from_slice(&bytes[copied..=at]);
                copied = at;
            }
            _ => {}
        }
    }
    if mended.is_empty() {
        return bytes.into();
    }
    mended.extend_from_slice(&bytes[copied..]);
    mended.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn reads_what_python_writes() {
        let parsed = value(br#"[NaN, 123456789012345678901234567890, "\ud83d", "\ud83d\ude00", "\\ud83d"]"#).unwrap();
        assert_eq!(parsed, json!(["NaN", "123456789012345678901234567890", "\\ud83d", "😀", "\\ud83d"]));
        assert_eq!(number(&parsed[0]), None);
    }

    #[test]
    fn deep_nesting_is_refused() {
        let deep = ["[".repeat(100_000), "]".repeat(100_000)].concat();
        assert!(value(deep.as_bytes()).unwrap_err().message.contains("recursion"));
        assert!(parse::<Value>(deep.as_bytes()).unwrap_err().message.contains("recursion"));
    }
}
