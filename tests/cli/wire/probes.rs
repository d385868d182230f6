//! What a server says of itself before and after a recording.

use super::mock::{Mock, exchange};
use super::record_one;
use crate::support::*;
use std::sync::{Arc, Mutex};

#[test]
fn probes_show_swapped_weights_and_a_changed_template() {
    let user = User::new();
    let server = Arc::new(Mutex::new("llama-server"));
    for (name, recorded) in [
        ("base", "llama-server"),
        ("again", "llama-server"),
        ("q4", "llama-server-q4_0"),
        ("edited", "llama-server-template"),
    ] {
        *server.lock().unwrap() = recorded;
        record_one(&user, &Mock::llama(&server, |_, reply| reply.say("Paris")), name, || {});
    }
    assert_eq!(user.json(&["diagnose", "base", "again"])["verdict"], "reproduced");
    assert_eq!(changed_layers(&user.json(&["diagnose", "base", "q4"])), ["model"]);
    assert_eq!(changed_layers(&user.json(&["diagnose", "base", "edited"])), ["template"]);

    let swap = || *server.lock().unwrap() = "llama-server-q4_0";
    record_one(&user, &Mock::llama(&server, |_, reply| reply.say("Paris")), "swapped", swap);
    user.run(&["check", "swapped"]).exits(1).says("the server changed during the run");
}

#[test]
fn probes_show_the_same_swap_under_ollama() {
    let user = User::new();
    for (name, moment) in [("base", ""), ("q4", "-after-quant-swap")] {
        let mock = Mock::serving(move |request, reply| match request.path.as_str() {
            "/v1/models" => reply.send(200, "", exchange("ollama/v1-models")),
            "/api/version" => reply.send(200, "", exchange("ollama/version")),
            "/api/tags" => reply.send(200, "", exchange(&format!("ollama/tags{moment}"))),
            "/api/show" => reply.send(200, "", exchange(&format!("ollama/show{moment}"))),
            _ => reply.say("Paris"),
        });
        record_one(&user, &mock, name, || {});
    }
    assert_eq!(changed_layers(&user.json(&["diagnose", "base", "q4"])), ["model"]);
}
