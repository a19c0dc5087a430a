//! Random work on the real store beside a plain model, with a fault at every I/O step in turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::rig::{Rig, queue, transaction};
use super::simulated::{SimulatedClock, SimulatedDisk};
use crate::*;

const LAYOUT: Layout = Layout { segment_size: 2048, max_garbage: 3000 };
const ROUNDS: usize = 40;
const ROUNDS_AFTER_FAULT: usize = 3;
const ROUND_MS: u64 = 250;

fn policies() -> Vec<(QueueId, Policy)> {
    let unlimited = Policy::default();
    vec![
        (queue("plain"), unlimited),
        (queue("expiring"), Policy { ttl: Some(Duration::from_secs(3)), ..unlimited }),
        (queue("refusing"), Policy { max_bytes: 1500, ..unlimited }),
        (
            queue("evicting"),
            Policy { max_bytes: 1500, max_depth: 8, on_overflow: Overflow::DeleteOldest, ..unlimited },
        ),
    ]
}

#[derive(Debug, Clone, PartialEq)]
struct Item {
    id: MessageId,
    priority: u8,
    payload: Vec<u8>,
    attributes: Option<Attributes>,
    expiry: Option<Duration>,
    accepted_ms: u64,
    backouts: u32,
    pinned: bool,
}

fn encode(items: &[Item]) -> Arc<Messages> {
    let mut messages = Messages::default();
    for Item { id, priority, payload, attributes, expiry, .. } in items {
        let draft = Draft::new(*id, -7, Content::Bytes);
        messages.push(
            &Draft { priority: *priority, expiry: *expiry, attributes: attributes.as_ref(), ..draft },
            payload,
        );
    }
    Arc::new(messages)
}

#[derive(Debug, Clone)]
enum Change {
    Append(QueueId, Vec<Item>),
    Remove(QueueId, Vec<MessageId>, Reason),
    BackOut(QueueId, Vec<MessageId>),
    Pin(QueueId, Vec<MessageId>, bool),
    Set(String, Option<Vec<u8>>),
}

/// Each queue's messages are in order of priority, highest first, and then of arrival.
#[derive(Debug, Clone, Default, PartialEq)]
struct Model {
    queues: BTreeMap<QueueId, (Vec<Item>, Ledger)>,
    values: BTreeMap<String, Vec<u8>>,
}

impl Model {
    /// The model after a transaction, or nothing if the store must refuse it.
    fn after(&self, changes: &[Change]) -> Option<Self> {
        let mut next = self.clone();
        for change in changes {
            match change {
                Change::Append(queue, items) => next.append(*queue, items)?,
                Change::Remove(queue, ids, reason) => {
                    next.remove(*queue, *reason, |item| ids.contains(&item.id))
                }
                Change::BackOut(queue, ids) => next.edit(*queue, ids, |item| item.backouts += 1),
                Change::Pin(queue, ids, pinned) => next.edit(*queue, ids, |item| item.pinned = *pinned),
                Change::Set(key, Some(value)) => _ = next.values.insert(key.clone(), value.clone()),
                Change::Set(key, None) => _ = next.values.remove(key),
            }
        }
        Some(next)
    }

    fn append(&mut self, queue: QueueId, new: &[Item]) -> Option<()> {
        let policy = policies().into_iter().find(|(id, _)| *id == queue)?.1;
        let fits = |old: &[Item]| {
            let all = encode(&[old, new].concat());
            all.stored_size() <= policy.max_bytes && all.len() as u64 <= policy.max_depth
        };
        while !fits(&self.queues[&queue].0) {
            if policy.on_overflow == Overflow::Refuse || !fits(&[]) {
                return None;
            }
            let unpinned = self.queues[&queue].0.iter().filter(|item| !item.pinned);
            let Some(oldest) = unpinned.min_by_key(|item| item.priority).map(|item| item.id) else { break };
            self.remove(queue, Reason::Evicted, |item| item.id == oldest);
        }
        let (items, ledger) = self.queues.get_mut(&queue)?;
        items.extend_from_slice(new);
        items.sort_by_key(|item| MAX_PRIORITY - item.priority);
        ledger.enter(new.len() as u64);
        Some(())
    }

    fn remove(&mut self, queue: QueueId, reason: Reason, which: impl Fn(&Item) -> bool) {
        let (items, ledger) = self.queues.get_mut(&queue).unwrap();
        ledger.leave(items.extract_if(.., |item| which(item)).count() as u64, reason);
    }

    fn edit(&mut self, queue: QueueId, ids: &[MessageId], edit: impl Fn(&mut Item)) {
        let (items, _) = self.queues.get_mut(&queue).unwrap();
        for item in items.iter_mut().filter(|item| ids.contains(&item.id)) {
            edit(item);
        }
    }

    fn expire(&mut self, now_ms: u64) {
        for (queue, policy) in policies() {
            self.remove(queue, Reason::Expired, |item| {
                let age = Duration::from_millis(now_ms - item.accepted_ms);
                !item.pinned && [policy.ttl, item.expiry].into_iter().flatten().any(|limit| age >= limit)
            });
        }
    }

    fn outline(&self) -> String {
        let queues = self.queues.values().map(|(items, ledger)| {
            format!("{:?} {ledger:?}\n", items.iter().map(|item| item.id.0).collect::<Vec<_>>())
        });
        format!("{}{:?}", queues.collect::<String>(), self.values)
    }

    /// The same facts, as the real store tells them.
    fn read(rig: &mut Rig, now_ms: u64) -> Self {
        let mut model = Self { values: rig.writer.shared.catalog.lock().values.clone(), ..Self::default() };
        for (queue, _) in policies() {
            let mut found = Vec::new();
            for pinned in [false, true] {
                let look = |position: Position, message: &Message| {
                    assert_eq!((message.event_time_us(), message.content()), (-7, Content::Bytes));
                    let item = Item {
                        id: message.id(),
                        priority: position.priority,
                        payload: message.payload().to_vec(),
                        attributes: Some(message.attributes())
                            .filter(|attributes| *attributes != Attributes::default()),
                        expiry: message.expiry(),
                        accepted_ms: now_ms - message.age().as_millis() as u64,
                        backouts: message.backouts(),
                        pinned,
                    };
                    found.push(((MAX_PRIORITY - position.priority, position.seq), item));
                    Pick::Skip
                };
                rig.reader.scan(queue, selection(pinned), look).unwrap();
            }
            found.sort_by_key(|(order, _)| *order);
            let items: Vec<Item> = found.into_iter().map(|(_, item)| item).collect();
            assert_eq!(rig.writer.shared.catalog.lock().queue(queue).bytes, encode(&items).stored_size());
            model.queues.insert(queue, (items, rig.ledger(queue)));
        }
        model
    }
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// The machine stops at this step, and keeps unsynced changes with this chance.
    PowerCut(u64, f64),
    /// The process dies at this step. The power fails later, once the next run has come to rely on the cache.
    Kill(u64),
    /// This one step fails, and the store must carry on.
    Error(u64),
}

struct Run {
    rig: Rig,
    model: Model,
    rng: Rng,
    now_ms: u64,
    next_id: u128,
}

impl Run {
    fn random_items(&mut self) -> Vec<Item> {
        let count = self.rng.usize(1..6);
        let item = |_| {
            self.next_id += 1;
            let rng = &mut self.rng;
            let size = if rng.u8(..20) == 0 { rng.usize(..2500) } else { rng.usize(..60) };
            Item {
                id: MessageId(self.next_id),
                priority: [0, 0, 0, 0, 4, 9][rng.usize(..6)],
                payload: std::iter::repeat_with(|| rng.u8(..)).take(size).collect(),
                attributes: (rng.u8(..8) == 0).then(|| Attributes {
                    correlation_id: Some(vec![rng.u8(..); 24]),
                    target: Some("line/7".into()),
                    headers: vec![("shift".into(), "night".into())],
                }),
                expiry: (rng.u8(..8) == 0).then(|| Duration::from_millis(rng.u64(1..3000))),
                accepted_ms: self.now_ms,
                backouts: 0,
                pinned: false,
            }
        };
        (0..count).map(item).collect()
    }

    /// A few transactions to commit together, each with its meaning for the model.
    fn random_work(&mut self) -> (Vec<(Transaction, Vec<Change>)>, Option<Batch>) {
        let mut queues: Vec<QueueId> = policies().into_iter().map(|(queue, _)| queue).collect();
        if self.rng.bool() {
            let intake = |_| {
                self.rng.shuffle(&mut queues);
                let key = format!("key {}", self.rng.u8(..3));
                let value = self.rng.bool().then(|| vec![self.rng.u8(..)]);
                let mut work =
                    (transaction(|change| change.set(&key, value.clone())), vec![Change::Set(key, value)]);
                for &queue in &queues[..self.rng.usize(1..3)] {
                    let items = self.random_items();
                    work.0.append(queue, encode(&items));
                    work.1.push(Change::Append(queue, items));
                }
                work
            };
            return ((0..3).map(intake).collect(), None);
        }

        self.rng.shuffle(&mut queues);
        let queue = queues[0];
        let pinned = self.rng.u8(..4) == 0;
        let share = self.rng.f64() * 1.5;
        let pick = |_, _: &Message| if self.rng.f64() < share { Pick::Take } else { Pick::Skip };
        let batch = self.rig.reader.scan(queue, selection(pinned), pick).unwrap();
        let ids: Vec<MessageId> = batch.messages().iter().map(Message::id).collect();
        let mut change = Transaction::default();
        let mut meaning = Vec::new();
        match self.rng.u8(..6) {
            0 => {
                change.pin(&batch, !pinned);
                return (vec![(change, vec![Change::Pin(queue, ids, !pinned)])], Some(batch));
            }
            1 => {
                change.back_out(batch);
                meaning.push(Change::BackOut(queue, ids));
            }
            2 => {
                let items = self.random_items();
                change.remove(batch, Reason::DeadLettered).append(queues[1], encode(&items));
                meaning.extend([
                    Change::Remove(queue, ids, Reason::DeadLettered),
                    Change::Append(queues[1], items),
                ]);
            }
            _ => {
                change.remove(batch, Reason::Delivered);
                meaning.push(Change::Remove(queue, ids, Reason::Delivered));
            }
        }
        (vec![(change, meaning)], None)
    }

    /// Does one round of work. Gives the states that a crash now could leave: what was acknowledged,
    /// or that and more of what was not.
    fn round(&mut self) -> Vec<Model> {
        let (work, kept) = self.random_work();
        let (transactions, meanings): (Vec<_>, Vec<_>) = work.into_iter().unzip();
        let results = self.rig.commit_all(transactions);
        drop(kept);
        let mut doubtful: Vec<Model> = Vec::new();
        for (result, meaning) in results.into_iter().zip(meanings) {
            let latest = doubtful.last().unwrap_or(&self.model);
            match result {
                Ok(()) => self.model = self.model.after(&meaning).expect("this should have been refused"),
                Err(CommitError::QueueFull { .. } | CommitError::TooLarge { .. }) => {
                    assert!(latest.after(&meaning).is_none() || self.model.after(&meaning).is_none());
                }
                Err(_) => doubtful.extend(latest.after(&meaning)),
            }
        }
        self.rig.writer.log.seal();
        self.now_ms += ROUND_MS;
        self.rig.clock.advance(Duration::from_millis(ROUND_MS));
        _ = self.rig.settle();
        doubtful.push(self.model.clone());
        doubtful
    }

    fn expect_one_of(&mut self, mut allowed: Vec<Model>) {
        self.rig.settle().unwrap();
        for model in allowed.iter_mut() {
            model.expire(self.now_ms);
        }
        self.model = Model::read(&mut self.rig, self.now_ms);
        let outlines: Vec<String> = allowed.iter().map(Model::outline).collect();
        assert!(
            allowed.contains(&self.model),
            "found\n{}\nbut expected\n{}",
            self.model.outline(),
            outlines.join("\nor\n")
        );
    }

    /// Opens the store after a crash. Recovery itself is cut short first, at each of its steps.
    fn recover(&mut self) {
        let disk = self.rig.disk.clone();
        let clock = self.rig.clock.clone();
        for steps in 0..self.rng.u64(..8) {
            let from = disk.state().steps + steps;
            disk.state().failing = from..u64::MAX;
            drop(Rig::open(disk.clone(), clock.clone(), LAYOUT, &policies()));
            disk.cut_power(&mut self.rng, 0.5);
        }
        disk.state().failing = 0..0;
        self.rig = Rig::open(disk, clock, LAYOUT, &policies()).unwrap();
        let damage = self.rig.writer.shared.catalog.lock().file_damage.clone();
        assert_eq!(damage.times, 0, "a crash alone passes for damage: {}", damage.latest);
    }
}

/// Runs the work of one seed with one fault, and says how many I/O steps it took.
fn run(seed: u64, fault: Option<Fault>) -> u64 {
    let disk = SimulatedDisk::default();
    let clock = Arc::new(SimulatedClock::default());
    let rig = Rig::open(disk.clone(), clock, LAYOUT, &policies()).unwrap();
    let model = Model {
        queues: policies().iter().map(|(id, _)| (*id, <_>::default())).collect(),
        ..Model::default()
    };
    let mut run = Run { rig, model, rng: Rng::with_seed(seed), now_ms: 0, next_id: 0 };
    disk.state().failing = match fault {
        Some(Fault::PowerCut(step, _) | Fault::Kill(step)) => step..u64::MAX,
        Some(Fault::Error(step)) => step..step + 1,
        None => 0..0,
    };

    let mut rounds_left = ROUNDS;
    while rounds_left > 0 {
        rounds_left -= 1;
        let allowed = run.round();
        let (steps, failing) = {
            let state = disk.state();
            (state.steps, state.failing.clone())
        };
        if failing.is_empty() {
            run.expect_one_of(vec![run.model.clone()]);
            continue;
        } else if steps <= failing.start {
            // The run without a fault has checked this far.
            run.model.expire(run.now_ms);
            continue;
        }
        rounds_left = ROUNDS_AFTER_FAULT;
        match fault {
            Some(Fault::PowerCut(_, chance)) => disk.cut_power(&mut run.rng, chance),
            Some(Fault::Kill(_)) => {
                disk.state().failing = 0..0;
                run.rig = Rig::open(disk.clone(), run.rig.clock.clone(), LAYOUT, &policies()).unwrap();
            }
            _ => {
                // What failed was not acknowledged, so once the disk works again it must be gone for good.
                disk.state().failing = 0..0;
                run.rig.commit(|change| change.add("recoveries", 1)).unwrap();
                run.expect_one_of(vec![run.model.clone()]);
                continue;
            }
        }
        if !matches!(fault, Some(Fault::Kill(_))) {
            run.recover();
        }
        run.expect_one_of(allowed);
        // Whatever a recovered store has shown must survive the next power cut.
        disk.cut_power(&mut run.rng, 0.0);
        run.recover();
        run.expect_one_of(vec![run.model.clone()]);
    }

    let steps = disk.state().steps;
    disk.cut_power(&mut run.rng, 0.3);
    run.recover();
    run.expect_one_of(vec![run.model.clone()]);
    assert_eq!(disk.names("damaged"), [""; 0], "a torn write was taken for damage");
    steps
}

fn at_every_step(seeds: std::ops::Range<u64>, fault: impl Fn(u64) -> Fault) {
    for seed in seeds {
        println!("seed {seed}");
        for step in 0..run(seed, None) {
            println!("seed {seed}, {:?}", fault(step));
            run(seed, Some(fault(step)));
        }
    }
}

#[test]
fn a_power_cut_that_drops_everything_unsynced_loses_nothing_acknowledged() {
    at_every_step(0..1, |step| Fault::PowerCut(step, 0.0));
}

#[test]
fn a_power_cut_that_tears_and_reorders_loses_nothing_acknowledged() {
    at_every_step(1..2, |step| Fault::PowerCut(step, 0.5));
    at_every_step(2..3, |step| Fault::PowerCut(step, 0.95));
}

#[test]
fn a_kill_followed_by_a_power_cut_loses_nothing_that_was_seen() {
    at_every_step(3..4, Fault::Kill);
}

#[test]
fn a_failed_write_or_sync_acknowledges_nothing_and_the_store_carries_on() {
    at_every_step(4..5, Fault::Error);
}

#[test]
fn the_store_agrees_with_the_model_on_many_seeds() {
    for seed in 100..200 {
        println!("seed {seed}");
        run(seed, None);
    }
}

fn selection(pinned: bool) -> Selection {
    Selection {
        pinned: if pinned { crate::Pinned::Only } else { crate::Pinned::Excluded },
        ..Selection::default()
    }
}
