//! The engine against a scripted destination, in simulated time.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use towline_settings::{Count, Period};

use super::*;
use crate::FailureKind::*;
use crate::{Backout, BatchLimits, Retry, Timeouts};

const SECOND: Duration = Duration::from_secs(1);
const WEEK: Duration = Duration::from_secs(7 * 86_400);

pub(super) fn rules() -> Rules {
    Rules {
        load_at_init: false,
        timeouts: Timeouts::default(),
        retry: Retry::default(),
        backout: Backout::default(),
        on_refused: OnRefused::DeadLetter,
        batch: BatchLimits::default(),
        concurrency: NonZeroU16::MIN,
        process_queue_first: true,
    }
}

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
            self.queue.keys().copied().filter(|seq| !after.has_passed(position(*seq))).take(limit).collect();
        let Some(&first) = batch.first() else { return self.engine.found_nothing(self.now) };
        self.engine.dispatched();
        let sent = Sent { count: batch.len(), first: Some((position(first), self.queue[&first])) };
        match destination(Call { address: self.engine.address(), batch: &batch }) {
            Ok(()) => {
                self.engine.confirmed(self.now);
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

    fn assert_all_delivered_in_order(&self, count: u64) {
        assert_eq!((&self.delivered, &self.dead), (&(0..count).collect(), &vec![]));
    }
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

#[test]
fn a_week_of_outage_is_short_retries_then_long_ones_and_loses_nothing() {
    let mut world = World::new(rules(), 1, 20_000);
    world.run_for(WEEK, |_| fail(LinkDown));
    let times: Vec<u64> = world.connects.iter().map(|(time, _)| *time).collect();
    assert_eq!(times, (0..=60).chain((90..=WEEK.as_secs()).step_by(30)).collect::<Vec<_>>());
    assert_eq!((world.engine.state(), world.engine.is_storing()), (State::Retrying, true));
    assert_eq!(world.engine.retries_left(), (Some(0), None));

    world.run_for(30 * SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(20_000);
    assert_eq!((world.engine.state(), world.engine.is_storing()), (State::Running, false));
    assert_eq!(world.engine.retries_left(), (Some(60), None));
}

#[test]
fn when_the_retries_run_out_it_stops_until_started() {
    let retry = Retry { short_count: Count(Some(2)), long_count: Count(Some(1)), ..Retry::default() };
    let mut world = World::new(Rules { retry, ..rules() }, 1, 3);
    world.run_for(WEEK, |_| fail(LinkDown));
    assert_eq!(
        (world.engine.state(), &world.connects[..]),
        (State::Stopped, &[(0, 0), (1, 0), (2, 0), (32, 0)][..])
    );
    world.engine.command(Control::Started);
    world.run_for(SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(3);
}

#[test]
fn each_retry_tries_the_addresses_in_order() {
    let mut world = World::new(rules(), 3, 1);
    world.run_for(SECOND / 2, |_| fail(LinkDown));
    world.run_for(SECOND, |call| if call.address == 1 { Ok(()) } else { fail(LinkDown) });
    assert_eq!(world.connects, [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]);
    world.assert_all_delivered_in_order(1);
}

#[test]
fn an_address_that_connects_but_never_answers_gives_way_to_the_next() {
    let mut world = World::new(rules(), 2, 1);
    let hung = |call: Call| call.address == 0 && !call.batch.is_empty();
    world.run_for(
        2 * SECOND,
        |call| if hung(call) { Err(Failure::execution_timeout(SECOND)) } else { Ok(()) },
    );
    world.assert_all_delivered_in_order(1);
}

#[test]
fn back_pressure_never_counts_toward_backout_or_retries() {
    let retry = Retry { short_count: Count(Some(1)), long_count: Count(Some(0)), ..Retry::default() };
    let batch = BatchLimits { max_messages: 1.try_into().unwrap(), ..BatchLimits::default() };
    let mut world = World::new(Rules { retry, batch, ..rules() }, 1, 30);
    let mut calls = 0;
    world.run_for(
        WEEK,
        answering(|_| {
            calls += 1;
            if calls % 6 == 0 { Ok(()) } else { fail(NotNow) }
        }),
    );
    world.assert_all_delivered_in_order(30);
    assert_eq!(world.connects.len(), 1);
}

#[test]
fn retry_after_is_honoured_up_to_an_hour() {
    for (asked, waited) in [(120 * SECOND, 120 * SECOND), (WEEK, MAX_RETRY_AFTER), (Duration::ZERO, SECOND)] {
        let mut world = World::new(rules(), 1, 1);
        let busy = Failure { retry_after: Some(asked), ..Failure::new(NotNow, "busy") };
        world.run_for(waited - SECOND / 2, answering(|_| Err(busy.clone())));
        assert_eq!((world.engine.state(), world.batches.len()), (State::Paused, 1));
        world.run_for(SECOND, |_| Ok(()));
        world.assert_all_delivered_in_order(1);
    }
}

#[test]
fn misconfiguration_holds_for_ever_and_blames_no_message() {
    let retry = Retry { short_count: Count(Some(1)), long_count: Count(Some(1)), ..Retry::default() };
    let mut world = World::new(Rules { retry, ..rules() }, 1, 5);
    world.run_for(WEEK, answering(|_| fail(Misconfigured)));
    assert_eq!(
        world.connects.iter().map(|(time, _)| *time).take(8).collect::<Vec<_>>(),
        [0, 1, 3, 7, 15, 31, 61, 91]
    );
    assert_eq!((world.engine.state(), world.queue.values().sum()), (State::Retrying, 0));
    world.run_for(30 * SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(5);
}

#[test]
fn a_refused_message_is_isolated_tried_to_the_threshold_and_moved_aside_alone() {
    for bad in [0, 1, 617, 999] {
        let mut world = World::new(rules(), 1, 1000);
        world.run_for(SECOND, refusing(|seq| seq == bad));
        assert_eq!(
            (&world.dead, &world.delivered),
            (&vec![bad], &(0..1000).filter(|seq| *seq != bad).collect())
        );
        assert_eq!(world.batches.iter().filter(|batch| **batch == [bad]).count(), 3);
        assert!(
            world.batches.len() < 100 && world.engine.state() == State::Running && !world.engine.is_storing()
        );
    }
}

#[test]
fn a_destination_that_refuses_everything_dead_letters_nothing() {
    let mut world = World::new(rules(), 1, 50);
    world.run_for(WEEK, refusing(|_| true));
    assert!(world.engine.suspects_settings() && world.engine.state() == State::Retrying);
    world.run_for(30 * SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(50);
}

#[test]
fn a_short_spell_of_refusals_costs_no_message_and_no_order() {
    for spell_ms in (0..4000).step_by(50) {
        let mut world = World::new(rules(), 1, 50);
        world.run_for(Duration::from_millis(spell_ms), refusing(|_| true));
        world.run_for(WEEK, |_| Ok(()));
        world.assert_all_delivered_in_order(50);
    }
}

#[test]
fn messages_that_trickle_in_are_held_from_the_tenth_refusal_on() {
    let mut world = World::new(rules(), 1, 0);
    for seq in 0..20 {
        world.queue.insert(seq, 0);
        world.run_for(60 * SECOND, refusing(|_| true));
    }
    assert_eq!((world.dead.len(), world.queue.len()), (9, 11));
}

#[test]
fn an_address_that_stays_busy_gives_way_to_the_next() {
    let mut world = World::new(rules(), 2, 1);
    world.run_for(3 * SECOND, |call| {
        if call.address == 0 && !call.batch.is_empty() { fail(NotNow) } else { Ok(()) }
    });
    world.assert_all_delivered_in_order(1);
}

#[test]
fn a_long_run_of_bad_messages_is_found_out_by_probing() {
    let mut world = World::new(rules(), 1, 60);
    world.run_for(WEEK, refusing(|seq| (5..45).contains(&seq)));
    assert_eq!(world.dead, (5..45).collect::<Vec<_>>());
    assert_eq!(world.delivered, (0..5).chain(45..60).collect::<Vec<_>>());
}

#[test]
fn on_refused_hold_leaves_no_gap() {
    let mut world = World::new(Rules { on_refused: OnRefused::Hold, ..rules() }, 1, 20);
    world.run_for(WEEK, refusing(|seq| seq == 7));
    world.assert_all_delivered_in_order(7);
    assert_eq!(world.engine.state(), State::Retrying);
    world.run_for(30 * SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(20);
}

#[test]
fn a_timeout_halves_the_batch_until_it_fits() {
    let mut world = World::new(rules(), 1, 400);
    world.run_for(
        WEEK,
        answering(|batch| if batch.len() > 60 { Err(Failure::execution_timeout(SECOND)) } else { Ok(()) }),
    );
    assert_eq!(world.batches.iter().map(Vec::len).take(4).collect::<Vec<_>>(), [400, 200, 100, 50]);
    world.assert_all_delivered_in_order(400);
}

#[test]
fn a_lone_message_that_times_out_gets_longer_until_the_destination_is_quick_again() {
    let mut world = World::new(rules(), 1, 1);
    world.run_for(SECOND / 2, answering(|_| Err(Failure::execution_timeout(SECOND))));
    assert_eq!(world.engine.execution_timeout(), 10 * SECOND);
    world.run_for(WEEK, answering(|_| Err(Failure::execution_timeout(SECOND))));
    assert_eq!(world.engine.execution_timeout(), 80 * SECOND);
    world.run_for(WEEK, |_| Ok(()));
    assert_eq!(world.engine.execution_timeout(), 5 * SECOND);
}

#[test]
fn a_limit_on_batches_is_learnt_at_once_and_costs_no_wait() {
    let mut world = World::new(rules(), 1, 1000);
    let too_many = Failure { shortfall: Some(Shortfall::Always(50)), ..Failure::new(NotNow, "limit") };
    world.run_for(
        Duration::ZERO,
        answering(|batch| if batch.len() > 50 { Err(too_many.clone()) } else { Ok(()) }),
    );
    world.assert_all_delivered_in_order(1000);
    assert_eq!(world.batches.len(), 21);
}

#[test]
fn a_batch_in_doubt_is_sent_again_as_it_was() {
    let mut world = World::new(rules(), 1, 3);
    world.run_for(SECOND / 2, answering(|_| fail(InDoubt)));
    world.queue.insert(3, 0);
    world.run_for(SECOND, |_| Ok(()));
    assert_eq!(world.batches, [vec![0, 1, 2], vec![0, 1, 2], vec![3]]);
}

#[test]
fn it_connects_at_the_first_message_or_at_start_and_disconnects_when_inactive() {
    let timeouts = Timeouts { inactivity: Period::seconds(60), ..Timeouts::default() };
    for load_at_init in [false, true] {
        let mut world = World::new(Rules { load_at_init, timeouts: timeouts.clone(), ..rules() }, 1, 0);
        world.run_for(59 * SECOND, |_| Ok(()));
        assert_eq!(world.engine.state(), if load_at_init { State::Running } else { State::Inactive });
        world.run_for(WEEK, |_| Ok(()));
        assert_eq!((world.engine.state(), world.connected), (State::Inactive, false));
        world.queue.insert(0, 0);
        world.run_for(SECOND, |_| Ok(()));
        world.assert_all_delivered_in_order(1);
    }
}

#[test]
fn concurrent_batches_that_fail_together_cost_one_retry_and_a_stop_waits_for_them() {
    let mut engine =
        Engine::new(Rules { concurrency: 3.try_into().unwrap(), ..rules() }, 1, Control::Started, 0);
    let now = Duration::ZERO;
    assert_eq!(engine.next(now, true), Step::Connect { address: 0 });
    engine.connected(now);
    for _ in 0..3 {
        assert!(matches!(engine.next(now, true), Step::Send { .. }));
        engine.dispatched();
    }
    assert_eq!(engine.next(now, true), Step::Wait(None));
    engine.command(Control::Suspended);
    for _ in 0..3 {
        assert_eq!((engine.next(now, true), engine.state()), (Step::Wait(None), State::Stopping));
        engine.failed(now, Sent { count: 1, first: None }, &Failure::new(InDoubt, "reset"));
    }
    assert_eq!((engine.next(now, true), engine.state()), (Step::Disconnect, State::Suspended));
    assert_eq!(engine.retries_left().0, Some(59));
}

#[test]
fn under_random_faults_good_messages_arrive_once_and_in_order_and_only_bad_ones_are_moved() {
    for seed in 0..300 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let bad: Vec<u64> = (0..200).filter(|_| rng.u8(..12) == 0).collect();
        let mut world = World::new(rules(), 2, 200);
        world.run_for(WEEK, |call| match rng.usize(..12) {
            0 => Err(Failure::execution_timeout(SECOND)),
            fault @ 1..5 => fail([LinkDown, NotNow, Misconfigured, InDoubt][fault - 1]),
            _ if call.batch.iter().any(|seq| bad.contains(seq)) => fail(Refused),
            _ => Ok(()),
        });
        assert_eq!(world.delivered, (0..200).filter(|seq| !bad.contains(seq)).collect::<Vec<_>>());
        assert_eq!(world.dead, bad);
    }
}

#[test]
fn a_steady_stream_gathers_briefly_and_a_lone_message_goes_at_once() {
    let mut engine = Engine::new(rules(), 1, Control::Started, 0);
    engine.connected(Duration::ZERO);
    let mut send = |now, messages| {
        assert!(matches!(engine.next(now, true), Step::Send { .. }));
        engine.caught_up(messages);
        engine.dispatched();
        engine.confirmed(now);
        engine.next(now, true)
    };
    assert!(matches!(send(SECOND, 1), Step::Send { .. }));
    assert_eq!(send(SECOND, 2), Step::Wait(Some(SECOND + GATHERING)));
    assert!(matches!(send(SECOND + GATHERING, 1), Step::Send { .. }));
}
