//! Why two runs differ.

mod changes;
mod comparable;
mod examples;
mod facts;
mod faults;
mod possible;
#[cfg(test)]
mod tests;

pub use examples::{Example, Side};
pub use facts::PairCounts;
pub(super) use facts::PairFacts;
pub(super) use faults::shared_cache;

use super::check::Facts;
use super::compare::{self, Comparison};
use super::finding::{Class, Finding, Found, WhichRun, classes, effect, in_words, names};
use super::layers::{self, LayerReport};
use super::noise::Noise;
use super::tally::Tally;
use crate::evidence::{Layer, Run, Setting};
use crate::parallel;
use crate::words::some_of;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The rules that take two runs. Within a class, findings are told in this order.
const RULES: &[fn(&PairFacts) -> Vec<Found>] = &[
    faults::shared_cache,
    faults::headlines_differ,
    faults::nothing_to_compare,
    changes::layers_changed,
    changes::confounded,
    changes::results_varied,
    changes::claim_unsupported,
    possible::indirect_change,
    possible::outputs_unexplained,
    possible::template_suspected,
    possible::unseen_change,
    possible::circumstances_differ,
];

/// A fault of one of these classes leaves equal settings unjudged. The first is the gravest.
const HINDRANCES: [Class; 3] = [Class::Execution, Class::Contract, Class::Evidence];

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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
        self.into()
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
    pub cases: PairCounts,
    /// Each metric of each task, then of each suite.
    pub scores: Vec<Comparison>,
    /// Each task's main metric by segment.
    pub segments: Vec<Comparison>,
    /// Null unless there were trials or repeats to measure it from.
    pub noise: Option<Noise>,
    /// The answer to a claim.
    pub claim: Option<Attribution>,
    /// What the evidence shows.
    pub findings: Vec<Finding>,
    /// What the evidence suggests but cannot show.
    pub suspicions: Vec<Finding>,
    /// Worth knowing, and no failure.
    pub notes: Vec<String>,
    /// Cases that differ, those whose score moved first.
    pub examples: Vec<Example>,
}

/// Whether the evidence supports crediting one layer with the difference.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Attribution {
    /// The layer that was claimed.
    pub layer: Layer,
    /// Whether the claim stands.
    pub supported: bool,
    /// Why, or why not.
    pub reason: String,
}

/// Says why `b` differs from `a`.
pub fn diagnose(a: &Run, b: &Run, options: &DiagnoseOptions) -> Diagnosis {
    let tallies: [Tally; 2] = parallel::join(|| Tally::of(a), || Tally::of(b)).into();
    let mut facts = PairFacts::of([a, b], tallies.each_ref(), options);
    let (scores, segments) = compare::scores(facts.runs, facts.tallies, &facts.pairing, options.effect);
    let mut found = facts.own_faults.clone();
    for rule in RULES {
        found.extend(rule(&facts));
    }
    let verdict = verdict(&facts, &found);
    let summary = summary(&facts, verdict, &found);
    let incomparable = facts.why_incomparable(&options.varying);
    let claim = options.claim.map(|layer| changes::judge_claim(&facts, layer, &scores));
    let (findings, suspicions) = in_words(found, &a.name, &b.name);
    let examples = examples::fetch(&mut facts, options.examples.unwrap_or(3));
    let mut notes = facts.notes;
    if a.manifest.test_double || b.manifest.test_double {
        notes.push("answers from a test double say nothing about a live model".into());
    }
    Diagnosis {
        a: a.name.clone(),
        b: b.name.clone(),
        verdict,
        summary,
        comparable: incomparable.is_empty(),
        incomparable,
        classes: classes(&findings),
        possible: classes(&suspicions),
        layers: facts.layers,
        unobservable: facts.unobservable,
        cases: facts.cases,
        scores,
        segments,
        noise: facts.noise,
        claim,
        findings,
        suspicions,
        notes,
        examples,
    }
}

impl Diagnosis {
    /// The layers that changed.
    pub fn changed_layers(&self) -> Vec<Layer> {
        layers::changed(&self.layers).map(|report| report.layer).collect()
    }

    /// The same diagnosis without any case's text, any prompt, or any local path. It still has ids and digests.
    pub(crate) fn without_text(&self, [a, b]: [&str; 2]) -> Self {
        let mut stored = Self { a: a.into(), b: b.into(), examples: Vec::new(), segments: Vec::new(), ..self.clone() };
        for finding in stored.findings.iter_mut().chain(&mut stored.suspicions) {
            // The commands name the runs as they were typed, which may be as paths.
            finding.next.clear();
            finding.case = None;
        }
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
}

/// The faults that each run shows on its own. One that both show alike is told once.
fn own_faults(runs: [&Run; 2], tallies: [&Tally; 2]) -> Vec<Found> {
    let faults = |side: usize| -> Vec<_> {
        Facts::of(runs[side], tallies[side]).apply_rules().into_iter().filter(Found::is_fault).collect()
    };
    let (of_a, mut of_b) = parallel::join(|| faults(0), || faults(1));
    let mut all = Vec::new();
    for found in of_a {
        let mut side = WhichRun::A;
        if let Some(twin) = of_b.iter().position(|other| other.is_like(&found)) {
            of_b.remove(twin);
            side = WhichRun::Both;
        }
        all.push(Found { side: Some(side), ..found });
    }
    all.extend(of_b.into_iter().map(|found| Found { side: Some(WhichRun::B), ..found }));
    all
}

/// The gravest fault that stands in the way of a judgment.
fn hindrance(found: &[Found]) -> Option<&Found> {
    HINDRANCES.into_iter().find_map(|class| found.iter().find(|found| found.is_fault() && found.class() == class))
}

fn verdict(facts: &PairFacts, found: &[Found]) -> Verdict {
    if facts.is_incomplete() {
        return Verdict::Inconclusive;
    }
    match facts.changed.len() {
        0 if hindrance(found).is_some() => Verdict::Inconclusive,
        0 if facts.results_differ() => Verdict::Varied,
        0 => Verdict::Reproduced,
        1 => Verdict::Changed,
        _ => Verdict::Confounded,
    }
}

fn summary(facts: &PairFacts, verdict: Verdict, found: &[Found]) -> String {
    let effect = effect(&facts.cases, facts.has_scores);
    let changed = names(&facts.changed);
    match verdict {
        Verdict::Inconclusive => {
            let obstacle = hindrance(found).map_or("A run is incomplete".into(), Found::message);
            format!("The runs cannot be judged. {obstacle}.")
        }
        Verdict::Confounded => {
            format!("{} layers changed ({changed}), so none gets the credit; {effect}.", facts.changed.len())
        }
        Verdict::Changed => {
            let fields = some_of(layers::changed(&facts.layers).flat_map(LayerReport::changed_fields));
            let withheld = layers::withheld(&facts.layers);
            if withheld.is_empty() {
                format!("One layer changed, {changed} ({fields}); {effect}.")
            } else {
                let withheld = names(&withheld);
                format!(
                    "At least one layer changed, {changed} ({fields}), and {withheld} cannot be compared; {effect}."
                )
            }
        }
        Verdict::Varied => format!("No recorded layer changed, yet {effect}."),
        Verdict::Reproduced => format!("No recorded layer changed, and {effect}."),
    }
}
