use super::Exit;
use super::context::{Context, PolicyArguments};
use super::import::{Imported, draw};
use crate::error::{At, Error, Fault, Result};
use crate::evidence::Item;
use crate::import::{BATCH_BYTES, Lines, decoded, parse_line};
use crate::ledger::Appender;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::sync_channel;

/// Add events from any harness, as they come
///
/// One JSON object a line; docs/events.md describes them.
#[derive(clap::Args)]
pub struct Arguments {
    /// [default: standard input]
    file: Option<PathBuf>,
    /// Print a line for each event once it is durable
    #[arg(long)]
    ack: bool,
    /// The run of events that name none
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    policy: PolicyArguments,
}

/// Some lines, as far as the first bad one.
#[derive(Default)]
struct Parsed {
    lines: Vec<u64>,
    events: Vec<(String, Item)>,
    error: Option<Error>,
    is_last: bool,
}

struct Input {
    reader: Box<dyn Read + Send>,
    lines: Lines,
    default_run: Option<String>,
    buffer: Vec<u8>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let file = self.file.filter(|path| path.as_os_str() != "-");
        let place = file.as_ref().map_or("standard input".into(), |path| path.display().to_string());
        let reader: Box<dyn Read + Send> = match &file {
            Some(path) => Box::new(std::fs::File::open(path).at(&place)?),
            None => Box::new(std::io::stdin()),
        };
        let size =
            file.and_then(|path| std::fs::metadata(path).ok()).filter(|file| file.is_file()).map(|file| file.len());
        let input = Input {
            reader: Box::new(crate::progress::counted(decoded(reader))),
            lines: Lines::default(),
            default_run: self.name,
            buffer: vec![0; BATCH_BYTES],
        };
        let runs = context.session().appending(self.policy.choice()?, |appender| {
            let mut stored = 0;
            let outcome = match self.ack {
                true => in_step(input, appender, &mut stored),
                false => crate::progress::while_reading("appending", size, || overlapped(input, appender, &mut stored)),
            };
            let open: Vec<_> =
                appender.summaries().iter().filter(|run| !run.closed).map(|run| run.name.as_str()).collect();
            let unfinished = if open.is_empty() {
                String::new()
            } else {
                format!(", which leaves {} unfinished", crate::words::some_of(open))
            };
            let aftermath = if stored == 0 {
                "nothing was appended".into()
            } else {
                format!("lines 1 to {stored} are in the ledger{unfinished}")
            };
            outcome.map_err(|error| {
                let first = if error.fault == Fault::Input { "mend that line" } else { "put that right" };
                Error { message: format!("{place}: {error}; {aftermath}"), ..error }
                    .hint(format!("{first}, and send the lines that are not in the ledger"))
            })?;
            if stored == 0 {
                Err(Error::input(format!("{place}: there are no events")).hint("see docs/events.md"))
            } else {
                Ok(appender.summaries().to_vec())
            }
        })?;
        if self.ack {
            Ok(None)
        } else {
            context.print(&Imported { runs }, |screen, imported| draw(screen, &imported.runs))
        }
    }
}

impl Input {
    /// Waits for whatever comes next, and no longer.
    fn next(&mut self) -> Parsed {
        let read = self.reader.read(&mut self.buffer).map_err(Error::from);
        let mut parsed = Parsed { is_last: !matches!(read, Ok(1..)), ..Parsed::default() };
        let parse = |line, bytes: &[u8]| {
            let (run, item) = parse_line(bytes).at(format_args!("line {line}"))?;
            let unnamed = || {
                Error::input(format!("line {line}: the event has no `run`"))
                    .hint("add \"run\":\"NAME\", or pass --name")
            };
            Ok((line, (run.or_else(|| self.default_run.clone()).ok_or_else(unnamed)?, item)))
        };
        let results = read.and_then(|count| self.lines.feed(&self.buffer[..count])).map(|batch| batch.map(parse));
        for result in results.unwrap_or_else(|error| vec![Err(error)]) {
            match result {
                Ok((line, event)) => {
                    parsed.lines.push(line);
                    parsed.events.push(event);
                }
                Err(error) => return Parsed { error: Some(error), is_last: true, ..parsed },
            }
        }
        parsed
    }
}

/// Each line is acknowledged before the next is read, with no other thread to wait for.
fn in_step(mut input: Input, appender: &mut Appender, stored: &mut u64) -> Result<()> {
    loop {
        let Parsed { lines, events, error, is_last } = input.next();
        if let Some(&last) = lines.last() {
            let records = appender.append(events).at(format_args!("from line {}", lines[0]))?;
            *stored = last;
            let acks: String = lines
                .iter()
                .zip(records)
                .map(|(line, index)| format!("{{\"line\":{line},\"index\":{index}}}\n"))
                .collect();
            std::io::stdout().lock().write_all(acks.as_bytes()).map_err(Error::environment).at("standard output")?;
        }
        if is_last {
            return error.map_or(Ok(()), Err);
        }
    }
}

/// Reads on while a commit syncs, and commits together whatever arrived meanwhile.
fn overlapped(mut input: Input, appender: &mut Appender, stored: &mut u64) -> Result<()> {
    let (sender, batches) = sync_channel(2);
    // Not joined: after an error it may be waiting for input that never comes.
    std::thread::spawn(move || while sender.send(input.next()).is_ok() {});
    let (mut pending, mut bytes, mut started) = (Parsed::default(), 0, 0);
    while !pending.is_last {
        // A file or a pipe that is being written at full speed pauses for less than this; a live harness for more.
        let is_settled = pending.events.is_empty() && *stored == started;
        let patience = std::time::Duration::from_millis(if is_settled { 3_600_000 } else { 20 });
        let arrived = batches.recv_timeout(patience).ok();
        let is_idle = arrived.is_none();
        if let Some(Parsed { lines, events, error, is_last }) = arrived {
            if let Some(error) = error {
                return appender.finish_items().inspect(|()| *stored = started).and(Err(error));
            }
            bytes += events.iter().filter_map(|(_, item)| item.line.as_ref()).map(Vec::len).sum::<usize>();
            pending.lines.extend(lines);
            pending.events.extend(events);
            pending.is_last = is_last;
        }
        let is_pause = is_idle || pending.is_last;
        let outcome = match pending.lines.last().filter(|_| is_pause || bytes >= BATCH_BYTES * 3 / 2) {
            Some(&last) => {
                let outcome = appender.start_items(std::mem::take(&mut pending.events), || *stored = started);
                (started, bytes) = (last, 0);
                pending.lines.clear();
                outcome
            }
            None => Ok(()),
        };
        outcome
            .and_then(|()| if is_pause { appender.finish_items().inspect(|()| *stored = started) } else { Ok(()) })
            .at(format_args!("from line {}", *stored + 1))?;
    }
    Ok(())
}
