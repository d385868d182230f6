//! Folds a stream of events into a [`Run`].

use super::profile::CaseDigests;
use super::response::group_handle;
use super::{
    Absence, Case, Content, Defect, Detail, Event, Grade, Item, Profile, Profiler, Response, Run, Source, Text, Trial,
};
use crate::error::Result;
use rayon::prelude::*;
use std::collections::{BTreeSet, HashMap};

/// Past this much text, a run keeps only excerpts. Comparisons use digests, so no result depends on it.
const TEXT_BYTES_KEPT: usize = 8 << 20;

impl Run {
    /// How much text to keep for pages and sheets that show every case.
    pub(crate) const WHOLE_TEXT_BYTES: usize = 1 << 30;

    pub(crate) fn load(source: &dyn Source) -> Result<Self> {
        Self::load_keeping(source, TEXT_BYTES_KEPT)
    }

    /// For pages that show every case, and so need more than excerpts.
    pub(crate) fn load_keeping(source: &dyn Source, text_bytes: usize) -> Result<Self> {
        let mut fold = Fold { text_left: text_bytes, ..Fold::default() };
        source.stream(Detail::Parsed, &mut |items| {
            fold.add(items);
            Ok(())
        })?;
        Ok(fold.finish(source.name()))
    }
}

#[derive(Default)]
struct Fold {
    run: Run,
    tasks: HashMap<String, Cases>,
    profiler: Profiler,
    stored_profile: Option<Profile>,
    absent: HashMap<u64, Absence>,
    contradicted_fields: BTreeSet<String>,
    repeated: Vec<String>,
    labels: Vec<super::Label>,
    text_left: usize,
}

#[derive(Default)]
struct Cases {
    /// Each with the ledger's number for it.
    list: Vec<(Case, Option<u64>)>,
    places: HashMap<String, usize>,
}

/// The digests of a response, which are worked out in parallel.
struct Digested {
    content: Option<Box<Content>>,
    output: Option<Text>,
    digests: CaseDigests,
}

impl Fold {
    fn add(&mut self, mut items: Vec<Item>) {
        let keep = self.text_left > 0;
        let digest = |item: &mut Item| {
            item.line = None;
            let Event::Response(response) = &mut item.event else { return None };
            let content = Content::of(response, keep).map(Box::new);
            let digests = Profiler::sight_content(response, content.as_deref());
            let output = Text::of_output(response, keep);
            // Freed here, on many threads.
            (response.document, response.messages, response.prompt, response.output) = Default::default();
            Some(Digested { content, output, digests })
        };
        let digested: Vec<_> = items.par_iter_mut().with_min_len(64).map(digest).collect();
        for (item, digested) in items.into_iter().zip(digested) {
            self.run.redacted += u64::from(item.redacted);
            let number = item.case_number;
            match (item.event, digested) {
                (Event::Response(response), Some(digested)) => self.add_response(*response, digested, number),
                (Event::Grade(grade), _) => self.add_grade(grade, number),
                (Event::Label(label), _) => self.labels.push(label),
                (Event::Manifest(manifest), _) => self.contradicted_fields.extend(self.run.manifest.merge(*manifest)),
                (Event::Summary(summary), _) => {
                    let ours = &mut self.run.summary;
                    ours.scores.extend(summary.scores);
                    ours.defects.extend(summary.defects);
                    ours.unfinished = ours.unfinished.take().or(summary.unfinished);
                }
                (Event::Profile(profile), _) => self.stored_profile = Some(profile),
                (Event::Absent(why), _) => match number {
                    Some(number) => drop(self.absent.insert(number, why)),
                    None => self.run.absent_header = Some(why),
                },
                (Event::Close, _) => self.run.closed = true,
                (Event::Raw(_) | Event::Call(_) | Event::Sources(_) | Event::Response(_), _) => {}
            }
        }
    }

    fn case(&mut self, task: &str, id: &str, number: Option<u64>) -> &mut Case {
        if !self.tasks.contains_key(task) {
            self.tasks.insert(task.into(), Cases::default());
        }
        let Cases { list, places } = self.tasks.get_mut(task).expect("just inserted");
        let place = places.get(id).copied().unwrap_or_else(|| {
            places.insert(id.into(), list.len());
            list.push((Case { id: id.into(), position: list.len() as u64, ..Case::default() }, number));
            list.len() - 1
        });
        &mut list[place].0
    }

    fn add_response(&mut self, response: Response, digested: Digested, number: Option<u64>) {
        let Digested { content, output, digests } = digested;
        let bytes = content.as_ref().map_or(0, |content| content.bytes()) + output.as_ref().map_or(0, |o| o.text.len());
        self.text_left = self.text_left.saturating_sub(bytes);
        self.profiler.add(&response.task, digests, &response.observed);
        let case = self.case(&response.task, &response.case, number);
        case.position = response.position.unwrap_or(case.position);
        case.native_id = case.native_id.take().or(response.native_id);
        case.group = case.group.take().or_else(|| response.group.as_deref().map(group_handle));
        case.segments.extend(response.segments);
        if case.content.is_none() || (response.trial == 1 && content.is_some()) {
            case.content = content;
        }
        let trial = trial(case, response.trial);
        if trial.answered {
            if trial.output != output || trial.status != response.status {
                self.repeated.push(format!("{}/{}", response.task, response.case));
            }
            return;
        }
        *trial = Trial {
            number: response.trial,
            answered: true,
            status: response.status,
            error_class: response.error_class,
            error: response.error.as_deref().map(Text::excerpt),
            finish: response.finish,
            cached: response.cached,
            retries: response.retries,
            usage: response.usage,
            latency_ms: response.latency_ms,
            cost: response.cost,
            output,
            grades: std::mem::take(&mut trial.grades),
        };
    }

    fn add_grade(&mut self, mut grade: Grade, number: Option<u64>) {
        for text in [&mut grade.extracted, &mut grade.reason].into_iter().flatten() {
            match self.text_left {
                0 => *text = Text::excerpt(text),
                left => self.text_left = left.saturating_sub(text.len()),
            }
        }
        let (task, id) = (std::mem::take(&mut grade.task), std::mem::take(&mut grade.case));
        let trial = trial(self.case(&task, &id, number), grade.trial);
        match trial.grade(&grade.metric) {
            None => {
                trial.grades.reserve_exact(1);
                trial.grades.push(grade);
            }
            Some(first) if first.score != grade.score => self.repeated.push(format!("{task}/{id}")),
            Some(_) => {}
        }
    }

    fn finish(mut self, name: &str) -> Run {
        let mut run = self.run;
        run.name = name.into();
        run.profile = match self.stored_profile {
            Some(stored) if !self.absent.is_empty() || run.absent_header.is_some() => stored,
            stored => {
                let computed = self.profiler.finish();
                let has_text = computed.tasks.values().any(|task| task.cases.is_some());
                stored.filter(|_| !has_text).unwrap_or(computed)
            }
        };
        // A label must not bring a case into being, or it would change a denominator.
        let mut stray_labels = 0;
        for label in self.labels {
            match self
                .tasks
                .get_mut(&label.task)
                .and_then(|cases| Some(&mut cases.list[*cases.places.get(&label.case)?].0))
            {
                Some(case) => case.labels.push(label),
                None => stray_labels += 1,
            }
        }
        run.summary.defects.extend(
            (stray_labels > 0).then(|| Defect::Note(format!("{stray_labels} label(s) name no case of the run"))),
        );
        for (task, cases) in self.tasks {
            let place = |(case, number): (Case, Option<u64>)| Case {
                absence: number.and_then(|number| self.absent.remove(&number)),
                ..case
            };
            let mut cases: Vec<_> = cases.list.into_iter().map(place).collect();
            cases.sort_by_key(|case| case.position);
            run.tasks.insert(task, cases);
        }
        for why in self.absent.into_values() {
            *run.absent_cases.entry(why).or_default() += 1;
        }
        for (place, headline) in run.summary.scores.iter().enumerate() {
            run.headline_places.entry(headline.task.clone()).or_default().push(place);
        }
        let scored = run.headline_places.keys().filter(|name| !run.manifest.suites.contains_key(*name));
        for task in run.manifest.task_names().chain(scored).chain(run.profile.tasks.keys()) {
            run.tasks.entry(task.clone()).or_default();
        }
        if let Some(first) = self.repeated.first() {
            let count = self.repeated.len();
            run.summary.defects.push(Defect::Contract(format!(
                "{count} trial(s) were recorded twice with different results, first {first}; the earlier result stands"
            )));
        }
        if !self.contradicted_fields.is_empty() {
            let fields = Vec::from_iter(self.contradicted_fields).join(", ");
            run.summary.defects.push(Defect::Identity(format!("a setting changed during the run: {fields}")));
        }
        run
    }
}

fn trial(case: &mut Case, number: u32) -> &mut Trial {
    let place = case.trials.binary_search_by_key(&number, |trial| trial.number).unwrap_or_else(|place| {
        if case.trials.is_empty() {
            case.trials.reserve_exact(1);
        }
        case.trials.insert(place, Trial { number, ..Trial::default() });
        place
    });
    &mut case.trials[place]
}
