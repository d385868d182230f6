use super::Exit;
use super::context::Context;
use super::screen::{self, Screen, clip};
use crate::error::{Error, Result};
use crate::evidence::{Absence, Digest, json};
use crate::ledger::{Key, Ledger};
use crate::proof::{Entry, Kind, RunId, body};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

/// List the ledger's records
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
    records: Vec<Line>,
}

#[derive(Serialize, JsonSchema)]
pub struct Line {
    index: u64,
    /// By the author's own clock.
    time: String,
    kind: String,
    run: Option<RunId>,
    author: String,
    /// The index of the policy's record.
    policy: Option<u64>,
    tags: Vec<String>,
    bytes: u32,
    commitment: Digest,
    encrypted: bool,
    redacted: bool,
    erased: bool,
}

fn milliseconds(text: &str) -> Result<u64, String> {
    let in_utc = || text.parse::<jiff::civil::DateTime>().and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time));
    let time = text
        .parse::<jiff::Timestamp>()
        .or_else(|_| in_utc())
        .map_err(|_| "write a date as 2027-01-31, or a time as 2027-01-31T09:00Z")?;
    Ok(time.as_millisecond().max(0) as u64)
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let run = self.run.as_deref().map(|run| context.session().resolve_stored(run)).transpose()?.map(|run| run.id);
        let ledger = context.session().ledger()?;
        let is_author = |member: &&crate::proof::Member| {
            self.author.as_ref().is_none_or(|wanted| {
                [&member.name, member.key.name(), &member.key.to_string()].contains(&wanted.as_str())
            })
        };
        let authors: Vec<_> = ledger.authority().members().filter(is_author).map(|member| member.admitted).collect();
        if authors.is_empty() {
            return Err(Error::input("no key of this ledger has that name").hint("`evl key list` shows them"));
        }
        let passes = |entry: &&Entry| {
            run.is_none_or(|run| entry.run == Some(run))
                && (self.kind.is_empty() || self.kind.contains(&entry.kind))
                && self.tag.as_ref().is_none_or(|wanted| entry.tags.split(' ').any(|tag| tag == wanted))
                && authors.contains(&entry.author)
                && (self.since.unwrap_or(0)..self.until.unwrap_or(u64::MAX)).contains(&entry.time)
        };
        let by_kind =
            if let [only] = self.kind[..] { Key::is_catalogued(only).then_some(Key::Kind(only)) } else { None };
        let (mut records, mut is_closed) = (Vec::new(), false);
        let outcome = ledger.commits(run.map(Key::Run).or(by_kind), &mut |commits| {
            for entry in commits.iter().flat_map(|commit| &commit.entries).filter(passes) {
                records.push(Line::of(ledger, entry)?);
            }
            if !context.json {
                let written = std::io::Write::write_all(
                    &mut std::io::stdout().lock(),
                    records.drain(..).map(|line| line.text()).collect::<String>().as_bytes(),
                );
                is_closed = written.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
                written.map_err(Error::environment)?;
            }
            Ok(())
        });
        if is_closed { Ok(None) } else { outcome.and_then(|()| context.print(&Logged { records }, |_, _| {})) }
    }
}

impl Line {
    pub fn of(ledger: &Ledger, entry: &Entry) -> Result<Self> {
        Ok(Self {
            index: entry.index,
            time: screen::time(entry.time),
            kind: entry.kind.to_string(),
            run: entry.run,
            author: ledger.authority().member(entry.author)?.name.clone(),
            policy: entry.policy,
            tags: entry.tags.split_whitespace().map(Into::into).collect(),
            bytes: entry.length,
            commitment: Digest(entry.commitment),
            encrypted: entry.seal.is_some(),
            redacted: entry.redacted,
            erased: ledger.authority().erasure_of(entry.index).is_some(),
        })
    }

    fn marks(&self) -> String {
        let flags = [(self.erased, "erased"), (self.encrypted, "encrypted"), (self.redacted, "redacted")];
        self.tags
            .iter()
            .map(String::as_str)
            .chain(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag))
            .collect::<Vec<_>>()
            .join(",")
    }

    fn text(&self) -> String {
        let run = self.run.map_or("-".into(), |run| run.short());
        format!(
            "{:>5} {} {:<12} {run:<12} {:<10} {}\n",
            self.index,
            self.time,
            self.kind,
            clip(&self.author, 16),
            self.marks()
        )
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ShownRecord {
    #[serde(flatten)]
    line: Line,
    absent: Option<Absence>,
    content: Option<Value>,
}

pub fn show_record(context: &Context, index: u64) -> Result<Exit> {
    let ledger = context.session().ledger()?;
    let record = ledger.record(index)?;
    let content = record.body.as_deref().ok().map(|body| content(&record.entry, body)).transpose()?;
    let shown = ShownRecord { line: Line::of(ledger, &record.entry)?, absent: record.body.err(), content };
    context.print(&shown, |screen: &mut Screen, shown| {
        screen.heading(format!("Record {index}: {}", shown.line.kind));
        screen.field("signed", format!("by {} at {} by their own clock", shown.line.author, shown.line.time));
        shown.line.run.iter().for_each(|run| screen.field("run", run.to_string()));
        screen.field("tags", shown.line.marks());
        shown.absent.iter().for_each(|why| screen.field("body", why.name()));
        shown.content.iter().for_each(|content| screen.quote(&format!("{content:#}")));
    })
}

/// A body as JSON, whatever it is stored as.
pub fn content(entry: &Entry, stored: &[u8]) -> Result<Value> {
    let content = body::unpack(stored)?;
    if !entry.kind.is_control() {
        return Ok(json::value(&content).unwrap_or_else(|_| String::from_utf8_lossy(&content).into()));
    }
    let members: std::collections::BTreeMap<String, ciborium::Value> =
        ciborium::from_reader(&content[..]).map_err(Error::failed)?;
    let plain = |value: ciborium::Value| {
        value.as_bytes().map_or_else(|| serde_json::json!(value), |bytes| hex::encode(bytes).into())
    };
    Ok(members.into_iter().map(|(key, value)| (key, plain(value))).collect())
}
