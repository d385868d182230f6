use super::Exit;
use super::context::Context;
use super::screen::Screen;
use crate::error::{Error, Result};
use crate::workspace::ProofOf;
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

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let record = match (self.case, self.target.parse()) {
            (Some(case), _) => ProofOf::Case { run: self.target, task: self.task, case },
            (None, Ok(index)) => ProofOf::Record(index),
            (None, Err(_)) => {
                let problem = Error::input(format!("`{}` is not a record's index", self.target));
                return Err(problem.hint("for a run, add --case ID"));
            }
        };
        let proof = context.workspace.prove(&record, self.body.as_deref())?;
        context.print(&proof, |screen, proof| draw_note(screen, &proof.proof))
    }
}

/// A signed note must reach the reader unwrapped.
fn draw_note(screen: &mut Screen, note: &str) {
    for line in note.lines() {
        screen.verbatim(line);
    }
}

/// Print the latest signed checkpoint
///
/// Keep it elsewhere: `evl verify --since` then shows that nothing was cut off.
#[derive(clap::Args)]
pub struct Checkpoint {}

impl Checkpoint {
    pub fn run(self, context: &Context) -> Result<Exit> {
        context.print(&context.workspace.checkpoint()?, |screen, latest| draw_note(screen, &latest.checkpoint))
    }
}
