//! Request and reply: a map's `outputs`, with store and forward off.

use std::io::{BufRead, Write};
use std::sync::{Arc, Mutex, mpsc};

use serde_json::json;

use crate::support::mq::*;
use crate::support::*;

const DIRECT: &str = "store_and_forward: {enabled: false}";

fn ask_for_outputs(site: &Site) {
    site.edit("transport: t,", "transport: t, outputs: {next: string, count: int8},");
}

/// A site whose HTTP destination answers with what `reply` makes of each payload.
fn site_asking(reply: impl Fn(&str) -> String + Send + Sync + 'static) -> Site {
    let address = free_address();
    serve(address, None, move |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            let body = reply(request.text());
            _ = write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    let site = Site::new(&format!("to: {{http: {{url: 'http://{address}/'}}}}, {DIRECT}"));
    ask_for_outputs(&site);
    site
}

#[test]
fn an_http_reply_in_any_format_comes_back_typed_and_a_bad_one_is_named() {
    const REPLIES: [&str; 4] =
        [r#"{"count":7,"next":"08","more":1}"#, "<r next='08'><count>7</count></r>", "08,7\n", "08,700"];
    let site = site_asking(|payload| REPLIES[numbers(payload)[0] as usize].into());
    let node = site.start();
    let answer = node.post("/maps/m", events(0..3));
    assert_eq!(
        (answer.status(), &answer.json()["outputs"]),
        (200, &json!(vec![json!({"next": "08", "count": 7}); 3]))
    );
    let answer = node.post("/maps/m", events(3..4));
    assert_eq!(answer.status(), 502);
    assert_has(answer.text(), &["`count`", "700"]);
    assert_has(&site.send(1..2), &[r#"reply: {"next":"08","count":7}"#]);
}

#[test]
fn a_tcp_caller_gets_the_reply_of_a_tcp_host() {
    let (host, own) = (free_address(), free_address());
    serve(host, None, |mut stream| {
        let mut line = String::new();
        while stream.read_line(&mut line).is_ok_and(|count| count > 0) {
            _ = writeln!(stream.get_mut(), "bay,{}", numbers(&std::mem::take(&mut line))[0] + 1);
        }
    });
    let site = Site::empty();
    site.configure(
        &format!("to: {{tcp: {{host: {}, port: {}, ack: any_reply}}}}, {DIRECT}", host.ip(), host.port()),
        &format!("listeners: {{line: {{from: {{tcp: {{bind: '{own}', map: m}}}}}}}}"),
    );
    ask_for_outputs(&site);
    let (_node, mut client) = (site.start(), Client::connect(own));
    client.0.get_mut().write_all(events(4..6).as_bytes()).unwrap();
    assert_eq!(
        [client.line(), client.line()],
        [5, 6].map(|n| format!("OK {{\"next\":\"bay\",\"count\":{n}}}\n"))
    );
}

#[test]
fn an_ibm_mq_reply_is_matched_to_its_request() {
    let manager = Manager::up();
    let site = Site::with_mq(&format!("{}, {DIRECT}", manager.to("reply_queue: STATE")));
    ask_for_outputs(&site);
    let node = site.start();
    let mut client = node.client();
    client.begin("/maps/m", "", events(0..1).as_bytes()).unwrap();
    eventually("the request is there", || !manager.messages("Q").is_empty());
    let request = manager.take("Q").remove(0);
    // A request, which expires, and says where to reply.
    assert_eq!((request.number(12), request.number(16) > 0, &request.text(100, 48)[..]), (1, true, "STATE"));
    let mut reply = MqMessage::new("MQSTR", 1208, "mine,1");
    reply.md[72..96].copy_from_slice(&request.md[48..72]);
    manager.put("STATE", MqMessage::new("MQSTR", 1208, "another's,2"));
    manager.put("STATE", reply);
    assert_eq!(client.answer().unwrap().json()["outputs"], json!([{"next": "mine", "count": 1}]));
    assert_eq!(manager.messages("STATE").len(), 1);
}

#[test]
fn a_request_whose_caller_has_gone_is_never_sent() {
    let (seen, (release, released)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel::<()>());
    let (record, released) = (seen.clone(), Mutex::new(released));
    let site = site_asking(move |payload| {
        record.lock().unwrap().extend(numbers(payload));
        _ = released.lock().unwrap().recv();
        "next,1".into()
    });
    site.edit(DIRECT, &format!("{DIRECT}, mapping_log: {{}}"));
    let tcp = free_address();
    site.write("more.yaml", format!("listeners: {{line: {{from: {{tcp: {{bind: '{tcp}', map: m}}}}}}}}"));
    let node = site.start();
    let (mut first, mut second, mut third) = (node.client(), node.client(), Client::connect(tcp));
    first.begin("/maps/m", "", events(0..1).as_bytes()).unwrap();
    eventually("the first is being answered", || *seen.lock().unwrap() == [0]);
    second.begin("/maps/m", "", events(1..2).as_bytes()).unwrap();
    third.0.get_mut().write_all(events(8..10).as_bytes()).unwrap();
    eventually("the others wait", || site.log("").len() == 3);
    third.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_has(&third.line(), &["NAK ", "unanswered"]);
    second.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(second.answer().is_err());
    drop(release);
    assert_eq!(first.answer().unwrap().status(), 200);
    assert_eq!(node.post("/maps/m", events(2..3)).status(), 200);
    assert_eq!(*seen.lock().unwrap(), [0, 2]);
}

#[test]
fn outputs_need_a_transport_that_can_bring_them() {
    let site = Site::empty();
    for (transport, expected) in [
        (Sink::down().to("single"), "{enabled: false}"),
        (format!("to: {{file: {{path: out}}}}, {DIRECT}"), "repl"),
        (format!("{}, {DIRECT}", Manager::down().to("")), "reply_queue"),
    ] {
        site.configure(&transport, "");
        ask_for_outputs(&site);
        assert_has(&site.fails(2, "check"), &[expected]);
    }
}

fn post_with_key(node: &Node, key: &str, body: &str) -> Message {
    node.client().post("/maps/m", &format!("Idempotency-Key: {key}\r\n"), body).unwrap()
}

#[test]
fn a_repeated_key_gets_the_first_answer_even_after_a_restart() {
    let asked = Arc::new(Mutex::new(0));
    let count = asked.clone();
    let site = site_asking(move |payload| {
        *count.lock().unwrap() += 1;
        if payload.starts_with("9,") { "nonsense".into() } else { "paint,7".into() }
    });
    for is_repeat in [false, true] {
        let node = site.start();
        for _ in 0..2 {
            let answer = post_with_key(&node, "good", &events(0..1)).json();
            assert_eq!(answer["outputs"], json!([{"next": "paint", "count": 7}]));
            assert!(!is_repeat || answer["duplicate"] == true);
            assert_eq!(post_with_key(&node, "bad", &events(9..10)).status(), 502);
        }
    }
    assert_eq!(*asked.lock().unwrap(), 2);
}

#[test]
fn a_retry_after_a_partial_failure_has_the_outputs_of_both_attempts() {
    let address = free_address();
    let has_failed = Mutex::new(false);
    serve(address, None, move |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            let n = numbers(request.text())[0];
            let fails = n == 2 && !std::mem::replace(&mut *has_failed.lock().unwrap(), true);
            let status = if fails { "503 Busy" } else { "200 OK" };
            _ = write!(stream.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: 5\r\n\r\nbay,{n}");
        }
    });
    let site = Site::new(&format!("to: {{http: {{url: 'http://{address}/'}}}}, {DIRECT}"));
    ask_for_outputs(&site);
    assert_eq!(post_with_key(&site.start(), "k", &events(0..4)).status(), 503);
    let answer = post_with_key(&site.start(), "k", &events(0..4)).json();
    assert_eq!(answer["outputs"], json!([0, 1, 2, 3].map(|n| json!({"next": "bay", "count": n}))));
}

#[test]
fn no_sequence_number_is_sent_twice_after_a_failure_a_hang_up_or_a_crash() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let sink = Sink::answering(move |request| match request.text().split_once(',') {
        Some((_, "1")) => "400 Bad",
        Some((_, "3" | "5")) => released.lock().unwrap().recv().map_or("close", |()| "200 OK"),
        _ => "200 OK",
    });
    let site = Site::new(&format!("{}, {DIRECT}", sink.to("single")));
    site.edit("{ascii: {}}", "{ascii: {fields: [$sequence, n]}}");
    let deliver = |node: &Node, n: u64| {
        eventually("it is delivered", || node.post("/maps/m", events(n..n + 1)).status() == 200);
    };
    let begin = |node: &Node, n: u64| {
        let mut client = node.client();
        let sent = sink.requests().len();
        client.begin("/maps/m", "", events(n..n + 1).as_bytes()).unwrap();
        eventually("it has been sent", || sink.requests().len() > sent);
        client
    };
    let node = site.start();
    assert_eq!(node.post("/maps/m", events(0..2)).status(), 422);
    deliver(&node, 2);
    let mut leaving = begin(&node, 3);
    leaving.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(leaving.answer().is_err());
    release.send(()).unwrap();
    deliver(&node, 4);
    let _waiting = begin(&node, 5);
    drop(node);
    deliver(&site.start(), 6);
    let sent = Vec::from_iter(sink.requests().iter().map(|request| numbers(request.text())[0]));
    assert!(sent.len() == 7 && sent.is_sorted_by(|a, b| a < b), "{sent:?}");
}
