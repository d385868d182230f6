//! The shortest way in, for programs that only keep runs and compare them. [`Workspace`] does all the rest.

use crate::error::{At, Error, Result};
use crate::evidence::{KeepText, Run};
use crate::import::{self, Hints};
use crate::ledger::{Home, PolicyChoice, SharedRun};
use crate::verify::Verification;
use crate::workspace::{VerifyOptions, Workspace};
use std::path::Path;
use std::sync::Arc;

/// A ledger in a folder or at `s3://bucket/prefix`. Each call sees it as it is then.
pub struct Ledger(Workspace);

impl Ledger {
    /// Names a ledger, with the keys in `home`. Nothing is made until the first append.
    pub fn open(place: impl AsRef<Path>, home: Home) -> Self {
        Self(Workspace::open(place, home))
    }

    /// Appends events, each one JSON object, to the runs that they name, under the default policy. Returns the index
    /// of each once all are durable. If one does not parse, none is appended.
    pub fn append(&self, events: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<u64>> {
        let mut parsed = Vec::new();
        for (number, line) in (1..).zip(events) {
            let (run, item) = import::parse_line(line.as_ref()).at(format_args!("event {number}"))?;
            let run = run.ok_or_else(|| Error::input(format!("event {number}: it names no `run`")))?;
            parsed.push((crate::privacy::scrub_str(&run), item));
        }
        self.0.session().appending(PolicyChoice::default(), |appender| appender.append(parsed))
    }

    /// Checks every record, trusting the keys of the home and the public keys in `also_trusted`.
    pub fn verify(&self, also_trusted: &[&str]) -> Result<Verification> {
        let mut workspace = self.0.clone();
        for key in also_trusted {
            workspace.trust_also(key)?;
        }
        workspace.verify(&VerifyOptions::default())
    }

    /// Reads a run by its name, or by at least six characters of its id. Each record's signature is checked, but not
    /// whether the ledger is trusted or was rolled back: [`Self::verify`] says that.
    pub fn load(&self, run: &str) -> Result<Run> {
        let session = self.0.session();
        let ledger = session.ledger()?;
        let stored = ledger.find_run(run)?.ok_or_else(|| Error::input(format!("the ledger has no run `{run}`")))?;
        crate::grade::load_shared(Arc::new(SharedRun::new(ledger, stored)), KeepText::Examples)
    }
}

/// Reads the one run in a harness's file or folder, with no ledger.
pub fn read_run(path: impl AsRef<Path>) -> Result<Run> {
    let path = path.as_ref();
    let log = import::select(import::find(path, &Hints::default())?, &path.display().to_string(), None)?;
    crate::grade::load_shared(Arc::new(log), KeepText::Examples)
}
