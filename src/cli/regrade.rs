use super::Exit;
use super::context::{Context, PolicyArguments};
use super::replay::{Repeated, derived, load};
use crate::error::{Error, Result};
use crate::evidence::Absence;
use crate::evidence::RunOrigin;
use crate::grade::{Grader, GraderKind, GraderSet, Regrade};
use crate::proof::RunId;
use crate::replay::Regraded;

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
    policy: PolicyArguments,
    /// A program that reads one trial as JSON and prints its score
    #[arg(last = true)]
    command: Vec<String>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let resolved = context.session().resolve(&self.run)?;
        let old = resolved.load(crate::evidence::KeepText::Examples)?;
        let is_unreadable = old.absent_header.is_some()
            || old.all_cases().any(|(_, case)| matches!(case.absence, Some(Absence::Locked | Absence::Withheld)));
        if is_unreadable || old.all_cases().all(|(_, case)| case.outputs().next().is_none()) {
            return Err(Error::unestablished(format!("the outputs of {} cannot be read", self.run))
                .hint(format!("evl check {}", crate::words::quoted(&self.run))));
        }
        let implied = [
            (!self.command.is_empty(), GraderKind::Command),
            (self.pattern.is_some(), GraderKind::Regex),
            (!self.keys.is_empty(), GraderKind::Json),
            (self.tolerance != 0.0, GraderKind::Numeric),
            (self.ignore_case, GraderKind::Exact),
        ];
        let (panels, is_same_evaluator) =
            match self.grader.or(implied.iter().find(|(is_given, _)| *is_given).map(|(_, kind)| *kind)) {
                Some(kind) => {
                    let (pattern, keys, command) = (self.pattern, self.keys, self.command);
                    let panel = GraderSet::new(&[Grader {
                        kind,
                        pattern,
                        select: -i64::from(self.last),
                        ignore_case: self.ignore_case,
                        tolerance: self.tolerance,
                        keys,
                        command,
                        ..Grader::default()
                    }])?;
                    (old.tasks.keys().map(|task| (task.clone(), panel.clone())).collect(), false)
                }
                None => {
                    let mapping = Regrade::of(&old).map_err(|mismatch| {
                        Error::unestablished(mismatch).hint("name a grader with --grader, or a program after --")
                    })?;
                    (mapping.graders, mapping.covers_every_grade)
                }
            };
        let regraded = Regraded { original: resolved.source(), manifest: &old.manifest, panels, is_same_evaluator };
        let mut repeated = context.session().appending(self.policy.choice()?, |appender| {
            let opening =
                derived(appender, &resolved, RunOrigin::Regraded, self.name.as_deref(), &old.manifest.format)?;
            let ids = [opening.parents[0], RunId(rand::random())];
            appender.import_run(&regraded, ids[1], opening, crate::ledger::Naming::of(&self.name))?;
            let new = load(appender, ids[1])?;
            Repeated::of(appender, &old, &new, ids, Vec::new())
        })?;
        // The change of grader is the one that was asked for, so it is nothing to undo.
        for finding in &mut repeated.diagnosis.findings {
            if finding.message.starts_with("evaluator changed") {
                finding.next = format!("to compare another run with {}, give it the same grader", repeated.run);
            }
        }
        context.print(&repeated, Repeated::draw)
    }
}
