//! Puts every stored byte outside the index through the checker. It needs no secret key, and believes no cache.

use super::log::{AtCommit, Log};
use super::prover::contradiction;
use super::{Catalog, Doubt, Home, LastSeen, Ledger};
use crate::error::{At, Error, Result};
use crate::evidence::GradeTally;
use crate::evidence::json::{self, Nesting};
use crate::proof::control::{self, Anchor, Close};
use crate::proof::{Checkpoint, Commit, Entry, Kind, body};
use crate::store::Location;
use crate::verify::{Census, Checklist, ClaimCode, Roots, Trust, WarningCode, timestamp};
use crate::words::{count, some_of};
use std::collections::BTreeMap;

/// Small enough to be hashed while it is still in the processor's cache.
const WINDOW_BYTES: u64 = 256 << 10;
/// Each read from a bucket is a request.
const BUCKET_WINDOW_BYTES: u64 = 16 << 20;
/// The bodies of commits up to this size are fetched many at a time.
const SMALL_BYTES: u64 = 16 << 10;

/// What a ledger is verified against.
pub struct Against<'a> {
    pub trust: &'a Trust,
    /// An earlier checkpoint that it must extend.
    pub since: Option<&'a Checkpoint>,
    pub roots: Option<&'a Roots>,
}

/// Notes on `checklist` all that can be shown of the ledger at `location`.
pub fn check_ledger(location: &Location, home: &Home, against: &Against, checklist: &mut Checklist) -> Result<()> {
    let open = || {
        let (log, last_seen) = Log::open(location.open(&home.cache(), false)?, home)?;
        log.require_ledger(location)?;
        Ok((log, last_seen))
    };
    let Some((log, last_seen)) = checklist.attempt(ClaimCode::Records, open())? else { return Ok(()) };
    let Some(catalog) = check_log(&log, &last_seen, against, checklist)? else { return Ok(()) };
    let ledger = Ledger::new(log, catalog, last_seen, home);
    // A policy that this version cannot read says nothing of whether the records are intact.
    if let Err(error) = ledger.note_retention(super::now(), checklist) {
        let message = format!("which runs are overdue, held or erased could not be told: {error}");
        checklist.warn(WarningCode::RetentionUnknown, message);
    }
    Ok(())
}

/// Returns the catalog of the records that it checked, unless something is broken.
pub(super) fn check_log(
    log: &Log,
    last_seen: &LastSeen,
    against: &Against,
    checklist: &mut Checklist,
) -> Result<Option<Catalog>> {
    checklist.found.origin = Some(log.checkpoint().origin.clone());
    checklist.found.records = log.size();
    let Some(walked) = checklist.attempt(ClaimCode::Records, walk(log))? else { return Ok(None) };
    let authority = log.chain.authority();
    checklist.rests_on(&authority.member(0)?.key, against.trust, "first owner");
    note_records(log, &walked, checklist);
    walked.census.note(authority, checklist);
    let outcome = note_end(log, [(last_seen.recalled.as_ref(), LastSeen::SOURCE), (against.since, GIVEN)], checklist);
    checklist.attempt(ClaimCode::NoRollback, outcome)?;
    timestamp::note(&walked.anchors, against.roots, checklist);
    if checklist.is_broken() {
        return Ok(None);
    }
    last_seen.keep(log.checkpoint());
    Ok(Some(walked.catalog))
}

const GIVEN: &str = "the given checkpoint has";

fn note_records(log: &Log, walked: &Walked, checklist: &mut Checklist) {
    let Census { runs, records, sealed, .. } = &walked.census;
    let claim = format!(
        "{} in {} are unchanged, in order, and signed by keys with the right to sign them",
        count(*records, "record"),
        count(walked.commits, "commit")
    );
    checklist.holds(ClaimCode::Records, claim);
    if !runs.closed().is_empty() {
        let closed = count(runs.closed().len(), "closed run");
        checklist.holds(ClaimCode::RunsWhole, format!("no record is missing from its {closed}"));
    }
    if walked.erased > 0 {
        let erased = count(walked.erased, "erased record");
        checklist.holds(ClaimCode::Erasures, format!("an owner's signed erasure accounts for its {erased}"));
    }
    if *sealed > 0 {
        let limit =
            format!("what its {} decrypt to: that is checked when they are read", count(*sealed, "encrypted record"));
        checklist.limit(ClaimCode::Content, limit);
    }
    checklist.limit(ClaimCode::ScoresFollow, "that any run's scores are sound: `evl check RUN` works them out again");
    if runs.unfinished() > 0 {
        let message = format!("{} never closed, and may lack records", count(runs.unfinished(), "run"));
        checklist.warn(WarningCode::RunNotClosed, message);
    }
    if !walked.contradicted.is_empty() {
        let runs = some_of(&walked.contradicted);
        let message = format!("a built-in grader contradicts grades that were recorded in run {runs}; see `evl check`");
        checklist.warn(WarningCode::Finding(crate::audit::Code::GradeContradicts), message);
    }
    let pending = log.chain.authority().erasures().filter(|(_, erasure)| !erasure.is_done).count();
    if pending > 0 {
        let message = format!("{} unfinished; the next write finishes what was begun", count(pending, "erasure"));
        checklist.warn(WarningCode::ErasureUnfinished, message);
    }
}

/// Whether the ledger ends where it should: at its head, and not before any of the `earlier` checkpoints.
fn note_end(log: &Log, earlier: [(Option<&Checkpoint>, &str); 2], checklist: &mut Checklist) -> Result<()> {
    if log.has_head {
        checklist.holds(ClaimCode::Head, "it reaches the last checkpoint that its writers noted");
    } else {
        checklist.problem(ClaimCode::Head, Error::from(&Doubt::HeadMissing));
    }
    if log.torn_bytes > 0 {
        let bytes = count(log.torn_bytes, "byte");
        let message = format!("part of a commit ({bytes}) follows the last whole one, as after a crash; it is ignored");
        checklist.warn(WarningCode::TornTail, message);
    }
    for (checkpoint, source) in earlier {
        let Some(checkpoint) = checkpoint else { continue };
        if let Some(detail) = contradiction(log, checkpoint, source)? {
            checklist.problem(ClaimCode::NoRollback, Error::from(&Doubt::RolledBack { detail }));
        } else {
            let claim = format!("nothing was cut off or rewritten among the {} records that {source}", checkpoint.size);
            checklist.holds(ClaimCode::NoRollback, claim);
        }
    }
    if earlier.iter().all(|(checkpoint, _)| checkpoint.is_none()) {
        let limit = "rollback was not checked: this machine had not seen the ledger here, and no --since was given";
        checklist.limit(ClaimCode::NoRollback, limit);
    }
    Ok(())
}

/// What a walk over every commit found.
#[derive(Default)]
struct Walked {
    census: Census,
    catalog: Catalog,
    commits: u64,
    erased: u64,
    /// Each with the size of the checkpoint that it is on.
    anchors: Vec<(u64, Anchor)>,
    /// The runs whose recorder signed that some of their grades are contradicted.
    contradicted: Vec<String>,
}

/// What the bodies of one commit say, as far as a verifier reads them.
#[derive(Default)]
struct Bodies {
    closes: Vec<Close>,
    anchors: Vec<(u64, Anchor)>,
    contradicted: Vec<String>,
    erased: u64,
}

fn walk(log: &Log) -> Result<Walked> {
    let store = &*log.store;
    let mut walked = Walked::default();
    let mut anchors = Vec::new();
    log.walk(0..log.size(), &mut |commits| {
        let mut small_bodies = Vec::new();
        for Commit { header, .. } in commits {
            let is_small = header.frame_bytes() - header.front_bytes() <= SMALL_BYTES;
            small_bodies.push((header.first, if is_small { header.front_bytes()..header.frame_bytes() } else { 0..0 }));
        }
        let fetched = store.read_many(&small_bodies)?;
        let work: Vec<_> = commits.iter().zip(&fetched).collect();
        // A signature costs about as much as hashing 4 KiB.
        let bytes = commits.iter().map(|commit| commit.header.frame_bytes() as usize + 4096).sum();
        let checked = crate::parallel::map(&work, bytes, |(commit, fetched)| check_commit(log, commit, fetched));
        for (commit, bodies) in commits.iter().zip(checked) {
            let bodies = bodies?;
            let mut closes = bodies.closes.iter();
            for (entry, leaf) in commit.entries.iter().zip(&commit.leaves) {
                let close = if entry.kind == Kind::CLOSE { closes.next() } else { None };
                walked.census.add(entry, leaf, close).at_commit(store, commit)?;
            }
            walked.catalog.add(commit);
            walked.commits += 1;
            walked.erased += bodies.erased;
            walked.contradicted.extend(bodies.contradicted);
            anchors.extend(bodies.anchors);
        }
        Ok(())
    })?;
    store.require_no_gap(log.size())?;
    for (index, anchor) in anchors {
        let stamped = Checkpoint::parse(anchor.checkpoint.as_bytes()).at(format_args!("record {index}"))?;
        if let Some(problem) = contradiction(log, &stamped, "its time-stamp has")? {
            return Err(Error::failed(format!("record {index}: {problem}")));
        }
        walked.anchors.push((stamped.size, anchor));
    }
    Ok(walked)
}

/// Checks a commit's signature, authority and bodies. `fetched` is as much of the bodies as is already at hand.
fn check_commit(log: &Log, commit: &Commit, fetched: &[u8]) -> Result<Bodies> {
    log.recheck(commit)?;
    let window_bytes = if log.store.can_tear() { WINDOW_BYTES } else { BUCKET_WINDOW_BYTES };
    let mut window = std::borrow::Cow::from(fetched);
    let mut start = commit.header.front_bytes();
    let mut bodies = Bodies::default();
    for (entry, place) in commit.placed() {
        if place.end > start + window.len() as u64 {
            start = place.start;
            let end = (start + window_bytes).min(commit.header.frame_bytes()).max(place.end);
            window = log.store.read(commit.header.first, start..end)?.into();
        }
        let stored = &window[(place.start - start) as usize..(place.end - start) as usize];
        if log.is_intact(entry, stored).at_commit(&*log.store, commit)? {
            bodies.read(entry, stored).at(format_args!("record {}", entry.index))?;
        } else {
            bodies.erased += 1;
        }
    }
    crate::progress::advance(commit.header.frame_bytes());
    Ok(bodies)
}

impl Bodies {
    fn read(&mut self, entry: &Entry, stored: &[u8]) -> Result<()> {
        match (entry.kind, entry.run) {
            (Kind::CLOSE, _) => self.closes.push(control::decode(stored)?),
            (Kind::ANCHOR, _) => self.anchors.push((entry.index, control::decode(stored)?)),
            (Kind::PROFILE, Some(run)) if entry.seal.is_none() && signs_a_contradiction(stored) => {
                self.contradicted.push(run.short());
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether a profile says that a grader which its run names contradicts a grade. One that cannot be read says
/// nothing here, and is refused by whoever reads its run.
fn signs_a_contradiction(stored: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Tallies {
        tasks: BTreeMap<String, TaskTallies>,
    }
    #[derive(serde::Deserialize)]
    struct TaskTallies {
        grades: Option<BTreeMap<String, GradeTally>>,
    }
    let Ok(content) = body::unpack(stored, None) else { return false };
    if memchr::memmem::find(&content, b"\"declared\"").is_none() {
        return false;
    }
    let Ok(Tallies { tasks }) = json::parse_within(&content, Nesting::OfRecord) else { return false };
    let mut tallies = tasks.into_values().filter_map(|task| task.grades).flat_map(BTreeMap::into_values);
    tallies.any(|tally| tally.counts.contradicted > 0 && tally.grader == Some(crate::evidence::GraderOrigin::Declared))
}
