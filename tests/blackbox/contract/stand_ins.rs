//! Destinations that the tests play themselves. A relay in front of each breaks and stalls its connections.

use std::fs;
use std::io::{BufRead, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use tempfile::TempDir;

use super::Peer;
use crate::support::mq::Manager;
use crate::support::*;

struct Front {
    address: SocketAddr,
    behind: SocketAddr,
    relay: Option<Relay>,
    tls: Option<Arc<ServerConfig>>,
}

impl Front {
    fn of(behind: SocketAddr, tls: Option<&Authority>) -> Self {
        Self {
            address: free_address(),
            behind,
            relay: None,
            tls: tls.map(|authority| authority.server(behind)),
        }
    }

    fn open(&mut self) {
        self.relay = Some(Relay::at(self.address, self.behind));
    }
}

macro_rules! faults_of_the_front {
    () => {
        fn crash(&mut self) {
            self.front.relay.iter().for_each(Relay::cut);
        }

        fn freeze(&self, is_frozen: bool) {
            self.front
                .relay
                .iter()
                .for_each(|relay| if is_frozen { relay.stall(Way::Out) } else { relay.flow() });
        }
    };
}

/// A file's folder, in whose place there is at first a file.
pub struct Folder(TempDir);

impl Peer for Folder {
    fn down(_: Option<&Authority>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("share"), "").unwrap();
        Self(folder)
    }

    fn site(&self, _: &str) -> Site {
        Site::new(&format!("to: {{file: {{path: '{}/share/out'}}}}", self.0.path().display()))
    }

    fn start(&mut self) {
        fs::remove_file(self.0.path().join("share")).unwrap();
    }

    fn crash(&mut self) {
        unreachable!("a folder has no connection to drop")
    }

    fn freeze(&self, _: bool) {
        unreachable!("a folder has no connection to stall")
    }

    fn arrived(&mut self) -> Vec<u64> {
        numbers(&fs::read_to_string(self.0.path().join("share/out")).unwrap())
    }
}

/// An HTTP server, or IBM MQ's REST interface.
pub struct Web<const IS_MQ: bool> {
    front: Front,
    sink: Sink,
}

impl<const IS_MQ: bool> Peer for Web<IS_MQ> {
    fn down(tls: Option<&Authority>) -> Self {
        let sink = Sink::down();
        sink.answer(|request| match request.text() {
            _ if request.header("authorization") != Some("Basic YXBwOnNlY3JldA==") => "401 Unauthorized",
            text if text.contains("poison") => "400 Bad Request",
            text if text.len() > 100_000 => "413 Content Too Large",
            _ => "201 Created",
        });
        Self { front: Front::of(sink.address, tls), sink }
    }

    fn site(&self, tls: &str) -> Site {
        let url = format!("{}://{}", if tls.is_empty() { "http" } else { "https" }, self.front.address);
        Site::new(&match IS_MQ {
            true => format!(
                "to: {{wmq_rest: {{url: '{url}', manager: QM1, queue: Q, user: app, password: secret, {tls}}}}}"
            ),
            false => format!(
                "to: {{http: {{url: '{url}/', body: lines, auth: {{basic: {{user: app, password: secret}}}}, {tls}}}}}"
            ),
        })
    }

    fn start(&mut self) {
        self.sink.start(self.front.tls.clone());
        self.front.open();
    }

    faults_of_the_front!();

    fn arrived(&mut self) -> Vec<u64> {
        self.sink.numbers()
    }
}

/// A TCP server that answers each line.
pub struct Host {
    front: Front,
    taken: Arc<Mutex<String>>,
}

impl Peer for Host {
    fn down(tls: Option<&Authority>) -> Self {
        Self { front: Front::of(free_address(), tls), taken: Arc::default() }
    }

    fn site(&self, tls: &str) -> Site {
        let (host, port) = (self.front.address.ip(), self.front.address.port());
        Site::new(&format!(
            "to: {{tcp: {{host: {host}, port: {port}, ack: {{reply: {{confirmed: OK, refused: NAK}}}}, {tls}}}}}"
        ))
    }

    fn start(&mut self) {
        let taken = self.taken.clone();
        serve(self.front.behind, self.front.tls.clone(), move |mut stream| {
            let mut line = String::new();
            while stream.read_line(&mut line).is_ok() && line.ends_with('\n') {
                let is_good = line.len() < 100_000 && !line.contains("poison");
                taken.lock().unwrap().extend(Some(std::mem::take(&mut line)).filter(|_| is_good));
                _ = stream.get_mut().write_all(if is_good { b"OK\n" } else { b"NAK\n" });
            }
        });
        self.front.open();
    }

    faults_of_the_front!();

    fn arrived(&mut self) -> Vec<u64> {
        numbers(&self.taken.lock().unwrap())
    }
}

pub struct QueueManager {
    front: Front,
    manager: Manager,
}

impl Peer for QueueManager {
    const IS_EXACTLY_ONCE: bool = true;

    fn down(_: Option<&Authority>) -> Self {
        let manager = Manager::up();
        manager.change("Q", |queue| queue.max_length = Some(100_000));
        Self { front: Front::of(manager.address, None), manager }
    }

    fn site(&self, _: &str) -> Site {
        let [behind, front] =
            [self.front.behind, self.front.address].map(|address| format!("port: {}", address.port()));
        Site::with_mq(&self.manager.to("state_queue: STATE").replace(&behind, &front))
    }

    fn start(&mut self) {
        self.front.open();
    }

    faults_of_the_front!();

    fn arrived(&mut self) -> Vec<u64> {
        self.manager.numbers()
    }
}
