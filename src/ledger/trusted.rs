//! A ledger that may be relied on: its first owner is trusted, it has its head, and it was not rolled back.

use super::Ledger;
use crate::error::{Error, Result};
use crate::verify::Trust;
use schemars::JsonSchema;
use serde::Serialize;
use std::sync::Arc;

/// Gates, freezes, bundles and proof checks take this. Only [`TrustedLedger::of`] makes one.
pub struct TrustedLedger(Arc<Ledger>);

/// Why a ledger cannot be relied on, although its records may all be intact.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "code", rename_all = "kebab-case")]
pub enum Doubt {
    /// Anyone can make a ledger, and this one's first owner is no key that the reader trusts.
    UntrustedOwner {
        /// The name of the owner's key.
        owner: String,
    },
    /// Without its head, records may be missing from its end unnoticed.
    HeadMissing,
    /// It does not extend what this machine saw of it before.
    RolledBack {
        /// How the two differ.
        detail: String,
    },
}

impl TrustedLedger {
    /// The inner error holds at least one doubt.
    pub fn of(ledger: &Arc<Ledger>, trust: &Trust) -> Result<Result<Self, Vec<Doubt>>> {
        let mut doubts = Vec::new();
        if let Some(detail) = ledger.last_seen.rollback(&ledger.log)? {
            doubts.push(Doubt::RolledBack { detail });
        }
        if !ledger.log.has_head {
            doubts.push(Doubt::HeadMissing);
        }
        let owner = &ledger.authority().member(0)?.key;
        if !trust.accepts(owner) {
            doubts.push(Doubt::UntrustedOwner { owner: owner.name().into() });
        }
        Ok(if doubts.is_empty() { Ok(Self(ledger.clone())) } else { Err(doubts) })
    }
}

impl std::ops::Deref for TrustedLedger {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.0
    }
}

impl Doubt {
    /// What the user can do about it.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::UntrustedOwner { .. } => {
                "get the owner's public key from them, and pass --trust KEY or run `evl trust KEY`"
            }
            Self::HeadMissing => "restore it from a copy, or adopt the ledger as it is with `evl trust --accept`",
            Self::RolledBack { .. } => {
                "restore the newer copy; after a deliberate restore, `evl trust --accept` adopts this one"
            }
        }
    }
}

impl std::fmt::Display for Doubt {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::UntrustedOwner { owner } => write!(f, "the ledger's first owner, {owner}, is not trusted"),
            Self::HeadMissing => {
                f.write_str("the ledger's head is missing or empty, so lost records could go unnoticed")
            }
            Self::RolledBack { detail } => f.write_str(detail),
        }
    }
}

impl From<&Doubt> for Error {
    fn from(doubt: &Doubt) -> Self {
        let error = match doubt {
            Doubt::RolledBack { .. } => Self::failed(doubt),
            Doubt::UntrustedOwner { .. } | Doubt::HeadMissing => Self::unestablished(doubt),
        };
        error.hint(doubt.remedy())
    }
}
