//! What leaves the ledger: reports, bundles, attestations and anchors.

/// Someone's text as one line of Markdown in which nothing is markup.
pub fn markdown_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if c.is_control() => {
                escaped.extend(c.escape_default().flat_map(|c| (c == '\\').then_some('\\').into_iter().chain([c])))
            }
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '!' | '~' | '&' | '$' | '@' => {
                escaped.extend(['\\', c])
            }
            _ => escaped.push(c),
        }
    }
    // Viewers turn bare addresses into links.
    escaped.replace("://", ":\\/\\/").replace("www.", "www\\.")
}
