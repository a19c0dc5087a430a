//! Everything at once, under kills, a full disk, frozen destinations, clock steps and reloads.
//!
//! `SOAK_EVENTS`, `SOAK_KILLS` and `SOAK_SEED` set the size of a run. Each of those events becomes two messages, and each
//! kill comes with a round of smaller streams.

mod checker;
mod edges;
#[cfg(feature = "opcua")]
mod servers;

use std::io::BufReader;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Pid, Signal, kill_process};

use self::checker::Checker;
use self::edges::Edges;
use crate::support::*;

const PER_REQUEST: u64 = 500;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

/// Sends a request under one key until it is accepted. `refused` hears of each 503.
fn post_until_accepted(address: SocketAddr, path: &str, key: &str, body: &str, refused: impl Fn()) {
    let key = format!("Idempotency-Key: {key}\r\n");
    eventually("a request is accepted", || {
        let answer = TcpStream::connect(address)
            .and_then(|stream| Client(BufReader::new(stream)).post(path, &key, body));
        answer.is_ok_and(|answer| {
            assert!([202, 503].contains(&answer.status()), "{}", answer.text());
            if answer.status() == 503 {
                refused();
            }
            answer.status() == 202
        })
    });
}

/// The caller that sends the bulk of the events.
#[derive(Default)]
struct Caller {
    allowed: AtomicU64,
    accepted: AtomicU64,
    refusals: AtomicU64,
}

impl Caller {
    fn post_all(&self, address: SocketAddr, total: u64) {
        for first in (0..total).step_by(PER_REQUEST as usize) {
            spin_until("it may go on", || first < self.allowed.load(SeqCst));
            let body = events(first..first + PER_REQUEST);
            post_until_accepted(address, "/maps/all", &first.to_string(), &body, || {
                _ = self.refusals.fetch_add(1, SeqCst)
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
        "include: edges.yaml\ntransports: {{u: {{{to_checker}, {common}}}}}\nmaps: {{enveloped: {enveloped}}}\nrouters: {{all: {{maps: [m, enveloped]}}}}"
    );
    plant.configure(&format!("{}, {common}, mapping_log: {{size: 2MB}}", to_hub(addresses[1], "")), &more);
    plant.edit("127.0.0.1:0", &addresses[0].to_string());
}

#[test]
fn nothing_is_lost_or_reordered_and_nothing_is_accepted_twice() {
    soak(&[], |_| {});
}

/// Each of the further `sources` has a stream of its own for the map `edge`, and `feed` gives them all these numbers.
fn soak(sources: &[String], feed: impl Fn(Range<u64>)) {
    let (kills, mut rng) = (setting("SOAK_KILLS", 25), fastrand::Rng::with_seed(setting("SOAK_SEED", 1)));
    let step = (setting("SOAK_EVENTS", 300_000) / kills / 2).next_multiple_of(PER_REQUEST);
    let (total, addresses, caller) = (2 * step * kills, [free_address(), free_address()], Caller::default());
    let [near, far, at_edge] = [(); 3].map(|()| Checker::start());
    let (to_near, to_far) = (near.to(), far.to());
    let (mut plant, hub) = (Site::empty(), Site::hub(addresses[1], "", "Q: {remote: {transport: t}}"));
    hub.extend(&format!("transports: {{t: {{{to_far}, store_and_forward: {{max_storage: 8GB}}}}}}"));
    let faults = Faults::install(&mut plant);
    plant.stage_shipped();
    let edges = Edges::new(&plant, at_edge.address, sources);
    configure(&plant, addresses, &to_near, 5000);
    let (sites, mut nodes) = ([&plant, &hub], [Some(plant.start()), Some(hub.start())]);

    std::thread::scope(|scope| {
        scope.spawn(|| caller.post_all(addresses[0], total));
        for caller in 0..edges::CALLERS {
            let edges = &edges;
            scope.spawn(move || edges.call(addresses[0], caller, kills));
        }
        for _ in 0..kills {
            feed(edges.add_round());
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

    let at_edges = kills * edges.events_per_round;
    for (checker, total) in [(&near, total), (&far, total), (&at_edge, at_edges)] {
        checker.wait_for(total);
    }
    for (site, transport, total) in
        [(&plant, "t", total), (&plant, "u", total), (&hub, "t", total), (&plant, "v", at_edges)]
    {
        eventually("all is recorded", || site.status()["transports"][transport]["depth"] == 0);
        let ledger = site.status()["transports"][transport]["ledger"].take();
        assert_eq!([&ledger["accepted"], &ledger["delivered"]], [total, total], "{transport}");
    }
    let repeats = [near, far, at_edge].map(|checker| checker.seen.lock().unwrap().repeats);
    let refusals = caller.refusals.load(SeqCst);
    println!(
        "{} messages, {kills} kills, {refusals} refusals; the destinations saw {repeats:?} again",
        2 * total + at_edges
    );
}
