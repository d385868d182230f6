//! What every command shares: which ledger, which keys, and how to print.

use super::Exit;
use super::screen::{self, Screen};
use crate::error::{At, Error, Fault, Result};
use crate::import::read_text;
use crate::ledger::{Doubt, Home, PolicyChoice};
use crate::privacy::{Policy, SHIPPED};
use crate::workspace::{Notice, Workspace};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Globals {
    /// A folder or s3://bucket/prefix [default: the nearest .evl]
    #[arg(long, global = true, env = "EVL_LEDGER", hide_env_values = true, value_name = "PLACE")]
    ledger: Option<PathBuf>,
    /// Print one JSON value, errors included
    #[arg(long, global = true)]
    json: bool,
    /// Also trust this public key, or the keys in this file
    #[arg(long, global = true, value_name = "KEY|FILE")]
    trust: Vec<String>,
    /// For a table of cases: the column that holds a field, as in output=answer
    #[arg(long, global = true, value_name = "FIELD=NAME")]
    column: Vec<String>,
}

pub struct Context {
    pub json: bool,
    pub workspace: Workspace,
    session: OnceLock<crate::workspace::Session>,
    /// The status of a harness that `evl` ran, which becomes its own.
    pub passed_on: OnceLock<u8>,
    /// Why the ledger that was read cannot be relied on.
    doubts: Arc<OnceLock<Vec<Doubt>>>,
}

impl Context {
    pub fn new(globals: Globals) -> Result<Self> {
        let home = Home::from_env()?;
        let mut workspace = match globals.ledger.filter(|place| !place.as_os_str().is_empty()) {
            Some(place) => Workspace::open(place, home),
            None => Workspace::nearest(home),
        };
        for given in &globals.trust {
            workspace.trust_also(&key_text(given)?).at("--trust")?;
        }
        for given in &globals.column {
            let Some((field, name)) = given.split_once('=') else {
                let error = Error::input(format!("--column {given} has no `=`"));
                return Err(error.hint("write it as --column output=answer"));
            };
            workspace.name_column(field, name);
        }
        let doubts = Arc::<OnceLock<_>>::default();
        let heard = doubts.clone();
        workspace.on_notice(move |notice| {
            if let Notice::LedgerInDoubt(doubts) = notice {
                heard.get_or_init(|| doubts.clone());
            }
            tell_notice(notice);
        });
        Ok(Self { json: globals.json, workspace, session: OnceLock::new(), passed_on: OnceLock::new(), doubts })
    }

    pub fn session(&self) -> &crate::workspace::Session {
        self.session.get_or_init(|| self.workspace.session())
    }

    pub fn exit_code(&self, exit: Exit) -> u8 {
        self.passed_on.get().copied().unwrap_or(exit.map_or(0, Fault::exit_status))
    }

    /// Prints `value` as JSON, or as `draw` lays it out.
    pub fn print<T: serde::Serialize>(&self, value: &T, draw: impl FnOnce(&mut Screen, &T)) -> Result<Exit> {
        if self.json {
            match self.doubts.get() {
                Some(doubts) => screen::print_json(&InDoubt { result: value, ledger_doubts: doubts })?,
                None => screen::print_json(value)?,
            }
            return Ok(None);
        }
        let mut screen = Screen::default();
        draw(&mut screen, value);
        screen.print().map(|()| None)
    }

    /// For a command whose whole result is one record and one sentence.
    pub fn print_done(&self, record: u64, sentence: impl AsRef<str>) -> Result<Exit> {
        self.print(&Done { record, message: sentence.as_ref().into() }, |screen, done| {
            screen.line(format!("{} (record {record})", done.message))
        })
    }
}

/// A result that was read from a ledger that cannot be relied on.
#[derive(serde::Serialize)]
struct InDoubt<'a, T> {
    #[serde(flatten)]
    result: &'a T,
    ledger_doubts: &'a [Doubt],
}

fn tell_notice(notice: &Notice) {
    match notice {
        Notice::Made { ledger, key_folder } => {
            let mut made = Vec::new();
            if let Some(ledger) = ledger {
                made.push(format!("a ledger in {ledger}"));
            }
            if let Some(folder) = key_folder {
                made.push(format!("a signing key in {}", folder.display()));
            }
            screen::tell(format!("Made {}", made.join(" and ")));
        }
        Notice::Imported { argument, run } => {
            screen::tell(format!("Imported {argument} as {}, under the policy {}", run.name, run.policy));
        }
        Notice::LedgerInDoubt(doubts) => {
            let mut screen = Screen::default();
            for doubt in doubts {
                screen.item(screen::DOUBT, "warning: ", format!("{doubt}; {}", doubt.remedy()));
            }
            screen.print_aside();
        }
    }
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Done {
    record: u64,
    message: String,
}

/// A public key given as itself or as a file.
pub fn key_text(given: &str) -> Result<String> {
    let is_key = given.contains('+') || given.starts_with("ssh-") || given.starts_with("age1");
    if is_key && !Path::new(given).is_file() {
        Ok(given.trim().into())
    } else {
        Ok(read_text(Path::new(given))?.trim().into())
    }
}

pub fn write_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, bytes).at(path.display())
}

#[derive(clap::Args, Default)]
pub struct PolicyArguments {
    /// public, internal, confidential, personal, minimal, or a TOML file [default: internal]
    #[arg(long)]
    pub policy: Option<String>,
    /// Encrypt to this age or SSH public key and to those in the policy; your own is used only if there is none
    #[arg(long, value_name = "KEY|FILE")]
    pub recipient: Vec<String>,
}

impl PolicyArguments {
    pub fn choice(&self) -> Result<PolicyChoice> {
        let recipients = self.recipient.iter().map(|given| key_text(given)).collect::<Result<Vec<_>>>()?;
        let recipients = recipients
            .iter()
            .flat_map(|text| text.lines())
            .filter(|line| !line.starts_with('#'))
            .map(Into::into)
            .collect();
        Ok(PolicyChoice { policy: self.policy.as_deref().map(load_policy).transpose()?, recipients })
    }
}

pub fn load_policy(given: &str) -> Result<Policy> {
    match Policy::shipped(given) {
        Some(policy) => Ok(policy),
        None if Path::new(given).exists() => Policy::parse(&read_text(Path::new(given))?).at(given),
        None => Err(Error::input(format!("`{given}` is neither a shipped policy nor a file"))
            .hint(format!("the shipped ones are {}", SHIPPED.map(|(name, _)| name).join(", ")))),
    }
}
