use super::Exit;
use super::context::{Context, DerivedPolicyArguments};
use super::diagnose::draw_diagnosis;
use super::screen::{self, Screen};
use crate::error::Result;
use crate::words::{count, some_of};
use crate::workspace::{Cost, DryRunOr, Repeated, ReplayOptions, SendNotice, SendOptions};
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

/// A smaller p is said to show another distribution.
const SIGNIFICANCE: f64 = 0.05;

/// How to reach a model. None of it ever comes from a recorded run.
#[derive(clap::Args)]
pub struct Sending {
    /// The variable that holds the API key [default: the provider's usual one, for that provider or this machine]
    #[arg(long, value_name = "VARIABLE")]
    key_env: Option<String>,
    /// How many times to ask each case
    #[arg(long, value_name = "K")]
    trials: Option<NonZeroU32>,
    /// How many calls at once [default: as recorded]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// For each call
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
    /// Say what would be spent, and send nothing
    #[arg(long)]
    dry_run: bool,
}

impl Sending {
    pub fn options(self) -> SendOptions {
        SendOptions {
            key_variable: self.key_env,
            trials: self.trials,
            concurrency: self.concurrency,
            timeout: Duration::from_secs(self.timeout.into()),
            dry_run: self.dry_run,
        }
    }
}

pub fn tell(notice: SendNotice) {
    match notice {
        SendNotice::Planned { cost, concurrency } => tell_cost(cost, concurrency),
        SendNotice::Ungraded { why } => screen::tell(format!("Only the outputs will be compared: {why}.")),
        SendNotice::Resuming { done } => screen::tell(format!("Resuming; {done} are done.")),
    }
}

fn tell_cost(cost: &Cost, concurrency: usize) {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for skipped in &cost.skipped {
        by_reason.entry(&skipped.why).or_default().push(skipped.case.to_string());
    }
    for (why, cases) in by_reason {
        screen::tell(format!("Cannot be replayed, because {why}: {}", some_of(cases)));
    }
    let calls = count(cost.calls, "call");
    screen::tell(format!("This takes {calls}, {concurrency} at a time, and about {}.", count(cost.tokens, "token")));
}

/// The cost of a dry run has been told by then, so as text it prints nothing more.
pub fn print_unless_dry<T: serde::Serialize>(
    context: &Context,
    result: &DryRunOr<T>,
    draw: impl FnOnce(&mut Screen, &T),
) -> Result<Exit> {
    match result {
        DryRunOr::DryRun(cost) => context.print(cost, |_, _| {}),
        DryRunOr::Done(done) => context.print(done, draw),
    }
}

/// Ask a run's questions again, and diagnose the two
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// The model server
    #[arg(long, value_name = "URL")]
    to: String,
    /// Ask this model in place of the recorded one
    #[arg(long)]
    model: Option<String>,
    /// Only this many cases, drawn at random
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// For --sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The new run's name
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    policy: DerivedPolicyArguments,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = ReplayOptions {
            model: self.model,
            sample: self.sample,
            seed: self.seed,
            name: self.name,
            sending: self.sending.options(),
            policy: self.policy.choice()?,
        };
        print_unless_dry(context, &context.workspace.replay(&self.run, &self.to, &options, tell)?, draw)
    }
}

pub fn draw(screen: &mut Screen, repeated: &Repeated) {
    draw_diagnosis(screen, &repeated.diagnosis, false);
    if let Some(test) = &repeated.distribution {
        let finding = if test.p < SIGNIFICANCE {
            "the answers come from another distribution than before"
        } else {
            "no sign of another distribution, which does not show the same one"
        };
        screen.field("trials", format!("{finding} (p {:.3}, over {})", test.p, count(test.cases, "case")));
    }
    screen.field("kept", format!("as {}", repeated.run));
}
