//! The one way in which a run's events reach the ledger: push, flush and close.

use super::intake::{Group, OpenRun};
use super::writer::LockedView;
use super::{Draft, Key, Ledger, Writer};
use crate::error::{Error, Result};
use crate::evidence::{Item, KeepText, Manifest, Profile, outline};
use crate::proof::{Hash, Kind, RECORDS_MAX, RunId};
use schemars::JsonSchema;
use serde::Serialize;
use std::borrow::Cow;
use std::collections::HashMap;

/// What became of a run that was to be kept.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct AppendSummary {
    /// Its id in the ledger.
    pub id: RunId,
    /// Its name there.
    pub name: String,
    /// The harness that wrote it.
    pub format: String,
    /// The name of its privacy policy.
    pub policy: String,
    /// How many of its records this command added: none if the ledger already had the run.
    pub added: u64,
    /// How many records it has.
    pub records: u64,
    /// Whether it is closed.
    pub closed: bool,
    /// How many records had a secret or a masked value removed.
    pub redacted: u64,
}

/// Where in its run a stream of events starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// After whatever the ledger has.
    AtEnd,
    /// At the run's first event, so those that the ledger has are passed over.
    AtBeginning,
}

/// Adds to one run. A commit is one thread's work and then a wait for the disk, so each batch is prepared on the
/// other cores while the one before it is committed.
pub struct RunWriter {
    pub written: Written,
    run: OpenRun,
    /// What the last push prepared, and is not yet durable.
    prepared: Option<Vec<Group>>,
}

/// What of a run is in the ledger.
pub struct Written {
    pub summary: AppendSummary,
    start: Start,
    /// The index of each `shared` record that this writer added, by its commitment.
    shared: HashMap<Hash, u64>,
}

impl RunWriter {
    /// For a run that is open.
    pub fn new(writer: &mut Writer, summary: AppendSummary, start: Start) -> Result<Self> {
        let stored = writer.ledger.existing_run(summary.id)?;
        let policy_index = stored.policy_index()?;
        let Some(numbering) = stored.numbering()? else {
            let problem =
                format!("the ids of run {} are erased, or locked to you, so it takes nothing more", summary.name);
            return Err(Error::input(problem));
        };
        let opening = writer.ledger.commit_holding(stored.entry.index)?;
        let opened =
            opening.entries.iter().filter(|entry| entry.run == Some(summary.id) && entry.kind.is_part_of_run());
        let position = opened.count() as u64;
        let mut run =
            OpenRun::new(summary.id, writer.policy_at(policy_index)?, numbering, writer.digest_key(), position);
        if start == Start::AtBeginning {
            run.known = summary.records;
        }
        Ok(Self { written: Written { summary, start, shared: HashMap::new() }, run, prepared: None })
    }

    /// Makes the batch before durable, and prepares `items`. They are durable after the next push or flush.
    pub fn push(&mut self, writer: &mut Writer, items: Vec<Item>) -> Result<()> {
        let Self { written, run, prepared } = self;
        let next = match prepared {
            None => run.prepare(items),
            Some(earlier) => std::thread::scope(|scope| {
                let next = scope.spawn(|| run.prepare(items));
                written.commit(writer, earlier)?;
                Ok::<_, Error>(next.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })?,
        };
        // Even if these items are refused, the batch before them is durable.
        *prepared = None;
        *prepared = Some(next?);
        Ok(())
    }

    /// Makes the last batch durable, and returns the index of each of its events.
    pub fn flush(&mut self, writer: &mut Writer) -> Result<Vec<u64>> {
        let Some(groups) = &mut self.prepared else { return Ok(Vec::new()) };
        let indexes = self.written.commit(writer, groups)?;
        self.prepared = None;
        Ok(indexes)
    }

    /// Whether every batch that was taken is durable.
    pub fn is_flushed(&self) -> bool {
        self.prepared.is_none()
    }

    /// Appends the run's profile, then its closing record. Returns the index of the last record.
    pub fn close(&mut self, writer: &mut Writer) -> Result<u64> {
        self.flush(writer)?;
        let id = self.written.summary.id;
        let mut seen_here = Some((self.run.position, self.run.take_profile()));
        // Another writer may add to the run at any moment, and then it all starts again.
        while !writer.tallies[&id].is_closed {
            let mut count = writer.tallies[&id].count;
            let profile = match seen_here.take() {
                Some((seen, profile)) if seen == count && profile.0.has_all_grades() => Some(profile),
                // Its graders were named after some of its grades, which only a second reading can check.
                Some((seen, profile)) if seen == count => profile_from_ledger(&writer.ledger, id)?.or(Some(profile)),
                _ => profile_from_ledger(&writer.ledger, id)?,
            };
            if let Some((profile, manifest)) = profile {
                let drafts = profile_drafts(&self.run, id, profile, &manifest)?;
                let is_due = |view: &LockedView| view.tallies[&id].is_open_at(count);
                let added = writer.commit_with(|view| {
                    if !is_due(&view) {
                        return Ok(Cow::default());
                    }
                    // The digests may cover text that was erased while the run was open. The profile comes last.
                    let first = if view.ledger.has_lost_text(id)? { drafts.len() - 1 } else { 0 };
                    Ok(drafts[first..].into())
                })?;
                if added.is_empty() {
                    continue;
                }
                self.written.summary.added += added.end - added.start;
                count += added.end - added.start;
            }
            let close = Draft::control(Kind::CLOSE, &writer.tallies[&id].close()).about(Some(id), None);
            if writer.commit_if(&close, |view| view.tallies[&id].is_open_at(count))? {
                self.written.summary.added += 1;
            }
        }
        self.written.summary.records = writer.tallies[&id].count;
        self.written.summary.closed = true;
        Ok(writer.ledger.size() - 1)
    }
}

/// The digests of a run's cases, and then its profile without them.
fn profile_drafts(run: &OpenRun, id: RunId, mut profile: Profile, manifest: &Manifest) -> Result<Vec<Draft>> {
    let subject = outline(manifest, &profile).number();
    let digests = profile.conceal(manifest, rand::random);
    let mut drafts = run.policy.digest_drafts(digests, &run.digest_key)?;
    drafts.push(run.policy.json(Kind::PROFILE, &profile)?.about(None, Some(subject)));
    for draft in &mut drafts {
        draft.run = Some(id);
    }
    Ok(drafts)
}

impl Written {
    /// Commits `groups` and leaves it empty. Returns the index of each event's first record.
    fn commit(&mut self, writer: &mut Writer, groups: &mut Vec<Group>) -> Result<Vec<u64>> {
        let mut indexes = Vec::with_capacity(groups.len());
        let mut groups = std::mem::take(groups);
        let mut rest = &mut groups[..];
        while !rest.is_empty() {
            let (now, later) = rest.split_at_mut(fitting_one_commit(rest));
            indexes.extend(self.commit_once(writer, now)?);
            rest = later;
        }
        Ok(indexes)
    }

    fn commit_once(&mut self, writer: &mut Writer, groups: &mut [Group]) -> Result<Vec<u64>> {
        let mut drafts = Vec::new();
        // The place of each event's first draft.
        let mut places = Vec::with_capacity(groups.len());
        for group in &mut *groups {
            places.push(drafts.len());
            drafts.append(&mut group.drafts);
        }
        let mut known = 0;
        let mut shared = Vec::new();
        let added = writer.commit_with(|view| {
            let tally = &view.tallies[&self.summary.id];
            let mut first_new = 0;
            if self.start == Start::AtBeginning {
                first_new = groups.partition_point(|group| tally.is_closed || group.position < tally.count);
            }
            known = places.get(first_new).copied().unwrap_or(drafts.len());
            if groups.get(first_new).is_some_and(|group| group.is_tied) {
                return Err(
                    Error::environment("another import of the same run overtook this one").hint("import it again")
                );
            }
            if tally.is_closed && drafts[known..].iter().any(|draft| draft.kind.is_part_of_run()) {
                return Err(closed(&self.summary.name));
            }
            shared = self.shared_lacking(view.ledger, &groups[first_new..]);
            Ok(if shared.is_empty() { drafts[known..].into() } else { [&shared, &drafts[known..]].concat().into() })
        })?;
        self.shared.extend(shared.iter().map(|draft| draft.commitment).zip(added.start..));
        let tally = &writer.tallies[&self.summary.id];
        self.summary.added += added.end - added.start;
        self.summary.redacted += drafts[known..].iter().filter(|draft| draft.redacted).count() as u64;
        self.summary.records = tally.count;
        self.summary.closed = tally.is_closed;
        // An event that left no record of its own is given the last one.
        let last = added.end.saturating_sub(1);
        let first = added.start + shared.len() as u64;
        Ok(places.iter().map(|place| last.min(first + place.saturating_sub(known) as u64)).collect())
    }

    /// The shared texts that `groups` need, and that were never written or have been erased since.
    fn shared_lacking(&self, ledger: &Ledger, groups: &[Group]) -> Vec<Draft> {
        let mut lacking = Vec::<Draft>::new();
        for draft in groups.iter().filter_map(|group| Some(&group.shared.as_ref()?.draft)) {
            let is_there =
                self.shared.get(&draft.commitment).is_some_and(|index| ledger.authority().erasure_of(*index).is_none());
            if !is_there && lacking.iter().all(|other| other.commitment != draft.commitment) {
                lacking.push(draft.clone());
            }
        }
        lacking
    }
}

/// How many of `groups` go into the next commit. Those that are tied stay together.
fn fitting_one_commit(groups: &[Group]) -> usize {
    let mut records = 0;
    let mut last_break = 0;
    for (place, group) in groups.iter().enumerate() {
        if !group.is_tied {
            last_break = place;
        }
        records += group.drafts.len() + usize::from(group.shared.is_some());
        if records > RECORDS_MAX {
            return last_break;
        }
    }
    groups.len()
}

/// For a run of which this process saw only a part. None if it ends in its profile, or if some of it cannot be read.
fn profile_from_ledger(ledger: &Ledger, id: RunId) -> Result<Option<(Profile, Manifest)>> {
    let mut last_part = None;
    ledger.commits(Some(Key::Run(id)), &mut |commits| {
        let mut entries = commits.iter().flat_map(|commit| &commit.entries);
        let last = entries.rfind(|entry| entry.run == Some(id) && entry.kind.is_part_of_run());
        last_part = last.map(|entry| entry.kind).or(last_part);
        Ok(())
    })?;
    // A profile that other records follow is of less than the whole run.
    if last_part == Some(Kind::PROFILE) {
        return Ok(None);
    }
    let run = crate::grade::load(&ledger.existing_run(id)?, KeepText::Nothing)?;
    let is_whole = run.absent_header.is_none()
        && run.absent_cases.is_empty()
        && run.all_cases().all(|(_, case)| case.absence.is_none());
    Ok(is_whole.then_some((Profile { changed: run.changed_settings, ..run.profile }, run.manifest)))
}

pub fn closed(name: &str) -> Error {
    Error::input(format!("run {name} is closed, and takes only labels")).hint("give a new run a new name")
}
