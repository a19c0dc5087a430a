//! Mosquitto, with its own clients. It acknowledges before it writes to disk, so only an orderly stop keeps what it has confirmed.

use std::fs::{self, File};
use std::io;
use std::process::{Child, Stdio};

use rustix::process::Signal;
use towline_conformance::{Case, Credentials, FarEnd, Guarantee, Profile, Settings};

use super::real_server::RealServer;
use super::{check_destination, check_source};
use crate::support::*;

/// A router picks the topic that the broker denies.
const MAPS: &str = "
routers: {m: {field: text, values: {poison: denied}, maps: allowed}}
maps:
  denied: {transport: t, inputs: {n: int64, kind: {type: string, path: text}}, payload: {ascii: {}}}
  allowed: {transport: t, inputs: {n: int64, text: string, kind: {type: string, default: event}}, payload: {ascii: {}}}";

/// The broker, with a subscriber whose session outlasts a restart.
struct Subscribed {
    real: RealServer,
    subscriber: Child,
    marks: u64,
}

impl Subscribed {
    fn new() -> Self {
        let mut real = RealServer::new("mosquitto");
        let server = &mut real.server;
        server.start();
        let mut subscriber = server.mosquitto("sub", "-c -i reader -t out/#");
        subscriber.stdout(File::create(server.home.path("taken")).unwrap()).stderr(Stdio::null());
        output_of(&mut server.mosquitto("sub", "-c -i reader -t out/# -E"));
        let mut subscribed = Self { real, subscriber: subscriber.spawn().unwrap(), marks: 0 };
        // The subscriber reconnects only if it has once been connected.
        subscribed.received().unwrap();
        subscribed.stop().unwrap();
        subscribed
    }
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        _ = self.subscriber.kill();
        _ = self.subscriber.wait();
    }
}

impl FarEnd for Subscribed {
    fn profile(&self) -> Profile {
        self.real
            .profile("mqtt", Guarantee::AtLeastOnce)
            .except(&[Case::FullFarEnd], "Mosquitto acknowledges and drops what a subscriber has no room for")
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let connector =
            format!("{{mqtt: {{topic: 'out/{{{{ kind }}}}', {}}}}}", self.real.login(credentials));
        Settings { connector, sections: MAPS.into() }
    }

    fn prepare(&mut self, site: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.real.tls.install(site);
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        self.real.server.start();
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.real.server.end(Signal::TERM);
        Ok(())
    }

    fn set_frozen(&mut self, is_frozen: bool) -> io::Result<()> {
        self.real.set_frozen(is_frozen);
        Ok(())
    }

    /// A mark that is published now reaches the subscriber after all that the broker has.
    fn received(&mut self) -> io::Result<Vec<u64>> {
        self.marks += 1;
        let mark = format!("0,mark{}.", self.marks);
        let server = &self.real.server;
        output_of(&mut server.mosquitto("pub", &format!("-t out/mark -m {mark}")));
        eventually("the mark has come", || server.home.read("taken").contains(&mark));
        Ok(numbers(server.home.read("taken").split_once(&mark).unwrap().0))
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn destination() {
    check_destination(Subscribed::new());
}

/// The broker, with a session that waits for the listener.
struct Publisher(RealServer);

impl FarEnd for Publisher {
    fn profile(&self) -> Profile {
        self.0.profile("mqtt", Guarantee::AtLeastOnce)
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let login = self.0.login(credentials);
        Settings::new(format!(
            "{{mqtt: {{topic: 'in/#', client_id: node, keep_alive: 1s, map: m, {login}}}}}"
        ))
    }

    fn start(&mut self) -> io::Result<()> {
        let server = &mut self.0.server;
        let has_session = server.home.path("mosquitto.db").exists();
        server.start();
        if !has_session {
            output_of(&mut server.mosquitto("sub", "-c -i node -t in/# -E"));
        }
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.0.server.end(Signal::TERM);
        Ok(())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        let server = &self.0.server;
        server.home.write("records", records.join("\n") + "\n");
        output_of(server.mosquitto("pub", "-t in/record -l").stdin(File::open(server.home.path("records"))?));
        Ok(())
    }

    /// On SIGUSR1 the broker saves the messages that it still holds, each with its topic.
    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        let saved = self.0.server.home.path("mosquitto.db");
        _ = fs::remove_file(&saved);
        self.0.server.signal(Signal::USR1);
        eventually("the broker has saved its messages", || saved.exists());
        Ok(Some(memchr::memmem::find_iter(&fs::read(saved)?, b"in/record").count() as u64))
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn source() {
    check_source(Publisher(RealServer::new("mosquitto")));
}
