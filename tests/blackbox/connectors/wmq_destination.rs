//! The `wmq` and `wmq_rest` transports, against stand-ins.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::mq::*;
use crate::support::*;

#[test]
fn a_batch_is_one_unit_of_work_in_a_few_round_trips_and_is_persistent_text_under_our_ids() {
    let manager = Manager::up();
    let site = Site::with_mq(&format!("{}, mapping_log: {{}}", manager.to("state_queue: STATE")));
    site.send(0..1000);
    assert!(manager.numbers() == all(0..1000) && manager.state().round_trips < 20);
    let message = &manager.messages("Q")[0];
    assert_eq!(
        ([12, 16, 28, 40, 44].map(|at| message.number(at)), message.text(32, 8)),
        ([8, -1, 1208, -1, 1], "MQSTR".into())
    );
    let id: String = message.md[56..72].iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(site.log("")[0]["id"], id);
}

#[test]
fn it_keeps_trying_while_the_queue_manager_is_down_and_takes_the_first_address_that_works() {
    let (manager, standby) = (Manager::down(), free_address());
    let list =
        [standby, manager.address].map(|address| format!("{}({})", address.ip(), address.port())).join(",");
    let site = Site::with_mq(&manager.to(""));
    site.edit(&format!("host: {}", manager.address.ip()), &format!("connections: '{list}'"));
    let node = site.start();
    node.accept(0..5);
    assert_has(
        site.wait_until("/state", "retrying")["last_error"]["message"].as_str().unwrap(),
        &["2538 MQRC_HOST_NOT_AVAILABLE"],
    );
    manager.start();
    site.wait_until("/ledger/delivered", 5);
    for (round, reason) in (5..).zip([2009, 2161, 2019, 2003, 2051, 2035]) {
        manager.inject_once(Verb::Put, Fault::Reason(reason));
        node.accept(round..round + 1);
        site.wait_until("/ledger/delivered", round + 1);
    }
    assert_eq!(manager.numbers(), all(0..11));
}

#[test]
fn a_rollback_that_is_reported_as_a_warning_confirms_nothing() {
    let manager = Manager::up();
    manager.inject_once(Verb::Commit, Fault::Reason(2003));
    let site = Site::with_mq(&manager.to(""));
    assert_has(&site.send(0..3), &["0 delivered", "2003 MQRC_BACKED_OUT"]);
    site.send(3..4);
    assert_eq!(manager.numbers(), all(0..4));
}

#[test]
fn batches_shrink_to_the_uncommitted_limit() {
    let manager = Manager::up();
    manager.state().max_uncommitted = Some(50);
    manager.inject_once(Verb::Commit, Fault::CutAfter);
    let site = Site::with_mq(&manager.to("state_queue: STATE"));
    let node = site.start();
    node.accept(0..20_000);
    site.wait_until("/ledger/delivered", 20_000);
    assert_eq!(manager.numbers(), all(0..20_000));
}

#[test]
fn a_queue_that_is_full_thirty_times_and_smaller_than_a_batch_gets_everything_in_order() {
    for attributes in ["", "attributes: {persistence: non_persistent}"] {
        let manager = Manager::up();
        manager.change("Q", |queue| queue.max_depth = Some(10));
        let site = Site::with_mq(&manager.to(attributes));
        let (node, mut read) = (site.start(), Vec::new());
        node.accept(0..310);
        for _ in 0..30 {
            eventually("it is full, and paused", || {
                manager.numbers().len() == 10 && site.transport()["state"] == "paused"
            });
            read.extend(event_numbers(&manager.take("Q")));
        }
        site.wait_until("/ledger/delivered", 310);
        assert_eq!([read, manager.numbers()].concat(), all(0..310));
    }
}

#[test]
fn a_message_too_long_for_the_queue_or_the_channel_is_dead_lettered_and_its_neighbours_arrive() {
    let manager = Manager::up();
    manager.change("Q", |queue| queue.max_length = Some(500));
    let site = Site::with_mq(&format!(
        "{}, mapping_log: {{}}",
        manager.to("state_queue: STATE, max_message_length: 1KB")
    ));
    site.write(
        "events.jsonl",
        events(0..20)
            + &order(20, &"x".repeat(600))
            + &events(21..40)
            + &order(40, &"x".repeat(2000))
            + &events(41..60),
    );
    assert_has(&site.ok("send m events.jsonl"), &["58 delivered", "2 dead-lettered"]);
    assert_eq!(manager.numbers(), [all(0..20), all(21..40), all(41..60)].concat());
    assert_has(
        &json!(site.log("--status dead_lettered")).to_string(),
        &["2030 MQRC_MSG_TOO_BIG_FOR_Q", "2010 MQRC_DATA_LENGTH_ERROR"],
    );
}

#[test]
fn format_and_ccsid_match_the_bytes() {
    let (manager, text) = (Manager::up(), "Grüße [€] 你好");
    let site = Site::with_mq(&manager.to(""));
    site.write("events.jsonl", order(1, text));
    site.ok("send m events.jsonl");
    site.configure(&manager.to("attributes: {ccsid: 500}"), "");
    assert_has(&site.fails(1, "send m events.jsonl"), &["line 1", "CCSID 500 has no '€'"]);
    let node = site.start();
    node.post("/maps/m", order(1, "ü["));
    node.post("/transports/t", b"\0\xff");
    site.wait_until("/ledger/delivered", 3);
    let found: Vec<_> = manager
        .messages("Q")
        .into_iter()
        .map(|message| (message.text(32, 8), message.number(28), message.body))
        .collect();
    let expected = [
        ("MQSTR", 1208, format!("1,{text}").into_bytes()),
        ("MQSTR", 500, b"\xf1\x6b\xdc\x4a".into()),
        ("", 500, b"\0\xff".into()),
    ];
    assert_eq!(found, expected.map(|(format, ccsid, body)| (format.to_owned(), ccsid, body)));
}

fn site_with_every_attribute(manager: &Manager) -> Site {
    let on_transport = "attributes: {message_type: request, priority: 2, expiry: 1h, reply_to_queue: REPLY, reply_to_manager: QM2,
        report: [coa, pass_correlation_id], correlation_id: {input: text}, group_id: 'ID:4142', property.plant: P1}";
    let site = Site::with_mq(&format!("{}, initial_state: stopped", manager.to(on_transport)));
    site.edit("transport: t,", "transport: t, attributes: {priority: {input: n}, message_id: mine, group_sequence: 3, property.part: {input: text}},");
    site.write("events.jsonl", order(7, "a<b&c"));
    site.ok("send m events.jsonl");
    site.ok("transport start t");
    site.send(0..0);
    site
}

#[test]
fn attributes_come_from_the_transport_then_the_map_and_expiry_loses_the_time_queued() {
    let manager = Manager::up();
    let site = site_with_every_attribute(&manager);
    let message = &manager.messages("Q")[0];
    assert_eq!([8, 12, 40, 348, 356].map(|at| message.number(at)), [0x140, 1, 7, 3, 8]);
    assert!((30_000..36_000).contains(&message.number(16)));
    assert_eq!(
        [(32, 8), (48, 24), (72, 24), (100, 48), (324, 24)].map(|(at, length)| message.text(at, length)),
        ["MQHRF2", "mine", "a<b&c", "REPLY", "AB"]
    );
    assert_has(
        &String::from_utf8_lossy(&message.body),
        &["<Msd>jms_text</Msd>", "<usr><plant>P1</plant><part>a&lt;b&amp;c</part></usr>"],
    );

    for (event, problem) in
        [(order(10, "a"), "attribute `priority`"), (order(1, &"x".repeat(25)), "up to 24 bytes")]
    {
        site.write("events.jsonl", event);
        assert_has(&site.fails(1, "send m events.jsonl"), &["line 1", problem]);
    }
}

#[test]
#[ignore = "needs IBM's Python binding, `ibmmq`"]
fn ibms_own_binding_reads_back_each_field_and_our_listener_reads_what_it_puts() {
    let manager = Manager::up();
    let site = site_with_every_attribute(&manager);
    site.write("event", order(1, "Grüße"));
    let python = |verb: &str| {
        let mut python = Command::new("python3");
        python.arg(repository().join("tests/mq/binding.py")).args([
            format!("{}({})", manager.address.ip(), manager.address.port()).as_str(),
            verb,
            "Q",
        ]);
        let output = site.run_with(
            python
                .env("LD_LIBRARY_PATH", site.path(""))
                .stdin(std::fs::File::open(site.path("event")).unwrap()),
        );
        assert_eq!(output.code, 0, "{}", output.stderr);
        output.stdout
    };
    let message: Value = serde_json::from_str(&python("get")).unwrap();
    let expected = json!({
        "Report": 0x140, "MsgType": 1, "Priority": 7, "Persistence": 1, "MsgId": "mine", "CorrelId": "a<b&c", "GroupId": "AB",
        "MsgSeqNumber": 3, "MsgFlags": 8, "ReplyToQ": "REPLY", "ReplyToQMgr": "QM2", "body": "7,a<b&c",
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(&message[name], value, "{name}"));
    let header = &message["headers"][0];
    assert_eq!(
        [&header["Format"], &header["CodedCharSetId"], &header["mcd"]],
        [&json!("MQSTR"), &json!(1208), &json!("<mcd><Msd>jms_text</Msd></mcd>")]
    );
    assert_has(header["usr"].as_str().unwrap(), &["<part>a&lt;b&amp;c</part>"]);

    python("put");
    site.configure(
        "to: {file: {path: out}}",
        &format!("listeners: {{mq: {{from: {{wmq: {{{}, queue: Q, map: m}}}}}}}}", manager.connection()),
    );
    let _node = site.start();
    eventually("it has arrived", || site.read("out") == "1,Grüße\n");
}

#[test]
fn validate_goes_stage_by_stage_names_each_reason_and_puts_nothing() {
    let manager = Manager::down();
    let site = Site::with_mq(&manager.to("state_queue: STATE"));
    assert_has(&site.fails(1, "validate"), &["ok     library", "FAILED tcp"]);
    manager.start();
    let faults = [
        ("APP.SVRCONN", "TO.QM1", "FAILED connect", "server-connection channel"),
        ("QM1", "qm1", "FAILED connect", "2058 MQRC_Q_MGR_NAME_ERROR"),
        ("password: secret", "password: hunter2", "FAILED login", "2035 MQRC_NOT_AUTHORIZED"),
        ("queue: Q", "queue: Q2", "FAILED open", "no such queue"),
        ("STATE", "NO.STATE", "FAILED state queue", "2085"),
        ("libmqm_r.so", "missing.so", "FAILED library", "redistributable client"),
    ];
    for (good, bad, stage, cause) in faults {
        site.edit(good, bad);
        let said = site.fails(1, "validate");
        assert!(said.contains(stage) && said.contains(cause) && !said.contains("hunter2"), "{said}");
        assert_has(&site.send(0..1), &["0 delivered", cause]);
        site.edit(bad, good);
    }
    let report: Value = serde_json::from_str(&site.ok("validate --json")).unwrap();
    let stages: Vec<&Value> = report["transports"]["t"][0]["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| &stage["stage"])
        .collect();
    assert_eq!(stages, ["library", "lookup", "tcp", "connect", "login", "open", "state queue", "inquire"]);
    assert!(manager.messages("Q").is_empty() && site.transport()["ledger"]["queued"] == 6);
}

#[test]
fn validate_opens_all_that_delivery_will_and_every_failed_open_ends_in_good_order() {
    let manager = Manager::up();
    let site = Site::with_mq(&manager.to("state_queue: STATE, reply_queue: REPLIES"));
    let expect = |parts: &[&str]| assert_has(&site.fails(1, "validate t"), parts);
    manager.state().denied.insert("Q", OUTPUT);
    expect(&["FAILED open", "2035"]);
    manager.state().denied = [("STATE", INPUT)].into();
    expect(&["FAILED state queue", "2035"]);
    assert_has(&site.send(0..1), &["0 delivered", "2035"]);
    manager.state().denied.clear();
    expect(&["FAILED reply queue", "no such queue"]);
    manager.change("REPLIES", |queue| queue.is_remote = true);
    expect(&["FAILED reply queue", "only a local queue can be read"]);
    manager.change("REPLIES", |queue| queue.is_remote = false);
    assert_eq!(manager.state().dropped, 0);
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    assert_has(
        &site.ok("validate --round-trip BACKOUT"),
        &["may put and get on STATE", "ok     back out", "ok     compare"],
    );
}

#[test]
fn any_manager_a_tables_url_a_long_password_and_a_name_reach_the_library() {
    let manager = Manager::up();
    let password = "p".repeat(600);
    let tls = format!(
        "tls: {{key_repository: k.p12, key_repository_password: {password}}}, application_name: line 3"
    );
    let mut site = Site::with_mq("");
    for name in ["manager: '*',", "manager: '',", ""] {
        site.configure(&manager.to(&tls).replace("manager: QM1,", name), "");
        site.ok("validate t");
    }
    assert_has(&manager.state().login, &["application=line 3\n", &password]);

    let login = "queue: Q, user: app, password: secret, password_in_clear: true, library: libmqm_r.so";
    site.configure(&format!("to: {{wmq: {{ccdt_url: 'http://me:hunter2@localhost/t.json', {login}}}}}"), "");
    let said = site.fails(1, "validate t");
    assert!(said.contains("cannot read the table") && !said.contains("hunter2"), "{said}");
    let channel =
        json!({"name": "APP.SVRCONN", "host": manager.address.ip(), "port": manager.address.port()});
    site.write("table", channel.to_string());
    let table = site.path("table");
    site.set_env("MQ_WEB_TABLE", table.to_str().unwrap());
    site.ok("validate t");
    site.set_env("HOME", "/nowhere");
    assert_has(&site.fails(1, "validate t"), &["2009", "under HOME"]);
}

#[test]
fn the_rest_transport_goes_by_mqs_reason_code_and_needs_no_right_to_browse() {
    let sink = Sink::answering(|request| match request.text() {
        "" => "403 Forbidden",
        "0,event" => {
            "500 Error\n\n{\"error\": [{\"type\": \"java\", \"completionCode\": 2, \"reasonCode\": 2030}]}"
        }
        "2,event" => {
            "500 Error\n\n{\"error\": [{\"type\": \"java\", \"completionCode\": 2, \"reasonCode\": 2053}]}"
        }
        _ => "201 Created",
    });
    let site = Site::new(&format!(
        "to: {{wmq_rest: {{url: 'http://{}/', manager: QM1, queue: Q, user: app}}}}",
        sink.address
    ));
    assert_has(&site.ok("validate t"), &["may not browse"]);
    let node = site.start();
    node.accept(0..2);
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["dead_lettered"], 1);
    node.accept(2..3);
    site.wait_for_problem("at its MAXDEPTH");
    sink.answer(|_| "401 Unauthorized");
    assert_has(&site.fails(1, "validate t"), &["see `user` and `password`"]);
}

#[test]
fn tls_and_a_channel_table_reach_the_library() {
    let manager = Manager::up();
    let tls = "tls: {key_repository: /keys/app.kdb, key_repository_password: stashed, label: app, peer_name: CN=QM1}, heartbeat: 1m";
    let site = Site::with_mq(&manager.to(tls));
    site.ok("validate");
    let expected = [
        "cipher=ANY_TLS12_OR_HIGHER\n",
        "repository=/keys/app\n",
        "stash=stashed\n",
        "label=app\n",
        "peer=CN=QM1\n",
        "heartbeat=60\n",
    ];
    assert_has(&manager.state().login, &expected);

    let connection = json!([{"host": manager.address.ip(), "port": manager.address.port()}]);
    site.write(
        "ccdt.json",
        json!({"channel": [{"name": "APP.SVRCONN", "clientConnection": {"connection": connection}}]})
            .to_string(),
    );
    site.configure("to: {wmq: {ccdt: ccdt.json, manager: QM1, queue: Q, user: app, password: secret, library: libmqm_r.so}}", "");
    assert_has(&site.fails(2, "check"), &["in the clear"]);
    site.edit("user: app", "user: app, password_in_clear: true");
    assert_has(&site.send(0..1), &["1 delivered"]);
}

#[test]
fn names_and_attributes_are_checked_by_ibms_rules() {
    let (manager, site) = (Manager::down(), Site::empty());
    let cases = [
        ("queue: Q", "queue: MY-QUEUE", "1 to 48 letters"),
        ("APP.SVRCONN", "A.CHANNEL.NAME.TOO.LONG", "1 to 20 letters"),
        ("queue: Q", "queue: Q, attributes: {priorty: 1}", "did you mean `priority`"),
        ("queue: Q", "queue: Q, attributes: {priority: 10}", "from 0 to 9"),
        ("queue: Q", "queue: Q, attributes: {property.in: 1}", "for selectors"),
        ("queue: Q", "queue: Q, attributes: {property.JMSPriority: 1}", "JMS keeps this name"),
        ("queue: Q", "queue: Q, attributes: {byte_property.a: 128}", "a Java `byte`"),
        ("queue: Q", "queue: Q, topic: a", "either `queue` or `topic`"),
        ("queue: Q", "topic: a/#", "cannot have the levels"),
        ("queue: Q", "queue: Q, attributes: {group_id: {input: txt}}", "did you mean `text`"),
        ("queue: Q, }}", "queue: Q, state_queue: S}}, concurrency: 2", "`concurrency: 1`"),
    ];
    for (good, bad, problem) in cases {
        site.configure(&manager.to(""), "");
        site.edit(good, bad);
        assert_has(&site.fails(2, "check"), &["towline.yaml:", problem]);
    }
}

#[test]
fn the_rest_transport_asks_for_persistence_and_takes_only_text() {
    let sink = Sink::answering(|_| "201 Created");
    let rest =
        format!("url: 'http://{}/', manager: QM1, queue: A/B, user: app, password: secret", sink.address);
    let site = Site::new(&format!(
        "to: {{wmq_rest: {{{rest}, attributes: {{priority: 4, correlation_id: {{input: text}}, reply_to_queue: R}}}}}}"
    ));
    site.send(0..1);
    let request = &sink.requests()[0];
    assert_eq!(
        (request.first_line.as_str(), request.text()),
        ("POST /ibmmq/rest/v3/messaging/qmgr/QM1/queue/A%2FB/message HTTP/1.1", "0,event")
    );
    let names = [
        "ibm-mq-md-persistence",
        "ibm-mq-md-priority",
        "ibm-mq-md-replyto",
        "content-type",
        "authorization",
        "ibm-mq-rest-csrf-token",
    ];
    assert_eq!(
        names.map(|name| request.header(name).unwrap()),
        ["persistent", "4", "R", "text/plain;charset=utf-8", "Basic YXBwOnNlY3JldA==", "-"]
    );
    assert_eq!(
        request.header("ibm-mq-md-correlationid").unwrap(),
        format!("ID:6576656e74{}", "0".repeat(38))
    );
    assert_eq!(site.start().post("/transports/t", b"\xff").status(), 422);
    site.edit("priority: 4", "ccsid: 500");
    assert_has(&site.fails(2, "check"), &["REST API takes only"]);
}
