//! Sample rows: one for each case and filter.

use super::header::Header;
use super::{Layout, response};
use crate::error::{At, Error, Result};
use crate::evidence::{Aggregation, Defect, Detail, Digest, Event, Grade, Item, Metric, Sink, json};
use crate::import::read::{self, Batch, Scrubbed};
use crate::import::values::items;
use crate::import::walk::Walk;
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use std::collections::HashMap;
use std::path::Path;

pub fn stream(path: &Path, layout: &Layout, header: &Header, want: Detail, sink: &mut Sink) -> Result<Vec<Defect>> {
    let mut walk = Walk::open(path)?;
    let mut defects = Vec::new();
    let mut task_rows = |task: &str, walk: &mut Walk| {
        let mut rows = Rows::new(task, header, want);
        match walk.peek()? {
            Some(b'[') => walk.batches(|batch| sink(rows.read(&batch, "row").at(path.display())?))?,
            _ => read::each_line_batch(path, |batch| sink(rows.read(&batch, "line").at(path.display())?))?,
        }
        defects.extend(rows.finish(header));
        Ok(())
    };
    let mut by_task = |walk: &mut Walk| {
        walk.members(|task, walk| match walk.peek()? {
            Some(b'[') => task_rows(task, walk).map(|()| true),
            _ => Err(Error::input(format!("{}: `{task}` is not a list of samples", path.display()))
                .hint("this is a third party's own layout; convert it to events (docs/events.md)")),
        })
    };
    match layout {
        Layout::ByTask => by_task(&mut walk)?,
        Layout::Embedded => walk.only_member("samples", by_task)?,
        Layout::Task(task) => task_rows(task, &mut walk)?,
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
        let metrics = header.metrics(task);
        let filters = header.filters(task);
        Self { task, metrics, filters, want, times_seen: HashMap::new(), task_hash: Some(Sha256::new()) }
    }

    fn read(&mut self, batch: &Batch, noun: &str) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for row in batch.parse(noun, |clean| self.parse(&clean))? {
            let seen = self.times_seen.entry(row.case).or_default();
            let filter = self.filters.get(*seen).copied().unwrap_or("none");
            let is_repeat = *seen > 0 && self.filters.len() > 1;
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
        let case = match &row["doc_id"] {
            id @ (Value::Number(_) | Value::String(_)) => json::text(id).into_owned(),
            _ => return Err(Error::input("the row has no `doc_id`").hint("this is not an lm-eval sample file")),
        };
        let response = response::take_from(&mut row, self.task, &case);
        let filter = row["filter"].as_str();
        let extracted = match items(&row["filtered_resps"]) {
            [only] if response.continuations.is_empty() => only.as_str(),
            _ => None,
        };
        let mut events = Vec::new();
        for (name, aggregation) in self.metric_names(&row) {
            let Some(value) = row.get(name) else { continue };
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

    /// The task's metrics without their filters, then any others that the row names. Each comes once.
    fn metric_names<'r>(&'r self, row: &'r Value) -> Vec<(&'r str, Aggregation)> {
        let declared = self.metrics.iter();
        let declared = declared.map(|metric| (metric.name.split(',').next().unwrap_or_default(), metric.aggregation));
        let own = items(&row["metrics"]).iter().filter_map(Value::as_str).map(|name| (name, Aggregation::Mean));
        let mut names = Vec::new();
        for (name, aggregation) in declared.chain(own) {
            if names.iter().all(|&(earlier, _)| earlier != name) {
                names.push((name, aggregation));
            }
        }
        names
    }

    fn finish(self, header: &Header) -> Option<Defect> {
        let recorded = header.task_hash(self.task)?;
        let computed = Digest(self.task_hash?.finalize().into());
        // Too few rows are reported by their count.
        let is_complete = header.planned(self.task).is_none_or(|planned| planned == self.times_seen.len() as u64);
        if !is_complete || recorded == computed.to_string() {
            return None;
        }
        Some(Defect::Evidence(format!("the sample rows of {} are not those that its results file hashed", self.task)))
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
