//! Checks one run on its own.

use super::Workspace;
use crate::audit;
use crate::audit::Check;
use crate::error::Result;
use crate::evidence::KeepText;

impl Workspace {
    /// Examines one run: its identity, its denominators, its grades, and whether its scores follow from its rows.
    ///
    /// A faulty run is a result, whose [`Check::outcome`] says so. An error means that the run could not be read.
    pub fn check(&self, run: &str) -> Result<Check> {
        let session = self.session();
        Ok(audit::check(&session.resolve(run)?.load(KeepText::Nothing)?))
    }
}
