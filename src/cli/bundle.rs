use super::Exit;
use super::context::Context;
use super::screen::Screen;
use crate::error::Result;
use crate::words::{count, quoted, some_of};
use crate::workspace::{BundleOptions, Bundled};
use std::path::{Path, PathBuf};

/// Put a baseline in one signed zip that a stranger can check
#[derive(clap::Args)]
pub struct Arguments {
    baseline: String,
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// As an owner, sign a decision to publish what the policy withholds
    #[arg(long)]
    release: bool,
    /// Scores and labels; prompts, responses and notes only prove their place
    #[arg(long)]
    scores_only: bool,
    /// With --scores-only, as an owner: add the digests of the text, so that a stranger can compare a run with it,
    /// and can test a guess
    #[arg(long)]
    comparable: bool,
    /// Draws the report's sample cases
    #[arg(long)]
    seed: Option<u64>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = BundleOptions {
            release: self.release,
            scores_only: self.scores_only,
            comparable: self.comparable,
            seed: self.seed,
        };
        let bundled = context.workspace.bundle(&self.baseline, &self.output, &options)?;
        context.print(&bundled, |screen, bundled| draw(screen, bundled, &self.output))
    }
}

fn draw(screen: &mut Screen, bundled: &Bundled, path: &Path) {
    let path = path.display().to_string();
    screen.line(format!("Wrote {path}, with {} and a report.", count(bundled.records, "record")));
    let withheld: Vec<_> = bundled.withheld.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    screen.field("withheld", if withheld.is_empty() { "nothing".into() } else { withheld.join(", ") });
    let mut disclosed = format!("{} of the same model and tasks", count(bundled.related.len(), "other run"));
    if !bundled.related.is_empty() {
        let names = bundled.related.iter().map(|run| run.name.clone().unwrap_or_else(|| run.id.short()));
        disclosed += &format!(": {}", some_of(names));
    }
    if bundled.unreadable_runs > 0 {
        disclosed += &format!("; and that {} could not be read", count(bundled.unreadable_runs, "run"));
    }
    screen.field("discloses", disclosed);
    if !bundled.comparable && !bundled.format_1_runs.is_empty() {
        let runs = some_of(&bundled.format_1_runs);
        let shown = format!(
            "shown for {runs}, as format 1 cannot hide them: a guess at the text can be tested. \
            Import the files again into a new ledger to avoid that."
        );
        screen.field("digests", shown);
    } else if !bundled.comparable {
        screen.field(
            "digests",
            "withheld, so a stranger can neither test a guess nor gate against it; --comparable adds them",
        );
    }
    screen.line("Give your public key by another way than the bundle. With it, anyone can run:");
    screen.verbatim(format!("evl verify {} --trust {}", quoted(&path), quoted(&bundled.signer)));
}

/// Have an RFC 3161 authority time-stamp the ledger
///
/// Only the checkpoint's hash leaves the machine. Anchor after freezing, so that bundles carry the time-stamp.
#[derive(clap::Args)]
pub struct Anchor {
    #[arg(long, value_name = "URL")]
    tsa: String,
    /// Check the answer against this root certificate now
    #[arg(long, value_name = "PEM")]
    tsa_root: Option<PathBuf>,
}

impl Anchor {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let anchored = context.workspace.anchor(&self.tsa, self.tsa_root.as_deref())?;
        let records = count(anchored.size, "record");
        context.print_done(anchored.record, format!("The authority dates the first {records} {}", anchored.time))
    }
}
