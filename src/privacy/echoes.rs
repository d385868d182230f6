//! The values of masked fields that a run has shown so far, for finding where its other text repeats them.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Bound, Range};

/// A shorter value, such as `1` or `no`, would be masked all over the text.
pub const ECHO_BYTES_MIN: usize = 4;
/// What an entry costs beside its text.
const ENTRY_BYTES: usize = 64;
const FILTER_BITS: u32 = 18;

/// Each value has the time at which it came, so that many events can be masked at once, each with only what
/// came before it. The older half is forgotten when the newer is full.
pub struct Echoes {
    newer: Half,
    older: Half,
    half_bytes: usize,
}

#[derive(Default)]
struct Half {
    values: BTreeMap<Box<[u8]>, u64>,
    /// A bit for the first bytes of each value, which spares a search at most places in a text.
    filter: Vec<u64>,
    cases: HashSet<u64>,
    bytes: usize,
}

impl Default for Echoes {
    fn default() -> Self {
        Self::within(64 << 20)
    }
}

impl Echoes {
    pub fn within(bytes: usize) -> Self {
        Self { newer: Half::default(), older: Half::default(), half_bytes: bytes / 2 }
    }

    pub fn add(&mut self, value: &str, time: u64) {
        let half = &mut self.newer;
        let Some(start) = value.as_bytes().first_chunk() else { return };
        if half.values.contains_key(value.as_bytes()) {
            return;
        }
        half.filter.resize((1 << FILTER_BITS) / 64, 0);
        let (word, bit) = filter_place(*start);
        half.filter[word] |= bit;
        half.values.insert(value.as_bytes().into(), time);
        half.bytes += value.len() + ENTRY_BYTES;
    }

    /// Notes that the values of a case have been added.
    pub fn add_case(&mut self, case: u64) {
        if self.newer.cases.insert(case) {
            self.newer.bytes += ENTRY_BYTES;
        }
    }

    pub fn knows_case(&self, case: u64) -> bool {
        self.newer.cases.contains(&case) || self.older.cases.contains(&case)
    }

    pub fn is_full(&self) -> bool {
        self.newer.bytes >= self.half_bytes
    }

    pub fn forget_older_half(&mut self) {
        self.older = std::mem::take(&mut self.newer);
    }

    /// Where `text` repeats a value that had come by `time`. The places may overlap.
    pub fn places_in(&self, text: &str, time: u64) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        let text = text.as_bytes();
        for half in [&self.newer, &self.older] {
            if half.values.is_empty() {
                continue;
            }
            for (at, start) in text.array_windows().enumerate() {
                let (word, bit) = filter_place(*start);
                if half.filter[word] & bit != 0
                    && let Some(length) = half.longest_at_start_of(&text[at..], time)
                {
                    places.push(at..at + length);
                }
            }
        }
        places
    }
}

impl Half {
    /// A value that starts `text` sorts before it, and also starts whatever sorts between the two.
    fn longest_at_start_of(&self, mut text: &[u8], time: u64) -> Option<usize> {
        while text.len() >= ECHO_BYTES_MIN {
            let (value, came) = self.values.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let shared = value.iter().zip(text).take_while(|(ours, theirs)| ours == theirs).count();
            if shared == value.len() && *came <= time {
                return Some(shared);
            }
            text = &text[..shared.min(value.len() - 1)];
        }
        None
    }
}

/// A word of the filter and a bit in it, by Fibonacci hashing.
fn filter_place(start: [u8; ECHO_BYTES_MIN]) -> (usize, u64) {
    let hash = u32::from_le_bytes(start).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS);
    (hash as usize / 64, 1 << (hash % 64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn finds_what_a_plain_search_finds(
            values in prop::collection::vec("[abé]{4,7}", 1..40),
            text in "[abé]{0,60}",
            time in 0..40usize,
        ) {
            let mut echoes = Echoes::default();
            for (came, value) in values.iter().enumerate() {
                echoes.add(value, came as u64);
            }
            let mut expected = Vec::new();
            for (at, _) in text.char_indices() {
                let found = values.iter().take(time + 1).filter(|value| text[at..].starts_with(*value));
                if let Some(length) = found.map(String::len).max() {
                    expected.push(at..at + length);
                }
            }
            prop_assert_eq!(echoes.places_in(&text, time as u64), expected);
        }
    }
}
