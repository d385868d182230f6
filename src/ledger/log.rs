//! The commits in a store: where they end, the authority in force there, and how to walk them.

use super::recover::{self, RESTORE};
use super::{Home, LastSeen};
use crate::error::{Error, Result};
use crate::proof::{Checkpoint, Commit, Entry, Tip};
use crate::store::{Appended, Location, Store};
use crate::verify::{Body, Chain, changed_body};
use std::ops::Range;

pub struct Log {
    pub store: Box<dyn Store>,
    pub tip: Tip,
    pub chain: Chain,
    pub has_head: bool,
    /// How much of a commit that a crash cut short lay after the last whole one when the log was opened.
    pub torn_bytes: u64,
}

/// Who is taking in the commits that others added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// A writer must make them durable before it builds on them.
    Write,
}

impl Log {
    /// Finds the end of a store that may hold no ledger yet, and what this machine saw of that ledger before.
    pub fn open(store: Box<dyn Store>, home: &Home) -> Result<(Self, LastSeen)> {
        let _lock = store.lock(false, 0)?;
        let (tip, chain) = at_head(&*store)?;
        let mut log = Self { has_head: tip.checkpoint.is_some(), store, tip, chain, torn_bytes: 0 };
        // The memory is read before the end is found, or a faster writer's checkpoint would look like a rollback.
        let recalled = log.has_head.then(|| LastSeen::recall(home, &log));
        log.advance(Access::Read, &mut |_| {})?;
        log.torn_bytes = recover::torn_bytes(&log)?;
        let last_seen = recalled.unwrap_or_else(|| LastSeen::recall(home, &log));
        Ok((log, last_seen))
    }

    pub fn require_ledger(&self, location: &Location) -> Result<()> {
        if self.size() > 0 {
            return Ok(());
        }
        if self.torn_bytes > 0 {
            let problem = format!("{location}: the head is missing and the first commit is cut short");
            let hint = "if a crash stopped the ledger from being made, the next write makes it; else restore a copy";
            return Err(Error::failed(problem).hint(hint));
        }
        Err(Error::input(format!("there is no ledger at {location}"))
            .hint("`evl import PATH` or `evl init` makes one; --ledger names another"))
    }

    /// The number of records.
    pub fn size(&self) -> u64 {
        self.tip.size()
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        self.tip.checkpoint.as_ref().expect("only a ledger with a first record is handed out")
    }

    /// Takes in the whole commits that were added since, and shows each to `seen`.
    pub fn advance(&mut self, access: Access, seen: &mut dyn FnMut(&Commit)) -> Result<()> {
        self.has_head |= advance(&*self.store, &mut self.tip, &mut self.chain, access, seen)?;
        Ok(())
    }

    /// Stores the next commit and moves the head to it. `chain` is the chain after it, if it changes that.
    /// Every commit, whether signed here or copied from elsewhere, is added by this.
    pub fn append(&mut self, commit: &Commit, frame: &[&[u8]], chain: Option<Chain>) -> Result<Appended> {
        let appended = self.store.append(commit.header.first, frame)?;
        if appended == Appended::Durable {
            self.tip = commit.tip();
            if let Some(chain) = chain {
                self.chain = chain;
            }
        }
        Ok(appended)
    }

    /// Points the head at the last commit. Without `durably`, a crash may leave it at an earlier one.
    pub fn move_head(&mut self, durably: bool) -> Result<()> {
        self.store.set_head(self.checkpoint().as_str().as_bytes(), durably)?;
        self.has_head = true;
        Ok(())
    }

    /// Shows `visit` the commits in `range`, a few at a time, each checked in itself and against the one before.
    /// Their signatures are not checked.
    pub fn walk(&self, range: Range<u64>, visit: &mut dyn FnMut(&[Commit]) -> Result<()>) -> Result<()> {
        let store = &*self.store;
        let mut next = range.start;
        let mut tip = (next == 0).then(Tip::default);
        while next < range.end {
            let fronts = store.fronts(next..range.end)?;
            if fronts.is_empty() {
                return Err(missing(store, next));
            }
            let bytes = fronts.iter().map(Vec::len).sum();
            let mut commits = Vec::with_capacity(fronts.len());
            for parsed in crate::parallel::map(&fronts, bytes, |front| Commit::parse(front)) {
                let commit = parsed.map_err(|error| error.at(store.place(next)))?;
                if commit.header.first != next {
                    return Err(missing(store, next));
                }
                if let Some(tip) = &tip {
                    commit.require_follows(tip).at_commit(store, &commit)?;
                }
                next = commit.header.end();
                tip = Some(commit.tip());
                commits.push(commit);
            }
            drop(fronts);
            visit(&commits)?;
        }
        if !range.is_empty() && next >= self.size() && tip.as_ref() != Some(&self.tip) {
            return Err(Error::failed("the ledger changed while it was being read"));
        }
        Ok(())
    }

    /// Checks an earlier commit's signature, and each of its entries against the authority of its time.
    pub fn recheck(&self, commit: &Commit) -> Result<()> {
        recheck(&*self.store, &self.tip, &self.chain, commit)
    }

    /// Whether `stored` is the record's intact body. False if an erasure lists it, and an error if it was changed.
    pub fn is_intact(&self, entry: &Entry, stored: &[u8]) -> Result<bool> {
        match self.chain.judge_body(entry, stored)? {
            Body::Intact => Ok(true),
            Body::Erased => Ok(false),
            Body::Changed if self.was_just_erased(entry)? => Ok(false),
            Body::Changed => Err(changed_body(entry)),
        }
    }

    /// Another process may have erased a body since this one opened the ledger.
    fn was_just_erased(&self, entry: &Entry) -> Result<bool> {
        let (mut tip, mut chain) = at_head(&*self.store)?;
        advance(&*self.store, &mut tip, &mut chain, Access::Read, &mut |_| {})?;
        Ok(chain.authority().excuse_for(entry)?.is_some())
    }
}

/// Checks that `commit` may come after `tip`. Returns the chain after it, if it changes that.
pub fn check_next(tip: &Tip, chain: &Chain, commit: &Commit, bytes: &CommitBytes) -> Result<Option<Chain>> {
    commit.require_follows(tip)?;
    if !commit.entries.iter().any(Chain::is_changed_by) {
        chain.recheck(&commit.checkpoint, &commit.entries)?;
        return Ok(None);
    }
    let places: Vec<_> = commit.placed().map(|(_, place)| place).collect();
    let body_of = |entry: &Entry| bytes(places[(entry.index - commit.header.first) as usize].clone());
    let mut chain = chain.clone();
    chain.accept(&commit.checkpoint, &commit.entries, &body_of)?;
    Ok(Some(chain))
}

/// Gives some bytes of one commit.
pub type CommitBytes<'a> = dyn Fn(Range<u64>) -> Result<Vec<u8>> + 'a;

/// The end and the chain at the head. Both are empty if there is none.
fn at_head(store: &dyn Store) -> Result<(Tip, Chain)> {
    let Some(head) = read_head(store)? else { return Ok(Default::default()) };
    let commit = commit_at(store, head.first).map_err(|error| error.hint(RESTORE))?;
    if commit.checkpoint != head {
        let place = store.place(commit.header.first);
        let problem = format!("head: it is not the checkpoint of {} at {place}", commit.checkpoint.describe_commit());
        return Err(Error::failed(problem).hint(RESTORE));
    }
    let chain = follow_authority(store, &commit)?;
    let tip = commit.tip();
    recheck(store, &tip, &chain, &commit)?;
    Ok((tip, chain))
}

/// Returns whether it saw a head.
fn advance(
    store: &dyn Store,
    tip: &mut Tip,
    chain: &mut Chain,
    access: Access,
    seen: &mut dyn FnMut(&Commit),
) -> Result<bool> {
    let mut fronts = store.fronts(tip.size()..u64::MAX)?;
    if fronts.is_empty() {
        return Ok(false);
    }
    let head = if store.can_tear() { read_head(store)? } else { None };
    let size_at_head = head.as_ref().map_or(0, |head| head.size);
    'commits: while !fronts.is_empty() {
        for front in &fronts {
            let first = tip.size();
            let may_be_torn = store.can_tear() && size_at_head <= first;
            let commit = match Commit::parse(front) {
                Ok(commit) if may_be_torn && recover::lacks_bodies(store, &commit)? => break 'commits,
                Ok(commit) => commit,
                Err(_) if may_be_torn => break 'commits,
                Err(error) => return Err(error.at(store.place(first))),
            };
            let changed =
                check_next(tip, chain, &commit, &|bytes| store.read(first, bytes)).at_commit(store, &commit)?;
            // Its writer may have died before the sync. A reader on read-only media cannot sync, and has nothing to lose.
            if may_be_torn
                && let Err(error) = store.adopt(first)
                && access == Access::Write
            {
                return Err(error);
            }
            *tip = commit.tip();
            if let Some(changed) = changed {
                *chain = changed;
            }
            seen(&commit);
        }
        fronts = store.fronts(tip.size()..u64::MAX)?;
    }
    if size_at_head > tip.size() {
        return Err(missing(store, tip.size()));
    }
    Ok(head.is_some())
}

fn recheck(store: &dyn Store, tip: &Tip, chain: &Chain, commit: &Commit) -> Result<()> {
    if tip.checkpoint.as_ref().is_some_and(|last| last.origin != commit.checkpoint.origin) {
        let problem = Error::failed("the commit is of another ledger").at(commit.checkpoint.describe_commit());
        return Err(problem).at_commit(store, commit);
    }
    chain.recheck(&commit.checkpoint, &commit.entries).at_commit(store, commit)
}

/// A head that a copy or a crash left empty says as little as one that is not there.
fn read_head(store: &dyn Store) -> Result<Option<Checkpoint>> {
    let Some(head) = store.head()?.filter(|head| head.iter().any(|&byte| byte != 0)) else { return Ok(None) };
    let way_out = "restore it from a copy; or delete it, and adopt the ledger as it is with `evl trust --accept`";
    Checkpoint::parse(&head).map(Some).map_err(|error| error.at("head").hint(way_out))
}

/// Follows the authority records back from the end of `last`, then takes them in from the first.
fn follow_authority(store: &dyn Store, last: &Commit) -> Result<Chain> {
    let newest = &last.entries[last.entries.len() - 1];
    let mut index = if newest.is_authority() { newest.index } else { newest.authority };
    let mut commit = last.clone();
    let mut found = Vec::new();
    loop {
        if !(commit.header.first..commit.header.end()).contains(&index) {
            commit = commit_holding(store, index)?;
        }
        let place = (index - commit.header.first) as usize;
        let (entry, bytes) = commit.placed().nth(place).expect("the commit holds the index");
        let origin =
            if index == 0 { Checkpoint::origin_of(&commit.leaves[0]) } else { commit.checkpoint.origin.clone() };
        if !entry.is_authority() || (index > 0 && entry.authority >= index) || origin != last.checkpoint.origin {
            let problem = Error::failed(format!("record {index}: the chain of authority records is broken"));
            return Err(problem).at_commit(store, &commit);
        }
        found.push((entry.clone(), store.read(commit.header.first, bytes)?, commit.checkpoint.clone()));
        if index == 0 {
            break;
        }
        index = entry.authority;
    }
    let mut chain = Chain::default();
    for (entry, body, checkpoint) in found.into_iter().rev() {
        let accepted = chain.accept(&checkpoint, std::slice::from_ref(&entry), &|_| Ok(body.clone()));
        accepted.map_err(|error| error.at(store.place(entry.index)))?;
    }
    Ok(chain)
}

/// Names the place of a commit, which is only worked out if there is an error.
pub trait AtCommit<T> {
    fn at_commit(self, store: &dyn Store, commit: &Commit) -> Result<T>;
}

impl<T> AtCommit<T> for Result<T> {
    fn at_commit(self, store: &dyn Store, commit: &Commit) -> Result<T> {
        self.map_err(|error| error.at(store.place(commit.header.first)))
    }
}

/// Names the first record that cannot be found, which in a folder may lie well before `index`.
pub fn missing(store: &dyn Store, index: u64) -> Error {
    let mut found = if store.can_tear() { 0 } else { index };
    let mut lost = index;
    while found < lost {
        let middle = found.midpoint(lost);
        if matches!(store.first_of(middle), Ok(Some(_))) {
            found = middle + 1;
        } else {
            lost = middle;
        }
    }
    Error::failed(format!("{}: record {lost} is missing, out of order or damaged", store.place(lost))).hint(RESTORE)
}

pub fn commit_at(store: &dyn Store, first: u64) -> Result<Commit> {
    commit_starting(store, first)?.ok_or_else(|| missing(store, first))
}

fn commit_starting(store: &dyn Store, first: u64) -> Result<Option<Commit>> {
    let Some(front) = store.fronts(first..first + 1)?.pop() else { return Ok(None) };
    let commit = Commit::parse(&front).map_err(|error| error.at(store.place(first)))?;
    // A bucket's object can be put under any name.
    if commit.header.first != first {
        return Err(missing(store, first));
    }
    Ok(Some(commit))
}

pub fn commit_holding(store: &dyn Store, index: u64) -> Result<Commit> {
    // Most records that are looked up alone begin their commit, and then a bucket need not be listed.
    if let Some(commit) = commit_starting(store, index)? {
        return Ok(commit);
    }
    let first = store.first_of(index)?.ok_or_else(|| missing(store, index))?;
    let commit = commit_at(store, first)?;
    if index >= commit.header.end() {
        return Err(missing(store, commit.header.end()));
    }
    Ok(commit)
}
