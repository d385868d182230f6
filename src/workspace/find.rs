//! `find` and `erase --matching`: a person's data, wherever in the ledger it lies.

use super::Workspace;
use crate::error::{Error, Result};
use crate::ledger::{Erased, Ledger, Match, MatchingErasure, Search, Unread, Writer};
use crate::privacy::{Needle, scrub_str};
use crate::proof::RunId;
use crate::store::{OutputFile, Readers};
use crate::verify::{ErasureReceipt, ReceiptCounts};
use crate::{progress, words};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

/// The records that mention a piece of text.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Mentions {
    /// In the ledger's order.
    pub matches: Vec<Mention>,
    /// What is encrypted, and locked to this reader. It may mention the text too.
    pub unread: Vec<UnreadRun>,
    /// How many records the ledger has.
    pub searched: u64,
}

/// One record that mentions the text.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Mention {
    /// The name of its run. Null for a record of no run.
    pub run: Option<Arc<str>>,
    /// That run's id.
    pub run_id: Option<RunId>,
    /// Its case's task.
    pub task: Option<String>,
    /// Its case's id. Null for a record about no one case.
    pub case: Option<String>,
    /// Its index, for `evl show --record`.
    pub record: u64,
    /// Such as `response` or `note`.
    pub kind: String,
    /// Its first mention, with a little of what surrounds it.
    pub excerpt: String,
}

/// Records that could not be searched.
#[derive(Debug, Serialize, JsonSchema)]
pub struct UnreadRun {
    /// The name of their run. Null for records of no run.
    pub run: Option<Arc<str>>,
    /// How many there are.
    pub records: u64,
}

/// How to look for a piece of text.
#[derive(Debug, Clone, Copy, Default)]
pub struct FindOptions {
    /// Pass over a mention that is part of a longer word.
    pub whole_words: bool,
}

/// How to erase what mentions a piece of text. The default is only to say what would go.
#[derive(Debug, Clone, Default)]
pub struct EraseMatchingOptions {
    /// How to look for it.
    pub find: FindOptions,
    /// Write the signed receipt here. No file may be there yet.
    pub receipt: Option<PathBuf>,
    /// Do it. It cannot be undone.
    pub confirmed: bool,
}

/// What was erased for mentioning a piece of text, or would be.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ErasedMentions {
    /// False when this is only what would be erased.
    pub erased: bool,
    /// How many records mention the text.
    pub matched: usize,
    /// Those records, unless they were erased.
    pub mentions: Vec<Mention>,
    /// The baselines that go whole, as format 1 cannot part with their words alone.
    pub lost_baselines: Vec<String>,
    /// What goes from each run.
    pub runs: Vec<Erased>,
    /// The mentions that stay: under a legal hold, or in a record that can never be erased.
    pub remaining: Vec<Mention>,
    /// What the holds are on.
    pub held: Vec<String>,
    /// What could not be searched.
    pub unread: Vec<UnreadRun>,
    /// What the receipt says.
    pub counts: ReceiptCounts,
    /// The signed receipt, once it is done. It does not hold the text.
    pub receipt: Option<String>,
}

impl Workspace {
    /// Finds every record that mentions `text`, whatever the letter case, the white space or the escaping.
    pub fn find(&self, text: &str, options: FindOptions) -> Result<Mentions> {
        let needle = Needle::new(text, options.whole_words)?;
        let session = self.session();
        let ledger = session.ledger()?;
        let Search { matches, unread, searched } = search(ledger, &needle)?;
        let names = RunNames::of(ledger, !matches.is_empty() || !unread.is_empty())?;
        Ok(Mentions { matches: names.mentions(matches), unread: names.unread(&unread), searched })
    }

    /// Erases all that [`Self::find`] finds, with the rest of each case that it is found in, and signs a receipt.
    ///
    /// `reason` goes into the ledger and the receipt, with `text` masked in it.
    pub fn erase_matching(&self, text: &str, reason: &str, options: &EraseMatchingOptions) -> Result<ErasedMentions> {
        let needle = Needle::new(text, options.find.whole_words)?;
        if let Some(path) =
            options.receipt.as_deref().filter(|path| path.metadata().is_ok_and(|own| own.len() > 0 && own.is_file()))
        {
            let problem = format!("{} exists, and a receipt cannot be made again", path.display());
            return Err(Error::input(problem).hint("give --receipt another name"));
        }
        let session = self.session();
        let ledger = session.ledger()?;
        let names = RunNames::of(ledger, true)?;
        let mut receipt = None;
        let mut mentions = Vec::new();
        let erasure = if options.confirmed {
            // A path that cannot be written is refused while nothing has been erased.
            let file = options.receipt.as_deref().map(|path| OutputFile::create(path, Readers::Owner)).transpose()?;
            let reason = needle.masked_in(&scrub_str(reason));
            let mut writer = session.writer()?;
            let erasure = progress::while_reading("searching", None, || writer.erase_matching(&needle, &reason))?;
            receipt = sign_receipt(&writer, &erasure)?;
            if let Some((file, receipt)) = file.zip(receipt.as_ref()) {
                file.file().write_all(receipt.as_bytes())?;
                file.finish()?;
            }
            erasure
        } else {
            let search = search(ledger, &needle)?;
            let planned = ledger.plan_matching(&needle, &search)?;
            mentions = names.mentions(search.matches);
            planned
        };
        Ok(ErasedMentions {
            erased: options.confirmed,
            matched: erasure.matches,
            counts: erasure.counts(),
            mentions,
            lost_baselines: erasure.lost_baselines,
            runs: erasure.plans,
            remaining: names.mentions(erasure.remaining),
            held: erasure.held.into_iter().map(|held| ledger.name_of_held(held)).collect::<Result<_>>()?,
            unread: names.unread(&erasure.unread),
            receipt,
        })
    }
}

fn search(ledger: &Ledger, needle: &Needle) -> Result<Search> {
    let mut search = Search::default();
    progress::while_reading("searching", None, || ledger.search(needle, &mut search))?;
    Ok(search)
}

fn sign_receipt(writer: &Writer, erasure: &MatchingErasure) -> Result<Option<String>> {
    let Some(index) = erasure.receipt else { return Ok(None) };
    let record = writer.ledger().record(index)?;
    let counts = erasure.counts();
    let receipt = ErasureReceipt {
        ledger: writer.ledger().checkpoint().origin.clone(),
        time: words::time(record.entry.time),
        reason: erasure.reason.clone(),
        record: index,
        leaf: hex::encode(record.leaf),
        erased_records: counts.records,
        erased_runs: counts.runs,
        remaining: counts.remaining,
        unread: counts.unread,
    };
    Ok(Some(receipt.sign(&writer.signer()?)?.as_str().into()))
}

struct RunNames(HashMap<RunId, Arc<str>>);

impl RunNames {
    fn of(ledger: &Ledger, is_needed: bool) -> Result<Self> {
        let runs = if is_needed { ledger.runs()? } else { Vec::new() };
        Ok(Self(runs.into_iter().map(|run| (run.id, run.opening.name.into())).collect()))
    }

    fn name(&self, run: Option<RunId>) -> Option<Arc<str>> {
        run.map(|id| self.0.get(&id).cloned().unwrap_or_else(|| id.short().into()))
    }

    fn mentions(&self, matches: Vec<Match>) -> Vec<Mention> {
        let mention = |found: Match| {
            let (task, case) = found.case.map(|case| (case.task, case.case)).unzip();
            Mention {
                run: self.name(found.run),
                run_id: found.run,
                task,
                case,
                record: found.index,
                kind: found.kind.to_string(),
                excerpt: found.excerpt,
            }
        };
        matches.into_iter().map(mention).collect()
    }

    fn unread(&self, unread: &Unread) -> Vec<UnreadRun> {
        unread.iter().map(|(run, records)| UnreadRun { run: self.name(*run), records: *records }).collect()
    }
}
