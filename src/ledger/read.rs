//! Reading records. Whatever is returned was checked against its commit's signature and its author's role.

use super::state::{self, AtCommit, State};
use super::{Key, Ledger};
use crate::error::{At, Error, Result};
use crate::evidence::Absence;
use crate::parallel;
use crate::privacy::DataKey;
use crate::proof::merkle::sha256;
use crate::proof::{Commit, Entry, Kind, Tip, control};
use crate::verify::Record;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, PoisonError};

/// How many stored bytes of bodies are in memory at a time, unless one commit is larger.
const BATCH_BYTES: u64 = 2 << 20;

pub type Filter<'a> = dyn Fn(&Entry) -> bool + Sync + 'a;

/// Some records of a commit, each with the place of its body, and the bytes that hold all of those.
struct Part<'a> {
    commit: &'a Commit,
    wanted: Vec<(&'a Entry, Range<u64>)>,
    span: Range<u64>,
}

impl Ledger {
    /// Shows `visit` the commits in `range`, a few at a time, each checked in itself and against the one before.
    pub(crate) fn walk(&self, range: Range<u64>, visit: &mut dyn FnMut(&[Commit]) -> Result<()>) -> Result<()> {
        let (store, mut next) = (&*self.store, range.start);
        let mut tip = (next == 0).then(Tip::default);
        while next < range.end {
            let (fronts, mut commits) = (store.fronts(next..range.end)?, Vec::new());
            if fronts.is_empty() {
                return Err(state::missing(store, next));
            }
            for parsed in parallel::map(&fronts, fronts.iter().map(Vec::len).sum(), |front| Commit::parse(front)) {
                let commit = parsed.map_err(|error| error.at(store.place(next)))?;
                if commit.header.first != next {
                    return Err(state::missing(store, next));
                }
                tip.iter().try_for_each(|tip| commit.require_follows(tip)).at_commit(store, &commit)?;
                (next, tip) = (commit.header.end(), Some(commit.tip()));
                commits.push(commit);
            }
            drop(fronts);
            visit(&commits)?;
        }
        match tip.filter(|tip| next >= self.size() && range.start < range.end && *tip != self.state.tip) {
            Some(_) => Err(Error::failed("the ledger changed while it was being read")),
            None => Ok(()),
        }
    }

    /// Shows `visit` the signed commits that hold the records under `key`, or else all commits.
    pub(crate) fn commits(&self, key: Option<Key>, visit: &mut dyn FnMut(&[Commit]) -> Result<()>) -> Result<()> {
        self.signed_commits(
            key.map_or_else(|| std::iter::once(0..self.size()).collect(), |key| self.catalog.ranges(key)),
            visit,
        )
    }

    /// As [`Self::commits`] for several keys, each commit once, and also the commit that starts at `extra`.
    pub(crate) fn commits_under(
        &self,
        keys: &[Key],
        extra: Option<u64>,
        visit: &mut dyn FnMut(&[Commit]) -> Result<()>,
    ) -> Result<()> {
        let mut ranges: Vec<_> =
            keys.iter().flat_map(|key| self.catalog.ranges(*key)).chain(extra.map(|first| first..first + 1)).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| (next.start < last.end).then(|| last.end = last.end.max(next.end)).is_some());
        self.signed_commits(ranges, visit)
    }

    fn signed_commits(&self, ranges: Vec<Range<u64>>, visit: &mut dyn FnMut(&[Commit]) -> Result<()>) -> Result<()> {
        for range in ranges {
            self.walk(range, &mut |commits| {
                let checks = parallel::map(commits, commits.len() << 12, |commit| {
                    self.state.require_authorised(&*self.store, commit)
                });
                checks.into_iter().collect::<Result<()>>().and_then(|()| visit(commits))
            })?;
        }
        Ok(())
    }

    /// Shows `visit` the records of `commits` that pass `filter`, a few megabytes at a time.
    pub(crate) fn read_records(
        &self,
        commits: &[Commit],
        filter: &Filter,
        visit: &mut dyn FnMut(Vec<Record>) -> Result<()>,
    ) -> Result<()> {
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for (at, commit) in commits.iter().enumerate() {
            let wanted: Vec<_> = commit.placed().filter(|(entry, _)| filter(entry)).collect();
            if let Some(span) = wanted.first().zip(wanted.last()).map(|(first, last)| first.1.start..last.1.end) {
                bytes += span.end - span.start;
                parts.push(Part { commit, wanted, span });
            }
            if bytes >= BATCH_BYTES / 2 || (at + 1 == commits.len() && !parts.is_empty()) {
                let spans: Vec<_> = parts.iter().map(|part| (part.commit.header.first, part.span.clone())).collect();
                let mut batch = Vec::new();
                for (part, stored) in parts.drain(..).zip(self.store.read_many(&spans)?) {
                    batch.extend(self.open_records(&part, &stored)?);
                }
                visit(batch)?;
                bytes = 0;
            }
        }
        Ok(())
    }

    fn open_records(&self, Part { commit, wanted, span }: &Part, stored: &[u8]) -> Result<Vec<Record>> {
        // Unwrapping a key reads the ledger, which must not happen inside the parallel part.
        let mut keys = BTreeMap::new();
        for id in wanted.iter().filter_map(|(entry, _)| Some(entry.seal?.key)).collect::<BTreeSet<_>>() {
            keys.extend(self.data_key(id)?.map(|key| (id, key)));
        }
        let record = |(entry, bytes): &(&Entry, Range<u64>)| {
            let stored = &stored[(bytes.start - span.start) as usize..(bytes.end - span.start) as usize];
            let body = match (self.is_served(entry, stored)?, &entry.seal) {
                (false, _) => Err(Absence::Erased),
                (true, None) => Ok(stored.to_vec()),
                (true, Some(seal)) => {
                    let opened = keys.get(&seal.key).map(|key| key.open(stored, seal, &entry.commitment));
                    opened.transpose().at(format_args!("record {}", entry.index))?.ok_or(Absence::Locked)
                }
            };
            let leaf = commit.leaves[(entry.index - commit.header.first) as usize];
            Ok(Record { entry: (*entry).clone(), leaf, body })
        };
        parallel::map(wanted, stored.len(), record).into_iter().collect::<Result<_>>().at_commit(&*self.store, commit)
    }

    /// All the records under `key` that pass `filter`.
    pub(crate) fn records(&self, key: Key, filter: &Filter) -> Result<Vec<Record>> {
        let mut found = Vec::new();
        self.commits(Some(key), &mut |commits| {
            self.read_records(commits, &|entry| is_under(entry, key) && filter(entry), &mut |records| {
                found.extend(records);
                Ok(())
            })
        })?;
        Ok(found)
    }

    /// All the entries under `key` that pass `filter`. No body is read.
    pub(crate) fn entries(&self, key: Key, filter: &Filter) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        self.commits(Some(key), &mut |commits| {
            found.extend(
                commits
                    .iter()
                    .flat_map(|commit| &commit.entries)
                    .filter(|entry| is_under(entry, key) && filter(entry))
                    .cloned(),
            );
            Ok(())
        })?;
        Ok(found)
    }

    /// The signed commit that holds a record.
    pub(crate) fn commit_holding(&self, index: u64) -> Result<Commit> {
        if index >= self.size() {
            return Err(Error::input(format!("there is no record {index}; the last is {}", self.size() - 1))
                .hint("`evl log` lists them"));
        }
        let commit = state::commit_holding(&*self.store, index)?;
        self.state.require_authorised(&*self.store, &commit).map(|()| commit)
    }

    pub(crate) fn record(&self, index: u64) -> Result<Record> {
        let mut found = None;
        self.read_records(&[self.commit_holding(index)?], &|entry| entry.index == index, &mut |mut records| {
            found = records.pop();
            Ok(())
        })?;
        found.ok_or_else(|| state::missing(&*self.store, index))
    }

    /// True for an intact body, false for one that an erasure lists, and an error for any other.
    pub(super) fn is_served(&self, entry: &Entry, stored: &[u8]) -> Result<bool> {
        let Some(erasure) = self.authority().erasure_of(entry.index) else {
            let is_intact = sha256(stored) == *entry.stored_hash();
            return if is_intact || self.was_just_erased(entry.index)? {
                Ok(is_intact)
            } else {
                Err(state::changed_body(entry))
            };
        };
        let problem = match () {
            () if erasure.run != entry.run || entry.kind.is_control() || entry.kind == Kind::RUN => {
                "an erasure lists it, and may not"
            }
            () if erasure.is_done && stored.iter().any(|&byte| byte != 0) => {
                "it was erased, yet its body is not all zeros"
            }
            () => return Ok(false),
        };
        Err(Error::failed(format!("record {}: {problem}", entry.index)))
    }

    /// Another process may have erased a body since this one opened the ledger.
    fn was_just_erased(&self, index: u64) -> Result<bool> {
        let mut now = State::at_head(&*self.store)?;
        now.advance(&*self.store, false, &mut |_| {})?;
        Ok(now.authority.erasure_of(index).is_some())
    }

    pub(super) fn data_key(&self, id: u64) -> Result<Option<Arc<DataKey>>> {
        let keys = || self.data_keys.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = keys().get(&id) {
            return Ok(known.clone());
        }
        let identities = self.home.identities()?;
        let wrappings = self.records(Key::Subject(Kind::DATA_KEY, id), &|_| true)?;
        let unwrap = |record: &Record| identities.unwrap(&record.control::<control::DataKey>().ok()?.wrapped, id);
        let key = wrappings.iter().find_map(unwrap).map(Arc::new);
        keys().insert(id, key.clone());
        Ok(key)
    }
}

fn is_under(entry: &Entry, key: Key) -> bool {
    match key {
        Key::Run(run) => entry.run == Some(run),
        Key::Kind(kind) => entry.kind == kind,
        Key::Subject(kind, subject) => entry.kind == kind && entry.subject == Some(subject),
    }
}
