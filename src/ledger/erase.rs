//! Erasure: commit the list of targets, overwrite them with zeros, sync, and commit that it is done.

use super::log::{self, Log};
use super::runs::Numbering;
use super::{Draft, Key, Ledger, StoredRun, Writer};
use crate::error::{Error, Result};
use crate::evidence::{CaseRef, Event};
use crate::proof::{Entry, ErasedWith, Erasure, Kind, RunId, control};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// What to erase from one run.
#[derive(Debug, Clone)]
pub struct Selection {
    pub run: RunId,
    /// None for the whole run.
    pub cases: Option<Vec<CaseRef>>,
    /// Also the ids and scores of single cases. Headline scores always stand.
    pub scores: bool,
    /// The run's digest of its cases is that of one case alone.
    pub profile: bool,
}

/// What an erasure removes, or would remove, from one run.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Erased {
    /// The run's name.
    pub run: String,
    /// Its id.
    pub id: RunId,
    /// How many records of each kind.
    pub records: BTreeMap<String, u64>,
    /// The size of their bodies.
    pub bytes: u64,
    /// Recorded calls that are tied to no case, so that they stay and may hold the same text.
    pub untied_calls: Vec<u64>,
    #[serde(skip)]
    targets: Vec<(u64, u64)>,
    /// The first index of each commit that holds a target.
    #[serde(skip)]
    commits: Vec<u64>,
}

impl Erased {
    fn add(&mut self, entry: &Entry, commit: u64) {
        *self.records.entry(entry.kind.to_string()).or_default() += 1;
        self.bytes += u64::from(entry.length);
        if self.commits.last() != Some(&commit) {
            self.commits.push(commit);
        }
        match self.targets.last_mut() {
            Some((_, end)) if *end == entry.index => *end += 1,
            _ => self.targets.push((entry.index, entry.index + 1)),
        }
    }
}

impl Ledger {
    /// What erasing would remove: from the selected run, and from every replay and regrade that descends from it.
    pub(crate) fn plan_erasure(&self, selection: &Selection) -> Result<Vec<Erased>> {
        let runs = self.runs()?;
        let mut family = BTreeSet::from([selection.run]);
        // A replay of files can be older than the import of those files, so one pass in order is not enough.
        while let Some(child) = runs.iter().find(|run| is_child_outside(run, &family)) {
            family.insert(child.id);
        }
        let mut plans = Vec::new();
        for run in runs.iter().filter(|run| family.contains(&run.id)) {
            let plan = plan_for(run, selection)?;
            if !plan.targets.is_empty() && self.authority().is_held(Some(run.id)) {
                let holds = self.authority().holds().iter().copied().filter(|held| held.is_none_or(|id| id == run.id));
                let problem = Error::failed(format!("run {} is under a legal hold", run.opening.name));
                return Err(problem.hint(self.how_to_lift(holds)?));
            }
            if run.id == selection.run || !plan.targets.is_empty() {
                plans.push(plan);
            }
        }
        Ok(plans)
    }
}

fn is_child_outside(run: &StoredRun, family: &BTreeSet<RunId>) -> bool {
    !family.contains(&run.id) && run.opening.parents.iter().any(|parent| family.contains(parent))
}

/// The subjects of some cases of a run.
struct CaseSubjects {
    /// Those of the cases, and of the calls behind them.
    chosen: BTreeSet<u64>,
    /// Those of the calls behind any case of the run.
    tied_calls: BTreeSet<u64>,
}

impl CaseSubjects {
    fn of(run: &StoredRun, cases: &[CaseRef], numbering: Option<Numbering>) -> Result<Self> {
        let mut subjects = Self { chosen: BTreeSet::new(), tied_calls: BTreeSet::new() };
        let Some(numbering) = numbering else { return Ok(subjects) };
        subjects.chosen.extend(cases.iter().map(|case| numbering.case(&case.task, &case.case)));
        for record in run.ledger.records(Key::Run(run.id), &|entry| entry.kind == Kind::OUTCOME)? {
            let Some(line) = record.content()? else { continue };
            let Event::Response(outcome) = Event::parse_stored(&line)? else { continue };
            let is_chosen = record.entry.subject.is_some_and(|case| subjects.chosen.contains(&case));
            for call in outcome.calls.iter().map(|id| numbering.call(id)) {
                subjects.tied_calls.insert(call);
                if is_chosen {
                    subjects.chosen.insert(call);
                }
            }
        }
        Ok(subjects)
    }
}

pub(super) fn plan_for(run: &StoredRun, selection: &Selection) -> Result<Erased> {
    let cases = match &selection.cases {
        Some(cases) => Some(CaseSubjects::of(run, cases, run.numbering()?)?),
        None => None,
    };
    let is_among = |subjects: &BTreeSet<u64>, entry: &Entry| entry.subject.is_some_and(|own| subjects.contains(&own));
    let is_target = |entry: &Entry| {
        let is_chosen = cases.as_ref().is_none_or(|cases| is_among(&cases.chosen, entry));
        match entry.kind.erased_with() {
            ErasedWith::Text => is_chosen,
            ErasedWith::CaseScores => is_chosen && selection.scores,
            ErasedWith::RunScores => cases.is_none() && selection.scores,
            ErasedWith::LastCase => selection.profile,
            ErasedWith::Nothing => false,
        }
    };
    let mut plan = Erased {
        run: run.opening.name.clone(),
        id: run.id,
        records: BTreeMap::new(),
        bytes: 0,
        untied_calls: Vec::new(),
        targets: Vec::new(),
        commits: Vec::new(),
    };
    let is_left =
        |entry: &&Entry| entry.run == Some(run.id) && run.ledger.authority().erasure_of(entry.index).is_none();
    run.ledger.commits(Some(Key::Run(run.id)), &mut |commits| {
        for commit in commits {
            for entry in commit.entries.iter().filter(is_left) {
                if is_target(entry) {
                    plan.add(entry, commit.header.first);
                } else if entry.kind == Kind::CALL
                    && cases.as_ref().is_some_and(|own| !is_among(&own.tied_calls, entry))
                {
                    plan.untied_calls.push(entry.index);
                }
            }
        }
        Ok(())
    })?;
    Ok(plan)
}

/// Overwrites the bodies that an erasure lists, a commit at a time.
pub(super) fn zero_targets(log: &Log, erasure: &Erasure) -> Result<()> {
    let mut done_until = 0;
    for &(start, end) in &erasure.targets {
        while done_until < end {
            let commit = log::commit_holding(&*log.store, start.max(done_until))?;
            let mut bodies = Vec::<Range<u64>>::new();
            for (entry, body) in commit.placed() {
                // A record that may not be erased stays, whatever lists it.
                if !matches!(log.chain.authority().excuse_for(entry), Ok(Some(_))) {
                    continue;
                }
                match bodies.last_mut() {
                    Some(last) if last.end == body.start => last.end = body.end,
                    _ => bodies.push(body),
                }
            }
            log.store.zero(commit.header.first, &bodies)?;
            done_until = commit.header.end();
        }
    }
    // What a crash left of a commit may hold the same text, and names no case by which to tell.
    log.store.destroy_set_aside()
}

impl Writer {
    pub(crate) fn erase(&mut self, selection: &Selection, reason: &str) -> Result<Vec<Erased>> {
        self.require_role_for(Kind::ERASURE)?;
        self.ledger.log.store.require_erasable(&[])?;
        let reason = self.reason(reason, Some(selection.run))?;
        let mut plans = Vec::new();
        self.commit_with(|view| {
            plans = view.ledger.plan_erasure(selection)?;
            let mut drafts = Vec::new();
            for plan in plans.iter().filter(|plan| !plan.targets.is_empty()) {
                view.ledger.log.store.require_erasable(&plan.commits)?;
                let erasure = control::Erasure { targets: plan.targets.clone() };
                drafts.push(Draft::control(Kind::ERASURE, &erasure).about(Some(plan.id), None));
            }
            if !drafts.is_empty() {
                drafts.push(reason.clone());
            }
            Ok(drafts.into())
        })?;
        if let Err(error) = self.finish_erasures() {
            let message = format!("{error}; the erasure is recorded, and unfinished");
            return Err(Error { message, ..error }.hint("the next write to the ledger finishes it"));
        }
        Ok(plans)
    }

    /// Free text goes in a record of its own, because control records can never be erased.
    pub(super) fn reason(&mut self, text: &str, run: Option<RunId>) -> Result<Draft> {
        let policy = self.policy_for(Kind::REASON, run.as_slice())?;
        Ok(policy.json(Kind::REASON, &crate::privacy::scrub_str(text))?.about(run, None))
    }

    /// Finishes every erasure that is listed and not done, whoever began it.
    pub(super) fn finish_erasures(&mut self) -> Result<()> {
        while let Some((index, erasure)) = first_unfinished(&self.ledger) {
            // Past the head, a zeroed body would look like a torn write.
            let lock = self.take_turn()?;
            self.ledger.log.move_head(true)?;
            drop(lock);
            zero_targets(&self.ledger.log, &erasure)?;
            let done = Draft::control(Kind::ERASED, &control::Erased { erasure: index }).about(erasure.run, None);
            self.commit_if(&done, |view| first_unfinished(view.ledger).is_some_and(|(first, _)| first == index))?;
        }
        Ok(())
    }
}

fn first_unfinished(ledger: &Ledger) -> Option<(u64, Erasure)> {
    let (index, erasure) = ledger.authority().erasures().find(|(_, erasure)| !erasure.is_done)?;
    Some((index, erasure.clone()))
}
