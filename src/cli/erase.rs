use super::Exit;
use super::context::Context;
use super::find::{draw_mentions, draw_unread};
use super::screen::{BOLD, DOUBT, Screen};
use crate::error::{Fault, Result};
use crate::words::{count, quoted, some_of};
use crate::workspace::{
    EraseExpiredOptions, EraseMatchingOptions, EraseOptions, Erased, ErasedMentions, Erasures, FindOptions, HoldOptions,
};
use std::path::PathBuf;

/// Remove a case, a run or a person's data for good; the ledger still verifies
///
/// Also reaches its labels, regrades and replays. Without --yes, only shows what would go.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required_unless_present_any = ["expired", "matching"])]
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
    /// As --scores, and also the names of the run and of its baselines
    #[arg(long, conflicts_with_all = ["case", "task"])]
    names: bool,
    /// Every record that mentions this text, in any run, with the rest of its case
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["run", "case", "task", "scores", "names", "expired"])]
    matching: Option<String>,
    /// With --matching: not inside a longer word
    #[arg(long, requires = "matching", conflicts_with_all = ["run", "expired"])]
    word: bool,
    /// With --matching: write a signed receipt, which holds the reason and not the text
    #[arg(long, value_name = "FILE", requires = "matching", conflicts_with_all = ["run", "expired"])]
    receipt: Option<PathBuf>,
    /// Every run past its policy's retention, with ids, scores and names
    #[arg(long, conflicts_with_all = ["run", "case", "task"])]
    expired: bool,
    /// Why; it is kept with the scores
    #[arg(long, value_name = "TEXT", required_unless_present = "expired")]
    reason: Option<String>,
    /// Do it
    #[arg(long)]
    yes: bool,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Self { run, case, task, scores, names, matching, word, receipt, reason, yes: confirmed, .. } = self;
        if let Some(text) = matching {
            return erase_matching(
                context,
                &text,
                &reason.unwrap_or_default(),
                &EraseMatchingOptions { find: FindOptions { whole_words: word }, receipt, confirmed },
            );
        }
        let result = match run {
            Some(run) => {
                let options = EraseOptions { case, task, scores, names, confirmed };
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

fn erase_matching(context: &Context, text: &str, reason: &str, options: &EraseMatchingOptions) -> Result<Exit> {
    let result = context.workspace.erase_matching(text, reason, options)?;
    context.print(&result, |screen, result| draw_matching(screen, result, options))?;
    Ok(if !result.erased && !result.runs.is_empty() {
        Some(Fault::Input)
    } else if !result.remaining.is_empty() {
        Some(Fault::Failed)
    } else if !result.unread.is_empty() {
        Some(Fault::Unestablished)
    } else {
        None
    })
}

fn draw_matching(screen: &mut Screen, result: &ErasedMentions, options: &EraseMatchingOptions) {
    let verb = if result.erased { "Erased" } else { "Would erase" };
    if result.matched == 0 {
        screen.line("No record that you can read mentions the text.");
    } else {
        let is = if result.erased { "was" } else { "is" };
        screen.line(format!("The text {is} in {}.", count(result.matched, "record")));
    }
    if !result.mentions.is_empty() {
        draw_mentions(screen, &result.mentions);
    }
    for run in &result.runs {
        draw_run(screen, run, verb);
    }
    if !result.lost_baselines.is_empty() {
        let lost =
            format!("{}, as format 1 has a baseline's words in its one record.", some_of(&result.lost_baselines));
        screen.item(DOUBT, "Baselines that go: ", lost);
    }
    if !result.remaining.is_empty() {
        let why = if result.held.is_empty() {
            "these cannot be erased: key holders' names, policies and, in format 1, a run's name and a baseline that \
            blocks or supersedes, until a new one takes its place"
                .into()
        } else {
            format!("a legal hold is on {}", some_of(&result.held))
        };
        screen.item(DOUBT, "It stays: ", format!("in {}, as {why}.", count(result.remaining.len(), "record")));
        draw_mentions(screen, &result.remaining);
    }
    draw_unread(screen, &result.unread);
    if !result.erased {
        if !result.runs.is_empty() {
            screen.item(BOLD, "Nothing was erased. ", "This cannot be undone; add --yes to do it.");
        }
        return;
    }
    screen.line(
        "The harness's own files, bundles and backups are not touched; `evl mirror` carries an erasure to a copy.",
    );
    match (&options.receipt, &result.receipt) {
        (Some(path), _) => {
            screen.line("With your public key, anyone can check the receipt:");
            screen.verbatim(format!("evl verify {} --trust KEY", quoted(&path.display().to_string())));
        }
        (None, Some(receipt)) => {
            screen.line("Its receipt, which `evl verify` checks once it is saved as a file:");
            for line in receipt.lines() {
                screen.verbatim(line);
            }
        }
        (None, None) => {}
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
    if !result.also_in.is_empty() {
        let runs = some_of(&result.also_in);
        screen.item(
            DOUBT,
            "Also in: ",
            format!("{runs}, under the same task and id; `evl find TEXT` searches by text."),
        );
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
    if !erased.locked_shared.is_empty() {
        let kept = "text that several of its cases share: whether any still does takes the key, so erase again with it";
        screen.item(DOUBT, "  kept  ", kept);
    }
    if !erased.kept_by_holds.is_empty() {
        let held = some_of(&erased.kept_by_holds);
        screen.item(
            DOUBT,
            "  kept  ",
            format!("what was said of it together with {held}, which is under a legal hold"),
        );
    }
    if erased.format_1 && !kinds.is_empty() {
        let kept = "its name, its id and the digests of its settings and cases, by which a guess at the text can be \
            confirmed: it was stored in format 1, which can never hide them";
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
