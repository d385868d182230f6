use super::Exit;
use super::context::Context;
use super::screen::{clip, plain};
use super::stream::Stream;
use crate::error::Result;
use crate::workspace::{Kind, LogOptions, LoggedRecord};
use schemars::JsonSchema;
use serde::Serialize;
use std::io::Write;

/// List the ledger's records, each with its run and outcome
///
/// The scores of grades are shown with --kind grade.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    run: Option<String>,
    /// Such as response, grade, label, erasure or admit
    #[arg(long, value_delimiter = ',')]
    kind: Vec<Kind>,
    #[arg(long)]
    tag: Option<String>,
    /// A name or a public key
    #[arg(long)]
    author: Option<String>,
    /// From this date or time on, in UTC unless it says otherwise
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    since: Option<u64>,
    /// Before this date or time
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    until: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Logged {
    records: Vec<LoggedRecord>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Self { run, kind: kinds, tag, author, since, until } = self;
        let options = LogOptions { run, kinds, tag, author, since, until };
        if context.json {
            let mut records = Vec::new();
            context.workspace.log(&options, |record| {
                records.push(record);
                Ok(())
            })?;
            return context.print(&Logged { records }, |_, _| {});
        }
        let mut out = Stream::new();
        let outcome = context.workspace.log(&options, |record| write_line(&mut out, &record));
        out.finish(outcome)?;
        Ok(None)
    }
}

pub fn milliseconds(text: &str) -> Result<u64, String> {
    let in_utc = || text.parse::<jiff::civil::DateTime>().and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time));
    match text.parse::<jiff::Timestamp>().or_else(|_| in_utc()) {
        Ok(time) => Ok(time.as_millisecond().max(0) as u64),
        Err(_) => Err("write a date as 2027-01-31, or a time as 2027-01-31T09:00Z".into()),
    }
}

fn write_line(out: &mut impl Write, record: &LoggedRecord) -> std::io::Result<()> {
    let LoggedRecord { index, time, kind, .. } = record;
    let run = record.run.map_or("-".into(), |run| run.short());
    let author = clip(&record.author, 16);
    let marks = plain(&marks(record));
    let name = record.run_name.as_deref().map_or("-".into(), plain);
    write!(out, "{index:>5} {time} {kind:<12} {run:<12} {author:<10} {marks:<10} {name}")?;
    match &record.outcome {
        // The marks have said so.
        Some(_) if record.erased => writeln!(out),
        Some(outcome) => writeln!(out, "  {}", plain(outcome)),
        None => writeln!(out),
    }
}

/// The record's tags, and what has been done to its body.
pub fn marks(record: &LoggedRecord) -> String {
    let mut marks: Vec<_> = record.tags.iter().map(String::as_str).collect();
    if record.erased {
        marks.push("erased");
    }
    if record.encrypted {
        marks.push("encrypted");
    }
    if record.redacted {
        marks.push("redacted");
    }
    marks.join(",")
}
