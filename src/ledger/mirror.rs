//! Copies a ledger commit by commit, checking each, so that the copy is the same ledger under the same signatures.

use super::state::AtCommit;
use super::{Home, LastSeen, Ledger};
use crate::error::{Error, Result};
use crate::proof::{Commit, Kind};
use crate::store::{Appended, Location};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Mirrored {
    pub origin: String,
    pub commits: u64,
    pub records: u64,
    pub erasures: u64,
    /// The size of the copy afterwards. It may be ahead of the source.
    pub size: u64,
}

pub fn mirror(from: &Location, to: &Location, home: &Home) -> Result<Mirrored> {
    let open = |location: &Location| Ledger::over(location.open(&home.cache(), false)?, home);
    copy(&open(from)?.existing(from)?, open(to)?)
}

pub(super) fn copy(source: &Ledger, mut copy: Ledger) -> Result<Mirrored> {
    if let Some(problem) = source.rollback()? {
        return Err(Error::failed(problem).at("the source").hint("`evl trust --accept` adopts it as it is"));
    }
    if copy.size() > 0 {
        let (longer, shorter) = if copy.size() > source.size() { (&copy, source) } else { (source, &copy) };
        if let Some(problem) = longer.contradiction(shorter.checkpoint(), "one side has")? {
            return Err(Error::failed(problem).hint("evl never merges two histories; mirror to an empty place"));
        }
    }
    let mut mirrored = Mirrored { origin: source.checkpoint().origin.clone(), ..Mirrored::default() };
    let had = copy.size();
    // An earlier mirror may have stopped between copying an erasure and carrying it out.
    copy.zero_pending(had)?;
    source.walk(had..source.size(), &mut |commits| {
        commits.iter().try_for_each(|commit| {
            let erasures = commit.entries.iter().filter(|entry| entry.kind == Kind::ERASURE).count() as u64;
            copy.take(source, commit, erasures > 0 && had > 0)?;
            (mirrored.commits, mirrored.records, mirrored.erasures) =
                (mirrored.commits + 1, mirrored.records + commit.header.count, mirrored.erasures + erasures);
            if erasures > 0 { copy.zero_pending(had) } else { Ok(()) }
        })
    })?;
    let memory = LastSeen::recall(&copy.home, &copy.store.location(), &mirrored.origin);
    copy.memory = memory;
    if copy.rollback()?.is_none() {
        copy.memory.keep(copy.checkpoint());
    }
    Ok(Mirrored { size: copy.size(), ..mirrored })
}

impl Ledger {
    fn take(&mut self, source: &Ledger, commit: &Commit, must_erase: bool) -> Result<()> {
        let first = commit.header.first;
        let mut frame = source.store.read(first, 0..commit.header.frame_bytes())?;
        for (entry, bytes) in commit.placed() {
            let body = &mut frame[bytes.start as usize..bytes.end as usize];
            if !source.is_served(entry, body).at_commit(&*source.store, commit)? {
                body.fill(0);
            }
        }
        let _lock = self.store.lock(true, first)?;
        if must_erase {
            self.store.require_erasable(&[])?;
        }
        self.state.advance(&*self.store, true, &mut |_| {})?;
        let overtaken =
            || Error::environment("another writer added to the copy meanwhile").hint("run the mirror again");
        if self.size() != first {
            return Err(overtaken());
        }
        let changed = self
            .state
            .vet(commit, &|_, bytes| Ok(frame[bytes.start as usize..bytes.end as usize].to_vec()))
            .at_commit(&*source.store, commit)?;
        if self.store.can_tear() {
            self.store.drop_from(first)?;
        }
        let (front, bodies) = frame.split_at(commit.header.front_bytes() as usize);
        if self.store.append(first, &[front, bodies])? == Appended::LostRace {
            return Err(overtaken());
        }
        self.state.absorb(commit, changed);
        crate::progress::advance(frame.len() as u64);
        // Bodies that are already zeros must lie before a durable head, or a crash would make them look torn.
        let has_zeros = commit
            .entries
            .iter()
            .any(|entry| source.authority().erasure_of(entry.index).is_some() || entry.kind == Kind::ERASURE);
        self.store.set_head(commit.checkpoint.as_str().as_bytes(), has_zeros)
    }

    /// Carries out the unfinished erasures that reach the first `size` records. Later ones arrived as zeros.
    fn zero_pending(&self, size: u64) -> Result<()> {
        let reaches = |erasure: &crate::proof::Erasure| {
            !erasure.is_done && erasure.targets.iter().any(|(start, _)| *start < size)
        };
        self.authority()
            .erasures()
            .filter(|(_, erasure)| reaches(erasure))
            .try_for_each(|(_, erasure)| self.zero(erasure))
    }
}
