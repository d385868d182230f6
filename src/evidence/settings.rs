//! The settings of a run or of one task, layer by layer.

use super::json::is_default;
use super::{Layer, Setting, SettingMap};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Names that mean a circumstance even when a manifest lists them under `runtime`.
pub(super) const CIRCUMSTANCES: [&str; 9] = [
    "code_revision",
    "harness_version",
    "host",
    "hardware",
    "endpoint",
    "base_url",
    "concurrency",
    "case_order",
    "trials",
];

/// The fields of every layer, and the circumstances, which lie outside the evaluation identity.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// Which cases are asked.
    #[serde(skip_serializing_if = "is_default")]
    pub task: SettingMap,
    /// What is said to the model: system prompt, examples, tools.
    #[serde(skip_serializing_if = "is_default")]
    pub messages: SettingMap,
    /// How that is turned into tokens.
    #[serde(skip_serializing_if = "is_default")]
    pub template: SettingMap,
    /// Which model, and which weights.
    #[serde(skip_serializing_if = "is_default")]
    pub model: SettingMap,
    /// How its answer is sampled.
    #[serde(skip_serializing_if = "is_default")]
    pub decoding: SettingMap,
    /// What serves it.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: SettingMap,
    /// How answers are graded.
    #[serde(skip_serializing_if = "is_default")]
    pub evaluator: SettingMap,
    /// Code revision, harness version, host, hardware, endpoint, concurrency, case order and trial count.
    #[serde(skip_serializing_if = "is_default")]
    pub circumstances: SettingMap,
}

impl Settings {
    pub(crate) fn layer(&self, layer: Layer) -> &SettingMap {
        match layer {
            Layer::Task => &self.task,
            Layer::Messages => &self.messages,
            Layer::Template => &self.template,
            Layer::Model => &self.model,
            Layer::Decoding => &self.decoding,
            Layer::Runtime => &self.runtime,
            Layer::Evaluator => &self.evaluator,
        }
    }

    pub(crate) fn layer_mut(&mut self, layer: Layer) -> &mut SettingMap {
        match layer {
            Layer::Task => &mut self.task,
            Layer::Messages => &mut self.messages,
            Layer::Template => &mut self.template,
            Layer::Model => &mut self.model,
            Layer::Decoding => &mut self.decoding,
            Layer::Runtime => &mut self.runtime,
            Layer::Evaluator => &mut self.evaluator,
        }
    }

    /// Every map with its layer. The circumstances have none.
    pub(super) fn sections_mut(&mut self) -> [(Option<Layer>, &mut SettingMap); 8] {
        [
            (Some(Layer::Task), &mut self.task),
            (Some(Layer::Messages), &mut self.messages),
            (Some(Layer::Template), &mut self.template),
            (Some(Layer::Model), &mut self.model),
            (Some(Layer::Decoding), &mut self.decoding),
            (Some(Layer::Runtime), &mut self.runtime),
            (Some(Layer::Evaluator), &mut self.evaluator),
            (None, &mut self.circumstances),
        ]
    }

    /// Null means "not set", so it sets nothing.
    pub fn set(&mut self, layer: Layer, field: impl Into<String>, value: impl Into<Setting>) {
        let value = value.into();
        if value != Setting::Default {
            self.layer_mut(layer).insert(field.into(), value);
        }
    }

    /// For a field that matters enough to say so when the format cannot show it.
    pub fn set_or_unobservable(&mut self, layer: Layer, field: &str, value: impl Into<Setting>) {
        match value.into() {
            Setting::Default => self.set(layer, field, Setting::NotObservable),
            value => self.set(layer, field, value),
        }
    }

    pub(crate) fn set_circumstance(&mut self, field: impl Into<String>, value: impl Into<Setting>) {
        let value = value.into();
        if value != Setting::Default {
            self.circumstances.insert(field.into(), value);
        }
    }

    /// Lays `other` over these settings, and returns the fields whose recorded value it replaced.
    pub fn overlay(&mut self, mut other: Self) -> Vec<String> {
        let mut replaced = Vec::new();
        for ((layer, ours), (_, theirs)) in self.sections_mut().into_iter().zip(other.sections_mut()) {
            for (field, value) in std::mem::take(theirs) {
                let Some(old) = ours.get_mut(&field) else {
                    ours.insert(field, value);
                    continue;
                };
                if value == Setting::NotObservable {
                    continue;
                }
                if let Some(layer) = layer
                    && *old != Setting::NotObservable
                    // Each manifest has salts of its own, so the run's profile says whether withheld values changed.
                    && !old.is_withheld()
                    && !value.is_withheld()
                    && old.digest() != value.digest()
                {
                    replaced.push(format!("{layer}.{field}"));
                }
                *old = value;
            }
        }
        replaced
    }

    /// Moves what every one of `parts` agrees on into the result.
    pub(super) fn extract_common(mut parts: Vec<&mut Self>) -> Self {
        let mut common = parts.first().map(|first| (**first).clone()).unwrap_or_default();
        for part in &mut parts {
            for ((_, shared), (_, own)) in common.sections_mut().into_iter().zip(part.sections_mut()) {
                shared.retain(|field, value| own.get(field) == Some(value));
            }
        }
        for part in &mut parts {
            for ((_, shared), (_, own)) in common.sections_mut().into_iter().zip(part.sections_mut()) {
                own.retain(|field, _| !shared.contains_key(field));
            }
        }
        common
    }
}
