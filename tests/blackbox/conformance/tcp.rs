//! A TCP server that answers each line, and a caller of the `tcp` listener.

use std::io::{self, BufRead, Write};
use std::sync::{Arc, Mutex};

use towline_conformance::{
    Case, Credentials, FarEnd, Guarantee, MAX_MESSAGE_BYTES, POISON, Profile, Route, Settings,
};

use super::caller::{Answer, Caller, Exchange};
use super::{TlsPort, check_destination, check_source, host_and_port};
use crate::support::*;

const NO_LOGIN: &str = "the protocol has no login";

#[derive(Default)]
struct State {
    taken: String,
    is_full: bool,
}

pub struct LineServer {
    /// The transport's `ack`.
    pub ack: &'static str,
    state: Arc<Mutex<State>>,
    relay: Relay,
    tls: TlsPort,
}

impl LineServer {
    pub fn new() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let relay = Relay::to(free_address()).unwrap();
        let tls = TlsPort::new();
        for (address, tls) in [(relay.target, None), (tls.address, Some(tls.authority.server(tls.address)))] {
            let state = state.clone();
            serve(address, tls, move |stream| answer_lines(stream, &state));
        }
        Self { ack: "{reply: {confirmed: OK, refused: NAK, not_now: BUSY}}", state, relay, tls }
    }
}

fn answer_lines(mut stream: Stream, state: &Mutex<State>) {
    let mut line = String::new();
    while stream.read_line(&mut line).is_ok() && line.ends_with('\n') {
        let mut state = state.lock().unwrap();
        let answer = if line.len() > MAX_MESSAGE_BYTES || line.contains(POISON) {
            "NAK\n"
        } else if state.is_full {
            "BUSY\n"
        } else {
            state.taken += &line;
            "OK\n"
        };
        drop(state);
        _ = stream.get_mut().write_all(answer.as_bytes());
        line.clear();
    }
}

impl FarEnd for LineServer {
    fn profile(&self) -> Profile {
        Profile::new("tcp", Guarantee::AtLeastOnce, Route::NodeDials(self.relay.clone()))
            .except(&[Case::BadLogin], NO_LOGIN)
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let (address, tls) = self.tls.choose(credentials, &self.relay);
        Settings::new(format!("{{tcp: {{{}, ack: {}, {tls}}}}}", host_and_port(address), self.ack))
    }

    fn prepare(&mut self, site: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.tls.install(site);
        Ok(())
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        self.state.lock().unwrap().is_full = is_full;
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        Ok(numbers(&self.state.lock().unwrap().taken))
    }
}

#[test]
fn destination() {
    check_destination(LineServer::new());
}

pub fn send_line(client: &mut Client, record: &str) -> io::Result<Answer> {
    client.0.get_mut().write_all(format!("{record}\n").as_bytes())?;
    let mut answer = String::new();
    client.0.read_line(&mut answer)?;
    Ok(match answer.split_whitespace().next() {
        Some("OK") => Answer::Accepted,
        Some("NAK") => Answer::Rejected,
        _ => Answer::NotNow,
    })
}

pub fn caller(guarantee: Guarantee, exchange: Exchange) -> Caller {
    let relay = Relay::to(free_address()).unwrap();
    let listener = format!("{{tcp: {{bind: '{}', map: m}}}}", relay.target);
    let profile = Profile::new("tcp", guarantee, Route::NodeListens(relay.clone()));
    Caller::new(profile.except(&[Case::BadLogin], NO_LOGIN), listener, relay.address, exchange)
}

#[test]
fn listener() {
    check_source(caller(Guarantee::AtLeastOnce, send_line));
}
