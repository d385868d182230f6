//! Events to drafts. Text and scores go into separate records, so that each can be locked, erased or published alone.

use super::draft::{ActivePolicy, Draft};
use super::runs::Numbering;
use crate::error::{Error, Result};
use crate::evidence::{CaseDigests, Event, Item, Label, Manifest, Profiler, json};
use crate::privacy::Mask;
use crate::proof::{Kind, RunId};
use rayon::prelude::*;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

/// One run on its way in.
pub struct OpenRun {
    pub id: RunId,
    pub name: String,
    pub policy: Arc<ActivePolicy>,
    pub numbering: Numbering,
    /// How many of the run's records have passed through here, the two that open it included.
    pub position: u64,
    pub manifest: Manifest,
    pub profiler: Profiler,
}

/// The records of one event. They go into one commit.
pub struct Group {
    pub position: u64,
    pub drafts: Vec<Draft>,
}

impl Group {
    /// A manifest makes the most.
    pub const DRAFTS_MAX: usize = 3;
}

impl OpenRun {
    pub fn prepare(&mut self, mut items: Vec<Item>) -> Result<Vec<Group>> {
        if let Some(mask) = &self.policy.mask {
            apply_mask(mask, &mut items)?;
        }
        let prepare = |item: &mut Item| {
            // A server may call its model by a path, which would keep every response out of a bundle.
            if let (Event::Response(response), None) = (&mut item.event, &item.line) {
                response.observed.values_mut().filter(|value| value.is_local()).for_each(|value| drop(value.conceal()));
            }
            let drafts = self.drafts(item)?;
            let digests =
                if let Event::Response(response) = &item.event { Some(CaseDigests::of(response)) } else { None };
            // The bulk of the item is freed here, on many threads.
            match &mut item.event {
                Event::Response(response) => {
                    (response.document, response.messages, response.prompt, response.output) = Default::default()
                }
                Event::Raw(raw) => raw.bytes = Vec::new(),
                _ => {}
            }
            item.line = None;
            Ok((drafts, digests))
        };
        let prepared: Vec<Result<(_, Option<CaseDigests>)>> = if items.len() < 32 {
            items.iter_mut().map(prepare).collect()
        } else {
            items.par_iter_mut().map(prepare).collect()
        };
        let mut groups = Vec::with_capacity(items.len());
        for (item, prepared) in items.into_iter().zip(prepared) {
            let (drafts, digests) = prepared?;
            match (item.event, digests) {
                (Event::Response(response), Some(digests)) => {
                    self.profiler.add(&response.task, digests, &response.observed)
                }
                (Event::Manifest(manifest), _) => drop(self.manifest.merge(*manifest)),
                _ => {}
            }
            let count = drafts.iter().filter(|draft| draft.kind.is_part_of_run()).count() as u64;
            groups.push(Group { position: self.position, drafts });
            self.position += count;
        }
        Ok(groups)
    }

    fn drafts(&self, item: &Item) -> Result<Vec<Draft>> {
        let subject = match &item.event {
            Event::Call(call) => Some(self.numbering.call(&call.id)),
            event => event.case().map(|(task, case)| self.numbering.case(task, case)),
        };
        let mut drafts = Vec::with_capacity(1);
        let mut add = |kind, content: &[u8]| {
            let draft = self.policy.draft(kind, content)?;
            drafts.extend(draft.map(|draft| Draft { redacted: item.redacted, ..draft.about(Some(self.id), subject) }));
            Ok::<_, Error>(())
        };
        let whole = || item.line.as_deref().map_or_else(|| item.event.to_line().into(), std::borrow::Cow::from);
        match &item.event {
            Event::Manifest(manifest) => {
                let mut skeleton = manifest.clone();
                let originals = skeleton.conceal(rand::random);
                let wording: Vec<_> = originals.wording.into_values().collect();
                let site: Vec<_> = originals.local.into_values().collect();
                for (kind, values) in
                    [(Kind::WORDING, wording), (Kind::SITE, site)].into_iter().filter(|(_, values)| !values.is_empty())
                {
                    add(kind, &json::to_vec(&values))?;
                }
                add(Kind::MANIFEST, &Event::Manifest(skeleton).to_line())?;
            }
            Event::Response(response) => {
                add(Kind::RESPONSE, &whole())?;
                if response.is_notable() || !self.policy.rule(Kind::RESPONSE).store {
                    add(Kind::OUTCOME, &Event::Response(Box::new(response.bare())).to_line())?;
                }
            }
            Event::Grade(grade) => {
                let has_text = grade.has_text() || has_unknown_keys(item, &GRADE_KEYS);
                if has_text {
                    add(Kind::GRADE_DETAIL, &whole())?;
                }
                add(Kind::GRADE, &if has_text { Event::Grade(grade.bare()).to_line().into() } else { whole() })?;
            }
            Event::Label(label) => {
                if label.note.is_some() || has_unknown_keys(item, &LABEL_KEYS) {
                    add(Kind::NOTE, &whole())?;
                }
                add(Kind::LABEL, &Event::Label(Label { note: None, by: None, ..label.clone() }).to_line())?;
            }
            Event::Summary(_) => {
                add(Kind::SUMMARY, &item.event.to_line())?;
                // Keys that this version does not know may hold text, so they stay out of the scores.
                item.line.iter().try_for_each(|line| add(Kind::HEADER, line))?;
            }
            Event::Sources(digests) => add(Kind::SOURCES, &json::to_vec(digests))?,
            Event::Call(_) => add(Kind::CALL, &whole())?,
            Event::Raw(raw) => add(if raw.case.is_some() { Kind::RAW } else { Kind::HEADER }, &raw.bytes)?,
            Event::Close | Event::Profile(_) | Event::Absent(_) => {}
        }
        Ok(drafts)
    }
}

const GRADE_KEYS: [&str; 10] =
    ["kind", "run", "task", "case", "trial", "metric", "score", "weight", "unparsed", "edited_from"];
const LABEL_KEYS: [&str; 5] = ["kind", "run", "task", "case", "label"];
/// What holds an event together. A mask that changed these would merge cases or break scores.
const STRUCTURAL_KEYS: [&str; 9] = ["kind", "run", "task", "case", "metric", "label", "status", "id", "calls"];

fn has_unknown_keys(item: &Item, known: &[&str]) -> bool {
    let keys = |line: &Vec<u8>| json::parse::<HashMap<String, serde::de::IgnoredAny>>(line).map(HashMap::into_keys);
    item.line
        .as_ref()
        .is_some_and(|line| keys(line).map_or(true, |mut keys| keys.any(|key| !known.contains(&key.as_str()))))
}

fn apply_mask(mask: &Mask, items: &mut [Item]) -> Result<()> {
    let value = |item: &Item| match &item.event {
        Event::Raw(raw) => json::value(&raw.bytes).ok().or_else(|| Some(String::from_utf8_lossy(&raw.bytes).into())),
        Event::Close | Event::Profile(_) | Event::Absent(_) | Event::Summary(_) | Event::Sources(_) => None,
        event => json::value(item.line.as_ref().unwrap_or(&event.to_line())).ok(),
    };
    let values: Vec<_> = items.par_iter().map(value).collect();
    let case = |item: &Item| item.event.case().map(|(task, case)| (task.to_owned(), case.to_owned()));
    let mut echoes = HashMap::<_, Vec<String>>::new();
    for (item, value) in items.iter().zip(&values) {
        value.iter().for_each(|value| mask.gather(value, false, echoes.entry(case(item)).or_default()));
    }
    items.par_iter_mut().zip(values).try_for_each(|(item, value)| {
        let Some(mut value) = value else { return Ok(()) };
        let (case, is_raw) = (case(item), matches!(item.event, Event::Raw(_)));
        let echoes = echoes.get(&case).map_or(&[][..], Vec::as_slice);
        if case.is_some_and(|(_, id)| mask.matches(&id)) {
            return Err(Error::input("a case's id matches the policy's mask, and ids are stored with the scores")
                .hint("give the cases opaque ids"));
        }
        let members = value.as_object_mut().filter(|_| !is_raw);
        let kept: Vec<_> = members
            .map(|members| STRUCTURAL_KEYS.iter().filter_map(|key| members.remove_entry(*key)).collect())
            .unwrap_or_default();
        if !mask.apply(&mut value, echoes) {
            return Ok(());
        }
        value.as_object_mut().into_iter().for_each(|members| members.extend(kept.iter().cloned()));
        item.redacted = true;
        match &mut item.event {
            Event::Raw(raw) => {
                raw.bytes = if let Value::String(text) = value { text.into() } else { json::to_vec(&value) }
            }
            event => {
                let line = json::to_vec(&value);
                *event = Event::parse(&line)
                    .map_err(|error| {
                        error.hint("the policy masks a field that must keep its type; mask one inside it")
                    })?
                    .1;
                item.line = Some(line);
            }
        }
        Ok(())
    })
}
