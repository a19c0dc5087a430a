//! What the overview says of a node in trouble.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::open;
use crate::support::*;

#[test]
#[ignore = "needs chromium and chromedriver"]
fn it_signs_in_shows_an_outage_and_controls_a_transport_by_keyboard() {
    let sink = Sink::down();
    let site = Site::new(&format!("{}, store_and_forward: {{ttl: 1h}}", sink.to("lines")));
    let (node, browser, console) = (site.start(), Browser::start(), site.console());
    browser.visit(&format!("http://{}/", console.address));
    browser.wait_for("#sign-in", &["Token"]);
    browser.press(&format!("guess{}", Browser::ENTER));
    browser.wait_for("#notice", &["not the console's"]);
    browser.press(&format!("{}{}", console.token, Browser::ENTER));
    browser.wait_for("#health", &["all is well"]);
    browser.errors();

    node.accept(0..7);
    browser.wait_for("#problems", &["transport t cannot deliver"]);
    browser.wait_for(".card", &["7 accepted = 0 delivered + 7 queued", "first expiry in 59 min", "peak 7"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('#wires path').length"), 2);
    browser.choose_by_keyboard("Validate");
    browser.wait_for(".card table", &["failed", "nothing listens on that port"]);
    browser.choose_by_keyboard("Suspend");
    browser.wait_for(".card .title", &["suspended", "Resume"]);
    assert_eq!(site.transport()["state"], "suspended");

    sink.start(None);
    browser.press(Browser::ENTER);
    browser.wait_for(".card", &["7 delivered + 0 queued"]);
    assert_has(&site.ok("log audit"), &["console, from 127.0.0.1  transport suspend t", "transport start t"]);

    let colour = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = colour();
    browser.choose_by_keyboard("Dark theme");
    assert_ne!(colour(), light);
    site.edit("ttl: 1h", "ttl: 2h");
    browser.click("#reload");
    browser.wait_for("#notice", &["changed: transport t"]);
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_frozen_node_or_a_stalled_connection_makes_the_page_stale_until_it_answers() {
    let site = Site::new("to: {file: {path: out}}");
    let (node, console, browser) = (site.start(), site.console(), Browser::start());
    let relay = Relay::to(console.address).unwrap();
    browser.visit(&format!("http://{}/#token={}", relay.address, console.token));
    let signal = |signal| kill_process(Pid::from_child(&node.child), signal).unwrap();
    let faults: [[&dyn Fn(); 2]; 2] = [
        [&|| signal(Signal::STOP), &|| signal(Signal::CONT)],
        [&|| relay.stall(Direction::Back), &|| relay.flow()],
    ];
    for [begin, end] in faults {
        browser.wait_for("#health", &["all is well"]);
        begin();
        browser.wait_for("#stale", &["The node does not answer", "All that is shown is from"]);
        browser.wait_for("#health", &["no answer from the node"]);
        assert_eq!(browser.evaluate("document.body.classList.contains('stale')"), true);
        end();
        browser.wait_for("#health", &["all is well"]);
        assert_eq!(browser.evaluate("document.querySelector('#stale').hidden"), true);
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_queue_shows_its_room_what_it_turns_away_and_its_next_retry() {
    let sink = Sink::down();
    let site = Site::new(&format!(
        "{}, store_and_forward: {{max_storage: 4KB}}, retry: {{short_interval: 1h, long_interval: 1h}}",
        sink.to("lines")
    ));
    let (node, browser) = (site.start(), open(&site));
    node.accept(0..2);
    browser.wait_for(".card .room", &["B of 4 KB used"]);
    browser.wait_for(".card .next-retry", &["Next retry in", "Retry now"]);

    let accepted = (2..1000).find(|n| node.post("/maps/m", events(*n..n + 1)).status() != 202).unwrap();
    browser.wait_for(".card", &["It is full, and refuses new messages", "In the last minute: 1 refused"]);
    assert_has(&site.ok("status"), &["it is full, and refuses new messages", "1 refused", "next retry"]);
    browser.click(".card .hold");
    browser.wait_for("#notice", &["t is suspended. Its queue is full, and refuses new messages."]);
    browser.wait_for(".card .hold", &["Resume"]);
    browser.click(".card .hold");
    browser.wait_for(".card .next-retry", &["Next retry in"]);

    sink.start(None);
    browser.click(".card .retry-now");
    assert_eq!(sink.wait_for(accepted as usize), all(0..accepted));
    browser.wait_for("#health", &["all is well"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_verdict_is_dated_for_each_address_and_an_outage_outdates_it() {
    let (sink, nowhere) = (Sink::up(), free_address());
    let relay = Relay::to(sink.address).unwrap();
    let connections = [nowhere, relay.address].map(|address| format!("{}({})", address.ip(), address.port()));
    let site =
        Site::new(&format!("to: {{http: {{url: 'http://mes/', connections: '{}'}}}}", connections.join(",")));
    let (node, browser) = (site.start(), open(&site));
    browser.click(".card .validate");
    browser.wait_for(".card .validation", &["Validated at 20"]);
    browser.wait_for(".card .verdict:nth-child(2) p", &["failed", &nowhere.to_string()]);
    browser.wait_for(".card .verdict:nth-child(3) p", &["ok", &relay.address.to_string()]);
    browser.click(".listener .validate");
    browser.wait_for(".listener .validation", &["Validated at 20", "ok", "bind"]);
    assert!(browser.is_on_screen(".listener .verdict p"));

    relay.close();
    node.accept(0..1);
    browser.wait_for(".card .validation.outdated", &["This is out of date"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn among_forty_transports_a_problem_leads_to_its_card_on_a_phone_too() {
    let others = (0..39).map(|n| format!("a{n}: {{to: {{file: {{path: out{n}}}}}}}"));
    let site = Site::empty();
    site.configure(
        &Sink::down().to("lines"),
        &format!("transports: {{{}}}", Vec::from_iter(others).join(", ")),
    );
    site.edit("  t: {", "  first: {to: {file: {path: out}}}\n  t: {");
    let (node, browser) = (site.start(), open(&site));
    browser.wait_for(".card h3", &["first"]);
    browser.resize(360, 640);
    node.accept(0..1);
    browser.wait_for(".card", &["Connection refused"]);
    browser.evaluate("scrollTo(0, 0)");
    browser.click("#problems a");
    eventually("the card has the focus", || {
        browser.evaluate("document.activeElement.ariaLabel") == "Transport t"
    });
    assert!(browser.is_on_screen(".card h3"));

    site.edit("first:", "a_very_long_name_that_has_no_place_to_break_and_is_not_valid!:");
    browser.evaluate("document.querySelector('#reload').click()");
    browser.wait_for("#notice", &["a_very_long_name"]);
    assert!(browser.is_on_screen("#notice") && browser.is_on_screen("#notice-close"));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.click("#notice-close");
    assert_eq!(browser.evaluate("document.querySelector('#notice').hidden"), true);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_slow_transport_says_so_and_no_card_moves_under_the_pointer() {
    let (slow, down) = (Sink::slow(), Sink::down());
    let site = Site::empty();
    site.configure(&slow.to("single"), &format!("transports: {{other: {{{}}}}}", down.to("single")));
    let (node, browser) = (site.start(), open(&site));
    node.post("/transports/other", "0,event");
    browser.wait_for(".card", &["other", "Retry now"]);
    browser.click(".card .retry-now");
    down.start(None);
    browser.wait_for(".card", &["other", "1 delivered"]);
    eventually("it falls behind", || {
        node.accept(0..1);
        site.transport()["full_in_seconds"].is_number()
    });
    browser.wait_for(".card:last-child", &["It does not keep up", "full in"]);
}
