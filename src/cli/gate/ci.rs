//! A gate's decision in the forms that CI systems show.

use super::history;
use crate::publish::markdown_text;
use crate::words::plain;
use crate::workspace::{Gated, Outcome};
use maud::{PreEscaped, html};

/// An inconclusive check is an error, never a skip, so that no viewer shows it as green.
pub fn junit(gated: &Gated) -> String {
    let checks = &gated.decision.checks;
    let count = |outcome| checks.iter().filter(|check| check.outcome == outcome).count();
    let xml = |text: &str| plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let name = xml(&format!("evl gate {}", gated.decision.run));
    let failures = count(Outcome::Fail);
    let errors = count(Outcome::Inconclusive);
    let page = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites {
            testsuite name=(name) tests=(checks.len()) failures=(failures) errors=(errors) {
                @for check in checks {
                    testcase classname="evl.gate" name=(xml(&check.name)) {
                        @match check.outcome {
                            Outcome::Pass => system-out { (xml(&check.detail())) }
                            Outcome::Fail => failure message=(xml(&check.detail())) {}
                            Outcome::Inconclusive => error type="inconclusive" message=(xml(&check.detail())) {}
                        }
                    }
                }
            }
        }
    };
    page.into_string() + "\n"
}

pub fn markdown(gated: &Gated) -> String {
    let decision = &gated.decision;
    let mut page = format!("### Gate: {} ({})\n\n", decision.decision.name(), markdown_text(&decision.run));
    page += "| Outcome | Check | Detail |\n|---|---|---|\n";
    for check in &decision.checks {
        let name = markdown_text(&check.name);
        page += &format!("| {} | {name} | {} |\n", check.outcome.name(), markdown_text(&check.detail()));
    }
    for paragraph in decision.notes.iter().chain(&history::sentences(gated)) {
        page += &format!("\n{}\n", markdown_text(paragraph));
    }
    page
}
