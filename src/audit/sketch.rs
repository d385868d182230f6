//! Small runs for tests, built in memory from events and read as any other run is.

use super::{Reference, Rules};
use crate::error::Result;
use crate::evidence::{Absence, Detail, Event, Item, KeepText, Profile, Run, Sink, Source};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A run whose metric, `exact`, has a declared grader. The target is always 4.
#[derive(Debug, Clone)]
pub struct Sketch {
    pub manifest: Value,
    pub rows: Vec<Row>,
    pub headlines: Vec<Value>,
    pub is_closed: bool,
}

/// One trial, as two events.
#[derive(Debug, Clone)]
pub struct Row {
    pub response: Option<Value>,
    pub grade: Option<Value>,
}

/// What a reader of a ledger cannot have. Cases are given by their ids.
#[derive(Debug, Clone, Default)]
pub struct Lost {
    pub text: Vec<String>,
    pub grades: Vec<String>,
    /// With the outcomes that stand in for the text.
    pub whole: Vec<String>,
    pub wording: bool,
    /// The digests of whatever text is lost.
    pub digests: bool,
    pub summary: bool,
    /// The run was closed before ledgers signed a tally of the grades.
    pub tally: bool,
}

impl Lost {
    pub fn text_of(sketch: &Sketch) -> Self {
        Self { text: sketch.rows.iter().map(Row::case).collect(), wording: true, ..Self::default() }
    }

    pub fn whole(cases: &[&str]) -> Self {
        Self { whole: cases.iter().map(|case| case.to_string()).collect(), ..Self::default() }
    }
}

impl Row {
    pub fn case(&self) -> String {
        let event = self.response.as_ref().or(self.grade.as_ref());
        event.and_then(|event| event["case"].as_str()).unwrap_or_default().into()
    }
}

/// Lays the members of `more` over those of `event`.
pub fn overlay(event: &mut Option<Value>, more: &Value) {
    if let Some(Value::Object(members)) = event {
        members.extend(more.as_object().cloned().unwrap_or_default());
    }
}

impl Sketch {
    /// One task, `t`, with the cases `t0`, `t1` and so on. `rights` has a 1 for each right answer.
    pub fn of(rights: &str) -> Self {
        let manifest = json!({"kind": "manifest", "model": {"id": "m"}, "evaluator": {"graders": [{"kind": "exact"}]}});
        Self { manifest, rows: Vec::new(), headlines: Vec::new(), is_closed: true }.task("t", rights)
    }

    pub fn task(self, task: &str, rights: &str) -> Self {
        self.planned(task, rights.len()).trial(task, 1, rights)
    }

    pub fn trial(mut self, task: &str, trial: u32, rights: &str) -> Self {
        for (at, right) in rights.chars().enumerate() {
            let case = format!("{task}{at}");
            let output = if right == '1' { "4" } else { "5" };
            let mut row = Row {
                response: Some(json!({"kind": "response", "input": case, "target": "4", "output": output})),
                grade: Some(json!({"kind": "grade", "metric": "exact", "score": right == '1'})),
            };
            let place = json!({"task": task, "case": case, "trial": trial});
            overlay(&mut row.response, &place);
            overlay(&mut row.grade, &place);
            self.rows.push(row);
        }
        self
    }

    pub fn planned(mut self, task: &str, cases: usize) -> Self {
        self.manifest["task"]["planned"][task] = cases.into();
        self
    }

    pub fn set(mut self, key: &str, value: Value) -> Self {
        self.manifest[key] = value;
        self
    }

    /// Its grades come from code that `evl` does not have.
    pub fn own_grader(self) -> Self {
        self.set("evaluator", json!({"version": 1}))
    }

    /// Its grader is a harness's, for which a built-in one stands in.
    pub fn inferred_grader(mut self) -> Self {
        for headline in &mut self.headlines {
            headline["metric"] = "includes".into();
        }
        self.set("format", json!("inspect"))
            .set("evaluator", json!({"scorers": ["includes"]}))
            .set("metrics", json!([{"name": "includes"}]))
            .grades(json!({"metric": "includes"}))
    }

    pub fn aggregation(self, aggregation: &str) -> Self {
        self.set("metrics", json!([{"name": "exact", "aggregation": aggregation}]))
    }

    pub fn headline(self, score: f64) -> Self {
        self.reports("t", score)
    }

    pub fn reports(mut self, task: &str, score: f64) -> Self {
        self.headlines.push(json!({"task": task, "metric": "exact", "score": score}));
        self
    }

    pub fn response(mut self, row: usize, more: Value) -> Self {
        overlay(&mut self.rows[row].response, &more);
        self
    }

    pub fn responses(self, more: Value) -> Self {
        (0..self.rows.len()).fold(self, |sketch, row| sketch.response(row, more.clone()))
    }

    pub fn grade(mut self, row: usize, more: Value) -> Self {
        overlay(&mut self.rows[row].grade, &more);
        self
    }

    pub fn grades(self, more: Value) -> Self {
        (0..self.rows.len()).fold(self, |sketch, row| sketch.grade(row, more.clone()))
    }

    /// The trial ends in an error, and has no grade.
    pub fn error(mut self, row: usize) -> Self {
        self.rows[row].grade = None;
        self.response(row, json!({"status": "error", "error_class": "timeout", "output": null}))
    }

    /// The trial is recorded again, with this output.
    pub fn again(mut self, row: usize, output: &str) -> Self {
        let mut response = self.rows[row].response.clone();
        overlay(&mut response, &json!({"output": output}));
        self.rows.push(Row { response, grade: None });
        self
    }

    pub fn unclosed(self) -> Self {
        Self { is_closed: false, ..self }
    }

    /// The run as its files give it.
    pub fn load(&self) -> Run {
        load(self.events().into_iter().map(Item::from).collect())
    }

    /// The run as a ledger gives it to a reader who lacks some of its records.
    pub fn stored(&self, lost: &Lost, why: Absence) -> Run {
        let mut numbers = BTreeMap::new();
        let mut items = Vec::new();
        for event in self.events() {
            let case = event.case().map(|(_, case)| case.to_owned());
            let next_number = numbers.len() as u64;
            let case_number = case.clone().map(|case| *numbers.entry(case).or_insert(next_number));
            let is_among = |cases: &[String]| case.as_ref().is_some_and(|case| cases.contains(case));
            let events = match event {
                _ if is_among(&lost.whole) => vec![Event::Absent { why, is_outcome: false }],
                Event::Response(response) if is_among(&lost.text) && response.is_notable() => {
                    vec![Event::Absent { why, is_outcome: false }, Event::Response(Box::new(response.bare(&Plainly)))]
                }
                Event::Response(_) if is_among(&lost.text) => vec![Event::Absent { why, is_outcome: false }],
                Event::Grade(_) if is_among(&lost.grades) => vec![Event::Absent { why, is_outcome: false }],
                Event::Summary(_) if lost.summary => vec![Event::Absent { why, is_outcome: false }],
                Event::Manifest(mut manifest) if lost.wording => {
                    let digests = manifest.conceal(|| [0; 16]).digests;
                    manifest.reveal(&BTreeMap::new(), &if lost.digests { BTreeMap::new() } else { digests });
                    vec![Event::Manifest(manifest)]
                }
                Event::Close => vec![Event::Profile(self.profile(lost)), Event::Close],
                event => vec![event],
            };
            items.extend(events.into_iter().map(|event| Item { case_number, ..event.into() }));
        }
        load(items)
    }

    fn profile(&self, lost: &Lost) -> Profile {
        let Run { mut profile, manifest, .. } = self.load();
        let digests = profile.conceal(&manifest, rand::random);
        if !lost.digests {
            profile.reveal(&digests);
        }
        if lost.tally {
            for task in profile.tasks.values_mut() {
                task.grades = None;
            }
        }
        profile
    }

    fn events(&self) -> Vec<Event> {
        let mut events = vec![self.manifest.clone()];
        for row in &self.rows {
            events.extend(row.response.iter().chain(&row.grade).cloned());
        }
        events.push(json!({"kind": "summary", "scores": self.headlines}));
        if self.is_closed {
            events.push(json!({"kind": "close"}));
        }
        events.iter().map(|event| Event::parse(event.to_string().as_bytes()).unwrap().1).collect()
    }
}

/// Gates `run` by rules in TOML.
pub fn gate(run: &Run, rules: &str, baseline: Option<&Run>) -> Result<super::Decision> {
    let baseline = baseline.map(|run| Reference { run, objections: Vec::new() });
    super::gate(run, &Rules::parse(rules).unwrap(), baseline.as_ref())
}

struct Plainly;

impl crate::evidence::Handles for Plainly {
    fn group(&self, group: &str) -> crate::evidence::Digest {
        crate::evidence::Digest::of(group)
    }

    fn call(&self, id: &str) -> String {
        id.into()
    }
}

struct Items(Vec<Item>);

impl Source for Items {
    fn name(&self) -> &str {
        "run"
    }

    fn stream(&self, _: Detail, sink: &mut Sink) -> Result<()> {
        sink(self.0.clone())
    }
}

fn load(items: Vec<Item>) -> Run {
    crate::grade::load_shared(Arc::new(Items(items)), KeepText::Nothing).unwrap()
}
