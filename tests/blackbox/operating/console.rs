//! The web console, in headless Chromium.

use serde_json::json;

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=window.hit=1></pre><script>window.hit=1</script>&amp;";

fn open(site: &Site) -> Browser {
    let browser = Browser::start();
    browser.visit(&site.console().link);
    browser.wait_for("#flow", &["intake", "listening"]);
    browser
}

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
