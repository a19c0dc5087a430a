//! `outcomes`, which sorts answers by the user's conditions, and `max_message_size`.

use std::io::{BufRead, Write};

use crate::support::*;

/// The number of the event in a request that has one.
fn number(request: &Message) -> u64 {
    numbers(request.text())[0]
}

/// Delivers five events, and gives the dead letters.
fn dead_letters(site: &Site, delivered: u64) -> Vec<serde_json::Value> {
    let node = site.start();
    node.accept(0..5);
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["delivered"], delivered);
    site.browse("DEAD.LETTER")
}

#[test]
fn an_error_under_200_is_a_refusal_with_the_servers_words() {
    let sink = Sink::answering(|request| match number(request) {
        2 => "200 OK\n\n{\"ok\": false, \"error\": \"no such order\"}",
        _ => "200 OK\n\n{\"ok\": true}",
    });
    let site = Site::new(&sink.to("single, outcomes: {refused: status == 200 and not reply.ok}"));
    assert_has(&dead_letters(&site, 4)[0].to_string(), &["2,event", "no such order"]);
}

#[test]
fn a_soap_clients_fault_is_a_refusal_and_a_servers_is_not() {
    let sink = Sink::answering(|request| match number(request) {
        2 => {
            "500 Error\n\n<s:Envelope xmlns:s='urn:s'><s:Body><s:Fault><faultcode>s:Client</faultcode></s:Fault></s:Body></s:Envelope>"
        }
        5 => {
            "500 Error\n\n<s:Envelope xmlns:s='urn:s'><s:Body><s:Fault><faultcode>s:Server</faultcode></s:Fault></s:Body></s:Envelope>"
        }
        _ => "200 OK",
    });
    let site = Site::new(
        &sink.to("single, outcomes: {refused: \"'Client' in reply.Envelope.Body.Fault.faultcode\"}"),
    );
    assert_has(&dead_letters(&site, 4)[0].to_string(), &["2,event"]);
    let node = site.start();
    node.accept(5..6);
    eventually("it has been retried", || {
        sink.requests().iter().filter(|request| number(request) == 5).count() > 10
    });
    assert_eq!(site.transport()["depth"], 1);
}

#[test]
fn a_condition_that_any_error_page_meets_blames_no_message_for_an_outage() {
    let sink = Sink::up();
    let site = Site::new(&sink.to("single, outcomes: {refused: not reply.ok}"));
    let node = site.start();
    for (n, page) in (0..).zip(["500 Error\n\n<html>down</html>", "503 Unavailable\n\n{}", "502 Bad Gateway"])
    {
        sink.answer(move |_| page);
        let before = sink.requests().len();
        node.accept(n..n + 1);
        eventually("it has been retried", || sink.requests().len() > before + 10);
    }
    sink.answer(|_| "200 OK\n\n{\"ok\": true}");
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["delivered"], 3);
}

#[test]
fn a_login_page_under_200_confirms_nothing() {
    let sink = Sink::answering(|_| "200 OK\n\n<html>Please sign in");
    let site = Site::new(&sink.to("single, outcomes: {confirmed: reply.ok}"));
    let node = site.start();
    node.accept(0..1);
    assert_eq!(site.wait_until("/last_error/kind", "misconfigured")["depth"], 1);
}

#[test]
fn a_list_of_results_refuses_single_messages_and_the_others_go_once() {
    let sink = Sink::answering(|request| {
        let results =
            numbers(request.text()).into_iter().map(|n| serde_json::json!({"success": n % 2 == 0, "n": n}));
        format!("207 Multi-Status\n\n{{\"items\": {}}}", serde_json::Value::from_iter(results)).leak()
    });
    let outcomes = "{results: reply.items, refused: not result.success, confirmed: result.success}";
    let site = Site::new(&sink.to(&format!("lines, outcomes: {outcomes}")));
    let dead = dead_letters(&site, 3);
    assert_has(&dead[0].to_string(), &["1,event", "its result is"]);
    assert_has(&dead[1].to_string(), &["3,event"]);
    assert_eq!(Vec::from_iter(sink.numbers().into_iter().filter(|n| n % 2 == 0)), [0, 2, 4]);
}

#[test]
fn an_hl7_error_acknowledgement_is_a_refusal() {
    let address = free_address();
    serve(address, None, |mut stream| {
        let mut line = String::new();
        while stream.read_line(&mut line).is_ok_and(|count| count > 0) {
            let code = if std::mem::take(&mut line).starts_with("2,") { "AE" } else { "AA" };
            _ = stream.get_mut().write_all(format!("MSH|^~\\&|LAB\rMSA|{code}|1\n").as_bytes());
        }
    });
    let outcomes = "{refused: \"'MSA|AE' in text\", confirmed: \"'MSA|AA' in text\"}";
    let (host, port) = (address.ip(), address.port());
    let site = Site::new(&format!(
        "to: {{tcp: {{host: {host}, port: {port}, ack: any_reply, outcomes: {outcomes}}}}}"
    ));
    assert_has(&dead_letters(&site, 4)[0].to_string(), &["2,event", "MSA|AE"]);
}

#[test]
fn a_mistake_in_a_condition_is_named_by_check() {
    for (outcomes, expected) in [
        ("refused: not replay.ok", "`reply`"),
        ("results: reply", "`result`"),
        ("refused: status ==", "refused"),
    ] {
        let site = Site::new(&Sink::down().to(&format!("lines, outcomes: {{{outcomes}}}")));
        assert_has(&site.fails(2, "check"), &[expected]);
    }
}

#[test]
fn a_payload_over_the_size_limit_is_turned_down_and_one_already_queued_is_never_sent() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("single"));
    let node = site.start();
    for (n, text) in [(0, "short"), (1, "a text that is long"), (2, "short")] {
        assert_eq!(node.post("/maps/m", order(n, text)).status(), 202);
    }
    site.configure(&format!("{}, max_message_size: 10", sink.to("single")), "");
    site.ok("reload");
    let answer = node.post("/maps/m", order(3, "a text that is long"));
    assert_has(answer.text(), &["21 bytes", "`max_message_size` is 10"]);
    sink.start(None);
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["dead_lettered"], 1);
    assert_eq!(sink.numbers(), [0, 2]);
}
