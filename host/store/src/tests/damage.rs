//! Files that were cut, flipped, rolled back or added while the store was closed.

use super::rig::{Rig, SMALL, numbers, payload, queue};
use super::simulated::SimulatedDisk;
use crate::entry::entries;
use crate::segment::{FORMAT_VERSION, HEADER_SIZE, Header, SegmentId};
use crate::*;

const ONE_SEGMENT: Layout = Layout { segment_size: 256 * 1024, max_garbage: 1 << 20 };

fn find(disk: &SimulatedDisk, number: u128) -> Option<(String, usize)> {
    let wanted = payload(number);
    disk.names(".seg").into_iter().find_map(|name| {
        let at = disk.read(&name).windows(wanted.len()).position(|bytes| bytes == wanted)?;
        Some((name, at))
    })
}

fn flip(disk: &SimulatedDisk, name: &str, at: usize) {
    let mut bytes = disk.read(name);
    bytes[at] ^= 0x10;
    disk.replace(name, &bytes);
}

fn drain(rig: &mut Rig) -> Vec<u128> {
    let delivered = rig.deliver(queue("q"), usize::MAX);
    rig.settle().unwrap();
    assert_eq!(rig.ledger(queue("q")).queued, 0);
    delivered
}

fn backlog(layout: Layout, groups: u128, each: u128) -> Rig {
    let mut rig = Rig::new(layout);
    for group in 0..groups {
        rig.put(queue("q"), group * each..(group + 1) * each).unwrap();
    }
    rig
}

#[test]
fn a_flipped_bit_costs_one_message_which_is_counted_and_kept_aside() {
    let in_body = 0;
    let in_length = 62;
    for (layout, groups, each) in [(ONE_SEGMENT, 1, 1000), (SMALL, 1000, 1), (SMALL, 20, 50)] {
        for before_payload in [in_body, in_length] {
            let mut rig = backlog(layout, groups, each).restart_after(|disk| {
                let (name, at) = find(disk, 500).unwrap();
                flip(disk, &name, at - before_payload);
            });
            assert_eq!(drain(&mut rig), (0..1000).filter(|number| *number != 500).collect::<Vec<_>>());
            assert_eq!(rig.ledger(queue("q")).damaged, 1);
            let kept =
                rig.disk.names("damaged").iter().flat_map(|name| rig.disk.read(name)).collect::<Vec<_>>();
            assert!(kept.windows(9).any(|bytes| bytes == b"e 000500 "));
        }
    }
}

#[test]
fn no_flipped_byte_anywhere_loses_more_than_one_message_or_goes_uncounted() {
    let layout = Layout { segment_size: 1024, max_garbage: 1 << 20 };
    let mut rig = backlog(layout, 8, 3);
    rig.deliver(queue("q"), 4);
    rig.put(queue("q"), 24..27).unwrap();
    let rig = rig.restart();
    for name in [rig.disk.names(".seg"), rig.disk.names("checkpoint")].concat() {
        for at in 0..rig.disk.read(&name).len() {
            let disk = rig.disk.copy();
            flip(&disk, &name, at);
            let mut flipped = Rig::open(disk, rig.clock.clone(), layout, &[]).unwrap();
            flipped.put(queue("q"), 27..28).unwrap();
            let mut flipped = flipped.restart();
            let delivered = drain(&mut flipped);
            let lost = (4..28).filter(|number| !delivered.contains(number)).count() as u64;
            assert!(delivered.is_sorted() && lost <= 1, "byte {at} of {name}: {delivered:?}");
            assert_eq!(flipped.ledger(queue("q")).damaged, lost, "byte {at} of {name}");
        }
    }
}

#[test]
fn an_entry_that_is_copied_over_another_repeats_no_message_and_leaves_no_loss_uncounted() {
    let layout = Layout { segment_size: 1024, max_garbage: 1 << 20 };
    let rig = backlog(layout, 6, 3).restart();
    for name in rig.disk.names(".seg") {
        let whole = rig.disk.read(&name);
        let salt = SegmentId::from_file_name(&name).unwrap().salt;
        let spans =
            entries(&whole, HEADER_SIZE, salt).map(|(span, _)| span.start as usize..span.end as usize);
        let spans = Vec::from_iter(spans);
        for (from, over) in spans.iter().flat_map(|from| spans.iter().map(move |over| (from, over))) {
            let mut bytes = whole.clone();
            bytes[over.start..].iter_mut().zip(&whole[from.clone()]).for_each(|(byte, new)| *byte = *new);
            let disk = rig.disk.copy();
            disk.replace(&name, &bytes);
            let mut copied = Rig::open(disk, rig.clock.clone(), layout, &[]).unwrap();
            copied.put(queue("q"), 18..19).unwrap();
            let mut copied = copied.restart();
            let delivered = drain(&mut copied);
            let case = format!("{from:?} over {over:?} of {name}: {delivered:?}");
            assert!(delivered.is_sorted_by(|a, b| a < b) && delivered.last() == Some(&18), "{case}");
            // At worst a commit and the entry after it are hit, which costs a group and one message.
            let lost = 19 - delivered.len() as u64;
            assert!(lost <= 4 && copied.ledger(queue("q")).damaged == lost, "{case}");
        }
    }
}

#[test]
fn a_write_that_the_disk_has_lost_costs_no_later_group() {
    let mut rig = backlog(ONE_SEGMENT, 1, 3);
    rig.writer.log.seal();
    let head = rig.disk.names(".seg").pop().unwrap();
    let before = rig.disk.read(&head);
    rig.put(queue("q"), 3..6).unwrap();
    rig.put(queue("q"), 6..9).unwrap();
    let mut rig = rig.restart_after(|disk| {
        let (_, at) = find(disk, 3).unwrap();
        disk.replace(&head, &[&before[..at], &disk.read(&head)[at..]].concat());
    });
    assert_eq!(drain(&mut rig), [0, 1, 2, 4, 5, 6, 7, 8]);
    assert_eq!(rig.ledger(queue("q")).damaged, 1);
}

#[test]
fn a_cut_file_still_gives_each_intact_message() {
    for (groups, each) in [(1, 100), (10, 10)] {
        let mut rig = backlog(SMALL, groups, each);
        rig.deliver(queue("q"), 50);
        let rig = rig.restart();
        let newest = rig.disk.names(".seg").pop().unwrap();
        let whole = rig.disk.read(&newest);
        for length in (0..whole.len()).step_by(37) {
            let disk = rig.disk.copy();
            disk.replace(&newest, &whole[..length]);
            let intact: Vec<u128> = (50..100).filter(|number| find(&disk, *number).is_some()).collect();
            let mut cut = Rig::open(disk, rig.clock.clone(), SMALL, &[]).unwrap();
            cut.put(queue("q"), 100..101).unwrap();
            let mut delivered = drain(&mut cut.restart());
            delivered.retain(|number| *number >= 50);
            assert_eq!(delivered, [intact, vec![100]].concat(), "cut at {length}");
        }
    }
}

#[test]
fn two_torn_writes_at_one_place_never_add_up_to_a_transaction() {
    for seed in 0..200 {
        let mut rig = backlog(SMALL, 1, 1);
        let mut rng = fastrand::Rng::with_seed(seed);
        for first in [10, 20, 30] {
            let sync = rig.disk.state().steps + 1;
            rig.disk.state().failing = sync..u64::MAX;
            rig.put(queue("q"), first..first + 3).unwrap_err();
            rig.disk.cut_power(&mut rng, 0.85);
            rig.disk.state().failing = 0..0;
            rig = Rig::open(rig.disk, rig.clock, SMALL, &[]).unwrap();
        }
        let delivered = drain(&mut rig);
        assert!(
            delivered[1..].chunks(3).all(|each| each == [each[0], each[0] + 1, each[0] + 2]),
            "seed {seed}"
        );
    }
}

#[test]
fn a_lost_last_sector_after_a_clean_stop_costs_only_the_messages_in_it() {
    let mut rig = backlog(ONE_SEGMENT, 2, 500).restart_after(|disk| {
        let (name, at) = find(disk, 990).unwrap();
        let mut bytes = disk.read(&name);
        bytes[at..].fill(0);
        disk.replace(&name, &bytes);
    });
    rig.put(queue("q"), 1000..1001).unwrap();
    let mut rig = rig.restart();
    assert_eq!(drain(&mut rig), (0..990).chain([1000]).collect::<Vec<_>>());
    assert_eq!(rig.ledger(queue("q")).damaged, 10);
}

#[test]
fn an_old_empty_or_missing_checkpoint_changes_nothing() {
    let mut rig = backlog(SMALL, 50, 10);
    let old = rig.disk.read("checkpoint");
    rig.put(queue("q"), 500..1000).unwrap();
    rig.deliver(queue("q"), 700);
    rig.settle().unwrap();
    let rig = rig.restart();
    for checkpoint in [Some(&old[..]), Some(&[]), None] {
        let disk = rig.disk.copy();
        match checkpoint {
            Some(bytes) => disk.replace("checkpoint", bytes),
            None => disk.remove("checkpoint").unwrap(),
        }
        let mut rig = Rig::open(disk, rig.clock.clone(), SMALL, &[]).unwrap();
        assert_eq!(drain(&mut rig), (700..1000).collect::<Vec<_>>());
        assert_eq!(rig.ledger(queue("q")), Ledger { accepted: 1000, delivered: 1000, ..Ledger::default() });
    }
}

#[test]
fn an_empty_newest_segment_changes_nothing() {
    let empty = format!("{:020}-{:016x}.seg", 99, 5);
    let mut rig = backlog(SMALL, 30, 10).restart_after(|disk| disk.replace(&empty, &[]));
    rig.put(queue("q"), 300..310).unwrap();
    assert_eq!(drain(&mut rig.cut_power()), (0..310).collect::<Vec<_>>());
}

#[test]
fn a_deleted_segment_is_counted_and_later_messages_still_go() {
    let mut rig =
        backlog(SMALL, 50, 10).restart_after(|disk| disk.remove(&find(disk, 200).unwrap().0).unwrap());
    let delivered = drain(&mut rig);
    assert!(delivered.contains(&0) && !delivered.contains(&200) && delivered.contains(&499));
    assert_eq!(rig.ledger(queue("q")).damaged, 500 - delivered.len() as u64);
}

fn times_damaged(rig: &Rig) -> u64 {
    rig.writer.shared.catalog.lock().file_damage.times
}

#[test]
fn a_deleted_segment_is_counted_before_any_reader_comes_to_it() {
    let remove = |disk: &SimulatedDisk| disk.remove(&find(disk, 200).unwrap().0).unwrap();
    let while_closed = backlog(SMALL, 50, 10).restart_after(remove);
    let mut while_open = backlog(SMALL, 50, 10);
    remove(&while_open.disk);
    while_open.writer.inspect_files().unwrap();
    for mut rig in [while_closed, while_open] {
        rig.settle().unwrap();
        let damaged = rig.ledger(queue("q")).damaged;
        assert!(damaged > 0);
        assert_eq!(drain(&mut rig).len() as u64, 500 - damaged);
    }
}

#[test]
fn a_newest_segment_that_is_removed_or_emptied_is_recorded_once() {
    for (stops_cleanly, is_removed) in [(true, true), (true, false), (false, true), (false, false)] {
        let rig = backlog(SMALL, 50, 10);
        let disk = rig.disk.clone();
        let clock = rig.clock.clone();
        if stops_cleanly {
            rig.writer.close();
        }
        let newest = disk.names(".seg").pop().unwrap();
        if is_removed {
            disk.remove(&newest).unwrap()
        } else {
            disk.replace(&newest, &[])
        }
        let mut rig = Rig::open(disk, clock, SMALL, &[]).unwrap().restart().restart();
        assert_eq!(times_damaged(&rig), 1);
        let delivered = drain(&mut rig).len() as u64;
        assert!((300..500).contains(&delivered));
        if stops_cleanly {
            assert_eq!(rig.ledger(queue("q")).damaged, 500 - delivered);
        }
    }
}

#[test]
fn an_acknowledged_tail_that_is_lost_after_a_kill_does_not_pass_for_a_torn_write() {
    let mut rig = backlog(ONE_SEGMENT, 2, 10);
    rig.writer.log.seal();
    let (name, at) = find(&rig.disk, 15).unwrap();
    let mut bytes = rig.disk.read(&name);
    bytes[at..].fill(0);
    rig.disk.replace(&name, &bytes);
    let mut rig = Rig::open(rig.disk, rig.clock, ONE_SEGMENT, &[]).unwrap();
    assert_eq!(times_damaged(&rig), 1);
    assert_eq!(drain(&mut rig), Vec::from_iter(0..15));
}

#[test]
fn nothing_is_acknowledged_into_a_head_that_has_been_removed_or_cut() {
    for is_removed in [true, false] {
        let mut rig = backlog(ONE_SEGMENT, 1, 10);
        let head = rig.disk.names(".seg").pop().unwrap();
        if is_removed {
            rig.disk.remove(&head).unwrap()
        } else {
            rig.disk.open(&head).unwrap().truncate(0).unwrap()
        }
        rig.put(queue("q"), 10..11).unwrap_err();
        rig.put(queue("q"), 11..12).unwrap();
        let mut rig = rig.restart();
        assert_eq!(drain(&mut rig), [11]);
        assert_eq!([rig.ledger(queue("q")).damaged, times_damaged(&rig)], [10, 1]);
    }
}

#[test]
fn foreign_files_are_left_alone() {
    let foreign = ["notes.txt", "1-2.seg", "spare-parts.csv"];
    let mut rig = backlog(SMALL, 1, 5)
        .restart_after(|disk| foreign.iter().for_each(|name| disk.replace(name, b"mine")));
    rig = rig.restart().restart();
    assert_eq!(numbers(&rig.claim(queue("q"), 9)), [0, 1, 2, 3, 4]);
    assert!(foreign.iter().all(|name| rig.disk.read(name) == b"mine"));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let rig = backlog(SMALL, 30, 10).restart();
    let newest = rig.disk.names(".seg").pop().unwrap();
    let mut bytes = Vec::new();
    Header { version: FORMAT_VERSION + 1, reserved: 0 }.write(&mut bytes);
    rig.disk.replace(&newest, &bytes);
    let steps = rig.disk.state().steps;
    let opened = Rig::open(rig.disk.clone(), rig.clock.clone(), SMALL, &[]);
    assert!(matches!(opened, Err(OpenError::NewerFormat { version: 3, .. })));
    assert_eq!(rig.disk.state().steps, steps);
}

#[test]
fn whatever_has_happened_to_a_file_the_store_opens_and_gives_only_real_messages_in_order() {
    let layout = Layout { segment_size: 1024, max_garbage: 1 << 20 };
    let mut rig = backlog(layout, 8, 3);
    rig.deliver(queue("q"), 4);
    rig.writer.close();
    let names = [".seg", "checkpoint", "stopped", "head"].into_iter().flat_map(|part| rig.disk.names(part));
    for (index, name) in names.enumerate() {
        let sample = rig.disk.read(&name);
        towline_fuzzing::fuzz(&format!("store-{index}"), 300, &[&sample], |bytes, _| {
            let disk = rig.disk.copy();
            disk.replace(&name, bytes);
            let mut damaged = match Rig::open(disk, rig.clock.clone(), layout, &[]) {
                // Damage can make a header that passes for a newer one.
                Err(OpenError::NewerFormat { .. }) => return false,
                opened => opened.unwrap(),
            };
            let mut delivered = drain(&mut damaged);
            damaged.put(queue("q"), 100..101).unwrap();
            delivered.extend(drain(&mut damaged.restart()));
            assert!(delivered.is_sorted_by(|a, b| a < b) && delivered.last() == Some(&100), "{delivered:?}");
            bytes.len() == sample.len()
        });
    }
}
