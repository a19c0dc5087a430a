//! A host name with two IP addresses, of which only the second works.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use crate::support::mq::Manager;
use crate::support::*;

/// Another loopback address with the same port.
fn beside(address: SocketAddr) -> SocketAddr {
    let IpAddr::V4(ip) = address.ip() else { panic!("it is not IPv4") };
    let [a, b, c, _] = ip.octets();
    ([a, b, c, 2], address.port()).into()
}

/// Makes the site reach `good` by a name whose first address is the one beside it.
fn use_name(site: &mut Site, good: SocketAddr) {
    site.write("names.c", include_str!("names.c"));
    output_of(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o", "names.so", "names.c", "-ldl"])
            .current_dir(site.path("")),
    );
    let library = site.path("names.so");
    site.set_env("LD_PRELOAD", library.to_str().unwrap());
    site.set_env("FIRST_IP", &beside(good).ip().to_string());
    site.set_env("SECOND_IP", &good.ip().to_string());
    site.edit(&good.ip().to_string(), "two.localhost");
}

/// A listener whose backlog is full, so that the kernel drops each new connection's packets.
fn black_hole(address: SocketAddr) -> (TcpListener, Vec<TcpStream>) {
    let listener = TcpListener::bind(address).unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let fillers =
        (0..10).map_while(|_| TcpStream::connect_timeout(&address, Duration::from_millis(200)).ok());
    let fillers: Vec<_> = fillers.collect();
    assert!(fillers.len() < 10);
    (listener, fillers)
}

#[test]
fn an_address_that_drops_packets_costs_no_retry() {
    let sink = Sink::up();
    let tcp = free_address();
    serve(tcp, None, |mut stream| _ = std::io::copy(&mut stream, &mut std::io::sink()));
    let channel = free_address();
    let hub = Site::hub(channel, "", "Q: {local: {}}");
    let _hub = hub.start();
    let cases = [
        (sink.address, sink.to("single")),
        (tcp, format!("to: {{tcp: {{host: {}, port: {}, ack: none}}}}", tcp.ip(), tcp.port())),
        (channel, to_hub(channel, "")),
    ];
    for (address, to) in cases {
        let _hole = black_hole(beside(address));
        let mut site = Site::new(&format!("{to}, retry: {{short_count: 0, long_count: 0}}"));
        use_name(&mut site, address);
        assert_has(&site.ok("validate"), &[&format!("connected to {address}")]);
        assert_has(&site.send(0..1), &["1 delivered"]);
    }
}

#[test]
fn an_address_that_connects_but_takes_nothing_gives_way() {
    for answer in ["503 Busy", "404 No", "close"] {
        let good = Sink::up();
        let mut bad = Sink::down();
        bad.address = beside(good.address);
        bad.answer(move |_| answer);
        bad.start(None);
        good.answer(|_| "200 OK\r\nConnection: close");
        let mut site = Site::new(&good.to("single"));
        use_name(&mut site, good.address);
        let node = site.start();
        node.accept(0..20);
        assert_eq!(good.wait_for(20), all(0..20));
        assert!((1..=3).contains(&bad.requests().len()), "{answer}");
    }
}

#[test]
fn ibms_library_is_given_each_address_in_turn() {
    let manager = Manager::up();
    // The stand-in looks up no names, so its first attempt fails, as IBM's would at a dead first address.
    let mut site = Site::with_mq(&manager.to("password_in_clear: true"));
    use_name(&mut site, manager.address);
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/ledger/delivered", 1);
    assert_eq!(manager.numbers(), [0]);
}
