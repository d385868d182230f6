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
        let policies = self.policies_of(runs)?;
        self.choose(kind, &policies)
    }

    /// As [`Self::policy_for`], among all the policies that the ledger has.
    pub(super) fn strictest_policy(&mut self, kind: Kind) -> Result<Arc<ActivePolicy>> {
        let mut policies = Vec::new();
        for entry in self.ledger.entries(Key::Kind(Kind::POLICY), &|_| true)? {
            // Any recorder can add a policy, so one that would lock this machine out is passed over.
            let Ok(policy) = self.ledger.policy(entry.index) else { continue };
            let own = self.ledger.home.identities()?.recipients;
            if policy.rule(kind).encrypt && (own.is_empty() || own.iter().any(|own| policy.recipients.contains(own))) {
                policies.push((entry.index, policy));
            }
        }
        self.choose(kind, &policies)
    }

    /// The one among the policies of `runs` that protects `kind` as well as each of the others does.
    pub(super) fn policy_protecting(&mut self, kind: Kind, runs: &[RunId]) -> Result<Option<Arc<ActivePolicy>>> {
        let all = self.policies_of(runs)?;
        let protects_all = |policy: &Policy| all.iter().all(|(_, other)| policy.laxity_for(kind, other).is_none());
        let found: Vec<_> = all.iter().filter(|(_, policy)| protects_all(policy)).cloned().collect();
        if found.is_empty() && !all.is_empty() { Ok(None) } else { self.choose(kind, &found).map(Some) }
    }

    /// Words that a user typed, without what the policy of any of `runs` masks.
    pub(super) fn masked_for(&self, words: &str, runs: &[RunId]) -> Result<String> {
        let mut words = words.to_owned();
        for (index, policy) in self.policies_of(runs)? {
            words = ActivePolicy::new(index, &policy, None)?.cleaned(&words);
        }
        Ok(words)
    }

    fn policies_of(&self, runs: &[RunId]) -> Result<Vec<(u64, Policy)>> {
        let mut policies = Vec::<(u64, Policy)>::new();
        for id in runs {
            let Some(run) = self.ledger.run(*id)? else { continue };
            let index = run.policy_index()?;
            if policies.iter().all(|(known, _)| *known != index) {
                policies.push((index, self.ledger.policy(index)?));
            }
        }
        Ok(policies)
    }

    fn choose(&mut self, kind: Kind, policies: &[(u64, Policy)]) -> Result<Arc<ActivePolicy>> {
        if let Some((index, _)) = policies.iter().rfind(|(_, policy)| policy.rule(kind).encrypt) {
            return self.policy_at(*index);
        }
        match policies.last() {
            // Nothing will be encrypted, so no data key is made.
            Some((index, policy)) => ActivePolicy::new(*index, policy, None).map(Arc::new),
            None => self.adopt_policy(&PolicyChoice::default().resolve(&self.ledger.home)?),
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
