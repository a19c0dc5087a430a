//! The `amqp` listener, against brokers that are set up as their users have them.

use std::process::Command;

use crate::support::rabbit::{Rabbit, integer, long, string, table};
use crate::support::*;

/// A site with a listener for each of these addresses, named after it.
fn site_reading(server: &Server, addresses: &[&str], settings: &str) -> Site {
    let site = Site::empty();
    let listeners = addresses.iter().map(|address| {
        let name = address.trim_start_matches("/queues/");
        format!("{name}: {{from: {{amqp: {{{}, address: {address}, map: m, {settings}}}}}}}", server.login())
    });
    site.configure(
        "to: {file: {path: out}}",
        &format!("listeners: {{{}}}", Vec::from_iter(listeners).join(", ")),
    );
    site
}

/// Waits for this many events, and gives their numbers.
#[track_caller]
fn delivered(site: &Site, count: u64) -> Vec<u64> {
    site.wait_until("/ledger/delivered", count);
    numbers(&site.read("out"))
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn dead_lettered_messages_and_odd_headers_arrive_from_each_type_of_queue() {
    let server = Server::up("rabbitmq");
    let mut rabbit = Rabbit::connect(&server);
    let nested = [&b"F"[..], &table(&[("k", string("v"))])].concat();
    let headers = [
        ("latin", string(b"gr\xfc\xdf")),
        ("x-latin", string(b"gr\xfc\xdf")),
        ("bytes", [&b"x"[..], &long(b"\0\xff")].concat()),
        ("x-tables", [&b"A"[..], &long(&nested.repeat(2))].concat()),
        ("x-table", nested),
        ("void", b"V".into()),
        ("largest", [&b"d"[..], &f64::MAX.to_be_bytes()].concat()),
        ("far-time", [&b"T"[..], &(1_u64 << 50).to_be_bytes()].concat()),
        ("x-stream-offset", integer(0)),
    ];
    for kind in ["classic", "quorum", "stream"] {
        let wait = format!("wait-{kind}");
        rabbit.declare(kind, kind, &[]);
        let to_kind = [
            ("x-message-ttl", integer(1)),
            ("x-dead-letter-exchange", string("")),
            ("x-dead-letter-routing-key", string(kind)),
        ];
        rabbit.declare(&wait, "classic", &to_kind);
        let site = site_reading(&server, &[&format!("/queues/{kind}")], "");
        for round in [0, 20] {
            let node = site.start_subscribed();
            rabbit.publish_with(kind, &headers, "event", events(round..round + 1).as_bytes());
            rabbit.publish(&wait, round + 1..round + 20);
            assert_eq!(delivered(&site, round + 20), all(0..round + 20), "{kind}");
            node.stop();
        }
        assert_eq!((site.browse("DEAD.LETTER").len(), site.gaps()), (0, vec![]), "{kind}");
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_message_that_cannot_be_decoded_is_kept_as_it_came() {
    let server = Server::up("rabbitmq");
    let mut rabbit = Rabbit::connect(&server);
    // RabbitMQ would write shorter lists in another form.
    let mut nested = [&[0xb1][..], &long(&[b'x'; 300])].concat();
    for _ in 0..500 {
        nested = [&[0xd0][..], &long(&[&[0, 0, 0, 1], &nested[..]].concat())].concat();
    }
    let body = [&b"\0\x53\x77"[..], &nested].concat();
    rabbit.publish("in", 0..1);
    // RabbitMQ takes the body of a message of this type for AMQP 1.0 sections.
    rabbit.publish_with("in", &[], "amqp-1.0", &body);
    rabbit.publish("in", 1..2);
    let site = site_reading(&server, &["/queues/in"], "");
    let _node = site.start();
    assert_eq!(delivered(&site, 2), [0, 1]);
    assert_has(&site.ok("queue browse DEAD.LETTER --origin in"), &["nested too deeply"]);
    assert_has(&site.run("queue retry").stdout, &["retried 0"]);
    let kept = site.command("queue get DEAD.LETTER --raw").output().unwrap().stdout;
    assert!(kept.windows(body.len()).any(|part| part == body));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn large_messages_among_small_ones_come_once_each_on_one_link() {
    let server = Server::up("rabbitmq");
    let feeder = Site::new(&format!("to: {{amqp: {{{}, address: /queues/in}}}}", server.login()));
    feeder.edit("{ascii: {}}", "{json: {}}");
    let size = |number| if number % 300 == 299 { 99_000 } else { 1 };
    feeder.write("in", String::from_iter((0..6000).map(|number| order(number, &"x".repeat(size(number))))));
    assert_has(&feeder.ok("send m in"), &["6000 delivered"]);
    let site = site_reading(&server, &["/queues/in"], "credit: 2000");
    let _node = site.start();
    assert_eq!(delivered(&site, 6000), all(0..6000));
    assert_eq!(site.read("stderr").matches("subscribed to").count(), 1);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn restarts_with_a_full_queue_do_not_use_up_the_brokers_delivery_limit() {
    let server = Server::up("rabbitmq");
    let mut rabbit = Rabbit::connect(&server);
    rabbit.declare("limited", "quorum", &[("x-delivery-limit", integer(2))]);
    rabbit.publish("limited", 0..100);
    let site = site_reading(&server, &["/queues/limited"], "");
    site.edit("to: {file", "store_and_forward: {max_storage: 1KB}, to: {file");
    site.ok("transport stop t");
    for _ in 0..4 {
        let _killed = site.start_subscribed();
        site.wait_for_problem("queue t is full");
    }
    site.ok("transport start t");
    let _node = site.start();
    assert_eq!(delivered(&site, 100), all(0..100));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_stream_resumes_after_a_stop_or_a_kill_and_a_new_one_is_read_from_its_start() {
    let server = Server::up("rabbitmq");
    let mut rabbit = Rabbit::connect(&server);
    rabbit.declare("s", "stream", &[]);
    let site = site_reading(&server, &["/queues/s"], "start: latest");
    site.ok("transport stop t");
    site.start_subscribed().stop();
    for round in 0..3 {
        rabbit.publish("s", round * 20..round * 20 + 20);
        let _killed = site.start();
        site.wait_until("/depth", round * 20 + 20);
    }
    assert_eq!(site.gaps(), []);

    // The first new stream is longer than our offset, and the second is shorter.
    for new in [60..130, 130..135] {
        rabbit.delete("s");
        rabbit.declare("s", "stream", &[]);
        rabbit.publish("s", new.clone());
        let node = site.start();
        site.wait_until("/depth", new.end);
        node.stop();
    }
    site.ok("transport start t");
    let _node = site.start();
    assert_eq!((delivered(&site, 135), site.gaps()), (all(0..135), vec![None, None]));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn what_a_streams_retention_removes_unread_is_a_gap_of_that_size() {
    let server = Server::up("rabbitmq");
    let mut rabbit = Rabbit::connect(&server);
    rabbit.declare(
        "s",
        "stream",
        &[("x-max-length-bytes", integer(6000)), ("x-stream-max-segment-size-bytes", integer(2000))],
    );
    let site = site_reading(&server, &["/queues/s"], "credit: 5");
    site.edit("to: {file", "store_and_forward: {max_storage: 1KB}, to: {file");
    let accounts_for = |end: u64| {
        eventually("the last has come", || site.read("out").ends_with(&payloads(end - 1..end)));
        let taken = numbers(&site.read("out"));
        assert!(taken.is_sorted_by(|one, next| one < next));
        let missing = end - taken.len() as u64;
        let recorded = || site.gaps().iter().flatten().sum::<u64>();
        eventually("each is delivered or in a gap", || recorded() >= missing);
        // A gap counts offsets, and RabbitMQ takes one for itself in each of these small segments.
        assert!(recorded() <= missing + missing / 5, "{missing} are missing: {:?}", site.gaps());
        site.gaps().len()
    };
    let node = site.start_subscribed();
    rabbit.publish("s", 0..5);
    assert_eq!(accounts_for(5), 0);
    node.stop();
    rabbit.publish("s", 5..300);
    let _node = site.start();
    let while_away = accounts_for(300);
    assert!(while_away > 0);

    site.ok("transport stop t");
    rabbit.publish("s", 300..600);
    site.wait_for_problem("messages wait at");
    site.ok("transport start t");
    assert!(accounts_for(600) > while_away);
    site.wait_for_no_trouble();
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn large_expired_and_dead_lettered_messages_arrive_from_artemis() {
    let server = Server::up("artemis");
    for (address, numbers) in [("expiring, attributes: {expiry: 1ms}", 0..1), ("poison", 1..2)] {
        let feeder = Site::new(&format!("to: {{amqp: {{{}, address: {address}}}}}", server.login()));
        feeder.edit("{ascii: {}}", "{json: {}}");
        assert_has(&feeder.send(numbers), &["1 delivered"]);
    }
    let mut application = Command::new("java");
    application.arg("-cp").arg(repository().join("target/servers/artemis/lib/*"));
    output_of(application.arg(repository().join("tests/jms/Careless.java")).arg(server.address.to_string()));
    let site = site_reading(&server, &["ExpiryQueue", "DLQ", "large"], "");
    let _node = site.start();
    let mut taken = delivered(&site, 6);
    taken.sort_unstable();
    assert_eq!((taken, site.browse("DEAD.LETTER").len()), (all(0..6), 0));
    assert_eq!(site.read("out").matches('x').count(), 2 * 3_000_000);
}
