//! Appending. A commit is acknowledged, and its signature leaves the process, only once it is durable.

use super::draft::{ActivePolicy, Draft};
use super::memory::LastSeen;
use super::{Home, Key, Ledger, catalog, state};
use crate::error::{Error, Result};
use crate::evidence::Digest;
use crate::privacy::{DataKey, Policy};
use crate::proof::{Authority, Commit, Entry, Kind, Role, RunId, RunTally, Signer, control};
use crate::store::{Appended, Location, Store};
use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

const RACE_PATIENCE: Duration = Duration::from_secs(300);
const REMEMBER_EVERY: Duration = Duration::from_secs(1);

/// A ledger, and a key to sign with.
pub struct Writer {
    pub(super) ledger: Ledger,
    pub(super) signer: Signer,
    /// The runs that this writer adds to, kept up to date with other writers' commits too.
    pub(super) tallies: HashMap<RunId, RunTally>,
    policies: HashMap<u64, Arc<ActivePolicy>>,
    remembered_at: Instant,
    /// The write that failed. What it left on the disk is unknown, so none may follow.
    failure: Option<Error>,
    pub(crate) made_key: bool,
    pub(crate) made_ledger: bool,
}

/// What a commit's maker sees, with the lock held and every earlier commit taken in.
pub struct Turn<'a> {
    pub ledger: &'a Ledger,
    pub(super) tallies: &'a HashMap<RunId, RunTally>,
}

impl Writer {
    /// Opens the ledger, and makes it and a signing key if need be. `name` is the owner's, for a new ledger.
    pub(crate) fn open_at(location: &Location, home: &Home, name: Option<&str>) -> Result<Self> {
        Self::over(location.open(&home.cache(), true)?, home, name)
    }

    pub(super) fn over(store: Box<dyn Store>, home: &Home, name: Option<&str>) -> Result<Self> {
        let ledger = Ledger::over(store, home)?.indexed()?;
        let (signer, made_key) = home.ensure_signer()?;
        let (tallies, policies, remembered_at) = (HashMap::new(), HashMap::new(), Instant::now());
        let mut writer =
            Self { ledger, signer, tallies, policies, remembered_at, failure: None, made_key, made_ledger: false };
        if writer.ledger.size() == 0 {
            writer.create(name)?;
        }
        if let Some(problem) = writer.ledger.rollback()? {
            return Err(Error::failed(problem).hint("if this is a deliberate restore, `evl trust --accept` adopts it"));
        }
        if let Some(abandoned) = writer.ledger.memory.abandoned() {
            writer
                .commit(&[Draft::control(Kind::ACCEPT, &control::Accept { abandoned: abandoned.as_str().into() })])?;
            writer.ledger.memory.forget_abandoned();
        }
        if let Err(error) = writer.finish_erasures() {
            tracing::warn!(%error, "an earlier erasure is still unfinished");
        }
        Ok(writer)
    }

    fn create(&mut self, name: Option<&str>) -> Result<()> {
        let key = self.signer.public();
        let owner = control::Admit { key: key.to_string(), name: name.unwrap_or(key.name()).into(), role: Role::Owner };
        let first = [Draft::control(Kind::ADMIT, &owner)];
        self.made_ledger =
            !self.commit_with(|turn| Ok(first[..usize::from(turn.ledger.size() == 0)].into()))?.is_empty();
        let ledger = &mut self.ledger;
        ledger.memory = LastSeen::recall(&ledger.home, &ledger.store.location(), &ledger.checkpoint().origin);
        // Whatever is remembered by now was seen by another maker of this same new ledger, and may be ahead.
        ledger.memory.recalled = None;
        Ok(())
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn signer(&self) -> Result<Signer> {
        Ok(self.signer.known_as(&self.member()?.key))
    }

    pub(crate) fn member(&self) -> Result<&crate::proof::Member> {
        self.member_needing(Role::Recorder)
    }

    /// `role` is the one to ask for, should the key not be admitted.
    fn member_needing(&self, role: Role) -> Result<&crate::proof::Member> {
        let (authority, key) = (self.ledger.authority(), self.signer.public());
        authority.active().find(|member| member.key.is(key)).ok_or_else(|| {
            let standing = if authority.members().any(|member| member.key.is(key)) {
                "was revoked from"
            } else {
                "is not admitted to"
            };
            Error::failed(format!("the key {} {standing} this ledger", key.name()))
                .hint(format!("an owner can run: evl key admit '{key}' --role {}", role.name()))
        })
    }

    /// Refuses early, before any work, what the commit itself would refuse.
    pub(crate) fn require_role_for(&self, kind: Kind) -> Result<()> {
        let member = self.member_needing(kind.role())?;
        match member.role >= kind.role() {
            true => Ok(()),
            false => Err(Error::failed(format!(
                "{} is a {}, and a {kind} record takes the {} role",
                member.name,
                member.role.name(),
                kind.role().name()
            ))
            .hint("ask an owner to do it, or to admit your key with that role")),
        }
    }

    pub(crate) fn commit(&mut self, drafts: &[Draft]) -> Result<Range<u64>> {
        self.commit_with(|_| Ok(drafts.into()))
    }

    /// Commits what `make` returns, which may be nothing. It is asked again whenever another writer was first.
    pub(crate) fn commit_with<'a>(
        &mut self,
        mut make: impl FnMut(Turn) -> Result<Cow<'a, [Draft]>>,
    ) -> Result<Range<u64>> {
        let began = Instant::now();
        for lost in 0_u32.. {
            let attempted = Instant::now();
            let _lock = self.take_turn()?;
            let drafts = make(Turn { ledger: &self.ledger, tallies: &self.tallies })?;
            let first = self.ledger.size();
            if drafts.is_empty() || self.append(&drafts)? == Appended::Durable {
                return Ok(first..self.ledger.size());
            }
            if began.elapsed() > RACE_PATIENCE {
                break;
            }
            // A writer that has lost often waits less than one that has just begun, so none starves.
            std::thread::sleep(
                (attempted.elapsed().min(Duration::from_millis(250)) * 8 / (1 + lost)).mul_f64(rand::random()),
            );
        }
        Err(Error::environment("other writers kept getting there first").hint("try again"))
    }

    /// Takes the lock, reads what others wrote, and drops what a dead writer left.
    pub(super) fn take_turn(&mut self) -> Result<crate::store::Lock> {
        if let Some(failure) = &self.failure {
            return Err(Error::environment(format!("this process appends no more since a write failed: {failure}")));
        }
        let Ledger { store, state, catalog, .. } = &mut self.ledger;
        let lock = store.lock(true, state.tip.size())?;
        state.advance(&**store, true, &mut |commit| note(catalog, &mut self.tallies, commit))?;
        if let Some(index) = state.authority.unknown_critical() {
            return Err(Error::unestablished(format!(
                "record {index} is of a kind that this version must understand, and does not"
            ))
            .hint("upgrade evl"));
        }
        // Only the making of a ledger can be cut short between its first commit and its head.
        if !state.has_head && state.tip.size() > 1 && store.can_tear() {
            return Err(Error::unestablished("the ledger's head is missing, so lost records could go unnoticed")
                .hint("restore it from a copy, or adopt the ledger as it is with `evl trust --accept`"));
        }
        if store.can_tear() {
            store.drop_from(state.tip.size())?;
        }
        if let Some(only) = state.tip.checkpoint.as_ref().filter(|_| !state.has_head) {
            store.set_head(only.as_str().as_bytes(), true)?;
            state.has_head = true;
        }
        Ok(lock)
    }

    fn append(&mut self, drafts: &[Draft]) -> Result<Appended> {
        let role = drafts.iter().map(|draft| draft.kind.role()).max().unwrap_or(Role::Recorder);
        let (author, signer) = if self.ledger.size() == 0 {
            (0, self.signer.clone())
        } else {
            (self.member_needing(role)?.admitted, self.signer()?)
        };
        let (first, time) = (self.ledger.size(), jiff::Timestamp::now().as_millisecond().max(0) as u64);
        let (mut authority, control_tags) = (self.ledger.authority().latest(), Arc::<str>::from("control"));
        let entry = |(index, draft): (u64, &Draft)| {
            let tags = draft.tags.as_ref().unwrap_or(&control_tags).clone();
            let Draft { kind, run, subject, redacted, policy, commitment, seal, .. } = *draft;
            let length = draft.stored.len() as u32;
            let entry = Entry {
                index,
                previous: [0; 32],
                time,
                kind,
                critical: false,
                redacted,
                run,
                subject,
                author,
                policy,
                tags,
                authority,
                length,
                commitment,
                seal,
            };
            authority = if entry.is_authority() { index } else { authority };
            entry
        };
        let (commit, front) =
            Commit::sign(&self.ledger.state.tip, (first..).zip(drafts).map(entry).collect(), &signer)?;
        let changed = self
            .ledger
            .state
            .authorise(&commit, &|entry, _| Ok(drafts[(entry.index - first) as usize].stored.clone()))?;
        let frame: Vec<_> = [&front[..]].into_iter().chain(drafts.iter().map(|draft| &draft.stored[..])).collect();
        self.store(&commit, &frame, changed).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn store(&mut self, commit: &Commit, frame: &[&[u8]], changed: Option<Authority>) -> Result<Appended> {
        let first = commit.header.first;
        let appended = self.ledger.store.append(first, frame)?;
        if appended == Appended::Durable {
            self.ledger.state.absorb(commit, changed);
            note(&mut self.ledger.catalog, &mut self.tallies, commit);
            self.ledger.store.set_head(commit.checkpoint.as_str().as_bytes(), false)?;
            self.ledger.state.has_head = true;
            if first > 0 && self.remembered_at.elapsed() > REMEMBER_EVERY {
                self.ledger.memory.keep(&commit.checkpoint);
                self.remembered_at = Instant::now();
            }
        }
        Ok(appended)
    }

    /// Appends one record about `runs`: in the name of the last, and under the stricter of their policies.
    pub(crate) fn append_annotation(
        &mut self,
        kind: Kind,
        runs: &[RunId],
        subject: Option<u64>,
        content: &impl serde::Serialize,
    ) -> Result<u64> {
        self.require_role_for(kind)?;
        let draft = self.policy_for(kind, runs)?.json(kind, content)?.about(runs.last().copied(), subject);
        Ok(self.commit(&[draft])?.start)
    }

    /// The policy of `runs`, preferring one that encrypts `kind`; the default one if the ledger has none of them.
    pub(super) fn policy_for(&mut self, kind: Kind, runs: &[RunId]) -> Result<Arc<ActivePolicy>> {
        let mut policies = Vec::new();
        for run in runs.iter().filter_map(|run| self.ledger.run(*run).transpose()) {
            let index = run?.policy_index()?;
            policies.push((self.ledger.policy(index)?.rule(kind).encrypt, index));
        }
        match policies.into_iter().max_by_key(|(encrypts, _)| *encrypts) {
            Some((true, index)) => self.policy_at(index),
            Some((false, index)) => self.policy_to_read(index),
            None => self.adopt_policy(&super::PolicyChoice::default().resolve(&self.ledger.home)?),
        }
    }

    /// Starts following a run, so that it can be added to and closed.
    pub(super) fn follow(&mut self, run: RunId) -> Result<()> {
        let mut tally = RunTally::default();
        self.ledger.commits(Some(Key::Run(run)), &mut |commits| {
            let records = commits.iter().flat_map(|commit| commit.entries.iter().zip(&commit.leaves));
            records.filter(|(entry, _)| entry.run == Some(run)).for_each(|(entry, leaf)| tally.add(entry, leaf));
            Ok(())
        })?;
        self.tallies.insert(run, tally);
        Ok(())
    }

    /// Puts a policy in the ledger, unless the same one is there.
    pub(crate) fn adopt_policy(&mut self, policy: &Policy) -> Result<Arc<ActivePolicy>> {
        let ledger_owner = || {
            self.ledger.authority().active().find(|member| member.role == Role::Owner).map(|owner| owner.name.clone())
        };
        let owner = Some(&policy.owner)
            .filter(|owner| *owner != Policy::LEDGER_OWNER)
            .cloned()
            .or_else(ledger_owner)
            .unwrap_or_default();
        let content = control::Policy { text: policy.text.clone(), owner, recipients: policy.recipients.clone() };
        let subject = Digest::of(control::encode(&content)).number();
        let known = self.ledger.records(Key::Subject(Kind::POLICY, subject), &|_| true)?;
        let index =
            match known.iter().find(|record| record.control::<control::Policy>().is_ok_and(|known| known == content)) {
                Some(record) => record.entry.index,
                None => self.commit(&[Draft::control(Kind::POLICY, &content).about(None, Some(subject))])?.start,
            };
        self.policy_at(index)
    }

    /// The policy of a record, with no data key: under it nothing can be encrypted.
    pub(super) fn policy_to_read(&self, index: u64) -> Result<Arc<ActivePolicy>> {
        ActivePolicy::new(index, &self.ledger.policy(index)?, None).map(Arc::new)
    }

    /// The policy of a record, ready to write under. If it encrypts, this process's data key is appended first.
    pub(crate) fn policy_at(&mut self, index: u64) -> Result<Arc<ActivePolicy>> {
        if let Some(active) = self.policies.get(&index) {
            return Ok(active.clone());
        }
        let policy = self.ledger.policy(index)?;
        let key = policy.encrypts().then(|| Arc::new(DataKey::generate()));
        if let Some(key) = &key {
            self.commit(
                &policy.recipients.iter().map(|recipient| wrapping(key, recipient)).collect::<Result<Vec<_>>>()?,
            )?;
            self.ledger.data_keys.lock().unwrap_or_else(PoisonError::into_inner).insert(key.id, Some(key.clone()));
        }
        let active = Arc::new(ActivePolicy::new(index, &policy, key.filter(|_| !policy.recipients.is_empty()))?);
        self.policies.insert(index, active.clone());
        Ok(active)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // A writer that was refused must not overwrite the memory that refused it.
        if self.ledger.size() > 0 && matches!(self.ledger.rollback(), Ok(None)) {
            self.ledger.memory.keep(self.ledger.checkpoint());
            let index = catalog::index(&self.ledger);
            self.ledger.catalog.save(index, &self.ledger.state);
        }
    }
}

impl Ledger {
    /// The policy in a record, with its owner and recipients as they were when it was adopted.
    pub(crate) fn policy(&self, index: u64) -> Result<Policy> {
        let record = Some(self.record(index)?).filter(|record| record.entry.kind == Kind::POLICY);
        let control::Policy { text, owner, recipients } =
            record.ok_or_else(|| state::missing(&*self.store, index))?.control()?;
        let mut policy = Policy::parse(&text)?;
        (policy.owner, policy.recipients) = (owner, recipients);
        Ok(policy)
    }
}

pub fn wrapping(key: &DataKey, recipient: &str) -> Result<Draft> {
    let content = control::DataKey { wrapped: key.wrap(recipient)?, recipient: recipient.into() };
    Ok(Draft::control(Kind::DATA_KEY, &content).about(None, Some(key.id)))
}

fn note(catalog: &mut catalog::Catalog, tallies: &mut HashMap<RunId, RunTally>, commit: &Commit) {
    catalog.add(commit);
    let mut leaves = &commit.leaves[..];
    for entries in commit.entries.chunk_by(|a, b| a.run == b.run) {
        let own = leaves.split_off(..entries.len()).unwrap_or_default();
        if let Some(tally) = entries[0].run.and_then(|run| tallies.get_mut(&run)) {
            entries.iter().zip(own).for_each(|(entry, leaf)| tally.add(entry, leaf));
        }
    }
}
