//! A destination that knows which numbers must come. Each may come again, but none before its turn.

use std::collections::HashMap;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, RwLock};

use crate::support::*;

pub struct Checker {
    pub address: SocketAddr,
    pub seen: Mutex<Seen>,
    /// Whoever holds this for writing has frozen it.
    pub thawed: RwLock<()>,
}

/// An event's text names its stream, and each stream counts from 0.
#[derive(Default)]
pub struct Seen {
    next: HashMap<String, u64>,
    total: u64,
    pub repeats: u64,
    first_gap: Option<String>,
}

impl Checker {
    pub fn start() -> Arc<Self> {
        let checker =
            Arc::new(Self { address: free_address(), seen: Mutex::default(), thawed: RwLock::default() });
        let own = checker.clone();
        serve(checker.address, None, move |mut stream| {
            while let Ok(request) = Message::read(&mut stream) {
                drop(own.thawed.read());
                let mut seen = own.seen.lock().unwrap();
                request.text().lines().for_each(|line| seen.add(line));
                _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
        });
        checker
    }

    pub fn to(&self) -> String {
        format!("to: {{http: {{url: 'http://{}/', body: lines}}}}", self.address)
    }

    /// Waits for so many different messages, for as long as they keep coming.
    pub fn wait_for(&self, total: u64) {
        let count = || {
            let seen = self.seen.lock().unwrap();
            assert_eq!(seen.first_gap, None);
            seen.total
        };
        while let before = count()
            && before < total
        {
            eventually(&format!("more than {before} of {total} have arrived"), || count() > before);
        }
        assert_eq!(count(), total);
    }
}

impl Seen {
    fn add(&mut self, line: &str) {
        // A plugin's envelope has the number within it.
        let (number, stream) = match line.split_once("\"n\":") {
            Some((_, rest)) => (rest.split(',').next().unwrap(), "event"),
            None => line.split_once(',').unwrap(),
        };
        if !self.next.contains_key(stream) {
            self.next.insert(stream.into(), 0);
        }
        let next = self.next.get_mut(stream).unwrap();
        match number.parse::<u64>().unwrap().cmp(next) {
            std::cmp::Ordering::Less => self.repeats += 1,
            std::cmp::Ordering::Equal => {
                *next += 1;
                self.total += 1;
            }
            std::cmp::Ordering::Greater => {
                _ = self.first_gap.get_or_insert_with(|| format!("{line}, in place of {next}"))
            }
        }
    }
}
