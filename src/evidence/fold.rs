//! Folds a stream of events into a [`Run`], in one pass.

use super::response::group_handle;
use super::text::{Asked, GradeText, compared_output};
use super::{
    Absence, Answer, Case, CaseDigests, CaseRef, CaseText, Content, Detail, Event, Expected, Grade, GradeCheck,
    GradeState, Item, Label, Mark, Output, Profile, Profiler, Regrader, Response, Run, Source, Status, Trial,
    entry_named,
};
use crate::error::Result;
use crate::parallel;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

/// How much of its cases' text a run keeps beside the facts. No verdict depends on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeepText {
    Nothing,
    /// The first few megabytes, which usually spares a second pass for the examples.
    Examples,
    /// For pages and sheets that show every case.
    Everything,
}

impl KeepText {
    fn bytes(self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Examples => 8 << 20,
            Self::Everything => 1 << 30,
        }
    }
}

impl Run {
    /// Reads a run and leaves its grades unchecked. `grade::load` checks them too, and is what a verdict needs.
    pub(crate) fn read(source: &dyn Source, keep: KeepText) -> Result<Self> {
        Self::read_regrading(source, keep, None)
    }

    pub(crate) fn read_regrading(
        source: &dyn Source,
        keep: KeepText,
        regrader: Option<&mut (dyn Regrader + Send)>,
    ) -> Result<Self> {
        let mut fold = Fold::new(keep, regrader);
        source.stream(Detail::Parsed, &mut |items| {
            fold.add(items);
            Ok(())
        })?;
        Ok(fold.finish(source.name()))
    }
}

pub(super) struct Fold<'a> {
    run: Run,
    regrader: Option<&'a mut (dyn Regrader + Send)>,
    tasks: BTreeMap<String, Cases>,
    profiler: Profiler,
    stored_profile: Option<Profile>,
    /// By the ledger's number for the case.
    absent: HashMap<u64, Absence>,
    absent_outcomes: HashSet<u64>,
    /// The handles that groups have where their text is read, by those that they have where it is not.
    groups: HashMap<Box<str>, String>,
    labels: Vec<Label>,
    names: Names,
    text_bytes_left: usize,
}

#[derive(Default)]
struct Cases {
    list: Vec<OpenCase>,
    places: HashMap<String, usize>,
}

struct OpenCase {
    case: Case,
    /// The ledger's opaque number, which ties absent text to the case.
    number: Option<u64>,
    /// What the built-in graders gave, with the number of the trial.
    expected: Vec<(u32, Expected)>,
}

/// The few names that every trial repeats, each held once.
#[derive(Default)]
struct Names(HashSet<Arc<str>>);

/// All that is worked out from a response's text, which is done on many threads.
struct Digested {
    content: Option<Box<Content>>,
    output: Option<Output>,
    digests: CaseDigests,
    expected: Vec<Expected>,
    asked: Option<Asked<'static>>,
    output_text: Option<String>,
}

impl Digested {
    fn of(response: &mut Response, keeps_text: bool, regrader: Option<&(dyn Regrader + Send)>) -> Self {
        let asked = Asked::of(response);
        let content = asked.as_ref().map(|asked| Box::new(Content::of(asked, response)));
        let output = compared_output(response);
        let digested = Self {
            digests: CaseDigests::of_content(response, content.as_deref()),
            content,
            output: output.as_ref().map(|output| Output::of(output, response)),
            expected: regrader.map(|regrader| regrader.expect(response)).unwrap_or_default(),
            asked: asked.filter(|_| keeps_text).map(Asked::into_owned),
            output_text: output.filter(|_| keeps_text).map(Into::into),
        };
        response.drop_text();
        digested
    }
}

impl<'a> Fold<'a> {
    pub(super) fn new(keep: KeepText, regrader: Option<&'a mut (dyn Regrader + Send)>) -> Self {
        Self {
            run: Run::default(),
            regrader,
            tasks: BTreeMap::new(),
            profiler: Profiler::default(),
            stored_profile: None,
            absent: HashMap::new(),
            absent_outcomes: HashSet::new(),
            groups: HashMap::new(),
            labels: Vec::new(),
            names: Names::default(),
            text_bytes_left: keep.bytes(),
        }
    }

    pub(super) fn add(&mut self, mut items: Vec<Item>) {
        // The manifests say how the responses that follow them are graded.
        for item in &mut items {
            match &mut item.event {
                Event::Manifest(manifest) => {
                    let contradicted = self.run.manifest.merge(std::mem::take(manifest));
                    self.run.changed_settings.extend(contradicted);
                    if let Some(regrader) = &mut self.regrader {
                        regrader.note_manifest();
                    }
                }
                Event::Response(response) => {
                    if let Some(regrader) = &mut self.regrader {
                        regrader.prepare(&self.run.manifest, &response.task);
                    }
                }
                _ => {}
            }
        }
        let keeps_text = self.text_bytes_left > 0;
        let regrader = self.regrader.as_deref();
        let digested = crate::parallel::map_mut(&mut items, |item| {
            item.line = None;
            match &mut item.event {
                Event::Response(response) => Some(Digested::of(response, keeps_text, regrader)),
                _ => None,
            }
        });
        for (item, digested) in items.into_iter().zip(digested) {
            self.add_item(item, digested);
        }
    }

    fn add_item(&mut self, item: Item, digested: Option<Digested>) {
        self.run.redacted += u64::from(item.redacted);
        match item.event {
            Event::Response(response) => {
                if let Some((handle, group)) = item.group_handle.zip(response.group.as_deref()) {
                    self.groups.entry(handle).or_insert_with(|| group_handle(group));
                }
                if let Some(digested) = digested {
                    self.add_response(*response, digested, item.case_number, item.redacted);
                }
            }
            Event::Grade(grade) => self.add_grade(grade, item.case_number),
            Event::Label(label) => self.labels.push(label),
            Event::Summary(summary) => {
                let ours = &mut self.run.summary;
                ours.scores.extend(summary.scores);
                ours.defects.extend(summary.defects);
                ours.unfinished = ours.unfinished.take().or(summary.unfinished);
            }
            Event::Profile(profile) => self.stored_profile = Some(profile),
            Event::Keyed(keyed) => {
                self.run.keyed.own_key = keyed.own_key;
                self.run.keyed.digests.merge(keyed.digests);
            }
            Event::Absent { why, is_outcome } => {
                if let Some(number) = item.case_number {
                    if is_outcome {
                        self.absent_outcomes.insert(number);
                    }
                    self.absent.insert(number, why);
                } else {
                    self.run.absent_header = Some(why);
                }
            }
            Event::Close => self.run.closed = true,
            Event::Manifest(_) | Event::Raw(_) | Event::Call(_) | Event::Sources(_) => {}
        }
    }

    fn add_response(&mut self, response: Response, digested: Digested, number: Option<u64>, redacted: bool) {
        self.profiler.add(&response.task, digested.digests, &response.observed);
        let open = entry_named(&mut self.tasks, &response.task).open(&response.case, number, self.text_bytes_left > 0);
        let case = &mut open.case;
        case.position = response.position.unwrap_or(case.position);
        case.native_id = case.native_id.take().or(response.native_id);
        case.group = case.group.take().or_else(|| response.group.as_deref().map(group_handle));
        case.segments.extend(response.segments);

        let gives_content = digested.content.is_some() && (case.content.is_none() || response.trial == 1);
        if gives_content {
            case.content = digested.content;
        }
        let trial = case.trial_mut(response.trial);
        let is_first_answer = !trial.answered;
        if is_first_answer {
            *trial = Trial {
                number: response.trial,
                answered: true,
                status: response.status,
                error_class: response.error_class.map(|class| self.names.shared(&class)),
                finish: response.finish.map(|finish| self.names.shared(&finish)),
                cached: response.cached,
                redacted,
                retries: response.retries,
                usage: response.usage,
                latency_ms: response.latency_ms,
                cost: response.cost,
                output: digested.output,
                grades: std::mem::take(&mut trial.grades),
            };
            if open.expected.is_empty() {
                open.expected.reserve_exact(digested.expected.len());
            }
            open.expected.extend(digested.expected.into_iter().map(|expected| (response.trial, expected)));
        } else if trial.status != response.status || trial.output.map(|o| o.digest) != digested.output.map(|o| o.digest)
        {
            self.run.repeated.push(CaseRef::new(&response.task, &response.case));
        }

        let asked = digested.asked.filter(|_| gives_content);
        let said_bytes: usize = digested.output_text.iter().chain(&response.error).map(String::len).sum();
        let bytes = said_bytes + asked.as_ref().map_or(0, Asked::bytes);
        let Some(text) = text_with_room(case, bytes, &mut self.text_bytes_left) else { return };
        if let Some(asked) = asked {
            text.asked = asked;
        }
        if is_first_answer {
            let trial = text.trial_mut(response.trial);
            trial.output = digested.output_text;
            trial.error = response.error;
        }
    }

    fn add_grade(&mut self, grade: Grade, number: Option<u64>) {
        let open = entry_named(&mut self.tasks, &grade.task).open(&grade.case, number, self.text_bytes_left > 0);
        let trial = open.case.trial_mut(grade.trial);
        if let Some(first) = trial.grade(&grade.metric) {
            if first.score != grade.score {
                self.run.repeated.push(CaseRef::new(&grade.task, &grade.case));
            }
            return;
        }
        trial.grades.reserve_exact(1);
        trial.grades.push(Mark {
            metric: self.names.shared(&grade.metric),
            score: grade.score,
            weight: grade.weight,
            unparsed: grade.unparsed,
            edited_from: grade.edited_from,
            state: GradeState::Unchecked,
        });
        if grade.has_text() {
            let trial = grade.trial;
            let words = GradeText::of(grade);
            if let Some(text) = text_with_room(&mut open.case, words.bytes(), &mut self.text_bytes_left) {
                text.trial_mut(trial).grades.push(words);
            }
        }
    }

    pub(super) fn finish(mut self, name: &str) -> Run {
        self.attach_labels();
        self.run.lacks_text = !self.absent.is_empty();
        let lacks_records = !self.absent.is_empty() || self.run.absent_header.is_some();
        let profiler = std::mem::take(&mut self.profiler);
        let finish_tasks = || {
            for (task, cases) in std::mem::take(&mut self.tasks) {
                self.finish_task(task, cases);
            }
        };
        let ((), mut computed) = parallel::join(finish_tasks, || profiler.finish());
        let mut run = self.run;
        run.name = name.into();
        for why in self.absent.into_values() {
            *run.absent_cases.entry(why).or_default() += 1;
        }

        let has_text = computed.tasks.values().any(|task| task.sets.cases.is_some());
        if self.regrader.is_some() {
            for (task, profile) in &mut computed.tasks {
                if !run.may_hide_grader(task) {
                    profile.grades = Some(run.built_in_tallies(task));
                }
            }
        }
        if let Some(stored) = &self.stored_profile {
            run.add_tallies_at_close(stored);
            run.changed_settings.extend(stored.changed.iter().cloned());
        }
        run.profile = match self.stored_profile {
            Some(stored) if lacks_records || !has_text => stored,
            _ => computed,
        };
        run.index_headlines();
        run
    }

    /// A label must not bring a case into being, or it would change a denominator.
    fn attach_labels(&mut self) {
        for label in std::mem::take(&mut self.labels) {
            match self.tasks.get_mut(&label.task).and_then(|cases| cases.find(&label.case)) {
                Some(open) => open.case.labels.push(label),
                None => self.run.stray_labels += 1,
            }
        }
    }

    fn finish_task(&mut self, task: String, cases: Cases) {
        if let Some(regrader) = &mut self.regrader {
            regrader.prepare(&self.run.manifest, &task);
        }
        let hides_grader = self.regrader.is_some() && self.run.may_hide_grader(&task);
        let mut checks = BTreeMap::<String, GradeCheck>::new();
        let mut finished = Vec::with_capacity(cases.list.len());
        for OpenCase { mut case, number, mut expected } in cases.list {
            case.absence = number.and_then(|number| self.absent.remove(&number));
            if let Some(group) = case.group.as_deref().and_then(|handle| self.groups.get(handle)) {
                case.group = Some(group.clone());
            }
            self.run.hides_outcomes |= number.is_some_and(|number| self.absent_outcomes.contains(&number));
            expected.sort_by_key(|(trial, _)| *trial);
            for trial in &mut case.trials {
                let own = &expected[expected.partition_point(|(number, _)| *number < trial.number)..];
                for mark in &mut trial.grades {
                    let grader = self.regrader.as_ref().and_then(|regrader| regrader.origin(&task, &mark.metric));
                    let mut own = own.iter().take_while(|(number, _)| *number == trial.number);
                    let own = own.find(|(_, own)| own.metric == mark.metric);
                    let answer = Answer {
                        has_failed: trial.status == Status::Error,
                        is_redacted: trial.redacted && own.is_some_and(|(_, own)| own.has_gaps),
                        expected: own.map(|(_, own)| own.score).unwrap_or_default(),
                    };
                    if grader.is_some() || hides_grader {
                        mark.state = GradeState::judge(mark.score, mark.edited_from, Some(answer));
                    } else if mark.edited_from.is_some() {
                        mark.state = GradeState::Edited;
                    }
                    let tally = &mut entry_named(&mut checks, &mark.metric).now;
                    tally.grader = grader;
                    tally.add(mark.state);
                }
            }
            finished.push(case);
        }
        finished.sort_by_key(|case| case.position);
        if self.regrader.as_ref().is_some_and(|regrader| regrader.declares_any(&task))
            && checks.values().all(|check| check.now.grader.is_none())
        {
            for check in checks.values_mut() {
                check.is_misnamed = true;
            }
        }
        self.run.grade_checks.insert(task.clone(), checks);
        self.run.tasks.insert(task, finished);
    }
}

impl Cases {
    fn find(&mut self, id: &str) -> Option<&mut OpenCase> {
        Some(&mut self.list[*self.places.get(id)?])
    }

    /// The case with this id, which is added if it is new.
    fn open(&mut self, id: &str, number: Option<u64>, keeps_text: bool) -> &mut OpenCase {
        // A case's events usually come together.
        if self.list.last().is_some_and(|last| last.case.id == id) {
            let last = self.list.len() - 1;
            return &mut self.list[last];
        }
        let place = *self.places.entry(id.into()).or_insert(self.list.len());
        if place == self.list.len() {
            let text = keeps_text.then(Box::default);
            let case = Case { id: id.into(), position: place as u64, text, ..Case::default() };
            self.list.push(OpenCase { case, number, expected: Vec::new() });
        }
        &mut self.list[place]
    }
}

impl Names {
    fn shared(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.0.get(name) {
            return known.clone();
        }
        let name = Arc::<str>::from(name);
        self.0.insert(name.clone());
        name
    }
}

/// The text of a case, to which `bytes` may be added. Once there is no room, the case keeps none rather than a part.
fn text_with_room<'a>(case: &'a mut Case, bytes: usize, bytes_left: &mut usize) -> Option<&'a mut CaseText> {
    if *bytes_left == 0 {
        case.text = None;
    }
    let text = case.text.as_deref_mut()?;
    *bytes_left = bytes_left.saturating_sub(bytes + size_of::<CaseText>());
    Some(text)
}
