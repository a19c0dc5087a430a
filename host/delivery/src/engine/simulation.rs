//! A chain of nodes in simulated time. Each sender has the real engine and journal; the queues, the network
//! and the receivers are models. Kills come between any two syncs, and frames on a connection that its
//! sender has given up may arrive at any later time.

use std::collections::{BTreeMap, VecDeque};

use towline_connector::{BatchStamp, Failure, LastCommit, Shortfall, UnitOfWork};
use towline_store::{Members, Position};

use super::*;

const ADDRESS: &str = "next";
const CAPACITY: usize = 60;
const WRAP: u64 = 100;

enum Request {
    Ask,
    Batch(BatchStamp, Vec<u64>),
}

enum Answer {
    Record(UnitOfWork),
    Committed,
    NotPlaced(usize),
    OutOfStep(u64),
}

#[derive(Default)]
struct Connection {
    requests: VecDeque<Request>,
    answers: VecDeque<Answer>,
}

/// What is synced, and so outlasts a kill.
#[derive(Default)]
struct Disk {
    /// Each message by its place, and whether it is pinned.
    queue: BTreeMap<u64, (u64, bool)>,
    accepted: u64,
    journal: Vec<u8>,
    receipt: BatchStamp,
}

struct Node {
    disk: Disk,
    engine: Engine,
    /// The connections that it has dialled, and the one that it is using.
    dialled: BTreeMap<u64, Connection>,
    link: Option<u64>,
    in_pipe: VecDeque<(UnitOfWork, Members)>,
    /// The connection from the node before it that has the turn to commit.
    turn: Option<u64>,
}

struct World {
    nodes: Vec<Node>,
    rng: fastrand::Rng,
    now: Duration,
    connections: u64,
    /// Whether a receiver shuts earlier connections out, as the real one does.
    fences: bool,
    has_faults: bool,
}

fn scope() -> Scope {
    Scope { own: vec![ADDRESS.into()], others: Vec::new(), is_first: true }
}

fn engine() -> Engine {
    Engine::new(Rules::default(), 1, Control::Started, 0)
}

impl Disk {
    fn add(&mut self, message: u64) {
        self.queue.insert(self.accepted, (message, false));
        self.accepted += 1;
    }

    fn with_journal<T>(&mut self, edit: impl FnOnce(&mut Journal) -> T) -> T {
        let mut journal = postcard::from_bytes(&self.journal).unwrap_or_default();
        let value = edit(&mut journal);
        self.journal = postcard::to_stdvec(&journal).unwrap();
        value
    }

    fn remove(&mut self, members: &Members) {
        members.positions().for_each(|at| assert!(self.queue.remove(&at.seq).unwrap().1));
    }

    fn pin(&mut self, members: &Members, pinned: bool) {
        members.positions().for_each(|at| self.queue.get_mut(&at.seq).unwrap().1 = pinned);
    }
}

impl World {
    fn is_unlucky(&mut self, one_in: u32) -> bool {
        self.has_faults && self.rng.u32(..one_in) == 0
    }

    fn kill(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        (node.engine, node.link, node.in_pipe, node.turn) = (engine(), None, VecDeque::new(), None);
        if let Some(before) = index.checked_sub(1) {
            self.nodes[before].dialled.clear();
        }
    }

    /// The engine's next step, as the driver would take it.
    fn send(&mut self, index: usize) {
        let dies_before_writing = self.is_unlucky(40);
        let node = &mut self.nodes[index];
        let has_work = node.disk.queue.values().any(|(_, pinned)| !pinned || !node.engine.is_connected());
        match node.engine.next(self.now, has_work) {
            Step::Connect { .. } => {
                self.connections += 1;
                node.link = Some(self.connections);
                node.dialled.entry(self.connections).or_default().requests.push_back(Request::Ask);
            }
            Step::Send { limit, .. } => {
                let waiting = || node.disk.queue.iter().filter(|(_, (_, pinned))| !pinned).take(limit);
                let messages = waiting().map(|(_, (message, _))| *message).collect();
                let members: Members =
                    waiting().map(|(seq, _)| Position { priority: 0, seq: *seq }).collect();
                node.disk.pin(&members, true);
                let stamp = node
                    .disk
                    .with_journal(|journal| journal.open(ADDRESS, members.clone(), self.rng.u32(..), WRAP));
                node.engine.dispatched();
                node.in_pipe.push_back((stamp.unit, members));
                if dies_before_writing {
                    self.kill(index);
                } else if let Some(connection) = node.link.and_then(|link| node.dialled.get_mut(&link)) {
                    connection.requests.push_back(Request::Batch(stamp, messages));
                }
            }
            Step::Disconnect => node.link = None,
            Step::MoveAside(_) => panic!("no message is to blame"),
            Step::Wait(_) => {}
        }
    }

    /// The next node takes a frame from any connection, old or new.
    fn receive(&mut self, index: usize) {
        let dies_before_answering = self.is_unlucky(40);
        let [sender, receiver] = self.nodes.get_disjoint_mut([index, index + 1]).unwrap();
        let busy: Vec<u64> =
            sender.dialled.iter().filter(|(_, each)| !each.requests.is_empty()).map(|(id, _)| *id).collect();
        let Some(id) = self.rng.choice(busy) else { return };
        let (connection, room) = (sender.dialled.get_mut(&id).unwrap(), CAPACITY - receiver.disk.queue.len());
        let answer = match connection.requests.pop_front().unwrap() {
            Request::Ask => {
                receiver.turn = Some(id);
                Answer::Record(receiver.disk.receipt.unit)
            }
            Request::Batch(..) if self.fences && receiver.turn != Some(id) => {
                return drop(sender.dialled.remove(&id));
            }
            Request::Batch(stamp, _) if stamp.previous != receiver.disk.receipt.unit => {
                Answer::OutOfStep(stamp.unit.number)
            }
            Request::Batch(_, messages) if messages.len() > room => Answer::NotPlaced(room),
            Request::Batch(stamp, messages) => {
                messages.into_iter().for_each(|message| receiver.disk.add(message));
                receiver.disk.receipt = stamp;
                Answer::Committed
            }
        };
        connection.answers.push_back(answer);
        if dies_before_answering {
            self.kill(index + 1);
        }
    }

    /// The sender hears an answer, finds its connection gone, or tires of waiting.
    fn hear(&mut self, index: usize) -> Result<(), Mismatch> {
        let (tires, now) = (self.is_unlucky(25), self.now);
        let node = &mut self.nodes[index];
        let Some(link) = node.link else { return Ok(()) };
        let answer =
            node.dialled.get_mut(&link).filter(|_| !tires).map(|connection| connection.answers.pop_front());
        let failure = match answer {
            Some(None) => return Ok(()),
            Some(Some(Answer::Record(last))) => {
                let settled = node.disk.with_journal(|journal| {
                    journal.settle(
                        &scope(),
                        ADDRESS,
                        Some(LastCommit { receiver_store: 7, keeps_ids: true, unit: last }),
                    )
                })?;
                settled.arrived.iter().for_each(|members| node.disk.remove(members));
                settled.returned.iter().for_each(|members| node.disk.pin(members, false));
                node.engine.connected(now);
                node.engine.set_link_limits(self.rng.usize(1..=8), self.rng.usize(1..=12));
                return Ok(());
            }
            Some(Some(Answer::Committed)) => {
                let (_, members) = node.in_pipe.pop_front().unwrap();
                node.disk.remove(&members);
                node.disk.with_journal(|journal| journal.confirm(ADDRESS));
                node.engine.confirmed(
                    now,
                    BatchSummary { count: members.count() as usize, ..BatchSummary::default() },
                );
                return Ok(());
            }
            Some(Some(Answer::OutOfStep(batch)))
                if node.in_pipe.front().is_none_or(|(unit, _)| batch < unit.number) =>
            {
                return Ok(());
            }
            Some(Some(Answer::NotPlaced(fits))) => {
                node.in_pipe.iter().for_each(|(_, members)| node.disk.pin(members, false));
                node.disk.with_journal(|journal| journal.cancel(ADDRESS));
                Failure { shortfall: Some(Shortfall::Now(fits)), ..Failure::new(FailureKind::NotNow, "full") }
            }
            None | Some(Some(Answer::OutOfStep(_))) => {
                node.link = None;
                Failure { timed_out: tires, ..Failure::new(FailureKind::InDoubt, "lost") }
            }
        };
        match node.in_pipe.pop_front() {
            Some((_, members)) => {
                node.engine.abandoned(std::mem::take(&mut node.in_pipe).len());
                node.engine.failed(
                    now,
                    BatchSummary { count: members.count() as usize, ..BatchSummary::default() },
                    &failure,
                );
            }
            None if node.engine.is_connected() => node.engine.link_lost(now),
            None => _ = node.engine.connect_failed(now, &failure),
        }
        Ok(())
    }
}

/// Gives what came out of the last node, and that node's last sequence number.
fn run(seed: u64, length: usize, fences: bool, messages: u64) -> Result<(Vec<u64>, u64), Mismatch> {
    let node = |_| Node {
        disk: Disk::default(),
        engine: engine(),
        dialled: BTreeMap::new(),
        link: None,
        in_pipe: VecDeque::new(),
        turn: None,
    };
    let (nodes, rng) = ((0..length).map(node).collect(), fastrand::Rng::with_seed(seed));
    let mut world = World { nodes, rng, now: Duration::ZERO, connections: 0, fences, has_faults: true };
    let (mut put, mut taken) = (0, Vec::new());
    for _ in 0..200_000 {
        let index = world.rng.usize(..length - 1);
        world.now += Duration::from_millis(300);
        world.has_faults = put < messages;
        match world.rng.u8(..100) {
            0..20 if put < messages => {
                world.nodes[0].disk.add(put);
                put += 1;
            }
            20..45 => world.send(index),
            45..65 => world.receive(index),
            65..90 => world.hear(index)?,
            90 if world.has_faults => world.kill(index),
            91 if world.has_faults => world.nodes[index].dialled.clear(),
            92 if world.rng.u8(..4) == 0 => {
                taken.extend(
                    std::mem::take(&mut world.nodes[length - 1].disk.queue)
                        .into_values()
                        .map(|(message, _)| message),
                );
            }
            _ if put == messages && world.nodes.iter().all(|node| node.disk.queue.is_empty()) => break,
            _ => {}
        }
    }
    Ok((taken, world.nodes[length - 1].disk.receipt.sequence))
}

#[test]
fn each_message_arrives_once_and_in_order_along_two_and_three_nodes() {
    for seed in 0..1000 {
        let (taken, sequence) =
            run(seed, 2 + seed as usize % 2, true, 730).unwrap_or_else(|stop| panic!("seed {seed}: {stop}"));
        assert!(taken.into_iter().eq(0..730) && sequence == 30, "seed {seed}");
    }
}

#[test]
fn the_simulation_catches_a_receiver_that_lets_an_old_connection_commit() {
    assert!((0..100).any(|seed| run(seed, 2, false, 730).is_err()));
}

#[test]
fn a_clone_that_sent_a_batch_of_the_same_number_is_not_taken_for_its_original() {
    let (mut original, members) =
        (Journal::default(), Members::from_iter([Position { priority: 0, seq: 0 }]));
    original
        .settle(
            &scope(),
            ADDRESS,
            Some(LastCommit { receiver_store: 7, keeps_ids: true, unit: UnitOfWork::default() }),
        )
        .unwrap();
    let mut clone = original.clone();
    let record = Some(LastCommit {
        receiver_store: 7,
        keeps_ids: true,
        unit: original.open(ADDRESS, members.clone(), 1, WRAP).unit,
    });
    clone.open(ADDRESS, members.clone(), 2, WRAP);
    assert_eq!(original.settle(&scope(), ADDRESS, record).unwrap().arrived, [members]);
    assert_eq!(clone.settle(&scope(), ADDRESS, record).unwrap_err(), Mismatch::Ahead { theirs: 1 });
}
