//! Encryption. age wraps one data key for each writing process, and ChaCha20-Poly1305 seals each body under it.

#![expect(deprecated, reason = "age prefers post-quantum keys, but users have X25519 and SSH ones")]

use crate::error::{Error, Result};
use crate::proof::merkle::sha256;
use crate::proof::{Hash, Seal};
use age::secrecy::ExposeSecret;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};

/// Lives only in memory. A key that was unwrapped is never sealed with again, so no nonce repeats.
pub struct DataKey {
    pub id: u64,
    bytes: [u8; 32],
    cipher: ChaCha20Poly1305,
    next_counter: AtomicU64,
}

impl DataKey {
    pub fn generate() -> Self {
        Self::from_bytes(rand::random())
    }

    fn from_bytes(bytes: [u8; 32]) -> Self {
        // The id commits to the key, so that a false wrapping of it is noticed and passed over.
        let id = crate::evidence::Digest::of([&b"evl data key"[..], &bytes].concat()).number();
        Self { id, bytes, cipher: ChaCha20Poly1305::new(&bytes.into()), next_counter: AtomicU64::new(0) }
    }

    /// One age file for one recipient, since age will not mix post-quantum recipients with others.
    pub fn wrap(&self, recipient: &str) -> Result<Vec<u8>> {
        let encryptor =
            age::Encryptor::with_recipients(std::iter::once(&*parse_recipient(recipient)?)).map_err(Error::input)?;
        let mut writer = encryptor.wrap_output(Vec::new())?;
        writer.write_all(&self.bytes)?;
        Ok(writer.finish()?)
    }

    pub fn seal(&self, body: &[u8], commitment: &Hash) -> Result<(Vec<u8>, Seal)> {
        let counter = self.next_counter.fetch_add(1, Ordering::Relaxed);
        let sealed = self
            .cipher
            .encrypt(&nonce(counter), Payload { msg: body, aad: commitment })
            .map_err(|_| Error::input("too large to encrypt"))?;
        let hash = sha256(&sealed);
        Ok((sealed, Seal { key: self.id, counter, hash }))
    }

    pub fn open(&self, sealed: &[u8], seal: &Seal, commitment: &Hash) -> Result<Vec<u8>> {
        let body = self.cipher.decrypt(&nonce(seal.counter), Payload { msg: sealed, aad: commitment }).ok();
        body.filter(|body| sha256(body) == *commitment)
            .ok_or_else(|| Error::failed("the body does not decrypt to what its entry commits to"))
    }
}

fn nonce(counter: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_be_bytes());
    nonce.into()
}

pub fn require_recipient(text: &str) -> Result<()> {
    parse_recipient(text)?;
    Ok(())
}

fn parse_recipient(text: &str) -> Result<Box<dyn age::Recipient>> {
    fn attempt<R: age::Recipient + std::str::FromStr + 'static>(text: &str) -> Option<Box<dyn age::Recipient>> {
        text.parse::<R>().ok().map(|recipient| Box::new(recipient) as _)
    }
    let found = attempt::<age::x25519::Recipient>(text)
        .or_else(|| attempt::<age::pq::Recipient>(text))
        .or_else(|| attempt::<age::ssh::Recipient>(text));
    found.ok_or_else(|| {
        Error::input("a recipient is not an age or SSH public key")
            .hint("use the age1… line that `evl key show --age` prints")
    })
}

/// The text of a new identity file. X25519 is the default because every version of `age` reads it.
pub fn generate_identity(post_quantum: bool) -> String {
    let secret = if post_quantum {
        age::pq::Identity::generate().to_string()
    } else {
        age::x25519::Identity::generate().to_string()
    };
    format!("{}\n", secret.expose_secret())
}

/// The secret keys with which a reader can unwrap data keys.
#[derive(Default)]
pub struct Identities {
    identities: Vec<Box<dyn age::Identity + Send + Sync>>,
    pub recipients: Vec<String>,
}

impl Identities {
    /// Reads an age identity file or an OpenSSH private key. An error never quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || Error::input("not an age identity or an OpenSSH private key without a passphrase");
        let mut found = Self::default();
        if text.trim_start().starts_with("-----BEGIN") {
            let identity = age::ssh::Identity::from_buffer(text.as_bytes(), None).map_err(|_| malformed())?;
            if !matches!(identity, age::ssh::Identity::Unencrypted(_)) {
                return Err(malformed());
            }
            found.add(age::ssh::Recipient::try_from(identity.clone()).map_err(|_| malformed())?, identity);
            return Ok(found);
        }
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Ok(identity) = line.parse::<age::x25519::Identity>() {
                found.add(identity.to_public(), identity);
            } else if let Ok(identity) = line.parse::<age::pq::Identity>() {
                found.add(identity.to_public(), identity);
            } else {
                return Err(malformed());
            }
        }
        Ok(found)
    }

    fn add(&mut self, recipient: impl ToString, identity: impl age::Identity + Send + Sync + 'static) {
        self.recipients.push(recipient.to_string());
        self.identities.push(Box::new(identity));
    }

    /// None if the file is for someone else, or does not hold the key with this id.
    pub fn unwrap(&self, wrapped: &[u8], id: u64) -> Option<DataKey> {
        let identities = self.identities.iter().map(|identity| &**identity as &dyn age::Identity);
        let mut bytes = [0; 32];
        age::Decryptor::new_buffered(wrapped).ok()?.decrypt(identities).ok()?.read_exact(&mut bytes).ok()?;
        Some(DataKey::from_bytes(bytes)).filter(|key| key.id == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recipient_opens_a_body() {
        for post_quantum in [false, true] {
            let ours = Identities::parse(&generate_identity(post_quantum)).unwrap();
            let theirs = Identities::parse(&generate_identity(post_quantum)).unwrap();
            let key = DataKey::generate();
            let wrapped = key.wrap(&ours.recipients[0]).unwrap();
            let (sealed, seal) = key.seal(b"body", &sha256(b"body")).unwrap();
            assert_ne!(key.seal(b"body", &sha256(b"body")).unwrap().0, sealed);
            assert!(theirs.unwrap(&wrapped, key.id).is_none());
            assert_eq!(ours.unwrap(&wrapped, key.id).unwrap().open(&sealed, &seal, &sha256(b"body")).unwrap(), b"body");
        }
    }
}
