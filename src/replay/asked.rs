//! What a run's requests had in common, which decides what a probe of their server says about the run.

use crate::evidence::{Defect, Event, Item, SettingMap, Summary};
use crate::wire::Probe;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Asked {
    /// How often each model was asked for.
    models: BTreeMap<String, u64>,
    /// The settings that every request sent. None before the first.
    always_sent: Option<BTreeSet<String>>,
}

impl Asked {
    pub fn add(&mut self, observed: &SettingMap) {
        if let Some(model) = observed.get("model.id").and_then(|model| model.as_str()) {
            *self.models.entry(model.into()).or_default() += 1;
        }
        let always_sent = self.always_sent.get_or_insert_with(|| observed.keys().cloned().collect());
        always_sent.retain(|path| observed.contains_key(path));
    }

    /// The one that was asked for most often.
    pub fn model(&self) -> Option<&str> {
        self.models.iter().max_by_key(|(_, times)| **times).map(|(model, _)| model.as_str())
    }

    /// What the server said of itself, and a defect if that changed while the run was under way.
    pub fn probed(&self, before: &Probe, after: &Probe) -> Vec<Item> {
        let is_sent =
            |name: &str| self.always_sent.as_ref().is_some_and(|sent| sent.contains(&format!("decoding.{name}")));
        let mut manifest = after.manifest(self.model(), &is_sent);
        manifest.merge(before.manifest(self.model(), &is_sent));
        let mut items = vec![Event::Manifest(Box::new(manifest)).into()];
        let changed = before.differences(after, self.model());
        if !changed.is_empty() {
            let defect = Defect::Execution(format!("the server changed during the run: {}", changed.join(", ")));
            items.push(Event::Summary(Summary { defects: vec![defect], ..Summary::default() }).into());
        }
        items
    }
}
