//! The built-in graders. Each may first pick the answer out of the output with a pattern.

use crate::error::{Error, Result};
use crate::evidence::{Grade, Metric, Response, Status, json};
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::LazyLock;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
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
}

impl Grader {
    pub fn metric(&self) -> Metric {
        Metric::named(self.name.clone().unwrap_or_else(|| json::text(&serde_json::json!(self.kind)).into()))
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
        let mut names = std::collections::BTreeSet::new();
        let compile = |grader: &Grader| {
            let regex = |pattern: &String, ignore_case| {
                RegexBuilder::new(pattern)
                    .case_insensitive(ignore_case)
                    .build()
                    .map_err(|error| Error::input(format!("a grader's pattern is invalid: {error}")))
            };
            let metric = grader.metric().name;
            match grader.kind {
                GraderKind::Regex if grader.pattern.is_none() => Err(Error::input("the regex grader needs a pattern")),
                kind if (kind == GraderKind::Command) == grader.command.is_empty() => {
                    Err(Error::input("a command goes with the command grader, and with no other"))
                }
                _ if !names.insert(metric.clone()) => {
                    Err(Error::input(format!("two graders are called {metric}")).hint("give one a name"))
                }
                _ => Ok(Compiled {
                    pattern: grader.pattern.as_ref().map(|pattern| regex(pattern, grader.ignore_case)).transpose()?,
                    ignore: grader.ignore.iter().map(|pattern| regex(pattern, false)).collect::<Result<_>>()?,
                    grader: grader.clone(),
                    metric,
                }),
            }
        };
        graders.iter().map(compile).collect::<Result<_>>().map(Self)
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
    fn grade(&self, response: &Response, output: &str) -> Result<Grade> {
        let mut grade = response.grade(&self.metric, None);
        let (kind, picked) = (self.grader.kind, self.pick(output));
        if kind == GraderKind::Command {
            (grade.score, grade.reason) = super::command::ask(&self.grader.command, response)?;
            return Ok(grade);
        }
        let target = match &response.target {
            None if kind != GraderKind::Json => {
                return Ok(Grade { reason: Some("the case has no target".into()), ..grade });
            }
            target => target.as_deref().unwrap_or_default(),
        };
        // Some harnesses give a list of targets, any of which will do.
        let targets = json::parse::<Vec<String>>(target.as_bytes())
            .ok()
            .filter(|all| !all.is_empty() && kind != GraderKind::Json)
            .unwrap_or_else(|| vec![target.into()]);
        let answer = picked.and_then(|picked| self.read(picked));
        let is_right = answer.is_some_and(|answer| targets.iter().any(|target| self.accepts(answer, target, response)));
        grade.score = Some(f64::from(is_right && response.status == Status::Ok));
        (grade.unparsed, grade.extracted) =
            (answer.is_none(), answer.filter(|answer| *answer != output).map(Into::into));
        Ok(grade)
    }

    fn pick<'a>(&self, output: &'a str) -> Option<&'a str> {
        let Some(pattern) = &self.pattern else { return Some(output) };
        let mut matches = pattern.captures_iter(output);
        let chosen = match usize::try_from(self.grader.select) {
            Ok(place) => matches.nth(place),
            Err(_) => matches.collect::<Vec<_>>().into_iter().nth_back(self.grader.select.unsigned_abs() as usize - 1),
        }?;
        chosen
            .iter()
            .skip(1)
            .flatten()
            .find(|group| !group.is_empty())
            .or(chosen.get(0).filter(|_| chosen.len() == 1))
            .map(|found| found.as_str())
    }

    /// The part of the picked text that the grader judges. None if it holds no answer.
    fn read<'a>(&self, text: &'a str) -> Option<&'a str> {
        static LETTER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:(?i:answer)(?: is)?\W{1,6}([A-Z])\b)|(?:\A\W*([A-Z])(?:\W*\z|[.):]))|(?:\(([A-Z])\))")
                .expect("a fixed pattern")
        });
        match self.grader.kind {
            GraderKind::Numeric => last_number(text).map(|(spelled, _)| spelled),
            GraderKind::Choice => {
                let found: Vec<_> = LETTER.captures_iter(text).collect();
                found
                    .iter()
                    .rev()
                    .find_map(|found| found.get(1))
                    .or_else(|| found.first()?.iter().skip(1).flatten().next())
                    .map(|letter| letter.as_str())
            }
            GraderKind::Json => json::value(text.as_bytes()).is_ok().then_some(text),
            _ => Some(text),
        }
    }

    fn accepts(&self, answer: &str, target: &str, response: &Response) -> bool {
        let plain = |text: &str| {
            let text =
                self.ignore.iter().fold(text.to_owned(), |text, pattern| pattern.replace_all(&text, "").into_owned());
            if self.grader.ignore_case { text.trim().to_lowercase() } else { text.trim().to_owned() }
        };
        match self.grader.kind {
            GraderKind::Exact | GraderKind::Regex | GraderKind::Command => plain(answer) == plain(target),
            GraderKind::Contains => !plain(target).is_empty() && plain(answer).contains(&plain(target)),
            GraderKind::Numeric => last_number(answer)
                .zip(last_number(target))
                .is_some_and(|((_, a), (_, b))| (a - b).abs() <= self.grader.tolerance),
            GraderKind::Choice => {
                let option = answer
                    .bytes()
                    .next()
                    .and_then(|letter| response.choices.get(usize::from(letter.wrapping_sub(b'A'))));
                target.trim().trim_matches(['(', ')']).eq_ignore_ascii_case(answer)
                    || option.is_some_and(|option| plain(&json::text(option)) == plain(target))
            }
            GraderKind::Json => json::value(answer.as_bytes()).is_ok_and(|answer| {
                let wanted =
                    json::value(target.as_bytes()).ok().filter(|wanted| wanted.is_object() || wanted.is_array());
                self.grader.keys.iter().all(|key| answer.get(key).is_some())
                    && wanted.is_none_or(|wanted| has_shape(&answer, &wanted))
            }),
        }
    }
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
