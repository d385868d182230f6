//! RFC 3161 time-stamps on checkpoints. A token counts only under a root that the verifier chose.

use crate::error::{Error, Result};
use crate::ledger::{Verification, VerifyStatus};
use crate::proof::Checkpoint;
use crate::proof::control::Anchor;
use cms::cert::CertificateChoices;
use cms::cert::x509::spki::AlgorithmIdentifier;
use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use der::asn1::{Any, Int, ObjectIdentifier, OctetString};
use der::{Decode, Encode, Tag, Tagged};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, UnixTime};
use sha2::{Digest, Sha256, Sha384, Sha512};
use std::time::Duration;
use x509_tsp::{MessageImprint, TimeStampReq, TspVersion};

const SHA256: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.1");
const SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.2");
const SHA512: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.3");
const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
const CONTENT_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.3");
const MESSAGE_DIGEST: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.4");
static TIME_STAMPING: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.8");
const ANSWER_BYTES_MAX: usize = 1 << 20;

/// The certificates in a PEM file.
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    pub fn parse(pem: &str) -> Result<Self> {
        let roots = CertificateDer::pem_slice_iter(pem.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|roots| !roots.is_empty());
        roots.map(Self).ok_or_else(|| Error::input("it holds no PEM certificate"))
    }
}

/// Asks an authority to stamp `checkpoint`. Only its hash leaves the machine.
pub fn stamp(checkpoint: &Checkpoint, url: &str, roots: Option<&Roots>) -> Result<(Anchor, jiff::Timestamp)> {
    // A first byte of 1 keeps the integer positive and in its shortest form.
    let nonce = Int::new(&[&[1][..], &rand::random::<[u8; 8]>()].concat()).map_err(Error::environment)?;
    let hashed_message = OctetString::new(Sha256::digest(checkpoint.as_str()).to_vec()).map_err(Error::environment)?;
    let message_imprint = MessageImprint {
        hash_algorithm: AlgorithmIdentifier { oid: SHA256, parameters: Some(Any::null()) },
        hashed_message,
    };
    let request = TimeStampReq {
        version: TspVersion::V1,
        message_imprint,
        req_policy: None,
        nonce: Some(nonce.clone()),
        cert_req: true,
        extensions: None,
    };
    let url = reqwest::Url::parse(url).map_err(|_| Error::input("the authority's address is not a URL"))?;
    let request = reqwest::Client::builder()
        .build()
        .map_err(Error::environment)?
        .post(url)
        .header("content-type", "application/timestamp-query")
        .body(request.to_der().map_err(Error::environment)?);
    let answer = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut answer, mut bytes) =
            (request.timeout(Duration::from_secs(60)).send().await?.error_for_status()?, Vec::new());
        while let Some(chunk) = answer.chunk().await?.filter(|_| bytes.len() < ANSWER_BYTES_MAX) {
            bytes.extend(chunk);
        }
        Ok::<_, reqwest::Error>(bytes)
    });
    let answer = answer.map_err(|error| {
        Error::environment(format!("the time-stamp authority did not answer: {}", error.without_url()))
    })?;
    // The answer is a status, then a token only if the request was granted.
    let token = Vec::<Any>::from_der(&answer).ok().and_then(|parts| parts.get(1)?.to_der().ok());
    let anchor = Anchor {
        token: token.ok_or_else(|| Error::environment("the authority granted no time-stamp"))?,
        checkpoint: checkpoint.as_str().into(),
    };
    let token = Token::parse(&anchor)?;
    if token.nonce.as_deref() != Some(nonce.as_bytes()) {
        return Err(Error::failed("the time-stamp answers another request"));
    }
    token.require_signed(roots).map(|()| (anchor, token.time))
}

/// Ends a verification with its time-stamps. One that failed claims nothing.
pub fn concluded(mut report: Verification, roots: Option<&Roots>) -> Verification {
    if report.status != VerifyStatus::Failed {
        check(&mut report, roots);
    }
    if report.status == VerifyStatus::Failed {
        report.claims = Default::default();
    }
    report
}

/// Adds to `report` what its anchors show. Their checkpoints are known to be of the ledger.
fn check(report: &mut Verification, roots: Option<&Roots>) {
    let anchors = std::mem::take(&mut report.anchors);
    let (mut is_dated, mut unrooted) = (false, None);
    for (size, anchor) in &anchors {
        match Token::parse(anchor).and_then(|token| token.require_signed(roots).map(|()| token.time)) {
            Ok(time) if roots.is_some() => {
                is_dated = true;
                report.claims.proved.push(format!(
                    "the first {size} records existed by {time}, on the word of an authority under your root"
                ));
            }
            Ok(_) => report
                .claims
                .not_proved
                .push(format!("the time-stamp on the first {size} records: pass its authority's root with --tsa-root")),
            Err(error) if error.fault == crate::error::Fault::Unestablished => unrooted = Some(error),
            Err(error) => report.add(error),
        }
    }
    if roots.is_some() && !is_dated && (report.status == VerifyStatus::Verified || unrooted.is_some()) {
        report.add(unrooted.unwrap_or_else(|| {
            Error::unestablished("there is no time-stamp to check against the root")
                .hint("the publisher adds one with `evl anchor`")
        }));
    }
}

struct Token {
    time: jiff::Timestamp,
    nonce: Option<Vec<u8>>,
    /// The signed attributes, as they were signed.
    signed: Vec<u8>,
    signature: Vec<u8>,
    certificates: Vec<CertificateDer<'static>>,
}

impl Token {
    /// Checks that the token is about the anchor's checkpoint, and that its signed attributes cover it.
    fn parse(anchor: &Anchor) -> Result<Self> {
        let (token, imprint) =
            Self::fields(&anchor.token).ok_or_else(|| Error::failed("a time-stamp is malformed, or was altered"))?;
        match imprint.hash_algorithm.oid == SHA256
            && imprint.hashed_message.as_bytes() == &Sha256::digest(&anchor.checkpoint)[..]
        {
            true => Ok(token),
            false => Err(Error::failed("a time-stamp is for another checkpoint")),
        }
    }

    fn fields(token: &[u8]) -> Option<(Self, MessageImprint)> {
        let data: SignedData = ContentInfo::from_der(token).ok()?.content.decode_as().ok()?;
        let info = data
            .encap_content_info
            .econtent
            .as_ref()
            .filter(|_| data.encap_content_info.econtent_type == TST_INFO)?
            .value();
        let [signer] = data.signer_infos.0.as_slice() else { return None };
        let attributes = signer.signed_attrs.as_ref()?;
        let attribute = |oid| attributes.iter().find(|attribute| attribute.oid == oid)?.values.get(0);
        let digest = match signer.digest_alg.oid {
            SHA256 => Sha256::digest(info).to_vec(),
            SHA384 => Sha384::digest(info).to_vec(),
            SHA512 => Sha512::digest(info).to_vec(),
            _ => return None,
        };
        (attribute(MESSAGE_DIGEST)?.value() == digest && attribute(CONTENT_TYPE)?.value() == TST_INFO.as_bytes())
            .then_some(())?;
        // The library's own type refuses the fractions of a second that RFC 3161 allows, so the fields are taken loose.
        let fields = Vec::<Any>::from_der(info).ok()?;
        let [_, _, imprint, _, time, optional @ ..] = &fields[..] else { return None };
        let time = jiff::Timestamp::strptime("%Y%m%d%H%M%S%z", [time.value().get(..14)?, b"+0000"].concat()).ok()?;
        let certificate = |choice: &CertificateChoices| choice.to_der().ok().map(CertificateDer::from);
        let token = Self {
            time,
            nonce: optional.iter().find(|field| field.tag() == Tag::Integer).map(|nonce| nonce.value().into()),
            signed: attributes.to_der().ok()?,
            signature: signer.signature.as_bytes().into(),
            certificates: data.certificates.iter().flat_map(|set| set.0.iter()).filter_map(certificate).collect(),
        };
        Some((token, imprint.decode_as().ok()?))
    }

    /// The signer must be a certificate in the token and, with `roots`, chain to one for time-stamping.
    fn require_signed(&self, roots: Option<&Roots>) -> Result<()> {
        let algorithms = webpki::ALL_VERIFICATION_ALGS;
        let mut candidates =
            self.certificates.iter().filter_map(|certificate| webpki::EndEntityCert::try_from(certificate).ok());
        let signer = candidates.find(|candidate| {
            algorithms
                .iter()
                .any(|algorithm| candidate.verify_signature(*algorithm, &self.signed, &self.signature).is_ok())
        });
        let signer = signer.ok_or_else(|| Error::failed("a time-stamp's signature is wrong"))?;
        let Some(Roots(roots)) = roots else { return Ok(()) };
        let anchors: Vec<_> = roots.iter().filter_map(|root| webpki::anchor_from_trusted_cert(root).ok()).collect();
        let (time, usage) = (
            UnixTime::since_unix_epoch(Duration::from_secs(self.time.as_second().max(0) as u64)),
            webpki::KeyUsage::required(TIME_STAMPING.as_bytes()),
        );
        let chain = signer.verify_for_usage(algorithms, &anchors, &self.certificates, time, usage, None, None);
        chain.map(drop).map_err(|error| {
            Error::unestablished(format!(
                "the time-stamp's authority is not one for time-stamping under the given root ({error})"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::Bundle;
    use crate::publish::archive::Archive;
    use std::path::Path;

    /// The outcome for the example bundle's time-stamp, after `edit`.
    fn checked(edit: impl FnOnce(&mut Anchor)) -> Verification {
        let (fixtures, mut report) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures"), Verification::default());
        let path = fixtures.join("baseline.zip");
        Bundle::read(&path, Archive::open(&path).unwrap().statement().unwrap().0.predicate, &mut report).unwrap();
        edit(&mut report.anchors[0].1);
        let roots = Roots::parse(&std::fs::read_to_string(fixtures.join("tsa-root.pem")).unwrap()).unwrap();
        check(&mut report, Some(&roots));
        report
    }

    #[test]
    fn a_kept_token_fails_with_another_checkpoint_time_or_signature() {
        assert_eq!(checked(|_| {}).status, VerifyStatus::Verified);
        let backdate = |anchor: &mut Anchor| {
            let time = Token::parse(anchor).unwrap().time.strftime("%Y%m%d%H%M%S").to_string();
            let at = memchr::memmem::find(&anchor.token, time.as_bytes()).unwrap();
            anchor.token[at] = b'1';
        };
        for (report, problem) in [
            (checked(|anchor| anchor.checkpoint.insert(0, 'x')), "for another checkpoint"),
            (checked(backdate), "was altered"),
            (checked(|anchor| *anchor.token.last_mut().unwrap() ^= 1), "signature is wrong"),
        ] {
            assert_eq!(report.status, VerifyStatus::Failed);
            assert!(report.problems[0].message.contains(problem) && report.claims.proved.is_empty());
        }
    }
}
