//! The cases for a destination. The suite gives the node events with `send`, and asks the far end what has arrived.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::trial::{self, ACCEPTED, DEPTH, Result, SMALL_QUEUE, Steps, Trial, event};
use crate::{Case, Credentials, MAX_MESSAGE_BYTES, POISON, Violation};

/// The outage comes first, since the far end is stopped then and may be slow to start.
pub(crate) const CASES: &[(Case, Steps)] = &[
    (Case::Outage, outage),
    (Case::Validate, trial::validate),
    (Case::Steady, steady),
    (Case::BadLogin, bad_login),
    (Case::BadCertificate, bad_certificate),
    (Case::Poison, poison),
    (Case::Oversized, oversized),
    (Case::Hang, hang),
    (Case::FullQueue, full_queue),
    (Case::FullFarEnd, full_far_end),
    (Case::KillBeforeAcknowledgement, kill_before_acknowledgement),
    (Case::KillAfterAcknowledgement, kill_after_acknowledgement),
    (Case::Crash, crash),
    (Case::Kills, kills),
];

const DELIVERED: &str = "/transports/t/ledger/delivered";
const DEAD_LETTERED: &str = "/transports/t/ledger/dead_lettered";

fn outage(trial: &mut Trial) -> Result {
    trial.check_validate_fails(trial.fixture.profile.outage_stage, "")?;
    trial.start_node()?;
    send(trial, 100)?;
    wait_for_failure(trial, "`status` reports the outage", Value::is_object)?;
    trial.wait_for_status("it stores and forwards", |status| {
        status["transports"]["t"]["storing_and_forwarding"] == true
    })?;
    // A server that is still starting may take a batch and not answer in time.
    trial.doubt_all_after(0);
    trial.fixture.start()?;
    finish(trial)?;
    trial.check_validate_passes()
}

fn steady(trial: &mut Trial) -> Result {
    trial.start_node()?;
    deliver(trial, 100)?;
    trial.check_validate_passes()?;
    send(trial, 100)?;
    finish(trial)
}

fn bad_login(trial: &mut Trial) -> Result {
    trial.configure(Credentials::WrongPassword, "")?;
    trial.check_validate_fails("login", "login")?;
    held_until_mended(trial, Credentials::Valid)
}

fn bad_certificate(trial: &mut Trial) -> Result {
    trial.configure(Credentials::UntrustedCertificate, "")?;
    trial.check_validate_fails("tls", "`tls.ca_file`")?;
    held_until_mended(trial, Credentials::TrustedCertificate)
}

fn held_until_mended(trial: &mut Trial, mended: Credentials) -> Result {
    trial.start_node()?;
    send(trial, 10)?;
    wait_for_failure(trial, "`status` says that it is misconfigured", |error| {
        error["kind"] == "misconfigured"
    })?;
    trial.check_count(DEPTH, 10)?;
    trial.stop_node()?;
    trial.check_password_hidden()?;
    trial.configure(mended, "")?;
    trial.start_node()?;
    finish(trial)
}

fn poison(trial: &mut Trial) -> Result {
    one_is_set_aside(trial, POISON)
}

/// The text is a run of hashes, so that compression cannot bring it within the limit.
fn oversized(trial: &mut Trial) -> Result {
    let mut hasher = DefaultHasher::new();
    let mut text = String::new();
    for index in 0..2 * MAX_MESSAGE_BYTES {
        index.hash(&mut hasher);
        text.push(char::from(b'a' + (hasher.finish() % 26) as u8));
    }
    one_is_set_aside(trial, &text)
}

/// The bad message is in the middle of a batch, and the others must still arrive once each.
fn one_is_set_aside(trial: &mut Trial, text: &str) -> Result {
    trial.start_node()?;
    trial.site.ok("transport stop t")?;
    let mut events = trial.events(60);
    events.insert(30, event(bad_number(trial), text));
    trial.bad = 1;
    submit(trial, &events)?;
    trial.site.ok("transport start t")?;
    finish(trial)
}

fn hang(trial: &mut Trial) -> Result {
    trial.configure(Credentials::Valid, "timeouts: {connection: 1s, execution: 1s}")?;
    trial.doubt_all_after(0);
    trial.start_node()?;
    deliver(trial, 10)?;
    if let Some(relay) = trial.fixture.relay() {
        relay.stall(trial.fixture.to_far_end());
    }
    trial.fixture.far_end.set_frozen(true)?;
    // The far end is thawed whatever happens, since later cases need it.
    let while_frozen = send_while_frozen(trial);
    trial.fixture.far_end.set_frozen(false)?;
    while_frozen?;
    if let Some(relay) = trial.fixture.relay() {
        relay.flow();
    }
    finish(trial)
}

fn send_while_frozen(trial: &mut Trial) -> Result {
    send(trial, 10)?;
    // With no connection, a connector may be able to tell at once why it would have to wait.
    let cause = if trial.fixture.relay().is_some() { "within 1s" } else { "" };
    wait_for_failure(trial, "it has given up waiting", |error| error.to_string().contains(cause))?;
    send(trial, 10)?;
    trial.check_count(DEPTH, 20)
}

fn full_queue(trial: &mut Trial) -> Result {
    trial.configure(Credentials::Valid, SMALL_QUEUE)?;
    trial.start_node()?;
    trial.site.ok("transport stop t")?;
    trial.wait("the full queue turns events away", |trial| match send(trial, 5) {
        Err(Violation::Command { .. }) => Ok(true),
        sent => sent.map(|()| false),
    })?;
    trial.sent.end -= 5;
    trial.wait_until_nearly_full()?;
    trial.site.ok("transport start t")?;
    wait_until_empty(trial)?;
    send(trial, 5)?;
    finish(trial)
}

/// Only one message waits, since a broker that finds room in the middle of a batch may take its later messages first.
fn full_far_end(trial: &mut Trial) -> Result {
    trial.start_node()?;
    trial.fixture.far_end.set_full(true)?;
    let while_full = send(trial, 1).and_then(|()| {
        wait_for_failure(trial, "`status` shows the full far end as a `NotNow` failure", |error| {
            error["kind"] == "not_now"
        })
    });
    trial.fixture.far_end.set_full(false)?;
    while_full?;
    wait_until_empty(trial)?;
    send(trial, 5)?;
    finish(trial)
}

fn kill_before_acknowledgement(trial: &mut Trial) -> Result {
    trial.start_node()?;
    deliver(trial, 10)?;
    trial.doubt_all_after(10);
    send_unacknowledged(trial)?;
    trial.kill_node();
    trial.fixture.reset_relay();
    trial.start_node()?;
    send(trial, 10)?;
    finish(trial)
}

/// The removal of a delivered message rides on the node's next sync. The first kill comes after that sync, so nothing may
/// be repeated. The second does not wait for it.
fn kill_after_acknowledgement(trial: &mut Trial) -> Result {
    trial.start_node()?;
    deliver(trial, 10)?;
    trial.site.ok("transport stop t")?;
    send(trial, 10)?;
    trial.kill_node();
    trial.start_node()?;
    trial.site.ok("transport start t")?;
    wait_until_empty(trial)?;
    trial.kill_node();
    trial.doubt_all_after(10);
    trial.start_node()?;
    send(trial, 10)?;
    finish(trial)
}

/// The first crash loses an acknowledgement for certain. The others fall wherever the backlog has got to.
fn crash(trial: &mut Trial) -> Result {
    trial.configure(Credentials::Valid, "batch: {max_messages: 20}")?;
    trial.doubt_all_after(0);
    trial.start_node()?;
    for round in 0..3 {
        deliver(trial, 1)?;
        if round == 0 && trial.fixture.relay().is_some() {
            send_unacknowledged(trial)?;
        }
        send(trial, 999)?;
        trial.fixture.stop()?;
        trial.fixture.reset_relay();
        trial.fixture.start()?;
    }
    finish(trial)
}

fn kills(trial: &mut Trial) -> Result {
    trial.configure(Credentials::Valid, "batch: {max_messages: 5}")?;
    trial.kill_often(DELIVERED, send)?;
    finish(trial)
}

/// Sends one message, and waits until the far end has it and the node has not heard.
fn send_unacknowledged(trial: &mut Trial) -> Result {
    let number = trial.sent.end;
    let direction = trial.fixture.to_node();
    trial.relay()?.stall(direction);
    send(trial, 1)?;
    trial.hold_acknowledgement(direction, |trial| Ok(trial.fixture.far_end.received()?.contains(&number)))?;
    if trial.count(DEPTH)? == 0 { Err(Violation::NotHeld) } else { Ok(()) }
}

/// A number in the case's own range, beyond those of its good messages.
fn bad_number(trial: &Trial) -> u64 {
    trial.sent.start + 9_999
}

fn submit(trial: &Trial, events: &[String]) -> Result {
    trial.site.write("events.jsonl", events.join("\n"))?;
    trial.site.ok("send m events.jsonl").map(drop)
}

fn send(trial: &mut Trial, count: u64) -> Result {
    let events = trial.events(count);
    submit(trial, &events)
}

fn deliver(trial: &mut Trial, count: u64) -> Result {
    send(trial, count)?;
    wait_until_empty(trial)
}

fn wait_until_empty(trial: &mut Trial) -> Result {
    trial.wait("the queue is empty", |trial| Ok(trial.count(DEPTH)? == 0))
}

/// Waits until the transport's last error is as expected, and is listed as a problem.
fn wait_for_failure(trial: &mut Trial, what: &'static str, is_expected: impl Fn(&Value) -> bool) -> Result {
    trial.wait_for_problem(what, |status| {
        let transport = &status["transports"]["t"];
        transport["is_failing"] == true && is_expected(&transport["last_error"])
    })
}

/// Checks the promises that every case shares.
fn finish(trial: &mut Trial) -> Result {
    wait_until_empty(trial)?;
    let bad_number = bad_number(trial).to_string();
    trial.check_set_aside(0, &bad_number)?;
    let arrived = trial.fixture.far_end.received()?;
    trial.check_arrivals(arrived)?;
    trial.check_count(ACCEPTED, trial.sent_count() + trial.bad)?;
    trial.check_count(DELIVERED, trial.sent_count())?;
    trial.check_count(DEAD_LETTERED, trial.bad)?;
    trial.wait_until_well()?;
    trial.stop_node()
}
