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
            ["fixtures", "policies", "ledger"]
                .into_iter()
                .for_each(|name| copy_tree(repository(name), user.path(name)));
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

#[test]
#[ignore = "needs Python with jsonschema"]
fn results_and_inputs_fit_their_schemas() {
    let (user, script) = (
        User::new(),
        "import json, sys, tomllib, jsonschema\n\
        text = open('value').read()\n\
        values = [tomllib.loads(text)] if sys.argv[1] in ('policy', 'rules') else map(json.loads, text.splitlines()) if sys.argv[1] == 'event' else [json.loads(text)]\n\
        [jsonschema.validate(value, json.load(open('schema'))) for value in values]",
    );
    let fits = |name: &str, value: String| {
        user.write("schema", user.ok(&["schema", name]).stdout);
        user.write("value", value);
        user.tool("python3", &["-c", script, name]);
    };
    let (monday, thursday) = (fixture("monday"), fixture("thursday"));
    let gate = ["gate", "monday", "--tasks", "lab_arith", "--min", "0.9"];
    let commands: [&[&str]; 10] = [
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
    ];
    commands.into_iter().for_each(|command| fits(command[0], user.run(&[command, &["--json"]].concat()).stdout));
    fits("event", user.ok(&["export", "monday"]).stdout);
    fits("policy", std::fs::read_to_string(repository("policies/personal.toml")).unwrap());
    fits("rules", std::fs::read_to_string(repository("policies/gate-example.toml")).unwrap());
}
