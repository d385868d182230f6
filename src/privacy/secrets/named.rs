//! Secrets that their name gives away, as in `api_key=…`.

use super::shapes::{is_placeholder, is_secret_like};
use super::{SECRET_BYTES_MAX, Scope, is_name_byte, is_token_byte, letters, span};
use std::ops::Range;

/// How far a name is followed on either side of its clue.
const NAME_REACH: usize = 64;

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
pub(super) fn named_value(text: &[u8], inside: usize, scope: Scope) -> Option<Range<usize>> {
    let end = inside + text[inside..].iter().take(NAME_REACH).take_while(|&&byte| is_name_byte(byte)).count();
    // Most hits are counts such as `input_tokens`, or prose.
    if text[..end].ends_with(b"ns") {
        return None;
    }
    let closing = span(text, end, |byte| b"\\\"' ".contains(&byte));
    if !matches!(text.get(closing.end), Some(b':' | b'=')) {
        return None;
    }
    if !is_credential_name(&text[name_start(text, inside)..end], scope) {
        return None;
    }
    let Value { mut range, is_quoted } = value_after(text, closing)?;
    let mut secret = range.clone();
    let scheme = scheme_length(&text[range.start..]);
    if let Some(length) = scheme {
        secret = span(text, range.start + length, is_token_byte);
        range.end = range.end.max(secret.end);
    }
    let secret = &text[secret];
    let is_unset = matches!(secret, b"" | b"None" | b"null" | b"True" | b"False" | b"true" | b"false");
    let is_code = !is_quoted && secret.iter().any(|byte| b"([".contains(byte));
    let is_secret = match scope {
        Scope::Settings => !is_placeholder(secret) || secret.starts_with(b"your"),
        Scope::Content => {
            let follows_scheme = scheme.is_some() && secret.len() >= 8 && !is_placeholder(secret);
            !secret.contains(&b' ') && (is_secret_like(secret) || follows_scheme)
        }
    };
    (is_secret && !is_unset && !is_code).then_some(range)
}

fn name_start(text: &[u8], inside: usize) -> usize {
    let start = inside - text[..inside].iter().rev().take(NAME_REACH).take_while(|&&byte| is_name_byte(byte)).count();
    // The letter of an escape such as `\n` is no part of the name.
    if start < inside && text[..start].ends_with(b"\\") { start + 1 } else { start }
}

struct Value {
    /// Without its quotes.
    range: Range<usize>,
    is_quoted: bool,
}

/// `closing` is the quotes and spaces between a name and its `:` or `=`.
fn value_after(text: &[u8], closing: Range<usize>) -> Option<Value> {
    let separator = text[closing.end];
    let spaces = span(text, closing.end + 1, |byte| byte == b' ');
    let escapes = span(text, spaces.end, |byte| byte == b'\\');
    let closing = &text[closing];
    let is_member = separator == b':' && closing.iter().any(|byte| b"\"'".contains(byte));
    // An unescaped quote ends the JSON string around the name, unless the name is itself a whole JSON key.
    let is_outermost = is_member && escapes.is_empty() && closing.trim_ascii() == b"\"";
    let first = escapes.end + 1;
    let range = match text.get(escapes.end) {
        Some(b'"') if is_outermost => rest_of_json_string(text, first),
        Some(b'"') if escapes.len() % 2 == 1 => span(text, first, |byte| !b"\"\\\n".contains(&byte)),
        Some(b'\'') => span(text, first, |byte| !b"'\"\\\n".contains(&byte)),
        _ if is_member || closing.contains(&b'"') => return None,
        _ => {
            let range = span(text, spaces.end, |byte| byte.is_ascii_graphic() && !b"\"'\\,;&)}]".contains(&byte));
            return Some(Value { range, is_quoted: false });
        }
    };
    Some(Value { range, is_quoted: true })
}

/// From `first` to the first quote that is not escaped.
fn rest_of_json_string(text: &[u8], first: usize) -> Range<usize> {
    let mut end = first;
    let mut is_escaped = false;
    for &byte in text[first..].iter().take(SECRET_BYTES_MAX) {
        if byte == b'"' && !is_escaped {
            break;
        }
        is_escaped = byte == b'\\' && !is_escaped;
        end += 1;
    }
    first..end
}

/// The length of the authentication scheme that `value` starts with, and its space.
fn scheme_length(value: &[u8]) -> Option<usize> {
    for scheme in ["bearer ", "basic ", "token "] {
        if value.get(..scheme.len()).is_some_and(|word| word.eq_ignore_ascii_case(scheme.as_bytes())) {
            return Some(scheme.len());
        }
    }
    None
}
