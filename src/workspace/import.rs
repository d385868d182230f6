//! `init` and `import`: making a ledger, and putting a harness's files in it.

use super::Workspace;
use super::resolve::{import_files, split_selector};
use crate::error::{Error, Result};
use crate::import::{self, HarnessRun};
use crate::ledger::{AppendSummary, PolicyChoice};
use crate::ledger::{Ledger, Writer};
use crate::words::{count, some_of};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::Path;

/// How to import.
#[derive(Debug, Clone, Default)]
pub struct ImportOptions {
    /// The run's name, where the paths hold one run. The default is that of its file or folder.
    pub name: Option<String>,
    /// The privacy policy of the new runs.
    pub policy: PolicyChoice,
}

/// The runs that an import or an append touched.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Imported {
    /// In order of first use.
    pub runs: Vec<AppendSummary>,
}

/// A ledger, new or already there.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Made {
    /// Where it is.
    pub ledger: String,
    /// Its name.
    pub origin: String,
    /// Its first owner's public key.
    pub owner: String,
    /// False if it was already there.
    pub created: bool,
}

impl Workspace {
    /// Makes the ledger, and a signing key if the home has none. `owner` is the name that the ledger will show for it.
    pub fn init(&self, owner: Option<&str>) -> Result<Made> {
        let session = self.session();
        // A ledger that a crash left half made cannot be read, and the writer finishes it.
        if matches!(session.ledger_if_any(), Ok(Some(_))) {
            return self.made(session.ledger()?, false);
        }
        let writer = Writer::open_at(&self.location, &self.home, owner)?;
        session.announce(&writer);
        self.made(writer.ledger(), writer.made_ledger)
    }

    fn made(&self, ledger: &Ledger, created: bool) -> Result<Made> {
        Ok(Made {
            ledger: self.location.to_string(),
            origin: ledger.checkpoint().origin.clone(),
            owner: ledger.authority().member(0)?.key.to_string(),
            created,
        })
    }

    /// Puts the runs in some files or folders in the ledger. `PATH#RUN` takes one run of several.
    ///
    /// Importing a run again adds nothing, and finishes an import that was interrupted.
    pub fn import(&self, paths: &[impl AsRef<str>], options: &ImportOptions) -> Result<Imported> {
        let logs = self.find_runs(paths)?;
        if options.name.is_some() && logs.len() > 1 {
            return Err(Error::input(format!("--name names one run, and these paths hold {}", logs.len()))
                .hint("import them one at a time, as PATH#1"));
        }
        self.session().appending(options.policy.clone(), |appender| {
            let mut runs = Vec::<AppendSummary>::new();
            for log in &logs {
                match import_files(appender, log, options.name.as_deref()) {
                    Ok(run) => runs.push(run),
                    Err(error) if runs.is_empty() => return Err(error),
                    Err(error) => {
                        let names = some_of(runs.iter().map(|run| &run.name));
                        let message =
                            format!("{error}; {} went in before this error: {names}", count(runs.len(), "run"));
                        return Err(Error { message, ..error });
                    }
                }
            }
            Ok(Imported { runs })
        })
    }

    fn find_runs(&self, paths: &[impl AsRef<str>]) -> Result<Vec<HarnessRun>> {
        let mut logs = Vec::new();
        for argument in paths {
            let (path, selector) = split_selector(argument.as_ref());
            if crate::publish::is_bundle(Path::new(path)) {
                let problem =
                    format!("{path} is a bundle, which keeps its publisher's signatures and is never imported");
                return Err(Error::input(problem).hint("give it to any command as a RUN, with --trust"));
            }
            let found = import::find(Path::new(path), &self.hints)?;
            if selector.is_some() {
                logs.push(import::select(found, path, selector)?);
            } else {
                logs.extend(found);
            }
        }
        // A results file and its sample files, as a shell's `*` gives them, are one run.
        let mut seen = BTreeSet::new();
        logs.retain(|log| seen.insert((log.files.clone(), log.part.clone())));
        Ok(logs)
    }
}
