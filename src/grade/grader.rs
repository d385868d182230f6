//! The built-in graders. Each may first pick the answer out of the output with a pattern.

#[cfg(feature = "native")]
use super::command::ask_program;
use super::ported::{Ported, Scored};
use crate::error::{Error, Result};
use crate::evidence::{Grade, Metric, Response, Status, json};
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// The built-in graders.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[cfg_attr(feature = "native", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GraderKind {
    /// The answer is the target, apart from space around it
    #[default]
    Exact,
    /// The answer holds the target
    Contains,
    /// What the pattern picks out is the target
    Regex,
    /// The last number in the answer is the target's, within the tolerance
    Numeric,
    /// The answer names the target's option, by its letter
    Choice,
    /// The answer is JSON with the members and types of the target, and the keys asked for
    Json,
    /// A program gives the score
    Command,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grader {
    pub kind: GraderKind,
    /// The metric's name. The default is the kind.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub name: Option<String>,
    /// Picks out the answer: its first group that matched, or else the whole match.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub pattern: Option<String>,
    /// Which match to take, from 0; -1 is the last.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub select: i64,
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub ignore_case: bool,
    /// Patterns to remove from both the answer and the target.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub ignore: Vec<String>,
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub tolerance: f64,
    /// For `json`: members that must be there.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub keys: Vec<String>,
    /// For `command`: the program and its arguments.
    #[serde(default, skip_serializing_if = "json::is_default")]
    pub command: Vec<String>,
    /// A harness's own scorer, which then decides alone. `evl` infers it from a log; it is not written by hand.
    #[serde(default, skip_serializing_if = "json::is_default")]
    #[schemars(with = "Option<Value>")]
    pub harness: Option<Ported>,
}

impl Grader {
    pub fn metric(&self) -> Metric {
        Metric::named(self.name.as_deref().unwrap_or(self.kind.into()))
    }
}

/// Graders, ready to use.
#[derive(Clone)]
pub struct GraderSet(Vec<Compiled>);

#[derive(Clone)]
struct Compiled {
    grader: Grader,
    metric: String,
    pattern: Option<Regex>,
    ignore: Vec<Regex>,
}

impl GraderSet {
    pub fn new(graders: &[Grader]) -> Result<Self> {
        let mut names = BTreeSet::new();
        let mut compiled = Vec::new();
        for grader in graders {
            if grader.kind == GraderKind::Regex && grader.pattern.is_none() {
                return Err(Error::input("the regex grader needs a pattern"));
            }
            if (grader.kind == GraderKind::Command) == grader.command.is_empty() {
                return Err(Error::input("a command goes with the command grader, and with no other"));
            }
            let metric = grader.metric().name;
            if !names.insert(metric.clone()) {
                return Err(Error::input(format!("two graders are called {metric}")).hint("give one a name"));
            }
            compiled.push(Compiled::new(grader.clone(), metric)?);
        }
        Ok(Self(compiled))
    }

    pub fn graders(&self) -> impl Iterator<Item = &Grader> {
        self.0.iter().map(|compiled| &compiled.grader)
    }

    /// One grade from each grader. An error has none, so that it stays an error and is not a wrong answer.
    pub fn grade(&self, response: &Response) -> Result<Vec<Grade>> {
        let Some(output) = response.output.as_deref().filter(|_| response.status != Status::Error) else {
            return Ok(Vec::new());
        };
        self.0.iter().map(|compiled| compiled.grade(response, output)).collect()
    }
}

impl Compiled {
    fn new(grader: Grader, metric: String) -> Result<Self> {
        if grader.harness.as_ref().is_some_and(|scorer| !scorer.is_supported()) {
            return Err(Error::input(format!("the grader of {metric} has a pattern that only Python can match")));
        }
        let pattern = match &grader.pattern {
            Some(pattern) => Some(compile(pattern, grader.ignore_case)?),
            None => None,
        };
        let ignore = grader.ignore.iter().map(|pattern| compile(pattern, false)).collect::<Result<_>>()?;
        Ok(Self { grader, metric, pattern, ignore })
    }

    fn grade(&self, response: &Response, output: &str) -> Result<Grade> {
        let mut grade = response.grade(&self.metric, None);
        if self.grader.kind == GraderKind::Command {
            return ask_program(&self.grader.command, response, grade);
        }
        if response.target.is_none() && self.grader.kind != GraderKind::Json {
            return Ok(Grade { reason: Some("the case has no target".into()), ..grade });
        }
        let target = response.target.as_deref().unwrap_or_default();
        let scored = match &self.grader.harness {
            Some(scorer) => scorer.score(response, output, target),
            None => Ok(self.score(response, output, target)),
        };
        let Ok(Scored { is_right, answer }) = scored else {
            return Ok(Grade { reason: Some("the log does not show how the harness scores this".into()), ..grade });
        };
        grade.score = Some(f64::from(is_right));
        grade.unparsed = answer.is_none();
        grade.extracted = answer.filter(|answer| answer != output).map(Cow::into_owned);
        Ok(grade)
    }

    fn score<'a>(&self, response: &Response, output: &'a str, target: &str) -> Scored<'a> {
        let Some(answer) = self.pick(output).and_then(|picked| self.read(picked)) else { return Scored::NO_ANSWER };
        let is_accepted = match self.listed_targets(target) {
            Some(targets) => targets.iter().any(|target| self.accepts(answer, target, response)),
            None => self.accepts(answer, target, response),
        };
        Scored::new(is_accepted && response.status == Status::Ok, answer)
    }

    /// Some harnesses give a list of targets, any of which will do.
    fn listed_targets(&self, target: &str) -> Option<Vec<String>> {
        if self.grader.kind == GraderKind::Json || !target.trim_start().starts_with('[') {
            return None;
        }
        json::parse(target.as_bytes()).ok().filter(|targets: &Vec<String>| !targets.is_empty())
    }

    fn pick<'a>(&self, output: &'a str) -> Option<&'a str> {
        let Some(pattern) = &self.pattern else { return Some(output) };
        let mut matches = pattern.captures_iter(output);
        let chosen = match usize::try_from(self.grader.select) {
            Ok(place) => matches.nth(place),
            Err(_) => matches.collect::<Vec<_>>().into_iter().nth_back(self.grader.select.unsigned_abs() as usize - 1),
        }?;
        if chosen.len() == 1 {
            return Some(chosen.get(0)?.as_str());
        }
        let mut groups = chosen.iter().skip(1).flatten();
        Some(groups.find(|group| !group.is_empty())?.as_str())
    }

    /// The part of the picked text that the grader judges. None if it holds no answer.
    fn read<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self.grader.kind {
            GraderKind::Numeric => last_number(text).map(|(spelled, _)| spelled),
            GraderKind::Choice => option_letter(text),
            GraderKind::Json => json::value(text.as_bytes()).is_ok().then_some(text),
            _ => Some(text),
        }
    }

    fn accepts(&self, answer: &str, target: &str, response: &Response) -> bool {
        match self.grader.kind {
            GraderKind::Exact | GraderKind::Regex | GraderKind::Command => self.plain(answer) == self.plain(target),
            GraderKind::Contains => {
                let target = self.plain(target);
                !target.is_empty() && self.plain(answer).contains(&*target)
            }
            GraderKind::Numeric => match (last_number(answer), last_number(target)) {
                (Some((_, given)), Some((_, wanted))) => (given - wanted).abs() <= self.grader.tolerance,
                _ => false,
            },
            GraderKind::Choice => {
                let place = answer.bytes().next().map(|letter| usize::from(letter.wrapping_sub(b'A')));
                let option = place.and_then(|place| response.choices.get(place));
                target.trim().trim_matches(['(', ')']).eq_ignore_ascii_case(answer)
                    || option.is_some_and(|option| self.plain(&json::text(option)) == self.plain(target))
            }
            GraderKind::Json => {
                let Ok(answer) = json::value(answer.as_bytes()) else { return false };
                let wanted = json::value(target.as_bytes()).unwrap_or_default();
                let is_shape = wanted.is_object() || wanted.is_array();
                let has_keys = self.grader.keys.iter().all(|key| answer.get(key).is_some());
                has_keys && (!is_shape || has_shape(&answer, &wanted))
            }
        }
    }

    /// `text` without what the grader ignores.
    fn plain<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.ignore.is_empty() && !self.grader.ignore_case {
            return text.trim().into();
        }
        let mut text = text.to_owned();
        for pattern in &self.ignore {
            text = pattern.replace_all(&text, "").into_owned();
        }
        if self.grader.ignore_case { text.trim().to_lowercase().into() } else { text.trim().to_owned().into() }
    }
}

fn compile(pattern: &str, ignore_case: bool) -> Result<Regex> {
    let regex = RegexBuilder::new(pattern).case_insensitive(ignore_case).build();
    regex.map_err(|error| Error::input(format!("a grader's pattern is invalid: {error}")))
}

#[cfg(not(feature = "native"))]
fn ask_program(_command: &[String], _response: &Response, _grade: Grade) -> Result<Grade> {
    Err(Error::environment("this build cannot run a program as a grader"))
}

/// The last letter that is called the answer, or else the first that stands as an option's label.
fn option_letter(text: &str) -> Option<&str> {
    static LETTER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:(?i:answer)(?: is)?\W{1,6}([A-Z])\b)|(?:\A\W*([A-Z])(?:\W*\z|[.):]))|(?:\(([A-Z])\))")
            .expect("a fixed pattern")
    });
    let found: Vec<_> = LETTER.captures_iter(text).collect();
    if let Some(stated) = found.iter().rev().find_map(|found| found.get(1)) {
        return Some(stated.as_str());
    }
    Some(found.first()?.iter().skip(1).flatten().next()?.as_str())
}

fn last_number(text: &str) -> Option<(&str, f64)> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:\B-)?(?:[0-9]{1,3}(?:,[0-9]{3})+\b(?:\.[0-9]+)?|[0-9]*\.?[0-9]+)(?:[eE][-+]?[0-9]+)?")
            .expect("a fixed pattern")
    });
    let spelled = NUMBER.find_iter(text).last()?.as_str();
    Some((spelled, spelled.replace(',', "").parse().ok()?))
}

fn has_shape(value: &Value, wanted: &Value) -> bool {
    match (value, wanted) {
        (Value::Object(members), Value::Object(wanted)) => {
            wanted.iter().all(|(key, wanted)| members.get(key).is_some_and(|member| has_shape(member, wanted)))
        }
        (Value::Array(items), Value::Array(wanted)) => {
            wanted.first().is_none_or(|wanted| items.iter().all(|item| has_shape(item, wanted)))
        }
        _ => wanted.is_null() || std::mem::discriminant(value) == std::mem::discriminant(wanted),
    }
}

#[cfg(test)]
mod tests {
    use super::GraderKind::*;
    use super::*;

    #[test]
    fn each_grader_accepts_and_refuses_what_it_should() {
        for (kind, output, target, score) in [
            (Exact, " Paris\n", "Paris", 1.0),
            (Exact, "paris", "Paris", 0.0),
            (Exact, "b", r#"["a", "b"]"#, 1.0),
            (Contains, "It is Paris.", "Paris", 1.0),
            (Contains, "anything", " ", 0.0),
            (Numeric, "3 + 4 gives 1,234.50.", "1234.5", 1.0),
            (Numeric, "10-3", "3", 1.0),
            (Numeric, "it is -3", "3", 0.0),
            (Choice, "A good question. The answer is (C).", "C", 1.0),
            (Choice, "A good question.", "A", 0.0),
            (Choice, "B) blue", "blue", 1.0),
            (Json, r#"{"n": 5, "tags": ["x"], "more": 1}"#, r#"{"n": 0, "tags": [""]}"#, 1.0),
            (Json, r#"{"n": "5"}"#, r#"{"n": 0}"#, 0.0),
            (Json, "```json\n{}\n```", "{}", 0.0),
        ] {
            let response = Response {
                output: Some(output.into()),
                target: Some(target.into()),
                choices: vec!["red".into(), "blue".into()],
                ..Response::new("t", "c")
            };
            let grades = GraderSet::new(&[Grader { kind, ..Grader::default() }]).unwrap().grade(&response).unwrap();
            assert_eq!(grades[0].score, Some(score), "{kind:?} on {output}");
        }
    }
}
