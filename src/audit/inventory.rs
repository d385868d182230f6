//! What a run pins, what could change under it, and what it does not say.

use crate::evidence::{IdentityPart, Layer, Run, Setting};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FieldState {
    Pinned,
    /// An alias, whose meaning can change while its name stays.
    Changeable,
    NotObservable,
    Missing,
}

impl FieldState {
    pub fn name(self) -> &'static str {
        ["pinned", "changeable", "not observable", "missing"][self as usize]
    }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Field {
    pub identity: IdentityPart,
    /// As `layer.field`.
    pub field: String,
    pub state: FieldState,
    /// Null when it differs by task.
    pub value: Option<Setting>,
    /// What would change a changeable field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes_when: Option<String>,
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

pub fn fields(run: &Run) -> Vec<Field> {
    let mut values = BTreeMap::<(Layer, String), Option<Setting>>::new();
    for task in run.task_names_or_blank() {
        let mut settings = run.settings(task);
        let circumstances =
            std::mem::take(&mut settings.circumstances).into_iter().map(|field| (Layer::Runtime, field));
        let own = Layer::ALL
            .into_iter()
            .flat_map(|layer| settings.layer(layer).clone().into_iter().map(move |field| (layer, field)));
        for (layer, (name, value)) in own.chain(circumstances) {
            let known = values.entry((layer, name)).or_insert_with(|| Some(value.clone()));
            *known = known.take().filter(|known| Setting::digest(known) == Setting::digest(&value));
        }
    }
    let has = |layer, name: &str| values.get(&(layer, name.into()));
    let is_pinned = |name| {
        has(Layer::Model, name).is_some_and(|value| value.as_ref().is_none_or(|value| *value != Setting::NotObservable))
    };
    let is_alias = !is_pinned("revision") && !is_pinned("weights");
    let field = |layer, name: &str, state| Field {
        identity: IdentityPart::of(layer),
        field: format!("{layer}.{name}"),
        state,
        value: None,
        changes_when: None,
    };

    let mut fields = Vec::new();
    for ((layer, name), value) in &values {
        let mut entry = Field { value: value.clone(), ..field(*layer, name, FieldState::Pinned) };
        let as_alias =
            (entry.field == "model.id" && is_alias).then(|| "the server puts other weights behind the name".into());
        entry.changes_when = run.manifest.changeable.get(&entry.field).cloned().or(as_alias);
        if value.as_ref().is_some_and(|value| *value == Setting::NotObservable) {
            (entry.state, entry.value) = (FieldState::NotObservable, None);
        } else if entry.changes_when.is_some() {
            entry.state = FieldState::Changeable;
        }
        fields.push(entry);
    }
    let lacking = NEEDED.iter().filter(|(layer, names)| names.iter().all(|name| has(*layer, name).is_none()));
    fields.extend(lacking.map(|(layer, names)| field(*layer, names[0], FieldState::Missing)));

    let profiles = || run.tasks.keys().map(|task| run.profile.tasks.get(task));
    let is_graded = run.tasks.keys().any(|task| !run.metrics(task).is_empty());
    for (layer, name, is_there) in [
        (Layer::Task, "tasks", !run.tasks.is_empty()),
        (Layer::Task, "cases", profiles().any(|task| task.is_some_and(|task| task.cases.is_some()))),
        (Layer::Messages, "prompts", profiles().any(|task| task.is_some_and(|task| task.prompts.is_some()))),
        (Layer::Evaluator, "metric", is_graded),
        (Layer::Evaluator, "raw_outputs", run.all_cases().any(|(_, case)| case.outputs().next().is_some())),
    ] {
        fields.push(field(layer, name, if is_there { FieldState::Pinned } else { FieldState::Missing }));
    }
    if !values.keys().any(|(layer, _)| *layer == Layer::Evaluator) {
        fields.push(field(Layer::Evaluator, "version", FieldState::Missing));
    }
    fields.sort_by_key(|field| (field.identity, field.state));
    fields
}
