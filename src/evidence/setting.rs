//! The value of one setting. Only this file knows how each state is spelled in JSON.

use super::{Digest, Layer, json};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// What stands in any text where a credential was.
pub const REDACTED: &str = "[redacted]";
/// What stands for a value that a policy masks.
pub const MASKED: &str = "[masked]";
const NOT_OBSERVABLE: &str = "not-observable";
const CONCEALED_KEY: &str = "sha256";
const SALTED_KEY: &str = "salted_sha256";
/// A longer string is taken for prose, not for a name.
const NAME_BYTES_MAX: usize = 128;

/// Settings by name.
pub type SettingMap = BTreeMap<String, Setting>;

/// What a run says of one setting.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Setting {
    /// The value that was in force.
    Known(Value),
    /// It was not set, so the harness's or the server's default applied.
    #[default]
    Default,
    /// The way in which the model was reached does not show it.
    NotObservable,
    /// It was a credential, and was removed.
    Redacted,
    /// Only its digest is at hand. That is enough to compare it.
    Concealed(Digest),
    /// Only a salted digest is at hand, so it cannot be compared or guessed.
    Salted(Digest),
}

impl Setting {
    /// The value, if it is at hand.
    pub fn known(&self) -> Option<&Value> {
        match self {
            Self::Known(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        self.known()?.as_str()
    }

    pub(crate) fn as_u64(&self) -> Option<u64> {
        self.known()?.as_u64()
    }

    /// A finite number, however it is written.
    pub(crate) fn as_number(&self) -> Option<f64> {
        json::number(self.known()?)
    }

    /// Whether the value is at hand, and is `value`.
    pub(crate) fn is<T>(&self, value: T) -> bool
    where
        Value: PartialEq<T>,
    {
        self.known().is_some_and(|known| *known == value)
    }

    pub(crate) fn is_concealed(&self) -> bool {
        matches!(self, Self::Concealed(_))
    }

    /// Whether neither its value nor its plain digest is at hand.
    pub(crate) fn is_withheld(&self) -> bool {
        matches!(self, Self::Salted(_))
    }

    /// Makes a withheld setting one that can be compared, if `digests` has its plain digest.
    pub(super) fn reveal_digest(&mut self, digests: &BTreeMap<Digest, Digest>) {
        if let Self::Salted(handle) = self
            && let Some(digest) = digests.get(handle)
        {
            *self = Self::Concealed(*digest);
        }
    }

    /// The digest by which it is compared, which is the same whether or not it is concealed.
    pub(crate) fn digest(&self) -> Digest {
        match self {
            Self::Concealed(digest) => *digest,
            other => Digest::of_value(&other.to_json()),
        }
    }

    /// As it is written in events and results.
    pub fn to_json(&self) -> Cow<'_, Value> {
        Cow::Owned(match self {
            Self::Known(value) => return Cow::Borrowed(value),
            Self::Default => Value::Null,
            Self::NotObservable => NOT_OBSERVABLE.into(),
            Self::Redacted => REDACTED.into(),
            Self::Concealed(digest) => json!({CONCEALED_KEY: digest}),
            Self::Salted(digest) => json!({SALTED_KEY: digest}),
        })
    }

    /// Whether it holds an endpoint's address or a path on someone's machine.
    pub(crate) fn is_local(&self) -> bool {
        self.known().is_some_and(|value| any_string(value, &is_place))
    }

    /// Whether it may hold prompt text. A circumstance has no `layer`.
    pub(crate) fn is_wording(&self, layer: Option<Layer>) -> bool {
        let is_prompt = matches!(layer, Some(Layer::Messages | Layer::Template));
        let is_prose = |text: &str| is_prompt || text.len() > NAME_BYTES_MAX || text.contains(char::is_whitespace);
        self.known().is_some_and(|value| any_string(value, &is_prose))
    }

    /// Whether it must be concealed wherever the run's text may not go.
    pub(crate) fn is_private(&self, layer: Option<Layer>) -> bool {
        self.is_local() || self.is_wording(layer)
    }

    /// Replaces a known value by its digest, and returns the value.
    pub(crate) fn conceal(&mut self) -> Option<Value> {
        let Self::Known(value) = self else { return None };
        let original = value.take();
        *self = Self::Concealed(Digest::of_value(&original));
        Some(original)
    }

    /// Conceals it if it may hold prompt text or local detail.
    pub(crate) fn conceal_if_private(&mut self, layer: Option<Layer>) {
        if self.is_private(layer) {
            self.conceal();
        }
    }
}

impl<T: Into<Value>> From<T> for Setting {
    fn from(value: T) -> Self {
        let value = value.into();
        if value.is_null() {
            Self::Default
        } else if value == NOT_OBSERVABLE {
            Self::NotObservable
        } else if value == REDACTED {
            Self::Redacted
        } else if let Some(digest) = sole_digest(&value, CONCEALED_KEY) {
            Self::Concealed(digest)
        } else if let Some(digest) = sole_digest(&value, SALTED_KEY) {
            Self::Salted(digest)
        } else {
            Self::Known(value)
        }
    }
}

/// The setting as a person would say it.
impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Known(value) if value == "" => f.write_str("(none)"),
            Self::Known(value) => f.write_str(&json::text(value)),
            Self::Default => f.write_str("(default)"),
            Self::NotObservable => f.write_str(NOT_OBSERVABLE),
            Self::Redacted => f.write_str(REDACTED),
            Self::Concealed(digest) => write!(f, "sha256:{}", digest.short()),
            Self::Salted(_) => f.write_str("(withheld)"),
        }
    }
}

impl Serialize for Setting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for Setting {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Setting".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Value::json_schema(generator)
    }
}

/// The digest in an object that has only this key.
fn sole_digest(value: &Value, key: &str) -> Option<Digest> {
    let members = value.as_object().filter(|members| members.len() == 1)?;
    Digest::deserialize(members.get(key)?).ok()
}

fn is_place(text: &str) -> bool {
    if text.contains('\n') {
        return false;
    }
    let is_drive = matches!(text.get(1..3), Some(":\\" | ":/"));
    let is_path = ["/", "./", "../", "~/", "\\\\"].iter().any(|start| text.starts_with(start));
    let has_extension = [".json", ".jsonl", ".csv", ".gguf", ".py"].iter().any(|end| text.ends_with(end));
    let is_file = text.contains('/') && has_extension;
    is_drive || is_path || is_file || text.contains("://") || text.contains("=/")
}

fn any_string(value: &Value, test: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_string(item, test)),
        Value::Object(members) => members.values().any(|member| any_string(member, test)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_state_is_read_from_and_written_as_its_stored_form() {
        let digest = Digest::of("x");
        for (stored, setting) in [
            (json!(0.5), Setting::Known(json!(0.5))),
            (json!(null), Setting::Default),
            (json!("not-observable"), Setting::NotObservable),
            (json!("[redacted]"), Setting::Redacted),
            (json!({"sha256": digest}), Setting::Concealed(digest)),
            (json!({"salted_sha256": digest}), Setting::Salted(digest)),
            (json!({"sha256": "short"}), Setting::Known(json!({"sha256": "short"}))),
        ] {
            assert_eq!(Setting::from(stored.clone()), setting);
            assert_eq!(serde_json::to_value(&setting).unwrap(), stored);
        }
    }
}
