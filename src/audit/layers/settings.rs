//! Changes that the settings of two runs show.

use super::{Change, Differences};
use crate::evidence::{Layer, Run, Setting, SettingMap};
use serde_json::Value;
use std::collections::BTreeSet;

/// Compares the settings of one task, which has `names` in the two runs.
pub(super) fn compare(runs: [&Run; 2], names: [&str; 2]) -> Differences {
    let a = runs[0].settings(names[0]);
    let b = runs[1].settings(names[1]);
    let declared = [runs[0].manifest.declared(names[0]), runs[1].manifest.declared(names[1])];
    let is_one_format = runs[0].manifest.format == runs[1].manifest.format;
    let are_two_harnesses = !is_one_format && runs.iter().all(|run| !run.manifest.format.is_empty());
    let mut found = Differences::default();
    for layer in Layer::ALL {
        let has_defaults = is_one_format && runs.iter().all(|run| run.manifest.absent_is_default.contains(&layer));
        if has_defaults && a.layer(layer).is_empty() && b.layer(layer).is_empty() {
            found.compared.insert(layer);
        }
        for (field, values) in side_by_side(a.layer(layer), b.layer(layer)) {
            let is_hidden = |value: &Option<&Setting>| *value == Some(&Setting::NotObservable);
            if values.iter().all(is_hidden) {
                continue;
            }
            let is_declared = declared.iter().any(|settings| settings.layer(layer).contains_key(field));
            let absent_is_default = || has_defaults && is_declared && !is_sometimes_recorded(runs, layer, field);
            // Two harnesses mean different things by a name, except for the model's and the decoding settings.
            let is_foreign = are_two_harnesses && !matches!(layer, Layer::Model | Layer::Decoding) && field != "system";
            if values.iter().any(is_hidden) || is_foreign || (values.contains(&None) && !absent_is_default()) {
                found.unknown.push((layer, field.clone()));
                continue;
            }
            let Some(is_same) = same_value(runs, Some(layer), field, values) else {
                found.withheld.push((layer, field.clone()));
                continue;
            };
            found.compared.insert(layer);
            if is_same {
                continue;
            }
            let change = change(field, values);
            // A provider that answers from many builds at once pins none of them.
            let is_list = |value: &Setting| value.known().is_some_and(Value::is_array);
            if field == "fingerprint" && (is_list(&change.a) || is_list(&change.b)) {
                found.circumstances.push(change);
                continue;
            }
            if layer == Layer::Decoding && !is_declared {
                found.undeclared.insert(field.clone());
            }
            found.changes.push((layer, change));
        }
    }
    for (field, values) in side_by_side(&a.circumstances, &b.circumstances) {
        found.circumstances.extend(changed_circumstance(runs, field, values));
    }
    let [double_a, double_b] = runs.map(|run| run.manifest.test_double);
    if double_a != double_b {
        found.changes.push((Layer::Model, Change::new("test_double", double_a, double_b)));
    }
    if names[0] != names[1] && is_one_format {
        found.changes.push((Layer::Task, Change::new("name", names[0], names[1])));
    }
    found
}

fn is_sometimes_recorded(runs: [&Run; 2], layer: Layer, field: &str) -> bool {
    let path = format!("{layer}.{field}");
    runs.iter().any(|run| run.manifest.sometimes_recorded.contains(&path))
}

/// A circumstance that only one run gives is unknown, except that the number of trials is 1 by default.
fn changed_circumstance(runs: [&Run; 2], field: &str, values: [Option<&Setting>; 2]) -> Option<Change> {
    match values {
        [Some(given), None] | [None, Some(given)] if field != "trials" || given.is(1) => None,
        _ if same_value(runs, None, field, values) == Some(false) => Some(change(field, values)),
        _ => None,
    }
}

fn side_by_side<'a>(
    a: &'a SettingMap,
    b: &'a SettingMap,
) -> impl Iterator<Item = (&'a String, [Option<&'a Setting>; 2])> {
    let fields: BTreeSet<_> = a.keys().chain(b.keys()).collect();
    fields.into_iter().map(|field| (field, [a.get(field), b.get(field)]))
}

/// None if that cannot be told.
fn same_value(runs: [&Run; 2], layer: Option<Layer>, field: &str, values: [Option<&Setting>; 2]) -> Option<bool> {
    let [Some(a), Some(b)] = values else { return Some(false) };
    // Only text is withheld, so a withheld value is not the number or the name on the other side.
    if (a.is_withheld() && b.is_clear(layer, field)) || (b.is_withheld() && a.is_clear(layer, field)) {
        return Some(false);
    }
    same_setting(runs, [a, b])
}

/// Whether a value of the first run is that of the second. None if that cannot be told.
pub fn same_setting(runs: [&Run; 2], [a, b]: [&Setting; 2]) -> Option<bool> {
    if a == b {
        return Some(true);
    }
    runs[0].fingerprint_of(a)?.same_as(runs[1].fingerprint_of(b)?)
}

fn change(field: &str, [a, b]: [Option<&Setting>; 2]) -> Change {
    Change::new(field, a.cloned().unwrap_or_default(), b.cloned().unwrap_or_default())
}
