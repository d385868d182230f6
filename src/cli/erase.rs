use super::Exit;
use super::context::Context;
use super::screen::{BOLD, DOUBT, Screen};
use crate::error::{Error, Fault, Result};
use crate::evidence::{CaseRef, Run};
use crate::ledger::{Erased, Selection};
use crate::words::{count, some_of};
use schemars::JsonSchema;
use serde::Serialize;

/// Remove a case's or a run's text for good; the ledger still verifies
///
/// Also reaches its labels, regrades and replays. Without --yes, only shows what would go.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required_unless_present = "expired")]
    run: Option<String>,
    /// Only this case
    #[arg(long, value_name = "ID")]
    case: Option<String>,
    /// The case's task or, without --case, all of a task's cases
    #[arg(long)]
    task: Option<String>,
    /// Also remove the ids and scores of the cases; headline scores stand
    #[arg(long)]
    scores: bool,
    /// Every run past its policy's retention, with ids and scores
    #[arg(long, conflicts_with_all = ["run", "case", "task"])]
    expired: bool,
    /// Why; it is kept, so name no one in it
    #[arg(long, value_name = "TEXT", required_unless_present = "expired")]
    reason: Option<String>,
    /// Do it
    #[arg(long)]
    yes: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Erasures {
    /// False when this is only what would be erased.
    erased: bool,
    runs: Vec<Erased>,
    /// Expired runs that a legal hold keeps.
    held: Vec<String>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let chosen = self.run.as_deref().map(|run| self.select(context, run)).transpose()?;
        let ledger = context.session().ledger()?;
        let mut result = Erasures { erased: self.yes, runs: Vec::new(), held: Vec::new() };
        let selections = match chosen {
            Some(selection) => vec![selection],
            None => {
                let expired = ledger.expired(jiff::Timestamp::now().as_millisecond() as u64)?;
                let (held, free): (Vec<_>, Vec<_>) =
                    expired.into_iter().partition(|run| ledger.authority().is_held(Some(run.id)));
                result.held = held.into_iter().map(|run| run.opening.name).collect();
                free.iter().map(|run| Selection { run: run.id, cases: None, scores: true, profile: true }).collect()
            }
        };
        let mut writer = self.yes.then(|| context.session().writer()).transpose()?;
        for selection in &selections {
            let plans = match &mut writer {
                Some(writer) => {
                    writer.erase(selection, self.reason.as_deref().unwrap_or("the retention period ended"))?
                }
                None => ledger.plan_erasure(selection)?,
            };
            result.runs.extend(plans.into_iter().filter(|plan| !self.expired || !plan.records.is_empty()));
        }
        context.print(&result, draw)?;
        let is_waiting = !self.yes && result.runs.iter().any(|plan| !plan.records.is_empty());
        Ok(is_waiting.then_some(Fault::Input).or((!result.held.is_empty()).then_some(Fault::Failed)))
    }

    fn select(&self, context: &Context, argument: &str) -> Result<Selection> {
        let stored = context.session().resolve_stored(argument)?;
        let mut selection = Selection { run: stored.id, cases: None, scores: self.scores, profile: false };
        let run = Run::read(&stored, crate::evidence::KeepText::Nothing)?;
        let cases: Vec<_> = match (&self.task, &self.case) {
            (None, None) => {
                return Ok(Selection { profile: run.tasks.values().any(|cases| cases.len() == 1), ..selection });
            }
            // Without a key the ids cannot be listed, but one that is given in full can still be found.
            (Some(task), Some(case)) if stored.has_case(task, case)? => vec![(task.as_str(), case.as_str())],
            (task, Some(case)) => {
                vec![run.find_case(task.as_deref(), case).map(|(task, case)| (task, case.id.as_str())).map_err(
                    |error| {
                        match run.absent_header {
                            Some(_) => Error::input(format!(
                                "run {} is locked, and no case `{case}` was found without a key",
                                run.name
                            ))
                            .hint("give both --task and --case, exactly"),
                            None => error,
                        }
                    },
                )?]
            }
            (Some(task), None) if run.cases(task).is_empty() || !run.absent_cases.is_empty() => {
                return Err(Error::input(format!(
                    "run {} has no task `{task}` whose cases can all be listed",
                    run.name
                )));
            }
            (Some(task), None) => run.cases(task).iter().map(|case| (task.as_str(), case.id.as_str())).collect(),
        };
        selection.profile = cases.iter().any(|(task, _)| run.cases(task).len() == 1);
        selection.cases =
            Some(cases.into_iter().map(|(task, case)| CaseRef { task: task.into(), case: case.into() }).collect());
        Ok(selection)
    }
}

fn draw(screen: &mut Screen, result: &Erasures) {
    for plan in &result.runs {
        let kinds: Vec<_> = plan.records.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        match kinds.is_empty() {
            true => screen.line(format!("Nothing of that is left in {}.", plan.run)),
            false => screen.line(format!(
                "{} from {}: {} ({} bytes).",
                if result.erased { "Erased" } else { "Would erase" },
                plan.run,
                kinds.join(", "),
                plan.bytes
            )),
        }
        if !plan.untied_calls.is_empty() {
            let records = some_of(plan.untied_calls.iter().map(u64::to_string));
            screen.item(DOUBT, "  kept  ", format!("{} tied to no case, which may hold the same text: records {records}; erasing the whole run removes them", count(plan.untied_calls.len(), "recorded call")));
        }
    }
    result
        .held
        .iter()
        .for_each(|run| screen.item(DOUBT, "Held: ", format!("{run} has expired, but is under a legal hold.")));
    match result.runs.iter().any(|plan| !plan.records.is_empty()) {
        true if result.erased => screen.line("The harness's own files, other runs of the same cases, bundles and backups are not touched; `evl mirror` carries an erasure to a copy."),
        true => screen.item(BOLD, "Nothing was erased. ", "This cannot be undone; add --yes to do it."),
        false if result.runs.is_empty() => screen.line("Nothing is past its retention period."),
        false => {}
    }
}

/// Put a legal hold on a run or the whole ledger, or lift it
#[derive(clap::Args)]
pub struct Hold {
    /// [default: the whole ledger]
    run: Option<String>,
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[arg(long)]
    lift: bool,
}

impl Hold {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let run = self.run.as_deref().map(|run| context.session().resolve_stored(run)).transpose()?.map(|run| run.id);
        let mut writer = context.session().writer()?;
        let record = writer.hold(run, !self.lift, &self.reason)?;
        let ledger = writer.ledger();
        let standing = ledger.holds()?.into_iter().filter(|held| self.lift && (run.is_none() || held.is_none()));
        let standing = some_of(standing.map(|held| ledger.name_of_held(held)).collect::<Result<Vec<_>>>()?);
        context.print_done(
            record,
            format!(
                "{} the hold on {}{}",
                if self.lift { "Lifted" } else { "Placed" },
                self.run.as_deref().unwrap_or("the whole ledger"),
                if standing.is_empty() { standing } else { format!("; still held: {standing}") }
            ),
        )
    }
}
