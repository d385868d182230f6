//! The layers into which a run's settings are sorted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A family of settings that can change a result.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::EnumString,
)]
#[cfg_attr(feature = "native", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum Layer {
    Task,
    Messages,
    Template,
    Model,
    Decoding,
    Runtime,
    Evaluator,
}

impl Layer {
    /// Every layer, in the order of diagnosis.
    pub const ALL: [Self; 7] =
        [Self::Task, Self::Messages, Self::Template, Self::Model, Self::Decoding, Self::Runtime, Self::Evaluator];

    /// The name used in manifests and results.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Splits `model.id` into its layer and its field.
    pub(crate) fn of_path(path: &str) -> Option<(Self, &str)> {
        let (layer, field) = path.split_once('.')?;
        Some((layer.parse().ok()?, field))
    }
}

impl std::fmt::Display for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}
