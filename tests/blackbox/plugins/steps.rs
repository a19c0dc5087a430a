//! Several plugins in turn, and what becomes of their payloads' encodings and headers.

use serde_json::json;

use crate::support::*;

const LABEL: &str = "export const label = (e) => Array.from({length: Number(e.n % 3n)}, (_, part) => \
                     new Payload(`${e.n},é${part}`, {headers: {'X-Kind': 'label', 'X-Part': part}}));";
const SIGN: &str = "import towline\ndef sign(event, context):\n  if event['text'] != 'drop':\n    \
                    return towline.Payload(f\"{context.text}|{context.config['key']}|{context.id}\", {'x-kind': 'signed'})";

fn signing_site(sink: &Sink, custom: &str) -> Site {
    let site = Site::new(&format!(
        "{}, mapping_log: {{}}, custom_payload: {{plugin: sign.py, config: {{key: K}}}}",
        sink.to("single")
    ));
    site.stage_script("label.js", LABEL);
    site.stage_script("sign.py", SIGN);
    site.edit("ascii: {}", &format!("custom: {custom}"));
    site
}

#[test]
fn a_maps_plugin_cannot_silently_replace_its_transports() {
    let sink = Sink::down();
    for own in ["label.js", "{plugin: label.js}"] {
        assert_has(&signing_site(&sink, own).fails(2, "check"), &["`custom: [label.js, sign.py]` runs both"]);
    }
    signing_site(&sink, "[label.js]").ok("check");
    assert_has(
        &signing_site(&sink, "[label.js, sing]").fails(2, "check"),
        &["custom.1", "did you mean `sign`"],
    );
    assert_has(&signing_site(&sink, "[]").fails(2, "check"), &["at least one"]);
}

#[test]
fn each_payload_of_a_step_goes_through_the_next_with_its_id_and_headers() {
    let sink = Sink::up();
    let site = signing_site(&sink, "[label.js, sign.py]");
    let node = site.start();
    let answer = node.post("/maps/m", events(0..3) + &order(4, "drop") + &events(7..8)).json();
    assert_eq!([&answer["accepted"], &answer["filtered"]], [5, 2]);
    site.wait_until("/ledger/delivered", 4);
    for (request, (start, part)) in
        sink.requests().iter().zip([("1,é0", "0"), ("2,é0", "0"), ("2,é1", "1"), ("7,é0", "0")])
    {
        assert_eq!(request.text(), format!("{start}|K|{}", request.header("idempotency-key").unwrap()));
        assert_eq!([request.header("x-kind"), request.header("x-part")], [Some("signed"), Some(part)]);
    }
    let plugin = &site.log("--status delivered")[0]["plugin"];
    assert_eq!([&plugin["earlier_steps"][0]["file"], &plugin["file"]], ["label.js", "sign.py"]);
}

#[test]
fn a_long_input_keeps_its_order_and_its_lines_through_three_steps() {
    let site = Site::new("to: {file: {path: out}}");
    site.stage_script(
        "twice.js",
        "export const f = (e) => [0n, 1n].map((half) => `${2n * e.n + half},${'x'.repeat(200)}`);",
    );
    site.stage_script(
        "pass.js",
        "export function f(e, c) { if (e.text === 'bad') throw 'no good'; return c.text; }",
    );
    site.edit("ascii: {}", "custom: [twice.js, pass.js, pass.js]");
    site.send(0..20_000);
    assert_eq!(numbers(&site.read("out")), all(0..40_000));
    site.write("bad.jsonl", events(0..9_000) + &order(1, "bad") + &events(0..9_000));
    assert_has(&site.fails(1, "send m bad.jsonl"), &["line 9001: plugin pass.js, transform f: no good"]);
}

#[test]
fn a_steps_text_takes_the_maps_encoding_and_a_later_step_can_ask_for_those_bytes() {
    let posted = |steps: &str| {
        let site = Site::new("to: {file: {path: out}}");
        site.stage_script("text.js", "export const f = (e) => `é${e.n}`;");
        site.stage_script(
            "frame.py",
            "def f(_, context): return bytes([len(context.bytes)]) + context.bytes",
        );
        site.edit(
            "payload: {ascii: {}}",
            &format!("write: {{encoding: cp037}}, payload: {{custom: {steps}}}"),
        );
        let node = site.start();
        let answer = node.post("/maps/m", events(1..2));
        site.wait_until("/depth", 0);
        (answer.text().to_owned(), std::fs::read(site.path("out")).unwrap_or_default())
    };
    assert_eq!(posted("text.js").1[..2], [0x51, 0xf1]);
    assert_eq!(posted("[text.js, {plugin: frame.py, takes_encoded: true}]").1[..3], [2, 0x51, 0xf1]);
    assert_has(&posted("[text.js, frame.py]").0, &["`write.encoding` would have no effect"]);
}

#[test]
fn a_header_that_the_destination_cannot_carry_rejects_its_event_unless_it_may_be_dropped() {
    let sink = Sink::up();
    for (to, header) in [
        ("to: {file: {path: out}}".into(), "X-Sign"),
        (sink.to("lines"), "X-Sign"),
        (sink.to("single"), "Host"),
    ] {
        let site = Site::new(&format!("{to}, custom_payload: {{plugin: s.js}}"));
        site.stage_script("s.js", &format!("export const f = (_, c) => new Payload(c.text, {{headers: {{'Content-Type': 'text/csv', '{header}': 1}}}});"));
        site.write("in.jsonl", events(0..1));
        assert_has(
            &site.fails(1, "send m in.jsonl"),
            &[&format!("cannot carry its header `{header}`"), "drop_headers"],
        );
        site.edit("s.js", "s.js, drop_headers: true");
        assert_has(&site.ok("send m in.jsonl"), &["1 delivered"]);
    }
}

#[test]
fn a_payload_sets_its_priority_expiry_and_correlation_id() {
    let js = "export const f = (e) => new Payload('x', {priority: 7, expiry: '2h', correlation_id: `order ${e.n}`});";
    let python = "import datetime, towline\ndef f(e):\n  \
                  return towline.Payload('x', priority=7, expiry=datetime.timedelta(hours=2), correlation_id=f\"order {e['n']}\")";
    for (name, source) in [("s.js", js), ("s.py", python)] {
        let to = to_hub(free_address(), "");
        let site = Site::new(&format!("{to}, initial_state: stopped, custom_payload: {{plugin: {name}}}"));
        site.stage_script(name, source);
        site.start().accept(5..6);
        let message: serde_json::Value = serde_json::from_str(&site.ok("queue browse t --json")).unwrap();
        assert_has(&message.to_string(), &["\"priority\":7", "\"correlation_id\":\"order 5\"", "\"expir"]);
    }
}

#[test]
fn a_reply_can_have_a_decoder() {
    let server = std::net::TcpListener::bind(free_address()).unwrap();
    let site = Site::new(&format!(
        "to: {{http: {{url: 'http://{}/'}}}}, store_and_forward: {{enabled: false}}",
        server.local_addr().unwrap()
    ));
    site.edit(
        "payload: {ascii: {}}",
        "payload: {ascii: {}}, outputs: {lot: int32}, reply_decoder: {plugin: r.js}",
    );
    site.stage_script("r.js", "export function f(bytes) { if (!bytes[0]) throw 'no lot'; return {lot: new DataView(bytes.buffer).getUint16(0)}; }");
    std::thread::spawn(move || {
        let mut stream = std::io::BufReader::new(server.accept().unwrap().0);
        for body in ["\x01\x02", "\0\0"] {
            Message::read(&mut stream).unwrap();
            let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{body}");
            std::io::Write::write_all(stream.get_mut(), answer.as_bytes()).unwrap();
        }
    });
    let node = site.start();
    assert_eq!(node.post("/maps/m", events(0..1)).json()["outputs"], json!([{"lot": 258}]));
    let answer = node.post("/maps/m", events(1..2));
    assert_eq!(answer.status(), 502);
    assert_has(answer.text(), &["it was delivered", "no lot"]);
}
