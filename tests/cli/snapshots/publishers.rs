//! The commands that let a stranger check a run.

use super::transcript::Transcript;
use crate::support::*;
use crate::wire::mock::Mock;

#[test]
fn freeze() {
    let mut evl = Transcript::writing();
    evl.append("r", &passing(3, 4));
    evl.both("freeze r --name v1 --question 'Can it add?' --caveat 'Four cases.'");
    evl.both("freeze r --name v1");
    evl.text("freeze r --name v2 --supersedes v1 --disposition blocked");
    evl.both("freeze fixtures/inspect/server-stopped --name partial");
    evl.text("freeze server-stopped --name partial --caveat 'execution: it stopped' --caveat 'contract: bounds only'");
    evl.assert_is("freeze");
}

#[test]
fn report() {
    let mut evl = Transcript::reading();
    evl.both("report v1");
    evl.text("report rough --question 'Can it add?' --caveat 'Four cases.' --decision 'Run it again.'");
    evl.text("report released.zip");
    evl.text("report v2 --html report.html");
    evl.both("report nowhere");
    evl.assert_is("report");
}

#[test]
fn bundle() {
    let mut evl = Transcript::writing();
    evl.append("r", &passing(3, 4));
    evl.append("again", &passing(2, 4));
    evl.prepare("freeze r --name v1");
    evl.both("bundle v1 -o v1.zip");
    evl.both("bundle v1 -o scores.zip --scores-only");
    evl.both("bundle v1 -o v1.zip --release");
    evl.both("bundle r -o r.zip --release");
    evl.assert_is("bundle");
}

/// A token answers one request only, so a time-stamp that succeeds needs `openssl`: see `publish/peers.rs`.
#[test]
fn anchor() {
    let mut evl = Transcript::writing();
    let failing = Mock::serving(|_, reply| reply.send(500, "", "out of order"));
    let garbling = Mock::serving(|_, reply| reply.send(200, "", "no token"));
    evl.both(&format!("anchor --tsa {}", failing.url));
    evl.both(&format!("anchor --tsa {}", garbling.url));
    evl.both(&format!("anchor --tsa {} --tsa-root absent.pem", garbling.url));
    evl.assert_is("anchor");
}
