//! An HTTP server, which also stands for IBM MQ's REST interface, and a caller of the `http` listener.

use std::io;

use towline_conformance::{
    Case, Credentials, FarEnd, Guarantee, MAX_MESSAGE_BYTES, POISON, Profile, Route, Settings,
};

use super::caller::{Answer, Caller};
use super::{TlsPort, check_destination, check_source};
use crate::support::*;

pub struct WebServer {
    connector: &'static str,
    /// The connector's settings, with `URL` and `PASSWORD` in their places.
    settings: &'static str,
    sink: Sink,
    relay: Relay,
    tls: TlsPort,
}

impl WebServer {
    pub fn new(connector: &'static str, settings: &'static str) -> Self {
        let sink = Sink::up();
        answer(&sink, "201 Created");
        let tls = TlsPort::new();
        let mut secure = sink.clone();
        secure.address = tls.address;
        secure.start(Some(tls.authority.server(tls.address)));
        Self { connector, settings, relay: Relay::to(sink.address).unwrap(), sink, tls }
    }
}

fn answer(sink: &Sink, when_good: &'static str) {
    sink.answer(move |request| match request.text() {
        _ if request.header("authorization") != Some("Basic YXBwOnNlY3JldA==") => "401 Unauthorized",
        text if text.contains(POISON) => "400 Bad Request",
        text if text.len() > MAX_MESSAGE_BYTES => "413 Content Too Large",
        _ => when_good,
    });
}

impl FarEnd for WebServer {
    fn profile(&self) -> Profile {
        Profile::new(self.connector, Guarantee::AtLeastOnce, Route::NodeDials(self.relay.clone()))
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let (address, tls) = self.tls.choose(credentials, &self.relay);
        let url = format!("{}://{address}", if tls.is_empty() { "http" } else { "https" });
        let settings = self.settings.replace("URL", &url).replace("PASSWORD", credentials.password());
        Settings::new(format!("{{{}: {{{settings}, {tls}}}}}", self.connector))
    }

    fn prepare(&mut self, site: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.tls.install(site);
        Ok(())
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        answer(&self.sink, if is_full { "503 Service Unavailable" } else { "201 Created" });
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        Ok(self.sink.numbers())
    }
}

#[test]
fn destination() {
    let settings = "url: 'URL/', body: lines, auth: {basic: {user: app, password: PASSWORD}}";
    check_destination(WebServer::new("http", settings));
}

/// Each record is its own idempotency key, which makes a retry harmless.
fn post(client: &mut Client, record: &str) -> io::Result<Answer> {
    let headers = format!("Authorization: Bearer secret\r\nIdempotency-Key: {record}\r\n");
    Ok(match client.post("/maps/m", &headers, record)?.status() {
        202 => Answer::Accepted,
        400 | 422 => Answer::Rejected,
        _ => Answer::NotNow,
    })
}

#[test]
fn listener() {
    let relay = Relay::to(free_address()).unwrap();
    let listener = format!("{{http: {{bind: '{}', send_token: PASSWORD}}}}", relay.target);
    let profile = Profile::new("http", Guarantee::ExactlyOnce, Route::NodeListens(relay.clone()));
    check_source(Caller::new(profile, listener, relay.address, post));
}
