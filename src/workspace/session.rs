//! What one call shares: the ledger as it was when the call first asked for it, and the ways to write to it.

use super::{Notice, Workspace};
use crate::error::{Error, Fault, Result};
use crate::ledger::{Appender, Doubt, Ledger, PolicyChoice, TrustedLedger, Writer};
use crate::verify::Trust;
use std::sync::{Arc, OnceLock};

pub struct Session {
    pub workspace: Workspace,
    ledger: OnceLock<Result<Arc<Ledger>>>,
    /// Set once the ledger's doubts have been told, or have become part of the result.
    doubts_are_told: OnceLock<()>,
}

impl Workspace {
    pub(crate) fn session(&self) -> Session {
        Session { workspace: self.clone(), ledger: OnceLock::new(), doubts_are_told: OnceLock::new() }
    }
}

impl Session {
    /// The ledger, to read from. If it cannot be relied on, the user is told.
    pub fn ledger(&self) -> Result<&Arc<Ledger>> {
        let ledger = self.opened()?;
        if self.doubts_are_told.set(()).is_ok()
            && let Err(doubts) = TrustedLedger::of(ledger, &self.trust()?)?
        {
            self.workspace.notify(Notice::LedgerInDoubt(doubts));
        }
        Ok(ledger)
    }

    /// The ledger, if there is one, to look something up in. Nobody is told of its doubts.
    pub fn ledger_if_any(&self) -> Result<Option<&Arc<Ledger>>> {
        match self.opened() {
            Ok(ledger) => Ok(Some(ledger)),
            Err(error) if error.fault == Fault::Input => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// For a call that makes the ledger's doubts part of its own result, so that they are not told twice.
    pub fn keep_doubts_quiet(&self) {
        self.doubts_are_told.get_or_init(|| ());
    }

    /// The ledger if it may be relied on, or else why not.
    pub fn standing(&self) -> Result<Result<TrustedLedger, Vec<Doubt>>> {
        TrustedLedger::of(self.opened()?, &self.trust()?)
    }

    /// The ledger, for a call that must not go on with one that is in doubt.
    pub fn trusted_ledger(&self) -> Result<TrustedLedger> {
        self.standing()?.map_err(|doubts| Error::from(&doubts[0]))
    }

    /// As [`Self::trusted_ledger`], for a call that can do without a ledger.
    pub fn trusted_ledger_if_any(&self) -> Result<Option<TrustedLedger>> {
        if self.ledger_if_any()?.is_some() { self.trusted_ledger().map(Some) } else { Ok(None) }
    }

    fn opened(&self) -> Result<&Arc<Ledger>> {
        let open = || Ledger::open_at(&self.workspace.location, &self.workspace.home).map(Arc::new);
        self.ledger.get_or_init(open).as_ref().map_err(Error::clone)
    }

    pub fn trust(&self) -> Result<Trust> {
        self.workspace.trusted_keys()
    }

    /// For a ledger that must already exist.
    pub fn writer(&self) -> Result<Writer> {
        self.opened()?;
        if self.workspace.home.signer()?.is_none() {
            return Err(Error::failed("this machine has no signing key")
                .hint("run `evl key generate`, and ask an owner to admit it"));
        }
        Writer::open_at(&self.workspace.location, &self.workspace.home, None)
    }

    /// Runs `write`, and says so if that made a ledger or a key, whatever came of it.
    pub fn appending<T>(&self, policy: PolicyChoice, write: impl FnOnce(&mut Appender) -> Result<T>) -> Result<T> {
        let mut appender = Appender::new(&self.workspace.location, &self.workspace.home, policy)?;
        let written = write(&mut appender);
        if let Some(writer) = appender.opened() {
            self.announce(writer);
        }
        written
    }

    pub fn announce(&self, writer: &Writer) {
        if writer.made_ledger || writer.made_key {
            self.workspace.notify(Notice::Made {
                ledger: writer.made_ledger.then(|| self.workspace.location.to_string()),
                key_folder: writer.made_key.then(|| self.workspace.home.path("")),
            });
        }
    }
}
