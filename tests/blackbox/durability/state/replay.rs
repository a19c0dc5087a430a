//! What `log replay` and `map diff` give an event as `previous`, and make of `on_change`.

use serde_json::json;

use super::*;

fn logging(map: &str) -> Site {
    site_with(&format!("{HELD}, mapping_log: {{}}"), map)
}

#[test]
fn a_replay_makes_the_same_payloads_and_leaves_the_memory_alone() {
    let site = logging(COUNTER);
    let node = site.start();
    // A field of the event cannot pass for what the map remembers.
    post(&node, r#"{"key":"a","count":10,"previous":{"count":1}}"#);
    post(&node, count("a", 13) + &count("a", 20));
    let log = site.log("t");
    let seen = Vec::from_iter(log.iter().map(|entry| entry["previous"].clone()));
    assert_eq!(seen, [json!(null), json!({"count": 10}), json!({"count": 13})]);
    assert_has(&site.ok("log show --format story"), &[r#"previous {"count":13}"#]);
    assert_has(&site.ok("map diff"), &["0 of 3 payloads would change"]);
    site.ok("log replay t --yes");
    site.ok(&format!("log replay t --yes --id {}", log[1]["id"].as_str().unwrap()));
    assert_eq!(site.log("t")[6]["previous"], json!({"count": 10}));
    post(&node, count("a", 21));
    assert_eq!(delivered(&site), ["a,0", "a,3", "a,7", "a,0", "a,3", "a,7", "a,3", "a,1"]);
}

#[test]
fn a_diff_judges_filtered_events_again_with_their_previous_values() {
    let site = logging(EDGE);
    site.write("samples.jsonl", sample("a", true, "1") + &sample("a", true, "2") + &sample("a", false, "3"));
    site.ok("send p samples.jsonl");
    assert_has(&site.ok("map diff"), &["0 of 3 payloads would change"]);
    set_map(&site, &EDGE.replace("done and not previous.done", "not previous or done != previous.done"));
    assert_has(&site.ok("map diff"), &["- (filtered out)\n+ 3\n", "1 of 3 payloads would change"]);
}

#[test]
fn events_that_wait_for_a_plugin_are_logged_with_their_own_previous_values() {
    let site = logging(COUNTER);
    let plugin = site.stage_shipped();
    site.edit(
        HELD,
        &format!("{HELD}, custom_payload: {{plugin: {plugin}, transform: envelope, config: {{source: /a}}}}"),
    );
    site.write("counts.jsonl", count("a", 1) + &count("a", 2) + &count("a", 4));
    site.ok("send p counts.jsonl");
    let seen = Vec::from_iter(site.log("t").iter().map(|entry| entry["previous"]["count"].clone()));
    assert_eq!(seen, [json!(null), json!(1), json!(2)]);
    assert_has(&site.ok("map diff"), &["0 of 3 payloads would change"]);
}

#[test]
fn an_event_whose_previous_values_were_shortened_is_not_replayed() {
    let map = EDGE.replace("done and not previous.done", "not previous or serial != previous.serial");
    let site = site_with(&format!("{HELD}, mapping_log: {{message_size: 1KB}}"), &map);
    site.write("samples.jsonl", sample("a", true, &"x".repeat(2000)) + &sample("a", true, "short"));
    site.ok("send p samples.jsonl");
    assert_eq!(site.log("t")[1]["previous_size"], 2013);
    assert_has(&site.fails(1, "log replay t --yes"), &["2 messages could not be replayed"]);
    assert_has(&site.ok("map diff"), &["2 could not be compared"]);
}

#[test]
fn a_remembered_secret_reaches_no_log_even_after_the_map_has_dropped_it() {
    let with_pin = COUNTER
        .replace("count: int64", "count: int64, pin: {type: string, secret: true}")
        .replace("compute: {", "compute: {old_pin: previous.pin, ");
    let site = logging(&with_pin);
    let node = site.start();
    post(&node, r#"{"key":"a","count":1,"pin":"sesame"} {"key":"a","count":2,"pin":"sesame"}"#);
    set_map(&site, COUNTER);
    site.ok("reload");
    post(&node, count("a", 5));
    let log = site.log("t");
    assert_eq!([&log[1]["previous"], &log[2]["previous"]], [&json!("***"), &json!({"count": 2})]);
    node.stop();
    let mut files = site.files("data/logs");
    files.extend(site.files("data/logs/mapping"));
    for file in files.iter().filter(|file| file.is_file()) {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("sesame"), "{file:?}");
    }
    assert!(!site.read("stderr").contains("sesame"));
}

/// Events whose `count` and `key` are the wrong ones to read.
fn with_other_fields(keys_and_counts: &[(&str, i64)]) -> String {
    let event = |(key, count): &(&str, i64)| {
        json!({"key": "a", "count": 5, "real_key": key, "real_count": count}).to_string()
    };
    keys_and_counts.iter().map(event).collect()
}

fn mended(map: &str) -> String {
    map.replace("key: string", "key: {type: string, path: real_key}")
        .replace("count: int64", "count: {type: int64, path: real_count}")
}

#[test]
fn after_a_path_is_mended_no_event_is_compared_with_a_value_from_the_wrong_one() {
    let site = logging(COUNTER);
    let node = site.start();
    post(&node, with_other_fields(&[("a", 1000), ("b", 50), ("a", 1003)]));
    node.stop();
    set_map(&site, &mended(COUNTER));
    let node = site.start();
    post(&node, with_other_fields(&[("a", 1009), ("b", 57)]));
    assert_eq!(site.browse("t")[3]["payload"], "a,0");
    assert_has(&site.ok("map diff"), &["- a,0\n+ a,3\n", "4 of 5 payloads would change"]);

    site.ok("log replay --yes --changed --replace-queued --field count=1003");
    assert_eq!(site.browse("t")[4]["payload"], "a,3");
    site.ok("log replay --yes --changed --replace-queued");
    assert_has(&site.ok("map diff"), &["0 of 5 payloads would change"]);
    assert_eq!(delivered(&site), ["a,0", "b,0", "a,3", "a,6", "b,7"]);
}

#[test]
fn on_change_is_judged_again_where_the_period_has_an_event_to_compare_with() {
    let map =
        "\n    inputs: {key: string, count: int64}\n    on_change: {key: key}\n    payload: {ascii: {}}";
    let site = logging(map);
    let node = site.start();
    post(&node, with_other_fields(&[("a", 1)]));
    let since = jiff::Timestamp::now();
    post(&node, with_other_fields(&[("a", 2), ("a", 2), ("a", 3)]));
    set_map(&site, &mended(map));
    site.ok("reload");
    assert_has(
        &site.ok(&format!("log replay --yes --changed --since {since}")),
        &["replayed 0", "3 filtered events left out"],
    );
    for _ in 0..2 {
        site.ok("log replay --yes --changed --replace-queued");
    }
    assert_eq!(delivered(&site), ["a,1", "a,2", "a,3"]);
}

#[test]
fn a_gap_in_the_log_is_told_and_the_event_after_it_sees_the_logged_values_unless_those_were_misread() {
    let site = logging(COUNTER);
    for (number, is_logged) in [(1, true), (2, true), (4, false), (8, true), (16, true)] {
        site.configure(&format!("{HELD}, mapping_log: {{enabled: {is_logged}}}"), &site.read("more.yaml"));
        site.write(
            "event.json",
            json!({"key": "a", "count": number, "real_key": "a", "real_count": 100 * number}).to_string(),
        );
        site.ok("send p event.json");
    }
    assert_has(&site.ok("map diff"), &["0 of 4 payloads would change"]);
    set_map(&site, &mended(COUNTER));
    assert_has(&site.ok("log replay --yes --changed --replace-queued"), &["1 event missing from the log"]);
    assert_eq!(
        Vec::from_iter(site.browse("t")[2..].iter().map(|each| &each["payload"])),
        ["a,100", "a,600", "a,800"]
    );
}

#[test]
fn an_event_that_a_replay_has_numbered_keeps_that_number() {
    let map = "\n    inputs: {key: string, count: int64}\n    when: count > 5\n    payload: {ascii: {fields: [$sequence, count]}}";
    let site = logging(map);
    let node = site.start();
    post(&node, with_other_fields(&[("a", 7)]));
    set_map(&site, &mended(map));
    site.ok("reload");
    let by_id = format!("--id {}", site.log("--status filtered")[0]["id"].as_str().unwrap());
    for options in ["--changed", "--changed", "--status filtered", &by_id] {
        site.ok(&format!("log replay --yes {options}"));
    }
    assert_has(&site.ok("map diff"), &["0 of 1 payload would change"]);
    assert_eq!(delivered(&site), ["1,7", "1,7"]);
}
