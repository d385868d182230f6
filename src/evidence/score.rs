//! Grades of single cases, and the scores that a harness reported over them.

use super::Judgment;
use super::json::{self, is_default};
use super::response::{first_trial, is_first_trial};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// One grader's judgment of one trial.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grade {
    /// The case's task.
    pub task: String,
    /// The case's id.
    #[serde(deserialize_with = "json::id")]
    pub case: String,
    /// Counted from 1.
    #[serde(default = "first_trial", skip_serializing_if = "is_first_trial")]
    pub trial: u32,
    /// The metric's name.
    pub metric: String,
    /// Null when the grader gave no finite number.
    #[serde(deserialize_with = "score")]
    pub score: Option<f64>,
    /// The case's share in a weighted mean, such as its word count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight: Option<f64>,
    /// The grader found no answer in the output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unparsed: bool,
    /// The harness replaced the grader's score by hand; this is what the grader gave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edited_from: Option<f64>,
    /// The part of the output that was graded.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub extracted: Option<String>,
    /// The grader's explanation.
    #[serde(default, deserialize_with = "json::optional_text", skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The call to the model that gave the grade.
    #[serde(default, deserialize_with = "json::if_it_fits", skip_serializing_if = "is_default")]
    pub judge: Option<Box<Judgment>>,
}

fn score<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) if text.trim().parse::<f64>().is_err() => {
            Err(serde::de::Error::custom("`score` must be a number, true, false or null"))
        }
        Value::Array(_) | Value::Object(_) => Err(serde::de::Error::custom("`score` must be one number")),
        value => Ok(json::number(&value)),
    }
}

impl Grade {
    /// The same grade without any text.
    pub fn bare(&self) -> Self {
        Self {
            task: self.task.clone(),
            case: self.case.clone(),
            metric: self.metric.clone(),
            extracted: None,
            reason: None,
            judge: None,
            ..*self
        }
    }

    /// Whether [`Self::bare`] leaves anything out.
    pub fn has_text(&self) -> bool {
        self.extracted.is_some() || self.reason.is_some() || self.judge.is_some()
    }
}

/// How a task's score follows from its grades.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Metric {
    /// As grades and scores spell it.
    pub name: String,
    /// From the scores of cases to that of the task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aggregation: Aggregation,
    /// From the trials of a case to its score.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reducer: Reducer,
    /// Whether a fall is an improvement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lower_is_better: bool,
}

impl Metric {
    pub(crate) fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The form in which names are compared. A name may be written `name,filter`, and the filter `none` is no filter.
    pub fn plain_name(name: &str) -> &str {
        name.trim_end_matches(",none")
    }

    /// A metric answers to its full name, and to the part before its filter. It never answers to a substring.
    pub fn answers_to(name: &str, wanted: &str) -> bool {
        name == wanted || name.split_once(',').is_some_and(|(unfiltered, _)| unfiltered == wanted)
    }
}

/// From the scores of cases to the score of a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Aggregation {
    /// The mean, weighted where grades have weights.
    #[default]
    Mean,
    /// The middle score.
    Median,
    /// The exponential of minus the mean log-likelihood.
    Perplexity,
    /// Minus the mean log-likelihood, in bits.
    Bits,
    /// Code in the harness that `evl` does not run.
    Custom,
}

/// From the trials of a case to the score of the case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reducer {
    /// The mean of the trials.
    #[default]
    Mean,
    /// The middle trial.
    Median,
    /// The commonest score.
    Mode,
    /// The best trial.
    Max,
    /// 1 if at least this many trials pass.
    AtLeast(u32),
    /// The chance that one of this many trials passes.
    PassAt(u32),
}

/// A score as the harness reported it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Headline {
    /// A task or a suite.
    pub task: String,
    pub metric: String,
    /// Null when the harness gave no finite number.
    #[serde(deserialize_with = "score")]
    pub score: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stderr: Option<f64>,
    /// How many cases the harness says that it counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cases: Option<u64>,
}

impl Headline {
    pub fn new(task: &str, metric: &str, score: Option<f64>) -> Self {
        Self {
            task: task.into(),
            metric: metric.into(),
            score: score.filter(|score| score.is_finite()),
            ..Self::default()
        }
    }
}

/// What the harness said once it had stopped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    #[serde(skip_serializing_if = "is_default")]
    pub scores: Vec<Headline>,
    /// Why the harness stopped early.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub defects: Vec<Defect>,
}

impl Summary {
    /// The same scores and the same classes of fault, without any words.
    pub fn bare(&self) -> Self {
        let mut bare = self.clone();
        if let Some(why) = &mut bare.unfinished {
            *why = "its harness stopped early".into();
        }
        for defect in &mut bare.defects {
            match defect {
                Defect::Identity(words)
                | Defect::Execution(words)
                | Defect::Contract(words)
                | Defect::Evidence(words) => {
                    *words = "its log shows a fault, whose description is kept with the run's text".into();
                }
                Defect::Note(words) => *words = "its log has a note, which is kept with the run's text".into(),
            }
        }
        bare
    }
}

/// A fault that only the reader of a format can see.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Defect {
    Identity(String),
    Execution(String),
    Contract(String),
    Evidence(String),
    /// Worth knowing, and no failure.
    Note(String),
}

/// Tasks and other suites under one name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Suite {
    /// Tasks and other suites.
    pub members: Vec<String>,
    /// How their scores make its own.
    #[serde(default)]
    pub aggregation: SuiteRule,
}

/// How a suite's score follows from its members.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SuiteRule {
    /// The mean over all leaf tasks.
    #[default]
    Average,
    /// The mean over direct members, each nested suite being the mean of its leaves.
    AverageOfAverages,
    /// The mean over leaf tasks, weighted by their number of cases.
    Weighted,
    /// The members are shown, and the suite has no score.
    DisplayOnly,
    /// The suite has no score.
    None,
    /// The log gives the suite's score but not its rule.
    Unrecorded,
}
