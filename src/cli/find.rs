use super::Exit;
use super::context::Context;
use super::screen::{BOLD, DOUBT, Screen};
use crate::error::{Fault, Result};
use crate::words::{count, some_of};
use crate::workspace::{FindOptions, Mention, Mentions, UnreadRun};
use indexmap::IndexMap;
use std::collections::BTreeSet;

const ROWS_MAX: usize = 200;

/// Find every record that mentions some text, in any run
///
/// Letter case, white space and escaping make no difference. Exits 3 if some records are locked to you.
#[derive(clap::Args)]
pub struct Arguments {
    text: String,
    /// Not inside a longer word, so that Ann is not found in Joanna
    #[arg(long)]
    word: bool,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let mentions = context.workspace.find(&self.text, FindOptions { whole_words: self.word })?;
        context.print(&mentions, draw)?;
        Ok(if mentions.unread.is_empty() { None } else { Some(Fault::Unestablished) })
    }
}

fn draw(screen: &mut Screen, mentions: &Mentions) {
    let runs: BTreeSet<_> = mentions.matches.iter().filter_map(|found| found.run_id).collect();
    let which = if mentions.unread.is_empty() { "record" } else { "readable record" };
    if mentions.matches.is_empty() {
        screen.line(format!("No {which} mentions it, of {} in the ledger.", mentions.searched));
    } else {
        let of_runs = if runs.is_empty() { String::new() } else { format!(", in {}", count(runs.len(), "run")) };
        screen.line(format!("It is in {}{of_runs}.", count(mentions.matches.len(), which)));
        draw_mentions(screen, &mentions.matches);
    }
    draw_unread(screen, &mentions.unread);
    if let Some(first) = mentions.matches.first() {
        let read = format!(
            "`evl show --record {}` shows one; `evl erase --matching TEXT --reason WHY` previews their erasure.",
            first.record
        );
        screen.item(BOLD, "Next: ", read);
    }
}

/// A row for each case.
pub fn draw_mentions(screen: &mut Screen, mentions: &[Mention]) {
    let mut places = IndexMap::<_, Vec<&Mention>>::new();
    let mut left_out = 0;
    for found in mentions {
        let place = (found.run_id, &found.task, &found.case);
        if places.len() < ROWS_MAX || places.contains_key(&place) {
            places.entry(place).or_default().push(found);
        } else {
            left_out += 1;
        }
    }
    let mut table = vec![["run", "case", "records", "as in"].map(String::from).to_vec()];
    for found in places.values() {
        let Mention { run, task, case, excerpt, .. } = found[0];
        let case = task.as_ref().zip(case.as_ref()).map_or("-".into(), |(task, case)| format!("{task}/{case}"));
        let records = some_of(found.iter().map(|own| format!("{} {}", own.kind, own.record)));
        table.push(vec![run.as_deref().unwrap_or("-").into(), case, records, excerpt.clone()]);
    }
    screen.table(&table);
    if left_out > 0 {
        screen.line(format!("And {} more; --json lists them all.", count(left_out, "record")));
    }
}

pub fn draw_unread(screen: &mut Screen, unread: &[UnreadRun]) {
    if unread.is_empty() {
        return;
    }
    let records = count(unread.iter().map(|run| run.records).sum::<u64>(), "record");
    let runs = some_of(unread.iter().map(|run| run.run.as_deref().unwrap_or("the ledger itself")));
    screen.item(
        DOUBT,
        "Not searched: ",
        format!("{records} of {runs}, encrypted and locked to you. Set EVL_AGE_IDENTITY to a recipient's key."),
    );
}
