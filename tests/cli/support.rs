//! A working folder and a machine of its own for each test.

use serde_json::{Value, json};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub fn fixture(path: &str) -> String {
    repository(&format!("fixtures/{path}"))
}

pub fn shared(path: &str) -> String {
    format!("{}/{path}", std::env::var("EVL_SHARED").expect("EVL_SHARED names the folder of shared logs"))
}

pub fn files_under(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

pub fn copy_tree(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    for file in files_under(&from) {
        let target = to.as_ref().join(file.strip_prefix(&from).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::write(target, std::fs::read(file).unwrap()).unwrap();
    }
}

#[derive(Clone)]
pub struct User {
    folder: Arc<tempfile::TempDir>,
    home: String,
    variables: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl User {
    pub fn new() -> Self {
        let user = Self { folder: Arc::new(tempfile::tempdir().unwrap()), home: "home".into(), variables: Vec::new() };
        user.with("EVL_LEDGER", ".evl")
    }

    /// Someone else in the same working folder, with keys of their own.
    pub fn colleague(&self, name: &str) -> Self {
        Self { home: format!("home-{name}"), ..self.clone() }
    }

    pub fn with(&self, variable: &str, value: &str) -> Self {
        let mut user = self.clone();
        user.variables.push((variable.into(), value.into()));
        user
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies a fixture here, with `from` replaced by `to` in its files.
    pub fn edited(&self, source: &str, name: &str, from: &str, to: &str) {
        copy_tree(fixture(source), self.path(name));
        let mut was_found = false;
        for file in files_under(self.path(name)) {
            let text = std::fs::read_to_string(&file).unwrap();
            was_found |= text.contains(from);
            std::fs::write(file, text.replace(from, to)).unwrap();
        }
        assert!(was_found, "{source} has no {from}");
    }

    pub fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env_remove("EVL_SIGNING_KEY")
            .env_remove("EVL_AGE_IDENTITY");
        command.env("EVL_HOME", self.path(&self.home)).envs(self.variables.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_evl"), arguments)
    }

    pub fn pipe(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let input = input.to_owned();
        std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap().into()
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> Output {
        self.run(arguments).exits(0)
    }

    /// Runs another program, which must succeed.
    #[track_caller]
    pub fn tool(&self, program: &str, arguments: &[&str]) -> Output {
        Output::from(self.program(program, arguments).output().expect(program)).exits(0)
    }

    /// The JSON result, whatever the exit status.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.run(&[&["--json"], arguments].concat()).json()
    }

    #[track_caller]
    pub fn append(&self, events: &str) {
        self.pipe(&["append"], events).exits(0);
    }

    pub fn key(&self) -> String {
        self.ok(&["key", "show"]).stdout.trim().into()
    }

    /// The bytes of the ledger outside its index and its rules for Git.
    pub fn stored(&self) -> Vec<Vec<u8>> {
        let others = [".evl/index", ".evl/.gitattributes", ".evl/.gitignore"].map(|name| self.path(name));
        let files = files_under(self.path(".evl"))
            .into_iter()
            .filter(|file| !others.iter().any(|other| file.starts_with(other)));
        files.map(|file| std::fs::read(file).unwrap()).collect()
    }

    /// Whether `text` is in any file of the ledger or of any home, plainly or in what a record decodes to.
    pub fn disk_holds(&self, text: &str) -> bool {
        if crate::decoded::ledger(&self.path(".evl")).iter().any(|record| holds(&record.content, text)) {
            return true;
        }
        for file in files_under(self.folder.path()) {
            let name = file.strip_prefix(self.folder.path()).unwrap().to_string_lossy();
            let is_ours = name.starts_with(".evl") || name.starts_with("home");
            if is_ours && holds(&std::fs::read(&file).unwrap(), text) {
                return true;
            }
        }
        false
    }
}

pub fn holds(bytes: &[u8], text: &str) -> bool {
    const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
    let has = |bytes: &[u8]| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    has(bytes) || memchr::memmem::find_iter(bytes, ZSTD_MAGIC).any(|at| has(&unpacked(&bytes[at..])))
}

/// As much of a zstd frame as can be read: one that is cut or damaged could still give text away.
fn unpacked(frame: &[u8]) -> Vec<u8> {
    let mut content = Vec::new();
    zstd::Decoder::new(frame).unwrap().single_frame().read_to_end(&mut content).ok();
    content
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks both streams for `words`, however the lines were wrapped.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let text = format!("{} {}", self.stdout, self.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains(words), "no `{words}` in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// The events of a closed run with one task, `t`, and a case for each score.
pub fn run_of(name: &str, model: &str, scores: &[f64]) -> String {
    let mut events = vec![json!({
        "kind": "manifest", "run": name,
        "task": {"planned": {"t": scores.len()}}, "model": {"id": model}, "decoding": {"temperature": 0},
    })];
    for (at, score) in scores.iter().enumerate() {
        let case = format!("c{at}");
        events.push(json!({
            "kind": "response", "run": name, "task": "t", "case": case,
            "input": format!("question {at}"), "target": "1", "output": format!("answer {score}"), "finish": "stop",
        }));
        events.push(json!({"kind": "grade", "run": name, "task": "t", "case": case, "metric": "acc", "score": score}));
    }
    events.push(json!({"kind": "close", "run": name}));
    lines(events)
}

pub fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

/// What a run goes by where its name is locked or erased.
pub fn short_id(user: &User, run: &str) -> String {
    user.json(&["show", run])["provenance"]["id"].as_str().unwrap()[..12].into()
}

/// `passes` ones, then zeros.
pub fn passing(passes: usize, cases: usize) -> Vec<f64> {
    (0..cases).map(|at| f64::from(at < passes)).collect()
}

pub fn changed_layers(diagnosis: &Value) -> Vec<&str> {
    let layers = diagnosis["layers"].as_array().unwrap_or_else(|| panic!("{diagnosis}"));
    layers.iter().filter(|layer| layer["status"] == "changed").map(|layer| layer["layer"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_near(found: &Value, expected: f64) {
    assert!(found.as_f64().is_some_and(|found| (found - expected).abs() < 6e-4), "{found} is not {expected}");
}
