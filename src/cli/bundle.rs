use super::Exit;
use super::context::Context;
use crate::error::{At, Error, Result};
use crate::import::read_text;
use crate::ledger::Draft;
use crate::proof::Kind;
use crate::publish::anchor::{self, Roots};
use crate::publish::{Disclosure, write_bundle};
use crate::words::{count, quoted};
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
    /// Scores, labels and identity; prompts, responses and notes only prove their place
    #[arg(long)]
    scores_only: bool,
    /// Draws the report's sample cases
    #[arg(long)]
    seed: Option<u64>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let unknown = || {
            Error::input(format!("the ledger has no baseline `{}`", self.baseline))
                .hint("make one with: evl freeze RUN --name NAME")
        };
        let frozen = context.session().ledger()?.baseline(&self.baseline)?.ok_or_else(unknown)?;
        let (mut writer, disclosure) =
            (context.session().writer()?, Disclosure { release: self.release, scores_only: self.scores_only });
        let bundled = crate::progress::while_reading("bundling", None, || {
            write_bundle(&mut writer, &frozen, disclosure, self.seed, &self.output)
        })?;
        context.print(&bundled, |screen, bundled| {
            screen.line(format!(
                "Wrote {}, with {} and a report.",
                self.output.display(),
                count(bundled.records, "record")
            ));
            let withheld: Vec<_> = bundled.withheld.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
            screen.field("withheld", if withheld.is_empty() { "nothing".into() } else { withheld.join(", ") });
            screen.field(
                "attempts",
                format!(
                    "it says that the ledger holds {} of the same identity",
                    count(bundled.other_attempts, "other")
                ),
            );
            screen.line("Give your public key by another way than the bundle. With it, anyone can run:");
            screen.verbatim(format!(
                "evl verify {} --trust {}",
                quoted(&self.output.display().to_string()),
                quoted(&bundled.signer)
            ));
        })
    }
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
        let (roots, mut writer) = (self.tsa_root.as_deref().map(read_roots).transpose()?, context.session().writer()?);
        writer.require_role_for(Kind::ANCHOR)?;
        let size = writer.ledger().size();
        let (anchor, time) = anchor::stamp(writer.ledger().checkpoint(), &self.tsa, roots.as_ref())?;
        let record = writer.commit(&[Draft::control(Kind::ANCHOR, &anchor)])?.start;
        context.print_done(record, format!("The authority dates the first {} {time}", count(size, "record")))
    }
}

pub fn read_roots(path: &Path) -> Result<Roots> {
    Roots::parse(&read_text(path)?).at(path.display())
}
