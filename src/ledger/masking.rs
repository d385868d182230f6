//! Applies a policy's mask to a run's events, before any of them becomes a record.
//!
//! What an event becomes depends only on the events before it, and never on how they were cut into batches.

use crate::error::{Error, Result};
use crate::evidence::{Digest, Event, Item, json};
use crate::privacy::{Echoes, Mask, Repeats};
use rayon::prelude::*;
use serde_json::Value;
use std::borrow::Cow;
use std::ops::Range;

/// One run's masking, from batch to batch.
#[derive(Default)]
pub struct Masker {
    echoes: Echoes,
    /// Counts the events, or the sets of them that one piece of a log gave.
    time: u64,
    /// Something other than labels has come.
    has_results: bool,
    has_warned: bool,
}

/// An event on its way through.
struct Pending {
    /// None if it holds no text.
    tree: Option<Value>,
    field_values: Vec<String>,
    time: u64,
    /// It may repeat values of its case that are not at hand.
    is_blind: bool,
}

impl Masker {
    pub fn apply(&mut self, mask: &Mask, items: &mut [Item]) -> Result<()> {
        let mut pending = items.par_iter().map(|item| read(mask, item)).collect::<Result<Vec<_>>>()?;
        let mut masked = 0;
        for unit in units(items) {
            if self.echoes.is_full() {
                self.mask_all(mask, &mut items[masked..unit.start], &mut pending[masked..unit.start])?;
                masked = unit.start;
                self.echoes.forget_older_half();
            }
            if mask.has_fields() {
                self.learn(&items[unit.clone()], &mut pending[unit]);
            }
        }
        self.mask_all(mask, &mut items[masked..], &mut pending[masked..])
    }

    fn learn(&mut self, items: &[Item], pending: &mut [Pending]) {
        self.time += 1;
        for (item, pending) in items.iter().zip(&*pending) {
            for value in &pending.field_values {
                self.echoes.add(value, self.time);
            }
            if let (Event::Response(_) | Event::Raw(_), Some(case)) = (&item.event, case_number(item)) {
                self.echoes.add_case(case);
            }
            self.has_results |= !matches!(item.event, Event::Label(_));
        }
        for (item, pending) in items.iter().zip(pending) {
            pending.time = self.time;
            // Labels that come alone are written by someone who reads the run as it is stored, masked.
            pending.is_blind = self.has_results && case_number(item).is_some_and(|case| !self.echoes.knows_case(case));
        }
    }

    fn mask_all(&mut self, mask: &Mask, items: &mut [Item], pending: &mut [Pending]) -> Result<()> {
        let outcomes = items.par_iter_mut().zip(&mut *pending).map(|(item, pending)| {
            let repeats = if pending.is_blind { Repeats::Unknown } else { Repeats::Known(&self.echoes, pending.time) };
            let Some(tree) = pending.tree.take() else { return Ok(false) };
            Ok(mask_one(mask, item, tree, repeats)? && pending.is_blind)
        });
        let were_masked_whole = outcomes.collect::<Result<Vec<_>>>()?;
        if were_masked_whole.contains(&true) && !self.has_warned {
            self.has_warned = true;
            tracing::warn!(
                "the policy masks fields, and a grade or label did not follow its case's response, so all its text is \
                 masked; send the response first, in the same command"
            );
        }
        Ok(())
    }
}

/// Each event is a unit of its own, except that a piece of a log is one with the events that were read from it: it may
/// hold a field that they only repeat. A reader of logs never parts those.
fn units(items: &[Item]) -> Vec<Range<usize>> {
    let is_raw = |item: &Item| matches!(item.event, Event::Raw(_));
    let mut units = Vec::new();
    let mut start = 0;
    for together in items.chunk_by(|a, b| a.event.case() == b.event.case() && (!is_raw(a) || is_raw(b))) {
        let end = start + together.len();
        if together.last().is_some_and(is_raw) {
            units.push(start..end);
        } else {
            units.extend((start..end).map(|at| at..at + 1));
        }
        start = end;
    }
    units
}

fn case_number(item: &Item) -> Option<u64> {
    item.event.case().map(|(task, case)| Digest::of_parts([task, case]).number())
}

/// An event that cannot be parsed is refused, never stored unmasked.
fn read(mask: &Mask, item: &Item) -> Result<Pending> {
    let tree = match (&item.event, &item.line) {
        (Event::Close | Event::Profile(_) | Event::Keyed(_) | Event::Absent { .. } | Event::Sources(_), _) => None,
        (Event::Raw(raw), _) => {
            Some(json::value(&raw.bytes).unwrap_or_else(|_| String::from_utf8_lossy(&raw.bytes).into()))
        }
        (_, Some(line)) => Some(json::value(line)?),
        (event, None) => Some(json::value(&event.to_line())?),
    };
    let field_values = tree.as_ref().map(|tree| mask.field_values(tree)).unwrap_or_default();
    Ok(Pending { tree, field_values, time: 0, is_blind: false })
}

/// What holds a run together. A mask that changed these would merge cases or break scores.
fn structure_of(event: &Event) -> &'static [&'static str] {
    match event {
        Event::Manifest(_) => {
            &["kind", "run", "task/planned", "tasks/*/metrics/*/name", "metrics/*/name", "suites", "task_tags"]
        }
        Event::Response(_) => &["kind", "run", "task", "case", "status", "calls"],
        Event::Grade(_) => &["kind", "run", "task", "case", "metric", "score"],
        Event::Label(_) => &["kind", "run", "task", "case", "label"],
        Event::Summary(_) => {
            &["kind", "run", "scores/*/task", "scores/*/metric", "scores/*/score", "scores/*/stderr", "scores/*/cases"]
        }
        Event::Call(_) => &["kind", "run", "id", "status", "request/base64", "response/base64"],
        _ => &[],
    }
}

/// Returns whether any of the event's text was masked.
fn mask_one(mask: &Mask, item: &mut Item, mut tree: Value, repeats: Repeats) -> Result<bool> {
    require_opaque_ids(mask, &item.event, &tree)?;
    let mut is_masked = mask_bodies(mask, &item.event, &mut tree, repeats);
    is_masked |= mask.apply(&mut tree, structure_of(&item.event), repeats);
    item.redacted |= is_masked;
    if let Event::Raw(raw) = &mut item.event {
        if is_masked {
            raw.bytes = if let Value::String(text) = tree { text.into() } else { json::to_vec(&tree) };
        }
        return Ok(is_masked);
    }
    // Readers take a run's name from its opening record, so the event loses nothing by this.
    let mut is_renamed = false;
    if let Some(Cow::Owned(name)) = tree["run"].as_str().map(|name| mask.apply_to_str(name)) {
        tree["run"] = name.into();
        is_renamed = true;
    }
    if is_masked || is_renamed {
        let line = json::to_vec(&tree);
        let hint = "the policy masks a field that must keep its type; mask one inside it";
        item.event = Event::parse(&line).map_err(|error| error.hint(hint))?.1;
        if item.line.is_some() {
            item.line = Some(line);
        }
    }
    Ok(is_masked)
}

fn require_opaque_ids(mask: &Mask, event: &Event, tree: &Value) -> Result<()> {
    let mut has_match = event.case().is_some_and(|(_, id)| mask.matches(id));
    if let (Event::Manifest(_), Some(plan)) = (event, tree["task"]["planned"].as_object()) {
        has_match |= plan.values().filter_map(Value::as_array).flatten().any(|id| mask.matches(&json::text(id)));
    }
    if has_match {
        return Err(Error::input("a case's id matches the policy's mask, and ids are stored with the scores")
            .hint("give the cases opaque ids"));
    }
    Ok(())
}

/// Masks what a call's bodies hide from a search of their strings: text in base64, and text that a stream spreads out.
fn mask_bodies(mask: &Mask, event: &Event, tree: &mut Value, repeats: Repeats) -> bool {
    let Event::Call(call) = event else { return false };
    let mut is_masked = false;
    for (name, body) in [("request", &call.request), ("response", &call.response)] {
        let mut text = String::from_utf8_lossy(&body.bytes()).into_owned();
        let mut is_changed = name == "response" && mask.apply_to_answer(&mut text, repeats);
        let mut text = Value::String(text);
        if !tree[name].is_string() {
            is_changed |= mask.apply(&mut text, &[], repeats);
        }
        if is_changed {
            tree[name] = text;
            is_masked = true;
        }
    }
    is_masked
}

#[cfg(test)]
mod tests;
