//! Values in URLs, headers and file names, and encodings and pairs at each destination.

use std::fs;

use crate::support::mq::*;
use crate::support::*;

#[test]
fn a_value_in_a_url_or_a_header_stays_a_value() {
    let sink = Sink::up();
    let url = format!("http://{}/parts/{{{{ text }}}}/add?n={{{{ n }}}}&t={{{{ text }}}}", sink.address);
    let site =
        Site::new(&format!("to: {{http: {{url: '{url}', headers: {{X-Part: 'is {{{{ text }}}}'}}}}}}"));
    let node = site.start();
    for text in ["..", "", r"a\r\nX-Forged: 1"] {
        assert_eq!(node.post("/maps/m", order(0, text)).status(), 422, "{text}");
    }
    assert_eq!(node.post("/transports/t", "a ready payload has no values").status(), 422);
    node.post("/maps/m", order(1, "../a b?c&d#e"));
    sink.wait_for(1);
    let (request, escaped) = (sink.requests().remove(0), "..%2Fa%20b%3Fc%26d%23e");
    assert_eq!(request.first_line, format!("POST /parts/{escaped}/add?n=1&t={escaped} HTTP/1.1"));
    assert_eq!(request.header("x-part"), Some("is ../a b?c&d#e"));

    site.edit("headers:", "body: lines, headers:");
    assert_has(&site.fails(2, "check"), &["placeholders need `body: single`"]);
    site.edit("body: lines,", "");
    site.edit(&sink.address.to_string(), "{{ text }}");
    assert_has(&site.fails(2, "check"), &["http.url"]);
}

#[test]
fn a_value_in_a_file_name_cannot_leave_its_folder() {
    let site = Site::new("to: {file: {path: 'out/{{ text }}'}}");
    site.write("in", [order(0, "../../up"), order(1, "größe"), order(2, "/etc"), order(3, "größe")].concat());
    site.ok("send m in");
    assert_eq!(
        site.files("out"),
        ["%2Fetc", "..%2F..%2Fup", "größe"].map(|name| site.path("out").join(name))
    );
    assert_eq!(site.read("out/größe"), "1,größe\n3,größe\n");
    site.write("in", order(4, ".."));
    assert_has(&site.fails(1, "send m in"), &["all dots"]);
}

#[test]
fn an_encoding_reaches_each_destination_with_its_label() {
    let (sink, manager) = (Sink::up(), Manager::up());
    let cases: [(&str, &[u8], &[u8], i32); 3] = [
        ("latin-1", b"1,\xfc", b"\n", 819),
        ("ibm037", b"\xf1\x6b\xdc", b"\x25", 37),
        ("utf-16le", b"1\0,\0\xfc\0", b"\n\0", 1202),
    ];
    for (encoding, payload, line_end, ccsid) in cases {
        let site = Site::with_mq("");
        let others =
            format!("transports: {{web: {{{}}}, file: {{to: {{file: {{path: out}}}}}}}}", sink.to("single"));
        site.configure(&manager.to(""), &others);
        site.edit("transport: t,", &format!("transport: [t, web, file], write: {{encoding: {encoding}}},"));
        site.write("in", order(1, "ü"));
        site.ok("send m in");
        let (message, request) = (manager.take("Q").remove(0), sink.requests().pop().unwrap());
        assert_eq!(
            (&message.body[..], message.number(28), &message.text(32, 8)[..]),
            (payload, ccsid, "MQSTR")
        );
        assert_eq!(request.body, payload);
        assert!(!request.header("content-type").unwrap().contains("utf-8"));
        assert_eq!(fs::read(site.path("out")).unwrap(), [payload, line_end].concat());
        if ccsid != 1202 {
            site.write("in", order(2, "5 €"));
            assert_has(&site.fails(1, "send m in"), &["line 1", "`text`", "€"]);
        }
    }
}

#[test]
fn pairs_are_a_form_over_http_and_a_map_message_on_ibm_mq() {
    let (sink, manager) = (Sink::up(), Manager::up());
    let site = Site::with_mq("");
    site.configure(&manager.to(""), &format!("transports: {{web: {{{}}}}}", sink.to("single")));
    site.edit("{ascii: {}}", "{pairs: {}}");
    site.edit("transport: t,", "transport: [t, web],");
    site.write("in", order(1, "a&b=<c>"));
    site.ok("send m in");
    let request = sink.requests().remove(0);
    assert_eq!(request.text(), "n=1&text=a%26b%3D%3Cc%3E");
    assert_eq!(request.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_has(
        &String::from_utf8_lossy(&manager.take("Q")[0].body),
        &[
            "<Msd>jms_map</Msd>",
            r#"<elt name="n" dt="i4">1</elt>"#,
            r#"<elt name="text">a&amp;b=&lt;c&gt;</elt>"#,
        ],
    );

    site.configure("to: {file: {path: out}}", "");
    site.edit("{ascii: {}}", "{pairs: {}}");
    assert_has(&site.fails(2, "check"), &["pairs"]);
}
