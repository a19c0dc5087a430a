//! Sites with queues and channels, and an application's calls on them.

use std::net::SocketAddr;
use std::ops::Range;

use serde_json::Value;

use super::{Message, Node, Site, eventually, numbers};

pub const TOKEN: &str = "Authorization: Bearer sesame\r\n";

/// Settings for a transport that sends to the queue `Q` of [`Site::hub`], with `more` for its destination.
pub fn to_hub(address: SocketAddr, more: &str) -> String {
    let (host, port) = (address.ip(), address.port());
    format!("to: {{node: {{host: {host}, port: {port}, manager: HUB, channel: C, queue: Q, {more}}}}}")
}

/// Payloads like those that the map `m` makes, one on each line.
pub fn payloads(numbers: Range<u64>) -> String {
    numbers.map(|n| format!("{n},event\n")).collect()
}

impl Site {
    /// A node named HUB whose queues can be read over HTTP. `more` has further sections.
    pub fn manager(more: &str) -> Self {
        let site = Self::empty();
        site.write(
            "towline.yaml",
            "node: {name: HUB}\ninclude: more.yaml\n\
             defaults: {retry: {short_interval: 20ms, long_interval: 50ms, message_interval: 20ms}}\n\
             listeners: {intake: {from: {http: {bind: '127.0.0.1:0', token: sesame}}}}",
        );
        site.write("more.yaml", more);
        site
    }

    /// The same with a listener for the channel `C`, which has these further settings, and with these queues.
    pub fn hub(address: SocketAddr, listener: &str, queues: &str) -> Self {
        let channels = if listener.contains("channels:") { "" } else { "channels: [C]," };
        Self::manager(&format!(
            "listeners: {{in: {{from: {{channel: {{bind: '{address}', {channels} {listener}}}}}}}}}\nqueues: {{{queues}}}\n"
        ))
    }

    /// Adds sections to the included file.
    pub fn extend(&self, more: &str) {
        self.write("more.yaml", format!("{}\n{more}\n", self.read("more.yaml")));
    }

    pub fn ledger(&self, queue: &str) -> Value {
        self.status()["queues"][queue]["ledger"].take()
    }

    #[track_caller]
    pub fn wait_for_depth(&self, queue: &str, depth: u64) {
        eventually(&format!("{queue} has {depth}"), || self.ledger(queue)["queued"] == depth);
    }

    /// A queue's messages, as `queue browse --json` shows them.
    pub fn browse(&self, queue: &str) -> Vec<Value> {
        let shown = self.ok(&format!("queue browse {queue} --json"));
        shown.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Empties a queue, and gives the numbers in its payloads.
    pub fn take_numbers(&self, queue: &str) -> Vec<u64> {
        numbers(&self.ok(&format!("queue get {queue} --all")))
    }

    /// The node's events so far.
    pub fn events(&self) -> Vec<Value> {
        let read = |message: &Value| serde_json::from_str(message["payload"].as_str().unwrap()).unwrap();
        self.browse("NODE.EVENTS").iter().map(read).collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, event: &str, source: &str) -> Value {
        let mut found = None;
        eventually(&format!("{source} has the event {event}"), || {
            found = self.events().into_iter().find(|each| each["event"] == event && each["source"] == source);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log has `{text}`"), || self.read("data/logs/exceptions.log").contains(text));
    }
}

impl Node {
    /// Makes a call such as `GET /queues/Q`, with the token.
    pub fn ask(&self, call: &str) -> Message {
        let mut client = self.client();
        client.begin_call(call, TOKEN, b"").unwrap();
        client.answer().unwrap()
    }

    /// Posts a call under `/queues/` that must succeed.
    #[track_caller]
    pub fn call(&self, path: &str) -> Value {
        let answer = self.ask(&format!("POST /queues/{path}"));
        assert_eq!(answer.status(), 200, "{}", answer.text());
        answer.json()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: impl AsRef<[u8]>) {
        let answer = self.post(&format!("/queues/{path}"), body);
        assert_eq!(answer.status(), 202, "{}", answer.text());
    }
}

/// The payloads in the answer to a get or a browse.
pub fn texts(page: &Value) -> Vec<&str> {
    page["messages"].as_array().unwrap().iter().map(|message| message["payload"].as_str().unwrap()).collect()
}
