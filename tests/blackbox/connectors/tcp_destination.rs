//! The `tcp` transport.

use std::io::{BufRead, Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use crate::support::*;

fn to(address: SocketAddr, settings: &str) -> String {
    format!("to: {{tcp: {{host: {}, port: {}, {settings}}}}}", address.ip(), address.port())
}

/// What each connection brought before it was closed.
fn recorder(address: SocketAddr, tls: Option<Arc<rustls::ServerConfig>>) -> Arc<Mutex<Vec<Vec<u8>>>> {
    let streams = Arc::new(Mutex::new(Vec::new()));
    let record = streams.clone();
    serve(address, tls, move |mut stream| {
        let mut bytes = Vec::new();
        _ = stream.read_to_end(&mut bytes);
        record.lock().unwrap().extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
    });
    streams
}

/// Answers each line as `reply` says, or hangs up. Gives the lines.
fn replier(
    address: SocketAddr,
    reply: impl Fn(&str, usize) -> Option<&'static str> + Send + Sync + 'static,
) -> Arc<Mutex<Vec<String>>> {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let record = lines.clone();
    serve(address, None, move |mut stream: Stream| {
        let mut line = String::new();
        while stream.read_line(&mut line).is_ok_and(|count| count > 0) {
            let mut lines = record.lock().unwrap();
            let answer = reply(&line, lines.iter().filter(|earlier| **earlier == line).count());
            lines.push(std::mem::take(&mut line));
            if answer.is_none_or(|answer| stream.get_mut().write_all(answer.as_bytes()).is_err()) {
                break;
            }
        }
    });
    lines
}

#[test]
fn each_framing_puts_the_stated_bytes_on_the_wire() {
    let cases: [(&str, &[&[u8]]); 6] = [
        ("", &[b"0,event\n1,event\n"]),
        ("framing: {terminator: $END$}", &[b"0,event$END$1,event$END$"]),
        ("framing: length_prefix", &[b"\0\0\0\x070,event\0\0\0\x071,event"]),
        ("framing: {length_prefix: {bytes: 2, little_endian: true}}", &[b"\x07\x000,event\x07\x001,event"]),
        ("framing: devicewise", &[b"\0\0\0\x07\0\0\0\x000,event\0\0\0\x07\0\0\0\x001,event"]),
        ("connection: per_message", &[b"0,event\n", b"1,event\n"]),
    ];
    for (settings, expected) in cases {
        let address = free_address();
        let streams = recorder(address, None);
        Site::new(&to(address, &format!("ack: none, {settings}"))).send(0..2);
        eventually("the connections have closed", || streams.lock().unwrap().len() == expected.len());
        streams.lock().unwrap().sort();
        assert_eq!(*streams.lock().unwrap(), expected);
    }
}

#[test]
fn only_the_acknowledgement_confirms() {
    let acks = [
        (
            "reply: {confirmed: OK, refused: NAK, not_now: BUSY}",
            ["OK 17\r\n", "NAK too long\n", "BUSY\n", "OKAY\n"],
        ),
        (r#"bytes: {confirmed: 0x06, refused: "\x15", not_now: WAIT}"#, ["\x06", "\x15", "WAIT", "?"]),
    ];
    for (ack, [confirmed, refused, busy, unknown]) in acks {
        let address = free_address();
        let lines = replier(address, move |line, earlier| match (numbers(line)[0], earlier) {
            (1, 0) => None,
            (2, _) => Some(refused),
            (4, 0..4) => Some(busy),
            (5, 0) => Some(unknown),
            _ => Some(confirmed),
        });
        let site = Site::new(&to(address, &format!("ack: {{{ack}}}")));
        let node = site.start();
        node.accept(0..6);
        let ledger = &site.wait_until("/depth", 0)["ledger"];
        assert_eq!([&ledger["delivered"], &ledger["dead_lettered"]], [5, 1]);
        assert_eq!(numbers(&lines.lock().unwrap().concat()), [0, 1, 1, 2, 2, 2, 3, 4, 4, 4, 4, 4, 5, 5]);
    }
}

#[test]
fn a_reply_is_read_in_the_transports_own_framing() {
    let address = free_address();
    serve(address, None, |mut stream| {
        while stream.read_exact(&mut [0; 15]).is_ok() {
            stream.get_mut().write_all(b"\0\0\0\x02\0\0\0\0OK").unwrap();
        }
    });
    assert_has(
        &Site::new(&to(address, "framing: devicewise, ack: {reply: {confirmed: OK}}")).send(0..3),
        &["3 delivered"],
    );
}

#[test]
fn without_an_acknowledgement_a_link_closed_while_idle_still_loses_nothing() {
    let address = free_address();
    let lines = Arc::new(Mutex::new(String::new()));
    let record = lines.clone();
    serve(address, None, move |mut stream| {
        let mut line = String::new();
        _ = stream.read_line(&mut line);
        drop(stream);
        record.lock().unwrap().push_str(&line);
    });
    let site = Site::new(&to(address, "ack: none"));
    let node = site.start();
    for n in 0..5 {
        node.accept(n..n + 1);
        eventually("it has arrived", || numbers(&lines.lock().unwrap()) == all(0..n + 1));
    }
    assert_eq!(site.transport()["possible_losses"], 0);
}

#[test]
fn a_value_cannot_break_the_framing() {
    let site = Site::new(&to(free_address(), "ack: none, framing: {terminator: $END$}"));
    for text in ["a$END$b", "a$END"] {
        site.write("events.jsonl", events(0..1) + &events(1..2).replace("event", text));
        assert_has(&site.fails(1, "send m events.jsonl"), &["line 2", "terminator"]);
    }
    site.edit("terminator: $END$", "length_prefix: {bytes: 1}");
    assert_eq!(site.start().post("/transports/t", [b'x'; 256]).status(), 422);
    assert_eq!(site.transport()["ledger"]["accepted"], 0);
}

#[test]
fn over_tls_a_missing_client_certificate_holds_the_queue_even_without_an_acknowledgement() {
    let (address, authority) = (free_address(), Authority::new());
    let streams = recorder(address, Some(authority.server(address)));
    let site = Site::new(&to(address, "ack: none, tls: {ca_file: ca.pem}"));
    authority.install(&site);
    assert_has(&site.send(0..1), &["1 queued", "client certificate"]);
    site.edit("ca.pem", "ca.pem, cert_file: client.pem, key_file: client.key");
    assert_has(&site.ok("validate"), &["ok     tls", "ok     destination"]);
    site.send(1..2);
    eventually("they have arrived", || *streams.lock().unwrap() == [b"0,event\n1,event\n"]);
}

#[test]
fn a_late_greeting_confirms_nothing() {
    for lifetime in ["kept", "per_message"] {
        let address = free_address();
        serve(address, None, |mut stream| {
            std::thread::sleep(std::time::Duration::from_millis(30));
            let (mut answer, mut line) = ("OK ready\n", String::new());
            while stream.get_mut().write_all(answer.as_bytes()).is_ok()
                && stream.read_line(&mut line).is_ok_and(|count| count > 0)
            {
                answer = if std::mem::take(&mut line).starts_with("1,") { "NAK\n" } else { "OK\n" };
            }
        });
        let settings = format!("connection: {lifetime}, ack: {{reply: {{confirmed: OK, refused: NAK}}}}");
        let site = Site::new(&format!("{}, mapping_log: {{}}", to(address, &settings)));
        assert_has(&site.send(0..3), &["2 delivered", "1 dead-lettered"]);
        assert_eq!(site.log("--status dead_lettered")[0]["payload"], "1,event");
    }
}

#[test]
fn without_an_acknowledgement_a_receiver_that_talks_back_still_gets_everything() {
    let address = free_address();
    let lines = replier(address, |_, _| Some("noted\n"));
    Site::new(&to(address, "ack: none")).send(0..5000);
    assert_eq!(numbers(&lines.lock().unwrap().concat()), all(0..5000));
}

#[test]
fn with_store_and_forward_off_a_link_closed_while_idle_is_just_opened_again() {
    let (address, (closed, was_closed)) = (free_address(), std::sync::mpsc::channel());
    let listener = std::net::TcpListener::bind(address).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(4) {
            _ = std::io::BufReader::new(&stream)
                .read_line(&mut String::new())
                .and_then(|_| stream.write_all(b"OK\n"));
            // Dropping would not close it while another test's child, between its fork and its exec, has a copy.
            _ = stream.shutdown(std::net::Shutdown::Both);
            _ = closed.send(());
        }
    });
    let site = Site::new(&format!(
        "{}, store_and_forward: {{enabled: false}}",
        to(address, "ack: {reply: {confirmed: OK}}")
    ));
    let node = site.start();
    for n in 0..4 {
        assert_eq!(node.post("/maps/m", events(n..n + 1)).status(), 200);
        was_closed.recv_timeout(PATIENCE).unwrap();
    }
}

#[test]
fn a_refusal_that_comes_before_the_message_has_been_read_counts() {
    for closes in [true, false] {
        let address = free_address();
        serve(address, None, move |mut stream| {
            let mut line = String::new();
            while (&mut stream).take(100).read_line(&mut line).is_ok_and(|count| count > 0) {
                let fits = std::mem::take(&mut line).ends_with('\n');
                _ = stream.get_mut().write_all(if fits { b"OK\n" } else { b"NO\n" });
                if !fits && closes {
                    return;
                } else if !fits {
                    loop {
                        std::thread::park();
                    }
                }
            }
        });
        let to = to(address, "ack: {reply: {confirmed: OK, refused: 'NO'}}");
        let site = Site::new(&format!("{to}, retry: {{short_count: 0, long_count: 0}}"));
        let node = site.start();
        assert_eq!(node.post("/transports/t", "x".repeat(9_000_000)).status(), 202);
        node.accept(0..1);
        let ledger = &site.wait_until("/depth", 0)["ledger"];
        assert_eq!([&ledger["dead_lettered"], &ledger["delivered"]], [1, 1]);
    }
}

#[test]
fn without_an_acknowledgement_a_receiver_that_leaves_messages_unread_is_reported() {
    for lifetime in ["kept", "per_message"] {
        let address = free_address();
        // It reads one byte, and closing with the rest unread resets the connection.
        serve(address, None, |mut stream| _ = stream.get_mut().read(&mut [0]));
        let site = Site::new(&to(address, &format!("ack: none, connection: {lifetime}")));
        let node = site.start();
        eventually("it is reported", || {
            node.accept(0..1);
            site.transport()["possible_losses"] != 0
        });
        assert_has(site.transport()["last_possible_loss"].as_str().unwrap(), &["reset", "may be lost"]);
    }
}

#[test]
fn a_refusal_that_follows_a_confirmation_is_reported() {
    let address = free_address();
    let (go_on, told) = std::sync::mpsc::channel::<()>();
    let (refused, has_refused) = std::sync::mpsc::channel();
    let told = Mutex::new(told);
    serve(address, None, move |mut stream| {
        let mut line = String::new();
        while stream.read_line(&mut line).is_ok_and(|count| count > 0) {
            _ = stream.get_mut().write_all(b"OK\n");
            if std::mem::take(&mut line).starts_with("0,") {
                _ = told.lock().unwrap().recv();
                _ = stream.get_mut().write_all(b"NAK\n");
                _ = refused.send(());
            }
        }
    });
    let site = Site::new(&to(address, "ack: {reply: {confirmed: OK, refused: NAK}}"));
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/ledger/delivered", 1);
    drop(go_on);
    has_refused.recv_timeout(PATIENCE).unwrap();
    node.accept(1..2);
    let status = site.wait_until("/ledger/delivered", 2);
    assert_has(status["last_possible_loss"].as_str().unwrap(), &["after confirming it"]);
}

#[test]
fn a_receiver_that_hangs_up_after_a_refusal_blocks_nothing() {
    let address = free_address();
    serve(address, None, |mut stream| {
        let mut line = String::new();
        while stream.read_line(&mut line).is_ok_and(|count| count > 0) {
            if std::mem::take(&mut line).starts_with("0,") {
                _ = stream.get_mut().write_all(b"NAK\n");
                return;
            }
            _ = stream.get_mut().write_all(b"OK\n");
        }
    });
    let site = Site::new(&to(address, "ack: {reply: {confirmed: OK, refused: NAK}}"));
    let node = site.start();
    node.accept(0..3);
    let ledger = &site.wait_until("/depth", 0)["ledger"];
    assert_eq!([&ledger["dead_lettered"], &ledger["delivered"]], [1, 2]);
}
