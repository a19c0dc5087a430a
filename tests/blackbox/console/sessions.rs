//! Signing in and out, and who else can use a signed-in browser.

use super::open;
use crate::support::*;

#[test]
#[ignore = "needs chromium and chromedriver"]
fn tabs_share_a_sign_in_and_a_sign_out_and_no_token_traps_one() {
    let site = Site::new("to: {file: {path: out}}");
    let (_node, browser, console) = (site.start(), open(&site), site.console());
    let (first, page) = (browser.open_tab(), format!("http://{}/", console.address));
    browser.visit(&page);
    browser.wait_for("#health", &["all is well"]);
    browser.click("#sign-out");
    browser.wait_for("#sign-in", &["Token"]);
    browser.switch_to(&first);
    browser.wait_for("#sign-in", &["Token"]);

    browser.press(&format!("“{}”{}", console.token, Browser::ENTER));
    browser.wait_for("#notice", &["not the console's"]);
    browser.visit(&format!("{page}#token=%E2%80%8B%zz"));
    browser.wait_for("#sign-in", &["Token"]);
    browser.press(&format!(" {} {}", console.token, Browser::ENTER));
    browser.wait_for("#health", &["all is well"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_read_only_token_shows_the_node_with_nothing_to_press() {
    let site = Site::new("to: {file: {path: out}}");
    let (_node, browser) = (site.start(), Browser::start());
    browser.visit(site.ok("console --read-only").trim());
    browser.wait_for("header", &["read-only", "all is well"]);
    browser.wait_for(".card", &["Waiting"]);
    let shown = "[...document.querySelectorAll('button')].filter((each) => each.checkVisibility()).map((each) => each.id)";
    assert_eq!(browser.evaluate(shown), serde_json::json!(["theme", "sign-out"]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_page_of_another_site_can_neither_post_nor_read() {
    let (site, elsewhere) =
        (Site::manager("queues: {Q: {local: {}}}"), Sink::answering(|_| "200 OK\r\nContent-Type: text/html"));
    let (node, browser, console) = (site.start(), Browser::start(), site.console());
    node.put("Q", "private");
    browser.visit(&format!("http://{}/", elsewhere.address));
    let fetch = |url: String, options: &str| {
        browser.evaluate(&format!("fetch('{url}', {options}).then(answer => answer.text(), () => '')"))
    };
    let (post, bearing) = ("{method: 'POST', mode: 'no-cors', body: 'x'}", |token| {
        format!("{{headers: {{Authorization: 'Bearer {token}'}}}}")
    });
    assert_eq!(fetch(format!("http://{}/queues/Q", node.address), post), "");
    assert_eq!(fetch(format!("http://{}/api/queues/Q/purge", console.address), post), "");
    assert_eq!(fetch(format!("http://{}/queues/Q", node.address), &bearing("sesame")), "");
    assert_eq!(fetch(format!("http://{}/api/queues/Q", console.address), &bearing(&console.token)), "");
    assert_eq!([&site.ledger("Q")["accepted"], &site.ledger("Q")["queued"]], [1, 1]);
    assert_has(&site.ok("log show --status refused"), &["POST /queues/Q: 403: requests from web pages"]);
}
