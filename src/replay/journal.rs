//! Writes the exchanges of a recording to its run as they arrive, and tells the proxy when each is durable.

use super::RunOutput;
use super::asked::Asked;
use crate::error::Result;
use crate::wire::{CallLog, Captured, Casebook, Keep};
use std::sync::mpsc;
use std::time::Duration;
use tokio::sync::oneshot;

const EXCHANGES_PER_COMMIT_MAX: usize = 1024;
/// After a commit of this many, the next one waits, since fewer and larger ones leave the processor to the proxy.
const BUSY_EXCHANGES: usize = 4;
const BUSY_PAUSE: Duration = Duration::from_millis(1);

/// An exchange to be stored. None in its place ends the journal.
pub struct Arrival {
    captured: Captured,
    is_durable: oneshot::Sender<()>,
}

#[derive(Default)]
pub struct Journal {
    pub casebook: Casebook,
    /// If there will be a log to join, the model calls go here and not into the casebook.
    pub call_log: Option<CallLog>,
    pub asked: Asked,
}

/// The proxy's way to the journal at the other end of `arrivals`.
pub fn keep_in(arrivals: mpsc::Sender<Option<Arrival>>) -> Keep {
    Box::new(move |captured| {
        let (is_durable, acknowledgement) = oneshot::channel();
        // If the journal is gone, so is `is_durable`, which tells the proxy that the exchange was not stored.
        arrivals.send(Some(Arrival { captured, is_durable })).ok();
        acknowledgement
    })
}

impl Journal {
    /// Writes until told to end. Whatever arrives while one commit syncs goes into the next. Returns the first failure.
    pub fn write_all(&mut self, arrivals: &mpsc::Receiver<Option<Arrival>>, output: &mut RunOutput) -> Result<()> {
        let mut outcome = Ok(());
        let mut is_over = false;
        while !is_over {
            let first = arrivals.recv().unwrap_or(None);
            let mut items = Vec::new();
            let mut waiting = Vec::new();
            for arrival in std::iter::once(first).chain(arrivals.try_iter().take(EXCHANGES_PER_COMMIT_MAX)) {
                match arrival {
                    Some(Arrival { mut captured, is_durable }) => {
                        self.note(&mut captured);
                        items.extend(self.casebook.items(captured));
                        waiting.push(is_durable);
                    }
                    None => is_over = true,
                }
            }
            let is_busy = waiting.len() >= BUSY_EXCHANGES;
            let written = output.write(items);
            acknowledge(waiting, written.is_ok());
            if let Err(error) = written
                && outcome.is_ok()
            {
                tracing::error!(%error, "the ledger cannot be written, so every call now fails");
                outcome = Err(error);
            }
            if is_busy {
                std::thread::sleep(BUSY_PAUSE);
            }
        }
        outcome
    }

    fn note(&mut self, captured: &mut Captured) {
        if let Some(response) = &captured.response {
            self.asked.add(&response.observed);
        }
        if let Some(call_log) = &mut self.call_log
            && let Some(response) = captured.response.take()
        {
            call_log.add(&captured.call.id, response);
        }
    }
}

/// A sender that is dropped unused says that its exchange was not stored.
fn acknowledge(waiting: Vec<oneshot::Sender<()>>, is_stored: bool) {
    if is_stored {
        for is_durable in waiting {
            // A proxy that has stopped waiting needs no answer.
            is_durable.send(()).ok();
        }
    }
}
