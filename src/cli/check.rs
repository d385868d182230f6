use super::Exit;
use super::context::Context;
use super::screen::{self, BAD, BOLD, DIM, DOUBT, GOOD, Screen, clip, number};
use crate::audit::{self, Check, Coverage, FieldState, Labels, Score};
use crate::error::{Fault, Result};
use crate::evidence::{IdentityPart, json};
use crate::words::some_of;

/// Check one run: identity, denominators, recomputed scores
///
/// Exits 1 on an identity, execution, contract or evidence failure.
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// Show every field, task and segment
    #[arg(long)]
    all: bool,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let check = audit::check(&context.session().resolve(&self.run)?.load(crate::evidence::KeepText::Examples)?);
        context.print(&check, |screen, check| draw(screen, check, self.all))?;
        Ok((!check.findings.is_empty()).then_some(Fault::Failed))
    }
}

/// The cases behind a score, leaving out what there is none of.
pub fn denominator(cases: &Coverage) -> String {
    let Coverage { planned, scored, errored, truncated, unparsed, cached, missing, unlogged, erased, .. } = *cases;
    let others = [
        (errored, "errored"),
        (truncated, "truncated"),
        (unparsed, "unparsed"),
        (cached, "cached"),
        (missing, "missing"),
        (unlogged, "not in the files"),
        (erased, "erased"),
    ];
    let others: String =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect();
    match planned {
        Some(planned) => format!("{scored} of {planned} planned cases scored{others}"),
        None if scored == 0 && others.is_empty() => "no rows, and no count of cases".into(),
        None => format!("{scored} cases scored{others}"),
    }
}

pub fn draw(screen: &mut Screen, check: &Check, all: bool) {
    let (style, standing) = match check.findings.is_empty() {
        true if check.test_double => (DOUBT, "test double, not a model"),
        true => (GOOD, check.disposition.describe()),
        false => (BAD, check.disposition.describe()),
    };
    screen.item(style, &format!("{}  ", standing.to_uppercase()), format!("{} ({})", check.run, check.format));
    screen.heading(format!("Identity {}", check.identity.evaluation.short()));
    for facet in IdentityPart::ALL {
        let mut label = format!("  {:<13}", facet.name());
        for state in [FieldState::Pinned, FieldState::Changeable, FieldState::NotObservable, FieldState::Missing] {
            let fields = check.fields.iter().filter(|field| field.identity == facet && field.state == state);
            let names: Vec<_> = fields.map(|field| field.field.split_once('.').map_or("", |(_, name)| name)).collect();
            if !names.is_empty() {
                let names = if all || state != FieldState::Pinned { names.join(", ") } else { some_of(names) };
                screen.item(
                    DIM,
                    &format!("{}{:<15}", std::mem::replace(&mut label, " ".repeat(15)), state.name()),
                    names,
                );
            }
        }
    }
    if !check.sent.is_empty() {
        screen.heading("Settings");
        let cell = |value: &Option<crate::evidence::Setting>| {
            value.as_ref().map_or("-".into(), |value| clip(&json::text(&value.to_json()), 24))
        };
        let rows = check
            .sent
            .iter()
            .map(|row| vec![row.field.clone(), cell(&row.declared), cell(&row.sent), cell(&row.served)]);
        screen.table(&Vec::from_iter(
            [["field", "declared", "sent", "served"].map(String::from).to_vec()].into_iter().chain(rows),
        ));
    }
    screen.heading("Cases");
    let cases = check.cases;
    let planned = cases.planned.map_or("?".into(), |planned| planned.to_string());
    let counts = [
        cases.scored,
        cases.errored,
        cases.truncated,
        cases.unparsed,
        cases.cached,
        cases.missing,
        cases.unlogged,
        cases.erased,
    ];
    let header = ["planned", "scored", "errored", "truncated", "unparsed", "cached", "missing", "no row", "erased"];
    screen.table(&[
        header.map(String::from).into(),
        [planned].into_iter().chain(counts.map(|count| count.to_string())).collect(),
    ]);
    draw_scores(screen, &check.scores, all);
    if !check.segments.is_empty() && (all || check.segments.len() <= 8) {
        screen.heading("Segments");
        let rows = check.segments.iter().map(|part| {
            vec![
                part.task.clone(),
                format!("{}={}", part.segment, part.value),
                part.cases.to_string(),
                number(part.score),
                screen::interval(part.interval, number),
            ]
        });
        screen.table(&Vec::from_iter(
            [["task", "segment", "cases", "score", "95% interval"].map(String::from).to_vec()].into_iter().chain(rows),
        ));
    }
    draw_labels(screen, &check.labels);
    if check.findings.len() + check.suspicions.len() + check.notes.len() > 0 {
        screen.heading("Findings");
    }
    for finding in &check.findings {
        screen.item(DOUBT, &format!("  {:<12}", finding.class.name()), &finding.message);
        if !finding.next.starts_with("evl check") {
            screen.item(BOLD, "    next      ", &finding.next);
        }
    }
    for suspicion in check.suspicions.iter().take(if all { usize::MAX } else { 5 }) {
        screen.field("possible", format!("{} ({})", suspicion.message, suspicion.next));
    }
    check.notes.iter().for_each(|note| screen.field("note", note));
}

pub fn draw_scores(screen: &mut Screen, scores: &[Score], all: bool) {
    if scores.is_empty() {
        return;
    }
    screen.heading("Scores");
    let mut shown: Vec<_> = scores.iter().collect();
    if !all && shown.len() > 12 {
        shown.sort_by_key(|score| (score.agrees != Some(false), !score.is_suite));
        shown.truncate(12);
    }
    let mut table = vec![["task", "metric", "recorded", "from rows", "95% interval"].map(String::from).to_vec()];
    for score in &shown {
        let recomputed = number(score.recomputed) + if score.agrees == Some(false) { " ≠" } else { "" };
        table.push(vec![
            score.task.clone(),
            score.metric.clone(),
            number(score.recorded),
            recomputed,
            screen::interval(score.interval, number),
        ]);
    }
    screen.table(&table);
    if shown.len() < scores.len() {
        screen.item(DIM, "  ", format!("and {} more; --all shows them", scores.len() - shown.len()));
    }
    let mut unchecked = std::collections::BTreeMap::<_, std::collections::BTreeSet<_>>::new();
    for (score, why) in scores.iter().filter_map(|score| Some((score, score.unchecked.as_ref()?))) {
        unchecked.entry(why).or_default().insert(&score.task);
    }
    for (why, tasks) in unchecked.into_iter().take(if all { usize::MAX } else { 4 }) {
        screen.item(DIM, "  ", format!("Not recomputed for {}: {why}.", some_of(tasks)));
    }
    for (score, bounds) in shown.iter().filter_map(|score| Some((score, score.bounds?))) {
        screen.item(
            DIM,
            "  ",
            format!(
                "{}: {} when the unscored cases count both ways.",
                score.task,
                screen::interval(Some(bounds), number)
            ),
        );
    }
}

pub fn draw_labels(screen: &mut Screen, labels: &Labels) {
    if labels.counts.is_empty() {
        return;
    }
    screen.heading("Audit labels (they change no score)");
    let counts: Vec<_> = labels.counts.iter().map(|(label, count)| format!("{count} {}", label.name())).collect();
    screen.item(
        DIM,
        "  ",
        format!("{}; {} of {} failures unlabelled", counts.join(", "), labels.unlabelled_failures, labels.failures),
    );
    if !labels.disputed.is_empty() {
        screen.item(DOUBT, "  Labellers disagree on ", some_of(&labels.disputed));
    }
}
