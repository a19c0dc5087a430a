//! The `send` command.

use std::fs::File;
use std::process::Stdio;

use crate::support::*;

#[test]
fn with_the_destination_down_it_says_what_is_queued_and_the_next_send_delivers_it() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("lines"));
    assert_has(&site.send(0..3), &["accepted 3 events", "3 queued", "nothing listens", "safe on disk"]);
    sink.start(None);
    site.write("more", events(3..5));
    let output = site.run_with(site.command("send m --json").stdin(File::open(site.path("more")).unwrap()));
    let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!([&report["accepted"], &report["transports"]["t"]["delivered"]], [2, 5]);
    site.ok("send m more");
    assert_eq!(sink.numbers(), [0, 1, 2, 3, 4, 3, 4]);
}

#[test]
fn it_goes_through_a_running_node_even_without_that_nodes_secrets() {
    let sink = Sink::up();
    let mut site = Site::new(&sink.to("lines, auth: {bearer: '${TOKEN}'}"));
    site.set_env("TOKEN", "x");
    let _node = site.start();
    site.set_env("TOKEN", "");
    site.send(0..100_000);
    assert_eq!(sink.wait_for(100_000), all(0..100_000));
    site.ok("validate");
    site.wait_until("/ledger/delivered", 100_000);
}

#[test]
fn a_bad_event_at_the_end_of_a_long_file_stores_nothing() {
    let site = Site::new(&Sink::up().to("lines"));
    site.write("events.jsonl", events(0..200_000) + "{\"n\": 1.5, \"text\": \"\"}\n");
    assert_has(
        &site.fails(1, "send m events.jsonl"),
        &["events.jsonl: line 200001: field `n`", "nothing was accepted"],
    );
    assert!(!site.path("data").exists());
    assert_has(&site.fails(1, "send m missing.jsonl"), &["cannot read missing.jsonl"]);
    assert_has(&site.fails(2, "send mm events.jsonl"), &["did you mean `m`"]);
}

#[test]
fn files_as_people_save_them_give_the_same_payloads() {
    let clean = "{\"n\": 1, \"text\": \"größe\"}\n{\"n\": 2, \"text\": \"b\"}\n";
    let windows = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
    let pretty =
        "[\r\n  {\r\n    \"n\": 1,\r\n    \"text\": \"größe\"\r\n  },\r\n  {\"text\": \"b\", \"n\": 2}\r\n]";
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for saved in [clean.trim_end().as_bytes(), windows.as_bytes(), pretty.as_bytes(), &utf16] {
        let site = Site::new("to: {file: {path: out}}");
        site.write("events.JSON", saved);
        site.ok("send m events.JSON");
        assert_eq!(site.read("out"), "1,größe\n2,b\n");
    }
}

#[test]
fn a_file_larger_than_its_queue_resumes_where_it_stopped_and_then_flows_through() {
    let sink = Sink::down();
    let site = Site::new(&format!("{}, store_and_forward: {{max_storage: 100KB}}", sink.to("lines")));
    site.write("events.jsonl", events(0..10_000));
    assert_has(&site.fails(1, "send m events.jsonl"), &["queue t is full", "of 10000 events are accepted"]);
    sink.start(None);
    assert_has(
        &site.ok("send m events.jsonl"),
        &["that an interrupted send had accepted", "10000 delivered"],
    );
    assert_eq!(sink.numbers(), all(0..10_000));
    assert_eq!(site.transport()["ledger"]["refused"], 0);
}

#[test]
fn a_send_that_is_killed_resumes_without_doubling_an_event() {
    let sink = Sink::answering(|_| "503 Busy");
    let site = Site::new(&format!(
        "{}, store_and_forward: {{max_storage: 1MB, on_overflow: block}}",
        sink.to("lines")
    ));
    site.write("events.jsonl", events(0..50_000));
    let mut sending = site.command("send m events.jsonl").spawn().unwrap();
    eventually("it is under way", || !sink.requests().is_empty());
    sending.kill().and(sending.wait()).unwrap();
    sink.answer(|_| "200 OK");
    assert_has(&site.ok("send m events.jsonl"), &["interrupted"]);
    assert_eq!(sink.numbers(), all(0..50_000));
}

#[test]
fn several_sends_at_once_take_turns() {
    let site = Site::new("to: {file: {path: out}}");
    site.write("events.jsonl", events(0..10));
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(|| site.ok("send m events.jsonl"))));
    assert_eq!(numbers(&site.read("out")), all(0..10).repeat(6));
}

#[test]
fn a_send_that_is_delivering_answers_status_and_if_killed_is_not_accepted_twice() {
    let hung = Sink::hung();
    let site = Site::new(&format!("{}, timeouts: {{execution: 1h}}", hung.to("lines")));
    site.write("events.jsonl", events(0..50));
    let mut sending = site.command("send m events.jsonl").spawn().unwrap();
    eventually("it is delivering", || !hung.requests().is_empty());
    assert_eq!((&site.transport()["state"], &site.status()["running"]), (&"running".into(), &false.into()));
    sending.kill().and(sending.wait()).unwrap();

    let sink = Sink::up();
    site.configure(&sink.to("lines"), "");
    assert_has(&site.ok("send m events.jsonl"), &["accepted 0 events", "50 delivered"]);
    site.ok("send m events.jsonl");
    assert_eq!(sink.numbers(), all(0..50).repeat(2));
}

#[test]
fn a_file_is_cut_to_fit_its_queue_however_much_its_events_grow() {
    let site = Site::new("to: {file: {path: out}}, store_and_forward: {max_storage: 5MB}");
    site.edit("{ascii: {}}", "{ascii: {fields: [{input: n, width: 1000}]}}");
    assert_has(&site.send(0..20_000), &["t: 20000 delivered"]);
}

#[test]
fn a_command_that_is_killed_in_any_of_its_syncs_goes_on_where_it_stopped() {
    let mut site = Site::empty();
    site.configure(
        "to: {file: {path: out}}, initial_state: stopped",
        "queues: {Q: {local: }, FROM: {local: }}",
    );
    site.write("events.jsonl", events(0..10));
    site.ok("queue put FROM events.jsonl");
    site.ok("queue export FROM copy");
    let faults = Faults::install(&mut site);
    let _node = site.start();
    // Only the node's syncs are to be held up and counted.
    site.set_env("LD_PRELOAD", "");
    let accepted = || {
        site.transport()["ledger"]["accepted"].as_u64().unwrap()
            + site.ledger("Q")["accepted"].as_u64().unwrap()
    };
    let mut expected = accepted();
    for command in ["send m events.jsonl", "queue put Q events.jsonl", "queue import Q copy"] {
        // The first run is killed while its events are synced. The second has none left, so its sync is the one
        // that forgets the file.
        for _ in 0..2 {
            faults.on("hold-sync");
            let syncs = faults.syncs();
            let mut running = site.command(command).stdout(Stdio::null()).spawn().unwrap();
            eventually("a sync has begun", || faults.syncs() > syncs);
            running.kill().and(running.wait()).unwrap();
            faults.off("hold-sync");
            assert_eq!(accepted(), expected + 10, "{command}");
        }
        assert_has(&site.ok(command), &["interrupted"]);
        assert_eq!(accepted(), expected + 10, "{command}");
        site.ok(command);
        expected += 20;
        assert_eq!(accepted(), expected, "{command}");
    }
}

#[test]
fn the_same_input_from_several_commands_at_once_is_accepted_for_each() {
    let site = Site::empty();
    site.configure("to: {file: {path: out}}", "queues: {Q: {local: }}");
    site.write("events.jsonl", events(0..10));
    let _node = site.start();
    std::thread::scope(|scope| {
        for command in ["send m events.jsonl", "queue put Q events.jsonl"].repeat(4) {
            scope.spawn(|| site.ok(command));
        }
    });
    assert_eq!([&site.transport()["ledger"]["accepted"], &site.ledger("Q")["accepted"]], [40, 40]);
}

#[test]
fn with_store_and_forward_off_it_goes_on_after_the_last_event_that_was_delivered() {
    let sink =
        Sink::answering(|request| if request.text().starts_with("2,") { "503 Busy" } else { "200 OK" });
    let site = Site::new(&format!("{}, store_and_forward: {{enabled: false}}", sink.to("single")));
    site.write("events.jsonl", events(0..4));
    assert_has(&site.fails(1, "send m events.jsonl"), &["delivered 2 of 4"]);
    sink.answer(|_| "200 OK");
    site.ok("send m events.jsonl");
    assert_eq!(sink.numbers(), all(0..4));
    assert_eq!(site.transport()["ledger"]["refused"], 0);
}
