//! The records of a bundle. None is handed out before all have been proved, offline and with no ledger.

use super::archive::{CHECKPOINT, Members, RECORDS, damaged};
use super::attestation::{Predicate, Statement};
use super::census::Census;
use super::chain::Chain;
use super::decode::RecordDecoder;
use super::excerpt::Excerpt;
use super::record::Record;
use crate::error::{At, Error, Result};
use crate::evidence::{Absence, Baseline, Detail, Digest, Provenance, RunHeader, Sink, Source};
use crate::proof::control::Anchor;
use crate::proof::{Authority, Checkpoint, Entry, Kind, RunId};
use sha2::{Digest as _, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;

/// A bundle whose records are proved, under a trusted key.
pub struct Bundle {
    members: Box<dyn Members>,
    pub(super) proved: ProvedRecords,
    /// In the baseline's order.
    openings: Vec<(RunHeader, Entry, Provenance)>,
    pub(crate) baseline: Baseline,
    /// The entry of the baseline's record.
    pub(crate) frozen: Entry,
    pub(crate) predicate: Predicate,
}

/// One of a bundle's runs.
#[derive(Clone)]
pub struct BundledRun {
    pub(crate) bundle: Arc<Bundle>,
    pub(crate) id: RunId,
    pub(crate) opening: RunHeader,
    pub(crate) entry: Entry,
    pub(crate) provenance: Provenance,
}

/// What one pass over the records shows. No body but a control record's has been unpacked or parsed.
pub(super) struct ProvedRecords {
    checkpoint: Checkpoint,
    pub chain: Chain,
    pub census: Census,
    /// Of each excerpt as it was checked, so that reading it again gives those very bytes.
    excerpts: Vec<Digest>,
    /// The sizes of the excerpts' checkpoints, by their digests. A time-stamp must be on one of them.
    sizes: BTreeMap<Digest, u64>,
    next_index: u64,
    openings: BTreeMap<RunId, Record>,
    baselines: Vec<Record>,
    /// The admissions of those who signed a part of each run.
    signers: BTreeMap<RunId, Vec<u64>>,
    /// For each admission, the admission of the owner who signed it.
    pub admitted_by: BTreeMap<u64, u64>,
    /// Each with the size of the checkpoint that it is on.
    pub anchors: Vec<(u64, Anchor)>,
    /// The entries that came without a body.
    absent: Vec<Entry>,
    pub withheld: u64,
    pub erased: u64,
}

impl ProvedRecords {
    /// Proves every record and its author's right to sign it. The bytes that are proved are the bytes whose digests
    /// are compared with `statement`, so nothing can be swapped between the two checks.
    pub fn read(members: &dyn Members, statement: &Statement) -> Result<Self> {
        let checkpoint = super::attestation::read_small(members, CHECKPOINT)?;
        statement.require_digest(CHECKPOINT, Digest::of(&checkpoint))?;
        let mut proved = Self {
            checkpoint: Checkpoint::parse(&checkpoint).at(CHECKPOINT)?,
            chain: Chain::excerpted(),
            census: Census::default(),
            excerpts: Vec::new(),
            sizes: BTreeMap::new(),
            next_index: 0,
            openings: BTreeMap::new(),
            baselines: Vec::new(),
            signers: BTreeMap::new(),
            admitted_by: BTreeMap::new(),
            anchors: Vec::new(),
            absent: Vec::new(),
            withheld: 0,
            erased: 0,
        };
        members.read(RECORDS, &mut |records| {
            let mut hashed = Hashed { reader: records, hasher: Sha256::new() };
            let outcome = each_excerpt(&mut hashed, |excerpt| proved.add(excerpt));
            // That the member was changed says more than whatever the change broke.
            std::io::copy(&mut hashed, &mut std::io::sink()).map_err(damaged)?;
            statement.require_digest(RECORDS, Digest(hashed.hasher.finalize().into()))?;
            outcome
        })?;
        if statement.predicate.origin != proved.checkpoint.origin {
            return Err(Error::failed("the statement is about another ledger"));
        }
        proved.account_for_absent_bodies()?;
        Ok(proved)
    }

    fn add(&mut self, excerpt: &[u8]) -> Result<()> {
        let (checkpoint, records) = Excerpt::prove(excerpt, &self.checkpoint)?;
        self.chain.accept_excerpt(&checkpoint, &records, self.next_index)?;
        for record in records {
            self.add_record(record)?;
        }
        self.next_index = checkpoint.size;
        self.sizes.insert(Digest::of(checkpoint.as_str()), checkpoint.size);
        self.excerpts.push(Digest::of(excerpt));
        Ok(())
    }

    fn add_record(&mut self, record: Record) -> Result<()> {
        let entry = &record.entry;
        if entry.index == 0 && Checkpoint::origin_of(&record.leaf) != self.checkpoint.origin {
            return Err(Error::failed("record 0: it is not the first record of this ledger"));
        }
        if record.body.is_err() {
            if !entry.kind.may_be_erased() {
                return Err(Error::failed(format!("{record}: its body was left out, and may not be")));
            }
            self.absent.push(entry.clone());
        }
        let close = if entry.kind == Kind::CLOSE { Some(record.control()?) } else { None };
        self.census.add(entry, &record.leaf, close.as_ref())?;
        if let Some(run) = entry.run
            && entry.kind.shapes_run()
        {
            let signers = self.signers.entry(run).or_default();
            if !signers.contains(&entry.author) {
                signers.push(entry.author);
            }
        }
        match (entry.kind, entry.run) {
            (Kind::RUN, Some(run)) => {
                self.openings.insert(run, record);
            }
            (Kind::BASELINE, _) => self.baselines.push(record),
            (Kind::ADMIT, _) => {
                self.admitted_by.insert(entry.index, entry.author);
            }
            (Kind::ANCHOR, _) => {
                let anchor: Anchor = record.control()?;
                let Some(size) = self.sizes.get(&Digest::of(&anchor.checkpoint)) else {
                    return Err(Error::failed(format!("{record}: its time-stamp is for another checkpoint")));
                };
                self.anchors.push((*size, anchor));
            }
            _ => {}
        }
        Ok(())
    }

    /// An erasure comes after what it lists, so this can be judged only at the end.
    fn account_for_absent_bodies(&mut self) -> Result<()> {
        for entry in std::mem::take(&mut self.absent) {
            if self.chain.authority().excuse_for(&entry)?.is_some() {
                self.erased += 1;
            } else if entry.kind.may_be_withheld() {
                self.withheld += 1;
            } else {
                let problem = format!("record {}: a score was left out, and no erasure lists it", entry.index);
                return Err(Error::failed(problem));
            }
        }
        Ok(())
    }
}

impl Bundle {
    /// Checks that the records are those of one baseline and all of its runs. This unpacks bodies, so the caller must
    /// first have shown that the signer is trusted.
    pub(super) fn assemble(members: Box<dyn Members>, mut proved: ProvedRecords, predicate: Predicate) -> Result<Self> {
        let not_one = || Error::failed("the bundle does not hold its one baseline");
        let [frozen] = &proved.baselines[..] else { return Err(not_one()) };
        let baseline: Baseline = frozen.json()?;
        let frozen = frozen.entry.clone();
        if baseline.name != predicate.baseline {
            return Err(not_one());
        }
        let named: BTreeSet<_> = baseline.runs.iter().map(|run| run.id).collect();
        let runs = &proved.census.runs;
        if named.is_empty() || named.len() != baseline.runs.len() || *runs.closed() != named || runs.unfinished() > 0 {
            return Err(Error::failed("the bundle's closed runs are not those of its baseline: records are missing"));
        }
        let mut openings = Vec::new();
        for run in &baseline.runs {
            // A run that is closed has been opened, and has a signer.
            let opening = &proved.openings[&run.id];
            let provenance =
                Provenance::new(run.id, &opening.entry, &proved.signers[&run.id], proved.chain.authority())?;
            openings.push((opening.json()?, opening.entry.clone(), provenance));
        }
        // An earlier time-stamp would seem to date the baseline, and does not.
        proved.anchors.retain(|(size, _)| *size > frozen.index);
        Ok(Self { members, proved, openings, baseline, frozen, predicate })
    }

    /// For the writer of a bundle, who reads back the records that it has written before it signs them.
    pub(crate) fn read_own(members: Box<dyn Members>, statement: Statement) -> Result<Arc<Self>> {
        let proved = ProvedRecords::read(&*members, &statement)?;
        Self::assemble(members, proved, statement.predicate).map(Arc::new)
    }

    pub(crate) fn authority(&self) -> &Authority {
        self.proved.chain.authority()
    }

    pub(crate) fn records(&self) -> u64 {
        self.proved.census.records
    }

    /// The SHA-256 of the zip. None for a folder.
    pub(crate) fn digest(&self) -> Result<Option<Digest>> {
        self.members.digest()
    }

    /// In the baseline's order.
    pub(crate) fn runs(self: &Arc<Self>) -> impl Iterator<Item = BundledRun> {
        self.openings.iter().cloned().map(|(opening, entry, provenance)| BundledRun {
            bundle: self.clone(),
            id: provenance.id,
            opening,
            entry,
            provenance,
        })
    }
}

impl Source for BundledRun {
    fn name(&self) -> &str {
        &self.opening.name
    }

    fn stream(&self, detail: Detail, sink: &mut Sink) -> Result<()> {
        let bundle = &*self.bundle;
        let changed = || Error::failed("the bundle changed while it was being read");
        let mut decoder = RecordDecoder::new(bundle.authority(), detail);
        let mut expected = bundle.proved.excerpts.iter();
        bundle.members.read(RECORDS, &mut |records| {
            each_excerpt(records, |excerpt| {
                if expected.next() != Some(&Digest::of(excerpt)) {
                    return Err(changed());
                }
                let (_, mut records) = Excerpt::prove(excerpt, &bundle.proved.checkpoint)?;
                records.retain(|record| record.entry.run == Some(self.id));
                for record in &mut records {
                    if bundle.authority().excuse_for(&record.entry)?.is_some() {
                        record.body = Err(Absence::Erased);
                    }
                }
                sink(decoder.items(&records)?)
            })
        })?;
        if expected.next().is_some() { Err(changed()) } else { Ok(()) }
    }
}

/// `records` is a sequence of excerpts, each after its length in four bytes.
fn each_excerpt(records: &mut dyn Read, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut records = crate::progress::counted(records);
    let mut bytes = Vec::new();
    // The buffer grows only as bytes arrive, so a false length costs nothing.
    let mut read = |length: u32, bytes: &mut Vec<u8>| {
        bytes.clear();
        (&mut records).take(length.into()).read_to_end(bytes).map_err(damaged)
    };
    while read(4, &mut bytes)? > 0 {
        let length = bytes[..].try_into().map_or(u32::MAX, u32::from_be_bytes);
        if read(length, &mut bytes)? != length as usize {
            return Err(Error::failed("the records are cut short"));
        }
        take(&bytes)?;
    }
    Ok(())
}

/// Hashes what is read through it.
struct Hashed<'a> {
    reader: &'a mut dyn Read,
    hasher: Sha256,
}

impl Read for Hashed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
