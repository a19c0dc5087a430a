//! Batches in doubt, against the stand-in queue manager.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::mq::*;
use crate::support::*;

const QUICK: &str =
    "retry: {short_interval: 1ms, long_interval: 1ms, message_interval: 2ms}, batch: {max_messages: 3}";

#[test]
fn a_thousand_cuts_before_during_and_after_commit_lose_nothing_and_double_nothing() {
    let (manager, cuts) = (Manager::up(), Arc::new(AtomicUsize::new(0)));
    let (mut rng, counted) = (fastrand::Rng::with_seed(4), cuts.clone());
    manager.inject(move |verb| {
        let chance = if verb == Verb::Commit { 0.6 } else { 0.02 };
        let cut = (rng.f64() < chance)
            .then(|| [Fault::CutBefore, Fault::CutDuring, Fault::CutAfter][rng.usize(..3)]);
        cut.filter(|_| counted.fetch_add(1, Ordering::Relaxed) < 1000)
    });
    let site = Site::with_mq(&format!("{}, {QUICK}", manager.to("state_queue: STATE")));
    site.start().accept(0..6000);
    // The node is killed along the way too.
    for reached in (100..=1000).step_by(100) {
        let _node = site.start();
        eventually("there have been more cuts", || cuts.load(Ordering::Relaxed) >= reached);
    }
    let _node = site.start();
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["delivered"], 6000);
    assert_eq!((manager.numbers(), manager.messages("STATE").len()), (all(0..6000), 1));
}

#[test]
fn without_a_state_queue_a_batch_in_doubt_is_sent_again_under_the_same_ids() {
    let manager = Manager::up();
    manager.inject_once(Verb::Commit, Fault::CutAfter);
    let site = Site::with_mq(&manager.to(""));
    let node = site.start();
    node.accept(0..2);
    site.wait_until("/ledger/delivered", 2);
    let ids: Vec<Vec<u8>> = manager.messages("Q").iter().map(|message| message.md[48..72].into()).collect();
    assert_eq!(manager.numbers(), [0, 1, 0, 1]);
    assert!(ids[..2] == ids[2..] && ids[0] != ids[1]);
}

#[test]
fn a_held_batch_neither_expires_nor_moves_until_an_operator_resolves_it() {
    for (fault, outcome) in [(Fault::CutAfter, "--commit"), (Fault::CutBefore, "--backout")] {
        let manager = Manager::up();
        manager.inject_once(Verb::Commit, fault);
        let site =
            Site::with_mq(&format!("{}, store_and_forward: {{ttl: 1h}}", manager.to("in_doubt: hold")));
        let node = site.start();
        node.accept(0..3);
        assert_has(
            site.wait_until("/state", "stopped")["last_error"]["message"].as_str().unwrap(),
            &["transport resolve"],
        );
        node.accept(9..10);
        drop(node);

        site.edit("ttl: 1h", "ttl: 1ms");
        assert_eq!(site.wait_until("/ledger/expired", 1)["in_doubt"], 3);
        site.edit("ttl: 1ms", "ttl: 1h");
        let node = site.start();
        site.wait_until("/state", "stopped");
        site.fails(2, "transport resolve t");
        assert_has(&site.ok(&format!("transport resolve t {outcome}")), &["3 messages in doubt"]);
        node.accept(3..4);
        site.wait_until("/ledger/delivered", 4);
        assert_eq!(manager.numbers(), all(0..4));
    }
}

#[test]
fn a_restored_backup_stops_the_transport_and_a_new_store_skips_nothing() {
    let manager = Manager::up();
    let site = Site::with_mq(&manager.to("state_queue: STATE"));
    let shell = |script: &str| {
        assert!(
            Command::new("sh").args(["-c", script]).current_dir(site.path("")).status().unwrap().success()
        )
    };
    site.send(0..1);
    shell("cp -r data backup");
    site.send(1..2);
    shell("rm -r data && mv backup data");
    assert_has(&site.send(2..3), &["1 queued", "restored or cloned"]);
    site.ok("transport resolve t --backout");
    site.send(3..4);
    shell("rm -r data");
    site.send(4..5);
    assert_eq!(manager.numbers(), all(0..5));
}

#[test]
fn a_cleared_state_queue_is_never_read_as_nothing_sent() {
    let manager = Manager::up();
    let site = Site::with_mq(&manager.to("state_queue: STATE"));
    site.send(0..1);
    manager.inject_once(Verb::Commit, Fault::CutAfter);
    site.edit("short_interval: 20ms", "short_interval: 1h");
    site.send(1..2);
    manager.take("STATE");
    assert_has(&site.send(2..3), &["cannot say whether they arrived"]);
    site.ok("transport resolve t --commit");
    site.send(3..4);
    assert_eq!(manager.numbers(), all(0..4));
}

#[test]
fn a_library_that_hangs_or_crashes_leaves_the_node_running_and_doubles_nothing() {
    for (verb, fault, said) in [
        (Verb::Connect, Fault::Hang, "no connection"),
        (Verb::Commit, Fault::Hang, "no answer"),
        (Verb::Commit, Fault::Crash, "crashed"),
    ] {
        let manager = Manager::up();
        manager.inject_once(verb, fault);
        let site = Site::with_mq(&format!(
            "{}, timeouts: {{connection: 2s, execution: 2s}}",
            manager.to("state_queue: STATE")
        ));
        let node = site.start();
        node.accept(0..3);
        site.wait_until("/ledger/delivered", 3);
        assert_has(&site.read("data/logs/exceptions.log"), &[said]);
        assert_eq!(manager.numbers(), all(0..3));
        eventually("the old worker is gone", || node.processes().len() <= 2);
    }
}

#[test]
fn in_a_group_a_batch_in_doubt_waits_for_its_own_member_and_any_other_goes_on() {
    for denied in [0, INQUIRE] {
        let members = [Manager::up(), Manager::up()];
        members[1].state().name = "QM2";
        members.iter().for_each(|member| _ = member.state().denied.insert("", denied));
        let channels = members.each_ref().map(|member| {
            let connection =
                serde_json::json!([{"host": member.address.ip(), "port": member.address.port()}]);
            serde_json::json!({"name": "APP.SVRCONN", "clientConnection": {"connection": connection}})
        });
        let site = Site::with_mq(
            "to: {wmq: {ccdt: ccdt.json, manager: '*PLANT', queue: Q, state_queue: STATE, user: app, password: secret, \
             password_in_clear: true, library: libmqm_r.so}}",
        );
        site.write("ccdt.json", serde_json::json!({"channel": channels}).to_string());
        let go_down_after_a_commit = |member: &Manager| {
            let mut is_down = false;
            member.inject(move |verb| {
                let fault = if is_down { Fault::CutBefore } else { Fault::CutAfter };
                is_down |= verb == Verb::Commit;
                is_down.then_some(fault)
            });
        };
        go_down_after_a_commit(&members[0]);
        let node = site.start();
        node.accept(0..1);
        site.wait_for_problem("in doubt with another server");
        members[0].inject(|_| None);
        site.wait_until("/ledger/delivered", 1);

        node.stop();
        members[0].inject(|_| Some(Fault::CutBefore));
        site.send(1..2);
        members[0].inject(|_| None);
        site.send(2..3);
        assert_eq!(members.each_ref().map(Manager::numbers), [vec![0, 2], vec![1]]);
    }
}

#[test]
fn a_state_queue_that_leads_to_the_data_or_takes_no_put_is_refused() {
    let manager = Manager::up();
    manager.change("ALIAS", |queue| queue.alias_of = Some("Q"));
    manager.change("STATE", |queue| queue.is_put_inhibited = true);
    assert_has(&Site::with_mq(&manager.to("state_queue: STATE")).fails(1, "validate t"), &["2051"]);
    let site = Site::with_mq(&manager.to("state_queue: ALIAS"));
    assert_has(&site.fails(1, "validate t"), &["both lead to Q"]);
    let node = site.start();
    node.accept(0..1);
    site.wait_for_problem("both lead to Q");
    assert_eq!(manager.depth("Q"), 0);
}
