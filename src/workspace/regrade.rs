//! `regrade`: a run's answers under other graders, as a new run, and the diagnosis of the two.

use super::replay_lineage::{Parent, diagnose_child};
use super::{Repeated, Workspace};
use crate::audit::{Code, Tally};
use crate::error::{Error, Result};
use crate::evidence::{Absence, KeepText, Layer, Manifest, Run, RunOrigin};
use crate::grade::GraderKind;
use crate::grade::{Grader, GraderSet, Regrade};
use crate::ledger::{Naming, NewRun, PolicyChoice};
use crate::replay::Regraded;
use crate::words::quoted;

/// How to grade a run again. With no grader named or implied, the run's own are used.
#[derive(Debug, Clone, Default)]
pub struct RegradeOptions {
    /// The default is the first kind that `command`, `pattern`, `keys`, `tolerance` or `ignore_case` implies.
    pub grader: Option<GraderKind>,
    /// Picks the answer out of the output.
    pub pattern: Option<String>,
    /// Takes the pattern's last match, not its first.
    pub last: bool,
    /// Compares the answer and the target whatever their case.
    pub ignore_case: bool,
    /// For the numeric grader.
    pub tolerance: f64,
    /// For the JSON grader: members that must be there.
    pub keys: Vec<String>,
    /// A program, with its arguments, that reads one trial as JSON and prints its score.
    pub command: Vec<String>,
    /// The new run's name. The default is the old one's with `-regraded`, made unique.
    pub name: Option<String>,
    /// How the new run is kept. The default is as the old one is.
    pub policy: PolicyChoice,
}

impl RegradeOptions {
    fn grader(&self) -> Option<Grader> {
        Some(Grader {
            kind: self.grader.or_else(|| self.implied_kind())?,
            pattern: self.pattern.clone(),
            select: if self.last { -1 } else { 0 },
            ignore_case: self.ignore_case,
            tolerance: self.tolerance,
            keys: self.keys.clone(),
            command: self.command.clone(),
            ..Grader::default()
        })
    }

    fn implied_kind(&self) -> Option<GraderKind> {
        if !self.command.is_empty() {
            Some(GraderKind::Command)
        } else if self.pattern.is_some() {
            Some(GraderKind::Regex)
        } else if !self.keys.is_empty() {
            Some(GraderKind::Json)
        } else if self.tolerance != 0.0 {
            Some(GraderKind::Numeric)
        } else if self.ignore_case {
            Some(GraderKind::Exact)
        } else {
            None
        }
    }
}

impl Workspace {
    /// Grades a run's answers again, and keeps the new run and the diagnosis of the two.
    ///
    /// The run's own graders are used only if built-in ones reproduce every recorded grade. Code found in a log is
    /// never run.
    pub fn regrade(&self, run: &str, options: &RegradeOptions) -> Result<Repeated> {
        let session = self.session();
        let resolved = session.resolve(run)?;
        let old = resolved.load(KeepText::Examples)?;
        if !has_readable_outputs(&old) {
            return Err(Error::unestablished(format!("the outputs of {run} cannot be read"))
                .hint(format!("evl check {}", quoted(run))));
        }
        let inherited = old.erasure_to_inherit();
        let shortened = if inherited.is_some() { Some(without_erased_cases(&old)) } else { None };
        let mut regraded = Regraded {
            original: resolved.source(),
            manifest: shortened.as_ref().unwrap_or(&old.manifest),
            inherited,
            graders: Default::default(),
            is_same_evaluator: false,
        };
        if let Some(grader) = options.grader() {
            let graders = GraderSet::new(&[grader])?;
            regraded.graders = old.tasks.keys().map(|task| (task.clone(), graders.clone())).collect();
        } else {
            let own = Regrade::of(&old)
                .map_err(|why| Error::unestablished(why).hint("name a grader with --grader, or a program after --"))?;
            regraded.graders = own.graders;
            regraded.is_same_evaluator = own.covers_every_grade;
        }

        session.appending(options.policy.clone(), |appender| {
            let parent = Parent::keep(appender, &resolved)?;
            let header = parent.child(RunOrigin::Regraded, options.name.as_deref());
            let id =
                appender.import_run(&regraded, NewRun { header, naming: Naming::of(&options.name), input: None })?.id;
            // The ledger has just checked these grades, and the run holds what it found.
            let new = self.read_new_run(appender, id, |source| Run::read(source, KeepText::Examples))?;
            let mut diagnosis = diagnose_child(appender, &old, &new, [parent.id, id])?;
            // The change of grader is the one that was asked for, so it is nothing to undo.
            for finding in &mut diagnosis.findings {
                if finding.code == Code::LayerChanged && finding.layer == Some(Layer::Evaluator) {
                    finding.next = format!("to compare another run with {}, give it the same grader", new.name);
                }
            }
            Ok(Repeated { run: new.name, diagnosis, skipped: Vec::new(), distribution: None })
        })
    }
}

/// The new run says that they were erased, and must not also seem to have lost them.
fn without_erased_cases(run: &Run) -> Manifest {
    let mut manifest = run.manifest.clone();
    for (name, task) in &Tally::of(run).tasks {
        if let Some(planned) = run.manifest.plan.size(name).filter(|_| task.coverage.erased > 0) {
            manifest.plan.set_size(name, planned.saturating_sub(task.coverage.erased));
        }
    }
    manifest
}

/// An erased case is gone for good, but one that is locked or withheld can be regraded by someone else.
fn has_readable_outputs(run: &Run) -> bool {
    let has_hidden = run.all_cases().any(|(_, case)| matches!(case.absence, Some(Absence::Locked | Absence::Withheld)));
    let has_output = run.all_cases().any(|(_, case)| case.outputs().next().is_some());
    run.absent_header.is_none() && !has_hidden && has_output
}
