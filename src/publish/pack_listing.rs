//! Gathers what an audit pack lists, and leaves out what the policies do not publish.

use super::related::publishes_scores;
use crate::audit::Tally;
use crate::error::Result;
use crate::evidence::{Run, json};
use crate::ledger::{Key, Ledger, Narrator, StoredRun, Told, now, unless_damaged};
use crate::privacy::Policy;
use crate::proof::{Commit, Entry, Kind, PublicKey, RunId};
use crate::verify::{
    AuditPack, Disclosed, MarkedRun, PackedRecord, PackedResults, PackedRun, Period, Record, RecordOutcome, SECTIONS,
    TaskScore,
};
use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub struct Listing {
    pub pack: AuditPack,
    /// The listed records whose entries give nothing away.
    pub provable: BTreeSet<u64>,
}

struct Lister<'a> {
    ledger: &'a Ledger,
    /// By the index of their records.
    policies: HashMap<u64, Policy>,
    /// The names of the runs that may be named.
    public_runs: HashMap<RunId, String>,
    /// The runs of each baseline, by the index of its record.
    baselines: HashMap<u64, Vec<RunId>>,
    provable: BTreeSet<u64>,
}

pub fn list(ledger: &Ledger, period: Period, signer: &PublicKey) -> Result<Listing> {
    let made = now();
    let stored = ledger.runs()?;
    let mut lister = Lister::new(ledger, &stored)?;
    let mut listed = lister.records(period)?;
    let holds = holds_in_force(listed.values());
    let closed = ledger.closed_runs()?;
    let mut runs = Vec::new();
    let mut overdue = Vec::new();
    for (run, retention) in stored.iter().zip(ledger.retention(&stored, made)?) {
        if retention.overdue {
            overdue.push(MarkedRun { id: run.id, name: lister.name_of(run.id), retention: retention.clone() });
        }
        if let Some(opening) = listed.remove(&run.entry.index) {
            let policy = lister.policy(run.policy_index()?)?.name.clone();
            let results = lister.results(run)?;
            runs.push(PackedRun { opening, policy, closed: closed.contains(&run.id), retention, results });
        }
    }
    let records = listed.into_values().filter(|record| period.contains(record.time)).collect();
    let checkpoint = ledger.checkpoint().as_str().into();
    let pack = AuditPack { signer: signer.to_string(), checkpoint, made, period, runs, records, holds, overdue };
    Ok(Listing { pack, provable: lister.provable })
}

/// The record with which each hold that is in force began.
fn holds_in_force<'a>(records: impl Iterator<Item = &'a PackedRecord>) -> Vec<PackedRecord> {
    let mut in_force = HashMap::new();
    for record in records {
        let RecordOutcome::Hold { held } = record.outcome else { continue };
        if held {
            in_force.entry(record.run).or_insert(record);
        } else {
            in_force.remove(&record.run);
        }
    }
    let mut holds: Vec<_> = in_force.into_values().cloned().collect();
    holds.sort_by_key(|hold| hold.index);
    holds
}

impl<'a> Lister<'a> {
    fn new(ledger: &'a Ledger, runs: &[StoredRun]) -> Result<Self> {
        let mut lister = Self {
            ledger,
            policies: HashMap::new(),
            public_runs: HashMap::new(),
            baselines: HashMap::new(),
            provable: BTreeSet::new(),
        };
        for run in runs {
            if lister.is_published(&run.entry)? {
                lister.public_runs.insert(run.id, run.opening.name.clone());
            }
        }
        for stored in ledger.baselines()? {
            lister.baselines.insert(stored.entry.index, stored.baseline.runs.iter().map(|run| run.id).collect());
        }
        Ok(lister)
    }

    fn policy(&mut self, index: u64) -> Result<&Policy> {
        Ok(match self.policies.entry(index) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(slot) => slot.insert(self.ledger.policy(index)?),
        })
    }

    /// Whether a record's own policy lets a pack tell of it. What is encrypted, or a score, must be published itself.
    fn is_published(&mut self, entry: &Entry) -> Result<bool> {
        let Some(index) = entry.policy else { return Ok(entry.kind.is_control()) };
        let policy = self.policy(index)?;
        let is_guarded = entry.seal.is_some() || entry.kind.is_score();
        Ok(publishes_scores(policy) && (!is_guarded || policy.rule(entry.kind).publish))
    }

    fn is_public(&self, run: &RunId) -> bool {
        self.public_runs.contains_key(run)
    }

    fn name_of(&self, run: RunId) -> String {
        self.public_runs.get(&run).cloned().unwrap_or_else(|| run.short())
    }

    /// The period's records by their indexes, and every hold, as one that began earlier may still be in force.
    fn records(&mut self, period: Period) -> Result<BTreeMap<u64, PackedRecord>> {
        let ledger = self.ledger;
        let mut kinds = vec![Kind::RUN];
        kinds.extend(SECTIONS.iter().flat_map(|(_, kinds)| *kinds));
        let keys: Vec<_> = kinds.iter().copied().map(Key::Kind).collect();
        let is_listed =
            |entry: &Entry| kinds.contains(&entry.kind) && (period.contains(entry.time) || entry.kind == Kind::HOLD);
        let mut narrator = Narrator::new(ledger, false);
        let mut listed = BTreeMap::new();
        ledger.commits_under(&keys, None, &mut |commits| {
            for commit in commits.iter().filter(|commit| commit.entries.iter().any(is_listed)) {
                let reason = self.reason(commit)?;
                narrator.tell(std::slice::from_ref(commit), &is_listed, &mut |told| {
                    let record = self.record(told, reason.clone())?;
                    listed.insert(record.index, record);
                    Ok(())
                })?;
            }
            Ok(())
        })?;
        Ok(listed)
    }

    fn record(&mut self, told: Told, reason: Option<Disclosed<String>>) -> Result<PackedRecord> {
        let entry = told.entry;
        let mut outcome = told.outcome.unwrap_or(RecordOutcome::Unknown);
        let runs = match &outcome {
            RecordOutcome::Released { baseline, .. } | RecordOutcome::ReleasedDigests { baseline } => {
                self.baselines.get(baseline).cloned()
            }
            _ if entry.kind == Kind::BASELINE => self.baselines.get(&entry.index).cloned(),
            _ => Some(Vec::from_iter(entry.run)),
        };
        let mut is_public = runs.as_ref().is_some_and(|runs| runs.iter().all(|run| self.is_public(run)));
        is_public &= self.is_published(entry)?;
        if let RecordOutcome::Released { baseline, name: Some(_), .. } = outcome {
            is_public &= self.is_published(&self.ledger.record(baseline)?.entry)?;
        }
        if !is_public {
            outcome = outcome.withholding_names_and_scores();
        }
        // In format 1, the subject of a run, a baseline or a decision is a digest that could confirm a guess.
        if is_public || entry.subject.is_none() || entry.kind.is_control() {
            self.provable.insert(entry.index);
        }
        Ok(PackedRecord {
            index: entry.index,
            kind: entry.kind.to_string(),
            time: entry.time,
            author: self.ledger.authority().member(entry.author)?.name.clone(),
            run: entry.run,
            about: runs.into_iter().flatten().map(|run| self.name_of(run)).collect(),
            outcome,
            reason,
        })
    }

    /// The reason that was given with a commit. It may speak of any run that the commit touches.
    fn reason(&mut self, commit: &Commit) -> Result<Option<Disclosed<String>>> {
        let Some(entry) = commit.entries.iter().find(|entry| entry.kind == Kind::REASON) else { return Ok(None) };
        let mut runs = commit.entries.iter().filter_map(|entry| entry.run);
        if !runs.all(|run| self.is_public(&run)) || !self.is_published(entry)? {
            return Ok(Some(Disclosed::Withheld));
        }
        let reason = match unless_damaged(self.ledger.record(entry.index))? {
            Some(Record { body: Err(why), .. }) => why.into(),
            Some(record) => record.json().map_or(Disclosed::Unreadable, Disclosed::Given),
            None => Disclosed::Unreadable,
        };
        Ok(Some(reason))
    }

    /// No content is read, so none can come out.
    fn results(&self, stored: &StoredRun) -> Result<Disclosed<PackedResults>> {
        if !self.is_public(&stored.id) {
            return Ok(Disclosed::Withheld);
        }
        let Some(run) = unless_damaged(stored.read_kinds(|kind| !kind.is_content()))? else {
            return Ok(Disclosed::Unreadable);
        };
        if let Some(why) = run.absent_header {
            return Ok(why.into());
        }
        let tally = Tally::of(&run);
        let mut scores: Vec<_> = tally.scores().map(TaskScore::undisputed).collect();
        scores.dedup_by(|next, first| next.task == first.task);
        let stopped_early = run.summary.unfinished.is_some();
        Ok(Disclosed::Given(PackedResults { models: models(&run), stopped_early, scores }))
    }
}

/// A name that is at hand only as a digest is left out, since the digest would confirm a guess.
fn models(run: &Run) -> Vec<Option<String>> {
    let mut models = run.model_settings("id");
    if models.is_empty() {
        models = run.model_settings("served");
    }
    models.iter().map(|model| model.known().map(|value| json::text(value).into_owned())).collect()
}
