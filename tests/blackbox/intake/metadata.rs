//! Where a record came from, as maps, routers, commands and plugins see it.

mod brokers;

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::*;

const LOGGED_FILE: &str = "to: {file: {path: out}}, mapping_log: {}";

/// The map `origin`, whose payload is `n` and then the text at each of these paths, which may be missing.
fn origin_map(paths: &[&str]) -> String {
    let input = |(index, path)| format!(", at{index}: {{type: string, path: '{path}', optional: true}}");
    let inputs: String = paths.iter().enumerate().map(input).collect();
    format!("origin: {{transport: t, inputs: {{n: int32{inputs}}}, payload: {{ascii: {{delimiter: ';'}}}}}}")
}

/// A site with that map, and the listener `in` with this under `from`.
fn site_with(from: &str, paths: &[&str]) -> Site {
    let site = Site::empty();
    configure(&site, from, paths);
    site
}

fn configure(site: &Site, from: &str, paths: &[&str]) {
    let listeners =
        if from.is_empty() { String::new() } else { format!("listeners: {{in: {{from: {{{from}}}}}}}") };
    site.configure(LOGGED_FILE, &format!("maps: {{{}}}\n{listeners}", origin_map(paths)));
}

/// Waits for this many payloads, and gives them.
#[track_caller]
fn delivered(site: &Site, count: u64) -> Vec<String> {
    site.wait_until("/ledger/delivered", count);
    site.read("out").lines().map(String::from).collect()
}

/// Puts a whole file into the folder `drop` at once.
fn drop_file(site: &Site, name: &str, content: &str) {
    site.write("whole", content);
    let file = File::options().write(true).open(site.path("whole")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
    drop(file);
    fs::create_dir_all(site.path("drop")).unwrap();
    fs::rename(site.path("whole"), site.path("drop").join(name)).unwrap();
}

const DROP_FOLDER: &str = "file: {folder: drop, map: origin, settle: 20ms}";

#[test]
fn a_file_has_the_same_metadata_in_every_format_whether_it_is_dropped_sent_or_rendered() {
    let site = site_with(DROP_FOLDER, &["file.name", "file.size", "file.modified", "file.path"]);
    let files = [("a.csv", "n\n1\n"), ("b.json", r#"{"n":1}"#), ("c.xml", "<r><n>1</n></r>")];
    let folder = site.path("drop");
    let mut expected = Vec::new();
    for (name, content) in files {
        drop_file(&site, name, content);
        let payload =
            format!("1;{name};{};2023-11-14T22:13:20Z;{}", content.len(), folder.join(name).display());
        assert_eq!(site.ok(&format!("map render origin drop/{name}")).trim_end(), payload);
        site.ok(&format!("send origin drop/{name}"));
        expected.push(payload);
    }
    let _node = site.start();
    let mut payloads = delivered(&site, 6);
    payloads[3..].sort();
    assert_eq!(payloads, [&expected[..], &expected[..]].concat());

    site.write("d.jsonl", r#"{"n":2}"#);
    site.ok("send origin d.jsonl");
    assert!(delivered(&site, 7)[6].starts_with("2;d.jsonl;7;"));
    assert_has(&site.ok("map diff"), &["0 of 7 payloads would change"]);
}

#[test]
fn every_chunk_of_a_long_file_has_its_name() {
    let site = site_with(DROP_FOLDER, &["file.name"]);
    site.edit("mapping_log: {}", "store_and_forward: {max_storage: 200KB}");
    drop_file(&site, "long.csv", &format!("n\n{}", "7\n".repeat(20_000)));
    let _node = site.start();
    assert_eq!(delivered(&site, 20_000), vec!["7;long.csv"; 20_000]);
}

#[test]
fn rows_that_are_added_in_done_keep_the_name_under_which_their_file_was_dropped() {
    let site = site_with(DROP_FOLDER, &["file.name"]);
    let _node = site.start();
    for count in [1, 2] {
        drop_file(&site, "a.csv", &format!("n\n{count}\n"));
        eventually("it is done", || site.files("drop/done").len() == count);
    }
    let renamed = site.files("drop/done").into_iter().find(|file| !file.ends_with("a.csv")).unwrap();
    File::options().append(true).open(renamed).unwrap().write_all(b"3\n").unwrap();
    assert_eq!(delivered(&site, 3), ["1;a.csv", "2;a.csv", "3;a.csv"]);
}

#[test]
fn an_interrupted_send_resumes_only_for_a_file_that_gives_the_same_events() {
    for (path, resumes_under_another_name) in [("file.name", false), ("file.size", true)] {
        let sink = Sink::down();
        let site = site_with("", &[path]);
        site.edit(LOGGED_FILE, &format!("{}, store_and_forward: {{max_storage: 100KB}}", sink.to("lines")));
        for name in ["a.jsonl", "b.jsonl"] {
            site.write(name, events(0..10_000));
        }
        assert_has(&site.fails(1, "send origin a.jsonl"), &["of 10000 events are accepted"]);
        sink.start(None);
        assert_eq!(site.ok("send origin b.jsonl").contains("interrupted"), resumes_under_another_name);
        assert_eq!(site.ok("send origin a.jsonl").contains("interrupted"), !resumes_under_another_name);
        assert_eq!(site.transport()["ledger"]["delivered"], 20_000);
    }
}

#[test]
fn an_events_own_fields_are_read_as_before_and_its_logged_input_gains_only_what_is_read() {
    let site = Site::empty();
    let plain = "plain: {transport: t, inputs: {file: string, http: string}, payload: {ascii: {}}}";
    let map = origin_map(&["file.size_mm", "http.status", "file.name"]);
    site.configure(
        LOGGED_FILE,
        &format!("maps: {{{plain}, {map}}}\nrouters: {{both: {{maps: [origin, plain]}}}}"),
    );
    let node = site.start();
    let own = json!({"n": 1, "file": {"size_mm": "3"}, "http": {"status": "ok"}});
    node.post("/maps/origin", own.to_string());
    site.write("a.csv", "n,file.size_mm,http.status\n2,4,ok\n");
    site.ok("send origin a.csv");
    site.write("b.json", r#"{"n":3,"file":"f","http":"h"}"#);
    site.ok("send both b.json");
    site.ok("send plain b.json");
    assert_eq!(delivered(&site, 5), ["1;3;ok;", "2;4;ok;a.csv", "3;;;b.json", "f,h", "f,h"]);
    let inputs: Vec<Value> = site.log("").iter().map(|entry| entry["input"].clone()).collect();
    assert_eq!(inputs[0], own);
    assert_eq!(inputs[1], json!({"file.name": "a.csv", "n": 2, "file.size_mm": "4", "http.status": "ok"}));
    assert_eq!(inputs[4], json!({"n": 3, "file": "f", "http": "h"}));
}

#[test]
fn a_documents_own_field_with_the_path_of_metadata_is_read_from_its_root() {
    let site = site_with("", &["file.name"]);
    site.write("a.json", r#"{"n":1,"file":{"name":"own"}}"#);
    assert_has(&site.fails(1, "send origin a.json"), &["appears twice"]);
    configure(&site, "", &["$root.file.name"]);
    site.ok("send origin a.json");
    assert_eq!(site.read("out"), "1;own\n");
}

#[test]
fn a_request_gives_its_headers_in_any_case_and_its_query_but_no_login() {
    let shown = [
        "http.headers.X-PLANT",
        "http.headers.user-agent",
        "http.query.line",
        "http.query.tag[1]",
        "http.path",
    ];
    let hidden = [
        "http.headers.Authorization",
        "http.headers.cookie",
        "http.headers.x-api-key",
        "http.query.access_token",
    ];
    let site = site_with("", &[&shown[..], &["http.peer"], &hidden].concat());
    let node = site.start();
    let headers = "x-Plant: Köln\r\nUser-Agent: a\r\nUser-Agent: b\r\n\
                   Authorization: Bearer hush\r\nCookie: hush\r\nX-Api-Key: hush\r\n";
    let path = "/maps/origin?line=a%20b&tag=x&tag=y&access_token=hush";
    assert_eq!(node.client().post(path, headers, r#"{"n":1}"#).unwrap().status(), 202);
    node.client().post("/maps/origin", "Content-Type: text/csv\r\nX-Plant: 2\r\n", "n\n2\n").unwrap();
    assert_eq!(
        delivered(&site, 2),
        ["1;Köln;a, b;a b;y;/maps/origin;127.0.0.1;;;;", "2;2;;;;/maps/origin;127.0.0.1;;;;"]
    );
    assert!(!site.ok("log show --json").contains("hush"));
}

#[test]
fn a_body_cannot_supply_metadata_even_where_the_request_lacks_it() {
    let site = site_with("", &["http.headers.x-plant", "http.caller"]);
    let node = site.start();
    for (headers, body) in [
        ("", r#"{"n":1,"http":{"headers":{"x-plant":"a"}}}"#),
        ("X-Plant: b\r\n", r#"{"n":1,"http.headers.x-plant":"a"}"#),
        ("", r#"{"n":1,"http":{"caller":"a"}}"#),
        ("Content-Type: text/csv\r\n", "n,http.caller\n1,a\n"),
    ] {
        let answer = node.client().post("/maps/origin", headers, body).unwrap();
        assert_has(answer.text(), &["appears twice"]);
    }
    site.write("more.yaml", site.read("more.yaml").replace("optional: true", "optional: false"));
    site.ok("reload");
    assert_has(node.post("/maps/origin", r#"{"n":1}"#).text(), &["field `at0` is missing"]);
}

#[test]
fn a_router_selects_by_a_header() {
    let site = Site::empty();
    let router = "routers: {by_kind: {field: http.headers.X-Kind, values: {event: m, origin: origin}}}";
    site.configure(LOGGED_FILE, &format!("maps: {{{}}}\n{router}", origin_map(&["http.headers.x-kind"])));
    let node = site.start();
    for kind in ["event", "origin"] {
        let headers = format!("X-Kind: {kind}\r\nContent-Type: text/csv\r\n");
        node.client().post("/maps/by_kind", &headers, "n,text\n1,a\n").unwrap();
    }
    assert_eq!(delivered(&site, 2), ["1,a", "1;origin"]);
    assert_has(node.post("/maps/by_kind", events(0..1)).text(), &["http.headers.X-Kind", "missing"]);
}

#[test]
fn a_caller_with_a_certificate_is_known_by_its_name() {
    for (kind, more) in [("http", ""), ("tcp", ", map: origin")] {
        let address = free_address();
        let tls = "tls: {cert_file: server.pem, key_file: server.key, client_ca_file: ca.pem}";
        let site =
            site_with(&format!("{kind}: {{bind: '{address}', {tls}{more}}}"), &[&format!("{kind}.caller")]);
        let authority = Authority::new();
        authority.install_server(&site, address);
        let _node = site.start();

        let place = match kind {
            "http" => format!("url: 'https://{address}/maps/origin'"),
            _ => format!("host: {}, port: {}, ack: any_reply", address.ip(), address.port()),
        };
        let tls = "tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}";
        let caller = Site::new(&format!("to: {{{kind}: {{{place}, {tls}}}}}"));
        caller.edit("ascii", "json");
        authority.install(&caller);
        caller.send(1..2);
        // This is the common name that the test authority's library gives every certificate.
        assert_eq!(delivered(&site, 1), ["1;rcgen self signed cert"]);
    }
}

#[test]
fn frames_have_their_peer_and_a_dead_letter_keeps_it_for_a_map_that_did_not_read_it() {
    let address = free_address();
    let from = format!("tcp: {{bind: '{address}', map: origin, ack: none}}");
    let site = site_with(&from, &[]);
    let _node = site.start();
    let mut client = Client::connect(address);
    let own = client.0.get_ref().local_addr().unwrap();
    client.0.get_mut().write_all(b"{\"n\":1.5}\n").unwrap();
    site.wait_for_depth("DEAD.LETTER", 1);

    configure(&site, &from, &["tcp.peer", "tcp.peer_port"]);
    site.write("more.yaml", site.read("more.yaml").replace("int32", "decimal"));
    site.ok("reload");
    site.ok("queue retry");
    client.0.get_mut().write_all(events(2..4).as_bytes()).unwrap();
    assert_eq!(delivered(&site, 3), ["1.5", "2", "3"].map(|n| format!("{n};{};{}", own.ip(), own.port())));
}

#[test]
fn a_queues_message_gives_its_attributes() {
    let paths = ["queue.name", "queue.priority", "queue.correlation_id", "queue.message_id"];
    let site = site_with("queue: {name: IN, map: origin}", &paths);
    site.write("more.yaml", site.read("more.yaml") + "\nqueues: {IN: {local: {}}}");
    let node = site.start();
    let id =
        node.post("/queues/IN?priority=7&correlation_id=order-1", events(1..2)).json()["first_id"].take();
    assert_eq!(delivered(&site, 1), [format!("1;IN;7;order-1;{}", id.as_str().unwrap())]);
}

#[test]
fn a_schedule_gives_its_name_and_its_time_whatever_its_event_says() {
    let from = "schedule: {map: origin, every: 1h, event: {n: 1, time: never, schedule: night}}";
    let site = site_with(from, &["schedule.listener", "schedule.time"]);
    site.write("more.yaml", site.read("more.yaml").replace("optional: true", "optional: false"));
    let _node = site.start();
    let payload = delivered(&site, 1).remove(0);
    payload.strip_prefix("1;in;").unwrap().parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn metadata_can_be_given_to_map_render_and_beside_a_case() {
    let site =
        site_with("", &["mqtt.levels[1]", "http.headers.X-Plant", "file.name", "file.path", "file.modified"]);
    site.write("origin.one.csv", "n\n1\n");
    let given = "--metadata mqtt.topic=a/b --metadata http.headers.x-plant=007 --metadata file.name=c.csv";
    assert!(site.ok(&format!("map render origin origin.one.csv {given}")).starts_with("1;b;007;c.csv;/"));
    assert_has(&site.fails(2, "map render origin --metadata topic=a"), &["a source and its field"]);

    site.write("origin.two.csv", "n\n2\n");
    site.write("origin.two.metadata", "mqtt: {topic: a/b}\nhttp.headers: {x-plant: '7'}\nfile.name: c.csv\n");
    site.ok("map test --update");
    assert_eq!(site.read("origin.one.expected"), "1;;;origin.one.csv;origin.one.csv;2027-01-01T00:00:00Z\n");
    assert_eq!(site.read("origin.two.expected"), "2;b;7;c.csv;origin.two.csv;2027-01-01T00:00:00Z\n");
    assert_eq!(site.ok("map test").lines().count(), 2);
}

#[test]
fn plugins_and_decoders_get_metadata_that_no_input_names() {
    let site = Site::empty();
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    let more = format!(
        "listeners: {{in: {{from: {{{DROP_FOLDER}}}}}}}
maps:
  origin: {{transport: t, payload: {{custom: {{plugin: {plugin}, transform: origin}}}}}}
  decoded: {{transport: t, decoder: {{plugin: {plugin}, transform: decode_origin}}, inputs: {{text: string}}, payload: {{ascii: {{}}}}}}"
    );
    site.configure(LOGGED_FILE, &more);
    let node = site.start();
    drop_file(&site, "a.json", "{}");
    delivered(&site, 1);
    site.write("b.json", "{ }");
    site.ok("send origin b.json");
    site.write("c.txt", "file.name");
    site.ok("send decoded c.txt");
    node.client().post("/maps/origin", "X-Line.No: 7\r\n", "{}").unwrap();
    node.post("/maps/decoded", "http.path");
    assert_eq!(delivered(&site, 5), ["a.json|2|-|-", "b.json|3|-|-", "c.txt", "-|-1|7|-", "/maps/decoded"]);
    assert_eq!(site.log("")[0]["input"], json!({}));
}

#[test]
fn a_list_of_objects_reaches_a_plugin_as_a_list_of_maps() {
    let site = Site::empty();
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    let inputs = "{lines: {type: list, fields: {sku: string, qty: {type: int32, optional: true}}}}";
    let payload = format!("{{custom: {{plugin: {plugin}, transform: objects}}}}");
    site.configure(
        LOGGED_FILE,
        &format!("maps: {{order: {{transport: t, inputs: {inputs}, payload: {payload}}}}}"),
    );
    site.write("order.json", r#"{"lines": [{"sku": "a", "qty": 2}, {"sku": "b"}]}"#);
    assert_eq!(site.ok("map render order order.json"), "a Some(2)\nb None\n");
}

#[test]
fn a_json_body_is_split_at_its_records_and_each_has_the_metadata() {
    let site = site_with("", &["http.query.line", "file.name"]);
    site.write("more.yaml", site.read("more.yaml").replace("inputs:", "read: {record: values}, inputs:"));
    let node = site.start();
    let document = r#"{"values": [{"n": 1}, {"n": 2}]}"#;
    node.post("/maps/origin?line=a", document);
    site.write("b.json", document);
    site.ok("send origin b.json");
    assert_eq!(delivered(&site, 4), ["1;a;", "2;a;", "1;;b.json", "2;;b.json"]);
    assert_has(node.post("/maps/origin", " \r\n").text(), &["the body is empty"]);
}
