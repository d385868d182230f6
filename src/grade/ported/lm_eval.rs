//! lm-eval 0.4: `process_results` in api/task.py, `exact_match` in api/metrics.py, and filters/.

use super::{Scored, unanimous};
use crate::evidence::Response;
use crate::grade::python::{self, Pattern, Unsure};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// `exact_match`, after a chain of filters that ends in `take_first`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExactMatch {
    pub filters: Vec<Filter>,
    /// What `remove_whitespace` may have meant in the version that ran.
    pub trims: Vec<Trim>,
    /// How many answers each case has. Where they differ, the output lists them all.
    pub repeats: usize,
    /// If there are any, a target is the index of one of these.
    pub choices: Vec<String>,
    pub regexes_to_ignore: Vec<Pattern>,
    pub ignore_case: bool,
    pub ignore_punctuation: bool,
    pub ignore_numbers: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "function", rename_all = "snake_case", deny_unknown_fields)]
pub enum Filter {
    Regex {
        #[serde(default = "default_pattern")]
        regex_pattern: Pattern,
        #[serde(default)]
        group_select: isize,
        #[serde(default = "default_fallback")]
        fallback: String,
    },
    RemoveWhitespace,
    Lowercase,
    Uppercase,
}

fn default_pattern() -> Pattern {
    Pattern::new(r"#### (\-?[0-9\.\,]+)")
}

fn default_fallback() -> String {
    "[invalid]".into()
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trim {
    OneSpace,
    Start,
    BothEnds,
}

impl ExactMatch {
    pub(super) fn is_supported(&self) -> bool {
        let can_filter = |filter: &Filter| match filter {
            Filter::Regex { regex_pattern, .. } => regex_pattern.is_supported(),
            _ => true,
        };
        self.filters.iter().all(can_filter) && self.regexes_to_ignore.iter().all(Pattern::is_supported)
    }

    pub(super) fn score<'a>(&self, output: &'a str, target: &str) -> Result<Scored<'a>, Unsure> {
        let mut first = Cow::from(output);
        if self.repeats > 1
            && let Ok(mut answers) = serde_json::from_str::<Vec<String>>(output)
            && answers.len() == self.repeats
        {
            first = answers.swap_remove(0).into();
        }
        if !self.filters.contains(&Filter::RemoveWhitespace) {
            return self.score_one(first, target, Trim::BothEnds);
        }
        unanimous(self.trims.iter().map(|&trim| self.score_one(first.clone(), target, trim)))
    }

    fn score_one<'a>(&self, mut answer: Cow<'a, str>, target: &str, trim: Trim) -> Result<Scored<'a>, Unsure> {
        let mut is_found = true;
        for filter in &self.filters {
            answer = match filter {
                Filter::Regex { regex_pattern, group_select, fallback } => {
                    let found = match &answer {
                        Cow::Borrowed(text) => extract(regex_pattern, *group_select, text)?.map(Cow::from),
                        Cow::Owned(text) => extract(regex_pattern, *group_select, text)?.map(|s| s.to_owned().into()),
                    };
                    is_found = found.is_some();
                    found.unwrap_or_else(|| fallback.clone().into())
                }
                Filter::RemoveWhitespace => trim.apply(&answer).to_owned().into(),
                Filter::Lowercase => answer.to_lowercase().into(),
                Filter::Uppercase => answer.to_uppercase().into(),
            };
        }
        let is_right = self.accepts(&answer, target)?;
        Ok(Scored { is_right, answer: is_found.then_some(answer) })
    }

    fn accepts(&self, answer: &str, target: &str) -> Result<bool, Unsure> {
        let answer = self.normalized(answer)?;
        if !self.choices.is_empty() {
            let choice = target.parse().ok().and_then(|index: usize| self.choices.get(index));
            return Ok(answer == self.normalized(choice.ok_or(Unsure)?)?);
        }
        let whole = self.normalized(target)?;
        // Before 0.4.3 a log has JSON's `true` for a target that was compared as Python's `True`.
        let may_be_respelled = self.trims.contains(&Trim::OneSpace) && ["true", "false"].contains(&target);
        if may_be_respelled && !self.ignore_case && answer.eq_ignore_ascii_case(target) {
            return Err(Unsure);
        }
        if !target.starts_with('[') || !target.ends_with(']') {
            return Ok(answer == whole);
        }
        // The log spells a list of targets just as it spells one target that looks like a list.
        let Some(targets) = python::string_list(target) else {
            return if whole.contains(&*answer) { Err(Unsure) } else { Ok(false) };
        };
        for target in &targets {
            if answer == self.normalized(target)? {
                return Ok(true);
            }
        }
        if answer == whole { Err(Unsure) } else { Ok(false) }
    }

    /// The patterns go first, so they see the original case. No space is stripped.
    fn normalized<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Unsure> {
        // NumPy's strings drop a final NUL, and are cut where lowering makes them longer.
        if text.contains('\0') || (self.ignore_case && text.contains('İ')) {
            return Err(Unsure);
        }
        let mut text = Cow::from(text);
        for pattern in &self.regexes_to_ignore {
            text = pattern.replace(text, false)?;
        }
        if self.ignore_case
            && let Cow::Owned(lowered) = python::lower(&text)
        {
            text = lowered.into();
        }
        let is_ignored = |c: char| {
            (self.ignore_punctuation && c.is_ascii_punctuation()) || (self.ignore_numbers && c.is_ascii_digit())
        };
        if (self.ignore_punctuation || self.ignore_numbers) && text.contains(is_ignored) {
            text = text.replace(is_ignored, "").into();
        }
        Ok(text)
    }
}

/// One item of `re.findall`, stripped. None where the filter gives its fallback.
fn extract<'a>(pattern: &Pattern, place: isize, text: &'a str) -> Result<Option<&'a str>, Unsure> {
    let found = if place == 0 {
        pattern.search(text, 0)?
    } else {
        let mut all = pattern.find_all(text)?;
        if all.is_empty() {
            return Ok(None);
        }
        let index = if place < 0 { all.len().checked_add_signed(place) } else { Some(place.unsigned_abs()) };
        Some(all.swap_remove(index.filter(|&index| index < all.len()).ok_or(Unsure)?))
    };
    let Some(found) = found else { return Ok(None) };
    let answer = match found.groups().len() {
        0 => Some(found.whole()),
        1 => Some(found.first_group()),
        _ => found.groups().flatten().find(|group| !group.is_empty()),
    };
    Ok(answer.map(python::strip))
}

impl Trim {
    fn apply(self, text: &str) -> &str {
        match self {
            Self::OneSpace => text.strip_prefix(' ').unwrap_or(text),
            Self::Start => text.trim_start_matches(python::is_space),
            Self::BothEnds => python::strip(text),
        }
    }
}

/// `acc`, `acc_norm` or `acc_bytes` of a multiple-choice task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LikeliestChoice {
    pub per: LikelihoodPer,
    /// What may stand before the choice in each continuation.
    pub delimiters: Vec<String>,
    /// The template or the document's field that gives the target. None where code gives it.
    pub doc_to_target: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LikelihoodPer {
    Choice,
    Character,
    Byte,
}

impl LikeliestChoice {
    /// `output` lists the log-likelihood of each continuation.
    pub(super) fn score<'a>(&self, output: &'a str, target: &str, response: &Response) -> Result<Scored<'a>, Unsure> {
        let options = &response.continuations;
        let likelihoods: Vec<f64> = serde_json::from_str(output).map_err(|_| Unsure)?;
        let (first, others) = options.split_first().ok_or(Unsure)?;
        // Where the context varies instead, the target is the shared continuation and the right index is not logged.
        let varies_context = others.iter().all(|other| other.ends_with(first));
        if varies_context || likelihoods.len() != options.len() {
            return Err(Unsure);
        }
        let fitting = self.delimiters.iter().filter(|start| options.iter().all(|option| option.starts_with(*start)));
        unanimous(fitting.map(|delimiter| {
            let choices: Vec<_> = options.iter().map(|option| &option[delimiter.len()..]).collect();
            let picked = self.pick(&likelihoods, &choices)?;
            Ok(Scored::new(self.is_target(picked, &choices, target, response)?, output))
        }))
    }

    /// Of equally likely choices, the first.
    fn pick(&self, likelihoods: &[f64], choices: &[&str]) -> Result<usize, Unsure> {
        let mut best = f64::NEG_INFINITY;
        let mut picked = 0;
        for (index, (likelihood, choice)) in likelihoods.iter().zip(choices).enumerate() {
            let length = match self.per {
                LikelihoodPer::Choice => 1,
                LikelihoodPer::Character => choice.chars().count(),
                LikelihoodPer::Byte => choice.len(),
            };
            let rate = likelihood / length as f64;
            if rate.is_nan() {
                return Err(Unsure);
            }
            if rate > best {
                best = rate;
                picked = index;
            }
        }
        Ok(picked)
    }

    /// A target is an index, a list of indexes or a choice's text, and the log spells them all as text.
    fn is_target(&self, picked: usize, choices: &[&str], target: &str, response: &Response) -> Result<bool, Unsure> {
        let by_text = choices.iter().position(|choice| *choice == target).map(|index| index == picked);
        let by_index = match target {
            "True" | "true" => Some(picked == 1),
            "False" | "false" => Some(picked == 0),
            _ if target.starts_with('[') => {
                serde_json::from_str(target).ok().map(|indexes: Vec<usize>| indexes.contains(&picked))
            }
            _ => target.parse().ok().filter(|&index: &usize| index < choices.len()).map(|index| index == picked),
        };
        let Some(source) = &self.doc_to_target else {
            return match (by_text, by_index) {
                (Some(one), Some(other)) if one != other => Err(Unsure),
                _ => by_text.or(by_index).ok_or(Unsure),
            };
        };
        // A field keeps its type. What a template gives is text, unless it is digits or a list.
        let is_text = match response.document.as_ref().ok_or(Unsure)?.get(source) {
            Some(field) => field.is_string(),
            None => !target.starts_with('[') && !target.bytes().all(|byte| byte.is_ascii_digit()),
        };
        if is_text { Ok(by_text.unwrap_or(false)) } else { by_index.ok_or(Unsure) }
    }
}
