//! A run in a ledger, and how it is read back.

use super::read::Filter;
use super::{Key, Ledger};
use crate::error::{Error, Result};
use crate::evidence::{
    Detail, Digest, Digests, Fingerprint, KeepText, Provenance, Run, RunHeader, RunOrigin, Sink, Source,
};
use crate::proof::{Entry, Kind, RunId, RunTally, control};
use crate::verify::{KeyedName, Opening, Record, RecordDecoder};

pub fn require_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.len() > 200 || name.contains(|c: char| c == '#' || c.is_control()) {
        return Err(Error::input("a name must have 1 to 200 bytes, and no `#` or control character"));
    }
    Ok(())
}

/// A run in a ledger.
#[derive(Clone)]
pub struct StoredRun<'a> {
    pub ledger: &'a Ledger,
    pub id: RunId,
    pub opening: RunHeader,
    /// The entry of the opening record.
    pub entry: Entry,
    /// Its name, its id and the digests of its text lie where no policy or erasure reaches them.
    pub is_format_1: bool,
    pub(super) stamp: Option<u64>,
    pub(super) digests: Vec<Digests>,
    pub(super) keyed_name: Option<KeyedName>,
    name_entry: Entry,
}

/// The digests of the files that a run was read from.
#[derive(Default)]
pub struct SourceFiles {
    /// Those that can be read.
    pub plain: Vec<Digest>,
    keyed: Vec<Fingerprint>,
    /// A recorded run has digests that cannot be read, and those of its files may be among them.
    pub is_absent: bool,
}

impl SourceFiles {
    /// Whether a file is among them. None if they are locked or erased, or if there are none.
    pub fn has(&self, file: Digest) -> Option<bool> {
        if !self.plain.is_empty() {
            return Some(self.plain.contains(&file));
        }
        self.keyed.iter().filter_map(|own| own.same_as(Fingerprint::Plain(file))).max()
    }
}

impl<'a> StoredRun<'a> {
    pub(super) fn new(ledger: &'a Ledger, opening: Opening) -> Self {
        let Opening { id, header, entry, is_format_1, stamp, digests, keyed_name, name_entry } = opening;
        Self { ledger, id, opening: header, entry, is_format_1, stamp, digests, keyed_name, name_entry }
    }

    fn into_opening(self) -> Opening {
        let Self { id, opening, entry, is_format_1, stamp, digests, keyed_name, name_entry, .. } = self;
        Opening { id, header: opening, entry, is_format_1, stamp, digests, keyed_name, name_entry }
    }

    /// Whether the run has a record of this very case.
    pub fn has_case(&self, task: &str, case: &str) -> Result<bool> {
        let number = self.numbering()?.map(|numbering| numbering.case(task, case));
        Ok(number.is_some() && !self.ledger.entries(Key::Run(self.id), &|entry| entry.subject == number)?.is_empty())
    }

    pub fn is_closed(&self) -> Result<bool> {
        Ok(!self.ledger.entries(Key::Run(self.id), &|entry| entry.kind == Kind::CLOSE)?.is_empty())
    }

    pub fn sources(&self) -> Result<SourceFiles> {
        let mut files = SourceFiles { plain: self.opening.sources.clone(), ..SourceFiles::default() };
        let mut all = self.digests.clone();
        // A recorded run's files are read when it ends.
        if self.opening.how == RunOrigin::Recorded {
            let names_files = |entry: &Entry| matches!(entry.kind, Kind::SOURCES | Kind::DIGESTS | Kind::KEYED_DIGESTS);
            for record in self.ledger.records(Key::Run(self.id), &names_files)? {
                files.is_absent |= record.body.is_err();
                if record.entry.kind == Kind::SOURCES {
                    files.plain.extend(record.json_if_present::<Vec<Digest>>()?.unwrap_or_default());
                } else if let Some(digests) = record.json_if_present::<Digests>()? {
                    if digests.key.is_none() {
                        files.plain.extend(&digests.sources);
                    }
                    all.push(digests);
                }
            }
        }
        for digests in all.iter().filter(|digests| digests.key.is_some()) {
            files.keyed.extend(digests.sources.iter().map(|file| digests.fingerprint(*file, self.ledger.digest_key())));
        }
        Ok(files)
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

    pub fn decoder(&self, detail: Detail) -> RecordDecoder<'a> {
        RecordDecoder::new(self.ledger.authority(), detail, self.ledger.digest_key())
    }

    /// The run as its records of some kinds alone tell it.
    pub fn read_kinds(&self, is_wanted: fn(Kind) -> bool) -> Result<Run> {
        Run::read(&SomeKinds { run: self, is_wanted }, KeepText::Nothing)
    }

    fn stream_kinds(&self, detail: Detail, is_wanted: fn(Kind) -> bool, sink: &mut Sink) -> Result<()> {
        let mut decoder = self.decoder(detail);
        let filter = |entry: &Entry| RecordDecoder::needs(entry.kind, detail) && is_wanted(entry.kind);
        self.each_record(&filter, &mut |records| sink(decoder.items(&records)?))
    }
}

struct SomeKinds<'a> {
    run: &'a StoredRun<'a>,
    is_wanted: fn(Kind) -> bool,
}

impl Source for SomeKinds<'_> {
    fn name(&self) -> &str {
        self.run.name()
    }

    fn stream(&self, detail: Detail, sink: &mut Sink) -> Result<()> {
        self.run.stream_kinds(detail, self.is_wanted, sink)
    }
}

/// A run that keeps its ledger open, so that it can be read again later.
#[derive(Clone)]
pub struct SharedRun {
    ledger: std::sync::Arc<Ledger>,
    opening: Opening,
}

impl SharedRun {
    /// `run` must have been found in `ledger`.
    pub fn new(ledger: &std::sync::Arc<Ledger>, run: StoredRun) -> Self {
        Self { ledger: ledger.clone(), opening: run.into_opening() }
    }

    pub fn stored(&self) -> StoredRun<'_> {
        StoredRun::new(&self.ledger, self.opening.clone())
    }
}

impl Source for SharedRun {
    fn name(&self) -> &str {
        &self.opening.header.name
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
