//! The five identities of a run, and the evaluation identity over them.

use super::{Digest, Layer, Manifest, Profile, Run, Setting};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// One of the five identities.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum IdentityPart {
    /// The cases.
    Task,
    /// The messages and the template.
    Request,
    /// The model and its decoding settings.
    ModelSystem,
    /// The runtime.
    Execution,
    /// The evaluator.
    Evidence,
}

impl IdentityPart {
    pub(crate) const ALL: [Self; 5] = [Self::Task, Self::Request, Self::ModelSystem, Self::Execution, Self::Evidence];

    pub(crate) fn of(layer: Layer) -> Self {
        match layer {
            Layer::Task => Self::Task,
            Layer::Messages | Layer::Template => Self::Request,
            Layer::Model | Layer::Decoding => Self::ModelSystem,
            Layer::Runtime => Self::Execution,
            Layer::Evaluator => Self::Evidence,
        }
    }

    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Digests of what a run was. Equal digests mean that everything observed agrees.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    /// Over all five parts.
    pub evaluation: Digest,
    /// Each part on its own.
    pub parts: BTreeMap<IdentityPart, Digest>,
}

impl Identity {
    /// None if the digest of any part of the run is not at hand.
    pub(crate) fn new(manifest: &Manifest, profile: &Profile) -> Option<Self> {
        let mut tasks: BTreeSet<&str> = manifest.task_names().chain(profile.tasks.keys()).map(String::as_str).collect();
        if tasks.is_empty() {
            tasks.insert("");
        }
        let mut lines: BTreeMap<_, Vec<Digest>> = IdentityPart::ALL.map(|part| (part, Vec::new())).into();
        for task in tasks {
            for (layer, field, value) in identifying_values(manifest, profile, task)? {
                let line = Digest::of_parts([task.as_bytes(), layer.name().as_bytes(), field.as_bytes(), &value.0]);
                lines.entry(IdentityPart::of(layer)).or_default().push(line);
            }
        }
        let mut parts = BTreeMap::new();
        for (part, lines) in lines {
            parts.insert(part, Digest::of_parts(lines.iter().map(|line| line.0)));
        }
        Some(Self { evaluation: Digest::of_parts(parts.values().map(|part| part.0)), parts })
    }
}

/// All that makes a task the evaluation that it is. Its cases and its prompts go under the blank field.
fn identifying_values(manifest: &Manifest, profile: &Profile, task: &str) -> Option<Vec<(Layer, String, Digest)>> {
    let seen = profile.tasks.get(task);
    if seen.is_some_and(|seen| seen.digests_apart) {
        return None;
    }
    let cases = seen.and_then(|seen| seen.sets.cases);
    let prompts = seen.and_then(|seen| seen.sets.prompts);
    let planned = Digest::of_value(&manifest.plan.size(task).into());
    let mut values = vec![(Layer::Task, String::new(), cases.unwrap_or(planned))];
    if let Some(prompts) = prompts {
        values.push((Layer::Messages, String::new(), prompts));
    }
    let settings = profile.settings(manifest, task);
    for layer in Layer::ALL {
        let is_overruled = if layer == Layer::Task { cases.is_some() } else { prompts.is_some() };
        for (field, value) in settings.layer(layer) {
            let is_moot = is_overruled && manifest.stand_ins.contains(&format!("{layer}.{field}"));
            if is_moot || *value == Setting::NotObservable {
                continue;
            }
            if value.is_withheld() {
                return None;
            }
            values.push((layer, field.clone(), value.digest()));
        }
    }
    Some(values)
}

impl Run {
    pub(crate) fn identity(&self) -> Option<Identity> {
        if self.absent_header.is_some() { None } else { Identity::new(&self.manifest, &self.profile) }
    }
}

/// A digest of only those settings that are numbers or booleans. Runs of one identity share it, and it holds no text.
pub fn outline(manifest: &Manifest, profile: &Profile) -> Digest {
    let tasks: BTreeSet<_> = manifest.task_names().chain(profile.tasks.keys()).collect();
    let mut numbers = BTreeSet::new();
    for task in &tasks {
        let settings = profile.settings(manifest, task);
        for layer in [Layer::Model, Layer::Decoding, Layer::Runtime] {
            for value in settings.layer(layer).values().filter_map(Setting::known) {
                if value.is_number() || value.is_boolean() {
                    numbers.insert(Digest::of_value(value).0);
                }
            }
        }
    }
    Digest::of_parts([Digest::of_value(&tasks.len().into()).0].into_iter().chain(numbers))
}
