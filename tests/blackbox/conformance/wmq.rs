//! The stand-ins for IBM MQ's queue manager and its REST interface.

mod live;

use std::io;
use std::path::Path;

use towline_conformance::{
    Case, Credentials, FarEnd, Guarantee, MAX_MESSAGE_BYTES, Profile, Route, Settings,
};

use super::http::WebServer;
use super::{check_destination, check_source, host_and_port};
use crate::support::mq::{Manager, MqMessage};
use crate::support::*;

struct QueueManager {
    is_source: bool,
    manager: Manager,
    relay: Relay,
    /// Where the stand-in for IBM's library is built.
    library: Site,
}

impl QueueManager {
    fn new(is_source: bool) -> Self {
        let manager = Manager::up();
        manager.change("Q", |queue| {
            queue.max_length = Some(MAX_MESSAGE_BYTES);
            queue.backout_threshold = 3;
            queue.backout_queue = "BACKOUT";
        });
        let library = Site::empty();
        library.install_mq();
        Self { is_source, relay: Relay::to(manager.address).unwrap(), manager, library }
    }
}

fn profile(is_source: bool, relay: &Relay) -> Profile {
    let profile = Profile::new("wmq", Guarantee::ExactlyOnce, Route::NodeDials(relay.clone()));
    if is_source {
        return profile;
    }
    profile
        .except(
            &[Case::Poison],
            "a queue manager refuses a message for its length or its fields, and never for its text",
        )
        .except(&[Case::BadCertificate], "TLS is the work of IBM's library, and the channel has none")
}

fn settings(is_source: bool, relay: &Relay, login: &str, library: &Path) -> Settings {
    Settings::new(format!(
        "{{wmq: {{{}, manager: QM1, channel: APP.SVRCONN, queue: Q, {login}, heartbeat: 5s, library: '{}', {}}}}}",
        host_and_port(relay.address),
        library.display(),
        if is_source { "map: m" } else { "state_queue: STATE" }
    ))
}

impl FarEnd for QueueManager {
    fn profile(&self) -> Profile {
        profile(self.is_source, &self.relay)
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let login = format!("user: app, password: {}", credentials.password());
        settings(self.is_source, &self.relay, &login, &self.library.path("libmqm_r.so"))
    }

    fn prepare(&mut self, _: &towline_conformance::Site, _: Case) -> io::Result<()> {
        for queue in ["Q", "STATE", "BACKOUT"] {
            self.manager.take(queue);
        }
        Ok(())
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        self.manager.change("Q", |queue| queue.max_depth = is_full.then_some(0));
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        Ok(self.manager.numbers())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        for record in records {
            self.manager.put("Q", MqMessage::new("MQSTR", 1208, record.as_str()));
        }
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(Some(self.manager.depth("Q") as u64))
    }

    fn rejected(&mut self) -> io::Result<u64> {
        Ok(self.manager.depth("BACKOUT") as u64)
    }
}

#[test]
fn destination() {
    check_destination(QueueManager::new(false));
}

#[test]
fn source() {
    check_source(QueueManager::new(true));
}

#[test]
fn rest_destination() {
    let settings = "url: 'URL', manager: QM1, queue: Q, user: app, password: PASSWORD";
    check_destination(WebServer::new("wmq_rest", settings));
}
