//! The entry points for programs that use the ledger without the command line.

use crate::error::{At, Result};
use crate::evidence::Run;
use crate::import::{self, Hints};
use crate::ledger::{self, Appender, Home, PolicyChoice, Verification};
use crate::store::Location;
use std::path::Path;

/// A ledger in a folder or at `s3://bucket/prefix`. Each call sees it as it is then.
pub struct Ledger {
    location: Location,
    home: Home,
}

impl Ledger {
    /// Names a ledger, with the keys in `home`. Nothing is made until the first append.
    pub fn open(place: impl AsRef<Path>, home: Home) -> Self {
        Self { location: Location::new(place.as_ref()), home }
    }

    /// Appends events, each one JSON object, to the runs that they name, under the default policy. Returns the index
    /// of each once all are durable. If one does not parse, none is appended.
    pub fn append(&self, events: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<u64>> {
        let parse = |line: &[u8]| match import::parse_line(line)? {
            (Some(run), item) => Ok((crate::privacy::scrub_str(&run), item)),
            (None, _) => Err(crate::Error::input("it names no `run`")),
        };
        let items = (1..).zip(events).map(|(number, line)| parse(line.as_ref()).at(format_args!("event {number}")));
        let items = items.collect::<Result<_>>()?;
        Appender::new(&self.location, &self.home, PolicyChoice::default())?.append(items)
    }

    /// Checks every record, trusting the keys of the home and the public keys in `also_trusted`.
    pub fn verify(&self, also_trusted: &[&str]) -> Result<Verification> {
        let mut trust = self.home.trust()?;
        also_trusted.iter().try_for_each(|key| trust.add(key))?;
        let report = ledger::Ledger::verify_at(&self.location, &self.home, &trust, None)?;
        Ok(crate::publish::anchor::concluded(report, None))
    }

    /// Reads a run by its name, or by at least six characters of its id.
    pub fn load(&self, run: &str) -> Result<Run> {
        ledger::Ledger::open_at(&self.location, &self.home)?.load(run)
    }
}

/// Reads the one run in a harness's file or folder, with no ledger.
pub fn read_run(path: impl AsRef<Path>) -> Result<Run> {
    let path = path.as_ref();
    let log = import::select(import::find(path, &Hints::default())?, &path.display().to_string(), None)?;
    crate::grade::load_shared(std::sync::Arc::new(log), crate::evidence::KeepText::Examples)
}
