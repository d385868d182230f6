//! The five identities of a run, and the evaluation identity over them.

use super::{Digest, Layer, Manifest, NOT_OBSERVABLE, Profile, Run, setting_digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// One of the five identities.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IdentityPart {
    Task,
    Request,
    ModelSystem,
    Execution,
    Evidence,
}

impl IdentityPart {
    pub const ALL: [Self; 5] = [Self::Task, Self::Request, Self::ModelSystem, Self::Execution, Self::Evidence];

    pub fn of(layer: Layer) -> Self {
        match layer {
            Layer::Task => Self::Task,
            Layer::Messages | Layer::Template => Self::Request,
            Layer::Model | Layer::Decoding => Self::ModelSystem,
            Layer::Runtime => Self::Execution,
            Layer::Evaluator => Self::Evidence,
        }
    }

    pub fn name(self) -> &'static str {
        ["task", "request", "model-system", "execution", "evidence"][self as usize]
    }
}

/// Digests of what a run was. Equal digests mean that everything observed agrees.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub evaluation: Digest,
    pub parts: BTreeMap<IdentityPart, Digest>,
}

impl Identity {
    pub fn new(manifest: &Manifest, profile: &Profile) -> Self {
        let mut lines: BTreeMap<IdentityPart, Vec<Digest>> = IdentityPart::ALL.map(|facet| (facet, Vec::new())).into();
        let mut tasks: BTreeSet<&str> = manifest.task_names().chain(profile.tasks.keys()).map(String::as_str).collect();
        tasks.extend(tasks.is_empty().then_some(""));
        for task in tasks {
            let mut add = |layer: Layer, field: &str, value: Digest| {
                let line = Digest::of_parts([task.as_bytes(), layer.name().as_bytes(), field.as_bytes(), &value.0]);
                lines.entry(IdentityPart::of(layer)).or_default().push(line);
            };
            let seen = profile.tasks.get(task);
            let (cases, prompts) = (seen.and_then(|seen| seen.cases), seen.and_then(|seen| seen.prompts));
            add(Layer::Task, "", cases.unwrap_or_else(|| Digest::of_value(&manifest.planned(task).into())));
            prompts.into_iter().for_each(|prompts| add(Layer::Messages, "", prompts));
            let settings = profile.settings(manifest, task);
            for layer in Layer::ALL {
                let is_overruled = if layer == Layer::Task { cases.is_some() } else { prompts.is_some() };
                for (field, value) in settings.layer(layer) {
                    let is_moot = is_overruled && manifest.stand_ins.contains(&format!("{layer}.{field}"));
                    if !is_moot && value != NOT_OBSERVABLE {
                        add(layer, field, setting_digest(value));
                    }
                }
            }
        }
        let parts: BTreeMap<_, _> = lines
            .into_iter()
            .map(|(facet, lines)| (facet, Digest::of_parts(lines.iter().map(|line| line.0))))
            .collect();
        Self { evaluation: Digest::of_parts(parts.values().map(|part| part.0)), parts }
    }
}

impl Run {
    pub(crate) fn identity(&self) -> Identity {
        Identity::new(&self.manifest, &self.profile)
    }
}
