//! A record as a reader gets it, from a ledger or from a bundle.

use crate::error::{At, Error, Result};
use crate::evidence::{Absence, json};
use crate::proof::{Entry, Hash, body, control};
use serde::Serialize;
use serde::de::DeserializeOwned;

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
        json::parse(&body::unpack(self.present()?).at(self)?).map_err(|error| Error::failed(error).at(self))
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
