//! `previous` through files, which are checked from blank state and committed in chunks.

use super::*;

#[test]
fn a_killed_send_goes_on_with_the_memory_of_its_last_chunk() {
    let sink = Sink::answering(|_| "503 Busy");
    let transport =
        format!("{}, store_and_forward: {{max_storage: 200KB, on_overflow: block}}", sink.to("lines"));
    let site = site_with(&transport, &COUNTER.replace("[key, made]", "[made, key]"));
    site.write("counts.jsonl", String::from_iter((0..10_000).map(|n| count("a", n * (n + 1) / 2))));
    let mut sending = site.command("send p counts.jsonl").spawn().unwrap();
    eventually("it is under way", || !sink.requests().is_empty());
    sending.kill().and(sending.wait()).unwrap();
    sink.answer(|_| "200 OK");
    assert_has(&site.ok("send p counts.jsonl"), &["interrupted"]);
    assert!(sink.numbers() == all(0..10_000));
}

#[test]
fn render_and_test_go_through_a_file_from_blank_state_and_change_nothing() {
    let site = site_with(HELD, COUNTER);
    site.write("first.jsonl", count("a", 10));
    site.ok("send p first.jsonl");
    site.write("p.rising.jsonl", count("a", 11) + &count("b", 1) + &count("a", 14));
    assert_eq!(site.ok("map render p p.rising.jsonl"), "a,0\nb,0\na,3\n");
    site.ok("map test p --update");
    assert_has(&site.read("p.rising.expected"), &["a,0", "b,0", "a,3"]);
    site.ok("map test p");
    site.ok("send p p.rising.jsonl");
    let _node = site.start();
    assert_eq!(delivered(&site), ["a,0", "a,1", "b,0", "a,3"]);
}

#[test]
fn a_file_whose_events_pass_only_with_the_nodes_memory_is_cut_to_fit_its_queue() {
    let transport = "to: {file: {path: out}}, store_and_forward: {max_storage: 100KB}";
    let site = site_with(transport, &format!("{COUNTER}\n    when: previous"));
    for (number, report) in [(1, "5000 filtered out"), (2, "5000 delivered")] {
        site.write("counts.jsonl", String::from_iter((0..5000).map(|key| count(&key.to_string(), number))));
        assert_has(&site.ok("send p counts.jsonl"), &[report]);
    }
}

#[test]
fn a_dropped_file_that_fails_only_with_the_nodes_memory_is_put_aside() {
    let map = COUNTER.replace("count - previous.count", "100 // (count - previous.count)");
    let site = site_with(HELD, &map);
    let listener = "listeners: {drop: {from: {file: {folder: in, map: p, settle: 10ms}}}}\n";
    site.write("more.yaml", site.read("more.yaml") + listener);
    let _node = site.start();
    for (name, number, folder) in [("1", 10, "done"), ("2", 10, "failed"), ("3", 20, "done")] {
        site.write(&format!("in/{name}.jsonl"), count("a", number));
        eventually("it is taken", || site.path(&format!("in/{folder}/{name}.jsonl")).exists());
    }
    assert_has(&site.read("in/failed/2.jsonl.reason"), &["made", "zero"]);
    assert_eq!(delivered(&site), ["a,0", "a,10"]);
}
