//! The commands that compare, judge and repeat runs.

use super::transcript::Transcript;
use crate::support::*;
use crate::wire::mock::Mock;

const EVAL: &str = r#"
name = "sums"
cases = "cases.csv"
graders = [{ kind = "numeric" }]
decoding = { temperature = 0, max_tokens = 20 }
"#;

/// Asks the first case at the loopback URL `$1`, of the model `$2`.
const HARNESS: &str = r#"
address=${1#http://}
address=${address%/v1}
body='{"model":"'$2'","temperature":0,"max_tokens":20,"messages":[{"role":"user","content":"2 + 2?"}]}'
exec 3<> "/dev/tcp/${address/://}"
printf 'POST /v1/chat/completions HTTP/1.1\r\nhost: %s\r\nconnection: close\r\n' "$address" >&3
printf 'content-length: %s\r\n\r\n%s' ${#body} "$body" >&3
cat <&3 > answer.txt
"#;

/// Has `eval.toml`, with three cases, and `harness.sh`.
fn evaluator() -> Transcript {
    let evl = Transcript::writing();
    evl.write("eval.toml", EVAL);
    evl.write("cases.csv", "id,input,target\nc1,2 + 2?,4\nc2,1 + 3?,4\nc3,2 + 3?,5\n");
    evl.write("harness.sh", HARNESS);
    evl
}

fn model_saying(answer: &'static str) -> Mock {
    Mock::model(move |_, reply| reply.say(answer))
}

#[test]
fn diagnose() {
    let mut evl = Transcript::reading();
    evl.both("diagnose live replayed");
    evl.both("diagnose internal public");
    evl.text("diagnose fixtures/monday fixtures/thursday");
    evl.text("diagnose fixtures/monday fixtures/thursday --claim model --exit-code");
    for changed in ["repeat", "grader-regex", "quant-swap", "limit", "dataset-reordered", "prompt-and-max-tokens"] {
        evl.text(&format!("diagnose fixtures/lm-eval/base fixtures/lm-eval/{changed}"));
    }
    evl.text("diagnose fixtures/promptfoo/base fixtures/promptfoo/quant-swap-stale-cache");
    evl.text("diagnose fixtures/monday fixtures/inspect/server-stopped");
    evl.text("diagnose internal open");
    evl.text("diagnose internal personal");
    evl.both("diagnose internal nowhere");
    evl.assert_is("diagnose");
}

#[test]
fn check() {
    let mut evl = Transcript::reading();
    evl.both("check internal");
    evl.both("check rough");
    for run in ["open", "minimal", "erased-scores", "personal", "recorded"] {
        evl.text(&format!("check {run}"));
    }
    for log in ["monday", "lm-eval/base", "olmo-eval/base", "inspect/server-stopped", "forgelm/dropped-task"] {
        evl.text(&format!("check fixtures/{log}"));
    }
    evl.both("check nowhere");
    evl.assert_is("check");
}

#[test]
fn gate() {
    let mut evl = Transcript::writing();
    evl.write("gate.toml", "min = 0.5\n[tasks.t]\nmetric = \"acc\"\n");
    evl.both("gate --register --rules gate.toml");
    evl.append("good", &passing(3, 4));
    evl.append("bad", &passing(1, 4));
    evl.both("gate good --rules gate.toml");
    evl.both("gate bad --tasks t --min 0.5 --junit gate.xml --markdown gate.md");
    evl.file("gate.xml");
    evl.file("gate.md");
    evl.both("gate bad --tasks t --baseline good --margin 0.02");
    evl.text("gate fixtures/monday --tasks lab_arith,lab_capitals --min 0.5");
    evl.text("gate fixtures/lm-eval/repeat --tasks lab_suite --baseline fixtures/lm-eval/base --margin 0.2");
    evl.text("gate fixtures/thursday --tasks lab_arith --baseline fixtures/monday --margin 0.2");
    evl.text("gate fixtures/inspect/server-stopped --tasks lab_arith --min 0.1");
    evl.text("gate fixtures/monday --tasks lab_arith,absent --min 0.1");
    evl.both("gate good --tasks t");
    evl.assert_is("gate");
}

#[test]
fn record() {
    let mut evl = evaluator();
    let model = model_saying("4");
    let record = format!("record --upstream {}", model.url);
    evl.both(&format!("{record} --name nightly -- bash harness.sh {{url}} smol"));
    evl.both(&format!("{record} --name failing -- sh -c 'exit 7'"));
    evl.both(&format!("{record} --name typo -- no-such-harness"));
    evl.both("record --upstream nonsense -- true");
    evl.assert_is("record");
}

#[test]
fn playback() {
    let mut evl = evaluator();
    let model = model_saying("4");
    evl.prepare(&format!("run eval.toml --to {} --model smol", model.url));
    evl.both("playback sums -- bash harness.sh {url} smol");
    evl.both("playback sums -- bash harness.sh {url} other");
    evl.both("playback nowhere -- true");
    evl.assert_is("playback");
}

#[test]
fn replay() {
    let mut evl = evaluator();
    let same = model_saying("4");
    let changed = model_saying("5");
    let refusing = Mock::model(|_, reply| reply.send(401, "", r#"{"error":{"message":"no key"}}"#));
    evl.prepare(&format!("run eval.toml --to {} --model smol", same.url));
    evl.both(&format!("replay sums --to {} --trials 2 --dry-run", same.url));
    evl.both(&format!("replay sums --to {} --name same", same.url));
    evl.text(&format!("replay sums --to {} --name changed", changed.url));
    evl.text(&format!("replay sums --to {} --name refused", refusing.url));
    evl.both(&format!("replay fixtures/forgelm/clean --to {}", same.url));
    evl.assert_is("replay");
}

#[test]
fn regrade() {
    let mut evl = Transcript::writing();
    evl.append("r", &passing(1, 2));
    evl.both("regrade r --grader contains --name contains");
    evl.both("regrade r --name unmapped");
    evl.text("regrade fixtures/monday --name mapped");
    evl.text("regrade r --name script -- sh -c 'cat > trial.json; echo 1'");
    evl.text("regrade r --grader regex --pattern '('");
    evl.assert_is("regrade");
}

#[test]
fn isolate() {
    let mut evl = evaluator();
    evl.both("isolate fixtures/lm-eval/max-tokens fixtures/lm-eval/grader-regex");
    evl.both("isolate fixtures/lm-eval/base fixtures/lm-eval/prompt-and-max-tokens");
    let model = Mock::model(|request, reply| reply.say(if request.json()["max_tokens"] == 20 { "4" } else { "" }));
    evl.write("short.toml", &format!("{}messages.system = \"Be brief.\"\n", EVAL.replace("20", "1")));
    evl.prepare(&format!("run eval.toml --to {} --model smol --name a", model.url));
    evl.prepare(&format!("run short.toml --to {} --model smol --name b", model.url));
    evl.both(&format!("isolate a b --to {} --dry-run", model.url));
    evl.text(&format!("isolate a b --to {}", model.url));
    evl.assert_is("isolate");
}

#[test]
fn run() {
    let mut evl = evaluator();
    let model = model_saying("4");
    evl.both(&format!("run eval.toml --to {} --model smol --dry-run", model.url));
    evl.both(&format!("run eval.toml --to {} --model smol", model.url));
    evl.text("run eval.toml --double --name double");
    evl.write("cases.csv", "id,input,target,double\nc1,2 + 2?,4,success\nc2,1 + 3?,4,timeout\n");
    evl.text("run eval.toml --double --name timeout");
    evl.write("cases.csv", "id,input,target\n");
    evl.both("run eval.toml --double");
    evl.assert_is("run");
}
