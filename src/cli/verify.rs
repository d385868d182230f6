use super::Exit;
use super::context::Context;
use super::screen::{BAD, BOLD, DOUBT, GOOD, PLAIN, Screen};
use crate::error::{Fault, Result};
use crate::evidence::Setting;
use crate::import::read_text;
use crate::verify::{BaselineOverview, RunOverview, Verification, VerifyStatus};
use crate::words::{count, number, time};
use crate::workspace::VerifyOptions;
use std::path::{Path, PathBuf};

/// More than this many scores or other runs are left to `--json`.
pub const ROWS_MAX: usize = 24;

/// Check the ledger, a bundle, an audit pack, a proof, or that a log is in the ledger
///
/// Exits 0 only if all holds under a key that you hold, have trusted, or give with --trust.
#[derive(clap::Args)]
pub struct Arguments {
    /// A bundle may be its zip, or the folder that it was unzipped into [default: the ledger]
    #[arg(value_name = "BUNDLE|PACK|PROOF|LOG")]
    target: Option<PathBuf>,
    /// An earlier checkpoint that the ledger must extend
    #[arg(long, value_name = "CHECKPOINT")]
    since: Option<String>,
    /// The root certificate that time-stamps must chain to
    #[arg(long, value_name = "PEM")]
    tsa_root: Option<PathBuf>,
    /// With a proof: the body that `evl prove --body` wrote
    #[arg(long, value_name = "FILE", requires = "target")]
    body: Option<PathBuf>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        // A checkpoint has several lines, and a path has one.
        let since = match self.since {
            Some(path) if !path.contains('\n') => Some(read_text(Path::new(&path))?),
            text => text,
        };
        let options = VerifyOptions { target: self.target, since, tsa_root: self.tsa_root, body: self.body };
        let verification = context.workspace.verify(&options)?;
        context.print(&verification, draw)?;
        Ok(match verification.status {
            VerifyStatus::Verified => None,
            VerifyStatus::Unestablished => Some(Fault::Unestablished),
            VerifyStatus::Failed => Some(Fault::Failed),
        })
    }
}

fn draw(screen: &mut Screen, found: &Verification) {
    let (style, word) = match found.status {
        VerifyStatus::Verified => (GOOD, "VERIFIED  "),
        VerifyStatus::Unestablished => (DOUBT, "NOT ESTABLISHED  "),
        VerifyStatus::Failed => (BAD, "FAILED  "),
    };
    let mut title = found.subject.clone();
    if let Some(origin) = &found.origin {
        title += &format!(" ({origin})");
    }
    if !found.warnings.is_empty() {
        title += &format!(", with {}", count(found.warnings.len(), "warning"));
    }
    screen.item(style, word, title);
    for problem in &found.problems {
        screen.item(style, "  problem  ", &problem.message);
        if let Some(hint) = &problem.hint {
            screen.item(BOLD, "  next     ", hint);
        }
    }
    if let Some(baseline) = &found.baseline {
        screen.heading("What was run");
        for run in &found.runs {
            draw_run(screen, run);
        }
        draw_baseline(screen, baseline);
    }
    if let Some(pack) = &found.audit {
        super::audit::draw_pack(screen, pack);
    }
    if !found.warnings.is_empty() {
        screen.heading("Warnings");
    }
    for warning in &found.warnings {
        screen.item(DOUBT, "  ! ", &warning.message);
    }
    let related: Vec<_> = found.related.iter().map(ToString::to_string).collect();
    draw_list(
        screen,
        "Other runs of the same model and tasks, on the signer's word",
        &related[..related.len().min(ROWS_MAX)],
    );
    draw_rest(screen, related.len());
    let is_verified = found.status == VerifyStatus::Verified;
    draw_list(screen, if is_verified { "Proved" } else { "Checked, and not enough" }, &found.claims.proved);
    draw_list(screen, "Not proved: the limits of this check", &found.claims.not_proved);
}

fn draw_run(screen: &mut Screen, run: &RunOverview) {
    screen.field("run", format!("{}, from {}", run.name, run.format));
    let asked = if run.models.is_empty() { "not named".into() } else { names(&run.models) };
    if run.served.is_empty() {
        screen.field("model", format!("{asked} (the run does not say what the server answered as)"));
    } else {
        screen.field("model", format!("asked for {asked}; the server answered as {}", names(&run.served)));
    }
    match run.started {
        Some(started) => {
            screen.field("ran", format!("{}, by the harness's clock", started.strftime("%Y-%m-%dT%H:%M:%SZ")));
        }
        None => screen.field("ran", "no later than it was recorded; the run gives no date of its own"),
    }
    let authors = run.provenance.authors.join(", ");
    screen.field("recorded", format!("{} by {authors}", time(run.provenance.opened)));
    for (place, score) in run.scores.iter().take(ROWS_MAX).enumerate() {
        let line = format!("{}: {} ({}, {})", score.task, number(score.score), score.metric, score.denominator());
        screen.field(if place == 0 { "scores" } else { "" }, line);
    }
    draw_rest(screen, run.scores.len());
}

fn names(models: &[Setting]) -> String {
    let name = |model: &Setting| match model {
        Setting::Concealed(_) => format!("a name that is withheld ({model})"),
        Setting::Salted(_) => "a name that is withheld".into(),
        known => known.to_string(),
    };
    crate::words::some_of(models.iter().map(name))
}

fn draw_baseline(screen: &mut Screen, baseline: &BaselineOverview) {
    let BaselineOverview { name, disposition, frozen_by, frozen, .. } = baseline;
    let signed = format!("{name}, signed by {frozen_by} on {} as \"{}\"", time(*frozen), disposition.describe());
    screen.field("baseline", signed);
    for (label, text) in [("question", &baseline.question), ("decision", &baseline.decision)] {
        if let Some(text) = text {
            screen.field(label, text);
        }
    }
    for caveat in &baseline.caveats {
        screen.field("caveat", caveat);
    }
}

fn draw_list(screen: &mut Screen, heading: &str, items: &[String]) {
    if !items.is_empty() {
        screen.heading(heading);
    }
    for item in items {
        screen.item(PLAIN, "  - ", item);
    }
}

/// Says how many of `rows` were left out.
pub fn draw_rest(screen: &mut Screen, rows: usize) {
    if rows > ROWS_MAX {
        screen.field("", format!("and {} more; --json lists them all", rows - ROWS_MAX));
    }
}
