//! Secrets that their shape gives away: provider keys, tokens, private keys and the credentials in a URL.

use super::{Scope, is_name_byte, is_token_byte, letters, span};
use memchr::memmem;
use std::ops::Range;

/// The key that starts with `prefix`, if at least `least` random bytes follow.
pub(super) fn provider_key(text: &[u8], prefix: Range<usize>, least: usize) -> Option<Range<usize>> {
    if !starts_word(text, prefix.start) {
        return None;
    }
    let tail = span(text, prefix.end, is_name_byte);
    (tail.len() >= least && is_key_like(&text[tail.clone()])).then_some(prefix.start..tail.end)
}

pub(super) fn aws_key(text: &[u8], prefix: Range<usize>) -> Option<Range<usize>> {
    if !starts_word(text, prefix.start) {
        return None;
    }
    let tail = span(text, prefix.end, |byte| byte.is_ascii_alphanumeric());
    let bytes = &text[tail.clone()];
    let is_key = bytes.len() == 16 && !bytes.iter().any(u8::is_ascii_lowercase);
    // These four letters also spell amino acids.
    let is_protein = text[prefix.clone()] == *b"ASIA" && !bytes.iter().any(u8::is_ascii_digit);
    (is_key && !is_protein).then_some(prefix.start..tail.end)
}

/// An age identity or a signing key of `evl`.
pub(super) fn whole_key(text: &[u8], prefix: Range<usize>) -> Option<Range<usize>> {
    let tail = span(text, prefix.end, is_token_byte);
    (tail.len() >= 40).then_some(prefix.start..tail.end)
}

pub(super) fn jwt(text: &[u8], start: usize) -> Option<Range<usize>> {
    if !starts_word(text, start) {
        return None;
    }
    let token = span(text, start, is_token_byte);
    let mut parts = text[token.clone()].splitn(3, |&byte| byte == b'.');
    let claims = parts.nth(1)?;
    let signature = parts.next()?;
    (claims.starts_with(b"eyJ") && signature.len() >= 16).then_some(token)
}

pub(super) fn bearer_token(text: &[u8], start: usize, scope: Scope) -> Option<Range<usize>> {
    let token = span(text, start, is_token_byte);
    let is_secret = token.len() >= 8 && (scope == Scope::Settings || is_secret_like(&text[token.clone()]));
    is_secret.then_some(token)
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
pub(super) fn is_secret_like(value: &[u8]) -> bool {
    let count = |test: fn(&u8) -> bool| value.iter().filter(|byte| test(byte)).count();
    let has_digits = count(u8::is_ascii_digit) > 0 && count(u8::is_ascii_alphabetic) > 0;
    let is_mixed = value.len() >= 20 && count(u8::is_ascii_uppercase) >= 5 && count(u8::is_ascii_lowercase) >= 5;
    value.len() >= 8 && (has_digits || is_mixed || count(|byte| *byte == b'-') >= 2) && !is_placeholder(value)
}

/// Also true of an empty value.
pub(super) fn is_placeholder(value: &[u8]) -> bool {
    let value = value.to_ascii_lowercase();
    let starts = [&b"your"[..], b"<", b"$", b"{", b"[redacted", b"***", b"...", b"os.", b"process.", b"self."];
    starts.iter().any(|start| value.starts_with(start)) || value.iter().all(|byte| b"x-_.*".contains(byte))
}

/// The user part and the credential parameters of the URL whose host starts at `from`.
pub(super) fn url_secrets(text: &[u8], from: usize, scope: Scope) -> Vec<Range<usize>> {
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
    let url = span(text, from, |byte| byte.is_ascii_graphic() && !b"\"'\\<>,`)".contains(&byte));
    let text = &text[..url.end];
    let mut found = Vec::new();
    if let Some(user) = url_user(text, from, scope) {
        found.push(user);
    }
    for separator in url.filter(|&at| b"?&".contains(&text[at])) {
        let name = span(text, separator + 1, is_name_byte);
        if text.get(name.end) != Some(&b'=') || !PARAMETERS.contains(&letters(&text[name.clone()]).as_str()) {
            continue;
        }
        let value = span(text, name.end + 1, |byte| !b"&#".contains(&byte));
        let is_new = found.last().is_none_or(|last| last.end <= value.start);
        let is_secret = match scope {
            Scope::Settings => !is_placeholder(&text[value.clone()]),
            Scope::Content => is_secret_like(&text[value.clone()]),
        };
        if is_new && is_secret {
            found.push(value);
        }
    }
    found
}

/// What stands before the `@` of a URL's host, if it holds a password or is a token.
fn url_user(text: &[u8], from: usize, scope: Scope) -> Option<Range<usize>> {
    let host = span(text, from, |byte| !b"/?#".contains(&byte));
    let length = text[host].iter().rposition(|&byte| byte == b'@')?;
    let user = &text[from..from + length];
    let is_secret = match user.iter().position(|&byte| byte == b':') {
        Some(colon) => {
            let password = &user[colon + 1..];
            let is_example = scope == Scope::Content && matches!(password, b"pass" | b"password");
            !is_placeholder(password) && !is_example
        }
        None => user.len() >= 16 && !is_placeholder(user),
    };
    is_secret.then_some(from..from + length)
}

pub(super) fn private_key(text: &[u8], start: usize) -> Option<Range<usize>> {
    let title = span(text, start + "-BEGIN ".len(), |byte| byte.is_ascii_uppercase() || byte == b' ');
    memmem::find(&text[title.clone()], b"PRIVATE KEY")?;
    // A key that was cut off has no end line, so it reaches to the end of its string.
    let body = span(text, title.end, |byte| is_token_byte(byte) || b"\\ \r\n:,".contains(&byte));
    let body = &text[body];
    let end = match memmem::find(body, b"KEY-----") {
        Some(at) => at + "KEY-----".len(),
        None => body.iter().rposition(|&byte| byte != b'\\').map_or(0, |last| last + 1),
    };
    let dashes = text[..start].iter().rev().take(4).take_while(|&&byte| byte == b'-').count();
    (end >= 48).then_some(start - dashes..title.end + end)
}
