mod api;
mod browser;
mod console;
mod enterprise;
mod faults;
mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod mq;
mod plugins;
mod queues;
pub mod rabbit;
mod servers;
mod sink;
mod site;
mod tls;

use std::ops::Range;
use std::time::Duration;

use towline_conformance::holds_within;
pub use towline_conformance::{Direction, Relay, free_address};

pub use self::api::Api;
pub use self::browser::Browser;
pub use self::console::Console;
pub use self::enterprise::Enterprise;
pub use self::faults::Faults;
pub use self::http::{Client, Message};
pub use self::plugins::{Build, order, shipped_module};
pub use self::queues::{TOKEN, payloads, texts, to_hub};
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
fn polled(pause: Duration, holds: impl FnMut() -> bool) -> bool {
    holds_within(PATIENCE, pause, holds)
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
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
