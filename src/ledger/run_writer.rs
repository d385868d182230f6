//! The one way in which a run's events reach the ledger: open, push, flush and close.

use super::intake::{Group, OpenRun};
use super::runs::{Numbering, require_name};
use super::writer::Drafts;
use super::{Draft, Key, Ledger, Naming, Writer, name_number};
use crate::error::{Error, Result};
use crate::evidence::{Identity, Item, KeepText, Manifest, Profile, RunHeader};
use crate::privacy::Policy;
use crate::proof::{Kind, RECORDS_MAX, RunId};
use schemars::JsonSchema;
use serde::Serialize;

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

/// The policy under which new runs are kept.
pub struct WantedPolicy {
    pub policy: Policy,
    /// The user named it, so a run that is kept under another is refused and a parent's is not inherited.
    pub is_explicit: bool,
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
    pub summary: AppendSummary,
    run: OpenRun,
    start: Start,
    /// What the last push prepared, and is not yet durable.
    prepared: Option<Vec<Group>>,
}

/// Opens the run with this id, unless the ledger has it. Returns the run as it then stands.
pub fn open_run(
    writer: &mut Writer,
    id: RunId,
    header: &RunHeader,
    naming: Naming,
    wanted: &WantedPolicy,
) -> Result<AppendSummary> {
    require_name(&header.name)?;
    writer.require_role_for(Kind::RUN)?;
    writer.follow(id)?;
    let added = if writer.tallies[&id].count == 0 { append_opening(writer, id, header, naming, wanted)? } else { 0 };
    let run = writer.ledger.existing_run(id)?;
    let policy = writer.ledger.policy(run.policy_index()?)?;
    let has_recipients = wanted.policy.recipients.iter().all(|recipient| policy.recipients.contains(recipient));
    if wanted.is_explicit && (policy.text != wanted.policy.text || !has_recipients) {
        let name = &run.opening.name;
        let problem =
            format!("run {name} is already in the ledger under the policy `{}`, which cannot be changed", policy.name);
        return Err(Error::input(problem).hint("erase it and use another ledger, or leave out --policy"));
    }
    let tally = &writer.tallies[&id];
    Ok(AppendSummary {
        id,
        name: run.opening.name,
        format: run.opening.format,
        policy: policy.name,
        added,
        records: tally.count,
        closed: tally.is_closed,
        redacted: 0,
    })
}

/// Returns how many records it added: none if another writer opened the run meanwhile.
fn append_opening(
    writer: &mut Writer,
    id: RunId,
    header: &RunHeader,
    naming: Naming,
    wanted: &WantedPolicy,
) -> Result<u64> {
    // A name that is taken is refused before a policy or a data key is written for it.
    free_name(&writer.ledger, id, &header.name, naming)?;
    // A replay holds its parent's text, so it is kept as its parent is.
    let mut inherited = None;
    for parent in &header.parents {
        if let (None, Some(parent)) = (inherited, writer.ledger.run(*parent)?) {
            inherited = Some(parent.policy_index()?);
        }
    }
    let policy = match inherited {
        Some(index) if !wanted.is_explicit => writer.policy_at(index)?,
        _ => writer.adopt_policy(&wanted.policy)?,
    };
    let added = writer.commit_with(|view| {
        if view.tallies[&id].count > 0 {
            return Ok(Drafts::default());
        }
        let name = free_name(view.ledger, id, &header.name, naming)?;
        let subject = Some(name_number(&name));
        let opening = policy.json(Kind::RUN, &RunHeader { name, ..header.clone() })?.about(Some(id), subject);
        let numbering = policy.json(Kind::NUMBERING, &Numbering { key: rand::random() })?.about(Some(id), None);
        Ok(vec![opening, numbering].into())
    })?;
    Ok(added.end - added.start)
}

fn free_name(ledger: &Ledger, id: RunId, name: &str, naming: Naming) -> Result<String> {
    let mut candidates = vec![name.to_owned()];
    if naming == Naming::MakeUnique {
        candidates.push(format!("{name}-{}", &id.short()[..6]));
    }
    for candidate in candidates {
        if ledger.run_named(&candidate)?.is_none_or(|run| run.id == id) && ledger.baseline(&candidate)?.is_none() {
            return Ok(candidate);
        }
    }
    Err(Error::input(format!("the name `{name}` is taken, and a name never moves")).hint("choose another with --name"))
}

impl RunWriter {
    /// For a run that [`open_run`] returned.
    pub fn new(writer: &mut Writer, summary: AppendSummary, start: Start) -> Result<Self> {
        let stored = writer.ledger.existing_run(summary.id)?;
        let policy_index = stored.policy_index()?;
        let Some(numbering) = stored.numbering()? else {
            return Err(Error::input(format!("run {} was erased, and takes nothing more", summary.name)));
        };
        let run = OpenRun::new(summary.id, writer.policy_at(policy_index)?, numbering);
        Ok(Self { summary, run, start, prepared: None })
    }

    /// Makes the batch before durable, and prepares `items`. They are durable after the next push or flush.
    pub fn push(&mut self, writer: &mut Writer, items: Vec<Item>) -> Result<()> {
        let Self { summary, run, start, prepared } = self;
        let next = match prepared {
            None => run.prepare(items),
            Some(earlier) => std::thread::scope(|scope| {
                let next = scope.spawn(|| run.prepare(items));
                commit(writer, summary, *start, earlier)?;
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
        let indexes = commit(writer, &mut self.summary, self.start, groups)?;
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
        let id = self.summary.id;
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
                let subject = Identity::new(&manifest, &profile).evaluation.number();
                let draft = self.run.policy.json(Kind::PROFILE, &profile.concealed())?.about(Some(id), Some(subject));
                if !writer.commit_if(&draft, |view| view.tallies[&id].is_open_at(count))? {
                    continue;
                }
                self.summary.added += 1;
                count += 1;
            }
            let close = Draft::control(Kind::CLOSE, &writer.tallies[&id].close()).about(Some(id), None);
            if writer.commit_if(&close, |view| view.tallies[&id].is_open_at(count))? {
                self.summary.added += 1;
            }
        }
        self.summary.records = writer.tallies[&id].count;
        self.summary.closed = true;
        Ok(writer.ledger.size() - 1)
    }
}

/// Commits `groups` and leaves it empty. Returns the index of each event's first record.
fn commit(writer: &mut Writer, summary: &mut AppendSummary, start: Start, groups: &mut Vec<Group>) -> Result<Vec<u64>> {
    let mut indexes = Vec::with_capacity(groups.len());
    let mut groups = std::mem::take(groups).into_iter().peekable();
    while groups.peek().is_some() {
        let mut drafts = Vec::<Draft>::new();
        // For each event: its position in the run, and the place of its first draft.
        let mut events = Vec::new();
        while let Some(group) = groups.next_if(|group| drafts.len() + group.drafts.len() <= RECORDS_MAX) {
            events.push((group.position, drafts.len()));
            drafts.extend(group.drafts);
        }
        let mut known = 0;
        let added = writer.commit_with(|view| {
            let tally = &view.tallies[&summary.id];
            if start == Start::AtBeginning {
                let first_new = events.iter().find(|(position, _)| !tally.is_closed && *position >= tally.count);
                known = first_new.map_or(drafts.len(), |(_, place)| *place);
            }
            if tally.is_closed && drafts[known..].iter().any(|draft| draft.kind.is_part_of_run()) {
                return Err(closed(&summary.name));
            }
            Ok(drafts[known..].into())
        })?;
        // An event that left no record of its own is given the last one.
        let last = added.end.saturating_sub(1);
        indexes.extend(events.iter().map(|(_, place)| last.min(added.start + place.saturating_sub(known) as u64)));
        let tally = &writer.tallies[&summary.id];
        summary.added += added.end - added.start;
        summary.redacted += drafts[known..].iter().filter(|draft| draft.redacted).count() as u64;
        summary.records = tally.count;
        summary.closed = tally.is_closed;
    }
    Ok(indexes)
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
    Ok(is_whole.then_some((run.profile, run.manifest)))
}

pub fn closed(name: &str) -> Error {
    Error::input(format!("run {name} is closed, and takes only labels")).hint("give a new run a new name")
}
