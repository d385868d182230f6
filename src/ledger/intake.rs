//! Events to drafts. Text and scores go into separate records, so that each can be locked, erased or published alone.

use super::draft::{ActivePolicy, Draft};
use super::masking::Masker;
use super::numbering::Numbering;
use super::sharing::{Shared, Sharer, place_of_prompt};
use crate::error::Result;
use crate::evidence::{
    CaseDigests, Digest, DigestKey, Digests, Event, Expected, Handles, Item, Label, Manifest, Profile, Profiler,
    Regrader, Response, json,
};
use crate::grade::GradeMatcher;
use crate::parallel;
use crate::proof::body::{Base, COMPRESS_FROM_BYTES};
use crate::proof::{Kind, RunId};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

/// A raw record is compressed against a response only this few events before it, as they must share a commit.
const TIED_EVENTS_MAX: usize = 256;
const GRADE_KEYS: [&str; 9] = ["kind", "task", "case", "trial", "metric", "score", "weight", "unparsed", "edited_from"];
const LABEL_KEYS: [&str; 4] = ["kind", "task", "case", "label"];

/// One run on its way in.
pub struct OpenRun {
    id: RunId,
    pub policy: Arc<ActivePolicy>,
    numbering: Numbering,
    pub digest_key: DigestKey,
    /// How many of the run's records have passed through here, those that open it included.
    pub position: u64,
    /// How many of them the ledger already has. They are not written again, so nothing can be compressed against them.
    pub known: u64,
    manifest: Manifest,
    changed_settings: BTreeSet<String>,
    profiler: Profiler,
    grades: GradeMatcher,
    masker: Masker,
    sharer: Sharer,
}

/// The records of one event. They go into one commit.
pub struct Group {
    pub position: u64,
    pub drafts: Vec<Draft>,
    /// What its first record is compressed against, which the ledger must have first.
    pub shared: Option<Arc<Shared>>,
    /// It must go into the same commit as the group before it.
    pub is_tied: bool,
}

/// All that is worked out from one event's text, which is done on many threads.
struct Prepared {
    large: Option<Large>,
    drafts: Vec<Draft>,
    /// For a response: its digests, and the scores that the built-in graders give it.
    response: Option<(CaseDigests, Vec<Expected>)>,
}

/// An event's first record, where it is large enough to be compressed against another.
struct Large {
    kind: Kind,
    content: Vec<u8>,
    prompt: Option<Range<usize>>,
    subject: Option<u64>,
    redacted: bool,
    /// The place of its group in the batch.
    group: usize,
}

impl OpenRun {
    /// `position` is how many records open the run.
    pub fn new(
        id: RunId,
        policy: Arc<ActivePolicy>,
        numbering: Numbering,
        digest_key: DigestKey,
        position: u64,
    ) -> Self {
        Self {
            id,
            policy,
            numbering,
            digest_key,
            position,
            known: 0,
            manifest: Manifest::default(),
            changed_settings: BTreeSet::new(),
            profiler: Profiler::default(),
            grades: GradeMatcher::default(),
            masker: Masker::default(),
            sharer: Sharer::default(),
        }
    }

    pub fn prepare(&mut self, mut items: Vec<Item>) -> Result<Vec<Group>> {
        if let Some(mask) = &self.policy.mask {
            self.masker.apply(mask, &mut items)?;
        }
        for item in &items {
            match &item.event {
                Event::Manifest(manifest) => {
                    self.changed_settings.extend(self.manifest.merge((**manifest).clone()));
                    self.grades.graders.note_manifest();
                }
                Event::Response(response) => self.grades.graders.prepare(&self.manifest, &response.task),
                Event::Grade(grade) => self.grades.graders.prepare(&self.manifest, &grade.task),
                _ => {}
            }
        }
        let prepared = parallel::map_mut(&mut items, |item| self.prepare_one(item));
        let mut groups = Vec::with_capacity(items.len());
        let mut larges = Vec::new();
        for (item, prepared) in items.into_iter().zip(prepared) {
            let Prepared { large, drafts, response } = prepared?;
            match (item.event, response) {
                (Event::Response(response), Some((digests, expected))) => {
                    self.profiler.add(&response.task, digests, &response.observed);
                    self.grades.add_response(&response, expected, item.redacted);
                }
                (Event::Grade(grade), _) => self.grades.add_grade(grade),
                _ => {}
            }
            let count =
                drafts.iter().filter(|draft| draft.kind.is_part_of_run()).count() + usize::from(large.is_some());
            larges.extend(large.map(|large| Large { group: groups.len(), ..large }));
            groups.push(Group { position: self.position, drafts, shared: None, is_tied: false });
            self.position += count as u64;
        }
        self.compress(&larges, &mut groups)?;
        Ok(groups)
    }

    /// Puts the draft of each large record first in its group: a raw one against its response, the others against
    /// the text that they share with other cases.
    fn compress(&mut self, larges: &[Large], groups: &mut [Group]) -> Result<()> {
        let mut leading = Vec::<(&Large, Vec<&Large>)>::new();
        for large in larges {
            let is_treated_alike = self.policy.rule(large.kind) == self.policy.rule(Kind::RESPONSE);
            if let Some((response, raws)) = leading.last_mut()
                && (response.kind, large.kind) == (Kind::RESPONSE, Kind::RAW)
                && is_treated_alike
                && response.subject == large.subject
                && groups[response.group].position >= self.known
                && large.group - response.group < TIED_EVENTS_MAX
            {
                raws.push(large);
                for group in &mut groups[response.group + 1..=large.group] {
                    group.is_tied = true;
                }
                continue;
            }
            if let Some(prompt) = large.prompt.clone().filter(|_| is_treated_alike) {
                groups[large.group].shared =
                    self.sharer.find(&large.content[prompt], large.subject, self.id, &self.policy)?;
            }
            leading.push((large, Vec::new()));
        }
        let bytes = larges.iter().map(|large| large.content.len()).sum();
        let drafted = parallel::map(&leading, bytes, |(first, raws)| {
            let draft = self.draft_large(first, groups[first.group].shared.as_deref().map(Shared::as_base))?;
            let commitment = draft.commitment;
            let mut drafts = vec![(first.group, draft)];
            for raw in raws {
                drafts.push((
                    raw.group,
                    self.draft_large(raw, Some(Base { commitment: &commitment, content: &first.content }))?,
                ));
            }
            Ok::<_, crate::Error>(drafts)
        });
        for drafts in drafted {
            for (group, draft) in drafts? {
                groups[group].drafts.insert(0, draft);
            }
        }
        Ok(())
    }

    fn draft_large(&self, large: &Large, base: Option<Base>) -> Result<Draft> {
        let mut draft =
            self.policy.draft_against(large.kind, &large.content, base)?.expect("only what is stored is large");
        draft.redacted = large.redacted;
        Ok(draft.about(Some(self.id), large.subject))
    }

    /// What the events so far add up to. It leaves nothing behind, as the run is about to close.
    pub fn take_profile(&mut self) -> (Profile, Manifest) {
        let manifest = std::mem::take(&mut self.manifest);
        let mut profile = std::mem::take(&mut self.profiler).finish();
        profile.changed = std::mem::take(&mut self.changed_settings);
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
        let mut prepared = self.drafts(item)?;
        if let Event::Response(response) = &mut item.event {
            prepared.response = Some((CaseDigests::of(response), self.grades.graders.expect(response)));
            response.drop_text();
        }
        Ok(prepared)
    }

    fn drafts(&self, item: &mut Item) -> Result<Prepared> {
        let subject = match &item.event {
            Event::Call(call) => Some(self.numbering.call(&call.id)),
            event => event.case().map(|(task, case)| self.numbering.case(task, case)),
        };
        let mut prepared = Prepared { large: None, drafts: Vec::with_capacity(1), response: None };
        for (kind, content) in self.contents(item) {
            let may_share = matches!(kind, Kind::RESPONSE | Kind::CALL | Kind::RAW) && self.policy.rule(kind).store;
            if may_share && content.len() >= COMPRESS_FROM_BYTES {
                let prompt = if kind == Kind::RAW { None } else { place_of_prompt(&content) };
                prepared.large = Some(Large { kind, content, prompt, subject, redacted: item.redacted, group: 0 });
            } else if let Some(mut draft) = self.policy.draft(kind, &content)? {
                draft.redacted = item.redacted;
                prepared.drafts.push(draft.about(Some(self.id), subject));
            }
        }
        Ok(prepared)
    }

    /// The records that an event becomes, in order. It takes the item's line and its raw bytes.
    fn contents(&self, item: &mut Item) -> Vec<(Kind, Vec<u8>)> {
        if let Event::Raw(raw) = &mut item.event {
            let kind = if raw.case.is_some() { Kind::RAW } else { Kind::HEADER };
            return vec![(kind, std::mem::take(&mut raw.bytes))];
        }
        let mut line = item.line.take();
        if let Some(line) = &mut line {
            Event::remove_run(line);
        }
        let whole = |line: Option<Vec<u8>>| line.unwrap_or_else(|| item.event.to_line());
        match &item.event {
            Event::Manifest(manifest) => self.manifest_contents(manifest.clone()),
            Event::Response(response) if self.needs_outcome(response) => {
                vec![
                    (Kind::RESPONSE, whole(line)),
                    (Kind::OUTCOME, Event::Response(response.bare(self).into()).to_line()),
                ]
            }
            Event::Response(_) => vec![(Kind::RESPONSE, whole(line))],
            Event::Grade(grade) if grade.has_text() || has_unknown_keys(&line, &GRADE_KEYS) => {
                vec![(Kind::GRADE_DETAIL, whole(line)), (Kind::GRADE, Event::Grade(grade.bare()).to_line())]
            }
            Event::Grade(_) => vec![(Kind::GRADE, whole(line))],
            Event::Label(label) => {
                let bare = (Kind::LABEL, Event::Label(Label { note: None, by: None, ..label.clone() }).to_line());
                let has_text = label.note.is_some() || has_unknown_keys(&line, &LABEL_KEYS);
                if has_text { vec![(Kind::NOTE, whole(line)), bare] } else { vec![bare] }
            }
            Event::Summary(summary) => {
                let bare = (Kind::SUMMARY, Event::Summary(summary.bare()).to_line());
                // A line may hold text under keys that this version does not know.
                let has_text = line.is_some() || summary.unfinished.is_some() || !summary.defects.is_empty();
                if has_text { vec![(Kind::SUMMARY_DETAIL, whole(line)), bare] } else { vec![bare] }
            }
            Event::Sources(sources) => {
                self.policy.digest_records(Digests { sources: sources.clone(), ..Digests::default() }, &self.digest_key)
            }
            Event::Call(_) => vec![(Kind::CALL, whole(line))],
            Event::Raw(_) | Event::Close | Event::Profile(_) | Event::Keyed(_) | Event::Absent { .. } => Vec::new(),
        }
    }

    /// What was taken out of a manifest goes before it, so that a reader has all of it when the manifest comes.
    fn manifest_contents(&self, mut manifest: Box<Manifest>) -> Vec<(Kind, Vec<u8>)> {
        let originals = manifest.conceal(rand::random);
        let mut records = Vec::new();
        for (kind, values) in [(Kind::WORDING, originals.wording), (Kind::SITE, originals.local)] {
            if !values.is_empty() {
                records.push((kind, json::to_vec(&Vec::from_iter(values.values()))));
            }
        }
        if let Some(detail) = originals.detail {
            records.push((Kind::MANIFEST_DETAIL, json::to_vec(&detail)));
        }
        let digests = Digests { settings: originals.digests, ..Digests::default() };
        records.extend(self.policy.digest_records(digests, &self.digest_key));
        records.push((Kind::MANIFEST, Event::Manifest(manifest).to_line()));
        records
    }

    fn needs_outcome(&self, response: &Response) -> bool {
        response.is_notable() || !self.policy.rule(Kind::RESPONSE).store
    }
}

impl Handles for OpenRun {
    fn group(&self, group: &str) -> Digest {
        self.digest_key.apply(Digest::of_parts([&self.id.0, group.as_bytes()]))
    }

    fn call(&self, id: &str) -> String {
        self.numbering.call_handle(id)
    }
}

fn has_unknown_keys(line: &Option<Vec<u8>>, known: &[&str]) -> bool {
    let Some(line) = line else { return false };
    match json::parse::<HashMap<String, serde::de::IgnoredAny>>(line) {
        Ok(members) => members.keys().any(|key| !known.contains(&key.as_str())),
        Err(_) => true,
    }
}
