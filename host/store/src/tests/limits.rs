//! Full queues, full disks, and how disk, memory and start-up grow with the backlog.

use std::sync::Arc;

use super::rig::{Rig, SMALL, messages, numbers, payload, queue, transaction};
use crate::*;

/// The head, two spares and the allowed garbage; and each of those files may overrun by a group.
const SLACK: usize = (4 * SMALL.segment_size + SMALL.max_garbage) as usize;

fn stored_size(count: u128) -> u64 {
    messages(0..count).stored_size()
}

#[test]
fn a_capped_queue_keeps_the_oldest_or_the_newest_and_stays_within_its_disk() {
    for (on_overflow, survivors) in [(Overflow::Refuse, 0..1000), (Overflow::DeleteOldest, 4000..5000)] {
        let mut rig = Rig::new(SMALL);
        rig.limit(queue("q"), Policy { max_bytes: stored_size(1000), on_overflow, ..Policy::default() });
        for first in (0..5000).step_by(10) {
            let result = rig.put(queue("q"), first..first + 10);
            assert_eq!(result.is_ok(), first < 1000 || on_overflow == Overflow::DeleteOldest);
            rig.settle().unwrap();
            assert!(rig.disk.state().used() <= stored_size(1000) as usize + SLACK);
        }
        assert_eq!(rig.ledger(queue("q")).evicted as u128, survivors.start);
        assert_eq!(rig.deliver(queue("q"), usize::MAX), survivors.collect::<Vec<_>>());
    }
}

#[test]
fn a_transaction_is_refused_whole_when_one_of_its_queues_is_full() {
    let mut rig = Rig::new(SMALL);
    rig.limit(queue("small"), Policy { max_depth: 3, ..Policy::default() });
    rig.put(queue("small"), 0..2).unwrap();
    let both = |count| {
        transaction(|change| {
            change.append(queue("q"), messages(0..1)).append(queue("small"), messages(0..count))
        })
    };
    let results = rig.commit_all(vec![both(2), both(4)]);
    assert!(matches!(results[..], [Err(CommitError::QueueFull { .. }), Err(CommitError::TooLarge { .. })]));
    assert_eq!(rig.ledger(queue("q")).accepted, 0);
}

#[test]
fn stuck_messages_do_not_pin_the_space_of_those_that_flow() {
    let mut rig = Rig::new(SMALL);
    for round in 0..1000 {
        rig.put(queue("stuck"), round..round + 1).unwrap();
        rig.put(queue("busy"), round * 40..round * 40 + 40).unwrap();
        let all_but_some =
            |_, message: &Message| if message.id().0.is_multiple_of(400) { Pick::Skip } else { Pick::Take };
        let batch = rig.reader.scan(queue("busy"), Selection::default(), all_but_some).unwrap();
        rig.commit(|change| change.remove(batch, Reason::Delivered)).unwrap();
        rig.settle().unwrap();
        let queued = rig.ledger(queue("stuck")).queued + rig.ledger(queue("busy")).queued;
        assert!(rig.disk.state().used() <= stored_size(queued.into()) as usize + SLACK, "round {round}");
    }
    let mut rig = rig.cut_power();
    assert_eq!(rig.deliver(queue("stuck"), usize::MAX), (0..1000).collect::<Vec<_>>());
    assert_eq!(rig.deliver(queue("busy"), usize::MAX), (0..40_000).step_by(400).collect::<Vec<_>>());
}

#[test]
fn a_huge_request_leaves_no_huge_file_behind() {
    let mut rig = Rig::new(SMALL);
    for _ in 0..2 {
        rig.put(queue("q"), 0..2000).unwrap();
    }
    rig.deliver(queue("q"), usize::MAX);
    rig.put(queue("q"), 0..2000).unwrap();
    rig.settle().unwrap();
    rig.deliver(queue("q"), usize::MAX);
    rig.settle().unwrap();
    assert!(rig.disk.state().used() <= SLACK);
}

#[test]
fn a_full_disk_refuses_new_messages_yet_drains_dead_letters_and_recovers() {
    let mut rig = Rig::new(SMALL);
    rig.disk.state().capacity = Some(300_000);
    let mut accepted = 0;
    let refusal = loop {
        let mine = messages(accepted * 9..accepted * 9 + 9);
        let stuck = messages(accepted..accepted + 1);
        match rig.commit(|change| change.append(queue("q"), mine).append(queue("stuck"), stuck)) {
            Ok(()) => accepted += 1,
            Err(error) => break error,
        }
    };
    assert!(matches!(refusal, CommitError::DiskFull));
    // Another program takes whatever was left.
    let used = rig.disk.state().used();
    rig.disk.state().capacity = Some(used);

    let mut rig = rig.restart().cut_power().restart();
    assert!(matches!(rig.put(queue("q"), 0..1), Err(CommitError::DiskFull)));
    for number in 0..accepted * 9 {
        let batch = rig.claim(queue("q"), 1);
        assert_eq!(numbers(&batch), [number]);
        let result = match number % 20 {
            0 => rig.commit(|change| {
                change.remove(batch, Reason::DeadLettered).append(queue("dead"), messages(number..number + 1))
            }),
            _ => rig.commit(|change| change.remove(batch, Reason::Delivered)),
        };
        result.unwrap();
        rig.settle().unwrap();
    }
    rig.put(queue("q"), 0..1).unwrap();
    assert_eq!(rig.deliver(queue("stuck"), usize::MAX), (0..accepted).collect::<Vec<_>>());
    assert_eq!(rig.deliver(queue("dead"), usize::MAX), (0..accepted * 9).step_by(20).collect::<Vec<_>>());
}

#[test]
fn order_holds_past_seventy_thousand_segments() {
    let mut rig = Rig::new(Layout { segment_size: 256, max_garbage: 4096 });
    rig.put(queue("q"), 0..3).unwrap();
    let mut next = 0;
    while rig.writer.log.base.is_none_or(|base| base.number <= 70_000) {
        rig.put(queue("q"), next + 3..next + 4).unwrap();
        assert_eq!(rig.deliver(queue("q"), 1), [next]);
        next += 1;
        if next % 5000 == 0 {
            rig = rig.cut_power();
        }
        assert!(next < 100_000 && rig.disk.names(".seg").len() < 20);
    }
}

#[test]
fn neither_the_index_nor_the_work_of_opening_grows_with_each_message() {
    let layout = Layout { segment_size: 256 * 1024, max_garbage: u64::MAX };
    let mut rig = Rig::new(layout);
    for number in 0..20_000 {
        rig.put(queue("a"), number..number + 1).unwrap();
        rig.put(queue("b"), number..number + 1).unwrap();
    }
    let rig = rig.restart_after(|disk| disk.state().bytes_read = 0);
    assert!(rig.writer.shared.catalog.lock().extents().count() < 200);
    assert!(rig.disk.state().bytes_read < 2 * layout.segment_size);
}

#[test]
fn concurrent_transactions_share_one_sync() {
    let mut rig = Rig::new(Layout { segment_size: 1 << 20, ..SMALL });
    rig.put(queue("q"), 0..1).unwrap();
    let before = rig.disk.state().syncs;
    let work =
        (1..65).map(|number| transaction(|change| change.append(queue("q"), messages(number..number + 1))));
    assert!(rig.commit_all(work.collect()).iter().all(Result::is_ok));
    assert_eq!(rig.disk.state().syncs, before + 1);
    assert_eq!(rig.cut_power().deliver(queue("q"), usize::MAX), (0..65).collect::<Vec<_>>());
}

#[test]
fn a_claim_stays_within_its_bytes_but_takes_at_least_one_message() {
    let mut rig = Rig::new(SMALL);
    rig.put(queue("q"), 0..10).unwrap();
    let first = rig.reader.claim(queue("q"), Selection::default(), 10, 1).unwrap();
    let second = rig.reader.claim(queue("q"), Selection::default(), 10, 200).unwrap();
    assert_eq!((numbers(&first), numbers(&second)), (vec![0], vec![1, 2, 3]));
    drop(first);
    assert_eq!(numbers(&rig.claim(queue("q"), 3)), [0, 4, 5]);
}

#[test]
fn a_chain_commits_nothing_after_its_first_failure() {
    let mut rig = Rig::new(SMALL);
    rig.limit(queue("q"), Policy { max_depth: 3, ..Policy::default() });
    let [first, second] = [(); 2].map(|()| Arc::new(Chain::default()));
    let put = |number, count, chains: &[&Arc<Chain>]| {
        let mut change = transaction(|change| change.append(queue("q"), messages(number..number + count)));
        chains.iter().for_each(|chain| _ = change.follow(Arc::clone(chain)));
        change
    };
    let results = rig.commit_all(vec![
        put(0, 1, &[&first]),
        put(1, 3, &[&first]),
        put(4, 1, &[&first, &second]),
        put(5, 1, &[&second]),
        put(6, 1, &[]),
    ]);
    use CommitError::{ChainBroken, QueueFull};
    assert!(matches!(
        results[..],
        [Ok(()), Err(QueueFull { .. }), Err(ChainBroken), Err(ChainBroken), Ok(())]
    ));
    assert_eq!((first.committed(), second.committed(), rig.deliver(queue("q"), 9)), (1, 0, vec![0, 6]));
}

#[test]
fn a_search_by_key_passes_over_what_it_has_read_and_misses_nothing() {
    let (mut rig, mut rng) = (Rig::new(SMALL), fastrand::Rng::with_seed(1));
    let (mut queued, mut leased, mut looked_at) = (Vec::new(), Vec::new(), 0);
    for number in 0..3000 {
        if number % 70 == 0 {
            rig.limit(queue("q"), Policy { is_searched: rng.bool(), ..Policy::default() });
        }
        let attributes = Attributes {
            correlation_id: Some(rng.u16(..2000).to_le_bytes().into()),
            ..Attributes::default()
        };
        let (priority, mut one) = (rng.u8(..2), Messages::default());
        one.push(
            &Draft {
                priority,
                attributes: Some(&attributes),
                ..Draft::new(MessageId(number), 0, Content::Text)
            },
            &payload(number),
        );
        rig.commit(|change| change.append(queue("q"), one.into())).unwrap();
        queued.push((1 - priority, number, attributes.correlation_id));

        let id = Some(Vec::from(rng.u16(..2000).to_le_bytes()));
        let selection = Selection { wanted: id.as_deref().map(CorrelationKey::of), ..Selection::default() };
        let pick = |_, message: &Message| {
            looked_at += 1;
            if message.attributes().correlation_id == id { Pick::TakeLast } else { Pick::Skip }
        };
        let batch = Reader::new(rig.writer.shared.clone()).scan(queue("q"), selection, pick).unwrap();
        let held = Vec::from_iter(leased.iter().flat_map(numbers));
        let expected =
            queued.iter().filter(|each| each.2 == id && !held.contains(&each.1)).min().map(|each| each.1);
        assert_eq!(numbers(&batch), Vec::from_iter(expected));
        if rng.bool() {
            queued.retain(|each| Some(each.1) != expected);
            rig.commit(|change| change.remove(batch, Reason::Delivered)).unwrap();
        } else {
            leased.push(batch);
        }
        if number % 200 == 0 {
            leased.clear();
            rig.settle().unwrap();
        }
    }
    assert!(looked_at < 3000 * 200, "{looked_at}");
}

#[test]
fn a_search_by_key_reads_only_near_its_message_unless_it_is_the_first_after_a_start() {
    let mut rig = Rig::new(SMALL);
    rig.limit(queue("q"), Policy { is_searched: true, ..Policy::default() });
    let attributes = |number: u128| Attributes {
        correlation_id: Some(number.to_le_bytes().into()),
        ..Attributes::default()
    };
    for first in (0..3000).step_by(30) {
        let mut messages = Messages::default();
        for number in first..first + 30 {
            let draft = Draft::new(MessageId(number), 0, Content::Text);
            messages.push(&Draft { attributes: Some(&attributes(number)), ..draft }, &payload(number));
        }
        rig.commit(|change| change.append(queue("q"), messages.into())).unwrap();
    }
    let segments_read_for = |rig: &mut Rig, number: u128| {
        let (wanted, before) = (Some(CorrelationKey::of(&number.to_le_bytes())), rig.disk.state().bytes_read);
        let pick = |_, message: &Message| {
            if message.attributes() == attributes(number) { Pick::TakeLast } else { Pick::Skip }
        };
        let batch = rig.reader.scan(queue("q"), Selection { wanted, ..Selection::default() }, pick).unwrap();
        assert_eq!(numbers(&batch), [number]);
        (rig.disk.state().bytes_read - before) / SMALL.segment_size
    };
    assert!([2999, 1500, 0].into_iter().all(|number| segments_read_for(&mut rig, number) <= 1));
    let mut rig = rig.restart();
    assert!(segments_read_for(&mut rig, 2999) > 20);
    assert!(segments_read_for(&mut rig, 2000) <= 1);
}
