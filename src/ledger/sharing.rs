//! Finds the start that the prompts of several cases have in common, so that a run stores it once.
//!
//! Shared text stands letter for letter in each record that is compressed against it. So it never holds more than
//! they do, and can be erased once they are.

use super::draft::{ActivePolicy, Draft};
use crate::error::Result;
use crate::evidence::Digest;
use crate::proof::body::Base;
use crate::proof::{Kind, RunId};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// Less than this saves less than a record of its own costs.
const SHARED_BYTES_MIN: usize = 512;
/// How much is remembered before it all is forgotten.
const MEMORY_BYTES_MAX: usize = 32 << 20;
/// The members of an event that may hold its prompt.
const PROMPT_KEYS: [&str; 4] = ["messages", "prompt", "input", "request"];

pub struct Shared {
    text: Vec<u8>,
    pub draft: Draft,
}

/// The prompts of one run so far, by the digest of their first bytes.
#[derive(Default)]
pub struct Sharer {
    families: HashMap<Digest, Family>,
    bytes: usize,
}

/// Prompts that start alike.
#[derive(Default)]
struct Family {
    last_prompt: Vec<u8>,
    last_subject: Option<u64>,
    shared: Vec<Arc<Shared>>,
}

impl Shared {
    pub fn as_base(&self) -> Base<'_> {
        Base { commitment: &self.draft.commitment, content: &self.text }
    }
}

/// Where the longest member that may hold a prompt lies in an event's line, with its key.
pub fn place_of_prompt(line: &[u8]) -> Option<Range<usize>> {
    let mut parser = jiter::Jiter::new(line).with_allow_inf_nan();
    let mut longest = 0..0;
    let mut start = 0;
    let mut key = parser.next_object().ok()?;
    while let Some(name) = key {
        let is_prompt = PROMPT_KEYS.contains(&name);
        parser.next_skip().ok()?;
        let end = parser.current_index();
        if is_prompt && end - start > longest.len() {
            longest = start..end;
        }
        if longest.len() >= line.len() - end {
            break;
        }
        start = end;
        key = parser.next_key().ok()?;
    }
    (longest.len() >= SHARED_BYTES_MIN).then_some(longest)
}

impl Sharer {
    /// The shared text to compress a record against, given its prompt and the number of its case or call.
    pub fn find(
        &mut self,
        prompt: &[u8],
        subject: Option<u64>,
        run: RunId,
        policy: &ActivePolicy,
    ) -> Result<Option<Arc<Shared>>> {
        if self.bytes > MEMORY_BYTES_MAX {
            *self = Self::default();
        }
        let family = self.families.entry(Digest::of(&prompt[..SHARED_BYTES_MIN])).or_default();
        let known = family.shared.iter().filter(|shared| prompt.starts_with(&shared.text));
        let mut best = known.max_by_key(|shared| shared.text.len()).cloned();
        let best_bytes = best.as_ref().map_or(0, |shared| shared.text.len());
        // A longer text repeats the shorter one, so it must be much longer to pay.
        if best_bytes * 2 > prompt.len() {
            return Ok(best);
        }
        // What only the trials of one case share is that case's own, and must go when it is erased.
        if family.last_subject != subject {
            let text = common_start(prompt, &family.last_prompt);
            if text.len() >= SHARED_BYTES_MIN.max(best_bytes * 2)
                && let Some(draft) = policy.draft(Kind::SHARED, text)?
            {
                let subject = Some(Digest(draft.commitment).number());
                let shared = Arc::new(Shared { text: text.into(), draft: draft.about(Some(run), subject) });
                self.bytes += text.len();
                family.shared.push(shared.clone());
                best = Some(shared);
            }
        }
        self.bytes += prompt.len();
        self.bytes -= family.last_prompt.len();
        family.last_prompt = prompt.into();
        family.last_subject = subject;
        Ok(best)
    }
}

/// It ends with a line where it can, as two questions often begin with the same words by chance.
fn common_start<'a>(prompt: &'a [u8], other: &[u8]) -> &'a [u8] {
    let common = &prompt[..prompt.iter().zip(other).take_while(|(ours, theirs)| ours == theirs).count()];
    let near_end = common.len().saturating_sub(256);
    match memchr::memmem::rfind(&common[near_end..], br"\n") {
        Some(at) => &common[..near_end + at + 2],
        None => common,
    }
}
