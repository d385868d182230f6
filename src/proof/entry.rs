//! An entry: the leaf of one record. It is a deterministic CBOR array with no user text, and has one encoding.
//!
//! ```text
//! [version, index, previous, time, kind, flags, run, subject, author, policy, tags, authority, length, commitment, seal]
//! ```

use super::{Hash, Kind};
use crate::error::{Error, Result};
use ciborium_ll::{Encoder, Header, simple};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const VERSION: u64 = 1;
const FIELDS: usize = 15;
const SEAL_FIELDS: usize = 3;
const CRITICAL: u64 = 1;
const REDACTED: u64 = 2;
const TAGS_BYTES_MAX: usize = 255;

/// Names a run in every ledger that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RunId(
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub [u8; 16],
);

impl RunId {
    /// The first twelve digits, which is how people name a run.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl std::fmt::Display for RunId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    /// The leaf hash of the entry before; zeros for the first.
    pub previous: Hash,
    /// Milliseconds since 1970, by the author's own clock.
    pub time: u64,
    pub kind: Kind,
    /// A reader that does not know the kind must not go on.
    pub critical: bool,
    /// A secret or a masked value was removed from the body.
    pub redacted: bool,
    pub run: Option<RunId>,
    /// An opaque number: of the case, or of the name or key that the record is looked up by.
    pub subject: Option<u64>,
    /// The index of the record that admitted the author's key.
    pub author: u64,
    /// The index of the policy's record.
    pub policy: Option<u64>,
    /// The policy's tags, separated by spaces.
    pub tags: Arc<str>,
    /// The index of the latest authority record before this one.
    pub authority: u64,
    /// Of the stored body.
    pub length: u32,
    /// The SHA-256 of the body before any encryption.
    pub commitment: Hash,
    pub seal: Option<Seal>,
}

/// How a body is encrypted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seal {
    /// The subject of the data key's records.
    pub key: u64,
    pub counter: u64,
    /// The SHA-256 of the ciphertext.
    pub hash: Hash,
}

impl Entry {
    /// What the stored bytes must hash to.
    pub fn stored_hash(&self) -> &Hash {
        self.seal.as_ref().map_or(&self.commitment, |seal| &seal.hash)
    }

    /// Whether every writer must know of this record before it appends.
    pub fn is_authority(&self) -> bool {
        (Kind::ADMIT..=Kind::ERASED).contains(&self.kind) || self.critical
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(160);
        self.encode(&mut bytes);
        bytes
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.write(&mut Encoder::from(out)).expect("a vector takes any bytes");
    }

    fn write(&self, cbor: &mut Encoder<&mut Vec<u8>>) -> std::io::Result<()> {
        const NULL: Header = Header::Simple(simple::NULL);
        let optional = |number: Option<u64>| number.map_or(NULL, Header::Positive);
        let critical = if self.critical { CRITICAL } else { 0 };
        let redacted = if self.redacted { REDACTED } else { 0 };
        cbor.push(Header::Array(Some(FIELDS)))?;
        cbor.push(Header::Positive(VERSION))?;
        cbor.push(Header::Positive(self.index))?;
        cbor.bytes(&self.previous, None)?;
        cbor.push(Header::Positive(self.time))?;
        cbor.push(Header::Positive(self.kind.0.into()))?;
        cbor.push(Header::Positive(critical | redacted))?;
        match &self.run {
            Some(run) => cbor.bytes(&run.0, None)?,
            None => cbor.push(NULL)?,
        }
        cbor.push(optional(self.subject))?;
        cbor.push(Header::Positive(self.author))?;
        cbor.push(optional(self.policy))?;
        cbor.text(&self.tags, None)?;
        cbor.push(Header::Positive(self.authority))?;
        cbor.push(Header::Positive(self.length.into()))?;
        cbor.bytes(&self.commitment, None)?;
        let Some(seal) = &self.seal else { return cbor.push(NULL) };
        cbor.push(Header::Array(Some(SEAL_FIELDS)))?;
        cbor.push(Header::Positive(seal.key))?;
        cbor.push(Header::Positive(seal.counter))?;
        cbor.bytes(&seal.hash, None)
    }

    /// Takes one entry off the front of `bytes`. Its tags are shared with `neighbour` where they are equal.
    pub fn decode(bytes: &mut &[u8], neighbour: Option<&Self>) -> Result<Self> {
        FieldReader(bytes)
            .entry(neighbour)
            .ok_or_else(|| Error::failed("the entry is malformed, or not in its one valid encoding"))
    }

    /// The whole of `bytes` as one entry.
    pub fn parse(mut bytes: &[u8]) -> Result<Self> {
        let entry = Self::decode(&mut bytes, None)?;
        if bytes.is_empty() { Ok(entry) } else { Err(Error::failed("bytes follow the entry")) }
    }
}

struct FieldReader<'a, 'b>(&'a mut &'b [u8]);

impl<'b> FieldReader<'_, 'b> {
    fn entry(&mut self, neighbour: Option<&Entry>) -> Option<Entry> {
        if self.header()? != Header::Array(Some(FIELDS)) || self.number()? != VERSION {
            return None;
        }
        let index = self.number()?;
        let previous = self.bytes()?;
        let time = self.number()?;
        let kind = Kind(self.number()?.try_into().ok()?);
        let flags = self.number().filter(|flags| flags & !(CRITICAL | REDACTED) == 0)?;
        Some(Entry {
            index,
            previous,
            time,
            kind,
            critical: flags & CRITICAL != 0,
            redacted: flags & REDACTED != 0,
            run: self.optional(Self::bytes)?.map(RunId),
            subject: self.optional(Self::number)?,
            author: self.number()?,
            policy: self.optional(Self::number)?,
            tags: self.tags(neighbour)?,
            authority: self.number()?,
            length: self.number()?.try_into().ok()?,
            commitment: self.bytes()?,
            seal: self.optional(Self::seal)?,
        })
    }

    fn seal(&mut self) -> Option<Seal> {
        if self.header()? != Header::Array(Some(SEAL_FIELDS)) {
            return None;
        }
        Some(Seal { key: self.number()?, counter: self.number()?, hash: self.bytes()? })
    }

    /// Takes the shortest form only. The library's decoder accepts long ones, and was a quarter of a verification.
    #[inline(always)]
    fn header(&mut self) -> Option<Header> {
        let first = *self.0.split_off_first()?;
        let mut following = |bytes: usize, least: u64| {
            let number = self.0.split_off(..bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
            (number >= least).then_some(number)
        };
        let argument = match first & 31 {
            small @ 0..24 => small.into(),
            24 => following(1, 24)?,
            25 => following(2, 1 << 8)?,
            26 => following(4, 1 << 16)?,
            27 => following(8, 1 << 32)?,
            _ => return None,
        };
        match (first >> 5, usize::try_from(argument).ok()) {
            (0, _) => Some(Header::Positive(argument)),
            (2, length) => Some(Header::Bytes(length)),
            (3, length) => Some(Header::Text(length)),
            (4, length) => Some(Header::Array(length)),
            _ => None,
        }
    }

    fn number(&mut self) -> Option<u64> {
        if let Header::Positive(number) = self.header()? { Some(number) } else { None }
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        if self.header()? != Header::Bytes(Some(N)) {
            return None;
        }
        self.0.split_off(..N)?.try_into().ok()
    }

    fn tags(&mut self, neighbour: Option<&Entry>) -> Option<Arc<str>> {
        let Header::Text(Some(length @ 0..=TAGS_BYTES_MAX)) = self.header()? else { return None };
        let tags: &'b [u8] = self.0.split_off(..length)?;
        if let Some(neighbour) = neighbour.filter(|neighbour| neighbour.tags.as_bytes() == tags) {
            return Some(neighbour.tags.clone());
        }
        let is_plain =
            tags.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"- ".contains(byte));
        std::str::from_utf8(tags).ok().filter(|_| is_plain).map(Arc::from)
    }

    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        const NULL: u8 = 0xf6;
        match self.0.strip_prefix(&[NULL]) {
            Some(rest) => {
                *self.0 = rest;
                Some(None)
            }
            None => read(self).map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn entry(numbers: [u64; 6], hash: Hash, is_full: bool) -> Entry {
        let [index, time, subject, author, policy, counter] = numbers.map(|number| number >> (number % 64));
        Entry {
            index,
            previous: hash,
            time,
            kind: Kind(hash[0]),
            critical: is_full,
            redacted: hash[1] > 127,
            run: is_full.then_some(RunId([hash[2]; 16])),
            subject: is_full.then_some(subject),
            author,
            policy: is_full.then_some(policy),
            tags: "internal eu-1".into(),
            authority: author,
            length: time as u32,
            commitment: hash,
            seal: is_full.then_some(Seal { key: subject, counter, hash }),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn whatever_is_accepted_encodes_to_the_same_bytes(numbers: [u64; 6], hash: Hash, is_full: bool, at: prop::sample::Index, byte: u8, inserts: bool) {
            let entry = entry(numbers, hash, is_full);
            let mut bytes = entry.to_bytes();
            prop_assert_eq!(Entry::parse(&bytes).unwrap(), entry);
            let at = at.index(bytes.len());
            bytes.splice(at..at + usize::from(!inserts), [byte]);
            if let Ok(accepted) = Entry::parse(&bytes) {
                prop_assert_eq!(accepted.to_bytes(), bytes);
            }
        }
    }

    #[test]
    fn a_long_form_of_a_small_number_is_refused() {
        let mut bytes = entry([0; 6], [7; 32], false).to_bytes();
        bytes.splice(2..3, [0x18, 0]);
        assert!(Entry::parse(&bytes).is_err());
    }
}
