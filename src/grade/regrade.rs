//! The built-in graders that can stand in for a run's own. They do only once they have reproduced its grades.

use super::GraderSet;
use super::mapping::built_in_graders;
use crate::evidence::{GradeCounts, GradeState, Run};
use std::collections::BTreeMap;

/// For each task, graders that give exactly the recorded grades.
pub struct Regrade {
    pub graders: BTreeMap<String, GraderSet>,
    /// Every grade of a case that can be read was reproduced or was edited by hand.
    pub covers_every_grade: bool,
}

/// Why a run's grading cannot be repeated.
#[derive(Debug, Clone, PartialEq)]
pub enum NoRegrade {
    NotBuiltIn { task: String },
    Contradicted { grades: u64 },
    NothingToCompare,
}

impl Regrade {
    /// `run` must have come from [`super::load`].
    pub fn of(run: &Run) -> Result<Self, NoRegrade> {
        let mut graders = BTreeMap::new();
        let mut counts = GradeCounts::default();
        for (task, cases) in &run.tasks {
            if cases.is_empty() {
                continue;
            }
            let set = graders_of(run, task).ok_or_else(|| NoRegrade::NotBuiltIn { task: task.clone() })?;
            graders.insert(task.clone(), set);
            for check in run.grade_checks[task].values() {
                counts += check.counts();
            }
        }
        if counts.contradicted > 0 {
            return Err(NoRegrade::Contradicted { grades: counts.contradicted });
        }
        if counts.reproduced + counts.edited == 0 {
            return Err(NoRegrade::NothingToCompare);
        }
        let readable = run.all_cases().filter(|(_, case)| case.absence.is_none());
        let mut marks = readable.flat_map(|(_, case)| &case.trials).flat_map(|trial| &trial.grades);
        let covers_every_grade = marks.all(|mark| matches!(mark.state, GradeState::Reproduced | GradeState::Edited));
        Ok(Self { graders, covers_every_grade })
    }
}

/// None unless each of the task's metrics has a built-in grader.
fn graders_of(run: &Run, task: &str) -> Option<GraderSet> {
    let built_in = built_in_graders(&run.manifest, task);
    let mut graders = Vec::new();
    for metric in run.metrics(task) {
        let (grader, _) = built_in.iter().find(|(grader, _)| grader.metric().name == metric.name)?;
        graders.push(grader.clone());
    }
    if graders.is_empty() {
        return None;
    }
    GraderSet::new(&graders).ok()
}

impl std::fmt::Display for NoRegrade {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::NotBuiltIn { task } => write!(f, "the grader of {task} is not one of the built-in ones"),
            Self::Contradicted { grades } => {
                write!(f, "the built-in graders give {} otherwise than recorded", crate::words::count(*grades, "grade"))
            }
            Self::NothingToCompare => f.write_str("no graded output can be read"),
        }
    }
}
