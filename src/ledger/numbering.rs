//! The opaque numbers by which a run's records are tied to its cases.

use super::{Key, StoredRun};
use crate::error::Result;
use crate::evidence::{CaseRef, Digest, DigestKey, Event};
use crate::proof::{Entry, Kind};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

const CALL_HANDLE: &str = "call:";

/// Turns a case's task and id into its number. Its key would confirm a guess at an id, so it goes with any id that is
/// erased; the numbers of the other cases are then read from their records.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Numbering {
    #[serde(with = "hex")]
    key: [u8; 16],
    /// By the digest of the task and the id. Empty while the key is at hand.
    #[serde(skip)]
    recorded: HashMap<Digest, u64>,
}

impl Numbering {
    /// A recorder can work it out again from the nonce, even if it cannot decrypt what it wrote.
    pub fn of(key: &DigestKey, nonce: Digest) -> Self {
        let derived = key.apply(nonce);
        Self { key: std::array::from_fn(|at| derived.0[at]), recorded: HashMap::new() }
    }

    pub fn case(&self, task: &str, case: &str) -> u64 {
        if !self.recorded.is_empty()
            && let Some(number) = self.recorded.get(&Digest::of_parts([task, case]))
        {
            return *number;
        }
        Digest::of_parts([&self.key, task.as_bytes(), case.as_bytes()]).number()
    }

    /// A call is recorded before its case is known, so it has a number of its own. No task has an empty name.
    pub fn call(&self, id: &str) -> u64 {
        let spelled = id.strip_prefix(CALL_HANDLE).filter(|digits| digits.len() == 16);
        spelled.and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or_else(|| self.case("", id))
    }

    /// What stands for a call's id with the scores.
    pub fn call_handle(&self, id: &str) -> String {
        format!("{CALL_HANDLE}{:016x}", self.call(id))
    }
}

impl StoredRun<'_> {
    /// None if it is locked to this reader, or if no case's id is left.
    pub fn numbering(&self) -> Result<Option<Numbering>> {
        let is_numbering = |entry: &Entry| entry.kind == Kind::NUMBERING && entry.run == Some(self.id);
        let Some(record) = self.ledger.first_in_commit(self.entry.index, &is_numbering)? else { return Ok(None) };
        if record.body.is_ok() {
            return record.json().map(Some);
        }
        if let Some((keyed, key)) = self.keyed_name.zip(self.ledger.digest_key())
            && keyed.key == key.id
        {
            return Ok(Some(Numbering::of(&key, keyed.nonce)));
        }
        let mut recorded = HashMap::new();
        for (number, case) in self.cases_by_number(&[Kind::RESPONSE, Kind::CALL])? {
            recorded.insert(Digest::of_parts([case.task, case.case]), number);
        }
        Ok(if recorded.is_empty() { None } else { Some(Numbering { key: rand::random(), recorded }) })
    }

    /// Whether it has text whose cases this reader cannot name.
    pub(super) fn has_locked_ids(&self) -> Result<bool> {
        let is_left = |entry: &Entry| self.ledger.authority().erasure_of(entry.index).is_none();
        let is_locked_text = |entry: &Entry| entry.kind == Kind::RESPONSE && entry.seal.is_some() && is_left(entry);
        Ok(!self.ledger.entries(Key::Run(self.id), &is_locked_text)?.is_empty())
    }

    /// The cases that the run's scores name, and then its records of some `larger` kinds. A call has a blank task.
    pub(super) fn cases_by_number(&self, larger: &[Kind]) -> Result<HashMap<u64, CaseRef>> {
        let mut cases = HashMap::new();
        for kinds in [&[Kind::GRADE, Kind::OUTCOME], larger] {
            let is_new = |entry: &Entry| {
                kinds.contains(&entry.kind) && entry.subject.is_some_and(|own| !cases.contains_key(&own))
            };
            let mut found = Vec::new();
            self.each_event(&is_new, |number, event| match &event {
                Event::Call(call) => found.push((number, CaseRef::new("", &call.id))),
                _ => found.extend(event.case().map(|(task, case)| (number, CaseRef::new(task, case)))),
            })?;
            cases.extend(found);
        }
        Ok(cases)
    }

    /// For the number of each call that a trial names, the number of that trial's case.
    pub(super) fn cases_of_calls(&self, numbering: &Numbering) -> Result<Vec<(u64, u64)>> {
        let mut ties = Vec::new();
        self.each_event(&|entry| entry.kind == Kind::OUTCOME, |case, event| {
            if let Event::Response(outcome) = event {
                ties.extend(outcome.calls.iter().map(|id| (numbering.call(id), case)));
            }
        })?;
        Ok(ties)
    }

    /// Shows `visit` the subject and the event of each record that passes `filter` and can be read.
    fn each_event(&self, filter: &super::read::Filter, mut visit: impl FnMut(u64, Event)) -> Result<()> {
        self.ledger.each_under(Key::Run(self.id), filter, &mut |records| {
            for record in records {
                if let Some((number, line)) = record.entry.subject.zip(record.content()?) {
                    visit(number, Event::parse_stored(&line)?);
                }
            }
            Ok(())
        })
    }
}
