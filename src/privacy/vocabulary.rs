//! The words that the format of events itself uses, and that are therefore nobody's text.

use crate::evidence::Event;
use serde_json::Value;
use std::collections::HashSet;
use std::sync::LazyLock;

pub static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| {
    let mut vocabulary = Vocabulary::default();
    vocabulary.add(schemars::schema_for!(Event).as_value());
    vocabulary
});

#[derive(Default)]
pub struct Vocabulary {
    pub keys: HashSet<String>,
    /// The fixed values, such as the kinds of event.
    pub constants: HashSet<String>,
}

impl Vocabulary {
    fn add(&mut self, schema: &Value) {
        if let Some(properties) = schema["properties"].as_object() {
            self.keys.extend(properties.keys().cloned());
        }
        if let Some(constant) = schema["const"].as_str() {
            self.constants.insert(constant.into());
        }
        let parts: Vec<_> = match schema {
            Value::Object(members) => members.values().collect(),
            Value::Array(items) => items.iter().collect(),
            _ => Vec::new(),
        };
        for part in parts {
            self.add(part);
        }
    }
}
