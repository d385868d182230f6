//! What a run pins, what could change under it, and what it does not say.

use crate::evidence::{IdentityPart, Layer, Run, Setting, TaskProfile};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

/// How firmly a run fixes one field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase")]
pub enum FieldState {
    /// Its value is recorded, and keeps its meaning.
    Pinned,
    /// An alias, whose meaning can change while its name stays.
    Changeable,
    /// The way in which the model was reached does not show it.
    #[strum(serialize = "not observable")]
    NotObservable,
    /// The run says nothing of it.
    Missing,
}

impl FieldState {
    /// The name used in text.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// One field of a run's identity.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Field {
    /// The identity that it enters.
    pub identity: IdentityPart,
    /// As `layer.field`.
    pub field: String,
    /// How firmly it is fixed.
    pub state: FieldState,
    /// Null when it differs by task.
    pub value: Option<Setting>,
    /// What would change a changeable field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes_when: Option<String>,
}

/// One setting as it was declared, sent and served.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Sent {
    /// As `layer.field`.
    pub field: String,
    /// What the harness's log says.
    pub declared: Option<Setting>,
    /// What the calls show.
    pub sent: Option<Setting>,
    /// What the server said: its answer's model name, or the default that it applies.
    pub served: Option<Setting>,
}

/// What another engineer needs in order to repeat a run. Any one of the names will do.
const NEEDED: [(Layer, &[&str]); 12] = [
    (Layer::Task, &["version", "contract_version", "case_set_version"]),
    (Layer::Template, &["chat_template", "chat", "adapter", "adapter_version"]),
    (Layer::Model, &["id"]),
    (Layer::Model, &["revision", "weights"]),
    (Layer::Decoding, &["temperature"]),
    (Layer::Decoding, &["max_tokens"]),
    (Layer::Decoding, &["seed", "random_seed"]),
    (Layer::Runtime, &["backend", "build", "server_version", "fingerprint"]),
    (Layer::Runtime, &["max_retries"]),
    (Layer::Runtime, &["code_revision"]),
    (Layer::Runtime, &["harness_version", "client_version"]),
    (Layer::Runtime, &["hardware"]),
];

impl Field {
    fn new(layer: Layer, name: &str, state: FieldState) -> Self {
        let field = format!("{layer}.{name}");
        Self { identity: IdentityPart::of(layer), field, state, value: None, changes_when: None }
    }
}

pub fn fields(run: &Run) -> Vec<Field> {
    let values = values(run);
    let pins_model = |name: &str| {
        values.get(&(Layer::Model, name.into())).is_some_and(|value| *value != Some(Setting::NotObservable))
    };
    let model_is_alias = !pins_model("revision") && !pins_model("weights");

    let mut fields = Vec::new();
    for ((layer, name), value) in &values {
        let mut entry = Field::new(*layer, name, FieldState::Pinned);
        entry.changes_when = run.manifest.changeable.get(&entry.field).cloned();
        if entry.field == "model.id" && model_is_alias {
            entry.changes_when.get_or_insert_with(|| "the server puts other weights behind the name".into());
        }
        if *value == Some(Setting::NotObservable) {
            entry.state = FieldState::NotObservable;
        } else {
            entry.value.clone_from(value);
            if entry.changes_when.is_some() {
                entry.state = FieldState::Changeable;
            }
        }
        fields.push(entry);
    }
    for (layer, names) in NEEDED {
        if !names.iter().any(|name| values.contains_key(&(layer, name.to_string()))) {
            fields.push(Field::new(layer, names[0], FieldState::Missing));
        }
    }

    let profiles = || run.profile.tasks.values();
    for (layer, name, is_there) in [
        (Layer::Task, "tasks", !run.tasks.is_empty()),
        (Layer::Task, "cases", profiles().any(|task| task.sets.cases.is_some() || task.digests_apart)),
        (Layer::Messages, "prompts", profiles().any(|task| task.sets.prompts.is_some() || task.digests_apart)),
        (Layer::Evaluator, "metric", run.tasks.keys().any(|task| !run.metrics(task).is_empty())),
        (Layer::Evaluator, "raw_outputs", run.all_cases().any(|(_, case)| case.outputs().next().is_some())),
    ] {
        fields.push(Field::new(layer, name, if is_there { FieldState::Pinned } else { FieldState::Missing }));
    }
    if !values.keys().any(|(layer, _)| *layer == Layer::Evaluator) {
        fields.push(Field::new(Layer::Evaluator, "version", FieldState::Missing));
    }
    fields.sort_by_key(|field| (field.identity, field.state));
    fields
}

/// Every setting and circumstance of the run, with None for a value that differs by task.
fn values(run: &Run) -> BTreeMap<(Layer, String), Option<Setting>> {
    let mut values = BTreeMap::new();
    for task in run.task_names_or_blank() {
        let settings = run.settings(task);
        let layers = Layer::ALL.into_iter().map(|layer| (layer, settings.layer(layer)));
        for (layer, fields) in layers.chain([(Layer::Runtime, &settings.circumstances)]) {
            for (name, value) in fields {
                let known = values.entry((layer, name.clone())).or_insert_with(|| Some(value.clone()));
                if known.as_ref().is_some_and(|known| known != value && known.digest() != value.digest()) {
                    *known = None;
                }
            }
        }
    }
    values
}

/// The model and the decoding settings that calls showed. Tasks that agree share a row.
pub fn sent(run: &Run) -> Vec<Sent> {
    let mut rows = BTreeMap::new();
    for (task, profile) in &run.profile.tasks {
        for row in sent_in_task(run, task, profile) {
            let declared = row.declared.as_ref().map(Setting::digest);
            let sent = row.sent.as_ref().map(Setting::digest);
            rows.entry((row.field.clone(), declared, sent)).or_insert(row);
        }
    }
    rows.into_values().collect()
}

fn sent_in_task(run: &Run, task: &str, profile: &TaskProfile) -> Vec<Sent> {
    let declared = run.manifest.declared(task);
    let in_force = run.settings(task);
    let mut rows = Vec::new();
    if let Some(served) = observed(profile, "model.served") {
        rows.push(Sent {
            field: "model.id".into(),
            declared: declared.model.get("id").cloned(),
            sent: observed(profile, "model.id"),
            served: Some(served),
        });
    }
    let sent_names = profile.observed.keys().filter_map(|path| path.strip_prefix("decoding."));
    let defaulted_names = in_force.decoding.keys().filter_map(|name| name.strip_prefix("default."));
    for name in sent_names.chain(defaulted_names) {
        let field = format!("decoding.{name}");
        let sent = observed(profile, &field);
        let served = if sent.is_none() { in_force.decoding.get(&format!("default.{name}")).cloned() } else { None };
        rows.push(Sent { field, declared: declared.decoding.get(name).cloned(), sent, served });
    }
    rows
}

fn observed(profile: &TaskProfile, path: &str) -> Option<Setting> {
    Some(match profile.observed.get(path)?.as_slice() {
        [only] => only.clone(),
        several => serde_json::json!(several).into(),
    })
}
