//! What every command shares: which ledger, which keys, and how to print.

use super::Exit;
use super::screen::{self, Screen};
use crate::error::{At, Error, Fault, Result};
use crate::import::{Hints, read_text};
use crate::ledger::{Appender, Home, Ledger, PolicyChoice, Trust, Writer};
use crate::privacy::{Policy, SHIPPED};
use crate::store::Location;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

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
    pub location: Location,
    pub home: Home,
    pub hints: Hints,
    given_trust: Vec<String>,
    ledger: OnceLock<Result<Ledger>>,
    /// The status of a harness that `evl` ran, which becomes its own.
    pub passed_on: OnceLock<u8>,
}

impl Context {
    pub fn new(globals: Globals) -> Result<Self> {
        let nearest = || {
            std::env::current_dir()
                .ok()?
                .ancestors()
                .enumerate()
                .map(|(up, _)| PathBuf::from("../".repeat(up) + ".evl"))
                .find(|path| path.is_dir())
        };
        let place =
            globals.ledger.filter(|place| !place.as_os_str().is_empty()).or_else(nearest).unwrap_or(".evl".into());
        let column = |given: &String| {
            let (field, name) = given.split_once('=').ok_or_else(|| {
                Error::input(format!("--column {given} has no `=`")).hint("write it as --column output=answer")
            })?;
            Ok((field.to_owned(), name.to_owned()))
        };
        Ok(Self {
            json: globals.json,
            location: Location::new(&place),
            home: Home::from_env()?,
            hints: Hints { columns: globals.column.iter().map(column).collect::<Result<_>>()?, only: None },
            given_trust: globals.trust,
            ledger: OnceLock::new(),
            passed_on: OnceLock::new(),
        })
    }

    pub fn exit_code(&self, exit: Exit) -> u8 {
        self.passed_on.get().copied().unwrap_or(exit.map_or(0, |fault| fault as u8))
    }

    /// The ledger as it was when a command first asked for it.
    pub fn ledger(&self) -> Result<&Ledger> {
        self.ledger.get_or_init(|| Ledger::open_at(&self.location, &self.home)).as_ref().map_err(Error::clone)
    }

    pub fn ledger_if_any(&self) -> Result<Option<&Ledger>> {
        self.ledger().map(Some).or_else(|error| if error.fault == Fault::Input { Ok(None) } else { Err(error) })
    }

    /// For a ledger that must already exist.
    pub fn writer(&self) -> Result<Writer> {
        self.ledger()?;
        if self.home.signer()?.is_none() {
            return Err(Error::failed("this machine has no signing key")
                .hint("run `evl key generate`, and ask an owner to admit it"));
        }
        Writer::open_at(&self.location, &self.home, None)
    }

    /// Runs `write`, and says so if that made a ledger or a key, whatever came of it.
    pub fn appending<T>(&self, policy: &PolicyArguments, write: impl FnOnce(&mut Appender) -> Result<T>) -> Result<T> {
        let mut appender = Appender::new(&self.location, &self.home, policy.choice()?)?;
        let written = write(&mut appender);
        appender.opened().into_iter().for_each(|writer| self.announce(writer));
        written
    }

    pub fn announce(&self, writer: &Writer) {
        let key = writer.made_key.then(|| format!("a signing key in {}", self.home.path("").display()));
        let made: Vec<_> =
            writer.made_ledger.then(|| format!("a ledger in {}", self.location)).into_iter().chain(key).collect();
        if !made.is_empty() {
            screen::tell(format!("Made {}", made.join(" and ")));
        }
    }

    pub fn trust(&self) -> Result<Trust> {
        let mut trust = Trust::of(&self.home)?;
        self.given_trust.iter().try_for_each(|given| trust.add(&key_text(given)?).at("--trust")).map(|()| trust)
    }

    /// Prints `value` as JSON, or as `draw` lays it out.
    pub fn print<T: serde::Serialize>(&self, value: &T, draw: impl FnOnce(&mut Screen, &T)) -> Result<Exit> {
        if self.json {
            return screen::print_json(value).map(|()| None);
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
