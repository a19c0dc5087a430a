//! What maps remember: `previous` and `on_change`.

mod callers;
mod edits;
mod files;
mod limits;
mod previous;
mod recipes;
mod replay;
mod unstored;

use crate::support::*;

/// A transport that delivers nothing until [`delivered`] starts it, so that a kill repeats no message.
const HELD: &str = "to: {file: {path: out}}, initial_state: stopped";

/// Sends a counter's difference for each key, or 0 for the key's first event.
const COUNTER: &str = "
    inputs: {key: string, count: int64}
    previous: {key: key}
    compute: {made: count - previous.count if previous else 0}
    payload: {ascii: {fields: [key, made]}}";

/// Sends each rising edge of `done`.
const EDGE: &str = "
    inputs: {key: string, done: bool, serial: string}
    previous: {key: key}
    when: done and not previous.done
    payload: {ascii: {fields: [serial]}}";

/// A site whose map `p` has these settings.
fn site_with(transport: &str, map: &str) -> Site {
    let site = Site::new(transport);
    set_map(&site, map);
    site
}

fn set_map(site: &Site, map: &str) {
    site.write("more.yaml", format!("maps:\n  p:\n    transport: t{map}\n"));
}

fn count(key: &str, count: i64) -> String {
    format!("{{\"key\":\"{key}\",\"count\":{count}}}\n")
}

fn sample(key: &str, done: bool, serial: &str) -> String {
    format!("{{\"key\":\"{key}\",\"done\":{done},\"serial\":\"{serial}\"}}\n")
}

/// Posts events that must be accepted, and gives how many were filtered out.
#[track_caller]
fn post(node: &Node, events: impl AsRef<[u8]>) -> u64 {
    let answer = node.post("/maps/p", events);
    assert!(answer.status() < 300, "{}", answer.text());
    answer.json()["filtered"].as_u64().unwrap_or(0)
}

/// Has the running node deliver all that is queued, and gives the payloads.
fn delivered(site: &Site) -> Vec<String> {
    site.ok("transport start t");
    site.wait_until("/depth", 0);
    site.read("out").lines().map(Into::into).collect()
}
