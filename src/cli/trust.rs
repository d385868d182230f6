use super::Exit;
use super::context::{Context, key_text};
use super::screen::Screen;
use crate::error::Result;
use crate::workspace::{TrustChange, Trusted};

/// Trust a public key, list those trusted, or adopt a restored ledger
#[derive(clap::Args)]
pub struct Arguments {
    /// A key that you got from its holder
    #[arg(value_name = "KEY|FILE")]
    key: Option<String>,
    /// Stop trusting it
    #[arg(long, requires = "key")]
    remove: bool,
    /// Adopt the ledger although it has shrunk, forked or lost its head
    #[arg(long, conflicts_with = "key")]
    accept: bool,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let change = match &self.key {
            Some(key) if self.remove => TrustChange::Remove(key_text(key)?),
            Some(key) => TrustChange::Add(key_text(key)?),
            None if self.accept => TrustChange::AcceptLedger,
            None => TrustChange::Nothing,
        };
        let trusted = context.workspace.trust(&change)?;
        context.print(&trusted, if self.accept { draw_adoption } else { draw_keys })
    }
}

fn draw_adoption(screen: &mut Screen, trusted: &Trusted) {
    match trusted.abandoned_size {
        Some(size) => screen.line(format!(
            "Adopted the ledger as it is, giving up a checkpoint of {size} records. The next commit records this."
        )),
        None => screen.line("Adopted the ledger; it contradicts nothing that this machine saw."),
    }
}

fn draw_keys(screen: &mut Screen, trusted: &Trusted) {
    if trusted.trusted.is_empty() {
        screen.line("No key is trusted but your own.");
    }
    for key in &trusted.trusted {
        screen.verbatim(key);
    }
}
