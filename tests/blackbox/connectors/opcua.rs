//! The `opcua` listener, against asyncua and node-opcua.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::modbus::check_kills;
use crate::support::*;

const OPEN: &str = "security: none, user: app, password: secret";
const HANDSHAKE: &str = "trigger: {tag: 'nsu=urn:plc;s=Count', ack: 'nsu=urn:plc;s=Ack'}";

/// The settings to read these tags, each under its name in lower case.
fn settings(server: &Server, tags: &[&str], more: &str) -> String {
    let tags = tags.iter().map(|tag| format!("{}: 'nsu=urn:plc;s={tag}'", tag.to_lowercase()));
    format!(
        "opcua: {{url: 'opc.tcp://{}', tags: {{{}}}, {more}}}",
        server.address,
        Vec::from_iter(tags).join(", ")
    )
}

fn events_in(site: &Site) -> Vec<Value> {
    site.read("out").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn values_of_each_kind_are_read_over_an_encrypted_connection_and_a_bad_one_is_missing() {
    let server = Server::up("asyncua");
    let tags = ["Torque", "Big", "Curve", "Made", "Step", "Broken"];
    let expected = json!({
        "torque": 12.3, "big": -9_007_199_254_740_993_i64, "curve": [1.5, 2.5], "made": "2027-01-04T06:00:00Z",
        "step": {"Angle": 90, "Tool": "T1"}, "broken": null,
    });
    for mode in ["security: sign_and_encrypt", "security: sign, every: 1h"] {
        let site = Site::taking(&settings(
            &server,
            &tags,
            &format!("{mode}, pin_file: plc.der, user: app, password: secret, transport: t"),
        ));
        site.write("plc.der", fs::read(server.home.path("plc.der")).unwrap());
        let _node = site.start();
        site.wait_for_problem("tag broken is BadSensorFailure");
        eventually("it has an event", || !events_in(&site).is_empty());
        assert_eq!(events_in(&site), std::slice::from_ref(&expected));
        assert_has(&site.ok("tags in"), &["nsu=urn:plc;s=Torque", "12.3"]);
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn validate_says_which_side_distrusts_which_until_parts_flow() {
    let server = Server::up_with("node_opcua", &Authority::new(), &[("PARTS", "3".into())]);
    let more = format!("{HANDSHAKE}, user: app, password: secret, transport: t");
    let site = Site::taking(&settings(&server, &["N"], &more));
    assert_has(&site.fails(1, "validate in"), &["the node does not trust the server", "thumbprint"]);

    let folder = site.files("data/opcua").remove(0);
    let offered = fs::read_dir(folder.join("offered")).unwrap().next().unwrap().unwrap().path();
    site.write("plc.der", fs::read(offered).unwrap());
    site.take(&settings(&server, &["N"], &format!("{more}, pin_file: plc.der")));
    assert_has(&site.fails(1, "validate in"), &["the server does not trust the node", "own/cert.der"]);

    let rejected = server.home.files("pki/rejected").remove(0);
    fs::rename(rejected, server.home.path("pki/trusted/certs/node.pem")).unwrap();
    eventually("the server has noticed", || site.run("validate in").code == 0);
    assert_has(&site.ok("validate in"), &["the counter is 1", "n = 1"]);
    let _node = site.start();
    site.wait_for_out("{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn each_change_is_an_event_and_a_silent_server_is_a_problem_and_a_gap() {
    let server = Server::up_with("node_opcua", &Authority::new(), &[("TAGS", "2".into())]);
    let site = Site::taking(&settings(
        &server,
        &["T0", "T1"],
        "security: none, each_tag: true, timeout: 2s, transport: t",
    ));
    let _node = site.start();
    eventually("each has changed twice", || events_in(&site).len() >= 6);
    let values: Vec<_> = events_in(&site)
        .iter()
        .filter(|event| event["tag"] == "t1")
        .map(|event| event["value"].as_u64().unwrap())
        .collect();
    assert_eq!(values[..3], all(values[0]..values[0] + 3));
    server.signal(Signal::STOP);
    site.wait_for_problem("listener in");
    server.signal(Signal::CONT);
    eventually("the gap is recorded", || !site.gaps().is_empty());
    site.wait_for_no_trouble();
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn each_part_counts_once_through_kills() {
    let server = Server::up("asyncua");
    check_kills(
        &server,
        &Site::taking(&settings(&server, &["N", "Text"], &format!("{OPEN}, {HANDSHAKE}, poll: 1ms, map: m"))),
    );
}
