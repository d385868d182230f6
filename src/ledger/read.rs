//! Reading records. Whatever is returned was checked against its commit's signature and its author's role.

use super::log::{self, AtCommit};
use super::{Key, Ledger};
use crate::error::{At, Error, Result};
use crate::evidence::{Absence, Digest};
use crate::parallel;
use crate::privacy::DataKey;
use crate::proof::{Commit, Entry, Hash, Kind, body, control};
use crate::verify::{FoundText, Record, SharedText, link};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

/// How many stored bytes of bodies are read at a time, unless one commit is larger.
const BATCH_BYTES: u64 = 1 << 20;
/// How many shared texts are kept unpacked.
const SHARED_TEXTS_MAX: usize = 64;
/// Checking a signature costs about as much as hashing this many bytes.
const SIGNATURE_COST_BYTES: usize = 4096;

pub type Filter<'a> = dyn Fn(&Entry) -> bool + Sync + 'a;

/// The data keys that were asked for, by id. None for one that this reader cannot unwrap.
#[derive(Default)]
pub struct DataKeys(Mutex<HashMap<u64, Option<Arc<DataKey>>>>);

impl DataKeys {
    pub fn remember(&self, id: u64, key: Option<Arc<DataKey>>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(id, key);
    }

    fn recall(&self, id: u64) -> Option<Option<Arc<DataKey>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&id).cloned()
    }
}

/// The `shared` records that were last asked for, by commitment.
#[derive(Default)]
pub struct SharedTexts(Mutex<HashMap<Hash, Arc<SharedText>>>);

/// Some records of a commit, each with the place of its body, and the bytes that hold all of those.
struct Wanted<'a> {
    commit: &'a Commit,
    records: Vec<(&'a Entry, Range<u64>)>,
    span: Range<u64>,
}

impl Ledger {
    /// Shows `visit` the signed commits that hold the records under `key`, or else all commits.
    pub(crate) fn commits(&self, key: Option<Key>, visit: &mut dyn FnMut(&[Commit]) -> Result<()>) -> Result<()> {
        let Some(key) = key else { return self.signed_commits(0..self.size(), visit) };
        self.commits_from(key, 0, visit)
    }

    /// As [`Self::commits`], from the commit that starts at `first`.
    pub(super) fn commits_from(
        &self,
        key: Key,
        first: u64,
        visit: &mut dyn FnMut(&[Commit]) -> Result<()>,
    ) -> Result<()> {
        for range in self.catalog.ranges(key) {
            self.signed_commits(range.start.max(first)..range.end, visit)?;
        }
        Ok(())
    }

    /// As [`Self::commits`] for several keys, each commit once, and also the commit that starts at `extra`.
    pub(crate) fn commits_under(
        &self,
        keys: &[Key],
        extra: Option<u64>,
        visit: &mut dyn FnMut(&[Commit]) -> Result<()>,
    ) -> Result<()> {
        let mut ranges: Vec<_> = keys.iter().flat_map(|key| self.catalog.ranges(*key)).collect();
        if let Some(first) = extra {
            ranges.push(first..first + 1);
        }
        ranges.sort_by_key(|range| range.start);
        let mut merged = Vec::<Range<u64>>::new();
        for range in ranges {
            match merged.last_mut() {
                Some(last) if range.start < last.end => last.end = last.end.max(range.end),
                _ => merged.push(range),
            }
        }
        for range in merged {
            self.signed_commits(range, visit)?;
        }
        Ok(())
    }

    pub(super) fn signed_commits(
        &self,
        range: Range<u64>,
        visit: &mut dyn FnMut(&[Commit]) -> Result<()>,
    ) -> Result<()> {
        self.log.walk(range, &mut |commits| {
            let cost = commits.len() * SIGNATURE_COST_BYTES;
            for outcome in parallel::map(commits, cost, |commit| self.log.recheck(commit)) {
                outcome?;
            }
            visit(commits)
        })
    }

    /// Shows `visit` the records of `commits` that pass `filter`, a megabyte or so at a time, and never part of a
    /// commit's.
    pub(crate) fn read_records(
        &self,
        commits: &[Commit],
        filter: &Filter,
        visit: &mut dyn FnMut(Vec<Record>) -> Result<()>,
    ) -> Result<()> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for commit in commits {
            let records = with_bases(commit, filter);
            let Some(((_, first), (_, last))) = records.first().zip(records.last()) else { continue };
            let span = first.start..last.end;
            bytes += span.end - span.start;
            batch.push(Wanted { commit, records, span });
            if bytes >= BATCH_BYTES {
                visit(self.read_batch(&batch, filter)?)?;
                batch.clear();
                bytes = 0;
            }
        }
        if batch.is_empty() { Ok(()) } else { visit(self.read_batch(&batch, filter)?) }
    }

    fn read_batch(&self, batch: &[Wanted], filter: &Filter) -> Result<Vec<Record>> {
        let spans: Vec<_> = batch.iter().map(|wanted| (wanted.commit.header.first, wanted.span.clone())).collect();
        let mut records = Vec::new();
        for (wanted, stored) in batch.iter().zip(self.log.store.read_many(&spans)?) {
            let mut opened = self.open_records(wanted, &stored)?;
            link(&mut opened, |commitment| self.shared_text(commitment))?;
            records.extend(opened.into_iter().filter(|record| filter(&record.entry)));
        }
        Ok(records)
    }

    fn open_records(&self, Wanted { commit, records, span }: &Wanted, stored: &[u8]) -> Result<Vec<Record>> {
        // Unwrapping a key reads the ledger, which must not happen inside the parallel part.
        let keys = self.keys_of(records.iter().map(|(entry, _)| *entry))?;
        let opened = parallel::map(records, stored.len(), |(entry, place)| {
            let stored = &stored[(place.start - span.start) as usize..(place.end - span.start) as usize];
            let leaf = commit.leaves[(entry.index - commit.header.first) as usize];
            Ok(Record::new((*entry).clone(), leaf, self.open_body(entry, stored, &keys)?.map(Cow::into_owned)))
        });
        opened.into_iter().collect::<Result<_>>().at_commit(&*self.log.store, commit)
    }

    /// Shows `visit` the content of each record of `commit` that passes `filter`. It copies nothing that it need not.
    pub(super) fn each_content(
        &self,
        commit: &Commit,
        filter: &Filter,
        mut visit: impl FnMut(&Entry, Result<&[u8], Absence>),
    ) -> Result<()> {
        let stored = self.log.store.read(commit.header.first, 0..commit.header.frame_bytes())?;
        let keys = self.keys_of(commit.entries.iter())?;
        let mut last_response: Option<(Hash, Cow<[u8]>)> = None;
        for (entry, place) in commit.placed().filter(|(entry, _)| filter(entry)) {
            let opened = self.open_body(entry, &stored[place.start as usize..place.end as usize], &keys);
            let content = match opened.at_commit(&*self.log.store, commit)? {
                Ok(body) => self.content_of(entry, body, last_response.as_ref())?,
                Err(why) => Err(why),
            };
            visit(entry, content.as_deref().map_err(|why| *why));
            if entry.kind == Kind::RESPONSE {
                last_response = content.ok().map(|content| (entry.commitment, content));
            }
        }
        Ok(())
    }

    fn content_of<'a>(
        &self,
        entry: &Entry,
        body: Cow<'a, [u8]>,
        last_response: Option<&(Hash, Cow<[u8]>)>,
    ) -> Result<Result<Cow<'a, [u8]>, Absence>> {
        if let Cow::Borrowed(body) = body
            && let Ok(content) = body::plain(body)
        {
            return Ok(Ok(content.into()));
        }
        let unpacked = match (body::base_of(&body), last_response) {
            (None, _) => body::unpack(&body, None),
            (Some(base), Some((commitment, content))) if base == commitment => body::unpack(&body, Some(content)),
            (Some(base), _) => match self.shared_text(base)? {
                Some(Ok(text)) => body::unpack(&body, Some(text.content())),
                // Its base is absent, or is a response further back.
                _ => {
                    let record = self.record(entry.index)?;
                    return Ok(record.content()?.map(Cow::from).ok_or(record.body.err().unwrap_or(Absence::Withheld)));
                }
            },
        };
        Ok(Ok(unpacked.at(format_args!("record {}", entry.index))?.into()))
    }

    /// Those of the entries' data keys that this reader can unwrap.
    fn keys_of<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Result<BTreeMap<u64, Arc<DataKey>>> {
        let ids: BTreeSet<_> = entries.filter_map(|entry| Some(entry.seal?.key)).collect();
        let mut keys = BTreeMap::new();
        for id in ids {
            if let Some(key) = self.data_key(id)? {
                keys.insert(id, key);
            }
        }
        Ok(keys)
    }

    fn open_body<'a>(
        &self,
        entry: &Entry,
        stored: &'a [u8],
        keys: &BTreeMap<u64, Arc<DataKey>>,
    ) -> Result<Result<Cow<'a, [u8]>, Absence>> {
        if !self.log.is_intact(entry, stored)? {
            return Ok(Err(Absence::Erased));
        }
        let Some(seal) = &entry.seal else { return Ok(Ok(stored.into())) };
        let Some(key) = keys.get(&seal.key) else { return Ok(Err(Absence::Locked)) };
        key.open(stored, seal, &entry.commitment).map(|body| Ok(body.into())).at(format_args!("record {}", entry.index))
    }

    /// All the records under `key` that pass `filter`.
    pub(crate) fn records(&self, key: Key, filter: &Filter) -> Result<Vec<Record>> {
        let mut found = Vec::new();
        self.each_under(key, filter, &mut |records| {
            found.extend(records);
            Ok(())
        })?;
        Ok(found)
    }

    /// As [`Self::records`], a few at a time.
    pub(super) fn each_under(
        &self,
        key: Key,
        filter: &Filter,
        visit: &mut dyn FnMut(Vec<Record>) -> Result<()>,
    ) -> Result<()> {
        self.commits(Some(key), &mut |commits| {
            self.read_records(commits, &|entry| key.covers(entry) && filter(entry), visit)
        })
    }

    fn shared_text(&self, commitment: &Hash) -> Result<FoundText> {
        let kept = || self.shared_texts.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(text) = kept().get(commitment) {
            return Ok(Some(Ok(text.clone())));
        }
        let key = Key::Subject(Kind::SHARED, Digest(*commitment).number());
        // A writer stores it again if it was erased meanwhile, so the last is the one that counts.
        let Some(record) = self.records(key, &|entry| entry.commitment == *commitment)?.pop() else { return Ok(None) };
        let text = SharedText::of(&record)?;
        if let Ok(text) = &text {
            let mut kept = kept();
            if kept.len() >= SHARED_TEXTS_MAX {
                kept.clear();
            }
            kept.insert(*commitment, text.clone());
        }
        Ok(Some(text))
    }

    /// All the entries under `key` that pass `filter`. No body is read.
    pub(crate) fn entries(&self, key: Key, filter: &Filter) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        self.commits(Some(key), &mut |commits| {
            let entries = commits.iter().flat_map(|commit| &commit.entries);
            found.extend(entries.filter(|entry| key.covers(entry) && filter(entry)).cloned());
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
        let commit = log::commit_holding(&*self.log.store, index)?;
        self.log.recheck(&commit)?;
        Ok(commit)
    }

    pub(crate) fn record(&self, index: u64) -> Result<Record> {
        let found = self.first_in_commit(index, &|entry| entry.index == index)?;
        found.ok_or_else(|| log::missing(&*self.log.store, index))
    }

    /// The first record that passes `filter` in the commit that holds record `index`.
    pub(super) fn first_in_commit(&self, index: u64, filter: &Filter) -> Result<Option<Record>> {
        let mut found = None;
        self.read_records(&[self.commit_holding(index)?], filter, &mut |records| {
            found = records.into_iter().next();
            Ok(())
        })?;
        Ok(found)
    }

    pub(super) fn data_key(&self, id: u64) -> Result<Option<Arc<DataKey>>> {
        if let Some(known) = self.data_keys.recall(id) {
            return Ok(known);
        }
        let identities = self.home.identities()?;
        let wrappings = self.records(Key::Subject(Kind::DATA_KEY, id), &|_| true)?;
        let unwrap = |record: &Record| identities.unwrap(&record.control::<control::DataKey>().ok()?.wrapped, id);
        let key = wrappings.iter().find_map(unwrap).map(Arc::new);
        self.data_keys.remember(id, key.clone());
        Ok(key)
    }
}

/// The records of `commit` that pass `filter`, and the responses that those may be compressed against.
fn with_bases<'a>(commit: &'a Commit, filter: &Filter) -> Vec<(&'a Entry, Range<u64>)> {
    let raw = commit.entries.iter().filter(|entry| entry.kind == Kind::RAW && filter(entry));
    let cases: std::collections::HashSet<_> = raw.map(|entry| entry.subject).collect();
    let is_base = |entry: &Entry| entry.kind == Kind::RESPONSE && cases.contains(&entry.subject);
    commit.placed().filter(|(entry, _)| filter(entry) || is_base(entry)).collect()
}
