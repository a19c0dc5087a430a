//! `previous` and `on_change` with store and forward off.

use super::*;

fn direct(sink: &Sink, map: &str) -> Site {
    site_with(&format!("{}, store_and_forward: {{enabled: false}}", sink.to("single")), map)
}

fn differences() -> String {
    COUNTER.replace("[key, made]", "[made, key]")
}

fn refusing(payload: &'static str) -> Sink {
    Sink::answering(move |request| if request.text() == payload { "400 Bad" } else { "200 OK" })
}

#[test]
fn a_delivered_request_is_remembered_through_a_kill_and_a_failed_one_is_not() {
    let sink = refusing("7,a");
    let site = direct(&sink, &differences());
    post(&site.start(), count("a", 10));
    let node = site.start();
    assert_eq!(node.post("/maps/p", count("a", 13) + &count("a", 20)).status(), 422);
    post(&node, count("a", 14));
    drop(node);
    post(&site.start(), count("a", 15));
    assert_eq!(sink.numbers(), [0, 3, 4, 1]);
}

#[test]
fn a_keyed_retry_delivers_the_rest_with_the_same_differences() {
    let sink = refusing("7,a");
    let site = direct(&sink, &differences());
    let body = count("a", 10) + &count("a", 13) + &count("a", 20);
    let keyed = |node: Node| node.client().post("/maps/p", "Idempotency-Key: k\r\n", &body).unwrap().status();
    assert_eq!(keyed(site.start()), 422);
    sink.answer(|_| "200 OK");
    assert_eq!(keyed(site.start()), 200);
    post(&site.start(), count("a", 21));
    assert_eq!(sink.numbers(), [0, 3, 7, 1]);
}

#[test]
fn a_file_that_stops_within_a_chunk_goes_on_with_the_memory_of_what_was_delivered() {
    let sink = refusing("7,a");
    let site = direct(&sink, &differences());
    site.write("counts.jsonl", [10, 13, 20, 21].map(|number| count("a", number)).concat());
    site.fails(1, "send p counts.jsonl");
    sink.answer(|_| "200 OK");
    site.ok("send p counts.jsonl");
    assert_eq!(sink.numbers(), [0, 3, 7, 1]);
}

#[test]
fn memory_that_could_not_be_synced_is_stored_before_the_next_event() {
    let sink = Sink::up();
    let mut site = direct(&sink, &differences());
    let faults = Faults::install(&mut site);
    let node = site.start();
    post(&node, count("a", 10));
    faults.on("fail-sync");
    post(&node, count("a", 13));
    assert_eq!(node.post("/maps/p", count("a", 100)).status(), 503);
    faults.off("fail-sync");
    post(&node, count("b", 1));
    drop(node);
    post(&site.start(), count("a", 14));
    assert_eq!(sink.numbers(), [0, 3, 0, 1]);
}

#[test]
fn a_kill_during_a_delivery_leaves_its_key_unknown_to_on_change() {
    let map = "
    inputs: {key: string, count: int64}
    on_change: {key: key}
    payload: {ascii: {fields: [count]}}";
    let sink = Sink::up();
    let site = direct(&sink, map);
    post(&site.start(), count("a", 1) + &count("b", 1));

    let hung = Sink::hung();
    site.edit(&sink.to("single"), &hung.to("single"));
    let node = site.start();
    let mut client = node.client();
    client.begin("/maps/p", "", count("a", 2).as_bytes()).unwrap();
    eventually("it is being delivered", || !hung.requests().is_empty());
    drop(node);

    site.edit(&hung.to("single"), &sink.to("single"));
    let node = site.start();
    assert_eq!([post(&node, count("a", 1)), post(&node, count("b", 1))], [0, 1]);
}
