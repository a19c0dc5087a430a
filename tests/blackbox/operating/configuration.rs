//! `init`, `check`, `schema`, and the shipped project.

use std::fs;

use crate::support::*;

#[test]
fn the_shipped_project_and_a_new_one_do_the_main_job() {
    let (shipped, new) = (Site::empty(), Site::empty());
    shipped.copy("maps", "maps");
    for file in ["towline.yaml", "staging/cloudevents.wasm"] {
        shipped.write(file, fs::read(repository().join(file)).unwrap());
    }
    let address = free_address();
    shipped.edit("127.0.0.1:14140", &address.to_string());
    shipped.edit("127.0.0.1, port: 14140", &format!("{}, port: {}", address.ip(), address.port()));
    new.ok("init");
    for (site, place) in [(&shipped, "TORQUE on 127."), (&new, "out/torque.csv")] {
        assert_has(&site.ok("check"), &["is valid"]);
        let said = site.ok("send torque maps/torque.sample.jsonl");
        assert_has(&said, &["accepted 5 events", &format!("mes: 5 delivered to {place}")]);
        assert_eq!(site.log("mes --status delivered").len(), 5);
    }
    assert_has(&shipped.ok("queue browse TORQUE"), &["SN-1001"]);
    assert_has(&shipped.ok("map test"), &["torque.sample"]);
    let expected = payloads_for("mes", &shipped.read("maps/torque.sample.expected"));
    assert_has(&expected, &["SN-1003,\"rework, bay 2\",2,42,true,2027-01-01T08:21:47.500Z\n"]);
    assert_eq!(shipped.ok("queue get TORQUE --all"), expected);
    assert_eq!(new.read("out/torque.csv"), expected);
    let envelope: serde_json::Value =
        serde_json::from_str(shipped.read("out/events.jsonl").lines().next().unwrap()).unwrap();
    assert_eq!([&envelope["subject"], &envelope["id"]], [&"SN-1001".into(), &shipped.log("cloud")[0]["id"]]);
    new.write("maps/torque.yaml", "mine");
    assert_has(&new.fails(1, "init"), &["already exists"]);
    assert_eq!(new.read("maps/torque.yaml"), "mine");
}

#[test]
fn a_fault_names_its_file_line_text_and_remedy_and_touches_no_data() {
    let file = "to: {file: {path: out}}";
    let cases: [(String, &str, &[&str]); 14] = [
        (
            format!("{file}, timeouts: {{conection: 5}}"),
            "",
            &["towline.yaml:7:", "conection: 5", "did you mean `connection`"],
        ),
        (format!("{file}, timeouts: {{execution: 0}}"), "", &["t.timeouts.execution", "more than 0"]),
        (
            format!("{file}, store_and_forward: {{on_overflow: delete_old}}"),
            "",
            &["did you mean `delete_oldest`"],
        ),
        (format!("{file}, backout: {{queue: POISON}}"), "", &["towline.yaml:7:", "no queue `POISON`"]),
        (format!("{file}, on_refused: hold, concurrency: 2"), "", &["strict order"]),
        ("load_at_init: true".into(), "", &["transports.t", "`to` is missing"]),
        ("to: {tcp: {host: h, port: 1}}".into(), "", &["`ack` is missing", "ack: none"]),
        ("to: {http: {url: '${UNSET_ADDRESS}'}}".into(), "", &["UNSET_ADDRESS is not set"]),
        ("to: {http: {url: 'http://h:99999/'}}".into(), "", &["t.to.http.url", "1 to 65535"]),
        ("to: {http: {url: 'http://h/', body: array}}".into(), "", &["maps.m.transport", "must be `json`"]),
        (file.into(), "transports:\n  t: {}", &["more.yaml:2:", "`t` is defined twice", "towline.yaml:7"]),
        (file.into(), "queues:\n  ../up: {local: {}}", &["more.yaml:2:", "not a usable name"]),
        (
            file.into(),
            "maps:\n  b:\n    transport: tt\n    inputs: {a: bool}\n    payload: {json: {}}",
            &["more.yaml:3:", "did you mean `t`"],
        ),
        (
            file.into(),
            "maps:\n  b: {transport: t, inputs: {count: bool}, payload: {ascii: {fields: [cont]}}}",
            &["did you mean `count`"],
        ),
    ];
    let site = Site::empty();
    site.write("events.jsonl", events(0..1));
    for (transport, more, expected) in cases {
        site.configure(&transport, more);
        for command in ["check", "run", "status", "validate", "send m events.jsonl"] {
            assert_has(&site.fails(2, command), expected);
        }
        assert!(!site.path("data").exists());
    }
    assert_has(&site.fails(2, "check --config other.yaml"), &["there is no other.yaml", "towline init"]);
}

#[test]
fn transports_and_queues_inherit_defaults_key_by_key() {
    let site = Site::empty();
    let yaml = "
defaults: {retry: {short_count: 7, long_count: 8}, mapping_log: {}, local: {max_depth: 1}}
transports:
  t: {to: {file: {path: a}}, retry: {long_count: 9}}
  quiet: {to: {file: {path: b}}, mapping_log: {enabled: false}}";
    site.write("towline.yaml", yaml);
    let status = &site.status()["transports"];
    assert_eq!(
        [
            &status["t"]["short_retries_left"],
            &status["t"]["long_retries_left"],
            &status["quiet"]["long_retries_left"]
        ],
        [7, 9, 8]
    );
    assert!(status["t"]["mapping_log_gaps"] == 0 && status["quiet"]["mapping_log_gaps"].is_null());
    site.edit("short_count", "short_cont");
    assert_has(&site.fails(2, "check"), &["towline.yaml:2:", "defaults.retry", "did you mean `short_count`"]);
}

#[test]
fn paths_are_relative_to_the_file_that_names_them() {
    let site = Site::empty();
    site.write(
        "a [1]/node.yaml",
        "include: ['*.yaml', parts/*.yaml]\nmaps: {m: {transport: t, inputs: {n: int8}, payload: {json: }}}",
    );
    site.write("a [1]/parts/t.yaml", "transports: {t: {to: {file: {path: out.txt}}}}");
    site.write("a [1]/parts/.#t.yaml", "an editor's litter: [");
    site.write("events.jsonl", events(0..1));
    assert_eq!(site.run_with(site.command("send m events.jsonl --config").arg("a [1]/node.yaml")).code, 0);
    assert_eq!(site.read("a [1]/parts/out.txt"), "{\"n\":0}\n");
    assert!(site.path("a [1]/data").is_dir());
}

#[test]
fn the_schema_describes_every_setting_with_its_default() {
    let schema: serde_json::Value = serde_json::from_str(&Site::empty().ok("schema")).unwrap();
    let setting = &schema["definitions"]["StoreAndForward"]["properties"]["max_storage"];
    assert_eq!(setting["default"], "1GB");
    assert_has(setting["description"].as_str().unwrap(), &["bare number is MB"]);
    assert_eq!(schema["definitions"]["TcpSettings"]["required"][0], "ack");
    assert_eq!(schema["additionalProperties"], false);
}

#[test]
fn yaml_as_people_save_it_means_the_same() {
    let yaml = "\u{feff}transports:
  t: &first
    to: {tcp: {host: localhost, port: \"9000\", ack: none}}
    timeouts: {connection: 10 s}
    store_and_forward: {max_storage: 20mb}
  other:
    <<: *first
";
    let (site, crlf) = (Site::empty(), yaml.replace('\n', "\r\n"));
    for saved in [crlf.clone().into_bytes(), crlf.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        site.write("towline.yaml", saved);
        for transport in site.status()["transports"].as_object().unwrap().values() {
            assert_has(transport["address"].as_str().unwrap(), &["localhost:9000"]);
        }
    }
}

#[test]
fn an_errors_line_is_masked_by_setting_and_not_by_spelling() {
    let http = "transports:\n  u:\n    to:\n      http:\n        url: http://localhost/\n";
    let cases = [
        (
            "maps: {b: {transport: t, when: 'r == \"PASS\"', inputs: {pass: bool, token: strng}}}".into(),
            "\"PASS\"', inputs: {pass: bool, token: strng}",
        ),
        ("maps:\n  b:\n    when: key == \"PASS\" @ [\n   x: \"PASS".into(), "PASS"),
        ("queues: {password: {local: {max_depth: compass}}}".into(), "max_depth: compass"),
        (
            "transports: {u: {to: {mqtt: {topic: PASS, pasword: hunter2, port: 1}}}} # hunter2".into(),
            "topic: PASS, pasword: *******, port: 1",
        ),
        ("transports: {u: {to: {mqtt: {user: ünï, password:hunter2}}}}".into(), "needs a space"),
        ("transports: {u: {to: {mqtt: {host: [1], pwd: \"hun\\\"ter2\"}}}}".into(), "host: [1]"),
        ("transports: {u: {to: {http: {url: 'ftp://h/?k=hunter2', body: lines}}}}".into(), "body: lines"),
        ("processes: {p: {comand: x, env: {A: hunter2}}}".into(), "comand: x"),
        (format!("{http}        auth: |\n          hunter2\n"), "auth"),
        (
            format!(
                "{http}        headers:\n          A: a\n          B: b\n          C: c\n          D: d\n          E: hunter2: x\n"
            ),
            "E: ",
        ),
    ];
    let site = Site::empty();
    for (more, shown) in cases {
        site.configure("to: {file: {path: out}}", &more);
        let said = site.fails(2, "check");
        assert!(said.contains(shown) && !said.contains("ter2"), "{said}");
    }
}

#[test]
fn a_destinations_setting_that_cannot_work_or_would_be_ignored_is_an_error() {
    let http = |more: &str| format!("http: {{url: 'https://localhost/', {more}}}");
    let tcp = |ack: &str| format!("tcp: {{host: localhost, port: 1, ack: {{{ack}}}}}");
    let wmq = |more: &str| format!("wmq: {{manager: QM1, queue: Q, {more}}}");
    let postgres = |more: &str| format!("postgres: {{host: localhost, user: app, database: d, {more}}}");
    let cases = [
        ("http: {url: 'http://localhost/a#b'}".into(), "never sent"),
        ("http: {url: 'http://localhost/{% if n %}a{% endif %}'}".into(), "takes placeholders, but no"),
        (http("auth: {bearer: a}, headers: {authorization: b}"), "give only one"),
        (http("auth: {bearer: '{{ text }}'}"), "takes no placeholders"),
        (http("auth: {basic: {user: 'a:b', password: c}}"), "cannot have a `:`"),
        (http("headers: {X-A: a, x-a: b}"), "given twice"),
        (http("tls: {server_name: 'a b'}"), "not a host name"),
        (tcp("reply: {confirmed: A, refused: A}"), "cannot be told apart"),
        (tcp("bytes: {confirmed: A, refused: AB}"), "cannot be told apart"),
        (tcp("reply: {confirmed: \"OK\\n\"}"), "ends at the terminator"),
        (wmq("host: localhost, channel: C, state_queue: S, in_doubt: hold"), "resolves itself"),
        (wmq("host: localhost, channel: C, reply_queue: Q"), "another queue"),
        (wmq("ccdt: table, port: 1415"), "comes from that table"),
        ("wmq_rest: {url: 'https://localhost', manager: M, queue: Q, password: a}".into(), "needs a `user`"),
        ("wmq_rest: {url: 'https://localhost/?a=1', manager: M, queue: Q}".into(), "no query"),
        (postgres("table: a, exactly_once: false, state_table: b"), "not used with"),
        (postgres("table: a, state_table: a"), "another table"),
        (postgres("table: 'plant.'"), "expected a name"),
    ];
    for (to, expected) in cases {
        assert_has(&Site::new(&format!("to: {{{to}}}")).fails(2, "check"), &[expected]);
    }
}
