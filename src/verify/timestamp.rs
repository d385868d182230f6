//! Checks RFC 3161 time-stamps on checkpoints. A token counts only under a root that the verifier chose.

use super::ClaimCode;
use super::claims::Checklist;
use crate::error::{Error, Fault, Result};
use crate::proof::control::Anchor;
use cms::cert::CertificateChoices;
use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use der::asn1::{Any, ObjectIdentifier};
use der::{Decode, Encode, Tag, Tagged};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_tsp::MessageImprint;

pub const SHA256: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.1");
const SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.2");
const SHA512: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.3");
const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
const CONTENT_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.3");
const MESSAGE_DIGEST: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.4");

/// The root certificates of the time-stamp authorities that a verifier accepts.
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    /// Reads every certificate in `pem`.
    pub fn parse(pem: &str) -> Result<Self> {
        let roots = CertificateDer::pem_slice_iter(pem.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|roots| !roots.is_empty());
        roots.map(Self).ok_or_else(|| Error::input("it holds no PEM certificate"))
    }
}

/// Notes what `anchors` show. Each comes with the size of its checkpoint, which is known to be of the ledger.
pub fn note(anchors: &[(u64, Anchor)], roots: Option<&Roots>, checklist: &mut Checklist) {
    let mut is_dated = false;
    let mut unrooted = None;
    for (size, anchor) in anchors {
        match check_time_stamp(&anchor.token, &anchor.checkpoint, roots) {
            Ok(time) if roots.is_some() => {
                is_dated = true;
                let claim =
                    format!("the first {size} records existed by {time}, on the word of an authority under your root");
                checklist.holds(ClaimCode::TimeStamp, claim);
            }
            Err(error) if error.fault == Fault::Failed => checklist.problem(ClaimCode::TimeStamp, error),
            Err(error) if roots.is_some() => unrooted = Some(error),
            _ => {
                let limit =
                    format!("the time-stamp on the first {size} records: pass its authority's root with --tsa-root");
                checklist.limit(ClaimCode::TimeStamp, limit);
            }
        }
    }
    // Whoever gives a root asks for a date, so it is not enough that nothing is wrong.
    if roots.is_some() && !is_dated && !checklist.is_broken() {
        let none = Error::unestablished("there is no time-stamp to check against the root");
        let problem = unrooted.unwrap_or(none.hint("the publisher adds one with `evl anchor`"));
        checklist.problem(ClaimCode::TimeStamp, problem);
    }
}

/// The time in a DER time-stamp `token`, once it is shown to be on `checkpoint` and signed by the certificate in it.
/// Anyone can make such a token: its time counts only if `roots` are given, to which that certificate must chain.
pub fn check_time_stamp(token: &[u8], checkpoint: &str, roots: Option<&Roots>) -> Result<jiff::Timestamp> {
    let token = Token::parse(token, checkpoint)?;
    token.require_signed(roots)?;
    Ok(token.time)
}

pub struct Token {
    time: jiff::Timestamp,
    pub nonce: Option<Vec<u8>>,
    /// The signed attributes, as they were signed.
    signed: Vec<u8>,
    signature: Vec<u8>,
    certificates: Vec<CertificateDer<'static>>,
}

impl Token {
    /// Checks that the token is about `checkpoint`, and that its signed attributes cover it.
    pub fn parse(token: &[u8], checkpoint: &str) -> Result<Self> {
        let Some((token, imprint)) = Self::fields(token) else {
            return Err(Error::failed("a time-stamp is malformed, or was altered"));
        };
        if imprint.hash_algorithm.oid != SHA256 || imprint.hashed_message.as_bytes() != &Sha256::digest(checkpoint)[..]
        {
            return Err(Error::failed("a time-stamp is for another checkpoint"));
        }
        Ok(token)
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
        if attribute(MESSAGE_DIGEST)?.value() != digest || attribute(CONTENT_TYPE)?.value() != TST_INFO.as_bytes() {
            return None;
        }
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
    #[cfg(feature = "native")]
    fn require_signed(&self, roots: Option<&Roots>) -> Result<()> {
        static TIME_STAMPING: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.8");
        let algorithms = webpki::ALL_VERIFICATION_ALGS;
        let has_signed = |candidate: &webpki::EndEntityCert| {
            algorithms.iter().any(|own| candidate.verify_signature(*own, &self.signed, &self.signature).is_ok())
        };
        let mut candidates = self.certificates.iter().filter_map(|own| webpki::EndEntityCert::try_from(own).ok());
        let signer = candidates.find(has_signed).ok_or_else(|| Error::failed("a time-stamp's signature is wrong"))?;
        let Some(Roots(roots)) = roots else { return Ok(()) };
        let anchors: Vec<_> = roots.iter().filter_map(|root| webpki::anchor_from_trusted_cert(root).ok()).collect();
        let since_1970 = std::time::Duration::from_secs(self.time.as_second().max(0) as u64);
        let time = rustls_pki_types::UnixTime::since_unix_epoch(since_1970);
        let usage = webpki::KeyUsage::required(TIME_STAMPING.as_bytes());
        match signer.verify_for_usage(algorithms, &anchors, &self.certificates, time, usage, None, None) {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::unestablished(format!(
                "the time-stamp's authority is not one for time-stamping under the given root ({error})"
            ))),
        }
    }

    /// The library that checks RSA and ECDSA signatures is written in C.
    #[cfg(not(feature = "native"))]
    fn require_signed(&self, _: Option<&Roots>) -> Result<()> {
        Err(Error::unestablished("this build cannot check a time-stamp's signature"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verify::{Trust, Zip, open_bundle};

    #[test]
    fn a_kept_token_fails_with_another_checkpoint_time_or_signature() {
        let read = |name: &str| std::fs::read(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let text = |name: &str| String::from_utf8(read(name)).unwrap();
        let mut trust = Trust::default();
        trust.add(&text("ledger/owner.vkey")).unwrap();
        let bundle = open_bundle(Zip::open(read("fixtures/baseline.zip")), &trust).unwrap();
        let Anchor { token, checkpoint } = bundle.proved.anchors[0].1.clone();
        let roots = Roots::parse(&text("fixtures/tsa-root.pem")).unwrap();
        let time = check_time_stamp(&token, &checkpoint, Some(&roots)).unwrap();

        let mut backdated = token.clone();
        backdated[memchr::memmem::find(&token, time.strftime("%Y%m%d%H%M%S").to_string().as_bytes()).unwrap()] = b'1';
        let mut resigned = token.clone();
        *resigned.last_mut().unwrap() ^= 1;
        for (token, checkpoint, problem) in [
            (token, format!("x{checkpoint}"), "for another checkpoint"),
            (backdated, checkpoint.clone(), "was altered"),
            (resigned, checkpoint, "signature is wrong"),
        ] {
            let error = check_time_stamp(&token, &checkpoint, Some(&roots)).unwrap_err();
            assert!(error.fault == Fault::Failed && error.message.contains(problem), "{error}");
        }
    }
}
