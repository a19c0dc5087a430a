//! Rates, runway, exit codes, metrics, health checks and the OpenAPI description.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn an_outage_shows_its_runway_and_fails_the_check_but_leaves_the_node_ready() {
    let sink = Sink::down();
    let site =
        Site::new(&format!("{}, store_and_forward: {{ttl: 41m, max_storage: 100MB}}", sink.to("lines")));
    assert_has(&site.fails(1, "status --check"), &["not running"]);
    let (node, console) = (site.start(), site.console());
    assert_has(&site.ok("status --check"), &["is well"]);

    node.accept(0..1000);
    let transport = site.wait_until("/state", "retrying");
    let number = |pointer| transport.pointer(pointer).unwrap().as_f64().unwrap();
    // Both come of the same growth, over the same time.
    let expected =
        (1e8 - number("/stored_bytes")) / (number("/stored_bytes") / 1000.0 * number("/rates/accepted"));
    assert!((0.05..2.0).contains(&(number("/full_in_seconds") / expected)), "{transport}");
    assert!((number("/first_expiry_in_seconds") + number("/oldest_age_seconds") - 2460.0).abs() < 0.01);
    assert_has(
        &site.ok("status"),
        &["runway      full in ", ", first expiry in 4", "problem     transport t cannot deliver"],
    );
    assert_has(&site.fails(1, "status --check"), &["transport t cannot deliver", "refused"]);
    assert_eq!(console.json("GET /healthz"), json!({"status": "degraded", "problems": 1}));
    assert_eq!(console.json("GET /readyz"), json!({"ready": true}));

    node.post("/maps/m", "nonsense");
    let metrics = console.call("GET /metrics");
    let lines = [
        "towline_ready 1",
        "towline_queue_depth{queue=\"t\",kind=\"transport\"} 1000",
        "towline_queue_accepted_total{queue=\"t\",kind=\"transport\"} 1000\n",
        "towline_transport_storing_and_forwarding{transport=\"t\"} 1",
        "towline_listener_accepted_total{listener=\"intake\"} 1000\n",
        "towline_listener_refused_total{listener=\"intake\"} 1\n",
        "towline_map_failed_total{map=\"m\"} 1\n",
        "# TYPE towline_queue_delivered counter\n",
        "# EOF\n",
    ];
    assert_has(metrics.text(), &lines);

    sink.start(None);
    assert_eq!(site.wait_until("/depth", 0)["full_in_seconds"], Value::Null);
    site.ok("status --check");
}

#[test]
fn a_failing_disk_makes_the_node_unready_until_it_works_again() {
    let mut site = Site::new("to: {file: {path: out}}");
    let faults = Faults::install(&mut site);
    let (node, console) = (site.start(), site.console());
    faults.on("fail-sync");
    assert_eq!(node.post("/maps/m", events(0..1)).status(), 503);
    assert_eq!(console.call("GET /readyz").status(), 503);
    assert_has(&site.fails(1, "status --check"), &["cannot be written"]);
    // A load balancer sends nothing meanwhile, so the node must find out by itself.
    faults.off("fail-sync");
    eventually("it is ready", || console.call("GET /readyz").status() == 200);
}

#[test]
fn a_listener_that_cannot_reach_its_broker_is_a_problem() {
    let (site, broker) = (Site::empty(), free_address());
    let source = format!("{{host: {}, port: {}, topic: a, map: m}}", broker.ip(), broker.port());
    site.configure(
        "to: {file: {path: out}}",
        &format!("listeners: {{sensors: {{from: {{mqtt: {source}}}}}}}"),
    );
    let _node = site.start();
    eventually("it says so", || site.status()["listeners"]["sensors"]["trouble"].is_string());
    assert_has(&site.fails(1, "status --check"), &["listener sensors is in trouble", "nothing listens"]);
}

#[test]
fn watch_goes_on_reporting() {
    let site = Site::new("to: {file: {path: out}}");
    let node = site.start();
    for (options, wanted) in [("", "t            running"), (" --json", "\"delivered\":6")] {
        let mut watcher =
            site.command(&format!("status --watch{options}")).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap).take(300);
        assert!(lines.next().unwrap().contains("TOWLINE"));
        node.accept(0..3);
        assert!(lines.any(|line| line.contains(wanted)));
        watcher.kill().and(watcher.wait()).unwrap();
    }
}

#[test]
fn every_call_in_the_openapi_description_exists_and_every_reference_leads_somewhere() {
    let site = Site::hub(free_address(), "", "Q: {local: {}}");
    site.extend("transports: {t: {to: {file: {path: out}}}}\nmaps: {m: {transport: t, inputs: {n: int8}, payload: {json: }}}");
    site.write("staging/Q", "");
    let (node, console) = (site.start(), site.console());
    let description = console.json("GET /openapi.json");
    assert_eq!(description, serde_json::from_str::<Value>(&site.ok("schema --openapi")).unwrap());
    for reference in description.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(description.pointer(reference.split('"').next().unwrap()).is_some(), "{reference}");
    }
    let paths = description["paths"].as_object().unwrap();
    assert!(
        paths.len() > 20
            && description["components"]["schemas"]["Status"]["properties"]["transports"].is_object()
    );
    for (path, methods) in paths {
        let name = if path.contains("/maps/") {
            "m"
        } else if path.contains("/transports/") {
            "t"
        } else if path.contains("/listeners/") {
            "intake"
        } else if path.contains("/channels/") {
            "C"
        } else {
            "Q"
        };
        for (method, operation) in methods.as_object().unwrap() {
            let call = format!("{} {}", method.to_uppercase(), path.replace("{name}", name));
            let is_console = operation["tags"][0] == "console";
            let answer = if is_console { console.call(&call) } else { node.ask(&call) };
            assert!(
                answer.status() == 200 || (!is_console && [400, 422].contains(&answer.status())),
                "{call}: {}",
                answer.text()
            );
        }
    }
}

#[test]
fn a_trickle_in_an_outage_and_a_slow_destination_each_have_a_forecast() {
    for sink in [Sink::down(), Sink::slow()] {
        let site = Site::new(&sink.to("single"));
        let node = site.start();
        eventually("there is a forecast", || {
            node.accept(0..1);
            site.transport()["full_in_seconds"].is_number()
        });
        assert_has(&site.ok("status"), &["% used of", "when full it refuses new messages", "full in"]);
    }
}
