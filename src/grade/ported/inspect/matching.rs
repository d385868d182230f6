//! The scorer `match`: `match_str` in scorer/_common.py.

use super::{Location, NEWEST, Release};
use crate::grade::python::{self, Unsure, five_digits};

/// `*` and `_` are dropped from numbers.
const DROPS_MARKDOWN: Release = 126;
/// Numbers are compared as numbers, where `25` had ended in `5`.
const COMPARES_NUMBERS: Release = 221;
/// `\$` counts as `$`.
const DROPS_ESCAPES: Release = 253;
pub const NUMERIC_CHANGES: [Release; 5] = [50, DROPS_MARKDOWN, COMPARES_NUMBERS, DROPS_ESCAPES, NEWEST];

/// What the newest release strips from around a number.
const WRAPPING: &str = "!?:;()[]{}'\"`！？：；（）［］｛｝＇＂｀。「」『』【】";
/// Signs, separators and Chinese numerals that Inspect reads as part of a number, besides Unicode's own numerals.
const NUMBER_PARTS: &str = concat!(
    "+-.,'eE−﹣－＋﹢，﹐、٬’ʼ＇．٫﹒·・。｡⁻⁺正负負點点",
    "零〇○一二三四五六七八九十百千万萬億亿兆两兩壹贰貳叁參肆伍陆陸柒捌玖拾佰仟廿卅卌"
);

/// `text` and `target` are stripped, and their case is folded if it is to be ignored.
pub fn matches(text: &str, target: &str, location: Location, numeric: bool, release: Release) -> Result<bool, Unsure> {
    if !numeric {
        return Ok(matches_text(text, target, location));
    }
    if target.contains(|c: char| !c.is_ascii() && c.is_numeric()) {
        return Err(Unsure);
    }
    if release < COMPARES_NUMBERS {
        return matches_digits(text, target, location, release);
    }
    let target = without_number_marks(target, release);
    let is_newest = release >= NEWEST;
    let Some(wanted) = Number::read(&target, is_newest)? else {
        return Ok(if is_newest {
            matches_whole_numbers(text, &target, location)
        } else {
            matches_text(text, &target, location)
        });
    };
    let text = without_number_marks(text, release);
    let mut words = text.split(python::is_space);
    let read = |word| Number::read(word, is_newest).transpose();
    let found = match location {
        Location::Begin => words.find_map(read).transpose()?,
        Location::End => words.rev().find_map(read).transpose()?,
        Location::Exact => Number::read(&text, false)?,
        Location::Any => {
            for number in words.filter_map(read) {
                if number?.equals(&wanted, is_newest)? {
                    return Ok(true);
                }
            }
            None
        }
    };
    found.map_or(Ok(false), |number| number.equals(&wanted, is_newest))
}

fn matches_text(text: &str, target: &str, location: Location) -> bool {
    stands_at(python::strip_punctuation(text), python::strip_punctuation(target), location)
}

fn stands_at(text: &str, target: &str, location: Location) -> bool {
    match location {
        Location::Begin => text.starts_with(target),
        Location::End => text.ends_with(target),
        Location::Any => text.contains(target),
        Location::Exact => text == target,
    }
}

/// A target such as `60%` is text, which must not match inside `160%`.
fn matches_whole_numbers(text: &str, target: &str, location: Location) -> bool {
    let text = python::strip_punctuation(text);
    let target = python::strip_punctuation(target);
    if target.is_empty() || location == Location::Exact {
        return stands_at(text, target, location);
    }
    let is_digit = |c: char| c.is_ascii_digit();
    let is_whole = |start: usize| {
        let Some(after) = text[start..].strip_prefix(target) else { return false };
        let before = &text[..start];
        let joins_before = before.strip_suffix(['.', ',']).unwrap_or(before).ends_with(is_digit);
        let joins_after = after.strip_prefix(['.', ',']).unwrap_or(after).starts_with(is_digit);
        !(target.starts_with(is_digit) && joins_before || target.ends_with(is_digit) && joins_after)
    };
    match location {
        Location::Begin => is_whole(0),
        Location::End => text.strip_suffix(target).is_some_and(|before| is_whole(before.len())),
        Location::Any | Location::Exact => text.char_indices().any(|(start, _)| is_whole(start)),
    }
}

/// The older way, in which only a target of bare digits is a number, and numbers are then compared as text.
fn matches_digits(text: &str, target: &str, location: Location, release: Release) -> Result<bool, Unsure> {
    if target.contains('.') || !is_unsigned(target)? {
        return Ok(matches_text(text, target, location));
    }
    let text = without_number_marks(text, release);
    let mut words: Vec<_> = text.split(python::is_space).collect();
    match location {
        Location::Begin => {}
        Location::End => words.reverse(),
        Location::Exact => words = vec![&text],
        Location::Any => return Ok(text.contains(&rounded(target)?)),
    }
    for word in &words {
        if is_unsigned(word)? {
            return Ok(stands_at(&rounded(word)?, &rounded(target)?, location));
        }
    }
    Ok(stands_at(words.first().unwrap_or(&""), &rounded(target)?, location))
}

fn is_unsigned(word: &str) -> Result<bool, Unsure> {
    if word.is_ascii() {
        let is_digit = |c: char| c.is_ascii_digit();
        return Ok(word.contains(is_digit) && word.chars().all(|c| c == '.' || is_digit(c)));
    }
    if may_be_foreign_number(word) { Err(Unsure) } else { Ok(false) }
}

fn rounded(digits: &str) -> Result<String, Unsure> {
    python::float(digits).map(five_digits).ok_or(Unsure)
}

/// `strip_numeric_punctuation`: drops currency signs, commas, emphasis, and any point that no digit follows.
fn without_number_marks(text: &str, release: Release) -> String {
    let is_mark = |c: char| matches!(c, '$' | '£' | '€' | ',') || (release >= DROPS_MARKDOWN && matches!(c, '*' | '_'));
    let mut unmarked = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let escapes_mark = c == '\\' && release >= DROPS_ESCAPES && text[at + 1..].starts_with(is_mark);
        if !is_mark(c) && !escapes_mark {
            unmarked.push(c);
        }
    }
    let mut kept = String::with_capacity(unmarked.len());
    for (place, piece) in unmarked.split('.').enumerate() {
        if place > 0 && piece.starts_with(char::is_numeric) {
            kept.push('.');
        }
        kept += piece;
    }
    kept
}

fn may_be_foreign_number(word: &str) -> bool {
    let is_ideograph = |c: char| ('\u{3400}'..='\u{9fff}').contains(&c);
    let is_numeral = |c: char| c.is_numeric() || is_ideograph(c) || c == '○';
    // On their own, many more ideographs have a numeric value.
    let is_single = word.chars().filter(|&c| is_numeral(c)).count() == 1;
    let is_part = |c: char| c.is_numeric() || c.is_whitespace() || NUMBER_PARTS.contains(c);
    word.contains(is_numeral) && word.chars().all(|c| is_part(c) || (is_single && is_ideograph(c)))
}

struct Number {
    value: f64,
    /// `float` itself reads it, without Inspect's more lenient parser.
    is_plain: bool,
}

impl Number {
    fn read(word: &str, strips_wrapping: bool) -> Result<Option<Self>, Unsure> {
        let word = if strips_wrapping { word.trim_matches(|c| WRAPPING.contains(c)) } else { word };
        if !word.is_ascii() {
            return if may_be_foreign_number(word) { Err(Unsure) } else { Ok(None) };
        }
        if !word.contains(|c: char| c.is_ascii_digit()) {
            return Ok(None);
        }
        if let Some(value) = python::float(word) {
            return Ok(Some(Self { value, is_plain: true }));
        }
        // The lenient parser takes any number of signs, and passes over spaces and apostrophes.
        let digits = word.trim_start_matches(|c| c == '+' || c == '-' || python::is_space(c));
        let is_negative = word[..word.len() - digits.len()].matches('-').count() % 2 == 1;
        let digits = digits.replace(|c| c == '\'' || python::is_space(c), "");
        if digits.contains(['+', '-']) && python::float(&digits).is_some() {
            return Err(Unsure);
        }
        let sign = if is_negative { -1.0 } else { 1.0 };
        Ok(python::float(&digits).map(|value| Self { value: sign * value, is_plain: false }))
    }

    /// To five digits, though the newest release compares whole numbers exactly.
    fn equals(&self, other: &Self, is_newest: bool) -> Result<bool, Unsure> {
        let is_whole = |number: &Self| number.is_plain && number.value.fract() == 0.0;
        if !(is_newest && is_whole(self) && is_whole(other)) {
            return Ok(five_digits(self.value) == five_digits(other.value));
        }
        // Past this size, different whole numbers share one float.
        if self.value == other.value && self.value.abs() >= 9e15 {
            return Err(Unsure);
        }
        Ok(self.value == other.value)
    }
}
