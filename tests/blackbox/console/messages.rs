//! The pages for the mapping log and the dead letters, and Try.

use serde_json::json;

use super::open;
use crate::support::*;

const MARKUP: &str = "<img src=x onerror=window.hit=1></pre><script>window.hit=1</script>&amp;";

#[test]
#[ignore = "needs chromium and chromedriver"]
fn markup_stays_text_in_the_log_and_in_dead_letters_which_can_be_retried() {
    let sink =
        Sink::answering(|request| if request.text().contains("<img") { "400 <b>Bad</b>" } else { "200 OK" });
    let site = Site::new(&format!(
        "{}, mapping_log: {{size: 2KB, files: 2, copy_rolled_to_staging: true}}",
        sink.to("single")
    ));
    let node = site.start();
    node.post("/maps/m", order(9_007_199_254_740_993, MARKUP));
    node.accept(0..20);
    site.wait_until("/ledger/delivered", 20);

    let browser = open(&site);
    assert_eq!(browser.evaluate("location.hash"), "#overview");
    browser.press(&format!("/onerror{}", Browser::ENTER));
    browser.wait_for("#log-summary", &["1 message,"]);
    browser.wait_for(".sides figure:first-child", &["Input", "\"n\": 9007199254740993", MARKUP]);
    browser.wait_for(".sides figure:last-child", &["Payload", &format!("9007199254740993,{MARKUP}")]);
    browser.wait_for(".story dl", &["refused", "and 2 more", "dead lettered"]);

    browser.choose_by_keyboard("Dead letters");
    browser.wait_for("#letter-entries", &[MARKUP]);
    assert_eq!(
        browser.evaluate("[window.hit, document.querySelectorAll('main img, main script').length]"),
        json!([null, 0])
    );
    sink.answer(|_| "200 OK");
    browser.choose_by_keyboard("dead lettered");
    browser.choose_by_keyboard("Retry this message");
    browser.wait_for("#letter-summary", &["No message on DEAD.LETTER"]);
    assert_eq!(sink.wait_for(21)[20], 9_007_199_254_740_993);

    browser.click("a[href='#staging']");
    browser.wait_for("#files", &["t_000001.log", "mapping log"]);
    browser.click("#files button");
    eventually("it is downloaded", || {
        browser.home.read("downloads/t_000001.log") == site.read("staging/t_000001.log")
    });
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_log_has_pages_and_counts_and_the_address_carries_the_search() {
    let mut site = Site::new("to: {file: {path: out}}, mapping_log: {}");
    site.set_env("TZ", "Asia/Kolkata");
    let (node, browser) = (site.start(), open(&site));
    node.accept(0..250);
    node.post("/maps/m", r#"{"n": 250, "text": "T\u00fcr \"A\""}"#);
    browser.click("a[href='#log']");
    browser.wait_for("#log-summary", &["Messages 1 to 100 of 251"]);
    for summary in ["Messages 101 to 200 of 251", "Messages 201 to 251 of 251"] {
        browser.click("#log-pages a:last-child");
        browser.wait_for("#log-summary", &[summary]);
    }
    browser.click("#log-entries details:last-child summary");
    browser.click("#log-entries details:last-child a.changes");
    browser.wait_for("#try-events", &["0,event"]);
    browser.evaluate("history.back()");
    browser.wait_for("#log-entries details:last-child .story", &["0,event"]);
    eventually("the line is in view", || browser.is_on_screen("#log-entries details:last-child summary"));

    browser.press(&format!("/  tÜr \"a\" {}", Browser::ENTER));
    browser.wait_for("#log-summary", &["1 message,"]);
    browser.evaluate("history.back()");
    browser.wait_for("#log-summary", &["Messages 201 to 251 of 251"]);
    browser.evaluate("history.forward()");
    browser.wait_for("#log-summary", &["1 message,"]);
    browser.reload();
    browser.wait_for("#log-summary", &["1 message,"]);
    assert_eq!(browser.evaluate("document.querySelector('#log-text').value"), "tÜr \"a\"");

    // A time that the page shows, typed into its form, must mean the same moment.
    browser.wait_for("#about", &["Times are shown and read in Asia/Kolkata"]);
    let shown = browser.evaluate("document.querySelector('#log-entries summary span').innerText");
    let logged: jiff::Timestamp = site.log("--last 1")[0]["time"].as_str().unwrap().parse().unwrap();
    assert_eq!(shown, logged.in_tz("Asia/Kolkata").unwrap().strftime("%F %T%.3f").to_string());
    for (key, summary) in [("since", "1 message,"), ("until", "of 25")] {
        browser.evaluate(&format!("location.hash = '#log?{key}=' + encodeURIComponent({shown})"));
        browser.wait_for("#log-summary", &[summary]);
    }
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_binary_payload_has_offsets_and_characters_in_a_chosen_encoding() {
    let site = Site::new("to: {file: {path: out/m.bin, file_per_message: true}}, mapping_log: {}");
    let (node, browser) = (site.start(), open(&site));
    node.post("/transports/t", [&[0xff; 16][..], b"\xc8\xc5\xd3\xd3\xd6\x41"].concat());
    browser.click("a[href='#log']");
    browser.wait_for(".dump pre", &["00000010  c8 c5 d3 d3 d6 41", "|.....A|"]);
    browser.select(".dump select", "IBM037");
    browser.wait_for(".dump pre", &["|HELLO"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn dead_letters_are_grouped_counted_and_asked_about_and_a_retry_that_fails_says_so() {
    let sink = Sink::answering(|request| match request.text().split_once(',').unwrap().1 {
        "odd" => "400 No\n\nno station",
        "event" => "422 No\n\nno part",
        _ => "200 OK",
    });
    let site = Site::empty();
    site.configure(
        &format!("{}, backout: {{threshold: 1, queue: ASIDE}}, mapping_log: {{}}", sink.to("single")),
        "queues: {ASIDE: {local: {}}, KEPT: {local: {}}}",
    );
    let (node, browser) = (site.start(), open(&site));
    node.post("/maps/m", String::from_iter((0..120).map(|n| events(n..n + 1) + &order(n, "good"))));
    node.post("/maps/m", [120, 121, 122].map(|n| order(n, "odd")).join("\n"));
    browser.wait_for("#letter-count", &["123"]);
    browser.click("a[href='#letters']");
    browser.wait_for("#letter-summary", &["Messages 1 to 100 of 123"]);
    browser.wait_for("#letter-reasons", &["120", "t: HTTP 422", "no part", "no station"]);
    browser.click("#letter-pages a");
    browser.wait_for("#letter-entries details:last-child summary", &["122,odd", "no station"]);

    // The filter is typed, and not yet searched for.
    browser.click("#letter-text");
    browser.press("ODD");
    browser.click("#retry-all");
    browser.wait_for("#question", &["Retry 3 messages on ASIDE with the text “ODD”?"]);
    browser.click("#question-yes");
    browser.wait_for("#letter-outcome", &["3 messages of the last retry have failed again"]);
    browser.wait_for("#letter-entries", &["failed again"]);
    assert_eq!(site.ledger("ASIDE")["moved"], 3);

    browser.click("#redirect-all");
    browser.click("#question-yes");
    browser.select("#question select", "KEPT");
    browser.click("#question-yes");
    browser.wait_for("#notice", &["Queued 3 messages for KEPT"]);
    site.wait_for_depth("KEPT", 3);
    browser.evaluate("location.hash = '#letters?queue=ASIDE'");
    browser.wait_for("#letter-summary", &["of 120"]);
    site.ok("queue purge ASIDE --max 115 --yes");
    browser.wait_for("#letter-summary", &["5 messages"]);
    browser.click("#purge-all");
    browser.wait_for("#question", &["Purge 5 messages on ASIDE for good?"]);
    browser.press(Browser::ENTER);
    browser.click("#letter-entries summary");
    browser.click("#letter-entries .actions a");
    browser.wait_for("#log-entries .story", &["115,event", "no part"]);
    assert_eq!(
        ["dead_lettered", "purged", "moved"].map(|status| site.log(&format!("t --status {status}")).len()),
        [5, 115, 3]
    );
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn try_shows_values_payloads_and_errors_and_queues_nothing() {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {}");
    let (node, browser) = (site.start(), open(&site));
    node.accept(7..8);
    site.edit(
        "payload: {ascii: {}}",
        "compute: {twice: n * 2}, payload: {template: '{{ twice }}:{{ text }}'}",
    );
    site.ok("reload");
    browser.click("a[href='#log']");
    browser.click("#log-entries a.changes");
    browser.wait_for("#try-events", &["Inputs", "Computed", "twice", "14:event"]);

    browser.click("#try-input");
    browser.press("{\"n\": 4, \"text\": \"<b>\"}");
    browser.click("#try-form button");
    browser.wait_for("#try-events", &["8:<b>"]);
    browser.click("#try-input");
    browser.press("\n{\"n\": \"four\"}");
    browser.click("#try-form button");
    browser.wait_for("#try-error", &["line 2", "four"]);
    let status = site.status();
    assert_eq!([&status["transports"]["t"]["ledger"]["accepted"], &status["maps"]["m"]["failed"]], [1, 0]);
    assert_eq!(site.log("").len(), 1);
}
