//! Tools that we did not write accept what `evl` signs, and `evl` accepts their time-stamps.

use super::{members, publish, stranger};
use crate::support::*;
use crate::wire::mock::Mock;

#[test]
#[ignore = "needs go and golang-golang-x-mod-dev"]
fn gos_note_and_tlog_accept_checkpoints_and_proofs() {
    let user = User::new();
    user.append(&run_of("r", "m", &passing(3, 5)));
    publish(&user, "r");
    let go = user.with("GO111MODULE", "off").with("GOPATH", "/usr/share/gocode").with("CGO_ENABLED", "0");
    let go = go.with("GOCACHE", &format!("{}/go", env!("CARGO_TARGET_TMPDIR")));
    go.tool("go", &["build", "-o", "sumdb", &repository("tests/peers/sumdb/main.go")]);

    let (key, checkpoint) = (user.key(), user.ok(&["checkpoint"]).stdout);
    assert!(members(user.path("b.zip")).contains(&("checkpoint".into(), checkpoint.clone().into())));
    user.write("checkpoint", &checkpoint);
    let size: u64 = checkpoint.lines().nth(1).unwrap().parse().unwrap();
    let proofs: Vec<_> = (0..size).map(|index| index.to_string()).collect();
    for index in &proofs {
        user.write(index, user.ok(&["prove", index]).stdout);
    }
    let arguments: Vec<_> = [&key, "checkpoint"].into_iter().chain(proofs.iter().map(String::as_str)).collect();
    let check = || Output::from(user.program(user.path("sumdb").to_str().unwrap(), &arguments).output().unwrap());
    check().exits(0).says(&format!("{size} records"));
    user.write("6", user.read("6").replace("index 6", "index 7"));
    check().exits(1);
}

#[test]
#[ignore = "needs cosign"]
fn cosign_accepts_the_statement_for_each_member() {
    let user = User::new();
    user.append(&run_of("r", "m", &[1.0]));
    publish(&user, "r");
    for (name, bytes) in members(user.path("b.zip")) {
        user.write(&name, bytes);
    }
    user.write("owner.pem", user.ok(&["key", "show", "--pem"]).stdout);
    user.write("other.pem", user.colleague("other").ok(&["key", "show", "--pem"]).stdout);
    let accepts = |key, member| {
        let command = "verify-blob-attestation --insecure-ignore-tlog --new-bundle-format=false \
            --type urn:evl:bundle:v2 --signature statement.dsse.json --key";
        let arguments: Vec<_> = command.split_whitespace().chain([key, member]).collect();
        Output::from(user.program("cosign", &arguments).output().expect("cosign"))
    };
    for member in ["checkpoint", "records", "report.md", "report.html"] {
        accepts("owner.pem", member).exits(0).says("Verified OK");
    }
    accepts("other.pem", "records").exits(1);
    user.write("report.md", "All is well.");
    accepts("owner.pem", "report.md").exits(1);
}

#[track_caller]
fn openssl(user: &User, command: &str) -> Output {
    user.tool("openssl", &command.split_whitespace().collect::<Vec<_>>())
}

/// `openssl ts` behind HTTP, under the root `NAME.pem`. It leaves its last answer in `answer.tsr`.
fn authority(user: &User, name: &str, key: &str) -> Mock {
    let settings = "[tsa]\ndefault_tsa = own\n[own]\nserial = serial\ndefault_policy = 1.2.3.4\ndigests = sha256\n\
        signer_digest = sha256\ness_cert_id_alg = sha256\nclock_precision_digits = 3\n";
    user.write("tsa.cnf", settings);
    user.write("usage.cnf", "extendedKeyUsage = critical,timeStamping\n");
    let new_key = format!("-newkey {key} -nodes");
    openssl(user, &format!("req -x509 {new_key} -keyout {name}.key -out {name}.pem -subj /CN={name}"));
    openssl(user, &format!("req {new_key} -keyout {name}-tsa.key -out request -subj /CN=tsa"));
    openssl(
        user,
        &format!(
            "x509 -req -in request -CA {name}.pem -CAkey {name}.key -set_serial 2 -extfile usage.cnf -out {name}-tsa.pem"
        ),
    );
    let (user, name) = (user.clone(), name.to_owned());
    Mock::serving(move |request, reply| {
        user.write("query.tsq", &request.body);
        let signer = format!("-signer {name}-tsa.pem -inkey {name}-tsa.key");
        openssl(&user, &format!("ts -reply -config tsa.cnf -queryfile query.tsq {signer} -out answer.tsr"));
        reply.send(200, "", std::fs::read(user.path("answer.tsr")).unwrap());
    })
}

#[test]
#[ignore = "needs openssl"]
fn openssl_time_stamps_a_checkpoint_for_the_ledger_and_its_bundles() {
    let user = User::new();
    let (tsa, other) =
        (authority(&user, "root", "rsa:2048"), authority(&user, "other", "ec -pkeyopt ec_paramgen_curve:P-256"));
    user.append(&run_of("r", "m", &[1.0]));
    user.run(&["anchor", "--tsa", &other.url, "--tsa-root", "root.pem"]).exits(3);
    user.ok(&["anchor", "--tsa", &other.url, "--tsa-root", "other.pem"]);
    publish(&user, "r");
    user.run(&["verify", "b.zip", "--tsa-root", "other.pem"]).exits(3).says("no time-stamp");

    user.write("checkpoint", user.ok(&["checkpoint"]).stdout);
    user.ok(&["anchor", "--tsa", &tsa.url]);
    openssl(&user, "ts -verify -data checkpoint -in answer.tsr -CAfile root.pem").says("Verification: OK");
    user.ok(&["verify", "--tsa-root", "root.pem"]).says("existed by");
    user.ok(&["bundle", "base", "-o", "b.zip", "--release"]);
    let stranger = stranger(&user);
    stranger.ok(&["trust", "owner.vkey"]);
    stranger.ok(&["verify", "b.zip", "--tsa-root", "root.pem"]).says("existed by");
    assert!(!stranger.ok(&["verify", "b.zip"]).says("--tsa-root").stdout.contains("existed by"));
    stranger.run(&["verify", "b.zip", "--tsa-root", "other.pem"]).exits(3);

    let (earlier, stored) = (std::fs::read(user.path("answer.tsr")).unwrap(), user.stored());
    let replaying = Mock::serving(move |_, reply| reply.send(200, "", &earlier));
    user.run(&["anchor", "--tsa", &replaying.url]).exits(1).says("for another checkpoint");
    assert_eq!(user.stored(), stored);
}
