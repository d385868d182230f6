use super::Exit;
use super::context::{Context, DerivedPolicyArguments};
use crate::error::Result;
use crate::workspace::{GraderKind, RegradeOptions};

/// Grade a run's answers again, as a new run
///
/// With no grader named, uses the built-in graders that the run's own settings describe, if they reproduce every
/// recorded grade. Code found in a log is never run.
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    #[arg(long, value_name = "KIND")]
    grader: Option<GraderKind>,
    /// Pick the answer out of the output with this regular expression
    #[arg(long, value_name = "REGEX")]
    pattern: Option<String>,
    /// Take the pattern's last match, not its first
    #[arg(long, requires = "pattern")]
    last: bool,
    #[arg(long)]
    ignore_case: bool,
    /// For the numeric grader
    #[arg(long, default_value_t = 0.0)]
    tolerance: f64,
    /// For the json grader: members that must be there
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    keys: Vec<String>,
    /// The new run's name
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    policy: DerivedPolicyArguments,
    /// A program that reads one trial as JSON and prints its score
    #[arg(last = true)]
    command: Vec<String>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = RegradeOptions {
            grader: self.grader,
            pattern: self.pattern,
            last: self.last,
            ignore_case: self.ignore_case,
            tolerance: self.tolerance,
            keys: self.keys,
            command: self.command,
            name: self.name,
            policy: self.policy.choice()?,
        };
        context.print(&context.workspace.regrade(&self.run, &options)?, super::replay::draw)
    }
}
