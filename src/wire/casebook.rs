//! With no log to join to, each distinct request is a case, and each time it is answered is a trial.

use super::{Captured, item};
use crate::evidence::{Digest, Event, Item, Response, Status};
use std::collections::HashMap;

const TASK: &str = "calls";

#[derive(Default)]
pub struct Casebook {
    cases: HashMap<Digest, Tally>,
}

struct Tally {
    position: u64,
    trials: u32,
    /// The last failure, with the calls of all before it. It is only an error if no retry follows.
    failure: Option<Box<Failure>>,
}

struct Failure {
    response: Response,
    redacted: bool,
}

impl Casebook {
    /// The call, and the trial if this call settles it.
    pub fn items(&mut self, mut captured: Captured) -> Vec<Item> {
        let Some(mut response) = captured.response.take() else { return vec![captured.into_call()] };
        let position = self.cases.len() as u64;
        let tally = self.cases.entry(captured.key).or_insert(Tally { position, trials: 0, failure: None });
        response.task = TASK.into();
        response.case = (tally.position + 1).to_string();
        response.position = Some(tally.position);
        response.trial = tally.trials + 1;
        if let Some(failure) = tally.failure.take() {
            response.retries = failure.response.retries + 1;
            response.calls = [failure.response.calls, response.calls].concat();
        }
        let redacted = captured.redacted;
        if response.status == Status::Error {
            tally.failure = Some(Box::new(Failure { response, redacted }));
            return vec![captured.into_call()];
        }
        tally.trials += 1;
        vec![captured.into_call(), item(Event::Response(Box::new(response)), redacted)]
    }

    /// The failures that no retry made good.
    pub fn finish(self) -> Vec<Item> {
        let mut failures: Vec<_> = self.cases.into_values().filter_map(|tally| tally.failure).collect();
        failures.sort_by_key(|failure| failure.response.position);
        failures
            .into_iter()
            .map(|failure| item(Event::Response(Box::new(failure.response)), failure.redacted))
            .collect()
    }
}
