//! A privacy policy: who answers for the evidence, and what becomes of each kind of record.

use super::{Mask, require_recipient};
use crate::error::{Error, Result};
use crate::proof::Kind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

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
    /// For records that hold text, or digests of it.
    #[serde(default)]
    content: Treatment,
    /// For records that hold scores and names.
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

impl Rule {
    /// The stricter of the two in each respect.
    fn and(self, other: Self) -> Self {
        Self {
            store: self.store && other.store,
            encrypt: self.encrypt || other.encrypt,
            publish: self.publish && other.publish,
        }
    }

    /// Whether anyone who has the ledger can read such records.
    pub(crate) fn is_clear(self) -> bool {
        self.store && !self.encrypt
    }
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
            if kind == Kind::SHARED {
                return Err(Error::input("`shared` records hold the text of responses, and are treated as those are"));
            }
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
        // These hold, or could confirm, the text of other records, so they are protected as those are.
        let of_others = match kind {
            Kind::SHARED => self.rule(Kind::RESPONSE),
            Kind::DIGESTS | Kind::REMARKS => self.rule(Kind::RESPONSE).and(self.rule(Kind::WORDING)),
            _ => return self.own_rule(kind, None),
        };
        self.own_rule(kind, Some(of_others))
    }

    /// What the policy says of this very kind. Where it is silent, `default` applies, or else the group's rule.
    fn own_rule(&self, kind: Kind, default: Option<Rule>) -> Rule {
        let group = if kind.is_content() {
            self.content
        } else if kind.is_score() {
            self.scores
        } else {
            return Rule { store: true, encrypt: false, publish: true };
        };
        let own = self.kinds.get(&kind.to_string()).copied().unwrap_or_default();
        let default = default.unwrap_or(Rule {
            store: group.store.unwrap_or(true),
            encrypt: group.encrypt.unwrap_or(false),
            publish: group.publish.unwrap_or(false),
        });
        Rule {
            store: own.store.unwrap_or(default.store),
            encrypt: own.encrypt.unwrap_or(default.encrypt),
            publish: own.publish.unwrap_or(default.publish),
        }
    }

    /// Comments and layout make no difference, so a later release may reword those of a shipped policy.
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        self.text.parse::<toml::Table>() == other.text.parse()
    }

    /// How it protects records of this kind less than `other` does, if it does.
    pub(crate) fn laxity_for(&self, kind: Kind, other: &Self) -> Option<String> {
        let ours = self.rule(kind);
        let theirs = other.rule(kind);
        if !ours.store {
            None
        } else if !theirs.store {
            Some(format!("it stores {kind} records"))
        } else if theirs.encrypt && !ours.encrypt {
            Some(format!("it does not encrypt {kind} records"))
        } else if theirs.encrypt && !self.recipients.iter().all(|own| other.recipients.contains(own)) {
            Some("it has other recipients".into())
        } else if ours.publish && !theirs.publish {
            Some(format!("it lets {kind} records be published"))
        } else {
            None
        }
    }

    /// How it protects a run less than `other` does, if it does.
    pub(crate) fn laxity(&self, other: &Self) -> Option<String> {
        let kinds = [Kind::RESPONSE, Kind::GRADE].into_iter().chain(self.rules().map(|(kind, _)| kind));
        for kind in kinds {
            if let Some(laxity) = self.laxity_for(kind, other) {
                return Some(laxity);
            }
        }
        let has_all = |ours: &[String], theirs: &[String]| theirs.iter().all(|own| ours.contains(own));
        if !has_all(&self.mask.patterns, &other.mask.patterns) || !has_all(&self.mask.fields, &other.mask.fields) {
            return Some("it masks less".into());
        }
        // Retention is not compared: a run is due when its parent is, and is erased with it.
        None
    }

    /// Whether it has exactly these recipients, in any order.
    pub(crate) fn has_recipients(&self, recipients: &[String]) -> bool {
        self.recipients.iter().collect::<BTreeSet<_>>() == recipients.iter().collect()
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
