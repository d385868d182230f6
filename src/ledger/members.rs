//! Who may write and who may read: admitting, rotating and revoking keys, holds, and sharing data keys.

use super::policies::wrapping;
use super::{Draft, Key, Ledger, Writer};
use crate::error::{At, Error, Result};
use crate::proof::{Kind, Member, PublicKey, RECORDS_MAX, Role, RunId, Signer, control};
use crate::words::{quoted, some_of};
use std::collections::BTreeSet;

impl Ledger {
    /// The legal holds in force. None stands for the whole ledger.
    pub(crate) fn holds(&self) -> BTreeSet<Option<RunId>> {
        self.authority().holds().clone()
    }

    /// What a hold is on, in words.
    pub(crate) fn name_of_held(&self, held: Option<RunId>) -> Result<String> {
        let Some(id) = held else { return Ok("the whole ledger".into()) };
        Ok(self.run(id)?.map_or(id.short(), |run| run.opening.name))
    }

    /// The commands that lift `holds`, as a hint.
    pub(super) fn how_to_lift(&self, holds: impl IntoIterator<Item = Option<RunId>>) -> Result<String> {
        let command = |held: Option<RunId>| {
            let run = if held.is_some() { quoted(&self.name_of_held(held)?) + " " } else { String::new() };
            Ok(format!("`evl hold {run}--lift --reason TEXT`"))
        };
        let commands = holds.into_iter().map(command).collect::<Result<Vec<_>>>()?;
        Ok(match commands.len() {
            0 => "nothing in this ledger is held".into(),
            1 => format!("an owner lifts the hold in force with {}", commands[0]),
            _ => format!("an owner lifts the holds in force with {}", some_of(commands)),
        })
    }
}

impl Writer {
    pub(crate) fn admit(&mut self, key: &PublicKey, name: Option<&str>, role: Role) -> Result<u64> {
        self.require_role_for(Kind::ADMIT)?;
        let name = name.unwrap_or(key.name());
        super::runs::require_name(name)?;
        if self.ledger.authority().active().any(|member| member.name == name && !member.key.is(key)) {
            return Err(Error::input(format!("another key is admitted as {name}"))
                .hint("choose another --name, or use `evl key rotate`"));
        }
        Ok(self.commit(&[admission(key, name, role)])?.start)
    }

    /// The admitted key with this name, or this public key.
    pub(crate) fn find_member(&self, wanted: &str) -> Result<Member> {
        let key = wanted.parse::<PublicKey>().ok();
        let is_meant = |member: &&Member| {
            member.name == wanted || member.key.name() == wanted || key.as_ref().is_some_and(|key| key.is(&member.key))
        };
        match self.ledger.authority().active().filter(is_meant).collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            _ => Err(Error::input(format!("`{wanted}` does not name exactly one admitted key"))
                .hint("`evl key list` shows them")),
        }
    }

    pub(crate) fn revoke(&mut self, member: &Member, reason: Option<&str>) -> Result<u64> {
        self.require_role_for(Kind::REVOKE)?;
        let mut drafts = Vec::new();
        if let Some(reason) = reason {
            drafts.push(self.reason(reason, &[])?);
        }
        drafts.push(revocation(member));
        Ok(self.commit(&drafts)?.end - 1)
    }

    /// Admits `new` in the place of `member`, in one commit.
    pub(crate) fn rotate(&mut self, member: &Member, new: &PublicKey) -> Result<u64> {
        self.require_role_for(Kind::ADMIT)?;
        Ok(self.commit(&[admission(new, &member.name, member.role), revocation(member)])?.start)
    }

    /// Replaces this machine's own key. The old one stays on disk and trusted, since other ledgers may know only it.
    pub(crate) fn rotate_own(&mut self) -> Result<PublicKey> {
        self.require_role_for(Kind::ADMIT)?;
        let member = self.member()?.clone();
        let home = self.ledger.home.clone();
        if home.has_given_signer() {
            return Err(Error::input("the key comes from EVL_SIGNING_KEY, so evl cannot replace it")
                .hint("make a new key, then: evl key rotate NAME --to KEY"));
        }
        let new = Signer::from_seed(None, &rand::random())?;
        let file = |signer: &Signer| home.path(&format!("signing-{}.key", hex::encode(&signer.public().bytes()[..6])));
        // Both keys are safe on disk before the ledger knows either change.
        for signer in [&self.signer, &new].into_iter().filter(|signer| !file(signer).exists()) {
            crate::store::write_private(&file(signer), format!("{}\n", signer.to_secret_text()).as_bytes(), true)?;
        }
        home.add_trusted(&[self.signer.public().clone()])?;
        self.rotate(&member, new.public())?;
        std::fs::rename(file(&new), home.path("signing.key")).at(file(&new).display())?;
        self.signer = new;
        Ok(self.signer.public().clone())
    }

    pub(crate) fn hold(&mut self, run: Option<RunId>, held: bool, reason: &str) -> Result<u64> {
        self.require_role_for(Kind::HOLD)?;
        let holds = self.ledger.holds();
        if !held && !holds.contains(&run) {
            return Err(Error::input(format!(
                "there is no hold on {} itself, so none was lifted",
                self.ledger.name_of_held(run)?
            ))
            .hint(self.ledger.how_to_lift(holds)?));
        }
        let reason = self.reason(reason, run.as_slice())?;
        Ok(self.commit(&[Draft::control(Kind::HOLD, &control::Hold { held }).about(run, None), reason])?.start)
    }

    /// Wraps for `recipient` the data keys of one run, or of all. Returns how many it wrapped, and how many are locked.
    pub(crate) fn share(&mut self, recipient: &str, run: Option<RunId>) -> Result<(usize, usize)> {
        crate::privacy::require_recipient(recipient)?;
        let mut ids = BTreeSet::new();
        if let Some(run) = run {
            let sealed = self.ledger.entries(Key::Run(run), &|entry| entry.seal.is_some())?;
            ids.extend(sealed.iter().filter_map(|entry| Some(entry.seal?.key)));
        } else {
            let wrappings = self.ledger.entries(Key::Kind(Kind::DATA_KEY), &|_| true)?;
            ids.extend(wrappings.iter().filter_map(|entry| entry.subject));
        }
        let mut keys = Vec::new();
        for id in &ids {
            keys.extend(self.ledger.data_key(*id)?);
        }
        let drafts = keys.iter().map(|key| wrapping(key, recipient)).collect::<Result<Vec<_>>>()?;
        for drafts in drafts.chunks(RECORDS_MAX) {
            self.commit(drafts)?;
        }
        Ok((keys.len(), ids.len() - keys.len()))
    }
}

fn admission(key: &PublicKey, name: &str, role: Role) -> Draft {
    Draft::control(Kind::ADMIT, &control::Admit { key: key.to_string(), name: name.into(), role })
}

fn revocation(member: &Member) -> Draft {
    Draft::control(Kind::REVOKE, &control::Revoke { admitted: member.admitted })
}
