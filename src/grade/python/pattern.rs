//! A pattern of Python's `re`, which gives Python's matches or says that it cannot.

use super::Unsure;
use super::translate::{Translation, translate};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

/// A regular expression in Python's syntax.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pattern {
    source: String,
    /// Graders are described far more often than they are used, so it is compiled on first use.
    #[serde(skip)]
    compiled: OnceLock<Option<Arc<Compiled>>>,
}

struct Compiled {
    regex: Regex,
    translation: Translation,
}

/// One match.
pub struct Found<'p, 't> {
    text: &'t str,
    pub range: Range<usize>,
    captures: Captures<'t>,
    groups: &'p [usize],
}

impl Pattern {
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), compiled: OnceLock::new() }
    }

    /// Whether it uses only what can be matched as Python would.
    pub fn is_supported(&self) -> bool {
        self.compiled().is_some()
    }

    fn compiled(&self) -> Option<&Compiled> {
        let compile = || {
            let translation = translate(&self.source)?;
            let regex = Regex::new(&translation.pattern).ok()?;
            Some(Arc::new(Compiled { regex, translation }))
        };
        self.compiled.get_or_init(compile).as_deref()
    }

    fn compiled_for(&self, text: &str) -> Result<&Compiled, Unsure> {
        // Marks, for one, are word characters to the crate and not to Python.
        static DISPUTED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[\w~~[\p{L}\p{N}_]]").expect("a fixed pattern"));
        let compiled = self.compiled().ok_or(Unsure)?;
        if text.is_ascii() {
            return Ok(compiled);
        }
        if compiled.translation.has_word_boundary && DISPUTED.is_match(text) {
            return Err(Unsure);
        }
        // Ignoring case, Python takes the Turkish letters for `i`, which a range that ends in `z` also holds.
        if compiled.translation.ignores_case && text.contains(['ı', 'İ']) {
            let body = self.source.trim_start_matches("(?i)");
            if body.contains(['i', 'I', 'ı', 'İ', 'z', 'Z']) {
                return Err(Unsure);
            }
        }
        Ok(compiled)
    }

    /// `re.search`, from the byte `from` on.
    pub fn search<'t>(&self, text: &'t str, from: usize) -> Result<Option<Found<'_, 't>>, Unsure> {
        Ok(self.compiled_for(text)?.search(text, from))
    }

    /// `re.finditer`.
    pub fn find_all<'t>(&self, text: &'t str) -> Result<Vec<Found<'_, 't>>, Unsure> {
        let compiled = self.compiled_for(text)?;
        let mut all = Vec::new();
        let mut from = 0;
        while let Some(found) = compiled.search(text, from) {
            let is_empty = found.range.is_empty();
            from = found.range.end;
            all.push(found);
            if is_empty {
                let Some(next) = text[from..].chars().next() else { break };
                // Python would first try for a longer match at the same place.
                if compiled.translation.may_prefer_empty {
                    return Err(Unsure);
                }
                from += next.len_utf8();
            }
        }
        Ok(all)
    }

    /// `re.sub`, where each match gives way to the text of its groups or to nothing.
    pub fn replace<'t>(&self, text: Cow<'t, str>, keeps_groups: bool) -> Result<Cow<'t, str>, Unsure> {
        if !self.compiled_for(&text)?.regex.is_match(&text) {
            return Ok(text);
        }
        let mut kept = String::with_capacity(text.len());
        let mut from = 0;
        for found in self.find_all(&text)? {
            kept += &text[from..found.range.start];
            if keeps_groups {
                kept.extend(found.groups().flatten());
            }
            from = found.range.end;
        }
        kept += &text[from..];
        Ok(kept.into())
    }
}

impl Compiled {
    fn search<'t>(&self, text: &'t str, from: usize) -> Option<Found<'_, 't>> {
        let Translation { groups, start_mark, behind_width, end_marks, .. } = &self.translation;
        // A look-behind may see text before `from`.
        let mut at = text[..from].char_indices().rev().take(*behind_width).last().map_or(from, |(at, _)| at);
        loop {
            let captures = self.regex.captures_at(text, at)?;
            let whole = captures.get(0)?;
            let start = start_mark.and_then(|mark| captures.get(mark)).unwrap_or(whole).start();
            if start >= from {
                let marks = end_marks.iter().filter_map(|&mark| captures.get(mark));
                let end = marks.map(|mark| mark.start()).min().unwrap_or(whole.end());
                return Some(Found { text, range: start..end, captures, groups });
            }
            at = text.ceil_char_boundary(whole.start() + 1);
        }
    }
}

impl<'t> Found<'_, 't> {
    pub fn whole(&self) -> &'t str {
        &self.text[self.range.clone()]
    }

    /// Each group's text, or None for one that took no part.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = Option<&'t str>> {
        self.groups.iter().map(|&number| {
            let group = self.captures.get(number)?;
            self.text.get(group.start()..group.end().min(self.range.end))
        })
    }

    /// The first group's text, which is empty if it took no part.
    pub fn first_group(&self) -> &'t str {
        self.groups().next().flatten().unwrap_or_default()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.source.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_are_those_of_python() {
        for (source, text, matches) in [
            (r"\.$", "a.\nb.\n", &["."][..]),
            (r"(?m)\.$", "a.\nb.\n", &[".", "."]),
            (r"b\Z", "b\n", &[]),
            (r"(?<=is )(.*)(?=.)", "it is 42.\nit is 7.", &["42", "7"]),
            (r"(?<=\s)[12](?=\s|$)", " 1 2 12", &["1", "2"]),
            (r"boxed{(\d+)}", "boxed{3}", &["boxed{3}"]),
            (r"a{,2}b", "aaab", &["aab"]),
            (r"\<a\>", "a <a>", &["<a>"]),
            (r"[[a&&b]+", "[a&b", &["[a&b"]),
            (r"[]+--]+", "],-", &["],-"]),
            (r"\w+", "x² กิน", &["x²", "ก", "น"]),
            (r"\s", "\x1c", &["\x1c"]),
            (r"\d*", "1a", &["1", "", ""]),
        ] {
            let pattern = Pattern::new(source);
            let found: Vec<_> = pattern.find_all(text).unwrap().iter().map(Found::whole).collect();
            assert_eq!(found, matches, "{source}");
        }
    }

    #[test]
    fn what_only_python_can_match_is_refused() {
        for source in [r"(a)\1", "a(?!b)", "a(?<=a)b", "(?<=a)b|c", "(?=a)ab", "a*+a", "(?>a)", "(?x) a", "a$\n", "(a"]
        {
            assert!(!Pattern::new(source).is_supported(), "{source}");
        }
        for (source, text) in [(r"\bA\b", "A\u{301}"), ("(?i)is", "İS"), ("a*?", "aa")] {
            assert!(Pattern::new(source).find_all(text).is_err(), "{source}");
        }
    }
}
