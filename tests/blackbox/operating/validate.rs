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

#[test]
fn validate_judges_a_port_by_who_holds_it_and_not_by_the_listeners_name() {
    let [own, foreign] = [free_address(), free_address()];
    let _other_program = TcpListener::bind(foreign).unwrap();
    let site = Site::empty();
    let configure = |listeners: &[(&str, String)]| {
        let each = listeners
            .iter()
            .map(|(name, bind)| format!("{name}: {{from: {{tcp: {{bind: '{bind}', map: m, open: true}}}}}}"));
        site.configure(
            "to: {file: {path: out}}",
            &format!("listeners: {{{}}}", Vec::from_iter(each).join(", ")),
        );
    };
    configure(&[("tools", own.to_string()), ("twin", format!("0.0.0.0:{}", own.port()))]);
    assert_has(&site.fails(1, "validate tools"), &["FAILED bind", "listener twin has this port too"]);

    configure(&[("tools", own.to_string())]);
    let _node = site.start();
    configure(&[("renamed", own.to_string())]);
    assert_has(&site.ok("validate renamed"), &["the running node holds this port"]);
    configure(&[("tools", foreign.to_string())]);
    assert_has(&site.fails(1, "validate tools"), &["another program listens on that port"]);
}

#[test]
fn validate_does_not_vouch_for_a_login_that_the_server_has_not_looked_at() {
    let sink = Sink::answering(|_| "501 Not Implemented");
    let site = Site::new(&format!(
        "to: {{http: {{url: 'http://{}/{{{{ n }}}}', auth: {{bearer: guess}}}}}}",
        sink.address
    ));
    assert_has(&site.ok("validate t"), &["not checked, since the server takes no HEAD (501)"]);
}
