//! A run in memory. It holds digests and a bounded amount of text, never the raw evidence.

use super::response::is_truncation;
use super::{Absence, Digest, Fields, Grade, Label, Layer, Manifest, Metric, NOT_OBSERVABLE};
use super::{Headline, Message, Profile, Response, Settings, Status, Summary, Usage, json};
use crate::error::{Error, Result};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

/// One evaluation run, ready to be checked or compared.
#[derive(Debug, Default)]
pub struct Run {
    pub(crate) name: String,
    pub(crate) manifest: Manifest,
    pub(crate) summary: Summary,
    pub(crate) profile: Profile,
    /// Every task that was planned, scored or answered, with its cases in planned order.
    pub(crate) tasks: BTreeMap<String, Vec<Case>>,
    pub(crate) closed: bool,
    /// Absent records that no readable record ties to a case: how many cases they stand for.
    pub(crate) absent_cases: BTreeMap<Absence, u64>,
    /// Why the manifest or the scores cannot be read.
    pub(crate) absent_header: Option<Absence>,
    pub(crate) redacted: u64,
    /// The places in `summary.scores` of each task's and suite's headlines.
    pub(super) headline_places: BTreeMap<String, Vec<usize>>,
}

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
}

#[derive(Debug, Default)]
pub struct Trial {
    pub number: u32,
    /// False when only grades were recorded.
    pub answered: bool,
    pub status: Status,
    pub error_class: Option<String>,
    pub error: Option<String>,
    pub finish: Option<String>,
    pub cached: bool,
    pub retries: u32,
    pub usage: Usage,
    pub latency_ms: Option<f64>,
    pub cost: Option<f64>,
    pub output: Option<Text>,
    /// Without their task and case, which the [`Case`] holds.
    pub grades: Vec<Grade>,
}

/// What a case asks, and how the question was put.
#[derive(Debug, Clone)]
pub struct Content {
    pub document: Option<Text>,
    pub input: Option<Text>,
    pub target: Option<Text>,
    /// The input, the choices and the target.
    pub question: Option<Digest>,
    pub system: Option<Text>,
    /// The turns before the last one.
    pub examples: Option<Text>,
    /// The last turn as sent, or the whole rendered prompt.
    pub prompt: Option<Text>,
    pub is_rendered: bool,
    pub sent_bytes: usize,
}

/// Text that is compared by its digest, so that it can be cut short to bound memory.
#[derive(Debug, Clone)]
pub struct Text {
    pub digest: Digest,
    pub text: String,
    pub is_whole: bool,
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Text {
    const EXCERPT_BYTES: usize = 120;

    fn new(text: Cow<str>, keep: bool) -> Self {
        let digest = Digest::of(text.as_bytes());
        let is_whole = keep || text.len() <= Self::EXCERPT_BYTES;
        Self { digest, is_whole, text: if is_whole { text.into_owned() } else { Self::excerpt(&text) } }
    }

    pub(super) fn excerpt(text: &str) -> String {
        text[..text.floor_char_boundary(Self::EXCERPT_BYTES)].into()
    }

    /// The output of a trial. Tool calls on the way count as output too.
    pub(super) fn of_output(response: &Response, keep: bool) -> Option<Self> {
        let output = response.output.as_deref();
        let calls: Vec<_> = response.steps.iter().filter_map(|step| step.tool_calls.as_ref()).collect();
        match calls.is_empty() {
            true => output.map(|output| Self::new(output.into(), keep)),
            false => {
                let calls: String = calls.iter().map(|calls| format!("[tools] {calls}\n")).collect();
                Some(Self::new((calls + output.unwrap_or_default()).into(), keep))
            }
        }
    }
}

impl Content {
    /// None if the response holds nothing of the case's text.
    pub(super) fn of(response: &Response, keep: bool) -> Option<Self> {
        let text = |text: Cow<str>| Text::new(text, keep);
        let is_system = |turn: &&Message| turn.role == "system" || turn.role == "developer";
        let turns: Vec<_> = response.messages.iter().filter(|turn| !is_system(turn)).collect();
        let (earlier, last) = turns.split_at(turns.iter().rposition(|turn| turn.role == "user").unwrap_or(0));
        let is_chat = !response.messages.is_empty();
        let system: Vec<_> = response.messages.iter().filter(is_system).map(|turn| json::text(&turn.content)).collect();
        let prompt = match (&response.prompt, last) {
            (_, [only]) => Some(text(json::text(&only.content))),
            (_, [_, ..]) => Some(text(transcript(last).into())),
            (Some(prompt), []) if response.continuations.is_empty() => Some(text(prompt.into())),
            (Some(prompt), []) => Some(text(format!("{prompt}\n[or]{}", response.continuations.join("\n[or]")).into())),
            (None, []) => None,
        };
        let input = match (&response.input, last) {
            (Some(input), _) => Some(text(input.into())),
            (None, [_]) => prompt.clone(),
            (None, [asked, ..]) => Some(text(json::text(&asked.content))),
            (None, []) => prompt.clone().filter(|_| response.document.is_none()),
        };
        let target = response.target.as_ref().map(|target| text(target.into()));
        let question = input.as_ref().map(|input| {
            let target = target.as_ref().map_or([0; 32], |target| target.digest.0);
            Digest::of_parts(
                [input.digest.0, target].into_iter().chain(response.choices.iter().map(|c| Digest::of_value(c).0)),
            )
        });
        let document = response.document.as_ref().map(|document| Text {
            digest: Digest::of_value(document),
            text: if keep { json::text(document).into_owned() } else { String::new() },
            is_whole: keep,
        });
        (document.is_some() || input.is_some()).then(|| Self {
            document,
            input,
            target,
            question,
            system: is_chat.then(|| text(system.join("\n").into())),
            examples: is_chat.then(|| text(transcript(earlier).into())),
            prompt,
            is_rendered: !is_chat,
            sent_bytes: response
                .messages
                .iter()
                .filter_map(|turn| turn.content.as_str())
                .chain(response.prompt.as_deref())
                .map(str::len)
                .sum(),
        })
    }

    /// What makes the case the case that it is: its document and target, or else its question.
    pub fn digest(&self) -> Digest {
        match &self.document {
            Some(document) => {
                Digest::of_parts([Some(document), self.target.as_ref()].iter().flatten().map(|t| t.digest.0))
            }
            None => self.question.unwrap_or(Digest([0; 32])),
        }
    }

    /// Everything that was sent.
    pub fn request_digest(&self) -> Option<Digest> {
        let parts = [&self.system, &self.examples, &self.prompt];
        self.prompt.is_some().then(|| Digest::of_parts(parts.into_iter().flatten().map(|part| part.digest.0)))
    }

    /// The best text to show for the question.
    pub fn shown(&self) -> &str {
        let texts = [&self.input, &self.document, &self.prompt];
        texts.into_iter().flatten().map(|text| text.text.as_str()).find(|text| !text.is_empty()).unwrap_or_default()
    }

    pub(super) fn bytes(&self) -> usize {
        let texts = [&self.document, &self.input, &self.target, &self.system, &self.examples, &self.prompt];
        texts.into_iter().flatten().map(|text| text.text.len()).sum()
    }
}

fn transcript(turns: &[&Message]) -> String {
    let line = |turn: &&Message| {
        let calls = turn.tool_calls.as_ref().map(|calls| format!(" {calls}")).unwrap_or_default();
        format!("[{}] {}{calls}", turn.role, json::text(&turn.content))
    };
    turns.iter().map(line).collect::<Vec<_>>().join("\n")
}

impl Trial {
    pub fn is_truncated(&self) -> bool {
        self.finish.as_deref().is_some_and(is_truncation)
    }

    pub fn grade(&self, metric: &str) -> Option<&Grade> {
        self.grades.iter().find(|grade| grade.metric == metric)
    }
}

impl Case {
    /// The finite scores of the case's trials.
    pub fn scores(&self, metric: &str) -> impl Iterator<Item = f64> {
        self.trials.iter().filter_map(move |trial| trial.grade(metric)?.score)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Text> + Clone {
        self.trials.iter().filter(|trial| trial.status != Status::Error).filter_map(|trial| trial.output.as_ref())
    }

    pub fn has_error(&self) -> bool {
        self.trials.iter().any(|trial| trial.status == Status::Error)
    }
}

impl Run {
    /// The name by which the run was asked for.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn cases(&self, task: &str) -> &[Case] {
        self.tasks.get(task).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn all_cases(&self) -> impl Iterator<Item = (&str, &Case)> {
        self.tasks.iter().flat_map(|(task, cases)| cases.iter().map(move |case| (task.as_str(), case)))
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.closed && self.summary.unfinished.is_none()
    }

    /// What the harness reported for a task or suite.
    pub(crate) fn headlines(&self, task: &str) -> impl Iterator<Item = &Headline> {
        self.headline_places.get(task).into_iter().flatten().map(|&at| &self.summary.scores[at])
    }

    /// The task's metrics: those declared, then those reported, then those graded. The first is the main one.
    pub(crate) fn metrics(&self, task: &str) -> Vec<Metric> {
        let own = self.manifest.tasks.get(task).map(|spec| &spec.metrics).filter(|metrics| !metrics.is_empty());
        let mut metrics = own.unwrap_or(&self.manifest.metrics).clone();
        let mut known: BTreeSet<&str> =
            own.unwrap_or(&self.manifest.metrics).iter().map(|metric| &*metric.name).collect();
        let graded = self.cases(task).iter().flat_map(|case| &case.trials).flat_map(|trial| &trial.grades);
        let names = self.headlines(task).map(|headline| &headline.metric).chain(graded.map(|grade| &grade.metric));
        metrics.extend(names.filter(|name| known.insert(name)).map(Metric::named));
        metrics
    }

    /// The settings in force for `task`: those declared, overruled by those seen in its calls.
    pub(crate) fn settings(&self, task: &str) -> Settings {
        self.profile.settings(&self.manifest, task)
    }

    /// The fields, as `layer.field`, that the run says it could not observe.
    pub(crate) fn unobservable(&self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for task in self.task_names_or_blank() {
            let settings = self.settings(task);
            for layer in Layer::ALL {
                let hidden = settings.layer(layer).iter().filter(|(_, value)| *value == NOT_OBSERVABLE);
                found.extend(hidden.map(|(field, _)| format!("{layer}.{field}")));
            }
        }
        found
    }

    /// A run with no task still has settings, which the blank name reaches.
    pub(crate) fn task_names_or_blank(&self) -> impl Iterator<Item = &str> {
        self.tasks.keys().map(String::as_str).chain(self.tasks.is_empty().then_some(""))
    }

    /// Finds a case by its id, or by the data set's own id.
    pub(crate) fn find_case(&self, task: Option<&str>, id: &str) -> Result<(&str, &Case)> {
        let within = || self.all_cases().filter(|(name, _)| task.is_none_or(|task| task == *name));
        let mut found: Vec<_> = within().filter(|(_, case)| case.id == id).collect();
        if found.is_empty() {
            found.extend(within().filter(|(_, case)| case.native_id.as_deref() == Some(id)));
        }
        match found[..] {
            [only] => Ok(only),
            [] => {
                let place = task.map(|task| format!("task {task} of ")).unwrap_or_default();
                Err(Error::input(format!("{place}run {} has no case `{id}`", self.name))
                    .hint(format!("`evl export {} --csv` lists its tasks and cases", self.name)))
            }
            _ => {
                let tasks: Vec<_> = found.iter().take(5).map(|(task, _)| *task).collect();
                Err(Error::input(format!("{} cases have the id `{id}`, in {}", found.len(), tasks.join(", ")))
                    .hint("name the task with --task"))
            }
        }
    }
}
