//! What every command shares: which ledger, which keys, and how to print.

use super::Exit;
use super::screen::{self, Screen};
use crate::error::{At, Error, Fault, Result};
use crate::import::read_text;
use crate::ledger::{Doubt, Home, PolicyChoice};
use crate::workspace::{Notice, Workspace, load_policy};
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
        Ok(Self { json: globals.json, workspace, passed_on: OnceLock::new(), doubts })
    }

    pub fn exit_code(&self, exit: Exit) -> u8 {
        self.passed_on.get().copied().unwrap_or(exit.map_or(0, Fault::exit_status))
    }

    /// Prints `value` as JSON, or as `draw` lays it out.
    pub fn print<T: serde::Serialize>(&self, value: &T, draw: impl FnOnce(&mut Screen, &T)) -> Result<Exit> {
        if self.json {
            screen::print_json_text(&self.json_of(value)?)?;
            return Ok(None);
        }
        let mut screen = Screen::default();
        draw(&mut screen, value);
        screen.print()?;
        Ok(None)
    }

    fn json_of<T: serde::Serialize>(&self, result: &T) -> Result<String> {
        // Only an object has room for the doubts. For any other result they are on standard error alone.
        if let Some(ledger_doubts) = self.doubts.get()
            && let Ok(text) = screen::json_text(&InDoubt { result, ledger_doubts })
        {
            return Ok(text);
        }
        screen::json_text(result)
    }

    /// For a command whose whole result is one record and one sentence.
    pub fn print_done(&self, record: u64, sentence: impl AsRef<str>) -> Result<Exit> {
        self.print(&Done { record, message: sentence.as_ref().into() }, |screen, done| {
            screen.line(format!("{} (record {record})", done.message));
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

/// The result of a command that adds one record.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Done {
    /// Its index.
    record: u64,
    /// What it does, in words.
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

#[derive(clap::Args, Default)]
pub struct PolicyArguments {
    /// public, internal, confidential, personal, minimal, or a TOML file [default: internal, or that of the run
    /// that is repeated]
    #[arg(long)]
    pub policy: Option<String>,
    /// Encrypt to this age or SSH public key and to those in the policy; your own is used only if there is none
    #[arg(long, value_name = "KEY|FILE")]
    pub recipient: Vec<String>,
}

impl PolicyArguments {
    pub fn choice(&self) -> Result<PolicyChoice> {
        let recipients = recipients_in(&self.recipient)?;
        let policy = match &self.policy {
            Some(given) => Some(load_policy(given)?),
            None => None,
        };
        Ok(PolicyChoice { policy, recipients, release: false })
    }
}

/// For a run that repeats another, and holds its text.
#[derive(clap::Args)]
pub struct DerivedPolicyArguments {
    #[command(flatten)]
    policy: PolicyArguments,
    /// As an owner, sign a decision to use a --policy that protects less than that of the run that is repeated
    #[arg(long, requires = "policy")]
    release: bool,
}

impl DerivedPolicyArguments {
    pub fn choice(&self) -> Result<PolicyChoice> {
        Ok(PolicyChoice { release: self.release, ..self.policy.choice()? })
    }
}

/// The public keys that `--recipient` gives, each as itself or as a file with one a line.
pub fn recipients_in(arguments: &[String]) -> Result<Vec<String>> {
    let mut recipients = Vec::new();
    for given in arguments {
        for line in key_text(given)?.lines().map(str::trim) {
            if !line.is_empty() && !line.starts_with('#') {
                recipients.push(line.to_string());
            }
        }
    }
    Ok(recipients)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn doubts_join_an_object_and_leave_any_other_result_as_it_is() {
        let context =
            Context::new(Globals { ledger: None, json: true, trust: Vec::new(), column: Vec::new() }).unwrap();
        context.doubts.set(vec![Doubt::HeadMissing]).unwrap();
        let printed = |result: &Value| serde_json::from_str::<Value>(&context.json_of(result).unwrap()).unwrap();
        assert_eq!(printed(&json!({"a": 1})), json!({"a": 1, "ledger_doubts": [{"code": "head-missing"}]}));
        for result in [json!([1, 2]), json!("text"), json!(3)] {
            assert_eq!(printed(&result), result);
        }
    }
}
