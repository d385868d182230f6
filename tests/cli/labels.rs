use crate::support::*;
use serde_json::json;

#[test]
fn labels_change_no_score_and_no_earlier_record() {
    let owner = User::new();
    let reviewer = "audit";
    owner.ok(&["import", &fixture("thursday")]);
    owner.ok(&["key", "admit", &owner.colleague(reviewer).key(), "--role", "reviewer", "--name", reviewer]);
    let segment = owner.stored().remove(2);
    let before = owner.json(&["check", "thursday"]);
    owner.ok(&["label", "thursday", "--case", "a04", "Substantive model failure"]);
    owner
        .colleague(reviewer)
        .ok(&["label", "thursday", "--case", "a04", "truncation", "--note", "cut at 7"])
        .says("said model-failure");
    owner.append(r#"{"kind":"label","run":"thursday","task":"lab_arith","case":"no such case","label":"format"}"#);
    let after = owner.json(&["check", "thursday"]);
    assert_eq!((&after["scores"], &after["identity"]), (&before["scores"], &before["identity"]));
    assert_eq!(
        (&after["labels"]["counts"], &after["labels"]["disputed"]),
        (&json!({"truncation": 1}), &json!(["lab_arith/a04"]))
    );
    assert_eq!(owner.json(&["show", "thursday", "--case", "a04"])["labels"].as_array().unwrap().len(), 2);
    assert!(owner.stored()[2].starts_with(&segment));
}

#[test]
fn a_sheet_comes_back_as_a_spreadsheet_saves_it() {
    let user = User::new();
    user.append(
        &run_of("r", "m", &[0.0, 0.0, 1.0])
            .replace("\"c0\"", "\"007\"")
            .replace("\"c1\"", "\"7\"")
            .replace("answer 0", "=cmd|' /C calc'!A0"),
    );
    let sheet = user.ok(&["export", "r", "--csv"]).stdout;
    assert!(sheet.contains(",'=cmd") && !sheet.contains(",=cmd"));
    let filled = sheet
        .replacen(",,,k", ",Format ,\"two\nlines\",k", 1)
        .replace("t,007,", "t,7,")
        .replace("label,note", "Label,Note");
    let saved = format!("Audit;;\n\n{}\n;;;\n", filled.replace(',', ";")).replace('\n', "\r\n");
    user.write(
        "sheet.csv",
        [0xff, 0xfe].into_iter().chain(saved.encode_utf16().flat_map(u16::to_le_bytes)).collect::<Vec<_>>(),
    );
    user.ok(&["label", "r", "--from", "sheet.csv"]).says("Added 1 label");
    assert_eq!(user.json(&["show", "r", "--case", "007"])["labels"][0]["label"], "format");
    user.ok(&["label", "r", "--from", "sheet.csv"]).says("Added 0 labels; 1 unchanged");
}

#[test]
fn one_bad_row_refuses_the_whole_sheet() {
    let user = User::new();
    user.ok(&["import", &fixture("lm-eval/base")]);
    let before = user.stored();
    for (sheet, cause) in [
        ("case,label\na03,format\na05,wrong\n", "line 3: `wrong` is not a label"),
        ("case,label\n2,format\n", "name the task"),
        ("case,label\na03,format\na03,uncertain\n", "another label"),
        ("{\"case\":\"a03\",\"label\":\"format\"}\n{\"case\":\"zz\",\"label\":\"format\"}\n", "no case `zz`"),
        ("id,verdict\na03,format\n", "no header"),
    ] {
        user.write("sheet", sheet);
        user.run(&["label", "base", "--from", "sheet"]).exits(2).says(cause);
    }
    assert_eq!(user.stored(), before);
}

#[test]
fn usable_is_refused_until_each_failure_is_written_down() {
    let user = User::new();
    user.ok(&["import", &fixture("inspect/server-stopped")]);
    let freeze = |more: &[&str]| user.run(&[&["freeze", "server-stopped", "--name", "v1"], more].concat());
    freeze(&["--caveat", "a small suite"]).exits(1).says("--caveat \"call-failed:");
    freeze(&["--caveat", "execution: the server stopped"]).exits(1).says("contract failure");
    freeze(&["--caveat", "execution: the server stopped", "--caveat", "contract: half is unscored"]).exits(0);
    freeze(&["--disposition", "repair"]).exits(2).says("a name never moves");
}

#[test]
fn a_broken_contract_is_said_first_and_names_its_fields() {
    let user = User::new();
    user.ok(&["freeze", &fixture("monday"), "--name", "v1"]);
    let output =
        user.ok(&["diagnose", "v1", &fixture("thursday")]).says("no longer holds: decoding.max_tokens changed");
    assert!(output.stdout.starts_with("NOT COMPARABLE"));
    assert_eq!(user.json(&["diagnose", "v1", &fixture("thursday"), "--varying", "decoding"])["comparable"], true);
    user.ok(&["freeze", &fixture("thursday"), "--name", "v2", "--supersedes", "v1"]);
    user.ok(&["diagnose", "v1", "monday"]).says("superseded by v2");
}
