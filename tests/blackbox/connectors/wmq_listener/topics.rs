//! Publishing on a topic, and subscribing durably.

use super::listener;
use crate::support::mq::*;
use crate::support::*;

fn subscriber(manager: &Manager) -> Site {
    let site = Site::with_mq("");
    let settings = "topic: plant/+/parts, subscription: MES, map: m";
    site.configure("to: {file: {path: out}}", &listener(&manager.connection(), settings));
    site.edit("text: string", "text: {type: string, path: wmq.topic}");
    site
}

fn publisher(manager: &Manager) -> Site {
    let site = Site::with_mq(&manager.to("state_queue: STATE").replace("queue: Q", "topic: plant/süd/parts"));
    site.edit("ascii", "json");
    site
}

#[test]
fn a_subscription_keeps_what_is_published_while_the_node_is_away() {
    let manager = Manager::up();
    let (publisher, subscriber) = (publisher(&manager), subscriber(&manager));
    assert_has(&publisher.ok("validate t"), &["topic plant/süd/parts is open for output"]);
    subscriber.start_subscribed().stop();
    publisher.send(0..300);
    assert_has(&subscriber.ok("validate mq"), &["may subscribe"]);
    let _node = subscriber.start();
    subscriber.wait_until("/ledger/delivered", 300);
    assert_eq!(subscriber.read("out"), String::from_iter((0..300).map(|n| format!("{n},plant/süd/parts\n"))));
    assert_eq!((subscriber.gaps().len(), manager.state().subscriptions.len()), (0, 1));
}

#[test]
fn a_lost_subscription_is_a_gap_and_one_to_another_topic_is_named() {
    let manager = Manager::up();
    let site = subscriber(&manager);
    site.start_subscribed().stop();
    manager.state().subscriptions.clear();
    let node = site.start();
    eventually("it is recorded", || site.gaps() == [None]);
    node.stop();
    site.write("more.yaml", site.read("more.yaml").replace("parts", "alarms"));
    let _node = site.start();
    site.wait_for_problem("is to another topic");
}

#[test]
fn a_subscribers_full_queue_holds_the_publisher_and_a_missing_right_is_named() {
    let manager = Manager::up();
    let (publisher, subscriber) = (publisher(&manager), subscriber(&manager));
    subscriber.start_subscribed().stop();
    manager.change("MES", |queue| queue.max_depth = Some(0));
    assert_has(&publisher.send(0..1), &["0 delivered", "a subscriber's queue is full"]);
    manager.state().denied.extend([("plant/süd/parts", OUTPUT), ("plant/+/parts", INPUT)]);
    assert_has(&publisher.fails(1, "validate t"), &["FAILED open", "2035"]);
    assert_has(&subscriber.fails(1, "validate mq"), &["FAILED source", "2035"]);
}
