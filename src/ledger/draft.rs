//! Records on their way in: salted, packed and sealed as their policy says, but not yet given a place.

use super::Home;
use crate::error::{Error, Result};
use crate::evidence::{DigestKey, Digests, json};
use crate::privacy::{DataKey, Mask, Policy, Rule, require_recipient};
use crate::proof::body::Base;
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
        Self::clear(kind, &control::encode(content), None)
    }

    fn clear(kind: Kind, content: &[u8], base: Option<Base>) -> Self {
        let salt = rand::random();
        let stored = if kind.is_control() { body::pack_plain(salt, content) } else { body::pack(salt, content, base) };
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
    /// As an owner, sign a decision to protect a replay or a regrade less than the run that it repeats.
    pub release: bool,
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
        self.draft_against(kind, content, None)
    }

    pub fn draft_against(&self, kind: Kind, content: &[u8], base: Option<Base>) -> Result<Option<Draft>> {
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
            Draft { policy: Some(self.index), tags: Some(self.tags.clone()), ..Draft::clear(kind, content, base) };
        if rule.encrypt {
            let key =
                self.key.as_ref().ok_or_else(|| Error::input("the policy encrypts, and there is no recipient"))?;
            let (sealed, seal) = key.seal(&draft.stored, &draft.commitment)?;
            draft.stored = sealed;
            draft.seal = Some(seal);
        }
        Ok(Some(draft))
    }

    /// The records of some digests: plain where the policy stores them, and keyed where not everyone can read those.
    pub fn digest_records(&self, digests: Digests, key: &DigestKey) -> Vec<(Kind, Vec<u8>)> {
        if digests == Digests::default() {
            return Vec::new();
        }
        let mut records = vec![(Kind::DIGESTS, json::to_vec(&digests))];
        // They name tasks, and are of no use to one who cannot read the scores.
        let is_of_files_alone = digests.settings.is_empty() && digests.identity.is_none() && digests.tasks.is_empty();
        if !self.rule(Kind::DIGESTS).is_clear() && (self.rule(Kind::PROFILE).is_clear() || is_of_files_alone) {
            records.push((Kind::KEYED_DIGESTS, json::to_vec(&digests.keyed(key))));
        }
        records
    }

    pub fn digest_drafts(&self, digests: Digests, key: &DigestKey) -> Result<Vec<Draft>> {
        let mut drafts = Vec::new();
        for (kind, content) in self.digest_records(digests, key) {
            drafts.extend(self.draft(kind, &content)?);
        }
        Ok(drafts)
    }

    /// Words that a user typed, without secrets or what the policy masks.
    pub fn cleaned(&self, text: &str) -> String {
        let text = crate::privacy::scrub_str(text);
        match &self.mask {
            Some(mask) => mask.apply_to_str(&text).into_owned(),
            None => text,
        }
    }

    /// A masked name could not be looked up, so one that the mask matches is refused.
    pub fn require_unmasked(&self, name: &str) -> Result<()> {
        if self.mask.as_ref().is_some_and(|mask| mask.matches(name)) {
            return Err(Error::input("the name matches the policy's mask").hint("choose another with --name"));
        }
        Ok(())
    }

    /// For a kind that every policy stores.
    pub fn json(&self, kind: Kind, content: &impl Serialize) -> Result<Draft> {
        self.draft(kind, &json::to_vec(content))?
            .ok_or_else(|| Error::input(format!("the policy does not store {kind} records")))
    }
}
