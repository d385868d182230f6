//! `audit`: a signed account of a period, for a reviewer who has no ledger.

use super::Workspace;
use crate::error::{Error, Result};
use crate::ledger::Ledger;
use crate::proof::Signer;
use crate::publish::{Audited, write_pack};
use crate::verify::Period;
use std::path::Path;

impl Workspace {
    /// Writes what happened in `period` to `path`: one signed page that [`Self::verify`] checks, in a zip if the path
    /// ends in `.zip`. Only its owner can read the file, and nothing is added to the ledger.
    ///
    /// The ledger must be trusted and not rolled back, and must have admitted this machine's key.
    pub fn audit(&self, period: Period, path: &Path) -> Result<Audited> {
        if period.until.is_some_and(|until| until <= period.since) {
            let hint = "the period ends before --until, so for a single day give the day after it";
            return Err(Error::input("the period is empty: --until must be later than --since").hint(hint));
        }
        let ledger = self.session().trusted_ledger()?;
        let signer = self.admitted_signer(&ledger)?;
        crate::progress::while_reading("auditing", None, || write_pack(&ledger, period, &signer, path))
    }

    /// No writer is opened, so that a copy on read-only media can be audited.
    fn admitted_signer(&self, ledger: &Ledger) -> Result<Signer> {
        let Some(signer) = self.home.signer()? else {
            return Err(Error::failed("this machine has no signing key to sign the pack with")
                .hint("run `evl key generate`, and ask an owner to admit it"));
        };
        let key = signer.public();
        let Some(member) = ledger.authority().active().find(|member| member.key.is(key)) else {
            return Err(Error::failed(format!(
                "the key {} is not admitted to this ledger, so it signs no pack",
                key.name()
            ))
            .hint(format!("an owner can run: evl key admit '{key}' --role reviewer")));
        };
        Ok(signer.known_as(&member.key))
    }
}
