//! Signing commits. A commit is acknowledged, and its signature leaves the process, only once it is durable.

use super::catalog::{self, Catalog};
use super::draft::{ActivePolicy, Draft};
use super::{Doubt, Home, Key, LastSeen, Ledger, Log};
use crate::error::{Error, Result};
use crate::evidence::DigestKey;
use crate::proof::{Commit, Entry, Kind, Member, Role, RunId, RunTally, Signer, control};
use crate::store::{Appended, Location, Lock, Store};
use crate::verify::Chain;
use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

const RACE_PATIENCE: Duration = Duration::from_secs(300);
const REMEMBER_EVERY: Duration = Duration::from_secs(1);

/// A ledger, and a key to sign with.
pub struct Writer {
    pub(super) ledger: Ledger,
    pub(super) signer: Signer,
    /// The runs that this writer adds to, kept up to date with other writers' commits too.
    pub(super) tallies: HashMap<RunId, RunTally>,
    /// By the index of the policy's record.
    pub(super) policies: HashMap<u64, Arc<ActivePolicy>>,
    remembered_at: Instant,
    /// The write that failed. What it left on the disk is unknown, so none may follow.
    failure: Option<Error>,
    /// The ledger extended what this machine saw when it was opened. It only grows, so it still does.
    extends_last_seen: bool,
    pub(crate) made_key: bool,
    pub(crate) made_ledger: bool,
}

/// What a commit's maker sees, with the lock held and every earlier commit taken in.
pub struct LockedView<'a> {
    pub ledger: &'a Ledger,
    pub(super) tallies: &'a HashMap<RunId, RunTally>,
}

/// The records of one commit. None at all means that there turned out to be nothing to write.
pub type Drafts<'a> = Cow<'a, [Draft]>;

impl Writer {
    /// Opens the ledger, and makes it and a signing key if need be. `name` is the owner's, for a new ledger.
    pub(crate) fn open_at(location: &Location, home: &Home, name: Option<&str>) -> Result<Self> {
        let store = location.open(&home.cache(), true)?;
        // A new ledger in the remains of an old one would verify, and so hide the loss.
        if location.is_headless_folder()
            && LastSeen::knows_place(home, &store.location())
            && Log::open(location.open(&home.cache(), false)?, home)?.0.size() == 0
        {
            let problem = format!("this machine saw a ledger at {location}, and its head and its records are gone");
            return Err(Error::failed(problem).hint("restore it from a copy, or move the folder away to start anew"));
        }
        Self::over(store, home, name)
    }

    pub(super) fn over(store: Box<dyn Store>, home: &Home, name: Option<&str>) -> Result<Self> {
        let ledger = Ledger::over(store, home)?;
        let (signer, made_key) = home.ensure_signer()?;
        let mut writer = Self {
            ledger,
            signer,
            tallies: HashMap::new(),
            policies: HashMap::new(),
            remembered_at: Instant::now(),
            failure: None,
            extends_last_seen: false,
            made_key,
            made_ledger: false,
        };
        if writer.ledger.size() == 0 {
            writer.create(name)?;
        }
        if let Some(detail) = writer.ledger.last_seen.rollback(&writer.ledger.log)? {
            return Err(Error::from(&Doubt::RolledBack { detail }));
        }
        writer.extends_last_seen = true;
        if let Some(abandoned) = writer.ledger.last_seen.abandoned() {
            writer
                .commit(&[Draft::control(Kind::ACCEPT, &control::Accept { abandoned: abandoned.as_str().into() })])?;
            writer.ledger.last_seen.forget_abandoned();
        }
        if let Err(error) = writer.finish_erasures() {
            tracing::warn!(%error, "an earlier erasure is still unfinished");
        }
        Ok(writer)
    }

    fn create(&mut self, name: Option<&str>) -> Result<()> {
        let key = self.signer.public();
        let name = name.unwrap_or(key.name());
        super::runs::require_name(name)?;
        let owner = control::Admit { key: key.to_string(), name: name.into(), role: Role::Owner };
        let first = Draft::control(Kind::ADMIT, &owner);
        self.made_ledger = self.commit_if(&first, |view| view.ledger.size() == 0)?;
        let ledger = &mut self.ledger;
        ledger.last_seen = LastSeen::recall(&ledger.home, &ledger.log);
        // Whatever is remembered by now was seen by another maker of this same new ledger, and may be ahead.
        ledger.last_seen.recalled = None;
        Ok(())
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn signer(&self) -> Result<Signer> {
        Ok(self.signer.known_as(&self.member()?.key))
    }

    pub(super) fn digest_key(&self) -> DigestKey {
        DigestKey::of(&self.signer, &self.ledger.checkpoint().origin)
    }

    pub(crate) fn member(&self) -> Result<&Member> {
        self.member_needing(Role::Recorder)
    }

    /// `role` is the one to ask for, should the key not be admitted.
    fn member_needing(&self, role: Role) -> Result<&Member> {
        let authority = self.ledger.authority();
        let key = self.signer.public();
        if let Some(member) = authority.active().find(|member| member.key.is(key)) {
            return Ok(member);
        }
        let was_admitted = authority.members().any(|member| member.key.is(key));
        let standing = if was_admitted { "was revoked from" } else { "is not admitted to" };
        Err(Error::failed(format!("the key {} {standing} this ledger", key.name()))
            .hint(format!("an owner can run: evl key admit '{key}' --role {}", role.name())))
    }

    /// Refuses early, before any work, what the commit itself would refuse.
    pub(crate) fn require_role_for(&self, kind: Kind) -> Result<()> {
        match self.member_needing(kind.role())?.lacks_role_for(kind) {
            Some(problem) => {
                Err(Error::failed(problem).hint("ask an owner to do it, or to admit your key with that role"))
            }
            None => Ok(()),
        }
    }

    /// Returns the indexes of the new records.
    pub(crate) fn commit(&mut self, drafts: &[Draft]) -> Result<Range<u64>> {
        self.commit_with(|_| Ok(drafts.into()))
    }

    /// Commits `draft` if `is_due` holds once the lock is taken, and returns whether it did.
    pub(super) fn commit_if(&mut self, draft: &Draft, is_due: impl Fn(&LockedView) -> bool) -> Result<bool> {
        let drafts = std::slice::from_ref(draft);
        let added = self.commit_with(|view| Ok(if is_due(&view) { drafts.into() } else { Drafts::default() }))?;
        Ok(!added.is_empty())
    }

    /// Commits what `make` returns. It is asked again whenever another writer was first.
    pub(crate) fn commit_with<'a>(
        &mut self,
        mut make: impl FnMut(LockedView) -> Result<Drafts<'a>>,
    ) -> Result<Range<u64>> {
        let began = Instant::now();
        let mut races_lost = 0;
        while began.elapsed() < RACE_PATIENCE {
            let attempted = Instant::now();
            let _lock = self.take_turn()?;
            let drafts = make(LockedView { ledger: &self.ledger, tallies: &self.tallies })?;
            let first = self.ledger.size();
            if drafts.is_empty() || self.sign_and_store(&drafts)? == Appended::Durable {
                return Ok(first..self.ledger.size());
            }
            // A writer that has lost often waits less than one that has just begun, so none starves.
            races_lost += 1;
            let longest_wait = attempted.elapsed().min(Duration::from_millis(250)) * 8 / races_lost;
            std::thread::sleep(longest_wait.mul_f64(rand::random()));
        }
        Err(Error::environment("other writers kept getting there first").hint("try again"))
    }

    pub(super) fn take_turn(&mut self) -> Result<Lock> {
        if let Some(failure) = &self.failure {
            return Err(Error::environment(format!("this process appends no more since a write failed: {failure}")));
        }
        let Ledger { log, catalog, .. } = &mut self.ledger;
        log.take_turn(&mut |commit| take_in(catalog, &mut self.tallies, commit))
    }

    fn sign_and_store(&mut self, drafts: &[Draft]) -> Result<Appended> {
        let first = self.ledger.size();
        let role = drafts.iter().map(|draft| draft.kind.role()).max().unwrap_or(Role::Recorder);
        // The first record admits its own author.
        let author = if first == 0 { 0 } else { self.member_needing(role)?.admitted };
        let signer = if first == 0 { self.signer.clone() } else { self.signer()? };
        let (commit, front) = Commit::sign(&self.ledger.log.tip, self.entries_of(drafts, author), &signer)?;

        let mut changed = None;
        if commit.entries.iter().any(Chain::is_changed_by) {
            let body_of = |entry: &Entry| Ok(drafts[(entry.index - first) as usize].stored.clone());
            changed.insert(self.ledger.log.chain.clone()).authorise(&commit.entries, &body_of)?;
        } else {
            self.ledger.log.chain.require_permitted(&commit.entries)?;
        }
        let mut frame = vec![&front[..]];
        frame.extend(drafts.iter().map(|draft| &draft.stored[..]));
        self.store(&commit, &frame, changed).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn entries_of(&self, drafts: &[Draft], author: u64) -> Vec<Entry> {
        let time = jiff::Timestamp::now().as_millisecond().max(0) as u64;
        let control_tags = Arc::<str>::from("control");
        let mut authority = self.ledger.authority().latest();
        let mut entries = Vec::with_capacity(drafts.len());
        for (index, draft) in (self.ledger.size()..).zip(drafts) {
            let entry = Entry {
                index,
                previous: [0; 32],
                time,
                kind: draft.kind,
                critical: false,
                redacted: draft.redacted,
                run: draft.run,
                subject: draft.subject,
                author,
                policy: draft.policy,
                tags: draft.tags.as_ref().unwrap_or(&control_tags).clone(),
                authority,
                length: draft.stored.len() as u32,
                commitment: draft.commitment,
                seal: draft.seal,
            };
            if entry.is_authority() {
                authority = index;
            }
            entries.push(entry);
        }
        entries
    }

    fn store(&mut self, commit: &Commit, frame: &[&[u8]], changed: Option<Chain>) -> Result<Appended> {
        if self.ledger.log.append(commit, frame, changed)? == Appended::LostRace {
            return Ok(Appended::LostRace);
        }
        take_in(&mut self.ledger.catalog, &mut self.tallies, commit);
        self.ledger.log.move_head(false)?;
        if commit.header.first > 0 && self.remembered_at.elapsed() > REMEMBER_EVERY {
            self.ledger.last_seen.keep(&commit.checkpoint);
            self.remembered_at = Instant::now();
        }
        Ok(Appended::Durable)
    }

    /// Starts following a run, so that it can be added to and closed.
    pub(super) fn follow(&mut self, run: RunId) -> Result<()> {
        let mut tally = RunTally::default();
        self.ledger.commits(Some(Key::Run(run)), &mut |commits| {
            for commit in commits {
                tally.add_from(commit, run);
            }
            Ok(())
        })?;
        self.tallies.insert(run, tally);
        Ok(())
    }
}

/// Saves what only makes the next command safer and quicker: the last checkpoint, and the index.
impl Drop for Writer {
    fn drop(&mut self) {
        let Ledger { log, catalog, home, last_seen, .. } = &mut self.ledger;
        if self.extends_last_seen {
            last_seen.keep(log.checkpoint());
            catalog.save(catalog::index(log, home), log);
        }
    }
}

/// Keeps the catalog and the runs' tallies up to date with a commit, whoever made it.
fn take_in(catalog: &mut Catalog, tallies: &mut HashMap<RunId, RunTally>, commit: &Commit) {
    catalog.add(commit);
    let mut leaves = commit.leaves.iter();
    for entries in commit.entries.chunk_by(|a, b| a.run == b.run) {
        let mut tally = entries[0].run.and_then(|run| tallies.get_mut(&run));
        for (entry, leaf) in entries.iter().zip(&mut leaves) {
            if let Some(tally) = &mut tally {
                tally.add(entry, leaf);
            }
        }
    }
}
