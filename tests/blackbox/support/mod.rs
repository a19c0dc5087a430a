mod browser;
mod console;
mod faults;
mod http;
pub mod mq;
mod plugins;
mod queues;
mod relay;
mod servers;
mod sink;
mod site;
mod tls;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use self::browser::Browser;
pub use self::console::Console;
pub use self::faults::Faults;
pub use self::http::{Client, Message};
pub use self::plugins::{Build, order, shipped_module};
pub use self::queues::{TOKEN, payloads, texts, to_hub};
pub use self::relay::{Relay, Way};
pub use self::servers::{Server, output_of};
pub use self::sink::{Sink, Stream, serve};
pub use self::site::{Node, Site, repository};
pub use self::tls::Authority;

pub const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(polled(PAUSE, holds), "gave up waiting until {what}");
}

/// The same, for a condition that is cheap to check and must be caught at once.
#[track_caller]
pub fn spin_until(what: &str, holds: impl FnMut() -> bool) {
    assert!(polled(Duration::from_micros(100), holds), "gave up waiting until {what}");
}

/// Says whether it came to hold in time.
fn polled(pause: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(pause);
    }
    true
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// A loopback address that no other test has, so that it stays refused until something binds it. So are the next two ports.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(10_000);
    let [.., high, low] = std::process::id().to_be_bytes();
    ([127, high.max(1), low, 1], NEXT.fetch_add(3, Ordering::Relaxed)).into()
}

/// Events for the map `m` that every [`Site`] has.
pub fn events(numbers: Range<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n},\"text\":\"event\"}}\n")).collect()
}

/// The numbers in payloads made from such events, one payload on each line.
pub fn numbers(payloads: &str) -> Vec<u64> {
    payloads.lines().map(|line| line.split_once(',').unwrap().0.parse().unwrap()).collect()
}

pub fn all(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

/// One transport's payloads in a map's `.expected` file, one on each line.
pub fn payloads_for(transport: &str, expected: &str) -> String {
    let payloads = expected.lines().filter_map(|line| line.strip_prefix(transport)?.strip_prefix(": "));
    payloads.map(|payload| format!("{payload}\n")).collect()
}
