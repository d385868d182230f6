//! The manual's commands, and what `evl` prints about itself.

use crate::support::*;
use std::path::Path;

/// The blocks tagged `sh` in one page run in order, in a folder with the repository's examples.
#[test]
fn the_manuals_commands_run() {
    let pages = files_under(repository("docs")).into_iter().chain([repository("README.md").into()]);
    let folder = Path::new(env!("CARGO_BIN_EXE_evl")).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut scripts = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|end| end == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(link.contains("://") || page.parent().unwrap().join(link).exists(), "{page:?} links to {link}");
        }
        let script: String = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        if !script.is_empty() {
            let user = User::new().with("PATH", &path);
            for name in ["fixtures", "policies", "ledger"] {
                copy_tree(repository(name), user.path(name));
            }
            user.tool("bash", &["-exc", &script]);
            scripts += 1;
        }
    }
    assert!(scripts >= 3);
}

#[test]
fn completions_and_man_pages_come_from_the_definitions() {
    let user = User::new();
    user.ok(&["completions", "bash"]).says("--varying");
    user.ok(&["man", "pages"]);
    assert!(user.read("pages/evl-diagnose.1").contains("varying"));
    let help = user.ok(&["--help"]).says("Reviewers").stdout;
    assert_eq!(help.lines().find(|line| line.chars().count() > 80), None);
    user.ok(&["help", "gate"]).says("--margin");
}

/// Checks the file `value` against the file `schema`. Its argument is the schema's name.
const VALIDATE: &str = "
import json, sys, tomllib, jsonschema
text = open('value').read()
if sys.argv[1] in ('policy', 'rules'):
    values = [tomllib.loads(text)]
elif sys.argv[1] == 'event':
    values = map(json.loads, text.splitlines())
else:
    values = [json.loads(text)]
for value in values:
    jsonschema.validate(value, json.load(open('schema')))
";

#[test]
#[ignore = "needs Python with jsonschema"]
fn results_and_inputs_fit_their_schemas() {
    let user = User::new();
    let fits = |name: &str, value: String| {
        user.write("schema", user.ok(&["schema", name]).stdout);
        user.write("value", value);
        user.tool("python3", &["-c", VALIDATE, name]);
    };
    let monday = fixture("monday");
    let thursday = fixture("thursday");
    let gate = ["gate", "monday", "--tasks", "lab_arith", "--min", "0.9"];
    let commands: [&[&str]; 11] = [
        &["import", &monday, &thursday],
        &["diagnose", "monday", "thursday"],
        &["check", "monday"],
        &gate,
        &["verify"],
        &["show", "monday"],
        &["runs"],
        &["log"],
        &["freeze", "monday", "--name", "v1"],
        &["report", "v1"],
        &["audit", "--since", "2020-01-01", "-o", "pack.html"],
    ];
    for command in commands {
        fits(command[0], user.run(&[command, &["--json"]].concat()).stdout);
    }
    fits("show-case", user.ok(&["show", "monday", "--case", "a04", "--json"]).stdout);
    fits("runs", user.colleague("stranger").ok(&["runs", "--json"]).says("ledger_doubts").stdout);
    fits("event", user.ok(&["export", "monday"]).stdout);
    fits("policy", std::fs::read_to_string(repository("policies/personal.toml")).unwrap());
    fits("rules", std::fs::read_to_string(repository("policies/gate-example.toml")).unwrap());
}
