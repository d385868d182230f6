//! The bundle's signed statement: an in-toto Statement v1 in a DSSE envelope, over every other member.

use crate::error::{Error, Result};
use crate::evidence::{Digest, json};
use crate::proof::{PublicKey, Signer};
use base64::prelude::*;
use serde::{Deserialize, Serialize};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "urn:evl:bundle:v1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    pub subject: Vec<Member>,
    predicate_type: String,
    pub predicate: Claims,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub digest: Digests,
}

#[derive(Serialize, Deserialize)]
pub struct Digests {
    pub sha256: Digest,
}

/// What the signer says of the bundle. The records prove some of it; the rest is their word.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claims {
    pub baseline: String,
    pub origin: String,
    pub signer: String,
    pub scores_only: bool,
    /// Closed runs in the ledger that have the identity of one of the baseline's, and are not in it.
    pub other_attempts: usize,
    /// A later baseline corrects this one.
    pub superseded: bool,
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

impl Statement {
    pub fn seal(members: Vec<(String, Digest)>, predicate: Claims, signer: &Signer) -> Vec<u8> {
        let subject = members.into_iter().map(|(name, sha256)| Member { name, digest: Digests { sha256 } }).collect();
        let payload = json::to_vec(&Self {
            kind: STATEMENT_TYPE.into(),
            subject,
            predicate_type: PREDICATE_TYPE.into(),
            predicate,
        });
        let signatures =
            vec![Signature { sig: BASE64_STANDARD.encode(signer.sign(&signed_bytes(PAYLOAD_TYPE, &payload))) }];
        json::to_vec(&Envelope {
            payload: BASE64_STANDARD.encode(payload),
            payload_type: PAYLOAD_TYPE.into(),
            signatures,
        })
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
        let key: PublicKey = statement.predicate.signer.parse().map_err(|_| malformed())?;
        if !key.has_signed(
            &signed_bytes(&parsed.payload_type, &payload),
            &BASE64_STANDARD.decode(&signature.sig).unwrap_or_default(),
        ) {
            return Err(Error::failed("the statement's signature is wrong"));
        }
        match [parsed.payload_type.as_str(), &statement.kind, &statement.predicate_type]
            == [PAYLOAD_TYPE, STATEMENT_TYPE, PREDICATE_TYPE]
        {
            true => Ok((statement, key)),
            false => {
                Err(Error::unestablished("the statement is of a kind that this version does not know")
                    .hint("upgrade evl"))
            }
        }
    }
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
