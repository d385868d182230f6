//! Events to drafts. Text and scores go into separate records, so that each can be locked, erased or published alone.

use super::draft::{ActivePolicy, Draft};
use super::masking::Masker;
use super::runs::Numbering;
use crate::error::Result;
use crate::evidence::{
    CaseDigests, Event, Expected, Item, Label, Manifest, Profile, Profiler, Regrader, Response, json,
};
use crate::grade::GradeMatcher;
use crate::proof::{Kind, RunId};
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

/// The `run` record and the `numbering` record.
const OPENING_RECORDS: u64 = 2;
const GRADE_KEYS: [&str; 10] =
    ["kind", "run", "task", "case", "trial", "metric", "score", "weight", "unparsed", "edited_from"];
const LABEL_KEYS: [&str; 5] = ["kind", "run", "task", "case", "label"];

/// One run on its way in.
pub struct OpenRun {
    id: RunId,
    pub policy: Arc<ActivePolicy>,
    numbering: Numbering,
    /// How many of the run's records have passed through here, those that open it included.
    pub position: u64,
    manifest: Manifest,
    profiler: Profiler,
    grades: GradeMatcher,
    masker: Masker,
}

/// The records of one event. They go into one commit.
pub struct Group {
    pub position: u64,
    pub drafts: Vec<Draft>,
}

/// All that is worked out from one event's text, which is done on many threads.
struct Prepared {
    drafts: Vec<Draft>,
    /// For a response: its digests, and the scores that the built-in graders give it.
    response: Option<(CaseDigests, Vec<Expected>)>,
}

impl OpenRun {
    pub fn new(id: RunId, policy: Arc<ActivePolicy>, numbering: Numbering) -> Self {
        Self {
            id,
            policy,
            numbering,
            position: OPENING_RECORDS,
            manifest: Manifest::default(),
            profiler: Profiler::default(),
            grades: GradeMatcher::default(),
            masker: Masker::default(),
        }
    }

    pub fn prepare(&mut self, mut items: Vec<Item>) -> Result<Vec<Group>> {
        if let Some(mask) = &self.policy.mask {
            self.masker.apply(mask, &mut items)?;
        }
        for item in &items {
            match &item.event {
                Event::Manifest(manifest) => {
                    self.manifest.merge((**manifest).clone());
                    self.grades.graders.note_manifest();
                }
                Event::Response(response) => self.grades.graders.prepare(&self.manifest, &response.task),
                Event::Grade(grade) => self.grades.graders.prepare(&self.manifest, &grade.task),
                _ => {}
            }
        }
        let prepared = crate::parallel::map_mut(&mut items, |item| self.prepare_one(item));
        let mut groups = Vec::with_capacity(items.len());
        for (item, prepared) in items.into_iter().zip(prepared) {
            let Prepared { drafts, response } = prepared?;
            match (item.event, response) {
                (Event::Response(response), Some((digests, expected))) => {
                    self.profiler.add(&response.task, digests, &response.observed);
                    self.grades.add_response(&response, expected, item.redacted);
                }
                (Event::Grade(grade), _) => self.grades.add_grade(grade),
                _ => {}
            }
            let count = drafts.iter().filter(|draft| draft.kind.is_part_of_run()).count() as u64;
            groups.push(Group { position: self.position, drafts });
            self.position += count;
        }
        Ok(groups)
    }

    /// What the events so far add up to. It leaves nothing behind, as the run is about to close.
    pub fn take_profile(&mut self) -> (Profile, Manifest) {
        let manifest = std::mem::take(&mut self.manifest);
        let mut profile = std::mem::take(&mut self.profiler).finish();
        std::mem::take(&mut self.grades).finish(&manifest, &mut profile);
        (profile, manifest)
    }

    fn prepare_one(&self, item: &mut Item) -> Result<Prepared> {
        // A server may call its model by a path, which would keep every response out of a bundle.
        if let (Event::Response(response), None) = (&mut item.event, &item.line) {
            for value in response.observed.values_mut().filter(|value| value.is_local()) {
                value.conceal();
            }
        }
        let mut prepared = Prepared { drafts: self.drafts(item)?, response: None };
        item.line = None;
        match &mut item.event {
            Event::Response(response) => {
                prepared.response = Some((CaseDigests::of(response), self.grades.graders.expect(response)));
                response.drop_text();
            }
            Event::Raw(raw) => raw.bytes = Vec::new(),
            _ => {}
        }
        Ok(prepared)
    }

    fn drafts(&self, item: &Item) -> Result<Vec<Draft>> {
        let subject = match &item.event {
            Event::Call(call) => Some(self.numbering.call(&call.id)),
            event => event.case().map(|(task, case)| self.numbering.case(task, case)),
        };
        let mut drafts = Vec::with_capacity(1);
        for (kind, content) in self.contents(item) {
            if let Some(mut draft) = self.policy.draft(kind, &content)? {
                draft.redacted = item.redacted;
                drafts.push(draft.about(Some(self.id), subject));
            }
        }
        Ok(drafts)
    }

    /// The records that an event becomes, in order.
    fn contents<'a>(&self, item: &'a Item) -> Vec<(Kind, Cow<'a, [u8]>)> {
        let line_of = |event: Event| Cow::from(event.to_line());
        let whole = || item.line.as_deref().map_or_else(|| item.event.to_line().into(), Cow::from);
        match &item.event {
            Event::Manifest(manifest) => {
                let mut skeleton = manifest.clone();
                let originals = skeleton.conceal(rand::random);
                let mut records = Vec::new();
                for (kind, values) in [(Kind::WORDING, originals.wording), (Kind::SITE, originals.local)] {
                    if !values.is_empty() {
                        records.push((kind, json::to_vec(&Vec::from_iter(values.values())).into()));
                    }
                }
                records.push((Kind::MANIFEST, line_of(Event::Manifest(skeleton))));
                records
            }
            Event::Response(response) if self.needs_outcome(response) => {
                vec![(Kind::RESPONSE, whole()), (Kind::OUTCOME, line_of(Event::Response(response.bare().into())))]
            }
            Event::Response(_) => vec![(Kind::RESPONSE, whole())],
            Event::Grade(grade) if grade.has_text() || has_unknown_keys(item, &GRADE_KEYS) => {
                vec![(Kind::GRADE_DETAIL, whole()), (Kind::GRADE, line_of(Event::Grade(grade.bare())))]
            }
            Event::Grade(_) => vec![(Kind::GRADE, whole())],
            Event::Label(label) => {
                let bare = (Kind::LABEL, line_of(Event::Label(Label { note: None, by: None, ..label.clone() })));
                let has_text = label.note.is_some() || has_unknown_keys(item, &LABEL_KEYS);
                if has_text { vec![(Kind::NOTE, whole()), bare] } else { vec![bare] }
            }
            Event::Summary(_) => {
                let mut records = vec![(Kind::SUMMARY, item.event.to_line().into())];
                // Keys that this version does not know may hold text, so they stay out of the scores.
                if let Some(line) = &item.line {
                    records.push((Kind::HEADER, line.into()));
                }
                records
            }
            Event::Sources(digests) => vec![(Kind::SOURCES, json::to_vec(digests).into())],
            Event::Call(_) => vec![(Kind::CALL, whole())],
            Event::Raw(raw) if raw.case.is_some() => vec![(Kind::RAW, Cow::from(&raw.bytes))],
            Event::Raw(raw) => vec![(Kind::HEADER, Cow::from(&raw.bytes))],
            Event::Close | Event::Profile(_) | Event::Absent { .. } => Vec::new(),
        }
    }

    fn needs_outcome(&self, response: &Response) -> bool {
        response.is_notable() || !self.policy.rule(Kind::RESPONSE).store
    }
}

fn has_unknown_keys(item: &Item, known: &[&str]) -> bool {
    let Some(line) = &item.line else { return false };
    match json::parse::<HashMap<String, serde::de::IgnoredAny>>(line) {
        Ok(members) => members.keys().any(|key| !known.contains(&key.as_str())),
        Err(_) => true,
    }
}
