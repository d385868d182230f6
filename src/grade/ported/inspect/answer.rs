//! What follows `ANSWER:`, for the scorers `answer` (_util/pattern.py) and `choice` (solver/_multiple_choice.py).

use super::{AnswerShape, NEWEST, Release};
use crate::grade::ported::Scored;
use crate::grade::python::{self, Pattern, Unsure};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// A line must be the output's last.
const LAST_LINE: Release = 160;
/// A word may hold any character but space.
const ANY_WORD: Release = 206;
/// The last `ANSWER:` counts, and a choice may be in lower case.
const LAST_ANSWER: Release = 221;
/// A stray comma may stand among several choices.
const COMMA_IN_LIST: Release = 259;
/// A stray comma may follow a single choice.
const COMMA_AFTER_ONE: Release = 260;
pub const ANSWER_CHANGES: [Release; 5] = [10, LAST_LINE, ANY_WORD, LAST_ANSWER, NEWEST];
pub const CHOICE_CHANGES: [Release; 5] = [121, LAST_ANSWER, COMMA_IN_LIST, COMMA_AFTER_ONE, NEWEST];

macro_rules! patterns {
    ($($name:ident = $source:literal;)*) => {
        $(static $name: LazyLock<Pattern> = LazyLock::new(|| Pattern::new($source));)*
    };
}

patterns! {
    MARKER = r"(?i)ANSWER\s*:";
    LETTER = r"(?i)ANSWER\s*:\s*([A-Za-z])(?:[^\w]|\n|$)";
    FURTHER_LETTER = r"(?i)\A[ \t]*(?:[/&;+|]|,(?:[ \t]*(?:or|and))?|or|and)[ \t]*[A-Z](?:\W|$)";
    PLAIN_WORD = r"(?i)ANSWER\s*:\s*(\w+)(?:\n|$)";
    WORD = r"(?i)ANSWER\s*:\s*(\S+?)(?=[.,;:!?]?\s*(?:\n|$))";
    ANY_LINE = r"(?i)ANSWER\s*:\s*([^\n]+)";
    FINAL_LINE = r"(?i)ANSWER\s*:\s*([^\n]+)\s*\Z";
    FILLED_FINAL_LINE = r"(?i)ANSWER\s*:\s*(\S[^\n]*)\s*\Z";
    CHOICES_ON_A_LINE = r"(?im)^ANSWER\s*:\s*([A-Za-z\d ,]+)\s*(?:$|\n|\.)";
    CHOICES_ANYWHERE = r"(?i)ANSWER\s*:\s*([A-Za-z\d ,]+)(?=[^\w]|$)";
    FURTHER_CHOICE = r"\A[ \t]*[/&;+|][ \t]*(?:[A-Za-z]|\d+)(?:\W|$|(?i:or|and))";
    IN_DOLLARS = r"\$\s*([A-Za-z\d](?:[A-Za-z\d ,]*[A-Za-z\d,])?)\s*\$";
    IN_BOLD = r"\*\*\s*([A-Za-z\d](?:[A-Za-z\d ,]*[A-Za-z\d,])?)\s*\*\*";
    IN_BRACKETS = r"(^|[:,])(\s*)\(([A-Za-z\d])\)(?=\s*(?:,|\.|\n|\Z))";
}

/// What the scorer `answer` picks out.
pub fn stated(output: &str, shape: AnswerShape, release: Release) -> Result<Option<&str>, Unsure> {
    let pattern = match shape {
        AnswerShape::Letter => &LETTER,
        AnswerShape::Word if release < ANY_WORD => &PLAIN_WORD,
        AnswerShape::Word => &WORD,
        AnswerShape::Line if release < LAST_LINE => &ANY_LINE,
        AnswerShape::Line if release < NEWEST => &FINAL_LINE,
        AnswerShape::Line => &FILLED_FINAL_LINE,
    };
    let must_be_last = release >= LAST_ANSWER && shape != AnswerShape::Line;
    let last_marker = if must_be_last { MARKER.find_all(output)?.pop() } else { None };
    let mut from = 0;
    while let Some(found) = pattern.search(output, from)? {
        if last_marker.as_ref().is_some_and(|marker| marker.range.start >= found.range.end) {
            from = found.range.start + 1;
            continue;
        }
        // The newest release refuses some lists, such as `A/B`, by a rule that is not ported.
        if shape == AnswerShape::Letter && release >= NEWEST {
            let after_letter = found.range.start + found.whole().rfind(found.first_group()).unwrap_or(0);
            let rest = &output[after_letter + found.first_group().len()..];
            if FURTHER_LETTER.search(rest, 0)?.is_some() {
                return Err(Unsure);
            }
        }
        return Ok(Some(found.first_group()));
    }
    Ok(None)
}

/// The scorer `choice`, after the solver `multiple_choice` has read the output.
pub fn choice<'a>(
    output: &str,
    targets: &[&str],
    choices: usize,
    is_multiple: bool,
    release: Release,
) -> Result<Scored<'a>, Unsure> {
    let options = "ABCDEFGHIJKLMNOPQRSTUVWXYZ".get(..choices).ok_or(Unsure)?;
    let mut wanted: Vec<_> = targets.concat().to_ascii_uppercase().chars().collect();
    if release >= LAST_ANSWER {
        wanted.retain(|&c| c != ',' && c != ' ');
    }
    if wanted.is_empty() || !wanted.iter().all(|&letter| options.contains(letter)) {
        return Err(Unsure);
    }
    wanted.sort_unstable();
    let Some(written) = written_choices(output, release)? else { return Ok(Scored::NO_ANSWER) };
    let chosen = chosen_letters(&written, is_multiple, release);
    if chosen.is_empty() || !chosen.iter().all(|&letter| options.contains(letter)) {
        return Ok(Scored::NO_ANSWER);
    }
    let answer: Vec<_> = chosen.iter().map(char::to_string).collect();
    Ok(Scored::new(chosen.iter().eq(&wanted), answer.join(", ")))
}

fn written_choices(output: &str, release: Release) -> Result<Option<String>, Unsure> {
    let mut text = Cow::from(output);
    if release >= NEWEST {
        for wrapping in [&IN_DOLLARS, &IN_BOLD, &IN_BRACKETS] {
            text = wrapping.replace(text, true)?;
        }
    }
    let pick = |pattern: &'static Pattern| {
        if release < LAST_ANSWER { pattern.search(&text, 0) } else { Ok(pattern.find_all(&text)?.pop()) }
    };
    if let Some(found) = pick(&CHOICES_ON_A_LINE)? {
        return Ok(Some(python::strip(found.first_group()).into()));
    }
    let Some(found) = pick(&CHOICES_ANYWHERE)? else { return Ok(None) };
    // The newest release reads on through lists such as `A/B`, by a rule that is not ported.
    if release >= NEWEST && FURTHER_CHOICE.search(&text[found.range.end..], 0)?.is_some() {
        return Err(Unsure);
    }
    Ok(Some(python::strip(found.first_group()).into()))
}

/// The characters that `written` names. If any is no option, it names nothing.
fn chosen_letters(written: &str, is_multiple: bool, release: Release) -> BTreeSet<char> {
    let written = if release < LAST_ANSWER { written.to_owned() } else { written.to_uppercase() };
    if !is_multiple {
        let letter = if release < COMMA_AFTER_ONE { &written } else { written.trim_matches(',') };
        return if letter.len() == 1 { letter.chars().collect() } else { BTreeSet::new() };
    }
    let list = if release < LAST_ANSWER { written.replace(" and ", "") } else { written.replace(" AND ", ",") };
    let list = list.replace(' ', "");
    let is_letter = |item: &str| item.len() == 1 || (item.is_empty() && release >= COMMA_IN_LIST);
    if list.split(',').all(is_letter) { list.chars().filter(|&c| c != ',').collect() } else { list.chars().collect() }
}
