//! A backlog of ready payloads, small and large, drained through each transport that needs no outside server.

use std::io::{BufRead, Write};
use std::time::{Duration, Instant};

use crate::load::Counter;
use crate::queues::{lines, put_all};
use crate::support::mq::{Manager, MqMessage};
use crate::support::{self, Authority, Relay, Site, free_address, serve, to_hub};
use crate::{median, rate};

const ROUNDS: usize = 3;
const SIZES: [usize; 3] = [100, 10_000, 4_000_000];
const CLIENT_TLS: &str = "tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}";

/// Messages a second, over a whole `send` that has nothing to do but deliver them.
pub fn drain(site: &Site, to: &str, size: usize, messages: usize) -> f64 {
    _ = std::fs::remove_dir_all(site.path("data"));
    site.configure(
        &format!("{to}, initial_state: stopped, store_and_forward: {{max_storage: 8GB}}"),
        "queues: {FAR: {remote: {transport: t}}}",
    );
    let (node, batch) = (site.start(), (1_000_000 / size).max(1));
    put_all(&node, "FAR", 1, &lines(size, batch), messages / batch);
    node.stop();
    site.ok("transport start t");
    site.write("nothing", "[]");
    rate(messages, || assert!(site.ok("send m nothing").contains(&format!("t: {messages} delivered"))))
}

/// `small` is how many there are of the smallest size. What `to` gives beside the settings lasts for one round.
fn row<T>(name: &str, site: &Site, small: usize, to: impl Fn() -> (String, T)) {
    let cell = |(size, messages)| {
        let round = |_| {
            let (to, _destination) = to();
            drain(site, &to, size, messages)
        };
        format!("{:.0}", median((0..ROUNDS).map(round).collect()))
    };
    println!(
        "| {name} | {} |",
        Vec::from_iter(SIZES.into_iter().zip([small, small.min(20_000), 50]).map(cell)).join(" | ")
    );
}

fn http(authority: Option<&Authority>, body: &str) -> (String, ()) {
    let counter = Counter::down();
    counter.start(authority.map(|authority| authority.server(counter.address)));
    let (scheme, tls) = authority.map_or(("http", ""), |_| ("https", CLIENT_TLS));
    (format!("to: {{http: {{url: '{scheme}://{}/', body: {body}, {tls}}}}}", counter.address), ())
}

fn tcp(authority: Option<&Authority>) -> (String, ()) {
    let address = free_address();
    serve(address, authority.map(|authority| authority.server(address)), |mut stream| {
        while stream.skip_until(b'\n').is_ok_and(|length| length > 0) {
            _ = stream.get_mut().write_all(b"OK\n");
        }
    });
    let tls = authority.map_or("", |_| CLIENT_TLS);
    (
        format!(
            "to: {{tcp: {{host: {}, port: {}, ack: {{reply: {{confirmed: OK}}}}, {tls}}}}}",
            address.ip(),
            address.port()
        ),
        (),
    )
}

fn channel(authority: Option<&Authority>, round_trip: Duration) -> (String, impl Sized) {
    let (address, tls) =
        (free_address(), authority.map_or("", |_| "tls: {cert_file: server.pem, key_file: server.key}"));
    let hub = Site::hub(address, tls, "Q: {local: {max_storage: 8GB}}");
    authority.inspect(|authority| authority.install_server(&hub, address));
    let way = if round_trip.is_zero() {
        address
    } else {
        Relay::with_round_trip(address, round_trip).unwrap().address
    };
    (to_hub(way, authority.map_or("", |_| CLIENT_TLS)), (hub.start(), hub))
}

/// Messages a second that `send` gets onto the stand-in queue manager, 5 ms away.
fn ibm_mq(name: &str, wmq: &str, settings: &str, messages: u64) {
    let rate = |_| {
        let manager = Manager::up();
        manager.state().round_trip = Duration::from_millis(5);
        let site = Site::with_mq(&format!("{}, {settings}", manager.to(wmq)));
        site.write("events", support::events(0..messages));
        let began = Instant::now();
        site.ok("send m events");
        let rate = messages as f64 / began.elapsed().as_secs_f64();
        assert!(manager.numbers().into_iter().eq(0..messages));
        rate
    };
    println!("| {name} | {:.0} |", median((0..3).map(rate).collect()));
}

/// Messages a second that a listener takes from a backlog on the stand-in queue manager.
fn ibm_mq_listener(round_trip: Duration, messages: u64) {
    let manager = Manager::up();
    manager.state().round_trip = round_trip;
    (0..messages).for_each(|n| manager.put("Q", MqMessage::new("MQSTR", 1208, support::events(n..n + 1))));
    let site = Site::with_mq("");
    let listeners =
        format!("listeners: {{mq: {{from: {{wmq: {{{}, queue: Q, map: m}}}}}}}}", manager.connection());
    site.configure("to: {file: {path: out}}", &listeners);
    let _node = site.start();
    println!(
        "| the listener, {round_trip:?} away | {:.0} |",
        rate(messages as usize, || manager.wait_until_read("Q"))
    );
}

pub fn run() {
    let (site, authority) = (Site::empty(), Authority::new());
    authority.install(&site);
    println!("\n| Transport, messages a second | 100 B | 10 KB | 4 MB |\n|---|---|---|---|");
    for (tls, word) in [(None, ""), (Some(&authority), ", TLS")] {
        row(&format!("`http`, one a request{word}"), &site, 10_000, || http(tls, "single"));
        row(&format!("`http`, lines{word}"), &site, 1_000_000, || http(tls, "lines"));
        row(&format!("`tcp`, with replies{word}"), &site, 10_000, || tcp(tls));
        row(&format!("`node`{word}"), &site, 1_000_000, || channel(tls, Duration::ZERO));
    }
    row("`node`, 50 ms away", &site, 500_000, || channel(None, Duration::from_millis(50)));
    let file = |settings| (format!("to: {{file: {{path: data/out/payload, {settings}}}}}"), ());
    row("`file`", &site, 1_000_000, || file(""));
    row("`file`, with a length prefix", &site, 1_000_000, || file("framing: {length_prefix: {}}"));
    row("`file`, one for each message", &site, 10_000, || file("file_per_message: true"));

    println!("\n| IBM MQ stand-in | Messages a second |\n|---|---|");
    ibm_mq("a put and a commit for each message", "", "batch: {max_messages: 1}", 200);
    ibm_mq("default batches", "", "", 20_000);
    ibm_mq("default batches, with a state queue", "state_queue: STATE", "", 20_000);
    ibm_mq_listener(Duration::from_millis(5), 2000);
    ibm_mq_listener(Duration::ZERO, 100_000);
}
