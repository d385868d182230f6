//! `log` and `show --record`: the ledger's records, with the name of each one's run and its outcome.

use super::Workspace;
use crate::error::{Error, Result};
use crate::evidence::{Absence, Digest};
use crate::ledger::{Key, Ledger, Narrator, Told};
use crate::proof::Kind;
use crate::proof::{Entry, Member, RunId};
use crate::verify::content_as_json;
use crate::words;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

/// Which records to list. A record must pass every filter that is set.
#[derive(Debug, Clone, Default)]
pub struct LogOptions {
    /// Only the records of this run.
    pub run: Option<String>,
    /// Only these kinds; all of them if it is empty.
    pub kinds: Vec<Kind>,
    /// Only records with this tag.
    pub tag: Option<String>,
    /// Only what this name or public key signed.
    pub author: Option<String>,
    /// From this time on, in milliseconds since 1970.
    pub since: Option<u64>,
    /// Before this time, in milliseconds since 1970.
    pub until: Option<u64>,
}

/// What a record's entry says of it, and what it decided.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct LoggedRecord {
    /// Its place in the ledger, from 0.
    pub index: u64,
    /// By the author's own clock.
    pub time: String,
    /// Such as `response` or `admit`.
    pub kind: String,
    /// The run that it belongs to or is about.
    pub run: Option<RunId>,
    /// The name of that run.
    pub run_name: Option<String>,
    /// What it decided or changed, in a few words, or why its body cannot be read. Null where it decides nothing.
    pub outcome: Option<String>,
    /// Who signed it.
    pub author: String,
    /// The index of the policy's record.
    pub policy: Option<u64>,
    /// The tags of that policy.
    pub tags: Vec<String>,
    /// The size of its body as stored.
    pub bytes: u32,
    /// The digest of its salted body.
    pub commitment: Digest,
    /// Its body is encrypted.
    pub encrypted: bool,
    /// A secret or a masked value was removed before it was stored.
    pub redacted: bool,
    /// An erasure lists it.
    pub erased: bool,
}

/// One record, with its body.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ShownRecord {
    /// What its entry says.
    #[serde(flatten)]
    pub entry: LoggedRecord,
    /// Why its body is not shown.
    pub absent: Option<Absence>,
    /// Its body as JSON, whatever it is stored as.
    pub content: Option<Value>,
}

impl Workspace {
    /// Shows `each` the ledger's records in order. An error from it ends the listing.
    ///
    /// No prompt, output or note is read. Grades are read only where `options` names their kind.
    pub fn log(&self, options: &LogOptions, mut each: impl FnMut(LoggedRecord) -> std::io::Result<()>) -> Result<()> {
        let session = self.session();
        let run = match &options.run {
            Some(run) => Some(session.resolve_stored(run)?.id),
            None => None,
        };
        let ledger = session.ledger()?;
        let members = ledger.authority().members();
        let authors: Vec<_> = members.filter(|member| options.names(member)).map(|member| member.admitted).collect();
        if authors.is_empty() {
            return Err(Error::input("no key of this ledger has that name").hint("`evl key list` shows them"));
        }
        let key = match (run, &options.kinds[..]) {
            (Some(run), _) => Some(Key::Run(run)),
            (None, [only]) if Key::is_catalogued(*only) => Some(Key::Kind(*only)),
            (None, _) => None,
        };
        let is_listed = |entry: &Entry| {
            (run.is_none() || entry.run == run) && authors.contains(&entry.author) && options.admits(entry)
        };
        let mut narrator = Narrator::new(ledger, options.kinds.contains(&Kind::GRADE));
        ledger.commits(key, &mut |commits| {
            narrator.tell(commits, &is_listed, &mut |told| Ok(each(LoggedRecord::of(ledger, told)?)?))
        })
    }

    /// Reads the record with this index.
    pub fn show_record(&self, index: u64) -> Result<ShownRecord> {
        let session = self.session();
        let ledger = session.ledger()?;
        let record = ledger.record(index)?;
        let mut logged = None;
        Narrator::new(ledger, true).tell(
            &[ledger.commit_holding(index)?],
            &|entry| entry.index == index,
            &mut |told| {
                logged = Some(LoggedRecord::of(ledger, told)?);
                Ok(())
            },
        )?;
        let entry = logged.ok_or_else(|| Error::failed(format!("{record} is not in its commit")))?;
        Ok(match &record.body {
            Ok(_) => {
                let content = content_as_json(&record.entry, &record.content()?.unwrap_or_default())?;
                ShownRecord { entry, absent: None, content: Some(content) }
            }
            Err(why) => ShownRecord { entry, absent: Some(*why), content: None },
        })
    }
}

impl LogOptions {
    fn names(&self, member: &Member) -> bool {
        let Some(wanted) = &self.author else { return true };
        *wanted == member.name || wanted == member.key.name() || *wanted == member.key.to_string()
    }

    /// Whether an entry passes the filters on kind, tag and time.
    fn admits(&self, entry: &Entry) -> bool {
        let period = self.since.unwrap_or(0)..self.until.unwrap_or(u64::MAX);
        (self.kinds.is_empty() || self.kinds.contains(&entry.kind))
            && self.tag.as_ref().is_none_or(|wanted| entry.tags.split(' ').any(|tag| tag == wanted))
            && period.contains(&entry.time)
    }
}

impl LoggedRecord {
    fn of(ledger: &Ledger, Told { entry, run_name, outcome }: Told) -> Result<Self> {
        Ok(Self {
            index: entry.index,
            time: words::time(entry.time),
            kind: entry.kind.to_string(),
            run: entry.run,
            run_name: run_name.map(Into::into),
            outcome: outcome.map(|outcome| outcome.to_string()),
            author: ledger.authority().member(entry.author)?.name.clone(),
            policy: entry.policy,
            tags: tags_of(entry),
            bytes: entry.length,
            commitment: Digest(entry.commitment),
            encrypted: entry.seal.is_some(),
            redacted: entry.redacted,
            erased: ledger.authority().erasure_of(entry.index).is_some(),
        })
    }
}

pub(super) fn tags_of(entry: &Entry) -> Vec<String> {
    entry.tags.split_whitespace().map(Into::into).collect()
}
