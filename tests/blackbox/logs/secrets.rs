//! Inputs that are marked secret reach their destination, and no log or view.

use std::io::{BufRead, Write};
use std::process::Command;

use serde_json::json;

use crate::support::*;

const PIN: &str = "7391x46";

#[test]
fn a_secret_is_in_no_log_no_error_and_no_view() {
    let (site, [echo, line]) = (Site::empty(), [free_address(), free_address()]);
    // It refuses each request, and quotes it.
    serve(echo, None, |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            assert!(request.text().contains(PIN) && request.header("x-pin") == Some(PIN));
            _ = write!(
                stream.get_mut(),
                "HTTP/1.1 400 Bad Request\r\nContent-Length: {}\r\n\r\n{}",
                request.body.len(),
                request.text()
            );
        }
    });
    let inputs = "{n: int64, pin: {type: string, path: 'card.pins[0]', max_length: 8, secret: true}}";
    let more = format!(
        "maps: {{pay: {{transport: u, inputs: {inputs}, when: n > 0, payload: {{json: }}}}}}\nrouters: {{all: {{maps: [pay, m]}}}}\n\
         transports: {{u: {{to: {{http: {{url: 'http://{echo}/', headers: {{X-Pin: '{{{{ pin }}}}'}}}}}}, mapping_log: {{}}}}}}\n\
         listeners: {{line: {{from: {{tcp: {{bind: '{line}', map: pay, ack: none}}}}}}, inner: {{from: {{queue: {{name: IN, map: pay}}}}}}}}\nqueues: {{IN: {{local: }}}}"
    );
    site.configure("to: {file: {path: out}}, mapping_log: {}", &more);
    let (node, console) = (site.start(), site.console());
    let event = |n: u8, pin: &str| json!({"n": n, "text": "a", "card": {"pins": [pin]}}).to_string() + "\n";
    assert_eq!(node.post("/maps/all", event(0, PIN) + &event(1, PIN)).status(), 202);
    let (too_long, cut_short) = (event(2, &PIN.repeat(2)), event(3, PIN).replace(']', ""));
    let (misplaced, tagged) =
        (json!({"n": {"pin": PIN}}).to_string(), format!("<r><n>1</n><pin>&{PIN};</pin></r>"));
    let in_xml = node.client().post("/maps/pay", "Content-Type: application/xml\r\n", tagged).unwrap();
    let mut shown = [("pay", &misplaced), ("pay", &too_long), ("pay", &cut_short), ("pai", &too_long)]
        .map(|(map, body)| node.post(&format!("/maps/{map}"), body).text().to_owned())
        .concat();
    shown += in_xml.text();
    node.put("IN", &too_long);
    assert_has(&shown, &["field `pin`", "up to 8 characters"]);
    Client::connect(line).0.get_mut().write_all(too_long.as_bytes()).unwrap();
    site.wait_for_depth("DEAD.LETTER", 3);

    let logged = &site.log("u --status dead_lettered")[0];
    assert_eq!(
        [&logged["input"]["card"], &logged["masked"], &logged["payload_size"]],
        [&json!({"pins": ["***"]}), &json!(true), &json!(23)]
    );
    assert_has(&site.fails(1, "log replay u --yes"), &["1 message could not be replayed"]);
    assert!(site.ok(&format!("queue browse DEAD.LETTER --grep {PIN}")).is_empty());
    for command in [
        "log show --json",
        "log show --format story",
        "log stats",
        "status",
        "queue browse DEAD.LETTER",
        "queue browse DEAD.LETTER --json",
        "queue browse NODE.EVENTS",
    ] {
        shown += &site.ok(command);
    }
    for call in ["GET /api/log", "GET /api/queues/DEAD.LETTER", "GET /api/status"] {
        shown += &console.json(call).to_string();
    }
    shown += &output_of(
        Command::new("grep")
            .args(["-rh", ""])
            .arg(site.path("data/logs/mapping"))
            .args(["data/logs/exceptions.log", "stderr"].map(|name| site.path(name))),
    );
    assert_has(&shown, &["23 bytes, with a secret", "HTTP 400, in words"]);
    assert!(!shown.contains(PIN), "{shown}");

    // Getting a message is its delivery.
    assert_eq!(
        site.ok("queue get DEAD.LETTER --all")
            .as_bytes()
            .lines()
            .filter(|line| line.as_ref().unwrap().contains(PIN))
            .count(),
        3
    );
}

/// All that the node has logged, on its standard error and in its files.
fn all_logs(site: &Site) -> String {
    site.read("stderr") + &output_of(Command::new("grep").args(["-rha", ""]).arg(site.path("data/logs")))
}

#[test]
fn a_secret_is_not_logged_under_another_spelling_or_in_another_place() {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {}");
    site.edit("text: string}", "text: string, pin: {type: string, optional: true, secret: true}}");
    let node = site.start();
    for more in [
        json!({"PIN": PIN}),
        json!({"card": {"pin": PIN}}),
        json!({"pin": PIN, "raw": format!("pin={PIN}")}),
        json!({"Pin Code": [PIN]}),
    ] {
        let event = format!("{{\"n\":1,\"text\":\"door\",{}", &more.to_string()[1..]);
        assert_eq!(node.post("/maps/m", event).status(), 202);
    }
    site.write("twice.csv", format!("n,text,pin,PIN\n1,door,{PIN},{PIN}\n"));
    site.ok("send m twice.csv");
    site.write("headless.csv", format!("n,{PIN}\n"));
    let shown = site.fails(1, "send m headless.csv") + &site.fails(1, "map render m headless.csv");
    site.wait_until("/ledger/delivered", 5);
    assert_eq!(site.log("t")[0]["input"], json!({"n": 1, "text": "door", "PIN": "***"}));
    let shown = shown + &all_logs(&site);
    assert!(!shown.contains(PIN), "{shown}");
}

#[test]
fn a_condition_and_a_reply_do_not_quote_a_secret() {
    let (site, echo) = (Site::empty(), free_address());
    serve(echo, None, |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            let (length, body) = (request.body.len(), request.text());
            _ = write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}");
        }
    });
    let map = "transport: t, inputs: {pin: {type: string, secret: true}}, payload: {json: }";
    site.configure(
        &format!("to: {{http: {{url: 'http://{echo}/'}}}}, store_and_forward: {{enabled: false}}"),
        &format!("maps: {{timed: {{{map}, when: at(pin) > 0}}, asked: {{{map}, outputs: {{pin: int8}}}}}}"),
    );
    let node = site.start();
    let answers =
        ["timed", "asked"].map(|map| node.post(&format!("/maps/{map}"), json!({"pin": PIN}).to_string()));
    let shown = answers.map(|answer| answer.text().to_owned()).concat() + &all_logs(&site);
    assert_has(&shown, &["`when` failed", "field `pin` is missing or does not fit"]);
    assert!(!shown.contains(PIN), "{shown}");
}

#[test]
fn a_plugin_that_is_given_a_secret_is_not_quoted() {
    let site = Site::empty();
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    let transport =
        format!("to: {{file: {{path: out}}}}, custom_payload: {{plugin: {plugin}, transform: several}}");
    let maps = "maps: {open: {transport: t, inputs: {count: int64}}, routed: {transport: t, inputs: {count: int64}}, \
                closed: {transport: t, inputs: {count: {type: int64, secret: true}}}}\n\
                routers: {both: {maps: [routed, closed]}}";
    site.configure(&transport, maps);
    let node = site.start();
    let mut shown = String::new();
    for (map, count) in [("open", -12), ("closed", -7_391_046), ("both", -7_391_046)] {
        shown += node.post(&format!("/maps/{map}"), json!({"count": count}).to_string()).text();
    }
    node.stop();
    shown += &all_logs(&site);
    assert_has(
        &shown,
        &["asked for -12", "cannot make -12", "it refused the event", "its lines are not shown"],
    );
    assert!(!shown.contains("7391046"), "{shown}");
}

#[test]
fn a_plugins_error_does_not_show_a_variable_from_its_config() {
    let mut site = Site::empty();
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    // The plugin's error has this text in it.
    site.set_env("KEY", "-739104612");
    let custom = format!("{{plugin: {plugin}, transform: several, config: {{key: '${{KEY}}'}}}}");
    site.configure(
        &format!("to: {{file: {{path: out}}}}, custom_payload: {custom}"),
        "maps: {open: {transport: t, inputs: {count: int64}}}",
    );
    let answer = site.start().post("/maps/open", r#"{"count": -739104612}"#);
    assert_has(answer.text(), &["cannot make ${KEY} payloads"]);
}
