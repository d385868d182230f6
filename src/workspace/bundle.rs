//! `bundle` and `anchor`: a baseline in one signed file, and a time-stamp to go in it.

use super::Workspace;
use super::verify::read_roots;
use crate::error::Result;
use crate::ledger::Draft;
use crate::proof::Kind;
use crate::publish::Bundled;
use crate::publish::{BundleRequest, Disclosure, anchor, write_bundle};
use std::path::Path;

/// What a bundle is to hold.
#[derive(Debug, Clone, Default)]
pub struct BundleOptions {
    /// As an owner, sign a decision to publish what the runs' policies withhold.
    pub release: bool,
    /// Scores and labels only. Prompts, responses and notes just prove their place.
    pub scores_only: bool,
    /// With `scores_only`: as an owner, publish the digests of the withheld text. A stranger can then compare a run
    /// with the baseline, and can also test a guess at that text.
    pub comparable: bool,
    /// Draws the report's sample cases.
    pub seed: Option<u64>,
}

/// A time-stamp that was added to the ledger.
#[derive(Debug, Clone)]
pub struct Anchored {
    /// The index of its record.
    pub record: u64,
    /// How many records it dates.
    pub size: u64,
    /// By when they existed, on the authority's word.
    pub time: jiff::Timestamp,
}

impl Workspace {
    /// Writes a baseline to `path` as one signed zip that a stranger can check.
    ///
    /// The ledger must be trusted and not rolled back, and the baseline must not have been signed as blocked.
    pub fn bundle(&self, baseline: &str, path: &Path, options: &BundleOptions) -> Result<Bundled> {
        let session = self.session();
        let ledger = session.trusted_ledger()?;
        let disclosure =
            Disclosure { release: options.release, scores_only: options.scores_only, comparable: options.comparable };
        let request = BundleRequest { baseline, disclosure, seed: options.seed, path };
        crate::progress::while_reading("bundling", None, || write_bundle(&ledger, &request, || session.writer()))
    }

    /// Has the RFC 3161 authority at `url` time-stamp the ledger. Only the checkpoint's hash leaves the machine.
    /// With `tsa_root`, a PEM file, the answer is checked against that root at once.
    pub fn anchor(&self, url: &str, tsa_root: Option<&Path>) -> Result<Anchored> {
        let roots = tsa_root.map(read_roots).transpose()?;
        let session = self.session();
        session.ledger()?;
        let mut writer = session.writer()?;
        writer.require_role_for(Kind::ANCHOR)?;
        let size = writer.ledger().size();
        let (anchor, time) = anchor::stamp(writer.ledger().checkpoint(), url, roots.as_ref())?;
        let record = writer.commit(&[Draft::control(Kind::ANCHOR, &anchor)])?.start;
        Ok(Anchored { record, size, time })
    }
}
