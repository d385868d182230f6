//! Signed notes (c2sp.org/signed-note): text, a blank line, then lines of `— name base64(id || signature)`.

use super::{PublicKey, Signer};
use crate::error::{Error, Result};
use base64::prelude::*;

const SIGNATURES_MAX: usize = 32;

/// A well-formed note whose signatures have not been checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    whole: String,
    text_end: usize,
}

impl Note {
    pub fn sign(text: &str, signer: &Signer) -> Self {
        let signature = [&signer.public().id()[..], &signer.sign(text.as_bytes())].concat();
        Self {
            whole: format!("{text}\n— {} {}\n", signer.public().name(), BASE64_STANDARD.encode(signature)),
            text_end: text.len(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let malformed = |why| Error::failed(format!("not a signed note: {why}"));
        let whole = std::str::from_utf8(bytes).map_err(|_| malformed("it is not UTF-8"))?;
        if whole.contains("\r\n") {
            return Err(malformed("its lines end in CRLF")
                .hint("Git may have converted it; mark the ledger `-text` in .gitattributes"));
        }
        if whole.contains(|c: char| c < ' ' && c != '\n') {
            return Err(malformed("it holds a control character"));
        }
        let text_end =
            whole.rfind("\n\n").filter(|_| whole.ends_with('\n')).ok_or_else(|| malformed("it has no signature"))? + 1;
        let note = Self { whole: whole.into(), text_end };
        if note.lines().any(|line| line.is_none()) || !(1..=SIGNATURES_MAX).contains(&note.lines().count()) {
            return Err(malformed("a signature line is malformed"));
        }
        Ok(note)
    }

    pub fn as_str(&self) -> &str {
        &self.whole
    }

    pub fn text(&self) -> &str {
        &self.whole[..self.text_end]
    }

    pub fn signer_names(&self) -> impl Iterator<Item = &str> {
        self.lines().flatten().map(|(name, _)| name)
    }

    /// Whether `key` signed the note. A line that claims to be by `key` and is not is an error.
    pub fn is_signed_by(&self, key: &PublicKey) -> Result<bool> {
        let mut is_signed = false;
        for (name, signature) in self.lines().flatten() {
            if name != key.name() || !signature.starts_with(&key.id()) {
                continue;
            }
            if !key.has_signed(self.text().as_bytes(), &signature[4..]) {
                return Err(Error::failed(format!("the signature of {name} is wrong")));
            }
            is_signed = true;
        }
        Ok(is_signed)
    }

    /// A commit's note has its author's signature and no other, so that every byte of it is covered.
    pub fn require_sole_signer(&self, key: &PublicKey) -> Result<()> {
        if !self.is_signed_by(key)? || self.lines().count() != 1 {
            return Err(Error::failed(format!("it is not signed by its author, {}, alone", key.name())));
        }
        Ok(())
    }

    fn lines(&self) -> impl Iterator<Item = Option<(&str, Vec<u8>)>> {
        self.whole[self.text_end + 1..].split_terminator('\n').map(|line| {
            let (name, encoded) = line.strip_prefix("— ")?.split_once(' ')?;
            let signature = BASE64_STANDARD.decode(encoded).ok().filter(|signature| signature.len() > 4)?;
            (!name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace())).then_some((name, signature))
        })
    }
}
