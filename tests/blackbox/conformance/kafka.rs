//! Kafka.

use std::io;

use rustix::process::Signal;
use towline_conformance::{Case, Credentials, FarEnd, Guarantee, Profile, Settings};

use super::real_server::RealServer;
use super::{check_destination, check_source};
use crate::support::kafka::KafkaClient;
use crate::support::*;

const TOPIC: &str = "events";

struct Kafka {
    real: RealServer,
    is_source: bool,
    has_topic: bool,
    published: u64,
}

impl Kafka {
    fn new(is_source: bool) -> Self {
        let mut real = RealServer::new("kafka");
        real.server.variables.push(("ADVERTISED", real.relay.address.to_string()));
        Self { real, is_source, has_topic: false, published: 0 }
    }

    fn client(&self) -> KafkaClient {
        KafkaClient::connect(self.real.server.address)
    }

    /// The transport must keep its order among several partitions. A listener has an order only within one.
    fn partitions(&self) -> i32 {
        if self.is_source { 1 } else { 3 }
    }
}

impl FarEnd for Kafka {
    fn profile(&self) -> Profile {
        if self.is_source {
            // A lone node repeats nothing, since it stores its offsets with its events.
            return self.real.profile("kafka", Guarantee::ExactlyOnce);
        }
        self.real
            .profile("kafka", Guarantee::AtLeastOnce)
            .except(&[Case::Poison], "a topic that is not compacted refuses a record only for its length")
            .except(&[Case::FullFarEnd], "a topic is never full, since it drops its oldest records")
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let own = if self.is_source { "group: g, map: m, session_timeout: 3s," } else { "" };
        Settings::new(format!("{{kafka: {{topic: {TOPIC}, {own} {}}}}}", self.real.login(credentials)))
    }

    fn prepare(&mut self, site: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.real.tls.install(site);
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        self.real.server.start();
        if !self.has_topic {
            self.client().create_topic(TOPIC, self.partitions());
            self.has_topic = true;
        }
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

    fn received(&mut self) -> io::Result<Vec<u64>> {
        let mut client = self.client();
        let values = (0..self.partitions()).flat_map(|partition| client.read(TOPIC, partition));
        Ok(values.flat_map(|value| numbers(&value)).collect())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.client().produce(TOPIC, records);
        self.published += records.len() as u64;
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(Some(self.published - self.client().committed("g", TOPIC)))
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn destination() {
    check_destination(Kafka::new(false));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn source() {
    check_source(Kafka::new(true));
}
