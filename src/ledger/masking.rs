//! Applies a policy's mask to events, before any of them becomes a record.

use crate::error::{Error, Result};
use crate::evidence::{CaseRef, Event, Item, json};
use crate::privacy::Mask;
use rayon::prelude::*;
use serde_json::Value;
use std::collections::HashMap;

/// What holds an event together. A mask that changed these would merge cases or break scores.
const STRUCTURAL_KEYS: [&str; 9] = ["kind", "run", "task", "case", "metric", "label", "status", "id", "calls"];

pub fn apply_mask(mask: &Mask, items: &mut [Item]) -> Result<()> {
    let values = items.par_iter().map(maskable).collect::<Result<Vec<_>>>()?;
    // A value that a masked field holds may be repeated anywhere in its case.
    let mut echoes = HashMap::<_, Vec<String>>::new();
    for (item, value) in items.iter().zip(&values) {
        if let Some(value) = value {
            mask.gather(value, false, echoes.entry(case_of(item)).or_default());
        }
    }
    let masked = items.par_iter_mut().zip(values).map(|(item, value)| match value {
        Some(value) => mask_one(mask, item, value, &echoes[&case_of(item)]),
        None => Ok(()),
    });
    masked.collect()
}

fn case_of(item: &Item) -> Option<CaseRef> {
    item.event.case().map(|(task, case)| CaseRef::new(task, case))
}

/// The event as a tree, or None if it holds no text. One that cannot be parsed is refused, never stored unmasked.
fn maskable(item: &Item) -> Result<Option<Value>> {
    Ok(Some(match (&item.event, &item.line) {
        (Event::Close | Event::Profile(_) | Event::Absent { .. } | Event::Summary(_) | Event::Sources(_), _) => {
            return Ok(None);
        }
        (Event::Raw(raw), _) => json::value(&raw.bytes).unwrap_or_else(|_| String::from_utf8_lossy(&raw.bytes).into()),
        (_, Some(line)) => json::value(line)?,
        (event, None) => json::value(&event.to_line())?,
    }))
}

fn mask_one(mask: &Mask, item: &mut Item, mut value: Value, echoes: &[String]) -> Result<()> {
    if item.event.case().is_some_and(|(_, id)| mask.matches(id)) {
        return Err(Error::input("a case's id matches the policy's mask, and ids are stored with the scores")
            .hint("give the cases opaque ids"));
    }
    let is_raw = matches!(item.event, Event::Raw(_));
    let mut structural = Vec::new();
    if !is_raw && let Some(members) = value.as_object_mut() {
        structural.extend(STRUCTURAL_KEYS.iter().filter_map(|key| members.remove_entry(*key)));
    }
    if !mask.apply(&mut value, echoes) {
        return Ok(());
    }
    if let Some(members) = value.as_object_mut() {
        members.extend(structural);
    }
    item.redacted = true;
    if let Event::Raw(raw) = &mut item.event {
        raw.bytes = if let Value::String(text) = value { text.into() } else { json::to_vec(&value) };
        return Ok(());
    }
    let line = json::to_vec(&value);
    let hint = "the policy masks a field that must keep its type; mask one inside it";
    item.event = Event::parse(&line).map_err(|error| error.hint(hint))?.1;
    item.line = Some(line);
    Ok(())
}
