//! Records back to events, for ledgers and bundles alike.

use super::Record;
use crate::error::{Error, Result};
use crate::evidence::{Absence, CaseRef, Detail, Digest, Event, Item, Raw, json};
use crate::proof::{Authority, Kind};
use serde_json::Value;
use std::collections::BTreeMap;

/// Turns the records of one run, in order, into the events that made them.
pub struct RecordDecoder<'a> {
    authority: &'a Authority,
    want: Detail,
    /// The values that the manifest names by digest.
    originals: BTreeMap<Digest, Value>,
    /// The index and kind of the last record that could be read.
    last_read: Option<(u64, Kind)>,
    last_case: Option<(u64, CaseRef)>,
}

impl<'a> RecordDecoder<'a> {
    pub fn new(authority: &'a Authority, want: Detail) -> Self {
        Self { authority, want, originals: BTreeMap::new(), last_read: None, last_case: None }
    }

    pub fn needs(kind: Kind, want: Detail) -> bool {
        match kind {
            Kind::HEADER | Kind::RAW => want == Detail::WithRaw,
            Kind::CALL => want != Detail::Parsed,
            Kind::DECISION | Kind::DIAGNOSIS => false,
            _ => kind.is_content() || kind.is_score() || kind == Kind::CLOSE,
        }
    }

    pub fn items(&mut self, records: &[Record]) -> Result<Vec<Item>> {
        let mut wanted = Vec::with_capacity(records.len());
        for record in records.iter().filter(|record| Self::needs(record.entry.kind, self.want)) {
            // A record without its text follows the whole one, and stands in only where that cannot be read.
            let whole = [(Kind::OUTCOME, Kind::RESPONSE), (Kind::GRADE, Kind::GRADE_DETAIL), (Kind::LABEL, Kind::NOTE)];
            let is_twin = whole.iter().any(|&(bare, whole)| {
                record.entry.kind == bare && self.last_read == Some((record.entry.index.wrapping_sub(1), whole))
            });
            self.last_read = record.body.is_ok().then_some((record.entry.index, record.entry.kind));
            wanted.extend((!is_twin).then_some(record));
        }
        let (bytes, mut items) =
            (wanted.iter().map(|record| record.entry.length as usize).sum(), Vec::with_capacity(wanted.len()));
        for (record, parsed) in
            wanted.iter().zip(crate::parallel::map(&wanted, bytes, |record| parse(record, self.want)))
        {
            let Some(mut item) = parsed.map_err(|error| Error::failed(error).at(record))? else { continue };
            match &mut item.event {
                Event::Raw(raw) if matches!(record.entry.kind, Kind::WORDING | Kind::SITE) => {
                    let values: Vec<Value> =
                        json::parse(&raw.bytes).map_err(|error| Error::failed(error).at(record))?;
                    self.originals.extend(values.into_iter().map(|value| (Digest::of_value(&value), value)));
                    continue;
                }
                Event::Raw(raw) => {
                    raw.case = self
                        .last_case
                        .as_ref()
                        .filter(|(number, _)| Some(*number) == item.case_number)
                        .map(|(_, case)| case.clone())
                }
                Event::Manifest(manifest) => {
                    manifest.reveal(&self.originals);
                    item.line = None;
                }
                Event::Label(label) => label.by = Some(self.authority.member(record.entry.author)?.name.clone()),
                event if self.want == Detail::WithRaw => {
                    let case = event.case().map(|(task, case)| CaseRef { task: task.into(), case: case.into() });
                    self.last_case = item.case_number.zip(case).or(self.last_case.take());
                }
                _ => {}
            }
            items.push(item);
        }
        Ok(items)
    }
}

fn parse(record: &Record, want: Detail) -> Result<Option<Item>> {
    let kind = record.entry.kind;
    let case_number = record.entry.subject.filter(|_| kind != Kind::PROFILE);
    let item = |event, line| Ok(Some(Item { event, line, redacted: record.entry.redacted, case_number }));
    let Some(bytes) = record.content()? else {
        let matters = matches!(kind, Kind::RESPONSE | Kind::OUTCOME | Kind::GRADE | Kind::MANIFEST | Kind::SUMMARY);
        return if matters {
            item(Event::Absent(record.body.clone().err().unwrap_or(Absence::Withheld)), None)
        } else {
            Ok(None)
        };
    };
    let event = match kind {
        Kind::CLOSE => return item(Event::Close, None),
        Kind::PROFILE => return item(Event::Profile(json::parse(&bytes)?), None),
        Kind::HEADER | Kind::RAW | Kind::WORDING | Kind::SITE => {
            return item(Event::Raw(Raw { case: None, bytes }), None);
        }
        _ => Event::parse(&bytes)?.1,
    };
    // Roles go by the entry's kind, so a recorder must not be able to pass a label off as a response.
    let fits = match event {
        Event::Manifest(_) => kind == Kind::MANIFEST,
        Event::Response(_) => matches!(kind, Kind::RESPONSE | Kind::OUTCOME),
        Event::Grade(_) => matches!(kind, Kind::GRADE | Kind::GRADE_DETAIL),
        Event::Label(_) => matches!(kind, Kind::LABEL | Kind::NOTE),
        Event::Summary(_) => kind == Kind::SUMMARY,
        Event::Call(_) => kind == Kind::CALL,
        _ => false,
    };
    if fits {
        item(event, Some(bytes).filter(|_| want != Detail::Parsed))
    } else {
        Err(Error::failed(format!("its content is not a {kind}")))
    }
}
