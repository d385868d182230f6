//! Whether a score can be relied on, whatever its value.

use super::{Gate, Outcome, Task};
use crate::audit::check::Facts;
use crate::audit::finding::{Class, Code, Found};
use crate::audit::rules::{Limit, Rules};
use crate::audit::tally::{Score, Tally};
use crate::error::Result;
use crate::evidence::{Case, GraderOrigin, Run};
use crate::words::count;
use std::collections::BTreeSet;

pub(super) const HIDDEN_OUTCOMES: &str =
    "the records of how its trials ended cannot be read, and may hide errors or cached answers";

/// A check that did not pass, and why.
pub(super) type Problem = (Outcome, String);

impl Gate<'_> {
    /// What is wrong with one configured score. `members` are the scores of single tasks behind it.
    pub(super) fn problems(&mut self, score: &Score, members: &[&Score]) -> Result<Vec<Problem>> {
        let cases = score.cases;
        let size = cases.whole();
        let mut problems = Vec::new();
        if cases.missing > 0 {
            problems.push((Outcome::Fail, format!("{} of {size} cases have no result and no error", cases.missing)));
        }
        for (limit, found, what) in [
            (Some(&self.rules.max_errored), cases.errored, "errored"),
            (self.rules.max_truncated.as_ref(), cases.truncated, "were truncated"),
        ] {
            let Some(limit) = limit else { continue };
            let most = limit.of(size)?;
            if found > most {
                problems.push((Outcome::Fail, format!("{found} of {size} cases {what}; the limit is {most}")));
            }
        }
        let mut trials = members.iter().flat_map(|member| self.run.cases(&member.task)).flat_map(|case| &case.trials);
        if self.rules.max_truncated.is_some() && !trials.any(|trial| trial.finish.is_some()) {
            problems
                .push((Outcome::Inconclusive, "no finish reasons are at hand, so truncation cannot be counted".into()));
        }
        if cases.cached > 0 {
            problems
                .push((Outcome::Inconclusive, format!("{} came from a response cache", count(cases.cached, "answer"))));
        }
        if score.agrees == Some(false) || members.iter().any(|member| member.agrees == Some(false)) {
            problems.push((Outcome::Fail, "the reported score does not follow from its rows".into()));
        }
        let mut doubts = Doubts::of(self.run, self.tally, members, self.rules)?;
        if score.is_suite && score.recorded.is_some() && score.rows_allow.is_none() && has_grades(self.run) {
            doubts.weigh(
                size.max(1),
                size.max(1),
                Allowance::Unchecked,
                "cases count in a way that cannot be checked",
            )?;
        }
        problems.extend(doubts.standing.into_iter().map(|doubt| (Outcome::Inconclusive, doubt)));
        self.notes.extend(doubts.allowed.into_iter().map(|doubt| format!("{}: {doubt}", score.task)));
        Ok(problems)
    }

    /// What is wrong with the run as a whole, and with the gated tasks on any of their metrics.
    pub(super) fn judge_run(&mut self, tasks: &[Task]) -> Result<()> {
        let run = self.run;
        if !run.is_finished() {
            self.record("run", Outcome::Fail, "the run is unfinished");
        }
        if run.manifest.test_double {
            let why = "the answers came from a test double, which cannot stand in for a live model";
            self.record("run", Outcome::Inconclusive, why);
        }
        if run.hides_outcomes {
            self.record("run", Outcome::Inconclusive, HIDDEN_OUTCOMES);
        }
        if run.absent_header.is_some() && tasks.iter().any(|task| task.score.is_some()) {
            self.record("run", Outcome::Inconclusive, "its settings or its reported scores cannot be read");
        }
        let covered: BTreeSet<String> = self.covered(tasks).into_iter().map(Into::into).collect();
        for found in Facts::within(run, self.tally, |task| covered.contains(task)).apply_rules() {
            if let Some(outcome) = outcome_of(&found) {
                self.record("run", outcome, found.message());
            } else if found.code() == Code::SettingUnread && !self.allows_all_unchecked()? {
                let doubt = format!("{}; {} of 100% accepts that", found.message(), Allowance::Unchecked);
                self.record("run", Outcome::Inconclusive, doubt);
            } else if matches!(found.code(), Code::OtherModelServed | Code::SettingUnread) {
                self.notes.push(found.message());
            }
        }
        self.judge_other_grades(&covered)
    }

    /// False grades anywhere put the whole run in doubt, so they count even in the tasks that are not gated.
    fn judge_other_grades(&mut self, covered: &BTreeSet<String>) -> Result<()> {
        let is_other = |score: &&Score| !score.is_suite && !covered.contains(score.task.as_str());
        let others: Vec<_> = self.tally.scores().filter(is_other).collect();
        if let Some(score) = others.iter().find(|score| score.contradicted_by(GraderOrigin::Declared) > 0) {
            let why = format!("the run's own grader contradicts grades of {}, which is not gated", score.task);
            self.record("run", Outcome::Fail, why);
        }
        let disputed = others.iter().map(|score| score.contradicted_by(GraderOrigin::Inferred)).sum();
        let grades = others.iter().map(|score| score.grades.total()).sum();
        let mut doubts = Doubts { rules: self.rules, standing: Vec::new(), allowed: Vec::new() };
        doubts.weigh(disputed, grades, Allowance::Disputed, "grades of the tasks that are not gated are disputed")?;
        for doubt in doubts.standing {
            self.record("run", Outcome::Inconclusive, doubt);
        }
        self.notes.extend(doubts.allowed);
        Ok(())
    }

    fn allows_all_unchecked(&self) -> Result<bool> {
        let Some(limit) = &self.rules.max_unchecked else { return Ok(false) };
        let cases = self.run.all_cases().count().max(1) as u64;
        Ok(limit.of(cases)? >= cases)
    }
}

/// What a finding does to a gate. A fault stops it, unless it is judged with each score, against the rules' limits.
pub(super) fn outcome_of(found: &Found) -> Option<Outcome> {
    match found.code() {
        _ if !found.is_fault() => None,
        Code::NoTask
        | Code::NoModel
        | Code::NoMetric
        | Code::Unfinished
        | Code::CallFailed
        | Code::CachedAnswers
        | Code::CasesMissing
        | Code::TaskEmpty
        | Code::MoreThanPlanned
        | Code::ErrorsLeftOut
        | Code::ScoreDoesNotFollow
        | Code::ScoreNotFinite
        | Code::GradeDisputed
        | Code::RecordsAbsent
        | Code::NoCases
        | Code::NoOutput => None,
        code if code.class() == Class::Contract => Some(Outcome::Fail),
        _ => Some(Outcome::Inconclusive),
    }
}

/// A rule that allows some of what would leave a gate inconclusive.
#[derive(Clone, Copy, strum::Display)]
enum Allowance {
    #[strum(serialize = "max_absent")]
    Absent,
    #[strum(serialize = "max_edited")]
    Edited,
    #[strum(serialize = "max_unchecked")]
    Unchecked,
    #[strum(serialize = "max_disputed")]
    Disputed,
}

impl Allowance {
    fn limit(self, rules: &Rules) -> Option<&Limit> {
        match self {
            Self::Absent => rules.max_absent.as_ref(),
            Self::Edited => rules.max_edited.as_ref(),
            Self::Unchecked => rules.max_unchecked.as_ref(),
            Self::Disputed => rules.max_disputed.as_ref(),
        }
    }
}

/// The reasons to doubt some scores, of a run or of its baseline. Each is told, whether or not the rules allow it.
pub(super) struct Doubts<'a> {
    rules: &'a Rules,
    pub standing: Vec<String>,
    pub allowed: Vec<String>,
}

impl<'a> Doubts<'a> {
    pub(super) fn of(run: &Run, tally: &Tally, scores: &[&Score], rules: &'a Rules) -> Result<Self> {
        let mut doubts = Self { rules, standing: Vec::new(), allowed: Vec::new() };
        let sum = |of: &dyn Fn(&Score) -> u64| scores.iter().map(|score| of(score)).fold(0, u64::saturating_add);
        let cases = sum(&|score| score.cases.whole().max(1));

        let absent = sum(&|score| absent_rows(run, score));
        doubts.weigh(
            absent,
            cases,
            Allowance::Absent,
            "rows are not at hand, and may hide errors, cached answers or edits",
        )?;
        if has_grades(run) || scores.iter().any(|score| !run.cases(&score.task).is_empty()) {
            let is_ungraded = |score: &Score| score.cases.scored == 0 && score.cases.unreadable == 0;
            let ungraded = sum(&|score| if is_ungraded(score) { score.cases.whole().max(1) } else { 0 });
            doubts.weigh(ungraded, cases, Allowance::Unchecked, "cases lack the grades behind the reported score")?;
        }
        let unprofiled = sum(&|score| if lacks_profile(run, &score.task) { score.cases.whole() } else { 0 });
        doubts.weigh(
            unprofiled,
            cases,
            Allowance::Unchecked,
            "cases have neither their text nor its summary at hand",
        )?;
        let edited = sum(&|score| score.grades.edited);
        doubts.weigh(edited, sum(&|score| score.grades.total()), Allowance::Edited, "grades were edited by hand")?;

        // A contradiction on any metric of a gated task counts, and so does whatever could hide one.
        let on_any_metric = |of: fn(&Score) -> u64| sum(&|score| tally.tasks[&score.task].scores.iter().map(of).sum());
        let grades = on_any_metric(|score| score.grades.total());
        let unvouched = on_any_metric(|score| score.unvouched);
        doubts.weigh(unvouched, grades, Allowance::Unchecked, "grades were never checked against their outputs")?;
        let disputed = on_any_metric(|score| score.contradicted_by(GraderOrigin::Inferred));
        let what = "grades are disputed by the built-in grader that stands in for the harness's";
        doubts.weigh(disputed, grades, Allowance::Disputed, what)?;

        if let Some((score, weights)) = scores.iter().find_map(|score| Some((score, score.weights?))) {
            let doubt = format!("the cases of {} have weights from {} to {}", score.task, weights.least, weights.most);
            if rules.allow_weights {
                doubts.allowed.push(format!("{doubt}, which the rules allow"));
            } else {
                doubts.standing.push(format!("{doubt}; allow_weights accepts that"));
            }
        }
        Ok(doubts)
    }

    fn weigh(&mut self, found: u64, all: u64, allowance: Allowance, what: &str) -> Result<()> {
        let most = match allowance.limit(self.rules) {
            Some(limit) => limit.of(all)?,
            None => 0,
        };
        let doubt = format!("{found} of {all} {what}; {allowance} allows {most}");
        if found > most {
            self.standing.push(doubt);
        } else if found > 0 {
            self.allowed.push(doubt);
        }
        Ok(())
    }
}

/// A log of nothing but headline scores is gated on them. One that has some grades should have them all.
fn has_grades(run: &Run) -> bool {
    run.all_cases().flat_map(|(_, case)| &case.trials).any(|trial| !trial.grades.is_empty())
}

fn absent_rows(run: &Run, score: &Score) -> u64 {
    let cases = run.cases(&score.task);
    let keeps_responses = cases.iter().any(|case| case.absence.is_some() || case.trials.iter().any(|own| own.answered));
    let lost_response = |case: &&Case| case.absence.is_none() && case.trials.iter().any(|trial| !trial.answered);
    let lost_responses = if keeps_responses { cases.iter().filter(lost_response).count() as u64 } else { 0 };
    let unlogged = if score.cases.scored > 0 { score.cases.unlogged } else { 0 };
    unlogged.saturating_add(score.cases.unreadable + lost_responses)
}

/// Where the text is gone, only the profile shows what was sent and whether trials were recorded twice.
fn lacks_profile(run: &Run, task: &str) -> bool {
    !run.profile.tasks.contains_key(task) && run.cases(task).iter().any(|case| case.absence.is_some())
}
