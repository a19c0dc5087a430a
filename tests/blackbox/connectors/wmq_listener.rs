//! The `wmq` listener against the stand-in.

mod forwarding;
mod topics;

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
fn poison_goes_to_the_backout_queue_at_its_threshold_then_to_the_dead_letter_queue_or_else_to_the_nodes() {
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
    manager.wait_until_read("Q");
    assert_eq!(site.ok("queue get DEAD.LETTER --all"), "bad 2\n");
    assert_has(&site.read("data/logs/exceptions.log"), &["cannot be moved: DLQ: reason 2053"]);
    let dead = manager.take("DLQ").remove(0);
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
fn with_no_threshold_or_no_right_to_inquire_a_bad_message_goes_to_the_node_and_nothing_is_backed_out() {
    for threshold in [0, 3] {
        let manager = Manager::up();
        manager.change("Q", |queue| queue.backout_threshold = threshold);
        manager.state().denied.insert("Q", if threshold > 0 { INQUIRE } else { 0 });
        put_events(&manager, 0..50);
        manager.put("Q", MqMessage::new("MQSTR", 1208, "bad"));
        put_events(&manager, 50..52);
        let site = site_reading(&manager, "map: m");
        assert_has(&site.ok("validate mq"), &["goes to the node's DEAD.LETTER"]);
        manager.inject(|verb| (verb == Verb::BackOut).then_some(Fault::Hang));
        let _node = site.start();
        site.wait_until("/ledger/delivered", 52);
        manager.wait_until_read("Q");
        assert_eq!(
            (numbers(&site.read("out")), site.ok("queue get DEAD.LETTER --all")),
            (all(0..52), "bad\n".into())
        );
    }
}

#[test]
fn through_an_alias_a_bad_message_is_retried_alone_up_to_its_real_queues_threshold() {
    let manager = Manager::up();
    manager.change("REAL", |queue| (queue.backout_threshold, queue.backout_queue) = (20, "BACKOUT"));
    manager.change("Q", |queue| queue.alias_of = Some("REAL"));
    for n in 0..200 {
        manager.put(
            "REAL",
            MqMessage::new("MQSTR", 1208, if n == 140 { "bad".into() } else { events(n..n + 1) }),
        );
    }
    let site = site_reading(&manager, "map: m");
    site.edit("text: string", "text: {type: string, path: wmq.backout_count}");
    assert_has(&site.ok("validate mq"), &["goes to BACKOUT after 20 backouts"]);
    let _node = site.start();
    site.wait_until("/ledger/delivered", 199);
    assert_eq!(manager.messages("BACKOUT")[0].body, b"bad");
    assert_eq!(numbers(&site.read("out")), [all(0..140), all(141..200)].concat());
    assert!(
        site.read("out").lines().all(|line| line.ends_with(",0") || line.ends_with(",1")),
        "{}",
        site.read("out")
    );
}

/// Half-width katakana in CCSID 930, which Towline cannot convert itself. Each takes three bytes in UTF-8.
fn katakana(count: usize) -> MqMessage {
    MqMessage::new("MQSTR", 930, vec![0x81; count])
}

#[test]
fn text_that_grows_in_conversion_is_got_again_with_room_for_it() {
    for channel_limit in [None, Some(100_000)] {
        let manager = Manager::up();
        manager.state().max_length = channel_limit;
        let counts = [10, 4000, 10, 5000, 33_000, 10];
        counts.iter().for_each(|count| manager.put("Q", katakana(*count)));
        let site = site_reading(&manager, "transport: t");
        let _node = site.start();
        site.wait_until("/ledger/delivered", 6);
        assert_eq!(site.read("out"), counts.map(|count| "ｱ".repeat(count) + "\n").concat());
    }
}

#[test]
fn a_reply_that_grows_in_conversion_is_not_lost() {
    let manager = Manager::up();
    let site = Site::with_mq(&format!(
        "{}, store_and_forward: {{enabled: false}}",
        manager.to("reply_queue: STATE")
    ));
    site.edit("transport: t,", "transport: t, outputs: {word: string},");
    let (node, mut reply) = (site.start(), katakana(4000));
    let mut caller = node.client();
    caller.begin("/maps/m", "", events(0..1).as_bytes()).unwrap();
    eventually("the request is there", || !manager.messages("Q").is_empty());
    reply.set_text(72, &manager.messages("Q")[0].md[48..72]);
    manager.put("STATE", reply);
    assert_eq!(caller.answer().unwrap().json()["outputs"][0]["word"], "ｱ".repeat(4000));
}

fn segment(group: &str, offset: i32, flags: i32, ccsid: i32, text: &str) -> MqMessage {
    let mut segment = MqMessage::new("MQSTR", ccsid, text);
    segment.set_text(324, group);
    [(348, 1), (352, offset), (356, SEGMENT | flags)].iter().for_each(|(at, value)| segment.set(*at, *value));
    segment
}

#[test]
fn segments_are_joined_and_a_part_is_never_taken_for_a_message() {
    let manager = Manager::up();
    manager.put("Q", segment("A", 0, 0, 1208, "first "));
    manager.put("Q", MqMessage::new("MQSTR", 1208, "between"));
    let site = site_reading(&manager, "transport: t");
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    manager.put("Q", segment("A", 6, LAST_SEGMENT, 1208, "and last"));
    site.wait_until("/ledger/delivered", 2);
    manager.put("Q", segment("B", 0, 0, 1208, "mixed "));
    manager.put("Q", segment("B", 6, LAST_SEGMENT, 819, "sets"));
    site.wait_for_depth("DEAD.LETTER", 1);
    assert_eq!(site.read("out"), "between\nfirst and last\n");
}

#[test]
fn a_queue_manager_that_knows_no_segments_is_read_all_the_same() {
    let manager = Manager::up();
    manager.state().is_mainframe = true;
    put_events(&manager, 0..5);
    let site = site_reading(&manager, "map: m");
    let _node = site.start();
    site.wait_until("/ledger/delivered", 5);
}

#[test]
fn no_twin_is_lost_whatever_becomes_of_the_calls_around_it() {
    for (seed, id) in [(1, "mine"), (2, "AMQ QM1 used again"), (3, "mine"), (4, "AMQ QM1 used again")] {
        let (manager, mut rng) = (Manager::up(), fastrand::Rng::with_seed(seed));
        let mut twin = MqMessage::new("MQSTR", 1208, "twin");
        twin.set_text(48, id);
        (0..20).for_each(|_| manager.put("Q", twin.clone()));
        manager.inject(move |verb| {
            (matches!(verb, Verb::Commit | Verb::Get) && rng.u8(..6) == 0).then_some(Fault::CutAfter)
        });
        let site = site_reading(&manager, "transport: t");
        let node = site.start();
        manager.wait_until_read("Q");
        node.stop();
        assert_eq!(site.transport()["ledger"]["accepted"], 20, "seed {seed}");
    }
}

#[test]
fn validate_opens_an_exclusive_listeners_queue_too_and_each_failed_open_ends_in_good_order() {
    let manager = Manager::up();
    let site = site_reading(&manager, "map: m, exclusive: true");
    manager.state().denied.insert("Q", INPUT);
    assert_has(&site.fails(1, "validate mq"), &["FAILED source", "2035"]);
    let _node = site.start();
    site.wait_for_problem("2035");
    manager.state().denied.clear();
    site.wait_for_no_trouble();
    assert_has(&site.ok("validate mq"), &["which a reader has to itself"]);
    assert_eq!(manager.state().dropped, 0);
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
