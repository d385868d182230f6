//! Rules about whether grades follow from responses, and count alike.

use super::Facts;
use crate::audit::finding::{Found, Seen};
use crate::audit::tally::Score;
use crate::evidence::{CaseRef, GradeState, GraderOrigin};

pub fn contradicted(facts: &Facts) -> Vec<Found> {
    about_grades(facts, Found::fault(Seen::GradeContradicts), GradeState::Contradicted, |score| {
        score.contradicted_by(GraderOrigin::Declared)
    })
}

pub fn disputed(facts: &Facts) -> Vec<Found> {
    about_grades(facts, Found::fault(Seen::GradeDisputed), GradeState::Contradicted, |score| {
        score.contradicted_by(GraderOrigin::Inferred)
    })
}

pub fn edited(facts: &Facts) -> Vec<Found> {
    about_grades(facts, Found::warning(Seen::GradesEdited), GradeState::Edited, |score| score.grades.edited)
}

pub fn uneven_weights(facts: &Facts) -> Vec<Found> {
    let uneven: Vec<_> = facts.scores.iter().filter_map(|score| Some((score, score.weights?))).collect();
    let Some(&(first, weights)) = uneven.first() else { return Vec::new() };
    let mut tasks: Vec<_> = uneven.iter().map(|(score, _)| score.task.as_str()).collect();
    tasks.dedup();
    let seen = Seen::UnevenWeights { metric: first.metric.clone(), weights };
    Found::warning(seen).counting(uneven.len() as u64).in_tasks(tasks)
}

/// The counts come from the scores, which also know of contradictions whose text is gone.
fn about_grades(facts: &Facts, mut found: Found, state: GradeState, how_many: impl Fn(&Score) -> u64) -> Vec<Found> {
    let mut tasks = Vec::new();
    for score in facts.scores.iter().filter(|score| !score.is_suite && how_many(score) > 0) {
        found.count += how_many(score);
        tasks.push(score.task.as_str());
        if found.case.is_none() {
            found.case = first_case(facts, score, state);
        }
    }
    tasks.dedup();
    found.in_tasks(tasks)
}

fn first_case(facts: &Facts, score: &Score, state: GradeState) -> Option<CaseRef> {
    let first = facts.run.cases(&score.task).iter().find(|case| {
        case.trials.iter().any(|trial| trial.grade(&score.metric).is_some_and(|grade| grade.state == state))
    })?;
    Some(CaseRef::new(&score.task, &first.id))
}
