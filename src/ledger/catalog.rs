//! Which commits hold the records of a run, of a kind, or under a name. It holds no user text.

use super::Ledger;
use super::state::{AtCommit, State};
use crate::error::Result;
use crate::proof::{Commit, Hash, Kind, RunId};
use crate::store::index::Index;
use std::collections::HashMap;
use std::ops::Range;

/// Fewer records than this are quicker to read again than sled is to open.
const UNSAVED_MAX: u64 = 64;
const PAGES_MAX: usize = 64;
/// Commits of one key that lie this close are read as one stretch.
const GAP_MAX: u64 = 32;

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
    pub fn load(ledger: &Ledger) -> Result<Self> {
        let mut catalog = Self::default();
        let (pages, mut root) = (index(ledger).map(|index| index.pages()).unwrap_or_default(), None);
        for page in &pages {
            let Some(page_root) = catalog.read_page(page, ledger) else { break };
            root = Some(page_root);
        }
        // The pages must be of this very history, not of one that was rolled back or replaced.
        let root_there = |size: u64| match size == ledger.size() {
            true => Some(ledger.state.tip.frontier.root()),
            false => super::state::commit_at(&*ledger.store, size).ok().map(|commit| commit.before.root()),
        };
        if root.is_some() && root != root_there(catalog.saved_size) {
            catalog = Self::default();
        }
        if catalog.pages < pages.len() {
            catalog.pages = PAGES_MAX;
        }
        ledger.walk(catalog.saved_size..ledger.size(), &mut |commits| {
            // Seeing every entry once is what exposes a commit that names an older authority to slip past a revocation.
            commits.iter().try_for_each(|commit| {
                ledger.state.require_permitted(commit).at_commit(&*ledger.store, commit).map(|()| catalog.add(commit))
            })
        })?;
        catalog.save(index(ledger), &ledger.state);
        Ok(catalog)
    }

    pub fn add(&mut self, commit: &Commit) {
        let mut last_run = None;
        for entry in &commit.entries {
            let run = entry.run.filter(|_| std::mem::replace(&mut last_run, entry.run) != entry.run).map(Key::Run);
            let kind = Some(entry.kind).filter(|kind| Key::is_catalogued(*kind));
            for key in
                [run, kind.map(Key::Kind), kind.zip(entry.subject).map(|(kind, subject)| Key::Subject(kind, subject))]
                    .into_iter()
                    .flatten()
            {
                let (key, start, end) = (key.bytes(), commit.header.first, commit.header.end());
                match self.latest.get(&key).map(|&at| &mut self.postings[at]).filter(|last| last.end + GAP_MAX >= start)
                {
                    Some(last) => last.end = end,
                    None => {
                        self.latest.insert(key, self.postings.len());
                        self.postings.push(Posting { key, start, end });
                    }
                }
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

    /// A page is its first and last size, the root and the latest authority record at the last, then its postings.
    pub fn save(&mut self, index: Option<Index>, State { tip, authority, .. }: &State) {
        let Some(index) = index.filter(|_| tip.size() - self.saved_size >= UNSAVED_MAX) else { return };
        if self.pages >= PAGES_MAX {
            (self.saved_size, self.saved_postings, self.pages) = (0, 0, 0);
        }
        let mut page = [
            &self.saved_size.to_be_bytes()[..],
            &tip.size().to_be_bytes(),
            &tip.frontier.root(),
            &authority.latest().to_be_bytes(),
        ]
        .concat();
        for posting in &self.postings[self.saved_postings..] {
            page.extend(posting.key.into_iter().chain(posting.start.to_be_bytes()).chain(posting.end.to_be_bytes()));
        }
        index.add(self.saved_size, &page);
        (self.saved_size, self.saved_postings, self.pages) = (tip.size(), self.postings.len(), self.pages + 1);
        self.latest.clear();
    }

    fn read_page(&mut self, page: &[u8], ledger: &Ledger) -> Option<Hash> {
        let number = |bytes: &[u8]| bytes.try_into().map_or(u64::MAX, u64::from_be_bytes);
        let (head, postings) = page.split_at_checked(56)?;
        let end =
            Some(number(&head[8..16])).filter(|&end| end <= ledger.size() && number(&head[..8]) == self.saved_size)?;
        (ledger.authority().in_force_at(end) == number(&head[48..])).then_some(())?;
        let posting = |bytes: &[u8; 32]| Posting {
            key: std::array::from_fn(|at| bytes[at]),
            start: number(&bytes[16..24]),
            end: number(&bytes[24..]),
        };
        self.postings.extend(postings.as_chunks().0.iter().map(posting));
        (self.saved_size, self.saved_postings, self.pages) = (end, self.postings.len(), self.pages + 1);
        head[16..48].try_into().ok()
    }
}

pub fn index(ledger: &Ledger) -> Option<Index> {
    let folder = ledger.store.index_folder().filter(|_| ledger.size() >= UNSAVED_MAX)?;
    Some(Index { folder, key: ledger.home.index_key()? })
}
