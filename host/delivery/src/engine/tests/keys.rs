//! Failures with `order_by`. Each message's key is its number modulo the number of keys.

use std::collections::BTreeSet;

use super::*;

struct Keyed {
    world: World,
    keys: u64,
    waiting: BTreeSet<Key>,
}

impl Keyed {
    fn new(rules: Rules, keys: u64, messages: u64) -> Self {
        Self { world: World::new(rules, 1, messages), keys, waiting: BTreeSet::new() }
    }

    fn first_free(&self) -> Option<u64> {
        self.world.queue.keys().copied().find(|seq| !self.waiting.contains(&Key(seq % self.keys)))
    }

    /// Picks as the driver does.
    fn next_message(&mut self) -> Option<u64> {
        if !self.world.engine.are_all_keys_failing() || self.first_free().is_none() {
            self.waiting.remove(&self.world.engine.take_due_key(self.world.now).unwrap_or(Key(u64::MAX)));
        }
        self.first_free()
    }

    fn run_for(&mut self, time: Duration, mut answer: impl FnMut(u64) -> Result<(), Failure>) {
        let end = self.world.now + time;
        for _ in 0..1_000_000 {
            let has_work = self.first_free().is_some();
            let World { engine, now, queue, dead, .. } = &mut self.world;
            match engine.next(*now, has_work) {
                Step::Wait(Some(until)) if until <= end => *now = until,
                Step::Wait(_) => return *now = end,
                Step::Disconnect => {}
                Step::Connect { .. } => engine.connected(*now),
                Step::MoveAside(poison) => {
                    dead.extend(queue.remove_entry(&poison.position.seq).map(|(seq, _)| seq))
                }
                Step::Send { .. } => {
                    let seq = self.next_message().unwrap();
                    self.send(seq, answer(seq));
                }
            }
        }
        panic!("the engine never waits");
    }

    fn send(&mut self, seq: u64, result: Result<(), Failure>) {
        let World { engine, now, queue, delivered, batches, .. } = &mut self.world;
        let key = Key(seq % self.keys);
        let first = Some((Position { priority: 0, seq }, queue[&seq]));
        let sent = BatchSummary { count: 1, first, key: Some(key) };
        engine.dispatched();
        batches.push(vec![seq]);
        let Err(failure) = result else {
            engine.confirmed(*now, sent);
            queue.remove(&seq);
            return delivered.push(seq);
        };
        let verdict = engine.failed(*now, sent, &failure);
        if let Verdict::KeyWaits { .. } = verdict {
            self.waiting.insert(key);
        }
        if let Verdict::BackOut { .. } | Verdict::KeyWaits { backs_out: true } = verdict {
            *queue.get_mut(&seq).unwrap() += 1;
        }
    }
}

fn failing_on(failure: &Failure, bad: impl Fn(u64) -> bool) -> impl FnMut(u64) -> Result<(), Failure> {
    move |seq| if bad(seq) { Err(failure.clone()) } else { Ok(()) }
}

#[test]
fn a_refused_message_costs_the_other_keys_no_wait() {
    let refusal = Failure::new(Refused, "no");
    let mut keyed = Keyed::new(one_to_a_batch(), 4, 40);
    keyed.run_for(Duration::ZERO, failing_on(&refusal, |seq| seq == 0));
    assert_eq!(keyed.world.delivered, Vec::from_iter((0..40).filter(|seq| seq % 4 != 0)));
    keyed.run_for(SECOND, failing_on(&refusal, |seq| seq == 0));
    assert_eq!(
        (&keyed.world.dead[..], keyed.world.delivered.len(), keyed.world.engine.held_keys()),
        (&[0][..], 39, 0)
    );
}

#[test]
fn under_hold_a_refused_message_holds_only_its_own_key() {
    let mut keyed = Keyed::new(Rules { on_refused: OnRefused::Hold, ..one_to_a_batch() }, 4, 40);
    keyed.run_for(60 * MINUTE, failing_on(&Failure::new(Refused, "no"), |seq| seq == 0));
    assert_eq!(
        (keyed.world.dead.len(), keyed.world.delivered.len(), keyed.world.engine.held_keys()),
        (0, 30, 1)
    );
    assert!(keyed.world.batches.len() < 30 + 130);
}

#[test]
fn a_suspect_is_moved_aside_once_another_key_is_confirmed() {
    for failure in unexplained() {
        let mut keyed = Keyed::new(one_to_a_batch(), 4, 40);
        keyed.run_for(Duration::ZERO, failing_on(&failure, |seq| seq == 0));
        assert_eq!(keyed.world.delivered.len(), 30);
        keyed.run_for(60 * MINUTE, failing_on(&failure, |seq| seq == 0));
        assert_eq!((keyed.world.dead.len(), keyed.world.queue[&0]), (0, 0));
        keyed.world.add(41);
        keyed.run_for(5 * SECOND, failing_on(&failure, |seq| seq == 0));
        assert_eq!((&keyed.world.dead[..], keyed.world.queue.len()), (&[0][..], 0));
    }
}

#[test]
fn an_outage_blames_no_message_and_is_tried_gently() {
    for failure in unexplained().into_iter().chain([Failure::new(Refused, "no")]) {
        for keys in [1, 3, 10, 200] {
            if keys < 10 && failure.kind == Refused {
                continue;
            }
            let mut keyed = Keyed::new(one_to_a_batch(), keys, 400);
            keyed.run_for(60 * MINUTE, failing_on(&failure, |_| true));
            assert!(keyed.world.engine.is_failing() && keyed.world.batches.len() <= 3 * 3601);
            keyed.run_for(MINUTE, |_| Ok(()));
            assert_eq!((keyed.world.dead.len(), keyed.world.delivered.len()), (0, 400));
        }
    }
}

#[test]
fn a_destination_that_comes_back_by_fits_and_starts_blames_no_message() {
    let [server_error, ..] = unexplained();
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut keyed = Keyed::new(one_to_a_batch(), 50, 500);
        keyed.run_for(10 * MINUTE, failing_on(&server_error, |_| true));
        keyed.run_for(10 * MINUTE, |_| if rng.bool() { Err(server_error.clone()) } else { Ok(()) });
        assert_eq!((keyed.world.dead.len(), keyed.world.delivered.len()), (0, 500), "seed {seed}");
    }
}

#[test]
fn a_burst_of_refused_messages_is_moved_aside_once_one_is_confirmed() {
    let mut keyed = Keyed::new(one_to_a_batch(), 1000, 310);
    keyed.run_for(5 * SECOND, failing_on(&Failure::new(Refused, "no"), |seq| seq < 300));
    assert_eq!((keyed.world.dead.len(), &keyed.world.delivered), (300, &Vec::from_iter(300..310)));
}
