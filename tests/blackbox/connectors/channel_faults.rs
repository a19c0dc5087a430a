//! Channels through cuts, kills, lost data and peers that break the protocol.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const Q: &str = "Q: {local: {}}";

fn shell(site: &Site, script: &str) {
    assert!(Command::new("sh").args(["-c", script]).current_dir(site.path("")).status().unwrap().success());
}

fn stopped_with(site: &Site, parts: &[&str]) {
    assert_has(site.wait_until("/state", "stopped")["last_error"]["message"].as_str().unwrap(), parts);
}

/// A plant that has delivered 0..5, and whose batch of 5..10 has been committed with its answer held up.
fn with_answer_lost(hub: &Site, relay: &Relay) -> (Site, Node) {
    let plant = Site::new(&format!("{}, timeouts: {{execution: 1h}}", to_hub(relay.address, "")));
    let node = plant.start();
    node.accept(0..5);
    plant.wait_until("/ledger/delivered", 5);
    relay.stall(Direction::Back);
    node.accept(5..10);
    hub.wait_for_depth("Q", 10);
    (plant, node)
}

#[test]
fn a_batch_in_doubt_resolves_itself_though_both_ends_are_killed() {
    let address = free_address();
    let (hub, relay) = (Site::hub(address, "", Q), Relay::to(address).unwrap());
    let hub_node = hub.start();
    let (plant, node) = with_answer_lost(&hub, &relay);
    drop((node, hub_node));
    relay.flow();
    let status = plant.transport();
    assert_eq!(
        [&status["in_doubt"], &status["channel"]["current_sequence"], &status["channel"]["last_sequence"]],
        [5, 10, 5]
    );
    assert_has(&plant.ok("status"), &["in doubt    5 messages", "saved batch 2-"]);
    assert_eq!(plant.browse("t").len(), 5);
    let _hub = hub.start();
    assert_has(&plant.send(10..11), &["6 delivered"]);
    assert_eq!(hub.take_numbers("Q"), all(0..11));
}

#[test]
fn a_receiver_that_lost_its_data_stops_the_channel_until_an_operator_says_what_to_do() {
    for (outcome, expected) in [("--commit", 10..11), ("--backout", 5..11)] {
        let address = free_address();
        let (hub, relay) = (Site::hub(address, "", Q), Relay::to(address).unwrap());
        let hub_node = hub.start();
        let (plant, node) = with_answer_lost(&hub, &relay);
        drop(hub_node);
        shell(&hub, "rm -r data");
        relay.cut();
        relay.flow();
        let hub_node = hub.start();
        stopped_with(&plant, &["5 message(s) are in doubt", "transport resolve"]);
        plant.wait_for_event("transport_stopped", "t");
        assert_has(&plant.fails(1, "transport reset t"), &["transport resolve"]);
        assert_has(&plant.ok(&format!("transport resolve t {outcome}")), &["5 messages in doubt"]);
        node.accept(10..11);
        plant.wait_until("/depth", 0);
        assert_eq!(hub.take_numbers("Q"), all(expected));

        hub_node.stop();
        plant.wait_until("/state", "inactive");
        shell(&hub, "rm -r data");
        let _hub = hub.start();
        node.accept(11..13);
        stopped_with(&plant, &["its data was lost or restored", "transport reset"]);
        plant.ok("transport reset t");
        plant.wait_until("/channel/last_sequence", 2);
        assert_eq!(hub.take_numbers("Q"), all(11..13));
    }
}

#[test]
fn a_restored_end_or_a_clone_stops_the_channel_and_a_new_sender_skips_nothing() {
    let address = free_address();
    let (hub, plant) = (Site::hub(address, "", Q), Site::new(&to_hub(address, "")));
    let hub_node = hub.start();
    plant.send(0..1);
    shell(&plant, "cp -r data backup");
    plant.send(1..2);
    shell(&plant, "rm -r data && mv backup data");
    assert_has(&plant.send(2..3), &["1 queued", "restored or cloned"]);
    plant.ok("transport reset t");
    plant.send(3..4);
    shell(&plant, "rm -r data");
    plant.send(4..5);
    hub_node.stop();
    shell(&hub, "cp -r data backup");
    let hub_node = hub.start();
    plant.send(5..6);
    assert_eq!(hub.take_numbers("Q"), all(0..6));
    drop(hub_node);
    shell(&hub, "rm -r data && mv backup data");
    let _hub = hub.start();
    assert_has(&plant.send(6..7), &["1 queued", "no longer has batch 2"]);
}

/// Two hubs, a relay to each, and a plant that has both in its `connections`.
fn two_hubs(more: &str) -> ([Site; 2], [Relay; 2], Site) {
    let addresses = [free_address(), free_address()];
    let relays = addresses.map(|address| Relay::to(address).unwrap());
    let list =
        relays.each_ref().map(|relay| format!("{}({})", relay.address.ip(), relay.address.port())).join(",");
    let to = format!("to: {{node: {{connections: '{list}', manager: HUB, channel: C, queue: Q, {more}}}}}");
    let plant = Site::new(&format!(
        "{to}, batch: {{max_messages: 5}}, timeouts: {{execution: 1h}}, load_at_init: true"
    ));
    (addresses.map(|address| Site::hub(address, "", Q)), relays, plant)
}

#[test]
fn a_standby_takes_over_but_nothing_passes_a_batch_in_doubt_elsewhere() {
    let ([first, second], [relay, _], plant) = two_hubs("");
    let (first_node, _second, node) = (first.start(), second.start(), plant.start());
    plant.wait_until("/state", "running");
    relay.stall(Direction::Back);
    node.accept(0..5);
    first.wait_for_depth("Q", 5);
    drop(first_node);
    relay.cut();
    relay.flow();
    node.accept(5..10);
    plant.wait_for_log("are in doubt at");
    assert_eq!(second.ledger("Q")["accepted"], 0);
    first.write("more.yaml", first.read("more.yaml").replace("local: {}", "local: {max_depth: 7}"));
    let first_node = first.start();
    // Nor does a full queue send later messages to the standby.
    plant.wait_for_log("queue Q is full");
    let retried = plant.transport()["last_error"]["time"].take();
    eventually("it has tried again", || plant.transport()["last_error"]["time"] != retried);
    assert_eq!(numbers(&first.ok("queue get Q --max 10 --wait 1m")), all(0..10));
    plant.wait_until("/depth", 0);
    first_node.stop();
    node.accept(10..15);
    plant.wait_until("/depth", 0);
    assert_eq!(second.take_numbers("Q"), all(10..15));
}

#[test]
fn spreading_uses_every_receiver_skips_one_that_is_down_and_leaves_its_doubt_with_it() {
    let ([first, second], [relay, _], plant) = two_hubs("spread: true");
    let (first_node, _second, node) = (first.start(), second.start(), plant.start());
    (0..2).for_each(|index| _ = plant.wait_until(&format!("/receivers/{index}/state"), "running"));
    relay.stall(Direction::Back);
    node.accept(0..2000);
    // The first is given a window of batches, and the second all the rest.
    first.wait_for_depth("Q", 40);
    drop(first_node);
    relay.cut();
    relay.flow();
    let status = plant.wait_until("/in_doubt", 40);
    assert_eq!([&status["state"], &status["receivers"][0]["in_doubt"]], [&json!("running"), &json!(40)]);
    plant.wait_until("/depth", 40);
    drop(node);
    assert_has(&plant.send(2000..2001), &["1 delivered", "40 queued"]);
    let (_first, _node) = (first.start(), plant.start());
    plant.wait_until("/depth", 0);
    let mut both = [first.take_numbers("Q"), second.take_numbers("Q")].concat();
    both.sort();
    assert_eq!(both, all(0..2001));
}

#[test]
fn one_of_several_receivers_is_mended_batch_by_batch_with_no_guess_about_another_that_is_down() {
    let (hubs, relays, plant) = two_hubs("spread: true");
    let (hub_nodes, node) = (hubs.each_ref().map(Site::start), plant.start());
    (0..2).for_each(|index| _ = plant.wait_until(&format!("/receivers/{index}/state"), "running"));
    relays.iter().for_each(|relay| relay.stall(Direction::Back));
    node.accept(0..80);
    hubs.iter().for_each(|hub| hub.wait_for_depth("Q", 40));
    let mut taken = numbers(&hubs[1].ok("queue get Q --max 15"));
    drop(hub_nodes);
    shell(&hubs[1], "rm -r data");
    relays.iter().for_each(|relay| (relay.cut(), relay.flow()).0);
    let _second = hubs[1].start();
    let status = plant.wait_until("/receivers/1/state", "stopped");
    let third = status["receivers"][1]["channel"]["saved_batches"][2]["unit_of_work"].as_str().unwrap();
    assert_has(&plant.fails(1, "transport resolve t --commit --address nowhere:1"), &["HOST:PORT"]);
    assert_has(&plant.ok(&format!("transport resolve t --commit --through {third}")), &["40 messages"]);
    plant.wait_until("/depth", 40);
    plant.ok(&format!("transport reset t --address {}", relays[1].address));
    let _first = hubs[0].start();
    plant.wait_until("/depth", 0);
    taken.extend(hubs.iter().flat_map(|hub| hub.take_numbers("Q")));
    taken.sort();
    assert_eq!(taken, all(0..80));
}

#[test]
fn a_receiver_confirms_nothing_that_it_could_not_sync() {
    let address = free_address();
    let (mut hub, plant) = (Site::hub(address, "", Q), Site::new(&to_hub(address, "")));
    let faults = Faults::install(&mut hub);
    let (_hub, node) = (hub.start(), plant.start());
    faults.on("fail-sync");
    node.accept(0..100);
    assert_eq!(plant.wait_until("/state", "paused")["ledger"]["delivered"], 0);
    faults.off("fail-sync");
    plant.wait_until("/depth", 0);
    assert_eq!(hub.take_numbers("Q"), all(0..100));
}

#[test]
fn five_hundred_kills_cuts_and_stalls_along_three_nodes_deliver_each_message_once_and_in_order() {
    let addresses = [free_address(), free_address()];
    let relays = addresses.map(|address| Relay::to(address).unwrap());
    let transport = |relay: &Relay| {
        let quick = "retry: {short_count: unlimited, short_interval: 2ms, message_interval: 2ms}, batch: {max_messages: 7}";
        format!(
            "{}, {quick}, timeouts: {{connection: 60ms, execution: 60ms}}",
            to_hub(relay.address, "sequence_wrap: 100")
        )
    };
    let hop = Site::hub(addresses[0], "", "Q: {remote: {transport: t}}");
    hop.extend(&format!("transports: {{t: {{{}}}}}", transport(&relays[1])));
    let sites = [Site::new(&transport(&relays[0])), hop, Site::hub(addresses[1], "", Q)];
    let (mut nodes, mut rng, mut sent) =
        (sites.each_ref().map(|site| Some(site.start())), fastrand::Rng::with_seed(5), 0);
    for _ in 0..500 {
        let (link, fault, more) = (rng.usize(..2), rng.u8(..6), rng.u64(20..120));
        let (relay, before) = (&relays[link], relays[link].bytes(Direction::Out));
        nodes[0].as_ref().unwrap().accept(sent..sent + more);
        sent += more;
        // The fault comes while batches are on this link.
        let at = before + rng.u64(1..more * 40);
        spin_until("batches are moving", || relay.bytes(Direction::Out) >= at);
        match fault {
            0..=1 => {
                let victim = link + usize::from(fault);
                nodes[victim] = None;
                nodes[victim] = Some(sites[victim].start());
            }
            2..=3 => relay.cut(),
            _ => {
                let connections = relay.connections();
                relay.stall(if fault == 4 { Direction::Out } else { Direction::Back });
                nodes[0].as_ref().unwrap().accept(sent..sent + 1);
                sent += 1;
                // What was held up arrives after its sender has given up on it and dialled again.
                spin_until("the sender has dialled again", || relay.connections() > connections);
                relay.flow();
            }
        }
    }
    sites[2].wait_for_depth("Q", sent);
    sites[..2].iter().for_each(|site| assert_eq!(site.wait_until("/depth", 0)["ledger"]["delivered"], sent));
    assert!(sites[2].take_numbers("Q") == all(0..sent));
    assert_eq!(sites[2].status()["receivers"][0]["last_sequence"], (sent - 1) % 100 + 1);
}

// What follows speaks the protocol as its page describes it, apart from the product's code.

fn frame(kind: u8, content: &[u8]) -> Vec<u8> {
    let checksum = xxhash_rust::xxh3::xxh3_64(content) as u32;
    [&[kind][..], &(content.len() as u32).to_le_bytes(), &checksum.to_le_bytes(), content].concat()
}

fn control(value: Value) -> Vec<u8> {
    frame(1, value.to_string().as_bytes())
}

fn batch(messages: u32, bytes: usize) -> Vec<u8> {
    let stamp = json!({"unit": {"number": 1, "id": 9}, "previous": {"number": 0, "id": 0}, "sequence": 1});
    control(json!({"type": "batch", "stamp": stamp, "messages": messages, "bytes": bytes}))
}

fn message(payload: &[u8], claimed: u32) -> Vec<u8> {
    [&[7; 16][..], &[0; 16], &[0, 1], &[0; 4], &claimed.to_le_bytes(), payload].concat()
}

fn opening() -> Vec<u8> {
    let terms = json!({"batch_size": 10, "heartbeat_ms": 200, "max_message_length": 1000});
    let frames = [
        json!({"type": "open", "channel": "C", "manager": "HUB", "role": "sender"}),
        json!({"type": "propose", "node": "bad\u{1b}\nnode", "manager": "HUB", "queue": "Q", "terms": terms}),
        json!({"type": "ask", "store": "ab", "transport": "t"}),
    ];
    [b"TOWLINE\0\x01\0".to_vec(), frames.map(control).concat()].concat()
}

/// Gives all that the node says before it closes the connection.
fn exchange(address: SocketAddr, bytes: &[u8]) -> String {
    let (mut stream, mut heard) = (TcpStream::connect(address).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream.read_to_end(&mut heard).unwrap();
    String::from_utf8_lossy(&heard).into()
}

#[test]
fn a_peer_that_breaks_the_protocol_is_dropped_with_one_line_and_leaves_nothing() {
    let address = free_address();
    let hub = Site::hub(address, "", Q);
    let (node, good) = (hub.start(), message(b"1,event", 7));
    let after_opening = |parts: &[Vec<u8>]| [&[opening()], parts].concat().concat();
    let mut corrupt = frame(2, &good);
    corrupt[20] ^= 1;
    let cases: [(Vec<u8>, &str); 13] = [
        (b"GET / HTTP/1.1\r\n\r\n".into(), "does not speak Towline's channel protocol"),
        (b"TOWLINE\0\x02\0".into(), "speaks version 2"),
        (b"TOWLINE\0\x01\0\x01\xff\xff\xff\xff\0\0\0\0".into(), "a frame of 4294967295 bytes"),
        ([&opening()[..10], &frame(1, b"{\"type\":\"\\nsurprise\"}")].concat(), "cannot be read"),
        ([&opening()[..10], &batch(1, 10)].concat(), "when an opening was due"),
        (b"TOWLI".into(), "it sent nothing for 10s"),
        (after_opening(&[batch(1, 1 << 40)]), "larger than was agreed"),
        (after_opening(&[batch(11, 1000)]), "larger than was agreed"),
        (after_opening(&[batch(1, 10), frame(2, &good)]), "the length that it said"),
        (after_opening(&[batch(1, 500), frame(2, &[0; 500])[..99].into()]), "stalled for 600ms"),
        (after_opening(&[batch(1, good.len()), corrupt]), "checksum"),
        (
            after_opening(&[
                batch(2, good.len() * 2),
                frame(2, &[good.clone(), message(b"2,event", 900)].concat()),
            ]),
            "cut short",
        ),
        (
            after_opening(&[batch(1, good.len() + 1), frame(2, &[&good[..], b"x"].concat())]),
            "after its last message",
        ),
    ];
    let lines = || hub.read("data/logs/exceptions.log").lines().map(String::from).collect::<Vec<_>>();
    drop(TcpStream::connect(address).unwrap());
    for (bytes, cause) in cases {
        let before = lines().len();
        exchange(address, &bytes);
        eventually("it is logged", || lines().len() > before);
        assert_has(&lines()[before..].concat(), &["is dropped", cause]);
        assert_eq!(lines().len(), before + 1);
    }
    assert!(hub.ledger("Q")["accepted"] == 0 && node.resident_bytes() < 60_000_000);

    let twice = [batch(1, good.len()), frame(2, &good)].concat().repeat(2);
    let heard = exchange(address, &after_opening(&[twice, control(json!({"type": "close"}))]));
    assert_has(&heard, &[r#""type":"committed","batch":1"#, r#""type":"out_of_step""#]);
    assert_eq!(hub.take_numbers("Q"), [1]);
    assert_has(&hub.ok("status"), &["channel C from bad  node"]);
}

#[test]
fn a_sender_holds_its_queue_when_the_port_answers_with_something_else() {
    for (answer, cause) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "not a node's `channel` listener"),
        (b"TOWLINE\0\x07\0", "version 7"),
    ] {
        let address = free_address();
        serve(address, None, move |mut stream| {
            _ = stream.get_mut().write_all(answer);
            _ = stream.read_to_end(&mut Vec::new());
        });
        assert_has(&Site::new(&to_hub(address, "")).send(0..1), &["1 queued", cause]);
    }
}
