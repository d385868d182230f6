//! The facts about a case and its trials: digests, counts and flags of a fixed size, whatever the size of the text.

use super::response::is_truncation;
use super::text::Asked;
use super::{Absence, CaseText, Digest, Fields, Label, Response, Status, Usage};
use std::sync::Arc;

#[derive(Debug, Default)]
pub struct Case {
    pub id: String,
    pub native_id: Option<String>,
    pub position: u64,
    pub content: Option<Box<Content>>,
    pub trials: Vec<Trial>,
    pub group: Option<String>,
    pub segments: Fields,
    /// Oldest first.
    pub labels: Vec<Label>,
    pub absence: Option<Absence>,
    /// All of its words, or None if they were not kept. No verdict may depend on it; see [`super::Run::texts`].
    pub text: Option<Box<CaseText>>,
}

/// The digests of what a case asks, part for part as in [`Asked`].
#[derive(Debug, Clone)]
pub struct Content {
    pub document: Option<Digest>,
    pub input: Option<Digest>,
    pub target: Option<Digest>,
    /// The input, the choices and the target.
    pub question: Option<Digest>,
    pub system: Option<Digest>,
    pub examples: Option<Digest>,
    pub prompt: Option<Digest>,
    pub is_rendered: bool,
    pub sent_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Trial {
    pub number: u32,
    /// False when only grades were recorded.
    pub answered: bool,
    pub status: Status,
    pub error_class: Option<Arc<str>>,
    pub finish: Option<Arc<str>>,
    pub cached: bool,
    /// A secret or a masked value was taken out of the response, after its grader had seen it.
    pub redacted: bool,
    pub retries: u32,
    pub usage: Usage,
    pub latency_ms: Option<f64>,
    pub cost: Option<f64>,
    pub output: Option<Output>,
    pub grades: Vec<Mark>,
}

/// The facts about a trial's output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Output {
    pub digest: Digest,
    pub is_blank: bool,
    /// The target stands in it as a word of its own.
    pub holds_target: bool,
    /// It gives the likelihoods of options, and is no generated text.
    pub is_likelihoods: bool,
}

/// A recorded grade, without its words.
#[derive(Debug, Clone, Default)]
pub struct Mark {
    pub metric: Arc<str>,
    pub score: Option<f64>,
    pub weight: Option<f64>,
    pub unparsed: bool,
    pub edited_from: Option<f64>,
    pub state: super::GradeState,
}

impl Content {
    pub(super) fn of(asked: &Asked, response: &Response) -> Self {
        let digest = |text: &Option<std::borrow::Cow<str>>| text.as_deref().map(Digest::of);
        let prompt = digest(&asked.prompt);
        let input = if asked.input == asked.prompt { prompt } else { digest(&asked.input) };
        let target = digest(&asked.target);
        let question = input.map(|input| {
            let choices = response.choices.iter().map(|choice| Digest::of_value(choice).0);
            Digest::of_parts([input.0, target.map_or([0; 32], |target| target.0)].into_iter().chain(choices))
        });
        let sent = response.messages.iter().filter_map(|turn| turn.content.as_str()).chain(response.prompt.as_deref());
        Self {
            document: asked.document.as_deref().map(Digest::of_value),
            input,
            target,
            question,
            system: digest(&asked.system),
            examples: digest(&asked.examples),
            prompt,
            is_rendered: response.messages.is_empty(),
            sent_bytes: sent.map(str::len).sum(),
        }
    }

    /// What makes the case the case that it is: its document and target, or else its question.
    pub fn digest(&self) -> Digest {
        match self.document {
            Some(document) => Digest::of_parts([Some(document), self.target].iter().flatten().map(|part| part.0)),
            None => self.question.unwrap_or(Digest([0; 32])),
        }
    }

    /// Everything that was sent.
    pub fn request_digest(&self) -> Option<Digest> {
        let parts = [self.system, self.examples, Some(self.prompt?)];
        Some(Digest::of_parts(parts.iter().flatten().map(|part| part.0)))
    }
}

impl Output {
    pub(super) fn of(output: &str, response: &Response) -> Self {
        let target = response.target.as_deref().unwrap_or_default().trim();
        Self {
            digest: Digest::of(output),
            is_blank: output.trim_start().is_empty(),
            holds_target: !target.is_empty() && holds_word(output, target),
            // A harness that keeps no continuations still writes their likelihoods as a list of negative numbers.
            is_likelihoods: !response.continuations.is_empty() || output.starts_with("[-"),
        }
    }
}

fn holds_word(text: &str, word: &str) -> bool {
    let is_edge = |neighbour: Option<char>| neighbour.is_none_or(|neighbour| !neighbour.is_alphanumeric());
    memchr::memmem::find_iter(text.as_bytes(), word)
        .any(|at| is_edge(text[..at].chars().next_back()) && is_edge(text[at + word.len()..].chars().next()))
}

impl Trial {
    pub fn is_truncated(&self) -> bool {
        self.finish.as_deref().is_some_and(is_truncation)
    }

    pub fn grade(&self, metric: &str) -> Option<&Mark> {
        self.grades.iter().find(|grade| *grade.metric == *metric)
    }
}

impl Case {
    /// The finite scores of the case's trials.
    pub fn scores(&self, metric: &str) -> impl Iterator<Item = f64> {
        self.trials.iter().filter_map(move |trial| trial.grade(metric)?.score)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Output> + Clone {
        self.trials.iter().filter(|trial| trial.status != Status::Error).filter_map(|trial| trial.output.as_ref())
    }

    pub fn has_error(&self) -> bool {
        self.trials.iter().any(|trial| trial.status == Status::Error)
    }

    /// The text of one of its trials, if the case's text was kept.
    pub fn trial_text(&self, trial: &Trial) -> Option<&super::text::TrialText> {
        self.text.as_ref()?.trial(trial.number)
    }

    /// What it asks, if its text was kept and holds that.
    pub fn asked(&self) -> Option<&Asked<'static>> {
        self.content.as_ref()?;
        Some(&self.text.as_ref()?.asked)
    }

    pub(super) fn trial_mut(&mut self, number: u32) -> &mut Trial {
        let place = match self.trials.binary_search_by_key(&number, |trial| trial.number) {
            Ok(place) => place,
            Err(place) => {
                // Most cases have one trial, and a vector would make room for four.
                if self.trials.is_empty() {
                    self.trials.reserve_exact(1);
                }
                self.trials.insert(place, Trial { number, ..Trial::default() });
                place
            }
        };
        &mut self.trials[place]
    }
}
