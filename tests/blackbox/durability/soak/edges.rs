//! The soak's smaller streams, which come from each kind of source that needs no server. They all go through JavaScript,
//! and out through a connector in Python.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use super::post_until_accepted;
use crate::support::*;

pub const CALLERS: u64 = 8;
/// In each round, each stream has so many events, and so many files of that length are dropped.
const EACH: u64 = 10;
/// The followed file, the polled API, the connector plugin, the callers and the dropped files.
const STREAMS: u64 = 3 + CALLERS + EACH;

const JAVASCRIPT: &str = "export const line = (event) => `${event.n},${event.text}`;";
const PYTHON: &str = r#"
import http.client, os

class Source:
    def __init__(self, config, position):
        self.next, self.limit = position or 0, config["limit"]
    def poll(self):
        start, self.next = self.next, os.path.getsize(self.limit)
        return [{"n": n, "text": "plugin"} for n in range(start, self.next)], self.next

class Destination:
    def __init__(self, config):
        self.connection = http.client.HTTPConnection(config["address"])
    def send(self, messages):
        self.connection.request("POST", "/", b"\n".join(message.payload for message in messages))
        self.connection.getresponse().read()
"#;

pub struct Edges<'a> {
    site: &'a Site,
    api: Api,
    rounds: AtomicU64,
    pub events_per_round: u64,
}

impl<'a> Edges<'a> {
    /// Writes `edges.yaml`, whose transport `v` delivers to this address. It has a listener for each of the further `sources`.
    pub fn new(site: &'a Site, to: SocketAddr, sources: &[String]) -> Self {
        let (address, limit) = (free_address(), site.path("limit").display().to_string());
        site.stage_script("line.js", JAVASCRIPT);
        site.stage_script("ends.py", PYTHON);
        site.write("limit", "");
        site.write("log/rows.csv", "n,text\n");
        let listener = |(index, source)| format!("further{index}: {{from: {{{source}}}}}");
        let further = Vec::from_iter(sources.iter().enumerate().map(listener)).join("\n               ");
        let yaml = format!(
            "listeners:
               {further}
               followed: {{from: {{file: {{folder: log, follow: true, map: edge}}}}}}
               dropped: {{from: {{file: {{folder: drop, settle: 40ms, map: edge}}}}}}
               polled: {{from: {{http_poll: {{url: 'http://{address}/?after={{{{ cursor }}}}', auth: {{bearer: secret}}, cursor: id, every: 100ms, map: edge}}}}}}
               plugged: {{from: {{custom: {{plugin: ends.py, config: {{limit: '{limit}'}}, map: edge}}}}}}\n\
             maps: {{edge: {{transport: v, inputs: {{n: int64, text: string}}, payload: {{custom: line.js}}}}}}\n\
             transports: {{v: {{to: {{custom: {{plugin: ends.py, config: {{address: '{to}'}}}}}}}}}}"
        );
        site.write("edges.yaml", yaml);
        let events_per_round = (STREAMS + sources.len() as u64) * EACH;
        Self { site, api: Api::at(address), rounds: AtomicU64::new(0), events_per_round }
    }

    /// Gives each stream its events for one more round, and returns their numbers.
    pub fn add_round(&self) -> Range<u64> {
        let round = self.rounds.fetch_add(1, SeqCst);
        let numbers = round * EACH..(round + 1) * EACH;
        for n in numbers.clone() {
            self.site.append("log/rows.csv", format!("{n},followed\n"));
            self.site.append("limit", ".");
            self.api.add(json!({"n": n, "text": "polled"}));
            self.site.write(
                "drop/next.tmp",
                String::from_iter((0..EACH).map(|row| order(row, &format!("file {n}")))),
            );
            std::fs::rename(self.site.path("drop/next.tmp"), self.site.path(&format!("drop/{n}.jsonl")))
                .unwrap();
        }
        numbers
    }

    /// Posts one caller's events singly, as their rounds come.
    pub fn call(&self, address: SocketAddr, caller: u64, rounds: u64) {
        for n in 0..rounds * EACH {
            eventually("its round has come", || n / EACH < self.rounds.load(SeqCst));
            let body = order(n, &format!("caller {caller}"));
            post_until_accepted(address, "/maps/edge", &format!("{caller}-{n}"), &body, || {});
        }
    }
}
