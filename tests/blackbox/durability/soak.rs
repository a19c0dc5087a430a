//! Everything at once, under kills, a full disk, frozen destinations, clock steps and reloads.
//!
//! `SOAK_EVENTS`, `SOAK_KILLS` and `SOAK_SEED` set the size of a run. Each event becomes two messages.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, RwLock};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const PER_REQUEST: u64 = 500;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

/// A destination that knows which numbers must come. Each may come again, but none before its turn.
#[derive(Default)]
struct Checker {
    next: AtomicU64,
    repeats: AtomicU64,
    has_gap: AtomicBool,
    /// Whoever holds this for writing has frozen it.
    thawed: RwLock<()>,
}

impl Checker {
    fn start() -> (Arc<Self>, String) {
        let (checker, address) = (Arc::new(Self::default()), free_address());
        let own = checker.clone();
        serve(address, None, move |mut stream| {
            while let Ok(request) = Message::read(&mut stream) {
                drop(own.thawed.read());
                // A plugin's envelope has the number within it.
                for line in request
                    .text()
                    .lines()
                    .map(|line| line.split_once("\"n\":").map_or(line, |(_, rest)| rest))
                {
                    let number: u64 = line.split(',').next().unwrap().parse().unwrap();
                    match own.next.compare_exchange(number, number + 1, SeqCst, SeqCst) {
                        Ok(_) => {}
                        Err(next) if number < next => _ = own.repeats.fetch_add(1, SeqCst),
                        Err(_) => own.has_gap.store(true, SeqCst),
                    }
                }
                _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
        });
        (checker, format!("to: {{http: {{url: 'http://{address}/', body: lines}}}}"))
    }
}

/// One caller, which sends each request until it is accepted, under the same key.
#[derive(Default)]
struct Caller {
    allowed: AtomicU64,
    accepted: AtomicU64,
    refusals: AtomicU64,
}

impl Caller {
    fn post_all(&self, address: SocketAddr, total: u64) {
        for first in (0..total).step_by(PER_REQUEST as usize) {
            let (key, body) = (format!("Idempotency-Key: {first}\r\n"), events(first..first + PER_REQUEST));
            spin_until("it may go on", || first < self.allowed.load(SeqCst));
            spin_until("a request is accepted", || {
                let answer = TcpStream::connect(address)
                    .and_then(|stream| Client(BufReader::new(stream)).post("/maps/all", &key, &body));
                answer.is_ok_and(|answer| {
                    assert!([202, 503].contains(&answer.status()), "{}", answer.text());
                    self.refusals.fetch_add(u64::from(answer.status() == 503), SeqCst);
                    answer.status() == 202
                })
            });
            self.accepted.store(first + PER_REQUEST, SeqCst);
        }
    }

    /// Lets it send so many more, and waits until it has sent most of them or is told to wait.
    fn advance(&self, events: u64) {
        let (start, refusals) = (self.allowed.fetch_add(events, SeqCst), self.refusals.load(SeqCst));
        spin_until("it has got on", || {
            self.accepted.load(SeqCst) >= start + events / 2 || self.refusals.load(SeqCst) > refusals
        });
    }
}

/// A plant sends each event to one checker through a plugin, and to the other over a channel and through a hub.
fn configure(plant: &Site, addresses: [SocketAddr; 2], to_checker: &str, batch: u32) {
    let common = format!(
        "batch: {{max_messages: {batch}}}, timeouts: {{execution: 1s}}, store_and_forward: {{max_storage: 8GB}}"
    );
    let enveloped = "{transport: u, inputs: {n: int64, text: string}, payload: {custom: {plugin: cloudevents.wasm, transform: envelope, config: {source: s, type: t}}}}";
    let more = format!(
        "transports: {{u: {{{to_checker}, {common}}}}}\nmaps: {{enveloped: {enveloped}}}\nrouters: {{all: {{maps: [m, enveloped]}}}}"
    );
    plant.configure(&format!("{}, {common}, mapping_log: {{size: 2MB}}", to_hub(addresses[1], "")), &more);
    plant.edit("127.0.0.1:0", &addresses[0].to_string());
}

#[test]
fn nothing_is_lost_or_reordered_and_nothing_is_accepted_twice() {
    let (kills, mut rng) = (setting("SOAK_KILLS", 25), fastrand::Rng::with_seed(setting("SOAK_SEED", 1)));
    let step = (setting("SOAK_EVENTS", 300_000) / kills / 2).next_multiple_of(PER_REQUEST);
    let (total, addresses, caller) = (2 * step * kills, [free_address(), free_address()], Caller::default());
    let [(near, to_near), (far, to_far)] = [(); 2].map(|()| Checker::start());
    let (mut plant, hub) = (Site::empty(), Site::hub(addresses[1], "", "Q: {remote: {transport: t}}"));
    hub.extend(&format!("transports: {{t: {{{to_far}, store_and_forward: {{max_storage: 8GB}}}}}}"));
    let faults = Faults::install(&mut plant);
    plant.stage_shipped();
    configure(&plant, addresses, &to_near, 5000);
    let (sites, mut nodes) = ([&plant, &hub], [Some(plant.start()), Some(hub.start())]);

    std::thread::scope(|scope| {
        scope.spawn(|| caller.post_all(addresses[0], total));
        for _ in 0..kills {
            let signal = |node: &Option<Node>, signal| {
                kill_process(Pid::from_child(&node.as_ref().unwrap().child), signal).unwrap()
            };
            let (fault, victim) = (rng.u8(..8), usize::from(rng.u8(..3) == 0));
            let frozen = (fault == 0).then(|| [&near, &far][rng.usize(..2)].thawed.write());
            let switch = ["disk-full", "fail-sync", "day-ahead", "day-behind"]
                .get(usize::from(fault).wrapping_sub(1))
                .inspect(|name| faults.on(name));
            match fault {
                5 => signal(&nodes[1], Signal::STOP),
                6 => {
                    configure(&plant, addresses, &to_near, rng.u32(100..5000));
                    signal(&nodes[0], Signal::HUP);
                }
                _ => {}
            }
            caller.advance(step);
            // A clock that is stepped while the node is down ages idempotency keys, so the step is undone first.
            switch.iter().filter(|name| name.starts_with("day")).for_each(|name| faults.off(name));
            caller.advance(step);
            signal(&nodes[1], Signal::CONT);
            nodes[victim] = None;
            switch.iter().filter(|name| !name.starts_with("day")).for_each(|name| faults.off(name));
            nodes[victim] = Some(sites[victim].start());
            drop(frozen);
        }
    });

    for checker in [&near, &far] {
        while checker.next.load(SeqCst) < total {
            let before = checker.next.load(SeqCst);
            eventually("more has arrived", || checker.next.load(SeqCst) > before || before == total);
        }
        assert!(!checker.has_gap.load(SeqCst));
    }
    for (site, transport) in [(&plant, "t"), (&plant, "u"), (&hub, "t")] {
        eventually("all is recorded", || site.status()["transports"][transport]["depth"] == 0);
        let ledger = site.status()["transports"][transport]["ledger"].take();
        assert_eq!([&ledger["accepted"], &ledger["delivered"]], [total, total]);
    }
    let [near, far] = [near, far].map(|checker| checker.repeats.load(SeqCst));
    println!(
        "{} messages, {kills} kills, {} refusals; HTTP saw {near} and {far} again",
        2 * total,
        caller.refusals.load(SeqCst)
    );
}
