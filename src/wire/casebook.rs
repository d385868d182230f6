//! With no log to join to, each distinct request is a case, and each time it is answered is a trial.

use super::Captured;
use crate::evidence::{Digest, Event, Item, Response, Status};
use std::collections::HashMap;

const TASK: &str = "calls";

#[derive(Default)]
pub struct Casebook {
    cases: HashMap<Digest, Tally>,
}

#[derive(Default)]
struct Tally {
    position: u64,
    trials: u32,
    /// The last failure, with the calls of all before it. It is only an error if no retry follows.
    failed: Option<Box<(Response, bool)>>,
}

impl Casebook {
    /// The call, and the trial if it is now settled.
    pub fn items(&mut self, mut captured: Captured) -> Vec<Item> {
        let Some(mut response) = captured.response.take() else { return vec![captured.into_call()] };
        let position = self.cases.len() as u64;
        let tally = self.cases.entry(captured.key).or_insert(Tally { position, ..Tally::default() });
        (response.task, response.case, response.position) =
            (TASK.into(), (tally.position + 1).to_string(), Some(tally.position));
        if let Some(failed) = tally.failed.take() {
            response.retries = failed.0.retries + 1;
            response.calls = [failed.0.calls, response.calls].concat();
        }
        response.trial = tally.trials + 1;
        if response.status == Status::Error {
            tally.failed = Some(Box::new((response, captured.redacted)));
            return vec![captured.into_call()];
        }
        tally.trials += 1;
        let trial = captured.item(Event::Response(Box::new(response)));
        vec![captured.into_call(), trial]
    }

    /// The failures that no retry made good.
    pub fn finish(self) -> Vec<Item> {
        let mut failures: Vec<_> = self.cases.into_values().filter_map(|tally| tally.failed).collect();
        failures.sort_by_key(|failed| failed.0.position);
        failures
            .into_iter()
            .map(|failed| Item { redacted: failed.1, ..Event::Response(Box::new(failed.0)).into() })
            .collect()
    }
}
