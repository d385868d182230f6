//! Text for a terminal. Everything that is shown passes through [`plain`], so no one's text can act or forge a line.

use crate::error::{Error, Result};
use crate::privacy::scrub_str;
pub use crate::words::{clip, interval, number, plain, signed, time};
use anstyle::{AnsiColor, Style};
use std::fmt::Write as _;
use std::io::Write as _;
use textwrap::core::display_width;

pub const WIDTH: usize = 80;
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBT: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// The two texts from a little before their first difference.
pub fn at_first_difference(a: &str, b: &str, width: usize) -> [String; 2] {
    let common =
        a.char_indices().zip(b.chars()).find(|((_, a), b)| a != b).map_or(a.len().min(b.len()), |((at, _), _)| at);
    let start = a[..common].char_indices().rev().nth(width / 3).map_or(0, |(at, _)| at);
    let start = if a.len().max(b.len()) <= width { 0 } else { start };
    [a, b].map(|text| if start == 0 { clip(text, width) } else { format!("…{}", clip(&text[start..], width - 1)) })
}

#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.item(PLAIN, "", text);
    }

    pub fn heading(&mut self, text: impl AsRef<str>) {
        _ = writeln!(
            self.0,
            "{}{BOLD}{}{BOLD:#}",
            if self.0.is_empty() { "" } else { "\n" },
            clip(text.as_ref(), WIDTH)
        );
    }

    /// A label, then text that wraps beside it.
    pub fn item(&mut self, style: Style, label: &str, text: impl AsRef<str>) {
        let (label, text) = (plain(label), plain(text.as_ref()));
        let indent = display_width(&label).max(2);
        let options = textwrap::Options::new(WIDTH.saturating_sub(indent).max(30))
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for (at, line) in textwrap::wrap(&text, options.break_words(false)).iter().enumerate() {
            _ = if at == 0 {
                writeln!(self.0, "{style}{label}{style:#}{line}")
            } else {
                writeln!(self.0, "{:indent$}{line}", "")
            };
        }
    }

    pub fn field(&mut self, label: &str, text: impl AsRef<str>) {
        self.item(DIM, &format!("  {label:<11} "), text);
    }

    /// One line that is never wrapped, so that it can be copied.
    pub fn verbatim(&mut self, text: impl AsRef<str>) {
        _ = writeln!(self.0, "{}", plain(text.as_ref()));
    }

    /// Someone's text in full, behind a bar on every line.
    pub fn quote(&mut self, text: &str) {
        for line in text.split('\n') {
            for part in textwrap::wrap(&plain(&line.replace('\t', "    ")), WIDTH - 4) {
                _ = writeln!(self.0, "  {DIM}│{DIM:#} {part}");
            }
        }
    }

    /// The first row is the header. The widest columns are clipped until the table fits.
    pub fn table(&mut self, rows: &[Vec<String>]) {
        let columns = rows.first().map_or(0, Vec::len);
        let widest =
            |column: usize| rows.iter().map(|row| display_width(&plain(&row[column]))).max().unwrap_or(0).min(WIDTH);
        let mut widths: Vec<_> = (0..columns).map(widest).collect();
        while widths.iter().map(|width| width + 2).sum::<usize>() > WIDTH {
            let Some(width) = widths.iter_mut().rev().max_by_key(|width| **width).filter(|width| **width > 8) else {
                break;
            };
            *width -= 1;
        }
        for (at, row) in rows.iter().enumerate() {
            let pad = |(cell, width): (&String, &usize)| {
                let cell = clip(cell, *width);
                format!("  {cell}{:1$}", "", width.saturating_sub(display_width(&cell)))
            };
            let style = if at == 0 { DIM } else { PLAIN };
            _ = writeln!(self.0, "{style}{}{style:#}", row.iter().zip(&widths).map(pad).collect::<String>().trim_end());
        }
    }

    pub fn print(&self) -> Result<()> {
        ignore_closed_pipe(anstream::stdout().write_all(self.0.as_bytes()))
    }

    pub fn print_aside(&self) {
        _ = anstream::stderr().write_all(self.0.as_bytes());
    }
}

/// A reader that has seen enough, such as `head`, is no failure, and must not change the exit status.
pub fn ignore_closed_pipe(written: std::io::Result<()>) -> Result<()> {
    written.or_else(|error| {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(Error::environment(error).at("standard output"))
        }
    })
}

/// Tells the user something on standard error.
pub fn tell(text: impl AsRef<str>) {
    let mut screen = Screen::default();
    screen.line(text);
    screen.print_aside();
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut text = serde_json::to_string_pretty(value).map_err(Error::environment)?;
    // JSON lets these through, and some terminals act on them.
    if text.contains(|c| ('\u{7f}'..='\u{9f}').contains(&c)) {
        text = text
            .chars()
            .map(|c| if ('\u{7f}'..='\u{9f}').contains(&c) { format!("\\u{:04x}", c as u32) } else { c.into() })
            .collect();
    }
    ignore_closed_pipe(writeln!(std::io::stdout().lock(), "{text}"))
}

pub fn print_error(error: &Error, as_json: bool) {
    let error = Error { message: scrub_str(&error.message), hint: error.hint.as_deref().map(scrub_str), ..*error };
    if as_json {
        _ = print_json(&Failure { error: error.clone(), exit: error.fault.exit_status() });
    }
    let mut screen = Screen::default();
    for (at, line) in error.message.lines().enumerate() {
        if at == 0 { screen.item(BAD, "error: ", line) } else { screen.verbatim(format!("       {line}")) }
    }
    error.hint.iter().for_each(|hint| screen.item(BOLD, " hint: ", hint));
    screen.print_aside();
}

/// What any command prints under `--json` when it cannot finish.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Failure {
    error: Error,
    exit: u8,
}
