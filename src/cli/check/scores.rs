//! A run's scores, grades and labels as text.

use super::header;
use crate::cli::screen::{DIM, DOUBT, Screen};
use crate::words::{interval, number, some_of};
use crate::workspace::{Check, Coverage, GradeCounts, Labels, Score};
use std::collections::{BTreeMap, BTreeSet};

/// How many rows of a table, and how many reasons under it, are shown without `--all`.
const ROWS_MAX: usize = 12;
const REASONS_MAX: usize = 4;

/// The cases behind a score, leaving out what there is none of.
pub fn denominator(cases: &Coverage) -> String {
    let mut others = String::new();
    for (count, what) in [
        (cases.errored, "errored"),
        (cases.truncated, "truncated"),
        (cases.unparsed, "unparsed"),
        (cases.cached, "cached"),
        (cases.missing, "missing"),
        (cases.unlogged, "not in the files"),
        (cases.erased, "erased"),
    ] {
        if count > 0 {
            others += &format!(", {count} {what}");
        }
    }
    let scored = cases.scored;
    match cases.planned {
        Some(planned) => format!("{scored} of {planned} planned cases scored{others}"),
        None if scored == 0 && others.is_empty() => "no rows, and no count of cases".into(),
        None => format!("{scored} cases scored{others}"),
    }
}

pub fn draw_scores(screen: &mut Screen, scores: &[Score], all: bool) {
    if scores.is_empty() {
        return;
    }
    screen.heading("Scores");
    let mut shown: Vec<_> = scores.iter().collect();
    if !all && shown.len() > ROWS_MAX {
        shown.sort_by_key(|score| (score.agrees != Some(false), !score.is_suite));
        shown.truncate(ROWS_MAX);
    }
    let mut table = vec![header(&["task", "metric", "recorded", "from rows", "95% interval"])];
    for score in &shown {
        let mark = if score.agrees == Some(false) { " ≠" } else { "" };
        table.push(vec![
            score.task.clone(),
            score.metric.clone(),
            number(score.recorded),
            number(score.recomputed) + mark,
            interval(score.interval, number),
        ]);
    }
    screen.table(&table);
    draw_rest(screen, scores.len() - shown.len());

    let mut unchecked = BTreeMap::<_, BTreeSet<_>>::new();
    for score in scores {
        if let Some(why) = &score.unchecked {
            unchecked.entry(why).or_default().insert(&score.task);
        }
    }
    for (why, tasks) in unchecked.into_iter().take(if all { usize::MAX } else { REASONS_MAX }) {
        screen.item(DIM, "  ", format!("Not recomputed for {}: {why}.", some_of(tasks)));
    }
    for score in shown.iter().filter(|score| score.bounds.is_some()) {
        let bounds = interval(score.bounds, number);
        screen.item(DIM, "  ", format!("{}: {bounds} when the unscored cases count both ways.", score.task));
    }
}

/// One line for the whole run, and a table where the scores differ in what became of their grades.
pub fn draw_grades(screen: &mut Screen, check: &Check, all: bool) {
    let grades = check.grades;
    if grades.total() == 0 {
        return;
    }
    screen.heading("Grades");
    let GradeCounts { reproduced, edited, contradicted, unchecked } = grades;
    let counts = format!("{edited} edited, {contradicted} contradicted, {unchecked} unchecked");
    screen.item(DIM, "  ", format!("{reproduced} reproduced by a built-in grader, {counts}"));

    let mut graded: Vec<_> = check.scores.iter().filter(|score| !score.is_suite && score.grades.total() > 0).collect();
    let is_uniform = reproduced == grades.total() || unchecked == grades.total() || graded.len() == 1;
    if is_uniform && !all && graded.iter().all(|score| score.weights.is_none()) {
        return;
    }
    graded.sort_by_key(|score| score.grades.contradicted + score.grades.edited == 0 && score.weights.is_none());
    let shown = if all { graded.len() } else { graded.len().min(ROWS_MAX) };
    let mut table = vec![header(&["task", "metric", "reproduced", "edited", "contradicted", "unchecked", "weights"])];
    for score in &graded[..shown] {
        let GradeCounts { reproduced, edited, contradicted, unchecked } = score.grades;
        let mut row = vec![score.task.clone(), score.metric.clone()];
        row.extend([reproduced, edited, contradicted, unchecked].map(|count| count.to_string()));
        row.push(score.weights.map_or("-".into(), |weights| format!("{} to {}", weights.least, weights.most)));
        table.push(row);
    }
    screen.table(&table);
    draw_rest(screen, graded.len() - shown);
}

fn draw_rest(screen: &mut Screen, hidden: usize) {
    if hidden > 0 {
        screen.item(DIM, "  ", format!("and {hidden} more; --all shows them"));
    }
}

pub fn draw_labels(screen: &mut Screen, labels: &Labels) {
    if labels.counts.is_empty() {
        return;
    }
    screen.heading("Audit labels (they change no score)");
    let counts: Vec<_> = labels.counts.iter().map(|(label, count)| format!("{count} {}", label.name())).collect();
    let unlabelled = format!("{} of {} failures unlabelled", labels.unlabelled_failures, labels.failures);
    screen.item(DIM, "  ", format!("{}; {unlabelled}", counts.join(", ")));
    if !labels.disputed.is_empty() {
        screen.item(DOUBT, "  Labellers disagree on ", some_of(&labels.disputed));
    }
}
