//! Messages that make the destination fail, and outages that look the same.

use super::*;

/// Each kind of unexplained failure, with and without batches.
fn cases() -> impl Iterator<Item = (Failure, Rules)> {
    unexplained()
        .into_iter()
        .flat_map(|failure| [(failure.clone(), Rules::default()), (failure, one_to_a_batch())])
}

#[test]
fn a_message_that_always_fails_holds_the_rest_for_two_minutes_and_is_then_moved_aside() {
    for (failure, rules) in cases() {
        for bad in [0, 1, 617, 998] {
            let mut world = World::new(rules.clone(), 1, 1000);
            world.run_for(2 * MINUTE - SECOND, failing(&failure, |seq| seq == bad));
            world.assert_all_delivered_in_order(bad);
            world.run_for(MINUTE, failing(&failure, |seq| seq == bad));
            assert_eq!(world.dead, [bad]);
            assert_eq!(world.delivered, Vec::from_iter((0..1000).filter(|seq| *seq != bad)));
            assert_eq!((world.engine.state(), world.engine.is_storing()), (State::Running, false));
        }
    }
}

#[test]
fn with_no_later_message_it_waits_for_one() {
    for (failure, rules) in cases() {
        let mut world = World::new(rules, 1, 1);
        world.run_for(600 * MINUTE, failing(&failure, |seq| seq == 0));
        assert_eq!((world.dead.len(), world.queue[&0], world.engine.is_failing()), (0, 0, true));
        world.add(1);
        world.run_for(5 * SECOND, failing(&failure, |seq| seq == 0));
        assert_eq!((&world.dead[..], &world.delivered[..]), (&[0][..], &[1][..]));
    }
}

#[test]
fn a_run_of_them_is_passed_and_the_good_ones_keep_their_order() {
    for (failure, rules) in cases() {
        let mut world = World::new(rules, 1, 100);
        world.run_for(120 * MINUTE, failing(&failure, |seq| (5..30).contains(&seq)));
        assert_eq!(world.dead, Vec::from_iter(5..30));
        assert_eq!(world.delivered, Vec::from_iter((0..5).chain(30..100)));
    }
}

#[test]
fn one_that_crashes_the_destination_is_moved_aside_too() {
    let mut world = World::new(one_to_a_batch(), 1, 10);
    let mut down_for = 0;
    world.run_for(60 * MINUTE, |call| match call.batch {
        [] if down_for > 0 => {
            down_for -= 1;
            fail(LinkDown)
        }
        [3] => {
            down_for = 3;
            fail(InDoubt)
        }
        _ => Ok(()),
    });
    assert_eq!((world.dead, world.delivered), (vec![3], vec![0, 1, 2, 4, 5, 6, 7, 8, 9]));
}

#[test]
fn one_beside_a_refused_message_holds_up_nothing() {
    for (failure, rules) in cases() {
        for (refused, fails) in [(0, 1), (1, 0)] {
            let mut world = World::new(rules.clone(), 1, 10);
            world.run_for(
                30 * MINUTE,
                answering(|batch| match batch {
                    _ if batch.contains(&fails) => Err(failure.clone()),
                    _ if batch.contains(&refused) => fail(Refused),
                    _ => Ok(()),
                }),
            );
            world.dead.sort_unstable();
            assert_eq!((world.dead, world.delivered), (vec![0, 1], Vec::from_iter(2..10)));
        }
    }
}

#[test]
fn an_outage_of_any_length_blames_no_message() {
    for (failure, rules) in cases() {
        for seconds in [1, 119, 120, 121, 241, 3600, 86_400] {
            let mut world = World::new(rules.clone(), 2, 50);
            world.run_for(seconds * SECOND, failing(&failure, |_| true));
            assert_eq!(world.queue.values().sum::<u32>(), 0);
            world.run_for(MINUTE, |_| Ok(()));
            world.assert_all_delivered_in_order(50);
        }
    }
}

#[test]
fn an_outage_that_ends_at_any_attempt_blames_no_message_and_lets_at_most_one_pass() {
    for (failure, rules) in cases() {
        for failures in 1..400 {
            let mut world = World::new(rules.clone(), 1, 30);
            let mut calls = 0;
            world.run_for(
                WEEK,
                answering(|_| {
                    calls += 1;
                    if calls <= failures { Err(failure.clone()) } else { Ok(()) }
                }),
            );
            assert_eq!((world.dead.len(), world.delivered.len()), (0, 30));
            assert!(world.delivered[1..].is_sorted());
        }
    }
}

#[test]
fn an_outage_that_lets_one_message_through_blames_none() {
    for (failure, rules) in cases() {
        let mut world = World::new(rules, 1, 30);
        world.run_for(600 * MINUTE, failing(&failure, |seq| seq != 1));
        assert_eq!((&world.delivered[..], world.dead.len()), (&[1][..], 0));
    }
}

#[test]
fn outages_of_mixed_kinds_blame_no_message() {
    let [server_error, reset, timeout] = unexplained();
    let kinds = [server_error, reset, timeout, Failure::new(NotNow, "503"), Failure::new(LinkDown, "down")];
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::new(one_to_a_batch(), 2, 0);
        for seq in 0..100 {
            world.add(seq);
            let length = rng.u32(1..600) * SECOND;
            let is_down = rng.u8(..5) > 0;
            world.run_for(length, |call| match call.batch {
                [] if is_down && rng.u8(..4) == 0 => fail(LinkDown),
                [_] if is_down => Err(kinds[rng.usize(..kinds.len())].clone()),
                _ => Ok(()),
            });
        }
        world.run_for(MINUTE, |_| Ok(()));
        assert_eq!((world.dead.len(), world.delivered.len()), (0, 100), "seed {seed}");
    }
}

#[test]
fn nothing_passes_under_hold_or_with_no_time_set_or_when_the_destination_is_only_busy() {
    let [server_error, ..] = unexplained();
    let never = crate::Backout { suspect_after: Period::default(), ..crate::Backout::default() };
    let cases = [
        (Rules { on_refused: OnRefused::Hold, ..one_to_a_batch() }, server_error.clone()),
        (Rules { backout: never, ..one_to_a_batch() }, server_error),
        (one_to_a_batch(), Failure::new(NotNow, "503")),
    ];
    for (rules, failure) in cases {
        let mut world = World::new(rules, 1, 10);
        world.run_for(600 * MINUTE, failing(&failure, |seq| seq == 3));
        world.assert_all_delivered_in_order(3);
    }
}
