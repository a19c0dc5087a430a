//! A caller of a listener, which sends each record again and again until it gets an answer that settles it.

use std::collections::VecDeque;
use std::io::{self, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use towline_conformance::{Case, Credentials, FarEnd, Profile, Settings};

use crate::support::*;

const PAUSE: Duration = Duration::from_millis(50);

pub enum Answer {
    Accepted,
    Rejected,
    NotNow,
}

/// Sends one record, and reads the answer.
pub type Exchange = fn(&mut Client, &str) -> io::Result<Answer>;

#[derive(Default)]
struct Outbox {
    records: VecDeque<String>,
    rejected: u64,
}

pub struct Caller {
    profile: Profile,
    /// The listener's `from`, with `PASSWORD` in the place of any password.
    listener: String,
    outbox: Arc<Mutex<Outbox>>,
}

impl Caller {
    pub fn new(profile: Profile, listener: String, address: SocketAddr, exchange: Exchange) -> Self {
        let outbox = Arc::default();
        let watched = Arc::downgrade(&outbox);
        std::thread::spawn(move || {
            while watched.strong_count() > 0 {
                _ = send_all(&watched, address, exchange);
                std::thread::sleep(PAUSE);
            }
        });
        Self { profile, listener, outbox }
    }
}

/// Sends what is waiting on one connection, and ends at the first record that is not settled.
fn send_all(outbox: &Weak<Mutex<Outbox>>, address: SocketAddr, exchange: Exchange) -> io::Result<()> {
    let Some(outbox) = outbox.upgrade() else { return Ok(()) };
    let next = || outbox.lock().unwrap().records.front().cloned();
    if next().is_none() {
        return Ok(());
    }
    let mut client = Client(BufReader::new(TcpStream::connect(address)?));
    while let Some(record) = next() {
        let answer = exchange(&mut client, &record)?;
        let mut outbox = outbox.lock().unwrap();
        match answer {
            Answer::Accepted => {}
            Answer::Rejected => outbox.rejected += 1,
            Answer::NotNow => break,
        }
        outbox.records.pop_front();
    }
    Ok(())
}

impl FarEnd for Caller {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        Settings::new(self.listener.replace("PASSWORD", credentials.password()))
    }

    fn prepare(&mut self, _: &towline_conformance::Site, _: Case) -> io::Result<()> {
        *self.outbox.lock().unwrap() = Outbox::default();
        Ok(())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.outbox.lock().unwrap().records.extend(records.iter().cloned());
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(Some(self.outbox.lock().unwrap().records.len() as u64))
    }

    fn rejected(&mut self) -> io::Result<u64> {
        Ok(self.outbox.lock().unwrap().rejected)
    }
}
