//! `erase`: what an erasure covers, and which runs are past their retention.

use super::{Session, Workspace};
use crate::error::{Error, Result};
use crate::evidence::{CaseRef, KeepText, Run};
use crate::ledger::Erased;
use crate::ledger::{Selection, StoredRun};
use schemars::JsonSchema;
use serde::Serialize;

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
}

impl Erasures {
    /// Whether any record was erased, or would be.
    pub fn covers_records(&self) -> bool {
        self.runs.iter().any(|run| !run.records.is_empty())
    }
}

impl Workspace {
    /// Removes the text of a run, a task or a case for good, with its labels, regrades and replays. The ledger still
    /// verifies. `reason` is kept, so it should name no one.
    pub fn erase(&self, run: &str, reason: &str, options: &EraseOptions) -> Result<Erasures> {
        let session = self.session();
        let selection = select(&session.resolve_stored(run)?, options)?;
        let runs = carry_out(&session, &[selection], reason, options.confirmed)?;
        Ok(Erasures { erased: options.confirmed, runs, held: Vec::new() })
    }

    /// Erases every run that is past its policy's retention and under no hold, with its ids and scores.
    pub fn erase_expired(&self, options: &EraseExpiredOptions) -> Result<Erasures> {
        let session = self.session();
        let ledger = session.ledger()?;
        let mut held = Vec::new();
        let mut selections = Vec::new();
        for run in ledger.expired(jiff::Timestamp::now().as_millisecond() as u64)? {
            if ledger.authority().is_held(Some(run.id)) {
                held.push(run.opening.name);
            } else {
                selections.push(Selection { run: run.id, cases: None, scores: true, profile: true });
            }
        }
        let reason = options.reason.as_deref().unwrap_or(EXPIRED_REASON);
        let mut runs = carry_out(&session, &selections, reason, options.confirmed)?;
        // A run stays expired after it was erased.
        runs.retain(|run| !run.records.is_empty());
        Ok(Erasures { erased: options.confirmed, runs, held })
    }
}

fn carry_out(session: &Session, selections: &[Selection], reason: &str, confirmed: bool) -> Result<Vec<Erased>> {
    let ledger = session.ledger()?;
    let mut runs = Vec::new();
    if confirmed {
        let mut writer = session.writer()?;
        for selection in selections {
            runs.extend(writer.erase(selection, reason)?);
        }
    } else {
        for selection in selections {
            runs.extend(ledger.plan_erasure(selection)?);
        }
    }
    Ok(runs)
}

fn select(stored: &StoredRun, options: &EraseOptions) -> Result<Selection> {
    let is_whole_run = options.task.is_none() && options.case.is_none();
    let run = match Run::read(stored, KeepText::Nothing) {
        // A run that cannot be read must still be erasable. Its digests go too, as they may be those of one case.
        Err(error) if is_whole_run && error.fault == crate::error::Fault::Failed => {
            return Ok(Selection { run: stored.id, cases: None, scores: options.scores, profile: true });
        }
        outcome => outcome?,
    };
    let cases = match (options.task.as_deref(), options.case.as_deref()) {
        (task, Some(case)) => Some(vec![one_case(stored, &run, task, case)?]),
        (Some(task), None) => Some(cases_of_task(&run, task)?),
        (None, None) => None,
    };
    // The run's digest of a task with one case is a digest of that case, so it goes too.
    let profile = match &cases {
        Some(cases) => cases.iter().any(|case| run.cases(&case.task).len() == 1),
        None => run.tasks.values().any(|cases| cases.len() == 1),
    };
    Ok(Selection { run: stored.id, cases, scores: options.scores, profile })
}

fn one_case(stored: &StoredRun, run: &Run, task: Option<&str>, id: &str) -> Result<CaseRef> {
    // Without a key the ids cannot be listed, but one that is given in full can still be found.
    if let Some(task) = task
        && stored.has_case(task, id)?
    {
        return Ok(CaseRef::new(task, id));
    }
    match run.find_case(task, id) {
        Ok((task, case)) => Ok(CaseRef::new(task, &case.id)),
        Err(_) if run.absent_header.is_some() => {
            let message = format!("run {} is locked, and no case `{id}` was found without a key", run.name);
            Err(Error::input(message).hint("give both --task and --case, exactly"))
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
