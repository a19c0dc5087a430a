//! The cases for a source or a listener. The far end publishes records, and the node delivers them to a file at the end.

use std::net::TcpListener;

use serde_json::Value;

use crate::trial::{self, ACCEPTED, DEPTH, Result, SMALL_QUEUE, Steps, Trial};
use crate::{Case, Credentials, Node, POISON, Route, Violation};

/// The outage comes first, since the far end is stopped then and may be slow to start.
pub(crate) const CASES: &[(Case, Steps)] = &[
    (Case::Outage, outage),
    (Case::Validate, trial::validate),
    (Case::Steady, steady),
    (Case::BadLogin, bad_login),
    (Case::Poison, poison),
    (Case::Hang, hang),
    (Case::FullQueue, full_queue),
    (Case::KillBeforeSync, kill_before_sync),
    (Case::KillBeforeAcknowledgement, kill_before_acknowledgement),
    (Case::KillAfterAcknowledgement, kill_after_acknowledgement),
    (Case::Crash, crash),
    (Case::Kills, kills),
];

fn outage(trial: &mut Trial) -> Result {
    let other_program = match &trial.fixture.profile.route {
        Route::NodeListens(relay) => Some(TcpListener::bind(relay.target)?),
        _ => None,
    };
    trial.check_validate_fails(trial.fixture.profile.outage_stage, "")?;
    drop(other_program);
    // A node may refuse to start without a far end that is local, as it does without its port.
    if trial.fixture.relay().is_none() {
        trial.fixture.start()?;
    }
    trial.start_node()?;
    trial.fixture.stop()?;
    wait_for_trouble(trial, "`status` reports the outage")?;
    trial.fixture.start()?;
    accept(trial, 10)?;
    trial.wait_until_well()?;

    trial.doubt_all_after(0);
    if let Some(relay) = trial.fixture.relay() {
        relay.close();
        publish(trial, 10)?;
        wait_for_trouble(trial, "`status` reports the broken link")?;
        relay.open()?;
    }
    finish(trial)
}

fn steady(trial: &mut Trial) -> Result {
    publish(trial, 50)?;
    trial.check_validate_passes()?;
    check_nothing_acknowledged_early(trial, 0)?;
    trial.start_node()?;
    wait_until_accepted(trial)?;
    trial.check_validate_passes()?;
    publish(trial, 50)?;
    finish(trial)?;
    // The source driver logs each subscription, and `status` has no count of them.
    if trial.site.read("stderr").matches("subscribed to").count() > 1 {
        return Err(Violation::Disturbed);
    }
    Ok(())
}

fn bad_login(trial: &mut Trial) -> Result {
    trial.configure(Credentials::WrongPassword, "")?;
    if !trial.fixture.node_listens() {
        trial.check_validate_fails("login", "login")?;
    }
    trial.start_node()?;
    if trial.fixture.node_listens() {
        let relay = trial.relay()?;
        let direction = trial.fixture.to_far_end();
        let before = relay.bytes(direction);
        publish(trial, 10)?;
        trial.wait("the caller has had its answer", |_| Ok(relay.bytes(direction) > before))?;
    } else {
        publish(trial, 10)?;
        wait_for_trouble(trial, "`status` reports the bad login")?;
    }
    trial.check_count(ACCEPTED, 0)?;
    trial.stop_node()?;
    trial.check_password_hidden()?;
    trial.configure(Credentials::Valid, "")?;
    trial.start_node()?;
    finish(trial)
}

fn poison(trial: &mut Trial) -> Result {
    let mut records = trial.events(20);
    records.insert(10, POISON.into());
    trial.bad = 1;
    trial.fixture.far_end.publish(&records)?;
    trial.start_node()?;
    finish(trial)
}

fn hang(trial: &mut Trial) -> Result {
    trial.start_node()?;
    accept(trial, 10)?;
    trial.wait_until_well()?;
    trial.doubt_all_after(0);
    let relay = trial.relay()?;
    let direction = trial.fixture.to_node();
    relay.stall(direction);
    let before = relay.bytes(direction);
    publish(trial, 10)?;
    if trial.fixture.node_listens() {
        trial.wait("a record is held up", |_| Ok(relay.bytes(direction) > before))?;
    }
    wait_for_trouble(trial, "`status` reports the silence")?;
    relay.flow();
    finish(trial)
}

/// The node is also killed while it is full, when it may be holding records that it has no room for.
fn full_queue(trial: &mut Trial) -> Result {
    trial.configure(Credentials::Valid, SMALL_QUEUE)?;
    trial.start_node()?;
    publish(trial, 100)?;
    trial.wait_until_nearly_full()?;
    if !trial.fixture.profile.says_not_now {
        wait_for_trouble(trial, "`status` reports the wait for room")?;
    }
    trial.kill_node();
    let stored = trial.count(ACCEPTED)?;
    check_nothing_acknowledged_early(trial, stored)?;
    trial.doubt_all_after(0);
    trial.start_node()?;
    finish(trial)
}

fn kill_before_sync(trial: &mut Trial) -> Result {
    trial.start_node()?;
    accept(trial, 10)?;
    trial.doubt_all_after(0);
    if let Some(node) = &trial.node {
        node.kill_at_next_write()?;
    }
    publish(trial, 1)?;
    trial.wait("the node has tried to write the record", |trial| {
        Ok(trial.node.as_mut().map_or(Ok(true), Node::has_ended)?)
    })?;
    trial.kill_node();
    trial.check_count(ACCEPTED, 10)?;
    check_nothing_acknowledged_early(trial, 10)?;
    trial.start_node()?;
    finish(trial)
}

fn kill_before_acknowledgement(trial: &mut Trial) -> Result {
    trial.start_node()?;
    accept(trial, 10)?;
    trial.doubt_all_after(0);
    accept_unacknowledged(trial)?;
    trial.kill_node();
    trial.fixture.reset_relay();
    if unacknowledged_without_node(trial)? == 0 {
        return Err(Violation::NotHeld);
    }
    trial.start_node()?;
    finish(trial)
}

/// Not every far end can say what it has heard. But acknowledgements go in order, so once a later record has been
/// accepted, those of the first ten have gone out.
fn kill_after_acknowledgement(trial: &mut Trial) -> Result {
    trial.start_node()?;
    accept(trial, 10)?;
    accept(trial, 1)?;
    trial.wait("the far end has heard", |trial| Ok(unacknowledged(trial)?.unwrap_or(0) == 0))?;
    trial.kill_node();
    trial.doubt_all_after(10);
    trial.start_node()?;
    finish(trial)
}

fn crash(trial: &mut Trial) -> Result {
    trial.start_node()?;
    accept(trial, 10)?;
    trial.doubt_all_after(0);
    if trial.fixture.relay().is_some() {
        accept_unacknowledged(trial)?;
    }
    publish(trial, 50)?;
    trial.fixture.stop()?;
    trial.fixture.reset_relay();
    trial.fixture.start()?;
    finish(trial)
}

fn kills(trial: &mut Trial) -> Result {
    trial.kill_often(ACCEPTED, publish)?;
    finish(trial)
}

fn publish(trial: &mut Trial, count: u64) -> Result {
    let records = trial.events(count);
    Ok(trial.fixture.far_end.publish(&records)?)
}

fn accept(trial: &mut Trial, count: u64) -> Result {
    publish(trial, count)?;
    wait_until_accepted(trial)
}

/// Publishes one record, and waits until the node has synced it and the far end has not heard.
fn accept_unacknowledged(trial: &mut Trial) -> Result {
    let direction = trial.fixture.to_far_end();
    trial.relay()?.stall(direction);
    publish(trial, 1)?;
    trial.hold_acknowledgement(direction, |trial| Ok(trial.count(ACCEPTED)? >= trial.sent_count()))
}

fn wait_until_accepted(trial: &mut Trial) -> Result {
    trial.wait("the records are accepted", |trial| Ok(trial.count(ACCEPTED)? >= trial.sent_count()))
}

/// A node that only listens cannot know what keeps its callers away, so nothing is expected of it.
fn wait_for_trouble(trial: &mut Trial, what: &'static str) -> Result {
    if trial.fixture.node_listens() {
        return Ok(());
    }
    trial.wait_for_problem(what, |status| status["listeners"]["in"]["trouble"].is_string())
}

/// How many records the far end still holds for the node. One that keeps all of its records waits for none.
fn unacknowledged(trial: &mut Trial) -> Result<Option<u64>> {
    if trial.fixture.profile.keeps_records {
        Ok(Some(0))
    } else {
        Ok(trial.fixture.far_end.unacknowledged()?)
    }
}

/// Just after a kill, the far end may still count the node as connected.
fn unacknowledged_without_node(trial: &mut Trial) -> Result<u64> {
    let mut count = None;
    trial.wait("the far end has noticed that the node is gone", |trial| {
        count = trial.fixture.far_end.unacknowledged()?;
        Ok(count.is_some())
    })?;
    Ok(count.unwrap_or_default())
}

/// Each record must be at the far end, among those that the stopped node has `stored`, or both.
fn check_nothing_acknowledged_early(trial: &mut Trial, stored: u64) -> Result {
    if trial.fixture.profile.keeps_records {
        return Ok(());
    }
    let unacknowledged = unacknowledged_without_node(trial)?;
    match trial.sent_count().saturating_sub(unacknowledged + stored) {
        0 => Ok(()),
        missing => Err(Violation::AcknowledgedEarly(missing)),
    }
}

/// The numbers in the file. A listener that passes records on without the map leaves them as JSON.
fn delivered(trial: &Trial) -> Vec<u64> {
    let number = |line: &str| match serde_json::from_str::<Value>(line) {
        Ok(event) => event["n"].as_u64(),
        Err(_) => line.split_once(',')?.0.parse().ok(),
    };
    trial.site.read("out").lines().filter_map(number).collect()
}

/// Checks the promises that every case shares. Order is one of them, so a last record shows that all others have had their turn.
fn finish(trial: &mut Trial) -> Result {
    let last = trial.sent.end;
    publish(trial, 1)?;
    trial.site.ok("transport start t")?;
    trial.wait("the last record has arrived", |trial| Ok(delivered(trial).contains(&last)))?;
    trial.wait("the queue is empty", |trial| Ok(trial.count(DEPTH)? == 0))?;
    let given_back = trial.fixture.far_end.rejected()?;
    trial.check_set_aside(given_back, POISON)?;
    let arrived = delivered(trial);
    trial.check_arrivals(arrived.clone())?;
    trial.check_count(ACCEPTED, arrived.len() as u64)?;
    if given_back > 0 {
        trial.site.ok("status --acknowledge")?;
    }
    trial.wait_until_well()?;
    trial.stop_node()?;
    trial.wait("every record is acknowledged", |trial| Ok(unacknowledged(trial)? == Some(0)))
}
