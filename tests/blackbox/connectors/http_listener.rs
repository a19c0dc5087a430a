//! What callers can post, and what they hear.

use std::io::Write;

use crate::support::*;

#[test]
fn an_object_an_array_and_lines_are_taken_in_any_usual_encoding() {
    let sink = Sink::up();
    let site = Site::new(&sink.to("lines"));
    let node = site.start();
    let utf16: Vec<u8> =
        format!("\u{feff}{}", events(6..7)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bodies = [
        br#"{"n": 0, "text": "a", "other": [1]}"#.to_vec(),
        b"[{\"n\": 1,\n \"text\": \"a\"}, {\"text\": \"b\", \"n\": 2}]".to_vec(),
        format!("\u{feff}{}", events(3..6).replace('\n', "\r\n\r\n")).into_bytes(),
        utf16,
    ];
    let mut client = node.client();
    let counts = bodies.map(|body| {
        client.post("/maps/m", "Content-Type: application/json\r\n", body).unwrap().json()["accepted"].take()
    });
    assert_eq!(counts, [1, 2, 3, 1]);
    let chunked = "POST /maps/m HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n7\r\n{\"n\":7,\r\na\r\n\"text\":\"\"}\r\n0\r\n\r\n";
    client.0.get_mut().write_all(chunked.as_bytes()).unwrap();
    assert_eq!(client.answer().unwrap().status(), 202);
    assert_eq!(sink.wait_for(8), all(0..8));
}

#[test]
fn a_bad_event_is_named_by_line_and_field_and_nothing_of_its_request_is_stored() {
    let site = Site::new(&Sink::up().to("lines"));
    let node = site.start();
    let deep = format!("{{\"n\":1,\"text\":\"a\",\"x\":{}", "[".repeat(100_000));
    let cases: [(&[u8], u16, &str); 6] = [
        (br#"{"n": "one", "text": "a"}"#, 422, "field `n` must be a whole number"),
        (br#"{"n": 1}"#, 422, "field `text` is missing"),
        (br#"{"n": 1, "text": "#, 400, "malformed JSON"),
        (b"{\"n\": 1, \"text\": \"a\", \"x\": \"\x01\"}", 400, "malformed JSON"),
        (b"{\"n\": 1, \"text\": \"gr\xf6\xdfe\"}", 400, "not UTF-8"),
        (deep.as_bytes(), 400, "limit of 200"),
    ];
    for (bad, status, message) in cases {
        let answer = node.post("/maps/m", [events(0..2).as_bytes(), bad].concat());
        assert_eq!((answer.status(), &answer.json()["line"]), (status, &3.into()));
        assert_has(answer.text(), &["line 3", message]);
    }
    let status = site.status();
    assert_eq!([&status["transports"]["t"]["ledger"]["accepted"], &status["maps"]["m"]["failed"]], [0, 6]);
}

#[test]
fn other_mistakes_get_their_own_status() {
    let site = Site::new(&Sink::up().to("lines"));
    let node = site.start();
    let cases = [
        ("/maps/mm", "", "{}", 404, "did you mean `m`"),
        ("/", "", "{}", 404, "/maps/NAME"),
        ("/maps/m", "", " ", 400, "empty"),
        ("/transports/t", "", "two\nlines", 422, "line break"),
        ("/maps/m", "Content-Encoding: br\r\n", "{}", 415, "compressed"),
        ("/maps/m", "Origin: http://page.example\r\n", "{}", 403, "web pages"),
    ];
    for (path, headers, body, status, message) in cases {
        let answer = node.client().post(path, headers, body).unwrap();
        assert_eq!(answer.status(), status);
        assert_has(answer.text(), &[message]);
    }
    let mut client = node.client();
    client.0.get_mut().write_all(b"GET /maps/m HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(client.answer().unwrap().header("allow"), Some("POST"));
}

#[test]
fn a_ready_payload_arrives_byte_for_byte() {
    let sink = Sink::up();
    let site = Site::new(&sink.to("single"));
    let node = site.start();
    let payload: Vec<u8> = (0..4_000_000_u32).map(|n| n as u8).collect();
    assert_eq!(node.post("/transports/t", &payload).status(), 202);
    node.client().post("/transports/t", "Content-Type: application/json\r\n", "{\n}").unwrap();
    site.wait_until("/ledger/delivered", 2);
    let requests = sink.requests();
    assert!(requests[0].body == payload && requests[1].text() == "{\n}");
    assert_eq!(
        [0, 1].map(|n| requests[n].header("content-type").unwrap()),
        ["application/octet-stream", "application/json"]
    );
}

#[test]
fn a_body_or_a_connection_past_its_limit_is_refused_at_once() {
    let site = Site::new(&Sink::up().to("lines"));
    site.edit("'127.0.0.1:0'", "0, max_body: 1MB, max_connections: 3");
    let node = site.start();
    assert!(node.address.ip().is_loopback());
    let mut promising = node.client();
    promising.0.get_mut().write_all(b"POST /maps/m HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n").unwrap();
    assert_has(promising.answer().unwrap().text(), &["limit of 1MB"]);
    drop(promising);
    assert_eq!(node.post("/maps/m", vec![b' '; 9_000_000]).status(), 413);

    let mut held = Vec::new();
    eventually("three connections are held", || {
        let mut client = node.client();
        held.extend((client.post("/maps/m", "", events(0..1)).unwrap().status() == 202).then_some(client));
        held.len() == 3
    });
    let answer = node.post("/maps/m", events(0..1));
    assert_eq!((answer.status(), answer.header("retry-after")), (503, Some("1")));
    held.pop();
    eventually("there is room again", || node.post("/maps/m", events(0..1)).status() == 202);
}

#[test]
fn an_idempotency_key_makes_a_retry_harmless_at_once_and_after_a_kill() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("lines"));
    let post = |node: &Node, key: &str, numbers| {
        node.client().post("/maps/m", &format!("Idempotency-Key: {key}\r\n"), events(numbers)).unwrap()
    };
    let node = site.start();
    let answers: Vec<_> = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..8).map(|_| scope.spawn(|| post(&node, "a", 0..3).json())).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    assert_eq!(answers.iter().filter(|answer| answer["duplicate"] == true).count(), 7);
    drop(node);

    let node = site.start();
    let again = post(&node, "a", 0..3).json();
    assert_eq!(
        [&again["duplicate"], &again["accepted"], &again["first_id"]],
        [&true.into(), &3.into(), &answers[0]["first_id"]]
    );
    assert_eq!(post(&node, "a", 3..4).status(), 422);
    assert_eq!(node.client().post("/maps/m", "Idempotency-Key: b\r\n", "{}").unwrap().status(), 422);
    assert_eq!(post(&node, "b", 3..4).status(), 202);
    sink.start(None);
    site.wait_until("/depth", 0);
    assert_eq!(sink.numbers(), all(0..4));
}

#[test]
fn a_gzip_body_meets_the_limits_of_a_plain_one() {
    let gzip = |plain: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let site = Site::new("to: {file: {path: out}}");
    site.edit("bind: '127.0.0.1:0'", "bind: '127.0.0.1:0', max_body: 1MB");
    let node = site.start();
    let post = |encoding: &str, body: &[u8]| {
        node.client().post("/maps/m", &format!("Content-Encoding: {encoding}\r\n"), body).unwrap().status()
    };
    let whole = gzip(events(0..10_000).as_bytes());
    assert_eq!(post("gzip", &whole[..whole.len() - 4]), 400);
    assert_eq!(post("gzip", &gzip(&vec![b' '; 2_000_000])), 413);
    assert_eq!(post("br", b"x"), 415);
    assert_eq!(post("gzip", &whole), 202);
    eventually("all have arrived", || numbers(&site.read("out")) == all(0..10_000));
}

#[test]
fn a_form_is_one_event_and_json_under_its_content_type_stays_json() {
    let site = Site::new("to: {file: {path: out}}");
    let node = site.start();
    let post = |kind: &str, body: &str| {
        node.client().post("/maps/m", &format!("Content-Type: {kind}\r\n"), body).unwrap()
    };
    let form = "application/x-www-form-urlencoded";
    assert_eq!(post(form, "n=1&text=a+%26+%C3%A4&other=").status(), 202);
    assert_eq!(post(&format!("{form}; charset=ISO-8859-1"), "text=%E4&n=2").status(), 202);
    assert_eq!(post(form, r#"{"n": 3, "text": "a=b"}"#).status(), 202);
    assert_has(post(form, "n=4&text=%E4").text(), &["UTF-8"]);
    assert_has(post("multipart/form-data; boundary=x", "--x").text(), &["a multipart form is not read"]);
    site.wait_for_out("1,a & ä\n2,ä\n3,a=b\n");
}

#[test]
fn a_forms_field_with_one_value_suits_an_array() {
    let site = Site::new("to: {file: {path: out}}");
    site.edit(
        "text: string}, payload: {ascii: {}}",
        "text: {type: string, array: true}}, payload: {json: {}}",
    );
    let node = site.start();
    for form in ["n=1&text=a", "n=1&text[]=a&text[]=b"] {
        node.client().post("/maps/m", "Content-Type: application/x-www-form-urlencoded\r\n", form).unwrap();
    }
    site.wait_for_out("{\"n\":1,\"text\":[\"a\"]}\n{\"n\":1,\"text\":[\"a\",\"b\"]}\n");
}
