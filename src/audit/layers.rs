//! Compares two runs layer by layer, and reports each change once, at its root.

mod cases;
mod merge;
mod roots;
mod settings;

pub(super) use cases::same_set;
pub(super) use settings::same_setting;

use super::pairing::Pairing;
use super::tally::Tally;
use crate::evidence::{Layer, Run, Setting};
use merge::Merged;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;

/// How a layer compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LayerStatus {
    /// Every field that both runs show agrees.
    Same,
    /// Some field differs.
    Changed,
    /// Only circumstances differ.
    Circumstantial,
    /// No field could be compared, or some of its text is withheld and the rest agrees.
    Unknown,
}

impl LayerStatus {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// One layer of a diagnosis.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LayerReport {
    /// Which layer.
    pub layer: Layer,
    /// How it compares.
    pub status: LayerStatus,
    /// The differences that count against this layer.
    pub changes: Vec<Change>,
    /// Differences that another change explains.
    pub follow_on: Vec<Change>,
    /// Differences that lie outside the evaluation identity.
    pub circumstances: Vec<Change>,
    /// Fields that only one run shows.
    pub unknown: BTreeSet<String>,
    /// Some of its text is locked, withheld or erased together with its digests, so it may differ unseen.
    #[serde(default)]
    pub withheld: bool,
}

/// One field that differs. A null value is the default.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Its name within the layer.
    pub field: String,
    /// Its value in the first run.
    pub a: Setting,
    /// Its value in the second run.
    pub b: Setting,
    /// Where it differs. Empty when it does so in every task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<String>,
    /// For a difference seen in the cases: how many show it. The values are then those of `case`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cases: Option<usize>,
    /// The first case that shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    /// The change that explains this one, as `layer.field`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    /// The field acts through other layers, so it only may be explained by `follows`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub indirect: bool,
    /// The pair whose text the values are the digests of.
    #[serde(skip)]
    pub(super) shown_by: Option<PairPlace>,
}

/// Where a pair lies in its [`Pairing`].
#[derive(Debug, Clone, Copy)]
pub(super) struct PairPlace {
    pub task: usize,
    pub pair: usize,
}

impl LayerReport {
    /// The names of the fields that count against this layer.
    pub(super) fn changed_fields(&self) -> BTreeSet<String> {
        self.changes.iter().map(|change| change.field.clone()).collect()
    }
}

impl Change {
    fn new(field: &str, a: impl Into<Setting>, b: impl Into<Setting>) -> Self {
        Self { field: field.into(), a: a.into(), b: b.into(), ..Self::default() }
    }
}

/// What one task shows, before it is merged with the others.
#[derive(Default)]
struct Differences {
    changes: Vec<(Layer, Change)>,
    circumstances: Vec<Change>,
    compared: BTreeSet<Layer>,
    unknown: Vec<(Layer, String)>,
    /// Fields that both runs have, and whose text cannot be compared.
    withheld: Vec<(Layer, String)>,
    /// Layers in which the cases themselves agree, which overrules the fields that stand in for them.
    settled: BTreeSet<Layer>,
    /// Decoding fields that no run declared, and that the harness chose for the model.
    undeclared: BTreeSet<String>,
    has_rendered_prompts: bool,
}

/// Every layer, in order. The values of a change that cases show are digests.
pub fn compare(runs: [&Run; 2], tallies: [&Tally; 2], pairing: &Pairing) -> Vec<LayerReport> {
    let mut merged = Merged::default();
    for (place, task) in pairing.tasks.iter().enumerate() {
        let mut found = settings::compare(runs, task.names);
        cases::compare(runs, tallies, task, place, &mut found);
        roots::trace(runs, &mut found);
        merged.add(Some(task.names[0]), found);
    }
    if pairing.tasks.is_empty() {
        // With no task in common, only what holds for the whole of each run can be compared.
        let mut found = settings::compare(runs, ["", ""]);
        if runs.iter().any(|run| !run.manifest.tasks.is_empty()) {
            found.changes.retain(|(layer, _)| matches!(layer, Layer::Model | Layer::Runtime));
            found.withheld.retain(|(layer, _)| matches!(layer, Layer::Model | Layer::Runtime));
            found.compared.retain(|layer| matches!(layer, Layer::Model | Layer::Runtime));
        }
        roots::trace(runs, &mut found);
        merged.add(None, found);
    }
    let has_lone_tasks = pairing.lone_tasks.iter().any(|tasks| !tasks.is_empty());
    if has_lone_tasks && runs.iter().all(|run| run.absent_header.is_none() && !run.tasks.is_empty()) {
        let names = |run: &Run| run.tasks.keys().cloned().collect::<Value>();
        let changes = vec![(Layer::Task, Change::new("tasks", names(runs[0]), names(runs[1])))];
        merged.add(None, Differences { changes, ..Differences::default() });
    }
    merged.finish(pairing.tasks.len())
}

/// The layers that may have changed unseen.
pub fn withheld(reports: &[LayerReport]) -> Vec<Layer> {
    reports.iter().filter(|report| report.withheld && report.changes.is_empty()).map(|report| report.layer).collect()
}

pub fn changed(reports: &[LayerReport]) -> impl Iterator<Item = &LayerReport> {
    reports.iter().filter(|report| report.status == LayerStatus::Changed)
}
