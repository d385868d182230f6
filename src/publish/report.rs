//! A report of a run or a baseline, in seven sections. Recorded outcomes and audit labels stand side by side.

mod sections;

use super::document::{self, Block};
use super::page::{Card, Panel, bounded, page};
use crate::audit::{self, Check, case_score, has_failed};
use crate::evidence::{Baseline, Case, Digest, Disposition, Metric, Run};
use schemars::JsonSchema;
use serde::Serialize;

const SAMPLE_SIZE: usize = 5;
const CLAIM_BOUNDARY: [&str; 4] = [
    "This report is not a leaderboard.",
    "It does not establish general model quality.",
    "It applies only to the named suite, configuration and runtime.",
    "Audit labels are kept separate from recorded grader outcomes, and change no score.",
];

/// A run to report on.
pub struct Subject {
    pub run: Run,
    /// Who recorded it and when; None for files that are in no ledger.
    pub provenance: Option<crate::evidence::Provenance>,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    pub title: String,
    pub question: Option<String>,
    pub caveats: Vec<String>,
    pub decision: Option<String>,
    /// Null unless the report is of a baseline.
    pub disposition: Option<Disposition>,
    /// Other runs in the ledger with the same identity. Null where there is no ledger to ask.
    pub other_attempts: Option<usize>,
    pub claim_boundary: [&'static str; 4],
    pub seed: u64,
    pub runs: Vec<RunReport>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunReport {
    #[serde(flatten)]
    check: Check,
    provenance: Option<String>,
    spent: Spent,
    /// The cases that the seed draws.
    samples: Vec<Sampled>,
    labelled: Vec<Labelled>,
}

/// Each is null where no trial recorded it.
#[derive(Serialize, JsonSchema)]
struct Spent {
    trials: usize,
    median_latency_ms: Option<f64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cost: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Sampled {
    task: String,
    case: String,
    score: Option<f64>,
    input: Option<String>,
    target: Option<String>,
    output: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Labelled {
    task: String,
    case: String,
    recorded_score: Option<f64>,
    label: &'static str,
    by: Option<String>,
    note: Option<String>,
}

impl Report {
    /// Without a seed, one follows from the runs' identities, which the publisher cannot pick freely.
    pub fn new(
        subjects: &[Subject],
        baseline: Option<&Baseline>,
        other_attempts: Option<usize>,
        seed: Option<u64>,
    ) -> Self {
        let checks: Vec<_> = subjects.iter().map(|subject| audit::check(&subject.run)).collect();
        let seed = seed.unwrap_or_else(|| {
            Digest::of_parts(checks.iter().map(|check| check.identity.evaluation.0)).number() % 1_000_000
        });
        Self {
            title: baseline.map_or_else(
                || subjects.iter().map(|subject| subject.run.name()).collect::<Vec<_>>().join(", "),
                |baseline| baseline.name.clone(),
            ),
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

    pub fn markdown(&self) -> String {
        let mut blocks = self.blocks();
        let reading = "For the cases behind any number, run evl export RUN --csv; for one case's raw response, evl show RUN --task TASK --case ID --raw.";
        blocks.insert(0, Block::Paragraph(reading.into()));
        document::markdown(&self.title, &blocks)
    }

    pub fn html(&self, subjects: &[Subject]) -> String {
        let cards: Vec<_> = subjects
            .iter()
            .flat_map(|subject| {
                let run = subject.run.name();
                scored_cases(&subject.run).map(move |(task, case, metric)| Card {
                    run: self.among_several(run).map(Into::into),
                    ..card(self.group(run, task), case, metric.as_ref())
                })
            })
            .collect();
        let content = maud::html! {
            h1 { (self.title) }
            p.faint { "Each linked number leads to its cases. For the raw evidence of one: " code { "evl show RUN --task TASK --case ID --raw" } }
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
        (self.runs.len() > 1).then_some(run)
    }
}

fn scored_cases(run: &Run) -> impl Iterator<Item = (&str, &Case, Option<Metric>)> {
    run.tasks.iter().flat_map(|(task, cases)| {
        let metric = run.metrics(task).into_iter().next();
        cases.iter().map(move |case| (task.as_str(), case, metric.clone()))
    })
}

impl RunReport {
    fn new(Subject { run, provenance }: &Subject, mut check: Check, seed: u64) -> Self {
        for field in &mut check.fields {
            field.value = field
                .value
                .take()
                .map(|value| if value.is_local() { "(a local path or address)".into() } else { value });
        }
        check.sent.clear();
        let trials = || run.all_cases().flat_map(|(_, case)| &case.trials);
        let mut latencies: Vec<_> = trials().filter_map(|trial| trial.latency_ms).collect();
        latencies.sort_by(f64::total_cmp);
        let spent = Spent {
            trials: trials().count(),
            median_latency_ms: latencies.get(latencies.len() / 2).copied(),
            input_tokens: trials().filter_map(|trial| trial.usage.input_tokens).reduce(u64::saturating_add),
            output_tokens: trials().filter_map(|trial| trial.usage.output_tokens).reduce(u64::saturating_add),
            cost: trials().filter_map(|trial| trial.cost).reduce(|a, b| a + b),
        };
        let mut drawn: Vec<_> = scored_cases(run).collect();

        let labelled = |(task, case, metric): &(&str, &Case, _)| {
            let label = case.labels.last()?;
            Some(Labelled {
                task: task.to_string(),
                case: case.id.clone(),
                recorded_score: metric_score(case, metric),
                label: label.label.name(),
                by: label.by.clone(),
                note: label.note.clone(),
            })
        };
        let labelled = drawn.iter().filter_map(labelled).collect();
        drawn.sort_by_cached_key(|(task, case, _)| Digest::of_parts([seed.to_string().as_str(), task, &case.id]));
        let sampled = |(task, case, metric): &(&str, &Case, _)| Sampled {
            task: task.to_string(),
            case: case.id.clone(),
            score: metric_score(case, metric),
            input: case.asked().map(|asked| bounded(asked.shown())),
            target: case.asked().and_then(|asked| Some(bounded(asked.target.as_ref()?))),
            output: case
                .trials
                .iter()
                .filter(|trial| trial.error_class.is_none())
                .find_map(|trial| Some(bounded(case.trial_text(trial)?.output.as_ref()?))),
        };
        Self {
            samples: drawn.iter().take(SAMPLE_SIZE).map(sampled).collect(),
            provenance: provenance.as_ref().map(|signed| {
                format!(
                    "Run {}, signed by {} and dated {} by their own clock; tagged {}.",
                    signed.id.short(),
                    signed.authors.join(", "),
                    crate::words::time(signed.opened),
                    signed.tags
                )
            }),
            check,
            spent,
            labelled,
        }
    }
}

fn metric_score(case: &Case, metric: &Option<Metric>) -> Option<f64> {
    case_score(case, metric.as_ref()?)
}

fn card(group: String, case: &Case, metric: Option<&Metric>) -> Card {
    let grade = |trial: &'_ crate::evidence::Trial| metric.and_then(|metric| trial.grade(&metric.name)).cloned();
    let (is_scored, failed) = (case.trials.iter().any(|trial| grade(trial).is_some()), has_failed(case, metric));
    let tags = [
        (is_scored, "scored"),
        (failed, "failed"),
        (failed && case.labels.is_empty(), "unlabelled"),
        (case.has_error(), "errored"),
        (case.trials.iter().any(|trial| trial.is_truncated()), "truncated"),
        (case.trials.iter().filter_map(grade).any(|grade| grade.unparsed), "unparsed"),
        (case.trials.iter().any(|trial| trial.cached), "cached"),
    ];
    let tags = tags
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, tag)| tag)
        .chain(case.absence.map(|why| why.name()))
        .chain(case.labels.last().map(|label| label.label.name()));
    let mut panels = Vec::from_iter(case.asked().and_then(|asked| Some(Panel::of("Target", asked.target.as_ref()?))));
    for trial in &case.trials {
        let (grade, which) =
            (grade(trial), if case.trials.len() > 1 { format!("Trial {}", trial.number) } else { "Output".into() });
        let said = case.trial_text(trial);
        let text =
            said.and_then(|said| said.output.as_deref().or(said.error.as_deref())).or(trial.error_class.as_deref());
        let caption = format!(
            "{which} · recorded score {}",
            grade.as_ref().and_then(|grade| grade.score).map_or("none".into(), |score| score.to_string())
        );
        panels.push(Panel::of(caption, text.unwrap_or(case.absence.map_or("not kept", |why| why.name()))));
        panels.extend(
            said.zip(metric)
                .and_then(|(said, metric)| said.grade(&metric.name)?.reason.as_ref())
                .map(|reason| Panel::of("Grader's reason", reason)),
        );
    }
    let label = |label: &crate::evidence::Label| {
        Panel::of(
            format!("Audit label · {} · {}", label.label.name(), label.by.as_deref().unwrap_or("unsigned")),
            label.note.as_deref().unwrap_or_default(),
        )
    };
    panels.extend(case.labels.iter().map(label));
    Card {
        run: None,
        group,
        id: case.id.clone(),
        tags: tags.map(Into::into).collect(),
        question: bounded(case.asked().map_or("", |asked| asked.shown())),
        panels,
    }
}
