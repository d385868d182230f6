//! The configuration of a run, sorted into layers.

use super::json::is_default;
use super::{Digest, Metric, Suite};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// The value of a field that the access path does not expose.
pub const NOT_OBSERVABLE: &str = "not-observable";

/// Settings by name.
pub type Fields = BTreeMap<String, Value>;

/// A family of settings that can change a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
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
        ["task", "messages", "template", "model", "decoding", "runtime", "evaluator"][self as usize]
    }

    /// Splits `model.id` into its layer and its field.
    pub(crate) fn of_path(path: &str) -> Option<(Self, &str)> {
        let (layer, field) = path.split_once('.')?;
        Some((Self::ALL.into_iter().find(|known| known.name() == layer)?, field))
    }
}

impl std::fmt::Display for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// The fields of every layer, and the circumstances, which lie outside the evaluation identity.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    #[serde(skip_serializing_if = "is_default")]
    pub task: Fields,
    #[serde(skip_serializing_if = "is_default")]
    pub messages: Fields,
    #[serde(skip_serializing_if = "is_default")]
    pub template: Fields,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Fields,
    #[serde(skip_serializing_if = "is_default")]
    pub decoding: Fields,
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Fields,
    #[serde(skip_serializing_if = "is_default")]
    pub evaluator: Fields,
    /// Code revision, harness version, host, hardware, endpoint, concurrency, case order and trial count.
    #[serde(skip_serializing_if = "is_default")]
    pub circumstances: Fields,
}

/// Names that mean a circumstance even when a manifest lists them under `runtime`.
const CIRCUMSTANCES: [&str; 9] = [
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

/// An address is easy to guess from its digest, and lies outside every identity, so it is concealed with a salt.
const ADDRESSES: [&str; 3] = ["host", "endpoint", "base_url"];
const SALTED: &str = "salted_sha256";

impl Settings {
    pub fn layer(&self, layer: Layer) -> &Fields {
        [&self.task, &self.messages, &self.template, &self.model, &self.decoding, &self.runtime, &self.evaluator]
            [layer as usize]
    }

    fn maps_mut(&mut self) -> [&mut Fields; 8] {
        let Self { task, messages, template, model, decoding, runtime, evaluator, circumstances } = self;
        [task, messages, template, model, decoding, runtime, evaluator, circumstances]
    }

    pub fn layer_mut(&mut self, layer: Layer) -> &mut Fields {
        self.maps_mut().into_iter().nth(layer as usize).expect("a map for each layer")
    }

    /// Null means "not set", so it sets nothing.
    pub fn set(&mut self, layer: Layer, field: impl Into<String>, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.layer_mut(layer).insert(field.into(), value);
        }
    }

    /// For a field that matters enough to say so when the format cannot show it.
    pub fn set_or_unobservable(&mut self, layer: Layer, field: &str, value: impl Into<Value>) {
        let value = value.into();
        self.set(layer, field, if value.is_null() { NOT_OBSERVABLE.into() } else { value });
    }

    pub fn set_circumstance(&mut self, field: impl Into<String>, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.circumstances.insert(field.into(), value);
        }
    }

    /// Lays `other` over these settings, and returns the fields whose recorded value it replaced.
    pub fn overlay(&mut self, mut other: Self) -> Vec<String> {
        let mut replaced = Vec::new();
        for (at, (ours, theirs)) in self.maps_mut().into_iter().zip(other.maps_mut()).enumerate() {
            for (field, value) in std::mem::take(theirs) {
                match (ours.get_mut(&field), value) {
                    (Some(_), value) if value == NOT_OBSERVABLE => {}
                    (Some(Value::Object(planned)), Value::Object(more)) if field == "planned" => planned.extend(more),
                    (Some(old), value) => {
                        let differs = *old != NOT_OBSERVABLE && setting_digest(old) != setting_digest(&value);
                        replaced.extend(Layer::ALL.get(at).filter(|_| differs).map(|layer| format!("{layer}.{field}")));
                        *old = value;
                    }
                    (None, value) => drop(ours.insert(field, value)),
                }
            }
        }
        replaced
    }

    /// Moves what every one of `parts` agrees on into the result.
    fn extract_common(mut parts: Vec<&mut Self>) -> Self {
        let mut common = parts.first().map(|first| (**first).clone()).unwrap_or_default();
        for part in &mut parts {
            for (shared, own) in common.maps_mut().into_iter().zip(part.maps_mut()) {
                shared.retain(|field, value| own.get(field) == Some(value));
            }
        }
        for part in &mut parts {
            for (shared, own) in common.maps_mut().into_iter().zip(part.maps_mut()) {
                own.retain(|field, _| !shared.contains_key(field));
            }
        }
        common
    }
}

/// What holds for one task only.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskSpec {
    #[serde(flatten)]
    pub settings: Settings,
    /// The first is the task's main metric.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Vec<Metric>,
}

/// The configuration of a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Manifest {
    /// What wrote the run. Defaults are compared only between runs of one format.
    #[serde(skip_serializing_if = "is_default")]
    pub format: String,
    #[serde(flatten)]
    pub settings: Settings,
    /// Settings that differ by task.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: BTreeMap<String, TaskSpec>,
    /// Metrics of every task that declares none of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Vec<Metric>,
    #[serde(skip_serializing_if = "is_default")]
    pub suites: BTreeMap<String, Suite>,
    /// Names that only select tasks, and have no score.
    #[serde(skip_serializing_if = "is_default")]
    pub task_tags: BTreeMap<String, Vec<String>>,
    /// Layers in which the format records every setting that is set, so that absent means default.
    #[serde(skip_serializing_if = "is_default")]
    pub absent_is_default: BTreeSet<Layer>,
    /// Fields in those layers that only some versions or backends record, so that absent means unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub sometimes_recorded: BTreeSet<String>,
    /// Aliases (`model.id`), each with what would change its meaning.
    #[serde(skip_serializing_if = "is_default")]
    pub changeable: BTreeMap<String, String>,
    /// Fields that only say where cases or prompts came from. The cases themselves overrule them.
    #[serde(skip_serializing_if = "is_default")]
    pub stand_ins: BTreeSet<String>,
    /// For a field, the fields or layers whose change would explain its own (`*` is any other change).
    #[serde(skip_serializing_if = "is_default")]
    pub follows: BTreeMap<String, BTreeSet<String>>,
    /// Answers came from a test double, so the run says nothing about a live model.
    #[serde(skip_serializing_if = "is_default")]
    pub test_double: bool,
    /// Keys that this version does not know.
    #[serde(flatten)]
    pub other: Fields,
}

impl Manifest {
    /// A manifest from the full settings of each task. What they share is stated once.
    pub fn from_tasks(format: &str, mut tasks: BTreeMap<String, TaskSpec>) -> Self {
        let settings = Settings::extract_common(tasks.values_mut().map(|task| &mut task.settings).collect());
        Self { format: format.into(), settings, tasks, ..Self::default() }
    }

    pub fn plan(&mut self, task: &str, cases: u64) {
        let planned = self.settings.task.entry("planned".into()).or_insert_with(|| json!({}));
        if let Some(planned) = planned.as_object_mut() {
            planned.insert(task.into(), cases.into());
        }
    }

    /// How many cases the run meant to have in `task`: a count, or the length of a list of ids.
    pub fn planned(&self, task: &str) -> Option<u64> {
        let planned = self.settings.task.get("planned")?.get(task)?;
        planned.as_array().map(|ids| ids.len() as u64).or(planned.as_f64().map(|count| count as u64))
    }

    pub fn task_names(&self) -> impl Iterator<Item = &String> {
        let planned = self.settings.task.get("planned").and_then(Value::as_object);
        self.tasks.keys().chain(planned.into_iter().flat_map(|planned| planned.keys()))
    }

    /// The task behind a longer spelling of its name, as `humaneval` is behind `humaneval:3shot`. Else `name` itself.
    pub fn task_named<'a>(&'a self, name: &'a str) -> &'a str {
        match self.task_tags.get(name).map(Vec::as_slice) {
            Some([task]) if name.starts_with(&format!("{task}:")) => task,
            _ => name,
        }
    }

    pub fn add_follows(&mut self, field: &str, roots: &[&str]) {
        self.follows.entry(field.into()).or_default().extend(roots.iter().map(|root| root.to_string()));
    }

    /// The settings declared for `task`. Unset values, removed credentials and withheld addresses are left out.
    pub fn declared(&self, task: &str) -> Settings {
        let mut settings = self.settings.clone_without_plan();
        settings.overlay(self.tasks.get(task).map(|spec| spec.settings.clone()).unwrap_or_default());
        for fields in settings.maps_mut() {
            fields.retain(|_, value| !value.is_null() && value != "[redacted]" && value.get(SALTED).is_none());
        }
        for name in CIRCUMSTANCES {
            settings.circumstances.extend(settings.runtime.remove_entry(name));
        }
        settings
    }

    /// Adds a later manifest of the same run, and returns the fields that it contradicts.
    pub fn merge(&mut self, later: Self) -> Vec<String> {
        let mut replaced = self.settings.overlay(later.settings);
        for (name, spec) in later.tasks {
            let ours = self.tasks.entry(name).or_default();
            replaced.extend(ours.settings.overlay(spec.settings));
            if ours.metrics.is_empty() {
                ours.metrics = spec.metrics;
            }
        }
        if !later.format.is_empty() {
            self.format = later.format;
        }
        if self.metrics.is_empty() {
            self.metrics = later.metrics;
        }
        self.suites.extend(later.suites);
        self.task_tags.extend(later.task_tags);
        self.absent_is_default.extend(later.absent_is_default);
        self.sometimes_recorded.extend(later.sometimes_recorded);
        self.changeable.extend(later.changeable);
        self.stand_ins.extend(later.stand_ins);
        self.follows.extend(later.follows);
        self.test_double |= later.test_double;
        self.other.extend(later.other);
        replaced
    }

    /// Replaces wording and local detail by digests, and returns the wording and the local detail.
    pub fn conceal(&mut self) -> (Vec<Value>, Vec<Value>) {
        let (mut wording, mut local) = (BTreeMap::new(), BTreeMap::new());
        for (layer, field, value) in self.values_mut() {
            if layer.is_none() && ADDRESSES.contains(&field) && *value != NOT_OBSERVABLE {
                let original = json!([hex::encode(rand::random::<[u8; 16]>()), value.take()]);
                *value = json!({SALTED: Digest::of_value(&original)});
                local.insert(Digest::of_value(&original), original);
                continue;
            }
            let is_site = is_local(value);
            if let Some(original) = conceal(layer, value, is_site) {
                if is_site { &mut local } else { &mut wording }.insert(Digest::of_value(&original), original);
            }
        }
        (wording.into_values().collect(), local.into_values().collect())
    }

    /// Puts back those concealed values that are among `originals`.
    pub fn reveal(&mut self, originals: &BTreeMap<Digest, Value>) {
        for (_, _, value) in self.values_mut() {
            if let Some(original) = concealed(value).and_then(|digest| originals.get(&digest)) {
                *value = original.clone();
            } else if let Some(salted) =
                Digest::deserialize(&value[SALTED]).ok().and_then(|digest| originals.get(&digest))
            {
                *value = salted[1].clone();
            }
        }
    }

    fn values_mut(&mut self) -> impl Iterator<Item = (Option<Layer>, &str, &mut Value)> {
        let settings =
            std::iter::once(&mut self.settings).chain(self.tasks.values_mut().map(|task| &mut task.settings));
        let layers = settings.flat_map(|settings| settings.maps_mut().into_iter().enumerate());
        // Nothing is known about unknown keys, so they get the strictest treatment, that of messages.
        layers.chain([(Layer::Messages as usize, &mut self.other)]).flat_map(|(at, fields)| {
            fields.iter_mut().filter(|(field, _)| *field != "planned").map(move |(field, value)| {
                let layer = Layer::ALL.get(at).copied().filter(|_| !CIRCUMSTANCES.contains(&field.as_str()));
                (layer, field.as_str(), value)
            })
        })
    }
}

impl Settings {
    /// The plan lists every task, so copying it for each one would take quadratic time.
    fn clone_without_plan(&self) -> Self {
        let task = self.task.iter().filter(|(field, _)| *field != "planned");
        let mut copy = Self {
            task: task.map(|(field, value)| (field.clone(), value.clone())).collect(),
            circumstances: self.circumstances.clone(),
            ..Self::default()
        };
        for layer in &Layer::ALL[1..] {
            copy.layer_mut(*layer).clone_from(self.layer(*layer));
        }
        copy
    }
}

/// The digest by which a setting is compared, which is the same whether or not it is concealed.
pub fn setting_digest(value: &Value) -> Digest {
    concealed(value).unwrap_or_else(|| Digest::of_value(value))
}

/// Replaces `value` by its digest if it may hold prompt text, or if `always`, and returns what it was.
pub fn conceal(layer: Option<Layer>, value: &mut Value, always: bool) -> Option<Value> {
    let is_prompt = matches!(layer, Some(Layer::Messages | Layer::Template));
    let is_wording = any_string(value, &|text| is_prompt || text.len() > 128 || text.contains(char::is_whitespace));
    let is_marker = concealed(value).is_some() || *value == NOT_OBSERVABLE || *value == "[redacted]";
    ((always || is_wording) && !is_marker).then(|| std::mem::replace(value, json!({"sha256": Digest::of_value(value)})))
}

/// Whether `value` holds an endpoint address or a path on someone's machine.
pub fn is_local(value: &Value) -> bool {
    any_string(value, &|text| {
        let is_drive = text.get(1..3).is_some_and(|rest| rest == ":\\" || rest == ":/");
        let is_path = ["/", "./", "../", "~/", "\\\\"].iter().any(|start| text.starts_with(start));
        let is_file =
            text.contains('/') && [".json", ".jsonl", ".csv", ".gguf", ".py"].iter().any(|end| text.ends_with(end));
        !text.contains('\n') && (is_drive || is_path || is_file || text.contains("://") || text.contains("=/"))
    })
}

fn concealed(value: &Value) -> Option<Digest> {
    let members = value.as_object().filter(|members| members.len() == 1)?;
    Digest::deserialize(members.get("sha256")?).ok()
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
    fn concealing_hides_text_and_places_but_keeps_digests() {
        let original: Manifest = serde_json::from_value(json!({
            "messages": {"system": "Pirate", "shots": 2},
            "model": {"id": "/srv/weights"},
            "runtime": {"host": "gpu7"},
            "note": "anything",
        }))
        .unwrap();
        let mut manifest = original.clone();
        let (wording, local) = manifest.conceal();
        assert_eq!((wording.len(), local.len()), (2, 2));
        let stored = serde_json::to_string(&manifest).unwrap();
        assert!(["Pirate", "srv", "gpu7", "anything"].iter().all(|text| !stored.contains(text)), "{stored}");
        assert_eq!(setting_digest(&manifest.settings.model["id"]), setting_digest(&original.settings.model["id"]));
        manifest.reveal(&wording.into_iter().chain(local).map(|value| (Digest::of_value(&value), value)).collect());
        assert_eq!(manifest, original);
    }
}
