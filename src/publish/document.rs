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

/// Someone's text as one line of Markdown in which nothing is markup.
pub fn markdown_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in crate::words::plain(text).chars() {
        escaped.extend("\\`*_[]<>|#!~&$@".contains(c).then_some('\\').into_iter().chain([c]));
    }
    // Viewers turn bare addresses into links.
    escaped.replace("://", ":\\/\\/").replace("www.", "www\\.")
}

pub fn markdown(title: &str, blocks: &[Block]) -> String {
    // Text that starts a line could start a list or a rule.
    let line = |text: &str| match markdown_text(text.trim_start()) {
        text if text.starts_with(['-', '+', '=']) => format!("\\{text}"),
        text => text,
    };
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let block = |block: &Block| match block {
        Block::Section(text) => format!("## {text}\n"),
        Block::Heading(text) => format!("### {}\n", line(text)),
        Block::Paragraph(text) => format!("{}\n", line(text)),
        Block::List(items) => items.iter().map(|item| format!("- {}\n", line(item))).collect(),
        Block::Quotes(title, texts) => {
            let quoted = |text: &str| text.split('\n').map(|own| format!("> {}  \n", line(own))).collect::<String>();
            let texts: String = texts.iter().map(|(label, text)| format!("\n{label}:\n\n{}", quoted(text))).collect();
            format!("#### {}\n{texts}", line(title))
        }
        Block::Table(header, rows) => {
            let body = rows.iter().map(|cells| row(cells.iter().map(|cell| markdown_text(&cell.text)).collect()));
            [row(header.iter().map(|name| name.to_string()).collect()), row(vec!["---".into(); header.len()])]
                .into_iter()
                .chain(body)
                .collect()
        }
    };
    [format!("# {}\n", line(title))].into_iter().chain(blocks.iter().map(block)).collect::<Vec<_>>().join("\n")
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
                    div.panels { @for (label, text) in texts { div.panel { span.caption { (label) } pre { (text) } } } }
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
