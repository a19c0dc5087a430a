//! What devices and HL7 systems need of `tcp`, in both directions.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};

use super::tcp_listener::exchange;
use crate::support::*;

const ORDER: &str = "MSH|^~\\&|LAB|SITE1|MES|SITE2|20270104||ORU^R01|M-7|P|2.5\rOBX|1|NM|pH||7.1\r";

fn listening(settings: &str) -> (Site, SocketAddr) {
    let address = free_address();
    (Site::taking(&format!("tcp: {{bind: '{address}', {settings}}}")), address)
}

#[test]
fn a_start_marker_a_fixed_length_and_a_closed_connection_each_end_a_frame() {
    let cases: [(&str, &[u8], &[u8], &str); 3] = [
        (
            "{start: 0x02, terminator: 0x03}",
            b"\x02ab\x03\r\n\x02given up\x02cd\x03ef\x03",
            b"\x02OK\x03\x02OK\x03\x02NAK the frame has no start marker\x03",
            "ab\ncd\n",
        ),
        ("{fixed_length: 4}", b"abcdef  ", b"OK  OK  ", "abcd\nef  \n"),
        ("connection", b"ab\x03cd", b"OK", "ab\x03cd\n"),
    ];
    for (framing, sent, answers, out) in cases {
        let (site, address) = listening(&format!("transport: t, framing: {framing}"));
        let _node = site.start();
        assert_eq!(exchange(address, sent).escape_ascii().to_string(), answers.escape_ascii().to_string());
        site.wait_for_out(out);
    }
}

#[test]
fn each_framing_goes_from_one_node_to_another() {
    for framing in ["{start: 0x02, terminator: 0x03}", "{fixed_length: 7}", "connection"] {
        let (far, address) = listening(&format!("transport: t, framing: {framing}"));
        let to = format!("host: {}, port: {}", address.ip(), address.port());
        let near = Site::new(&format!(
            "to: {{tcp: {{{to}, framing: {framing}, ack: {{reply: {{confirmed: OK}}}}}}}}"
        ));
        let (_far, node) = (far.start(), near.start());
        for text in ["first", "again"] {
            assert_eq!(node.post("/maps/m", format!(r#"{{"n": 1, "text": "{text}"}}"#)).status(), 202);
        }
        far.wait_for_out("1,first\n1,again\n");
        let unfit = node.post("/maps/m", r#"{"n": 1, "text": "\u0002"}"#).status();
        assert_eq!(unfit, if framing == "connection" { 202 } else { 422 });
    }
}

#[test]
fn an_hl7_message_gets_its_ack_and_a_bad_one_is_refused() {
    let (site, address) = listening("transport: t, framing: mllp");
    site.edit("path: out", "path: out, framing: none");
    let node = site.start();
    let ack = String::from_utf8(exchange(address, format!("\x0b{ORDER}\x1c\r").as_bytes())).unwrap();
    assert_has(&ack, &["\x0bMSH|^~\\&|MES|SITE2|LAB|SITE1|20", "||ACK^R01|M-7|P|2.5\rMSA|AA|M-7\r\x1c\r"]);

    assert_has(
        &String::from_utf8(exchange(address, b"\x0bhello\x1c\r")).unwrap(),
        &["MSA|AE||it is no HL7 message"],
    );

    let to = format!("host: {}, port: {}", address.ip(), address.port());
    let sender = Site::new(&format!("to: {{tcp: {{{to}, framing: mllp, ack: hl7}}}}"));
    let sending = sender.start();
    assert_eq!(sending.post("/transports/t", ORDER).status(), 202);
    eventually("both have arrived", || site.read("out") == ORDER.repeat(2));
    node.stop();

    site.take(&format!("tcp: {{bind: '{address}', map: m, framing: mllp}}"));
    let _node = site.start();
    sending.post("/transports/t", ORDER);
    sender.wait_for_depth("DEAD.LETTER", 1);
    assert_has(&sender.browse("DEAD.LETTER")[0].to_string(), &["MSA|AE|M-7|"]);
}

#[test]
fn a_device_that_only_listens_is_dialled_again_and_a_broken_link_is_a_gap() {
    let address = free_address();
    let site = Site::taking(&format!(
        "tcp: {{connect: '{address}', framing: {{start: 0x02, terminator: 0x03}}, ack: none, transport: t}}"
    ));
    assert_has(&site.fails(1, "validate in"), &["nothing listens on that port"]);
    let _node = site.start();
    site.wait_for_problem("nothing listens on that port");
    let device = TcpListener::bind(address).unwrap();
    device.accept().unwrap().0.write_all(b"N-0\x03\x02SN-1\x03").unwrap();
    let (mut second, _) = device.accept().unwrap();
    second.write_all(b"\x02SN-2\x03").unwrap();
    site.wait_for_out("SN-1\nSN-2\n");
    assert_has(&site.browse("DEAD.LETTER")[0].to_string(), &["N-0", "no start marker"]);
    assert_eq!(site.gaps(), []);
    rustix::net::sockopt::set_socket_linger(&second, Some(std::time::Duration::ZERO)).unwrap();
    drop(second);
    site.wait_for_problem("broke");
}

#[test]
fn a_message_that_ends_with_its_connection_is_never_cut_short_cleanly() {
    let receiver = TcpListener::bind(free_address()).unwrap();
    let address = receiver.local_addr().unwrap();
    let site = Site::new(&format!(
        "to: {{tcp: {{host: {}, port: {}, framing: connection, ack: none}}}}",
        address.ip(),
        address.port()
    ));
    site.edit("bind: '127.0.0.1:0'", "bind: '127.0.0.1:0', max_body: 20MB");
    let node = site.start();
    assert_eq!(node.post("/transports/t", vec![b'x'; 15_000_000]).status(), 202);
    let (mut stream, _) = receiver.accept().unwrap();
    stream.read_exact(&mut [0]).unwrap();
    drop(node);
    assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}
