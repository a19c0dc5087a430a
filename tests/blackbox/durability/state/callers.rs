//! Many callers at one map, which share its syncs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

const NUMBERED: &str = "
    inputs: {key: string, count: int64}
    previous: {}
    compute: {before: previous.count if previous else 0}
    payload: {template: '{{ $sequence }},{{ before }},{{ count }}'}";

/// Has 16 callers offer so many events each, and gives the counts of those that were accepted.
fn offer(node: &Node, each: i64) -> Vec<i64> {
    let call = |caller: i64| {
        let mut client = node.client();
        let is_accepted = |n: &i64| match client.post("/maps/p", "", count("a", *n)).unwrap().status() {
            status @ (202 | 503) => status == 202,
            status => panic!("{status}"),
        };
        Vec::from_iter((1 + caller * each..=(caller + 1) * each).filter(is_accepted))
    };
    std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..16).map(|caller| scope.spawn(move || call(caller))));
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    })
}

/// Just the accepted events must come out, each numbered after the one before it and having seen that one.
fn assert_one_series(site: &Site, accepted: &[i64]) {
    let mut counts = vec![0];
    for (index, line) in delivered(site).iter().enumerate() {
        let (start, count) = line.rsplit_once(',').unwrap();
        assert_eq!(start, format!("{},{}", index + 1, counts[index]));
        counts.push(count.parse().unwrap());
    }
    counts.sort_unstable();
    assert_eq!(&counts[1..], accepted);
}

#[test]
fn callers_share_syncs_and_follow_each_other_in_the_order_of_the_queue() {
    let mut site = site_with(&format!("{HELD}, mapping_log: {{}}"), NUMBERED);
    let faults = Faults::install(&mut site);
    let node = site.start();
    faults.on("slow-sync");
    let before = faults.syncs();
    let accepted = offer(&node, 20);
    assert!(accepted.len() == 320 && faults.syncs() - before < 160, "{}", faults.syncs() - before);
    assert_eq!(
        Vec::from_iter(site.log("").iter().map(|entry| entry["sequence"].as_u64().unwrap())),
        all(1..321)
    );
    drop(node);
    let node = site.start();
    post(&node, count("a", 321));
    assert_one_series(&site, &[accepted, vec![321]].concat());
}

#[test]
fn events_that_meet_a_full_queue_leave_no_trace_in_those_behind_them() {
    for on_overflow in ["discard_new", "block"] {
        let limits = format!("store_and_forward: {{max_storage: 1KB, on_overflow: {on_overflow}}}");
        let site = site_with(&format!("to: {{file: {{path: out}}}}, {limits}"), NUMBERED);
        let node = site.start();
        let accepted = offer(&node, 100);
        assert_eq!(accepted.len() == 1600, on_overflow == "block");
        assert_one_series(&site, &accepted);
    }
}

#[test]
fn events_whose_sync_fails_leave_no_trace_in_those_behind_them() {
    let mut site = site_with(HELD, NUMBERED);
    let faults = Faults::install(&mut site);
    let (node, is_done) = (site.start(), AtomicBool::new(false));
    let accepted = std::thread::scope(|scope| {
        scope.spawn(|| {
            let wait_for_syncs = |more| {
                let wanted = faults.syncs() + more;
                spin_until("it has synced", || is_done.load(Relaxed) || faults.syncs() >= wanted);
            };
            for _ in 0..20 {
                wait_for_syncs(5);
                faults.on("fail-sync");
                wait_for_syncs(2);
                faults.off("fail-sync");
            }
        });
        let accepted = offer(&node, 100);
        is_done.store(true, Relaxed);
        accepted
    });
    assert_has(&site.read("stderr"), &["cannot write the queue"]);
    assert_one_series(&site, &accepted);
}
