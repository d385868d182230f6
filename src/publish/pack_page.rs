//! The page of an audit pack. It is drawn from the signed statement alone, so that a verifier can draw it again.

use super::document::{Block, Cell, cells, markup};
use super::page::page;
use crate::proof::Checkpoint;
use crate::verify::{AuditPack, Disclosed, PackedRecord, PackedRun};
use crate::words::{count, number, plain, time};
use maud::html;

pub fn pack_page(pack: &AuditPack) -> String {
    let counts = pack.counts().into_iter().map(|(heading, rows)| cells([heading.to_string(), rows.to_string()]));
    let mut blocks = vec![Block::Table(vec!["In this pack", "Count"], counts.collect())];
    blocks.extend(overdue(pack));
    blocks.push(Block::Section("Holds in force"));
    blocks.push(record_table(pack.holds.iter().collect()));
    blocks.extend(runs(&pack.runs));
    for (heading, records) in pack.sections() {
        blocks.push(Block::Section(heading));
        blocks.push(record_table(records));
    }
    blocks.extend(limits());
    let content = html! {
        h1 { "Audit pack" }
        p { "What happened in a ledger of evaluations " (pack.describe_period()) "." }
        p.faint { (provenance(pack)) }
        p {
            "A browser checks no signature. Get the signer's public key from them, and run "
            code { "evl verify FILE --trust KEY" } " on this file."
        }
        (markup(&blocks))
    };
    page(&format!("Audit pack {}", pack.describe_period()), content, "", &[])
}

fn provenance(pack: &AuditPack) -> String {
    let mut words = format!("Made at {} and signed by {}", time(pack.made), pack.signer);
    if let Ok(checkpoint) = Checkpoint::parse(pack.checkpoint.as_bytes()) {
        words += &format!(", from the {} of {}", count(checkpoint.size, "record"), checkpoint.origin);
    }
    plain(&words) + ". Holds in force, overdue runs and the states of runs are as they were then. Times are in UTC."
}

/// Direction marks in someone's text could otherwise reorder what stands beside it.
fn row<const N: usize>(texts: [String; N]) -> Vec<Cell> {
    cells(texts.iter().map(|text| plain(text)))
}

fn table(header: Vec<&'static str>, rows: Vec<Vec<Cell>>) -> Block {
    if rows.is_empty() { Block::Paragraph("None.".into()) } else { Block::Table(header, rows) }
}

/// A time that can wrap between its date and its hour.
fn when(milliseconds: u64) -> String {
    time(milliseconds).replace('T', " ").replace('Z', "")
}

fn overdue(pack: &AuditPack) -> [Block; 2] {
    let mut rows = Vec::new();
    for run in &pack.overdue {
        let due = run.retention.due.clone().unwrap_or_default();
        rows.push(row([run.name.clone(), run.id.short(), due, run.retention.marks().join(", ")]));
    }
    [Block::Section("Overdue runs"), table(vec!["Run", "Id", "Due for erasure", "State"], rows)]
}

fn runs(runs: &[PackedRun]) -> Vec<Block> {
    let mut run_rows = Vec::new();
    let mut score_rows = Vec::new();
    for run in runs {
        let opening = &run.opening;
        let name = opening.describe_about();
        run_rows.push(row([
            opening.index.to_string(),
            when(opening.time),
            opening.author.clone(),
            name.clone(),
            opening.outcome.to_string(),
            run.policy.clone(),
            run.describe_state(),
            run.results.describe(|results| results.describe_models()),
        ]));
        let Disclosed::Given(results) = &run.results else { continue };
        for score in &results.scores {
            let value = number(score.score);
            score_rows.push(row([name.clone(), score.task.clone(), score.metric.clone(), value, score.denominator()]));
        }
    }
    let header = vec!["Record", "When", "By", "Run", "How", "Policy", "State", "Model"];
    let mut blocks = vec![Block::Section("Runs"), table(header, run_rows)];
    if !score_rows.is_empty() {
        blocks.push(Block::Heading("Headline scores".into()));
        blocks.push(table(vec!["Run", "Task", "Metric", "Score", "Scored"], score_rows));
    }
    blocks
}

/// A column that no record has anything for is left out.
fn record_table(records: Vec<&PackedRecord>) -> Block {
    let has_runs = records.iter().any(|record| !record.describe_about().is_empty());
    let has_reasons = records.iter().any(|record| record.reason.is_some());
    let mut header = vec!["Record", "When", "By"];
    if has_runs {
        header.push("Run");
    }
    header.push("Outcome");
    if has_reasons {
        header.push("Reason");
    }
    let mut rows = Vec::new();
    for record in records {
        let mut cells = row([record.index.to_string(), when(record.time), record.author.clone()]);
        if has_runs {
            cells.extend(row([record.describe_about()]));
        }
        cells.extend(row([record.describe_outcome()]));
        if has_reasons {
            cells.extend(row([record
                .reason
                .as_ref()
                .map(|reason| reason.describe(String::clone))
                .unwrap_or_default()]));
        }
        rows.push(cells);
    }
    table(header, rows)
}

fn limits() -> [Block; 2] {
    let limits = [
        "Proved by the signed records in this file: every key change, hold and erasure of the period, the holds in \
        force, and each release that is listed; and the author and date of each run, gate decision and baseline that \
        is named.",
        "The signer's word: names, policies, states, models, scores, what gates decided, what baselines say, reasons, \
        which runs are overdue, and that no run, gate decision, baseline or release was left out.",
        "Each date is by its author's own clock.",
        "The pack holds no prompt, output, note or case. A run whose policy does not publish scores goes by its id, \
        without its model, scores or reasons.",
    ];
    [Block::Section("What this pack shows"), Block::List(limits.map(String::from).to_vec())]
}
