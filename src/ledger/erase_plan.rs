//! What an erasure must take: the records that were chosen, and all that quotes them or could confirm a guess at them.

use super::{Key, Ledger, StoredRun};
use crate::error::{Error, Result};
use crate::evidence::CaseRef;
use crate::proof::{Entry, ErasedWith, Kind, RunId};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// What to erase from one run.
#[derive(Debug, Clone)]
pub struct Selection {
    pub run: RunId,
    /// None for the whole run.
    pub cases: Option<Vec<CaseRef>>,
    /// Also the ids and scores of single cases. Headline scores always stand.
    pub scores: bool,
    /// Also the names of the run and of its baselines.
    pub names: bool,
    /// In format 1, a profile holds its digest of the run's cases, and that is the digest of one case alone.
    pub profile: bool,
}

/// What an erasure removes, or would remove, from one run.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Erased {
    /// The run's name.
    pub run: String,
    /// Its id. Null for records that belong to no one run, such as a baseline's wording.
    pub id: Option<RunId>,
    /// How many records of each kind.
    pub records: BTreeMap<String, u64>,
    /// The size of their bodies.
    pub bytes: u64,
    /// Recorded calls that are tied to no case, so that they stay and may hold the same text.
    pub untied_calls: Vec<u64>,
    /// Records of text that several cases shared. They stay, as it takes a key to tell whether any still does.
    pub locked_shared: Vec<u64>,
    /// The runs whose legal hold keeps a diagnosis, a decision or a baseline's words that speak of this one.
    pub kept_by_holds: Vec<String>,
    /// It was stored in format 1, which can never hide its name or the digests of its text.
    pub format_1: bool,
    #[serde(skip)]
    pub(super) targets: Vec<(u64, u64)>,
    /// The first index of each commit that holds a target.
    #[serde(skip)]
    pub(super) commits: BTreeSet<u64>,
}

/// The records of one run that are to go.
#[derive(Debug, Default)]
pub(super) struct Choice {
    pub is_whole: bool,
    /// The numbers of the cases and the calls whose text goes.
    pub text: BTreeSet<u64>,
    /// The numbers of the cases whose ids and scores go too.
    pub ids: BTreeSet<u64>,
    pub all_ids: bool,
    pub name: bool,
    /// Single records, by index.
    pub records: BTreeSet<u64>,
    /// Some of those are text that the run's digests cover.
    pub has_covered_text: bool,
    pub format_1_profile: bool,
    /// The numbers of all the calls that a case names. None if no call is to be told of.
    pub tied_calls: Option<BTreeSet<u64>>,
}

/// By run. None stands for the records of no run.
pub(super) type Choices = BTreeMap<Option<RunId>, Choice>;

impl Selection {
    /// All of a run but its headline scores and its settings.
    pub fn of_expired(run: RunId) -> Self {
        Self { run, cases: None, scores: true, names: true, profile: true }
    }
}

impl Erased {
    fn add(&mut self, entry: &Entry, commit: u64) {
        *self.records.entry(entry.kind.to_string()).or_default() += 1;
        self.bytes += u64::from(entry.length);
        self.commits.insert(commit);
        match self.targets.last_mut() {
            Some((_, end)) if *end == entry.index => *end += 1,
            _ => self.targets.push((entry.index, entry.index + 1)),
        }
    }

    /// `targets` must be in order.
    pub(super) fn takes(&self, index: u64) -> bool {
        let after = self.targets.partition_point(|(start, _)| *start <= index);
        after > 0 && index < self.targets[after - 1].1
    }
}

impl Choice {
    fn has_case_of(&self, entry: &Entry) -> bool {
        let is_of_case =
            entry.kind.erased_with() == ErasedWith::Text || entry.kind.erased_with() == ErasedWith::CaseScores;
        is_of_case && entry.subject.is_some_and(|subject| self.text.contains(&subject))
    }

    fn has_id_of(&self, entry: &Entry) -> bool {
        self.all_ids || entry.subject.is_some_and(|subject| self.ids.contains(&subject))
    }

    /// Adds the calls behind the chosen cases.
    pub(super) fn add_calls(&mut self, ties: &[(u64, u64)]) {
        let own: Vec<_> = ties.iter().filter(|(_, case)| self.text.contains(case)).map(|(call, _)| *call).collect();
        self.text.extend(own);
    }
}

impl Ledger {
    /// What erasing would remove: from the selected run, from every replay and regrade that descends from it, and
    /// from what speaks of them.
    pub(crate) fn plan_erasure(&self, selection: &Selection) -> Result<Vec<Erased>> {
        let mut choices = Choices::new();
        for run in self.with_descendants(&[selection.run])? {
            choices.insert(Some(run.id), choose(&run, selection)?);
        }
        let mut plans = self.plan_choices(choices)?;
        for plan in plans.iter().filter(|plan| !plan.targets.is_empty()) {
            if self.authority().is_held(plan.id) {
                let holds = self.authority().holds().iter().copied().filter(|held| held.is_none() || *held == plan.id);
                let problem = Error::failed(format!("run {} is under a legal hold", plan.run));
                return Err(problem.hint(self.how_to_lift(holds)?));
            }
        }
        plans.retain(|plan| plan.id == Some(selection.run) || !plan.targets.is_empty());
        Ok(plans)
    }

    /// What erasing `expired` runs whole would remove, and the names of the runs that a hold keeps out of it.
    pub(crate) fn plan_expiry(&self, expired: &[RunId]) -> Result<(Vec<Erased>, Vec<String>)> {
        let is_held = |id: RunId| self.authority().is_held(Some(id));
        let free: Vec<_> = expired.iter().copied().filter(|id| !is_held(*id)).collect();
        let mut choices = Choices::new();
        let mut held = Vec::new();
        for run in self.with_descendants(&free)? {
            let selection = Selection::of_expired(run.id);
            if !is_held(run.id) {
                choices.insert(Some(run.id), choose(&run, &selection)?);
            } else if !expired.contains(&run.id) && would_take_from(&run, &selection)? {
                held.push(run.opening.name);
            }
        }
        for id in expired.iter().filter(|id| is_held(**id)) {
            let run = self.existing_run(*id)?;
            if would_take_from(&run, &Selection::of_expired(*id))? {
                held.push(run.opening.name);
            }
        }
        let mut plans = self.plan_choices(choices)?;
        // A run stays expired after it was erased.
        plans.retain(|plan| !plan.targets.is_empty());
        Ok((plans, held))
    }

    /// Whether an erasure took anything that the run's digests cover.
    pub(super) fn has_lost_text(&self, id: RunId) -> Result<bool> {
        self.has_lost(id, |kind| kind.is_part_of_run() && !matches!(kind, Kind::NAME | Kind::KEYED_NAME))
    }

    /// Whether an erasure took a record of the run that is of such a kind.
    pub(super) fn has_lost(&self, id: RunId, is_counted: fn(Kind) -> bool) -> Result<bool> {
        let authority = self.authority();
        let mut has_lost = false;
        if authority.erasures().any(|(_, erasure)| erasure.run == Some(id)) {
            self.commits(Some(Key::Run(id)), &mut |commits| {
                let mut own = commits.iter().flat_map(|commit| &commit.entries).filter(|entry| entry.run == Some(id));
                has_lost |= own.any(|entry| is_counted(entry.kind) && authority.erasure_of(entry.index).is_some());
                Ok(())
            })?;
        }
        Ok(has_lost)
    }

    /// Those runs, and every replay and regrade that descends from them.
    fn with_descendants(&self, ids: &[RunId]) -> Result<Vec<StoredRun<'_>>> {
        let mut runs = self.runs()?;
        let mut children = HashMap::<RunId, Vec<RunId>>::new();
        for run in &runs {
            for parent in &run.opening.parents {
                children.entry(*parent).or_default().push(run.id);
            }
        }
        let mut family = BTreeSet::new();
        let mut waiting = ids.to_vec();
        while let Some(id) = waiting.pop() {
            family.insert(id);
            waiting.extend(children.remove(&id).unwrap_or_default());
        }
        runs.retain(|run| family.contains(&run.id));
        Ok(runs)
    }

    /// The plan for each chosen run, oldest first, and then for each place that speaks of one.
    pub(super) fn plan_choices(&self, mut choices: Choices) -> Result<Vec<Erased>> {
        let chosen: BTreeSet<_> = choices.keys().flatten().copied().collect();
        let mut plans = Vec::new();
        let mut mentions = Vec::new();
        let baselines = self.baselines_without_run_names()?;
        for run in self.runs()?.into_iter().filter(|run| chosen.contains(&run.id)) {
            let choice = &choices[&Some(run.id)];
            let (mut plan, touches_cases) = plan_for(&run, choice)?;
            for (entry, holder) in self.mentions_of(&run, choice, touches_cases, &baselines)? {
                match holder {
                    Some(held) => plan.kept_by_holds.push(self.name_of_held(Some(held))?),
                    None => mentions.push(entry),
                }
            }
            plan.kept_by_holds.sort();
            plan.kept_by_holds.dedup();
            plans.push(plan);
        }
        let mut loose: BTreeSet<_> = mentions.iter().map(|entry| entry.index).collect();
        loose.extend(choices.remove(&None).unwrap_or_default().records);
        for index in loose {
            let commit = self.commit_holding(index)?;
            let entry = &commit.entries[(index - commit.header.first) as usize];
            if plans.iter().all(|plan| plan.id != entry.run) {
                let run = if entry.run.is_some() { self.name_of_held(entry.run)? } else { "the ledger".into() };
                plans.push(Erased { run, id: entry.run, ..Erased::default() });
            }
            let plan = plans.iter_mut().find(|plan| plan.id == entry.run).expect("it was just added");
            if !plan.takes(index) {
                plan.add(entry, commit.header.first);
                plan.targets.sort_unstable();
            }
        }
        Ok(plans)
    }
}

/// Whether erasing a run whole would take anything from the run itself.
pub(super) fn would_take_from(run: &StoredRun, selection: &Selection) -> Result<bool> {
    Ok(!plan_for(run, &choose(run, selection)?)?.0.targets.is_empty())
}

fn choose(run: &StoredRun, selection: &Selection) -> Result<Choice> {
    let mut choice = Choice { name: selection.names, format_1_profile: selection.profile, ..Choice::default() };
    let Some(cases) = &selection.cases else {
        return Ok(Choice { is_whole: true, all_ids: selection.scores, ..choice });
    };
    let Some(numbering) = run.numbering()? else {
        if run.id != selection.run && run.has_locked_ids()? {
            let problem = format!("run {} repeats those cases, and its ids are locked to you", run.opening.name);
            return Err(Error::unestablished(problem).hint("erase with its key, or erase that run whole first"));
        }
        return Ok(choice);
    };
    choice.text.extend(cases.iter().map(|case| numbering.case(&case.task, &case.case)));
    if selection.scores {
        choice.ids.clone_from(&choice.text);
    }
    let ties = run.cases_of_calls(&numbering)?;
    choice.add_calls(&ties);
    choice.tied_calls = Some(ties.into_iter().map(|(call, _)| call).collect());
    Ok(choice)
}

/// Also returns whether any of the run's cases is touched, now or by an earlier erasure.
fn plan_for(run: &StoredRun, choice: &Choice) -> Result<(Erased, bool)> {
    let mut plan =
        Erased { run: run.opening.name.clone(), id: Some(run.id), format_1: run.is_format_1, ..Erased::default() };
    let mut touches_cases = choice.is_whole || choice.has_covered_text;
    let mut touches_ids = choice.all_ids || choice.name;
    // Whether these go is known only at the end. Each comes with the first index of its commit.
    let mut undecided = Vec::new();
    run.ledger.commits(Some(Key::Run(run.id)), &mut |commits| {
        for commit in commits {
            for entry in commit.entries.iter().filter(|entry| entry.run == Some(run.id)) {
                let is_of_case = choice.has_case_of(entry);
                touches_cases |= is_of_case;
                touches_ids |= is_of_case && choice.has_id_of(entry);
                if run.ledger.authority().erasure_of(entry.index).is_some() {
                    continue;
                }
                let is_target = match entry.kind.erased_with() {
                    ErasedWith::AnyCase | ErasedWith::AnyId | ErasedWith::LastUser => {
                        undecided.push((entry.clone(), commit.header.first));
                        continue;
                    }
                    _ if choice.records.contains(&entry.index) => true,
                    ErasedWith::Text => choice.is_whole || is_of_case,
                    ErasedWith::CaseScores => choice.has_id_of(entry),
                    ErasedWith::Name => choice.name,
                    ErasedWith::Nothing => entry.kind == Kind::PROFILE && run.is_format_1 && choice.format_1_profile,
                };
                let is_untied = |tied: &BTreeSet<u64>| entry.subject.is_none_or(|call| !tied.contains(&call));
                if is_target {
                    plan.add(entry, commit.header.first);
                } else if entry.kind == Kind::CALL && choice.tied_calls.as_ref().is_some_and(is_untied) {
                    plan.untied_calls.push(entry.index);
                }
            }
        }
        Ok(())
    })?;
    let has_shared = undecided.iter().any(|(entry, _)| entry.kind == Kind::SHARED);
    let in_use = if has_shared && touches_cases { shared_in_use(run, &plan)? } else { None };
    for (entry, commit) in undecided {
        let is_target = match entry.kind.erased_with() {
            ErasedWith::LastUser => in_use.as_ref().is_some_and(|used| !used.contains(&entry.commitment)),
            _ if choice.records.contains(&entry.index) => true,
            // Format 1 ties calls to cases by their ids, which only the key turns into numbers.
            ErasedWith::AnyId if run.is_format_1 => choice.all_ids,
            ErasedWith::AnyId if entry.kind == Kind::NUMBERING => {
                touches_ids && (choice.all_ids || !choice.ids.is_empty())
            }
            ErasedWith::AnyId => touches_ids,
            _ => touches_cases || (choice.name && entry.kind == Kind::REMARKS),
        };
        if is_target {
            plan.add(&entry, commit);
        } else if entry.kind == Kind::SHARED && touches_cases && in_use.is_none() {
            plan.locked_shared.push(entry.index);
        }
    }
    plan.targets.sort_unstable();
    Ok((plan, touches_cases))
}

/// The commitments of the shared texts that records will still need after `plan`. None if some of those are locked.
fn shared_in_use(run: &StoredRun, plan: &Erased) -> Result<Option<BTreeSet<crate::proof::Hash>>> {
    let is_left = |entry: &Entry| {
        let is_erased = plan.takes(entry.index) || run.ledger.authority().erasure_of(entry.index).is_some();
        matches!(entry.kind, Kind::RESPONSE | Kind::CALL) && !is_erased
    };
    let mut in_use = BTreeSet::new();
    let mut has_locked = false;
    run.ledger.each_under(Key::Run(run.id), &is_left, &mut |records| {
        for record in records {
            has_locked |= record.body.is_err();
            in_use.extend(record.base_commitment());
        }
        Ok(())
    })?;
    Ok(if has_locked { None } else { Some(in_use) })
}
