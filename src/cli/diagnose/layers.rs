//! The layers of a diagnosis as text.

use super::text::at_most;
use crate::audit::Diagnosis;
use crate::cli::screen::{DIM, DOUBT, PLAIN, Screen, WIDTH, at_first_difference};
use crate::words::{count, plain, some_of};
use crate::workspace::{Change, LayerReport, LayerStatus, Setting};
use serde_json::Value;
use std::collections::BTreeSet;

/// The columns that a layer's name and status take.
const LABEL_WIDTH: usize = 21;

pub fn draw(screen: &mut Screen, diagnosis: &Diagnosis, all: bool) {
    screen.heading("Layers");
    for report in &diagnosis.layers {
        let (style, status) = match report.status {
            LayerStatus::Changed => (DOUBT, "CHANGED"),
            LayerStatus::Circumstantial => (PLAIN, "same*"),
            other => (DIM, other.name()),
        };
        let mut label = format!("  {:<10}{status:<9}", report.layer);
        let lines = lines(report, all);
        if lines.is_empty() {
            screen.item(style, label.trim_end(), "");
        }
        for line in lines {
            screen.item(style, &label, line);
            label = " ".repeat(LABEL_WIDTH);
        }
    }
    if !diagnosis.unobservable.is_empty() {
        screen.item(DIM, "  not seen  ", some_of(&diagnosis.unobservable));
    }
    if diagnosis.layers.iter().any(|report| !report.circumstances.is_empty()) {
        screen.item(DIM, "  * a circumstance, outside the identity; --strict counts it", "");
    }
}

fn lines(report: &LayerReport, all: bool) -> Vec<String> {
    let mut changes: Vec<_> = report.changes.iter().map(|change| (change, "")).collect();
    changes.extend(report.circumstances.iter().map(|change| (change, "*")));
    if all {
        changes.extend(report.follow_on.iter().map(|change| (change, "")));
    }
    let most = at_most(3, all);
    let mut lines: Vec<_> = changes.iter().take(most).flat_map(|(change, mark)| describe(change, mark)).collect();
    if changes.len() > most {
        lines.push(format!("and {} more; --all shows them", changes.len() - most));
    }
    let follow_on = || report.follow_on.iter().filter(|change| change.cases.is_none());
    if !all && let Some(root) = follow_on().find_map(|change| change.follows.as_ref()) {
        let fields: BTreeSet<_> = follow_on().map(|change| &change.field).collect();
        lines.push(format!("{} followed from {root}", some_of(fields)));
    }
    lines
}

/// A change in one line, or in three where its values are long.
fn describe(change: &Change, mark: &str) -> Vec<String> {
    const ROOM: usize = WIDTH - LABEL_WIDTH;
    let json_a = change.a.to_json();
    let json_b = change.b.to_json();
    let mut title = format!("{mark}{}", change.field);
    let mut values = [&*json_a, &*json_b];
    // Of two structures that differ in one place, only that place is of interest.
    while let Some((step, inner)) = only_difference(values) {
        title += &step;
        values = inner;
    }
    if title.len() > 32 {
        title = format!("{mark}{}…{}", change.field, &title[title.rfind('.').unwrap_or(title.len())..]);
    }
    title += &scope(change);
    let [a, b] = values.map(|value| match value {
        Value::Array(items) if items.iter().all(Value::is_string) && change.field == "tasks" => {
            some_of(items.iter().filter_map(Value::as_str))
        }
        _ => Setting::from(value.clone()).to_string(),
    });
    let short = plain(&format!("{title}: {a} → {b}"));
    if short.chars().count() <= ROOM {
        return vec![short];
    }
    let [a, b] = at_first_difference(&a, &b, ROOM - 2);
    vec![format!("{title}:"), format!("A {a}"), format!("B {b}")]
}

fn scope(change: &Change) -> String {
    let mut scope = String::new();
    if let Some(cases @ 1..) = change.cases {
        scope += &format!(" of {}", count(cases, "case"));
    }
    if !change.tasks.is_empty() {
        scope += &format!(" in {}", some_of(&change.tasks));
    }
    if let Some(case) = &change.case {
        scope += &format!(" (first: {case})");
    }
    if let Some(root) = &change.follows {
        scope += &format!(" after {root}");
    }
    scope
}

/// The step to the one member in which two structures differ, and its two values.
fn only_difference([a, b]: [&Value; 2]) -> Option<(String, [&Value; 2])> {
    let is_concealed = |value: &Value| Setting::from(value.clone()).is_concealed();
    let mut members: Vec<_> = match (a, b) {
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).enumerate().map(|(at, (a, b))| (format!("[{at}]"), [a, b])).collect()
        }
        (Value::Object(ours), Value::Object(theirs)) if !is_concealed(a) && !is_concealed(b) => {
            let keys: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
            keys.into_iter().map(|key| (format!(".{key}"), [&a[key], &b[key]])).collect()
        }
        _ => return None,
    };
    members.retain(|(_, [a, b])| a != b);
    if members.len() == 1 { members.pop() } else { None }
}
