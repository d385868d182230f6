//! Runs commands once for their text and once for their JSON, and writes down all that they print.

use crate::support::*;
use regex::Regex;
use std::path::Path;

/// What differs each time a ledger is written. Each has a fixed length, so it cannot move a line break.
const RANDOM: &[(&str, &str)] = &[
    (r"\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44}", "+[key]"),
    (r"\bage1[a-z0-9]{58}\b", "[recipient]"),
    (r"\bevl-[0-9a-f]{6}\b", "evl-[name]"),
    (r"\b[0-9a-f]{64}\b", "[digest]"),
    (r"\b[0-9a-f]{32}\b", "[id]"),
    (r"\b[0-9a-f]{12}\b", "[short id]"),
    (r"\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "[time]"),
    (r#""recorded": \d{13}"#, r#""recorded": [time]"#),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:[port]"),
];

/// Two users in the same state, so that a command that writes has the same outcome in both forms.
pub struct Transcript {
    text_user: User,
    json_user: User,
    hides_random_values: bool,
    written: String,
}

impl Transcript {
    /// With no ledger and no key.
    pub fn empty() -> Self {
        Self { text_user: user(), json_user: user(), hides_random_values: true, written: String::new() }
    }

    /// With a new ledger, whose owner is `eval-team`.
    pub fn writing() -> Self {
        let transcript = Self::empty();
        transcript.prepare("key generate --name owner");
        transcript.prepare("init --name eval-team");
        transcript
    }

    /// With the frozen ledger and the files beside it. Nothing in them is random, so nothing is hidden.
    pub fn reading() -> Self {
        let mut transcript = Self::empty();
        transcript.hides_random_values = false;
        // One of its runs is kept for 180 days, and is overdue after that.
        transcript.text_user = crate::preload::on_date(&transcript.text_user, "2027-01-05");
        transcript.json_user = crate::preload::on_date(&transcript.json_user, "2027-01-05");
        for user in transcript.users() {
            copy_tree(fixture("format-1"), user.path(""));
            std::fs::rename(user.path("ledger"), user.path(".evl")).unwrap();
        }
        transcript.prepare("trust owner.vkey");
        transcript
    }

    fn users(&self) -> [&User; 2] {
        [&self.text_user, &self.json_user]
    }

    pub fn write(&self, name: &str, text: &str) {
        for user in self.users() {
            user.write(name, text);
        }
    }

    /// Runs a shell script that must succeed, and is left out of the transcript.
    #[track_caller]
    pub fn shell(&self, script: &str) {
        for user in self.users() {
            user.tool("sh", &["-ec", script]);
        }
    }

    /// Runs `evl` in that way.
    #[track_caller]
    pub fn prepare(&self, arguments: &str) {
        self.shell(&format!("evl {arguments}"));
    }

    /// Appends a run with the task `t` and a case for each score.
    pub fn append(&self, name: &str, scores: &[f64]) {
        for user in self.users() {
            user.append(&run_of(name, "m", scores));
        }
    }

    /// Writes down the text and the JSON.
    pub fn both(&mut self, arguments: &str) {
        self.text(arguments);
        let arguments = format!("--json {arguments}");
        let output = evl(&self.json_user, &arguments);
        self.write_down(&arguments, &output);
    }

    /// Writes down the text alone. The other user does not run it, so later commands must not need what it writes.
    pub fn text(&mut self, arguments: &str) {
        let output = evl(&self.text_user, arguments);
        self.write_down(arguments, &output);
    }

    /// Writes down a file that a command wrote.
    pub fn file(&mut self, name: &str) {
        self.written += &format!("$ cat {name}\n{}\n", self.text_user.read(name));
    }

    fn write_down(&mut self, arguments: &str, output: &Output) {
        self.written += &format!("$ evl {arguments}\n{}", output.stdout);
        if !output.stderr.is_empty() {
            self.written += &format!("[stderr]\n{}", output.stderr);
        }
        self.written += &format!("[exit {}]\n\n", output.code);
    }

    /// Replaces a random value in what has been written down so far.
    pub fn hide(&mut self, pattern: &str, placeholder: &str) {
        self.written = Regex::new(pattern).unwrap().replace_all(&self.written, placeholder).into_owned();
    }

    /// Compares the transcript with `NAME.snap`.
    pub fn assert_is(mut self, name: &str) {
        if self.hides_random_values {
            for (pattern, placeholder) in RANDOM {
                self.hide(pattern, placeholder);
            }
        }
        insta::with_settings!({ snapshot_path => "", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, self.written);
        });
    }
}

/// Every path that this user gives is relative, so no message holds the temporary folder's name.
fn user() -> User {
    let programs = Path::new(env!("CARGO_BIN_EXE_evl")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let user = User::new().with("PATH", &path).with("EVL_HOME", "home").with("NO_COLOR", "1").with("COLUMNS", "80");
    std::os::unix::fs::symlink(repository("fixtures"), user.path("fixtures")).unwrap();
    user
}

fn evl(user: &User, arguments: &str) -> Output {
    let words = shlex::split(arguments).unwrap();
    user.run(&words.iter().map(String::as_str).collect::<Vec<_>>())
}
