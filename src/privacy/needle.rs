//! Finds a piece of text in stored bytes, whatever its letter case and however JSON or a URL has escaped it.

use crate::error::{Error, Result};
use crate::evidence::MASKED;
use regex::bytes::{Regex, RegexBuilder};
use std::collections::BTreeSet;
use std::ops::Range;
use unicode_normalization::UnicodeNormalization;

const CHARS_MAX: usize = 2000;
/// Text of fewer characters than this turns up by chance in hashes and in images.
const BY_CHANCE_CHARS: usize = 10;
const HASH_DIGITS_MIN: usize = 32;
const BASE64_DIGITS_MIN: usize = 256;
/// More letters than this give the quick search too many spellings to try at once.
const ANCHOR_CHARS_MAX: usize = 4;

/// The text that is looked for.
pub struct Needle {
    pattern: Regex,
    /// Matches wherever `pattern` may, and is many times quicker.
    sieve: Option<Regex>,
    is_short: bool,
}

impl Needle {
    /// No error quotes the text.
    pub fn new(text: &str) -> Result<Self> {
        let text: String = text.trim().nfc().collect();
        let chars = text.chars().count();
        if !(2..=CHARS_MAX).contains(&chars) {
            return Err(Error::input(format!("the text to look for must have 2 to {CHARS_MAX} characters")));
        }
        let words: Vec<String> = text.split_whitespace().map(|word| word.chars().map(spellings).collect()).collect();
        let pattern = words.join(r"(?:\s|\\+[nrt]|\\+u00(?:20|a0|0a|0d|09)|%20|%0a|\+)+");
        // Escapes of letters and digits are rare, so bytes that have one are simply searched in full.
        let sieve = anchor(&text).map(|anchor| format!(r"(?-u:{anchor}|(?-i:\\u00[3-7]|%[3-7]))"));
        Ok(Self {
            pattern: compile(&pattern)?,
            sieve: sieve.as_deref().map(compile).transpose()?,
            is_short: chars < BY_CHANCE_CHARS,
        })
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        if self.sieve.as_ref().is_some_and(|sieve| !sieve.is_match(bytes)) {
            return false;
        }
        let mut from = 0;
        while let Some(found) = self.pattern.find_at(bytes, from) {
            let is_by_chance = self.is_short && lies_in_encoded_data(bytes, found.range());
            if !is_by_chance && !starts_inside_an_escape(bytes, found.start()) {
                return true;
            }
            from = found.start() + 1;
        }
        false
    }

    /// `text` with each mention masked.
    pub fn masked_in(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.pattern.replace_all(text.as_bytes(), MASKED.as_bytes())).into_owned()
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    let built = RegexBuilder::new(pattern).case_insensitive(true).size_limit(1 << 27).build();
    built.map_err(|_| Error::input("the text to look for is too long"))
}

/// A pattern for one character: in either case, composed or not, and each of those as it is or escaped.
fn spellings(character: char) -> String {
    let cases = [character.to_string(), character.to_lowercase().collect(), character.to_uppercase().collect()];
    let mut forms = BTreeSet::new();
    for case in cases {
        forms.insert(case.nfd().collect::<String>());
        forms.insert(case);
    }
    let patterns: BTreeSet<String> = forms.iter().map(|form| form.chars().map(escapes).collect()).collect();
    format!("(?:{})", Vec::from_iter(patterns).join("|"))
}

/// JSON inside a JSON string doubles each backslash, so any number of them is taken.
fn escapes(character: char) -> String {
    let mut plain = regex::escape(&character.to_string());
    if matches!(character, '"' | '\\' | '/' | '\'') {
        plain.insert_str(0, r"\\*");
    }
    let in_json: String = character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")).collect();
    let in_url: String = character.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect();
    format!("(?:{plain}|{in_json}|{in_url})")
}

/// The few ASCII letters and digits of `text` that are likely to be rarest.
fn anchor(text: &str) -> Option<&str> {
    const COMMONEST_FIRST: &str = "etaoinsrhl0123456789dcumfpgwybvkxjqz";
    let rarity = |piece: &&str| -> usize {
        piece.chars().filter_map(|letter| COMMONEST_FIRST.find(letter.to_ascii_lowercase())).map(|rank| rank + 8).sum()
    };
    let mut pieces = Vec::new();
    for word in text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| word.len() >= 2) {
        let length = word.len().min(ANCHOR_CHARS_MAX);
        pieces.extend((0..=word.len() - length).map(|start| &word[start..start + length]));
    }
    pieces.into_iter().max_by_key(rarity)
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
            assert_eq!(Needle::new(text).unwrap().is_in(stored.as_bytes()), is_found, "{text} in {stored}");
        }
        assert_eq!(Needle::new("Jane Doe").unwrap().masked_in("asked by JANE  doe"), "asked by [masked]");
        assert!(Needle::new(" a ").is_err());
    }
}
