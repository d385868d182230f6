//! The differences of all tasks, with equal ones stated once.

use super::{Change, Differences, LayerReport, LayerStatus};
use crate::evidence::{Digest, Layer};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Merged {
    /// A circumstance has no layer.
    changes: Vec<(Option<Layer>, Change)>,
    places: BTreeMap<ChangeKey, usize>,
    compared: BTreeSet<Layer>,
    unknown: BTreeSet<(Layer, String)>,
    withheld: BTreeSet<Layer>,
}

/// What makes two changes one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChangeKey {
    layer: Option<Layer>,
    field: String,
    /// None for a change that cases show, whose values are only those of the first.
    values: Option<[Digest; 2]>,
    is_follow_on: bool,
}

impl Merged {
    pub(super) fn add(&mut self, task: Option<&str>, found: Differences) {
        self.compared.extend(found.compared);
        self.withheld.extend(found.withheld.iter().map(|(layer, _)| *layer));
        self.unknown.extend(found.unknown.into_iter().chain(found.withheld));
        for (layer, change) in found.changes {
            self.add_change(task, Some(layer), change);
        }
        for change in found.circumstances {
            self.add_change(task, None, change);
        }
    }

    fn add_change(&mut self, task: Option<&str>, layer: Option<Layer>, mut change: Change) {
        let values = if change.cases.is_none() { Some([change.a.digest(), change.b.digest()]) } else { None };
        let key = ChangeKey { layer, field: change.field.clone(), values, is_follow_on: change.follows.is_some() };
        change.tasks.extend(task.map(String::from));
        let Some(&place) = self.places.get(&key) else {
            self.places.insert(key, self.changes.len());
            self.changes.push((layer, change));
            return;
        };
        let (_, merged) = &mut self.changes[place];
        merged.tasks.extend(change.tasks);
        merged.cases = merged.cases.zip(change.cases).map(|(so_far, more)| so_far + more);
    }

    pub(super) fn finish(mut self, task_count: usize) -> Vec<LayerReport> {
        for (_, change) in &mut self.changes {
            if change.tasks.len() == task_count && change.cases.is_none() {
                change.tasks.clear();
            }
        }
        Layer::ALL.into_iter().map(|layer| self.report(layer)).collect()
    }

    fn report(&self, layer: Layer) -> LayerReport {
        let mut changes = Vec::new();
        let mut follow_on = Vec::new();
        let mut circumstances = Vec::new();
        for (own_layer, change) in &self.changes {
            match *own_layer {
                Some(own) if own == layer && change.follows.is_some() => follow_on.push(change.clone()),
                Some(own) if own == layer => changes.push(change.clone()),
                None if layer == Layer::Runtime => circumstances.push(change.clone()),
                _ => {}
            }
        }
        let withheld = self.withheld.contains(&layer);
        let status = if !changes.is_empty() {
            LayerStatus::Changed
        } else if withheld {
            LayerStatus::Unknown
        } else if !circumstances.is_empty() {
            LayerStatus::Circumstantial
        } else if self.compared.contains(&layer) {
            LayerStatus::Same
        } else {
            LayerStatus::Unknown
        };
        let unknown = self.unknown.iter().filter(|(own, _)| *own == layer).map(|(_, field)| field.clone()).collect();
        LayerReport { layer, status, changes, follow_on, circumstances, unknown, withheld }
    }
}
