//! Rules about what is not at hand.

use super::Facts;
use super::execution::settings_that_were;
use crate::audit::finding::{Found, Seen};
use crate::evidence::{Absence, Applied, Case, Status};

pub fn records_absent(facts: &Facts) -> Vec<Found> {
    let run = facts.run;
    let mut found = Vec::new();
    for why in [Absence::Locked, Absence::Withheld, Absence::Erased] {
        let in_part = facts.cases_where(|_, case| case.absence == Some(why)).count() as u64;
        let cases = in_part + run.absent_cases.get(&why).unwrap_or(&0);
        let includes_settings = run.absent_header == Some(why);
        if includes_settings || cases > 0 {
            found.push(Found::fault(Seen::RecordsAbsent { why, includes_settings }).counting(cases));
        }
    }
    // Format 1 may have no tally, so nobody has checked the grades whose grader is named in lost wording.
    if found.is_empty() && facts.profiles().any(|(task, own)| own.grades.is_none() && run.may_hide_grader(task)) {
        found.push(Found::fault(Seen::RecordsAbsent { why: Absence::Withheld, includes_settings: true }));
    }
    found
}

pub fn no_cases(facts: &Facts) -> Vec<Found> {
    let lacks_rows = |task: &str| {
        let coverage = facts.coverage(task);
        let has_score = facts.run.headlines(task).any(|headline| headline.score.is_some());
        has_score && (coverage.unlogged > 0 || coverage.whole() == 0)
    };
    Found::fault(Seen::NoCases).counting(facts.total().unlogged).in_tasks(facts.tasks_where(lacks_rows))
}

pub fn no_output(facts: &Facts) -> Vec<Found> {
    let lacks_output = |_: &str, case: &Case| {
        case.absence.is_none() && case.trials.iter().any(|trial| trial.status == Status::Ok && trial.output.is_none())
    };
    Found::fault(Seen::NoOutput).in_cases(facts.cases_where(lacks_output))
}

/// With the text at hand, trials that differ are `recorded-twice`, and equal ones do no harm.
pub fn repeats_unread(facts: &Facts) -> Vec<Found> {
    let mut found = Found::fault(Seen::RepeatsUnread);
    let mut tasks = Vec::new();
    for (task, profile) in facts.profiles() {
        if profile.repeated > 0 && facts.run.cases(task).iter().any(|case| case.absence.is_some()) {
            found.count += profile.repeated;
            tasks.push(task);
        }
    }
    found.in_tasks(tasks)
}

pub fn setting_unread(facts: &Facts) -> Vec<Found> {
    let (fields, tasks) = settings_that_were(facts, Applied::CannotTell);
    Found::warning(Seen::SettingUnread { fields }).in_tasks(tasks)
}
