//! What the cases of a run add up to. It holds no case's text, so it outlives erasure and needs no key.

use super::{
    Content, Digest, Fields, Layer, Manifest, NOT_OBSERVABLE, Response, Settings, conceal, is_local, setting_digest,
};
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
    pub observed: BTreeMap<String, Vec<Value>>,
}

impl Profile {
    pub fn settings(&self, manifest: &Manifest, task: &str) -> Settings {
        let mut settings = manifest.declared(task);
        for (path, values) in self.tasks.get(task).iter().flat_map(|task| &task.observed) {
            let value = match &values[..] {
                [only] => only.clone(),
                many if many.len() > DISTINCT_VALUES_MAX => NOT_OBSERVABLE.into(),
                // Digests, so that the list compares equal whether or not its members are concealed.
                many if many.iter().any(|value| must_conceal(path, value)) => {
                    many.iter().map(|value| setting_digest(value).to_string()).collect()
                }
                many => many.into(),
            };
            match Layer::of_path(path) {
                Some((layer, field)) => settings.set(layer, field, value),
                None => settings.set_circumstance(path.trim_start_matches("circumstances."), value),
            }
        }
        settings
    }

    /// The same profile with digests in place of wording and local detail.
    pub fn concealed(mut self) -> Self {
        for (path, values) in self.tasks.values_mut().flat_map(|task| &mut task.observed) {
            for value in values {
                conceal(Layer::of_path(path).map(|(layer, _)| layer), value, is_local(value));
            }
        }
        self
    }
}

fn must_conceal(path: &str, value: &Value) -> bool {
    let layer = Layer::of_path(path).map(|(layer, _)| layer);
    value.get("sha256").is_some() || conceal(layer, &mut value.clone(), is_local(value)).is_some()
}

/// Builds a [`Profile`] from responses in any order, in about 100 bytes a case.
#[derive(Default)]
pub struct Profiler {
    tasks: BTreeMap<String, TaskProfiler>,
}

#[derive(Default)]
struct TaskProfiler {
    cases: Vec<CaseDigests>,
    observed: BTreeMap<String, BTreeMap<Digest, Value>>,
}

/// The digests of one response.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CaseDigests {
    id: Digest,
    trial: u32,
    content: Option<Digest>,
    request: Option<Digest>,
}

impl Profiler {
    /// The costly half of [`Self::add`], which can run on any thread.
    pub fn sight(response: &Response) -> CaseDigests {
        Self::sight_content(response, Content::of(response, false).as_ref())
    }

    pub(super) fn sight_content(response: &Response, content: Option<&Content>) -> CaseDigests {
        let (id, request) = (Digest::of(&response.case), content.and_then(Content::request_digest));
        CaseDigests { id, trial: response.trial, content: content.map(Content::digest), request }
    }

    pub fn add(&mut self, task: &str, digests: CaseDigests, observed: &Fields) {
        if !self.tasks.contains_key(task) {
            self.tasks.insert(task.into(), TaskProfiler::default());
        }
        let task = self.tasks.get_mut(task).expect("just inserted");
        task.cases.push(digests);
        for (path, value) in observed {
            let values = task.observed.entry(path.clone()).or_default();
            if values.len() <= DISTINCT_VALUES_MAX && !values.values().any(|known| known == value) {
                values.insert(setting_digest(value), value.clone());
            }
        }
    }

    pub fn finish(self) -> Profile {
        let profile = |mut task: TaskProfiler| {
            task.cases.sort_unstable();
            task.cases.dedup_by_key(|case| case.id);
            let set = |digests: Option<Vec<Digest>>| {
                let mut digests = digests?;
                digests.sort_unstable();
                Some(Digest::of_parts(digests.iter().map(|digest| digest.0)))
            };
            let cases = set(task.cases.iter().map(|case| case.content).collect());
            let named = task.cases.iter().flat_map(|case| [Some(case.id), case.content]).flatten();
            TaskProfile {
                cases,
                ids: cases.map(|_| Digest::of_parts(named.map(|digest| digest.0))),
                prompts: set(task.cases.iter().map(|case| case.request).collect()),
                observed: task.observed.into_iter().map(|(path, seen)| (path, seen.into_values().collect())).collect(),
            }
        };
        Profile { tasks: self.tasks.into_iter().map(|(name, task)| (name, profile(task))).collect() }
    }
}
