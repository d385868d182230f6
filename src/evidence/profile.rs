//! What the cases of a run add up to. It holds no case's text, so it outlives erasure and needs no key.

use super::json::is_default;
use super::text::Asked;
use super::{Content, Digest, GradeTally, Layer, Manifest, Response, Setting, SettingMap, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// A setting that takes more values than this within a task is no setting of the task.
const DISTINCT_VALUES_MAX: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub tasks: BTreeMap<String, TaskProfile>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskProfile {
    /// The set of cases, by content.
    pub cases: Option<Digest>,
    /// Which id each case has.
    pub ids: Option<Digest>,
    /// The set of requests.
    pub prompts: Option<Digest>,
    /// The values seen in calls, by `layer.field`.
    pub observed: BTreeMap<String, Vec<Setting>>,
    /// How many responses repeat the case and the trial of another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeated: u64,
    /// What the built-in graders made of the grades, for each metric that has one. None if they were not asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grades: Option<BTreeMap<String, GradeTally>>,
}

impl Profile {
    /// The settings in force for `task`: those declared, overruled by those seen in its calls.
    pub fn settings(&self, manifest: &Manifest, task: &str) -> Settings {
        let mut settings = manifest.declared(task);
        let Some(profile) = self.tasks.get(task) else { return settings };
        for (path, values) in &profile.observed {
            match Layer::of_path(path) {
                Some((layer, field)) => settings.set(layer, field, as_one_setting(Some(layer), values)),
                None => {
                    settings.set_circumstance(path.trim_start_matches("circumstances."), as_one_setting(None, values));
                }
            }
        }
        settings
    }

    /// Whether the built-in graders were asked about every task.
    pub fn has_all_grades(&self) -> bool {
        self.tasks.values().all(|task| task.grades.is_some())
    }

    /// The same profile with digests in place of wording and local detail.
    pub fn concealed(mut self) -> Self {
        for (path, values) in self.tasks.values_mut().flat_map(|task| &mut task.observed) {
            let layer = Layer::of_path(path).map(|(layer, _)| layer);
            for value in values {
                value.conceal_if_private(layer);
            }
        }
        self
    }
}

/// The values that calls showed for one field.
fn as_one_setting(layer: Option<Layer>, values: &[Setting]) -> Setting {
    if let [only] = values {
        return only.clone();
    }
    if values.len() > DISTINCT_VALUES_MAX {
        return Setting::NotObservable;
    }
    // Digests, so that the list compares equal whether or not its members are concealed.
    if values.iter().any(|value| value.is_concealed() || value.is_private(layer)) {
        return Value::from_iter(values.iter().map(|value| value.digest().to_string())).into();
    }
    Value::from_iter(values.iter().map(|value| value.to_json().into_owned())).into()
}

/// Builds a [`Profile`] from responses in any order, in about 100 bytes a case.
#[derive(Default)]
pub struct Profiler {
    tasks: BTreeMap<String, TaskProfiler>,
}

#[derive(Default)]
struct TaskProfiler {
    cases: Vec<CaseDigests>,
    observed: BTreeMap<String, BTreeMap<Digest, Setting>>,
}

/// The digests of one response. They are the costly part of profiling, and can be worked out on any thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CaseDigests {
    id: Digest,
    trial: u32,
    content: Option<Digest>,
    request: Option<Digest>,
}

impl CaseDigests {
    pub fn of(response: &Response) -> Self {
        let content = Asked::of(response).map(|asked| Content::of(&asked, response));
        Self::of_content(response, content.as_ref())
    }

    pub(super) fn of_content(response: &Response, content: Option<&Content>) -> Self {
        Self {
            id: Digest::of(&response.case),
            trial: response.trial,
            content: content.map(Content::digest),
            request: content.and_then(Content::request_digest),
        }
    }
}

impl Profiler {
    pub fn add(&mut self, task: &str, digests: CaseDigests, observed: &SettingMap) {
        let task = super::entry_named(&mut self.tasks, task);
        task.cases.push(digests);
        for (path, value) in observed {
            let values = super::entry_named(&mut task.observed, path);
            if values.len() <= DISTINCT_VALUES_MAX && !values.values().any(|known| known == value) {
                values.insert(value.digest(), value.clone());
            }
        }
    }

    pub fn finish(self) -> Profile {
        Profile { tasks: self.tasks.into_iter().map(|(name, task)| (name, task.finish())).collect() }
    }
}

impl TaskProfiler {
    fn finish(mut self) -> TaskProfile {
        self.cases.sort_unstable();
        let repeats = self.cases.windows(2).filter(|pair| pair[0].id == pair[1].id && pair[0].trial == pair[1].trial);
        let repeated = repeats.count() as u64;
        self.cases.dedup_by_key(|case| case.id);
        let cases = set_digest(self.cases.iter().map(|case| case.content));
        let named = self.cases.iter().flat_map(|case| [Some(case.id), case.content]).flatten();
        TaskProfile {
            cases,
            ids: cases.map(|_| Digest::of_parts(named.map(|digest| digest.0))),
            prompts: set_digest(self.cases.iter().map(|case| case.request)),
            observed: self.observed.into_iter().map(|(path, seen)| (path, seen.into_values().collect())).collect(),
            repeated,
            grades: None,
        }
    }
}

/// The digest of a set, whatever its order. None if any member is unknown.
fn set_digest(members: impl Iterator<Item = Option<Digest>>) -> Option<Digest> {
    let mut members: Vec<_> = members.collect::<Option<_>>()?;
    members.sort_unstable();
    Some(Digest::of_parts(members.iter().map(|digest| digest.0)))
}
