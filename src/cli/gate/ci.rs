//! A gate's decision in the forms that CI systems show.

use super::Gated;
use crate::audit::Outcome;
use crate::cli::screen::plain;
use crate::publish::markdown_text;
use maud::{PreEscaped, html};

/// An inconclusive check is an error, never a skip, so that no viewer shows it as green.
pub fn junit(gated: &Gated) -> String {
    let checks = &gated.decision.checks;
    let count = |outcome| checks.iter().filter(|check| check.outcome == outcome).count();
    let xml = |text: &str| plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let page = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites {
            testsuite name=(xml(&format!("evl gate {}", gated.decision.run))) tests=(checks.len()) failures=(count(Outcome::Fail)) errors=(count(Outcome::Inconclusive)) {
                @for check in checks {
                    testcase classname="evl.gate" name=(xml(&check.name)) {
                        @match check.outcome {
                            Outcome::Pass => system-out { (xml(&check.message)) }
                            Outcome::Fail => failure message=(xml(&check.message)) {}
                            Outcome::Inconclusive => error type="inconclusive" message=(xml(&check.message)) {}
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
    let mut page = format!(
        "### Gate: {} ({})\n\n| Outcome | Check | Detail |\n|---|---|---|\n",
        decision.decision.name(),
        markdown_text(&decision.run)
    );
    for check in &decision.checks {
        page += &format!(
            "| {} | {} | {} |\n",
            check.outcome.name(),
            markdown_text(&check.name),
            markdown_text(&check.message)
        );
    }
    decision
        .notes
        .iter()
        .cloned()
        .chain(gated.history())
        .fold(page, |page, note| format!("{page}\n{}\n", markdown_text(&note)))
}
