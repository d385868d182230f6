//! The records of a bundle. None is handed out before all have been proved, offline and with no ledger.

use super::archive::{CHECKPOINT, Members, RECORDS, damaged};
use super::attestation::{Predicate, Statement};
use super::census::Census;
use super::chain::Chain;
use super::decode::RecordDecoder;
use super::excerpt::Excerpt;
use super::record::{Record, SharedText, link};
use super::{Opening, StoredBaseline};
use crate::error::{At, Error, Result};
use crate::evidence::{Absence, Baseline, Detail, Digest, DigestKey, Provenance, RunHeader, Sink, Source};
use crate::proof::control::Anchor;
use crate::proof::{Authority, Checkpoint, Entry, Kind, RunId};
use sha2::{Digest as _, Sha256};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;

/// A bundle whose records are proved, under a trusted key.
pub struct Bundle {
    members: Box<dyn Members>,
    pub(super) proved: ProvedRecords,
    /// In the baseline's order.
    openings: Vec<(Opening, Provenance)>,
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
    /// What the bundle withholds of its digests, if the reader has them from the ledger itself.
    pub(crate) from_ledger: FromLedger,
}

/// Records of a bundled run's digests, as its own ledger has them.
#[derive(Clone, Default)]
pub struct FromLedger {
    pub records: Vec<Record>,
    pub own_key: Option<DigestKey>,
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
    /// The records that open runs, and those that freeze them.
    openings: Vec<Record>,
    baselines: Vec<Record>,
    /// The indexes of the policies' records that are shown, and of those that entries name.
    policies: BTreeSet<u64>,
    named_policies: BTreeSet<u64>,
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
            openings: Vec::new(),
            baselines: Vec::new(),
            policies: BTreeSet::new(),
            named_policies: BTreeSet::new(),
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
        proved.require_signed_checkpoint()?;
        proved.account_for_absent_bodies()?;
        if let Some(index) = proved.named_policies.difference(&proved.policies).next()
            && !statement.is_format_1()
        {
            return Err(Error::failed(format!("record {index}: entries name it as their policy, and it is not shown")));
        }
        Ok(proved)
    }

    fn add(&mut self, excerpt: &[u8]) -> Result<()> {
        let (checkpoint, records) = Excerpt::prove(excerpt, &self.checkpoint)?;
        self.chain.accept_excerpt(&checkpoint, &records, self.next_index)?;
        if records.iter().any(|record| record.entry.kind == Kind::RUN) {
            self.openings.extend(records.iter().filter(|record| Opening::takes(record.entry.kind)).cloned());
        }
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
            if !entry.kind.may_be_erased() && !entry.kind.may_be_withheld() {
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
        self.named_policies.extend(entry.policy);
        match entry.kind {
            kind if StoredBaseline::takes(kind) => self.baselines.push(record),
            Kind::POLICY => {
                self.policies.insert(entry.index);
            }
            Kind::ADMIT => {
                self.admitted_by.insert(entry.index, entry.author);
            }
            Kind::ANCHOR => {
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

    /// The last commit may not be shown, so its author is not known. Every admission is.
    fn require_signed_checkpoint(&self) -> Result<()> {
        let Checkpoint { note, first, .. } = &self.checkpoint;
        let mut members = self.chain.authority().members();
        if members.any(|own| own.revoked.is_none_or(|at| at >= *first) && note.require_sole_signer(&own.key).is_ok()) {
            return Ok(());
        }
        Err(Error::failed("the bundle's checkpoint is not signed by a key of its ledger"))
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
        for record in self.openings.iter_mut().chain(&mut self.baselines) {
            drop_if_erased(record, self.chain.authority())?;
        }
        Ok(())
    }
}

impl Bundle {
    /// Checks that the records are those of one baseline and all of its runs. This unpacks bodies, so the caller must
    /// first have shown that the signer is trusted.
    pub(super) fn assemble(members: Box<dyn Members>, mut proved: ProvedRecords, predicate: Predicate) -> Result<Self> {
        let not_one = || Error::failed("the bundle does not hold its one baseline");
        let [mut stored] = StoredBaseline::all_among(&proved.baselines)?.try_into().map_err(|_| not_one())?;
        let mut opened: BTreeMap<_, _> =
            Opening::all_among(&proved.openings)?.into_iter().map(|own| (own.id, own)).collect();
        stored.name_runs(|id| Some(opened.get(&id)?.header.name.clone()));
        let StoredBaseline { baseline, entry: frozen, .. } = stored;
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
            let opening = opened.remove(&run.id).ok_or_else(not_one)?;
            let provenance =
                Provenance::new(run.id, &opening.entry, &proved.signers[&run.id], proved.chain.authority())?;
            openings.push((opening, provenance));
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
        self.openings.iter().cloned().map(|(opening, provenance)| BundledRun {
            bundle: self.clone(),
            id: provenance.id,
            opening: opening.header,
            entry: opening.entry,
            provenance,
            from_ledger: FromLedger::default(),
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
        let mut decoder = RecordDecoder::new(bundle.authority(), detail, self.from_ledger.own_key);
        let mut shared = HashMap::new();
        let mut expected = bundle.proved.excerpts.iter();
        bundle.members.read(RECORDS, &mut |records| {
            each_excerpt(records, |excerpt| {
                if expected.next() != Some(&Digest::of(excerpt)) {
                    return Err(changed());
                }
                let (_, mut records) = Excerpt::prove(excerpt, &bundle.proved.checkpoint)?;
                records.retain(|record| record.entry.run == Some(self.id));
                for record in &mut records {
                    if let Some(own) = self.from_ledger.records.iter().find(|own| own.leaf == record.leaf) {
                        record.body = record.body.clone().or_else(|why| own.body.clone().map_err(|_| why));
                    }
                    drop_if_erased(record, bundle.authority())?;
                    if record.entry.kind == Kind::SHARED {
                        shared.insert(record.entry.commitment, SharedText::of(record)?);
                    }
                }
                link(&mut records, |commitment| Ok(shared.get(commitment).cloned()))?;
                sink(decoder.items(&records)?)
            })
        })?;
        if expected.next().is_some() { Err(changed()) } else { Ok(()) }
    }
}

/// A body that an erasure lists must not be used, even if it is there.
fn drop_if_erased(record: &mut Record, authority: &Authority) -> Result<()> {
    if authority.excuse_for(&record.entry)?.is_some() {
        record.body = Err(Absence::Erased);
    }
    Ok(())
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
