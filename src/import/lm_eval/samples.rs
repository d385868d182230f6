//! Sample rows: one for each case and filter.

use super::Layout;
use super::header::Header;
use crate::error::{At, Error, Result};
use crate::evidence::{Aggregation, Defect, Detail, Digest, Event, Grade, Item, Message, Metric, Response, Sink, json};
use crate::import::read::{self, Batch, Scrubbed};
use crate::import::walk::Walk;
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use std::collections::HashMap;
use std::path::Path;

/// Document fields by which data sets usually divide their cases.
const SEGMENTS: [&str; 7] = ["category", "subject", "difficulty", "level", "language", "domain", "subset"];

pub fn stream(path: &Path, layout: &Layout, header: &Header, want: Detail, sink: &mut Sink) -> Result<Vec<Defect>> {
    let (mut walk, mut defects) = (Walk::open(path)?, Vec::new());
    let mut task_rows = |task: &str, walk: &mut Walk| {
        let mut rows = Rows::new(task, header, want);
        match walk.peek()? {
            Some(b'[') => walk.batches(|batch| sink(rows.read(&batch, "row").at(path.display())?))?,
            _ => read::each_line_batch(path, |batch| sink(rows.read(&batch, "line").at(path.display())?))?,
        }
        defects.extend(rows.finish(header));
        Ok(true)
    };
    let mut by_task = |walk: &mut Walk| {
        walk.members(|task, walk| match walk.peek()? {
            Some(b'[') => task_rows(task, walk),
            _ => Err(Error::input(format!("{}: `{task}` is not a list of samples", path.display()))
                .hint("this is a third party's own layout; convert it to events (docs/events.md)")),
        })
    };
    match layout {
        Layout::ByTask => by_task(&mut walk)?,
        Layout::Embedded => {
            walk.members(|key, walk| if key == "samples" { by_task(walk) } else { walk.skip() }.map(|()| true))?
        }
        Layout::Task(task) => drop(task_rows(task, &mut walk)?),
    }
    Ok(defects)
}

/// The rows of one task.
struct Rows<'a> {
    task: &'a str,
    metrics: Vec<Metric>,
    filters: Vec<&'a str>,
    want: Detail,
    times_seen: HashMap<String, usize>,
    task_hash: Option<Sha256>,
}

/// One row, before it is known whether an earlier row already gave its response.
struct Row {
    items: Vec<Item>,
    case: String,
    /// Before 0.4.7 a row does not name its filter.
    names_filter: bool,
    hashes: Option<String>,
}

impl<'a> Rows<'a> {
    fn new(task: &'a str, header: &'a Header, want: Detail) -> Self {
        let (metrics, filters) = (header.metrics(task), header.filters(task));
        Self { task, metrics, filters, want, times_seen: HashMap::new(), task_hash: Some(Sha256::new()) }
    }

    fn read(&mut self, batch: &Batch, noun: &str) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for row in batch.parse(noun, |clean| self.parse(&clean))? {
            let seen = self.times_seen.entry(row.case).or_default();
            let (filter, is_repeat) =
                (self.filters.get(*seen).copied().unwrap_or("none"), *seen > 0 && self.filters.len() > 1);
            *seen += 1;
            self.task_hash = self.task_hash.take().zip(row.hashes).map(|(hash, hashes)| hash.chain_update(hashes));
            for mut item in row.items {
                match &mut item.event {
                    Event::Response(_) if is_repeat => continue,
                    Event::Grade(grade) if !row.names_filter => grade.metric = format!("{},{filter}", grade.metric),
                    _ => {}
                }
                items.push(item);
            }
        }
        Ok(items)
    }

    fn parse(&self, clean: &Scrubbed) -> Result<Row> {
        let mut row = clean.value()?;
        let case =
            row.get("doc_id").filter(|id| id.is_number() || id.is_string()).map(|id| json::text(id).into_owned());
        let case =
            case.ok_or_else(|| Error::input("the row has no `doc_id`").hint("this is not an lm-eval sample file"))?;
        let response = self.response(&case, &mut row);
        let filter = row["filter"].as_str();
        let extracted =
            row["filtered_resps"].as_array().filter(|all| all.len() == 1 && response.continuations.is_empty());
        let extracted = extracted.and_then(|all| all[0].as_str());
        let mut names: Vec<_> = self
            .metrics
            .iter()
            .map(|metric| (metric.name.split(',').next().unwrap_or_default(), metric.aggregation))
            .collect();
        names.extend(
            row["metrics"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .map(|name| (name, Aggregation::Mean)),
        );
        let mut events = Vec::new();
        for (at, &(name, aggregation)) in names.iter().enumerate() {
            let Some(value) = row.get(name).filter(|_| names[..at].iter().all(|earlier| earlier.0 != name)) else {
                continue;
            };
            let (score, weight) = score(value, aggregation);
            events.push(Event::Grade(Grade {
                task: self.task.into(),
                case: case.clone(),
                trial: 1,
                metric: filter.map_or(name.into(), |filter| format!("{name},{filter}")),
                score,
                weight,
                unparsed: extracted == Some("[invalid]"),
                extracted: extracted.filter(|text| Some(*text) != response.output.as_deref()).map(Into::into),
                ..Grade::default()
            }));
        }
        events.insert(0, Event::Response(Box::new(response)));
        let hashes = ["doc_hash", "prompt_hash", "target_hash"].iter().map(|key| row[key].as_str()).collect();
        Ok(Row { items: clean.with_events(events, self.want), case, names_filter: filter.is_some(), hashes })
    }

    fn response(&self, case: &str, row: &mut Value) -> Response {
        let mut take = |key| row.get_mut(key).map(Value::take).unwrap_or_default();
        let (document, target, arguments, outputs) = (take("doc"), take("target"), take("arguments"), take("resps"));
        let mut response = Response {
            position: case.parse().ok(),
            native_id: ["id", "task_id", "question_id", "key"]
                .iter()
                .find_map(|key| document.get(key))
                .map(|id| json::text(id).into()),
            segments: SEGMENTS.iter().filter_map(|key| Some((key.to_string(), document.get(key)?.clone()))).collect(),
            target: Some(json::into_text(target)),
            document: Some(document).filter(|document| !document.is_null()),
            ..Response::new(self.task, case)
        };
        let mut requests = in_order(arguments).into_iter().map(|request| in_order(request).into_iter());
        let Some(mut first) = requests.next() else { return Response { output: output(outputs), ..response } };
        let context = first.next().unwrap_or_default();
        if let Some(Value::String(continuation)) = first.next() {
            response.continuations.push(continuation);
            for mut request in requests {
                // Some tasks vary the context instead, and keep the continuation.
                let own_context = request.next().filter(|own| *own != context).map(json::into_text).unwrap_or_default();
                response.continuations.push(own_context + &json::text(&request.next().unwrap_or_default()));
            }
        }
        let chat =
            context.get(0).and_then(Value::as_str).and_then(|turns| json::parse::<Vec<Message>>(turns.as_bytes()).ok());
        match chat {
            Some(turns) => response.messages = turns,
            None => response.prompt = Some(json::into_text(context)),
        }
        Response { output: output(outputs), ..response }
    }

    fn finish(self, header: &Header) -> Option<Defect> {
        let (recorded, computed) = (header.task_hash(self.task)?, Digest(self.task_hash?.finalize().into()));
        // Too few rows are reported by their count.
        let is_complete = header.planned(self.task).is_none_or(|planned| planned == self.times_seen.len() as u64);
        (is_complete && recorded != computed.to_string()).then(|| {
            Defect::Evidence(format!("the sample rows of {} are not those that its results file hashed", self.task))
        })
    }
}

/// The items of a list, or of an object whose keys end in `_0`, `_1` and so on.
fn in_order(numbered: Value) -> Vec<Value> {
    match numbered {
        Value::Array(items) => items,
        Value::Object(members) => {
            let mut members: Vec<_> = members.into_iter().collect();
            members.sort_by_key(|(key, _)| key.len());
            members.into_iter().map(|(_, member)| member).collect()
        }
        _ => Vec::new(),
    }
}

/// The generated text, or the log-likelihoods however the version spells them.
fn output(by_request: Value) -> Option<String> {
    let answer = |answer: Value| match answer {
        Value::Array(pair) => {
            pair.first().map(|first| json::number(first).map_or_else(|| first.clone(), Value::from)).unwrap_or_default()
        }
        other => other,
    };
    let request = |repeats: Value| {
        let mut answers: Vec<_> =
            if repeats.is_array() { in_order(repeats) } else { vec![repeats] }.into_iter().map(answer).collect();
        if !answers.is_empty() && answers.iter().all(|answer| *answer == answers[0]) {
            answers.swap_remove(0)
        } else {
            answers.into()
        }
    };
    let mut outputs: Vec<_> = in_order(by_request).into_iter().map(request).collect();
    match outputs.len() {
        0 | 1 => outputs.pop().map(json::into_text),
        _ => Some(Value::from(outputs).to_string()),
    }
}

/// A row's value as a score and its weight.
fn score(value: &Value, aggregation: Aggregation) -> (Option<f64>, Option<f64>) {
    let Some(items) = value.as_array() else { return (json::number(value), None) };
    let numbers: Option<Vec<_>> = items.iter().map(json::number).collect();
    match (aggregation, numbers.as_deref()) {
        (Aggregation::Perplexity | Aggregation::Bits, Some(&[likelihood, count])) if count > 0.0 => {
            (Some(likelihood / count), Some(count))
        }
        (Aggregation::Mean, Some(parts @ [_, ..])) => {
            (Some(parts.iter().sum::<f64>() / parts.len() as f64), Some(parts.len() as f64))
        }
        _ => (None, None),
    }
}
