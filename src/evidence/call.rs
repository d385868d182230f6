//! One HTTP exchange with a model server, as it crossed the wire.

use super::json::is_default;
use base64::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// One recorded attempt. It names no host and holds no credential.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// Unique within the run. A response lists the ids of its calls.
    pub id: String,
    /// When it began, in microseconds since 1970.
    pub started: u64,
    /// How many calls were under way then, this one included.
    pub in_flight: u32,
    /// Such as `POST`.
    pub method: String,
    /// With its query.
    pub path: String,
    /// Those that are safe to keep.
    pub request_headers: BTreeMap<String, String>,
    /// The body that was sent.
    pub request: Body,
    /// Null if no answer began.
    pub status: Option<u16>,
    /// Those that are safe to keep.
    pub response_headers: BTreeMap<String, String>,
    /// The body that came back, as far as it came.
    pub response: Body,
    /// How the exchange ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Ending,
    /// From the first byte sent to the last received.
    pub latency_ms: f64,
}

/// How an exchange ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// The whole answer came.
    #[default]
    Complete,
    /// The client went away, or the recorder was stopped.
    Aborted,
    /// The server could not be reached, or went away.
    Cut,
    /// The server took too long.
    TimedOut,
}

/// Text as it is, and other bytes in base64.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Body {
    /// UTF-8.
    Text(String),
    /// Any other bytes.
    Binary {
        /// The standard alphabet, with padding.
        base64: String,
    },
}

impl Default for Body {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes)
            .map_or_else(|error| Self::Binary { base64: BASE64_STANDARD.encode(error.as_bytes()) }, Self::Text)
    }
}

impl Body {
    pub(crate) fn bytes(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Text(text) => text.as_bytes().into(),
            Self::Binary { base64 } => BASE64_STANDARD.decode(base64).unwrap_or_default().into(),
        }
    }
}
