//! This machine's own files: its keys and the keys that it trusts. None of them is ever in a ledger.

use crate::error::{At, Error, Result};
use crate::privacy::{Identities, generate_identity};
use crate::proof::{PublicKey, Signer};
use crate::store::write_private;
use crate::verify::{Trust, parse_keys};
use std::path::{Path, PathBuf};

/// Where keys, trusted keys and remembered checkpoints are kept.
#[derive(Clone)]
pub struct Home {
    folder: PathBuf,
    /// From `EVL_SIGNING_KEY` and `EVL_AGE_IDENTITY`: a key, or the path of one.
    given_signer: Option<String>,
    given_identity: Option<String>,
}

impl Home {
    /// The folder that `EVL_HOME` names, or else `evl` in the platform's configuration folder.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let folder = variable("EVL_HOME").map(PathBuf::from).or_else(|| Some(dirs::config_dir()?.join("evl")));
        let folder = folder.ok_or_else(|| Error::input("there is no folder for keys").hint("set EVL_HOME"))?;
        Ok(Self { folder, given_signer: variable("EVL_SIGNING_KEY"), given_identity: variable("EVL_AGE_IDENTITY") })
    }

    /// A folder of the caller's choosing. The environment is not consulted.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), given_signer: None, given_identity: None }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.path("cache")
    }

    pub(crate) fn signer(&self) -> Result<Option<Signer>> {
        self.secret(self.given_signer.as_deref(), "EVL_SIGNING_KEY", "signing.key", Signer::parse)
    }

    pub(crate) fn has_given_signer(&self) -> bool {
        self.given_signer.is_some()
    }

    pub(crate) fn identities(&self) -> Result<Identities> {
        Ok(self
            .secret(self.given_identity.as_deref(), "EVL_AGE_IDENTITY", "age.key", Identities::parse)?
            .unwrap_or_default())
    }

    fn secret<T>(
        &self,
        given: Option<&str>,
        variable: &str,
        file: &str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        match given {
            // The value may be the key itself, so a message names the variable instead.
            Some(given) if Path::new(given).is_file() => {
                parse(&std::fs::read_to_string(given).at(variable)?).at(variable).map(Some)
            }
            Some(given) => parse(given).at(variable).map(Some),
            None => read(&self.path(file))?.map(|text| parse(&text).at(self.path(file).display())).transpose(),
        }
    }

    /// Never replaces a key, since a ledger may know no other.
    pub(crate) fn save_signer(&self, signer: &Signer) -> Result<()> {
        self.save_secret("signing.key", &format!("{}\n", signer.to_secret_text()))
    }

    pub(crate) fn generate_identity(&self, post_quantum: bool) -> Result<()> {
        self.save_secret("age.key", &generate_identity(post_quantum))
    }

    fn save_secret(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name);
        if path.exists() {
            return Err(Error::input(format!("{} already exists, and is never replaced", path.display()))
                .hint("`evl key show` prints it; `evl key rotate` changes a signing key"));
        }
        write_private(&path, text.as_bytes(), true)
    }

    /// The signing key, and whether it had to be made.
    pub(crate) fn ensure_signer(&self) -> Result<(Signer, bool)> {
        if let Some(signer) = self.signer()? {
            return Ok((signer, false));
        }
        let signer = Signer::from_seed(None, &rand::random())?;
        match self.save_signer(&signer) {
            Ok(()) => Ok((signer, true)),
            // Another process may have been first.
            Err(error) => self.signer()?.map(|signer| (signer, false)).ok_or(error),
        }
    }

    pub(crate) fn trusted(&self) -> Result<Vec<PublicKey>> {
        let path = self.path("trusted");
        read(&path)?.map_or(Ok(Vec::new()), |text| parse_keys(&text).at(path.display()))
    }

    /// The key that this machine holds, and those that it has trusted.
    pub(crate) fn trust(&self) -> Result<Trust> {
        let mut keys = self.trusted()?;
        if let Some(signer) = self.signer()? {
            keys.push(signer.public().clone());
        }
        Ok(Trust::from(keys))
    }

    pub(crate) fn set_trusted(&self, keys: &[PublicKey]) -> Result<()> {
        write_private(
            &self.path("trusted"),
            keys.iter().map(|key| format!("{key}\n")).collect::<String>().as_bytes(),
            false,
        )
    }

    pub(crate) fn add_trusted(&self, more: &[PublicKey]) -> Result<()> {
        let mut keys = self.trusted()?;
        for key in more {
            if !keys.contains(key) {
                keys.push(key.clone());
            }
        }
        self.set_trusted(&keys)
    }

    /// The key that marks index pages as this machine's own work. None where it cannot be kept.
    pub(super) fn index_key(&self) -> Option<[u8; 32]> {
        let path = self.path("index.key");
        if !path.exists() {
            write_private(&path, &rand::random::<[u8; 32]>(), false).ok()?;
        }
        std::fs::read(path).ok()?.try_into().ok()
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    path.exists().then(|| std::fs::read_to_string(path).at(path.display())).transpose()
}
