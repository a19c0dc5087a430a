//! RabbitMQ, which the test reads and fills in RabbitMQ's own protocol.

use std::io;

use rustix::process::Signal;
use towline_conformance::{Case, Credentials, FarEnd, Guarantee, Profile, Settings};

use super::real_server::RealServer;
use super::{check_destination, check_source};
use crate::support::rabbit::Rabbit;
use crate::support::*;

/// How many messages the queue `small` holds.
const SMALL: u64 = 10;

struct RabbitMq {
    real: RealServer,
    is_source: bool,
    queue: &'static str,
    taken: Vec<u64>,
}

impl RabbitMq {
    fn new(is_source: bool) -> Self {
        Self { real: RealServer::new("rabbitmq"), is_source, queue: "", taken: Vec::new() }
    }

    fn client(&self) -> Rabbit {
        Rabbit::connect(&self.real.server)
    }
}

impl FarEnd for RabbitMq {
    fn profile(&self) -> Profile {
        let profile = self.real.profile("amqp", Guarantee::AtLeastOnce);
        if self.is_source {
            return profile;
        }
        profile.except(&[Case::Poison], "RabbitMQ refuses a message only for its length")
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let map = if self.is_source { "map: m," } else { "" };
        let login = self.real.login(credentials);
        let mut settings =
            Settings::new(format!("{{amqp: {{address: /queues/{}, {map} {login}}}}}", self.queue));
        // RabbitMQ's own protocol shows a body as it is only if it is bytes.
        settings.sections =
            settings.sections.replace("transport: t,", "transport: t, write: {encoding: latin-1},");
        settings
    }

    fn prepare(&mut self, site: &towline_conformance::Site, case: Case) -> io::Result<()> {
        self.real.tls.install(site);
        self.queue = if case == Case::FullFarEnd { "small" } else { "out" };
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        self.real.server.start();
        // Killed before it has saved a new queue's name, it would come back with that queue broken.
        let names = self.real.server.home.path("data/rabbit@localhost/quorum/rabbit@localhost/names.dets");
        eventually("it has saved its queues' names", || {
            std::fs::read(&names).is_ok_and(|names| memchr::memmem::find(&names, b"%2F_out").is_some())
        });
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.real.server.end(Signal::KILL);
        Ok(())
    }

    fn set_frozen(&mut self, is_frozen: bool) -> io::Result<()> {
        self.real.set_frozen(is_frozen);
        Ok(())
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        if is_full {
            self.client().publish(self.queue, 0..SMALL);
        } else {
            self.client().purge(self.queue);
        }
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        let mut client = self.client();
        while let Some(body) = client.take(self.queue) {
            self.taken.extend(numbers(str::from_utf8(&body).unwrap()));
        }
        Ok(self.taken.clone())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        let mut client = self.client();
        for record in records {
            client.publish_with(self.queue, &[], "event", record.as_bytes());
        }
        Ok(())
    }

    /// RabbitMQ does not say how many messages its consumers hold.
    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        let (ready, consumers) = self.client().inspect(self.queue);
        Ok((consumers == 0).then_some(ready.into()))
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn destination() {
    check_destination(RabbitMq::new(false));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn source() {
    check_source(RabbitMq::new(true));
}
