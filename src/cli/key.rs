use super::Exit;
use super::context::{Context, key_text};
use super::screen::{self, Screen};
use crate::error::Result;
use crate::words::count;
use crate::workspace::{GenerateAgeKeyOptions, GenerateKeyOptions, KeyForm, KeyList, Role, ShownKey};
use std::path::PathBuf;

/// Your keys, and the keys that may write to the ledger
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print your public key
    Show {
        /// Your age recipient, not your signing key
        #[arg(long)]
        age: bool,
        /// As PEM, for tools such as cosign
        #[arg(long, conflicts_with = "age")]
        pem: bool,
    },
    /// Make a signing key, or with --age a key for decryption
    Generate {
        #[arg(long)]
        age: bool,
        /// A post-quantum age key, which needs age 1.3 or later outside evl
        #[arg(long, requires = "age")]
        post_quantum: bool,
        /// The name that the key's signatures carry
        #[arg(long, conflicts_with = "age")]
        name: Option<String>,
        /// Write the signing key here, for EVL_SIGNING_KEY, and leave your own alone
        #[arg(short, long, value_name = "FILE", conflicts_with = "age")]
        output: Option<PathBuf>,
    },
    /// Sign with an OpenSSH Ed25519 private key from now on
    Import { file: PathBuf },
    /// List the keys that the ledger has admitted
    List,
    /// Let a key write to the ledger
    Admit {
        #[arg(value_name = "KEY|FILE")]
        key: String,
        #[arg(long)]
        role: Role,
        /// Who holds it [default: the key's own name]
        #[arg(long)]
        name: Option<String>,
    },
    /// Stop a key from writing; its earlier records stay valid
    Revoke {
        #[arg(value_name = "NAME|KEY")]
        member: String,
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Replace a key, keeping its name and role [default: your own, with a new one]
    Rotate {
        #[arg(value_name = "NAME|KEY", requires = "to")]
        member: Option<String>,
        #[arg(long, value_name = "KEY|FILE", requires = "member")]
        to: Option<String>,
    },
    /// Let another age or SSH key decrypt what you can
    Share {
        #[arg(value_name = "RECIPIENT|FILE")]
        recipient: String,
        /// Only the data keys that this run uses
        #[arg(long)]
        run: Option<String>,
    },
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = &context.workspace;
        match self.action {
            Action::Show { age: true, .. } => context.print(&workspace.show_key(KeyForm::Age)?, draw_key),
            Action::Show { pem: true, .. } => context.print(&workspace.show_key(KeyForm::Pem)?, draw_key),
            Action::Show { .. } => context.print(&workspace.show_key(KeyForm::Signing)?, draw_key),
            Action::Generate { age: true, post_quantum, .. } => {
                let key = workspace.generate_age_key(&GenerateAgeKeyOptions { post_quantum })?;
                let file = workspace.home.path("age.key");
                screen::tell(format!("Made {}. Back it up: without it, encrypted evidence is lost.", file.display()));
                context.print(&key, draw_key)
            }
            Action::Generate { name, output, .. } => {
                context.print(&workspace.generate_key(&GenerateKeyOptions { name, output })?, draw_key)
            }
            Action::Import { file } => context.print(&workspace.import_key(&file)?, draw_key),
            Action::List => context.print(&workspace.list_keys()?, draw_list),
            Action::Admit { key, role, name } => {
                let change = workspace.admit_key(&key_text(&key)?, role, name.as_deref())?;
                context.print_done(change.record, format!("Admitted {} as {}", change.name, role.name()))
            }
            Action::Revoke { member, reason } => {
                let change = workspace.revoke_key(&member, reason.as_deref())?;
                context.print_done(change.record, format!("Revoked the key of {}", change.name))
            }
            Action::Rotate { member: Some(member), to: Some(to) } => {
                let change = workspace.rotate_key(&member, &key_text(&to)?)?;
                context.print_done(change.record, format!("Replaced the key of {}", change.name))
            }
            Action::Rotate { .. } => {
                let key = workspace.rotate_own_key()?;
                screen::tell(format!(
                    "The old key stays in {}; other ledgers know only that one. \
                    Verifiers still trust this ledger by its first key.",
                    workspace.home.path("").display()
                ));
                context.print(&key, draw_key)
            }
            Action::Share { recipient, run } => {
                let keys = workspace.share_keys(&key_text(&recipient)?, run.as_deref())?;
                let mut shared = format!("Shared {}", count(keys.shared, "data key"));
                if keys.locked > 0 {
                    shared += &format!("; {} more are locked to you", keys.locked);
                }
                context.print_done(keys.record, format!("{shared}. For later writes, add the key as a --recipient"))
            }
        }
    }
}

fn draw_key(screen: &mut Screen, shown: &ShownKey) {
    for line in shown.key.lines() {
        screen.verbatim(line);
    }
}

fn draw_list(screen: &mut Screen, list: &KeyList) {
    for key in &list.keys {
        let revoked = key.revoked.map(|record| format!(", revoked at record {record}")).unwrap_or_default();
        screen.line(format!("{}: {}, admitted at record {}{revoked}", key.name, key.role.name(), key.admitted));
        screen.verbatim(format!("  {}", key.key));
    }
}
