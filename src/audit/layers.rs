//! Compares two runs layer by layer, and reports each change once, at its root.

mod cases;

use super::pairing::{Pairing, TaskPairs};
use super::tally::Tally;
use crate::evidence::{Layer, Run, Setting, SettingMap};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// How a layer compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LayerStatus {
    /// Every field that both runs show agrees.
    Same,
    /// Some field differs.
    Changed,
    /// Only circumstances differ.
    Circumstantial,
    /// No field could be compared.
    Unknown,
}

impl LayerStatus {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        ["same", "changed", "circumstantial", "unknown"][self as usize]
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
    /// Layers in which the cases themselves agree, which overrules the fields that stand in for them.
    settled: BTreeSet<Layer>,
    /// Decoding fields that no run declared, and that the harness chose for the model.
    undeclared: BTreeSet<String>,
    has_rendered_prompts: bool,
}

pub fn compare(runs: [&Run; 2], tallies: [&Tally; 2], pairing: &Pairing) -> Vec<LayerReport> {
    let mut merged = Merged::default();
    for task in &pairing.tasks {
        let mut found = settings(runs, task.names);
        cases::compare(runs, tallies, task, &mut found);
        merged.add(Some(task), found.rooted(runs));
    }
    if pairing.tasks.is_empty() {
        // With no task in common, only what holds for the whole of each run can be compared.
        let mut found = settings(runs, ["", ""]);
        found.changes.retain(|(layer, _)| {
            matches!(layer, Layer::Model | Layer::Runtime) || runs.iter().all(|run| run.manifest.tasks.is_empty())
        });
        found.compared.retain(|layer| {
            matches!(layer, Layer::Model | Layer::Runtime) || runs.iter().all(|run| run.manifest.tasks.is_empty())
        });
        merged.add(None, found.rooted(runs));
    }
    let [only_a, only_b] = &pairing.lone_tasks;
    if only_a.len() + only_b.len() > 0 && runs.iter().all(|run| run.absent_header.is_none() && !run.tasks.is_empty()) {
        let names = |run: &Run| run.tasks.keys().cloned().collect::<Value>();
        let changes = vec![(Layer::Task, Change::new("tasks", names(runs[0]), names(runs[1])))];
        merged.add(None, Differences { changes, ..Differences::default() });
    }
    merged.finish(pairing.tasks.len())
}

fn settings(runs: [&Run; 2], names: [&str; 2]) -> Differences {
    let [a, b] = [0, 1].map(|side| runs[side].settings(names[side]));
    let declared = [0, 1].map(|side| runs[side].manifest.declared(names[side]));
    let is_one_format = runs[0].manifest.format == runs[1].manifest.format;
    let mut found = Differences::default();
    for layer in Layer::ALL {
        let has_defaults = is_one_format && runs.iter().all(|run| run.manifest.absent_is_default.contains(&layer));
        found
            .compared
            .extend((has_defaults && a.layer(layer).is_empty() && b.layer(layer).is_empty()).then_some(layer));
        for (field, values) in side_by_side(a.layer(layer), b.layer(layer)) {
            let is_declared = declared.iter().any(|settings| settings.layer(layer).contains_key(field));
            let is_optional =
                || runs.iter().any(|run| run.manifest.sometimes_recorded.contains(&format!("{layer}.{field}")));
            let is_hidden = |value: &Option<&Setting>| value.is_some_and(|value| *value == Setting::NotObservable);
            // Two harnesses mean different things by a name, except for the model's and the decoding settings.
            let is_foreign = !is_one_format
                && ![runs[0], runs[1]].iter().any(|run| run.manifest.format.is_empty())
                && !matches!(layer, Layer::Model | Layer::Decoding)
                && field != "system";
            if values.iter().all(is_hidden) {
                continue;
            }
            if values.iter().any(is_hidden)
                || is_foreign
                || (values.contains(&None) && (!has_defaults || !is_declared || is_optional()))
            {
                found.unknown.push((layer, field.clone()));
                continue;
            }
            found.compared.insert(layer);
            let Some(change) = difference(field, values) else { continue };
            // A provider that answers from many builds at once pins none of them.
            if field == "fingerprint"
                && [&change.a, &change.b].iter().any(|value| value.known().is_some_and(Value::is_array))
            {
                found.circumstances.push(change);
                continue;
            }
            found.undeclared.extend((layer == Layer::Decoding && !is_declared).then(|| field.clone()));
            found.changes.push((layer, change));
        }
    }
    for (field, values) in side_by_side(&a.circumstances, &b.circumstances) {
        let trials =
            values.map(|value| value.or(Some(&Setting::Default)).filter(|_| field == "trials" || value.is_some()));
        found.circumstances.extend(difference(field, trials).filter(|change| {
            let is_default =
                change.a == Setting::Default && change.b.is(1) || change.b == Setting::Default && change.a.is(1);
            !trials.contains(&None) && !is_default
        }));
    }
    let doubles = runs.map(|run| run.manifest.test_double);
    found
        .changes
        .extend((doubles[0] != doubles[1]).then(|| (Layer::Model, Change::new("test_double", doubles[0], doubles[1]))));
    found.changes.extend(
        (names[0] != names[1] && is_one_format).then(|| (Layer::Task, Change::new("name", names[0], names[1]))),
    );
    found
}

fn side_by_side<'a>(
    a: &'a SettingMap,
    b: &'a SettingMap,
) -> impl Iterator<Item = (&'a String, [Option<&'a Setting>; 2])> {
    a.keys().chain(b.keys()).collect::<BTreeSet<_>>().into_iter().map(|field| (field, [a.get(field), b.get(field)]))
}

fn difference(field: &str, [a, b]: [Option<&Setting>; 2]) -> Option<Change> {
    (a != b && a.map(Setting::digest) != b.map(Setting::digest))
        .then(|| Change::new(field, a.cloned().unwrap_or_default(), b.cloned().unwrap_or_default()))
}

impl Differences {
    /// Drops stand-ins that the cases overrule, and points each follow-on change at its root.
    fn rooted(mut self, runs: [&Run; 2]) -> Self {
        self.changes.retain(|(layer, change)| {
            let path = format!("{layer}.{}", change.field);
            !(self.settled.contains(layer)
                && change.cases.is_none()
                && runs.iter().any(|run| run.manifest.stand_ins.contains(&path)))
        });
        // Indirect fields go first, so that they never stand as the root of what they caused.
        let roots_of = |layer: Layer, change: &Change| {
            let path = format!("{layer}.{}", change.field);
            let declared = runs.iter().filter_map(|run| run.manifest.follows.get(&path)).flatten().map(String::as_str);
            let mut roots: Vec<&str> = declared
                .filter(|_| {
                    layer != Layer::Messages
                        || change.cases.is_some()
                        || change.field == "tools"
                        || change.field.starts_with("doc_")
                })
                .collect();
            if layer == Layer::Messages && change.cases.is_some() {
                roots.extend(
                    ["messages", "template.chat"].into_iter().chain(self.has_rendered_prompts.then_some("template")),
                );
            }
            if path == "runtime.fingerprint" || (layer == Layer::Decoding && self.undeclared.contains(&change.field)) {
                roots.push("model.id");
            }
            roots
        };
        let roots: Vec<_> = self.changes.iter().map(|(layer, change)| roots_of(*layer, change)).collect();
        for is_indirect in [true, false] {
            for at in (0..self.changes.len()).filter(|&at| roots[at].contains(&"*") == is_indirect) {
                let own_layer = self.changes[at].0;
                let explains = |(layer, other): &&(Layer, Change)| {
                    let is_named = |root: &&str| match *root {
                        "*" => *layer != own_layer,
                        root if root == layer.name() => other.cases.is_none() && other.field != "tools",
                        root => Layer::of_path(root) == Some((*layer, &other.field)),
                    };
                    !other.indirect && !std::ptr::eq(other, &self.changes[at].1) && roots[at].iter().any(is_named)
                };
                let root = self.changes.iter().find(explains).map(|(layer, root)| format!("{layer}.{}", root.field));
                let change = &mut self.changes[at].1;
                (change.indirect, change.follows) = (is_indirect && root.is_some(), root);
            }
        }
        self
    }
}

/// What makes two changes one: the layer, the field, the two values, and whether it follows from another.
type ChangeKey = (Option<Layer>, String, Option<[crate::evidence::Digest; 2]>, bool);

/// The differences of all tasks, with equal ones stated once.
#[derive(Default)]
struct Merged {
    /// A circumstance has no layer.
    changes: Vec<(Option<Layer>, Change)>,
    places: BTreeMap<ChangeKey, usize>,
    compared: BTreeSet<Layer>,
    unknown: BTreeSet<(Layer, String)>,
}

impl Merged {
    fn add(&mut self, task: Option<&TaskPairs>, found: Differences) {
        self.compared.extend(found.compared);
        self.unknown.extend(found.unknown);
        let changes = found.changes.into_iter().map(|(layer, change)| (Some(layer), change));
        for (layer, change) in changes.chain(found.circumstances.into_iter().map(|change| (None, change))) {
            let values = change.cases.is_none().then(|| [&change.a, &change.b].map(Setting::digest));
            let (key, cases) = ((layer, change.field.clone(), values, change.follows.is_some()), change.cases);
            let place = *self.places.entry(key).or_insert_with(|| {
                self.changes.push((layer, Change { cases: cases.map(|_| 0), ..change }));
                self.changes.len() - 1
            });
            let merged = &mut self.changes[place].1;
            merged.tasks.extend(task.map(|task| task.names[0].to_owned()));
            merged.cases = merged.cases.zip(cases).map(|(so_far, more)| so_far + more);
        }
    }

    fn finish(mut self, task_count: usize) -> Vec<LayerReport> {
        for (_, change) in &mut self.changes {
            if change.tasks.len() == task_count && change.cases.is_none() {
                change.tasks.clear();
            }
        }
        let report = |layer: Layer| {
            let of = |wanted| {
                self.changes.iter().filter(move |(layer, _)| *layer == wanted).map(|(_, change)| change.clone())
            };
            let (follow_on, changes): (Vec<_>, Vec<_>) = of(Some(layer)).partition(|change| change.follows.is_some());
            let circumstances: Vec<_> = of(None).filter(|_| layer == Layer::Runtime).collect();
            let status = match () {
                () if !changes.is_empty() => LayerStatus::Changed,
                () if !circumstances.is_empty() => LayerStatus::Circumstantial,
                () if self.compared.contains(&layer) => LayerStatus::Same,
                () => LayerStatus::Unknown,
            };
            let unknown =
                self.unknown.iter().filter(|(own, _)| *own == layer).map(|(_, field)| field.clone()).collect();
            LayerReport { layer, status, changes, follow_on, circumstances, unknown }
        };
        Layer::ALL.map(report).into()
    }
}
