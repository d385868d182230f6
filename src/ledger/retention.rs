//! Retention: when each run is due to be erased, and whether it is held, erased or overdue.

use super::erase_plan::would_take_from;
use super::{Key, Ledger, Selection, StoredRun};
use crate::error::{Error, Result};
use crate::proof::{Kind, RunId};
use crate::verify::{Checklist, ErasedExtent, MarkedRun, Retention, WarningCode};
use crate::words::{count, some_of, time};
use std::collections::{BTreeSet, HashMap, HashSet};

const DAY_MS: u64 = 86_400_000;
const HOW_TO_ERASE: &str = "an owner erases what is overdue with `evl erase --expired --yes`";
/// About what it costs to go through the entries of one run, as bytes to hash.
const RUN_COST_BYTES: usize = 16 << 10;

/// This machine's clock, in milliseconds since 1970.
pub fn now() -> u64 {
    jiff::Timestamp::now().as_millisecond().max(0) as u64
}

/// The end of a retention period.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    time: u64,
    /// The run whose policy sets it.
    run: RunId,
}

/// A run's own date, and the runs whose erasure reaches it.
struct Term {
    due: Option<Due>,
    parents: Vec<RunId>,
}

/// Works out due dates, and reads each policy and each run's opening once.
struct Calendar<'a> {
    ledger: &'a Ledger,
    /// By the index of the policy's record.
    retention_days: HashMap<u64, Option<u32>>,
    terms: HashMap<RunId, Term>,
}

impl<'a> Calendar<'a> {
    fn knowing(ledger: &'a Ledger, runs: &[StoredRun]) -> Result<Self> {
        let mut calendar = Self { ledger, retention_days: HashMap::new(), terms: HashMap::new() };
        for run in runs {
            calendar.learn(run)?;
        }
        Ok(calendar)
    }

    fn learn(&mut self, run: &StoredRun) -> Result<()> {
        let index = run.policy_index()?;
        let days = match self.retention_days.get(&index) {
            Some(days) => *days,
            None => self.ledger.policy(index)?.retention_days,
        };
        self.retention_days.insert(index, days);
        let due = days.map(|days| Due { time: run.entry.time.saturating_add(u64::from(days) * DAY_MS), run: run.id });
        self.terms.insert(run.id, Term { due, parents: run.opening.parents.clone() });
        Ok(())
    }

    /// The dates of a run and of every run that it descends from, earliest first.
    fn dates(&mut self, id: RunId) -> Result<Vec<Due>> {
        let mut dates = Vec::new();
        let mut seen = HashSet::from([id]);
        let mut waiting = vec![id];
        while let Some(next) = waiting.pop() {
            if !self.terms.contains_key(&next)
                && let Some(run) = self.ledger.run(next)?
            {
                self.learn(&run)?;
            }
            // A parent may lie in a bundle, or in someone else's ledger.
            let Some(term) = self.terms.get(&next) else { continue };
            dates.extend(term.due);
            for parent in &term.parents {
                if seen.insert(*parent) {
                    waiting.push(*parent);
                }
            }
        }
        dates.sort();
        Ok(dates)
    }

    /// The holds that keep `erase --expired` from an overdue run. None stands for the whole ledger.
    fn holds_in_the_way(&mut self, id: RunId, now: u64) -> Result<Vec<Option<RunId>>> {
        let holds = self.ledger.authority().holds();
        let mut in_the_way: Vec<_> = [None, Some(id)].into_iter().filter(|held| holds.contains(held)).collect();
        // Erasure starts from a run that is past its own date, so one of those must be free too.
        let mut expired = self.dates(id)?;
        expired.retain(|due| due.time <= now);
        if let Some(first) = expired.first()
            && expired.iter().all(|due| due.run != id && holds.contains(&Some(due.run)))
        {
            in_the_way.push(Some(first.run));
        }
        Ok(in_the_way)
    }
}

impl Ledger {
    /// The runs that are past their policy's retention period at `now`, in milliseconds.
    pub(crate) fn expired(&self, now: u64) -> Result<Vec<StoredRun<'_>>> {
        let mut runs = self.runs()?;
        let calendar = Calendar::knowing(self, &runs)?;
        runs.retain(|run| calendar.terms[&run.id].due.is_some_and(|due| due.time <= now));
        Ok(runs)
    }

    /// Where each of `runs` stands at `now`. Only those that are past their date or were erased are looked into.
    pub(crate) fn retention(&self, runs: &[StoredRun], now: u64) -> Result<Vec<Retention>> {
        let mut calendar = Calendar::knowing(self, runs)?;
        let erased: HashSet<_> = self.authority().erasures().filter_map(|(_, erasure)| erasure.run).collect();
        let mut dated = Vec::new();
        for run in runs {
            dated.push((run, calendar.dates(run.id)?.first().map(|due| due.time)));
        }
        let stand = |(run, due): &(&StoredRun, Option<u64>)| standing(run, *due, erased.contains(&run.id), now);
        crate::parallel::map(&dated, dated.len() * RUN_COST_BYTES, stand).into_iter().collect()
    }

    /// The runs that are held, erased or overdue at `now`.
    pub(crate) fn marked_runs(&self, now: u64) -> Result<Vec<MarkedRun>> {
        let mut marked = Vec::new();
        if !self.may_have_marked_runs()? {
            return Ok(marked);
        }
        let runs = self.runs()?;
        for (run, retention) in runs.iter().zip(self.retention(&runs, now)?) {
            if !retention.marks().is_empty() {
                marked.push(MarkedRun { id: run.id, name: run.opening.name.clone(), retention });
            }
        }
        Ok(marked)
    }

    fn may_have_marked_runs(&self) -> Result<bool> {
        for entry in self.entries(Key::Kind(Kind::POLICY), &|_| true)? {
            if self.policy(entry.index)?.retention_days.is_some() {
                return Ok(true);
            }
        }
        Ok(!self.authority().holds().is_empty() || self.authority().erasures().next().is_some())
    }

    /// Refuses a run that should have been erased by now, so that it is not released.
    pub(crate) fn require_not_overdue(&self, id: RunId) -> Result<()> {
        let now = now();
        let run = self.existing_run(id)?;
        let Retention { overdue: true, due: Some(due), .. } = run.retention(now)? else { return Ok(()) };
        let holds = Calendar::knowing(self, &[])?.holds_in_the_way(id, now)?;
        let problem =
            format!("run {} is overdue: its retention ended at {due}, so it is not released", run.opening.name);
        Err(Error::failed(problem).hint(self.how_to_erase_overdue(holds)?))
    }

    fn how_to_erase_overdue(&self, holds: Vec<Option<RunId>>) -> Result<String> {
        if holds.is_empty() {
            return Ok(HOW_TO_ERASE.into());
        }
        Ok(format!("{}, and then runs `evl erase --expired --yes`", self.how_to_lift(holds)?))
    }

    /// Warns of the runs that are overdue, held or erased at `now`, and lists them.
    pub(super) fn note_retention(&self, now: u64, checklist: &mut Checklist) -> Result<()> {
        let marked = self.marked_runs(now)?;
        let mut calendar = Calendar::knowing(self, &[])?;
        let mut free = Vec::new();
        let mut kept = Vec::new();
        let mut in_the_way = BTreeSet::new();
        for run in marked.iter().filter(|run| run.retention.overdue) {
            let holds = if self.authority().holds().is_empty() {
                Vec::new()
            } else {
                calendar.holds_in_the_way(run.id, now)?
            };
            if holds.is_empty() {
                free.push(run);
            } else {
                kept.push(run);
                in_the_way.extend(holds);
            }
        }
        if let Some(runs) = named(free) {
            checklist.warn(WarningCode::RunOverdue, format!("overdue for erasure: {runs}; {HOW_TO_ERASE}"));
        }
        if let Some(runs) = named(kept) {
            let remedy = self.how_to_erase_overdue(in_the_way.into_iter().collect())?;
            let message = format!("overdue for erasure, and kept by a legal hold: {runs}; {remedy}");
            checklist.warn(WarningCode::RunOverdue, message);
        }
        if let Some(runs) = named(marked.iter().filter(|run| run.retention.held).collect()) {
            let remedy = self.how_to_lift(self.holds())?;
            checklist.warn(WarningCode::RunHeld, format!("held, so that nothing can be erased: {runs}; {remedy}"));
        }
        if let Some(runs) = named(marked.iter().filter(|run| run.retention.erased.is_some()).collect()) {
            let message = format!("erased, wholly or in part: {runs}; `evl log --kind erasure` lists the erasures");
            checklist.warn(WarningCode::RunErased, message);
        }
        checklist.found.retention = marked;
        Ok(())
    }
}

impl StoredRun<'_> {
    /// Where the run stands at `now`.
    pub fn retention(&self, now: u64) -> Result<Retention> {
        Ok(self.ledger.retention(std::slice::from_ref(self), now)?.remove(0))
    }
}

fn standing(run: &StoredRun, due: Option<u64>, has_erasure: bool, now: u64) -> Result<Retention> {
    // `Ledger::plan_erasure` would list every run each time, and refuse a held one, so only this run is planned.
    let would_take = |scores: bool| {
        let selection = Selection { run: run.id, cases: None, scores, names: scores, profile: scores };
        would_take_from(run, &selection)
    };
    let is_past = due.is_some_and(|due| due <= now);
    let overdue = is_past && would_take(true)?;
    let is_emptied = is_past && !overdue;
    // The remarks on a decision stand in this run's name, and also go with the run that it was compared with.
    let erased = if !has_erasure || !run.ledger.has_lost(run.id, |kind| kind != Kind::REMARKS)? {
        None
    } else if is_emptied || !would_take(false)? {
        Some(ErasedExtent::AllText)
    } else {
        Some(ErasedExtent::InPart)
    };
    Ok(Retention { held: run.ledger.authority().is_held(Some(run.id)), erased, due: due.map(time), overdue })
}

/// How many runs there are, and the first few names. None if there are none.
fn named(runs: Vec<&MarkedRun>) -> Option<String> {
    if runs.is_empty() {
        return None;
    }
    Some(format!("{} ({})", count(runs.len(), "run"), some_of(runs.iter().map(|run| &run.name))))
}
