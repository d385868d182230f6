//! `append`: events from any harness, as they come.

use super::{Imported, Workspace};
use crate::error::{At, Error, Fault, Result};
use crate::evidence::Item;
use crate::import::{BATCH_BYTES, Lines, decoded, parse_line};
use crate::ledger::{Appender, PolicyChoice};
use crate::words::some_of;
use serde::Serialize;
use std::io::Read;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

/// A file or a pipe that is being written at full speed pauses for less than this; a live harness for more.
const PAUSE: Duration = Duration::from_millis(20);
const COMMIT_BYTES: usize = BATCH_BYTES * 3 / 2;

/// How to append.
#[derive(Debug, Clone, Default)]
pub struct AppendOptions {
    /// The run of events that name none.
    pub name: Option<String>,
    /// The privacy policy of new runs.
    pub policy: PolicyChoice,
}

/// An event that is durable.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Acknowledged {
    /// Its line of the input, from 1.
    pub line: u64,
    /// The index of its first record.
    pub index: u64,
}

/// Hears of events once they are durable.
pub type Acknowledge<'a> = dyn FnMut(&[Acknowledged]) -> Result<()> + 'a;

impl Workspace {
    /// Appends events, one JSON object a line, until `input` ends. An error says which lines are in the ledger.
    ///
    /// With `acknowledge`, whatever has arrived is made durable and acknowledged before more is read. Without it,
    /// reading goes on while a commit syncs, which is faster.
    pub fn append(
        &self,
        input: impl Read + Send + 'static,
        options: &AppendOptions,
        acknowledge: Option<&mut Acknowledge>,
    ) -> Result<Imported> {
        let input = Input {
            reader: Box::new(crate::progress::counted(decoded(input))),
            lines: Lines::default(),
            default_run: options.name.clone(),
            buffer: vec![0; BATCH_BYTES],
        };
        self.session().appending(options.policy.clone(), |appender| {
            let mut stream = Stream { appender, pushed_line: 0, durable_line: 0 };
            let outcome = match acknowledge {
                Some(acknowledge) => stream.in_step(input, acknowledge),
                None => stream.overlapped(input),
            };
            if let Err(error) = outcome {
                return Err(stream.with_aftermath(error));
            }
            if stream.durable_line == 0 {
                return Err(Error::input("there are no events").hint("see docs/events.md"));
            }
            Ok(Imported { runs: stream.appender.summaries() })
        })
    }
}

struct Input {
    reader: Box<dyn Read + Send>,
    lines: Lines,
    default_run: Option<String>,
    buffer: Vec<u8>,
}

/// Some lines, as far as the first bad one.
#[derive(Default)]
struct Parsed {
    lines: Vec<u64>,
    events: Vec<(String, Item)>,
    error: Option<Error>,
    is_last: bool,
}

impl Input {
    /// Waits for whatever comes next, and no longer.
    fn next(&mut self) -> Parsed {
        let mut parsed = Parsed::default();
        if let Err(error) = self.read_into(&mut parsed) {
            parsed.error = Some(error);
            parsed.is_last = true;
        }
        parsed
    }

    fn read_into(&mut self, parsed: &mut Parsed) -> Result<()> {
        let count = self.reader.read(&mut self.buffer)?;
        parsed.is_last = count == 0;
        let default_run = &self.default_run;
        let parse = |line, bytes: &[u8]| {
            let (run, item) = parse_line(bytes).at(format_args!("line {line}"))?;
            let Some(run) = run.or_else(|| default_run.clone()) else {
                let problem = Error::input(format!("line {line}: the event has no `run`"));
                return Err(problem.hint("add \"run\":\"NAME\", or pass --name"));
            };
            Ok((line, (run, item)))
        };
        for outcome in self.lines.feed(&self.buffer[..count])?.map(parse) {
            let (line, event) = outcome?;
            parsed.lines.push(line);
            parsed.events.push(event);
        }
        Ok(())
    }
}

struct Stream<'a> {
    appender: &'a mut Appender,
    /// The last line that the appender has taken.
    pushed_line: u64,
    /// The last line that is known to be in the ledger.
    durable_line: u64,
}

impl Stream<'_> {
    /// Each line is acknowledged before the next is read, with no other thread to wait for.
    fn in_step(&mut self, mut input: Input, acknowledge: &mut Acknowledge) -> Result<()> {
        loop {
            let Parsed { lines, events, error, is_last } = input.next();
            if let Some(&last) = lines.last() {
                let indexes = self.appender.append(events).at(format_args!("from line {}", lines[0]))?;
                self.durable_line = last;
                let acknowledged = lines.into_iter().zip(indexes).map(|(line, index)| Acknowledged { line, index });
                acknowledge(&acknowledged.collect::<Vec<_>>())?;
            }
            if is_last {
                return error.map_or(Ok(()), Err);
            }
        }
    }

    /// Reads on while a commit syncs, and commits together whatever arrived meanwhile.
    fn overlapped(&mut self, mut input: Input) -> Result<()> {
        let (sender, arrivals) = sync_channel(2);
        // It is not joined: after an error it may be waiting for input that never comes.
        std::thread::spawn(move || {
            let mut is_last = false;
            while !is_last {
                let parsed = input.next();
                is_last = parsed.is_last;
                is_last |= sender.send(parsed).is_err();
            }
        });
        loop {
            let (batch, is_pause) = self.gather(&arrivals)?;
            if let Some(error) = batch.error {
                self.flush()?;
                return Err(error);
            }
            if let Some(&last_line) = batch.lines.last() {
                self.push(batch.events, last_line)?;
            }
            if is_pause || batch.is_last {
                self.flush()?;
            }
            if batch.is_last {
                return Ok(());
            }
        }
    }

    /// Takes what arrives until it fills a commit or the input ends or pauses. Also returns whether it paused.
    fn gather(&self, arrivals: &Receiver<Parsed>) -> Result<(Parsed, bool)> {
        let mut batch = Parsed::default();
        let mut bytes = 0;
        while bytes < COMMIT_BYTES && !batch.is_last {
            let has_nothing_waiting = batch.events.is_empty() && self.durable_line == self.pushed_line;
            let arrived = if has_nothing_waiting {
                arrivals.recv().map_err(|_| Error::environment("the reader stopped"))?
            } else if let Ok(arrived) = arrivals.recv_timeout(PAUSE) {
                arrived
            } else {
                return Ok((batch, true));
            };
            bytes += arrived.events.iter().filter_map(|(_, item)| item.line.as_ref()).map(Vec::len).sum::<usize>();
            batch.lines.extend(arrived.lines);
            batch.events.extend(arrived.events);
            batch.error = arrived.error;
            batch.is_last = arrived.is_last;
        }
        Ok((batch, false))
    }

    fn push(&mut self, events: Vec<(String, Item)>, last_line: u64) -> Result<()> {
        let pushed = self.appender.push(events);
        if pushed.is_ok() || self.appender.is_flushed() {
            self.durable_line = self.pushed_line;
        }
        pushed.at(format_args!("from line {}", self.durable_line + 1))?;
        self.pushed_line = last_line;
        if self.appender.is_flushed() {
            self.durable_line = last_line;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.appender.flush().at(format_args!("from line {}", self.durable_line + 1))?;
        self.durable_line = self.pushed_line;
        Ok(())
    }

    /// Adds to an error what is in the ledger nonetheless.
    fn with_aftermath(&self, error: Error) -> Error {
        let mut aftermath = match self.durable_line {
            0 => "nothing was appended".to_owned(),
            last => format!("lines 1 to {last} are in the ledger"),
        };
        let open = some_of(self.appender.summaries().into_iter().filter(|run| !run.closed).map(|run| run.name));
        if self.durable_line > 0 && !open.is_empty() {
            aftermath += &format!(", which leaves {open} unfinished");
        }
        let first = if error.fault == Fault::Input { "mend that line" } else { "put that right" };
        Error { message: format!("{error}; {aftermath}"), ..error }
            .hint(format!("{first}, and send the lines that are not in the ledger"))
    }
}
