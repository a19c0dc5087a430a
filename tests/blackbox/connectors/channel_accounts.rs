//! What the receiving end of a channel counts and remembers.

use std::sync::Arc;

use towline_store::{Layout, OsDisk, Store, SystemClock, Transaction};

use crate::support::*;

const Q: &str = "Q: {local: {}}";

#[test]
fn a_receivers_counts_outlast_the_connection_and_the_node() {
    let address = free_address();
    let (hub, plant) = (Site::hub(address, "", Q), Site::new(&to_hub(address, "")));
    let node = hub.start();
    plant.send(0..7);
    plant.send(7..10);
    assert_eq!(hub.status()["listeners"]["in"]["accepted"], 10);
    drop(node);
    let receiver = &hub.status()["receivers"][0];
    assert_eq!([&receiver["messages_received"], &receiver["batches_received"]], [10, 2]);
}

#[test]
fn a_record_of_a_sender_that_cannot_be_read_stops_that_sender_and_doubles_nothing() {
    let address = free_address();
    let (hub, plant) = (Site::hub(address, "", Q), Site::new(&to_hub(address, "")));
    let node = hub.start();
    plant.send(0..3);
    node.stop();
    let disk = Arc::new(OsDisk::open(&hub.path("data/queue")).unwrap());
    let store = Store::open(disk, Arc::new(SystemClock), Layout::default(), Box::new(|_| {})).unwrap();
    let mut change = Transaction::default();
    change.set(store.values("channel/").remove(0).0, Some(vec![0xff]));
    store.commit_later(change);
    drop(store);

    let (_hub, node) = (hub.start(), plant.start());
    node.accept(3..4);
    plant.wait_for_problem("record of this sender's last batch cannot be read");
    assert_eq!(hub.take_numbers("Q"), all(0..3));
}

/// A node whose queue `Q` leads on to the one at `next`.
fn relay(own: std::net::SocketAddr, next: std::net::SocketAddr) -> Site {
    let site = Site::hub(own, "", "Q: {remote: {transport: t}}");
    site.extend(&format!("transports: {{t: {{{}}}}}", to_hub(next, "")));
    site
}

#[test]
fn remote_queues_in_a_ring_make_a_dead_letter() {
    let addresses = [free_address(), free_address()];
    let sites = [relay(addresses[0], addresses[1]), relay(addresses[1], addresses[0])];
    let nodes = sites.each_ref().map(Site::start);
    nodes[0].put("Q", "round and round");
    sites[1].wait_for_problem("DEAD.LETTER has a depth of 1");
    let letter = &sites[1].browse("DEAD.LETTER")[0];
    assert_eq!(letter["payload"], "round and round");
    assert_has(letter["dead_letter"]["reason"].as_str().unwrap(), &["passed on 16 times"]);
}

#[test]
fn a_message_that_is_passed_on_arrives_with_no_trace_of_its_hops() {
    let (middle, end) = (free_address(), free_address());
    let (relay, hub) = (relay(middle, end), Site::hub(end, "", Q));
    let _nodes = (relay.start(), hub.start());
    Site::new(&to_hub(middle, "")).send(0..1);
    hub.wait_for_depth("Q", 1);
    assert!(hub.browse("Q")[0]["headers"].is_null());
}
