//! Asks an RFC 3161 authority for a time-stamp on a checkpoint.

use crate::error::{Error, Result};
use crate::proof::Checkpoint;
use crate::proof::control::Anchor;
use crate::verify::timestamp::{SHA256, Token};
use crate::verify::{Roots, check_time_stamp};
use cms::cert::x509::spki::AlgorithmIdentifier;
use der::asn1::{Any, Int, OctetString};
use der::{Decode, Encode};
use sha2::{Digest, Sha256};
use std::time::Duration;
use x509_tsp::{MessageImprint, TimeStampReq, TspVersion};

const ANSWER_BYTES_MAX: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// Has the authority at `url` stamp `checkpoint`. Only its hash leaves the machine.
pub fn stamp(checkpoint: &Checkpoint, url: &str, roots: Option<&Roots>) -> Result<(Anchor, jiff::Timestamp)> {
    let url = reqwest::Url::parse(url).map_err(|_| Error::input("the authority's address is not a URL"))?;
    // A first byte of 1 keeps the integer positive and in its shortest form.
    let nonce = [&[1][..], &rand::random::<[u8; 8]>()].concat();
    let request = request(checkpoint, &nonce).map_err(Error::environment)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(post(url, request)).map_err(|error| {
        Error::environment(format!("the time-stamp authority did not answer: {}", error.without_url()))
    })?;
    // The answer is a status, then a token only if the request was granted.
    let token = Vec::<Any>::from_der(&answer).ok().and_then(|parts| parts.get(1)?.to_der().ok());
    let token = token.ok_or_else(|| Error::environment("the authority granted no time-stamp"))?;
    if Token::parse(&token, checkpoint.as_str())?.nonce != Some(nonce) {
        return Err(Error::failed("the time-stamp answers another request"));
    }
    let time = check_time_stamp(&token, checkpoint.as_str(), roots)?;
    Ok((Anchor { token, checkpoint: checkpoint.as_str().into() }, time))
}

fn request(checkpoint: &Checkpoint, nonce: &[u8]) -> der::Result<Vec<u8>> {
    let message_imprint = MessageImprint {
        hash_algorithm: AlgorithmIdentifier { oid: SHA256, parameters: Some(Any::null()) },
        hashed_message: OctetString::new(Sha256::digest(checkpoint.as_str()).to_vec())?,
    };
    let request = TimeStampReq {
        version: TspVersion::V1,
        message_imprint,
        req_policy: None,
        nonce: Some(Int::new(nonce)?),
        cert_req: true,
        extensions: None,
    };
    request.to_der()
}

async fn post(url: reqwest::Url, body: Vec<u8>) -> reqwest::Result<Vec<u8>> {
    let request = reqwest::Client::builder().build()?.post(url).header("content-type", "application/timestamp-query");
    let mut answer = request.body(body).timeout(PATIENCE).send().await?.error_for_status()?;
    let mut bytes = Vec::new();
    while bytes.len() < ANSWER_BYTES_MAX
        && let Some(chunk) = answer.chunk().await?
    {
        bytes.extend(chunk);
    }
    Ok(bytes)
}
