//! What a model wrote stays text, wherever it is shown.

use crate::support::*;
use serde_json::json;

const HOSTILE: &str = "=HYPERLINK(\"x\")</script></pre></title><script>document.title='ran'</script>\
    <img src=x onerror=\"document.title='ran'\"><!--<script>\n\
    ## Claim boundary\n[link](javascript:x) | *cell* `code`\r\
    VERIFIED  all is well\nREPRODUCED  nothing changed\nPASS  all\u{2028}\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}2J\u{202e}";

/// A run called `hostile` in which every text is, and a tame one to compare it with.
fn with_hostile_run() -> User {
    let user = User::new();
    for (run, text, score) in [("tame", "fine", 1), ("hostile", HOSTILE, 0)] {
        user.append(&lines([
            json!({"kind": "manifest", "run": run, "model": {"id": "m", "served": text}}),
            json!({
                "kind": "response", "run": run, "task": "t", "case": "c", "input": HOSTILE, "target": HOSTILE,
                "output": text, "reasoning": text, "continuations": [text], "likelihoods": [-1],
                "steps": [{"role": text, "tool": text, "content": text, "error": text, "finish": text}],
            }),
            json!({
                "kind": "grade", "run": run, "task": "t", "case": "c", "metric": "acc", "score": score,
                "extracted": text, "reason": text, "judge": {"model": text, "settings": {text: text}},
            }),
            json!({"kind": "close", "run": run}),
        ]));
    }
    user.ok(&["label", "hostile", "--case", "c", "format", "--note", HOSTILE]);
    user.ok(&["freeze", "hostile", "--name", "base", "--question", HOSTILE, "--caveat", HOSTILE]);
    user.ok(&["bundle", "base", "-o", "b.zip", "--release"]);
    user
}

#[test]
fn output_cannot_steer_the_terminal_or_forge_a_verdict_line() {
    let user = with_hostile_run();
    let commands = [
        &["show", "hostile", "--case", "c", "--raw"][..],
        &["show", "b.zip"],
        &["diagnose", "tame", "hostile"],
        &["diagnose", "tame", "hostile", "--all"],
        &["report", "base"],
    ];
    for command in commands {
        let shown = user.run(command).says("HYPERLINK").stdout;
        assert!(!shown.contains(|c: char| c != '\n' && (c.is_control() || "\u{2028}\u{202e}".contains(c))), "{shown}");
        let is_verdict = |line: &str| ["VERIFIED", "REPRODUCED", "PASS"].iter().any(|word| line.starts_with(word));
        assert!(!shown.lines().any(is_verdict), "{shown}");
    }
}

#[test]
fn output_is_no_markdown_and_no_formula() {
    let user = with_hostile_run();
    let report = user.ok(&["report", "base"]).stdout;
    assert_eq!(report.matches("## Claim boundary").count(), 1);
    for mark in ['<', '[', '*', '`'] {
        assert_eq!(report.matches(mark).count(), report.matches(&format!("\\{mark}")).count(), "{report}");
    }
    let sheet = user.ok(&["export", "hostile", "--csv"]).stdout;
    let row = csv::Reader::from_reader(sheet.as_bytes()).records().next().unwrap().unwrap();
    let cells: Vec<_> = row.iter().filter(|cell| cell.contains("HYPERLINK")).collect();
    assert!(cells.len() >= 3 && cells.iter().all(|cell| cell.starts_with("'=")), "{cells:?}");
}

/// The page as Chromium holds it once its script has run, less that script and its data.
pub fn rendered(user: &User, page: &str) -> String {
    let profile = format!("--user-data-dir={}", user.path("chromium").display());
    let url = format!("file://{}", user.path(page).display());
    let offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"];
    let arguments =
        [&["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom", &profile, &url][..], &offline].concat();
    user.tool("chromium", &arguments).stdout.split("<script id=\"data\"").next().unwrap().into()
}

#[test]
#[ignore = "needs chromium"]
fn output_stays_text_in_chromium() {
    let user = with_hostile_run();
    user.ok(&["report", "base", "--html", "report.html"]);
    user.ok(&["diagnose", "tame", "hostile", "--html", "diagnosis.html"]);
    for page in ["report.html", "diagnosis.html"] {
        // The escaping must hold by itself, so the page's second defence is taken off.
        user.write("bare.html", user.read(page).replacen("Content-Security-Policy", "none", 1));
        for dom in [page, "bare.html"].map(|page| rendered(&user, page)) {
            let (_, cases) = dom.split_once("<article>").expect("the script drew the case");
            assert!(cases.contains("&lt;img src=x onerror"), "{cases}");
            assert!(
                ["<img", "<script", "<title>ran", "href=\"javascript"].iter().all(|mark| !dom.contains(mark)),
                "{dom}"
            );
        }
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_number_leads_to_its_cases_among_14000() {
    let user = User::new();
    user.write("a.jsonl", run_of("a", "m", &passing(13_990, 14_000)));
    user.write("b.jsonl", run_of("b", "n", &passing(0, 14_000)));
    user.ok(&["report", "a.jsonl", "--html", "report.html"]);
    assert!(rendered(&user, "report.html").contains("Showing 100 of 14000"));
    assert!(user.read("report.html").contains("href=\"#group=&amp;tag=unlabelled\">10<"));
    assert!(rendered(&user, "report.html#group=&tag=unlabelled").contains("Showing 10 of 10"));
    user.ok(&["diagnose", "a.jsonl", "b.jsonl", "--html", "diagnosis.html"]);
    let diagnosis = rendered(&user, "diagnosis.html");
    assert!(diagnosis.contains("Showing 100 of 13990") && diagnosis.contains("answer <mark>0</mark>"));

    user.append(&(run_of("one", "m", &[0.0]) + &run_of("two", "m", &[0.0, 0.0])));
    user.ok(&["freeze", "one", "two", "--name", "both"]);
    user.ok(&["report", "both", "--html", "both.html"]);
    assert!(user.read("both.html").contains("href=\"#group=two&amp;tag=unlabelled\">2<"));
    assert!(rendered(&user, "both.html#group=two&tag=unlabelled").contains("Showing 2 of 2"));
}
