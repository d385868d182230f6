use super::Exit;
use super::context::{Context, write_file};
use crate::error::{Error, Result};
use crate::evidence::Run;
use crate::ledger::Key;
use crate::proof::{Kind, Receipt};
use schemars::JsonSchema;
use serde::Serialize;
use std::path::PathBuf;

/// Print one record's offline proof
///
/// The author's public key alone checks it, with `evl verify`.
#[derive(clap::Args)]
pub struct Arguments {
    /// A record's index or, with --case, a run
    #[arg(value_name = "INDEX|RUN")]
    target: String,
    /// Prove this case's response
    #[arg(long, value_name = "ID")]
    case: Option<String>,
    #[arg(long, requires = "case")]
    task: Option<String>,
    /// Also write the record's body, decrypted, so that a verifier can see what is proved
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Proof {
    index: u64,
    author: String,
    /// In the form of c2sp.org/tlog-proof.
    proof: String,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let index = match &self.case {
            Some(case) => self.record_of(context, case)?,
            None => self.target.parse().map_err(|_| {
                Error::input(format!("`{}` is not a record's index", self.target)).hint("for a run, add --case ID")
            })?,
        };
        let ledger = context.session().ledger()?;
        let receipt = Receipt::new(&ledger.commit_holding(index)?, index)?;
        if let Some(path) = &self.body {
            write_file(
                path,
                ledger
                    .record(index)?
                    .body
                    .map_err(|why| Error::unestablished(format!("the body of record {index} is {}", why.name())))?,
            )?;
        }
        let proof = Proof {
            index,
            author: ledger.authority().member(receipt.entry.author)?.key.to_string(),
            proof: receipt.to_string(),
        };
        context.print(&proof, |screen, proof| proof.proof.lines().for_each(|line| screen.verbatim(line)))
    }

    fn record_of(&self, context: &Context, id: &str) -> Result<u64> {
        let stored = context.session().resolve_stored(&self.target)?;
        let run = Run::read(&stored, crate::evidence::KeepText::Nothing)?;
        let (task, case) = run.find_case(self.task.as_deref(), id)?;
        let number = stored.numbering()?.map(|numbering| numbering.case(task, &case.id));
        let entries =
            stored.ledger.entries(Key::Run(stored.id), &|entry| entry.subject.is_some() && entry.subject == number)?;
        let entry = entries.iter().find(|entry| entry.kind == Kind::RESPONSE).or(entries.first());
        entry
            .map(|entry| entry.index)
            .ok_or_else(|| Error::unestablished("the case's records can no longer be told apart"))
    }
}

/// Print the latest signed checkpoint
///
/// Keep it elsewhere: `evl verify --since` then shows that nothing was cut off.
#[derive(clap::Args)]
pub struct Checkpoint {}

#[derive(Serialize, JsonSchema)]
pub struct Latest {
    origin: String,
    size: u64,
    root: crate::evidence::Digest,
    /// In the form of c2sp.org/tlog-checkpoint.
    checkpoint: String,
}

impl Checkpoint {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let latest = context.session().ledger()?.checkpoint();
        let latest = Latest {
            origin: latest.origin.clone(),
            size: latest.size,
            root: crate::evidence::Digest(latest.root),
            checkpoint: latest.as_str().into(),
        };
        context.print(&latest, |screen, latest| latest.checkpoint.lines().for_each(|line| screen.verbatim(line)))
    }
}
