use super::Exit;
use super::context::Context;
use super::screen::{BOLD, DOUBT, Screen};
use crate::error::{Fault, Result};
use crate::words::{count, some_of};
use crate::workspace::{EraseExpiredOptions, EraseOptions, Erased, Erasures, HoldOptions};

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

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Self { run, case, task, scores, reason, yes: confirmed, .. } = self;
        let result = match run {
            Some(run) => {
                let options = EraseOptions { case, task, scores, confirmed };
                context.workspace.erase(&run, &reason.unwrap_or_default(), &options)?
            }
            None => context.workspace.erase_expired(&EraseExpiredOptions { reason, confirmed })?,
        };
        context.print(&result, draw)?;
        if !result.erased && result.covers_records() {
            return Ok(Some(Fault::Input));
        }
        if !result.held.is_empty() {
            return Ok(Some(Fault::Failed));
        }
        Ok(None)
    }
}

fn draw(screen: &mut Screen, result: &Erasures) {
    let verb = if result.erased { "Erased" } else { "Would erase" };
    for run in &result.runs {
        draw_run(screen, run, verb);
    }
    for run in &result.held {
        screen.item(DOUBT, "Held: ", format!("{run} has expired, but is under a legal hold."));
    }
    if result.covers_records() && result.erased {
        screen.line(
            "The harness's own files, other runs of the same cases, bundles and backups are not touched; \
            `evl mirror` carries an erasure to a copy.",
        );
    } else if result.covers_records() {
        screen.item(BOLD, "Nothing was erased. ", "This cannot be undone; add --yes to do it.");
    } else if result.runs.is_empty() && result.held.is_empty() {
        screen.line("Nothing is past its retention period.");
    }
}

fn draw_run(screen: &mut Screen, erased: &Erased, verb: &str) {
    let kinds: Vec<_> = erased.records.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    if kinds.is_empty() {
        screen.line(format!("Nothing of that is left in {}.", erased.run));
    } else {
        screen.line(format!("{verb} from {}: {} ({} bytes).", erased.run, kinds.join(", "), erased.bytes));
    }
    if !erased.untied_calls.is_empty() {
        let calls = count(erased.untied_calls.len(), "recorded call");
        let records = some_of(erased.untied_calls.iter().map(u64::to_string));
        let kept = format!(
            "{calls} tied to no case, which may hold the same text: records {records}; \
            erasing the whole run removes them"
        );
        screen.item(DOUBT, "  kept  ", kept);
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
        let options = HoldOptions { run: self.run, lift: self.lift };
        let change = context.workspace.hold(&self.reason, &options)?;
        let verb = if self.lift { "Lifted" } else { "Placed" };
        let mut sentence = format!("{verb} the hold on {}", options.run.as_deref().unwrap_or("the whole ledger"));
        if !change.still_held.is_empty() {
            sentence += &format!("; still held: {}", some_of(&change.still_held));
        }
        context.print_done(change.record, sentence)
    }
}
