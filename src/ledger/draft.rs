//! Records on their way in: salted, packed and sealed as their policy says, but not yet given a place.

use super::Home;
use crate::error::{Error, Result};
use crate::privacy::{DataKey, Mask, Policy, Rule, require_recipient};
use crate::proof::merkle::sha256;
use crate::proof::{Hash, Kind, RunId, Seal, body, control};
use serde::Serialize;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub struct Draft {
    pub kind: Kind,
    pub run: Option<RunId>,
    pub subject: Option<u64>,
    pub redacted: bool,
    pub(super) policy: Option<u64>,
    pub(super) tags: Option<Arc<str>>,
    pub(super) stored: Vec<u8>,
    pub(super) commitment: Hash,
    pub(super) seal: Option<Seal>,
}

impl Draft {
    pub fn control(kind: Kind, content: &impl Serialize) -> Self {
        Self::clear(kind, &control::encode(content))
    }

    fn clear(kind: Kind, content: &[u8]) -> Self {
        let salt = rand::random();
        let stored = if kind.is_control() { body::pack_plain(salt, content) } else { body::pack(salt, content) };
        Self {
            kind,
            run: None,
            subject: None,
            redacted: false,
            policy: None,
            tags: None,
            commitment: sha256(&stored),
            stored,
            seal: None,
        }
    }

    pub fn about(self, run: Option<RunId>, subject: Option<u64>) -> Self {
        Self { run, subject, ..self }
    }
}

/// The policy that a user asked for, if any.
#[derive(Debug, Clone, Default)]
pub struct PolicyChoice {
    /// The default is `internal`.
    pub policy: Option<Policy>,
    /// Public keys to encrypt to, beside those in the policy.
    pub recipients: Vec<String>,
}

impl PolicyChoice {
    /// The policy with its recipients filled in. One that could not be honoured refuses the write.
    pub(crate) fn resolve(&self, home: &Home) -> Result<Policy> {
        let mut policy =
            self.policy.clone().or_else(|| Policy::shipped(Policy::DEFAULT)).expect("the default policy is shipped");
        for recipient in &self.recipients {
            require_recipient(recipient)?;
        }
        if !policy.encrypts() && !self.recipients.is_empty() {
            return Err(Error::input(format!(
                "the policy `{}` encrypts nothing, so a recipient would give no protection",
                policy.name
            ))
            .hint("add --policy confidential"));
        }
        policy.recipients.extend(self.recipients.iter().cloned());
        if policy.encrypts() && policy.recipients.is_empty() {
            policy.recipients = home.identities()?.recipients;
        }
        if policy.encrypts() && policy.recipients.is_empty() {
            return Err(Error::input(format!("the policy `{}` encrypts, and there is no recipient", policy.name))
                .hint("run `evl key generate --age` and back the key up, or pass --recipient age1…"));
        }
        Ok(policy)
    }
}

/// A policy that is in the ledger, with this process's data key for it.
pub struct ActivePolicy {
    pub index: u64,
    pub mask: Option<Mask>,
    pub tags: Arc<str>,
    /// By the number of the kind, as a policy is slow to ask.
    rules: Vec<Rule>,
    pub(super) key: Option<Arc<DataKey>>,
}

impl ActivePolicy {
    pub(super) fn new(index: u64, policy: &Policy, key: Option<Arc<DataKey>>) -> Result<Self> {
        let rules = (0..=u8::MAX).map(|kind| policy.rule(Kind(kind))).collect();
        Ok(Self { index, mask: policy.mask()?, tags: policy.tags.join(" ").into(), rules, key })
    }

    pub fn rule(&self, kind: Kind) -> Rule {
        self.rules[usize::from(kind.0)]
    }

    /// None if the policy does not store this kind.
    pub fn draft(&self, kind: Kind, content: &[u8]) -> Result<Option<Draft>> {
        let rule = self.rule(kind);
        if content.len() > body::CONTENT_BYTES_MAX {
            return Err(Error::input(format!(
                "a {kind} record is larger than the limit of {} MiB",
                body::CONTENT_BYTES_MAX >> 20
            )));
        }
        if !rule.store {
            return Ok(None);
        }
        let mut draft =
            Draft { policy: Some(self.index), tags: Some(self.tags.clone()), ..Draft::clear(kind, content) };
        if rule.encrypt {
            let key =
                self.key.as_ref().ok_or_else(|| Error::input("the policy encrypts, and there is no recipient"))?;
            let (sealed, seal) = key.seal(&draft.stored, &draft.commitment)?;
            draft.stored = sealed;
            draft.seal = Some(seal);
        }
        Ok(Some(draft))
    }

    /// For a kind that every policy stores.
    pub fn json(&self, kind: Kind, content: &impl Serialize) -> Result<Draft> {
        self.draft(kind, &crate::evidence::json::to_vec(content))?
            .ok_or_else(|| Error::input(format!("the policy does not store {kind} records")))
    }
}
