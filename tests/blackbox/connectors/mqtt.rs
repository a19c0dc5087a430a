//! The `mqtt` transport and listener, against Mosquitto and against a broker that misbehaves on demand.

mod session;

use std::fs::File;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}";

/// A packet's first byte and its content. These tests keep each one under 128 bytes.
fn packet(stream: &mut Stream) -> Option<(u8, Vec<u8>)> {
    let mut head = [0; 2];
    stream.read_exact(&mut head).ok()?;
    let mut content = vec![0; head[1].into()];
    stream.read_exact(&mut content).ok().map(|()| (head[0], content))
}

/// The packet id and the event's number of a version 5 publication on the topic `t`.
fn publication(stream: &mut Stream) -> Option<([u8; 2], u64)> {
    let (_, content) = packet(stream).filter(|(kind, _)| *kind == 0x32)?;
    Some((
        [content[3], content[4]],
        numbers(str::from_utf8(&content[6 + usize::from(content[5])..]).unwrap())[0],
    ))
}

fn acknowledge(stream: &mut Stream, [high, low]: [u8; 2]) {
    _ = stream.get_mut().write_all(&[0x40, 2, high, low]);
}

/// A site that publishes to a broker with this Receive Maximum, and the numbers that each connection brought.
fn site_with_mock(
    window: u8,
    talk: impl Fn(&mut Stream, &mut Vec<u64>) + Send + Sync + 'static,
) -> (Site, Arc<Mutex<Vec<Vec<u64>>>>) {
    let (address, seen) = (free_address(), Arc::new(Mutex::new(Vec::new())));
    let record = seen.clone();
    serve(address, None, move |mut stream| {
        let (mut record, mut brought) = (record.lock().unwrap(), Vec::new());
        packet(&mut stream);
        _ = stream.get_mut().write_all(&[0x20, 6, 0, 0, 3, 0x21, 0, window]);
        talk(&mut stream, &mut brought);
        record.push(brought);
    });
    (Site::new(&format!("to: {{mqtt: {{{}, topic: t}}}}", place(address))), seen)
}

fn place(address: SocketAddr) -> String {
    format!("host: {}, port: {}", address.ip(), address.port())
}

#[test]
fn a_message_whose_own_acknowledgement_never_came_is_the_one_sent_again() {
    let (site, seen) = site_with_mock(100, |stream, brought| {
        while let Some((id, number)) = publication(stream) {
            brought.push(number);
            if brought.len() != 5 {
                acknowledge(stream, id);
            }
            if brought.len() == 10 {
                break;
            }
        }
    });
    let node = site.start();
    node.accept(0..10);
    site.wait_until("/ledger/delivered", 10);
    node.stop();
    assert_eq!(*seen.lock().unwrap(), [all(0..10), vec![4]]);
}

#[test]
fn no_more_are_in_flight_than_the_broker_takes() {
    let (site, seen) = site_with_mock(2, |stream, brought| {
        while let (Some(first), Some(second)) = (publication(stream), publication(stream)) {
            // A third would have been written along with these.
            assert!(stream.buffer().is_empty());
            brought.extend([first.1, second.1]);
            _ = stream.get_mut().write_all(&[[0x40, 2], first.0, [0x40, 2], second.0].concat());
        }
    });
    site.send(0..500);
    assert_eq!(*seen.lock().unwrap(), [all(0..500)]);
}

#[test]
fn a_message_that_the_broker_hangs_up_on_is_moved_aside() {
    let (site, _) = site_with_mock(100, |stream, _| {
        while let Some((id, number)) = publication(stream) {
            if number == 3 {
                _ = stream.get_mut().write_all(&[0xe0, 1, 0x95]);
                return;
            }
            acknowledge(stream, id);
        }
    });
    let node = site.start();
    node.accept(0..10);
    let ledger = site.wait_until("/depth", 0)["ledger"].take();
    assert_eq!([&ledger["delivered"], &ledger["dead_lettered"]], [9, 1]);
}

#[test]
fn a_broker_that_denies_the_one_topic_costs_no_message() {
    let (site, _) = site_with_mock(100, |stream, _| {
        while let Some((id, _)) = publication(stream) {
            _ = stream.get_mut().write_all(&[0x40, 3, id[0], id[1], 0x87]);
        }
    });
    assert_has(&site.send(0..1), &["0 delivered", "1 queued", "not authorised"]);
    assert_eq!(site.status()["transports"]["t"]["ledger"]["dead_lettered"], 0);
}

#[test]
fn settings_and_values_that_a_broker_would_choke_on_are_refused_at_once() {
    let site = Site::new("to: {mqtt: {host: localhost, port: 1, topic: '{{ text }}/a'}}");
    for text in ["a/b", "+", "#", "$SYS", r"a\u0000b", r"\uffff"] {
        site.write("in", order(1, text));
        assert_has(&site.fails(1, "map render m in"), &["line 1", "topic"]);
    }
    for (settings, expected) in [
        ("host: h, topic: a/#", "`+` or `#`"),
        ("host: h, topic: a, qos: 2", "0 or 1"),
        ("host: h, topic: a, user: u, password: p", "password_in_clear"),
    ] {
        site.configure(&format!("to: {{mqtt: {{{settings}}}}}"), "");
        assert_has(&site.fails(2, "check"), &[expected]);
    }
    site.configure(FILE, "listeners: {in: {from: {mqtt: {host: h, topic: 'a/#/b', map: m}}}}");
    assert_has(&site.fails(2, "check"), &["from.mqtt.topic"]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn each_version_publishes_on_its_topic_and_can_retain() {
    let server = Server::up("mosquitto");
    for (settings, has_id) in [("version: v5", true), ("version: v3.1.1", false), ("qos: 0", true)] {
        let site = Site::new(&format!(
            "to: {{mqtt: {{{}, topic: 'out/{{{{ text }}}}', retain: true, {settings}}}}}, mapping_log: {{}}",
            server.login()
        ));
        site.write("in", order(1, "größe") + &order(2, "größe"));
        site.ok("send m in");
        let id = if has_id {
            format!("towline-id:{}", site.log("")[1]["id"].as_str().unwrap())
        } else {
            String::new()
        };
        let retained = output_of(&mut server.mosquitto("sub", "-V 5 -t out/# -C 1 -W 30 -F %t|%r|%p|%P"));
        assert_eq!(retained, format!("out/größe|1|2,größe|{id}\n"));
    }
}

fn site_listening(server: &Server, transport: &str, settings: &str) -> Site {
    let site = Site::empty();
    let listener = format!("{{{}, topic: [in/+/n, other/#], map: m, {settings}}}", server.login());
    site.configure(
        &format!("{FILE}, {transport}"),
        &format!("listeners: {{mqtt: {{from: {{mqtt: {listener}}}}}}}"),
    );
    site
}

fn publish(server: &Server, numbers: Range<u64>) {
    server.home.write("lines", events(numbers));
    output_of(server.mosquitto("pub", "-t in/a/n -l").stdin(File::open(server.home.path("lines")).unwrap()));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn the_topic_is_a_field_and_a_retained_or_bad_message_comes_once() {
    for version in ["v5", "v3.1.1"] {
        let mut server = Server::up("mosquitto");
        output_of(&mut server.mosquitto("pub", r#"-t other/x/y -r -m {"n":0}"#));
        let site = site_listening(&server, "", &format!("version: {version}"));
        site.edit(
            "text: string",
            "topic: {type: string, path: mqtt.topic}, line: {type: string, path: 'mqtt.levels[1]'}",
        );
        let _node = site.start_subscribed();
        for message in [
            "-t in/b/n -m nonsense",
            r#"-t in/b/n -m {"n":5,"mqtt":{"topic":"forged"}}"#,
            "-t in/b/n -n",
            "-t in/b/n -n -r",
            r#"-t in/b/n -m [{"n":1},{"n":2}]"#,
        ] {
            output_of(&mut server.mosquitto("pub", message));
        }
        site.wait_until("/ledger/delivered", 3);
        server.end(Signal::TERM);
        server.start();
        publish(&server, 3..4);
        eventually("the last has come", || site.read("out").contains("3,"));
        assert_eq!(site.read("out"), "0,other/x/y,x\n1,in/b/n,b\n2,in/b/n,b\n3,in/a/n,a\n");
        // Only version 5 shows that an empty message merely clears a retained one.
        assert_eq!(site.ledger("DEAD.LETTER")["queued"], if version == "v5" { 3 } else { 4 });
        assert_has(&site.browse("DEAD.LETTER --origin mqtt")[0].to_string(), &["nonsense", "topic in/b/n"]);
        assert_has(&site.browse("DEAD.LETTER --grep in/b/n")[0].to_string(), &["nonsense"]);
        assert_has(&site.log("--status refused --grep in/b/n")[0].to_string(), &["nonsense"]);
        assert_eq!(site.gaps(), []);
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn what_is_published_while_the_node_is_away_or_not_yet_synced_is_kept() {
    let server = Server::up("mosquitto");
    let mut site = site_listening(&server, "", "");
    let faults = Faults::install(&mut site);
    site.start_subscribed().stop();
    publish(&server, 0..50);
    let node = site.start_subscribed();
    site.wait_until("/ledger/delivered", 50);
    node.stop();

    let (node, _) = (site.start_subscribed(), faults.on("fail-sync"));
    publish(&server, 50..100);
    eventually("it has tried", || site.read("stderr").contains("messages wait at"));
    drop(node);
    faults.off("fail-sync");
    let _node = site.start();
    eventually("all have arrived", || numbers(&site.read("out")).ends_with(&all(50..100)));
    assert!(numbers(&site.read("out")).starts_with(&all(0..51)));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_full_queue_withholds_acknowledgements_and_the_pings_go_on() {
    let server = Server::up("mosquitto");
    let relay = Relay::to(server.address).unwrap();
    let site = site_listening(&server, "store_and_forward: {max_storage: 20KB}", "keep_alive: 1s");
    site.write("more.yaml", site.read("more.yaml").replace(&place(server.address), &place(relay.address)));
    site.ok("transport stop t");
    let _node = site.start_subscribed();
    publish(&server, 0..5000);
    site.wait_for_problem("messages wait at");
    // Ten pings span five times the keep-alive.
    let written = relay.bytes(Direction::Out);
    eventually("it has pinged on", || relay.bytes(Direction::Out) >= written + 20);
    site.ok("transport start t");
    site.wait_until("/ledger/delivered", 5000);
    assert_eq!((numbers(&site.read("out")), relay.connections()), (all(0..5000), 1));
    assert_eq!(site.transport()["ledger"]["refused"], 0);
    site.wait_for_no_trouble();
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_websocket_carries_small_and_large_messages_both_ways() {
    let authority = Authority::new();
    let server = Server::up_with("mosquitto", &authority, &[("PROTOCOL", "websockets".into())]);
    let (host, port) = (server.tls_address.ip(), server.tls_address.port());
    let secure = format!("host: {host}, port: {port}, user: app, password: secret, tls: {{ca_file: ca.pem}}");
    let publisher = Site::new(&format!("to: {{mqtt: {{{secure}, websocket: /mqtt, topic: in}}}}"));
    authority.install(&publisher);
    assert_has(&publisher.ok("validate t"), &["/mqtt carries MQTT"]);
    let site = Site::empty();
    let source = format!("{{{}, websocket: /mqtt, topic: in, transport: t}}", server.login());
    site.configure(FILE, &format!("listeners: {{in: {{from: {{mqtt: {source}}}}}}}"));
    let (_subscriber, node) = (site.start_subscribed(), publisher.start());
    node.accept(0..2000);
    let large = "x".repeat(90_000);
    node.post("/maps/m", order(2000, &large));
    eventually("the large one has come", || site.read("out").ends_with(&format!("2000,{large}\n")));
    assert_eq!(numbers(&site.read("out")), all(0..2001));
}

#[test]
fn a_web_server_with_no_websocket_at_that_path_is_named() {
    let sink = Sink::answering(|_| "404 Not Found");
    let (host, port) = (sink.address.ip(), sink.address.port());
    let site = Site::new(&format!("to: {{mqtt: {{host: {host}, port: {port}, websocket: /ws, topic: a}}}}"));
    assert_has(&site.fails(1, "validate t"), &["FAILED websocket", "404"]);
}
