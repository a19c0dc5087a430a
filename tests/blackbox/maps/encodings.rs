//! Code pages and multi-byte encodings, from a source to a destination.

use std::fs;

use crate::support::mq::*;
use crate::support::*;

const FILE: &str = "to: {file: {path: out}}";

/// A site whose map `m` has these further settings.
fn site_with(transport: &str, settings: &str) -> Site {
    let site = Site::new(transport);
    site.edit("transport: t,", &format!("transport: t, {settings},"));
    site
}

#[test]
fn a_table_is_read_in_the_encoding_that_its_map_names() {
    // The second bytes of 表 and ポ are `\` and `|`.
    let cases: [(&str, &[u8], &str); 5] = [
        ("gbk", b"n,text\n1,\xba\xcf\xb8\xf1\n", "1,合格\n"),
        ("shift_jis", b"n|text\r\n1|\x95\x5c\x83\x7c\r\n", "1,表ポ\n"),
        ("cp850", b"n;text\r\n1;20 \xf8C \x9d\r\n\x1a", "1,20 °C Ø\n"),
        ("windows-1250", b"n,text\n1,\xa3\xf3d\x9f\n", "1,Łódź\n"),
        ("1141", b"\x95\x6b\xa3\x85\xa7\xa3\x15\xf1\x6b\xc0\x9f\x15", "1,ä€\n"),
    ];
    for (encoding, table, expected) in cases {
        let site = site_with(FILE, &format!("read: {{encoding: {encoding}}}"));
        site.write("in.csv", table);
        assert_eq!(site.ok("map render m in.csv"), expected);
    }
}

#[test]
fn a_malformed_byte_is_an_error_with_its_line() {
    let cases: [(&str, &[u8]); 3] = [
        ("shift_jis", b"n,text\n1,a\n2,\x83\n"),
        ("cp857", b"n,text\n1,a\n2,\xd5\n"),
        // Side by side, the two cells would make one good character.
        ("utf-8", b"n,text,note\n1,a,b\n2,a\xc3,\xbcb\n"),
    ];
    for (encoding, table) in cases {
        let site = site_with(FILE, &format!("read: {{encoding: {encoding}}}"));
        site.write("in.csv", table);
        assert_has(&site.fails(1, "send m in.csv"), &["line 3", "`read.encoding`"]);
    }
}

#[test]
fn a_content_type_counts_for_more_than_a_declaration_and_that_for_more_than_the_map() {
    let site = site_with(FILE, "read: {encoding: ibm037}");
    let node = site.start();
    let xml = |encoding: &str, text: &[u8]| {
        let start = format!(r#"<?xml version="1.0" encoding="{encoding}"?><m><n>1</n><text>"#);
        [start.as_bytes(), text, b"</text></m>"].concat()
    };
    let cases = [
        ("text/csv; Charset=GB2312", b"n,text\n1,\xba\xcf".to_vec()),
        ("application/xml", xml("EUC-KR", b"\xf9\xea")),
        ("application/xml", xml("ISO-2022-JP", b"\x1b$B9g\x1b(B")),
        ("application/xml; charset=big5", xml("x-unknown", b"\xa6\x58")),
    ];
    for (content_type, body) in &cases {
        let answer =
            node.client().post("/maps/m", &format!("Content-Type: {content_type}\r\n"), body).unwrap();
        assert_eq!(answer.status(), 202, "{}", answer.text());
    }
    site.wait_until("/ledger/delivered", cases.len());
    assert_eq!(site.read("out"), "1,合\n".repeat(cases.len()));
}

#[test]
fn xml_in_ebcdic_is_read_by_its_declaration_alone() {
    for encoding in ["ibm1141", "ibm1155"] {
        let writer = site_with(FILE, &format!("write: {{encoding: {encoding}}}"));
        writer.edit("{ascii: {}}", "{xml: {}}");
        writer.write("in", order(1, "ä€"));
        writer.ok("send m in");
        let reader = Site::new(FILE);
        reader.write("in.xml", fs::read(writer.path("out")).unwrap());
        assert_eq!(reader.ok("map render m in.xml"), "1,ä€\n");
    }
}

#[test]
fn a_payload_has_its_name_over_http_and_its_ccsid_on_ibm_mq() {
    let (sink, manager) = (Sink::up(), Manager::up());
    let cases: [(&str, &str, &[u8], &str, i32); 4] = [
        ("ibm1141", "ä€", b"\xf1\x6b\xc0\x9f", "IBM01141", 1141),
        ("cp850", "ø", b"1,\x9b", "IBM850", 850),
        ("windows-1250", "Ł€", b"1,\xa3\x80", "windows-1250", 5346),
        ("sjis", "表", b"1,\x95\x5c", "Shift_JIS", 943),
    ];
    let site = Site::with_mq("");
    for (encoding, text, payload, name, ccsid) in cases {
        site.configure(&manager.to(""), &format!("transports: {{web: {{{}}}}}", sink.to("single")));
        site.edit("transport: t,", &format!("transport: [t, web], write: {{encoding: {encoding}}},"));
        site.write("in", order(1, text));
        site.ok("send m in");
        let message = manager.take("Q").remove(0);
        assert_eq!(
            (&message.body[..], message.number(28), &message.text(32, 8)[..]),
            (payload, ccsid, "MQSTR")
        );
        let request = sink.requests().pop().unwrap();
        assert_eq!(request.body, payload);
        assert_eq!(request.header("content-type").unwrap(), format!("text/plain; charset={name}"));

        site.write("in", order(2, "합"));
        assert_has(&site.fails(1, "send m in"), &["line 1", "`text`", "합", name]);
    }
}

#[test]
fn ibm_mq_gets_only_a_ccsid_that_stands_for_the_encoding() {
    let manager = Manager::up();
    let site = Site::with_mq("");
    site.write("in", order(1, "Ł"));
    for (given, expected) in [(1250, 1250), (500, 5346)] {
        site.configure(&manager.to(&format!("attributes: {{ccsid: {given}}}")), "");
        site.edit("transport: t,", "transport: t, write: {encoding: cp1250},");
        site.ok("send m in");
        assert_eq!(manager.take("Q")[0].number(28), expected);
    }
    site.edit("cp1250", "iso-8859-16");
    assert_has(&site.fails(2, "check"), &["no CCSID is known for ISO-8859-16"]);
}

#[test]
fn text_that_a_queue_manager_left_unconverted_is_read_by_its_ccsid() {
    let manager = Manager::up();
    let site = Site::with_mq("");
    let listener = format!("{}, queue: Q, transport: t", manager.connection());
    site.configure(FILE, &format!("listeners: {{mq: {{from: {{wmq: {{{listener}}}}}}}}}"));
    for (ccsid, body) in [(273, &b"\xc0"[..]), (1148, b"\x9f"), (437, b"\xf8"), (1386, b"\xba\xcf")] {
        manager.put("Q", MqMessage::new("MQSTR", ccsid, body));
    }
    let _node = site.start();
    site.wait_until("/ledger/delivered", 4);
    assert_eq!(site.read("out"), "ä\n€\n°\n合\n");
}

#[test]
fn a_width_counts_the_bytes_of_composed_characters() {
    let site = site_with(FILE, "write: {encoding: shift_jis}");
    site.edit("{ascii: {}}", "{ascii: {fields: [{input: text, width: 5}, {input: n, width: 2}]}}");
    site.write("in", order(1, "カ\u{3099}ｱ"));
    site.ok("send m in");
    assert_eq!(fs::read(site.path("out")).unwrap(), b"\x83\x4b\xb1   1\n");
    site.write("in", order(2, "表表表"));
    assert_has(&site.fails(1, "send m in"), &["takes 6 places"]);
    site.edit("shift_jis", "iso-2022-jp");
    assert_has(&site.fails(2, "check"), &["no fixed length in ISO-2022-JP"]);
}

#[test]
fn a_tcp_terminator_within_a_character_is_refused() {
    let transport = format!(
        "to: {{tcp: {{host: 127.0.0.1, port: {}, ack: none, framing: {{terminator: '|'}}}}}}, initial_state: stopped",
        free_address().port()
    );
    let site = site_with(&transport, "write: {encoding: shift_jis}");
    let node = site.start();
    for (text, status) in [("ポa", 422), ("aポ", 422), ("表", 202), ("表|", 202)] {
        assert_eq!(node.post("/maps/m", order(1, text)).status(), status, "{text}");
    }
}

#[test]
fn the_log_finds_text_whose_bytes_would_pass_for_utf_8() {
    let site = site_with(&format!("{FILE}, mapping_log: {{}}"), "write: {encoding: iso-2022-jp}");
    site.edit("{ascii: {}}", "{template: '合{{ text }}'}");
    site.write("in", order(1, "格"));
    site.ok("send m in");
    assert_eq!(site.log("--grep 合格")[0]["payload_text"], "合格");
}
