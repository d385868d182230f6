use super::Exit;
use super::context::{Context, key_text};
use crate::error::Result;
use crate::ledger::Ledger;
use crate::verify::Trust;
use schemars::JsonSchema;
use serde::Serialize;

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

#[derive(Serialize, JsonSchema)]
pub struct Trusted {
    trusted: Vec<String>,
    /// The checkpoint that `--accept` gave up.
    abandoned: Option<String>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (home, mut given) = (&context.workspace.home, Trust::default());
        self.key.iter().try_for_each(|key| given.add(&key_text(key)?))?;
        if self.remove {
            home.set_trusted(&Vec::from_iter(home.trusted()?.into_iter().filter(|key| !given.accepts(key))))?;
        } else if self.key.is_some() {
            home.add_trusted(given.keys())?;
        }
        let abandoned = self.accept.then(|| Ledger::accept(&context.workspace.location, home)).transpose()?.flatten();
        let trusted = Trusted {
            trusted: home.trusted()?.iter().map(ToString::to_string).collect(),
            abandoned: abandoned.as_ref().map(|old| old.as_str().into()),
        };
        context.print(&trusted, |screen, trusted| match &abandoned {
            Some(old) => screen.line(format!(
                "Adopted the ledger as it is, giving up a checkpoint of {} records. The next commit records this.",
                old.size
            )),
            None if self.accept => screen.line("Adopted the ledger; it contradicts nothing that this machine saw."),
            None if trusted.trusted.is_empty() => screen.line("No key is trusted but your own."),
            None => trusted.trusted.iter().for_each(|key| screen.verbatim(key)),
        })
    }
}
