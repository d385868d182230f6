use super::Exit;
use super::context::{Context, DerivedPolicyArguments};
use super::replay::{Sending, print_unless_dry, tell};
use super::screen::{BOLD, DIM, Screen};
use crate::error::Result;
use crate::words::{count, interval, signed};
use crate::workspace::{Effect, IsolateOptions, Isolation};

/// Divide a score gap among the layers that changed
///
/// Builds the runs in between A and B. A changed case set or grader needs no model; changed messages, decoding or
/// model do, when more than one of them changed.
#[derive(clap::Args)]
pub struct Arguments {
    a: String,
    b: String,
    /// The server of A's model
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// The server of B's model, template and runtime, if it is another
    #[arg(long, value_name = "URL", requires = "to")]
    to_b: Option<String>,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    policy: DerivedPolicyArguments,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let sending = self.sending.options();
        let options = IsolateOptions { to: self.to, to_b: self.to_b, sending, policy: self.policy.choice()? };
        print_unless_dry(context, &context.workspace.isolate(&self.a, &self.b, &options, tell)?, draw)
    }
}

fn draw(screen: &mut Screen, isolation: &Isolation) {
    let Isolation { a, b, .. } = isolation;
    let gap = signed(Some(isolation.gap));
    let cases = count(isolation.cases, "shared case");
    screen.item(BOLD, "", format!("A scores {a:.3} and B {b:.3}: a gap of {gap}, divided over {cases}."));

    let mut table = vec![["change", "share", "95% interval"].map(String::from).to_vec()];
    for effect in &isolation.shares {
        table.push(row(format!("{} alone", layer_names(effect)), effect));
    }
    table.push(row("interaction".into(), &isolation.interaction));
    table.push(row("remainder".into(), &isolation.remainder));
    screen.table(&table);

    let mut note = String::from("The remainder is what no experiment explained: noise and unseen changes");
    if !isolation.remainder.layers.is_empty() {
        note += &format!(", and {}, which one server cannot switch (see --to-b)", layer_names(&isolation.remainder));
    }
    screen.item(DIM, "  ", note + ". A share whose interval holds zero may be chance.");
    if !isolation.runs.is_empty() {
        screen.field("kept", isolation.runs.join(", "));
    }
}

fn row(name: String, effect: &Effect) -> Vec<String> {
    // An error of rounding must not give a zero a sign.
    let share = (effect.share * 1e9).round() / 1e9;
    vec![name, signed(Some(share)), interval(effect.interval, signed)]
}

fn layer_names(effect: &Effect) -> String {
    effect.layers.iter().map(|layer| layer.name()).collect::<Vec<_>>().join(" + ")
}
