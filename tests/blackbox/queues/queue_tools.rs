//! `queue retry`, `purge`, `export` and `import`, and the audit log.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

const HELD: &str = "to: {file: {path: out}}, initial_state: stopped, mapping_log: {}";

fn answering(site: &Site, arguments: &str, answer: &str) -> (i32, String) {
    site.write("answer", answer);
    let output = site.run_with(site.command(arguments).stdin(File::open(site.path("answer")).unwrap()));
    (output.code, output.stdout + &output.stderr)
}

#[test]
fn a_refused_message_goes_back_under_its_id_and_its_story_goes_on() {
    let sink =
        Sink::answering(|request| if request.text().contains("bad") { "400 Bad Request" } else { "200 OK" });
    let site = Site::new(&format!("{}, mapping_log: {{}}", sink.to("single")));
    let node = site.start();
    node.post("/maps/m", [order(1, "bad"), order(2, "good"), order(3, "bad too")].concat());
    site.wait_for_depth("DEAD.LETTER", 2);
    let id = site.browse("DEAD.LETTER")[0]["id"].take();
    let id = id.as_str().unwrap();

    sink.answer(|_| "200 OK");
    assert_has(&site.ok("queue retry --origin other"), &["retried 0"]);
    assert_has(&site.ok(&format!("queue retry --id {id}")), &["retried 1 message"]);
    assert_eq!(sink.wait_for(2), [2, 1]);
    let request = sink.requests().pop().unwrap();
    assert_eq!((request.header("idempotency-key"), request.header("dead-letter-reason")), (Some(id), None));
    site.wait_until("/ledger/delivered", 2);
    let [story] = &site.log(&format!("--id {id}"))[..] else { panic!() };
    let outcomes =
        Vec::from_iter(story["attempts"].as_array().unwrap().iter().map(|attempt| &attempt["outcome"]));
    assert_eq!(outcomes, ["refused", "dead_lettered", "retried", "delivered"]);

    node.stop();
    site.ok("queue retry DEAD.LETTER --origin t");
    assert_eq!([&site.ledger("DEAD.LETTER")["moved"], &site.transport()["depth"]], [2, 1]);
}

#[test]
fn an_input_that_its_map_refused_goes_through_the_mended_map_and_the_rest_stays() {
    let (site, address) = (Site::empty(), free_address());
    site.configure("to: {file: {path: out}}", &format!("listeners: {{line: {{format: delimited, from: {{tcp: {{bind: '{address}', map: m, ack: none}}}}}}}}"));
    let _node = site.start();
    Client::connect(address).0.get_mut().write_all(b"1.5,a\nx,b\n2.5,c\n3.5,d\n4,cut sho").unwrap();
    site.wait_for_depth("DEAD.LETTER", 5);
    assert_eq!(site.browse("DEAD.LETTER")[0]["dead_letter"]["map"], "m");
    assert_has(&site.fails(1, "queue retry"), &["retried 0", "5 messages could not go"]);

    site.edit("n: int64", "n: float64");
    site.ok("reload");
    assert_has(
        &site.fails(1, "queue retry"),
        &["retried 3", "field `n`", "only part of a message", "2 messages could not go"],
    );
    site.wait_until("/ledger/delivered", 3);
    assert_eq!(
        (site.read("out"), site.ok("queue get DEAD.LETTER --all")),
        ("1.5,a\n2.5,c\n3.5,d\n".into(), "x,b\n4,cut sho\n".into())
    );
}

#[test]
fn purge_asks_first_and_takes_only_what_matches_on_a_stopped_or_a_live_node() {
    let site = Site::new(HELD);
    site.send(0..30);
    for answer in ["", "n\n"] {
        let (code, said) = answering(&site, "queue purge t --grep 1,event", answer);
        assert_eq!(code, 1);
        assert_has(&said, &["Remove 3 messages from t for good?", "nothing was done"]);
    }
    assert_has(&answering(&site, "queue purge t --grep 1,event", "y\n").1, &["purged 3 messages"]);
    assert_eq!(site.log("--status purged").len(), 3);

    let _node = site.start();
    assert_has(&site.ok("queue purge t --older-than 1h"), &["purged 0"]);
    assert_has(&site.ok("queue purge t --max 2 --yes"), &["purged 2"]);
    assert_eq!(
        (&site.browse("t")[0]["payload"], &site.transport()["ledger"]["purged"]),
        (&json!("3,event"), &json!(5))
    );
    assert_has(&site.fails(2, "queue purge u --yes"), &["there is no queue `u`"]);

    let actions: Vec<Value> =
        site.ok("log audit --json").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = &actions[0];
    assert_eq!(
        (actions.len(), &first["action"], &first["options"]["grep"], &first["result"]),
        (2, &json!("queue purge t"), &json!("1,event"), &json!(3))
    );
    assert_eq!(first["by"], format!("command, user {}", rustix::process::getuid().as_raw()));
}

#[test]
fn a_batch_in_flight_is_shown_and_exported_but_not_purged() {
    let sink = Sink::hung();
    let site = Site::new(&format!("{}, timeouts: {{execution: 1h}}", sink.to("single")));
    let node = site.start();
    node.accept(0..3);
    eventually("one is in flight", || sink.requests().len() == 1);
    assert_eq!(site.browse("t").len(), 3);
    assert_has(&site.ok("queue export t copy"), &["wrote 3 messages"]);
    assert_has(&site.ok("queue purge t --yes"), &["purged 2 messages", "1 had left, or are in flight"]);
}

#[test]
fn export_and_import_keep_every_field_and_refuse_a_damaged_file_whole() {
    let [from, to] = [(); 2].map(|()| Site::manager("queues: {Q: {local: {}}}"));
    let described = [
        json!({"payload": "a\nb\u{0}", "priority": 7, "correlation_id": "c", "reply_to": "R", "headers": {"k": "v"}, "content": "json"}),
        json!({"payload_base64": "/wD+", "persistent": false}),
        json!({"payload": "", "expiry": "1h"}),
    ];
    from.write("in", described.map(|message| format!("{message}\n")).concat());
    from.ok("queue put Q in --format messages");
    from.write("in", payloads(0..30_000));
    from.ok("queue put Q in");
    assert_has(&from.ok("queue export Q copy"), &["wrote 30003 messages"]);
    assert_has(&from.fails(1, "queue export Q copy"), &["exists"]);

    let whole = from.read("copy");
    let cases = [
        (whole[..whole.len() / 2].to_owned(), "line "),
        (whole.replace("{\"messages\":30003}\n", ""), "cut short"),
        (whole.replacen("\"priority\":7", "\"priority\":70", 1), "line 2: `priority`"),
        (whole.replace("\"towline_export\":1", "\"towline_export\":2"), "newer format"),
        (payloads(0..2), "not from `queue export`"),
    ];
    for (text, cause) in cases {
        to.write("copy", text);
        assert_has(&to.fails(1, "queue import Q copy"), &[cause, "nothing was imported"]);
    }

    // A queue that fills up interrupts it, and the same command goes on.
    to.write("copy", format!("\u{feff}{}", whole.replace('\n', "\r\n")));
    to.write("more.yaml", "queues: {Q: {local: {max_depth: 20000}}}");
    assert_has(&to.fails(1, "queue import Q copy"), &["is full", "goes on from there"]);
    to.write("more.yaml", "queues: {Q: {local: {}}}");
    let _node = to.start();
    to.ok("queue import Q copy");
    let [mut before, mut after] = [&from, &to].map(|site| site.browse("Q"));
    assert!(
        [&mut before, &mut after].iter_mut().all(|messages| messages[2]["expiry"]
            .take()
            .as_str()
            .unwrap()
            .starts_with("59m"))
    );
    assert!(before == after);
}

#[test]
fn a_move_stops_at_a_full_queue_so_that_order_is_kept_and_the_log_follows_it() {
    let site = Site::empty();
    site.configure(HELD, &format!("transports: {{u: {{{HELD}, store_and_forward: {{max_storage: 300B}}}}}}"));
    site.write("in.jsonl", [events(0..3), order(3, &"x".repeat(60)), events(4..6)].concat());
    site.ok("send m in.jsonl");
    assert_has(&site.fails(1, "queue retry t --to u"), &["3 were retried", "queue u is full"]);
    assert_eq!([site.browse("t").len(), site.log("t --status queued").len()], [3, 3]);
    site.ok("queue retry u --to t");
    assert!(site.log("t").iter().all(|entry| entry["status"] == "queued"));
}

#[test]
fn a_message_that_is_sent_to_another_queue_is_moved_and_not_delivered() {
    let site = Site::empty();
    site.configure(HELD, &format!("transports: {{u: {{{HELD}}}}}"));
    site.send(0..3);
    site.ok("queue retry t --to u");
    let ledger = &site.transport()["ledger"];
    assert_eq!([&ledger["moved"], &ledger["delivered"], &ledger["queued"]], [3, 0, 0]);
    assert_eq!([site.log("t --status moved").len(), site.log("t --status delivered").len()], [3, 0]);
    assert_eq!(site.log("u --status queued").len(), 3);
}

#[test]
fn a_move_does_not_pass_a_message_in_flight() {
    let sink = Sink::hung();
    let site = Site::empty();
    let to = format!("{}, timeouts: {{execution: 1h}}", sink.to("single"));
    site.configure(&to, &format!("transports: {{u: {{{HELD}}}}}"));
    let node = site.start();
    node.accept(0..3);
    eventually("the first is in flight", || sink.requests().len() == 1);
    assert_has(
        &site.fails(1, "queue retry t --to u"),
        &["0 were retried", "in flight", "stop its transport"],
    );
    let last = site.browse("t")[2]["id"].take();
    assert_has(&site.ok(&format!("queue retry t --to u --id {}", last.as_str().unwrap())), &["retried 1"]);
}
