use super::Exit;
use super::context::Context;
use crate::error::Result;
use crate::words::count;
use std::path::PathBuf;

/// Copy a ledger between folders and buckets, checking each commit
///
/// Copies only what is new, carries erasures across, and refuses a fork.
#[derive(clap::Args)]
pub struct Arguments {
    from: PathBuf,
    to: PathBuf,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let mirrored = context.workspace.mirror(&self.from, &self.to)?;
        context.print(&mirrored, |screen, done| {
            let copied =
                [count(done.commits, "commit"), count(done.records, "record"), count(done.erasures, "erasure")]
                    .join(", ");
            screen.line(format!(
                "Copied {copied}. {} now holds {} of {}.",
                self.to.display(),
                count(done.size, "record"),
                done.origin
            ));
        })
    }
}
