//! A stand-in for an IBM MQ queue manager, `QM1`, which `tests/mq/library.c` talks to. It has units of work,
//! conversion, aliases, segments, authorities and topics as IBM documents them, and faults on demand.
//! It is not IBM's, and proves nothing about theirs.

mod conversion;
mod objects;
mod session;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

pub use self::conversion::{LAST_SEGMENT, SEGMENT};
use self::objects::Subscription;
pub use self::objects::{INPUT, INQUIRE, OUTPUT, Queue};
use super::{Site, eventually, free_address, repository};

pub const MD_SIZE: usize = 364;

/// A message, with its MQMD as raw bytes, read at the offsets that IBM documents.
#[derive(Debug, Clone)]
pub struct MqMessage {
    pub md: Vec<u8>,
    pub body: Vec<u8>,
}

impl MqMessage {
    pub fn new(format: &str, ccsid: i32, body: impl Into<Vec<u8>>) -> Self {
        let mut message = Self { md: vec![0; MD_SIZE], body: body.into() };
        message.md[..4].copy_from_slice(b"MD  ");
        message.md[32..40].copy_from_slice(format!("{format:8}").as_bytes());
        [(4, 2), (12, 8), (16, -1), (24, 546), (28, ccsid), (44, 1)]
            .iter()
            .for_each(|(at, value)| message.set(*at, *value));
        message
    }

    pub fn number(&self, at: usize) -> i32 {
        i32::from_ne_bytes(self.md[at..at + 4].try_into().unwrap())
    }

    pub fn set(&mut self, at: usize, value: i32) {
        self.md[at..at + 4].copy_from_slice(&value.to_ne_bytes());
    }

    pub fn set_text(&mut self, at: usize, text: impl AsRef<[u8]>) {
        self.md[at..at + text.as_ref().len()].copy_from_slice(text.as_ref());
    }

    pub fn text(&self, at: usize, length: usize) -> String {
        String::from_utf8_lossy(&self.md[at..at + length]).trim_end_matches([' ', '\0']).into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Connect,
    Open,
    Put,
    Get,
    Inquire,
    Stat,
    Commit,
    BackOut,
    Disconnect,
    Close,
    Subscribe,
    Set,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The link breaks, and the call never arrives.
    CutBefore,
    /// The client sees the link break at once, but the queue manager makes the call a little later.
    CutDuring,
    /// The call is made, and its answer is lost.
    CutAfter,
    Reason(i32),
    /// It is never answered.
    Hang,
    /// The client's library aborts, once the call has been made.
    Crash,
}

type Script = Box<dyn FnMut(Verb) -> Option<Fault> + Send>;

#[derive(Default)]
pub struct State {
    pub name: &'static str,
    pub dead_letter_queue: &'static str,
    pub queues: HashMap<String, Queue>,
    pub subscriptions: HashMap<String, Subscription>,
    /// The authorities that the user lacks, for each queue or topic. The empty name is the queue manager's.
    pub denied: HashMap<&'static str, i32>,
    /// It knows no segments, as on z/OS.
    pub is_mainframe: bool,
    /// The channel's MAXMSGL.
    pub max_length: Option<usize>,
    /// How many connections have logged in, and ended without MQDISC.
    pub dropped: usize,
    pub max_uncommitted: Option<usize>,
    pub round_trip: Duration,
    /// What the latest connection asked for, a `name=value` on each line.
    pub login: String,
    pub round_trips: usize,
    script: Option<Script>,
    arrivals: u64,
}

#[derive(Clone)]
pub struct Manager {
    pub address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Manager {
    /// It has the queues Q, STATE, BACKOUT and DLQ, and refuses connections until it is started.
    pub fn down() -> Self {
        let queues = ["Q", "STATE", "BACKOUT", "DLQ"].map(|name| (name.into(), Queue::default())).into();
        Self {
            address: free_address(),
            shared: Arc::new((
                Mutex::new(State { name: "QM1", dead_letter_queue: "DLQ", queues, ..State::default() }),
                Condvar::new(),
            )),
        }
    }

    pub fn up() -> Self {
        let manager = Self::down();
        manager.start();
        manager
    }

    pub fn start(&self) {
        let (listener, manager) = (TcpListener::bind(self.address).unwrap(), self.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let manager = manager.clone();
                std::thread::spawn(move || session::serve(&manager, stream));
            }
        });
    }

    /// The settings that reach it, but for the queue.
    pub fn connection(&self) -> String {
        let (host, port) = (self.address.ip(), self.address.port());
        format!(
            "host: {host}, port: {port}, manager: QM1, channel: APP.SVRCONN, user: app, password: secret, library: libmqm_r.so"
        )
    }

    /// A transport's `to`, for the queue Q.
    pub fn to(&self, more: &str) -> String {
        format!("to: {{wmq: {{{}, queue: Q, {more}}}}}", self.connection())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    /// Changes a queue, which it defines if need be.
    pub fn change(&self, queue: &str, change: impl FnOnce(&mut Queue)) {
        change(self.state().queues.entry(queue.into()).or_default());
    }

    pub fn inject(&self, script: impl FnMut(Verb) -> Option<Fault> + Send + 'static) {
        self.state().script = Some(Box::new(script));
    }

    /// Makes the next call of this verb fail.
    pub fn inject_once(&self, verb: Verb, fault: Fault) {
        let mut fault = Some(fault);
        self.inject(move |called| fault.take_if(|_| called == verb));
    }

    pub fn put(&self, queue: &str, mut message: MqMessage) {
        let mut state = self.state();
        let place = state.stamp(&mut message);
        state.queues.get_mut(queue).unwrap().messages.insert(place, message);
        self.shared.1.notify_all();
    }

    pub fn messages(&self, queue: &str) -> Vec<MqMessage> {
        self.state().queues[queue].messages.values().cloned().collect()
    }

    pub fn take(&self, queue: &str) -> Vec<MqMessage> {
        std::mem::take(&mut self.state().queues.get_mut(queue).unwrap().messages).into_values().collect()
    }

    /// Waits until a queue is empty, with no get uncommitted.
    pub fn wait_until_read(&self, queue: &str) {
        eventually("the queue has been read", || self.depth(queue) == 0);
    }

    /// A queue's messages, with those of open units of work.
    pub fn depth(&self, queue: &str) -> usize {
        let queue = &self.state().queues[queue];
        queue.messages.len() + queue.uncommitted
    }

    /// The numbers of the events on Q.
    pub fn numbers(&self) -> Vec<u64> {
        event_numbers(&self.messages("Q"))
    }
}

pub fn event_numbers(messages: &[MqMessage]) -> Vec<u64> {
    messages.iter().flat_map(|message| super::numbers(str::from_utf8(&message.body).unwrap())).collect()
}

impl State {
    /// Gives a new message its place, and an id if it has none.
    fn stamp(&mut self, message: &mut MqMessage) -> u64 {
        self.arrivals += 1;
        if message.md[48..72] == [0; 24] {
            message.md[48..72].copy_from_slice(format!("AMQ QM1 {:016}", self.arrivals).as_bytes());
        }
        self.arrivals
    }
}

impl Site {
    /// A site whose transport has these settings, with the stand-in library beside its configuration.
    pub fn with_mq(transport: &str) -> Self {
        let site = Self::new(transport);
        site.install_mq();
        site
    }

    /// Builds the stand-in library, as `libmqm_r.so`.
    pub fn install_mq(&self) {
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", "-o"])
            .arg(self.path("libmqm_r.so"))
            .arg(repository().join("tests/mq/library.c"));
        // `.ci/run` sets this to the folder that has IBM's own headers.
        if let Ok(headers) = std::env::var("MQ_HEADERS") {
            compiler.args(["-DWITH_IBM_HEADERS".into(), format!("-I{headers}"), format!("-I{headers}/unix")]);
        }
        assert!(compiler.status().unwrap().success());
    }
}
