//! `policy`: the shipped privacy policies, and what a write under one would do.

use super::Workspace;
use crate::error::{At, Error, Result};
use crate::import::read_text;
use crate::ledger::PolicyChoice;
use crate::privacy::Policy;
use crate::privacy::SHIPPED;
use schemars::JsonSchema;
use serde::Serialize;
use std::path::Path;

/// The policies that are built in.
#[derive(Debug, Serialize, JsonSchema)]
pub struct PolicyList {
    /// From the most open to the one that keeps least.
    pub policies: Vec<Policy>,
}

/// What a write would add to a policy.
#[derive(Debug, Clone, Default)]
pub struct CheckPolicyOptions {
    /// age or SSH public keys to encrypt to, beside the policy's own.
    pub recipients: Vec<String>,
}

impl Workspace {
    /// Lists the shipped policies.
    pub fn list_policies(&self) -> PolicyList {
        PolicyList { policies: SHIPPED.iter().filter_map(|(name, _)| Policy::shipped(name)).collect() }
    }

    /// Reads a shipped policy by its name, or a TOML file.
    pub fn show_policy(&self, policy: &str) -> Result<Policy> {
        load_policy(policy)
    }

    /// The policy as a write would apply it, with its recipients filled in, or why the write would be refused.
    pub fn check_policy(&self, policy: &str, options: &CheckPolicyOptions) -> Result<Policy> {
        let choice =
            PolicyChoice { policy: Some(load_policy(policy)?), recipients: options.recipients.clone(), release: false };
        choice.resolve(&self.home)
    }
}

/// A shipped policy by its name, or else a TOML file.
pub(crate) fn load_policy(given: &str) -> Result<Policy> {
    if let Some(policy) = Policy::shipped(given) {
        return Ok(policy);
    }
    if !Path::new(given).exists() {
        return Err(Error::input(format!("`{given}` is neither a shipped policy nor a file"))
            .hint(format!("the shipped ones are {}", SHIPPED.map(|(name, _)| name).join(", "))));
    }
    Policy::parse(&read_text(Path::new(given))?).at(given)
}
