//! A run in memory: the facts about each case. Its text is read again from the source when it is to be shown.

use super::fold::Fold;
use super::{
    Absence, Case, CaseRef, CaseText, Defect, Detail, Event, GradeCheck, GradeTally, Headline, KeepText, Keyed, Layer,
    Manifest, Metric, Profile, Setting, Settings, Source, Summary, entry_named,
};
use crate::error::{Error, Result};
use crate::words::count;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The fields of the evaluator that name its graders.
const GRADER_FIELDS: [&str; 4] = ["graders", "metric_list", "filter_list", "scorers"];

/// One evaluation run, ready to be checked or compared.
#[derive(Default)]
pub struct Run {
    pub(crate) name: String,
    pub(crate) manifest: Manifest,
    pub(crate) summary: Summary,
    pub(crate) profile: Profile,
    pub(crate) keyed: Keyed,
    /// Every task that was planned, scored or answered, with its cases in planned order.
    pub(crate) tasks: BTreeMap<String, Vec<Case>>,
    /// By task and metric.
    pub(crate) grade_checks: BTreeMap<String, BTreeMap<String, GradeCheck>>,
    pub(crate) closed: bool,
    /// Some record of a case is locked, withheld or erased.
    pub(super) lacks_text: bool,
    /// Absent records that no readable record ties to a case: how many cases they stand for.
    pub(crate) absent_cases: BTreeMap<Absence, u64>,
    /// Why the manifest or the scores cannot be read.
    pub(crate) absent_header: Option<Absence>,
    /// Some case shows its grades and not how its trials ended, so errors or cached answers may pass for plain ones.
    pub(crate) hides_outcomes: bool,
    /// How many events had a secret or a masked value removed.
    pub(crate) redacted: u64,
    /// The case of each result that was recorded again and otherwise. The earlier result stands.
    pub(crate) repeated: Vec<CaseRef>,
    /// The fields, as `layer.field`, to which a later manifest gave another value.
    pub(crate) changed_settings: BTreeSet<String>,
    /// How many labels name no case of the run.
    pub(crate) stray_labels: u64,
    /// Where the text that was not kept can be read again.
    pub(crate) source: Option<Arc<dyn Source>>,
    /// The places in `summary.scores` of each task's and suite's headlines.
    headline_places: BTreeMap<String, Vec<usize>>,
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Run").field("name", &self.name).field("tasks", &self.tasks.keys()).finish_non_exhaustive()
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

    /// Leaves only what a reader of the scores would know of why the run stopped and why its calls failed.
    pub(crate) fn forget_words(&mut self) {
        self.summary = self.summary.bare();
        for trial in self.tasks.values_mut().flatten().flat_map(|case| &mut case.trials) {
            trial.error_class = trial.error_class.as_deref().map(|class| super::response::listed_class(class).into());
        }
    }

    /// What the harness reported for a task or suite.
    pub(crate) fn headlines(&self, task: &str) -> impl Iterator<Item = &Headline> {
        self.headline_places.get(task).into_iter().flatten().map(|&at| &self.summary.scores[at])
    }

    /// The task's metrics: those declared, then those reported, then those graded. The first is the main one.
    pub(crate) fn metrics(&self, task: &str) -> Vec<Metric> {
        let declared = self.manifest.declared_metrics(task);
        let mut metrics = declared.to_vec();
        let mut known: BTreeSet<&str> = declared.iter().map(|metric| metric.name.as_str()).collect();
        let reported = self.headlines(task).map(|headline| headline.metric.as_str());
        let grades = self.cases(task).iter().flat_map(|case| &case.trials).flat_map(|trial| &trial.grades);
        for name in reported.chain(grades.map(|grade| &*grade.metric)) {
            if known.insert(name) {
                metrics.push(Metric::named(name));
            }
        }
        metrics
    }

    /// The settings in force for `task`: those declared, overruled by those seen in its calls.
    pub(crate) fn settings(&self, task: &str) -> Settings {
        self.profile.settings(&self.manifest, task)
    }

    /// Each value that a field of the model layer has anywhere in the run, whether declared or seen in a call.
    pub(crate) fn model_settings(&self, field: &str) -> Vec<Setting> {
        let path = format!("model.{field}");
        let of_tasks = self.manifest.tasks.values().map(|task| &task.settings);
        let declared = of_tasks.chain([&self.manifest.settings]).filter_map(|settings| settings.model.get(field));
        let seen = self.profile.tasks.values().filter_map(|task| task.observed.get(&path)).flatten();
        let mut values = BTreeMap::new();
        for value in declared.chain(seen) {
            if matches!(value, Setting::Known(_) | Setting::Concealed(_) | Setting::Salted(_)) {
                values.entry(value.digest()).or_insert(value);
            }
        }
        values.into_values().cloned().collect()
    }

    /// The fields, as `layer.field`, that the run says it could not observe.
    pub(crate) fn unobservable(&self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for task in self.task_names_or_blank() {
            let settings = self.settings(task);
            for layer in Layer::ALL {
                for (field, value) in settings.layer(layer) {
                    if *value == Setting::NotObservable {
                        found.insert(format!("{layer}.{field}"));
                    }
                }
            }
        }
        found
    }

    /// The text of some cases, each given with its task, in their order. What was not kept takes one pass over the
    /// source. A case whose text is locked, withheld or erased has none of it.
    pub(crate) fn texts(&self, cases: &[(&str, &Case)]) -> Result<Vec<CaseText>> {
        let mut lacking = BTreeSet::new();
        for (task, case) in cases {
            if case.text.is_none() {
                lacking.insert((*task, case.id.as_str()));
            }
        }
        let mut fold = Fold::new(KeepText::Everything, None);
        if let Some(source) = &self.source
            && !lacking.is_empty()
        {
            source.stream(Detail::Parsed, &mut |mut items| {
                items.retain(|item| item.event.case().is_some_and(|case| lacking.contains(&case)));
                fold.add(items);
                Ok(())
            })?;
        }
        let again = fold.finish(&self.name);
        let fetched: BTreeMap<_, _> = again.all_cases().map(|(task, case)| ((task, case.id.as_str()), case)).collect();
        let mut texts = Vec::with_capacity(cases.len());
        for (task, case) in cases {
            let case = fetched.get(&(*task, case.id.as_str())).unwrap_or(case);
            texts.push(case.text.as_deref().cloned().unwrap_or_default());
        }
        Ok(texts)
    }

    /// What a replay or a regrade must say of the cases that it cannot repeat, so that their erasure raises no score.
    pub(crate) fn erasure_to_inherit(&self) -> Option<Event> {
        let in_part = self.all_cases().filter(|(_, case)| case.absence == Some(Absence::Erased)).count() as u64;
        let erased = in_part + self.absent_cases.get(&Absence::Erased).unwrap_or(&0);
        if erased == 0 {
            return None;
        }
        let words = format!("its scores leave out {}, erased from the run that it repeats", count(erased, "case"));
        Some(Event::Summary(Summary { defects: vec![Defect::Evidence(words)], ..Summary::default() }))
    }

    /// Whether a setting that cannot be read may name a built-in grader of `task`.
    pub(crate) fn may_hide_grader(&self, task: &str) -> bool {
        let own = self.manifest.tasks.get(task).map(|spec| &spec.settings);
        let mut settings = own.into_iter().chain([&self.manifest.settings]).flat_map(|of| &of.evaluator);
        // In format 1 a path is concealed even where all the text is at hand, and names no grader.
        let may_be_wording = |field: &str| self.lacks_text || GRADER_FIELDS.contains(&field);
        settings.any(|(field, value)| value.is_withheld() || (value.is_concealed() && may_be_wording(field)))
    }

    /// The tallies of the metrics of `task` that have a built-in grader.
    pub(super) fn built_in_tallies(&self, task: &str) -> BTreeMap<String, GradeTally> {
        let checks = self.grade_checks.get(task).into_iter().flatten();
        checks.filter(|(_, check)| check.now.grader.is_some()).map(|(name, check)| (name.clone(), check.now)).collect()
    }

    pub(super) fn add_tallies_at_close(&mut self, stored: &Profile) {
        for (task, profile) in &stored.tasks {
            let Some(tallies) = &profile.grades else { continue };
            let checks = entry_named(&mut self.grade_checks, task);
            // A metric that the recorder left out had no built-in grader.
            for check in checks.values_mut() {
                check.at_close = Some(GradeTally::default());
            }
            for (metric, tally) in tallies {
                entry_named(checks, metric).at_close = Some(*tally);
            }
        }
    }

    /// Also gives a place among `tasks` to those that have a plan or a score, and no case.
    pub(super) fn index_headlines(&mut self) {
        for (place, headline) in self.summary.scores.iter().enumerate() {
            entry_named(&mut self.headline_places, &headline.task).push(place);
        }
        let scored = self.headline_places.keys().filter(|name| !self.manifest.suites.contains_key(*name));
        for task in self.manifest.task_names().chain(scored).chain(self.profile.tasks.keys()) {
            entry_named(&mut self.tasks, task);
        }
    }

    /// A run with no task still has settings, which the blank name reaches.
    pub(crate) fn task_names_or_blank(&self) -> impl Iterator<Item = &str> {
        let blank = if self.tasks.is_empty() { Some("") } else { None };
        self.tasks.keys().map(String::as_str).chain(blank)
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
