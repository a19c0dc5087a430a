//! Channels between nodes, when both ends are well.

use std::net::SocketAddr;

use serde_json::json;

use crate::support::*;

const Q: &str = "Q: {local: {}}";

fn last_error(site: &Site) -> String {
    site.transport()["last_error"]["message"].as_str().unwrap_or_default().into()
}

#[test]
fn both_ends_keep_to_the_lower_terms_and_show_their_numbers() {
    let address = free_address();
    let hub = Site::hub(address, "receive: {batch_size: 40, heartbeat: 1m, max_message_length: 5MB}", Q);
    let plant = Site::new(&to_hub(address, "sequence_wrap: 100, heartbeat: 20s"));
    let (_hub, node) = (hub.start(), plant.start());
    assert_has(
        &plant.ok("validate"),
        &["queue manager HUB has channel C", "batches of 40, a heartbeat every 20s, messages up to 5MB"],
    );
    node.accept(0..250);
    let status = plant.wait_until("/channel/last_sequence", 50);
    plant.wait_until("/ledger/delivered", 250);
    let (channel, receiver) = (&status["channel"], &hub.status()["receivers"][0]);
    assert_eq!(
        [&status["batches_sent"], &channel["current_sequence"], &channel["link"]["batch_size"]],
        [7, 50, 40]
    );
    assert_eq!([&channel["saved_batches"], &status["stop_requested"]], [&json!([]), &json!(false)]);
    assert_eq!(
        [&receiver["last_unit_of_work"], &receiver["sender"]],
        [&channel["last_unit_of_work"], &json!("TOWLINE")]
    );
    assert_eq!(
        [&receiver["last_sequence"], &receiver["messages_received"], &receiver["terms"]["heartbeat_ms"]],
        [50, 250, 20_000]
    );
    assert_eq!(receiver["traffic"]["bytes_received"], channel["link"]["bytes_sent"]);
    assert_eq!(receiver["traffic"]["buffers_received"], channel["link"]["buffers_sent"]);
    assert_has(
        &plant.ok("status"),
        &["channel     C to HUB", "current 50, last 50, wrap 100", "agreed      batch size 40"],
    );
    assert_has(&hub.ok("status"), &["channel C from TOWLINE: running"]);

    assert_has(&plant.fails(1, "transport reset t --sequence 101"), &["up to 100"]);
    plant.ok("transport reset t --sequence 70");
    node.accept(250..252);
    plant.wait_until("/channel/last_sequence", 71);
    assert_eq!(hub.take_numbers("Q"), all(0..252));
}

#[test]
fn a_wrong_name_or_token_holds_the_queue_and_says_which() {
    let address = free_address();
    let hub = Site::hub(
        address,
        "token: right, queues: [Q, MODEL]",
        "Q: {local: {}}, OTHER: {local: {}}, MODEL: {model: {}}",
    );
    let (_hub, good) = (hub.start(), to_hub(address, "token: right"));
    let plant = Site::empty();
    for (old, new, cause) in [
        ("manager: HUB", "manager: HOB", "this is queue manager HUB, not HOB"),
        ("channel: C", "channel: D", "there is no channel D"),
        ("token: right", "token: wrong", "token for channel C is missing or wrong"),
        ("token: right", "", "token for channel C is missing or wrong"),
        ("queue: Q", "queue: OTHER", "may not write to queue OTHER"),
        ("queue: Q", "queue: MODEL", "is a model"),
    ] {
        plant.configure(&good.replace(old, new), "");
        assert_has(&plant.fails(1, "validate"), &[cause]);
        assert_has(&plant.send(0..1), &["0 delivered", cause]);
    }
    plant.configure(&good, "");
    assert_has(&plant.send(0..1), &["7 delivered"]);
    assert!(!hub.read("data/logs/exceptions.log").contains("right") && hub.browse("DEAD.LETTER").is_empty());
}

#[test]
fn a_message_hops_through_a_node_with_its_id_and_attributes_and_a_reply_finds_its_way_back() {
    let [first, middle, last] = [free_address(), free_address(), free_address()];
    let plant = Site::hub(
        first,
        "queues: [REPLY, Q]",
        "ORDERS: {remote: {transport: t, queue: ONWARD}}, REPLY: {model: {}}, Q: {local: {}}",
    );
    plant.extend(&format!("transports: {{t: {{{}}}}}", to_hub(middle, "")));
    let hop = Site::hub(middle, "", "Q: {local: {}}, ONWARD: {remote: {transport: t, queue: WORK}}");
    hop.extend(&format!("transports: {{t: {{{}, mapping_log: {{}}}}}}", to_hub(last, "")));
    let hub = Site::hub(last, "", "Q: {local: {}}, WORK: {local: {}}, BACK: {remote: {transport: t}}");
    hub.extend(&format!("transports: {{t: {{{}}}}}", to_hub(first, "")));
    let (plant_node, _hop, hub_node) = (plant.start(), hop.start(), hub.start());

    let reply_to = plant_node.call("REPLY/open")["queue"].as_str().unwrap().to_owned();
    let put = plant_node.post(
        &format!("/queues/ORDERS?priority=4&correlation_id=7&expiry=1h&reply_to={reply_to}"),
        b"\xff\x00",
    );
    let order = hub_node.call("WORK/get?wait=1m")["messages"][0].take();
    assert_eq!(
        [&order["id"], &order["payload_base64"], &order["priority"]],
        [&put.json()["first_id"], &json!("/wA="), &json!(4)]
    );
    assert!(order["expiry"].as_str().unwrap().starts_with("59m") && order["target"].is_null());
    hub_node.put(&format!("BACK?correlation_id=7&target={}", order["reply_to"].as_str().unwrap()), "done");
    assert_eq!(texts(&plant_node.call(&format!("{reply_to}/get?wait=1m&correlation_id=7"))), ["done"]);
    plant_node.ask(&format!("DELETE /queues/{reply_to}"));
    hub_node.put(&format!("BACK?target={reply_to}"), "late");
    assert!(hub.wait_until("/ledger/delivered", 2)["last_error"].is_null());
    assert_has(
        plant.browse("DEAD.LETTER")[0]["dead_letter"]["reason"].as_str().unwrap(),
        &["there is no queue REPLY~"],
    );
    eventually("the hop has logged it", || {
        hop.log("--status delivered").iter().any(|entry| entry["id"] == order["id"])
    });
}

#[test]
fn a_map_sets_priority_and_correlation_id_by_attributes() {
    let address = free_address();
    let (hub, plant) = (Site::hub(address, "", Q), Site::new(&to_hub(address, "")));
    let _hub = hub.start();
    plant.edit(
        "payload:",
        "attributes: {priority: {input: n}, correlation_id: {input: text}, line: three}, payload:",
    );
    plant.send(1..3);
    let first = hub.browse("Q").remove(0);
    assert_eq!(
        [&first["priority"], &first["correlation_id"], &first["headers"]],
        [&json!(2), &json!("event"), &json!({"line": "three"})]
    );
    plant.write("events.jsonl", events(10..11));
    assert_has(&plant.fails(1, "send m events.jsonl"), &["attribute `priority`"]);
}

#[test]
fn a_large_message_travels_in_segments_and_one_beyond_the_limit_is_set_aside_by_its_sender() {
    let address = free_address();
    let (hub, plant) =
        (Site::hub(address, "receive: {max_message_length: 12MB}", Q), Site::new(&to_hub(address, "")));
    let (node, mut rng) = (plant.start(), fastrand::Rng::with_seed(1));
    let large: Vec<u8> = (0..11_000_000).map(|_| rng.alphanumeric() as u8).collect();
    for body in [b"before", &large[..], &[b'x'; 12_000_001], b"after"] {
        assert_eq!(node.post("/transports/t", body).status(), 202);
    }
    let _hub = hub.start();
    let status = plant.wait_until("/depth", 0);
    assert!(status["channel"]["link"]["buffers_sent"].as_u64() > Some(300));
    assert!(hub.ok("queue get Q --all").as_bytes() == [b"before\n", &large[..], b"\nafter\n"].concat());
    assert_has(
        plant.browse("DEAD.LETTER")[0]["dead_letter"]["reason"].as_str().unwrap(),
        &["12000001 bytes", "takes 12000000"],
    );
}

#[test]
fn a_message_that_is_too_long_lets_nothing_pass_the_batches_ahead_of_it() {
    let address = free_address();
    let hub = Site::hub(address, "receive: {max_message_length: 1000}", "Q: {local: {max_depth: 5}}");
    let plant =
        Site::new(&format!("{}, backout: {{threshold: 1}}, batch: {{max_bytes: 500}}", to_hub(address, "")));
    let node = plant.start();
    node.accept(0..10);
    node.post("/transports/t", [b'x'; 2000]);
    node.accept(10..11);
    let _hub = hub.start();
    assert_eq!(numbers(&hub.ok("queue get Q --max 11 --wait 1m")), all(0..11));
    plant.wait_for_depth("DEAD.LETTER", 1);
}

#[test]
fn what_the_receiver_cannot_place_is_retried_and_then_dead_lettered_there() {
    let address = free_address();
    let hub = Site::hub(
        address,
        "queues: [Q, TINY]",
        "Q: {local: {}}, TINY: {local: {max_storage: 100B}}, PRIVATE: {local: {}}",
    );
    let plant = Site::new(&format!("{}, mapping_log: {{}}", to_hub(address, "")));
    plant.extend("queues: {FAR: {remote: {transport: t}}}");
    let node = plant.start();
    node.accept(0..2);
    node.put("FAR?target=NONE&format=lines", payloads(0..50));
    node.put("FAR?target=PRIVATE", "forbidden");
    node.put("FAR?target=TINY", "x".repeat(200));
    node.accept(2..4);
    let _hub = hub.start();
    plant.wait_until("/ledger/delivered", 56);
    assert_eq!((hub.take_numbers("Q"), hub.browse("PRIVATE").len()), (all(0..4), 0));
    let dead = hub.browse("DEAD.LETTER");
    assert_eq!(
        [&dead[0]["dead_letter"]["origin"], &dead[0]["dead_letter"]["queue"]],
        ["channel C from TOWLINE", "NONE"]
    );
    let reasons = [50, 51].map(|index| dead[index]["dead_letter"]["reason"].as_str().unwrap()).concat();
    assert_has(&reasons, &["may not write to queue PRIVATE", "can ever hold"]);
    let story = plant.log(&format!("--id {}", dead[0]["id"].as_str().unwrap())).remove(0);
    let [.., waited, last] = &story["attempts"].as_array().unwrap()[..] else { panic!("{story}") };
    assert!(
        waited["outcome"] == "not_now"
            && waited["repeats"].as_u64() >= Some(2)
            && last["outcome"] == "delivered",
        "{story}"
    );
    hub.wait_for_event("dead_lettered", "channel C from TOWLINE");
}

#[test]
fn a_full_queue_makes_the_sender_wait_in_order_unless_the_receiver_is_to_dead_letter() {
    let address = free_address();
    let hub = Site::hub(address, "receive: {batch_size: 10}", "Q: {local: {max_depth: 25}}");
    let plant = Site::new(&to_hub(address, ""));
    let (hub_node, node) = (hub.start(), plant.start());
    node.accept(0..200);
    plant.wait_until("/state", "paused");
    assert_has(&last_error(&plant), &["queue Q is full"]);
    assert_eq!(numbers(&hub.ok("queue get Q --max 200 --wait 1m")), all(0..200));
    assert!(hub.browse("DEAD.LETTER").is_empty());

    drop(hub_node);
    hub.write("more.yaml", hub.read("more.yaml").replace("batch_size: 10", "full_queue_retries: 2"));
    let _hub = hub.start();
    node.accept(0..100);
    plant.wait_until("/depth", 0);
    assert_eq!((hub.take_numbers("Q"), hub.take_numbers("DEAD.LETTER")), (all(0..25), all(25..100)));
}

#[test]
fn an_idle_channel_disconnects_and_a_message_starts_it_again() {
    let address = free_address();
    let (hub, relay) = (Site::hub(address, "", Q), Relay::to(address).unwrap());
    let plant = Site::new(&format!("{}, timeouts: {{inactivity: 100ms}}", to_hub(relay.address, "")));
    let (_hub, node) = (hub.start(), plant.start());
    for round in 1..=2 {
        node.accept(0..1);
        plant.wait_until("/ledger/delivered", round);
        plant.wait_until("/state", "inactive");
        eventually("the receiver has let go", || hub.status()["receivers"][0]["address"].is_null());
        assert_eq!(relay.connections(), round);
    }
    assert!(!hub.read("data/logs/exceptions.log").contains("dropped"));
}

#[test]
fn heartbeats_keep_an_idle_channel_up_and_their_absence_ends_it_at_both_ends() {
    let address = free_address();
    let (hub, relay) = (Site::hub(address, "", Q), Relay::to(address).unwrap());
    let plant = Site::new(&format!("{}, load_at_init: true", to_hub(relay.address, "heartbeat: 400ms")));
    let (_hub, _node) = (hub.start(), plant.start());
    plant.wait_until("/state", "running");
    let (connections, mut beats, mut seen) = (relay.connections(), 0, relay.bytes(Direction::Out));
    eventually("there have been five heartbeats", || {
        beats += u32::from(std::mem::replace(&mut seen, relay.bytes(Direction::Out)) != seen);
        beats >= 5
    });
    assert_eq!(relay.connections(), connections);
    [Direction::Out, Direction::Back].into_iter().for_each(|way| relay.stall(way));
    [&hub, &plant].into_iter().for_each(|site| site.wait_for_log("it sent nothing for 1.2s"));
    relay.flow();
    eventually("it is up again", || {
        relay.connections() > connections && plant.transport()["state"] == "running"
    });
}

#[test]
fn batches_do_not_wait_for_each_other_and_only_fast_non_persistent_ones_wait_for_nothing() {
    for (speed, delivered) in [("normal", 1), ("fast", 3)] {
        let address = free_address();
        let (hub, relay) = (Site::hub(address, "", Q), Relay::to(address).unwrap());
        let to = to_hub(relay.address, &format!("non_persistent_speed: {speed}"));
        let plant = Site::new(&format!("{to}, timeouts: {{execution: 1h}}, batch: {{max_messages: 1}}"));
        plant.extend("queues: {FAR: {remote: {transport: t}}}");
        let (_hub, node) = (hub.start(), plant.start());
        node.accept(0..1);
        plant.wait_until("/ledger/delivered", 1);
        relay.stall(Direction::Back);
        node.put("FAR?persistent=false&format=lines", payloads(1..3));
        node.accept(3..6);
        hub.wait_for_depth("Q", 6);
        let status = plant.wait_until("/ledger/delivered", delivered);
        assert_eq!(status["channel"]["saved_batches"].as_array().unwrap().len(), 6 - delivered);
        relay.flow();
        plant.wait_until("/ledger/delivered", 6);
        assert_eq!(hub.take_numbers("Q"), all(0..6));
    }
}

/// A site that sends on the channel `C`, and that a requester can dial at `address`.
fn sender_at(address: SocketAddr, transport: &str) -> Site {
    let site = Site::empty();
    site.configure(
        transport,
        &format!("listeners: {{in: {{from: {{channel: {{bind: '{address}', channels: C, token: pull}}}}}}}}"),
    );
    site
}

fn requester(address: SocketAddr) -> String {
    let (host, port) = (address.ip(), address.port());
    format!(
        "pull: {{from: {{requester: {{host: {host}, port: {port}, manager: TOWLINE, channel: C, queues: Q, token: pull, interval: 20ms}}}}}}"
    )
}

#[test]
fn a_requester_pulls_from_a_server_that_dials_nobody() {
    let address = free_address();
    let server = sender_at(
        address,
        "to: {node: {server: true, manager: HUB, channel: C, queue: Q}}, retry: {short_interval: 1h}",
    );
    let relay = Relay::to(address).unwrap();
    let hub = Site::manager(&format!("listeners: {{{}}}\nqueues: {{{Q}}}", requester(relay.address)));
    let node = server.start();
    assert_has(&server.ok("validate"), &["a requester dials this channel"]);
    node.accept(0..10);
    server.wait_until("/state", "retrying");
    assert_has(&last_error(&server), &["no requester is connected"]);
    let _hub = hub.start();
    server.wait_until("/ledger/delivered", 10);

    relay.stall(Direction::Out);
    node.accept(10..20);
    hub.wait_for_depth("Q", 20);
    relay.cut();
    relay.flow();
    server.wait_until("/ledger/delivered", 20);
    server.ok("transport stop t");
    hub.wait_for_log("an operator has stopped channel C");
    node.accept(20..30);
    server.ok("transport start t");
    server.wait_until("/ledger/delivered", 30);
    assert_eq!(hub.take_numbers("Q"), all(0..30));

    server.write("more.yaml", server.read("more.yaml").replace(", token: pull", ""));
    assert_has(&server.fails(2, "check"), &["a requester reads this channel's messages"]);
    server.write("more.yaml", "");
    assert_has(&server.fails(2, "check"), &["no requester can dial it"]);
}

#[test]
fn a_node_pulls_from_two_servers_that_have_a_channel_of_the_same_name() {
    let addresses = [free_address(), free_address()];
    let servers = addresses
        .map(|address| sender_at(address, "to: {node: {server: true, manager: HUB, channel: C, queue: Q}}"));
    servers[1].extend("node: {name: OTHER}");
    let second = requester(addresses[1]).replace("pull: {", "second: {").replace("TOWLINE", "OTHER");
    let hub =
        Site::manager(&format!("listeners: {{{}, {second}}}\nqueues: {{{Q}}}", requester(addresses[0])));
    let (_hub, mut nodes) = (hub.start(), Vec::new());
    for (server, number) in servers.iter().zip(0..) {
        server.write("events.jsonl", events(number..number + 1));
        nodes.push(server.start());
        server.ok("send m events.jsonl");
        hub.wait_for_depth("Q", number + 1);
    }
}

#[test]
fn a_requester_is_called_back_even_by_a_sender_that_had_given_up() {
    let (plant_address, hub_address) = (free_address(), free_address());
    let plant = sender_at(
        plant_address,
        &format!("{}, retry: {{short_count: 0, long_count: 0}}", to_hub(hub_address, "")),
    );
    let node = plant.start();
    node.accept(0..10);
    plant.wait_until("/state", "stopped");
    let hub = Site::hub(hub_address, "", Q);
    hub.edit("listeners: {", &format!("listeners: {{{}, ", requester(plant_address)));
    let _hub = hub.start();
    plant.wait_until("/ledger/delivered", 10);
    assert_eq!(hub.take_numbers("Q"), all(0..10));
}

#[test]
fn tls_admits_only_the_certificate_that_a_channel_names() {
    let (address, authority) = (free_address(), Authority::new());
    let tls = "tls: {cert_file: server.pem, key_file: server.key, client_ca_file: ca.pem}";
    let hub = Site::hub(
        address,
        &format!("{tls}, channels: {{C: {{client_name: client}}, D: {{client_name: other}}}}"),
        Q,
    );
    authority.install_server(&hub, address);
    let (_hub, plant) = (hub.start(), Site::empty());
    let good = to_hub(address, "tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}");
    authority.install(&plant);
    for (settings, cause) in [
        (to_hub(address, ""), "only one end has `tls`"),
        (to_hub(address, "tls: {ca_file: ca.pem}"), "wants a client certificate"),
        (good.replace("ca_file: ca.pem, ", ""), "not trusted"),
        (good.replace("channel: C", "channel: D"), "this certificate may not use channel D"),
    ] {
        plant.configure(&settings, "");
        assert_has(&plant.fails(1, "validate"), &[cause]);
    }
    plant.configure(&good, "");
    assert_has(&plant.send(0..50_000), &["50000 delivered"]);
    assert_eq!(hub.take_numbers("Q"), all(0..50_000));
}

#[test]
fn beyond_loopback_nothing_starts_without_tls_a_login_and_a_list_of_queues() {
    let (exposed, tls) =
        ("0.0.0.0:1414".parse().unwrap(), "tls: {cert_file: server.pem, key_file: server.key}");
    let authority = Authority::new();
    let check = |listener: &str| {
        let hub = Site::hub(exposed, listener, Q);
        authority.install_server(&hub, free_address());
        hub.run("check").stderr
    };
    assert_has(&check("token: t, queues: [Q]"), &["needs `tls`"]);
    assert_has(&check(&format!("{tls}, queues: [Q]")), &["needs a `token` or `tls.client_ca_file`"]);
    assert_has(&check(&format!("{tls}, token: '', queues: [Q]")), &["a token has 1 to"]);
    assert_has(&check(&format!("{tls}, token: t")), &["needs `queues`"]);
    assert_has(&check(&format!("{tls}, token: t, queues: [QQ]")), &["did you mean `Q`"]);
    assert_eq!(check(&format!("{tls}, channels: {{C: {{token: t, queues: Q}}}}")), "");
    let plant =
        Site::new("to: {node: {host: hub.example.com, manager: HUB, channel: C, queue: Q, token: t}}");
    assert_has(&plant.fails(2, "check"), &["in the clear"]);
}

#[test]
fn the_http_listener_serves_tls() {
    let (address, authority) = (free_address(), Authority::new());
    let tls = "tls: {cert_file: server.pem, key_file: server.key}";
    let hub = Site::manager(&format!(
        "listeners: {{safe: {{from: {{http: {{bind: '{address}', {tls}}}}}}}}}\nqueues: {{{Q}}}"
    ));
    authority.install_server(&hub, address);
    let (_hub, plant) = (
        hub.start(),
        Site::new(&format!("to: {{http: {{url: 'https://{address}/queues/Q', tls: {{ca_file: ca.pem}}}}}}")),
    );
    authority.install(&plant);
    plant.send(0..3);
    assert_eq!(hub.take_numbers("Q"), all(0..3));
}

#[test]
fn a_stopped_receiver_turns_its_sender_away_until_it_is_started_and_nothing_is_doubled() {
    let address = free_address();
    let (hub, plant) = (Site::hub(address, "", "Q: {local: {}}"), Site::new(&to_hub(address, "")));
    let (receiver, sender) = (hub.start(), plant.start());
    sender.accept(0..3);
    hub.wait_for_depth("Q", 3);
    hub.ok("channel stop C");
    sender.accept(3..6);
    plant.wait_for_problem("stopped");
    drop(receiver);
    let _receiver = hub.start();
    plant.wait_for_problem("stopped");
    assert_eq!([&hub.ledger("Q")["queued"], &hub.status()["stopped_channels"]], [&json!(3), &json!(["C"])]);
    hub.wait_until_well();

    hub.ok("channel start C");
    plant.wait_until("/ledger/delivered", 6);
    assert_eq!(hub.take_numbers("Q"), all(0..6));
    assert_has(&hub.fails(2, "channel stop D"), &["`D`"]);
}
