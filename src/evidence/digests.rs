//! The digests of a run's text. Whoever can compare one can test a guess, so they are stored as that text is.
//!
//! Where a policy locks them or keeps none, the recorder also stores them under a key of its own. A reader with no
//! key can then tell whether two runs of that recorder had the same cases and prompts, but not what they were.

use super::json::is_default;
use super::{Digest, Run, Setting};
use crate::proof::Signer;
use crate::proof::merkle::hmac;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The body of a `digests` or a `keyed-digests` record. A run has several, each with some of these members.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digests {
    /// The id of the key under which they all are. None for plain ones.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<u64>,
    /// Of all that the run was made from, by which the same work finds the same run.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<Digest>,
    /// Of each file that it was read from.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<Digest>,
    /// Of each withheld setting, by the salted digest that stands in its place.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: BTreeMap<Digest, Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: BTreeMap<String, SetDigests>,
    /// The evaluation identity.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: Option<Digest>,
}

/// What the cases of one task add up to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SetDigests {
    /// The set of cases, by content.
    #[serde(skip_serializing_if = "is_default")]
    pub cases: Option<Digest>,
    /// Which id each case has.
    #[serde(skip_serializing_if = "is_default")]
    pub ids: Option<Digest>,
    /// The set of requests.
    #[serde(skip_serializing_if = "is_default")]
    pub prompts: Option<Digest>,
}

/// The secret under which one signing key stores digests in one ledger.
#[derive(Clone, Copy, PartialEq)]
pub struct DigestKey {
    pub id: u64,
    secret: [u8; 32],
}

/// A run's keyed digests, with their key if the reader is the one who recorded it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Keyed {
    pub digests: Digests,
    pub own_key: Option<DigestKey>,
}

/// What some text is compared by.
#[derive(Debug, Clone, Copy)]
pub enum Fingerprint {
    Plain(Digest),
    Keyed { digest: Digest, key: u64, own_key: Option<DigestKey> },
}

impl DigestKey {
    pub fn of(signer: &Signer, origin: &str) -> Self {
        let secret = signer.derive(&format!("evl digest key {origin}"));
        Self { id: Digest(hmac(&secret, b"id")).number(), secret }
    }

    pub fn apply(&self, digest: Digest) -> Digest {
        Digest(hmac(&self.secret, &digest.0))
    }
}

impl std::fmt::Debug for DigestKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "digest key {}", self.id)
    }
}

impl Digests {
    pub fn keyed(mut self, key: &DigestKey) -> Self {
        let of_tasks = self.tasks.values_mut().flat_map(|sets| [&mut sets.cases, &mut sets.ids, &mut sets.prompts]);
        let optional = of_tasks.chain([&mut self.input, &mut self.identity]).flatten();
        for digest in optional.chain(&mut self.sources).chain(self.settings.values_mut()) {
            *digest = key.apply(*digest);
        }
        Self { key: Some(key.id), ..self }
    }

    /// Takes in a later record of the same run, unless it is under another key.
    pub fn merge(&mut self, later: Self) {
        if *self == Self::default() {
            *self = later;
        } else if self.key == later.key {
            self.sources.extend(later.sources);
            self.settings.extend(later.settings);
            self.tasks.extend(later.tasks);
            self.identity = later.identity.or(self.identity);
        }
    }

    /// One of these digests as it can be compared. `own_key` is the reader's, whether or not it is theirs.
    pub fn fingerprint(&self, digest: Digest, own_key: Option<DigestKey>) -> Fingerprint {
        match self.key {
            Some(key) => Fingerprint::Keyed { digest, key, own_key: own_key.filter(|own| own.id == key) },
            None => Fingerprint::Plain(digest),
        }
    }
}

impl Fingerprint {
    /// Whether both are of the same text. None if that cannot be told.
    pub fn same_as(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Self::Plain(ours), Self::Plain(theirs)) => Some(ours == theirs),
            (Self::Keyed { digest, key, .. }, Self::Keyed { digest: theirs, key: their_key, .. }) => {
                (key == their_key).then_some(digest == theirs)
            }
            (Self::Plain(plain), Self::Keyed { digest, own_key, .. })
            | (Self::Keyed { digest, own_key, .. }, Self::Plain(plain)) => Some(own_key?.apply(plain) == digest),
        }
    }

    /// The fingerprint as a setting to show.
    pub fn shown(self) -> Setting {
        match self {
            Self::Plain(digest) => Setting::Concealed(digest),
            Self::Keyed { digest, .. } => Setting::Salted(digest),
        }
    }
}

impl Keyed {
    fn fingerprint(&self, digest: Option<Digest>) -> Option<Fingerprint> {
        Some(self.digests.fingerprint(digest?, self.own_key))
    }
}

impl Run {
    /// None for a setting that is withheld with its digest.
    pub(crate) fn fingerprint_of(&self, setting: &Setting) -> Option<Fingerprint> {
        match setting {
            Setting::Salted(handle) => self.keyed.fingerprint(self.keyed.digests.settings.get(handle).copied()),
            other => Some(Fingerprint::Plain(other.digest())),
        }
    }

    /// One of the digests of all the cases of a task.
    pub(crate) fn fingerprint_of_set(&self, task: &str, of: fn(&SetDigests) -> Option<Digest>) -> Option<Fingerprint> {
        match self.profile.tasks.get(task).and_then(|profile| of(&profile.sets)) {
            Some(plain) => Some(Fingerprint::Plain(plain)),
            None => self.keyed.fingerprint(self.keyed.digests.tasks.get(task).and_then(of)),
        }
    }

    /// The evaluation identity, as far as this reader can compare it.
    pub(crate) fn fingerprint(&self) -> Option<Fingerprint> {
        match self.identity() {
            Some(identity) => Some(Fingerprint::Plain(identity.evaluation)),
            None => self.keyed.fingerprint(self.keyed.digests.identity),
        }
    }
}
