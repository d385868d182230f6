//! What a user is safe from without asking: Git, other users of the machine, web pages, and the timing of a pipe.

use crate::support::*;
use crate::wire::client::{CHAT, Serving, chat, events, of_responses};
use crate::wire::mock::Mock;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

const EVL: &str = env!("CARGO_BIN_EXE_evl");

fn git(user: &User, arguments: &[&str]) -> String {
    let user = user.with("GIT_CONFIG_GLOBAL", "/dev/null").with("GIT_CONFIG_NOSYSTEM", "1");
    let settings = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "core.autocrlf=true"];
    user.tool("git", &[&settings, arguments].concat()).stdout
}

fn staged_in(user: &User, repository: &str) -> Vec<String> {
    git(user, &["-C", repository, "add", "--all"]);
    git(user, &["-C", repository, "ls-files"]).lines().map(String::from).collect()
}

fn mode_of(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o777
}

/// Runs a shell's command line, in which `$0` is evl, under the usual umask.
fn shell(user: &User, line: &str) -> Output {
    user.program("sh", &["-c", &format!("umask 022; {line}"), EVL]).output().unwrap().into()
}

#[test]
fn git_stages_no_new_ledger_and_one_that_is_forced_in_survives_line_end_conversion() {
    let user = User::new().with("EVL_LEDGER", "work/.evl");
    git(&user, &["init", "-q", "work"]);
    user.write("work/.gitattributes", "* text eol=crlf\n");
    user.ok(&["import", &fixture("monday")]);
    user.ok(&["mirror", "work/.evl", "work/copy"]);
    user.write("work/copy/notes.txt", "mine");
    assert_eq!(staged_in(&user, "work"), [".gitattributes", "copy/notes.txt"]);

    git(&user, &["-C", "work", "add", "-f", ".evl", "copy"]);
    git(&user, &["-C", "work", "commit", "-qm", "Keep the ledger"]);
    git(&user, &["clone", "-q", "work", "clone"]);
    user.ok(&["verify", "--ledger", "clone/.evl"]);
    user.ok(&["verify", "--ledger", "clone/copy"]);
}

#[test]
fn a_ledger_among_the_users_files_hides_and_harms_none_of_them() {
    let user = User::new().with("EVL_LEDGER", "work");
    git(&user, &["init", "-q", "work"]);
    user.write("work/.gitignore", "/built");
    for name in ["built", "code.py", "torn-pages.txt", "deeper/head"] {
        user.write(&format!("work/{name}"), "mine");
    }
    user.ok(&["import", &fixture("monday")]);
    user.ok(&["erase", "monday", "--reason", "asked", "--yes"]);
    user.ok(&["verify"]);
    assert_eq!(staged_in(&user, "work"), [".gitattributes", ".gitignore", "code.py", "deeper/head", "torn-pages.txt"]);
    assert!(user.read("work/.gitignore").starts_with("/built\n"));
    assert_eq!(user.read("work/torn-pages.txt"), "mine");

    for taken in ["index", "segments"] {
        user.write(&format!("{taken}-site/{taken}/page.html"), "mine");
        user.run(&["init", "--ledger", &format!("{taken}-site")]).exits(2).says("holds other files");
        assert_eq!(files_under(user.path(&format!("{taken}-site"))).len(), 1);
    }
}

#[test]
fn a_ledger_that_has_no_rules_for_git_is_given_none() {
    let user = User::new();
    user.ok(&["init"]);
    for name in [".evl/.gitignore", ".evl/.gitattributes"] {
        std::fs::remove_file(user.path(name)).unwrap();
    }
    user.ok(&["import", &fixture("monday")]);
    user.ok(&["verify"]);
    assert!(!user.path(".evl/.gitignore").exists() && !user.path(".evl/.gitattributes").exists());
}

#[test]
fn files_with_text_are_for_their_owner_and_those_to_hand_on_are_not() {
    let user = User::new();
    user.ok(&["import", &fixture("monday"), &fixture("thursday")]);
    user.ok(&["freeze", "monday", "--name", "v1", "--disposition", "repair"]);
    user.write("report.html", "old");
    std::fs::set_permissions(user.path("report.html"), std::fs::Permissions::from_mode(0o644)).unwrap();
    for command in [
        "report monday --html report.html",
        "diagnose monday thursday --html diagnosis.html",
        "prove monday --case a04 --body body",
        "export monday --eee eee",
        "bundle v1 -o v1.zip --scores-only",
        "gate monday --tasks lab_arith --min 0.1 --junit gate.xml --markdown gate.md",
    ] {
        shell(&user, &format!("$0 {command}")).exits(0);
    }
    for name in ["report.html", "diagnosis.html", "body"] {
        assert_eq!(mode_of(user.path(name)), 0o600, "{name}");
    }
    assert_eq!(files_under(user.path("eee")).iter().map(mode_of).collect::<Vec<_>>(), [0o600; 2]);
    assert_eq!(mode_of(user.path("eee")), 0o700);
    for name in ["v1.zip", "gate.xml", "gate.md"] {
        assert_eq!(mode_of(user.path(name)), 0o644, "{name}");
    }
}

#[test]
fn a_write_that_fails_or_is_killed_leaves_no_file() {
    let user = User::new();
    user.ok(&["import", &fixture("monday")]);
    user.write("out/report.html", "old");
    // Past its limit on a file's size, a process is killed by a signal. If it ignores that, the write fails.
    for (ignoring, code) in [("", -1), ("trap '' XFSZ;", 4)] {
        for command in ["report monday --html out/report.html", "export monday --eee out/eee"] {
            shell(&user, &format!("{ignoring} ulimit -c 0; ulimit -f 2; exec $0 {command}")).exits(code);
            assert_eq!(files_under(user.path("out")), [user.path("out/report.html")], "{command}");
            assert_eq!(user.read("out/report.html"), "old");
        }
    }
}

#[test]
fn a_file_can_be_written_through_a_link_a_pipe_or_a_descriptor() {
    let user = User::new();
    user.ok(&["import", &fixture("monday")]);
    let prove = "$0 prove monday --case a04 --body";
    shell(&user, &format!("{prove} plain")).exits(0);
    let bytes_of = |name| std::fs::read(user.path(name)).unwrap();
    let body = bytes_of("plain");
    shell(&user, &format!("{prove} /dev/stdout | cat > printed")).exits(0);
    assert!(bytes_of("printed").starts_with(&body));
    shell(&user, &format!("{prove} /dev/null")).exits(0);
    shell(&user, &format!("{prove} /dev/fd/3 3> opened")).exits(0);
    shell(&user, &format!("mkfifo pipe; cat pipe > piped & {prove} pipe; wait")).exits(0);
    shell(&user, &format!("mkdir in; ln -s ../linked in/link; {prove} in/link && {prove} in/link")).exits(0);
    for name in ["opened", "piped", "linked"] {
        assert_eq!(bytes_of(name), body, "{name}");
    }
    assert!(user.path("in/link").is_symlink());
    assert_eq!(mode_of(user.path("linked")), 0o600);
    shell(&user, &format!("{prove} missing/body")).exits(2).says("missing/body");
}

#[test]
#[ignore = "needs curl, and root to act as another user"]
fn the_proxy_and_playback_serve_no_other_user() {
    let user = User::new();
    if user.path("").metadata().unwrap().uid() != 0 {
        eprintln!("not checked: only root can act as another user");
        return;
    }
    let ask_as_nobody = |server: &Serving, question: &str| {
        let nobody = "--reuid 65534 --regid 65534 --clear-groups curl -q -s --noproxy * -w %{http_code} -d";
        let mut setpriv = std::process::Command::new("setpriv");
        setpriv.args(nobody.split(' ')).arg(chat(question).to_string()).arg(format!("http://{}{CHAT}", server.address));
        let output = Output::from(setpriv.current_dir("/").output().unwrap());
        assert!(output.stdout.ends_with("403") && !output.stdout.contains("private"), "{output:?}");
        output.says("only the user who started it");
    };
    let mock = Mock::model(|_, reply| reply.say("private answer"));
    let proxy = Serving::recording(&user, &mock.url, "r");
    ask_as_nobody(&proxy, "planted");
    assert_eq!(proxy.ask("private question").rest().status, 200);
    assert_eq!(proxy.stop(), 0);
    assert_eq!(mock.calls().len(), 1);
    assert_eq!(events(&user, "r", "call").len(), 1);

    let playback = Serving::start(&user, &["playback", "r", "--listen", "0"]);
    ask_as_nobody(&playback, "private question");
    ask_as_nobody(&playback, "private quest");
    assert_eq!(playback.ask("private question").rest().status, 200);
    assert_eq!(playback.stop(), 0);
}

#[test]
fn the_proxy_and_playback_serve_no_web_page() {
    let user = User::new();
    let mock = Mock::model(|_, reply| reply.say("answer"));
    let ask_all = |server: Serving| {
        for mark in ["origin: https://example.org", "origin: null", "sec-fetch-site: cross-site"] {
            assert_eq!(server.post(CHAT, &format!("{mark}\r\n"), &chat("q")).rest().status, 403, "{mark}");
        }
        // As Node's fetch sends it.
        assert_eq!(server.post(CHAT, "sec-fetch-mode: cors\r\n", &chat("q")).rest().status, 200);
        assert_eq!(server.stop(), 0);
    };
    ask_all(Serving::recording(&user, &mock.url, "r"));
    ask_all(Serving::start(&user, &["playback", "r"]));
    assert_eq!(mock.calls().len(), 1);
}

fn masking_user() -> User {
    let user = User::new();
    user.write("p.toml", "name = 'p'\nowner = 'x'\n[mask]\npatterns = ['[\\w.]+@[\\w.]+']\nfields = ['customer']\n");
    user
}

#[test]
fn a_file_and_a_slow_pipe_are_masked_alike() {
    let about = |kind, case, key: &str, value: Value| {
        let mut event = json!({"kind": kind, "run": "r", "task": "t", "case": case, "metric": "m", "score": 1});
        event[key] = value;
        event
    };
    let sent = lines([
        json!({"kind": "manifest", "run": "r", "task": {"source": "from zq@example.com"}}),
        about("response", "a", "document", json!({"customer": "Zelda Quux"})),
        about("grade", "b", "reason", json!("greets Yorick Vane")),
        about("response", "b", "document", json!({"customer": "Yorick Vane"})),
        about("grade", "a", "reason", json!("greets Zelda Quux")),
        json!({"kind": "summary", "run": "r", "unfinished": "Zelda Quux left", "note": "ask zq@example.com"}),
        json!({"kind": "close", "run": "r"}),
    ]);
    let from_file = masking_user();
    from_file.pipe(&["append", "--policy", "p.toml"], &sent).exits(0).says("all its text is masked");

    let from_pipe = masking_user();
    let mut child = from_pipe.command(&["append", "--policy", "p.toml", "--ack"]).spawn().unwrap();
    let mut acknowledgements = BufReader::new(child.stdout.take().unwrap()).lines();
    for line in sent.lines() {
        writeln!(child.stdin.as_ref().unwrap(), "{line}").unwrap();
        acknowledgements.next().unwrap().unwrap();
    }
    assert!(child.wait().unwrap().success());

    assert_eq!(from_file.ok(&["export", "r"]).stdout, from_pipe.ok(&["export", "r"]).stdout);
    for user in [from_file, from_pipe] {
        user.ok(&["label", "r", "--case", "a", "uncertain", "--note", "asked zq@example.com"]);
        assert!(["Zelda", "Yorick", "@example.com"].iter().all(|text| !user.disk_holds(text)));
        user.ok(&["export", "r"]).says("greets [masked]").says("[masked] left").says("asked [masked]");
        user.ok(&["verify"]);
    }
}

#[test]
fn a_recording_is_masked_across_the_events_of_a_stream() {
    let user = masking_user();
    let mock = Mock::model(|_, reply| {
        reply.start_with("Dear Zel");
        reply.delta("da Quux");
        reply.finish();
    });
    let proxy = Serving::start(&user, &["record", "--upstream", &mock.url, "--name", "r", "--policy", "p.toml"]);
    let mut request = chat("Greet Zelda Quux");
    request["metadata"] = json!({"customer": "Zelda Quux"});
    assert!(proxy.post(CHAT, "", &request).rest().body.contains("da Quux"));
    assert_eq!(proxy.stop(), 0);
    assert_eq!(of_responses(&user, "r", "output"), ["Dear [masked]"]);
    assert!(!user.disk_holds("Dear Zel") && !user.disk_holds("Quux"));
}
