//! Removes secrets from the bodies of a call, even one that is spread over the events of a stream.

use crate::privacy::{REDACTED, Scope, locate, merged, remove_spread, scrub};
use std::borrow::Cow;
use std::ops::Range;

/// A shorter credential, such as `none`, would be removed all over the text.
const CREDENTIAL_BYTES_MIN: usize = 8;

pub struct Redactor {
    /// The credentials that the request itself carried, which need look like nothing in particular.
    credentials: Vec<String>,
    pub has_redacted: bool,
}

impl Redactor {
    pub fn new(mut credentials: Vec<String>) -> Self {
        credentials.retain(|credential| credential.len() >= CREDENTIAL_BYTES_MIN);
        Self { credentials, has_redacted: false }
    }

    pub fn clean(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        self.has_redacted |= self.remove_secrets(&mut bytes);
        bytes
    }

    /// A secret may be spread over the events of a stream, or over the tokens in a list of log-probabilities.
    pub fn clean_answer(&mut self, mut body: Vec<u8>, is_stream: bool) -> Vec<u8> {
        let has_secret = !is_stream && self.remove_secrets(&mut body);
        if !is_stream && !has_secret {
            return body;
        }
        let find = |text: &str| merged([locate(text.as_bytes()), self.credentials_in(text.as_bytes())].concat());
        let is_changed = remove_spread(&mut body, is_stream, has_secret, REDACTED, &find);
        self.has_redacted |= is_changed;
        self.clean(body)
    }

    /// Returns whether there were any.
    fn remove_secrets(&self, bytes: &mut Vec<u8>) -> bool {
        let places = merged(self.credentials_in(bytes));
        let mut has_secret = !places.is_empty();
        for place in places.into_iter().rev() {
            bytes.splice(place, REDACTED.bytes());
        }
        if let Cow::Owned(clean) = scrub(bytes, Scope::Content) {
            *bytes = clean;
            has_secret = true;
        }
        has_secret
    }

    fn credentials_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for credential in &self.credentials {
            places.extend(memchr::memmem::find_iter(text, credential).map(|at| at..at + credential.len()));
        }
        places
    }
}
