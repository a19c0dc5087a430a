//! Switching a running node over to edited files.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn a_hundred_reloads_under_load_lose_double_and_reorder_nothing() {
    let (sink, address) = (Sink::up(), free_address());
    let (hub, site, is_done) =
        (Site::hub(address, "", "Q: {local: {}}"), Site::empty(), AtomicBool::new(false));
    let configure = |round: u64| {
        let batch = format!("batch: {{max_messages: {}}}", 10 + round);
        let maps = format!(
            "maps: {{both: {{transport: [t, u], inputs: {{n: int64}}, payload: {{template: '{{{{ $sequence }}}},{round}'}}}}}}"
        );
        site.configure(
            &format!("{}, {batch}, mapping_log: {{files: {}}}", sink.to("lines"), 10 + round),
            &format!("{maps}\ntransports: {{u: {{{}, {batch}}}}}", to_hub(address, "")),
        );
    };
    configure(0);
    let (_hub, node) = (hub.start(), site.start());
    let post = || {
        let (mut client, mut sent) = (node.client(), 0);
        while !is_done.load(Ordering::Relaxed) && sent < 200_000 {
            assert_eq!(client.post("/maps/both", "", events(0..5)).unwrap().status(), 202);
            sent += 5;
        }
        sent
    };
    let sent: u64 = std::thread::scope(|scope| {
        let callers = [scope.spawn(post), scope.spawn(post)];
        for round in 1..=100 {
            configure(round);
            assert_has(&site.ok("reload"), &["map both, transport t, transport u"]);
        }
        is_done.store(true, Ordering::Relaxed);
        callers.map(|caller| caller.join().unwrap()).iter().sum()
    });
    hub.wait_for_depth("Q", sent);
    site.wait_until("/depth", 0);
    assert!(sink.numbers() == all(1..sent + 1) && hub.take_numbers("Q") == all(1..sent + 1));
    assert_eq!(site.log("--status delivered").len() as u64, sent);
}

#[test]
fn what_has_not_changed_is_undisturbed() {
    let (first, second) = (Sink::up(), Sink::up());
    let site = Site::empty();
    let more = |to: &Sink, lease: &str| {
        let map = "{transport: [t, u], inputs: {n: int64, text: string}, on_change: {}, payload: {ascii: }}";
        format!(
            "transports: {{u: {{{}}}}}\nmaps: {{steady: {map}}}\nqueues: {{Q: {{local: {{lease: {lease}}}}}}}",
            to.to("lines")
        )
    };
    site.configure(&first.to("lines"), &more(&Sink::down(), "1m"));
    site.edit("'127.0.0.1:0'", "'127.0.0.1:0', token: sesame");
    let node = site.start();
    let mut client = node.client();
    client.post("/maps/steady", "", events(0..1)).unwrap();
    node.put("Q", "held");
    let lease = node.call("Q/get")["lease"].take();
    first.wait_for(1);

    site.write("more.yaml", format!("# a comment\n{}", more(&second, "2m")));
    kill_process(Pid::from_child(&node.child), Signal::HUP).unwrap();
    assert_eq!(second.wait_for(1), [0]);
    assert_eq!(client.post("/maps/steady", "", events(0..2)).unwrap().json()["filtered"], 1);
    assert_eq!((first.wait_for(2), first.connections()), (vec![0, 1], (1, 0)));
    assert_eq!(node.call(&format!("Q/commit?lease={}", lease.as_str().unwrap()))["messages"], 1);
    assert_has(&site.ok("reload"), &["nothing has changed"]);
    assert_has(&site.ok("log audit"), &["SIGHUP  reload", r#""changed":["transport u","queue Q"]"#]);
}

#[test]
fn a_bad_file_or_a_taken_port_keeps_the_old_configuration() {
    let sink = Sink::up();
    let site = Site::new(&sink.to("lines"));
    assert_has(&site.fails(1, "reload"), &["needs a running node"]);
    let node = site.start();
    site.edit(&sink.address.to_string(), &free_address().to_string());
    let cases = [
        ("maps: {x: {transport: nowhere}}".into(), 2, "more.yaml:1"),
        ("node: {name: OTHER}".into(), 2, "needs a restart"),
        (
            "transports: {p: {to: {file: {path: p}}, custom_payload: {plugin: missing.wasm}}}".into(),
            2,
            "missing.wasm",
        ),
        (format!("listeners: {{more: {{from: {{http: {{bind: '{}'}}}}}}}}", sink.address), 1, "in use"),
        ("listeners: {more: {from: {file: {folder: towline.yaml, map: m}}}}".into(), 1, "cannot use"),
    ];
    for (round, (more, code, cause)) in (0..).zip(cases) {
        site.write("more.yaml", more);
        assert_has(&site.fails(code, "reload"), &[cause]);
        node.accept(round..round + 1);
        assert_eq!(sink.wait_for(round as usize + 1), all(0..round + 1));
        assert_has(&site.fails(1, "status --check"), &["the last reload failed"]);
    }
    site.configure(&sink.to("lines"), "");
    site.ok("reload");
    site.ok("status --check");
}

#[test]
fn a_renamed_transports_backlog_is_kept_past_its_ttl_and_can_be_moved() {
    let sink = Sink::down();
    let site = Site::new(&format!("{}, store_and_forward: {{ttl: 1h}}", sink.to("lines")));
    let node = site.start();
    node.accept(0..4);
    site.edit("  t: ", "  renamed: ");
    site.edit("transport: t", "transport: renamed");
    assert_has(
        &site.ok("reload"),
        &["added    transport renamed", "removed  transport t", "kept     4 messages for t"],
    );
    assert!(site.status()["queues"]["t"]["first_expiry_in_seconds"].is_null());
    sink.start(None);
    assert_has(&site.ok("queue retry t --to renamed"), &["retried 4 messages"]);
    node.accept(4..5);
    assert_eq!(sink.wait_for(5), all(0..5));
}

#[test]
fn listeners_come_and_go_and_a_changed_plugin_or_secret_file_counts() {
    let (sink, site, address) = (Sink::up(), Site::empty(), free_address());
    site.write("token", "old");
    site.stage_shipped();
    let to =
        format!("to: {{http: {{url: 'http://{}/', auth: {{bearer: '${{file:token}}'}}}}}}", sink.address);
    site.configure(
        &to,
        "transports: {p: {to: {file: {path: out}}, custom_payload: {plugin: cloudevents.wasm}}}",
    );
    let node = site.start();

    site.write("token", "new");
    site.stage_wat("", "");
    std::fs::rename(site.path("staging/unruly.wasm"), site.path("staging/cloudevents.wasm")).unwrap();
    site.extend(&format!("listeners: {{more: {{from: {{http: {{bind: '{address}'}}}}}}}}"));
    assert_has(
        &site.ok("reload"),
        &["added    listener more", "changed  transport t, plugin cloudevents.wasm"],
    );
    assert_eq!(Client::connect(address).post("/maps/m", "", events(0..1)).unwrap().status(), 202);
    sink.wait_for(1);
    assert_eq!(sink.requests()[0].header("authorization"), Some("Bearer new"));

    site.write("more.yaml", "");
    assert_has(&site.ok("reload"), &["removed  listener more"]);
    assert!(std::net::TcpStream::connect(address).is_err());
    node.stop();
}

#[test]
fn a_reload_that_is_undone_has_dropped_nothing_and_the_console_can_reload_itself() {
    let (held, taken) = ("to: {file: {path: out}}, initial_state: stopped", Sink::up().address);
    let site = Site::new(held);
    let node = site.start();
    node.accept(0..3);
    site.configure(
        &format!("{held}, store_and_forward: {{ttl: 1ms}}"),
        &format!("console: {{bind: '{taken}'}}"),
    );
    assert_has(&site.fails(1, "reload"), &["console", "in use"]);
    assert_eq!(site.transport()["depth"], 3);

    site.write("more.yaml", "console: {host_names: proxy.example}");
    assert_eq!(
        site.console().json("POST /api/reload")["changed"],
        serde_json::json!(["transport t", "console"])
    );
    site.wait_until("/ledger/expired", 3);
}

#[test]
fn a_caller_that_gets_no_answers_learns_of_a_reload_within_a_frame_or_two() {
    let (site, address) = (Site::empty(), free_address());
    let listener = |limit| {
        format!(
            "listeners: {{line: {{from: {{tcp: {{bind: '{address}', map: m, ack: none, max_connections: {limit}}}}}}}}}"
        )
    };
    site.configure("to: {file: {path: out}}", &listener(5));
    let (node, Client(mut stream)) = (site.start(), Client::connect(address));
    site.write("more.yaml", listener(6));
    // Each frame follows the last one's acceptance, or the end of the connection.
    for number in 0..100_000 {
        if stream.get_mut().write_all(events(number..number + 1).as_bytes()).is_err() {
            break;
        } else if number == 3 {
            kill_process(Pid::from_child(&node.child), Signal::HUP).unwrap();
        }
        let has_ended = || site.read("stderr").contains("reloaded");
        eventually("it is accepted", || site.transport()["ledger"]["accepted"] == number + 1 || has_ended());
        assert!(number < site.transport()["ledger"]["accepted"].as_u64().unwrap() + 2);
    }
}
