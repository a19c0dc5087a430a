//! The `http_poll` listener.

use std::ops::Range;

use serde_json::json;

use crate::support::*;

fn polling(api: &Api, path: &str, settings: &str) -> Site {
    Site::taking(&format!(
        "http_poll: {{url: 'http://{}{path}', auth: {{bearer: secret}}, every: 20ms, map: m, {settings}}}",
        api.address
    ))
}

/// Adds records, of which three share each time.
fn add(api: &Api, numbers: Range<u64>) {
    for n in numbers {
        api.add(json!({"n": n, "text": "x", "at": {"time": format!("2027-01-04T06:00:{:02}Z", n / 3)}}));
    }
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|n| format!("{n},x\n")).collect()
}

#[test]
fn each_record_is_taken_once_whichever_way_the_pages_go() {
    let ways = [
        ("/linked?after={{ cursor }}", "cursor: id"),
        ("/newest", "cursor: id"),
        ("/numbered?page={{ page }}", "records: d.results, cursor: at.time"),
        ("/delta", "records: value, next_page: '@odata.nextLink', next_cursor: '@odata.deltaLink'"),
    ];
    for (path, settings) in ways {
        let api = Api::up();
        let site = polling(&api, path, settings);
        add(&api, 0..25);
        let node = site.start();
        site.wait_for_out(&lines(0..25));
        node.stop();
        add(&api, 25..38);
        let _node = site.start();
        site.wait_for_out(&lines(0..38));
        add(&api, 38..39);
        site.wait_for_out(&lines(0..39));
    }
}

#[test]
fn a_busy_server_gets_its_pause_and_the_position_can_be_set() {
    let api = Api::up();
    let site = polling(&api, "/linked?after={{ cursor }}", "cursor: id, start: 2");
    add(&api, 0..4);
    *api.busy.lock().unwrap() = 2;
    let _node = site.start();
    site.wait_for_problem("the server asks for a pause");
    site.wait_for_out(&lines(2..4));
    site.ok("position reset in --to 3");
    site.wait_for_out(&(lines(2..4) + &lines(3..4)));
}

#[test]
fn a_wrong_path_is_named_with_what_the_reply_has() {
    let api = Api::up();
    add(&api, 0..1);
    assert_has(
        &polling(&api, "/delta", "records: items").fails(1, "validate in"),
        &["no list at `items`", "value"],
    );
    assert_has(
        &polling(&api, "/linked", "cursor: key").fails(1, "validate in"),
        &["no value at `key`", "id"],
    );
    assert_has(&polling(&api, "/linked?a={{ cursor }}", "").fails(2, "check"), &["need `cursor`"]);
}

#[test]
fn a_next_page_that_the_settings_overlook_is_refused() {
    let api = Api::up();
    add(&api, 0..11);
    let site = polling(&api, "/delta", "records: value, cursor: id, next_page: nxet");
    assert_has(&site.fails(1, "validate in"), &["the reply has `@odata.nextLink`"]);
}
