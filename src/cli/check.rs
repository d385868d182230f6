mod scores;

pub use scores::{denominator, draw_labels, draw_scores};

use super::Exit;
use super::context::Context;
use super::screen::{BAD, BOLD, DIM, DOUBT, GOOD, Screen};
use crate::error::Result;
use crate::evidence::json;
use crate::words::{clip, interval, number, some_of};
use crate::workspace::{Check, Code, Coverage, FieldState, IdentityPart, Outcome, Segment, Sent, Setting};

pub const NO_IDENTITY: &str = "unknown, as the digests of its text are not at hand";
/// How many warnings, and how many segments, are shown without `--all`.
const WARNINGS_MAX: usize = 5;
const SEGMENTS_MAX: usize = 8;

/// Check one run: identity, denominators, recomputed scores and grades
///
/// Exits 1 on an identity, execution, contract or evidence failure, and 3 if its grades could not be established.
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// Show every field, task and segment
    #[arg(long)]
    all: bool,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let check = context.workspace.check(&self.run)?;
        context.print(&check, |screen, check| draw(screen, check, self.all))?;
        Ok(super::gate::exit(check.outcome))
    }
}

pub fn draw(screen: &mut Screen, check: &Check, all: bool) {
    let (style, standing) = match check.outcome {
        Outcome::Pass if check.test_double => (DOUBT, "test double, not a model"),
        Outcome::Pass => (GOOD, check.disposition.describe()),
        Outcome::Inconclusive => (DOUBT, "its grades could not be established"),
        Outcome::Fail => (BAD, check.disposition.describe()),
    };
    screen.item(style, &format!("{}  ", standing.to_uppercase()), format!("{} ({})", check.run, check.format));
    draw_identity(screen, check, all);
    draw_settings(screen, &check.sent);
    draw_cases(screen, &check.cases);
    draw_scores(screen, &check.scores, all);
    scores::draw_grades(screen, check, all);
    if all || check.segments.len() <= SEGMENTS_MAX {
        draw_segments(screen, &check.segments);
    }
    draw_labels(screen, &check.labels);
    draw_findings(screen, check, all);
}

/// The first row of a table.
pub fn header(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

fn draw_identity(screen: &mut Screen, check: &Check, all: bool) {
    let identity = check.identity.as_ref().map_or(NO_IDENTITY.into(), |identity| identity.evaluation.short());
    screen.heading(format!("Identity {identity}"));
    for part in IdentityPart::ALL {
        let mut label = part.name();
        for state in [FieldState::Pinned, FieldState::Changeable, FieldState::NotObservable, FieldState::Missing] {
            let fields = check.fields.iter().filter(|field| field.identity == part && field.state == state);
            let names: Vec<_> = fields.map(|field| field.field.split_once('.').map_or("", |(_, name)| name)).collect();
            if names.is_empty() {
                continue;
            }
            let names = if all || state != FieldState::Pinned { names.join(", ") } else { some_of(names) };
            screen.item(DIM, &format!("  {label:<13}{:<15}", state.name()), names);
            label = "";
        }
    }
}

fn draw_settings(screen: &mut Screen, settings: &[Sent]) {
    if settings.is_empty() {
        return;
    }
    let cell = |value: &Option<Setting>| match value {
        Some(value) => clip(&json::text(&value.to_json()), 24),
        None => "-".into(),
    };
    let mut table = vec![header(&["field", "declared", "sent", "served"])];
    for row in settings {
        table.push(vec![row.field.clone(), cell(&row.declared), cell(&row.sent), cell(&row.served)]);
    }
    screen.heading("Settings");
    screen.table(&table);
}

fn draw_cases(screen: &mut Screen, cases: &Coverage) {
    let mut names = header(&["planned"]);
    let mut counts = vec![cases.planned.map_or("?".into(), |planned| planned.to_string())];
    for (name, count) in [
        ("scored", cases.scored),
        ("errored", cases.errored),
        ("truncated", cases.truncated),
        ("unparsed", cases.unparsed),
        ("cached", cases.cached),
        ("missing", cases.missing),
        ("no row", cases.unlogged),
        ("erased", cases.erased),
    ] {
        names.push(name.into());
        counts.push(count.to_string());
    }
    screen.heading("Cases");
    screen.table(&[names, counts]);
}

fn draw_segments(screen: &mut Screen, segments: &[Segment]) {
    if segments.is_empty() {
        return;
    }
    let mut table = vec![header(&["task", "segment", "cases", "score", "95% interval"])];
    for part in segments {
        table.push(vec![
            part.task.clone(),
            format!("{}={}", part.segment, part.value),
            part.cases.to_string(),
            number(part.score),
            interval(part.interval, number),
        ]);
    }
    screen.heading("Segments");
    screen.table(&table);
}

fn draw_findings(screen: &mut Screen, check: &Check, all: bool) {
    if check.findings.len() + check.suspicions.len() + check.notes.len() > 0 {
        screen.heading("Findings");
    }
    for finding in &check.findings {
        screen.item(DOUBT, &format!("  {:<12}", finding.class.name()), &finding.message);
        // The next step for these is to look at this very screen.
        let is_shown_here = matches!(
            finding.code,
            Code::SettingNotApplied | Code::MoreThanPlanned | Code::ScoreDoesNotFollow | Code::ScoreNotFinite
        );
        if !is_shown_here {
            screen.item(BOLD, "    next      ", &finding.next);
        }
    }
    for (at, warning) in check.suspicions.iter().enumerate() {
        let text = format!("{} ({})", warning.message, warning.next);
        if matches!(warning.code, Code::GradesEdited | Code::UnevenWeights | Code::OtherModelServed) {
            screen.item(DOUBT, "  warning     ", text);
        } else if all || at < WARNINGS_MAX {
            screen.field("possible", text);
        }
    }
    for note in &check.notes {
        screen.field("note", note);
    }
}
