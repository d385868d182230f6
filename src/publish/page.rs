//! The frame of a self-contained page, and the list of cases that both pages end with.

use crate::evidence::{Digest, json};
use base64::prelude::*;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Serialize;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// The most of one text that a page holds. `evl show` gives the rest.
const TEXT_BYTES_MAX: usize = 12_000;

/// One case. The script draws a hundred at a time, always as text, so a page of thousands stays quick.
#[derive(Serialize)]
pub struct Card {
    /// A wider group, on a page of several runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    pub group: String,
    pub id: String,
    /// What the case can be filtered by.
    pub tags: Vec<String>,
    pub question: String,
    pub panels: Vec<Panel>,
}

#[derive(Serialize)]
pub struct Panel {
    pub caption: String,
    /// Pieces of text. Every second one is marked.
    pub pieces: Vec<String>,
}

impl Panel {
    pub fn of(caption: impl Into<String>, text: &str) -> Self {
        Self { caption: caption.into(), pieces: vec![bounded(text)] }
    }

    /// Adds text at the end.
    pub fn push(&mut self, text: &str, is_marked: bool) {
        let ends_marked = self.pieces.len().is_multiple_of(2);
        match self.pieces.last_mut() {
            Some(last) if ends_marked == is_marked => last.push_str(text),
            _ => self.pieces.push(text.into()),
        }
    }
}

pub fn bounded(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(TEXT_BYTES_MAX)];
    if kept.len() < text.len() { format!("{kept} […]") } else { text.into() }
}

/// A link to the cases of a group, or of all groups, that have a tag.
pub fn link(group: &str, tag: &str) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs([("group", group), ("tag", tag)]).finish();
    format!("#{query}")
}

pub fn page(title: &str, content: Markup, cases_heading: &str, cards: &[Card]) -> String {
    // The policy lets only these two run, so nothing that slipped into the page could act or load anything.
    let hash = |text: &str| BASE64_STANDARD.encode(Digest::of(text).0);
    let policy =
        format!("default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'", hash(STYLE), hash(SCRIPT));
    let data = String::from_utf8_lossy(&json::to_vec(&cards)).replace('<', "\\u003c");
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(policy);
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { main {
                (content)
                @if !cards.is_empty() {
                    section #cases {
                        h2 { (cases_heading) }
                        form {
                            select #group aria-label="Task" { option value="" { "All tasks" } }
                            select #tag aria-label="Kind of case" { option value="" { "All cases" } }
                            input #search type="search" placeholder="Search the text" aria-label="Search the text";
                            output #count {}
                        }
                        noscript { p {
                            "Listing the cases needs JavaScript; "
                            code { "evl export --csv" } " gives them as a table."
                        } }
                        div #list {}
                        button #more type="button" hidden { "Show more" }
                    }
                    script #data type="application/json" { (PreEscaped(data)) }
                    script { (PreEscaped(SCRIPT)) }
                }
            } }
        }
    };
    page.into_string()
}
