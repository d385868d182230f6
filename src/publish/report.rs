//! A report of a run or a baseline, in seven sections. Recorded outcomes and audit labels stand side by side.

mod cards;
mod results;
mod sections;
mod spent;

pub use spent::{RecordedBy, Spent};

use super::document::{self, Block};
use super::page::{bounded, page};
use crate::audit::{self, Check, case_score};
use crate::evidence::{Baseline, Case, CaseText, Digest, Disposition, Metric, Provenance, Run};
use crate::words;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeSet;

const SAMPLE_SIZE: usize = 5;
const CLAIM_BOUNDARY: [&str; 4] = [
    "This report is not a leaderboard.",
    "It does not establish general model quality.",
    "It applies only to the named suite, configuration and runtime.",
    "Audit labels are kept separate from recorded grader outcomes, and change no score.",
];
const ONE_CASE_COMMAND: &str = "evl show RUN --task TASK --case ID --raw";

/// A run to report on.
pub struct Subject {
    pub run: Run,
    /// Who recorded it and when; None for files that are in no ledger.
    pub provenance: Option<Provenance>,
}

/// The write-up of a run or a baseline.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// The name of the baseline, or of the run.
    pub title: String,
    /// The narrow question that the runs can answer.
    pub question: Option<String>,
    /// The limitations that the author states.
    pub caveats: Vec<String>,
    /// The gate, experiment or repair that the result supports.
    pub decision: Option<String>,
    /// Null unless the report is of a baseline.
    pub disposition: Option<Disposition>,
    /// Other runs in the ledger with the same identity. Null where there is no ledger to ask.
    pub other_attempts: Option<usize>,
    /// What no report establishes.
    pub claim_boundary: [&'static str; 4],
    /// It draws the sample cases.
    pub seed: u64,
    /// In the baseline's order.
    pub runs: Vec<RunReport>,
}

/// What a report says of one run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RunReport {
    /// What `check` finds, without local paths and addresses.
    #[serde(flatten)]
    pub check: Check,
    /// Who signed it and when, in words. Null for files, which nobody has signed.
    pub provenance: Option<String>,
    /// Everyone who signed a part of it.
    pub authors: Vec<String>,
    /// Tasks whose scores by segment are left out, because the segments of some of their cases cannot be read.
    pub segments_left_out: Vec<String>,
    /// Its latency, tokens and cost.
    pub spent: Spent,
    /// The cases that the seed draws.
    pub samples: Vec<SampledCase>,
    /// The cases that have an audit label.
    pub labelled: Vec<LabelledCase>,
}

/// A case that the seed draws. Long texts are cut.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SampledCase {
    /// The task that it belongs to.
    pub task: String,
    /// Its id.
    pub case: String,
    /// On the task's main metric.
    pub score: Option<f64>,
    /// What it asks.
    pub input: Option<String>,
    /// The answer that was wanted.
    pub target: Option<String>,
    /// Of its first trial with no error.
    pub output: Option<String>,
}

/// A case with the audit label that is in force.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LabelledCase {
    /// The task that it belongs to.
    pub task: String,
    /// Its id.
    pub case: String,
    /// On the task's main metric. The label leaves it as it is.
    pub recorded_score: Option<f64>,
    /// Why it failed.
    pub label: &'static str,
    /// Who signed the label.
    pub by: Option<String>,
    /// In the labeller's own words.
    pub note: Option<String>,
}

impl Report {
    /// Without a seed, one follows from the runs' identities, which the publisher cannot pick freely. A run
    /// whose identity is withheld has no text to draw from, and gives its name.
    pub(crate) fn new(
        subjects: &[Subject],
        baseline: Option<&Baseline>,
        other_attempts: Option<usize>,
        seed: Option<u64>,
    ) -> Self {
        let checks: Vec<_> = subjects.iter().map(|subject| audit::check(&subject.run)).collect();
        let seed_of =
            |check: &Check| check.identity.as_ref().map_or_else(|| Digest::of(&check.run), |own| own.evaluation);
        let identities = Digest::of_parts(checks.iter().map(|check| seed_of(check).0));
        let seed = seed.unwrap_or(identities.number() % 1_000_000);
        let title = match baseline {
            Some(baseline) => baseline.name.clone(),
            None => subjects.iter().map(|subject| subject.run.name()).collect::<Vec<_>>().join(", "),
        };
        Self {
            title,
            question: baseline.and_then(|baseline| baseline.question.clone()),
            caveats: baseline.map(|baseline| baseline.caveats.clone()).unwrap_or_default(),
            decision: baseline.and_then(|baseline| baseline.decision.clone()),
            disposition: baseline.map(|baseline| baseline.disposition),
            other_attempts,
            claim_boundary: CLAIM_BOUNDARY,
            seed,
            runs: subjects.iter().zip(checks).map(|(subject, check)| RunReport::new(subject, check, seed)).collect(),
        }
    }

    /// The report as Markdown, in which no text of the run is markup.
    pub fn markdown(&self) -> String {
        let mut blocks = vec![Block::Paragraph(format!(
            "For the cases behind any number, run evl export RUN --csv; \
            for one case's raw response, {ONE_CASE_COMMAND}."
        ))];
        blocks.extend(self.blocks());
        document::markdown(&self.title, &blocks)
    }

    pub(crate) fn html(&self, subjects: &[Subject]) -> String {
        let mut cards = Vec::new();
        for Subject { run, .. } in subjects {
            for (task, cases) in &run.tasks {
                let metric = main_metric(run, task);
                for case in cases {
                    let mut card = cards::card(self.group(run.name(), task), case, metric.as_ref());
                    card.run = self.among_several(run.name()).map(Into::into);
                    cards.push(card);
                }
            }
        }
        let content = maud::html! {
            h1 { (self.title) }
            p.faint {
                "Each linked number leads to its cases. For the raw evidence of one: " code { (ONE_CASE_COMMAND) }
            }
            (document::markup(&self.blocks()))
        };
        page(&self.title, content, "All cases", &cards)
    }

    /// What a task's cases are listed under.
    fn group(&self, run: &str, task: &str) -> String {
        self.among_several(run).map_or(task.into(), |run| format!("{run}: {task}"))
    }

    /// A run's name, where it is needed to tell runs apart.
    fn among_several<'a>(&self, run: &'a str) -> Option<&'a str> {
        if self.runs.len() > 1 { Some(run) } else { None }
    }
}

impl RunReport {
    fn new(Subject { run, provenance }: &Subject, mut check: Check, seed: u64) -> Self {
        for value in check.fields.iter_mut().filter_map(|field| field.value.as_mut()) {
            if value.is_local() {
                *value = "(a local path or address)".into();
            }
        }
        check.sent.clear();
        let segments_left_out = leave_out_partial_segments(run, &mut check);
        Self {
            provenance: provenance.as_ref().map(describe_provenance),
            authors: provenance.as_ref().map(|signed| signed.authors.clone()).unwrap_or_default(),
            segments_left_out,
            spent: Spent::of(run),
            samples: samples(run, seed),
            labelled: labelled(run),
            check,
        }
    }
}

impl SampledCase {
    pub(crate) fn quote(&mut self, case: &Case, text: &CaseText) {
        if case.content.is_some() {
            self.input = Some(bounded(text.asked.shown()));
            self.target = text.asked.target.as_deref().map(bounded);
        }
        let mut answered = case.trials.iter().filter(|trial| trial.error_class.is_none());
        self.output = answered.find_map(|trial| text.trial(trial.number)?.output.as_deref()).map(bounded);
    }
}

fn describe_provenance(signed: &Provenance) -> String {
    let clock = if signed.authors.len() > 1 { "the first one's" } else { "their" };
    format!(
        "Run {}, signed by {} and dated {} by {clock} own clock; tagged {}.",
        signed.id.short(),
        signed.authors.join(", "),
        words::time(signed.opened),
        signed.tags
    )
}

/// A case's segments are stored with its text, so a case that cannot be read would drop out of its segment's score.
/// Returns the tasks whose segments were taken out.
fn leave_out_partial_segments(run: &Run, check: &mut Check) -> Vec<String> {
    let mut tasks: BTreeSet<_> = check.segments.iter().map(|segment| segment.task.clone()).collect();
    tasks.retain(|task| !run.absent_cases.is_empty() || run.cases(task).iter().any(|case| case.absence.is_some()));
    check.segments.retain(|segment| !tasks.contains(&segment.task));
    tasks.into_iter().collect()
}

fn samples(run: &Run, seed: u64) -> Vec<SampledCase> {
    let seed = seed.to_string();
    let mut drawn: Vec<_> = run.all_cases().collect();
    drawn.sort_by_cached_key(|(task, case)| Digest::of_parts([seed.as_str(), task, &case.id]));
    let mut samples = Vec::new();
    for (task, case) in drawn.into_iter().take(SAMPLE_SIZE) {
        let score = main_metric(run, task).and_then(|metric| case_score(case, &metric));
        let mut sample =
            SampledCase { task: task.into(), case: case.id.clone(), score, input: None, target: None, output: None };
        if let Some(text) = &case.text {
            sample.quote(case, text);
        }
        samples.push(sample);
    }
    samples
}

fn labelled(run: &Run) -> Vec<LabelledCase> {
    let mut labelled = Vec::new();
    for (task, cases) in &run.tasks {
        let metric = main_metric(run, task);
        for case in cases {
            let Some(label) = case.labels.last() else { continue };
            labelled.push(LabelledCase {
                task: task.clone(),
                case: case.id.clone(),
                recorded_score: metric.as_ref().and_then(|metric| case_score(case, metric)),
                label: label.label.name(),
                by: label.by.clone(),
                note: label.note.clone(),
            });
        }
    }
    labelled
}

fn main_metric(run: &Run, task: &str) -> Option<Metric> {
    run.metrics(task).into_iter().next()
}
