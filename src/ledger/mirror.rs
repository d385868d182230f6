//! Copies a ledger commit by commit, checking each, so that the copy is the same ledger under the same signatures.

use super::erase::zero_targets;
use super::log::{self, AtCommit, Log};
use super::prover::contradiction;
use super::{Home, LastSeen};
use crate::error::{Error, Result};
use crate::proof::{Commit, Kind};
use crate::store::{Appended, Location};
use schemars::JsonSchema;
use serde::Serialize;

/// What a mirror copied.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Mirrored {
    /// The ledger's name.
    pub origin: String,
    /// How many commits were new to the copy.
    pub commits: u64,
    /// How many records they hold.
    pub records: u64,
    /// How many of those are erasures.
    pub erasures: u64,
    /// The size of the copy afterwards. It may be ahead of the source.
    pub size: u64,
}

pub fn mirror(from: &Location, to: &Location, home: &Home) -> Result<Mirrored> {
    let (source, last_seen) = Log::open(from.open(&home.cache(), false)?, home)?;
    source.require_ledger(from)?;
    if let Some(problem) = last_seen.rollback(&source)? {
        return Err(Error::failed(problem).at("the source").hint("`evl trust --accept` adopts it as it is"));
    }
    let (mut copy, _) = Log::open(to.open(&home.cache(), false)?, home)?;
    let mirrored = copy_new_commits(&source, &mut copy)?;
    LastSeen::recall(home, &copy).keep_unless_rolled_back(&copy)?;
    Ok(mirrored)
}

pub(super) fn copy_new_commits(source: &Log, copy: &mut Log) -> Result<Mirrored> {
    let had = copy.size();
    if had > 0 {
        let (longer, shorter) = if had > source.size() { (&*copy, source) } else { (source, &*copy) };
        if let Some(problem) = contradiction(longer, shorter.checkpoint(), "one side has")? {
            return Err(Error::failed(problem).hint("evl never merges two histories; mirror to an empty place"));
        }
    }
    let mut mirrored = Mirrored { origin: source.checkpoint().origin.clone(), ..Mirrored::default() };
    // An earlier mirror may have stopped between copying an erasure and carrying it out.
    zero_pending(copy, had)?;
    source.walk(had..source.size(), &mut |commits| {
        for commit in commits {
            let erasures = commit.entries.iter().filter(|entry| entry.kind == Kind::ERASURE).count() as u64;
            if erasures > 0 && had > 0 {
                copy.store.require_erasable(&[])?;
            }
            copy_commit(source, commit, copy)?;
            if erasures > 0 {
                zero_pending(copy, had)?;
            }
            mirrored.commits += 1;
            mirrored.records += commit.header.count;
            mirrored.erasures += erasures;
        }
        Ok(())
    })?;
    mirrored.size = copy.size();
    Ok(mirrored)
}

fn copy_commit(source: &Log, commit: &Commit, copy: &mut Log) -> Result<()> {
    let mut frame = source.store.read(commit.header.first, 0..commit.header.frame_bytes())?;
    let mut has_zeros = false;
    for (entry, place) in commit.placed() {
        let body = &mut frame[place.start as usize..place.end as usize];
        if !source.is_intact(entry, body).at_commit(&*source.store, commit)? {
            body.fill(0);
            has_zeros = true;
        }
    }
    let _lock = copy.take_turn(&mut |_| {})?;
    let overtaken = || Error::environment("another writer added to the copy meanwhile").hint("run the mirror again");
    if copy.size() != commit.header.first {
        return Err(overtaken());
    }
    let bytes = |place: std::ops::Range<u64>| Ok(frame[place.start as usize..place.end as usize].to_vec());
    let chain = log::check_next(&copy.tip, &copy.chain, commit, &bytes).at_commit(&*source.store, commit)?;
    let (front, bodies) = frame.split_at(commit.header.front_bytes() as usize);
    if copy.append(commit, &[front, bodies], chain)? == Appended::LostRace {
        return Err(overtaken());
    }
    crate::progress::advance(frame.len() as u64);
    // Bodies that are zeros must lie before a durable head, or a crash would make them look torn.
    copy.move_head(has_zeros || commit.entries.iter().any(|entry| entry.kind == Kind::ERASURE))
}

/// Carries out the unfinished erasures that reach the first `size` records. Later ones arrived as zeros.
fn zero_pending(copy: &Log, size: u64) -> Result<()> {
    for (_, erasure) in copy.chain.authority().erasures() {
        if !erasure.is_done && erasure.targets.iter().any(|(start, _)| *start < size) {
            zero_targets(copy, erasure)?;
        }
    }
    Ok(())
}
