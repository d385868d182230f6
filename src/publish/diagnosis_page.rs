//! A diagnosis as one page: the layers, an interval plot, and the differing cases side by side.

use super::document::{Block, markup};
use super::page::{Card, Panel, bounded, link, page};
use crate::audit::{Comparison, Diagnosis, Example, Side};
use crate::words::{interval, number, signed};
use maud::{Markup, html};
use rayon::prelude::*;
use similar::{ChangeTag, TextDiff};
use std::collections::{HashMap, HashSet};

/// `standing` is what must be said first about a baseline.
pub fn diagnosis_page(diagnosis: &Diagnosis, standing: &[String]) -> String {
    let verdict = diagnosis.verdict.name();
    let changes = diagnosis.layers.iter().flat_map(|report| {
        let kinds = [
            (&report.changes, ""),
            (&report.follow_on, "follows another change"),
            (&report.circumstances, "a circumstance"),
        ];
        kinds.into_iter().flat_map(move |(changes, note)| {
            changes.iter().map(move |change| {
                let scope = [
                    change.cases.map(|cases| crate::words::count(cases, "case")).unwrap_or_default(),
                    crate::words::some_of(&change.tasks),
                    note.into(),
                ];
                let scope = scope.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
                let shown = |value: &crate::evidence::Setting| crate::words::clip(&value.to_string(), 400);
                [
                    format!("{}.{}", report.layer, change.field),
                    shown(&change.a),
                    shown(&change.b),
                    if scope.is_empty() { "all tasks".into() } else { scope },
                ]
                .map(Into::into)
                .into()
            })
        })
    });
    let changes: Vec<_> = changes.collect();
    let findings = diagnosis
        .findings
        .iter()
        .map(|finding| ("", finding))
        .chain(diagnosis.suspicions.iter().map(|finding| ("possibly ", finding)));
    let findings: Vec<_> = findings
        .map(|(doubt, finding)| {
            [format!("{doubt}{}", finding.class.name()), finding.message.clone(), finding.next.clone()]
                .map(Into::into)
                .into()
        })
        .collect();
    let rows: Vec<_> = diagnosis.scores.iter().chain(&diagnosis.segments).collect();
    // Rows of one metric share a scale.
    let mut reaches = HashMap::<&str, f64>::new();
    for row in &rows {
        let reach = reaches.entry(&row.metric).or_insert(1e-9);
        *reach = row.interval.into_iter().flatten().fold(*reach, |reach, end| reach.max(end.abs()));
    }
    let with_cases: HashSet<_> = diagnosis.examples.iter().map(|example| &example.task).collect();
    let content = html! {
        h1 class=(verdict) { (verdict[..1].to_uppercase()) (verdict[1..]) }
        @for line in standing { p.inconclusive { (line) } }
        p { (diagnosis.summary) }
        p.faint { "A is " code { (diagnosis.a) } " and B is " code { (diagnosis.b) } "." }
        @if !diagnosis.incomparable.is_empty() { p.faint { "Not comparable: " (diagnosis.incomparable.join("; ")) "." } }
        h2 { "Layers" }
        div.layers { @for report in &diagnosis.layers { div class=(report.status.name()) { b { (report.layer) } (report.status.name()) } } }
        @if !changes.is_empty() { (markup(&[Block::Table(vec!["Field", "A", "B", "Where"], changes)])) }
        @if !diagnosis.unobservable.is_empty() { p.faint { "Neither run could observe " (diagnosis.unobservable.join(", ")) "." } }
        h2 { "Scores" }
        div.scroll { table {
            thead { tr { @for name in ["Task", "Metric", "A", "B", "B − A", "95% interval", "", "Scored in A", "in B", "Paired"] { th { (name) } } } }
            tbody { @for row in &rows { (score_row(row, reaches[&*row.metric], with_cases.contains(&row.task))) } }
        } }
        p.faint { "The dashed line is no difference; an interval that crosses it may be chance." }
        @if !findings.is_empty() { (markup(&[Block::Section("Findings"), Block::Table(vec!["Class", "What was seen", "Next"], findings)])) }
        @for note in &diagnosis.notes { p.faint { (note) } }
    };
    page(
        &format!("{verdict}: {} and {}", diagnosis.a, diagnosis.b),
        content,
        "Cases that differ",
        &diagnosis.examples.par_iter().map(card).collect::<Vec<_>>(),
    )
}

fn score_row(row: &Comparison, reach: f64, has_cases: bool) -> Markup {
    let x = |value: f64| format!("{:.1}", 120.0 + 112.0 * (value / reach).clamp(-1.0, 1.0));
    let is_gain = row.difference.is_some_and(|difference| (difference > 0.0) != row.lower_is_better);
    let name = [Some(&row.task), row.segment.as_ref()].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ");
    html! { tr {
        td { @if has_cases { a href=(link(&row.task, "")) { (name) } } @else { (name) } }
        td { (row.metric) } td { (number(row.a)) } td { (number(row.b)) } td { (signed(row.difference)) } td { (interval(row.interval, signed)) }
        td { @if let Some((difference, [low, high])) = row.difference.zip(row.interval) {
            svg viewBox="0 0 240 22" aria-hidden="true" class=(if !row.is_beyond_chance() { "" } else if is_gain { "gain" } else { "loss" }) {
                line.zero x1="120" x2="120" y1="0" y2="22" {}
                line x1=(x(low)) x2=(x(high)) y1="11" y2="11" {}
                circle cx=(x(difference)) cy="11" r="3" {}
            }
        } }
        @for cases in &row.coverage {
            td { @if let Some(cases) = cases { (cases.scored) @if let Some(planned) = cases.planned { " of " (planned) } } }
        }
        td { (row.paired.as_ref().map_or("none".into(), |paired| paired.cases.to_string())) }
    } }
}

fn card(example: &Example) -> Card {
    let (a, b) = (&example.a, &example.b);
    let texts = [a, b].map(|side| bounded(side.output.as_deref().unwrap_or_default()));
    let mut pieces = [vec![String::new()], vec![String::new()]];
    // An output that cannot be read is unknown, so nothing is marked as differing from it.
    let are_known = a.output.is_some() && b.output.is_some();
    let diff = TextDiff::configure().timeout(std::time::Duration::from_millis(20)).diff_words(&texts[0], &texts[1]);
    for change in diff.iter_all_changes() {
        for (own, _) in pieces
            .iter_mut()
            .zip([ChangeTag::Insert, ChangeTag::Delete])
            .filter(|(_, foreign)| change.tag() != *foreign)
        {
            let is_marked = are_known && change.tag() != ChangeTag::Equal;
            own.extend((is_marked != (own.len() % 2 == 0)).then(String::new));
            own.last_mut().into_iter().for_each(|last| last.push_str(change.value()));
        }
    }
    let caption = |name: &str, side: &Side| {
        let facts = [
            ("score", side.score.map(|score| ((score * 1e3).round() / 1e3).to_string())),
            ("target", side.target.clone()),
            ("read as", side.extracted.clone()),
            ("error", side.error.clone()),
            ("output", side.output.is_none().then(|| "not available".into())),
        ];
        facts
            .into_iter()
            .filter_map(|(label, fact)| Some(format!(" · {label} {}", crate::words::clip(&fact?, 60))))
            .fold(name.to_owned(), |caption, fact| caption + &fact)
    };
    let tags = [
        (a.score.zip(b.score).is_some_and(|(a, b)| b < a), "score fell"),
        (a.score.zip(b.score).is_some_and(|(a, b)| b > a), "score rose"),
        (a.score == b.score, "same score"),
        (a.truncated || b.truncated, "cut off"),
        (a.error.is_some() || b.error.is_some(), "error"),
    ];
    Card {
        run: None,
        group: example.task.clone(),
        id: example.case.clone(),
        tags: tags.into_iter().filter(|(applies, _)| *applies).map(|(_, tag)| tag.into()).collect(),
        question: bounded(&example.input),
        panels: [("A", a), ("B", b)]
            .into_iter()
            .zip(pieces)
            .map(|((name, side), pieces)| Panel { caption: caption(name, side), pieces })
            .collect(),
    }
}
