//! The policies in a ledger, and the data keys under which they encrypt.

use super::draft::{ActivePolicy, Draft};
use super::{Key, Ledger, PolicyChoice, Writer};
use crate::error::{Error, Result};
use crate::evidence::Digest;
use crate::privacy::{DataKey, Policy};
use crate::proof::{Kind, Role, RunId, control};
use std::sync::Arc;

impl Ledger {
    /// The policy in a record, with its owner and recipients as they were when it was adopted.
    pub(crate) fn policy(&self, index: u64) -> Result<Policy> {
        let record = self.record(index)?;
        if record.entry.kind != Kind::POLICY {
            return Err(Error::failed(format!("{record} is named as a policy, and is none")));
        }
        let control::Policy { text, owner, recipients } = record.control()?;
        let mut policy = Policy::parse(&text)?;
        policy.owner = owner;
        policy.recipients = recipients;
        Ok(policy)
    }
}

impl Writer {
    /// The policy of `runs`, preferring one that encrypts `kind`; the default one if the ledger has none of them.
    pub(super) fn policy_for(&mut self, kind: Kind, runs: &[RunId]) -> Result<Arc<ActivePolicy>> {
        let mut encrypting = None;
        let mut clear = None;
        for id in runs {
            let Some(run) = self.ledger.run(*id)? else { continue };
            let index = run.policy_index()?;
            if self.ledger.policy(index)?.rule(kind).encrypt {
                encrypting = Some(index);
            } else {
                clear = Some(index);
            }
        }
        match (encrypting, clear) {
            (Some(index), _) => self.policy_at(index),
            // Nothing will be encrypted, so no data key is made.
            (None, Some(index)) => ActivePolicy::new(index, &self.ledger.policy(index)?, None).map(Arc::new),
            (None, None) => self.adopt_policy(&PolicyChoice::default().resolve(&self.ledger.home)?),
        }
    }

    /// Puts a policy in the ledger, unless the same one is there.
    pub(crate) fn adopt_policy(&mut self, policy: &Policy) -> Result<Arc<ActivePolicy>> {
        let mut owner = policy.owner.clone();
        if owner == Policy::LEDGER_OWNER {
            let first_owner = self.ledger.authority().active().find(|member| member.role == Role::Owner);
            owner = first_owner.map(|member| member.name.clone()).unwrap_or_default();
        }
        let content = control::Policy { text: policy.text.clone(), owner, recipients: policy.recipients.clone() };
        let subject = Digest::of(control::encode(&content)).number();
        for record in self.ledger.records(Key::Subject(Kind::POLICY, subject), &|_| true)? {
            if record.control::<control::Policy>().is_ok_and(|known| known == content) {
                return self.policy_at(record.entry.index);
            }
        }
        let index = self.commit(&[Draft::control(Kind::POLICY, &content).about(None, Some(subject))])?.start;
        self.policy_at(index)
    }

    /// The policy of a record, ready to write under. If it encrypts, this process's data key is appended first.
    pub(crate) fn policy_at(&mut self, index: u64) -> Result<Arc<ActivePolicy>> {
        if let Some(active) = self.policies.get(&index) {
            return Ok(active.clone());
        }
        let policy = self.ledger.policy(index)?;
        let mut key = None;
        if policy.encrypts() && !policy.recipients.is_empty() {
            let made = Arc::new(DataKey::generate());
            let wrappings = policy.recipients.iter().map(|recipient| wrapping(&made, recipient));
            self.commit(&wrappings.collect::<Result<Vec<_>>>()?)?;
            self.ledger.data_keys.remember(made.id, Some(made.clone()));
            key = Some(made);
        }
        let active = Arc::new(ActivePolicy::new(index, &policy, key)?);
        self.policies.insert(index, active.clone());
        Ok(active)
    }
}

/// The record that gives `recipient` a data key.
pub fn wrapping(key: &DataKey, recipient: &str) -> Result<Draft> {
    let content = control::DataKey { wrapped: key.wrap(recipient)?, recipient: recipient.into() };
    Ok(Draft::control(Kind::DATA_KEY, &content).about(None, Some(key.id)))
}
