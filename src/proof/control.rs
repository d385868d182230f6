//! The contents of control records: CBOR maps with their keys in deterministic order.

use super::{Hash, Role, body};
use crate::error::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Admit {
    pub key: String,
    /// The person or system that holds the key.
    pub name: String,
    pub role: Role,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Revoke {
    /// The index of the record that admitted the key.
    pub admitted: u64,
}

/// A legal hold on the entry's run or, with no run, on the whole ledger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hold {
    pub held: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Erasure {
    /// Half-open ranges of record indexes, in order, all in the entry's run.
    pub targets: Vec<(u64, u64)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Erased {
    /// The index of the erasure that is now done.
    pub erasure: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// TOML, as written.
    pub text: String,
    pub owner: String,
    pub recipients: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DataKey {
    /// An age file that holds the 32 bytes of the key.
    #[serde(with = "serde_bytes")]
    pub wrapped: Vec<u8>,
    pub recipient: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Close {
    /// How many records the run has.
    pub count: u64,
    /// The SHA-256 of their leaf hashes, joined in order.
    #[serde(with = "serde_bytes")]
    pub digest: Hash,
}

/// An owner's decision to publish what a policy withholds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    /// False when only scores are released.
    pub content: bool,
    /// The index of the baseline's record.
    pub baseline: u64,
}

/// An owner's decision to publish the digests of text that is withheld, by which a guess at it can be tested.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReleaseDigests {
    /// The index of the baseline's record.
    pub baseline: u64,
}

/// An owner's decision to keep the entry's run under a looser policy than those of the runs that it repeats.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReleaseRun {
    /// The indexes of the records of those policies.
    pub policies: Vec<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Anchor {
    /// An RFC 3161 time-stamp token over the SHA-256 of `checkpoint`.
    #[serde(with = "serde_bytes")]
    pub token: Vec<u8>,
    pub checkpoint: String,
}

/// A machine adopted this ledger although it had seen a checkpoint that the ledger does not extend.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Accept {
    pub abandoned: String,
}

pub fn encode(content: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(content, &mut bytes).expect("a vector takes any bytes");
    bytes
}

/// Reads a control record's whole body. The library accepts duplicate keys, long forms and trailing bytes,
/// so only a body that encodes back to itself is taken.
pub fn decode<T: Serialize + DeserializeOwned>(body: &[u8]) -> Result<T> {
    let content = body::plain(body)?;
    let decoded = ciborium::from_reader(content).ok().filter(|decoded| encode(decoded) == content);
    decoded.ok_or_else(|| Error::failed("the control record is malformed, or not in its one valid encoding"))
}
