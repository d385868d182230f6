//! Small pieces of wording that messages share.

use textwrap::core::display_width;

/// `1 case`, `2 cases`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(4).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// An argument as it must be typed in a shell.
pub fn quoted(argument: &str) -> String {
    // `shlex` would also quote `=` and `,`, which mean nothing in an argument and are common in settings and metrics.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=+@,".contains(c);
    if !argument.is_empty() && !argument.starts_with('=') && argument.chars().all(is_plain) {
        return argument.into();
    }
    // No argument can hold a NUL, which is all that `shlex` refuses.
    shlex::try_quote(&argument.replace('\0', "\u{fffd}")).unwrap_or_default().into_owned()
}

/// One line of text, with control and direction characters spelled out.
pub fn plain(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        let is_direction =
            matches!(c, '\u{200e}' | '\u{200f}' | '\u{61c}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || is_direction {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// At most `width` columns of `text`.
pub fn clip(text: &str, width: usize) -> String {
    let text = plain(&text[..text.floor_char_boundary(width * 8 + 8)]);
    if display_width(&text) <= width {
        return text;
    }
    let mut clipped = String::new();
    let mut used = 0;
    for c in text.chars() {
        used += display_width(c.encode_utf8(&mut [0; 4]));
        if used >= width {
            break;
        }
        clipped.push(c);
    }
    clipped + "…"
}

pub fn number(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value) if value.abs() >= 100.0 => format!("{value:.1}"),
        Some(value) => format!("{value:.3}"),
    }
}

pub fn signed(value: Option<f64>) -> String {
    // Adding zero turns -0 into 0.
    let shown = number(value.map(|value| value + 0.0));
    if value.is_some_and(|value| value > 0.0) { format!("+{shown}") } else { shown }
}

pub fn interval(ends: Option<[f64; 2]>, spell: fn(Option<f64>) -> String) -> String {
    ends.map_or("-".into(), |[low, high]| format!("{} to {}", spell(Some(low)), spell(Some(high))))
}

pub fn time(milliseconds: u64) -> String {
    jiff::Timestamp::from_millisecond(milliseconds as i64)
        .map_or("?".into(), |time| time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string())
}

#[cfg(test)]
mod tests {
    use super::quoted;

    #[test]
    fn a_quoted_argument_reads_well_and_is_one_word_to_a_shell() {
        for (argument, typed) in [
            ("acc,none", "acc,none"),
            ("model.id=a/b", "model.id=a/b"),
            ("", "''"),
            ("two words", "'two words'"),
            ("it's", "\"it's\""),
            ("$(x) `y`", "'$(x) `y`'"),
            ("run#1", "'run#1'"),
        ] {
            assert_eq!(quoted(argument), typed);
            assert_eq!(shlex::split(typed), Some(vec![argument.to_string()]));
        }
    }
}
