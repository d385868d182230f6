//! The end of a ledger and the authority in force there, found from the store alone.
//!
//! Damage at or before the head is a failure. Beyond it, whole commits are kept and the rest was never acknowledged.

use crate::error::{At, Error, Result};
use crate::proof::merkle::sha256;
use crate::proof::{Authority, Checkpoint, Commit, Entry, Tip};
use crate::store::Store;
use std::ops::Range;

#[derive(Default)]
pub struct State {
    pub tip: Tip,
    pub authority: Authority,
    pub has_head: bool,
}

/// Gives an entry's body, which lies at these bytes of its commit.
type Bodies<'a> = dyn Fn(&Entry, Range<u64>) -> Result<Vec<u8>> + 'a;

impl State {
    /// The state at the head; empty if there is none.
    pub fn at_head(store: &dyn Store) -> Result<Self> {
        let Some(head) = read_head(store)? else { return Ok(Self::default()) };
        let commit = commit_at(store, head.first).map_err(|error| error.hint(RESTORE))?;
        if commit.checkpoint != head {
            return Err(not_the_head(store, &commit));
        }
        let authority = follow_authority(store, &commit)?;
        let state = Self { tip: commit.tip(), authority, has_head: true };
        state.require_authorised(store, &commit).map(|()| state)
    }

    /// Takes in the commits that were added since, and shows each to `seen`. A writer makes them durable first.
    pub fn advance(&mut self, store: &dyn Store, to_write: bool, seen: &mut dyn FnMut(&Commit)) -> Result<()> {
        let mut fronts = store.fronts(self.tip.size()..u64::MAX)?;
        if fronts.is_empty() {
            return Ok(());
        }
        let head = if store.can_tear() { read_head(store)? } else { None };
        self.has_head |= head.is_some();
        'whole: while !fronts.is_empty() {
            for front in &fronts {
                let may_be_torn = store.can_tear() && head.as_ref().is_none_or(|head| head.size <= self.tip.size());
                let commit = match Commit::parse(front) {
                    Ok(commit) if !may_be_torn || has_whole_bodies(store, &commit, head.is_some())? => commit,
                    Err(error) if !may_be_torn => return Err(error.at(store.place(self.tip.size()))),
                    _ => break 'whole,
                };
                let changed =
                    self.vet(&commit, &|_, bytes| store.read(commit.header.first, bytes)).at_commit(store, &commit)?;
                if may_be_torn {
                    // A reader on read-only media cannot sync, and has nothing to lose.
                    store.adopt(commit.header.first).or_else(|error| if to_write { Err(error) } else { Ok(()) })?;
                }
                self.absorb(&commit, changed);
                seen(&commit);
            }
            fronts = store.fronts(self.tip.size()..u64::MAX)?;
        }
        match head.filter(|head| head.size > self.tip.size()) {
            Some(_) => Err(missing(store, self.tip.size())),
            None => Ok(()),
        }
    }

    /// Checks that `commit` may come next. Returns the authority after it, if it changes that.
    pub fn vet(&self, commit: &Commit, body: &Bodies) -> Result<Option<Authority>> {
        commit.require_follows(&self.tip)?;
        let changed = self.authorise(commit, body)?;
        let authority = changed.as_ref().unwrap_or(&self.authority);
        authority.require_signed(commit.author(), &commit.checkpoint).at(commit.describe()).map(|()| changed)
    }

    /// The part of [`Self::vet`] that a writer needs for a commit of its own making.
    pub fn authorise(&self, commit: &Commit, body: &Bodies) -> Result<Option<Authority>> {
        let mut changed: Option<Authority> = None;
        for (entry, bytes) in commit.placed() {
            match entry.is_authority() || entry.index == 0 {
                true => changed
                    .get_or_insert_with(|| self.authority.clone())
                    .apply(entry, &checked(entry, body(entry, bytes)?)?)?,
                false => changed.as_ref().unwrap_or(&self.authority).permit(entry)?,
            }
        }
        Ok(changed)
    }

    pub fn absorb(&mut self, commit: &Commit, changed: Option<Authority>) {
        self.tip = commit.tip();
        if let Some(changed) = changed {
            self.authority = changed;
        }
    }

    /// Checks an earlier commit's signature, and each entry against the authority of its time.
    pub fn require_authorised(&self, store: &dyn Store, commit: &Commit) -> Result<()> {
        let check = || {
            if self.tip.checkpoint.as_ref().is_some_and(|tip| tip.origin != commit.checkpoint.origin) {
                return Err(Error::failed("the commit is of another ledger").at(commit.describe()));
            }
            self.authority.require_signed(commit.author(), &commit.checkpoint).at(commit.describe())?;
            self.require_permitted(commit)
        };
        check().at_commit(store, commit)
    }

    pub fn require_permitted(&self, commit: &Commit) -> Result<()> {
        commit.entries.iter().try_for_each(|entry| {
            match entry.is_authority() && self.authority.records().binary_search(&entry.index).is_err() {
                true => {
                    Err(Error::failed(format!("record {}: later entries pass over this authority record", entry.index)))
                }
                false => self.authority.permit(entry),
            }
        })
    }
}

const RESTORE: &str = "restore the ledger from a copy; evl never repairs damage by cutting";

/// Names the place of a commit, which is only worked out if there is an error.
pub trait AtCommit<T> {
    fn at_commit(self, store: &dyn Store, commit: &Commit) -> Result<T>;
}

impl<T> AtCommit<T> for Result<T> {
    fn at_commit(self, store: &dyn Store, commit: &Commit) -> Result<T> {
        self.map_err(|error| error.at(store.place(commit.header.first)))
    }
}

fn read_head(store: &dyn Store) -> Result<Option<Checkpoint>> {
    store.head()?.map(|head| Checkpoint::parse(&head).at("head")).transpose()
}

fn not_the_head(store: &dyn Store, commit: &Commit) -> Error {
    Error::failed(format!(
        "head: it is not the checkpoint of {} at {}",
        commit.describe(),
        store.place(commit.header.first)
    ))
    .hint(RESTORE)
}

/// Names the first record that cannot be found, which may lie well before `index`.
pub fn missing(store: &dyn Store, index: u64) -> Error {
    let (mut found, mut lost) = (0, index);
    while found < lost {
        let middle = found.midpoint(lost);
        if store.can_tear() && !matches!(store.first_of(middle), Ok(Some(_))) {
            lost = middle
        } else {
            found = middle + 1
        }
    }
    Error::failed(format!("{}: record {lost} is missing, out of order or damaged", store.place(lost))).hint(RESTORE)
}

pub fn commit_at(store: &dyn Store, first: u64) -> Result<Commit> {
    commit_starting(store, first)?.ok_or_else(|| missing(store, first))
}

fn commit_starting(store: &dyn Store, first: u64) -> Result<Option<Commit>> {
    let front = store.fronts(first..first + 1)?.pop();
    front.map(|front| Commit::parse(&front).map_err(|error| error.at(store.place(first)))).transpose()
}

pub fn commit_holding(store: &dyn Store, index: u64) -> Result<Commit> {
    // Most records that are looked up alone begin their commit, and then a bucket need not be listed.
    if let Some(commit) = commit_starting(store, index)? {
        return Ok(commit);
    }
    let commit = commit_at(store, store.first_of(index)?.ok_or_else(|| missing(store, index))?)?;
    if index < commit.header.end() { Ok(commit) } else { Err(missing(store, commit.header.end())) }
}

pub fn checked(entry: &Entry, body: Vec<u8>) -> Result<Vec<u8>> {
    if sha256(&body) == *entry.stored_hash() { Ok(body) } else { Err(changed_body(entry)) }
}

pub fn changed_body(entry: &Entry) -> Error {
    Error::failed(format!("record {}: its body was changed, and no erasure lists it", entry.index))
}

/// Without a head, the walk starts at the first record and passes bodies that were since erased.
fn has_whole_bodies(store: &dyn Store, commit: &Commit, has_head: bool) -> Result<bool> {
    let (start, end) = (commit.header.front_bytes(), commit.header.frame_bytes());
    let bodies = store.read(commit.header.first, start..end)?;
    let is_last = || Ok::<_, Error>(store.first_of(commit.header.end())?.is_none());
    let are_whole = commit.placed().all(|(entry, bytes)| {
        sha256(&bodies[(bytes.start - start) as usize..(bytes.end - start) as usize]) == *entry.stored_hash()
    });
    Ok(are_whole || (!has_head && !is_last()?))
}

/// Follows the authority records back from the end of `last`, then takes them in from the first.
fn follow_authority(store: &dyn Store, last: &Commit) -> Result<Authority> {
    let newest = &last.entries[last.entries.len() - 1];
    let (mut next, mut chain) = (Some(if newest.is_authority() { newest.index } else { newest.authority }), Vec::new());
    let mut commit = last.clone();
    while let Some(index) = next {
        if !(commit.header.first..commit.header.end()).contains(&index) {
            commit = commit_holding(store, index)?;
        }
        let (entry, bytes) =
            commit.placed().nth((index - commit.header.first) as usize).expect("the commit holds the index");
        let body = checked(entry, store.read(commit.header.first, bytes)?).at_commit(store, &commit)?;
        next = Some(entry.authority).filter(|&earlier| earlier < index);
        if !entry.is_authority() || (next.is_none() && index > 0) || commit.checkpoint.origin != last.checkpoint.origin
        {
            return Err(Error::failed(format!("record {index}: the chain of authority records is broken")))
                .at_commit(store, &commit);
        }
        if index == 0 && Checkpoint::origin_of(&commit.leaves[0]) != last.checkpoint.origin {
            return Err(Error::failed("record 0: it is not the first record of this ledger")).at_commit(store, &commit);
        }
        chain.push((entry.clone(), body, commit.checkpoint.clone()));
    }
    let mut authority = Authority::default();
    for (entry, body, checkpoint) in chain.into_iter().rev() {
        let signed = |authority: &Authority| {
            authority.require_signed(entry.author, &checkpoint).at(format_args!("record {}", entry.index))
        };
        authority
            .apply(&entry, &body)
            .and_then(|()| signed(&authority))
            .map_err(|error| error.at(store.place(entry.index)))?;
    }
    Ok(authority)
}
