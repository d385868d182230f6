//! Finds and removes credentials in JSON text, however deeply it is nested in strings.
//!
//! Only whole values are replaced, so valid JSON stays valid.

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
        let keys = KEY_PREFIXES.iter().map(|&(prefix, least)| (prefix, Clue::Key(least)));
        let others = OTHER_CLUES.iter().flat_map(|(clue, texts)| texts.iter().map(|text| (*text, *clue)));
        let (texts, clues): (Vec<_>, _) =
            keys.chain(others).chain(more_names.iter().map(|name| (*name, Clue::Name))).unzip();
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
    let (mut found, mut done) = (Vec::new(), 0);
    for hit in finder.automaton.find_iter(text) {
        let (start, end) = (hit.start(), hit.end());
        if start < done {
            continue;
        }
        let secret = match finder.clues[hit.pattern().as_usize()] {
            Clue::Key(least) if starts_word(text, start) => {
                let tail = run(text, end, |byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
                (tail.len() >= least && is_key_like(&text[tail.clone()])).then_some(start..tail.end)
            }
            Clue::AwsKey if starts_word(text, start) => {
                let tail = run(text, end, |byte| byte.is_ascii_alphanumeric());
                let is_key = tail.len() == 16 && !text[tail.clone()].iter().any(u8::is_ascii_lowercase);
                let is_protein = text[start + 1] == b'S' && !text[tail.clone()].iter().any(u8::is_ascii_digit);
                (is_key && !is_protein).then_some(start..tail.end)
            }
            Clue::WholeKey => {
                Some(run(text, end, is_token_byte)).filter(|tail| tail.len() >= 40).map(|tail| start..tail.end)
            }
            Clue::Jwt if starts_word(text, start) => Some(run(text, start, is_token_byte)).filter(|token| {
                let parts: Vec<_> = text[token.clone()].splitn(3, |&byte| byte == b'.').collect();
                matches!(parts[..], [_, claims, signature] if claims.starts_with(b"eyJ") && signature.len() >= 16)
            }),
            Clue::Bearer => Some(run(text, end, is_token_byte))
                .filter(|token| token.len() >= 8 && (scope == Scope::Settings || is_secret_like(&text[token.clone()]))),
            Clue::Url => {
                found.extend(url_secrets(text, end, scope));
                done = found.last().map_or(done, |last: &Range<usize>| last.end);
                None
            }
            Clue::Pem => private_key(text, start),
            Clue::Name => named_value(text, start, scope),
            Clue::Key(_) | Clue::AwsKey | Clue::Jwt => None,
        };
        if let Some(secret) = secret {
            done = secret.end;
            found.push(secret);
        }
    }
    found
}

fn has_needless_escape(text: &[u8]) -> bool {
    static FINDERS: LazyLock<[memmem::Finder; 2]> = LazyLock::new(|| ["\\/", "\\u00"].map(memmem::Finder::new));
    let [slash, code] = &*FINDERS;
    slash.find(text).is_some() || code.find_iter(text).any(|at| matches!(text.get(at + 4), Some(b'2'..=b'7')))
}

/// No credential is longer, and the bound keeps the scan linear on hostile input.
const SECRET_BYTES_MAX: usize = 8192;

fn run(text: &[u8], from: usize, accept: impl Fn(u8) -> bool) -> Range<usize> {
    from..from + text[from..].iter().take(SECRET_BYTES_MAX).take_while(|&&byte| accept(byte)).count()
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.~+/=".contains(&byte)
}

/// True after a separator, and after an escape such as `\n` or `%20`.
fn starts_word(text: &[u8], at: usize) -> bool {
    match &text[..at] {
        [] | [.., b'\\', b'n' | b't' | b'r'] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., last] => !last.is_ascii_alphanumeric() && !b"-_+".contains(last),
    }
}

/// Tells `sk-4fT9…` from `sk-learn-model-selection`.
fn is_key_like(tail: &[u8]) -> bool {
    let is_random = |part: &[u8]| part.len() >= 16 && !part.iter().all(u8::is_ascii_lowercase);
    let has_digit = tail.iter().any(u8::is_ascii_digit);
    let names_provider =
        [&b"ant-"[..], b"proj-", b"or-", b"svcacct-", b"live-", b"test-"].iter().any(|p| tail.starts_with(p));
    let is_mixed = has_digit && tail.iter().any(u8::is_ascii_uppercase);
    !is_placeholder(tail) && (names_provider || is_mixed || tail.split(|byte| b"-_".contains(byte)).any(is_random))
}

/// Tells a credential from a word, a variable or a placeholder.
fn is_secret_like(value: &[u8]) -> bool {
    let count = |test: fn(&u8) -> bool| value.iter().filter(|byte| test(byte)).count();
    let has_digits = count(u8::is_ascii_digit) > 0 && count(u8::is_ascii_alphabetic) > 0;
    let is_mixed = value.len() >= 20 && count(u8::is_ascii_uppercase) >= 5 && count(u8::is_ascii_lowercase) >= 5;
    value.len() >= 8 && (has_digits || is_mixed || count(|byte| *byte == b'-') >= 2) && !is_placeholder(value)
}

fn is_placeholder(value: &[u8]) -> bool {
    let value = value.to_ascii_lowercase();
    let starts = [&b"your"[..], b"<", b"$", b"{", b"[redacted", b"***", b"...", b"os.", b"process.", b"self."];
    starts.iter().any(|start| value.starts_with(start)) || value.iter().all(|byte| b"x-_.*".contains(byte))
}

/// The user part and the credential parameters of the URL whose host starts at `from`.
fn url_secrets(text: &[u8], from: usize, scope: Scope) -> Vec<Range<usize>> {
    const PARAMETERS: [&str; 9] = [
        "key",
        "apikey",
        "token",
        "accesstoken",
        "sig",
        "password",
        "xamzsignature",
        "xamzcredential",
        "xamzsecuritytoken",
    ];
    let url = run(text, from, |byte| byte.is_ascii_graphic() && !b"\"'\\<>,`)".contains(&byte));
    let host = run(&text[..url.end], from, |byte| !b"/?#".contains(&byte));
    let is_credential = |value: &Range<usize>, least| {
        let value = &text[value.clone()];
        !value.is_empty() && !is_placeholder(value) && (scope == Scope::Settings || value.len() >= least)
    };
    let mut found = Vec::new();
    if let Some(at) = text[host].iter().rposition(|&byte| byte == b'@') {
        let user = from..from + at;
        let password = text[user.clone()].iter().position(|&byte| byte == b':').map(|colon| from + colon + 1..user.end);
        let is_example = |password: &Range<usize>| [&b"pass"[..], b"password"].contains(&&text[password.clone()]);
        let is_secret = match password {
            Some(password) => is_credential(&password, 1) && (scope == Scope::Settings || !is_example(&password)),
            None => user.len() >= 16 && is_credential(&user, 16),
        };
        found.extend(is_secret.then_some(user));
    }
    for separator in url.clone().filter(|&at| b"?&".contains(&text[at])) {
        let name = run(&text[..url.end], separator + 1, is_name_byte);
        if text.get(name.end) == Some(&b'=') && PARAMETERS.contains(&letters(&text[name.clone()]).as_str()) {
            let value = run(&text[..url.end], name.end + 1, |byte| !b"&#".contains(&byte));
            let is_new = found.last().is_none_or(|last: &Range<usize>| last.end <= value.start);
            let is_secret =
                is_credential(&value, 8) && (scope == Scope::Settings || is_secret_like(&text[value.clone()]));
            found.extend((is_new && is_secret).then_some(value));
        }
    }
    found
}

fn private_key(text: &[u8], start: usize) -> Option<Range<usize>> {
    let title = run(text, start + "-BEGIN ".len(), |byte| byte.is_ascii_uppercase() || byte == b' ');
    memmem::find(&text[title.clone()], b"PRIVATE KEY")?;
    // A key that was cut off has no end line, so it reaches to the end of its string.
    let body = run(text, title.end, |byte| is_token_byte(byte) || b"\\ \r\n:,".contains(&byte));
    let body = &text[body];
    let end = match memmem::find(body, b"KEY-----") {
        Some(at) => at + "KEY-----".len(),
        None => body.iter().rposition(|&byte| byte != b'\\').map_or(0, |last| last + 1),
    };
    let dashes = text[..start].iter().rev().take(4).take_while(|&&byte| byte == b'-').count();
    (end >= 48).then_some(start - dashes..title.end + end)
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(&byte)
}

fn letters(name: &[u8]) -> String {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(|byte| byte.to_ascii_lowercase() as char).collect()
}

/// Whether a header, variable or setting of this name holds a credential.
pub fn is_credential_name(name: &[u8], scope: Scope) -> bool {
    const ENDINGS: [&str; 17] = [
        "apikey",
        "secretkey",
        "accesskey",
        "privatekey",
        "subscriptionkey",
        "masterkey",
        "authtoken",
        "accesstoken",
        "apitoken",
        "hftoken",
        "hubtoken",
        "sessiontoken",
        "refreshtoken",
        "bearertoken",
        "clientsecret",
        "authorization",
        "heliconeauth",
    ];
    const IN_SETTINGS: [&str; 6] = ["password", "passwd", "secret", "credential", "credentials", "cookie"];
    let is_variable =
        name.iter().all(|byte| !byte.is_ascii_lowercase()) && (name.ends_with(b"_TOKEN") || name.ends_with(b"_KEY"));
    let name = letters(name);
    let is_special_token = ["eos", "bos", "pad", "unk", "eot", "stop"].iter().any(|kind| name.starts_with(kind));
    let in_settings = || {
        IN_SETTINGS.iter().any(|end| name.ends_with(end))
            || name == "token"
            || name == "auth"
            || (is_variable && !is_special_token)
    };
    ENDINGS.iter().any(|end| name.ends_with(end)) || (scope == Scope::Settings && in_settings())
}

/// The value in `name=value`, `Name: value` or `"name": "value"`, where `inside` lies within the name.
fn named_value(text: &[u8], inside: usize, scope: Scope) -> Option<Range<usize>> {
    let end = inside + text[inside..].iter().take(64).take_while(|&&byte| is_name_byte(byte)).count();
    // Most hits are counts such as `input_tokens`, or prose.
    if text[end - 1] == b's' && text[end - 2] == b'n' {
        return None;
    }
    let closing = run(text, end, |byte| b"\\\"' ".contains(&byte));
    let separator = *text.get(closing.end).filter(|byte| b":=".contains(byte))?;
    let mut start = inside - text[..inside].iter().rev().take(64).take_while(|&&byte| is_name_byte(byte)).count();
    start += usize::from(start > 0 && start < inside && text[start - 1] == b'\\');
    if !is_credential_name(&text[start..end], scope) {
        return None;
    }
    let spaces = run(text, closing.end + 1, |byte| byte == b' ');
    let escapes = run(text, spaces.end, |byte| byte == b'\\');
    let closing = &text[closing];
    let is_member = separator == b':' && closing.iter().any(|byte| b"\"'".contains(byte));
    // An unescaped quote ends the JSON string around the name, unless the name is itself a whole JSON key.
    let is_outermost = is_member && escapes.is_empty() && closing.trim_ascii() == b"\"";
    let opens = |byte: &u8| *byte == b'\'' || (*byte == b'"' && (is_outermost || escapes.len() % 2 == 1));
    let quote = text.get(escapes.end).copied().filter(opens);
    let is_escaped = std::cell::Cell::new(false);
    let mut value = match quote {
        Some(b'"') if is_outermost => {
            run(text, escapes.end + 1, |byte| is_escaped.replace(byte == b'\\' && !is_escaped.get()) || byte != b'"')
        }
        Some(quote) => run(text, escapes.end + 1, |byte| byte != quote && !b"\"\\\n".contains(&byte)),
        None if is_member || closing.contains(&b'"') => return None,
        None => run(text, spaces.end, |byte| byte.is_ascii_graphic() && !b"\"'\\,;&)}]".contains(&byte)),
    };
    let scheme = ["bearer", "basic", "token"].into_iter().find(|scheme| {
        text.get(value.start..=value.start + scheme.len())
            .is_some_and(|word| word.eq_ignore_ascii_case(format!("{scheme} ").as_bytes()))
    });
    let mut secret = value.clone();
    if let Some(scheme) = scheme {
        secret = run(text, value.start + scheme.len() + 1, is_token_byte);
        value.end = value.end.max(secret.end);
    }
    let secret = &text[secret];
    let is_unset = secret.is_empty() || [&b"None"[..], b"null", b"True", b"False", b"true", b"false"].contains(&secret);
    let is_code = quote.is_none() && secret.iter().any(|byte| b"([".contains(byte));
    let is_secret = match scope {
        Scope::Settings => !is_placeholder(secret) || secret.starts_with(b"your"),
        Scope::Content => {
            !secret.contains(&b' ')
                && (is_secret_like(secret) || (scheme.is_some() && secret.len() >= 8 && !is_placeholder(secret)))
        }
    };
    (is_secret && !is_unset && !is_code).then_some(value)
}

/// Spells escaped printable characters plainly, apart from those that JSON must escape.
fn unescape(text: &[u8]) -> Vec<u8> {
    let (mut plain, mut at) = (Vec::with_capacity(text.len()), 0);
    while let Some(skipped) = memchr::memchr(b'\\', &text[at..]) {
        let slashes =
            at + skipped..at + skipped + text[at + skipped..].iter().take_while(|&&byte| byte == b'\\').count();
        plain.extend_from_slice(&text[at..slashes.start]);
        let mut code = [0];
        let (byte, width) = match &text[slashes.end..] {
            [b'/', ..] => (b'/', 1),
            [b'u', b'0', b'0', high, low, ..] if hex::decode_to_slice([*high, *low], &mut code).is_ok() => (code[0], 5),
            _ => (0, 0),
        };
        if (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte) {
            plain.push(byte);
            at = slashes.end + width;
        } else {
            at = slashes.end;
            plain.extend_from_slice(&text[slashes]);
        }
    }
    plain.extend_from_slice(&text[at..]);
    plain
}

fn replace(text: &[u8], secrets: &[Range<usize>]) -> Vec<u8> {
    let (mut clean, mut copied) = (Vec::with_capacity(text.len()), 0);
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
