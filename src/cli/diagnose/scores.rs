//! The scores of a diagnosis as text.

use super::text::at_most;
use crate::audit::Diagnosis;
use crate::cli::check::{denominator, header};
use crate::cli::screen::{DIM, Screen};
use crate::words::{count, interval, number, signed, some_of};
use crate::workspace::{Comparison, Coverage};

/// How many scores are shown without `--all`.
const ROWS_MAX: usize = 6;

pub fn draw(screen: &mut Screen, diagnosis: &Diagnosis, all: bool) {
    let mut rows: Vec<_> = diagnosis.scores.iter().collect();
    if !all {
        keep_most_telling(&mut rows);
    }
    let hidden = diagnosis.scores.len() - rows.len();
    let segments = if all { &diagnosis.segments[..] } else { &[] };
    rows.extend(segments);
    let Some(first) = rows.first() else { return };
    let is_one_metric = rows.iter().all(|row| row.metric == first.metric);
    screen.heading(if is_one_metric { format!("Scores ({})", first.metric) } else { "Scores".into() });
    let mut table = vec![header(&["task", "A", "B", "B-A", "95% interval", "cases"])];
    table.extend(rows.iter().map(|row| cells(row, is_one_metric)));
    screen.table(&table);
    if hidden > 0 {
        screen.item(DIM, "  ", format!("and {hidden} more; --all shows them"));
    }
    let of_tasks = rows.iter().filter(|row| row.is_main && !row.is_suite).take(at_most(3, all));
    for sentence in of_tasks.filter_map(|row| unpaired(row)) {
        screen.item(DIM, "  ", sentence);
    }
    screen.item(DIM, "  ", denominators(diagnosis));
    let judged: Vec<_> = diagnosis.scores.iter().chain(segments).collect();
    if let Some(sentence) = beyond_chance(&judged).or_else(|| within_chance(&judged)) {
        screen.item(DIM, "  ", sentence);
    }
}

fn keep_most_telling(rows: &mut Vec<&Comparison>) {
    if rows.len() > ROWS_MAX {
        rows.retain(|row| row.is_main);
    }
    if rows.len() > ROWS_MAX {
        let rank = |row: &Comparison| (row.is_suite, row.is_beyond_chance());
        let size = |row: &Comparison| row.difference.map_or(f64::MAX, f64::abs);
        rows.sort_by(|a, b| rank(b).cmp(&rank(a)).then(size(b).total_cmp(&size(a))));
        rows.truncate(ROWS_MAX);
    }
}

fn cells(row: &Comparison, is_one_metric: bool) -> Vec<String> {
    let mut name = row.task.clone();
    if let Some(segment) = &row.segment {
        name += &format!(" {segment}");
    }
    if !is_one_metric {
        name += &format!(" {}", row.metric);
    }
    if row.lower_is_better {
        name += " ↓";
    }
    let cases = match &row.paired {
        Some(paired) => format!("{} paired", paired.cases),
        None if row.difference.is_some() => "unpaired".into(),
        None => String::new(),
    };
    vec![name, number(row.a), number(row.b), signed(row.difference), interval(row.interval, signed), cases]
}

/// How the cases without a partner scored, if there are any.
fn unpaired(row: &Comparison) -> Option<String> {
    let paired = row.paired.as_ref()?;
    if row.only_a.is_none() && row.only_b.is_none() {
        return None;
    }
    let mut sentence = format!("{}: paired cases score {:.3} and {:.3}", row.task, paired.a, paired.b);
    for (side, only) in [("A", &row.only_a), ("B", &row.only_b)] {
        if let Some(only) = only {
            sentence += &format!("; {} only in {side} score {:.3}", only.cases, only.score);
        }
    }
    Some(sentence)
}

fn denominators(diagnosis: &Diagnosis) -> String {
    let of_tasks = || diagnosis.scores.iter().filter(|row| row.is_main && !row.is_suite);
    let of_side = |side: usize| denominator(&Coverage::sum(of_tasks().filter_map(|row| row.coverage[side].as_ref())));
    let a = of_side(0);
    let b = of_side(1);
    if a == b { format!("Each run: {a}.") } else { format!("A: {a}. B: {b}.") }
}

/// One rule sums up all intervals: whether they leave out zero.
fn beyond_chance(rows: &[&Comparison]) -> Option<String> {
    let beyond = some_of(rows.iter().filter(|row| row.is_beyond_chance()).map(|row| name(row)));
    if beyond.is_empty() {
        return None;
    }
    let each = if rows.len() > 1 { ", each taken alone" } else { "" };
    let mut sentence = format!("Beyond chance (the interval leaves out 0{each}): {beyond}.");
    let tested = rows.iter().filter(|row| row.p_holm.is_some()).count();
    if tested > 1 {
        let standing = some_of(rows.iter().filter(|row| row.p_holm.is_some_and(|p| p < 0.05)).map(|row| name(row)));
        let standing = if standing.is_empty() { "none" } else { &standing };
        sentence += &format!(" Allowing for {tested} tasks (Holm): {standing}.");
    }
    Some(sentence)
}

fn within_chance(rows: &[&Comparison]) -> Option<String> {
    let size = |row: &Comparison| row.difference.map_or(0.0, f64::abs);
    let moved: Vec<_> = rows.iter().filter(|row| size(row) > 0.0).collect();
    if moved.is_empty() || moved.iter().any(|row| row.interval.is_none()) {
        return None;
    }
    let mut sentence = String::from("No score moved beyond chance: every interval includes 0.");
    let of_tasks = moved.into_iter().filter(|row| row.is_main && !row.is_suite);
    if let Some(largest) = of_tasks.max_by(|a, b| size(a).total_cmp(&size(b)))
        && let Some((detectable, needed)) = largest.mde.zip(largest.cases_needed)
    {
        sentence += &format!(
            " {} can detect a true change of {detectable:.2}; to detect one of {} it would need {}.",
            largest.task,
            number(largest.effect.map(f64::abs)),
            count(needed, "case")
        );
    }
    Some(sentence)
}

fn name(row: &Comparison) -> String {
    match &row.segment {
        Some(segment) => format!("{} {segment}", row.task),
        None if row.is_main => row.task.clone(),
        None => format!("{} {}", row.task, row.metric),
    }
}
