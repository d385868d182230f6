//! Why two runs differ.

use super::check::faults;
use super::compare::{self, Comparison};
use super::finding::{Class, Finding, classes};
use super::layers::{self, LayerReport, LayerStatus};
use super::noise::{self, Noise};
use super::pairing::{Pair, Pairing};
use super::tally::{Tally, case_score};
use super::{explain, suite};
use crate::evidence::{Case, CaseText, Layer, Metric, Run, Setting};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What to take into account beyond the two runs.
#[derive(Debug, Clone, Default)]
pub struct DiagnoseOptions<'a> {
    /// A layer that someone credits with the difference.
    pub claim: Option<Layer>,
    /// The layers that are meant to differ. Empty means the model.
    pub varying: Vec<Layer>,
    /// Repeats of either run, from which to measure noise.
    pub noise: Vec<&'a Run>,
    /// Count circumstances as a change of the runtime layer.
    pub strict: bool,
    /// The true difference for which to work out the cases needed.
    pub effect: Option<f64>,
    /// How many differing cases to quote. The default is three.
    pub examples: Option<usize>,
}

/// The first that fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// A failure of either run prevents a judgment.
    Inconclusive,
    /// Two or more layers changed.
    Confounded,
    /// One layer changed.
    Changed,
    /// No layer changed, yet the results differ.
    Varied,
    /// No layer changed, and the results are equal.
    Reproduced,
}

impl Verdict {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        ["inconclusive", "confounded", "changed", "varied", "reproduced"][self as usize]
    }
}

/// Why two runs differ.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Diagnosis {
    /// The first run's name.
    pub a: String,
    /// The second run's name.
    pub b: String,
    /// The outcome in one word.
    pub verdict: Verdict,
    /// The outcome in one sentence.
    pub summary: String,
    /// The same cases were scored in both runs, and only the layers that are meant to vary changed.
    pub comparable: bool,
    /// What makes them not comparable.
    pub incomparable: Vec<String>,
    /// The classes of `findings`.
    pub classes: Vec<Class>,
    /// The classes of `suspicions`.
    pub possible: Vec<Class>,
    /// All seven, in order.
    pub layers: Vec<LayerReport>,
    /// What neither run could observe.
    pub unobservable: Vec<String>,
    /// How the cases paired up.
    pub cases: Counts,
    /// Each metric of each task, then of each suite.
    pub scores: Vec<Comparison>,
    /// Each task's main metric by segment.
    pub segments: Vec<Comparison>,
    /// Null unless there were trials or repeats to measure it from.
    pub noise: Option<Noise>,
    /// The answer to a claim.
    pub claim: Option<Claim>,
    /// What the evidence shows.
    pub findings: Vec<Finding>,
    /// What the evidence suggests but cannot show.
    pub suspicions: Vec<Finding>,
    /// Worth knowing, and no failure.
    pub notes: Vec<String>,
    /// Cases that differ, those whose score moved first.
    pub examples: Vec<Example>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Counts {
    pub paired: usize,
    pub only_a: usize,
    pub only_b: usize,
    pub outputs_differ: usize,
    pub scores_differ: usize,
    /// Pairs in which both outputs could be read.
    pub outputs_compared: usize,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Claim {
    pub layer: Layer,
    pub supported: bool,
    pub reason: String,
}

/// One case in both runs.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Example {
    pub task: String,
    pub case: String,
    pub input: String,
    pub a: Side,
    pub b: Side,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Side {
    pub output: Option<String>,
    /// There was an output, and its text could not be read again.
    pub is_excerpt: bool,
    pub target: Option<String>,
    pub extracted: Option<String>,
    pub score: Option<f64>,
    pub truncated: bool,
    pub error: Option<String>,
}

/// Says why `b` differs from `a`.
pub fn diagnose(a: &Run, b: &Run, options: &DiagnoseOptions) -> Diagnosis {
    let (runs, owned_tallies, pairing) = ([a, b], [Tally::of(a), Tally::of(b)], Pairing::new(a, b));
    let tallies = owned_tallies.each_ref();
    let (scores, segments) = compare::scores(runs, tallies, &pairing, options.effect);
    let (cases, examples) = count_cases(runs, tallies, &pairing, options.examples.unwrap_or(3));
    let (repeats, notes) = repeats(runs, tallies, &options.noise);
    let hidden = b.unobservable();
    let mut diagnosis = Diagnosis {
        a: a.name.clone(),
        b: b.name.clone(),
        verdict: Verdict::Inconclusive,
        summary: String::new(),
        comparable: false,
        incomparable: Vec::new(),
        classes: Vec::new(),
        possible: Vec::new(),
        layers: layers::compare(runs, tallies, &pairing),
        unobservable: a.unobservable().intersection(&hidden).cloned().collect(),
        noise: noise::measure(runs, &pairing, &repeats),
        claim: None,
        findings: Vec::new(),
        suspicions: Vec::new(),
        cases,
        scores,
        segments,
        notes,
        examples,
    };
    diagnosis.promote_circumstances(runs, options.strict);
    let [of_a, of_b] =
        [0, 1].map(|side| faults(runs[side], tallies[side], &suite::all_scores(runs[side], tallies[side])));
    diagnosis.add_faults(of_a, of_b);
    explain::add_pair_faults(&mut diagnosis, runs, &pairing);
    let is_incomplete = (0..2).any(|side| !runs[side].is_finished() || tallies[side].total().unscored() > 0);
    diagnosis.verdict = diagnosis.judge(is_incomplete);
    diagnosis.incomparable = diagnosis.breaches(runs, tallies, &pairing, &options.varying);
    diagnosis.comparable = diagnosis.incomparable.is_empty();
    explain::explain(&mut diagnosis, runs, &pairing, options.claim);
    diagnosis.findings.sort_by_key(|finding| finding.class);
    diagnosis.classes = classes(&diagnosis.findings);
    diagnosis.possible = classes(&diagnosis.suspicions);
    diagnosis
}

impl Diagnosis {
    /// The layers that changed.
    pub fn changed_layers(&self) -> Vec<Layer> {
        self.layers.iter().filter(|report| report.status == LayerStatus::Changed).map(|report| report.layer).collect()
    }

    pub(super) fn results_differ(&self) -> bool {
        self.cases.outputs_differ + self.cases.scores_differ > 0
    }

    /// The same diagnosis without any case's text, any prompt, or any local path: what a ledger may keep.
    pub(crate) fn without_text(&self, [a, b]: [&str; 2]) -> Self {
        let mut stored = Self { a: a.into(), b: b.into(), examples: Vec::new(), segments: Vec::new(), ..self.clone() };
        // The commands name the runs as they were typed, which may be as paths.
        stored.findings.iter_mut().chain(&mut stored.suspicions).for_each(|finding| finding.next.clear());
        for report in &mut stored.layers {
            for change in report.changes.iter_mut().chain(&mut report.follow_on).chain(&mut report.circumstances) {
                for value in [&mut change.a, &mut change.b] {
                    match change.cases {
                        Some(_) => *value = Setting::Default,
                        None => value.conceal_if_private(Some(report.layer)),
                    }
                }
            }
        }
        stored
    }

    /// Circumstances count as a change when asked, or when nothing else can explain a difference beyond noise.
    fn promote_circumstances(&mut self, runs: [&Run; 2], strict: bool) {
        // A replay has another harness and often another address by its nature, so neither points to a cause.
        // Whatever stands behind that address may differ too, so no other circumstance can be blamed either.
        let is_resent = runs.into_iter().any(is_sent_by_evl)
            && self.layers[Layer::Runtime as usize]
                .circumstances
                .iter()
                .any(|change| ["harness_version", "endpoint"].contains(&change.field.as_str()));
        let is_unexplained =
            !is_resent && self.changed_layers().is_empty() && self.noise.as_ref().is_some_and(|noise| noise.exceeded);
        let runtime = &mut self.layers[Layer::Runtime as usize];
        // More trials cannot make any one trial come out otherwise.
        let promoted =
            runtime.circumstances.extract_if(.., |change| strict || (is_unexplained && change.field != "trials"));
        runtime.changes.extend(promoted);
        if !runtime.changes.is_empty() {
            runtime.status = LayerStatus::Changed;
        }
    }

    fn add_faults(&mut self, of_a: Vec<Finding>, mut of_b: Vec<Finding>) {
        let named = |who: &str, finding: Finding| Finding { message: format!("{who}: {}", finding.message), ..finding };
        for finding in of_a {
            let twin = of_b.iter().position(|other| other.message == finding.message).map(|at| of_b.remove(at));
            self.findings.push(named(if twin.is_some() { "both runs" } else { "A" }, finding));
        }
        self.findings.extend(of_b.into_iter().map(|finding| named("B", finding)));
    }

    fn judge(&self, is_incomplete: bool) -> Verdict {
        let is_hindered = self
            .findings
            .iter()
            .any(|finding| matches!(finding.class, Class::Execution | Class::Contract | Class::Evidence));
        match self.changed_layers().len() {
            _ if is_incomplete => Verdict::Inconclusive,
            0 if is_hindered => Verdict::Inconclusive,
            0 if self.results_differ() => Verdict::Varied,
            0 => Verdict::Reproduced,
            1 => Verdict::Changed,
            _ => Verdict::Confounded,
        }
    }

    /// The ways in which the pair breaks a baseline's contract.
    fn breaches(&self, runs: [&Run; 2], tallies: [&Tally; 2], pairing: &Pairing, varying: &[Layer]) -> Vec<String> {
        let may_vary = |layer: Layer| if varying.is_empty() { layer == Layer::Model } else { varying.contains(&layer) };
        let fixed = self.layers.iter().filter(|report| !may_vary(report.layer));
        let changed: BTreeSet<_> =
            fixed.flat_map(|report| report.changes.iter().map(|change| (report.layer, &change.field))).collect();
        let mut breaches: Vec<_> =
            changed.into_iter().map(|(layer, field)| format!("{layer}.{field} changed")).collect();
        let totals = tallies.map(Tally::total);
        let is_unverified = |task: &super::pairing::TaskPairs| {
            let [a, b] =
                [0, 1].map(|side| runs[side].profile.tasks.get(task.names[side]).and_then(|profile| profile.ids));
            (a.is_none() || a != b)
                && task
                    .pairs
                    .iter()
                    .any(|pair| pair.is_same_case().is_none() && (pair.a.absence.is_some() || pair.b.absence.is_some()))
        };
        for (is_broken, breach) in [
            (runs.iter().any(|run| !run.is_finished()), "a run is unfinished"),
            (totals.iter().any(|total| total.unscored() > 0), "planned cases have no score"),
            (
                self.cases.paired == 0 || totals.iter().any(|total| total.unlogged + total.unreadable > 0),
                "the cases behind the scores are not all at hand",
            ),
            (self.cases.only_a + self.cases.only_b > 0, "the runs scored different cases"),
            (
                pairing.pairs().any(|(_, pair)| pair.is_same_case() == Some(false)) && may_vary(Layer::Task),
                "cases were edited",
            ),
            (pairing.tasks.iter().any(is_unverified), "cases that cannot be read may differ"),
            (runs[0].manifest.test_double != runs[1].manifest.test_double, "one run used a test double"),
        ] {
            breaches.extend(is_broken.then(|| breach.to_owned()));
        }
        breaches
    }
}

fn is_sent_by_evl(run: &Run) -> bool {
    let harness = run.manifest.settings.circumstances.get("harness_version");
    harness.and_then(Setting::as_str).is_some_and(|version| version.starts_with("evl-"))
}

/// Pairs each noise run with the run that it repeats. One that repeats neither is left out, with a note.
fn repeats<'a>(runs: [&'a Run; 2], tallies: [&Tally; 2], noise: &[&'a Run]) -> (Vec<Pairing<'a>>, Vec<String>) {
    let (mut pairings, mut notes) = (Vec::new(), Vec::new());
    for repeat in noise {
        let tally = Tally::of(repeat);
        let repeated = (0..2).map(|side| (side, Pairing::new(runs[side], repeat))).find(|(side, pairing)| {
            layers::compare([runs[*side], repeat], [tallies[*side], &tally], pairing)
                .iter()
                .all(|report| report.status != LayerStatus::Changed)
        });
        match repeated {
            _ if runs.iter().any(|run| run.name == repeat.name) => {
                notes.push(format!("{} is one of the two runs, so it measures no noise", repeat.name))
            }
            Some((_, pairing)) => pairings.push(pairing),
            None => {
                notes.push(format!("{} has the configuration of neither run, so it measures no noise", repeat.name))
            }
        }
    }
    (pairings, notes)
}

fn count_cases(runs: [&Run; 2], tallies: [&Tally; 2], pairing: &Pairing, wanted: usize) -> (Counts, Vec<Example>) {
    let lone = |side: usize| {
        let in_lone_tasks = pairing.lone_tasks[side].iter().map(|task| runs[side].cases(task).len());
        pairing.tasks.iter().map(|task| task.only[side].len()).chain(in_lone_tasks).sum()
    };
    let (mut counts, mut differing) = (Counts { only_a: lone(0), only_b: lone(1), ..Counts::default() }, Vec::new());
    for task in &pairing.tasks {
        let metrics = compare::shared_metrics(tallies, task.names);
        for pair in &task.pairs {
            let moved = metrics.iter().find(|[a, b]| {
                case_score(pair.a, a).zip(case_score(pair.b, b)).is_some_and(|(a, b)| (a - b).abs() > 1e-9)
            });
            let outputs_differ = pair.outputs_differ();
            counts.paired += 1;
            counts.outputs_compared += usize::from(outputs_differ.is_some());
            counts.outputs_differ += usize::from(outputs_differ == Some(true));
            counts.scores_differ += usize::from(moved.is_some());
            if moved.is_some() || outputs_differ == Some(true) || pair.a.has_error() != pair.b.has_error() {
                let is_cut = pair.a.text.is_none() || pair.b.text.is_none();
                differing.push(((moved.is_none(), is_cut), task.names, *pair, moved.or(metrics.first()).copied()));
            }
        }
    }
    differing.sort_by_key(|(rank, ..)| *rank);
    differing.truncate(wanted);
    let of_a: Vec<_> = differing.iter().map(|(_, names, pair, _)| (names[0], pair.a)).collect();
    let of_b: Vec<_> = differing.iter().map(|(_, names, pair, _)| (names[1], pair.b)).collect();
    // A source that can no longer be read costs the examples their words, and changes no verdict.
    let texts_a = runs[0].texts(&of_a).unwrap_or_else(|_| vec![CaseText::default(); of_a.len()]);
    let texts_b = runs[1].texts(&of_b).unwrap_or_else(|_| vec![CaseText::default(); of_b.len()]);
    let mut examples = Vec::new();
    for ((_, names, pair, metrics), (a, b)) in differing.into_iter().zip(texts_a.iter().zip(&texts_b)) {
        examples.push(example(names[0], pair, [a, b], metrics));
    }
    (counts, examples)
}

fn example(task: &str, pair: Pair, [text_a, text_b]: [&CaseText; 2], metrics: Option<[&Metric; 2]>) -> Example {
    let side = |case: &Case, text: &CaseText, other: &Case, metric: Option<&Metric>| {
        // With several trials, the one to show is one that the other run never gave.
        let is_new = |trial: &&crate::evidence::Trial| {
            !other.outputs().any(|output| Some(output.digest) == trial.output.map(|own| own.digest))
        };
        let trial = case.trials.iter().find(is_new).or(case.trials.first());
        let said = trial.and_then(|trial| text.trial(trial.number));
        let output = said.and_then(|said| said.output.clone());
        Side {
            is_excerpt: output.is_none() && trial.is_some_and(|trial| trial.output.is_some()),
            output,
            target: text.asked.target.as_deref().map(Into::into),
            extracted: said.zip(metric).and_then(|(said, metric)| said.grade(&metric.name)?.extracted.clone()),
            score: metric.and_then(|metric| case_score(case, metric)),
            truncated: trial.is_some_and(|trial| trial.is_truncated()),
            error: trial.and_then(|trial| trial.error_class.as_deref().map(Into::into)),
        }
    };
    Example {
        task: task.into(),
        case: pair.a.id.clone(),
        input: if pair.a.content.is_some() { text_a } else { text_b }.asked.shown().into(),
        a: side(pair.a, text_a, pair.b, metrics.map(|[a, _]| a)),
        b: side(pair.b, text_b, pair.a, metrics.map(|[_, b]| b)),
    }
}
