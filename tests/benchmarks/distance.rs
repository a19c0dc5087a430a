//! One message to a request, to a server that takes 20 ms, behind a backlog of 10 million.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::load::usage;
use crate::support::{Message, Site, free_address, serve};

const BACKLOG: u64 = 10_000_000;
const ROUND_TRIP: Duration = Duration::from_millis(20);
const MEASURED: Duration = Duration::from_secs(10);

/// How many messages have arrived, and the last number of each key.
#[derive(Default)]
struct Arrivals {
    count: u64,
    last: HashMap<String, u64>,
}

fn row(name: &str, settings: &str, key_of: fn(u64) -> u64) {
    let (address, arrivals) = (free_address(), Arc::new(Mutex::new(Arrivals::default())));
    let (record, is_ordered) = (arrivals.clone(), settings != "concurrency: 64");
    serve(address, None, move |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            std::thread::sleep(ROUND_TRIP);
            let (number, key) = request.text().split_once(',').unwrap();
            let (number, mut arrivals) = (number.parse().unwrap(), record.lock().unwrap());
            assert!(arrivals.last.insert(key.into(), number) < Some(number) || !is_ordered);
            arrivals.count += 1;
            drop(arrivals);
            _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let site = Site::new(&format!(
        "to: {{http: {{url: 'http://{address}/'}}}}, initial_state: stopped, store_and_forward: {{max_storage: 8GB}}, {settings}"
    ));
    let node = site.start();
    for start in (0..BACKLOG).step_by(10_000) {
        let event = |n| format!("{{\"n\":{n},\"text\":\"SN-{}\"}}\n", key_of(n));
        assert_eq!(node.post("/maps/m", String::from_iter((start..start + 10_000).map(event))).status(), 202);
    }
    node.stop();
    site.ok("transport start t");
    let node = site.start();
    std::thread::sleep(MEASURED);
    let rate = arrivals.lock().unwrap().count as f64 / MEASURED.as_secs_f64();
    let (cpu, peak) = usage(node.child.id()).unwrap();
    println!("| {name} | {rate:.0} | {:.0} | {peak:.0} |", 100.0 * cpu / MEASURED.as_secs_f64());
}

pub fn run() {
    const LANES: &str = "concurrency: 64, order_by: text";
    println!("\n| To a server 20 ms away | Messages a second | % of a core | Peak MB |\n|---|---|---|---|");
    row("default settings", "", |n| n);
    row("`concurrency: 64`", "concurrency: 64", |n| n);
    row("with `order_by`, and a key for each message", LANES, |n| n);
    row("100 keys, at random", LANES, |n| fastrand::Rng::with_seed(n).u64(..100));
    row("runs of 1,000 messages with one key", LANES, |n| n / 1000);
    row("one key has the first 5 million", LANES, |n| n.saturating_sub(BACKLOG / 2));
}
