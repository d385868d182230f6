//! Harnesses' own scorers, step for step as in their source. Each gives the harness's score or none, never a guess.

pub mod inspect;
pub mod lm_eval;

use super::python::Unsure;
use crate::evidence::Response;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// A harness's scorer, with the settings under which it ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ported {
    LmEvalExactMatch(lm_eval::ExactMatch),
    LmEvalChoice(lm_eval::LikeliestChoice),
    Inspect(inspect::Scorer),
}

pub struct Scored<'a> {
    pub is_right: bool,
    /// The part of the output that was judged. None if it holds no answer.
    pub answer: Option<Cow<'a, str>>,
}

impl<'a> Scored<'a> {
    pub const NO_ANSWER: Self = Self { is_right: false, answer: None };

    pub fn new(is_right: bool, answer: impl Into<Cow<'a, str>>) -> Self {
        Self { is_right, answer: Some(answer.into()) }
    }
}

impl Ported {
    /// Whether its patterns can all be matched as Python would.
    pub fn is_supported(&self) -> bool {
        match self {
            Self::LmEvalExactMatch(scorer) => scorer.is_supported(),
            Self::LmEvalChoice(_) => true,
            Self::Inspect(scorer) => scorer.is_supported(),
        }
    }

    pub fn score<'a>(&self, response: &Response, output: &'a str, target: &str) -> Result<Scored<'a>, Unsure> {
        if has_spelled_surrogate(output) || has_spelled_surrogate(target) {
            return Err(Unsure);
        }
        match self {
            Self::LmEvalExactMatch(scorer) => scorer.score(output, target),
            Self::LmEvalChoice(scorer) => scorer.score(output, target, response),
            Self::Inspect(scorer) => scorer.score(output, target, response),
        }
    }
}

/// Half a surrogate pair is imported as the text of its escape, which is not what the harness saw.
fn has_spelled_surrogate(text: &str) -> bool {
    let is_surrogate = |at: usize| matches!(text.as_bytes()[at + 1..], [b'u', b'd', b'8'..=b'9' | b'a'..=b'f', ..]);
    memchr::memchr_iter(b'\\', text.as_bytes()).any(is_surrogate)
}

/// Where a log leaves open which of several things the harness did, a score stands only if they all give it.
fn unanimous<'a>(readings: impl IntoIterator<Item = Result<Scored<'a>, Unsure>>) -> Result<Scored<'a>, Unsure> {
    let mut readings = readings.into_iter();
    let first = readings.next().ok_or(Unsure)??;
    for other in readings {
        if other?.is_right != first.is_right {
            return Err(Unsure);
        }
    }
    Ok(first)
}
