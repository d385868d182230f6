//! Opening, filling and closing runs: from a stream of events, or from a source that can be read again.

use super::intake::{Group, OpenRun};
use super::runs::{Numbering, require_name};
use super::{Draft, Home, PolicyChoice, Writer, name_number};
use crate::error::{Error, Result};
use crate::evidence::{Detail, Event, Identity, Item, Profile, Run, RunHeader, RunOrigin, Source};
use crate::privacy::Policy;
use crate::proof::{Kind, RECORDS_MAX, RunId};
use crate::store::Location;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;

/// What became of a run that was to be kept.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct AppendSummary {
    pub id: RunId,
    pub name: String,
    pub format: String,
    pub policy: String,
    /// How many of its records this command added: none if the ledger already had the run.
    pub added: u64,
    pub records: u64,
    pub closed: bool,
    /// How many records had a secret or a masked value removed.
    pub redacted: u64,
}

/// What to do if a new run's name is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// Refuse the run, as the user chose the name.
    Exact,
    /// Add a piece of the run's id.
    MakeUnique,
}

impl Naming {
    /// For the name that a user gave, if they gave one.
    pub fn of<T>(chosen: &Option<T>) -> Self {
        if chosen.is_some() { Self::Exact } else { Self::MakeUnique }
    }
}

/// Adds runs to a ledger. The ledger and a key are made at the first write, so bad input leaves nothing behind.
pub struct Appender {
    location: Location,
    home: Home,
    choice: PolicyChoice,
    policy: Policy,
    writer: Option<Writer>,
    open: HashMap<String, OpenRun>,
    /// In order of first use.
    kept: Vec<AppendSummary>,
    places: HashMap<RunId, usize>,
    /// What [`Self::start_items`] prepared and has yet to commit.
    started: Option<Ready>,
}

/// Records of one run that only wait to be committed.
struct Ready {
    id: RunId,
    name: String,
    groups: Vec<Group>,
}

impl Ready {
    fn new(intake: &mut OpenRun, items: Vec<Item>) -> Result<Self> {
        Ok(Self { groups: intake.prepare(items)?, id: intake.id, name: intake.name.clone() })
    }
}

impl Appender {
    pub(crate) fn new(location: &Location, home: &Home, choice: PolicyChoice) -> Result<Self> {
        let (policy, location, home) = (choice.resolve(home)?, location.clone(), home.clone());
        Ok(Self {
            location,
            home,
            choice,
            policy,
            writer: None,
            open: HashMap::new(),
            kept: Vec::new(),
            places: HashMap::new(),
            started: None,
        })
    }

    #[cfg(test)]
    pub(super) fn over(writer: Writer) -> Self {
        let home = writer.ledger.home.clone();
        Self {
            writer: Some(writer),
            ..Self::new(&Location::Folder("".into()), &home, PolicyChoice::default()).unwrap()
        }
    }

    pub(crate) fn writer(&mut self) -> Result<&mut Writer> {
        if self.writer.is_none() {
            self.writer = Some(Writer::open_at(&self.location, &self.home, None)?);
        }
        Ok(self.writer.as_mut().expect("just opened"))
    }

    /// The writer, if anything has needed it.
    pub(crate) fn opened(&self) -> Option<&Writer> {
        self.writer.as_ref()
    }

    /// The runs that were touched so far.
    pub(crate) fn summaries(&self) -> &[AppendSummary] {
        &self.kept
    }

    /// Appends events to the runs that they name, and returns once all are durable, with the index of each.
    pub(crate) fn append(&mut self, events: Vec<(String, Item)>) -> Result<Vec<u64>> {
        let (mut by_run, mut places, count) =
            (Vec::<(String, Vec<usize>, Vec<Item>)>::new(), HashMap::new(), events.len());
        for (at, (name, item)) in events.into_iter().enumerate() {
            let place = match by_run.last() {
                Some((last, ..)) if *last == name => by_run.len() - 1,
                _ => *places.entry(name.clone()).or_insert(by_run.len()),
            };
            if place == by_run.len() {
                by_run.push((name, Vec::new(), Vec::new()));
            }
            by_run[place].1.push(at);
            by_run[place].2.push(item);
        }
        for (name, _, items) in &by_run {
            require_name(name)?;
            require_nothing_after_close(name, items, false)?;
        }
        for (name, _, items) in &by_run {
            self.admit(name, items)?;
        }
        let mut indexes = vec![0; count];
        for (name, places, items) in by_run {
            let close = items.iter().position(|item| item.event == Event::Close);
            let mut intake = self.open.remove(&name).expect("admitted above");
            let added = Ready::new(&mut intake, items).and_then(|ready| self.add(ready, false)).and_then(|mut own| {
                close.into_iter().try_for_each(|at| self.close(&mut intake).map(|index| own[at] = index)).map(|()| own)
            });
            self.open.extend(close.is_none().then_some((name, intake)));
            places.into_iter().zip(added?).for_each(|(place, index)| indexes[place] = index);
        }
        Ok(indexes)
    }

    /// As [`Self::append`], except that the events may not be durable until the next call, or until
    /// [`Self::finish_items`]. Calls `earlier_are_durable` once that is true of all the events before these.
    pub(crate) fn start_items(
        &mut self,
        events: Vec<(String, Item)>,
        earlier_are_durable: impl FnOnce(),
    ) -> Result<()> {
        let is_plain = |(name, item): &(String, Item)| {
            *name == events[0].0 && !matches!(item.event, Event::Label(_) | Event::Close)
        };
        let only_run = events.first().filter(|_| events.iter().all(is_plain));
        let Some((name, mut intake)) = only_run.and_then(|(name, _)| self.open.remove_entry(name)) else {
            self.finish_items()?;
            earlier_are_durable();
            return self.append(events).map(drop);
        };
        let (earlier, items) = (self.started.take(), events.into_iter().map(|(_, item)| item).collect());
        let next = self.add_while_preparing(earlier, false, &mut intake, items);
        self.open.insert(name, intake);
        self.started = Some(next.inspect(|_| earlier_are_durable())??);
        Ok(())
    }

    pub(crate) fn finish_items(&mut self) -> Result<()> {
        self.started.take().map_or(Ok(()), |ready| self.add(ready, false).map(drop))
    }

    /// A commit is one thread's work and then a wait for the disk, so the other cores prepare the next meanwhile.
    /// The outer result is that of the commit.
    fn add_while_preparing(
        &mut self,
        earlier: Option<Ready>,
        skip_known: bool,
        intake: &mut OpenRun,
        items: Vec<Item>,
    ) -> Result<Result<Ready>> {
        let Some(earlier) = earlier else { return Ok(Ready::new(intake, items)) };
        std::thread::scope(|scope| {
            let next = scope.spawn(|| Ready::new(intake, items));
            self.add(earlier, skip_known)?;
            Ok(next.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    /// Appends events to a run that is already in the ledger.
    pub(crate) fn append_to(&mut self, id: RunId, items: Vec<Item>) -> Result<()> {
        let run = self.writer()?.ledger.run(id)?.ok_or_else(|| Error::input(format!("the ledger has no run {id}")))?;
        let name = run.opening.name;
        self.append(items.into_iter().map(|item| (name.clone(), item)).collect()).map(drop)
    }

    /// Finds or opens the run that `items` are for, and refuses them if it cannot take them.
    fn admit(&mut self, name: &str, items: &[Item]) -> Result<()> {
        let has_label = items.iter().any(|item| matches!(item.event, Event::Label(_)));
        self.writer()?.require_role_for(if has_label { Kind::LABEL } else { Kind::RUN })?;
        if !self.open.contains_key(name) {
            let ledger = self.writer()?.ledger();
            let known = ledger.run_named(name)?.map(|run| run.id);
            if known.is_none() && items.iter().all(|item| matches!(item.event, Event::Label(_) | Event::Close)) {
                return Err(Error::input(format!("the ledger has no run `{name}` to label or close"))
                    .hint("`evl runs` lists them"));
            }
            let id = known.unwrap_or_else(|| RunId::derived([&ledger.checkpoint().origin, name]));
            self.begin(id, RunHeader::new(name, RunOrigin::Appended, "events"), Naming::Exact)?;
        }
        let is_closed = self
            .open
            .get(name)
            .map(|intake| intake.id)
            .zip(self.writer.as_ref())
            .is_some_and(|(id, writer)| writer.tallies[&id].is_closed);
        require_nothing_after_close(name, items, is_closed)
    }

    /// Opens a run for [`Self::append`], or takes up the one with this id. Returns its name, which with
    /// `naming` is made unique by a piece of the id.
    pub(crate) fn begin(&mut self, id: RunId, opening: RunHeader, naming: Naming) -> Result<String> {
        let intake = self.open_run(id, opening, naming)?;
        let name = intake.name.clone();
        self.open.insert(name.clone(), intake);
        Ok(name)
    }

    fn open_run(&mut self, id: RunId, opening: RunHeader, naming: Naming) -> Result<OpenRun> {
        require_name(&opening.name)?;
        let (wanted, is_explicit) = (self.policy.clone(), self.choice.policy.is_some());
        let writer = self.writer()?;
        writer.require_role_for(Kind::RUN)?;
        writer.follow(id)?;
        let mut added = 0;
        if writer.tallies[&id].count == 0 {
            // A replay holds its parent's text, so it is kept as its parent is.
            let parents = opening.parents.iter().filter_map(|parent| writer.ledger.run(*parent).transpose());
            let inherited = parents.map(|parent| parent?.policy_index()).next().filter(|_| !is_explicit).transpose()?;
            unique_name(&writer.ledger, id, &opening.name, naming)?;
            let policy = match inherited {
                Some(index) => writer.policy_at(index)?,
                None => writer.adopt_policy(&wanted)?,
            };
            let range = writer.commit_with(|turn| {
                if turn.tallies[&id].count > 0 {
                    return Ok(Vec::new().into());
                }
                let name = unique_name(turn.ledger, id, &opening.name, naming)?;
                let subject = Some(name_number(&name));
                let first = policy.json(Kind::RUN, &RunHeader { name, ..opening.clone() })?.about(Some(id), subject);
                Ok(vec![first, policy.json(Kind::NUMBERING, &Numbering { key: rand::random() })?.about(Some(id), None)]
                    .into())
            })?;
            added = range.end - range.start;
        }
        let run =
            writer.ledger.run(id)?.ok_or_else(|| Error::failed(format!("run {id} has records but no opening")))?;
        let (stored, index, numbering) = (run.opening.clone(), run.policy_index()?, run.numbering()?);
        let policy = writer.ledger.policy(index)?;
        if is_explicit
            && (policy.text != wanted.text
                || !wanted.recipients.iter().all(|recipient| policy.recipients.contains(recipient)))
        {
            return Err(Error::input(format!(
                "run {} is already in the ledger under the policy `{}`, which cannot be changed",
                stored.name, policy.name
            ))
            .hint("erase it and use another ledger, or leave out --policy"));
        }
        let tally = &writer.tallies[&id];
        let kept = AppendSummary {
            id,
            name: stored.name.clone(),
            format: stored.format,
            policy: policy.name,
            added,
            records: tally.count,
            closed: tally.is_closed,
            redacted: 0,
        };
        // A closed run that is only being imported again must not cost a data key.
        let policy = if tally.is_closed && opening.how == RunOrigin::Imported {
            writer.policy_to_read(index)?
        } else {
            writer.policy_at(index)?
        };
        let numbering =
            numbering.or((opening.how == RunOrigin::Imported && kept.closed).then_some(Numbering { key: [0; 16] }));
        let numbering =
            numbering.ok_or_else(|| Error::input(format!("run {} was erased, and takes nothing more", stored.name)))?;
        if !self.places.contains_key(&id) {
            self.places.insert(id, self.kept.len());
            self.kept.push(kept);
        }
        Ok(OpenRun {
            id,
            name: stored.name,
            policy,
            numbering,
            position: 2,
            manifest: Default::default(),
            profiler: Default::default(),
        })
    }

    /// Commits events, and returns the index of each. With `skip_known`, those that the ledger has are passed over.
    fn add(&mut self, Ready { id, name, groups }: Ready, skip_known: bool) -> Result<Vec<u64>> {
        let mut groups = groups.into_iter().peekable();
        let mut indexes = Vec::with_capacity(groups.len());
        while groups.peek().is_some() {
            let (mut drafts, mut starts) = (Vec::<Draft>::new(), Vec::new());
            while let Some(Group { position, drafts: more }) =
                groups.next_if(|_| drafts.len() + Group::DRAFTS_MAX <= RECORDS_MAX)
            {
                starts.push((position, drafts.len()));
                drafts.extend(more);
            }
            let (writer, mut skipped) = (self.writer()?, 0);
            let range = writer.commit_with(|turn| {
                let tally = &turn.tallies[&id];
                let first_new =
                    starts.iter().find(|(position, _)| !skip_known || (*position >= tally.count && !tally.is_closed));
                skipped = first_new.map_or(drafts.len(), |(_, start)| *start);
                match tally.is_closed && drafts[skipped..].iter().any(|draft| draft.kind.is_part_of_run()) {
                    true => Err(closed(&name)),
                    false => Ok(drafts[skipped..].into()),
                }
            })?;
            indexes.extend(starts.iter().map(|(_, start)| {
                (range.start + start.saturating_sub(skipped) as u64).min(range.end.saturating_sub(1))
            }));
            self.count(
                id,
                range.end - range.start,
                drafts[skipped..].iter().filter(|draft| draft.redacted).count() as u64,
            );
        }
        Ok(indexes)
    }

    fn count(&mut self, id: RunId, added: u64, redacted: u64) {
        if let Some((&place, writer)) = self.places.get(&id).zip(self.writer.as_ref()) {
            let (kept, tally) = (&mut self.kept[place], &writer.tallies[&id]);
            (kept.added, kept.redacted, kept.records, kept.closed) =
                (kept.added + added, kept.redacted + redacted, tally.count, tally.is_closed);
        }
    }

    /// Appends the run's profile, then its closing record. Returns the index of the last record.
    fn close(&mut self, intake: &mut OpenRun) -> Result<u64> {
        let (id, writer) = (intake.id, self.writer()?);
        let mut own = Some((
            intake.position,
            std::mem::take(&mut intake.profiler).finish(),
            std::mem::take(&mut intake.manifest),
        ));
        let draft = |profile: Profile, manifest| {
            let subject = Identity::new(&manifest, &profile).evaluation.number();
            Ok::<_, Error>(vec![
                intake.policy.json(Kind::PROFILE, &profile.concealed())?.about(Some(id), Some(subject)),
            ])
        };
        let mut added = 0;
        while !writer.tallies[&id].is_closed {
            // Where other processes added to the run, what this one saw is not the whole of it.
            let count = writer.tallies[&id].count;
            let profile = match own.take().filter(|(seen, ..)| *seen == count) {
                Some((_, profile, manifest)) => draft(profile, manifest)?,
                None if !writer
                    .ledger
                    .entries(super::Key::Run(id), &|entry| entry.kind == Kind::PROFILE)?
                    .is_empty() =>
                {
                    Vec::new()
                }
                None => {
                    let run = writer
                        .ledger
                        .run(id)?
                        .map(|run| Run::read(&run, crate::evidence::KeepText::Nothing))
                        .transpose()?
                        .unwrap_or_default();
                    let is_whole = run.absent_header.is_none()
                        && run.absent_cases.is_empty()
                        && run.all_cases().all(|(_, case)| case.absence.is_none());
                    if is_whole { draft(run.profile, run.manifest)? } else { Vec::new() }
                }
            };
            let is_unchanged =
                |turn: &super::writer::Turn, count| turn.tallies[&id].count == count && !turn.tallies[&id].is_closed;
            added += writer
                .commit_with(|turn| {
                    Ok(if is_unchanged(&turn, count) { profile[..].into() } else { Vec::new().into() })
                })?
                .count() as u64;
            let close = |turn: &super::writer::Turn| {
                Draft::control(Kind::CLOSE, &turn.tallies[&id].close()).about(Some(id), None)
            };
            let count = count + profile.len() as u64;
            added += writer
                .commit_with(|turn| Ok(Vec::from_iter(is_unchanged(&turn, count).then(|| close(&turn))).into()))?
                .count() as u64;
        }
        let last = writer.ledger.size() - 1;
        self.count(id, added, 0);
        Ok(last)
    }

    /// Keeps a whole run. Doing so again adds nothing, and finishes one that was interrupted.
    pub(crate) fn import_run(
        &mut self,
        source: &dyn Source,
        id: RunId,
        opening: RunHeader,
        naming: Naming,
    ) -> Result<AppendSummary> {
        let mut taken = None;
        let outcome = std::thread::scope(|scope| {
            let (sender, batches) = std::sync::mpsc::sync_channel(1);
            let reader = scope.spawn(move || {
                source.stream(Detail::WithRaw, &mut |items| {
                    sender.send(items).map_err(|_| Error::environment("the writer stopped"))
                })
            });
            let (mut reader, mut pending, mut ready, mut is_closed) = (Some(reader), Vec::new(), None, false);
            while reader.is_some() {
                match batches.recv() {
                    Ok(items) => pending.extend(items),
                    Err(_) => reader
                        .take()
                        .map_or(Ok(Ok(())), |reader| reader.join())
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                }
                // Nothing is written until a small log has been read to its end, so a bad one leaves no trace.
                if reader.is_some()
                    && pending.iter().map(size).sum::<usize>() < if taken.is_none() { 8 << 20 } else { 1 << 20 }
                {
                    continue;
                }
                require_nothing_after_close(&opening.name, &pending, is_closed)?;
                is_closed |= pending.iter().any(|item| item.event == Event::Close);
                if pending.iter().any(|item| matches!(item.event, Event::Label(_))) {
                    self.writer()?.require_role_for(Kind::LABEL)?;
                }
                if taken.is_none() {
                    taken = Some(self.resume(id, &opening, naming)?);
                }
                let intake = taken.as_mut().expect("just opened");
                if self.kept[self.places[&intake.id]].closed {
                    return Ok(());
                }
                ready = Some(self.add_while_preparing(ready.take(), true, intake, std::mem::take(&mut pending))??);
            }
            ready.map(|ready| self.add(ready, true)).transpose()?;
            taken.iter_mut().filter(|_| is_closed).try_for_each(|intake| self.close(intake).map(drop))
        });
        match (outcome, taken) {
            (Ok(()), Some(intake)) => Ok(self.kept[self.places[&intake.id]].clone()),
            (Err(error), Some(intake)) => {
                Err(Error { message: format!("{error}; run {} is in the ledger, unfinished", intake.name), ..error }
                    .hint("import it again to finish it"))
            }
            (outcome, None) => outcome.and(Err(Error::input("the run is empty"))),
        }
    }

    /// Another version may read the same files into other records, so it cannot finish this one's import.
    fn resume(&mut self, id: RunId, opening: &RunHeader, naming: Naming) -> Result<OpenRun> {
        let writer = self.writer()?;
        writer.follow(id)?;
        let is_foreign = writer.ledger.run(id)?.is_some_and(|run| run.opening.writer != opening.writer)
            && !writer.tallies[&id].is_closed;
        let id = if is_foreign { RunId::derived([&id.0, opening.writer.as_bytes()]) } else { id };
        self.open_run(id, opening.clone(), if is_foreign { Naming::MakeUnique } else { naming })
    }
}

/// Roughly how much memory an item holds.
fn size(item: &Item) -> usize {
    let raw = if let Event::Raw(raw) = &item.event { raw.bytes.len() } else { 0 };
    256 + raw + item.line.as_ref().map_or(0, Vec::len)
}

fn closed(name: &str) -> Error {
    Error::input(format!("run {name} is closed, and takes only labels")).hint("give a new run a new name")
}

fn require_nothing_after_close(name: &str, items: &[Item], is_closed: bool) -> Result<()> {
    let after =
        if is_closed { 0 } else { items.iter().position(|item| item.event == Event::Close).unwrap_or(items.len()) };
    if items[after..].iter().all(|item| matches!(item.event, Event::Label(_) | Event::Close)) {
        Ok(())
    } else {
        Err(closed(name))
    }
}

fn unique_name(ledger: &super::Ledger, id: RunId, name: &str, naming: Naming) -> Result<String> {
    let is_free = |name: &str| {
        Ok::<_, Error>(ledger.run_named(name)?.is_none_or(|run| run.id == id) && ledger.baseline(name)?.is_none())
    };
    let renamed = format!("{name}-{}", &id.short()[..6]);
    match () {
        () if is_free(name)? => Ok(name.into()),
        () if naming == Naming::MakeUnique && is_free(&renamed)? => Ok(renamed),
        () => Err(Error::input(format!("the name `{name}` is taken, and a name never moves"))
            .hint("choose another with --name")),
    }
}
