//! A run that repeats another: how it is linked to its parent, read back, and compared with it.

use super::Workspace;
use super::diagnosis_record::append_diagnosis;
use super::resolve::{self, Place, Resolved};
use crate::audit::{self, DiagnoseOptions, Diagnosis};
use crate::error::Result;
use crate::evidence::{Detail, Digest, KeepText, Run, RunHeader, RunOrigin, Sink, Source};
use crate::grade;
use crate::ledger::{Appender, Ledger};
use crate::proof::RunId;
use std::sync::Arc;

/// The longest part of a parent's name that goes into its child's.
const NAME_BYTES_MAX: usize = 150;

/// The run that a new one repeats.
pub(super) struct Parent {
    pub id: RunId,
    /// What its children's names begin with.
    pub short_name: String,
    /// As its opening has it. A manifest's own word for it is the user's text, which no opening may hold.
    pub format: String,
    /// The bundle that it was read from.
    bundle: Option<Digest>,
}

/// A run in the ledger, which is opened afresh whenever more of its text is needed.
struct Reopened {
    workspace: Workspace,
    id: RunId,
    name: String,
}

impl Parent {
    /// Files are imported first, so that the link leads somewhere.
    pub fn keep(appender: &mut Appender, resolved: &Resolved) -> Result<Self> {
        let (id, mut short_name, format) = match &resolved.place {
            Place::Files(log) => {
                resolve::import_files(appender, log, None).map(|kept| (kept.id, kept.name, kept.format))?
            }
            Place::Ledger(run) => (run.stored().id, run.name().to_owned(), run.stored().opening.format),
            Place::Bundle(run) => (run.id, run.name().to_owned(), run.opening.format.clone()),
        };
        short_name.truncate(short_name.floor_char_boundary(NAME_BYTES_MAX));
        Ok(Self { id, short_name, format, bundle: resolved.bundle_digest()? })
    }

    /// The header of a run that repeats this one. Without a `name`, it is called after its parent and its origin.
    pub fn child(&self, origin: RunOrigin, name: Option<&str>) -> RunHeader {
        let default_name = format!("{}-{}", self.short_name, origin.name());
        RunHeader {
            parents: vec![self.id],
            bundle: self.bundle,
            ..RunHeader::new(name.unwrap_or(&default_name), origin, &self.format)
        }
    }
}

impl Source for Reopened {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let ledger = Ledger::open_at(&self.workspace.location, &self.workspace.home)?;
        ledger.existing_run(self.id)?.stream(want, sink)
    }
}

impl Workspace {
    /// Reads back a run that `appender` wrote. If it was encrypted for others, only that writer still has its key.
    pub(super) fn load_new_run(&self, appender: &mut Appender, id: RunId, keep: KeepText) -> Result<Run> {
        self.read_new_run(appender, id, |source| grade::load(source, keep))
    }

    pub(super) fn read_new_run(
        &self,
        appender: &mut Appender,
        id: RunId,
        read: impl FnOnce(&dyn Source) -> Result<Run>,
    ) -> Result<Run> {
        let mut run = read(&appender.writer()?.ledger().existing_run(id)?)?;
        run.source = Some(Arc::new(Reopened { workspace: self.clone(), id, name: run.name.clone() }));
        Ok(run)
    }
}

/// Diagnoses a new run against its parent, and appends the diagnosis. `ids` are those of the two, in that order.
pub(super) fn diagnose_child(appender: &mut Appender, old: &Run, new: &Run, ids: [RunId; 2]) -> Result<Diagnosis> {
    let diagnosis = audit::diagnose(old, new, &DiagnoseOptions::default());
    append_diagnosis(appender.writer()?, ids, &diagnosis)?;
    Ok(diagnosis)
}
