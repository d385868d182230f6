//! A marker in every field of every event and of each harness's log, followed through every command that stores
//! something. It must not show where its policy hides it, nor outlive its erasure, and neither may any digest of it.

use crate::decoded::{self, Decoded};
use crate::support::*;
use rand::prelude::*;
use regex::bytes::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;

/// Every marker starts so. A letter follows: `t` for text, `i` for an id or a run's name, `n` for a listed name.
const STEM: &str = "zqjx";
const DIGESTS: u64 = 17;

/// What must not be found: some markers, and every digest that could confirm a guess at the text.
struct Secrets {
    markers: Regex,
    digests: BTreeSet<Vec<u8>>,
}

impl Secrets {
    fn new(markers: &str) -> Self {
        Self { markers: Regex::new(&format!("(?i){STEM}{markers}")).unwrap(), digests: BTreeSet::new() }
    }

    /// Twelve digits are the shortest form in which a digest is written, and eight bytes the shortest in an entry.
    fn add_digest(&mut self, digest: &[u8]) {
        self.digests.extend([hex::encode(&digest[..6]).into(), digest[..8].into()]);
    }

    /// The plain digests of each string in `value` that has one of the markers.
    fn add_strings(&mut self, value: &Value) {
        match value {
            Value::String(text) if self.markers.is_match(text.as_bytes()) => {
                self.add_digest(&Sha256::digest(text));
                self.add_digest(&evidence_ledger::Digest::of_value(value).0);
            }
            Value::Array(items) => {
                for item in items {
                    self.add_strings(item);
                }
            }
            Value::Object(members) => {
                for member in members.values() {
                    self.add_strings(member);
                }
            }
            _ => {}
        }
    }

    /// Every digest that evl makes of the run in `path`: of its files, its settings, its cases and its identity.
    fn add_run(&mut self, user: &User, path: &str) {
        let open = user.colleague("aside").with("EVL_LEDGER", "aside");
        open.ok(&["import", path]);
        let mut listed = Vec::new();
        for record in decoded::ledger(&user.path("aside")).iter().filter(|record| record.kind == DIGESTS) {
            let digests: Value = serde_json::from_slice(&record.content).unwrap();
            let members =
                |value: &Value| Vec::from_iter(value.as_object().into_iter().flat_map(|own| own.values().cloned()));
            listed.push(digests["input"].clone());
            // A run with no cases may have an identity of names and numbers alone, which anyone can work out.
            if digests["tasks"].is_object() {
                listed.push(digests["identity"].clone());
            }
            listed.extend(digests["sources"].as_array().cloned().unwrap_or_default());
            listed.extend(members(&digests["settings"]));
            listed.extend(members(&digests["tasks"]).iter().flat_map(members));
        }
        let known = self.digests.len();
        for digest in listed.iter().filter_map(Value::as_str) {
            self.add_digest(&hex::decode(digest).unwrap());
        }
        assert!(self.digests.len() > known, "{path} gave no digest");
        std::fs::remove_dir_all(user.path("aside")).unwrap();
    }

    /// The first that is among `pieces`, with what surrounds it.
    fn found_in(&self, pieces: &[Decoded]) -> Option<String> {
        let digests = aho_corasick::AhoCorasick::new(&self.digests).unwrap();
        for Decoded { kind, content, .. } in pieces {
            let at = self.markers.find(content).map(|found| found.start());
            if let Some(at) = at.or_else(|| digests.find(content).map(|found| found.start())) {
                let around = &content[at.saturating_sub(80)..content.len().min(at + 80)];
                return Some(format!("kind {kind}: {}", String::from_utf8_lossy(around)));
            }
        }
        None
    }

    /// The ledger's records, and every byte of it and of the home.
    fn found_on_disk(&self, user: &User) -> Option<String> {
        let mut pieces = decoded::ledger(&user.path(".evl"));
        for file in [files_under(user.path(".evl")), files_under(user.path("home"))].concat() {
            let name = file.strip_prefix(user.path("")).unwrap().as_os_str().as_encoded_bytes();
            pieces.push(Decoded { kind: 0, content: [name, &std::fs::read(&file).unwrap()].concat(), has_base: false });
        }
        self.found_in(&pieces)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Erasure {
    /// By the markers' stem, which reaches every one.
    Matching,
    /// Each run whole, which leaves the listed names with the headline scores.
    Whole,
}

/// Imports `a` and `b`, and has every command store what it can about them. `text` picks the markers that are text.
fn follow(user: &User, policy: &str, erasure: Erasure, text: &str, planted: &Value) {
    let story = format!("{policy}, {erasure:?}");
    let mut hidden = Secrets::new(text);
    let mut all = Secrets::new("");
    let mut erasable = Secrets::new(&format!("(?:{text}|i)"));
    all.add_strings(planted);
    erasable.add_strings(planted);
    hidden.add_strings(planted);
    let mut of_runs = Secrets::new("");
    for path in ["a", "b"] {
        of_runs.add_run(user, path);
    }
    for secrets in [&mut hidden, &mut all, &mut erasable] {
        secrets.digests.extend(of_runs.digests.iter().cloned());
    }

    user.ok(&["key", "generate", "--age"]);
    let [a, b, regraded, baseline] = ["a", "b", "regraded", "baseline"].map(|name| format!("{STEM}i-{name}"));
    let words = format!("{STEM}i words");
    user.ok(&["import", "a", "--name", &a, "--policy", policy]);
    user.ok(&["import", "b", "--name", &b, "--policy", policy]);
    user.ok(&["diagnose", &a, &b, "--record"]);
    let events = user.json(&["export", &a]);
    let first = events.as_array().unwrap().iter().find(|event| event["case"].is_string());
    if let Some(first) = first {
        let case = ["--task", first["task"].as_str().unwrap(), "--case", first["case"].as_str().unwrap()];
        user.ok(&[&["label", &a, "uncertain", "--note", &format!("{STEM}t0 note")], &case[..]].concat());
    }
    user.ok(&["freeze", &a, "--name", &baseline, "--disposition", "repair", "--caveat", &words, "--question", &words]);
    let score = &user.json(&["check", &b])["scores"][0];
    if let (Some(task), Some(metric)) = (score["task"].as_str(), score["metric"].as_str()) {
        let gated =
            user.json(&["gate", &b, "--tasks", task, "--metric", metric, "--baseline", &baseline, "--margin", "0.5"]);
        assert!(gated["record"].is_u64(), "{story}: {gated}");
    }
    // A run with no output to grade is refused as one about which nothing can be established.
    let regrade = user.run(&["regrade", &a, "--grader", "contains", "--name", &regraded]);
    assert!(regrade.code == 0 || regrade.says("cannot be read").code == 3);
    user.ok(&["bundle", &baseline, "-o", "scores.zip", "--scores-only", "--release"]);
    assert_eq!(hidden.found_in(&decoded::bundle(&user.path("scores.zip"))), None, "{story}: in the bundle");

    match policy {
        "personal" => assert_eq!(all.found_on_disk(user), None, "{story}: in the clear"),
        "confidential" | "minimal" => assert_eq!(hidden.found_on_disk(user), None, "{story}: in the clear"),
        _ => assert!(hidden.found_on_disk(user).is_some(), "{story}: the search cannot see what is stored"),
    }
    if erasure == Erasure::Matching {
        user.ok(&["erase", "--matching", STEM, "--reason", &words, "--yes"]);
        assert_eq!(all.found_on_disk(user), None, "{story}: after the erasure");
        assert_eq!(user.json(&["find", STEM])["matches"], json!([]), "{story}");
    } else {
        for run in [&a, &b] {
            user.ok(&["erase", run, "--names", "--reason", "asked", "--yes"]);
        }
        assert_eq!(erasable.found_on_disk(user), None, "{story}: after the erasure");
        // The key shows what an encrypted ledger still holds.
        assert_eq!(user.json(&["find", &format!("{STEM}i")])["matches"], json!([]), "{story}");
    }
    user.ok(&["verify"]);
    user.ok(&["runs"]);
}

/// Makes markers, each different from the last.
struct Planter {
    rng: StdRng,
    /// What the prompts of all cases start with.
    shared: String,
}

impl Planter {
    fn text(&mut self) -> String {
        let stem = if self.rng.random() { STEM.to_uppercase() } else { STEM.into() };
        format!("{stem}t{}{}", self.rng.random::<u32>(), ["", " and more", " \"é\"\n"].choose(&mut self.rng).unwrap())
    }

    fn settings(&mut self) -> Value {
        let mut settings = json!({});
        for layer in ["task", "messages", "template", "model", "decoding", "runtime", "evaluator", "circumstances"] {
            let path = format!("/srv/{STEM}t{}", self.rng.random::<u32>());
            settings[layer] =
                json!({"word": self.text(), "list": [self.text()], "map": {self.text(): 1}, "path": path});
        }
        settings
    }

    fn turn(&mut self, role: &str) -> Value {
        json!({
            "role": role, "content": self.text(), "tool_calls": [{"name": self.text()}], "reasoning": self.text(),
            "tool": self.text(), "error": self.text(), "finish": self.text(), "usage": {"input_tokens": 1},
        })
    }

    fn manifest(&mut self, task: &str, metric: &str, ids: &[String]) -> Value {
        let metrics = json!([{"name": metric, "aggregation": "mean", "reducer": "mean", "lower_is_better": false}]);
        let mut manifest = self.settings();
        manifest["task"]["planned"] = json!({task: ids});
        manifest["model"]["id"] = format!("{STEM}n-model").into();
        manifest["circumstances"]["endpoint"] = format!("http://{STEM}t1.example/v1").into();
        let mut own = self.settings();
        own["metrics"] = metrics.clone();
        let more = json!({
            "kind": "manifest", "format": format!("{STEM}n-format"), "started": "2026-03-01T09:30:00Z",
            "tasks": {task: own}, "metrics": metrics, "no_main_metric": false, "test_double": false,
            "suites": {format!("{STEM}n-suite"): {"members": [task], "aggregation": "average"}},
            "task_tags": {format!("{STEM}n-tag"): [task]}, "absent_is_default": ["decoding"],
            "sometimes_recorded": ["model.word"], "stand_ins": ["task.path"], "follows": {"model.word": ["*"]},
            "changeable": {"model.id": self.text()}, "unknown": self.text(),
        });
        manifest.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        manifest
    }

    fn case(&mut self, task: &str, metric: &str, id: &str, position: usize) -> [Value; 4] {
        let call = format!("{STEM}t{}", self.rng.random::<u32>());
        let question = self.text();
        let prompt = format!("{}\n{question}", self.shared);
        let status = if position == 0 { "error" } else { "ok" };
        let call_event = json!({
            "kind": "call", "id": call, "started": 1, "in_flight": 1, "method": self.text(), "path": self.text(),
            "request_headers": {"a": self.text()}, "request": prompt, "status": 200, "ending": "complete",
            "response_headers": {"a": self.text()}, "response": self.text(), "latency_ms": 1, "unknown": self.text(),
        });
        let response = json!({
            "kind": "response", "task": task, "case": id, "trial": 1, "native_id": self.text(), "position": position,
            "document": {self.text(): self.text()}, "input": self.text(), "choices": [self.text()],
            "target": self.text(),
            "messages": [self.turn("system"), self.turn("user")], "prompt": prompt, "continuations": [self.text()],
            "output": self.text(), "reasoning": self.text(), "likelihoods": [-1], "steps": [self.turn("tool")],
            "finish": self.text(), "status": status, "error_class": self.text(), "error": self.text(), "cached": false,
            "retries": 0, "usage": {"input_tokens": 1, "output_tokens": 1, "reasoning_tokens": 1}, "latency_ms": 1,
            "cost": 1, "group": self.text(), "segments": {self.text(): self.text()}, "calls": [call],
            "observed": {"decoding.word": self.text(), "decoding.same": format!("{STEM}t2")}, "unknown": self.text(),
        });
        let grade = json!({
            "kind": "grade", "task": task, "case": id, "trial": 1, "metric": metric, "score": position % 2, "weight": 1,
            "unparsed": false, "edited_from": null, "extracted": self.text(), "reason": self.text(),
            "unknown": self.text(),
            "judge": {
                "model": self.text(), "settings": {"word": self.text()}, "messages": [self.turn("user")],
                "reply": self.turn("assistant"),
            },
        });
        let label = json!({
            "kind": "label", "task": task, "case": id, "label": "format", "note": self.text(), "by": self.text(),
        });
        [call_event, response, grade, label]
    }

    fn run(&mut self, cases: usize) -> Vec<Value> {
        let task = format!("{STEM}n-task");
        let metric = format!("{STEM}n-metric");
        let ids: Vec<_> = (0..cases).map(|at| format!("{STEM}i-case-{at}")).collect();
        let mut events = vec![self.manifest(&task, &metric, &ids)];
        for (position, id) in ids.iter().enumerate() {
            events.extend(self.case(&task, &metric, id, position));
        }
        let defects =
            ["identity", "execution", "contract", "evidence", "note"].map(|class| json!({class: self.text()}));
        events.push(json!({
            "kind": "summary", "unfinished": self.text(), "defects": defects, "unknown": self.text(),
            "scores": [{"task": task, "metric": metric, "score": 0.5, "stderr": 0.1, "cases": cases}],
        }));
        events.push(json!({"kind": "close", "unknown": self.text()}));
        for event in &mut events {
            event["run"] = format!("{STEM}i-run").into();
        }
        events
    }
}

/// The name of every member of every object in `value`, or with `under`, of those that are the value of that key.
fn member_names(value: &Value, under: Option<&str>, names: &mut BTreeSet<String>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        match under {
            None => names.extend([key.clone()]),
            Some(wanted) if key == wanted => {
                names.extend(member.as_object().into_iter().flat_map(|own| own.keys().cloned()));
            }
            Some(_) => {}
        }
        member_names(member, under, names);
    }
    for item in value.as_array().into_iter().flatten() {
        member_names(item, under, names);
    }
}

#[test]
fn the_planted_events_have_every_field_of_the_schema() {
    let mut wanted = BTreeSet::new();
    member_names(&User::new().ok(&["schema", "event"]).json(), Some("properties"), &mut wanted);
    let mut planted = BTreeSet::new();
    member_names(&Planter { rng: StdRng::seed_from_u64(0), shared: String::new() }.run(1).into(), None, &mut planted);
    // Those that hold a number or bytes, in place of a word.
    planted.extend(["at-least", "pass-at", "base64"].map(String::from));
    assert!(wanted.len() > 60);
    assert_eq!(Vec::from_iter(wanted.difference(&planted)), Vec::<&String>::new());
}

#[test]
fn no_marker_in_any_field_of_an_event_leaks_or_outlives_its_erasure() {
    let mut seed = 0;
    for policy in ["internal", "confidential", "personal", "minimal"] {
        for erasure in [Erasure::Matching, Erasure::Whole] {
            seed += 1;
            let mut planter = Planter { rng: StdRng::seed_from_u64(seed), shared: String::new() };
            let lines_shared = planter.rng.random_range(60..200);
            planter.shared = (0..lines_shared).map(|_| planter.text()).collect();
            let user = User::new();
            let mut planted = Vec::new();
            for folder in ["a", "b"] {
                let cases = planter.rng.random_range(3..7);
                let events = planter.run(cases);
                user.write(&format!("{folder}/events.jsonl"), lines(events.clone()));
                planted.extend(events);
            }
            follow(&user, policy, erasure, "t", &planted.into());
        }
    }
}

/// A log's files that hold JSON, each as its values.
struct Log(Vec<(std::path::PathBuf, Vec<Value>)>);

impl Log {
    fn read(folder: &std::path::Path) -> Self {
        let mut files = Vec::new();
        for path in files_under(folder) {
            let bytes = std::fs::read(&path).unwrap();
            if let Ok(values) = serde_json::Deserializer::from_slice(&bytes).into_iter().collect() {
                files.push((path, values));
            }
        }
        Self(files)
    }

    /// Adds a marker to each string of the field that is `wanted`. Returns all fields, each as its path of keys.
    fn plant(&mut self, wanted: &str, marker: &str) -> BTreeSet<String> {
        fn visit(value: &mut Value, path: &str, wanted: &str, marker: &str, fields: &mut BTreeSet<String>) {
            match value {
                Value::String(text) => {
                    fields.insert(path.into());
                    if path == wanted {
                        text.push_str(marker);
                    }
                }
                Value::Array(items) => {
                    for item in items {
                        visit(item, path, wanted, marker, fields);
                    }
                }
                Value::Object(members) => {
                    for (key, member) in members {
                        visit(member, &format!("{path}/{key}"), wanted, marker, fields);
                    }
                }
                _ => {}
            }
        }
        let mut fields = BTreeSet::new();
        for value in self.0.iter_mut().flat_map(|(_, values)| values) {
            visit(value, "", wanted, marker, &mut fields);
        }
        fields
    }

    fn write(&self) {
        for (path, values) in &self.0 {
            std::fs::write(path, values.iter().map(short_members_first).collect::<String>()).unwrap();
        }
    }
}

/// One line of JSON. A format is known by the start of its file, where harnesses write their short members.
fn short_members_first(value: &Value) -> String {
    let Some(members) = value.as_object() else { return format!("{value}\n") };
    let mut written: Vec<_> = members.iter().map(|(key, member)| format!("{}:{member}", json!(key))).collect();
    written.sort_by_key(String::len);
    format!("{{{}}}\n", written.join(","))
}

/// The markers that an importer puts where a run has its names, and those that it puts in the ids of cases.
fn markers_among_names(events: &Value) -> (String, String) {
    const LISTED: [&str; 3] = ["task", "model", "runtime"];
    let mut names = String::new();
    let mut ids = String::new();
    for event in events.as_array().unwrap() {
        ids += &event["case"].to_string();
        let mut sections = vec![event];
        sections.extend(event["tasks"].as_object().into_iter().flat_map(|tasks| tasks.values()));
        if event["kind"] != "manifest" {
            names += &format!("{} {} {}", event["task"], event["metric"], event["scores"]);
            for (path, value) in event["observed"].as_object().into_iter().flatten() {
                if LISTED.iter().any(|layer| path.starts_with(layer)) || path == "evaluator.judge" {
                    names += &value.to_string();
                }
            }
            continue;
        }
        let mut keys = BTreeSet::new();
        for section in sections {
            names += &format!(
                "{} {} {} {}",
                section["metrics"], section["suites"], section["task_tags"], section["follows"]
            );
            for (layer, fields) in section.as_object().unwrap() {
                for (field, value) in fields.as_object().into_iter().flatten() {
                    keys.insert(field.clone());
                    if value.is_string() && is_listed(layer, field) {
                        names += &value.to_string();
                    }
                }
            }
        }
        names += &format!("{keys:?}");
    }
    (names, ids)
}

/// Whether docs/format.md lists a setting among the names.
fn is_listed(layer: &str, field: &str) -> bool {
    let page = std::fs::read_to_string(repository("docs/format.md")).unwrap();
    page.lines().any(|line| line.starts_with(&format!("| `{layer}` | `")) && line.contains(&format!("`{field}`")))
}

/// Plants a marker in every field of a log that its importer still takes then, and follows them.
fn follow_log(source: &str, policy: &str, erasure: Erasure) {
    let user = User::new();
    let source = std::path::Path::new(source);
    if source.is_file() {
        user.write(&format!("a/{}", source.file_name().unwrap().display()), std::fs::read(source).unwrap());
    } else {
        copy_tree(source, user.path("a"));
    }
    let mut log = Log::read(&user.path("a"));
    let fields = log.plant("none", "");
    let mut planted = 0;
    for (number, field) in fields.iter().enumerate() {
        let before = log.0.clone();
        log.plant(field, &format!("{STEM}t{number}x"));
        log.write();
        if evidence_ledger::read_run(user.path("a")).is_ok() {
            planted += 1;
        } else {
            log.0 = before;
        }
    }
    assert!(planted * 10 >= fields.len() * 8, "{source:?}: only {planted} of {} fields took a marker", fields.len());
    log.write();
    copy_tree(user.path("a"), user.path("b"));
    // The second run is the first with one more line break in each file.
    for (path, _) in &Log::read(&user.path("b")).0 {
        std::fs::write(path, [std::fs::read(path).unwrap(), b"\n".into()].concat()).unwrap();
    }

    let (names, ids) = markers_among_names(&user.json(&["export", "a"]));
    let is_text = |number: &usize| ![&names, &ids].iter().any(|among| among.contains(&format!("{STEM}t{number}x")));
    let text: Vec<_> = (0..fields.len()).filter(is_text).map(|number| number.to_string()).collect();
    assert!(text.len() * 2 > fields.len(), "{source:?}: {names}");
    let values = log.0.into_iter().flat_map(|(_, values)| values).collect();
    follow(&user, policy, erasure, &format!("t(?:{})x", text.join("|")), &values);
}

fn follow_logs(sources: &[String]) {
    let mut rng = StdRng::seed_from_u64(14);
    for source in sources {
        let mut erasures = [Erasure::Matching, Erasure::Whole];
        erasures.shuffle(&mut rng);
        for (policy, erasure) in ["internal", "personal"].into_iter().zip(erasures) {
            println!("{source}, {policy}, {erasure:?}");
            follow_log(source, policy, erasure);
        }
    }
}

#[test]
fn no_marker_in_any_field_of_a_log_leaks_or_outlives_its_erasure() {
    follow_logs(&["lm-eval/base", "inspect/json", "promptfoo/base", "olmo-eval/base", "forgelm/clean"].map(fixture));
    let user = User::new();
    let row = |id| json!({"id": id, "model": "m", "input": "a", "target": "b", "output": "c", "note": "d", "score": 1});
    user.write("table.jsonl", lines(["one", "two"].map(row)));
    follow_logs(&[user.path("table.jsonl").display().to_string()]);
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn no_marker_in_any_field_of_a_shared_log_leaks_or_outlives_its_erasure() {
    let sources = [
        "helm/eee-fixtures/narrative_qa-model=openai_gpt2",
        "harbor/anode-tb2/v4-tb2-2026-06-02",
        "harbor/atif-trajectories/openhands_hello-world.trajectory.json",
        "openai-batch/groq",
        "openai-evals/zeno/us-tort-law-turbo.jsonl",
        "every-eval-ever/fixtures/98ea850e-7019-4728-a558-8b1819ec47c2.json",
    ];
    follow_logs(&sources.map(|source| shared(&format!("public/{source}"))));
}
