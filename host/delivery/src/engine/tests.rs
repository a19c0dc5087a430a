//! The engine against a scripted destination, in simulated time.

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
        let sent = BatchSummary { count: batch.len(), first: Some((position(first), self.queue[&first])) };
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

#[test]
fn a_week_of_outage_is_short_retries_then_long_ones_and_loses_nothing() {
    let mut world = World::new(Rules::default(), 1, 20_000);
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
    let mut world = World::new(Rules { retry, ..Rules::default() }, 1, 3);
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
    let mut world = World::new(Rules::default(), 3, 1);
    world.run_for(SECOND / 2, |_| fail(LinkDown));
    world.run_for(SECOND, |call| if call.address == 1 { Ok(()) } else { fail(LinkDown) });
    assert_eq!(world.connects, [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]);
    world.assert_all_delivered_in_order(1);
}

#[test]
fn an_address_that_connects_but_never_answers_gives_way_to_the_next() {
    let mut world = World::new(Rules::default(), 2, 1);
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
    let mut world = World::new(Rules { retry, batch, ..Rules::default() }, 1, 30);
    let mut calls = 0;
    world.run_for(
        WEEK,
        answering(|_| {
            calls += 1;
            if calls % 6 == 0 { Ok(()) } else { fail(NotNow) }
        }),
    );
    world.assert_all_delivered_in_order(30);
    assert_eq!(world.connects.len(), 31);
}

#[test]
fn a_link_that_keeps_saying_not_now_is_made_anew_ever_less_often() {
    for shortfall in [None, Some(Shortfall::Now(0))] {
        let mut world = World::new(Rules::default(), 1, 1);
        world
            .run_for(200 * SECOND, answering(|_| Err(Failure { shortfall, ..Failure::new(NotNow, "busy") })));
        assert_eq!(
            Vec::from_iter(world.connects.iter().map(|(time, _)| *time)),
            [0, 3, 9, 21, 45, 93, 141, 189]
        );
        assert_eq!((world.engine.state(), world.engine.retries_left().0), (State::Paused, Some(60)));
    }
}

#[test]
fn a_link_that_refuses_everything_is_made_anew() {
    for on_refused in [OnRefused::DeadLetter, OnRefused::Hold] {
        let mut world = World::new(Rules { on_refused, ..Rules::default() }, 1, 20);
        let mut links = 0;
        world.run_for(30 * SECOND, |call| {
            links += usize::from(call.batch.is_empty());
            if links == 1 && !call.batch.is_empty() { fail(Refused) } else { Ok(()) }
        });
        world.assert_all_delivered_in_order(20);
    }
}

#[test]
fn retry_after_is_honoured_up_to_an_hour() {
    for (asked, waited) in [(120 * SECOND, 120 * SECOND), (WEEK, MAX_RETRY_AFTER), (Duration::ZERO, SECOND)] {
        let mut world = World::new(Rules::default(), 1, 1);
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
    let mut world = World::new(Rules { retry, ..Rules::default() }, 1, 5);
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
        let mut world = World::new(Rules::default(), 1, 1000);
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
    let mut world = World::new(Rules::default(), 1, 50);
    world.run_for(WEEK, refusing(|_| true));
    assert!(world.engine.suspects_settings() && world.engine.state() == State::Retrying);
    world.run_for(30 * SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(50);
}

#[test]
fn a_short_spell_of_refusals_costs_no_message_and_no_order() {
    for spell_ms in (0..4000).step_by(50) {
        let mut world = World::new(Rules::default(), 1, 50);
        world.run_for(Duration::from_millis(spell_ms), refusing(|_| true));
        world.run_for(WEEK, |_| Ok(()));
        world.assert_all_delivered_in_order(50);
    }
}

#[test]
fn messages_that_trickle_in_are_held_from_the_tenth_refusal_on() {
    let mut world = World::new(Rules::default(), 1, 0);
    for seq in 0..20 {
        world.queue.insert(seq, 0);
        world.run_for(60 * SECOND, refusing(|_| true));
    }
    assert_eq!((world.dead.len(), world.queue.len()), (9, 11));
}

#[test]
fn an_address_that_stays_busy_gives_way_to_the_next() {
    let mut world = World::new(Rules::default(), 2, 1);
    world.run_for(3 * SECOND, |call| {
        if call.address == 0 && !call.batch.is_empty() { fail(NotNow) } else { Ok(()) }
    });
    world.assert_all_delivered_in_order(1);
}

#[test]
fn a_long_run_of_bad_messages_is_found_out_by_probing() {
    let mut world = World::new(Rules::default(), 1, 60);
    world.run_for(WEEK, refusing(|seq| (5..45).contains(&seq)));
    assert_eq!(world.dead, (5..45).collect::<Vec<_>>());
    assert_eq!(world.delivered, (0..5).chain(45..60).collect::<Vec<_>>());
}

#[test]
fn good_messages_behind_a_burst_of_any_length_wait_two_seconds_and_one_attempt_for_each_bad_one() {
    for burst in [9, 10, 11, 300, 20_000] {
        for max_messages in [1, 5000] {
            let batch =
                BatchLimits { max_messages: max_messages.try_into().unwrap(), ..BatchLimits::default() };
            let mut world = World::new(Rules { batch, ..Rules::default() }, 1, burst + 100);
            world.run_for(2 * SECOND, refusing(|seq| seq < burst));
            assert_eq!(world.delivered, Vec::from_iter(burst..burst + 100));
            assert_eq!(world.dead, Vec::from_iter(0..burst));
            let last_good = world.batches.iter().rposition(|batch| batch[0] >= burst).unwrap();
            assert!(last_good < burst as usize + 230, "{last_good} attempts behind {burst}");
            assert_eq!(world.engine.state(), State::Running);
        }
    }
}

#[test]
fn a_good_message_that_comes_long_after_a_burst_goes_at_once() {
    let mut world = World::new(Rules::default(), 1, 300);
    world.run_for(3600 * SECOND, refusing(|seq| seq < 300));
    assert_eq!((world.dead.len(), world.engine.state()), (0, State::Retrying));
    world.add(300);
    world.run_for(SECOND, refusing(|seq| seq < 300));
    assert_eq!((&world.delivered[..], world.dead.len()), (&[300][..], 300));
}

#[test]
fn an_outage_of_refusals_dead_letters_none_of_a_growing_backlog_and_tries_each_message_seldom() {
    let mut world = World::new(Rules::default(), 1, 5000);
    for seq in 5000..5600 {
        world.add(seq);
        world.run_for(SECOND, refusing(|_| true));
    }
    assert!(world.batches.len() < 5600 + 700, "{} attempts", world.batches.len());
    world.run_for(30 * SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(5600);
}

#[test]
fn an_outage_that_ends_amid_the_probes_dead_letters_nothing_and_lets_one_message_pass() {
    for refusals in 30..230 {
        let mut world = World::new(Rules::default(), 1, 200);
        let mut calls = 0;
        world.run_for(
            3600 * SECOND,
            answering(|_| {
                calls += 1;
                if calls <= refusals { fail(Refused) } else { Ok(()) }
            }),
        );
        assert_eq!((world.dead.len(), world.delivered.len()), (0, 200));
        assert!(world.delivered[1..].is_sorted());
    }
}

#[test]
fn an_outage_that_lets_one_message_through_dead_letters_at_most_one() {
    let mut world = World::new(Rules::default(), 1, 1000);
    world.run_for(3600 * SECOND, refusing(|seq| seq != 500));
    assert_eq!((&world.delivered[..], &world.dead[..]), (&[500][..], &[0][..]));
}

#[test]
fn a_bad_message_does_not_hold_those_that_an_outage_refused_behind_it() {
    let mut world = World::new(Rules::default(), 1, 50);
    world.run_for(600 * SECOND, refusing(|_| true));
    world.run_for(120 * SECOND, refusing(|seq| seq == 0));
    assert_eq!((&world.dead[..], &world.delivered), (&[0][..], &Vec::from_iter(1..50)));
}

#[test]
fn under_random_faults_and_bursts_only_bad_messages_are_moved_and_good_ones_keep_their_order() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut is_bad = Vec::new();
        for run in 0..8 {
            is_bad.extend(vec![run % 2 == 0; rng.usize(1..40)]);
        }
        let numbers = |wanted: bool| {
            Vec::from_iter((0..is_bad.len() as u64).filter(|seq| is_bad[*seq as usize] == wanted))
        };
        let mut world = World::new(Rules::default(), 2, is_bad.len() as u64);
        world.run_for(WEEK, |call| match rng.usize(..60) {
            fault @ 0..4 => fail([LinkDown, NotNow, Misconfigured, InDoubt][fault]),
            _ if call.batch.iter().any(|seq| is_bad[*seq as usize]) => fail(Refused),
            _ => Ok(()),
        });
        assert_eq!((&world.delivered, &world.dead), (&numbers(false), &numbers(true)), "seed {seed}");
    }
}

#[test]
fn a_destination_that_hangs_up_after_each_refusal_blocks_nothing() {
    for (burst, kind) in [(1, LinkDown), (1, InDoubt), (30, LinkDown), (30, InDoubt)] {
        let mut world = World::new(Rules::default(), 1, burst + 5);
        let mut is_closed = false;
        world.run_for(5 * SECOND, |call| {
            let was_closed = std::mem::replace(&mut is_closed, call.batch.iter().any(|seq| *seq < burst));
            match (call.batch, was_closed, is_closed) {
                ([], ..) | (_, false, false) => Ok(()),
                (_, true, _) => fail(kind),
                (_, false, true) => fail(Refused),
            }
        });
        assert_eq!(
            (world.dead, world.delivered),
            (Vec::from_iter(0..burst), Vec::from_iter(burst..burst + 5))
        );
    }
}

#[test]
fn on_refused_hold_leaves_no_gap() {
    let mut world = World::new(Rules { on_refused: OnRefused::Hold, ..Rules::default() }, 1, 20);
    world.run_for(WEEK, refusing(|seq| seq == 7));
    world.assert_all_delivered_in_order(7);
    assert_eq!(world.engine.state(), State::Retrying);
    world.run_for(30 * SECOND, |_| Ok(()));
    world.assert_all_delivered_in_order(20);
}

/// Our own timeout, and a server's.
fn timeouts() -> [Failure; 2] {
    [Failure::execution_timeout(SECOND), Failure { timed_out: true, ..Failure::new(NotNow, "cancelled") }]
}

#[test]
fn a_timeout_halves_the_batch_until_it_fits() {
    let too_large = Failure { may_be_too_large: true, ..Failure::new(NotNow, "out of memory") };
    for failure in timeouts().into_iter().chain([too_large]) {
        let mut world = World::new(Rules::default(), 1, 400);
        world.run_for(WEEK, answering(|batch| if batch.len() > 60 { Err(failure.clone()) } else { Ok(()) }));
        assert_eq!(world.batches.iter().map(Vec::len).take(4).collect::<Vec<_>>(), [400, 200, 100, 50]);
        world.assert_all_delivered_in_order(400);
    }
}

#[test]
fn a_lone_message_that_times_out_gets_longer_and_some_of_that_stays_for_an_hour() {
    for timeout in timeouts() {
        let mut world = World::new(Rules::default(), 1, 1);
        world.run_for(SECOND / 2, answering(|_| Err(timeout.clone())));
        assert_eq!(world.engine.execution_timeout(), 20 * SECOND);
        world.run_for(3600 * SECOND, answering(|_| Err(timeout.clone())));
        assert_eq!(world.engine.execution_timeout(), 160 * SECOND);
        for (seq, limit) in [(1, 20), (2, 20), (3, 10)] {
            world.add(seq);
            world.run_for(2000 * SECOND, |_| Ok(()));
            assert_eq!(world.engine.execution_timeout(), limit * SECOND);
        }
    }
}

#[test]
fn slow_answers_among_quick_ones_time_out_only_at_first() {
    let mut timeout = AdaptiveTimeout::new(10 * SECOND);
    let mut timeouts = Vec::new();
    for minute in 0..1000 {
        let took = if minute % 20 == 0 { 35 * SECOND } else { Duration::ZERO };
        while took > timeout.limit() {
            timeout.timed_out(1);
            timeouts.push(minute);
        }
        timeout.confirmed(minute * 60 * SECOND, took);
    }
    assert_eq!(timeouts, [0, 0]);
}

#[test]
fn a_limit_on_batches_is_learnt_at_once_and_costs_no_wait() {
    let mut world = World::new(Rules::default(), 1, 1000);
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
    let mut world = World::new(Rules::default(), 1, 3);
    world.run_for(SECOND / 2, answering(|_| fail(InDoubt)));
    world.queue.insert(3, 0);
    world.run_for(SECOND, |_| Ok(()));
    assert_eq!(world.batches, [vec![0, 1, 2], vec![0, 1, 2], vec![3]]);
}

#[test]
fn it_connects_at_the_first_message_or_at_start_and_disconnects_when_inactive() {
    let timeouts = Timeouts { inactivity: Period::seconds(60), ..Timeouts::default() };
    for load_at_init in [false, true] {
        let mut world =
            World::new(Rules { load_at_init, timeouts: timeouts.clone(), ..Rules::default() }, 1, 0);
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
        Engine::new(Rules { concurrency: 3.try_into().unwrap(), ..Rules::default() }, 1, Control::Started, 0);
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
        engine.failed(now, BatchSummary { count: 1, first: None }, &Failure::new(InDoubt, "reset"));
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
        let mut world = World::new(Rules::default(), 2, 200);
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
    let mut engine = Engine::new(Rules::default(), 1, Control::Started, 0);
    engine.connected(Duration::ZERO);
    let mut send = |now, messages| {
        assert!(matches!(engine.next(now, true), Step::Send { .. }));
        engine.caught_up(messages);
        engine.dispatched();
        engine.confirmed(now, BatchSummary { count: messages, first: None });
        engine.next(now, true)
    };
    assert!(matches!(send(SECOND, 1), Step::Send { .. }));
    assert_eq!(send(SECOND, 2), Step::Wait(Some(SECOND + LINGER)));
    assert!(matches!(send(SECOND + LINGER, 1), Step::Send { .. }));
}
