//! What the calls that ask a model share: how to reach it, what it will cost, and what is said on the way.

use crate::error::Result;
use crate::ledger::Appender;
use crate::progress;
use crate::replay::Skipped;
use crate::replay::{Destination, Execution, MadeRun, RequestPlan};
use crate::wire::{Client, Upstream};
use schemars::JsonSchema;
use serde::Serialize;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

/// How to reach a model. None of it ever comes from a recorded run.
#[derive(Debug, Clone)]
pub struct SendOptions {
    /// The environment variable that holds the API key. The default is the provider's usual one, which goes only to
    /// that provider or to this machine.
    pub key_variable: Option<String>,
    /// How many times to ask each case. The default is once, or what an evaluation says.
    pub trials: Option<NonZeroU32>,
    /// How many calls to make at once. The default is as recorded.
    pub concurrency: Option<NonZeroUsize>,
    /// For each call. The default is ten minutes.
    pub timeout: Duration,
    /// Works out the cost, and sends and writes nothing.
    pub dry_run: bool,
}

/// What a command is about to spend.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Cost {
    /// Without retries.
    pub calls: u64,
    /// An estimate.
    pub tokens: u64,
    /// The cases that cannot be asked.
    pub skipped: Vec<Skipped>,
}

/// The result of a call that [`SendOptions::dry_run`] can stop short.
#[derive(Debug, Clone)]
pub enum DryRunOr<T> {
    /// What it would have cost.
    DryRun(Cost),
    /// What came of it.
    Done(T),
}

/// What a user should hear before or while a model is asked.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum SendNotice<'a> {
    /// Nothing has been sent yet.
    Planned {
        /// What it will take.
        cost: &'a Cost,
        /// How many calls will be under way at once.
        concurrency: usize,
    },
    /// The new answers will not be graded, so only outputs can be compared.
    Ungraded {
        /// The reason, in words.
        why: &'a str,
    },
    /// An earlier attempt was interrupted, and is taken up.
    Resuming {
        /// How many trials it made.
        done: usize,
    },
}

impl Default for SendOptions {
    fn default() -> Self {
        Self { key_variable: None, trials: None, concurrency: None, timeout: Duration::from_secs(600), dry_run: false }
    }
}

impl SendOptions {
    pub(super) fn destination(&self, url: &str) -> Result<Destination> {
        Ok(Destination::Live(Client::new(Upstream::new(url)?, self.key_variable.clone(), self.timeout)?))
    }

    pub(super) fn apply_to(&self, plan: &mut RequestPlan) {
        if let Some(trials) = self.trials {
            plan.trials = trials.get();
        }
        if let Some(concurrency) = self.concurrency {
            plan.concurrency = concurrency.get();
        }
    }
}

impl Cost {
    /// Works out what `times` runs of `plan` would take, and tells the user.
    pub(super) fn announce(plan: &RequestPlan, times: u64, notify: &mut impl FnMut(SendNotice)) -> Self {
        let tokens = plan.tokens().saturating_mul(times);
        let cost = Self { calls: plan.calls() * times, tokens, skipped: plan.skipped.clone() };
        notify(SendNotice::Planned { cost: &cost, concurrency: plan.concurrency });
        cost
    }
}

pub(super) fn execute(
    appender: &mut Appender,
    execution: Execution,
    notify: &mut impl FnMut(SendNotice),
) -> Result<MadeRun> {
    let calls = execution.plan.calls();
    progress::while_counting("asking", calls, || execution.run(appender, |done| notify(SendNotice::Resuming { done })))
}
