//! The text of a case, in the parts by which cases are compared. A [`super::Run`] holds it only to show it.

use super::{Grade, Message, Response, json};
use serde_json::Value;
use std::borrow::Cow;

/// The words of one case.
#[derive(Debug, Clone, Default)]
pub struct CaseText {
    pub asked: Asked<'static>,
    pub trials: Vec<TrialText>,
}

/// What a case asks, and how the question was put.
#[derive(Debug, Clone, Default)]
pub struct Asked<'a> {
    pub document: Option<Cow<'a, Value>>,
    pub input: Option<Cow<'a, str>>,
    pub target: Option<Cow<'a, str>>,
    pub system: Option<Cow<'a, str>>,
    /// The turns before the last one.
    pub examples: Option<Cow<'a, str>>,
    /// The last turn as sent, or the whole rendered prompt.
    pub prompt: Option<Cow<'a, str>>,
}

#[derive(Debug, Clone, Default)]
pub struct TrialText {
    pub number: u32,
    /// With the tool calls on the way to it.
    pub output: Option<String>,
    pub error: Option<String>,
    pub grades: Vec<GradeText>,
}

#[derive(Debug, Clone, Default)]
pub struct GradeText {
    pub metric: String,
    pub extracted: Option<String>,
    pub reason: Option<String>,
}

impl<'a> Asked<'a> {
    /// None if the response holds nothing of the case's text.
    pub(super) fn of(response: &'a Response) -> Option<Self> {
        let (system, turns): (Vec<_>, Vec<_>) = response.messages.iter().partition(|turn| turn.is_system());
        let last_question = turns.iter().rposition(|turn| turn.role == "user").unwrap_or(0);
        let (earlier, last) = turns.split_at(last_question);
        let prompt = match (last, &response.prompt) {
            ([only], _) => Some(json::text(&only.content)),
            ([_, ..], _) => Some(written_out(last).into()),
            ([], Some(prompt)) if response.continuations.is_empty() => Some(prompt.into()),
            ([], Some(prompt)) => Some(format!("{prompt}\n[or]{}", response.continuations.join("\n[or]")).into()),
            ([], None) => None,
        };
        let input = match (&response.input, last) {
            (Some(input), _) => Some(input.into()),
            (None, [asked, ..]) => Some(json::text(&asked.content)),
            (None, []) if response.document.is_none() => prompt.clone(),
            (None, []) => None,
        };
        if response.document.is_none() && input.is_none() {
            return None;
        }
        let mut asked = Self {
            document: response.document.as_ref().map(Cow::Borrowed),
            target: response.target.as_deref().map(Cow::from),
            input,
            prompt,
            ..Self::default()
        };
        if !response.messages.is_empty() {
            let system: Vec<_> = system.iter().map(|turn| json::text(&turn.content)).collect();
            asked.system = Some(system.join("\n").into());
            asked.examples = Some(written_out(earlier).into());
        }
        Some(asked)
    }

    /// The document is kept as its text, which takes less memory than its tree.
    pub(super) fn into_owned(self) -> Asked<'static> {
        let own = |text: Option<Cow<str>>| text.map(|text| Cow::Owned(text.into_owned()));
        Asked {
            document: self.document.map(|document| Cow::Owned(json::text(&document).into())),
            input: own(self.input),
            target: own(self.target),
            system: own(self.system),
            examples: own(self.examples),
            prompt: own(self.prompt),
        }
    }

    /// The document, once [`Self::into_owned`] has made it text.
    pub fn document(&self) -> Option<&str> {
        self.document.as_ref()?.as_str()
    }

    /// The best text to show for the question.
    pub fn shown(&self) -> &str {
        let texts = [self.input.as_deref(), self.document(), self.prompt.as_deref()];
        texts.into_iter().flatten().find(|text| !text.is_empty()).unwrap_or_default()
    }

    pub(super) fn bytes(&self) -> usize {
        let texts = [&self.input, &self.target, &self.system, &self.examples, &self.prompt];
        let bytes: usize = texts.into_iter().flatten().map(|text| text.len()).sum();
        bytes + self.document().map_or(0, str::len)
    }
}

impl CaseText {
    pub fn trial(&self, number: u32) -> Option<&TrialText> {
        let place = self.trials.binary_search_by_key(&number, |trial| trial.number).ok()?;
        Some(&self.trials[place])
    }

    pub(super) fn trial_mut(&mut self, number: u32) -> &mut TrialText {
        let place = match self.trials.binary_search_by_key(&number, |trial| trial.number) {
            Ok(place) => place,
            Err(place) => {
                self.trials.insert(place, TrialText { number, ..TrialText::default() });
                place
            }
        };
        &mut self.trials[place]
    }
}

impl TrialText {
    pub fn grade(&self, metric: &str) -> Option<&GradeText> {
        self.grades.iter().find(|grade| grade.metric == metric)
    }
}

impl GradeText {
    pub(super) fn of(grade: Grade) -> Self {
        Self { metric: grade.metric, extracted: grade.extracted, reason: grade.reason }
    }

    pub(super) fn bytes(&self) -> usize {
        self.extracted.iter().chain(&self.reason).map(String::len).sum()
    }
}

/// The output by which trials are compared. Tool calls on the way count as output too.
pub(super) fn compared_output(response: &Response) -> Option<Cow<'_, str>> {
    let mut calls = String::new();
    for tool_calls in response.steps.iter().filter_map(|step| step.tool_calls.as_ref()) {
        calls += &format!("[tools] {tool_calls}\n");
    }
    if calls.is_empty() {
        return response.output.as_deref().map(Cow::from);
    }
    Some((calls + response.output.as_deref().unwrap_or_default()).into())
}

fn written_out(turns: &[&Message]) -> String {
    let mut lines = Vec::new();
    for turn in turns {
        let calls = turn.tool_calls.as_ref().map(|calls| format!(" {calls}")).unwrap_or_default();
        lines.push(format!("[{}] {}{calls}", turn.role, json::text(&turn.content)));
    }
    lines.join("\n")
}
