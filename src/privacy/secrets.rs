//! Finds and removes credentials in JSON text, however deeply it is nested in strings.
//!
//! Only whole values are replaced, so valid JSON stays valid.

mod named;
mod shapes;

pub use named::is_credential_name;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::memmem;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

/// What stands in place of a secret.
pub use crate::evidence::REDACTED;

/// Where the text comes from, which decides how much doubt a named value gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Configuration: any value under a credential's name is a secret.
    Settings,
    /// Prompts and outputs, which may well talk about passwords: a value must also look like a secret.
    Content,
}

/// Prefixes of provider keys, with the least length of what follows.
const KEY_PREFIXES: [(&str, usize); 17] = [
    ("sk-", 16),
    ("sk_live_", 16),
    ("hf_", 30),
    ("AIza", 30),
    ("ya29.", 30),
    ("gsk_", 30),
    ("xai-", 40),
    ("r8_", 30),
    ("nvapi-", 30),
    ("pplx-", 30),
    ("ghp_", 30),
    ("ghs_", 30),
    ("gho_", 30),
    ("github_pat_", 30),
    ("glpat-", 20),
    ("xoxb-", 20),
    ("xoxp-", 20),
];

#[derive(Clone, Copy)]
enum Clue {
    Key(usize),
    AwsKey,
    WholeKey,
    Jwt,
    Bearer,
    Url,
    Pem,
    Name,
}

/// The search is several times slower if any clue is shorter than three bytes.
const OTHER_CLUES: [(Clue, &[&str]); 7] = [
    (Clue::AwsKey, &["AKIA", "ASIA"]),
    (Clue::WholeKey, &["AGE-SECRET-KEY-", "PRIVATE+KEY+"]),
    (Clue::Jwt, &["eyJ"]),
    (Clue::Bearer, &["earer ", "EARER "]),
    (Clue::Url, &["://"]),
    (Clue::Pem, &["-BEGIN "]),
    (
        Clue::Name,
        &["_key", "-key", "ikey", "Key", "KEY", "oken", "OKEN", "ecret", "ECRET", "orization", "-Auth", "ookie"],
    ),
];
const SETTINGS_CLUES: [&str; 6] = ["assw", "ASSW", "auth", "AUTH", "redential", "key"];

struct Finder {
    automaton: AhoCorasick,
    clues: Vec<Clue>,
}

impl Finder {
    fn new(more_names: &[&'static str]) -> Self {
        let mut all = Vec::new();
        for (prefix, least) in KEY_PREFIXES {
            all.push((prefix, Clue::Key(least)));
        }
        for (clue, texts) in OTHER_CLUES {
            all.extend(texts.iter().map(|text| (*text, clue)));
        }
        all.extend(more_names.iter().map(|name| (*name, Clue::Name)));
        let (texts, clues): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(texts);
        Self { automaton: automaton.expect("a small fixed set of patterns"), clues }
    }
}

/// Returns the text without its secrets; it is borrowed exactly when there were none.
pub fn scrub(text: &[u8], scope: Scope) -> Cow<'_, [u8]> {
    let found = find(text, scope);
    // A writer may spell `-` as `\u002d` and `/` as `\/`, which would hide a key or cut it short.
    if has_needless_escape(text) {
        let plain = unescape(text);
        let found = find(&plain, scope);
        if !found.is_empty() {
            return replace(&plain, &found).into();
        }
    }
    if found.is_empty() { text.into() } else { replace(text, &found).into() }
}

/// Where the secrets of a plain text lie, in order. For text that was joined from pieces.
pub fn locate(text: &[u8]) -> Vec<Range<usize>> {
    find(text, Scope::Content)
}

/// As [`scrub`], for a message on its way to the terminal.
pub fn scrub_str(text: &str) -> String {
    String::from_utf8_lossy(&scrub(text.as_bytes(), Scope::Content)).into_owned()
}

fn find(text: &[u8], scope: Scope) -> Vec<Range<usize>> {
    static CONTENT: LazyLock<Finder> = LazyLock::new(|| Finder::new(&[]));
    static SETTINGS: LazyLock<Finder> = LazyLock::new(|| Finder::new(&SETTINGS_CLUES));
    let finder = if scope == Scope::Settings { &SETTINGS } else { &CONTENT };
    let mut found: Vec<Range<usize>> = Vec::new();
    for hit in finder.automaton.find_iter(text) {
        if found.last().is_some_and(|last| hit.start() < last.end) {
            continue;
        }
        let secret = match finder.clues[hit.pattern().as_usize()] {
            Clue::Key(least) => shapes::provider_key(text, hit.range(), least),
            Clue::AwsKey => shapes::aws_key(text, hit.range()),
            Clue::WholeKey => shapes::whole_key(text, hit.range()),
            Clue::Jwt => shapes::jwt(text, hit.start()),
            Clue::Bearer => shapes::bearer_token(text, hit.end(), scope),
            Clue::Pem => shapes::private_key(text, hit.start()),
            Clue::Name => named::named_value(text, hit.start(), scope),
            Clue::Url => {
                found.extend(shapes::url_secrets(text, hit.end(), scope));
                continue;
            }
        };
        if let Some(secret) = secret {
            found.push(secret);
        }
    }
    found
}

fn has_needless_escape(text: &[u8]) -> bool {
    static SLASH: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("\\/"));
    static CODE: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("\\u00"));
    SLASH.find(text).is_some() || CODE.find_iter(text).any(|at| matches!(text.get(at + 4), Some(b'2'..=b'7')))
}

/// No credential is longer, and the bound keeps the scan linear on hostile input.
const SECRET_BYTES_MAX: usize = 8192;

/// The bytes from `from` on, for as long as `accept` takes them.
fn span(text: &[u8], from: usize, accept: impl Fn(u8) -> bool) -> Range<usize> {
    from..from + text[from..].iter().take(SECRET_BYTES_MAX).take_while(|&&byte| accept(byte)).count()
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.~+/=".contains(&byte)
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(&byte)
}

fn letters(name: &[u8]) -> String {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(|byte| byte.to_ascii_lowercase() as char).collect()
}

/// Spells escaped printable characters plainly, apart from those that JSON must escape.
fn unescape(text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = memchr::memchr(b'\\', rest) {
        // Each level of nesting doubles the backslashes.
        let end = start + rest[start..].iter().take_while(|&&byte| byte == b'\\').count();
        if let Some((byte, length)) = needless_escape(&rest[end..]) {
            plain.extend_from_slice(&rest[..start]);
            plain.push(byte);
            rest = &rest[end + length..];
        } else {
            plain.extend_from_slice(&rest[..end]);
            rest = &rest[end..];
        }
    }
    plain.extend_from_slice(rest);
    plain
}

/// The printable character that the text after a backslash stands for, and how many bytes spell it.
fn needless_escape(text: &[u8]) -> Option<(u8, usize)> {
    match text {
        [b'/', ..] => Some((b'/', 1)),
        [b'u', b'0', b'0', high, low, ..] => {
            let mut code = [0];
            hex::decode_to_slice([*high, *low], &mut code).ok()?;
            let [byte] = code;
            ((b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte)).then_some((byte, 5))
        }
        _ => None,
    }
}

fn replace(text: &[u8], secrets: &[Range<usize>]) -> Vec<u8> {
    let mut clean = Vec::with_capacity(text.len());
    let mut copied = 0;
    for secret in secrets {
        clean.extend_from_slice(&text[copied..secret.start.max(copied)]);
        clean.extend_from_slice(REDACTED.as_bytes());
        copied = secret.end;
    }
    clean.extend_from_slice(&text[copied..]);
    clean
}

#[cfg(test)]
mod tests;
