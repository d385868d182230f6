//! Erasure: commit the list of targets, overwrite them with zeros, sync, and commit that it is done.

use super::{Draft, Key, Ledger, StoredRun, Writer, state};
use crate::error::{Error, Result};
use crate::evidence::{CaseRef, Event};
use crate::proof::{Entry, Erasure, Kind, RunId, control};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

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
    pub run: String,
    pub id: RunId,
    /// How many records of each kind.
    pub records: BTreeMap<String, u64>,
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
        self.commits.extend((self.commits.last() != Some(&commit)).then_some(commit));
        match self.targets.last_mut().filter(|(_, end)| *end == entry.index) {
            Some((_, end)) => *end += 1,
            None => self.targets.push((entry.index, entry.index + 1)),
        }
    }
}

impl Ledger {
    /// What erasing would remove: from the selected run, and from every replay and regrade that descends from it.
    pub(crate) fn plan_erasure(&self, selection: &Selection) -> Result<Vec<Erased>> {
        let (mut family, mut plans) = (BTreeSet::from([selection.run]), Vec::new());
        let runs = self.runs()?;
        // A replay of files can be older than the import of those files.
        while let Some(child) = runs
            .iter()
            .find(|run| !family.contains(&run.id) && run.opening.parents.iter().any(|parent| family.contains(parent)))
        {
            family.insert(child.id);
        }
        for run in runs.iter().filter(|run| family.contains(&run.id)) {
            let plan = run.plan_erasure(selection)?;
            if !plan.targets.is_empty() && self.authority().is_held(Some(run.id)) {
                let holds = self.holds()?.into_iter().filter(|held| held.is_none_or(|held| held == run.id));
                return Err(Error::failed(format!("run {} is under a legal hold", run.opening.name))
                    .hint(self.how_to_lift(holds)?));
            }
            plans.extend((run.id == selection.run || !plan.targets.is_empty()).then_some(plan));
        }
        Ok(plans)
    }

    /// The runs that are past their policy's retention period at `now`, in milliseconds.
    pub(crate) fn expired(&self, now: u64) -> Result<Vec<StoredRun<'_>>> {
        let (mut retention, mut found) = (BTreeMap::new(), Vec::new());
        for run in self.runs()? {
            let index = run.policy_index()?;
            if !retention.contains_key(&index) {
                retention.extend([(index, self.policy(index)?.retention_days)]);
            }
            found.extend(
                retention[&index]
                    .is_some_and(|days| run.entry.time.saturating_add(u64::from(days) * 86_400_000) <= now)
                    .then_some(run),
            );
        }
        Ok(found)
    }

    /// Overwrites the bodies that an erasure lists.
    pub(super) fn zero(&self, erasure: &Erasure) -> Result<()> {
        let (mut targets, mut next) = (erasure.targets.iter().peekable(), 0);
        while let Some(&&(start, end)) = targets.peek() {
            let commit = state::commit_holding(&*self.store, start.max(next))?;
            let is_listed = |entry: &Entry| {
                self.authority().erasure_of(entry.index).is_some()
                    && entry.run == erasure.run
                    && !entry.kind.is_control()
                    && entry.kind != Kind::RUN
            };
            let mut bytes: Vec<std::ops::Range<u64>> = Vec::new();
            for (_, body) in commit.placed().filter(|(entry, _)| is_listed(entry)) {
                match bytes.last_mut().filter(|last| last.end == body.start) {
                    Some(last) => last.end = body.end,
                    None => bytes.push(body),
                }
            }
            self.store.zero(commit.header.first, &bytes)?;
            next = commit.header.end();
            while end <= next && targets.next_if(|(_, end)| *end <= next).is_some() {}
        }
        Ok(())
    }
}

impl StoredRun<'_> {
    fn plan_erasure(&self, selection: &Selection) -> Result<Erased> {
        let numbering = self.numbering()?;
        let numbers = |cases: &Vec<CaseRef>| {
            cases.iter().filter_map(|case| Some(numbering?.case(&case.task, &case.case))).collect::<BTreeSet<_>>()
        };
        let (mut subjects, mut tied) = (selection.cases.as_ref().map(numbers), BTreeSet::new());
        if let Some((subjects, numbering)) = subjects.as_mut().zip(numbering) {
            for record in self.ledger.records(Key::Run(self.id), &|entry| entry.kind == Kind::OUTCOME)? {
                let Some((_, Event::Response(outcome))) =
                    record.content()?.map(|line| Event::parse(&line)).transpose()?
                else {
                    continue;
                };
                let calls: Vec<_> = outcome.calls.iter().map(|id| numbering.call(id)).collect();
                subjects.extend(if record.entry.subject.is_some_and(|case| subjects.contains(&case)) {
                    &calls[..]
                } else {
                    &[]
                });
                tied.extend(calls);
            }
        }
        let is_target = |entry: &Entry| {
            let is_chosen = subjects
                .as_ref()
                .is_none_or(|subjects| entry.subject.is_some_and(|subject| subjects.contains(&subject)));
            match entry.kind {
                Kind::PROFILE => selection.profile,
                Kind::OUTCOME | Kind::GRADE => is_chosen && selection.scores,
                Kind::NUMBERING => subjects.is_none() && selection.scores,
                kind => {
                    is_chosen && (kind.is_content() || kind == Kind::LABEL || (!kind.is_known() && !kind.is_control()))
                }
            }
        };
        let mut plan = Erased {
            run: self.opening.name.clone(),
            id: self.id,
            records: BTreeMap::new(),
            bytes: 0,
            untied_calls: Vec::new(),
            targets: Vec::new(),
            commits: Vec::new(),
        };
        let is_left =
            |entry: &&Entry| entry.run == Some(self.id) && self.ledger.authority().erasure_of(entry.index).is_none();
        self.ledger.commits(Some(Key::Run(self.id)), &mut |commits| {
            for commit in commits {
                for entry in commit.entries.iter().filter(is_left) {
                    if is_target(entry) {
                        plan.add(entry, commit.header.first);
                    } else if entry.kind == Kind::CALL && entry.subject.is_none_or(|call| !tied.contains(&call)) {
                        plan.untied_calls.push(entry.index);
                    }
                }
            }
            Ok(())
        })?;
        Ok(plan)
    }
}

impl Writer {
    pub(crate) fn erase(&mut self, selection: &Selection, reason: &str) -> Result<Vec<Erased>> {
        self.require_role_for(Kind::ERASURE)?;
        self.ledger.store.require_erasable(&[])?;
        let (reason, mut plans) = (self.reason(reason, Some(selection.run))?, Vec::new());
        self.commit_with(|turn| {
            plans = turn.ledger.plan_erasure(selection)?;
            plans.iter().try_for_each(|plan| turn.ledger.store.require_erasable(&plan.commits))?;
            let listed = plans.iter().filter(|plan| !plan.targets.is_empty());
            let mut drafts: Vec<_> = listed
                .map(|plan| {
                    Draft::control(Kind::ERASURE, &control::Erasure { targets: plan.targets.clone() })
                        .about(Some(plan.id), None)
                })
                .collect();
            drafts.extend((!drafts.is_empty()).then(|| reason.clone()));
            Ok(drafts.into())
        })?;
        self.finish_erasures().map(|()| plans).map_err(|error| {
            Error { message: format!("{error}; the erasure is recorded, and unfinished"), ..error }
                .hint("the next write to the ledger finishes it")
        })
    }

    /// Free text goes in a record of its own, because control records can never be erased.
    pub(super) fn reason(&mut self, text: &str, run: Option<RunId>) -> Result<Draft> {
        let policy = self.policy_for(Kind::REASON, run.as_slice())?;
        Ok(policy.json(Kind::REASON, &crate::privacy::scrub_str(text))?.about(run, None))
    }

    /// Finishes every erasure that is listed and not done, whoever began it.
    pub(super) fn finish_erasures(&mut self) -> Result<()> {
        let pending = |ledger: &Ledger| {
            ledger
                .authority()
                .erasures()
                .find(|(_, erasure)| !erasure.is_done)
                .map(|(index, erasure)| (index, erasure.clone()))
        };
        while let Some((index, erasure)) = pending(&self.ledger) {
            {
                // Past the head, a zeroed body would look like a torn write.
                let _lock = self.take_turn()?;
                self.ledger.store.set_head(self.ledger.checkpoint().as_str().as_bytes(), true)?;
            }
            self.ledger.zero(&erasure)?;
            let done = [Draft::control(Kind::ERASED, &control::Erased { erasure: index }).about(erasure.run, None)];
            self.commit_with(|turn| {
                Ok(done[..usize::from(pending(turn.ledger).is_some_and(|(first, _)| first == index))].into())
            })?;
        }
        Ok(())
    }
}
