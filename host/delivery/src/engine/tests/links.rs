//! Connections, retries, timeouts and batch sizes.

use super::*;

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
fn an_address_that_stays_busy_gives_way_to_the_next() {
    let mut world = World::new(Rules::default(), 2, 1);
    world.run_for(3 * SECOND, |call| {
        if call.address == 0 && !call.batch.is_empty() { fail(NotNow) } else { Ok(()) }
    });
    world.assert_all_delivered_in_order(1);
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
        engine.failed(
            now,
            BatchSummary { count: 1, ..BatchSummary::default() },
            &Failure::new(InDoubt, "reset"),
        );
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
        engine.confirmed(now, BatchSummary { count: messages, ..BatchSummary::default() });
        engine.next(now, true)
    };
    assert!(matches!(send(SECOND, 1), Step::Send { .. }));
    assert_eq!(send(SECOND, 2), Step::Wait(Some(SECOND + LINGER)));
    assert!(matches!(send(SECOND + LINGER, 1), Step::Send { .. }));

    let mut waits = |start: Duration, gap: Duration| {
        (1..=LONE_RUN).filter(|index| matches!(send(start + gap * *index, 1), Step::Wait(_))).count()
    };
    assert_eq!(waits(2 * SECOND, LINGER), 0);
    assert_eq!(waits(3 * SECOND, LINGER / 4), 1);
}

#[test]
fn a_refused_login_is_tried_ever_more_seldom_and_at_once_when_started() {
    for fails_on_connecting in [false, true] {
        let mut world = World::new(Rules::default(), 1, 5);
        world.run_for(2000 * SECOND, |call| {
            if call.batch.is_empty() == fails_on_connecting { Err(Failure::bad_login("no")) } else { Ok(()) }
        });
        let times = Vec::from_iter(world.connects.iter().map(|(time, _)| *time));
        assert_eq!(times, [0, 30, 90, 210, 450, 930, 1410, 1890]);
        assert!(world.engine.spares_login(world.now));
        world.engine.command(Control::Started);
        world.run_for(SECOND, |_| Ok(()));
        world.assert_all_delivered_in_order(5);
    }
}
