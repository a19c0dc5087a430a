//! Ages across restarts and reboots.

use std::time::Duration;

use super::rig::{Rig, SMALL, queue};
use crate::*;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

fn rig_with_one_message() -> Rig {
    let mut rig = Rig::new(SMALL);
    rig.limit(queue("q"), Policy { ttl: Some(10 * HOUR), ..Policy::default() });
    rig.put(queue("q"), 0..1).unwrap();
    rig
}

fn age(rig: &mut Rig) -> Option<Duration> {
    rig.settle().unwrap();
    rig.reader.oldest_age(queue("q")).unwrap()
}

#[test]
fn time_spent_stopped_counts_within_one_boot() {
    let rig = rig_with_one_message();
    let clock = rig.clock.clone();
    clock.advance(HOUR);
    let mut rig = rig.restart_after(|_| clock.advance(2 * HOUR));
    assert_eq!(age(&mut rig), Some(3 * HOUR));
    let mut rig = rig.restart_after(|_| clock.advance(DAY));
    assert!(rig.claim(queue("q"), 1).is_empty());
    assert_eq!(age(&mut rig), None);
    assert_eq!(rig.ledger(queue("q")).expired, 1);
}

#[test]
fn after_a_reboot_or_on_another_machine_ages_go_on_from_where_they_were() {
    for uptime in [Duration::ZERO, 400 * DAY] {
        let mut rig = rig_with_one_message();
        let clock = rig.clock.clone();
        clock.advance(HOUR);
        assert_eq!(age(&mut rig), Some(HOUR));
        clock.reboot();
        clock.advance(uptime);
        let mut rig = rig.cut_power();
        assert_eq!(age(&mut rig), Some(HOUR));
        rig.put(queue("q"), 1..2).unwrap();
        let mut rig = rig.restart_after(|_| clock.advance(HOUR));
        assert_eq!(age(&mut rig), Some(2 * HOUR));
    }
}

#[test]
fn a_claimed_message_expires_only_once_it_is_given_back() {
    let mut rig = rig_with_one_message();
    let batch = rig.claim(queue("q"), 1);
    rig.clock.advance(DAY);
    assert_eq!(age(&mut rig), Some(DAY));
    drop(batch);
    rig.clock.advance(Duration::from_secs(1));
    assert_eq!(age(&mut rig), None);
}
