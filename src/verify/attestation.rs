//! The signed statement of a bundle or an audit pack: an in-toto Statement v1 in a DSSE envelope, over all the rest.

use super::RelatedRun;
use super::archive::{CHECKPOINT, Members, RECORDS, damaged};
use crate::error::{Error, Result};
use crate::evidence::{Digest, json};
use crate::proof::{PublicKey, Signer};
use crate::words::count;
use base64::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::Read;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const FORMAT_1_BUNDLE_TYPE: &str = "urn:evl:bundle:v1";
/// The most that is read of a statement or a checkpoint. A statement grows with the related runs that it lists.
const SMALL_BYTES_MAX: u64 = 16 << 20;

/// What a statement can say.
pub trait Attested: Serialize + DeserializeOwned {
    /// The statement's `predicateType`.
    const TYPE: &str;
    /// Those under which earlier formats wrote it.
    const EARLIER_TYPES: &[&str] = &[];
    /// What to blame for a statement that is too large.
    const TOO_LARGE: &str;

    /// The public key that signs it.
    fn signer(&self) -> &str;
}

impl Attested for Predicate {
    const TYPE: &str = "urn:evl:bundle:v2";
    const EARLIER_TYPES: &[&str] = &[FORMAT_1_BUNDLE_TYPE];
    const TOO_LARGE: &str = "the list of related runs takes the statement";

    fn signer(&self) -> &str {
        &self.signer
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement<P = Predicate> {
    #[serde(rename = "_type")]
    kind: String,
    subject: Vec<SignedMember>,
    predicate_type: String,
    pub predicate: P,
}

#[derive(Serialize, Deserialize)]
struct SignedMember {
    name: String,
    digest: Digests,
}

#[derive(Serialize, Deserialize)]
struct Digests {
    sha256: Digest,
}

/// What the signer says of the bundle. The records prove some of it; the rest is their word.
#[derive(Clone, Serialize, Deserialize)]
pub struct Predicate {
    pub baseline: String,
    pub origin: String,
    pub signer: String,
    pub scores_only: bool,
    /// It holds the digests of the text that it withholds.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub comparable: bool,
    /// Closed runs in the ledger that have the identity of one of the baseline's, and are not in it.
    pub other_attempts: usize,
    /// A later baseline corrects this one.
    pub superseded: bool,
    /// Runs in the ledger of the same model and tasks. None where the bundle does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub related: Option<Vec<RelatedRun>>,
    /// Runs in the ledger that the signer could not read, and so could not tell to be related or not.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub unreadable_runs: usize,
}

impl Predicate {
    /// A sentence for each run that is not in the bundle, for its report.
    pub fn other_runs_in_words(&self) -> Vec<String> {
        let related = self.related.iter().flatten();
        let mut sentences: Vec<_> =
            related.map(|run| format!("Another run of the same model and tasks: {run}.")).collect();
        if self.unreadable_runs > 0 {
            sentences.push(format!("The signer could not read {}.", count(self.unreadable_runs, "other run")));
        }
        sentences
    }

    /// What a reader must know of the runs that are not in the bundle. None if there were none.
    pub fn describe_other_runs(&self) -> Option<String> {
        let mut parts = Vec::new();
        match &self.related {
            Some(related) if !related.is_empty() => {
                parts.push(format!("{} of the same model and tasks", count(related.len(), "other run")));
            }
            None if self.other_attempts > 0 => {
                parts.push(format!("{} of the same identity", count(self.other_attempts, "other attempt")));
            }
            _ => {}
        }
        if self.unreadable_runs > 0 {
            parts.push(format!("{} that the signer could not read", count(self.unreadable_runs, "run")));
        }
        if parts.is_empty() {
            return None;
        }
        Some(format!("the publisher's ledger also holds {}, not in this bundle", parts.join(", and ")))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: String,
    payload_type: String,
    signatures: Vec<Signature>,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    sig: String,
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(kind: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
}

impl<P: Attested> Statement<P> {
    pub fn new(members: &[(&str, Digest)], predicate: P) -> Self {
        let signed = |(name, sha256): &(&str, Digest)| SignedMember {
            name: name.to_string(),
            digest: Digests { sha256: *sha256 },
        };
        let subject = members.iter().map(signed).collect();
        Self { kind: STATEMENT_TYPE.into(), subject, predicate_type: P::TYPE.into(), predicate }
    }

    /// The signed envelope.
    pub fn seal(&self, signer: &Signer) -> Result<Vec<u8>> {
        let payload = json::to_vec(self);
        let sig = BASE64_STANDARD.encode(signer.sign(&signed_bytes(PAYLOAD_TYPE, &payload)));
        let envelope = json::to_vec(&Envelope {
            payload: BASE64_STANDARD.encode(payload),
            payload_type: PAYLOAD_TYPE.into(),
            signatures: vec![Signature { sig }],
        });
        if envelope.len() as u64 > SMALL_BYTES_MAX {
            let limit = SMALL_BYTES_MAX >> 20;
            return Err(Error::input(format!("{} past {limit} MiB", P::TOO_LARGE)));
        }
        Ok(envelope)
    }

    /// The statement, and the key that it names and that signed it. Whether to trust that key is another matter.
    pub fn open(envelope: &[u8]) -> Result<(Self, PublicKey)> {
        let malformed = || Error::failed("the statement is malformed");
        let parsed: Envelope = json::parse(envelope).map_err(|_| malformed())?;
        // No signature covers the envelope itself, so it may hold nothing more than is needed.
        let [signature] = &parsed.signatures[..] else { return Err(malformed()) };
        let payload = BASE64_STANDARD
            .decode(&parsed.payload)
            .ok()
            .filter(|_| json::to_vec(&parsed) == envelope)
            .ok_or_else(malformed)?;
        let statement: Self = json::parse(&payload).map_err(|_| malformed())?;
        let key: PublicKey = statement.predicate.signer().parse().map_err(|_| malformed())?;
        if !key.has_signed(
            &signed_bytes(&parsed.payload_type, &payload),
            &BASE64_STANDARD.decode(&signature.sig).unwrap_or_default(),
        ) {
            return Err(Error::failed("the statement's signature is wrong"));
        }
        let is_known =
            statement.predicate_type == P::TYPE || P::EARLIER_TYPES.contains(&statement.predicate_type.as_str());
        if parsed.payload_type != PAYLOAD_TYPE || statement.kind != STATEMENT_TYPE || !is_known {
            let problem = Error::unestablished("the statement is of a kind that this version does not know");
            return Err(problem.hint("upgrade evl"));
        }
        Ok((statement, key))
    }

    pub fn is_format_1(&self) -> bool {
        self.predicate_type == FORMAT_1_BUNDLE_TYPE
    }

    pub fn covers(&self, name: &str) -> bool {
        self.subject.iter().any(|member| member.name == name)
    }

    /// Checks the digest of a member that was just read.
    pub fn require_digest(&self, name: &str, digest: Digest) -> Result<()> {
        if !self.covers(name) {
            return Err(Error::failed(format!("the statement does not cover `{name}`")));
        }
        if self.subject.iter().any(|member| member.name == name && member.digest.sha256 != digest) {
            return Err(Error::failed(format!("the member `{name}` was changed")));
        }
        Ok(())
    }

    /// Checks every member but the checkpoint and the records, which are checked in the pass that proves them.
    pub fn require_other_members(&self, members: &dyn Members) -> Result<()> {
        // Each is read once, however often it is named.
        let names: std::collections::BTreeSet<_> = self.subject.iter().map(|member| member.name.as_str()).collect();
        for name in names.into_iter().filter(|name| ![CHECKPOINT, RECORDS].contains(name)) {
            members.read(name, &mut |bytes| self.require_digest(name, Digest::of_reader(bytes).map_err(damaged)?))?;
        }
        Ok(())
    }
}

pub fn read_small(members: &dyn Members, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    members.read(name, &mut |member| {
        member.take(SMALL_BYTES_MAX + 1).read_to_end(&mut bytes).map_err(damaged)?;
        Ok(())
    })?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_signed_bytes_are_those_of_the_dsse_specification() {
        assert_eq!(
            super::signed_bytes("http://example.com/HelloWorld", b"hello world"),
            b"DSSEv1 29 http://example.com/HelloWorld 11 hello world"
        );
    }
}
