//! A diagnosis on one screen.

use super::{layers, scores};
use crate::audit::{Class, Diagnosis, Finding, Verdict};
use crate::cli::screen::{BAD, BOLD, DIM, DOUBT, GOOD, PLAIN, Screen, WIDTH, at_first_difference};
use crate::words::{clip, quoted, some_of};
use crate::workspace::{Code, Diagnosed, Example, Side};

pub fn draw(screen: &mut Screen, result: &Diagnosed, all: bool) {
    let diagnosis = &result.diagnosis;
    if let Some(baseline) = &result.baseline {
        if baseline.contract_holds {
            screen.item(PLAIN, "", baseline.contract(diagnosis));
        } else {
            screen.item(BAD, "NOT COMPARABLE  ", baseline.contract(diagnosis));
        }
        for objection in &baseline.objections {
            screen.item(DOUBT, "Caution: ", objection);
        }
        for caveat in &baseline.caveats {
            screen.item(DIM, "Caveat: ", caveat);
        }
    }
    draw_diagnosis(screen, diagnosis, all);
    if let Some(first) = result.same_identity.first()
        && diagnosis.cases.outputs_differ > 0
    {
        let repeats = some_of(&result.same_identity);
        screen.field("noise", format!("the ledger has repeats ({repeats}); add --noise {}", quoted(first)));
    }
    if let Some(recorded) = &result.recorded {
        let runs: String = recorded.runs.iter().map(|run| format!("{}, ", run.name)).collect();
        screen.field("recorded", format!("{runs}the diagnosis (record {}); see evl verify", recorded.record));
    }
}

pub fn draw_diagnosis(screen: &mut Screen, diagnosis: &Diagnosis, all: bool) {
    let style = match diagnosis.verdict {
        Verdict::Reproduced => GOOD,
        Verdict::Varied | Verdict::Changed => DOUBT,
        Verdict::Confounded | Verdict::Inconclusive => BAD,
    };
    screen.item(style, &format!("{}  ", diagnosis.verdict.name().to_uppercase()), &diagnosis.summary);
    screen.item(DIM, "  A ", &diagnosis.a);
    screen.item(DIM, "  B ", &diagnosis.b);
    layers::draw(screen, diagnosis, all);
    scores::draw(screen, diagnosis, all);
    if !diagnosis.examples.is_empty() {
        screen.heading("Examples");
    }
    for example in diagnosis.examples.iter().take(at_most(2, all)) {
        draw_example(screen, example);
    }
    draw_findings(screen, diagnosis, all);
    draw_next_steps(screen, diagnosis);
}

/// How many of something to show.
pub(super) fn at_most(few: usize, all: bool) -> usize {
    if all { usize::MAX } else { few }
}

fn draw_example(screen: &mut Screen, example: &Example) {
    let name = clip(&format!("{}/{}", example.task, example.case), 36);
    let room = WIDTH - 4 - name.chars().count();
    // A rendered prompt ends with its question.
    let question = example.input.trim_end().rsplit("\n\n").next().unwrap_or_default();
    screen.item(BOLD, &format!("  {name}  "), clip(question, room));
    let Example { a, b, .. } = example;
    let [output_a, output_b] =
        at_first_difference(a.output.as_deref().unwrap_or_default(), b.output.as_deref().unwrap_or_default(), 46);
    for (name, side, other, output) in [("A", a, b, output_a), ("B", b, a, output_b)] {
        let score = side.score.map_or("-".into(), |score| ((score * 100.0).round() / 100.0).to_string());
        screen.item(DIM, &format!("    {name} {score:<4} "), format!("{output}{}", remarks(side, other)).trim_start());
    }
}

fn remarks(side: &Side, other: &Side) -> String {
    let mut remarks = Vec::new();
    if let Some(class) = &side.error {
        remarks.push(format!("error: {class}"));
    }
    if side.truncated {
        remarks.push("cut off".into());
    }
    if let Some(extracted) = &side.extracted
        && side.extracted != other.extracted
        && side.output == other.output
    {
        remarks.push(format!("read {}", clip(extracted, 10)));
    }
    if let Some(target) = &side.target
        && side.target != other.target
    {
        remarks.push(format!("target {}", clip(target, 10)));
    }
    if side.is_excerpt {
        remarks.push("excerpt".into());
    }
    if remarks.is_empty() { String::new() } else { format!("  ({})", remarks.join(", ")) }
}

fn draw_findings(screen: &mut Screen, diagnosis: &Diagnosis, all: bool) {
    screen.heading("Findings");
    let most = at_most(3, all);
    for class in &diagnosis.classes {
        let own: Vec<_> = diagnosis.findings.iter().filter(|finding| finding.class == *class).collect();
        for finding in own.iter().take(most) {
            screen.item(DOUBT, &format!("  {:<12}", class.name()), &finding.message);
        }
        if own.len() > most {
            screen.field("", format!("and {} more; --all shows them", own.len() - most));
        }
    }
    for suspicion in diagnosis.suspicions.iter().take(at_most(2, all)) {
        screen.field("possible", &suspicion.message);
    }
    if let Some(claim) = &diagnosis.claim
        && claim.supported
    {
        screen.field("claim", format!("{} is supported: {}", claim.layer, claim.reason));
    }
    for note in &diagnosis.notes {
        screen.field("note", note);
    }
    if diagnosis.findings.is_empty() {
        screen.field("none", "B reproduces A");
    }
}

fn draw_next_steps(screen: &mut Screen, diagnosis: &Diagnosis) {
    let mut steps = Vec::new();
    if let Some(finding) = most_pressing(diagnosis) {
        steps.push(finding.next.clone());
    }
    if let Some(probe) = diagnosis.suspicions.first()
        && diagnosis.verdict == Verdict::Varied
        && !steps.contains(&probe.next)
    {
        steps.push(format!("to see the server too: {}", probe.next));
    }
    for (label, step) in ["next", ""].into_iter().zip(steps) {
        screen.item(BOLD, &format!("  {label:<12}"), step);
    }
}

/// What blocks a judgment comes first, and a confounded pair needs an experiment before anything else.
fn most_pressing(diagnosis: &Diagnosis) -> Option<&Finding> {
    let order = match diagnosis.verdict {
        Verdict::Inconclusive => [Class::Execution, Class::Contract, Class::Evidence, Class::Identity],
        _ => [Class::Attribution, Class::Variation, Class::Identity, Class::Execution],
    };
    let class = order.into_iter().find(|class| diagnosis.classes.contains(class))?;
    let mut own = diagnosis.findings.iter().filter(|finding| finding.class == class);
    // Whatever stopped a run says more than that it stopped.
    own.clone().rfind(|finding| finding.code != Code::Unfinished).or(own.next())
}
