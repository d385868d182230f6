//! Who may sign what, at each point of a ledger; what is on hold; what has been erased.
//!
//! Every entry names the latest authority record before it, so this history can be followed back from the last
//! entry alone, and no index can hide a revocation.

use super::control::{self, Admit, Erased, Hold, Revoke};
use super::{Entry, Kind, PublicKey, Role, RunId};
use crate::error::{At, Error, Result};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone)]
pub struct Member {
    pub key: PublicKey,
    pub name: String,
    pub role: Role,
    pub admitted: u64,
    pub revoked: Option<u64>,
}

impl Member {
    /// Why the member may not sign a record of `kind`, if they may not.
    pub fn lacks_role_for(&self, kind: Kind) -> Option<String> {
        if self.role >= kind.role() {
            return None;
        }
        let needed = kind.role().name();
        Some(format!("{} is a {}, and a {kind} record takes the {needed} role", self.name, self.role.name()))
    }
}

#[derive(Debug, Clone)]
pub struct Erasure {
    pub run: Option<RunId>,
    pub targets: Vec<(u64, u64)>,
    pub is_done: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Authority {
    /// The indexes of the authority records, in order.
    records: Vec<u64>,
    members: BTreeMap<u64, Member>,
    /// None stands for the whole ledger.
    holds: BTreeSet<Option<RunId>>,
    erasures: BTreeMap<u64, Erasure>,
    /// For the start of each erased range: its end, and the erasure that lists it.
    erased: BTreeMap<u64, (u64, u64)>,
    unknown_critical: Option<u64>,
    /// Only some of the authority records are known, as in a bundle.
    is_excerpted: bool,
}

impl Authority {
    pub fn excerpted() -> Self {
        Self { is_excerpted: true, ..Self::default() }
    }

    pub fn records(&self) -> &[u64] {
        &self.records
    }

    pub fn latest(&self) -> u64 {
        self.records.last().copied().unwrap_or(0)
    }

    /// The latest authority record before `index`.
    pub fn in_force_at(&self, index: u64) -> u64 {
        self.records[..self.records.partition_point(|&own| own < index)].last().copied().unwrap_or(0)
    }

    /// The key that the first record names. Trust in the whole ledger rests on it.
    pub fn root(&self) -> Option<&Member> {
        self.members.get(&0)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn active(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| member.revoked.is_none())
    }

    pub fn member(&self, author: u64) -> Result<&Member> {
        self.members.get(&author).ok_or_else(|| Error::failed("its author was never admitted"))
    }

    pub fn is_held(&self, run: Option<RunId>) -> bool {
        self.holds.contains(&None) || self.holds.contains(&run)
    }

    /// The legal holds in force. None stands for the whole ledger.
    pub fn holds(&self) -> &BTreeSet<Option<RunId>> {
        &self.holds
    }

    pub fn erasures(&self) -> impl Iterator<Item = (u64, &Erasure)> {
        self.erasures.iter().map(|(index, erasure)| (*index, erasure))
    }

    /// The erasure that lists a record.
    pub fn erasure_of(&self, index: u64) -> Option<&Erasure> {
        let (_, (end, erasure)) = self.erased.range(..=index).next_back()?;
        self.erasures.get(erasure).filter(|_| index < *end)
    }

    /// An owner's record that this version cannot understand and must not ignore.
    pub fn unknown_critical(&self) -> Option<u64> {
        self.unknown_critical
    }

    /// Checks an entry against the authority that was in force when it was written.
    pub fn permit(&self, entry: &Entry) -> Result<()> {
        match self.objection_to(entry) {
            Some(problem) => Err(Error::failed(format!("record {}: {problem}", entry.index))),
            None => Ok(()),
        }
    }

    fn objection_to(&self, entry: &Entry) -> Option<String> {
        let Some(member) = self.members.get(&entry.author) else { return Some("its author was never admitted".into()) };
        if !self.is_excerpted && entry.authority != self.in_force_at(entry.index) {
            return Some("it does not name the authority record in force".into());
        }
        if entry.index > 0 && member.admitted >= entry.index {
            return Some(format!("{} was not yet admitted", member.name));
        }
        if member.revoked.is_some_and(|revoked| revoked < entry.index) {
            return Some(format!("the key of {} had been revoked", member.name));
        }
        if entry.kind.is_control() && entry.seal.is_some() {
            return Some("a control record cannot be encrypted".into());
        }
        member.lacks_role_for(entry.kind)
    }

    /// The erasure that excuses a record from having its body. An erasure that may not list it is an error.
    pub fn excuse_for(&self, entry: &Entry) -> Result<Option<&Erasure>> {
        match self.erasure_of(entry.index) {
            Some(erasure) if erasure.run != entry.run || !entry.kind.may_be_erased() => {
                Err(Error::failed(format!("record {}: an erasure lists it, and may not", entry.index)))
            }
            erasure => Ok(erasure),
        }
    }

    /// Takes in the next authority record. The caller has checked `body` against the entry, and checks the signature.
    pub fn apply(&mut self, entry: &Entry, body: &[u8]) -> Result<()> {
        if entry.index > 0 {
            self.permit(entry)?;
        }
        self.change(entry, body).at(format_args!("record {}", entry.index))?;
        self.records.push(entry.index);
        if entry.index == 0 && self.root().is_none_or(|root| root.role != Role::Owner) {
            return Err(Error::failed("record 0: the first record must admit an owner"));
        }
        Ok(())
    }

    fn change(&mut self, entry: &Entry, body: &[u8]) -> Result<()> {
        match entry.kind {
            Kind::ADMIT => {
                let Admit { key, name, role } = control::decode(body)?;
                let key: PublicKey = key.parse().map_err(Error::failed)?;
                if let Some(twin) = self.active().find(|member| member.key.is(&key)) {
                    return Err(Error::failed(format!("that key is already admitted, as {}", twin.name))
                        .hint("revoke it first to change its role"));
                }
                self.members.insert(entry.index, Member { key, name, role, admitted: entry.index, revoked: None });
            }
            Kind::REVOKE => {
                let Revoke { admitted } = control::decode(body)?;
                if !self.active().any(|member| member.role == Role::Owner && member.admitted != admitted) {
                    return Err(Error::failed("the last owner cannot be revoked")
                        .hint("admit another owner first, or use `evl key rotate`"));
                }
                let member = self.members.get_mut(&admitted).filter(|member| member.revoked.is_none());
                let member = member.ok_or_else(|| Error::failed("it revokes a key that is not admitted"))?;
                member.revoked = Some(entry.index);
            }
            Kind::HOLD => {
                let Hold { held } = control::decode(body)?;
                if held {
                    self.holds.insert(entry.run);
                } else {
                    self.holds.remove(&entry.run);
                }
            }
            Kind::ERASURE => self.list(entry, control::decode::<control::Erasure>(body)?.targets)?,
            Kind::ERASED => {
                let Erased { erasure } = control::decode(body)?;
                self.erasures.get_mut(&erasure).ok_or_else(|| Error::failed("it completes no erasure"))?.is_done = true;
            }
            // Only an owner can stop every writer. Anyone else could thereby block their own revocation.
            kind if !kind.is_known() && self.member(entry.author)?.role == Role::Owner => {
                self.unknown_critical.get_or_insert(entry.index);
            }
            _ => {}
        }
        Ok(())
    }

    fn list(&mut self, entry: &Entry, targets: Vec<(u64, u64)>) -> Result<()> {
        if self.is_held(entry.run) {
            return Err(Error::failed("the run is under a legal hold").hint("an owner lifts it with `evl hold --lift`"));
        }
        for &(start, end) in &targets {
            let overlaps =
                self.erased.range(..end).next_back().is_some_and(|(_, (earlier_end, _))| *earlier_end > start);
            if start >= end || end > entry.index || overlaps {
                return Err(Error::failed("its targets must be earlier records that are not yet erased"));
            }
            self.erased.insert(start, (end, entry.index));
        }
        self.erasures.insert(entry.index, Erasure { run: entry.run, targets, is_done: false });
        Ok(())
    }
}
