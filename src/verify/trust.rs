//! The keys that a verifier accepts. A key found inside the thing being verified is never among them.

use crate::error::{Error, Result};
use crate::proof::PublicKey;

/// Public keys that were obtained by some way other than the evidence itself.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    keys: Vec<PublicKey>,
}

impl Trust {
    /// Also accepts the public keys in `text`, one a line.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let keys = parse_keys(text)?;
        if keys.is_empty() {
            return Err(Error::input("it holds no public key"));
        }
        self.keys.extend(keys);
        Ok(())
    }

    pub(crate) fn extend(&mut self, more: &Self) {
        self.keys.extend_from_slice(&more.keys);
    }

    pub(crate) fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    pub(crate) fn accepts(&self, key: &PublicKey) -> bool {
        self.keys.iter().any(|trusted| trusted.is(key))
    }
}

impl From<Vec<PublicKey>> for Trust {
    fn from(keys: Vec<PublicKey>) -> Self {
        Self { keys }
    }
}

/// One key a line. Blank lines and comments are passed over.
pub fn parse_keys(text: &str) -> Result<Vec<PublicKey>> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::parse).collect()
}
