use super::Exit;
use super::context::{Context, key_text};
use super::screen::{self, Screen};
use crate::error::{At, Error, Result};
use crate::import::read_text;
use crate::proof::{PublicKey, Role, Signer};
use crate::store::write_private;
use crate::words::count;
use schemars::JsonSchema;
use serde::Serialize;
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

#[derive(Serialize, JsonSchema)]
pub struct Shown {
    key: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Members {
    keys: Vec<Row>,
}

#[derive(Serialize, JsonSchema)]
struct Row {
    name: String,
    role: Role,
    key: String,
    admitted: u64,
    revoked: Option<u64>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let home = &context.workspace.home;
        let show = |key: String| {
            context.print(&Shown { key }, |screen, shown| shown.key.lines().for_each(|line| screen.verbatim(line)))
        };
        let recipient = || {
            home.identities()?
                .recipients
                .pop()
                .ok_or_else(|| Error::input("there is no age key").hint("make one with `evl key generate --age`"))
        };
        match self.action {
            Action::Show { age: true, .. } => show(recipient()?),
            Action::Show { pem, .. } => {
                let (signer, is_new) = home.ensure_signer()?;
                is_new.then(|| screen::tell(format!("Made a signing key in {}", home.path("").display())));
                show(if pem { signer.public().to_pem() } else { signer.public().to_string() })
            }
            Action::Generate { age: true, post_quantum, .. } => {
                home.generate_identity(post_quantum)?;
                screen::tell(format!(
                    "Made {}. Back it up: without it, encrypted evidence is lost.",
                    home.path("age.key").display()
                ));
                show(recipient()?)
            }
            Action::Generate { name, output, .. } => {
                let signer = Signer::from_seed(name.as_deref(), &rand::random())?;
                match output.map(std::path::absolute).transpose()? {
                    Some(path) if path.exists() => {
                        return Err(Error::input(format!("{} exists, and a key is never replaced", path.display())));
                    }
                    Some(path) => write_private(&path, format!("{}\n", signer.to_secret_text()).as_bytes(), true)?,
                    None => home.save_signer(&signer)?,
                }
                show(signer.public().to_string())
            }
            Action::Import { file } => {
                let signer = Signer::parse(&read_text(&file)?).at(file.display())?;
                home.save_signer(&signer).and_then(|()| show(signer.public().to_string()))
            }
            Action::List => list(context),
            Action::Admit { key, role, name } => {
                let key = public_key(&key)?;
                let record = context.session().writer()?.admit(&key, name.as_deref(), role)?;
                context.print_done(
                    record,
                    format!("Admitted {} as {}", name.as_deref().unwrap_or(key.name()), role.name()),
                )
            }
            Action::Revoke { member, reason } => {
                let mut writer = context.session().writer()?;
                let member = writer.find_member(&member)?;
                context.print_done(
                    writer.revoke(&member, reason.as_deref())?,
                    format!("Revoked the key of {}", member.name),
                )
            }
            Action::Rotate { member: Some(member), to: Some(to) } => {
                let mut writer = context.session().writer()?;
                let member = writer.find_member(&member)?;
                context.print_done(
                    writer.rotate(&member, &public_key(&to)?)?,
                    format!("Replaced the key of {}", member.name),
                )
            }
            Action::Rotate { .. } => {
                let key = context.session().writer()?.rotate_own()?;
                screen::tell(format!(
                    "The old key stays in {}; other ledgers know only that one. Verifiers still trust this ledger by its first key.",
                    home.path("").display()
                ));
                show(key.to_string())
            }
            Action::Share { recipient, run } => share(context, &key_text(&recipient)?, run.as_deref()),
        }
    }
}

fn public_key(given: &str) -> Result<PublicKey> {
    key_text(given)?.parse()
}

fn list(context: &Context) -> Result<Exit> {
    let row = |member: &crate::proof::Member| Row {
        name: member.name.clone(),
        role: member.role,
        key: member.key.to_string(),
        admitted: member.admitted,
        revoked: member.revoked,
    };
    context.print(
        &Members { keys: context.session().ledger()?.authority().members().map(row).collect() },
        |screen: &mut Screen, members| {
            for row in &members.keys {
                let revoked = row.revoked.map(|record| format!(", revoked at record {record}")).unwrap_or_default();
                screen.line(format!("{}: {}, admitted at record {}{revoked}", row.name, row.role.name(), row.admitted));
                screen.verbatim(format!("  {}", row.key));
            }
        },
    )
}

fn share(context: &Context, recipient: &str, run: Option<&str>) -> Result<Exit> {
    let run = run.map(|run| context.session().resolve_stored(run)).transpose()?.map(|run| run.id);
    let mut writer = context.session().writer()?;
    match writer.share(recipient, run)? {
        (0, 0) => Err(Error::input("nothing there is encrypted")),
        (0, _) => Err(Error::failed("you cannot decrypt any of it yourself").hint("ask someone who can to share it")),
        (shared, locked) => {
            let locked = if locked > 0 { format!("; {locked} more are locked to you") } else { String::new() };
            context.print_done(
                writer.ledger().size() - 1,
                format!("Shared {}{locked}. For later writes, add the key as a --recipient", count(shared, "data key")),
            )
        }
    }
}
