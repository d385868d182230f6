//! Finds a piece of text in stored bytes, whatever its letter case and however JSON or a URL has escaped it.

use super::spellings::{Sieve, compile, pattern_for};
use super::vocabulary::VOCABULARY;
use crate::error::{Error, Result};
use crate::evidence::MASKED;
use regex::bytes::Regex;
use std::ops::Range;
use std::sync::LazyLock;
use unicode_normalization::UnicodeNormalization;

const CHARS_MAX: usize = 2000;
/// Text of fewer characters than this turns up by chance in hashes and in images.
const BY_CHANCE_CHARS: usize = 10;
const HASH_DIGITS_MIN: usize = 32;
const BASE64_DIGITS_MIN: usize = 256;
/// How much is shown on either side of a mention.
const CONTEXT_BYTES: usize = 16;

/// The text that is looked for.
pub struct Needle {
    pattern: Regex,
    sieve: Option<Sieve>,
    is_short: bool,
    is_whole_words: bool,
}

impl Needle {
    /// With `is_whole_words`, it is not found inside a longer word. No error quotes the text.
    pub fn new(text: &str, is_whole_words: bool) -> Result<Self> {
        let text: String = text.trim().nfc().collect();
        let chars = text.chars().count();
        if !(2..=CHARS_MAX).contains(&chars) {
            return Err(Error::input(format!("the text to look for must have 2 to {CHARS_MAX} characters")));
        }
        let pattern = compile(&pattern_for(&text)).ok_or_else(|| Error::input("the text to look for is too long"))?;
        Ok(Self { pattern, sieve: Sieve::of(&text), is_short: chars < BY_CHANCE_CHARS, is_whole_words })
    }

    /// The first mention in `bytes`, with a little of what surrounds it.
    pub fn excerpt(&self, bytes: &[u8]) -> Option<String> {
        if self.sieve.as_ref().is_some_and(|sieve| !sieve.passes(bytes)) {
            return None;
        }
        let mut from = 0;
        while let Some(found) = self.pattern.find_at(bytes, from) {
            if self.is_mention(bytes, found.range()) {
                let shown = found.start().saturating_sub(CONTEXT_BYTES)..bytes.len().min(found.end() + CONTEXT_BYTES);
                return Some(bytes[shown].utf8_chunks().map(|chunk| chunk.valid()).collect());
            }
            from = found.start() + 1;
        }
        None
    }

    fn is_mention(&self, bytes: &[u8], place: Range<usize>) -> bool {
        let is_by_chance = self.is_short && lies_in_encoded_data(bytes, place.clone());
        let is_part_of_word = self.is_whole_words && lies_in_a_longer_word(bytes, place.clone());
        !is_by_chance
            && !is_part_of_word
            && !starts_inside_an_escape(bytes, place.start)
            && !lies_in_an_events_own_word(bytes, place)
    }

    /// `text` with each mention masked.
    pub fn masked_in(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.pattern.replace_all(text.as_bytes(), MASKED.as_bytes())).into_owned()
    }
}

/// Kind and Case are surnames, and also keys of every event.
fn lies_in_an_events_own_word(bytes: &[u8], place: Range<usize>) -> bool {
    const WORD_BYTES_MAX: usize = 32;
    let is_letter = |byte: &&u8| byte.is_ascii_lowercase() || **byte == b'_';
    let start = place.start - bytes[..place.start].iter().rev().take(WORD_BYTES_MAX).take_while(is_letter).count();
    let end = place.start + bytes[place.start..].iter().take(WORD_BYTES_MAX).take_while(is_letter).count();
    let (Some(before), Some(after)) = (bytes[..start].strip_suffix(b"\""), bytes[end..].strip_prefix(b"\"")) else {
        return false;
    };
    if end < place.end {
        return false;
    }
    let word = String::from_utf8_lossy(&bytes[start..end]);
    if after.starts_with(b":") {
        return VOCABULARY.keys.contains(&*word);
    }
    before.trim_ascii_end().ends_with(b"\"kind\":") && VOCABULARY.constants.contains(&*word)
}

/// Only ASCII letters and digits count, as many scripts put no space between words.
fn lies_in_a_longer_word(bytes: &[u8], place: Range<usize>) -> bool {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?:\\[nrt]|\\u[[:xdigit:]]{4}|%[[:xdigit:]]{2})$").expect("a fixed pattern")
    });
    let before = &bytes[place.start.saturating_sub(6)..place.start];
    let follows_letter = before.last().is_some_and(u8::is_ascii_alphanumeric) && !ESCAPE.is_match(before);
    follows_letter || bytes.get(place.end).is_some_and(u8::is_ascii_alphanumeric)
}

/// The `n` of a line break's `\n` is no letter.
fn starts_inside_an_escape(bytes: &[u8], start: usize) -> bool {
    let backslashes = bytes[..start].iter().rev().take_while(|&&byte| byte == b'\\').count();
    backslashes % 2 == 1 && matches!(bytes[start], b'n' | b'r' | b't')
}

fn lies_in_encoded_data(bytes: &[u8], place: Range<usize>) -> bool {
    let run_of = |is_digit: fn(&u8) -> bool, most: usize| {
        let before = bytes[..place.start].iter().rev().take(most).take_while(|byte| is_digit(byte)).count();
        let from_start = bytes[place.start..].iter().take(most).take_while(|byte| is_digit(byte)).count();
        if from_start < place.len() { &[][..] } else { &bytes[place.start - before..place.start + from_start] }
    };
    let hash = run_of(u8::is_ascii_hexdigit, HASH_DIGITS_MIN);
    let base64 = run_of(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte), BASE64_DIGITS_MIN);
    // A long number or a long word is still text.
    let is_mixed = |run: &[u8]| run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic);
    (hash.len() >= HASH_DIGITS_MIN && is_mixed(hash)) || (base64.len() >= BASE64_DIGITS_MIN && is_mixed(base64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_found_and_no_chance_one() {
        let image = "Qk9".repeat(100);
        for (text, stored, is_found) in [
            ("jane.doe@example.org", r#"{"to":"Jane.Doe@EXAMPLE.org"}"#, true),
            ("jane.doe@example.org", r"jane.doe\u0040example.org", true),
            ("jane.doe@example.org", "/v1?user=jane.doe%40example.org", true),
            ("jane.doe@example.org", "janeXdoe@example.org", false),
            ("jane", r"\u004a\u0061\u006E\u0065", true),
            ("Zoë Müller", r"ZO\u00cb\\nm\\u00FCller", true),
            ("Zoë", "Zoe\u{308}", true),
            ("Zoe\u{308}", "ZOË", true),
            ("Straße 5", "STRASSE 5", true),
            ("STRASSE 5", "Straße 5", true),
            ("ilker IŞIK", "İlker Işık", true),
            ("İLKER", "ilker", true),
            ("ΟΔΥΣ", r"\u03bf\u03b4\u03c5\u03c2", true),
            ("O'Neil", "O’Neil", true),
            ("Kind", r#"{"kind":"grade","case":"1"}"#, false),
            ("Grade", r#"{"kind": "grade"}"#, false),
            ("Case", r#"{"case":"Ms Case"}"#, true),
            ("Case", r#"{"input":"case"}"#, true),
            ("Jane", r#"{"document":{"jane":1}}"#, true),
            ("Иван", r"\u0438\u0432\u0430\u043d", true),
            ("王伟", r"\u738b\u4f1f", true),
            ("a😀", r"A\ud83d\ude00", true),
            (r#"say "hi" c:\x/y"#, r#"say \\\"hi\\\" c:\\\\x\/y"#, true),
            ("nancy", r"f\nancy", false),
            ("nancy", r"f\nNancy", true),
            ("nancy", r"C:\\nancy", true),
            ("4821", "the PIN is 4821.", true),
            ("4821", "0c060fbcb4e8594821ec605c79a1a29f", false),
            ("4821", "00000000000000004821000000000000000", true),
            ("jane", &format!("{image}jAnE{image}"), false),
            ("jane", &format!("{image} jane {image}"), true),
        ] {
            assert_eq!(
                Needle::new(text, false).unwrap().excerpt(stored.as_bytes()).is_some(),
                is_found,
                "{text} in {stored}"
            );
        }
        for (stored, is_found) in
            [("Joann Leeds", false), ("Ann Lee's", true), (r"\nAnn Lee", true), ("%20ann%20lee", true)]
        {
            assert_eq!(
                Needle::new("Ann Lee", true).unwrap().excerpt(stored.as_bytes()).is_some(),
                is_found,
                "{stored}"
            );
        }
        assert_eq!(Needle::new("Jane Doe", false).unwrap().masked_in("asked by JANE  doe"), "asked by [masked]");
        assert!(Needle::new(" a ", false).is_err());
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(400))]

        #[test]
        fn the_sieve_passes_whatever_the_pattern_matches(
            text in "[sSißİıaKéÉσΣ王😀'1 ]{2,6}",
            ways in proptest::collection::vec(0..5, 6),
        ) {
            let Ok(needle) = Needle::new(&text, false) else { return Ok(()) };
            let mut stored = String::new();
            for (character, way) in text.trim().chars().zip(ways) {
                let own = character.to_string();
                stored += &match way {
                    0 => own.to_uppercase(),
                    1 => own.to_lowercase(),
                    2 => own.nfd().collect(),
                    3 => own.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect(),
                    _ => own.bytes().map(|byte| format!("%{byte:02X}")).collect(),
                };
            }
            proptest::prop_assert!(needle.excerpt(stored.as_bytes()).is_some(), "{text} in {stored}");
        }
    }
}
