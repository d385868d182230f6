//! Rules about whether a run's cases and scores fit together.

use super::Facts;
use crate::audit::finding::{Found, Seen};
use crate::audit::tally::Score;
use crate::evidence::{Aggregation, Case, Metric, Status, Trial};

pub fn cases_missing(facts: &Facts) -> Vec<Found> {
    let tasks = facts.tasks_where(|task| facts.coverage(task).missing > 0);
    Found::fault(Seen::CasesMissing).counting(facts.total().missing).in_tasks(tasks)
}

pub fn task_empty(facts: &Facts) -> Vec<Found> {
    let run = facts.run;
    if run.absent_header.is_some() {
        return Vec::new();
    }
    let has_no_score = |task: &str| run.headlines(task).all(|headline| headline.score.is_none());
    let empty = facts.tasks_where(|task| facts.coverage(task).whole() == 0 && has_no_score(task));
    Found::fault(Seen::TaskEmpty).in_tasks(empty)
}

pub fn more_than_planned(facts: &Facts) -> Vec<Found> {
    let is_over = |task: &str| {
        let coverage = facts.coverage(task);
        coverage.planned.is_some_and(|planned| coverage.size() > planned)
    };
    Found::fault(Seen::MoreThanPlanned).in_tasks(facts.tasks_where(is_over))
}

pub fn errors_left_out(facts: &Facts) -> Vec<Found> {
    let Some(score) = facts.scores.iter().find(|score| leaves_errors_out(score)) else { return Vec::new() };
    let seen = Seen::ErrorsLeftOut { scored: score.cases.scored, bounds: score.bounds };
    vec![Found::fault(seen).counting(score.cases.dropped).in_task(&score.task)]
}

fn leaves_errors_out(score: &Score) -> bool {
    let Some(recorded) = score.recorded else { return false };
    if score.is_suite || score.cases.dropped == 0 {
        return false;
    }
    match score.bounds {
        Some([as_if_failed, _]) => recorded > as_if_failed + 1e-9 || recorded == 0.0,
        None => true,
    }
}

pub fn score_does_not_follow(facts: &Facts) -> Vec<Found> {
    let wrong: Vec<_> = facts.scores.iter().filter(|score| score.agrees == Some(false)).collect();
    let Some(&&Score { ref metric, recorded: Some(recorded), rows_allow: Some(rows_allow), .. }) =
        wrong.first().copied()
    else {
        return Vec::new();
    };
    let mut tasks: Vec<_> = wrong.iter().map(|score| score.task.as_str()).collect();
    tasks.dedup();
    let seen = Seen::ScoreDoesNotFollow { metric: metric.clone(), recorded, rows_allow };
    Found::fault(seen).counting(wrong.len() as u64).in_tasks(tasks)
}

pub fn score_not_finite(facts: &Facts) -> Vec<Found> {
    let is_unusable = |task: &str| {
        let Some(main) = facts.main_metric(task) else { return false };
        facts.run.headlines(task).any(|headline| headline.metric == main.name && headline.score.is_none())
    };
    Found::fault(Seen::ScoreNotFinite).in_tasks(facts.tasks_where(is_unusable))
}

pub fn error_counted_as_success(facts: &Facts) -> Vec<Found> {
    let is_counted = |task: &str, case: &Case| {
        let mut failed = case.trials.iter().filter(|trial| matches!(trial.status, Status::Error | Status::Invalid));
        failed.any(|trial| facts.main_metric(task).is_some_and(|metric| is_success(trial, metric)))
    };
    Found::fault(Seen::ErrorCountedAsSuccess).in_cases(facts.cases_where(is_counted))
}

fn is_success(trial: &Trial, metric: &Metric) -> bool {
    let score = trial.grade(&metric.name).and_then(|grade| grade.score);
    !metric.lower_is_better && score.is_some_and(|score| score >= 1.0)
}

pub fn trials_missing(facts: &Facts) -> Vec<Found> {
    let mut short = Vec::new();
    for &task in &facts.tasks {
        let Some(planned) = facts.run.manifest.planned_trials(task).filter(|planned| *planned > 1) else { continue };
        let cases = facts.run.cases(task);
        let metric = facts.main_metric(task);
        if facts.run.manifest.logs_draws_as_one_trial() && cases.iter().all(|case| case.trials.len() <= 1) {
            continue;
        }
        for case in cases {
            let results = case.trials.iter().filter(|trial| has_result(trial, metric)).count() as u64;
            if (1..planned).contains(&results) {
                short.push((task, case.id.as_str()));
            }
        }
    }
    Found::fault(Seen::TrialsMissing).in_cases(short)
}

fn has_result(trial: &Trial, metric: Option<&Metric>) -> bool {
    let Some(metric) = metric.filter(|_| trial.status != Status::Error) else { return true };
    match metric.aggregation {
        Aggregation::Custom => !trial.grades.is_empty(),
        _ => trial.grade(&metric.name).is_some_and(|grade| grade.score.is_some()),
    }
}

pub fn recorded_twice(facts: &Facts) -> Vec<Found> {
    let repeated = facts.run.repeated.iter().map(|case| (case.task.as_str(), case.case.as_str()));
    let judged = repeated.filter(|(task, _)| facts.tasks.binary_search(task).is_ok());
    Found::fault(Seen::RecordedTwice).in_cases(judged)
}
