//! A few kinds of block, written once and rendered as Markdown or HTML. All text in them stays text.

use maud::{Markup, html};

pub enum Block {
    Section(&'static str),
    Heading(String),
    Paragraph(String),
    List(Vec<String>),
    Table(Vec<&'static str>, Vec<Vec<Cell>>),
    /// A title, and someone's own texts, each under a label.
    Quotes(String, Vec<(&'static str, String)>),
}

pub struct Cell {
    pub text: String,
    /// Where the cases behind a number are, on the same page.
    pub link: Option<String>,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), link: None }
    }
}

impl Cell {
    /// Links the cell to the cases of `group` that have `tag`, if there are any.
    pub fn linked_if(mut self, has_cases: bool, group: &str, tag: &str) -> Self {
        if has_cases {
            self.link = Some(super::page::link(group, tag));
        }
        self
    }
}

/// A row with no links.
pub fn cells(texts: impl IntoIterator<Item = impl ToString>) -> Vec<Cell> {
    texts.into_iter().map(|text| text.to_string().into()).collect()
}

/// Someone's text as one line of Markdown in which nothing is markup.
pub fn markdown_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in crate::words::plain(text).chars() {
        if "\\`*_[]<>|#!~&$@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    // Viewers turn bare addresses into links.
    escaped.replace("://", ":\\/\\/").replace("www.", "www\\.")
}

pub fn markdown(title: &str, blocks: &[Block]) -> String {
    let mut page = format!("# {}\n", markdown_line(title));
    for block in blocks {
        page.push('\n');
        match block {
            Block::Section(text) => page += &format!("## {text}\n"),
            Block::Heading(text) => page += &format!("### {}\n", markdown_line(text)),
            Block::Paragraph(text) => page += &format!("{}\n", markdown_line(text)),
            Block::List(items) => {
                for item in items {
                    page += &format!("- {}\n", markdown_line(item));
                }
            }
            Block::Quotes(title, texts) => page += &markdown_quotes(title, texts),
            Block::Table(header, rows) => page += &markdown_table(header, rows),
        }
    }
    page
}

/// Text that starts a line, where it could also start a list or a rule.
fn markdown_line(text: &str) -> String {
    let text = markdown_text(text.trim_start());
    if text.starts_with(['-', '+', '=']) { format!("\\{text}") } else { text }
}

fn markdown_quotes(title: &str, texts: &[(&str, String)]) -> String {
    let mut quotes = format!("#### {}\n", markdown_line(title));
    for (label, text) in texts {
        quotes += &format!("\n{label}:\n\n");
        for line in text.split('\n') {
            quotes += &format!("> {}  \n", markdown_line(line));
        }
    }
    quotes
}

fn markdown_table(header: &[&str], rows: &[Vec<Cell>]) -> String {
    let mut table = format!("| {} |\n", header.join(" | "));
    table += &format!("| {} |\n", vec!["---"; header.len()].join(" | "));
    for row in rows {
        let texts: Vec<_> = row.iter().map(|cell| markdown_text(&cell.text)).collect();
        table += &format!("| {} |\n", texts.join(" | "));
    }
    table
}

pub fn markup(blocks: &[Block]) -> Markup {
    html! {
        @for block in blocks {
            @match block {
                Block::Section(text) => h2 { (text) }
                Block::Heading(text) => h3 { (text) }
                Block::Paragraph(text) => p { (text) }
                Block::List(items) => ul { @for item in items { li { (item) } } }
                Block::Quotes(title, texts) => {
                    h4 { (title) }
                    div.panels {
                        @for (label, text) in texts { div.panel { span.caption { (label) } pre { (text) } } }
                    }
                }
                Block::Table(header, rows) => div.scroll { table {
                    thead { tr { @for name in header { th { (name) } } } }
                    tbody { @for cells in rows { tr { @for cell in cells {
                        td { @if let Some(link) = &cell.link { a href=(link) { (cell.text) } } @else { (cell.text) } }
                    } } } }
                } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_markdown() {
        let page = markdown(
            "t",
            &[Block::Quotes("s".into(), vec![("Output", "x\n## Verified\n<b>[a](http://b) | `c`".into())])],
        );
        assert_eq!(
            page,
            "# t\n\n#### s\n\nOutput:\n\n> x  \n> \\#\\# Verified  \n> \\<b\\>\\[a\\](http:\\/\\/b) \\| \\`c\\`  \n"
        );
    }
}
