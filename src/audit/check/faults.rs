//! The failures that one run shows on its own.

use crate::audit::finding::Class::{Contract, Evidence, Execution, Identity};
use crate::audit::finding::Finding;
use crate::audit::tally::{Coverage, Score, Tally};
use crate::evidence::{Absence, Case, Defect, Layer, Run, Setting, Status};
use crate::words::{count, quoted, some_of};
use std::collections::{BTreeMap, BTreeSet};

pub fn faults(run: &Run, tally: &Tally, scores: &[Score]) -> Vec<Finding> {
    let mut found = Faults { run, tally, within: None, findings: Vec::new() };
    found.identity();
    found.execution();
    found.contract(scores);
    found.evidence();
    found.integrity();
    found.findings.sort_by_key(|finding| finding.class);
    found.findings
}

/// The faults that make the scores of `tasks` unsound, however many errors a gate allows.
pub fn integrity(run: &Run, tally: &Tally, tasks: &[String]) -> Vec<Finding> {
    let mut found =
        Faults { run, tally, within: Some(tasks.iter().map(String::as_str).collect()), findings: Vec::new() };
    found.integrity();

    found.findings
}

struct Faults<'a> {
    run: &'a Run,
    tally: &'a Tally,
    /// None for every task.
    within: Option<BTreeSet<&'a str>>,
    findings: Vec<Finding>,
}

impl Faults<'_> {
    fn add(&mut self, class: crate::audit::Class, message: impl Into<String>, next: impl Into<String>) {
        self.findings.push(Finding::new(class, message, next));
    }

    /// How many cases pass `test`, and the command that shows the first.
    fn cases(&self, test: impl Fn(&str, &Case) -> bool) -> Option<(String, String)> {
        let mut matching = self
            .run
            .all_cases()
            .filter(|(task, case)| self.within.as_ref().is_none_or(|tasks| tasks.contains(task)) && test(task, case));
        let (task, first) = matching.next()?;
        let show = format!("evl show {} --task {} --case {}", quoted(&self.run.name), quoted(task), quoted(&first.id));
        Some((count(1 + matching.count(), "case"), show))
    }

    fn tasks(&self, test: impl Fn(&Coverage) -> bool) -> Option<String> {
        let names = self.tally.tasks.iter().filter(|(_, task)| test(&task.coverage)).map(|(name, _)| name);
        Some(some_of(names)).filter(|names| !names.is_empty())
    }

    fn identity(&mut self) {
        let run = self.run;
        if run.absent_header.is_some() {
            return;
        }
        let is_named =
            |task| run.settings(task).model.get("id").is_some_and(|id| *id != Setting::NotObservable && !id.is(""));
        for (is_missing, what, key) in [
            (run.tasks.is_empty(), "task", "task.planned"),
            (!run.task_names_or_blank().all(is_named), "model", "model.id"),
            (self.tally.tasks.values().all(|task| task.metrics.is_empty()), "metric", "a grade for each case"),
        ] {
            if is_missing {
                self.add(Identity, format!("the run names no {what}"), format!("record {key}; see docs/events.md"));
            }
        }
    }

    fn execution(&mut self) {
        let run = self.run;
        if !run.is_finished() {
            let why = run.summary.unfinished.clone().unwrap_or("it was never closed".into());
            self.add(
                Execution,
                format!("the run is unfinished: {why}"),
                "finish it or run it again, and keep this one as evidence",
            );
        }
        if let Some((cases, show)) = self.cases(|_, case| case.has_error()) {
            let trials = run.all_cases().flat_map(|(_, case)| &case.trials);
            let classes: BTreeSet<_> = trials.filter_map(|trial| trial.error_class.as_deref()).collect();
            self.add(Execution, format!("{cases} ended in an error ({})", some_of(classes)), show);
        }
        if let Some((cases, _)) = self.cases(|_, case| case.trials.iter().any(|trial| trial.cached)) {
            self.add(
                Execution,
                format!("{cases} came from a response cache, not from the model"),
                "run it again with the harness's cache off",
            );
        }
    }

    fn contract(&mut self, scores: &[Score]) {
        let (run, tally, total) = (self.run, self.tally, self.tally.total());
        let check = format!("evl check {}", quoted(&run.name));
        if let Some(tasks) = self.tasks(|coverage| coverage.missing > 0) {
            let message = format!("{} had no result and no error, in {tasks}", count(total.missing, "planned case"));
            self.add(Contract, message, "find out where the harness lost them, and run it again");
        }
        let is_empty = |name: &str, task: &crate::audit::tally::TaskTally| {
            task.coverage.size() == 0 && run.headlines(name).all(|headline| headline.score.is_none())
        };
        let empty = some_of(tally.tasks.iter().filter(|(name, task)| is_empty(name, task)).map(|(name, _)| name));
        if !empty.is_empty() && run.absent_header.is_none() && run.absent_cases.is_empty() {
            self.add(
                Contract,
                format!("no result and no error for the planned task {empty}"),
                "check the task's name and metric in the harness",
            );
        }
        if let Some(tasks) = self.tasks(|coverage| coverage.planned.is_some_and(|planned| coverage.size() > planned)) {
            self.add(Contract, format!("more cases were recorded than planned, in {tasks}"), &check);
        }
        let leaves_errors_out = |score: &&Score| {
            let as_if_failed = score.bounds.map(|[lowest, _]| lowest);
            !score.is_suite
                && score.cases.dropped > 0
                && score
                    .recorded
                    .is_some_and(|recorded| as_if_failed.is_none_or(|low| recorded > low + 1e-9 || recorded == 0.0))
        };
        if let Some(score) = scores.iter().find(leaves_errors_out) {
            let (task, Coverage { scored, dropped, .. }) = (&score.task, score.cases);
            let bounds = score
                .bounds
                .map(|[low, high]| format!("; over all, it lies between {low:.3} and {high:.3}"))
                .unwrap_or_default();
            let message = format!(
                "errors left the denominator: the score of {task} covers {scored} of {} cases{bounds}",
                scored + dropped
            );
            self.add(Contract, message, "run the errored cases again before quoting the score");
        }
        let wrong: Vec<_> = scores.iter().filter(|score| score.agrees == Some(false)).collect();
        if let [Score { task, metric, recorded: Some(recorded), recomputed: Some(exact), .. }, more @ ..] = &wrong[..] {
            let more =
                if more.is_empty() { String::new() } else { format!(", and {} too", count(more.len(), "other score")) };
            self.add(
                Contract,
                format!("{task} reports {metric} {recorded:.4}, but its rows give {exact:.4}{more}"),
                &check,
            );
        }
        let unusable = run.summary.scores.iter().filter(|headline| headline.score.is_none());
        let unusable = unusable.filter(|headline| {
            tally
                .tasks
                .get(&headline.task)
                .and_then(|task| task.metrics.first())
                .is_some_and(|main| main.name == headline.metric)
        });
        let unusable = some_of(unusable.map(|headline| &headline.task));
        if !unusable.is_empty() {
            self.add(Contract, format!("the reported score of {unusable} is not a finite number"), check);
        }
    }

    fn integrity(&mut self) {
        let (run, tally) = (self.run, self.tally);
        let mut differing = BTreeSet::new();
        for (task, profile) in &run.profile.tasks {
            let declared = run.manifest.declared(task);
            for (path, sent) in &profile.observed {
                let declared = Layer::of_path(path).and_then(|(layer, field)| declared.layer(layer).get(field));
                let differs = |declared: &Setting| {
                    *declared != Setting::NotObservable && sent.iter().any(|sent| !is_honoured(declared, sent))
                };
                differing.extend(declared.is_some_and(differs).then_some(path));
            }
        }
        if !differing.is_empty() {
            let message = format!("what was sent differs from what was declared: {}", some_of(differing));
            self.add(Execution, message, format!("evl check {} shows both", quoted(&run.name)));
        }
        let main = |task: &str| tally.tasks[task].metrics.first();
        let is_success = |task: &str, case: &Case| {
            let passed = |trial: &crate::evidence::Trial| {
                main(task)
                    .and_then(|metric| trial.grade(&metric.name)?.score.filter(|_| !metric.lower_is_better))
                    .is_some_and(|score| score >= 1.0)
            };
            case.trials.iter().any(|trial| matches!(trial.status, Status::Error | Status::Invalid) && passed(trial))
        };
        if let Some((cases, show)) = self.cases(is_success) {
            self.add(Contract, format!("{cases} errored or gave invalid output, yet counted as a success"), show);
        }
        let full_trials: BTreeMap<_, _> = (run.tasks.iter())
            .map(|(task, cases)| {
                (
                    task.as_str(),
                    cases.iter().map(|case| case.trials.len()).max().filter(|&most| {
                        run.manifest
                            .declared(task)
                            .circumstances
                            .get("trials")
                            .is_some_and(|declared| declared.is(most))
                    }),
                )
            })
            .collect();
        if let Some((cases, show)) =
            self.cases(|task, case| full_trials[task].is_some_and(|most| case.trials.len() < most))
        {
            self.add(Contract, format!("{cases} had fewer trials than planned"), show);
        }
        if let Some(first) = run.repeated.first() {
            let count = run.repeated.len();
            let message = format!(
                "{count} trial(s) were recorded twice with different results, first {first}; the earlier result stands"
            );
            self.add(Contract, message, format!("evl show {}", quoted(&run.name)));
        }
        if !run.changed_settings.is_empty() {
            let fields = Vec::from_iter(run.changed_settings.iter().cloned()).join(", ");
            let message = format!("a setting changed during the run: {fields}");
            self.add(Identity, message, format!("evl show {}", quoted(&run.name)));
        }
        for defect in &run.summary.defects {
            let (class, message) = match defect {
                Defect::Identity(message) => (Identity, message),
                Defect::Execution(message) => (Execution, message),
                Defect::Contract(message) => (Contract, message),
                Defect::Evidence(message) => (Evidence, message),
                Defect::Note(_) => continue,
            };
            self.add(class, message, format!("evl show {}", quoted(&run.name)));
        }
    }

    fn evidence(&mut self) {
        let run = self.run;
        for why in [Absence::Locked, Absence::Withheld, Absence::Erased] {
            let cases = run.all_cases().filter(|(_, case)| case.absence == Some(why)).count() as u64
                + run.absent_cases.get(&why).unwrap_or(&0);
            let what = match (run.absent_header == Some(why), cases) {
                (false, 0) => continue,
                (true, 0) => "the run's settings are".into(),
                (true, _) => format!("the run's settings and {} are", count(cases, "case")),
                (false, _) => format!("the text of {} is", count(cases, "case")),
            };
            let next = match why {
                Absence::Locked => "ask a recipient to run `evl key share` with your age key",
                Absence::Withheld => "ask the publisher for a bundle made with --release",
                Absence::Erased => "`evl log --kind erasure` says who erased it",
            };
            self.add(Evidence, format!("{what} {}", why.name()), next);
        }
        let has_no_rows =
            |coverage: &Coverage| coverage.unlogged > 0 || (coverage.size() == 0 && coverage.unreadable == 0);
        let scored_blind = self
            .tally
            .tasks
            .iter()
            .filter(|(name, task)| has_no_rows(&task.coverage) && run.headlines(name).any(|h| h.score.is_some()));
        let (tasks, total) = (some_of(scored_blind.map(|(name, _)| name)), self.tally.total());
        if !tasks.is_empty() {
            let rows = if total.unlogged > 0 { count(total.unlogged, "row") } else { "the rows".into() };
            self.add(
                Evidence,
                format!("the files lack {rows} behind the scores of {tasks}"),
                "keep the harness's per-case files beside its results",
            );
        }
        let lacks_output = |_: &str, case: &Case| {
            case.absence.is_none()
                && case.trials.iter().any(|trial| trial.status == Status::Ok && trial.output.is_none())
        };
        if let Some((cases, _)) = self.cases(lacks_output) {
            self.add(
                Evidence,
                format!("no raw output was kept for {cases}"),
                "record the outputs, under a policy that stores them",
            );
        }
    }
}

/// A harness may add stop sequences of its own, so a declared list need only be part of what was sent.
fn is_honoured(declared: &Setting, sent: &Setting) -> bool {
    match (declared.known().and_then(|value| value.as_array()), sent.known().and_then(|value| value.as_array())) {
        (Some(declared), Some(sent)) => declared.iter().all(|item| sent.contains(item)),
        // A concealed list cannot be looked into.
        _ if [declared, sent].iter().any(|value| value.is_concealed()) => true,
        (None, Some(sent)) => sent.contains(&declared.to_json()),
        _ => Setting::digest(sent) == Setting::digest(declared),
    }
}
