//! Gives the verifier what strangers send: bundles, proofs and time-stamps.
//!
//! A changed bundle fails at its first digest, which would leave the rest unreached. So an input that is no zip, proof
//! or token is taken for a bundle's records, and signed here as its publisher could sign anything.
#![no_main]

use base64::prelude::*;
use ed25519_dalek::{Signer, SigningKey};
use evidence_ledger::{Digest, Error, Members, Roots, Trust, Zip, check_time_stamp, verify_bundle, verify_proof};
use sha2::{Digest as _, Sha256};
use std::io::Read;
use std::sync::LazyLock;

const BUNDLE: &[u8] = include_bytes!("../../fixtures/format-1/released.zip");
const OWNER: &str = include_str!("../../fixtures/format-1/owner.vkey");
const ROOT: &str = include_str!("../../fixtures/format-1/tsa-root.pem");
const STATEMENT: &str = "statement.dsse.json";

static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_bytes(&[7; 32]));
static ROOTS: LazyLock<Roots> = LazyLock::new(|| Roots::parse(ROOT).unwrap());
static TRUST: LazyLock<Trust> = LazyLock::new(|| {
    let mut trust = Trust::default();
    trust.add(&format!("{OWNER}\n{}", public_key())).unwrap();
    trust
});
static CHECKPOINT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut checkpoint = Vec::new();
    let mut keep = |bytes: &mut dyn Read| Ok(bytes.read_to_end(&mut checkpoint).map(drop)?);
    Zip::open(BUNDLE.to_vec()).unwrap().read("checkpoint", &mut keep).unwrap();
    checkpoint
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"PK") {
        verify_bundle("zip", Zip::open(bytes.to_vec()), &TRUST, Some(&ROOTS)).ok();
    } else if bytes.starts_with(b"c2sp") {
        // A zero byte parts the proof from the body.
        let mut parts = bytes.splitn(2, |byte| *byte == 0);
        verify_proof("proof", &String::from_utf8_lossy(parts.next().unwrap()), parts.next(), &TRUST).ok();
    } else if bytes.starts_with(b"evl/") {
        // And the checkpoint from its time-stamp.
        let mut parts = bytes.splitn(2, |byte| *byte == 0);
        let checkpoint = String::from_utf8_lossy(parts.next().unwrap());
        check_time_stamp(parts.next().unwrap_or_default(), &checkpoint, Some(&ROOTS)).ok();
    } else {
        verify_bundle("records", Ok(Signed::over(bytes)), &TRUST, Some(&ROOTS)).ok();
    }
});

fn public_key() -> String {
    let key = [&[1][..], KEY.verifying_key().as_bytes()].concat();
    let id = Sha256::digest([&b"fuzz\n"[..], &key].concat());
    format!("fuzz+{}+{}", hex::encode(&id[..4]), BASE64_STANDARD.encode(key))
}

struct Signed([(&'static str, Vec<u8>); 3]);

impl Signed {
    fn over(records: &[u8]) -> Self {
        let subject = |name: &str, bytes: &[u8]| {
            serde_json::json!({"name": name, "digest": {"sha256": hex::encode(Sha256::digest(bytes))}})
        };
        let origin = String::from_utf8_lossy(&CHECKPOINT).lines().next().unwrap().to_owned();
        let payload = serde_json::json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [subject("checkpoint", &CHECKPOINT), subject("records", records)],
            "predicateType": "urn:evl:bundle:v2",
            "predicate": {
                "baseline": "v2", "origin": origin, "signer": public_key(),
                "scores_only": false, "other_attempts": 0, "superseded": false,
            },
        })
        .to_string();
        let kind = "application/vnd.in-toto+json";
        let signature = KEY.sign(format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len()).as_bytes());
        let envelope = serde_json::json!({
            "payload": BASE64_STANDARD.encode(payload),
            "payloadType": kind,
            "signatures": [{"sig": BASE64_STANDARD.encode(signature.to_bytes())}],
        });
        Self([("checkpoint", CHECKPOINT.clone()), ("records", records.into()), (STATEMENT, envelope.to_string().into())])
    }
}

impl Members for Signed {
    fn names(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.to_string()).collect()
    }

    fn is_packed(&self) -> bool {
        true
    }

    fn read(&self, name: &str, take: &mut dyn FnMut(&mut dyn Read) -> Result<(), Error>) -> Result<(), Error> {
        let (_, bytes) = self.0.iter().find(|(own, _)| *own == name).expect("only these are named");
        take(&mut &bytes[..])
    }

    fn digest(&self) -> Result<Option<Digest>, Error> {
        Ok(None)
    }
}
