//! Which commits hold the records of a run, of a kind, or with a subject. It holds no user text.

use super::Home;
use super::log::{self, AtCommit, Log};
use crate::error::Result;
use crate::proof::{Commit, Entry, Hash, Kind, RunId};
use crate::store::index::Index;
use std::collections::HashMap;
use std::ops::Range;

/// Fewer records than this are quicker to read again than sled is to open.
const UNSAVED_MAX: u64 = 64;
const PAGES_MAX: usize = 64;
/// Commits of one key that lie this close are read as one stretch.
const GAP_MAX: u64 = 32;
/// A page starts with its first and last size, and the root and the latest authority record at the last.
const PAGE_HEAD_BYTES: usize = 8 + 8 + 32 + 8;

/// What records are looked up by.
#[derive(Debug, Clone, Copy)]
pub enum Key {
    Run(RunId),
    /// Only for kinds that are few: not the records of single cases.
    Kind(Kind),
    Subject(Kind, u64),
}

impl Key {
    fn bytes(self) -> [u8; 16] {
        let tagged = |tag: u128, kind: Kind, subject: u64| {
            (tag << 72 | u128::from(kind.0) << 64 | u128::from(subject)).to_be_bytes()
        };
        match self {
            Self::Run(run) => run.0,
            Self::Kind(kind) => tagged(1, kind, 0),
            Self::Subject(kind, subject) => tagged(2, kind, subject),
        }
    }

    pub(super) fn covers(self, entry: &Entry) -> bool {
        match self {
            Self::Run(run) => entry.run == Some(run),
            Self::Kind(kind) => entry.kind == kind,
            Self::Subject(kind, subject) => entry.kind == kind && entry.subject == Some(subject),
        }
    }

    pub fn is_catalogued(kind: Kind) -> bool {
        kind == Kind::RUN || kind == Kind::PROFILE || kind >= Kind::BASELINE
    }
}

#[derive(Clone, Copy)]
struct Posting {
    key: [u8; 16],
    start: u64,
    end: u64,
}

#[derive(Default)]
pub struct Catalog {
    postings: Vec<Posting>,
    /// The place of each key's last posting, among those not yet saved.
    latest: HashMap<[u8; 16], usize>,
    saved_postings: usize,
    saved_size: u64,
    pages: usize,
}

impl Catalog {
    /// Reads what the index has, and the entries that it lacks.
    pub fn load(log: &Log, home: &Home) -> Result<Self> {
        let pages = index(log, home).map(|index| index.pages()).unwrap_or_default();
        let mut catalog = Self::default();
        let mut saved_root = None;
        for page in &pages {
            let Some(root) = catalog.read_page(page, log) else { break };
            saved_root = Some(root);
        }
        // The pages must be of this very history, not of one that was rolled back or replaced.
        if saved_root.is_some() && saved_root != root_at(log, catalog.saved_size) {
            catalog = Self::default();
        }
        if catalog.pages < pages.len() {
            // Some pages are of no use, so the next save starts the index afresh.
            catalog.pages = PAGES_MAX;
        }
        log.walk(catalog.saved_size..log.size(), &mut |commits| {
            for commit in commits {
                // Seeing every entry once exposes a commit that names an older authority to slip past a revocation.
                log.chain.require_permitted(&commit.entries).at_commit(&*log.store, commit)?;
                catalog.add(commit);
            }
            Ok(())
        })?;
        catalog.save(index(log, home), log);
        Ok(catalog)
    }

    pub fn add(&mut self, commit: &Commit) {
        let mut last_run = None;
        for entry in &commit.entries {
            if let Some(run) = entry.run
                && entry.run != last_run
            {
                self.post(Key::Run(run), commit);
            }
            last_run = entry.run;
            if Key::is_catalogued(entry.kind) {
                self.post(Key::Kind(entry.kind), commit);
                if let Some(subject) = entry.subject {
                    self.post(Key::Subject(entry.kind, subject), commit);
                }
            }
        }
    }

    fn post(&mut self, key: Key, commit: &Commit) {
        let posting = Posting { key: key.bytes(), start: commit.header.first, end: commit.header.end() };
        match self.latest.get(&posting.key).map(|&place| &mut self.postings[place]) {
            Some(last) if last.end + GAP_MAX >= posting.start => last.end = posting.end,
            _ => {
                self.latest.insert(posting.key, self.postings.len());
                self.postings.push(posting);
            }
        }
    }

    /// Stretches of whole commits that hold all the records under `key`, and perhaps others.
    pub fn ranges(&self, key: Key) -> Vec<Range<u64>> {
        let key = key.bytes();
        self.postings.iter().filter(|posting| posting.key == key).map(|posting| posting.start..posting.end).collect()
    }

    /// Keys that could be the ids of runs and that start with `prefix`, in hex.
    pub fn runs_starting(&self, prefix: &str) -> Vec<RunId> {
        let Ok(first) = u8::from_str_radix(prefix.get(..2).unwrap_or_default(), 16) else { return Vec::new() };
        let ids = self.postings.iter().filter(|posting| posting.key[0] == first).map(|posting| RunId(posting.key));
        Vec::from_iter(ids.filter(|id| id.to_string().starts_with(prefix)).collect::<std::collections::BTreeSet<_>>())
    }

    /// Adds the postings that are new to the index, as one page.
    pub fn save(&mut self, index: Option<Index>, log: &Log) {
        let Some(index) = index.filter(|_| log.size() - self.saved_size >= UNSAVED_MAX) else { return };
        if self.pages >= PAGES_MAX {
            self.saved_size = 0;
            self.saved_postings = 0;
            self.pages = 0;
        }
        let mut page = self.saved_size.to_be_bytes().to_vec();
        page.extend(log.size().to_be_bytes());
        page.extend(log.tip.frontier.root());
        page.extend(log.chain.authority().latest().to_be_bytes());
        for posting in &self.postings[self.saved_postings..] {
            page.extend(posting.key);
            page.extend(posting.start.to_be_bytes());
            page.extend(posting.end.to_be_bytes());
        }
        index.add(self.saved_size, &page);
        self.count_page(log.size());
        self.latest.clear();
    }

    /// Takes in a page if it is the next of this ledger's. Returns the root that it was made under.
    fn read_page(&mut self, page: &[u8], log: &Log) -> Option<Hash> {
        let number = |bytes: &[u8]| bytes.try_into().map_or(u64::MAX, u64::from_be_bytes);
        let (head, postings) = page.split_at_checked(PAGE_HEAD_BYTES)?;
        let end = number(&head[8..16]);
        let is_next = number(&head[..8]) == self.saved_size && end <= log.size();
        if !is_next || log.chain.authority().in_force_at(end) != number(&head[48..]) {
            return None;
        }
        for posting in postings.as_chunks::<32>().0 {
            let key = *posting.first_chunk()?;
            self.postings.push(Posting { key, start: number(&posting[16..24]), end: number(&posting[24..]) });
        }
        self.count_page(end);
        head[16..48].try_into().ok()
    }

    /// Notes that the index holds every posting so far, which are those of the first `size` records.
    fn count_page(&mut self, size: u64) {
        self.saved_size = size;
        self.saved_postings = self.postings.len();
        self.pages += 1;
    }
}

/// The root of the first `size` records, if a commit ends there.
pub fn root_at(log: &Log, size: u64) -> Option<Hash> {
    if size == log.size() {
        return Some(log.tip.frontier.root());
    }
    Some(log::commit_at(&*log.store, size).ok()?.before.root())
}

pub fn index(log: &Log, home: &Home) -> Option<Index> {
    let folder = log.store.index_folder().filter(|_| log.size() >= UNSAVED_MAX)?;
    Some(Index { folder, key: home.index_key()? })
}
