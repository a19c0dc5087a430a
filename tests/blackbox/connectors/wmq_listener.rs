//! The `wmq` listener against the stand-in, and the tests that any queue manager can run.

use crate::support::mq::*;
use crate::support::*;

fn listener(connection: &str, settings: &str) -> String {
    format!("listeners: {{mq: {{from: {{wmq: {{{connection}, {settings}}}}}}}}}")
}

fn site_reading(manager: &Manager, settings: &str) -> Site {
    let site = Site::with_mq("");
    site.configure(
        "to: {file: {path: out}}",
        &listener(&manager.connection(), &format!("queue: Q, {settings}")),
    );
    site
}

fn put_events(manager: &Manager, numbers: std::ops::Range<u64>) {
    numbers.for_each(|n| manager.put("Q", MqMessage::new("MQSTR", 1208, events(n..n + 1))));
}

#[test]
fn cuts_and_kills_around_its_commits_lose_nothing_and_double_nothing() {
    let (manager, mut rng) = (Manager::up(), fastrand::Rng::with_seed(5));
    manager.state().max_uncommitted = Some(40);
    manager.inject(move |verb| {
        (verb == Verb::Commit && rng.u8(..3) == 0)
            .then(|| [Fault::CutBefore, Fault::CutDuring, Fault::CutAfter][rng.usize(..3)])
    });
    put_events(&manager, 0..1000);
    let site = site_reading(&manager, "map: m, exclusive: true");
    site.ok("transport stop t");
    for accepted in [100, 300, 500, 700] {
        let _node = site.start();
        eventually("more have been accepted", || site.transport()["depth"].as_u64() >= Some(accepted));
    }
    let _node = site.start();
    manager.wait_until_read("Q");
    site.ok("transport start t");
    site.wait_until("/depth", 0);
    assert_eq!(numbers(&site.read("out")), all(0..1000));
}

#[test]
fn nothing_is_committed_before_the_nodes_sync_and_an_outage_makes_no_poison() {
    let manager = Manager::up();
    let mut site = site_reading(&manager, "map: m");
    let faults = Faults::install(&mut site);
    let node = site.start();
    faults.on("fail-sync");
    put_events(&manager, 0..3);
    let syncs = faults.syncs();
    eventually("it has tried and tried", || manager.messages("Q").len() < 3 && faults.syncs() > syncs + 6);
    drop(node);
    eventually("they are back", || manager.messages("Q").len() == 3);
    faults.off("fail-sync");
    let _node = site.start();
    eventually("they have arrived", || numbers(&site.read("out")) == [0, 1, 2]);
}

#[test]
fn twins_are_both_taken_and_text_is_converted() {
    let manager = Manager::up();
    let mut twin = MqMessage::new("MQSTR", 819, *b"Gr\xfc\xdfe");
    twin.md[48] = 1;
    let utf16 = MqMessage::new("MQSTR", 1200, *b"\xfc\0A\0");
    [twin.clone(), twin.clone(), MqMessage::new("MQSTR", 37, *b"\xdc\xba"), utf16]
        .into_iter()
        .for_each(|message| manager.put("Q", message));
    let site = site_reading(&manager, "transport: t");
    let _node = site.start();
    manager.wait_until_read("Q");
    manager.put("Q", twin);
    site.wait_until("/ledger/delivered", 5);
    assert_eq!(site.read("out"), "Grüße\nGrüße\nü[\nüA\nGrüße\n");
}

#[test]
fn poison_goes_to_the_backout_queue_at_its_threshold_then_to_the_dead_letter_queue_or_else_stays() {
    let manager = Manager::up();
    manager.change("Q", |queue| (queue.backout_threshold, queue.backout_queue) = (3, "BACKOUT"));
    ["BACKOUT", "DLQ"].iter().for_each(|name| manager.change(name, |queue| queue.max_depth = Some(1)));
    let site = site_reading(&manager, "map: m");
    let _node = site.start();
    for round in 0..3 {
        put_events(&manager, round * 2..round * 2 + 1);
        manager.put("Q", MqMessage::new("MQSTR", 1208, format!("bad {round}")));
        put_events(&manager, round * 2 + 1..round * 2 + 2);
        if round < 2 {
            manager.wait_until_read("Q");
        }
    }
    eventually("it holds", || {
        site.read("data/logs/exceptions.log").contains("cannot be moved: MQPUT DLQ: reason 2053")
    });
    let dead = manager.take("DLQ").remove(0);
    manager.wait_until_read("Q");
    site.wait_until("/ledger/delivered", 6);
    assert_eq!(
        (numbers(&site.read("out")), &manager.messages("BACKOUT")[0].body[..]),
        (all(0..6), &b"bad 0"[..])
    );

    let (header, body) = dead.body.split_at(172);
    assert_eq!((dead.text(32, 8).as_str(), dead.number(24), body), ("MQDEAD", 273, &b"bad 1"[..]));
    assert_eq!(
        [&header[..12], &header[12..14], &header[60..64], &header[112..124]],
        [&b"DLH \0\0\0\x01\0\0\x09\x3a"[..], b"Q ", b"QM1 ", b"\0\0\x04\xb8MQSTR   "]
    );
}

#[test]
fn with_no_threshold_a_bad_message_holds_the_queue_and_those_before_it_are_committed() {
    let manager = Manager::up();
    put_events(&manager, 0..50);
    manager.put("Q", MqMessage::new("MQSTR", 1208, "bad"));
    put_events(&manager, 50..52);
    let site = site_reading(&manager, "map: m");
    let node = site.start();
    eventually("it holds", || site.read("data/logs/exceptions.log").contains("has no BOTHRESH"));
    site.wait_until("/ledger/delivered", 50);
    site.wait_for_problem("a bad message holds the queue");
    node.stop();
    eventually("the rest are back", || manager.messages("Q").len() == 3);
    assert_eq!((numbers(&site.read("out")), manager.messages("DLQ").len()), (all(0..50), 0));
}

#[test]
fn a_wait_for_room_is_trouble_and_only_a_bad_message_counts_as_refused_and_only_once() {
    let manager = Manager::up();
    manager.change("Q", |queue| (queue.backout_threshold, queue.backout_queue) = (3, "BACKOUT"));
    manager.put("Q", MqMessage::new("MQSTR", 1208, "bad"));
    put_events(&manager, 0..100);
    let site = site_reading(&manager, "map: m");
    site.edit("to: {file", "store_and_forward: {max_storage: 1KB}, to: {file");
    site.ok("transport stop t");
    let _node = site.start();
    site.wait_for_problem("messages wait on Q");
    site.ok("transport start t");
    assert_eq!(site.wait_until("/ledger/delivered", 100)["ledger"]["refused"], 0);
    site.wait_for_no_trouble();
    let status = site.status();
    assert_eq!([&status["listeners"]["mq"]["refused"], &status["maps"]["m"]["failed"]], [1, 1]);
    assert_eq!(numbers(&site.read("out")), all(0..100));
}

#[test]
fn long_twins_that_are_backed_out_or_parted_by_a_restart_are_all_taken() {
    let manager = Manager::up();
    manager.state().max_uncommitted = Some(4);
    let mut twin = MqMessage::new("MQSTR", 1208, "x".repeat(200_000));
    twin.md[48] = 1;
    let site = site_reading(&manager, "transport: t");
    for delivered in [10, 20] {
        (0..10).for_each(|_| manager.put("Q", twin.clone()));
        let node = site.start();
        manager.wait_until_read("Q");
        site.wait_until("/ledger/delivered", delivered);
        node.stop();
        manager.state().max_uncommitted = None;
    }
    assert_eq!(site.read("out").len(), 20 * 200_001);
}

#[test]
fn a_listener_for_a_map_that_does_not_exist_fails_check() {
    assert_has(
        &site_reading(&Manager::down(), "map: mm").fails(2, "check"),
        &["more.yaml:1:", "did you mean `m`"],
    );
}

/// The stand-in, unless `TOWLINE_LIVE_MQ` has the `wmq` settings of a real queue manager, in YAML's flow style.
/// That one needs two empty local queues, named Q and STATE, which these tests fill and empty.
#[test]
fn on_any_queue_manager_a_round_trip_passes_and_what_we_put_we_read_back() {
    let connection = std::env::var("TOWLINE_LIVE_MQ").unwrap_or_else(|_| Manager::up().connection());
    let attributes = "state_queue: STATE, attributes: {ccsid: 500, property.part: {input: text}}";
    let sender = Site::with_mq(&format!("to: {{wmq: {{{connection}, queue: Q, {attributes}}}}}"));
    assert_has(
        &sender.ok("validate --round-trip Q"),
        &["ok     back out", "ok     commit", "ok     compare"],
    );
    assert_has(&sender.send(0..2000), &["2000 delivered"]);

    let reader = Site::with_mq("");
    reader.configure("to: {file: {path: out}}", &listener(&connection, "queue: Q, transport: t"));
    let node = reader.start();
    reader.wait_until("/ledger/delivered", 2000);
    node.stop();
    assert_eq!(numbers(&reader.read("out")), all(0..2000));
}

#[test]
fn converted_xml_is_not_decoded_again_by_its_declaration() {
    let manager = Manager::up();
    let site = site_reading(&manager, "map: m");
    site.edit("transport: t,", "transport: t, read: {format: xml},");
    manager.put(
        "Q",
        MqMessage::new("MQSTR", 819, *b"<?xml version='1.0' encoding='ISO-8859-1'?><e n='1' text='\xfc'/>"),
    );
    let _node = site.start();
    eventually("it has arrived", || site.read("out") == "1,ü\n");
}
