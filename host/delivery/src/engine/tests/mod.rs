//! The engine against a scripted destination, in simulated time.

mod keys;
mod links;
mod refusals;
mod suspects;

use std::collections::BTreeMap;

use towline_connector::FailureKind::*;
use towline_connector::{Failure, Shortfall};
use towline_settings::{Count, Period};
use towline_store::Position;

use super::outcomes::MAX_RETRY_AFTER;
use super::*;
use crate::{BatchLimits, OnRefused, Retry, Timeouts};

const SECOND: Duration = Duration::from_secs(1);
const WEEK: Duration = Duration::from_secs(7 * 86_400);

fn fail(kind: FailureKind) -> Result<(), Failure> {
    Err(Failure::new(kind, "scripted"))
}

/// What the destination is asked: to connect (no messages) or to take a batch.
struct Call<'a> {
    address: usize,
    batch: &'a [u64],
}

struct World {
    engine: Engine,
    now: Duration,
    /// Each queued message's backout count.
    queue: BTreeMap<u64, u32>,
    delivered: Vec<u64>,
    dead: Vec<u64>,
    connects: Vec<(u64, usize)>,
    batches: Vec<Vec<u64>>,
    connected: bool,
}

impl World {
    fn new(rules: Rules, addresses: usize, messages: u64) -> Self {
        let (engine, queue) =
            (Engine::new(rules, addresses, Control::Started, 0), (0..messages).map(|seq| (seq, 0)).collect());
        let (delivered, dead, connects, batches) = Default::default();
        Self { engine, now: Duration::ZERO, queue, delivered, dead, connects, batches, connected: false }
    }

    fn run_for(&mut self, time: Duration, mut destination: impl FnMut(Call) -> Result<(), Failure>) {
        let end = self.now + time;
        for _ in 0..1_000_000 {
            match self.engine.next(self.now, !self.queue.is_empty()) {
                Step::Wait(Some(until)) if until <= end => self.now = until,
                Step::Wait(_) => return self.now = end,
                Step::Disconnect => self.connected = false,
                Step::MoveAside(poison) => {
                    self.dead.extend(self.queue.remove_entry(&poison.position.seq).map(|(seq, _)| seq))
                }
                Step::Connect { address } => {
                    self.connects.push((self.now.as_secs(), address));
                    match destination(Call { address, batch: &[] }) {
                        Ok(()) => {
                            self.connected = true;
                            self.engine.connected(self.now);
                        }
                        Err(failure) => _ = self.engine.connect_failed(self.now, &failure),
                    }
                }
                Step::Send { limit, after } => self.send(limit, after, &mut destination),
            }
        }
        panic!("the engine never waits");
    }

    fn send(
        &mut self,
        limit: usize,
        after: Bookmark,
        destination: &mut impl FnMut(Call) -> Result<(), Failure>,
    ) {
        assert!(self.connected);
        let position = |seq| Position { priority: 0, seq };
        let batch: Vec<u64> =
            self.queue.range(first_past(after)..).map(|(seq, _)| *seq).take(limit).collect();
        let Some(&first) = batch.first() else { return self.engine.found_nothing(self.now) };
        self.engine.dispatched();
        let sent = BatchSummary {
            count: batch.len(),
            first: Some((position(first), self.queue[&first])),
            key: None,
        };
        match destination(Call { address: self.engine.address(), batch: &batch }) {
            Ok(()) => {
                self.engine.confirmed(self.now, sent);
                self.delivered.extend(batch.iter().inspect(|seq| _ = self.queue.remove(seq)));
            }
            Err(failure) => {
                if let Verdict::BackOut { .. } = self.engine.failed(self.now, sent, &failure) {
                    *self.queue.get_mut(&first).unwrap() += 1;
                }
            }
        }
        self.batches.push(batch);
    }

    fn add(&mut self, seq: u64) {
        self.queue.insert(seq, 0);
        self.engine.message_arrived();
    }

    fn assert_all_delivered_in_order(&self, count: u64) {
        assert_eq!((&self.delivered, &self.dead), (&(0..count).collect(), &vec![]));
    }
}

/// The first number that lies past a line.
fn first_past(line: Bookmark) -> u64 {
    let mut seq = 0;
    for bit in (0..32).rev() {
        if line.has_passed(Position { priority: 0, seq: seq + (1 << bit) - 1 }) {
            seq += 1 << bit;
        }
    }
    seq
}

/// A destination that connects, and answers batches as `answer` says.
fn answering(
    mut answer: impl FnMut(&[u64]) -> Result<(), Failure>,
) -> impl FnMut(Call) -> Result<(), Failure> {
    move |call| if call.batch.is_empty() { Ok(()) } else { answer(call.batch) }
}

fn refusing(bad: impl Fn(u64) -> bool) -> impl FnMut(Call) -> Result<(), Failure> {
    answering(move |batch| if batch.iter().any(|seq| bad(*seq)) { fail(Refused) } else { Ok(()) })
}

const MINUTE: Duration = Duration::from_secs(60);

/// A 500, a reset and a timeout.
fn unexplained() -> [Failure; 3] {
    let server_error = Failure { is_unexplained: true, ..Failure::new(NotNow, "500") };
    [server_error, Failure::new(InDoubt, "reset"), Failure::execution_timeout(SECOND)]
}

fn failing(failure: &Failure, bad: impl Fn(u64) -> bool) -> impl FnMut(Call) -> Result<(), Failure> {
    answering(move |batch| if batch.iter().any(|seq| bad(*seq)) { Err(failure.clone()) } else { Ok(()) })
}

fn one_to_a_batch() -> Rules {
    let batch = BatchLimits { max_messages: 1.try_into().unwrap(), ..BatchLimits::default() };
    Rules { batch, ..Rules::default() }
}
