//! `prove` and `checkpoint`: small signed things to hand to someone who has no ledger.

use super::{Session, Workspace};
use crate::error::{Error, Result};
use crate::evidence::{Digest, KeepText, Run};
use crate::ledger::Key;
use crate::proof::{Kind, Receipt};
use crate::store::{OutputFile, Readers};
use schemars::JsonSchema;
use serde::Serialize;
use std::path::Path;

/// The record to prove.
#[derive(Debug, Clone)]
pub enum ProofOf {
    /// The record with this index.
    Record(u64),
    /// A case's response or, if none was kept, its first record.
    Case {
        /// The case's run.
        run: String,
        /// Needed only where several tasks have the id.
        task: Option<String>,
        /// The case's id.
        case: String,
    },
}

/// One record's offline proof.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Proof {
    /// The record's index.
    pub index: u64,
    /// The public key that checks the proof.
    pub author: String,
    /// In the form of c2sp.org/tlog-proof.
    pub proof: String,
}

/// The ledger's latest signed checkpoint.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Latest {
    /// The ledger's name.
    pub origin: String,
    /// How many records it has.
    pub size: u64,
    /// The root of their tree.
    pub root: Digest,
    /// In the form of c2sp.org/tlog-checkpoint.
    pub checkpoint: String,
}

impl Workspace {
    /// Proves that a record is in a commit that its author signed. With `body`, also writes the record's body to that
    /// file, decrypted, so that a verifier can see what is proved.
    pub fn prove(&self, record: &ProofOf, body: Option<&Path>) -> Result<Proof> {
        let session = self.session();
        let index = match record {
            ProofOf::Record(index) => *index,
            ProofOf::Case { run, task, case } => record_of_case(&session, run, task.as_deref(), case)?,
        };
        let ledger = session.ledger()?;
        let receipt = Receipt::new(&ledger.commit_holding(index)?, index)?;
        if let Some(path) = body {
            let absent = |why: crate::evidence::Absence| format!("the body of record {index} is {}", why.name());
            let record = ledger.record(index)?;
            record.body.as_ref().map_err(|why| Error::unestablished(absent(*why)))?;
            OutputFile::write(path, Readers::Owner, record.body_with_bases()?)?;
        }
        let author = ledger.authority().member(receipt.entry.author)?.key.to_string();
        Ok(Proof { index, author, proof: receipt.to_string() })
    }

    /// The latest checkpoint. Kept elsewhere, it lets [`Self::verify`] show that nothing was cut off since.
    pub fn checkpoint(&self) -> Result<Latest> {
        let session = self.session();
        let latest = session.ledger()?.checkpoint();
        Ok(Latest {
            origin: latest.origin.clone(),
            size: latest.size,
            root: Digest(latest.root),
            checkpoint: latest.as_str().into(),
        })
    }
}

fn record_of_case(session: &Session, run: &str, task: Option<&str>, id: &str) -> Result<u64> {
    let stored = session.resolve_stored(run)?;
    let run = Run::read(&stored, KeepText::Nothing)?;
    let (task, case) = run.find_case(task, id)?;
    let unnumbered = || Error::unestablished("the case's records can no longer be told apart");
    let number = stored.numbering()?.ok_or_else(unnumbered)?.case(task, &case.id);
    let entries = stored.ledger.entries(Key::Run(stored.id), &|entry| entry.subject == Some(number))?;
    let entry = entries.iter().find(|entry| entry.kind == Kind::RESPONSE).or(entries.first());
    Ok(entry.ok_or_else(unnumbered)?.index)
}
