//! Text for a terminal. Everything that is shown passes through [`plain`], so no one's text can act or forge a line.

use crate::error::{Error, Result};
use crate::privacy::scrub_str;
pub use crate::words::{clip, plain};
use anstyle::{AnsiColor, Style};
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
    let differing = a.char_indices().zip(b.chars()).find(|((_, a), b)| a != b);
    let common = differing.map_or(a.len().min(b.len()), |((at, _), _)| at);
    let start = a[..common].char_indices().rev().nth(width / 3).map_or(0, |(at, _)| at);
    if start == 0 || a.len().max(b.len()) <= width {
        return [clip(a, width), clip(b, width)];
    }
    [a, b].map(|text| format!("…{}", clip(&text[start..], width - 1)))
}

#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.item(PLAIN, "", text);
    }

    pub fn heading(&mut self, text: impl AsRef<str>) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0 += &format!("{BOLD}{}{BOLD:#}\n", clip(text.as_ref(), WIDTH));
    }

    /// A label, then text that wraps beside it.
    pub fn item(&mut self, style: Style, label: &str, text: impl AsRef<str>) {
        let label = plain(label);
        let text = plain(text.as_ref());
        let indent = display_width(&label).max(2);
        let options = textwrap::Options::new(WIDTH.saturating_sub(indent).max(30))
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false);
        for (at, line) in textwrap::wrap(&text, options).iter().enumerate() {
            if at == 0 {
                self.0 += &format!("{style}{label}{style:#}{line}\n");
            } else {
                self.0 += &format!("{:indent$}{line}\n", "");
            }
        }
    }

    pub fn field(&mut self, label: &str, text: impl AsRef<str>) {
        self.item(DIM, &format!("  {label:<11} "), text);
    }

    /// One line that is never wrapped, so that it can be copied.
    pub fn verbatim(&mut self, text: impl AsRef<str>) {
        self.0 += &plain(text.as_ref());
        self.0.push('\n');
    }

    /// Someone's text in full, behind a bar on every line.
    pub fn quote(&mut self, text: &str) {
        for line in text.split('\n') {
            for part in textwrap::wrap(&plain(&line.replace('\t', "    ")), WIDTH - 4) {
                self.0 += &format!("  {DIM}│{DIM:#} {part}\n");
            }
        }
    }

    /// Someone's text in full, under a label.
    pub fn passage(&mut self, label: &str, text: &str) {
        self.item(DIM, &format!("  {label}"), "");
        self.quote(text);
    }

    pub fn passage_if_any(&mut self, label: &str, text: &Option<String>) {
        if let Some(text) = text {
            self.passage(label, text);
        }
    }

    /// The first row is the header. The widest columns are clipped until the table fits.
    pub fn table(&mut self, rows: &[Vec<String>]) {
        let widths = column_widths(rows);
        for (at, row) in rows.iter().enumerate() {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                let cell = clip(cell, *width);
                let padding = width.saturating_sub(display_width(&cell));
                line += &format!("  {cell}{:padding$}", "");
            }
            let style = if at == 0 { DIM } else { PLAIN };
            self.0 += &format!("{style}{}{style:#}\n", line.trim_end());
        }
    }

    pub fn print(&self) -> Result<()> {
        ignore_closed_pipe(anstream::stdout().write_all(self.0.as_bytes()))
    }

    /// Prints on standard error. If that fails, there is nowhere left to say so.
    pub fn print_aside(&self) {
        anstream::stderr().write_all(self.0.as_bytes()).ok();
    }
}

fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    const CLIPPED_WIDTH_MIN: usize = 8;
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = display_width(&plain(cell)).clamp(*width, WIDTH);
        }
    }
    while widths.iter().map(|width| width + 2).sum::<usize>() > WIDTH {
        // Of several that are as wide, the first is narrowed.
        match widths.iter_mut().rev().max_by_key(|width| **width) {
            Some(widest) if *widest > CLIPPED_WIDTH_MIN => *widest -= 1,
            _ => break,
        }
    }
    widths
}

/// A reader that has seen enough, such as `head`, is no failure, and must not change the exit status.
pub fn ignore_closed_pipe(written: std::io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::environment(error).at("standard output"))
        }
        _ => Ok(()),
    }
}

/// Tells the user something on standard error.
pub fn tell(text: impl AsRef<str>) {
    let mut screen = Screen::default();
    screen.line(text);
    screen.print_aside();
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_json_text(&json_text(value)?)
}

pub fn print_json_text(text: &str) -> Result<()> {
    ignore_closed_pipe(writeln!(std::io::stdout().lock(), "{text}"))
}

/// Indented JSON that is safe on a terminal.
pub fn json_text(value: &impl serde::Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value).map_err(Error::environment)?;
    // JSON lets these through, and some terminals act on them.
    let is_control = |c: char| ('\u{7f}'..='\u{9f}').contains(&c);
    if !text.contains(is_control) {
        return Ok(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    Ok(escaped)
}

pub fn print_error(error: &Error, as_json: bool) {
    let error = Error { message: scrub_str(&error.message), hint: error.hint.as_deref().map(scrub_str), ..*error };
    if as_json && let Err(unprinted) = print_json(&Failure { error: error.clone(), exit: error.fault.exit_status() }) {
        tracing::debug!(%unprinted, "the error was not printed as JSON");
    }
    let mut screen = Screen::default();
    let mut lines = error.message.lines();
    if let Some(first) = lines.next() {
        screen.item(BAD, "error: ", first);
    }
    for line in lines {
        screen.verbatim(format!("       {line}"));
    }
    if let Some(hint) = &error.hint {
        screen.item(BOLD, " hint: ", hint);
    }
    screen.print_aside();
}

/// What any command prints under `--json` when it cannot finish.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Failure {
    error: Error,
    exit: u8,
}
