//! What becomes of an `mqtt` listener's session: changed filters, lost messages, and others that use its name.

use std::io::Write;

use rustix::process::Signal;

use super::{FILE, packet, place, publish, site_listening};
use crate::support::*;

fn publish_one(server: &Server, topic: &str, number: u64, options: &str) {
    output_of(
        &mut server.mosquitto(
            "pub",
            format!("-t {topic} -m {} {options}", events(number..number + 1).trim()).trim(),
        ),
    );
}

fn wait_for_subscriptions(site: &Site, count: usize) {
    eventually("it has subscribed", || site.read("stderr").matches("subscribed to").count() == count);
}

fn edit_listener(site: &Site, old: &str, new: &str) {
    site.write("more.yaml", site.read("more.yaml").replace(old, new));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_filter_that_leaves_the_settings_leaves_the_session_and_a_new_one_gets_its_retained_message() {
    for version in ["v5", "v3.1.1"] {
        let server = Server::up("mosquitto");
        publish_one(&server, "new/a", 1, "-r");
        let site = site_listening(&server, "", &format!("version: {version}"));
        let node = site.start_subscribed();
        edit_listener(&site, "in/+/n, other/#", "in/a/+, other/kept");
        site.ok("reload");
        wait_for_subscriptions(&site, 2);
        publish_one(&server, "other/removed", 98, "");
        let properties = "response-topic r,correlation-data c,message-expiry-interval 900,payload-format-indicator 1,user-property a b";
        publish_one(
            &server,
            "in/a/n",
            0,
            &format!("-V 5 -D publish {}", properties.replace(',', " -D publish ")),
        );
        site.wait_until("/ledger/delivered", 1);
        node.stop();

        edit_listener(&site, "other/kept", "new/+");
        let _node = site.start_subscribed();
        publish_one(&server, "other/kept", 99, "");
        publish_one(&server, "in/a/n", 2, "");
        eventually("the last has come", || site.read("out").contains("2,"));
        assert_eq!((numbers(&site.read("out")), site.gaps()), (all(0..3), vec![]), "{version}");
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_session_that_the_broker_has_forgotten_is_a_gap() {
    for version in ["v5", "v3.1.1"] {
        let mut server = Server::up("mosquitto");
        let site = site_listening(&server, "", &format!("version: {version}"));
        site.start_subscribed().stop();
        site.start_subscribed().stop();
        assert_eq!(site.gaps(), []);
        // Mosquitto saves its sessions only when it stops in good order.
        server.end(Signal::KILL);
        server.start();
        let _node = site.start_subscribed();
        site.wait_for_problem("no longer had the session");
        site.ok("status --acknowledge");
        site.wait_until_well();
        server.end(Signal::KILL);
        server.start();
        eventually("the second loss is recorded", || site.gaps() == [None, None]);
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn what_mosquitto_drops_from_a_full_queue_is_a_gap_of_that_size_and_a_burst_is_not_dropped() {
    let mut server = Server::up("mosquitto");
    server.end(Signal::TERM);
    server.home.write(
        "mosquitto.conf",
        server.home.read("mosquitto.conf").replace("max_queued_messages 10000000\n", ""),
    );
    server.start();
    let site = site_listening(&server, "store_and_forward: {max_storage: 20KB}", "");
    site.ok("transport stop t");
    let node = site.start_subscribed();
    publish(&server, 0..8000);
    site.ok("transport start t");
    site.wait_until("/ledger/delivered", 8000);
    node.stop();

    publish(&server, 8000..9500);
    let _node = site.start_subscribed();
    site.wait_until("/ledger/delivered", 9000);
    publish(&server, 9500..9501);
    eventually("the gap is recorded", || site.gaps() == [Some(500)]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn messages_of_qos_0_that_find_no_room_before_a_stop_are_a_gap() {
    let server = Server::up("mosquitto");
    let site = site_listening(&server, "store_and_forward: {max_storage: 1KB}", "");
    site.ok("transport stop t");
    let node = site.start_subscribed();
    server.home.write("lines", events(0..100));
    let lines = std::fs::File::open(server.home.path("lines")).unwrap();
    output_of(server.mosquitto("pub", "-t in/a/n -l -q 0").stdin(lines));
    site.wait_for_problem("messages wait at");
    node.stop();
    assert_eq!(site.gaps(), [Some(100 - site.transport()["depth"].as_u64().unwrap())]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_full_dead_letter_queue_holds_the_listener_and_says_so() {
    let server = Server::up("mosquitto");
    let site = site_listening(&server, "", "");
    site.extend("queues: {DEAD.LETTER: {local: {max_depth: 1}}}");
    let _node = site.start_subscribed();
    for body in ["first", "second"] {
        output_of(&mut server.mosquitto("pub", &format!("-t in/a/n -m {body}")));
    }
    publish(&server, 0..1);
    site.wait_for_problem("and DEAD.LETTER is full");
    assert_eq!(site.ok("queue get DEAD.LETTER"), "first\n");
    site.wait_until("/ledger/delivered", 1);
    site.wait_for_no_trouble();
    let status = site.status();
    assert_eq!([&status["listeners"]["mqtt"]["refused"], &status["maps"]["m"]["failed"]], [2, 2]);
}

#[test]
fn a_shorter_session_expiry_than_was_asked_for_is_trouble_until_it_is_accepted() {
    let address = free_address();
    serve(address, None, |mut stream| {
        while let Some((kind, _)) = packet(&mut stream) {
            let answer: &[u8] = match kind {
                0x10 => &[0x20, 8, 1, 0, 5, 0x11, 0, 0, 0x0e, 0x10],
                0x82 => &[0x90, 4, 0, 1, 0, 1],
                0xc0 => &[0xd0, 0],
                _ => return,
            };
            _ = stream.get_mut().write_all(answer);
        }
    });
    let site = Site::empty();
    site.configure(
        FILE,
        &format!("listeners: {{in: {{from: {{mqtt: {{{}, topic: t, map: m}}}}}}}}", place(address)),
    );
    let _node = site.start_subscribed();
    site.wait_for_problem("`session_expiry: 1h`");
    edit_listener(&site, "map: m", "map: m, session_expiry: 1h");
    site.ok("reload");
    wait_for_subscriptions(&site, 2);
    site.wait_until_well();
}

#[test]
fn two_connections_cannot_have_one_client_id_at_one_broker() {
    let site = Site::empty();
    let listener = |name, settings| format!("{name}: {{from: {{mqtt: {{topic: a, map: m, {settings}}}}}}}");
    let transport = |name, settings| format!("{name}: {{to: {{mqtt: {{topic: a, {settings}}}}}}}");
    let own = "host: localhost, client_id: x";
    for (listeners, transports, other) in [
        (
            vec![listener("a", own)],
            vec![transport("b", "host: 127.0.0.1, client_id: x")],
            Some("listener `a`"),
        ),
        (
            vec![listener("a", own), listener("b", "connections: 'h,LOCALHOST', client_id: x")],
            vec![],
            Some("listener `a`"),
        ),
        (vec![], vec![transport("a", own), transport("b", own)], Some("transport `a`")),
        (
            vec![listener("a", "host: h")],
            vec![transport("b", "host: h, client_id: towline-N-a")],
            Some("listener `a`"),
        ),
        (vec![listener("a", own)], vec![transport("b", "host: localhost, port: 1884, client_id: x")], None),
        (
            vec![listener("a", own), listener("b", "host: localhost")],
            vec![transport("c", "host: localhost")],
            None,
        ),
    ] {
        let (listeners, transports) = (listeners.join(", "), transports.join(", "));
        site.configure(FILE, &format!("listeners: {{{listeners}}}\ntransports: {{{transports}}}"));
        site.edit("include:", "node: {name: N}\ninclude:");
        match other {
            Some(other) => assert_has(&site.fails(2, "check"), &[other, "client_id"]),
            None => _ = site.ok("check"),
        }
    }
}

#[test]
fn a_listeners_setting_that_would_be_ignored_fails_check() {
    let site = Site::empty();
    for (listener, expected) in [
        ("format: csv, from: {mqtt: {host: h, topic: a, transport: t}}", "format"),
        ("from: {mqtt: {host: h, topic: a, map: m, version: v3.1.1, session_expiry: 1h}}", "version 5"),
        ("from: {mqtt: {host: h, topic: a, map: m, client_id: '{{ n }}'}}", "placeholder"),
        ("from: {amqp: {host: h, address: '{{ n }}', map: m}}", "placeholder"),
    ] {
        site.configure(FILE, &format!("listeners: {{in: {{{listener}}}}}"));
        assert_has(&site.fails(2, "check"), &[expected]);
    }
}
