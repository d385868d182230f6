//! The ways in which a piece of text can stand in a record.

use memchr::memmem::Finder;
use regex::bytes::{Regex, RegexBuilder};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;
use unicode_normalization::UnicodeNormalization;

const WHITE_SPACE: &str = r"(?:\s|\\+[nrt]|\\+u00(?:20|a0|0a|0d|09)|%20|%0a|\+)+";
/// Characters that stand for each other, although they are not each other's upper and lower case.
const ALIKE: [&str; 3] = ["iIİı", "σςΣ", "'’"];

/// A pattern for `text`, to be matched in either case.
pub fn pattern_for(text: &str) -> String {
    let mut words = Vec::new();
    for word in text.split_whitespace() {
        let mut pattern = String::new();
        let mut characters = word.chars().peekable();
        while let Some(character) = characters.next() {
            // ß is written SS in capitals.
            if character == 'ß' || (is_s(&character) && characters.next_if(is_s).is_some()) {
                pattern += &format!("(?:{}{{2}}|{})", any_form_of('s'), any_form_of('ß'));
            } else {
                pattern += &any_form_of(character);
            }
        }
        words.push(pattern);
    }
    words.join(WHITE_SPACE)
}

fn any_form_of(character: char) -> String {
    let patterns: Vec<String> = forms_of(character).iter().map(|form| form.chars().map(escapes).collect()).collect();
    format!("(?:{})", patterns.join("|"))
}

/// None if the pattern is too long.
pub fn compile(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).case_insensitive(true).size_limit(1 << 27).build().ok()
}

fn is_s(character: &char) -> bool {
    character.eq_ignore_ascii_case(&'s')
}

/// A character in either case, composed or not.
fn forms_of(character: char) -> BTreeSet<String> {
    let own = character.to_string();
    let alike = ALIKE.into_iter().find(|alike| alike.contains(character)).unwrap_or(&own);
    let mut forms = BTreeSet::new();
    for character in alike.chars() {
        for case in [character.to_string(), character.to_lowercase().collect(), character.to_uppercase().collect()] {
            forms.insert(case.nfd().collect());
            forms.insert(case);
        }
    }
    forms
}

/// JSON inside a JSON string doubles each backslash, so any number of them is taken.
fn escapes(character: char) -> String {
    let mut plain = regex::escape(&character.to_string());
    if matches!(character, '"' | '\\' | '/' | '\'') {
        plain.insert_str(0, r"\\*");
    }
    let in_json: String = character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")).collect();
    format!("(?:{plain}|{in_json}|{})", in_url(character))
}

fn in_url(character: char) -> String {
    character.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect()
}

/// Passes all bytes in which the pattern may match, and is many times quicker.
pub struct Sieve {
    /// With their ASCII letters in lower case. One of them stands in any match that has no escaped ASCII letter.
    pieces: Vec<Finder<'static>>,
    /// What must start where a piece does.
    rest: Option<Regex>,
}

impl Sieve {
    pub fn of(text: &str) -> Option<Self> {
        if let Some(place) = plain_piece(text) {
            let rest = compile(&format!("^{}", pattern_for(&text[place.start..])))?;
            let piece = Finder::new(&text[place].to_ascii_lowercase()).into_owned();
            return Some(Self { pieces: vec![piece], rest: Some(rest) });
        }
        let mut pieces = BTreeSet::new();
        for form in forms_of(text.chars().find(|own| !own.is_ascii() && own.is_alphabetic())?) {
            let first = form.chars().next()?;
            let in_json = format!("\\u{:04x}", first.encode_utf16(&mut [0; 2])[0]);
            pieces.extend([first.to_ascii_lowercase().to_string(), in_json, in_url(first)]);
        }
        Some(Self { pieces: pieces.iter().map(|piece| Finder::new(piece).into_owned()).collect(), rest: None })
    }

    pub fn passes(&self, bytes: &[u8]) -> bool {
        let lowered: Vec<u8> = bytes.iter().map(u8::to_ascii_lowercase).collect();
        for piece in &self.pieces {
            let mut from = 0;
            while let Some(offset) = piece.find(&lowered[from..]) {
                if self.rest.as_ref().is_none_or(|rest| rest.is_match(&bytes[from + offset..])) {
                    return true;
                }
                from += offset + 1;
            }
        }
        has_escaped_ascii(bytes)
    }
}

/// Where `text` has its longest run of letters and digits that are ASCII in every spelling.
fn plain_piece(text: &str) -> Option<Range<usize>> {
    // An i or a double s may be written with a letter that is not.
    let lowered = text.to_ascii_lowercase().replace("ss", "  ");
    let mut pieces = Vec::new();
    let mut start = 0;
    for piece in lowered.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() || *byte == b'i') {
        if piece.len() >= 2 {
            pieces.push(start..start + piece.len());
        }
        start += piece.len() + 1;
    }
    // Nothing follows the last, so a common word would pass for the whole text.
    if pieces.len() > 1 {
        pieces.pop();
    }
    pieces.into_iter().rev().max_by_key(Range::len)
}

/// Escapes of letters and digits are rare, so bytes that have one are simply searched in full.
fn has_escaped_ascii(bytes: &[u8]) -> bool {
    static IN_JSON: LazyLock<Finder> = LazyLock::new(|| Finder::new("\\u00"));
    let is_letter_or_digit = |at: usize| matches!(bytes.get(at), Some(b'3'..=b'7'));
    IN_JSON.find_iter(bytes).any(|at| is_letter_or_digit(at + 4))
        || memchr::memchr_iter(b'%', bytes).any(|at| is_letter_or_digit(at + 1))
}
