//! Records back to events, for ledgers and bundles alike.

use super::Record;
use crate::error::{Error, Result};
use crate::evidence::json::{self, Nesting};
use crate::evidence::{
    Absence, CaseRef, Detail, Digest, DigestKey, Digests, Event, Item, Keyed, ManifestDetail, Raw, Summary,
};
use crate::proof::{Authority, Kind};
use serde_json::Value;
use std::collections::BTreeMap;

/// Turns the records of one run, in order, into the events that made them.
pub struct RecordDecoder<'a> {
    authority: &'a Authority,
    detail: Detail,
    /// The values that the manifest names by digest.
    originals: BTreeMap<Digest, Value>,
    /// The plain digests of the settings and the cases that the next manifest or profile withholds.
    digests: Digests,
    /// What was taken out of the next manifest, beside its settings.
    manifest_detail: Option<ManifestDetail>,
    /// The reader's own, with which it can compare what it recorded under a policy that locks it out.
    own_key: Option<DigestKey>,
    /// The last case that was named, with its number. The raw evidence that follows it names none.
    last_case: Option<(u64, CaseRef)>,
}

/// A record and, if it can be read, the record that repeats it without its text.
struct Twinned<'a> {
    record: &'a Record,
    twin: Option<&'a Record>,
}

impl<'a> RecordDecoder<'a> {
    pub fn new(authority: &'a Authority, detail: Detail, own_key: Option<DigestKey>) -> Self {
        Self {
            authority,
            detail,
            originals: BTreeMap::new(),
            digests: Digests::default(),
            manifest_detail: None,
            own_key,
            last_case: None,
        }
    }

    pub fn needs(kind: Kind, detail: Detail) -> bool {
        match kind {
            Kind::HEADER | Kind::RAW => detail == Detail::WithRaw,
            Kind::CALL => detail != Detail::Parsed,
            Kind::LABEL | Kind::NOTE | Kind::CLOSE | Kind::KEYED_DIGESTS => true,
            Kind::NAME | Kind::NUMBERING => false,
            _ => kind.is_part_of_run() && (kind.is_content() || kind.is_score()),
        }
    }

    /// `records` must hold all of the run's records in each commit that it reaches, as twins share a commit.
    pub fn items(&mut self, records: &[Record]) -> Result<Vec<Item>> {
        let mut wanted = Vec::<Twinned>::with_capacity(records.len());
        for record in records.iter().filter(|record| Self::needs(record.entry.kind, self.detail)) {
            match wanted.last_mut() {
                Some(whole) if stands_in_for(record, whole.record) => whole.twin = Some(record),
                _ => wanted.push(Twinned { record, twin: None }),
            }
        }
        let bytes = wanted.iter().map(|own| own.record.entry.length as usize).sum();
        let detail = self.detail;
        let parsed = crate::parallel::map(&wanted, bytes, |own| parse_twinned(own, detail));
        let mut items = Vec::with_capacity(wanted.len());
        for (Twinned { record, .. }, item) in wanted.iter().zip(parsed) {
            let failed = |error| Error::failed(error).at(record);
            let Some(mut item) = item.map_err(failed)? else { continue };
            if let Event::Raw(raw) = &item.event
                && !matches!(record.entry.kind, Kind::RAW | Kind::HEADER)
            {
                items.extend(self.keep_aside(record.entry.kind, &raw.bytes).map_err(failed)?);
                continue;
            }
            self.complete(&mut item, record)?;
            items.push(item);
        }
        Ok(items)
    }

    /// Takes in a record that completes a later one. Only keyed digests are passed on as they are.
    fn keep_aside(&mut self, kind: Kind, content: &[u8]) -> Result<Option<Item>> {
        match kind {
            Kind::MANIFEST_DETAIL => self.manifest_detail = Some(json::parse_within(content, Nesting::OfRecord)?),
            Kind::DIGESTS | Kind::KEYED_DIGESTS => {
                let digests: Digests = json::parse_within(content, Nesting::OfRecord)?;
                if digests.key.is_some() {
                    return Ok(Some(Event::Keyed(Box::new(Keyed { digests, own_key: self.own_key })).into()));
                }
                self.digests.merge(digests);
            }
            _ => {
                let values: Vec<Value> = json::parse_within(content, Nesting::OfRecord)?;
                self.originals.extend(values.into_iter().map(|value| (Digest::of_value(&value), value)));
            }
        }
        Ok(None)
    }

    /// Fills in what other records, and the entry, say of an event.
    fn complete(&mut self, item: &mut Item, record: &Record) -> Result<()> {
        match &mut item.event {
            Event::Raw(raw) => {
                if let Some((number, case)) = &self.last_case
                    && Some(*number) == item.case_number
                {
                    raw.case = Some(case.clone());
                }
            }
            Event::Manifest(manifest) => {
                manifest.reveal(&self.originals, &self.digests.settings);
                if self.manifest_detail.take().is_some_and(|detail| !manifest.restore_detail(detail)) {
                    return Err(Error::failed(format!("{record}: it plans other cases than its detail does")));
                }
                item.line = None;
            }
            Event::Profile(profile) => profile.reveal(&self.digests),
            Event::Label(label) => label.by = Some(self.authority.member(record.entry.author)?.name.clone()),
            event if self.detail == Detail::WithRaw => {
                if let Some((number, (task, case))) = item.case_number.zip(event.case()) {
                    self.last_case = Some((number, CaseRef::new(task, case)));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// A record without its text counts for itself only where the whole one before it cannot be read.
fn stands_in_for(bare: &Record, whole: &Record) -> bool {
    whole.body.is_ok()
        && bare.entry.kind.stands_in_for() == Some(whole.entry.kind)
        && bare.entry.index == whole.entry.index + 1
}

/// Readers with and without the text must see the same results, so twins that disagree are refused.
fn parse_twinned(Twinned { record, twin }: &Twinned, detail: Detail) -> Result<Option<Item>> {
    let mut item = parse(record, detail)?;
    let Some(twin) = twin.filter(|twin| twin.body.is_ok()) else { return Ok(item) };
    let bare = parse(twin, Detail::Parsed)?;
    if item.as_ref().zip(bare.as_ref()).is_none_or(|(whole, bare)| !say_the_same(&whole.event, &bare.event)) {
        return Err(Error::failed(format!("{twin}, which repeats it for readers without its text, says otherwise")));
    }
    if let (Some(item), Some(Item { event: Event::Response(bare), .. })) = (&mut item, bare) {
        item.group_handle = bare.group.map(Into::into);
    }
    Ok(item)
}

fn say_the_same(whole: &Event, bare: &Event) -> bool {
    // A weight that is no finite number is stored as null in the one, and as it came in the other.
    let finite = |number: Option<f64>| number.filter(|number| number.is_finite());
    let results_agree = match (whole, bare) {
        (Event::Grade(whole), Event::Grade(bare)) => {
            (whole.trial, &whole.metric, whole.score, whole.unparsed)
                == (bare.trial, &bare.metric, bare.score, bare.unparsed)
                && finite(whole.weight) == finite(bare.weight)
                && finite(whole.edited_from) == finite(bare.edited_from)
        }
        (Event::Response(whole), Event::Response(bare)) => {
            (whole.trial, whole.status, whole.cached, whole.listed_finish())
                == (bare.trial, bare.status, bare.cached, bare.listed_finish())
        }
        (Event::Label(whole), Event::Label(bare)) => whole.label == bare.label,
        (Event::Summary(whole), Event::Summary(bare)) => as_stored(whole) == as_stored(bare),
        _ => false,
    };
    results_agree && whole.case() == bare.case()
}

/// A standard error that is no finite number is stored as null in the one, and as it came in the other.
fn as_stored(summary: &Summary) -> Summary {
    let mut bare = summary.bare();
    for headline in &mut bare.scores {
        headline.stderr = headline.stderr.filter(|stderr| stderr.is_finite());
    }
    bare
}

/// None for an absent record whose absence changes no result.
fn parse(record: &Record, detail: Detail) -> Result<Option<Item>> {
    let kind = record.entry.kind;
    let case_number = record.entry.subject.filter(|_| kind != Kind::PROFILE);
    let item =
        |event, line| Some(Item { event, line, redacted: record.entry.redacted, case_number, group_handle: None });
    let Some(bytes) = record.content()? else {
        if !matches!(kind, Kind::RESPONSE | Kind::OUTCOME | Kind::GRADE | Kind::MANIFEST | Kind::SUMMARY) {
            return Ok(None);
        }
        let why = record.body.clone().err().unwrap_or(Absence::Withheld);
        return Ok(item(Event::Absent { why, is_outcome: kind == Kind::OUTCOME }, None));
    };
    let event = match kind {
        Kind::CLOSE => return Ok(item(Event::Close, None)),
        Kind::PROFILE => return Ok(item(Event::Profile(json::parse_within(&bytes, Nesting::OfRecord)?), None)),
        Kind::HEADER
        | Kind::RAW
        | Kind::WORDING
        | Kind::SITE
        | Kind::MANIFEST_DETAIL
        | Kind::DIGESTS
        | Kind::KEYED_DIGESTS => {
            return Ok(item(Event::Raw(Raw { case: None, bytes }), None));
        }
        _ => Event::parse_stored(&bytes)?,
    };
    // Roles go by the entry's kind, so a recorder must not be able to pass a label off as a response.
    let fits = match event {
        Event::Manifest(_) => kind == Kind::MANIFEST,
        Event::Response(_) => matches!(kind, Kind::RESPONSE | Kind::OUTCOME),
        Event::Grade(_) => matches!(kind, Kind::GRADE | Kind::GRADE_DETAIL),
        Event::Label(_) => matches!(kind, Kind::LABEL | Kind::NOTE),
        Event::Summary(_) => matches!(kind, Kind::SUMMARY | Kind::SUMMARY_DETAIL),
        Event::Call(_) => kind == Kind::CALL,
        _ => false,
    };
    if !fits {
        return Err(Error::failed(format!("its content is not a {kind}")));
    }
    Ok(item(event, if detail == Detail::Parsed { None } else { Some(bytes) }))
}
