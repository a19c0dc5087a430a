//! The sources that ask again and again: PostgreSQL, HTTP, and a file that grows.

use std::io;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};
use towline_conformance::{Case, Credentials, FarEnd, Guarantee, POISON, Profile, Route, Settings};

use super::check_source;
use super::real_server::RealServer;
use crate::support::*;

const NO_ACKNOWLEDGEMENT: &str = "the far end hears no acknowledgement";

/// A record as a row. The one that no map can read has no number.
fn row(record: &str) -> Value {
    serde_json::from_str(record).unwrap_or_else(|_| json!({"n": null, "text": POISON}))
}

struct Table {
    real: RealServer,
    is_outbox: bool,
    /// Each case reads only its own rows.
    case: String,
}

impl Table {
    fn new(is_outbox: bool) -> Self {
        let mut real = RealServer::new("postgres");
        real.server.start();
        real.server.sql("CREATE TABLE parts (id serial PRIMARY KEY, trial text, n bigint, text text)");
        real.server.end(Signal::KILL);
        Self { real, is_outbox, case: String::new() }
    }
}

impl FarEnd for Table {
    fn profile(&self) -> Profile {
        let profile = self.real.profile("postgres", Guarantee::ExactlyOnce);
        if self.is_outbox {
            return profile;
        }
        Profile { keeps_records: true, ..profile }
            .except(&[Case::KillBeforeAcknowledgement], NO_ACKNOWLEDGEMENT)
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let then = if self.is_outbox { "then: 'delete from parts where id = any($1)'," } else { "" };
        Settings::new(format!(
            "{{postgres: {{database: postgres, query: \"select * from parts where trial = '{}'\", cursor: id, {then} \
             every: 20ms, timeout: 3s, map: m, {}}}}}",
            self.case,
            self.real.login(credentials)
        ))
    }

    fn prepare(&mut self, site: &towline_conformance::Site, case: Case) -> io::Result<()> {
        self.case = format!("{case:?}");
        self.real.tls.install(site);
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        self.real.server.start();
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.real.server.end(Signal::KILL);
        Ok(())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        let rows = Value::from_iter(records.iter().map(|record| row(record)));
        self.real.server.sql(&format!(
            "INSERT INTO parts (trial, n, text) SELECT '{}', * FROM json_to_recordset('{rows}') AS (n bigint, text text)",
            self.case
        ));
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(self
            .real
            .server
            .sql(&format!("SELECT count(*) FROM parts WHERE trial = '{}'", self.case))
            .trim()
            .parse()
            .ok())
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn postgres_by_cursor() {
    check_source(Table::new(false));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn postgres_outbox() {
    check_source(Table::new(true));
}

struct Service {
    api: Api,
    relay: Relay,
}

impl FarEnd for Service {
    fn profile(&self) -> Profile {
        let profile = Profile::new("http_poll", Guarantee::ExactlyOnce, Route::NodeDials(self.relay.clone()));
        Profile { keeps_records: true, ..profile }
            .except(&[Case::KillBeforeAcknowledgement], NO_ACKNOWLEDGEMENT)
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        Settings::new(format!(
            "{{http_poll: {{url: 'http://{}/linked?after={{{{ cursor }}}}', auth: {{bearer: {}}}, cursor: id, \
             every: 20ms, timeout: 2s, map: m}}}}",
            self.relay.address,
            credentials.password()
        ))
    }

    fn prepare(&mut self, _: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.api.records.lock().unwrap().clear();
        Ok(())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        records.iter().for_each(|record| self.api.add(row(record)));
        Ok(())
    }
}

#[test]
fn http_poll() {
    let api = Api::up();
    check_source(Service { relay: Relay::to(api.address).unwrap(), api });
}

/// A logger whose folder can be taken away.
struct Logger {
    home: Site,
    case: String,
}

impl Logger {
    fn link(&self) -> PathBuf {
        self.home.path("share")
    }
}

impl FarEnd for Logger {
    fn profile(&self) -> Profile {
        let profile = Profile::new("follow", Guarantee::ExactlyOnce, Route::Local);
        Profile { keeps_records: true, outage_stage: "list", ..profile }
            .except(&[Case::KillBeforeAcknowledgement], NO_ACKNOWLEDGEMENT)
            .except(&[Case::BadLogin], "a folder has no login")
            .except(&[Case::Hang], "a folder cannot be made to hang from outside the node")
    }

    fn settings(&self, _: Credentials) -> Settings {
        let folder = self.link();
        Settings::new(format!(
            "{{file: {{folder: '{}', pattern: {}.jsonl, follow: true, map: m}}}}",
            folder.display(),
            self.case
        ))
    }

    fn prepare(&mut self, _: &towline_conformance::Site, case: Case) -> io::Result<()> {
        self.case = format!("{case:?}");
        self.home.write(&format!("disk/{}.jsonl", self.case), "");
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        std::os::unix::fs::symlink("disk", self.link())
    }

    fn stop(&mut self) -> io::Result<()> {
        std::fs::remove_file(self.link())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.home.append(&format!("disk/{}.jsonl", self.case), records.join("\n") + "\n");
        Ok(())
    }
}

#[test]
fn follow() {
    check_source(Logger { home: Site::empty(), case: String::new() });
}
