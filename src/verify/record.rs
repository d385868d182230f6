//! A record as a reader gets it, from a ledger or from a bundle.

use crate::error::{At, Error, Result};
use crate::evidence::Absence;
use crate::evidence::json::{self, Nesting};
use crate::proof::merkle::sha256;
use crate::proof::{Entry, Hash, Kind, body, control};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

/// An entry with its body, decrypted but still salted and packed.
#[derive(Debug, Clone)]
pub struct Record {
    pub entry: Entry,
    pub leaf: Hash,
    pub body: Result<Vec<u8>, Absence>,
    /// What the body is compressed against, once [`link`] has found that.
    base: Option<Base>,
}

#[derive(Debug, Clone)]
enum Base {
    Shared(Arc<SharedText>),
    Response(Box<Record>),
}

/// A `shared` record. Many others need its content, so it is unpacked once.
#[derive(Debug)]
pub struct SharedText {
    body: Vec<u8>,
    content: Vec<u8>,
}

/// What became of the `shared` record with some commitment. None if there is no such record.
pub type FoundText = Option<Result<Arc<SharedText>, Absence>>;

impl SharedText {
    pub fn content(&self) -> &[u8] {
        &self.content
    }

    pub fn of(record: &Record) -> Result<Result<Arc<Self>, Absence>> {
        Ok(match &record.body {
            Ok(body) => Ok(Arc::new(Self { body: body.clone(), content: body::unpack(body, None).at(record)? })),
            Err(why) => Err(*why),
        })
    }
}

/// Gives each compressed record its base: a `raw` one the response before it, any other some shared text.
/// A record whose base is absent is absent too. `records` are of one commit, in order.
pub fn link(records: &mut [Record], mut shared: impl FnMut(&Hash) -> Result<FoundText>) -> Result<()> {
    let mut responses = HashMap::new();
    let has_raw = records.iter().any(|record| record.entry.kind == Kind::RAW);
    for place in 0..records.len() {
        let record = &records[place];
        if has_raw && record.entry.kind == Kind::RESPONSE {
            responses.insert(record.entry.commitment, place);
        }
        let Some(commitment) = record.base_commitment() else { continue };
        let found = match record.entry.kind {
            Kind::RAW => responses.get(commitment).map(|place| match &records[*place].body {
                Ok(_) => Ok(Base::Response(Box::new(records[*place].clone()))),
                Err(why) => Err(*why),
            }),
            Kind::RESPONSE | Kind::CALL => shared(commitment)?.map(|text| text.map(Base::Shared)),
            _ => None,
        };
        match found {
            Some(Ok(base)) => records[place].base = Some(base),
            Some(Err(why)) => records[place].body = Err(why),
            // Whoever unpacks it is told.
            None => {}
        }
    }
    Ok(())
}

impl Record {
    pub fn new(entry: Entry, leaf: Hash, body: Result<Vec<u8>, Absence>) -> Self {
        Self { entry, leaf, body, base: None }
    }

    /// The commitment of the record that this one is compressed against.
    pub fn base_commitment(&self) -> Option<&Hash> {
        body::base_of(self.body.as_ref().ok()?)
    }

    /// None if the body is absent.
    pub fn content(&self) -> Result<Option<Vec<u8>>> {
        self.body.as_ref().ok().map(|body| self.unpack(body)).transpose()
    }

    fn unpack(&self, body: &[u8]) -> Result<Vec<u8>> {
        match &self.base {
            None => body::unpack(body, None).at(self),
            Some(Base::Shared(text)) => body::unpack(body, Some(&text.content)).at(self),
            Some(Base::Response(response)) => body::unpack(body, Some(&response.unpack(response.present()?)?)).at(self),
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let content = self.unpack(self.present()?)?;
        json::parse_within(&content, Nesting::OfRecord).map_err(|error| Error::failed(error).at(self))
    }

    /// As [`Self::json`]. None if the body is absent.
    pub fn json_if_present<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        if self.body.is_ok() { self.json().map(Some) } else { Ok(None) }
    }

    /// The body for a reader who has no ledger. One with a base is followed by a CBOR array of the bodies it needs.
    pub fn body_with_bases(&self) -> Result<Vec<u8>> {
        let mut bases = Vec::new();
        let mut next = &self.base;
        while let Some(base) = next {
            match base {
                Base::Shared(text) => {
                    bases.push(ByteBuf::from(text.body.clone()));
                    break;
                }
                Base::Response(response) => {
                    bases.push(ByteBuf::from(response.present()?));
                    next = &response.base;
                }
            }
        }
        let mut file = self.present()?.to_vec();
        if !bases.is_empty() {
            file.extend(control::encode(&bases));
        }
        Ok(file)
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

/// The content in what [`Record::body_with_bases`] gave, once it is shown to be that of `entry`.
pub fn content_of_file(entry: &Entry, file: &[u8]) -> Result<Vec<u8>> {
    const TAG_BYTES: usize = 16;
    let wrong = || Error::failed("the body is not the one that the record commits to");
    let length = (entry.length as usize).saturating_sub(if entry.seal.is_some() { TAG_BYTES } else { 0 });
    let (own, rest) = file.split_at_checked(length).ok_or_else(wrong)?;
    let bases: Vec<ByteBuf> =
        if rest.is_empty() { Vec::new() } else { ciborium::from_reader(rest).map_err(|_| wrong())? };
    if bases.len() > 2 || (!rest.is_empty() && control::encode(&bases) != rest) {
        return Err(wrong());
    }
    let mut bodies = vec![own];
    bodies.extend(bases.iter().map(|base| base.as_slice()));
    let mut expected = Some(&entry.commitment);
    for body in &bodies {
        if expected != Some(&sha256(body)) {
            return Err(wrong());
        }
        expected = body::base_of(body);
    }
    let mut content: Option<Vec<u8>> = None;
    for body in bodies.into_iter().rev() {
        content = Some(body::unpack(body, content.as_deref())?);
    }
    content.ok_or_else(wrong)
}

/// A record's content as JSON to show, whatever it is stored as.
pub fn content_as_json(entry: &Entry, content: &[u8]) -> Result<Value> {
    if !entry.kind.is_control() {
        return Ok(json::value(content).unwrap_or_else(|_| String::from_utf8_lossy(content).into()));
    }
    let members: std::collections::BTreeMap<String, ciborium::Value> =
        ciborium::from_reader(content).map_err(Error::failed)?;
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
