//! Runs the conformance suite on the example's destination and source.
#![allow(clippy::unwrap_used)]

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use towline_conformance::{
    Case, Credentials, FarEnd, Guarantee, POISON, Profile, Relay, Route, Settings, Suite, free_address,
};

#[derive(Default)]
struct State {
    received: Vec<u64>,
    is_full: bool,
    unacknowledged: VecDeque<String>,
}

struct Server {
    /// The connector's settings beyond its address.
    more_settings: &'static str,
    relay: Relay,
    state: Arc<Mutex<State>>,
}

impl Server {
    fn new(more_settings: &'static str, talk: fn(&TcpStream, &Mutex<State>) -> io::Result<()>) -> Self {
        let listener = TcpListener::bind(free_address()).unwrap();
        let relay = Relay::to(listener.local_addr().unwrap()).unwrap();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || stream.set_nodelay(true).and_then(|()| talk(&stream, &state)));
            }
        });
        Self { more_settings, relay, state }
    }
}

impl FarEnd for Server {
    fn profile(&self) -> Profile {
        Profile::new("frames", Guarantee::AtLeastOnce, Route::NodeDials(self.relay.clone()))
            .except(&[Case::BadLogin, Case::BadCertificate], "the protocol has no login and no TLS")
    }

    fn settings(&self, _: Credentials) -> Settings {
        let address = self.relay.address;
        let more = self.more_settings;
        Settings::new(format!("{{frames: {{address: '{address}', {more}}}}}"))
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        self.state.lock().is_full = is_full;
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        Ok(self.state.lock().received.clone())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.state.lock().unacknowledged.extend(records.iter().cloned());
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(Some(self.state.lock().unacknowledged.len() as u64))
    }
}

fn take_frames(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    loop {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut body = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut body)?;
        let (number, text) = str::from_utf8(&body).unwrap().split_once(',').unwrap();
        let answer = if text == POISON {
            b"N"
        } else if state.lock().is_full {
            b"B"
        } else {
            state.lock().received.push(number.parse().unwrap());
            b"Y"
        };
        stream.write_all(answer)?;
    }
}

fn offer_frames(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    loop {
        let body = state.lock().unacknowledged.front().cloned().unwrap_or_default();
        stream.write_all(&[&(body.len() as u16).to_be_bytes(), body.as_bytes()].concat())?;
        if body.is_empty() {
            thread::sleep(Duration::from_millis(20));
        } else {
            stream.read_exact(&mut [0])?;
            // Another connection may have had the same record.
            state.lock().unacknowledged.pop_front_if(|first| *first == body);
        }
    }
}

fn suite() -> Suite {
    Suite::new(env!("CARGO_BIN_EXE_towline-embedded"))
}

#[test]
fn the_destination_conforms() {
    let report = suite().check_destination(&mut Server::new("", take_frames));
    assert!(report.is_ok(), "{report}");
}

#[test]
fn the_source_conforms() {
    let report = suite().check_source(&mut Server::new("map: m", offer_frames));
    assert!(report.is_ok(), "{report}");
}

#[test]
fn the_program_has_under_100_lines() {
    assert!(include_str!("../src/main.rs").lines().count() < 100);
}
