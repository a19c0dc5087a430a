//! The `kafka` listener against three brokers, as topics, partitions, members and brokers come and go.

use std::collections::BTreeSet;
use std::ops::Range;

use rustix::process::{Pid, Signal, kill_process};

use super::consuming;
use crate::support::*;

/// Spreads these events over the partitions of the topic `in`.
fn produce(server: &Server, numbers: Range<u64>) {
    let feeder = Site::new(&format!("to: {{kafka: {{{}, topic: in, key: '{{{{ n }}}}'}}}}", server.login()));
    feeder.edit("{ascii: {}}", "{json: {}}");
    let node = feeder.start();
    node.accept(numbers.clone());
    feeder.wait_until("/ledger/delivered", numbers.end - numbers.start);
}

fn tool(server: &Server, name: &str, arguments: &str) -> String {
    output_of(&mut server.kafka(name, arguments))
}

fn taken(site: &Site) -> Vec<u64> {
    let mut taken = numbers(site.read("out").rsplit_once('\n').unwrap_or_default().0);
    taken.sort_unstable();
    taken
}

/// Waits for all of these events, and finds that nothing else has come, and nothing twice.
#[track_caller]
fn expect_once(site: &Site, expected: Range<u64>) {
    eventually("every event has arrived", || {
        let taken = BTreeSet::from_iter(taken(site));
        expected.clone().all(|number| taken.contains(&number))
    });
    assert_eq!(taken(site), all(expected));
}

fn signal_node(node: &Node, signal: Signal) {
    kill_process(Pid::from_child(&node.child), signal).unwrap();
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_topic_that_is_made_again_is_read_from_its_start() {
    let server = Server::up("kafka_cluster");
    let remake = |numbers| {
        tool(&server, "TopicCommand", "--delete --topic in");
        server.make_topic("in", 3);
        produce(&server, numbers);
    };
    server.make_topic("in", 3);
    let site = consuming(&server);
    produce(&server, 0..1000);
    let node = site.start();
    expect_once(&site, 0..1000);

    // A node that is held up does not see the time when there is no topic.
    signal_node(&node, Signal::STOP);
    remake(1000..4000);
    signal_node(&node, Signal::CONT);
    expect_once(&site, 0..4000);
    node.stop();

    remake(4000..10_000);
    let _node = site.start();
    expect_once(&site, 0..10_000);
    eventually("both are recorded", || site.gaps() == [None, None]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn retention_that_passes_our_offset_is_a_gap_and_an_operators_reset_is_obeyed() {
    let server = Server::up("kafka_cluster");
    server.make_topic("in", 1);
    let site = consuming(&server);
    site.ok("transport stop t");
    // Offsets are stored with their events, so a kill doubles nothing.
    for end in [50, 100] {
        produce(&server, end - 50..end);
        let _killed = site.start();
        site.wait_until("/depth", end);
    }
    produce(&server, 100..1000);
    server.home.write(
        "cut.json",
        r#"{"version": 1, "partitions": [{"topic": "in", "partition": 0, "offset": 700}]}"#,
    );
    tool(&server, "DeleteRecordsCommand", "--offset-json-file cut.json");
    site.ok("transport start t");
    let node = site.start();
    site.wait_until("/ledger/delivered", 400);
    node.stop();
    assert_eq!((taken(&site), site.gaps()), ([all(0..100), all(700..1000)].concat(), vec![Some(600)]));

    let reset = tool(
        &server,
        "consumer.group.ConsumerGroupCommand",
        "--group g --topic in --reset-offsets --shift-by -10 --execute",
    );
    assert_has(&reset, &[" 990"]);
    let _node = site.start();
    site.wait_until("/ledger/delivered", 410);
    assert!(site.read("out").ends_with(&payloads(990..1000).repeat(2)));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn start_latest_counts_once_and_a_new_partition_is_read_from_its_beginning() {
    let server = Server::up("kafka_cluster");
    server.make_topic("in", 3);
    produce(&server, 0..100);
    let [site, successor] = [(); 2].map(|()| consuming(&server));
    for site in [&site, &successor] {
        site.write("more.yaml", site.read("more.yaml").replace("map: m", "map: m, start: latest"));
    }
    site.start_subscribed().stop();
    produce(&server, 100..101);
    let node = site.start();
    expect_once(&site, 100..101);
    tool(&server, "TopicCommand", "--alter --topic in --partitions 5");
    produce(&server, 101..1000);
    expect_once(&site, 100..1000);
    node.stop();

    // A node with no offsets of its own goes on from the group's.
    tool(&server, "TopicCommand", "--alter --topic in --partitions 7");
    produce(&server, 1000..2000);
    let _node = successor.start();
    expect_once(&successor, 1000..2000);
    assert_eq!((site.gaps(), successor.gaps()), (vec![], vec![]));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_node_with_a_full_queue_does_not_hold_up_a_rebalance() {
    let server = Server::up("kafka_cluster");
    server.make_topic("in", 4);
    let [full, other] = [(); 2].map(|()| consuming(&server));
    full.edit("to: {file", "store_and_forward: {max_storage: 20KB}, to: {file");
    full.ok("transport stop t");
    produce(&server, 0..8000);
    let _full_node = full.start();
    full.wait_for_problem("messages wait at");
    let _other_node = other.start();
    eventually("the other node has its share", || taken(&other).len() > 3000);
    full.ok("transport start t");
    eventually("every event has arrived", || taken(&full).len() + taken(&other).len() >= 8000);
    let mut both = [taken(&full), taken(&other)].concat();
    both.sort_unstable();
    assert_eq!(both, all(0..8000));
    assert_eq!(full.transport()["ledger"]["refused"], 0);
    full.wait_for_no_trouble();
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_cluster_that_hangs_is_trouble_and_the_loss_of_one_broker_is_not() {
    let server = Server::up("kafka_cluster");
    server.make_topic("in", 3);
    let site = consuming(&server);
    let _node = site.start();
    produce(&server, 0..100);
    expect_once(&site, 0..100);
    server.signal(Signal::STOP);
    site.wait_for_problem("listener in");
    server.signal(Signal::CONT);
    site.wait_for_no_trouble();

    let third = server.home.read("3/pid").trim().parse().unwrap();
    kill_process(Pid::from_raw(third).unwrap(), Signal::KILL).unwrap();
    produce(&server, 100..200);
    eventually("every event has arrived", || BTreeSet::from_iter(taken(&site)).len() == 200);
    site.wait_for_no_trouble();
    assert_eq!(site.gaps(), []);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_producer_names_too_few_replicas_as_the_cause() {
    let server = Server::up("kafka_cluster");
    tool(
        &server,
        "TopicCommand",
        "--create --topic out --replica-assignment 1:2:3 --config min.insync.replicas=3",
    );
    let site =
        Site::new(&format!("to: {{kafka: {{{}, topic: out}}}}, timeouts: {{execution: 2s}}", server.login()));
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/ledger/delivered", 1);
    let third = Pid::from_raw(server.home.read("3/pid").trim().parse().unwrap()).unwrap();
    kill_process(third, Signal::STOP).unwrap();
    node.accept(1..2);
    eventually("it names the cause", || site.ok("status").contains("has 2 of its 3 replicas in sync"));
    kill_process(third, Signal::CONT).unwrap();
    site.wait_until("/ledger/delivered", 2);
}
