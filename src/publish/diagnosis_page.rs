//! A diagnosis as one page: the layers, an interval plot, and the differing cases side by side.

use super::document::{Block, Cell, cells, markup};
use super::page::{Card, Panel, bounded, link, page};
use crate::audit::{Change, Comparison, Diagnosis, Example, Side};
use crate::evidence::Layer;
use crate::words::{clip, count, interval, number, signed, some_of};
use maud::{Markup, html};
use rayon::prelude::*;
use similar::{ChangeTag, TextDiff};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

const SCORE_COLUMNS: [&str; 10] =
    ["Task", "Metric", "A", "B", "B − A", "95% interval", "", "Scored in A", "in B", "Paired"];
/// After this long, the differences of two outputs are marked more coarsely.
const DIFF_TIME_MAX: Duration = Duration::from_millis(20);

/// `standing` is what must be said first about a baseline.
pub fn diagnosis_page(diagnosis: &Diagnosis, standing: &[String]) -> String {
    let verdict = diagnosis.verdict.name();
    let changes = change_rows(diagnosis);
    let findings = finding_rows(diagnosis);
    let content = html! {
        h1 class=(verdict) { (verdict[..1].to_uppercase()) (verdict[1..]) }
        @for line in standing { p.inconclusive { (line) } }
        p { (diagnosis.summary) }
        p.faint { "A is " code { (diagnosis.a) } " and B is " code { (diagnosis.b) } "." }
        @if !diagnosis.incomparable.is_empty() {
            p.faint { "Not comparable: " (diagnosis.incomparable.join("; ")) "." }
        }
        h2 { "Layers" }
        div.layers {
            @for report in &diagnosis.layers {
                div class=(report.status.name()) { b { (report.layer) } (report.status.name()) }
            }
        }
        @if !changes.is_empty() { (markup(&[Block::Table(vec!["Field", "A", "B", "Where"], changes)])) }
        @if !diagnosis.unobservable.is_empty() {
            p.faint { "Neither run could observe " (diagnosis.unobservable.join(", ")) "." }
        }
        h2 { "Scores" }
        (scores_table(diagnosis))
        p.faint { "The dashed line is no difference; an interval that crosses it may be chance." }
        @if !findings.is_empty() {
            (markup(&[Block::Section("Findings"), Block::Table(vec!["Class", "What was seen", "Next"], findings)]))
        }
        @for note in &diagnosis.notes { p.faint { (note) } }
    };
    let cards: Vec<_> = diagnosis.examples.par_iter().map(card).collect();
    page(&format!("{verdict}: {} and {}", diagnosis.a, diagnosis.b), content, "Cases that differ", &cards)
}

fn change_rows(diagnosis: &Diagnosis) -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    for report in &diagnosis.layers {
        for change in &report.changes {
            rows.push(change_row(report.layer, change, None));
        }
        for change in &report.follow_on {
            rows.push(change_row(report.layer, change, Some("follows another change")));
        }
        for change in &report.circumstances {
            rows.push(change_row(report.layer, change, Some("a circumstance")));
        }
    }
    rows
}

fn change_row(layer: Layer, change: &Change, note: Option<&str>) -> Vec<Cell> {
    let mut scope = Vec::new();
    if let Some(cases) = change.cases {
        scope.push(count(cases, "case"));
    }
    if !change.tasks.is_empty() {
        scope.push(some_of(&change.tasks));
    }
    if let Some(note) = note {
        scope.push(note.into());
    }
    let scope = if scope.is_empty() { "all tasks".into() } else { scope.join("; ") };
    let field = format!("{layer}.{}", change.field);
    cells([field, clip(&change.a.to_string(), 400), clip(&change.b.to_string(), 400), scope])
}

fn finding_rows(diagnosis: &Diagnosis) -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    for (severity, findings) in [("", &diagnosis.findings), (" (a warning)", &diagnosis.suspicions)] {
        for finding in findings {
            rows.push(cells([&format!("{}{severity}", finding.class.name()), &finding.message, &finding.next]));
        }
    }
    rows
}

fn scores_table(diagnosis: &Diagnosis) -> Markup {
    let rows: Vec<_> = diagnosis.scores.iter().chain(&diagnosis.segments).collect();
    // Rows of one metric share a scale, which reaches to the farthest end of their intervals.
    let mut reaches = HashMap::<&str, f64>::new();
    for row in &rows {
        let reach = reaches.entry(&row.metric).or_insert(1e-9);
        if let Some([low, high]) = row.interval {
            *reach = reach.max(low.abs()).max(high.abs());
        }
    }
    let with_cases: HashSet<_> = diagnosis.examples.iter().map(|example| &example.task).collect();
    html! {
        div.scroll { table {
            thead { tr { @for name in SCORE_COLUMNS { th { (name) } } } }
            tbody { @for row in &rows { (score_row(row, reaches[&*row.metric], with_cases.contains(&row.task))) } }
        } }
    }
}

fn score_row(row: &Comparison, reach: f64, has_cases: bool) -> Markup {
    let name = match &row.segment {
        Some(segment) => format!("{} {segment}", row.task),
        None => row.task.clone(),
    };
    html! { tr {
        td { @if has_cases { a href=(link(&row.task, "")) { (name) } } @else { (name) } }
        td { (row.metric) }
        td { (number(row.a)) }
        td { (number(row.b)) }
        td { (signed(row.difference)) }
        td { (interval(row.interval, signed)) }
        td { (plot(row, reach)) }
        @for cases in &row.coverage {
            td {
                @if let Some(cases) = cases {
                    (cases.scored)
                    @if let Some(planned) = cases.planned { " of " (planned) }
                }
            }
        }
        td { (row.paired.as_ref().map_or("none".into(), |paired| paired.cases.to_string())) }
    } }
}

/// The difference and its interval, on a line from `-reach` to `reach`.
fn plot(row: &Comparison, reach: f64) -> Markup {
    let (Some(difference), Some([low, high])) = (row.difference, row.interval) else { return html! {} };
    let x = |value: f64| format!("{:.1}", 120.0 + 112.0 * (value / reach).clamp(-1.0, 1.0));
    let is_gain = (difference > 0.0) != row.lower_is_better;
    let class = if !row.is_beyond_chance() {
        ""
    } else if is_gain {
        "gain"
    } else {
        "loss"
    };
    html! {
        svg viewBox="0 0 240 22" aria-hidden="true" class=(class) {
            line.zero x1="120" x2="120" y1="0" y2="22" {}
            line x1=(x(low)) x2=(x(high)) y1="11" y2="11" {}
            circle cx=(x(difference)) cy="11" r="3" {}
        }
    }
}

fn card(example: &Example) -> Card {
    let Example { a, b, .. } = example;
    let text_a = bounded(a.output.as_deref().unwrap_or_default());
    let text_b = bounded(b.output.as_deref().unwrap_or_default());
    let mut panel_a = Panel::of(caption("A", a), "");
    let mut panel_b = Panel::of(caption("B", b), "");
    // An output that cannot be read is unknown, so nothing is marked as differing from it.
    let are_known = a.output.is_some() && b.output.is_some();
    let diff = TextDiff::configure().timeout(DIFF_TIME_MAX).diff_words(&text_a, &text_b);
    for change in diff.iter_all_changes() {
        match change.tag() {
            ChangeTag::Delete => panel_a.push(change.value(), are_known),
            ChangeTag::Insert => panel_b.push(change.value(), are_known),
            ChangeTag::Equal => {
                panel_a.push(change.value(), false);
                panel_b.push(change.value(), false);
            }
        }
    }
    Card {
        run: None,
        group: example.task.clone(),
        id: example.case.clone(),
        tags: tags(a, b),
        question: bounded(&example.input),
        panels: vec![panel_a, panel_b],
    }
}

fn caption(name: &str, side: &Side) -> String {
    let mut caption = name.to_owned();
    let score = side.score.map(|score| ((score * 1e3).round() / 1e3).to_string());
    let facts = [("score", &score), ("target", &side.target), ("read as", &side.extracted), ("error", &side.error)];
    for (label, fact) in facts {
        if let Some(fact) = fact {
            caption += &format!(" · {label} {}", clip(fact, 60));
        }
    }
    if side.output.is_none() {
        caption += " · output not available";
    }
    caption
}

fn tags(a: &Side, b: &Side) -> Vec<String> {
    let mut tags = Vec::new();
    match (a.score, b.score) {
        (Some(a), Some(b)) if b < a => tags.push("score fell".into()),
        (Some(a), Some(b)) if b > a => tags.push("score rose".into()),
        (a, b) if a == b => tags.push("same score".into()),
        _ => {}
    }
    if a.truncated || b.truncated {
        tags.push("cut off".into());
    }
    if a.error.is_some() || b.error.is_some() {
        tags.push("error".into());
    }
    tags
}
