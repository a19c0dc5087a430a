//! PostgreSQL.

use std::io;

use rustix::process::Signal;
use towline_conformance::{Case, Credentials, FarEnd, Guarantee, Profile, Settings};

use super::check_destination;
use super::real_server::RealServer;
use crate::support::*;

/// The index limits the length of a text.
const SCHEMA: &str = "
CREATE TABLE results (place serial, n bigint, text text CHECK (text <> 'poison'));
CREATE INDEX ON results (text);
CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'";

struct Postgres(RealServer);

impl Postgres {
    fn new() -> Self {
        let mut real = RealServer::new("postgres");
        real.server.start();
        real.server.sql(SCHEMA);
        real.server.end(Signal::KILL);
        Self(real)
    }
}

impl FarEnd for Postgres {
    fn profile(&self) -> Profile {
        self.0.profile("postgres", Guarantee::ExactlyOnce)
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let login = self.0.login(credentials);
        let mut settings =
            Settings::new(format!("{{postgres: {{database: postgres, table: results, {login}}}}}"));
        settings.sections = settings.sections.replace("ascii", "pairs");
        settings
    }

    fn prepare(&mut self, site: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.0.tls.install(site);
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        self.0.server.start();
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        self.0.server.end(Signal::KILL);
        Ok(())
    }

    fn set_frozen(&mut self, is_frozen: bool) -> io::Result<()> {
        self.0.set_frozen(is_frozen);
        Ok(())
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        self.0.server.sql(if is_full {
            "CREATE TRIGGER no_room BEFORE INSERT ON results EXECUTE FUNCTION no_room()"
        } else {
            "DROP TRIGGER no_room ON results"
        });
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        Ok(numbers(&self.0.server.sql("SELECT n || ',' FROM results ORDER BY place")))
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn destination() {
    check_destination(Postgres::new());
}
