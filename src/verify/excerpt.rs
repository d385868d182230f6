//! Part of a commit: some of its records, and enough hashes to prove them without showing the others.

use super::Record;
use crate::error::{Error, Result};
use crate::evidence::Absence;
use crate::proof::merkle::{self, Frontier};
use crate::proof::{Checkpoint, Commit, Entry, control};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Excerpt {
    note: String,
    /// For each record of the commit: `[leaf hash]`, `[entry, null]` or `[entry, body]`.
    slots: Vec<Slot>,
    /// The tree before the commit.
    frontier: ByteBuf,
    /// From this commit's checkpoint to the bundle's.
    consistency: ByteBuf,
}

type Slot = Vec<Option<ByteBuf>>;

impl Excerpt {
    /// `records` are those of `commit` to show, in order. One whose body is absent still proves its place.
    pub fn of(commit: &Commit, records: Vec<Record>, consistency: &[merkle::Hash]) -> Self {
        let mut slots: Vec<Slot> = commit.leaves.iter().map(|leaf| vec![Some(leaf.to_vec().into())]).collect();
        for record in records {
            slots[(record.entry.index - commit.header.first) as usize] =
                vec![Some(record.entry.to_bytes().into()), record.body.ok().map(Into::into)];
        }
        Self {
            note: commit.checkpoint.as_str().into(),
            slots,
            frontier: commit.before.as_bytes().to_vec().into(),
            consistency: consistency.as_flattened().to_vec().into(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        control::encode(self)
    }

    /// The commit's checkpoint and the records shown, once they are proved to lie under it and under `whole`.
    /// Who signed the checkpoint is the caller's question.
    pub fn prove(bytes: &[u8], whole: &Checkpoint) -> Result<(Checkpoint, Vec<Record>)> {
        let malformed = || Error::failed("an excerpt is malformed");
        let excerpt: Self = ciborium::from_reader(bytes).map_err(|_| malformed())?;
        let checkpoint = Checkpoint::parse(excerpt.note.as_bytes())?;
        let mut records = Vec::new();
        let mut frontier = Frontier::from_bytes(checkpoint.first, &excerpt.frontier).ok_or_else(malformed)?;
        for slot in excerpt.slots {
            let mut parts = slot.into_iter();
            let first = parts.next().flatten().ok_or_else(malformed)?;
            let Some(body) = parts.next() else {
                frontier.push(first[..].try_into().map_err(|_| malformed())?);
                continue;
            };
            let entry = Entry::parse(&first)?;
            let leaf = merkle::leaf(&first);
            if entry.index != frontier.size()
                || body.as_ref().is_some_and(|body| merkle::sha256(body) != entry.commitment)
            {
                return Err(Error::failed(format!(
                    "record {}: it was changed, or stands in another's place",
                    frontier.size()
                )));
            }
            frontier.push(leaf);
            records.push(Record::new(entry, leaf, body.map(ByteBuf::into_vec).ok_or(Absence::Withheld)));
        }
        let (path, _) = excerpt.consistency.as_chunks();
        if (frontier.size(), &frontier.root()) != checkpoint.tree() {
            return Err(Error::failed("the proof does not lead to the signed root").at(checkpoint.describe_commit()));
        }
        if checkpoint.origin != whole.origin || !merkle::is_consistent(checkpoint.tree(), whole.tree(), path) {
            return Err(Error::failed("the commit is not of the bundle's ledger").at(checkpoint.describe_commit()));
        }
        Ok((checkpoint, records))
    }
}
