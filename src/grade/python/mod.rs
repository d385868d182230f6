//! Text and patterns as Python treats them, where Rust differs.

mod pattern;
mod translate;

pub use pattern::Pattern;

use std::borrow::Cow;

/// It cannot be told what the harness made of a trial.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Unsure;

/// `str.isspace`, which also counts the four ASCII separators.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// `str.strip`.
pub fn strip(text: &str) -> &str {
    text.trim_matches(is_space)
}

/// Strips `string.whitespace` and `string.punctuation`, which are both ASCII.
pub fn strip_punctuation(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_ascii_punctuation() || (c.is_ascii() && c.is_whitespace()))
}

/// `str.lower`.
pub fn lower(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| !byte.is_ascii() || byte.is_ascii_uppercase()) {
        text.to_lowercase().into()
    } else {
        text.into()
    }
}

/// Texts are equal after this if they are equal after `str.casefold`, under which `ß` is `ss`.
pub fn casefold(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return lower(text);
    }
    let mut folded = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii() || c == 'ı' {
            folded.push(c.to_ascii_lowercase());
        } else {
            folded.extend(c.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase));
        }
    }
    folded.into()
}

/// `float`, for a finite number in ASCII digits.
pub fn float(text: &str) -> Option<f64> {
    let text = text.trim();
    let number: f64 = if text.contains('_') {
        let is_digit = |c: char| c.is_ascii_digit();
        for (at, _) in text.match_indices('_') {
            if !text[..at].ends_with(is_digit) || !text[at + 1..].starts_with(is_digit) {
                return None;
            }
        }
        text.replace('_', "").parse().ok()?
    } else {
        text.parse().ok()?
    };
    number.is_finite().then_some(number)
}

/// `format(number, ".5g")`.
pub fn five_digits(number: f64) -> String {
    let without_zeros = |digits: &str| {
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.').into() } else { digits.to_owned() }
    };
    let scientific = format!("{number:.4e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or(0);
    if (-4..5).contains(&exponent) {
        let decimals = (4 - exponent) as usize;
        without_zeros(&format!("{number:.decimals$}"))
    } else {
        format!("{}e{exponent:+03}", without_zeros(mantissa))
    }
}

/// The items of a list of strings, as `str` or `json.dumps` writes it. None for anything else.
pub fn string_list(text: &str) -> Option<Vec<String>> {
    let mut chars = text.strip_prefix('[')?.strip_suffix(']')?.chars();
    let mut items = Vec::new();
    while let Some(quote) = chars.find(|c| !matches!(c, ',' | ' ')) {
        if quote != '\'' && quote != '"' {
            return None;
        }
        let mut item = String::new();
        loop {
            match chars.next()? {
                '\\' => item.push(escaped(&mut chars)?),
                c if c == quote => break,
                c => item.push(c),
            }
        }
        items.push(item);
    }
    Some(items)
}

/// The character that an escape stands for. `chars` is just past the backslash.
fn escaped(chars: &mut std::str::Chars) -> Option<char> {
    let digits = match chars.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'f' => return Some('\x0c'),
        'v' => return Some('\x0b'),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        other => return (!other.is_ascii_alphanumeric()).then_some(other),
    };
    let code: String = chars.take(digits).collect();
    char::from_u32(u32::from_str_radix(&code, 16).ok()?)
}
