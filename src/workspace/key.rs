//! `key`: this machine's own keys, and the keys that may write to a ledger or read it.

use super::{Notice, Session, Workspace};
use crate::error::{At, Error, Result};
use crate::import::read_text;
use crate::ledger::Writer;
use crate::proof::Role;
use crate::proof::{PublicKey, Signer};
use crate::store::write_private;
use schemars::JsonSchema;
use serde::Serialize;
use std::path::{Path, PathBuf};

/// Which of this machine's public keys to give, and how it is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KeyForm {
    /// The signing key, as an owner admits it and a verifier trusts it.
    #[default]
    Signing,
    /// The signing key as PEM, for tools such as cosign.
    Pem,
    /// The age recipient, to which others encrypt.
    Age,
}

/// How to make a signing key.
#[derive(Debug, Clone, Default)]
pub struct GenerateKeyOptions {
    /// The name that the key's signatures carry.
    pub name: Option<String>,
    /// Write the key here, and leave this machine's own alone.
    pub output: Option<PathBuf>,
}

/// How to make a key for decryption.
#[derive(Debug, Clone, Default)]
pub struct GenerateAgeKeyOptions {
    /// Outside `evl`, such a key needs age 1.3 or later.
    pub post_quantum: bool,
}

/// The public half of a key.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct ShownKey {
    /// As it is handed to others.
    pub key: String,
}

/// The keys that a ledger has admitted, in that order.
#[derive(Debug, Serialize, JsonSchema)]
pub struct KeyList {
    /// Revoked ones included.
    pub keys: Vec<AdmittedKey>,
}

/// A key that may write to a ledger, or once could.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct AdmittedKey {
    /// Who holds it.
    pub name: String,
    /// What it may sign.
    pub role: Role,
    /// The public key.
    pub key: String,
    /// The index of the record that admitted it.
    pub admitted: u64,
    /// The index of the record that revoked it.
    pub revoked: Option<u64>,
}

/// A key that was admitted, revoked or replaced.
#[derive(Debug, Clone)]
pub struct KeyChange {
    /// The index of the record that says so.
    pub record: u64,
    /// Who holds the key.
    pub name: String,
}

/// The data keys that were handed to a recipient.
#[derive(Debug, Clone, Copy)]
pub struct SharedKeys {
    /// The index of the last record that does so.
    pub record: u64,
    /// How many the recipient can use.
    pub shared: usize,
    /// How many were left out, as this machine cannot decrypt them.
    pub locked: usize,
}

impl Workspace {
    /// This machine's public key. A signing key is made if there is none; an age key never is.
    pub fn show_key(&self, form: KeyForm) -> Result<ShownKey> {
        let key = match form {
            KeyForm::Signing => self.own_signer()?.public().to_string(),
            KeyForm::Pem => self.own_signer()?.public().to_pem(),
            KeyForm::Age => {
                let recipient = self.home.identities()?.recipients.pop();
                let lacking = || Error::input("there is no age key").hint("make one with `evl key generate --age`");
                recipient.ok_or_else(lacking)?
            }
        };
        Ok(ShownKey { key })
    }

    /// Makes a signing key. It never replaces one.
    pub fn generate_key(&self, options: &GenerateKeyOptions) -> Result<ShownKey> {
        let signer = Signer::from_seed(options.name.as_deref(), &rand::random())?;
        match &options.output {
            Some(path) => write_signer(&signer, &std::path::absolute(path)?)?,
            None => self.home.save_signer(&signer)?,
        }
        Ok(ShownKey { key: signer.public().to_string() })
    }

    /// Makes a key for decryption, `age.key` in the home. Without it, what is encrypted to it is lost.
    pub fn generate_age_key(&self, options: &GenerateAgeKeyOptions) -> Result<ShownKey> {
        self.home.generate_identity(options.post_quantum)?;
        self.show_key(KeyForm::Age)
    }

    /// Makes an OpenSSH Ed25519 private key this machine's signing key. It never replaces one.
    pub fn import_key(&self, file: &Path) -> Result<ShownKey> {
        let signer = Signer::parse(&read_text(file)?).at(file.display())?;
        self.home.save_signer(&signer)?;
        Ok(ShownKey { key: signer.public().to_string() })
    }

    /// Lists the keys that the ledger has admitted.
    pub fn list_keys(&self) -> Result<KeyList> {
        let session = self.session();
        let mut keys = Vec::new();
        for member in session.ledger()?.authority().members() {
            keys.push(AdmittedKey {
                name: member.name.clone(),
                role: member.role,
                key: member.key.to_string(),
                admitted: member.admitted,
                revoked: member.revoked,
            });
        }
        Ok(KeyList { keys })
    }

    /// Lets a public key write to the ledger, under `name` or else under the key's own.
    pub fn admit_key(&self, key: &str, role: Role, name: Option<&str>) -> Result<KeyChange> {
        let session = self.session();
        let key: PublicKey = key.parse()?;
        let record = writer_after_doubts(&session)?.admit(&key, name, role)?;
        Ok(KeyChange { record, name: name.unwrap_or(key.name()).into() })
    }

    /// Stops the key with this name or public key from writing. Its earlier records stay valid.
    pub fn revoke_key(&self, member: &str, reason: Option<&str>) -> Result<KeyChange> {
        let session = self.session();
        let mut writer = writer_after_doubts(&session)?;
        let member = writer.find_member(member)?;
        Ok(KeyChange { record: writer.revoke(&member, reason)?, name: member.name })
    }

    /// Replaces the key with this name or public key by the public key `to`, keeping its name and role.
    pub fn rotate_key(&self, member: &str, to: &str) -> Result<KeyChange> {
        let session = self.session();
        let mut writer = writer_after_doubts(&session)?;
        let member = writer.find_member(member)?;
        Ok(KeyChange { record: writer.rotate(&member, &to.parse()?)?, name: member.name })
    }

    /// Replaces this machine's signing key with a new one. The old one stays in the home, for other ledgers.
    pub fn rotate_own_key(&self) -> Result<ShownKey> {
        let session = self.session();
        let key = writer_after_doubts(&session)?.rotate_own()?;
        Ok(ShownKey { key: key.to_string() })
    }

    /// Lets an age or SSH public key decrypt what this machine can, of one run or of all. It cannot be taken back.
    pub fn share_keys(&self, recipient: &str, run: Option<&str>) -> Result<SharedKeys> {
        let session = self.session();
        let run = match run {
            Some(run) => Some(session.resolve_stored(run)?.id),
            None => None,
        };
        let mut writer = writer_after_doubts(&session)?;
        match writer.share(recipient, run)? {
            (0, 0) => Err(Error::input("nothing there is encrypted")),
            (0, _) => {
                Err(Error::failed("you cannot decrypt any of it yourself").hint("ask someone who can to share it"))
            }
            (shared, locked) => Ok(SharedKeys { record: writer.ledger().size() - 1, shared, locked }),
        }
    }

    fn own_signer(&self) -> Result<Signer> {
        let (signer, is_new) = self.home.ensure_signer()?;
        if is_new {
            self.notify(Notice::Made { ledger: None, key_folder: Some(self.home.path("")) });
        }
        Ok(signer)
    }
}

/// The ledger's writer, once the user has been told if the ledger is in doubt.
pub(super) fn writer_after_doubts(session: &Session) -> Result<Writer> {
    session.ledger()?;
    session.writer()
}

fn write_signer(signer: &Signer, path: &Path) -> Result<()> {
    if path.exists() {
        return Err(Error::input(format!("{} exists, and a key is never replaced", path.display())));
    }
    write_private(path, format!("{}\n", signer.to_secret_text()).as_bytes(), true)
}
