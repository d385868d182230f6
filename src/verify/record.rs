//! A record as a reader gets it, from a ledger or from a bundle.

use crate::error::{At, Error, Result};
use crate::evidence::Absence;
use crate::evidence::json::{self, Nesting};
use crate::proof::{Entry, Hash, body, control};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// An entry with its body, decrypted but still salted and packed.
#[derive(Debug, Clone)]
pub struct Record {
    pub entry: Entry,
    pub leaf: Hash,
    pub body: Result<Vec<u8>, Absence>,
}

impl Record {
    /// None if the body is absent.
    pub fn content(&self) -> Result<Option<Vec<u8>>> {
        self.body.as_ref().ok().map(|body| body::unpack(body).at(self)).transpose()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let content = body::unpack(self.present()?).at(self)?;
        json::parse_within(&content, Nesting::OfRecord).map_err(|error| Error::failed(error).at(self))
    }

    pub fn control<T: Serialize + DeserializeOwned>(&self) -> Result<T> {
        control::decode(self.present()?).at(self)
    }

    fn present(&self) -> Result<&[u8]> {
        self.body.as_deref().map_err(|why| Error::unestablished(format!("{self} is {}", why.name())))
    }
}

impl std::fmt::Display for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "record {}", self.entry.index)
    }
}

/// A body as JSON to show, whatever it is stored as.
pub fn content_as_json(entry: &Entry, stored: &[u8]) -> Result<Value> {
    let content = body::unpack(stored)?;
    if !entry.kind.is_control() {
        return Ok(json::value(&content).unwrap_or_else(|_| String::from_utf8_lossy(&content).into()));
    }
    let members: std::collections::BTreeMap<String, ciborium::Value> =
        ciborium::from_reader(&content[..]).map_err(Error::failed)?;
    let mut shown = serde_json::Map::new();
    for (key, value) in members {
        let value = match value.as_bytes() {
            Some(bytes) => hex::encode(bytes).into(),
            None => serde_json::to_value(value).map_err(Error::failed)?,
        };
        shown.insert(key, value);
    }
    Ok(shown.into())
}
