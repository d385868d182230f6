//! A diagnosis on one screen.

use super::Diagnosed;
use crate::audit::{Change, Class, Comparison, Coverage, Diagnosis, Example, Finding, LayerStatus, Verdict};
use crate::cli::screen::{
    self, BAD, BOLD, DIM, DOUBT, GOOD, PLAIN, Screen, WIDTH, at_first_difference, clip, number, signed,
};

use crate::words::{count, quoted, some_of};
use serde_json::Value;

pub fn draw(screen: &mut Screen, result: &Diagnosed, all: bool) {
    let diagnosis = &result.diagnosis;
    if let Some(baseline) = &result.baseline {
        let (style, label) = if baseline.contract_holds { (PLAIN, "") } else { (BAD, "NOT COMPARABLE  ") };
        screen.item(style, label, baseline.contract(diagnosis));
        baseline.objections.iter().for_each(|objection| screen.item(DOUBT, "Caution: ", objection));
        baseline.caveats.iter().for_each(|caveat| screen.item(DIM, "Caveat: ", caveat));
    }
    draw_diagnosis(screen, diagnosis, all);
    if let Some(first) = result.same_identity.first().filter(|_| diagnosis.cases.outputs_differ > 0) {
        screen.field(
            "noise",
            format!("the ledger has repeats ({}); add --noise {}", some_of(&result.same_identity), quoted(first)),
        );
    }
    if let Some(recorded) = &result.recorded {
        let runs = recorded.runs.iter().map(|run| format!("{}, ", run.name)).collect::<String>();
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
    let most = |few: usize| if all { usize::MAX } else { few };
    layers(screen, diagnosis, most(3));
    scores(screen, diagnosis, all);
    if !diagnosis.examples.is_empty() {
        screen.heading("Examples");
        diagnosis.examples.iter().take(most(2)).for_each(|example| self::example(screen, example));
    }
    findings(screen, diagnosis, most(2));
}

fn layers(screen: &mut Screen, diagnosis: &Diagnosis, most: usize) {
    screen.heading("Layers");
    for report in &diagnosis.layers {
        let (style, status) = match report.status {
            LayerStatus::Changed => (DOUBT, "CHANGED"),
            LayerStatus::Circumstantial => (PLAIN, "same*"),
            other => (DIM, other.name()),
        };
        let mut label = format!("  {:<10}{status:<9}", report.layer);
        let marked = report
            .changes
            .iter()
            .map(|change| (change, ""))
            .chain(report.circumstances.iter().map(|change| (change, "*")));
        let changes: Vec<_> =
            marked.chain(report.follow_on.iter().filter(|_| most == usize::MAX).map(|change| (change, ""))).collect();
        let mut lines: Vec<_> = changes.iter().take(most).flat_map(|(change, mark)| describe(change, mark)).collect();
        lines.extend((changes.len() > most).then(|| format!("and {} more; --all shows them", changes.len() - most)));
        let follow_on = report.follow_on.iter().filter(|change| change.cases.is_none() && most < usize::MAX);
        let (fields, roots): (std::collections::BTreeSet<_>, Vec<_>) =
            follow_on.map(|change| (&change.field, change.follows.as_deref())).unzip();
        lines.extend(
            roots.first().map(|root| format!("{} followed from {}", some_of(&fields), root.unwrap_or_default())),
        );
        if lines.is_empty() {
            screen.item(style, label.trim_end(), "");
        }
        for line in lines {
            screen.item(style, &std::mem::replace(&mut label, " ".repeat(21)), line);
        }
    }
    if !diagnosis.unobservable.is_empty() {
        screen.item(DIM, "  not seen  ", some_of(&diagnosis.unobservable));
    }
    if diagnosis.layers.iter().any(|report| !report.circumstances.is_empty()) {
        screen.item(DIM, "  * a circumstance, outside the identity; --strict counts it", "");
    }
}

/// A change in one line, or in three where its values are long.
fn describe(change: &Change, mark: &str) -> Vec<String> {
    let json_a = change.a.to_json();
    let json_b = change.b.to_json();
    const ROOM: usize = WIDTH - 21;
    let (mut field, mut a, mut b) = (format!("{mark}{}", change.field), &*json_a, &*json_b);
    // Of two structures that differ in one place, only that place is of interest.
    while let Some((step, inner_a, inner_b)) = only_difference(a, b) {
        (field, a, b) = (format!("{}{step}", field), inner_a, inner_b);
    }
    let field = if field.len() > 32 {
        format!("{mark}{}…{}", change.field, &field[field.rfind('.').unwrap_or(field.len())..])
    } else {
        field
    };
    let spell = |value: &Value| match value {
        Value::Array(items) if items.iter().all(Value::is_string) && change.field == "tasks" => {
            some_of(items.iter().filter_map(Value::as_str))
        }
        _ => crate::evidence::Setting::from(value.clone()).to_string(),
    };
    let mut scope =
        Vec::from_iter(change.cases.filter(|&cases| cases > 0).map(|cases| format!("of {}", count(cases, "case"))));
    scope.extend((!change.tasks.is_empty()).then(|| format!("in {}", some_of(&change.tasks))));
    scope.extend(change.case.as_ref().map(|case| format!("(first: {case})")));
    scope.extend(change.follows.as_ref().map(|root| format!("after {root}")));
    let (title, a, b) = ([field].into_iter().chain(scope).collect::<Vec<_>>().join(" "), spell(a), spell(b));
    let short = screen::plain(&format!("{title}: {a} → {b}"));
    if short.chars().count() <= ROOM {
        return vec![short];
    }
    let [a, b] = at_first_difference(&a, &b, ROOM - 2);
    vec![format!("{title}:"), format!("A {a}"), format!("B {b}")]
}

fn only_difference<'a>(a: &'a Value, b: &'a Value) -> Option<(String, &'a Value, &'a Value)> {
    let differing: Vec<_> = match (a, b) {
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).enumerate().map(|(at, (a, b))| (format!("[{at}]"), a, b)).collect()
        }
        (Value::Object(ours), Value::Object(theirs))
            if !ours.contains_key("sha256") && !theirs.contains_key("sha256") =>
        {
            ours.keys()
                .chain(theirs.keys().filter(|key| !ours.contains_key(*key)))
                .map(|key| (format!(".{key}"), &a[key], &b[key]))
                .collect()
        }
        _ => return None,
    };
    let mut differing = differing.into_iter().filter(|(_, a, b)| a != b);
    differing.next().filter(|_| differing.next().is_none())
}

fn scores(screen: &mut Screen, diagnosis: &Diagnosis, all: bool) {
    let mut rows: Vec<_> =
        diagnosis.scores.iter().filter(|row| all || row.is_main || diagnosis.scores.len() <= 6).collect();
    if !all && rows.len() > 6 {
        let size = |row: &Comparison| row.difference.map_or(f64::MAX, f64::abs);
        rows.sort_by(|a, b| {
            (b.is_suite, b.is_beyond_chance())
                .cmp(&(a.is_suite, a.is_beyond_chance()))
                .then(size(b).total_cmp(&size(a)))
        });
        rows.truncate(6);
    }
    let hidden = diagnosis.scores.len() - rows.len();
    rows.extend(diagnosis.segments.iter().filter(|_| all));
    let Some(first) = rows.first() else { return };
    let one_metric = rows.iter().all(|row| row.metric == first.metric);
    screen.heading(if one_metric { format!("Scores ({})", first.metric) } else { "Scores".into() });
    let mut table = vec![["task", "A", "B", "B-A", "95% interval", "cases"].map(String::from).to_vec()];
    for row in &rows {
        let name = [
            Some(row.task.as_str()),
            row.segment.as_deref(),
            (!one_metric).then_some(&row.metric),
            row.lower_is_better.then_some("↓"),
        ];
        let cases =
            row.paired.as_ref().map_or(if row.difference.is_some() { "unpaired" } else { "" }.into(), |paired| {
                format!("{} paired", paired.cases)
            });
        let name = name.into_iter().flatten().collect::<Vec<_>>().join(" ");
        table.push(vec![
            name,
            number(row.a),
            number(row.b),
            signed(row.difference),
            screen::interval(row.interval, signed),
            cases,
        ]);
    }
    screen.table(&table);
    if hidden > 0 {
        screen.item(DIM, "  ", format!("and {hidden} more; --all shows them"));
    }
    for row in rows.iter().filter(|row| !row.is_suite && row.is_main).take(if all { usize::MAX } else { 3 }) {
        let Some(paired) = row.paired.as_ref().filter(|_| row.only_a.is_some() || row.only_b.is_some()) else {
            continue;
        };
        let apart = [("A", &row.only_a), ("B", &row.only_b)].into_iter().filter_map(|(side, only)| {
            only.as_ref().map(|only| format!("; {} only in {side} score {:.3}", only.cases, only.score))
        });
        screen.item(
            DIM,
            "  ",
            format!(
                "{}: paired cases score {:.3} and {:.3}{}",
                row.task,
                paired.a,
                paired.b,
                apart.collect::<String>()
            ),
        );
    }
    denominators(screen, diagnosis);
    chance(screen, diagnosis, all);
}

/// Sums up the intervals of the table by one rule: whether they leave out zero.
fn chance(screen: &mut Screen, diagnosis: &Diagnosis, all: bool) {
    let rows = || diagnosis.scores.iter().chain(diagnosis.segments.iter().filter(|_| all));
    let name = |row: &Comparison| match (&row.segment, row.is_main) {
        (Some(segment), _) => format!("{} {segment}", row.task),
        (None, false) => format!("{} {}", row.task, row.metric),
        (None, true) => row.task.clone(),
    };
    let beyond = some_of(rows().filter(|row| row.is_beyond_chance()).map(name));
    if !beyond.is_empty() {
        let each = if rows().count() > 1 { ", each taken alone" } else { "" };
        let tested: Vec<_> = rows().filter(|row| row.p_holm.is_some()).collect();
        let standing = some_of(tested.iter().copied().filter(|row| row.p_holm < Some(0.05)).map(name));
        let holm = match tested.len() {
            0 | 1 => String::new(),
            tasks => {
                format!(" Allowing for {tasks} tasks (Holm): {}.", if standing.is_empty() { "none" } else { &standing })
            }
        };
        return screen.item(DIM, "  ", format!("Beyond chance (the interval leaves out 0{each}): {beyond}.{holm}"));
    }
    let size = |row: &&Comparison| row.difference.map_or(0.0, f64::abs);
    let moved = || rows().filter(|row| size(row) > 0.0);
    if moved().next().is_none() || moved().any(|row| row.interval.is_none()) {
        return;
    }
    let largest = moved().filter(|row| row.is_main && !row.is_suite).max_by(|a, b| size(a).total_cmp(&size(b)));
    let power = largest.and_then(|row| {
        Some(format!(
            " {} can detect a true change of {:.2}; to detect one of {} it would need {}.",
            row.task,
            row.mde?,
            number(row.effect.map(f64::abs)),
            count(row.cases_needed?, "case")
        ))
    });
    screen.item(
        DIM,
        "  ",
        format!("No score moved beyond chance: every interval includes 0.{}", power.unwrap_or_default()),
    );
}

fn denominators(screen: &mut Screen, diagnosis: &Diagnosis) {
    let of = |side: usize| {
        Coverage::sum(
            diagnosis
                .scores
                .iter()
                .filter(|row| row.is_main && !row.is_suite)
                .filter_map(|row| row.coverage[side].as_ref()),
        )
    };
    match [of(0), of(1)].map(|coverage| crate::cli::check::denominator(&coverage)) {
        [a, b] if a == b => screen.item(DIM, "  ", format!("Each run: {a}.")),
        [a, b] => screen.item(DIM, "  ", format!("A: {a}. B: {b}.")),
    }
}

fn example(screen: &mut Screen, example: &Example) {
    let name = clip(&format!("{}/{}", example.task, example.case), 36);
    let room = WIDTH - 4 - name.chars().count();
    // A rendered prompt ends with its question.
    let question = example.input.trim_end().rsplit("\n\n").next().unwrap_or_default();
    screen.item(BOLD, &format!("  {name}  "), clip(question, room));
    let (a, b) = (&example.a, &example.b);
    let outputs =
        at_first_difference(a.output.as_deref().unwrap_or_default(), b.output.as_deref().unwrap_or_default(), 46);
    for ((name, side), output) in [("A", a), ("B", b)].into_iter().zip(outputs) {
        let mut remarks = Vec::from_iter(side.error.as_ref().map(|class| format!("error: {class}")));
        remarks.extend(side.truncated.then(|| "cut off".into()));
        remarks.extend(
            side.extracted
                .as_ref()
                .filter(|_| a.extracted != b.extracted && a.output == b.output)
                .map(|text| format!("read {}", clip(text, 10))),
        );
        remarks.extend(
            side.target.as_ref().filter(|_| a.target != b.target).map(|text| format!("target {}", clip(text, 10))),
        );
        remarks.extend(side.is_excerpt.then(|| "excerpt".into()));
        let remarks = if remarks.is_empty() { String::new() } else { format!("  ({})", remarks.join(", ")) };
        let score = side.score.map_or("-".into(), |score| ((score * 100.0).round() / 100.0).to_string());
        screen.item(DIM, &format!("    {name} {score:<4} "), format!("{output}{remarks}").trim_start());
    }
}

fn findings(screen: &mut Screen, diagnosis: &Diagnosis, most: usize) {
    screen.heading("Findings");
    for class in &diagnosis.classes {
        let own: Vec<_> = diagnosis.findings.iter().filter(|finding| finding.class == *class).collect();
        own.iter()
            .take(most.max(3))
            .for_each(|finding| screen.item(DOUBT, &format!("  {:<12}", class.name()), &finding.message));
        if own.len() > most.max(3) {
            screen.field("", format!("and {} more; --all shows them", own.len() - most.max(3)));
        }
    }
    diagnosis.suspicions.iter().take(most).for_each(|suspicion| screen.field("possible", &suspicion.message));
    diagnosis
        .claim
        .iter()
        .filter(|claim| claim.supported)
        .for_each(|claim| screen.field("claim", format!("{} is supported: {}", claim.layer, claim.reason)));
    diagnosis.notes.iter().for_each(|note| screen.field("note", note));
    if diagnosis.findings.is_empty() {
        screen.field("none", "B reproduces A");
    }
    // What blocks a judgment comes first, and a confounded pair needs an experiment before anything else.
    let order = match diagnosis.verdict {
        Verdict::Inconclusive => [Class::Execution, Class::Contract, Class::Evidence, Class::Identity],
        _ => [Class::Attribution, Class::Variation, Class::Identity, Class::Execution],
    };
    let by_class = |class: Class| {
        diagnosis
            .findings
            .iter()
            .rfind(|finding: &&Finding| {
                finding.class == class && (class != Class::Execution || !finding.message.contains("unfinished"))
            })
            .or_else(|| diagnosis.findings.iter().find(|finding| finding.class == class))
    };
    let probe = diagnosis.suspicions.first().filter(|_| diagnosis.verdict == Verdict::Varied);
    let mut steps: Vec<_> =
        order.into_iter().find_map(by_class).map(|finding| finding.next.clone()).into_iter().collect();
    steps.extend(
        probe
            .filter(|probe| !steps.contains(&probe.next))
            .map(|probe| format!("to see the server too: {}", probe.next)),
    );
    for (label, step) in ["next", ""].into_iter().zip(steps) {
        screen.item(BOLD, &format!("  {label:<12}"), step);
    }
}
