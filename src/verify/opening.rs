//! The records that open a run. A change here changes what is stored.

use super::Record;
use crate::error::{Error, Result};
use crate::evidence::json::is_default;
use crate::evidence::{Absence, Digest, Digests, RunHeader, RunOrigin};
use crate::proof::{Entry, Kind, RunId};
use serde::{Deserialize, Serialize};

/// The body of a `run` record. It is never encrypted or erased, so format 2 puts no text in it.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    /// Only in format 1.
    #[serde(default, skip_serializing_if = "is_default")]
    name: Option<String>,
    how: RunOrigin,
    format: String,
    writer: String,
    /// Only in format 1.
    #[serde(default, skip_serializing_if = "is_default")]
    sources: Vec<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    parents: Vec<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    bundle: Option<Digest>,
    /// Tells the very files that were imported from others, by nothing that they hold.
    #[serde(default, skip_serializing_if = "is_default")]
    stamp: Option<u64>,
}

/// The body of a `keyed-name` record, by which a recorder finds and continues a run that it cannot read.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct KeyedName {
    pub key: u64,
    pub name: Digest,
    /// Under the key, it gives the key that numbers the run's cases.
    pub nonce: Digest,
}

/// What the records of a run's first commit say together.
#[derive(Debug, Clone)]
pub struct Opening {
    pub id: RunId,
    pub header: RunHeader,
    /// The entry of the `run` record.
    pub entry: Entry,
    /// That of the record that has its name.
    pub name_entry: Entry,
    /// Its name, its id and the digests of its text lie where no policy or erasure reaches them.
    pub is_format_1: bool,
    pub stamp: Option<u64>,
    /// Those that can be read, plain or keyed.
    pub digests: Vec<Digests>,
    pub keyed_name: Option<KeyedName>,
}

impl RunRecord {
    pub fn new(header: &RunHeader, stamp: Option<u64>) -> Self {
        Self {
            name: None,
            how: header.how,
            format: header.format.clone(),
            writer: header.writer.clone(),
            sources: Vec::new(),
            parents: header.parents.clone(),
            bundle: header.bundle,
            stamp,
        }
    }
}

impl Opening {
    /// Whether [`Self::all_among`] reads records of this kind.
    pub fn takes(kind: Kind) -> bool {
        matches!(kind, Kind::RUN | Kind::NAME | Kind::DIGESTS | Kind::KEYED_DIGESTS | Kind::KEYED_NAME)
    }

    /// The runs that some records of one commit open.
    pub fn all_among(records: &[Record]) -> Result<Vec<Self>> {
        let mut openings = Vec::<Self>::new();
        for record in records {
            if record.entry.kind == Kind::RUN {
                openings.push(Self::of(record)?);
            } else if let Some(last) = openings.last_mut()
                && record.entry.run == Some(last.id)
                && !last.is_format_1
            {
                last.add(record)?;
            }
        }
        Ok(openings)
    }

    fn of(record: &Record) -> Result<Self> {
        let id = record.entry.run.ok_or_else(|| Error::failed(format!("{record}: it names no run")))?;
        let RunRecord { name, how, format, writer, sources, parents, bundle, stamp } = record.json()?;
        let is_format_1 = name.is_some();
        let name_absent = if is_format_1 { None } else { Some(Absence::Withheld) };
        let name = name.unwrap_or_else(|| id.short());
        let header = RunHeader { name, name_absent, how, format, writer, sources, parents, bundle };
        let entry = record.entry.clone();
        Ok(Self {
            id,
            header,
            name_entry: entry.clone(),
            entry,
            is_format_1,
            stamp,
            digests: Vec::new(),
            keyed_name: None,
        })
    }

    fn add(&mut self, record: &Record) -> Result<()> {
        match record.entry.kind {
            Kind::NAME => {
                self.name_entry = record.entry.clone();
                self.header.name_absent = record.body.as_ref().err().copied();
                self.header.name = record.json_if_present()?.unwrap_or_else(|| self.id.short());
            }
            Kind::DIGESTS | Kind::KEYED_DIGESTS => {
                let Some(digests) = record.json_if_present::<Digests>()? else { return Ok(()) };
                if digests.key.is_none() {
                    self.header.sources.extend(&digests.sources);
                }
                self.digests.push(digests);
            }
            Kind::KEYED_NAME => self.keyed_name = record.json_if_present()?,
            _ => {}
        }
        Ok(())
    }
}
