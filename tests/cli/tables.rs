//! Tables of cases as people save them, and input past the limits.

use crate::support::*;
use serde_json::Value;

const CLEAN: &str = "id,question,expected,output,score\na,1+1,2,2,1\nb,2+2,4,5,0.5\nc,3+3,6,,0\n";

fn check(bytes: impl AsRef<[u8]>, options: &[&str]) -> Output {
    let user = User::new();
    user.write("cases.csv", bytes);
    user.run(&[&["check", "cases.csv", "--json"], options].concat())
}

fn essence(output: Output) -> [Value; 2] {
    let check = output.json();
    assert_near(&check["scores"][0]["score"], 0.5);
    [check["identity"].clone(), check["scores"][0]["cases"].clone()]
}

#[test]
fn a_table_as_people_save_it_gives_the_clean_result() {
    let utf16: Vec<_> =
        format!("\u{feff}{}", CLEAN.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace("id,question", " ID ,Question").replace("0.5", "50%"),
        format!("Results for May\n,,,,\n{}", CLEAN.replace("\nb", "\n\nb")),
        CLEAN.replace(',', ", "),
        format!("{CLEAN}Total,,,,1.5\n"),
    ];
    for bytes in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(essence(check(&bytes, &[])), essence(check(CLEAN, &[])), "{}", String::from_utf8_lossy(&bytes));
    }
    let renamed = CLEAN.replace("id,", "Nr,").replace("score", "Note");
    assert_eq!(
        essence(check(renamed, &["--column", "case=Nr", "--column", "score=Note"]))[1],
        essence(check(CLEAN, &[]))[1]
    );
}

#[test]
fn a_case_that_merely_holds_a_word_for_totals_still_counts() {
    let table = "task,id,difficulty,score\nsum,a,easy,1\nsum,b,average,0\n,Total,,1\n";
    assert_eq!(essence(check(table, &[]))[1]["scored"], 2);
}

#[test]
fn a_doubtful_table_is_refused_with_its_cause() {
    check("id,answer,score\na,2,1\n", &[]).exits(2).says("could be the model's output or the target");
    check("id,sample_id,score\na,b,1\n", &[]).exits(2).says("could hold the case");
    check("id,score\na,1\na,0\n", &[]).exits(2).says("also on line 2");
    check("id,score\na,\"1,234\"\n", &[]).exits(2).says("not clearly one number");
    check("task,id,score\nsums,a,1\n,b,0\n", &[]).exits(2).says("line 3: `task` is empty");
    check("model,id,score\nm,a,1\n,b,0\n", &[]).exits(2).says("line 3: `model` is empty");
    check("task,id,score\nsums,a,1\nSums.,b,0\n", &[]).exits(2).says("was spelled");
    check(CLEAN, &["--column", "target=gold"]).exits(2).says("no column is called `gold`");
}

/// A hundred rows, in which `cell` gives the output of some.
fn hundred_rows(header: &str, cell: impl Fn(u32) -> Option<&'static str>) -> String {
    let mut table = format!("{header}\n");
    for id in 1..=100 {
        let output = cell(id).map_or(format!("answer {id}"), str::to_owned);
        let row = header.replace("id", &id.to_string()).replace("model", "m").replace("score", "1");
        table += &format!("{}\n", row.replace("output", &output));
    }
    table
}

#[test]
fn a_column_counts_wherever_it_first_appears() {
    let user = User::new();
    let long = "word ".repeat(20_000);
    let mut lines = String::new();
    for id in 0..40 {
        let late = match id {
            ..30 => "",
            30..36 => r#","score":1"#,
            _ => r#","error":"timeout""#,
        };
        lines += &format!("{{\"id\":{id},\"question\":\"{long}\"{late}}}\n");
    }
    user.write("folder/late.jsonl", &lines);
    for path in ["folder", "folder/late.jsonl"] {
        let cases = &user.run(&["check", path, "--json"]).json()["cases"];
        assert_eq!([&cases["scored"], &cases["errored"]], [6, 4], "{path}");
    }
    check("id,score\na,1\nid,score,error\nb,0,timeout\n", &[]).exits(2).says("line 3: the row is a second header");
    check("id,input,output\na,q,x\nid,output,input\nb,y,q\n", &[]).exits(2).says("second header");
}

#[test]
fn a_label_column_counts_wherever_it_first_appears() {
    let user = User::new();
    user.write("cases.csv", CLEAN);
    user.run(&["import", "cases.csv"]).exits(0);
    let unlabelled = format!("{{\"case\":\"a\",\"output\":\"{}\"}}\n", "word ".repeat(300_000));
    user.write("labels.jsonl", unlabelled + r#"{"case":"c","label":"truncation"}"#);
    user.run(&["label", "cases", "--from", "labels.jsonl"]).exits(0);
    user.run(&["export", "cases"]).says(r#""label":"truncation""#);
}

#[test]
fn an_unclosed_quote_is_refused_with_its_line() {
    let headers =
        ["id,model,score,output", "id,output,score", "id,output", "id\toutput\tscore", "model;id;output;score"];
    for header in headers {
        for (stray_row, stray) in
            [(0, ""), (50, r#"a 5" disk"#), (50, r#""quoted""#), (50, r#"5""#), (11, r#"or not""#)]
        {
            let table = hundred_rows(header, |id| match id {
                10 => Some(r#""To be"#),
                _ => (id == stray_row).then_some(stray),
            });
            check(&table, &[]).exits(2).says("line 11: a quote");
            check(table.replace('\n', "\r\n"), &[]).exits(2).says("line 11: a quote");
        }
    }
    check("id,score,output\n\na,1,\"x\ny\"\nb,1,\"cut off", &[]).exits(2).says("line 5: a quote");
    check("id,\"output,score\na,x,1\n", &[]).exits(2).says("line 1: a quote");
    check("\"May\nid,output,score\na,x,1\n", &[]).exits(2).says("line 1: a quote");
    check("id,input,output,score\na,\"q,5\" disk,1\n", &[]).exits(2).says("line 2: a quote");
}

#[test]
fn honest_quotes_lose_no_row() {
    for cell in [
        r#"a 5" disk"#,
        r#""Hello" she said"#,
        "\"one\ntwo \"\"three\"\"\n\"",
        "\"First, this.\nThen, that, and more.\nLast, but, not, least\"",
        "\"Count on:\n11, 12, 13\"",
        "\"The matrix:\n1,2,3\n4,5,6\"",
        "\"As CSV:\nname,age,city,job\nAnn,31,Oslo,cook\nBob,45,Rome,vet\"",
    ] {
        for header in ["id,model,score,output", "id,output,score", "id,score,output", "id\toutput\tscore"] {
            let table = hundred_rows(header, |id| (id == 10).then_some(cell));
            assert_eq!(check(table, &[]).json()["cases"]["scored"], 100, "{cell} under {header}");
        }
    }
}

#[test]
fn each_model_in_a_table_is_a_run_and_trials_may_count_from_zero() {
    let user = User::new();
    user.write(
        "all.csv",
        "model,id,epoch,prompt,output,correct\nm1,a,0,q,x,TRUE\nm1,a,1,q,y,FALSE\nm2,a,0,q,x,TRUE\nm2,a,1,q,x,TRUE\n",
    );
    let diagnosis = user.json(&["diagnose", "all.csv#m1", "all.csv#m2"]);
    assert_eq!(changed_layers(&diagnosis), ["model"]);
    assert_near(&diagnosis["scores"][0]["difference"], 0.5);
}

#[test]
fn input_past_a_limit_is_refused() {
    let user = User::new();
    let nested = |depth| {
        format!(
            r#"{{"kind":"response","run":"r","task":"t","case":"a","document":{}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    user.pipe(&["append"], &nested(100)).exits(0);
    user.pipe(&["append"], &nested(100_000)).exits(2).says("recursion limit");
    user.write("long.jsonl", r#"{"kind":"response","run":"r","output":""#);
    std::fs::File::options().append(true).open(user.path("long.jsonl")).unwrap().set_len(257 << 20).unwrap();
    user.run(&["import", "long.jsonl"]).exits(2).says("limit of 256 MiB");
}

#[test]
fn no_damaged_log_of_any_format_panics() {
    use rand::prelude::*;
    let user = User::new();
    let mut random = StdRng::seed_from_u64(2027);
    let replacements = ["null", "-1", "1e999", "[]", "{}", "\"\"", "18446744073709551615", "4294967295"];
    let value = regex::Regex::new(r#": ?("[^"\\]*"|[0-9.]+|true|false)"#).unwrap();
    for source in ["promptfoo/base", "olmo-eval/base", "forgelm/group-rows", "lm-eval/base", "inspect/json"] {
        for round in 0..40 {
            let folder = user.path(&format!("{source}/{round}"));
            copy_tree(fixture(source), &folder);
            let path = files_under(&folder).choose(&mut random).unwrap().clone();
            let mut text = std::fs::read_to_string(&path).unwrap();
            for _ in 0..3 {
                let Some(place) =
                    value.captures_iter(&text).choose(&mut random).map(|found| found.get(1).unwrap().range())
                else {
                    break;
                };
                text.replace_range(place, replacements.choose(&mut random).unwrap());
            }
            std::fs::write(path, text).unwrap();
            if let Ok(run) = evidence_ledger::read_run(&folder) {
                let itself = evidence_ledger::diagnose(&run, &run, &Default::default());
                assert_eq!(itself.changed_layers(), [], "{source} {round}");
            }
        }
    }
}
