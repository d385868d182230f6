//! A privacy policy: who answers for the evidence, and what becomes of each kind of record.

use super::{Mask, require_recipient};
use crate::error::{Error, Result};
use crate::proof::Kind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The policies that are built in, by name.
pub const SHIPPED: [(&str, &str); 5] = [
    ("public", include_str!("../../policies/public.toml")),
    ("internal", include_str!("../../policies/internal.toml")),
    ("confidential", include_str!("../../policies/confidential.toml")),
    ("personal", include_str!("../../policies/personal.toml")),
    ("minimal", include_str!("../../policies/minimal.toml")),
];

/// A privacy policy, as written in TOML.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// What the policy is called in a ledger.
    pub name: String,
    /// Who answers for the evidence. `ledger-owner` stands for the owner of the ledger.
    #[serde(default)]
    pub owner: String,
    /// Put on every record: lowercase letters, digits and hyphens.
    #[serde(default)]
    pub tags: Vec<String>,
    /// After this long, `evl erase --expired` removes a run.
    pub retention_days: Option<u32>,
    /// age or SSH public keys.
    #[serde(default)]
    pub recipients: Vec<String>,
    /// For records that hold prompts, outputs or notes.
    #[serde(default)]
    content: Treatment,
    /// For records that hold scores, labels or identity.
    #[serde(default)]
    scores: Treatment,
    /// Exceptions for single kinds of record.
    #[serde(default)]
    kinds: BTreeMap<String, Treatment>,
    #[serde(default)]
    mask: Masking,
    /// The TOML that it was read from.
    #[serde(skip)]
    pub text: String,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Treatment {
    /// The default is true.
    store: Option<bool>,
    /// The default is false.
    encrypt: Option<bool>,
    /// The default is false.
    publish: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct Masking {
    /// Regular expressions, matched within each string.
    patterns: Vec<String>,
    /// Names of JSON members, at any depth.
    fields: Vec<String>,
}

/// What becomes of one kind of record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rule {
    /// It is kept at all.
    pub store: bool,
    /// Only the policy's recipients can read it.
    pub encrypt: bool,
    /// It may go into a bundle without an owner's release.
    pub publish: bool,
}

impl Policy {
    /// The shipped policy that applies unless another is named.
    pub const DEFAULT: &str = "internal";
    /// As a policy's owner, it stands for the owner of the ledger.
    pub const LEDGER_OWNER: &str = "ledger-owner";

    /// The built-in policy of this name.
    pub fn shipped(name: &str) -> Option<Self> {
        let (_, text) = SHIPPED.iter().find(|(known, _)| *known == name)?;
        Some(Self::parse(text).expect("shipped policies are tested"))
    }

    /// Reads TOML, and refuses a policy that could not be honoured.
    pub fn parse(text: &str) -> Result<Self> {
        let policy: Self = toml::from_str(text)
            .map_err(|error| Error::input(error.to_string().trim_end()).hint("see docs/privacy.md"))?;
        if policy.owner.trim().is_empty() {
            return Err(Error::input(format!("the policy `{}` has no owner", policy.name))
                .hint("add, for example: owner = \"privacy team\""));
        }
        if policy.tags.len() > 7 || !policy.tags.iter().all(|tag| is_tag(tag)) {
            return Err(Error::input(
                "a policy has at most 7 tags, each of up to 32 lowercase letters, digits and hyphens",
            ));
        }
        for name in policy.kinds.keys() {
            let kind: Kind = name.parse().map_err(Error::input)?;
            if !kind.is_content() && !kind.is_score() {
                return Err(Error::input(format!(
                    "`{name}` records hold the ledger together, so a policy cannot change them"
                )));
            }
        }
        for (kind, rule) in policy.rules() {
            if kind.is_score() && !rule.store {
                return Err(Error::input(format!("`{kind}` records must be stored, or no score could be checked")));
            }
        }
        for recipient in &policy.recipients {
            require_recipient(recipient)?;
        }
        policy.mask()?;
        Ok(Self { text: text.into(), ..policy })
    }

    /// What becomes of records of this kind.
    pub fn rule(&self, kind: Kind) -> Rule {
        let group = if kind.is_content() {
            self.content
        } else if kind.is_score() {
            self.scores
        } else {
            return Rule { store: true, encrypt: false, publish: true };
        };
        let own = self.kinds.get(&kind.to_string()).copied().unwrap_or_default();
        Rule {
            store: own.store.or(group.store).unwrap_or(true),
            encrypt: own.encrypt.or(group.encrypt).unwrap_or(false),
            publish: own.publish.or(group.publish).unwrap_or(false),
        }
    }

    /// The rule for each kind of record that a policy has a say over.
    pub fn rules(&self) -> impl Iterator<Item = (Kind, Rule)> {
        let kinds = (0..=u8::MAX).map(Kind).filter(|kind| kind.is_content() || kind.is_score());
        kinds.map(|kind| (kind, self.rule(kind)))
    }

    /// Whether a write under it needs a recipient.
    pub fn encrypts(&self) -> bool {
        self.rules().any(|(_, rule)| rule.store && rule.encrypt)
    }

    /// None if the policy masks nothing.
    pub(crate) fn mask(&self) -> Result<Option<Mask>> {
        let Masking { patterns, fields } = &self.mask;
        if patterns.is_empty() && fields.is_empty() {
            return Ok(None);
        }
        Ok(Some(Mask::new(patterns, fields)?))
    }
}

fn is_tag(tag: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=32).contains(&tag.len()) && tag.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shipped_policies_treat_text_and_scores_as_their_names_say() {
        let rules = |name| {
            [Kind::RESPONSE, Kind::GRADE]
                .map(|kind| Policy::shipped(name).unwrap().rule(kind))
                .map(|rule| (rule.store, rule.encrypt, rule.publish))
        };
        assert_eq!(rules("public"), [(true, false, true), (true, false, true)]);
        assert_eq!(rules("internal"), [(true, false, false), (true, false, true)]);
        assert_eq!(rules("confidential"), [(true, true, false), (true, false, true)]);
        assert_eq!(rules("personal"), [(true, true, false), (true, true, false)]);
        assert_eq!(rules("minimal"), [(false, false, false), (true, false, true)]);
    }

    #[test]
    fn a_mistyped_key_is_refused_rather_than_leaving_text_in_the_clear() {
        for text in ["[content]\nencrypted = true", "[kinds.responses]\nencrypt = true"] {
            assert!(Policy::parse(&format!("name = 'x'\nowner = 'y'\n{text}")).is_err());
        }
    }
}
