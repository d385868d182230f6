//! Works a bundled run's scores out again from its grades, and its grades from its responses.

use super::claims::Checklist;
use super::{BundledRun, ClaimCode, RunOverview, WarningCode};
use crate::audit::{self, Check, Code, Finding, Score};
use crate::error::{Error, Result};
use crate::evidence::{Absence, FrozenRun, GradeState, GraderOrigin, KeepText, Run};
use crate::words::{count, number, some_of};
use std::collections::BTreeSet;

pub fn recompute(bundled: &BundledRun, checklist: &mut Checklist) -> Result<()> {
    let run = crate::grade::load(bundled, KeepText::Nothing)?;
    let check = audit::check(&run);
    let frozen = bundled.bundle.baseline.runs.iter().find(|frozen| frozen.id == bundled.id);
    let frozen = frozen.ok_or_else(|| Error::failed(format!("{} is no run of the baseline", run.name)))?;
    note_scores(&run, &check, frozen, checklist);
    note_grades(&run, &check, frozen, checklist);
    note_findings(&run, &check, frozen, bundled.bundle.predicate.scores_only, checklist);
    checklist.found.runs.push(RunOverview::of(bundled, &run, &check.scores, check.grades));
    Ok(())
}

fn note_scores(run: &Run, check: &Check, frozen: &FrozenRun, checklist: &mut Checklist) {
    let name = &run.name;
    if let Some(wrong) = check.scores.iter().find(|score| score.agrees == Some(false)) {
        let rows_give = wrong.recomputed.map(|exact| format!(", which give {}", number(Some(exact))));
        let problem = format!(
            "in {name}, the score of {} does not follow from its grades{}: it is given as {}",
            wrong.task,
            rows_give.unwrap_or_default(),
            number(wrong.recorded)
        );
        return checklist.problem(ClaimCode::ScoresFollow, Error::failed(problem));
    }
    // Rows that are gone might have disproved a score, so their loss must not be what makes it verify. It is not, if
    // the run was frozen with no fault while it still had them.
    let lacks_rows = |score: &&Score| {
        let is_partial = score.cases.unreadable > 0 || (score.cases.unlogged > 0 && !run.cases(&score.task).is_empty());
        score.recorded.is_some() && (is_partial || (score.recomputed.is_none() && !run.absent_cases.is_empty()))
    };
    let lacking: BTreeSet<_> = check.scores.iter().filter(lacks_rows).map(|score| &score.task).collect();
    if run.absent_header.is_some() || (!lacking.is_empty() && !frozen.failures.is_empty()) {
        let tasks = if lacking.is_empty() { String::new() } else { format!(" of {}", some_of(lacking)) };
        let problem = format!("in {name}, the scores{tasks} cannot be checked: some records are erased or absent");
        let hint = "rely on them only as far as the remaining cases bear them out; `evl check BUNDLE` gives the bounds";
        return checklist.problem(ClaimCode::ScoresFollow, Error::unestablished(problem).hint(hint));
    }
    let (followed, unchecked): (Vec<_>, Vec<_>) = check.scores.iter().partition(|score| score.recomputed.is_some());
    if !followed.is_empty() {
        let which = if unchecked.is_empty() { "the scores" } else { "some scores" };
        let claim = format!("{which} of {name} follow from its grades ({} checked)", followed.len());
        checklist.holds(ClaimCode::ScoresFollow, claim);
    }
    if let Some(first) = unchecked.first() {
        let why = first.unchecked.as_deref().unwrap_or("it has no grades");
        let scores = count(unchecked.len(), "score");
        let tasks = some_of(unchecked.iter().map(|score| &score.task).collect::<BTreeSet<_>>());
        checklist
            .warn(WarningCode::ScoreUnchecked, format!("in {name}, {scores} ({tasks}) could not be checked: {why}"));
        checklist.limit(ClaimCode::ScoresFollow, format!("not checked: {scores} of {name}"));
    } else if followed.is_empty() {
        checklist.warn(WarningCode::ScoreUnchecked, format!("{name} has no score"));
        checklist.limit(ClaimCode::ScoresFollow, format!("not checked: {name} has no score to check"));
    }
}

fn note_grades(run: &Run, check: &Check, frozen: &FrozenRun, checklist: &mut Checklist) {
    let name = &run.name;
    let grades = check.grades;
    if let Some(contradiction) = describe_contradictions(run, GraderOrigin::Declared) {
        let problem = format!("in {name}, the run's own graders give {contradiction}");
        return checklist.problem(ClaimCode::GradesFollow, Error::failed(problem));
    }
    if let Some(contradiction) = describe_contradictions(run, GraderOrigin::Inferred) {
        let problem = format!("in {name}, evl's reading of the harness's grader gives {contradiction}");
        let hint = "either the grades are wrong or that reading is; see the case with `evl show BUNDLE --case ID`";
        return checklist.problem(ClaimCode::GradesFollow, Error::unestablished(problem).hint(hint));
    }
    // An erasure must not be what keeps a contradiction from being seen. It was not, if the run was frozen whole.
    let unvouched: u64 = check.scores.iter().filter(|score| !score.is_suite).map(|score| score.unvouched).sum();
    if unvouched > 0 && check.cases.erased > 0 && !frozen.failures.is_empty() {
        let problem = format!("in {name}, text was erased before anyone checked {}", count(unvouched, "grade"));
        return checklist.problem(ClaimCode::GradesFollow, Error::unestablished(problem));
    }
    if run.grade_checks.values().flat_map(|checks| checks.values()).any(|check| check.is_misnamed) {
        let problem = format!("in {name}, some grades go by another name than the run's declared grader gives");
        let hint = "so that grader could not check them; `evl regrade BUNDLE` applies it to the responses";
        return checklist.problem(ClaimCode::GradesFollow, Error::unestablished(problem).hint(hint));
    }
    if grades.reproduced > 0 {
        let which = if grades.reproduced == grades.total() { "the grades" } else { "some grades" };
        let checked = grades.reproduced;
        let claim = format!("{which} of {name} follow from its responses, by built-in graders ({checked} checked)");
        checklist.holds(ClaimCode::GradesFollow, claim);
    }
    if grades.edited > 0 {
        let limit = format!("not checked: {} of {name}, changed by hand", count(grades.edited, "grade"));
        checklist.limit(ClaimCode::GradesFollow, limit);
    }
    if grades.unchecked > 0 || grades.total() == 0 {
        let limit = format!("not checked: {} of {name}, {}", count(grades.unchecked, "grade"), why_unchecked(run));
        checklist.limit(ClaimCode::GradesFollow, limit);
    }
}

/// None unless a grader of this origin contradicts some grade.
fn describe_contradictions(run: &Run, origin: GraderOrigin) -> Option<String> {
    let mut contradicted = 0;
    let mut first = None;
    for (task, checks) in &run.grade_checks {
        for (metric, check) in checks.iter().filter(|(_, check)| check.grader() == Some(origin)) {
            contradicted += check.contradicted();
            if first.is_none() && check.contradicted() > 0 {
                let is_contradicted = |trial: &crate::evidence::Trial| {
                    trial.grade(metric).is_some_and(|own| own.state == GradeState::Contradicted)
                };
                let case = run.cases(task).iter().find(|case| case.trials.iter().any(is_contradicted));
                first = Some(match case {
                    Some(case) => format!("first for {task}/{}", case.id),
                    None => format!("in {task}, as was signed when the run closed"),
                });
            }
        }
    }
    Some(format!("{} otherwise than recorded, {}", count(contradicted, "grade"), first?))
}

fn why_unchecked(run: &Run) -> String {
    let mut checks = run.grade_checks.values().flat_map(|checks| checks.values()).peekable();
    if checks.peek().is_none() {
        "as it has none".into()
    } else if run.all_cases().any(|(_, case)| case.absence.is_some()) {
        match checks.filter_map(|check| check.at_close).map(|tally| tally.counts.reproduced).sum::<u64>() {
            0 => "whose responses are withheld or erased".into(),
            reproduced => format!(
                "whose responses are withheld or erased; its recorder signed that {} followed from them",
                count(reproduced, "grade")
            ),
        }
    } else if checks.any(|check| check.grader().is_none()) {
        "whose grader is not one of the built-in ones".into()
    } else {
        "with no output as it was graded".into()
    }
}

fn note_findings(run: &Run, check: &Check, frozen: &FrozenRun, is_scores_only: bool, checklist: &mut Checklist) {
    let name = &run.name;
    let absences: BTreeSet<_> = run.all_cases().filter_map(|(_, case)| case.absence).collect();
    let is_withheld_by_design =
        is_scores_only && run.absent_cases.is_empty() && !run.hides_outcomes && !absences.contains(&Absence::Erased);
    let findings = || check.findings.iter().chain(&check.suspicions);
    for finding in findings() {
        // Both of these are told among the claims.
        if finding.code == Code::GradeDisputed || (finding.code == Code::RecordsAbsent && is_withheld_by_design) {
            continue;
        }
        checklist.warn(WarningCode::Finding(finding.code), format!("in {name}, {}", finding.message));
    }
    // With records withheld or erased, the one who froze the run saw more of it than can be seen here.
    if !absences.is_empty() || !run.absent_cases.is_empty() {
        let told: BTreeSet<_> = findings().map(Finding::as_frozen).collect();
        for failure in frozen.failures.iter().filter(|failure| !told.contains(*failure)) {
            checklist.warn(WarningCode::FrozenWithFault, format!("when {name} was frozen, its check found: {failure}"));
        }
    }
    if frozen.identity.is_some() && frozen.identity != check.identity && check.cases.erased == 0 {
        let message = format!("{name} was frozen under another identity than these records give");
        checklist.warn(WarningCode::IdentityDiffers, message);
    }
}
