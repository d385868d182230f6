//! The configuration of a run.

use super::conceal::ADDRESSES;
use super::json::is_default;
use super::settings::CIRCUMSTANCES;
use super::{Layer, Metric, Plan, Setting, SettingMap, Settings, Suite};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::{BTreeMap, BTreeSet};

const PLANNED: &str = "planned";
const STARTED: &str = "started";

/// What holds for one task only.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskSpec {
    /// Those that differ from the run's.
    #[serde(flatten)]
    pub settings: Settings,
    /// The first is the task's main metric.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Vec<Metric>,
}

/// The configuration of a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
// `remote` makes the derived code into plain functions, which the two impls below wrap.
#[serde(default, remote = "Self")]
#[schemars(rename = "Manifest")]
pub struct Manifest {
    /// What wrote the run. Defaults are compared only between runs of one format.
    #[serde(skip_serializing_if = "is_default")]
    pub format: String,
    /// What holds for every task.
    #[serde(flatten)]
    pub settings: Settings,
    /// Written among the settings, as `task.planned`.
    #[serde(skip)]
    pub plan: Plan,
    /// When the run began, by the harness's own clock, as in `2026-03-01T09:30:00Z`. It is no part of any identity.
    #[serde(skip_deserializing, skip_serializing_if = "is_default")]
    #[schemars(!skip_deserializing, with = "Option<String>")]
    pub started: Option<jiff::Timestamp>,
    /// Settings that differ by task.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: BTreeMap<String, TaskSpec>,
    /// Metrics of every task that declares none of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Vec<Metric>,
    /// The order of `metrics` is not the user's choice, so a gate asks which one to judge.
    #[serde(skip_serializing_if = "is_default")]
    pub no_main_metric: bool,
    /// Groups of tasks that have a score of their own, by name.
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
    pub other: SettingMap,
}

impl Manifest {
    /// A manifest from the full settings of each task. What they share is stated once.
    pub fn from_tasks(format: &str, mut tasks: BTreeMap<String, TaskSpec>) -> Self {
        let settings = Settings::extract_common(tasks.values_mut().map(|task| &mut task.settings).collect());
        Self { format: format.into(), settings, tasks, ..Self::default() }
    }

    pub(crate) fn task_names(&self) -> impl Iterator<Item = &String> {
        self.tasks.keys().chain(self.plan.tasks())
    }

    /// The metrics that are declared for `task`. The first is the main one.
    pub fn declared_metrics(&self, task: &str) -> &[Metric] {
        match self.tasks.get(task) {
            Some(spec) if !spec.metrics.is_empty() => &spec.metrics,
            _ => &self.metrics,
        }
    }

    /// The task behind a longer spelling of its name, as `humaneval` is behind `humaneval:3shot`. Else `name` itself.
    pub fn task_named<'a>(&'a self, name: &'a str) -> &'a str {
        match self.task_tags.get(name).map(Vec::as_slice) {
            Some([task]) if name.starts_with(&format!("{task}:")) => task,
            _ => name,
        }
    }

    pub(crate) fn add_follows(&mut self, field: &str, roots: &[&str]) {
        self.follows.entry(field.into()).or_default().extend(roots.iter().map(|root| root.to_string()));
    }

    /// The settings declared for `task`. Unset values, removed credentials and withheld addresses are left out.
    pub fn declared(&self, task: &str) -> Settings {
        let mut settings = self.settings.clone();
        if let Some(spec) = self.tasks.get(task) {
            settings.overlay(spec.settings.clone());
        }
        for (_, fields) in settings.sections_mut() {
            fields.retain(|_, value| !matches!(value, Setting::Default | Setting::Redacted));
        }
        for name in CIRCUMSTANCES {
            if let Some(value) = settings.runtime.remove(name) {
                settings.circumstances.insert(name.into(), value);
            }
        }
        settings.circumstances.retain(|name, value| !(value.is_withheld() && ADDRESSES.contains(&name.as_str())));
        settings
    }

    /// How many trials each case of `task` was meant to have.
    pub(crate) fn planned_trials(&self, task: &str) -> Option<u64> {
        let own = self.tasks.get(task).map(|spec| &spec.settings);
        let mut sections = own.into_iter().chain([&self.settings]).flat_map(|of| [&of.runtime, &of.circumstances]);
        sections.find_map(|section| section.get("trials"))?.as_u64()
    }

    /// Whether `trials` counts answers that the harness grades together, as lm-eval's `repeats` does.
    pub(crate) fn logs_draws_as_one_trial(&self) -> bool {
        self.format == "lm-eval"
    }

    /// Adds a later manifest of the same run, and returns the fields that it contradicts.
    pub fn merge(&mut self, later: Self) -> Vec<String> {
        let mut replaced = self.settings.overlay(later.settings);
        self.plan.extend(later.plan);
        self.started = self.started.or(later.started);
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
        self.no_main_metric |= later.no_main_metric;
        self.other.extend(later.other);
        replaced
    }
}

impl Serialize for Manifest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut written = self.clone();
        if !self.plan.is_empty() {
            written.settings.set(Layer::Task, PLANNED, serde_json::json!(self.plan));
        }
        Manifest::serialize(&written, serializer)
    }
}

impl<'de> Deserialize<'de> for Manifest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut manifest = Manifest::deserialize(deserializer)?;
        if let Some(written) = manifest.settings.task.remove(PLANNED) {
            let problem = r#"`task.planned` must give each task's cases, as in {"planned":{"sums":20}}"#;
            manifest.plan = written.known().and_then(Plan::read).ok_or_else(|| serde::de::Error::custom(problem))?;
        }
        // Any other value under this key is the user's own, and is kept among the unknown keys.
        manifest.started = manifest.other.get(STARTED).and_then(|written| written.as_str()?.parse().ok());
        if manifest.started.is_some() {
            manifest.other.remove(STARTED);
        }
        Ok(manifest)
    }
}
