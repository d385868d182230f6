//! The scorer `exact`: `max_exact_score` in scorer/_classification.py.

use super::{CASEFOLD, NEWEST, Release};
use crate::grade::python::{self, Unsure};

/// A target may begin with a space.
const SPACED_TARGETS: Release = 221;
/// Words count in their order, where they had been a set, and a number may stand in brackets.
const IN_ORDER: Release = 253;
pub const CHANGES: [Release; 4] = [CASEFOLD, SPACED_TARGETS, IN_ORDER, NEWEST];

const ARTICLES: [&str; 3] = ["a", "an", "the"];

pub fn matches(output: &str, targets: &[&str], release: Release) -> Result<bool, Unsure> {
    let answer = words(output, release)?;
    for target in targets {
        let is_skipped = if release < SPACED_TARGETS {
            target.starts_with(python::is_space)
        } else {
            python::strip(target).is_empty()
        };
        if !is_skipped && are_equal(&answer, &words(target, release)?, release) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn are_equal(answer: &[String], target: &[String], release: Release) -> bool {
    let mut answer_words = without_articles(answer);
    let mut target_words = without_articles(target);
    if release < IN_ORDER {
        for words in [&mut answer_words, &mut target_words] {
            words.sort_unstable();
            words.dedup();
        }
    }
    // The target `A` would otherwise be no word at all.
    if release >= NEWEST && target_words.is_empty() {
        return !target.is_empty() && answer == target;
    }
    answer_words == target_words
}

/// An article counts wherever no letter or digit touches it, as in `“the`.
fn without_articles(words: &[String]) -> Vec<&str> {
    let mut kept = Vec::new();
    for word in words {
        let mut start = 0;
        let mut end = 0;
        for piece in word.split_inclusive(|c: char| !c.is_alphanumeric()) {
            let letters = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            if ARTICLES.contains(&letters) {
                kept.push(&word[start..end]);
                start = end + letters.len();
            }
            end += piece.len();
        }
        kept.push(&word[start..]);
    }
    kept.retain(|word| !word.is_empty());
    kept
}

fn words(text: &str, release: Release) -> Result<Vec<String>, Unsure> {
    let text = python::casefold(text);
    let mut words = Vec::new();
    let mut start = 0;
    for (at, c) in text.char_indices().chain([(text.len(), ' ')]) {
        let is_break = if release < NEWEST {
            c == ' ' || c == '-'
        } else {
            python::is_space(c) || (c == '-' && !is_minus_sign(&text, at))
        };
        if is_break {
            let token = normalized(&text[start..at], release)?;
            words.extend(token.split(python::is_space).filter(|word| !word.is_empty()).map(str::to_owned));
            start = at + c.len_utf8();
        }
    }
    Ok(words)
}

fn is_minus_sign(text: &str, at: usize) -> bool {
    let after = &text[at + 1..];
    if !after.strip_prefix('.').unwrap_or(after).starts_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let before = text[..at].trim_end_matches(['(', '[', '{']);
    before.is_empty() || before.ends_with(python::is_space)
}

/// A number in one spelling, or else the token without its punctuation.
fn normalized(token: &str, release: Release) -> Result<String, Unsure> {
    // `float` reads the digits of every script.
    if token.contains(|c: char| !c.is_ascii() && c.is_numeric()) {
        return Err(Unsure);
    }
    let inner = python::strip_punctuation(token);
    let kept = if python::float(token).is_some() {
        token.to_owned()
    } else if release >= IN_ORDER && python::float(inner).is_some() {
        let is_negative = token.split_once(inner).is_some_and(|(before, _)| before.ends_with('-'));
        if is_negative { format!("-{inner}") } else { inner.to_owned() }
    } else {
        token.replace(|c: char| c.is_ascii_punctuation(), "")
    };
    Ok(python::float(&kept).map_or(kept, |number| format!("{number:?}")))
}
