use super::Exit;
use super::context::{Context, recipients_in};
use super::screen::{BOLD, Screen};
use crate::error::Result;
use crate::workspace::{CheckPolicyOptions, Policy, PolicyList};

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

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = &context.workspace;
        match self.action.unwrap_or(Action::List) {
            Action::List => context.print(&workspace.list_policies(), draw_list),
            Action::Show { policy } => context.print(&workspace.show_policy(&policy)?, draw_text),
            Action::Check { policy, recipient } => {
                let options = CheckPolicyOptions { recipients: recipients_in(&recipient)? };
                context.print(&workspace.check_policy(&policy, &options)?, draw_rules)
            }
        }
    }
}

fn draw_list(screen: &mut Screen, list: &PolicyList) {
    for policy in &list.policies {
        let opening_comment = policy.text.lines().next().unwrap_or_default().trim_start_matches("# ");
        screen.item(BOLD, &format!("{:<14}", policy.name), opening_comment);
    }
}

fn draw_text(screen: &mut Screen, policy: &Policy) {
    for line in policy.text.lines() {
        screen.verbatim(line);
    }
}

fn draw_rules(screen: &mut Screen, policy: &Policy) {
    let Policy { name, owner, .. } = policy;
    let retention = policy.retention_days.map_or("kept until erased".into(), |days| format!("kept for {days} days"));
    let recipients = policy.recipients.len();
    screen.line(format!("The policy {name} is valid: owned by {owner}, {retention}, {recipients} recipient(s)."));
    let mut table = vec![["kind", "stored", "encrypted", "publishable"].map(String::from).to_vec()];
    for (kind, rule) in policy.rules() {
        table.push(vec![kind.to_string(), yes_or_no(rule.store), yes_or_no(rule.encrypt), yes_or_no(rule.publish)]);
    }
    screen.table(&table);
}

fn yes_or_no(answer: bool) -> String {
    if answer { "yes".into() } else { "no".into() }
}
