//! What an edit of a map does to its memory.

use super::*;

/// Has a map see the count 10, goes through some edits, and gives the payload for the count 15.
fn after_edits(edits: &[String], is_restarted: bool) -> String {
    let site = site_with(HELD, COUNTER);
    let mut node = site.start();
    post(&node, count("a", 10));
    for edit in edits {
        match edit.as_str() {
            "" => site.write("more.yaml", "maps: {}"),
            map => set_map(&site, map),
        }
        if is_restarted {
            drop(node);
            node = site.start();
        } else {
            site.ok("reload");
        }
        // The status is given once all that the node has begun to store is synced.
        site.status();
    }
    post(&node, count("a", 15));
    site.ok("status --check");
    delivered(&site).pop().unwrap()
}

#[track_caller]
fn assert_after_edits(edits: &[String], expected: &str) {
    for is_restarted in [false, true] {
        assert_eq!(after_edits(edits, is_restarted), expected, "{edits:?}, restarted: {is_restarted}");
    }
}

#[test]
fn an_edit_that_leaves_the_key_and_the_value_alone_keeps_the_memory() {
    let with_input = COUNTER.replace("inputs: {", "inputs: {shift: {type: int8, default: 2}, ");
    assert_after_edits(&[with_input.replace("[key, made]", "[key, made, shift]")], "a,5,2");
    assert_after_edits(&[COUNTER.replace("int64", "uint32")], "a,5");
    let reading_more = with_input.replace("compute: {", "compute: {was: previous.shift, ");
    assert_after_edits(&[reading_more.replace("[key, made]", "[key, made, was]")], "a,5,");
}

#[test]
fn a_value_that_was_not_remembered_blocks_no_key() {
    let with_input = COUNTER.replace("inputs: {", "inputs: {shift: {type: int8, default: 2}, ");
    assert_after_edits(&[with_input + "\n    when: not previous or shift >= previous.shift"], "a,0");
}

#[test]
fn a_value_of_another_type_is_not_misread() {
    let as_text = "
    inputs: {key: string, count: string}
    previous: {key: key}
    compute: {was: previous.count}
    payload: {ascii: {fields: [key, was]}}";
    assert_after_edits(&[as_text.into()], "a,");
}

#[test]
fn a_map_that_was_removed_or_had_no_previous_begins_afresh() {
    let plain = "\n    inputs: {key: string}\n    payload: {ascii: {}}";
    let numbered = plain.replace("{}", "{fields: [$sequence]}");
    for between in ["", plain, &numbered] {
        assert_after_edits(&[between.into(), COUNTER.into()], "a,0");
    }
}

#[test]
fn going_back_to_an_earlier_key_does_not_bring_its_old_values_back() {
    let site = site_with(HELD, COUNTER);
    let unkeyed = COUNTER.replace("{key: key}", "{}");
    for (map, number) in [(COUNTER, 10), (&unkeyed, 20), (COUNTER, 30)] {
        set_map(&site, map);
        post(&site.start(), count("a", number));
    }
    let _node = site.start();
    assert_eq!(delivered(&site), ["a,0", "a,0", "a,0"]);
}

#[test]
fn a_command_that_loads_one_map_or_none_keeps_the_memory_of_the_others() {
    let site = site_with(HELD, COUNTER);
    post(&site.start(), count("a", 10));
    site.ok("status");
    site.send(0..1);
    let node = site.start();
    post(&node, count("a", 15));
    assert_eq!(delivered(&site), ["a,0", "0,event", "a,5"]);
}

#[test]
fn on_change_sends_again_only_after_an_edit_of_what_it_compares() {
    let map = |inputs: &str, on_change: &str| {
        format!("\n    inputs: {{{inputs}}}\n    on_change: {{{on_change}}}\n    payload: {{json: {{}}}}")
    };
    let steps = [
        (map("key: string, count: int64", "key: key, inputs: count"), 0),
        (map("more: {type: bool, default: true}, count: int32, key: string", "key: key, inputs: count"), 1),
        (map("key: string, count: int64", "key: key, deadband: {count: 1}"), 0),
        (map("key: string, count: int64", "key: key, deadband: {count: 2}"), 1),
        (map("key: string, count: int64", "deadband: {count: 2}"), 0),
        (map("key: string, count: int64", "key: key, deadband: {count: 2}"), 0),
    ];
    let site = Site::new(HELD);
    for (map, filtered) in steps {
        set_map(&site, &map);
        assert_eq!(post(&site.start(), count("a", 10)), filtered, "{map}");
    }
}

#[test]
fn on_change_compares_computed_values_and_the_fields_of_lists() {
    let inputs = "
    inputs:
      start: timestamp
      end: timestamp
      lines: {type: list, fields: {sku: string, qty: int32}}
    compute: {seconds: end - start}
    payload: {json: {}}";
    let order = |start: u8, end: u8, qty: u8| {
        let times = format!(r#""start":"2027-01-01T08:00:0{start}Z","end":"2027-01-01T08:00:0{end}Z""#);
        format!(r#"{{{times},"lines":[{{"sku":"x","qty":{qty}}}]}}"#)
    };
    for (on_change, expected) in [("{}", [0, 1, 0, 0]), ("{inputs: lines}", [0, 1, 1, 0])] {
        let site = site_with(HELD, &format!("{inputs}\n    on_change: {on_change}"));
        let node = site.start();
        let orders = [order(0, 2, 1), order(1, 3, 1), order(1, 4, 1), order(1, 4, 2)];
        assert_eq!(orders.map(|order| post(&node, order)), expected, "{on_change}");
    }
}
