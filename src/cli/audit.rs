use super::Exit;
use super::context::Context;
use super::log::milliseconds;
use super::screen::{DIM, Screen};
use super::verify::{ROWS_MAX, draw_rest};
use crate::error::Result;
use crate::verify::{AuditPack, PackedRecord, PackedResults, Period};
use crate::words::{number, quoted, some_of, time};
use crate::workspace::Audited;
use std::path::{Path, PathBuf};

/// Write a signed page on what happened in a period
///
/// It lists runs, gate decisions, baselines, releases, erasures, holds, key changes and overdue runs, and no prompt,
/// output or case. A browser opens it, and `evl verify` checks it without the ledger.
#[derive(clap::Args)]
pub struct Arguments {
    /// From this date or time on, in UTC unless it says otherwise
    #[arg(long, value_name = "DATE", value_parser = milliseconds)]
    since: u64,
    /// Before this date or time
    #[arg(long, value_name = "DATE", value_parser = milliseconds)]
    until: Option<u64>,
    /// An HTML page, or a zip that holds it if the name ends in .zip
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let audited = context.workspace.audit(Period { since: self.since, until: self.until }, &self.output)?;
        context.print(&audited, |screen, audited| draw(screen, audited, &self.output))
    }
}

fn draw(screen: &mut Screen, audited: &Audited, path: &Path) {
    let path = path.display().to_string();
    screen.line(format!("Wrote {path}, an audit pack {}.", audited.pack.describe_period()));
    for (heading, rows) in audited.pack.counts() {
        screen.item(DIM, &format!("  {heading:<25}"), rows.to_string());
    }
    screen.line("Give your public key by another way than the pack. With it, anyone can run:");
    screen.verbatim(format!("evl verify {} --trust {}", quoted(&path), quoted(&audited.pack.signer)));
}

/// What a pack's signed statement lists.
pub fn draw_pack(screen: &mut Screen, pack: &AuditPack) {
    screen.heading("What the pack lists");
    screen.field("period", pack.describe_period());
    screen.field("made", time(pack.made));
    let mut sections = pack.sections();
    sections.push(("Holds in force", pack.holds.iter().collect()));
    let empty: Vec<_> = pack.counts().into_iter().filter(|(_, rows)| *rows == 0).map(|(heading, _)| heading).collect();
    if !empty.is_empty() {
        screen.field("none of", empty.join(", ").to_lowercase());
    }
    if !pack.runs.is_empty() {
        screen.heading("Runs");
    }
    for run in pack.runs.iter().take(ROWS_MAX) {
        let results = run.results.describe(describe_results);
        draw_record(screen, &run.opening, &format!("; {}; {}; {results}", run.policy, run.describe_state()));
    }
    draw_rest(screen, pack.runs.len());
    for (heading, records) in sections.iter().filter(|(_, records)| !records.is_empty()) {
        screen.heading(heading);
        for record in records.iter().take(ROWS_MAX) {
            let reason = record.reason.as_ref().map(|reason| format!("; reason: {}", reason.describe(String::clone)));
            draw_record(screen, record, &reason.unwrap_or_default());
        }
        draw_rest(screen, records.len());
    }
}

fn describe_results(results: &PackedResults) -> String {
    let mut words = format!("model {}", results.describe_models());
    if !results.scores.is_empty() {
        let scores =
            results.scores.iter().map(|own| format!("{} {} ({})", own.task, number(own.score), own.denominator()));
        words += &format!("; {}", some_of(scores));
    }
    words
}

fn draw_record(screen: &mut Screen, record: &PackedRecord, ending: &str) {
    let mut about = record.describe_about();
    if !about.is_empty() {
        about += ": ";
    }
    let date: String = time(record.time).chars().take(10).collect();
    screen.field(&date, format!("{about}{}, by {}{ending}", record.describe_outcome(), record.author));
}
