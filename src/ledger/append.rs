//! Sends events to their runs: from a stream that may name several, or from a source that can be read again.

use super::open_run::{Existing, WantedPolicy, open_run};
use super::run_writer::{RunWriter, Start, closed};
use super::runs::require_name;
use super::{AppendSummary, Home, Ledger, NewRun, PolicyChoice, StoredRun, Writer};
use crate::error::{Error, Result};
use crate::evidence::{Detail, Event, Item, RunHeader, RunOrigin, Source};
use crate::proof::{Kind, RunId};
use crate::store::Location;
use indexmap::IndexMap;
use std::collections::HashMap;
use std::sync::mpsc::{Receiver, sync_channel};

/// Nothing of a log is written until this much of it has been read, so that a small bad one leaves no trace.
const FIRST_BATCH_BYTES: usize = 8 << 20;
const BATCH_BYTES: usize = 1 << 20;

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
    writer: LazyWriter,
    policy: WantedPolicy,
    /// By name.
    open: HashMap<String, RunWriter>,
    /// The name of the run whose last batch may not be durable yet.
    unflushed: Option<String>,
    /// In order of first use.
    summaries: IndexMap<RunId, AppendSummary>,
}

struct LazyWriter {
    location: Location,
    home: Home,
    opened: Option<Writer>,
}

impl LazyWriter {
    fn get(&mut self) -> Result<&mut Writer> {
        if self.opened.is_none() {
            self.opened = Some(Writer::open_at(&self.location, &self.home, None)?);
        }
        Ok(self.opened.as_mut().expect("it was just opened"))
    }
}

/// The events of a batch that are for one run, and their places in the batch.
#[derive(Default)]
struct RunBatch {
    items: Vec<Item>,
    places: Vec<usize>,
}

impl Appender {
    pub(crate) fn new(location: &Location, home: &Home, choice: PolicyChoice) -> Result<Self> {
        Ok(Self {
            writer: LazyWriter { location: location.clone(), home: home.clone(), opened: None },
            policy: WantedPolicy {
                policy: choice.resolve(home)?,
                is_explicit: choice.policy.is_some(),
                is_released: choice.release,
            },
            open: HashMap::new(),
            unflushed: None,
            summaries: IndexMap::new(),
        })
    }

    #[cfg(test)]
    pub(super) fn over(writer: Writer) -> Self {
        let mut appender = Self::new(&Location::Folder("".into()), &writer.ledger.home, Default::default()).unwrap();
        appender.writer.opened = Some(writer);
        appender
    }

    pub(crate) fn writer(&mut self) -> Result<&mut Writer> {
        self.writer.get()
    }

    /// The writer, if anything has needed it.
    pub(crate) fn opened(&self) -> Option<&Writer> {
        self.writer.opened.as_ref()
    }

    /// The runs that were touched so far.
    pub(crate) fn summaries(&self) -> Vec<AppendSummary> {
        self.summaries.values().cloned().collect()
    }

    /// Opens a run for [`Self::append`], or takes up `unfinished`.
    pub(crate) fn begin(&mut self, new: &NewRun, unfinished: Option<RunId>) -> Result<AppendSummary> {
        let summary = self.open_summary(new, &|_| Ok(unfinished))?;
        self.start_writing(summary.clone(), Start::AtEnd)?;
        Ok(summary)
    }

    /// Appends events to the runs that they name, and returns once all are durable, with the index of each.
    pub(crate) fn append(&mut self, events: Vec<(String, Item)>) -> Result<Vec<u64>> {
        self.flush()?;
        let mut indexes = vec![0; events.len()];
        let batches = by_run(events);
        // One event that would be refused keeps out all that came with it.
        for (name, batch) in &batches {
            require_name(name)?;
            require_only_labels(name, after_close(&batch.items))?;
        }
        for (name, batch) in &batches {
            self.admit(name, &batch.items)?;
        }
        for (name, RunBatch { items, places }) in batches {
            let close = items.iter().position(is_close);
            let mut own = self.with_run(&name, |run, writer| {
                run.push(writer, items)?;
                run.flush(writer)
            })?;
            if let Some(place) = close {
                own[place] = self.close(&name)?;
            }
            for (place, index) in places.into_iter().zip(own) {
                indexes[place] = index;
            }
        }
        Ok(indexes)
    }

    /// Appends events to a run that is already in the ledger.
    pub(crate) fn append_to(&mut self, id: RunId, items: Vec<Item>) -> Result<()> {
        let header = self.writer()?.ledger.existing_run(id)?.opening;
        let name = header.name.clone();
        if !self.open.contains_key(&name) {
            self.begin(&NewRun { header, naming: Naming::Exact, input: None }, Some(id))?;
        }
        self.append(items.into_iter().map(|item| (name.clone(), item)).collect())?;
        Ok(())
    }

    /// As [`Self::append`], except that the events may not be durable until the next push or flush. Once it has
    /// succeeded, all the events before these are.
    pub(crate) fn push(&mut self, events: Vec<(String, Item)>) -> Result<()> {
        let name = events.first().map(|(name, _)| name.clone()).unwrap_or_default();
        // Only more results for one open run can wait. Anything else needs the ledger to be asked first.
        let can_wait = |(own, item): &(String, Item)| *own == name && !is_label(item) && !is_close(item);
        if self.open.get(&name).is_none_or(|run| run.written.summary.closed) || !events.iter().all(can_wait) {
            self.append(events)?;
            return Ok(());
        }
        if self.unflushed.as_ref() != Some(&name) {
            self.flush()?;
        }
        self.unflushed = Some(name.clone());
        self.with_run(&name, |run, writer| run.push(writer, events.into_iter().map(|(_, item)| item).collect()))
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        if let Some(name) = self.unflushed.clone() {
            self.with_run(&name, RunWriter::flush)?;
            self.unflushed = None;
        }
        Ok(())
    }

    /// After a push has failed: whether all the events before it are durable nonetheless.
    pub(crate) fn is_flushed(&self) -> bool {
        self.unflushed.as_ref().is_none_or(|name| self.open[name].is_flushed())
    }

    /// Keeps a whole run. Doing so again adds nothing, and finishes one that was interrupted.
    pub(crate) fn import_run(&mut self, source: &dyn Source, new: NewRun) -> Result<AppendSummary> {
        let mut import = Import { new, id: None, name: None };
        let outcome = std::thread::scope(|scope| {
            let (sender, batches) = sync_channel(1);
            scope.spawn(move || {
                let stopped = || Error::environment("the writer stopped");
                let outcome =
                    source.stream(Detail::WithRaw, &mut |items| sender.send(Ok(Some(items))).map_err(|_| stopped()));
                // If nobody listens, the writer has an outcome of its own to tell.
                sender.send(outcome.map(|()| None)).ok();
            });
            self.import_batches(&mut import, batches)
        });
        if let Some(name) = &import.name {
            self.open.remove(name);
        }
        match (outcome, import.name) {
            (Ok(()), _) => Ok(self.summaries[&import.id.expect("an import that ended has its run")].clone()),
            (Err(error), None) => Err(error),
            (Err(error), Some(name)) => {
                let message = format!("{error}; run {name} is in the ledger, unfinished");
                Err(Error { message, ..error }.hint("import it again to finish it"))
            }
        }
    }

    /// Each message is some items, or None at the end of the source.
    fn import_batches(&mut self, import: &mut Import, batches: Receiver<Result<Option<Vec<Item>>>>) -> Result<()> {
        let mut pending = Vec::new();
        let mut bytes = 0;
        let mut is_closed = false;
        loop {
            let items = batches.recv().map_err(|_| Error::environment("the reader stopped"))??;
            let is_last = items.is_none();
            bytes += items.iter().flatten().map(memory_of).sum::<usize>();
            pending.extend(items.unwrap_or_default());
            if !is_last && bytes < if import.name.is_none() { FIRST_BATCH_BYTES } else { BATCH_BYTES } {
                continue;
            }
            require_only_labels(&import.new.header.name, if is_closed { &pending } else { after_close(&pending) })?;
            is_closed |= pending.iter().any(is_close);
            if pending.iter().any(is_label) {
                self.writer()?.require_role_for(Kind::LABEL)?;
            }
            if import.name.is_none() {
                import.name = self.start_import(import)?;
            }
            let Some(name) = &import.name else { return Ok(()) };
            self.with_run(name, |run, writer| run.push(writer, std::mem::take(&mut pending)))?;
            bytes = 0;
            if is_last {
                self.with_run(name, RunWriter::flush)?;
                if is_closed {
                    self.close(name)?;
                }
                return Ok(());
            }
        }
    }

    /// Returns the run's name, or None if the ledger has all of it.
    fn start_import(&mut self, import: &mut Import) -> Result<Option<String>> {
        let new = &mut import.new;
        if let Some(input) = &new.input
            && !self.writer()?.ledger.runs_made_from(input)?.is_empty()
        {
            // If it is opened after all, that is because an unfinished one by another version has the name.
            new.naming = Naming::MakeUnique;
        }
        let summary = self.open_summary(new, &|ledger| earlier_import(ledger, new))?;
        import.id = Some(summary.id);
        if summary.closed {
            return Ok(None);
        }
        self.start_writing(summary, Start::AtBeginning).map(Some)
    }

    /// Finds or opens the run that `items` are for, and refuses them if it cannot take them.
    fn admit(&mut self, name: &str, items: &[Item]) -> Result<()> {
        self.writer()?.require_role_for(if items.iter().any(is_label) { Kind::LABEL } else { Kind::RUN })?;
        if !self.open.contains_key(name) {
            if items.iter().all(|item| is_label(item) || is_close(item))
                && self.writer()?.ledger.run_named(name)?.is_none()
            {
                return Err(Error::input(format!("the ledger has no run `{name}` to label or close"))
                    .hint("`evl runs` lists them"));
            }
            let header = RunHeader::new(name, RunOrigin::Appended, "events");
            let new = NewRun { header, naming: Naming::Exact, input: None };
            let summary = self.open_summary(&new, &|ledger| Ok(ledger.run_named(name)?.map(|run| run.id)))?;
            self.start_writing(summary, Start::AtEnd)?;
        }
        if self.open[name].written.summary.closed { require_only_labels(name, items) } else { Ok(()) }
    }

    /// Opens the run, and carries on what this appender has already added to it.
    fn open_summary(&mut self, new: &NewRun, existing: &Existing) -> Result<AppendSummary> {
        let mut summary = open_run(self.writer.get()?, new, &self.policy, existing)?;
        let id = summary.id;
        if let Some(earlier) = self.summaries.get(&id) {
            summary.added += earlier.added;
            summary.redacted += earlier.redacted;
        }
        self.summaries.insert(id, summary.clone());
        Ok(summary)
    }

    fn start_writing(&mut self, summary: AppendSummary, start: Start) -> Result<String> {
        let name = summary.name.clone();
        let run = RunWriter::new(self.writer.get()?, summary, start)?;
        self.open.insert(name.clone(), run);
        Ok(name)
    }

    /// Acts on an open run, and keeps its summary up to date whatever comes of that.
    fn with_run<T>(&mut self, name: &str, act: impl FnOnce(&mut RunWriter, &mut Writer) -> Result<T>) -> Result<T> {
        let run = self.open.get_mut(name).expect("only open runs are written to");
        let outcome = act(run, self.writer.get()?);
        self.summaries[&run.written.summary.id].clone_from(&run.written.summary);
        outcome
    }

    fn close(&mut self, name: &str) -> Result<u64> {
        let closed = self.with_run(name, RunWriter::close);
        self.open.remove(name);
        closed
    }
}

/// One import under way.
struct Import {
    new: NewRun,
    /// Set once the run is in the ledger.
    id: Option<RunId>,
    /// Set once it is being written to.
    name: Option<String>,
}

/// The run that an earlier import of the same files made, or began.
fn earlier_import(ledger: &Ledger, new: &NewRun) -> Result<Option<RunId>> {
    let Some(input) = &new.input else { return Ok(None) };
    for run in ledger.runs_made_from(input)? {
        // Another version may read the same files into other records, so it cannot finish that one's import.
        if run.opening.writer == new.header.writer || run.is_closed()? {
            return Ok(Some(run.id));
        }
    }
    // A copy of the files of an erased run would bring its text back.
    let may_be_the_same = |run: &&StoredRun| run.opening.name == new.header.name && run.is_made_from(input).is_none();
    if let Some(run) = ledger.runs_of_size(input.size)?.iter().find(may_be_the_same) {
        let problem = format!(
            "run {} came from files of this very size, and their digests are erased or locked, \
            so these may be the same",
            run.opening.name
        );
        return Err(Error::input(problem).hint("to import them as a new run all the same, give it a --name"));
    }
    Ok(None)
}

/// In the order in which the runs first appear.
fn by_run(events: Vec<(String, Item)>) -> IndexMap<String, RunBatch> {
    let mut batches = IndexMap::<String, RunBatch>::new();
    for (place, (name, item)) in events.into_iter().enumerate() {
        let batch = match batches.last_mut() {
            Some((last, batch)) if *last == name => batch,
            _ => batches.entry(name).or_default(),
        };
        batch.items.push(item);
        batch.places.push(place);
    }
    batches
}

fn is_label(item: &Item) -> bool {
    matches!(item.event, Event::Label(_))
}

fn is_close(item: &Item) -> bool {
    matches!(item.event, Event::Close)
}

fn after_close(items: &[Item]) -> &[Item] {
    &items[items.iter().position(is_close).unwrap_or(items.len())..]
}

/// `items` come after the close of the run called `name`.
fn require_only_labels(name: &str, items: &[Item]) -> Result<()> {
    if items.iter().all(|item| is_label(item) || is_close(item)) { Ok(()) } else { Err(closed(name)) }
}

/// Roughly how much memory an item holds.
fn memory_of(item: &Item) -> usize {
    let raw = if let Event::Raw(raw) = &item.event { raw.bytes.len() } else { 0 };
    256 + raw + item.line.as_ref().map_or(0, Vec::len)
}
