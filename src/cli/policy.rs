use super::Exit;
use super::context::{Context, PolicyArguments, load_policy};
use super::screen::Screen;
use crate::error::Result;
use crate::privacy::{Policy, SHIPPED};
use crate::proof::Kind;
use schemars::JsonSchema;
use serde::Serialize;

/// List, show and check privacy policies
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the shipped policies
    List,
    /// Print a policy's TOML, as a start for your own
    Show { policy: String },
    /// Check that a write under a policy would be accepted, and say what it would do
    Check {
        policy: String,
        /// An age or SSH public key that the write would add to the policy's recipients
        #[arg(long, value_name = "KEY|FILE")]
        recipient: Vec<String>,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct Policies {
    policies: Vec<Policy>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        match self.action.unwrap_or(Action::List) {
            Action::List => context.print(
                &Policies { policies: SHIPPED.iter().filter_map(|(name, _)| Policy::shipped(name)).collect() },
                |screen, all| {
                    for policy in &all.policies {
                        screen.item(
                            super::screen::BOLD,
                            &format!("{:<14}", policy.name),
                            policy.text.lines().next().unwrap_or_default().trim_start_matches("# "),
                        );
                    }
                },
            ),
            Action::Show { policy } => context.print(&load_policy(&policy)?, |screen, policy| {
                policy.text.lines().for_each(|line| screen.verbatim(line))
            }),
            Action::Check { policy, recipient } => context.print(
                &PolicyArguments { policy: Some(policy), recipient }.choice()?.resolve(&context.workspace.home)?,
                draw,
            ),
        }
    }
}

fn draw(screen: &mut Screen, policy: &Policy) {
    let retention = policy.retention_days.map_or("kept until erased".into(), |days| format!("kept for {days} days"));
    screen.line(format!(
        "The policy {} is valid: owned by {}, {retention}, {} recipient(s).",
        policy.name,
        policy.owner,
        policy.recipients.len()
    ));
    let mut table = vec![["kind", "stored", "encrypted", "publishable"].map(String::from).to_vec()];
    for kind in (0..64).map(Kind).filter(|kind| kind.is_content() || kind.is_score()) {
        let rule = policy.rule(kind);
        table.push(
            [kind.to_string()]
                .into_iter()
                .chain([rule.store, rule.encrypt, rule.publish].map(|yes| if yes { "yes" } else { "no" }.into()))
                .collect(),
        );
    }
    screen.table(&table);
}
