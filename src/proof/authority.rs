//! Who may sign what, at each point of a ledger; what is on hold; what has been erased.
//!
//! Every entry names the latest authority record before it, so this history can be followed back from the last
//! entry alone, and no index can hide a revocation.

use super::control::{self, Admit, Erased, Hold, Revoke};
use super::{Checkpoint, Entry, Kind, PublicKey, Role, RunId};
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

    pub fn erasures(&self) -> impl Iterator<Item = (u64, &Erasure)> {
        self.erasures.iter().map(|(index, erasure)| (*index, erasure))
    }

    /// The erasure that lists a record.
    pub fn erasure_of(&self, index: u64) -> Option<&Erasure> {
        let (_, (end, erasure)) = self.erased.range(..=index).next_back()?;
        self.erasures.get(erasure).filter(|_| index < *end)
    }

    /// A record that this version cannot understand and must not ignore.
    pub fn unknown_critical(&self) -> Option<u64> {
        self.unknown_critical
    }

    /// Checks the signature on a commit by `author`.
    pub fn require_signed(&self, author: u64, checkpoint: &Checkpoint) -> Result<()> {
        checkpoint.note.require_sole_signer(&self.member(author)?.key)
    }

    /// Checks an entry against the authority that was in force when it was written.
    pub fn permit(&self, entry: &Entry) -> Result<()> {
        let member = self.member(entry.author).at(format_args!("record {}", entry.index))?;
        let problem = match () {
            () if entry.authority != self.in_force_at(entry.index) && !self.is_excerpted => {
                "it does not name the authority record in force".into()
            }
            () if member.admitted >= entry.index && entry.index > 0 => format!("{} was not yet admitted", member.name),
            () if member.revoked.is_some_and(|revoked| revoked < entry.index) => {
                format!("the key of {} had been revoked", member.name)
            }
            () if member.role < entry.kind.role() => {
                format!(
                    "{} is a {}, and a {} record takes the {} role",
                    member.name,
                    member.role.name(),
                    entry.kind,
                    entry.kind.role().name()
                )
            }
            () if entry.kind.is_control() && entry.seal.is_some() => "a control record cannot be encrypted".into(),
            () => return Ok(()),
        };
        Err(Error::failed(format!("record {}: {problem}", entry.index)))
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
                member.ok_or_else(|| Error::failed("it revokes a key that is not admitted"))?.revoked =
                    Some(entry.index);
            }
            Kind::HOLD => {
                let Hold { held } = control::decode(body)?;
                _ = if held { self.holds.insert(entry.run) } else { self.holds.remove(&entry.run) };
            }
            Kind::ERASURE => self.list(entry, control::decode::<control::Erasure>(body)?.targets)?,
            Kind::ERASED => {
                let Erased { erasure } = control::decode(body)?;
                self.erasures.get_mut(&erasure).ok_or_else(|| Error::failed("it completes no erasure"))?.is_done = true;
            }
            kind => self.unknown_critical = self.unknown_critical.or((!kind.is_known()).then_some(entry.index)),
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
