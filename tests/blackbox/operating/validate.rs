//! `validate` on listeners. The conformance suite checks each connector's stages.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::*;

#[test]
fn validate_covers_listeners_and_fails_when_one_does() {
    let address = free_address();
    let site = Site::empty();
    let listeners = format!(
        "listeners: {{tools: {{from: {{tcp: {{bind: '{address}', map: m}}}}}}, dropped: {{from: {{file: {{folder: drop, map: m}}}}}}}}"
    );
    site.configure("to: {file: {path: out}}", &listeners);
    assert_has(&site.ok("validate"), &["t: out", "listener intake", "listener tools", "listener dropped"]);

    let other_program = TcpListener::bind(address).unwrap();
    assert_has(&site.fails(1, "validate"), &["FAILED bind", "validation failed for listener tools\n"]);
    let report: Value = serde_json::from_str(&site.run("validate --json").stdout).unwrap();
    let verdicts = ["/ok", "/transports/t/0/ok", "/listeners/tools/0/ok", "/listeners/dropped/0/ok"];
    assert_eq!(verdicts.map(|verdict| report.pointer(verdict).unwrap()), [false, true, false, true]);
    site.fails(1, "validate tools");
    for name in ["t", "dropped"] {
        assert!(!site.ok(&format!("validate {name}")).contains("tools"));
    }

    drop(other_program);
    let _node = site.start();
    site.ok("validate");
}
