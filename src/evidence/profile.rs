//! What the cases of a run add up to. Without its text and its digests, it outlives erasure and needs no key.

use super::json::is_default;
use super::text::Asked;
use super::{
    Content, Digest, Digests, GradeTally, Identity, Layer, Manifest, Response, SetDigests, Setting, SettingMap,
    Settings,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// A setting that takes more values than this within a task is no setting of the task.
const DISTINCT_VALUES_MAX: usize = 16;
/// The one setting to whose list a harness adds entries of its own.
const STOP_SEQUENCES: &str = "decoding.stop";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub tasks: BTreeMap<String, TaskProfile>,
    /// The fields, as `layer.field`, to which a later manifest gave another value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskProfile {
    #[serde(flatten)]
    pub sets: SetDigests,
    /// Its cases have digests, and they are not at hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digests_apart: bool,
    /// The values seen in calls, by `layer.field`.
    pub observed: BTreeMap<String, Vec<Setting>>,
    /// Those of `observed` in which a call differed from what was declared. None if the recorder did not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_applied: Option<BTreeSet<String>>,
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
            match layer_and_field(path) {
                (Some(layer), field) => settings.set(layer, field, as_one_setting(Some(layer), values)),
                (None, field) => settings.set_circumstance(field, as_one_setting(None, values)),
            }
        }
        settings
    }

    /// Whether the built-in graders were asked about every task.
    pub fn has_all_grades(&self) -> bool {
        self.tasks.values().all(|task| task.grades.is_some())
    }

    /// Takes out all text and all digests of text, and returns the digests. What they showed of the run's own
    /// soundness stays. `new_handle` must give fresh random bytes on each call.
    pub fn conceal(&mut self, manifest: &Manifest, new_handle: impl Fn() -> [u8; 32]) -> Digests {
        let identity = Identity::new(manifest, self).map(|identity| identity.evaluation);
        let mut digests = Digests { identity, ..Digests::default() };
        let mut handles = BTreeMap::new();
        for (name, task) in &mut self.tasks {
            if !task.observed.is_empty() {
                task.not_applied = Some(task.fields_that_were(Applied::No, &manifest.declared(name)));
            }
            if task.sets != SetDigests::default() {
                digests.tasks.insert(name.clone(), std::mem::take(&mut task.sets));
                task.digests_apart = true;
            }
            for (path, values) in &mut task.observed {
                let (layer, field) = layer_and_field(path);
                if values.iter().all(|value| value.is_clear(layer, field) || value.is_withheld()) {
                    continue;
                }
                // One handle stands for all the values together, as they are compared together.
                let digest = as_one_setting(layer, values).digest();
                let handle = *handles.entry(digest).or_insert_with(|| Digest(new_handle()));
                digests.settings.insert(handle, digest);
                values.fill(Setting::Salted(handle));
            }
        }
        digests
    }

    /// Puts back the digests that [`Self::conceal`] took out, as far as they are at hand.
    pub fn reveal(&mut self, digests: &Digests) {
        for (name, task) in &mut self.tasks {
            if let Some(sets) = digests.tasks.get(name) {
                task.sets = *sets;
                task.digests_apart = false;
            }
            for value in task.observed.values_mut().flatten() {
                value.reveal_digest(&digests.settings);
            }
        }
    }
}

/// Whether a declared setting was sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Applied {
    Yes,
    No,
    CannotTell,
}

impl TaskProfile {
    /// The fields, as `layer.field`, that in some call were as `wanted`.
    pub fn fields_that_were(&self, wanted: Applied, declared: &Settings) -> BTreeSet<String> {
        let mut fields = BTreeSet::new();
        for (path, sent) in &self.observed {
            let Some((layer, field)) = Layer::of_path(path) else { continue };
            let Some(declared) = declared.layer(layer).get(field) else { continue };
            if sent.iter().any(|sent| self.applied(path, declared, sent) == wanted) {
                fields.insert(path.clone());
            }
        }
        fields
    }

    /// A declared list need only be part of what was sent.
    fn applied(&self, path: &str, declared: &Setting, sent: &Setting) -> Applied {
        if let Some(not_applied) = &self.not_applied {
            return if not_applied.contains(path) { Applied::No } else { Applied::Yes };
        }
        if *declared == Setting::NotObservable || declared.digest() == sent.digest() {
            return Applied::Yes;
        }
        if declared.is_withheld() || (path == STOP_SEQUENCES && (declared.is_concealed() || sent.is_concealed())) {
            return Applied::CannotTell;
        }
        let Some(sent) = sent.known().and_then(|value| value.as_array()) else { return Applied::No };
        let is_among_sent = match declared.known().and_then(|value| value.as_array()) {
            Some(declared) => declared.iter().all(|item| sent.contains(item)),
            None => sent.contains(&declared.to_json()),
        };
        if is_among_sent { Applied::Yes } else { Applied::No }
    }
}

/// A circumstance has no layer.
fn layer_and_field(path: &str) -> (Option<Layer>, &str) {
    match Layer::of_path(path) {
        Some((layer, field)) => (Some(layer), field),
        None => (None, path.trim_start_matches("circumstances.")),
    }
}

/// The values that calls showed for one field.
fn as_one_setting(layer: Option<Layer>, values: &[Setting]) -> Setting {
    if values.len() > DISTINCT_VALUES_MAX {
        return Setting::NotObservable;
    }
    if let [first, others @ ..] = values
        && others.iter().all(|other| other == first)
    {
        return first.clone();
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
        Profile {
            tasks: self.tasks.into_iter().map(|(name, task)| (name, task.finish())).collect(),
            ..Profile::default()
        }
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
        let sets = SetDigests {
            cases,
            ids: cases.map(|_| Digest::of_parts(named.map(|digest| digest.0))),
            prompts: set_digest(self.cases.iter().map(|case| case.request)),
        };
        TaskProfile {
            sets,
            observed: self.observed.into_iter().map(|(path, seen)| (path, seen.into_values().collect())).collect(),
            repeated,
            ..TaskProfile::default()
        }
    }
}

/// The digest of a set, whatever its order. None if any member is unknown.
fn set_digest(members: impl Iterator<Item = Option<Digest>>) -> Option<Digest> {
    let mut members: Vec<_> = members.collect::<Option<_>>()?;
    members.sort_unstable();
    Some(Digest::of_parts(members.iter().map(|digest| digest.0)))
}
