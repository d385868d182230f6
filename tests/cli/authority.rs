use crate::support::*;

#[test]
fn each_role_can_do_its_own_work_and_no_more() {
    let owner = User::new();
    let recorder = owner.colleague("ci");
    let reviewer = owner.colleague("audit");
    owner.ok(&["init", "--name", "lead"]);
    recorder.pipe(&["append"], &run_of("r", "m", &[0.0])).exits(1).says("not admitted");
    owner.ok(&["key", "admit", &recorder.key(), "--role", "recorder", "--name", "ci"]);
    owner.ok(&["key", "admit", &reviewer.key(), "--role", "reviewer", "--name", "audit"]);
    recorder.append(&run_of("r", "m", &[0.0]));
    recorder.ok(&["trust", &owner.key()]);
    reviewer.ok(&["trust", &owner.key()]);

    let before = owner.stored();
    let stranger = owner.colleague("x").key();
    let label: &[&str] = &["label", "r", "--case", "c0", "format"];
    let freeze: &[&str] = &["freeze", "r", "--name", "b"];
    let erase: &[&str] = &["erase", "r", "--reason", "x", "--yes"];
    let admit: &[&str] = &["key", "admit", &stranger, "--role", "owner"];
    for command in [label, freeze, erase, admit] {
        recorder.run(command).exits(1).says("is a recorder");
    }
    for command in [erase, admit] {
        reviewer.run(command).exits(1).says("is a reviewer");
    }
    recorder.pipe(&["append"], r#"{"kind":"label","run":"r","task":"t","case":"c0","label":"format"}"#).exits(1);
    assert_eq!(owner.stored(), before);
    reviewer.ok(label);
    reviewer.ok(freeze);

    owner.ok(&["key", "revoke", "ci", "--reason", "leaked"]);
    recorder.pipe(&["append"], &run_of("later", "m", &[1.0])).exits(1).says("was revoked");
    owner.run(&["key", "revoke", "lead"]).exits(1).says("last owner");
    owner.ok(&["verify"]);
    assert_eq!(owner.json(&["log", "--author", "audit"])["records"].as_array().unwrap().len(), 4);
}

#[test]
fn a_rotated_owner_still_verifies_under_the_first_key() {
    let owner = User::new();
    owner.ok(&["init"]);
    let first = owner.key();
    let old = owner.read("home/signing.key");
    assert_ne!(owner.ok(&["key", "rotate"]).stdout.trim(), first);
    owner.append(&run_of("r", "m", &[1.0]));
    owner.ok(&["verify"]);
    owner.colleague("x").ok(&["verify", "--trust", &first]);
    owner.with("EVL_SIGNING_KEY", &old).pipe(&["append"], &run_of("s", "m", &[1.0])).exits(1).says("was revoked");
}

#[test]
fn a_bad_key_in_the_environment_is_never_echoed() {
    let output =
        User::new().with("EVL_SIGNING_KEY", "PRIVATE+KEY+typo").run(&["init"]).exits(2).says("EVL_SIGNING_KEY");
    assert!(!output.stderr.contains("typo"));
}

#[test]
#[ignore = "needs ssh-keygen"]
fn an_openssh_key_signs_and_decrypts() {
    let owner = User::new();
    owner.tool("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", "id"]);
    owner.ok(&["init"]);
    owner.ok(&["key", "admit", "id.pub", "--role", "recorder", "--name", "ssh"]);
    let worker = owner.colleague("ssh").with("EVL_SIGNING_KEY", &owner.read("id"));
    worker.ok(&["import", &fixture("monday"), "--policy", "confidential", "--recipient", "id.pub"]);
    owner.ok(&["verify"]);
    owner.run(&["check", "monday"]).exits(1).says("locked");
    owner.with("EVL_AGE_IDENTITY", "id").ok(&["check", "monday"]);
}

#[test]
fn a_key_that_is_not_admitted_is_told_the_role_that_it_needs() {
    let owner = User::new();
    let monday = fixture("monday");
    owner.append(&run_of("r", "m", &[0.0]));
    owner.ok(&["freeze", "r", "--name", "b"]);
    let newcomer = owner.colleague("new");
    newcomer.ok(&["trust", &owner.key()]);
    for (command, role) in [
        (&["import", &monday][..], "recorder"),
        (&["label", "r", "--case", "c0", "format"], "reviewer"),
        (&["label", &monday, "--case", "a03", "format"], "reviewer"),
        (&["freeze", "r", "--name", "c"], "reviewer"),
        (&["freeze", &monday, "--name", "c"], "reviewer"),
        (&["hold", "--reason", "x"], "owner"),
        (&["bundle", "b", "-o", "b.zip", "--release"], "owner"),
    ] {
        newcomer.run(command).exits(1).says(&format!("--role {role}"));
    }
}
