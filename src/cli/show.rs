mod case;

use super::Exit;
use super::check::{denominator, draw_labels, draw_scores};
use super::context::Context;
use super::screen::{Screen, clip};
use crate::error::Result;
use crate::evidence::{Layer, SettingMap};
use crate::verify::ErasedExtent;
use crate::workspace::{ShowCaseOptions, ShownRecord, ShownRun, SignedRun};

/// Show a run, one of its cases, or one record
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required_unless_present = "record")]
    run: Option<String>,
    #[arg(long, value_name = "ID")]
    case: Option<String>,
    #[arg(long, requires = "case")]
    task: Option<String>,
    /// Also the case's raw evidence and recorded calls
    #[arg(long, requires = "case")]
    raw: bool,
    /// The record with this index, as `evl log` lists them
    #[arg(long, value_name = "INDEX", conflicts_with = "run")]
    record: Option<u64>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = &context.workspace;
        match (&self.run, &self.case) {
            (Some(run), Some(id)) => {
                let options = ShowCaseOptions { task: self.task, raw: self.raw || context.json };
                context.print(&workspace.show_case(run, id, &options)?, case::draw)
            }
            (Some(run), None) => context.print(&workspace.show(run)?, draw_run),
            (None, _) => context.print(&workspace.show_record(self.record.unwrap_or_default())?, draw_record),
        }
    }
}

fn draw_run(screen: &mut Screen, shown: &ShownRun) {
    screen.heading(&shown.run);
    if let Some(signed) = &shown.provenance {
        draw_provenance(screen, signed);
    }
    if let Some(baseline) = &shown.baseline {
        screen.field("baseline", format!("{}: {}", baseline.name, baseline.disposition.describe()));
        for caveat in &baseline.caveats {
            screen.field("caveat", caveat);
        }
    }
    screen.field(
        "identity",
        shown.identity.as_ref().map_or(super::check::NO_IDENTITY.into(), |own| own.evaluation.to_string()),
    );
    screen.field("cases", denominator(&shown.cases));
    for note in &shown.notes {
        screen.field("note", note);
    }
    screen.heading("Settings common to all tasks");
    let settings = &shown.manifest.settings;
    for layer in Layer::ALL {
        let mut fields = settings.layer(layer).clone();
        if layer == Layer::Task && !shown.manifest.plan.is_empty() {
            fields.insert("planned".into(), serde_json::json!(shown.manifest.plan).into());
        }
        draw_settings(screen, layer.name(), &fields);
    }
    draw_settings(screen, "context", &settings.circumstances);
    draw_scores(screen, &shown.scores, false);
    draw_labels(screen, &shown.labels);
}

fn draw_provenance(screen: &mut Screen, signed: &SignedRun) {
    let SignedRun { opening, author, time, record, .. } = signed;
    screen.field("id", signed.id.to_string());
    screen.field(opening.how.name(), format!("by {author} at {time} by their own clock (record {record})"));
    if signed.authors.len() > 1 {
        screen.field("authors", format!("{}; each signed a part of it", signed.authors.join(", ")));
    }
    if let (Some(policy), Some(owner)) = (&signed.policy, &signed.policy_owner) {
        screen.field("policy", format!("{policy}, owned by {owner}; tags: {}", signed.tags.join(", ")));
    }
    draw_retention(screen, signed);
    for source in opening.sources.iter().take(4) {
        screen.field("source", source.to_string());
    }
    for parent in &opening.parents {
        screen.field("repeats", parent.short());
    }
    if let Some(bundle) = opening.bundle {
        screen.field("of bundle", bundle.to_string());
    }
}

fn draw_retention(screen: &mut Screen, signed: &SignedRun) {
    let is_held = signed.held == Some(true);
    if is_held {
        screen.field("held", "under a legal hold, so nothing of it can be erased");
    }
    match signed.erased {
        Some(ErasedExtent::InPart) => screen.field("erased", "in part; some of its text is left"),
        Some(ErasedExtent::AllText) => screen.field("erased", "all of its text"),
        None => {}
    }
    let Some(due) = &signed.due else { return };
    if signed.overdue == Some(true) {
        let when = if is_held { "once the hold is lifted, " } else { "" };
        screen.field("overdue", format!("since {due}; {when}an owner erases it with `evl erase --expired --yes`"));
    } else {
        screen.field("retention", format!("until {due}"));
    }
}

fn draw_settings(screen: &mut Screen, label: &str, settings: &SettingMap) {
    let mut fields = Vec::new();
    for (name, value) in settings {
        fields.push(format!("{name}={}", clip(&value.to_string(), 40)));
    }
    if !fields.is_empty() {
        screen.field(label, fields.join(", "));
    }
}

fn draw_record(screen: &mut Screen, shown: &ShownRecord) {
    let entry = &shown.entry;
    screen.heading(format!("Record {}: {}", entry.index, entry.kind));
    screen.field("signed", format!("by {} at {} by their own clock", entry.author, entry.time));
    if let Some(run) = entry.run {
        screen.field("run", entry.run_name.as_ref().map_or(run.to_string(), |name| format!("{name} ({run})")));
    }
    if let Some(outcome) = &entry.outcome
        && shown.absent.is_none()
    {
        screen.field("outcome", outcome);
    }
    screen.field("tags", super::log::marks(entry));
    if let Some(why) = shown.absent {
        screen.field("body", why.name());
    }
    if let Some(content) = &shown.content {
        screen.quote(&format!("{content:#}"));
    }
}
