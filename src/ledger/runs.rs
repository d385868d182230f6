//! Runs in a ledger: how they open, how they are found, and how they are read back.

use super::read::Filter;
use super::{Key, Ledger, Record, RecordDecoder};
use crate::error::{Error, Result};
use crate::evidence::{Detail, Digest, Run, Sink, Source};
use crate::proof::{Entry, Kind, RunId, RunTally, control};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a run came into the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunOrigin {
    Imported,
    Appended,
    Recorded,
    Ran,
    Replayed,
    Regraded,
}

impl RunOrigin {
    pub fn name(self) -> &'static str {
        ["imported", "appended", "recorded", "ran", "replayed", "regraded"][self as usize]
    }
}

/// The first record of a run. It is never encrypted or erased, so it holds no text but the name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunHeader {
    pub name: String,
    pub how: RunOrigin,
    pub format: String,
    /// The version of evl that wrote the run.
    pub writer: String,
    /// The SHA-256 of each file that it was read from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Digest>,
    /// The runs whose cases this one repeats, under the same tasks and ids. Erasing a case there erases it here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<RunId>,
    /// The SHA-256 of the bundle that the parent was read from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Digest>,
}

impl RunHeader {
    pub fn new(name: &str, how: RunOrigin, format: &str) -> Self {
        let writer = env!("CARGO_PKG_VERSION").into();
        Self {
            name: name.into(),
            how,
            format: format.into(),
            writer,
            sources: Vec::new(),
            parents: Vec::new(),
            bundle: None,
        }
    }
}

impl RunId {
    pub fn derived<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let digest = Digest::of_parts(parts);
        Self(std::array::from_fn(|at| digest.0[at]))
    }

    /// The same files give the same id, whatever they are called and wherever they lie.
    pub fn of_files(digests: &[Digest], part: Option<&str>) -> Self {
        let sorted: std::collections::BTreeSet<_> = digests.iter().collect();
        Self::derived(sorted.into_iter().map(|digest| &digest.0[..]).chain(part.map(str::as_bytes)))
    }
}

/// The subject under which a run or a baseline is found by name.
pub fn name_number(name: &str) -> u64 {
    Digest::of(name).number()
}

pub fn require_name(name: &str) -> Result<()> {
    match name.trim().is_empty() || name.len() > 200 || name.contains(|c: char| c == '#' || c.is_control()) {
        true => Err(Error::input("a name must have 1 to 200 bytes, and no `#` or control character")),
        false => Ok(()),
    }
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
    /// Reads a run by its name, or by at least six characters of its id.
    pub fn load(&self, run: &str) -> Result<Run> {
        Run::load(&self.find_run(run)?.ok_or_else(|| Error::input(format!("the ledger has no run `{run}`")))?)
    }

    fn stored(&self, record: Record) -> Result<StoredRun<'_>> {
        let id = record.entry.run.ok_or_else(|| Error::failed(format!("{record}: it names no run")))?;
        Ok(StoredRun { ledger: self, id, opening: record.json()?, entry: record.entry })
    }

    pub(crate) fn runs(&self) -> Result<Vec<StoredRun<'_>>> {
        self.records(Key::Kind(Kind::RUN), &|_| true)?.into_iter().map(|record| self.stored(record)).collect()
    }

    pub(crate) fn run_named(&self, name: &str) -> Result<Option<StoredRun<'_>>> {
        let records = self.records(Key::Subject(Kind::RUN, name_number(name)), &|_| true)?;
        Ok(records
            .into_iter()
            .map(|record| self.stored(record))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .find(|run| run.opening.name == name))
    }

    pub(crate) fn run(&self, id: RunId) -> Result<Option<StoredRun<'_>>> {
        self.at_opening(id, Kind::RUN)?.map(|record| self.stored(record)).transpose()
    }

    /// A record of the commit that opened a run.
    fn at_opening(&self, id: RunId, kind: Kind) -> Result<Option<Record>> {
        let Some(first) = self.catalog.ranges(Key::Run(id)).first().map(|range| range.start) else { return Ok(None) };
        let mut found = None;
        self.read_records(
            &[self.commit_holding(first)?],
            &|entry| entry.kind == kind && entry.run == Some(id),
            &mut |records| {
                found = records.into_iter().next();
                Ok(())
            },
        )?;
        Ok(found)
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
        self.ledger
            .at_opening(self.id, Kind::NUMBERING)?
            .filter(|record| record.body.is_ok())
            .map(|record| record.json())
            .transpose()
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

    pub fn policy_index(&self) -> Result<u64> {
        self.entry.policy.ok_or_else(|| Error::failed(format!("record {}: the run has no policy", self.entry.index)))
    }

    /// Shows `visit` the run's records that pass `filter`, and checks that they are all that it closed on.
    pub fn each_record(&self, filter: &Filter, visit: &mut dyn FnMut(Vec<Record>) -> Result<()>) -> Result<()> {
        let (mut tally, mut close) = (RunTally::default(), None);
        let wanted = |entry: &Entry| entry.run == Some(self.id) && (filter(entry) || entry.kind == Kind::CLOSE);
        self.ledger.commits(Some(Key::Run(self.id)), &mut |commits| {
            let records = commits.iter().flat_map(|commit| commit.entries.iter().zip(&commit.leaves));
            records.filter(|(entry, _)| entry.run == Some(self.id)).for_each(|(entry, leaf)| tally.add(entry, leaf));
            self.ledger.read_records(commits, &wanted, &mut |mut records| {
                if let Some(record) = records.iter().find(|record| record.entry.kind == Kind::CLOSE) {
                    close = Some(record.control::<control::Close>()?);
                }
                records.retain(|record| filter(&record.entry));
                visit(records)
            })
        })?;
        match close.is_some_and(|close| close != tally.close()) {
            true => Err(Error::failed(format!("run {} was closed on other records than these", self.opening.name))
                .hint("run `evl verify`")),
            false => Ok(()),
        }
    }
}

impl Source for StoredRun<'_> {
    fn name(&self) -> &str {
        &self.opening.name
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let mut decoder = RecordDecoder::new(self.ledger.authority(), want);
        self.each_record(&|entry| RecordDecoder::needs(entry.kind, want), &mut |records| sink(decoder.items(&records)?))
    }
}
