//! Runs in a ledger: how they open, how they are found, and how they are read back.

use super::read::Filter;
use super::{Key, Ledger};
use crate::error::{Error, Result};
use crate::evidence::{Detail, Digest, Provenance, RunHeader, RunOrigin, Sink, Source};
use crate::proof::{Entry, Kind, RunId, RunTally, control};
use crate::verify::{Record, RecordDecoder};
use serde::{Deserialize, Serialize};

/// The subject under which a run or a baseline is found by name.
pub fn name_number(name: &str) -> u64 {
    Digest::of(name).number()
}

pub fn require_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.len() > 200 || name.contains(|c: char| c == '#' || c.is_control()) {
        return Err(Error::input("a name must have 1 to 200 bytes, and no `#` or control character"));
    }
    Ok(())
}

/// Turns a case's task and id into its opaque number. The key is a record of its own, so it can be erased.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Numbering {
    #[serde(with = "hex")]
    pub key: [u8; 16],
}

impl Numbering {
    pub fn case(&self, task: &str, case: &str) -> u64 {
        Digest::of_parts([&self.key, task.as_bytes(), case.as_bytes()]).number()
    }

    /// A call is recorded before its case is known, so it has a number of its own. No task has an empty name.
    pub fn call(&self, id: &str) -> u64 {
        self.case("", id)
    }
}

/// A run in a ledger.
#[derive(Clone)]
pub struct StoredRun<'a> {
    pub ledger: &'a Ledger,
    pub id: RunId,
    pub opening: RunHeader,
    /// The entry of the opening record.
    pub entry: Entry,
}

impl Ledger {
    fn stored(&self, record: Record) -> Result<StoredRun<'_>> {
        let id = record.entry.run.ok_or_else(|| Error::failed(format!("{record}: it names no run")))?;
        Ok(StoredRun { ledger: self, id, opening: record.json()?, entry: record.entry })
    }

    pub(crate) fn runs(&self) -> Result<Vec<StoredRun<'_>>> {
        self.records(Key::Kind(Kind::RUN), &|_| true)?.into_iter().map(|record| self.stored(record)).collect()
    }

    pub(crate) fn run_named(&self, name: &str) -> Result<Option<StoredRun<'_>>> {
        for record in self.records(Key::Subject(Kind::RUN, name_number(name)), &|_| true)? {
            let run = self.stored(record)?;
            if run.opening.name == name {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    /// For a run that some record names, and that must therefore have been opened.
    pub(crate) fn existing_run(&self, id: RunId) -> Result<StoredRun<'_>> {
        self.run(id)?.ok_or_else(|| Error::failed(format!("run {id} is named in the ledger, and was never opened")))
    }

    pub(crate) fn run(&self, id: RunId) -> Result<Option<StoredRun<'_>>> {
        self.at_opening(id, Kind::RUN)?.map(|record| self.stored(record)).transpose()
    }

    /// A record of the commit that opened a run.
    fn at_opening(&self, id: RunId, kind: Kind) -> Result<Option<Record>> {
        let Some(first) = self.catalog.ranges(Key::Run(id)).first().map(|range| range.start) else { return Ok(None) };
        self.first_in_commit(first, &|entry| entry.kind == kind && entry.run == Some(id))
    }

    pub(crate) fn find_run(&self, wanted: &str) -> Result<Option<StoredRun<'_>>> {
        if let Some(run) = self.run_named(wanted)? {
            return Ok(Some(run));
        }
        let ids = if wanted.len() >= 6 { self.catalog.runs_starting(wanted) } else { Vec::new() };
        let mut found = ids.into_iter().filter_map(|id| self.run(id).transpose()).collect::<Result<Vec<_>>>()?;
        match found.len() {
            0 | 1 => Ok(found.pop()),
            several => Err(Error::input(format!("the ids of {several} runs start with {wanted}"))
                .hint("give more of the id; `evl runs` lists them")),
        }
    }

    /// The closed runs with any of these identities, apart from `own`.
    pub(crate) fn other_attempts(
        &self,
        identities: impl Iterator<Item = Digest>,
        own: &[RunId],
    ) -> Result<std::collections::BTreeSet<RunId>> {
        let attempts = identities.map(|identity| self.attempts(identity)).collect::<Result<Vec<_>>>()?;
        Ok(attempts.concat().into_iter().map(|(id, _)| id).filter(|id| !own.contains(id)).collect())
    }

    /// The closed runs with this evaluation identity, each with the index at which it closed.
    pub(crate) fn attempts(&self, identity: Digest) -> Result<Vec<(RunId, u64)>> {
        let profiles = self.entries(Key::Subject(Kind::PROFILE, identity.number()), &|_| true)?;
        Ok(profiles.iter().filter_map(|entry| Some((entry.run?, entry.index))).collect())
    }
}

impl StoredRun<'_> {
    /// None once the run's ids have been erased.
    pub fn numbering(&self) -> Result<Option<Numbering>> {
        match self.ledger.at_opening(self.id, Kind::NUMBERING)? {
            Some(record) if record.body.is_ok() => record.json().map(Some),
            _ => Ok(None),
        }
    }

    /// Whether the run has a record of this very case. It takes no key to tell.
    pub fn has_case(&self, task: &str, case: &str) -> Result<bool> {
        let number = self.numbering()?.map(|numbering| numbering.case(task, case));
        Ok(number.is_some() && !self.ledger.entries(Key::Run(self.id), &|entry| entry.subject == number)?.is_empty())
    }

    /// The SHA-256 of each file that the run was read from.
    pub fn sources(&self) -> Result<Vec<Digest>> {
        if self.opening.how != RunOrigin::Recorded {
            return Ok(self.opening.sources.clone());
        }
        let records = self.ledger.records(Key::Run(self.id), &|entry| entry.kind == Kind::SOURCES)?;
        Ok(records.iter().map(Record::json::<Vec<Digest>>).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn provenance(&self) -> Result<Provenance> {
        let mut signers = vec![self.entry.author];
        // A ledger with one key has one author, which spares a pass over the run.
        if self.ledger.authority().members().count() == 1 {
            return Provenance::new(self.id, &self.entry, &signers, self.ledger.authority());
        }
        self.ledger.commits(Some(Key::Run(self.id)), &mut |commits| {
            for commit in commits {
                let is_own = |entry: &Entry| entry.run == Some(self.id) && entry.kind.shapes_run();
                if !signers.contains(&commit.author()) && commit.entries.iter().any(is_own) {
                    signers.push(commit.author());
                }
            }
            Ok(())
        })?;
        Provenance::new(self.id, &self.entry, &signers, self.ledger.authority())
    }

    pub fn policy_index(&self) -> Result<u64> {
        self.entry.policy.ok_or_else(|| Error::failed(format!("record {}: the run has no policy", self.entry.index)))
    }

    /// Shows `visit` the run's records that pass `filter`, and checks that they are all that it closed on.
    pub fn each_record(&self, filter: &Filter, visit: &mut dyn FnMut(Vec<Record>) -> Result<()>) -> Result<()> {
        let mut tally = RunTally::default();
        let mut close = None;
        let wanted = |entry: &Entry| entry.run == Some(self.id) && (filter(entry) || entry.kind == Kind::CLOSE);
        self.ledger.commits(Some(Key::Run(self.id)), &mut |commits| {
            for commit in commits {
                tally.add_from(commit, self.id);
            }
            self.ledger.read_records(commits, &wanted, &mut |mut records| {
                if let Some(record) = records.iter().find(|record| record.entry.kind == Kind::CLOSE) {
                    close = Some(record.control::<control::Close>()?);
                }
                records.retain(|record| filter(&record.entry));
                visit(records)
            })
        })?;
        if close.is_some_and(|close| close != tally.close()) {
            let problem = format!("run {} was closed on other records than these", self.opening.name);
            return Err(Error::failed(problem).hint("run `evl verify`"));
        }
        Ok(())
    }

    /// As [`Source::stream`], for only the records of the kinds that pass `is_wanted`.
    pub fn stream_kinds(&self, detail: Detail, is_wanted: fn(Kind) -> bool, sink: &mut Sink) -> Result<()> {
        let mut decoder = RecordDecoder::new(self.ledger.authority(), detail);
        let filter = |entry: &Entry| RecordDecoder::needs(entry.kind, detail) && is_wanted(entry.kind);
        self.each_record(&filter, &mut |records| sink(decoder.items(&records)?))
    }
}

/// A run that keeps its ledger open, so that it can be read again later.
#[derive(Clone)]
pub struct SharedRun {
    ledger: std::sync::Arc<Ledger>,
    id: RunId,
    opening: RunHeader,
    entry: Entry,
}

impl SharedRun {
    /// `run` must have been found in `ledger`.
    pub fn new(ledger: &std::sync::Arc<Ledger>, run: StoredRun) -> Self {
        Self { ledger: ledger.clone(), id: run.id, opening: run.opening, entry: run.entry }
    }

    pub fn stored(&self) -> StoredRun<'_> {
        StoredRun { ledger: &self.ledger, id: self.id, opening: self.opening.clone(), entry: self.entry.clone() }
    }
}

impl Source for SharedRun {
    fn name(&self) -> &str {
        &self.opening.name
    }

    fn stream(&self, detail: Detail, sink: &mut Sink) -> Result<()> {
        self.stored().stream(detail, sink)
    }
}

impl Source for StoredRun<'_> {
    fn name(&self) -> &str {
        &self.opening.name
    }

    fn stream(&self, detail: Detail, sink: &mut Sink) -> Result<()> {
        self.stream_kinds(detail, |_| true, sink)
    }
}
