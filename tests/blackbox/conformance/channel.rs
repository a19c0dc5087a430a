//! Another node: as the receiver of a `node` transport, and as the sender to a `channel` or a `requester` listener.

use std::io;

use rustix::process::{Pid, Signal, kill_process};
use towline_conformance::{
    Case, Credentials, FarEnd, Guarantee, MAP, MAX_MESSAGE_BYTES, POISON, Profile, Route, Settings,
};

use super::{TlsPort, check_destination, check_source, host_and_port};
use crate::support::*;

struct Receiver {
    site: Site,
    node: Option<Node>,
    relay: Relay,
    tls: TlsPort,
    taken: Vec<u64>,
}

impl Receiver {
    fn new() -> Self {
        let relay = Relay::to(free_address()).unwrap();
        let receiver =
            Self { site: Site::manager(""), node: None, relay, tls: TlsPort::new(), taken: Vec::new() };
        receiver.tls.authority.install_server(&receiver.site, receiver.tls.address);
        receiver.configure("unlimited");
        receiver
    }

    fn configure(&self, max_depth: &str) {
        let terms = format!("token: secret, receive: {{max_message_length: {MAX_MESSAGE_BYTES}B}}");
        let tls = "tls: {cert_file: server.pem, key_file: server.key}";
        self.site.write(
            "more.yaml",
            format!(
                "listeners:
  plain: {{from: {{channel: {{bind: '{}', channels: PLAIN, {terms}}}}}}}
  secure: {{from: {{channel: {{bind: '{}', channels: SECURE, {terms}, {tls}}}}}}}
queues: {{Q: {{local: {{max_depth: {max_depth}}}}}}}",
                self.relay.target, self.tls.address
            ),
        );
    }
}

impl FarEnd for Receiver {
    fn profile(&self) -> Profile {
        Profile::new("node", Guarantee::ExactlyOnce, Route::NodeDials(self.relay.clone()))
            .except(&[Case::Poison], "a receiver refuses a message only for its length")
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let (address, tls) = self.tls.choose(credentials, &self.relay);
        let channel = if tls.is_empty() { "PLAIN" } else { "SECURE" };
        let login = format!("{}, token: {}, {tls}", host_and_port(address), credentials.password());
        Settings::new(format!("{{node: {{manager: HUB, channel: {channel}, queue: Q, {login}}}}}"))
    }

    fn prepare(&mut self, site: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.tls.install(site);
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        self.node = Some(self.site.start());
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.node = None;
        Ok(())
    }

    fn set_frozen(&mut self, is_frozen: bool) -> io::Result<()> {
        let process = Pid::from_child(&self.node.as_ref().unwrap().child);
        Ok(kill_process(process, if is_frozen { Signal::STOP } else { Signal::CONT })?)
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        if is_full {
            self.site.ok("queue put Q --text 0,filler");
        }
        self.configure(if is_full { "1" } else { "unlimited" });
        self.site.ok("reload");
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        self.taken.extend(self.site.take_numbers("Q"));
        Ok(self.taken.clone())
    }
}

#[test]
fn destination() {
    check_destination(Receiver::new());
}

/// A sender stops when its receiver has lost its data, so each case has a new one.
struct Sender {
    /// Whether it waits for a requester, rather than dialling.
    is_server: bool,
    site: Site,
    node: Option<Node>,
    relay: Relay,
}

impl Sender {
    fn new(is_server: bool) -> Self {
        Self { is_server, site: Site::empty(), node: None, relay: Relay::to(free_address()).unwrap() }
    }
}

impl FarEnd for Sender {
    fn profile(&self) -> Profile {
        if self.is_server {
            let route = Route::NodeDials(self.relay.clone());
            Profile { says_not_now: true, ..Profile::new("requester", Guarantee::ExactlyOnce, route) }
        } else {
            Profile::new("channel", Guarantee::ExactlyOnce, Route::NodeListens(self.relay.clone()))
        }
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let terms = format!("queues: Q, token: {}, receive: {{heartbeat: 1s}}", credentials.password());
        let connector = if self.is_server {
            let server = host_and_port(self.relay.address);
            format!("{{requester: {{{server}, manager: HUB, channel: C, interval: 20ms, {terms}}}}}")
        } else {
            format!("{{channel: {{bind: '{}', channels: C, {terms}}}}}", self.relay.target)
        };
        Settings { connector, sections: format!("{MAP}\nqueues: {{Q: {{remote: {{transport: t}}}}}}") }
    }

    /// The queue BAD leads to one that the receiver does not have, which is what makes a message bad on a channel.
    fn prepare(&mut self, _: &towline_conformance::Site, _: Case) -> io::Result<()> {
        let was_started = self.node.take().is_some();
        self.site = Site::manager(
            "queues: {GOOD: {remote: {transport: t}}, BAD: {remote: {transport: t, queue: MISSING}}}",
        );
        let dialling = if self.is_server {
            let listener =
                format!("{{channel: {{bind: '{}', channels: C, token: secret}}}}", self.relay.target);
            self.site.extend(&format!("listeners: {{in: {{from: {listener}}}}}"));
            "server: true".into()
        } else {
            format!("{}, token: secret", host_and_port(self.relay.address))
        };
        let to = format!("{{node: {{{dialling}, manager: TOWLINE, channel: C, queue: Q}}}}");
        self.site.extend(&format!("transports: {{t: {{to: {to}}}}}"));
        if was_started { self.start() } else { Ok(()) }
    }

    fn start(&mut self) -> io::Result<()> {
        self.node = Some(self.site.start());
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.node = None;
        Ok(())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        for records in records.chunk_by(|one, next| one != POISON && next != POISON) {
            self.site.write("records", records.join("\n"));
            self.site.ok(&format!("queue put {} records", if records[0] == POISON { "BAD" } else { "GOOD" }));
        }
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(self.site.transport()["depth"].as_u64())
    }
}

#[test]
fn listener() {
    check_source(Sender::new(false));
}

#[test]
fn requester() {
    check_source(Sender::new(true));
}
