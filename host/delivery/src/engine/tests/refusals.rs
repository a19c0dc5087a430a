//! Messages that the destination refuses.

use super::*;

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
