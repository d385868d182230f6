//! Ed25519 keys, in the text forms of c2sp.org/signed-note and of OpenSSH.

use super::merkle::sha256;
use crate::error::{Error, Result};
use base64::prelude::*;
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use std::fmt;

const ED25519: u8 = 1;

/// A named public key, written as `name+id+base64`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey {
    name: String,
    key: VerifyingKey,
}

impl PublicKey {
    fn new(name: Option<&str>, bytes: &[u8]) -> Result<Self> {
        let key = VerifyingKey::try_from(bytes)
            .ok()
            .filter(|key| !key.is_weak())
            .ok_or_else(|| Error::input("not a usable Ed25519 key"))?;
        let name = name.map_or_else(|| format!("evl-{}", hex::encode(&sha256(bytes)[..3])), str::to_owned);
        if name.is_empty()
            || name.len() > 128
            || name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
        {
            return Err(Error::input("a key's name must have 1 to 128 bytes, and no space or `+`"));
        }
        Ok(Self { name, key })
    }

    /// The name that signatures carry. Anyone can choose any name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether both are the same key, under whatever names.
    pub fn is(&self, other: &Self) -> bool {
        self.key == other.key
    }

    /// The same key under another name.
    pub(crate) fn named(&self, name: &str) -> Self {
        Self { name: name.into(), key: self.key }
    }

    pub(crate) fn bytes(&self) -> &[u8; 32] {
        self.key.as_bytes()
    }

    pub(crate) fn to_pem(&self) -> String {
        // RFC 8410: every Ed25519 SubjectPublicKeyInfo starts with these twelve bytes.
        format!(
            "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEA{}\n-----END PUBLIC KEY-----",
            BASE64_STANDARD.encode(self.bytes())
        )
    }

    pub(super) fn id(&self) -> [u8; 4] {
        let hash = sha256(&[self.name.as_bytes(), b"\n", &[ED25519], self.bytes()].concat());
        [hash[0], hash[1], hash[2], hash[3]]
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature).is_ok_and(|signature| self.key.verify_strict(message, &signature).is_ok())
    }

    fn spell(&self, bytes: &[u8; 32]) -> String {
        format!("{}+{}+{}", self.name, hex::encode(self.id()), BASE64_STANDARD.encode([&[ED25519][..], bytes].concat()))
    }
}

/// Splits `name+id+base64` into the name, the id and the key's 32 bytes.
fn fields(text: &str) -> Option<(&str, &str, [u8; 32])> {
    let [name, id, encoded] = text.splitn(3, '+').collect::<Vec<_>>()[..] else { return None };
    Some((name, id, BASE64_STANDARD.decode(encoded).ok()?.strip_prefix(&[ED25519])?.try_into().ok()?))
}

impl std::str::FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed =
            || Error::input("not a public key").hint("use what `evl key show` prints, or an ssh-ed25519 line");
        if text.starts_with("ssh-ed25519 ") {
            let key = ssh_key::PublicKey::from_openssh(text).map_err(|_| malformed())?;
            return Self::new(None, &key.key_data().ed25519().ok_or_else(malformed)?.0);
        }
        let (name, id, bytes) = fields(text).ok_or_else(malformed)?;
        let key = Self::new(Some(name), &bytes)?;
        if hex::encode(key.id()) == id { Ok(key) } else { Err(malformed()) }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spell(self.bytes()))
    }
}

/// A private key.
#[derive(Clone)]
pub struct Signer {
    public: PublicKey,
    key: SigningKey,
}

impl Signer {
    pub fn from_seed(name: Option<&str>, seed: &[u8; 32]) -> Result<Self> {
        let key = SigningKey::from_bytes(seed);
        Ok(Self { public: PublicKey::new(name, key.verifying_key().as_bytes())?, key })
    }

    /// Reads `PRIVATE+KEY+…` or an OpenSSH private key. An error never quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            Error::input("not a signing key")
                .hint("use a key from `evl key generate`, or an OpenSSH Ed25519 private key")
        };
        if let Some(rest) = text.trim().strip_prefix("PRIVATE+KEY+") {
            let (name, id, seed) = fields(rest).ok_or_else(malformed)?;
            let key = Self::from_seed(Some(name), &seed)?;
            return if hex::encode(key.public.id()) == id { Ok(key) } else { Err(malformed()) };
        }
        let key = ssh_key::PrivateKey::from_openssh(text.trim()).map_err(|_| malformed())?;
        if key.is_encrypted() {
            return Err(Error::input("the OpenSSH key has a passphrase")
                .hint("sign with a copy that has none: ssh-keygen -p -N '' -f COPY"));
        }
        Self::from_seed(None, &key.key_data().ed25519().ok_or_else(malformed)?.private.to_bytes())
    }

    pub fn to_secret_text(&self) -> String {
        format!("PRIVATE+KEY+{}", self.public.spell(self.key.as_bytes()))
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// The same key under the name by which a ledger admitted it.
    pub fn known_as(&self, admitted: &PublicKey) -> Self {
        Self { public: self.public.named(&admitted.name), key: self.key.clone() }
    }

    /// A secret for one purpose, which only the holder of this key can work out.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        super::merkle::hmac(self.key.as_bytes(), purpose.as_bytes())
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.key.sign(message).to_bytes()
    }
}
