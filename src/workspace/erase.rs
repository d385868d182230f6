//! `erase`: what an erasure covers, and which runs are past their retention.

use super::Workspace;
use crate::error::{Error, Result};
use crate::evidence::{CaseRef, KeepText, Run};
use crate::ledger::{Erased, Key, Ledger, Selection, StoredRun, now};
use crate::proof::{Entry, Kind};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashSet;

const EXPIRED_REASON: &str = "the retention period ended";

/// What to erase of a run. The default is all of its text, and only to say what would go.
#[derive(Debug, Clone, Default)]
pub struct EraseOptions {
    /// Only this case.
    pub case: Option<String>,
    /// The case's task or, without a case, all the cases of this task.
    pub task: Option<String>,
    /// Also the ids and scores of the cases. Headline scores stand.
    pub scores: bool,
    /// For a whole run: all that, and the names of the run and of its baselines. It then goes by its id.
    pub names: bool,
    /// Do it. It cannot be undone.
    pub confirmed: bool,
}

/// How to erase the runs that are past their retention. The default is only to say what would go.
#[derive(Debug, Clone, Default)]
pub struct EraseExpiredOptions {
    /// In place of "the retention period ended".
    pub reason: Option<String>,
    /// Do it. It cannot be undone.
    pub confirmed: bool,
}

/// What was erased, or would be.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Erasures {
    /// False when this is only what would be erased.
    pub erased: bool,
    /// The runs that were chosen, and their replays and regrades.
    pub runs: Vec<Erased>,
    /// Expired runs that a legal hold keeps.
    pub held: Vec<String>,
    /// Other runs that have text of a case with the same task and id. They are not touched.
    pub also_in: Vec<String>,
}

impl Erasures {
    /// Whether any record was erased, or would be.
    pub fn covers_records(&self) -> bool {
        self.runs.iter().any(|run| !run.records.is_empty())
    }
}

impl Workspace {
    /// Removes the text of a run, a task or a case for good, with its labels, regrades and replays. The ledger still
    /// verifies. `reason` is kept as the run's scores are.
    pub fn erase(&self, run: &str, reason: &str, options: &EraseOptions) -> Result<Erasures> {
        let session = self.session();
        let selection = select(&session.resolve_stored(run)?, options)?;
        let runs = if options.confirmed {
            session.writer()?.erase(&selection, reason)?
        } else {
            session.ledger()?.plan_erasure(&selection)?
        };
        let also_in = other_holders(session.ledger()?, &selection, &runs)?;
        Ok(Erasures { erased: options.confirmed, runs, held: Vec::new(), also_in })
    }

    /// Erases every run that is past its policy's retention and under no hold, with its ids, scores and name.
    pub fn erase_expired(&self, options: &EraseExpiredOptions) -> Result<Erasures> {
        let session = self.session();
        let ledger = session.ledger()?;
        let expired: Vec<_> = ledger.expired(now())?.into_iter().map(|run| run.id).collect();
        let (mut runs, mut held) = ledger.plan_expiry(&expired)?;
        if options.confirmed && !runs.is_empty() {
            let reason = options.reason.as_deref().unwrap_or(EXPIRED_REASON);
            (runs, held) = session.writer()?.erase_expired(&expired, reason)?;
        }
        Ok(Erasures { erased: options.confirmed, runs, held, also_in: Vec::new() })
    }
}

/// The names of the runs, apart from those in `erased`, that have text of any of the selected cases.
fn other_holders(ledger: &Ledger, selection: &Selection, erased: &[Erased]) -> Result<Vec<String>> {
    let Some(cases) = &selection.cases else { return Ok(Vec::new()) };
    let mut names = Vec::new();
    for run in ledger.runs()? {
        let has_lost_text =
            |plan: &Erased| plan.id == Some(run.id) && plan.records.contains_key(&Kind::RESPONSE.to_string());
        if run.id == selection.run || erased.iter().any(has_lost_text) {
            continue;
        }
        let Some(numbering) = run.numbering()? else { continue };
        let numbers: HashSet<_> = cases.iter().map(|case| Some(numbering.case(&case.task, &case.case))).collect();
        let holds_text = |entry: &Entry| {
            entry.kind.is_content()
                && numbers.contains(&entry.subject)
                && ledger.authority().erasure_of(entry.index).is_none()
        };
        if !ledger.entries(Key::Run(run.id), &holds_text)?.is_empty() {
            names.push(run.opening.name);
        }
    }
    Ok(names)
}

fn select(stored: &StoredRun, options: &EraseOptions) -> Result<Selection> {
    let is_whole_run = options.task.is_none() && options.case.is_none();
    if options.names && !is_whole_run {
        return Err(Error::input("a run's name goes only with the whole run").hint("leave out --case and --task"));
    }
    let scores = options.scores || options.names;
    // A policy that keeps even the scores to itself does so because names and ids may be about a person.
    let is_name_private = !stored.ledger.policy(stored.policy_index()?)?.rule(Kind::NAME).publish;
    let names = options.names || (is_whole_run && scores && is_name_private);
    let run = match Run::read(stored, KeepText::Nothing) {
        // A run that cannot be read must still be erasable. Its digests go too, as they may be those of one case.
        Err(error) if is_whole_run && error.fault == crate::error::Fault::Failed => {
            return Ok(Selection { run: stored.id, cases: None, scores, names, profile: true });
        }
        outcome => outcome?,
    };
    let cases = match (options.task.as_deref(), options.case.as_deref()) {
        (task, Some(case)) => Some(vec![one_case(stored, &run, task, case)?]),
        (Some(task), None) => Some(cases_of_task(&run, task)?),
        (None, None) => None,
    };
    // In format 1, the run's digest of a task with one case is a digest of that case, so it goes too.
    let profile = match &cases {
        Some(cases) => cases.iter().any(|case| run.cases(&case.task).len() == 1),
        None => run.tasks.values().any(|cases| cases.len() == 1),
    };
    Ok(Selection { run: stored.id, cases, scores, names, profile })
}

fn one_case(stored: &StoredRun, run: &Run, task: Option<&str>, id: &str) -> Result<CaseRef> {
    // Its recorder can find an id that is given in full, even without a key to list them.
    if let Some(task) = task
        && stored.has_case(task, id)?
    {
        return Ok(CaseRef::new(task, id));
    }
    match run.find_case(task, id) {
        Ok((task, case)) => Ok(CaseRef::new(task, &case.id)),
        Err(_) if run.absent_header.is_some() => {
            let message = format!("run {} is locked, and no case `{id}` was found without a key", run.name);
            Err(Error::input(message)
                .hint("erase with the key; the run's recorder can instead give both --task and --case, exactly"))
        }
        Err(error) => Err(error),
    }
}

fn cases_of_task(run: &Run, task: &str) -> Result<Vec<CaseRef>> {
    if run.cases(task).is_empty() || !run.absent_cases.is_empty() {
        return Err(Error::input(format!("run {} has no task `{task}` whose cases can all be listed", run.name)));
    }
    Ok(run.cases(task).iter().map(|case| CaseRef::new(task, &case.id)).collect())
}
