//! What a gate demands.

use crate::error::{Error, Result};
use crate::evidence::{Layer, Suite};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A gate's rules, as written in TOML.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    /// The tasks and suites that must have a score. They are the denominator.
    pub tasks: Tasks,
    /// The metric of every task that names none. The default is each task's first declared one.
    pub metric: Option<String>,
    /// A floor on the plain average over `tasks`.
    pub min: Option<f64>,
    /// A ceiling on that average, for metrics where lower is better.
    pub max: Option<f64>,
    /// The default is none.
    #[serde(default)]
    pub max_errored: Limit,
    /// The default is no limit.
    pub max_truncated: Option<Limit>,
    pub baseline: Option<BaselineRule>,
    /// Suites beyond those that the run declares.
    #[serde(default)]
    pub suites: BTreeMap<String, Suite>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "a list of names, or a table for each task with any of metric, min, max, margin and lower_is_better"
)]
pub enum Tasks {
    Names(Vec<String>),
    Rules(BTreeMap<String, TaskRule>),
}

impl Default for Tasks {
    fn default() -> Self {
        Self::Names(Vec::new())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskRule {
    pub metric: Option<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// In place of the baseline's margin.
    pub margin: Option<f64>,
    /// For a metric whose log does not say.
    pub lower_is_better: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BaselineRule {
    /// A baseline, a run or a bundle. `--baseline` may give it instead.
    pub run: Option<String>,
    /// How much worse each task may truly be, in the metric's own units.
    pub margin: f64,
    /// The layers that are meant to differ. The default is the model.
    #[serde(default)]
    pub varying: Vec<Layer>,
}

/// A number of cases, or a share of them such as `"2%"`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a whole number of cases, or a share such as \"2%\"")]
pub enum Limit {
    Cases(u64),
    Share(String),
}

impl Default for Limit {
    fn default() -> Self {
        Self::Cases(0)
    }
}

impl Limit {
    /// The most cases allowed out of `size`.
    pub fn of(&self, size: u64) -> Result<u64> {
        match self {
            Self::Cases(cases) => Ok(*cases),
            Self::Share(text) => (text.strip_suffix('%').and_then(|percent| percent.trim().parse::<f64>().ok()))
                .filter(|percent| (0.0..=100.0).contains(percent))
                .map(|percent| (percent / 100.0 * size as f64 + 1e-9) as u64)
                .ok_or_else(|| {
                    Error::input(format!("`{text}` is no limit"))
                        .hint("write a whole number of cases, or a share such as \"2%\"")
                }),
        }
    }
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self> {
        let rules: Self = toml::from_str(text)
            .map_err(|error| Error::input(error.to_string().trim_end()).hint("see docs/gates.md"))?;
        rules.validate().map(|()| rules)
    }

    pub fn task_rules(&self) -> Vec<(&str, TaskRule)> {
        match &self.tasks {
            Tasks::Names(names) => {
                let mut seen = std::collections::BTreeSet::new();
                names
                    .iter()
                    .map(|name| name.trim())
                    .filter(|name| seen.insert(*name))
                    .map(|name| (name, TaskRule::default()))
                    .collect()
            }
            Tasks::Rules(rules) => rules.iter().map(|(name, rule)| (name.as_str(), rule.clone())).collect(),
        }
    }

    /// Refuses rules that no run could fail, or that no run could be measured against.
    pub fn validate(&self) -> Result<()> {
        let tasks = self.task_rules();
        let floors = || tasks.iter().flat_map(|(_, rule)| [rule.min, rule.max]).chain([self.min, self.max]).flatten();
        let margins = || {
            tasks
                .iter()
                .filter_map(|(_, rule)| rule.margin)
                .chain(self.baseline.as_ref().map(|baseline| baseline.margin))
        };
        let problem = match () {
            () if tasks.is_empty() || tasks.iter().any(|(name, _)| name.is_empty()) => {
                "the gate needs the name of each task that must have a score"
            }
            () if floors().next().is_none() && self.baseline.is_none() => {
                "the gate sets no floor and has no baseline, so no score could fail it"
            }
            () if self.baseline.is_none() && margins().next().is_some() => {
                "a task has a margin, but the gate has no baseline"
            }
            () if floors().chain(margins()).any(|number| !number.is_finite()) => {
                "floors and margins must be finite numbers"
            }
            () if margins().any(|margin| margin < 0.0) => "a margin cannot be negative",
            () => {
                return [Some(&self.max_errored), self.max_truncated.as_ref()]
                    .into_iter()
                    .flatten()
                    .try_for_each(|limit| limit.of(0).map(drop));
            }
        };
        Err(Error::input(problem).hint("for example: --tasks A,B --min 0.5; see docs/gates.md"))
    }
}
