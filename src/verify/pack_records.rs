//! The records inside an audit pack, and whether what the pack lists agrees with them.

use super::chain::Chain;
use super::pack::SECTIONS;
use super::{AuditPack, Excerpt, PackedRecord, Record, RecordOutcome, Surroundings};
use crate::error::{Error, Result};
use crate::proof::{Checkpoint, Kind};
use std::collections::{BTreeMap, BTreeSet};

/// Records that lie under a pack's checkpoint, each signed by a key with the right to.
pub struct PackRecords {
    pub checkpoint: Checkpoint,
    /// It is given every authority record, as each entry names the one before it and a gap would show.
    pub chain: Chain,
    pub records: BTreeMap<u64, Record>,
}

impl PackRecords {
    pub fn prove(checkpoint: &str, excerpts: &[Vec<u8>]) -> Result<Self> {
        let checkpoint = Checkpoint::parse(checkpoint.as_bytes())?;
        let mut chain = Chain::default();
        let mut records = BTreeMap::new();
        let mut next_index = 0;
        for excerpt in excerpts {
            let (commit, shown) = Excerpt::prove(excerpt, &checkpoint)?;
            chain.accept_excerpt(&commit, &shown, next_index)?;
            next_index = commit.size;
            records.extend(shown.into_iter().map(|record| (record.entry.index, record)));
        }
        if records.get(&0).is_none_or(|first| Checkpoint::origin_of(&first.leaf) != checkpoint.origin) {
            return Err(Error::failed("record 0: the pack does not start at the first record of its ledger"));
        }
        Ok(Self { checkpoint, chain, records })
    }

    /// The index of the last record shown. No authority record before it is missing.
    pub fn last(&self) -> u64 {
        self.records.last_key_value().map_or(0, |(index, _)| *index)
    }

    /// For each admission, the admission of the owner who signed it.
    pub fn admitted_by(&self) -> BTreeMap<u64, u64> {
        let admissions = self.records.values().filter(|record| record.entry.kind == Kind::ADMIT);
        admissions.map(|record| (record.entry.index, record.entry.author)).collect()
    }

    /// Refuses a pack that lists a record otherwise than it is, or leaves out a hold, an erasure or a key change.
    pub fn require_agreement(&self, pack: &AuditPack) -> Result<()> {
        for listed in pack.listed() {
            if !self.agrees_with(listed)? {
                return Err(Error::failed(format!("record {}: the pack lists it otherwise than it is", listed.index)));
            }
        }
        let listed: BTreeSet<_> = pack.records.iter().map(|record| record.index).collect();
        for Record { entry, .. } in self.records.values() {
            let has_section = SECTIONS.iter().any(|(_, kinds)| kinds.contains(&entry.kind));
            let must_be_listed = has_section && entry.is_authority() && pack.period.contains(entry.time);
            if must_be_listed && !listed.contains(&entry.index) {
                return Err(Error::failed(format!(
                    "record {}: the pack does not list this {}",
                    entry.index, entry.kind
                )));
            }
        }
        let places_hold = |listed: &PackedRecord| {
            listed.kind.parse() == Ok(Kind::HOLD) && listed.outcome == RecordOutcome::Hold { held: true }
        };
        let held: BTreeSet<_> = pack.holds.iter().map(|hold| hold.run).collect();
        let are_holds = pack.holds.iter().all(places_hold);
        if !are_holds || held != *self.chain.authority().holds() {
            return Err(Error::failed("the holds that the pack lists are not those in force"));
        }
        Ok(())
    }

    fn agrees_with(&self, listed: &PackedRecord) -> Result<bool> {
        // A later version may list kinds, and outcomes, that this one does not know.
        let kind = listed.kind.parse::<Kind>().ok();
        let is_control = kind.is_some_and(Kind::is_control);
        let Some(record) = self.records.get(&listed.index) else { return Ok(!is_control) };
        let entry = &record.entry;
        let authority = self.chain.authority();
        let same_kind = kind.map_or(!entry.kind.is_known(), |kind| kind == entry.kind);
        let same_author = listed.author == authority.member(entry.author)?.name;
        if !same_kind || !same_author || listed.time != entry.time || listed.run != entry.run {
            return Ok(false);
        }
        if !is_control {
            return Ok(true);
        }
        let around = Surroundings { authority, opening: None, baselines: &BTreeMap::new() };
        let said = listed.outcome.clone().withholding_names_and_scores();
        Ok(record.body.is_ok() && RecordOutcome::of(record, &around) == Some(said))
    }
}
