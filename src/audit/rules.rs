//! What a gate demands.

use super::suite::{self, Suites};
use crate::error::{Error, Result};
use crate::evidence::{Layer, Run, Suite};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A gate's rules, as written in TOML.
// Registered rules are found by the digest of their JSON, so a key that is added must be left out when it is unset.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    /// The tasks and suites that must have a score. They are the denominator. The default is the baseline's tasks.
    #[serde(default)]
    pub tasks: Tasks,
    /// The metric of every task that names none. The default is each task's first declared one.
    pub metric: Option<String>,
    /// A floor on the plain average over `tasks`.
    pub min: Option<f64>,
    /// A ceiling on that average, for metrics where lower is better.
    pub max: Option<f64>,
    /// The errored cases allowed in each task. The default is none.
    #[serde(default)]
    pub max_errored: Limit,
    /// The truncated cases allowed in each task. The default is no limit.
    pub max_truncated: Option<Limit>,
    /// The cases that may go from pass to fail against the baseline, over all tasks. The default is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lost: Option<Limit>,
    /// The rows that may be lacking from the files, erased or locked in each task. The default is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_absent: Option<Limit>,
    /// The grades that may have been edited by hand in each task. The default is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_edited: Option<Limit>,
    /// The grades that should have been checked and could not be, allowed in each task. The default is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unchecked: Option<Limit>,
    /// The grades that an inferred grader may dispute in each task. The default is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_disputed: Option<Limit>,
    /// Whether some cases may count for more than others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_weights: bool,
    /// What the run is compared against.
    pub baseline: Option<BaselineRule>,
    /// Suites beyond those that the run declares.
    #[serde(default)]
    pub suites: BTreeMap<String, Suite>,
}

/// The tasks and suites of a gate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "a list of names, or a table for each task with any of metric, min, max, margin and lower_is_better"
)]
pub enum Tasks {
    /// Only their names.
    Names(Vec<String>),
    /// Each with rules of its own.
    Rules(BTreeMap<String, TaskRule>),
}

impl Default for Tasks {
    fn default() -> Self {
        Self::Names(Vec::new())
    }
}

/// The rules for one task or suite.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskRule {
    /// The metric to judge it on.
    pub metric: Option<String>,
    /// A floor on its score.
    pub min: Option<f64>,
    /// A ceiling on its score.
    pub max: Option<f64>,
    /// In place of the baseline's margin.
    pub margin: Option<f64>,
    /// For a metric whose log does not say.
    pub lower_is_better: Option<bool>,
}

/// How a run is compared against a baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BaselineRule {
    /// A baseline, a run or a bundle. `--baseline` may give it instead.
    pub run: Option<String>,
    /// How much worse each task may truly be, in the metric's own units. With `max_lost` it may be left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<f64>,
    /// The layers that are meant to differ. The default is the model.
    #[serde(default)]
    pub varying: Vec<Layer>,
}

/// A number of cases, or a share of them such as `"2%"`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a whole number of cases, or a share such as \"2%\"")]
pub enum Limit {
    /// At most this many.
    Cases(u64),
    /// At most this share, with its percent sign.
    Share(String),
}

impl Default for Limit {
    fn default() -> Self {
        Self::Cases(0)
    }
}

impl std::str::FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let limit = text.parse().map_or_else(|_| Self::Share(text.into()), Self::Cases);
        limit.of(0)?;
        Ok(limit)
    }
}

impl Limit {
    /// The most cases allowed out of `size`.
    pub fn of(&self, size: u64) -> Result<u64> {
        let text = match self {
            Self::Cases(cases) => return Ok(*cases),
            Self::Share(text) => text,
        };
        match text.strip_suffix('%').and_then(|percent| percent.trim().parse::<f64>().ok()) {
            Some(percent) if (0.0..=100.0).contains(&percent) => Ok((percent / 100.0 * size as f64 + 1e-9) as u64),
            _ => Err(Error::input(format!("`{text}` is no limit"))
                .hint("write a whole number of cases, or a share such as \"2%\"")),
        }
    }
}

impl Rules {
    /// Reads rules from TOML. Whether they make a gate is checked when they are used.
    pub fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| Error::input(error.to_string().trim_end()).hint("see docs/gates.md"))
    }

    /// Each named task once.
    pub(crate) fn task_rules(&self) -> Vec<(&str, TaskRule)> {
        match &self.tasks {
            Tasks::Names(names) => {
                let mut seen = BTreeSet::new();
                let names = names.iter().map(|name| name.trim()).filter(|name| seen.insert(*name));
                names.map(|name| (name, TaskRule::default())).collect()
            }
            Tasks::Rules(rules) => rules.iter().map(|(name, rule)| (name.as_str(), rule.clone())).collect(),
        }
    }

    pub(super) fn needs_baseline(&self) -> bool {
        self.baseline.is_some() || self.max_lost.is_some()
    }

    /// The run's suites, and those of the rules.
    pub(super) fn suites_with(&self, run: &Run) -> Suites {
        let mut suites = run.manifest.suites.clone();
        suites.extend(self.suites.clone());
        suites
    }

    /// Whether both rules judge some task of `run`. Rules that name no task may judge any.
    pub(crate) fn overlaps(&self, other: &Self, run: &Run) -> bool {
        let leaves = |rules: &Self| {
            let suites = rules.suites_with(run);
            let names = rules.task_rules().into_iter().map(|(name, _)| run.manifest.task_named(name));
            names.flat_map(|name| suite::leaves(&suites, name)).map(String::from).collect::<BTreeSet<_>>()
        };
        let or_every_task =
            |tasks: BTreeSet<_>| if tasks.is_empty() { run.tasks.keys().cloned().collect() } else { tasks };
        !or_every_task(leaves(self)).is_disjoint(&or_every_task(leaves(other)))
    }

    /// Refuses rules that no run could fail, or that no run could be measured against.
    pub(crate) fn validate(&self) -> Result<()> {
        if self.baseline.as_ref().is_some_and(|rule| rule.margin.is_none()) && self.max_lost.is_none() {
            return Err(Error::input("a baseline needs a margin, fixed before the run")
                .hint("add --margin 0.02 to allow a true drop of two points, or --max-lost 0 for a small smoke test"));
        }
        if let Some(problem) = self.problem() {
            return Err(Error::input(problem).hint("for example: --tasks A,B --min 0.5; see docs/gates.md"));
        }
        self.max_errored.of(0)?;
        let limits = [
            &self.max_truncated,
            &self.max_lost,
            &self.max_absent,
            &self.max_edited,
            &self.max_unchecked,
            &self.max_disputed,
        ];
        for limit in limits.into_iter().flatten() {
            limit.of(0)?;
        }
        Ok(())
    }

    fn problem(&self) -> Option<&'static str> {
        let tasks = self.task_rules();
        let own_floors = tasks.iter().flat_map(|(_, rule)| [rule.min, rule.max]);
        let floors: Vec<_> = own_floors.chain([self.min, self.max]).flatten().collect();
        let mut margins: Vec<_> = tasks.iter().filter_map(|(_, rule)| rule.margin).collect();
        margins.extend(self.baseline.as_ref().and_then(|rule| rule.margin));
        if (tasks.is_empty() && !self.needs_baseline()) || tasks.iter().any(|(name, _)| name.is_empty()) {
            Some("the gate needs the name of each task that must have a score")
        } else if floors.is_empty() && !self.needs_baseline() {
            Some("the gate sets no floor and has no baseline, so no score could fail it")
        } else if !margins.is_empty() && !self.needs_baseline() {
            Some("a task has a margin, but the gate has no baseline")
        } else if floors.iter().chain(&margins).any(|number| !number.is_finite()) {
            Some("floors and margins must be finite numbers")
        } else if margins.iter().any(|margin| *margin < 0.0) {
            Some("a margin cannot be negative")
        } else {
            None
        }
    }
}
