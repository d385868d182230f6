//! The Merkle tree of RFC 6962, section 2.1.

use crate::error::Result;
use sha2::{Digest, Sha256};
use std::ops::Range;

pub type Hash = [u8; 32];

pub fn hmac(key: &[u8; 32], message: &[u8]) -> Hash {
    use hmac::{KeyInit, Mac};
    let mut mac = hmac::Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any size");
    mac.update(message);
    mac.finalize().into_bytes().into()
}

pub fn sha256(bytes: &[u8]) -> Hash {
    Sha256::digest(bytes).into()
}

pub fn leaf(entry: &[u8]) -> Hash {
    Sha256::new().chain_update([0]).chain_update(entry).finalize().into()
}

pub fn node(left: &Hash, right: &Hash) -> Hash {
    let mut joined = [1; 65];
    joined[1..33].copy_from_slice(left);
    joined[33..].copy_from_slice(right);
    sha256(&joined)
}

/// The roots of a tree's complete subtrees, largest first: all that it takes to add leaves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    hashes: Vec<Hash>,
}

impl Frontier {
    /// None unless there is one hash for each set bit of `size`.
    pub fn from_bytes(size: u64, bytes: &[u8]) -> Option<Self> {
        let (hashes, rest) = bytes.as_chunks();
        (rest.is_empty() && hashes.len() == size.count_ones() as usize && size < 1 << 62)
            .then(|| Self { size, hashes: hashes.into() })
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.hashes.as_flattened()
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, leaf: Hash) {
        let merged = self.hashes.drain(self.hashes.len() - self.size.trailing_ones() as usize..);
        let subtree = merged.rev().fold(leaf, |right, left| node(&left, &right));
        self.hashes.push(subtree);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        fold(&self.hashes).unwrap_or_else(|| sha256(b""))
    }

    /// The root of the subtree that runs from `start` to `last`, the leaf that comes next.
    pub fn subtree_ending_with(&self, start: u64, last: Hash) -> Hash {
        let inside = &self.hashes[start.count_ones() as usize..];
        inside.iter().rev().fold(last, |right, left| node(left, &right))
    }
}

fn fold(hashes: &[Hash]) -> Option<Hash> {
    hashes.iter().copied().rev().reduce(|right, left| node(&left, &right))
}

/// Gives the root of a subtree. The range is always one that the tree's own splits produce.
pub type Subtrees<'a> = dyn FnMut(Range<u64>) -> Result<Hash> + 'a;

fn split(range: &Range<u64>) -> u64 {
    range.start + (1 << (range.end - range.start - 1).ilog2())
}

/// Narrows `range` to the half that holds leaf `index`, and returns the other half.
fn descend(range: &mut Range<u64>, index: u64) -> Range<u64> {
    let middle = split(range);
    if index < middle {
        middle..std::mem::replace(&mut range.end, middle)
    } else {
        std::mem::replace(&mut range.start, middle)..middle
    }
}

pub fn prove_inclusion(index: u64, size: u64, subtree: &mut Subtrees) -> Result<Vec<Hash>> {
    let mut range = 0..size;
    let mut proof = Vec::new();
    while range.end - range.start > 1 {
        proof.push(subtree(descend(&mut range, index))?);
    }
    proof.reverse();
    Ok(proof)
}

/// For `0 < old <= new`.
pub fn prove_consistency(old: u64, new: u64, subtree: &mut Subtrees) -> Result<Vec<Hash>> {
    let mut range = 0..new;
    let mut proof = Vec::new();
    while range.end != old {
        proof.push(subtree(descend(&mut range, old - 1))?);
    }
    if range.start != 0 {
        proof.push(subtree(range)?);
    }
    proof.reverse();
    Ok(proof)
}

pub fn is_included(leaf: Hash, index: u64, size: u64, proof: &[Hash], root: &Hash) -> bool {
    index < size && climb(index, size - 1, leaf, proof).is_some_and(|(_, new)| new == *root)
}

pub fn is_consistent((old, old_root): (u64, &Hash), (new, new_root): (u64, &Hash), proof: &[Hash]) -> bool {
    if old == 0 || old >= new {
        return old == new && old > 0 && proof.is_empty() && old_root == new_root;
    }
    let seeded = if old.is_power_of_two() { Some((old_root, proof)) } else { proof.split_first() };
    let shift = (old - 1).trailing_ones();
    seeded.and_then(|(seed, rest)| climb((old - 1) >> shift, (new - 1) >> shift, *seed, rest))
        == Some((*old_root, *new_root))
}

/// The walk of RFC 9162, section 2.1.4.2. Returns the roots of the old tree and of the new one.
fn climb(mut at: u64, mut last: u64, seed: Hash, proof: &[Hash]) -> Option<(Hash, Hash)> {
    let mut old = seed;
    let mut new = seed;
    for sibling in proof {
        if last == 0 {
            return None;
        }
        if at % 2 == 1 || at == last {
            old = node(sibling, &old);
            new = node(sibling, &new);
            let shift = if at == 0 { 0 } else { at.trailing_zeros() };
            at >>= shift;
            last >>= shift;
        } else {
            new = node(&new, sibling);
        }
        at /= 2;
        last /= 2;
    }
    (last == 0).then_some((old, new))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_definition(leaves: &[Hash]) -> Hash {
        let [only] = leaves else {
            let (left, right) = leaves.split_at(split(&(0..leaves.len() as u64)) as usize);
            return node(&by_definition(left), &by_definition(right));
        };
        *only
    }

    #[test]
    fn every_small_proof_checks_and_no_corrupted_one_does() {
        let leaves: Vec<_> = (0..40_u8).map(|at| leaf(&[at])).collect();
        let mut frontiers = vec![Frontier::default()];
        for leaf in &leaves {
            frontiers.push(frontiers.last().unwrap().clone());
            frontiers.last_mut().unwrap().push(*leaf);
        }
        let mut subtree = |range: Range<u64>| {
            let last = range.end as usize - 1;
            let hash = frontiers[last].subtree_ending_with(range.start, leaves[last]);
            assert_eq!(hash, by_definition(&leaves[range.start as usize..=last]));
            Ok(hash)
        };
        let only_whole_passes = |proof: Vec<Hash>, passes: &dyn Fn(&[Hash]) -> bool| {
            assert!(passes(&proof));
            for at in 0..proof.len() {
                let mut corrupted = proof.clone();
                corrupted[at][0] ^= 1;
                assert!(!passes(&corrupted) && !passes(&proof[..at]));
            }
        };
        for size in 1..=40 {
            let root = frontiers[size as usize].root();
            assert_eq!(root, by_definition(&leaves[..size as usize]));
            for at in 0..size {
                let old = (at + 1, &frontiers[at as usize + 1].root());
                only_whole_passes(prove_inclusion(at, size, &mut subtree).unwrap(), &|proof| {
                    is_included(leaves[at as usize], at, size, proof, &root)
                });
                only_whole_passes(prove_consistency(at + 1, size, &mut subtree).unwrap(), &|proof| {
                    is_consistent(old, (size, &root), proof)
                });
            }
        }
    }
}
