//! Inspect's text scorers, from scorer/ in its source. They have changed often, so each follows the release that ran.

mod answer;
mod exact;
mod matching;

use super::{Scored, unanimous};
use crate::evidence::Response;
use crate::grade::python::{self, Pattern, Unsure};
use serde::{Deserialize, Serialize};

/// The last number of a version 0.3.N.
pub type Release = u32;

/// `casefold` takes the place of `lower`.
const CASEFOLD: Release = 43;
/// `match_all` needs a group that took part.
const MATCH_ALL_NEEDS_GROUP: Release = 245;
/// The last release before [`NEWEST`] whose source was read. Those between may behave as either.
pub const LAST_BEFORE_GAP: Release = 260;
/// Later releases are taken to behave as this one.
pub const NEWEST: Release = 299;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scorer {
    pub rule: Rule,
    /// One release for each way in which Inspect may have behaved in the run.
    pub releases: Vec<Release>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Rule {
    Includes { ignore_case: bool },
    Match { location: Location, ignore_case: bool, numeric: bool },
    Pattern { pattern: Pattern, ignore_case: bool, match_all: bool },
    Answer(AnswerShape),
    Choice { multiple_correct: bool },
    Exact,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Location {
    Begin,
    End,
    Any,
    Exact,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AnswerShape {
    Letter,
    Word,
    Line,
}

impl Scorer {
    pub(super) fn is_supported(&self) -> bool {
        match &self.rule {
            Rule::Pattern { pattern, .. } => pattern.is_supported(),
            _ => true,
        }
    }

    pub(super) fn score<'a>(&self, output: &'a str, target: &str, response: &Response) -> Result<Scored<'a>, Unsure> {
        // A sample's limit may have stopped the solver before it marked any choice.
        if matches!(self.rule, Rule::Choice { .. }) && response.finish.as_deref() == Some("truncated") {
            return Err(Unsure);
        }
        let choices = response.choices.len();
        let Some(listed) = listed_targets(target) else { return self.score_against(output, &[target], choices) };
        // An output that holds the very list suggests one target that only looks like a list.
        if output.contains(target) {
            return Err(Unsure);
        }
        self.score_against(output, &listed.iter().map(String::as_str).collect::<Vec<_>>(), choices)
    }

    fn score_against<'a>(&self, output: &'a str, targets: &[&str], choices: usize) -> Result<Scored<'a>, Unsure> {
        unanimous(self.releases.iter().map(|&release| self.rule.score(output, targets, choices, release)))
    }
}

/// The importer writes any number of targets but one as compact JSON.
fn listed_targets(target: &str) -> Option<Vec<String>> {
    if !target.starts_with('[') {
        return None;
    }
    let listed: Vec<String> = serde_json::from_str(target).ok()?;
    let is_as_imported = listed.len() != 1 && serde_json::to_string(&listed).ok()? == target;
    is_as_imported.then_some(listed)
}

impl Rule {
    /// The first release that is ported, and each later one in which the scorer changed.
    pub fn changes(&self) -> &'static [Release] {
        match self {
            Self::Includes { .. } | Self::Match { numeric: false, .. } => &[10, CASEFOLD],
            Self::Match { numeric: true, .. } => &matching::NUMERIC_CHANGES,
            Self::Pattern { .. } => &[10, MATCH_ALL_NEEDS_GROUP, NEWEST],
            Self::Answer(_) => &answer::ANSWER_CHANGES,
            Self::Choice { .. } => &answer::CHOICE_CHANGES,
            Self::Exact => &exact::CHANGES,
        }
    }

    fn score<'a>(
        &self,
        output: &'a str,
        targets: &[&str],
        choices: usize,
        release: Release,
    ) -> Result<Scored<'a>, Unsure> {
        match self {
            Self::Includes { ignore_case } => {
                let text = folded(output, *ignore_case, release);
                let is_right = targets.iter().any(|target| text.contains(&*folded(target, *ignore_case, release)));
                Ok(Scored::new(is_right, output))
            }
            Self::Match { location, ignore_case, numeric } => {
                let text = folded(python::strip(output), *ignore_case, release);
                for target in targets {
                    let target = folded(python::strip(target), *ignore_case, release);
                    if matching::matches(&text, &target, *location, *numeric, release)? {
                        return Ok(Scored::new(true, output));
                    }
                }
                Ok(Scored::new(false, output))
            }
            Self::Pattern { pattern, ignore_case, match_all } => {
                let Some(found) = pattern.search(output, 0)? else { return Ok(Scored::NO_ANSWER) };
                let mut groups: Vec<_> = found.groups().flatten().collect();
                if found.groups().len() == 0 && release >= NEWEST {
                    groups.push(found.whole());
                }
                let is_target = |group: &&str| is_among(group, targets, *ignore_case);
                // Python takes an empty match, and an empty target, for no match.
                let accepted = groups.iter().copied().find(is_target);
                let is_right = if *match_all {
                    let has_group = !groups.is_empty() || release < MATCH_ALL_NEEDS_GROUP;
                    has_group && groups.iter().all(is_target) && targets.iter().any(|target| !target.is_empty())
                } else {
                    accepted.is_some_and(|group| !group.is_empty())
                };
                Ok(Scored::new(is_right, accepted.or(groups.first().copied()).unwrap_or(found.whole())))
            }
            Self::Answer(shape) => match answer::stated(output, *shape, release)? {
                Some(answer) => Ok(Scored::new(is_among(answer, targets, true), answer)),
                None => Ok(Scored::NO_ANSWER),
            },
            Self::Choice { multiple_correct } => answer::choice(output, targets, choices, *multiple_correct, release),
            Self::Exact => Ok(Scored::new(exact::matches(output, targets, release)?, output)),
        }
    }
}

fn folded(text: &str, ignore_case: bool, release: Release) -> std::borrow::Cow<'_, str> {
    if !ignore_case {
        text.into()
    } else if release < CASEFOLD {
        python::lower(text)
    } else {
        python::casefold(text)
    }
}

fn is_among(answer: &str, targets: &[&str], ignore_case: bool) -> bool {
    if targets.contains(&answer) {
        return true;
    }
    ignore_case && targets.iter().any(|target| python::lower(target) == python::lower(answer))
}
