//! A TCP relay on loopback, which a test can cut, stall, close or lengthen.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A loopback address that no other test has, so that it stays refused until something binds it. So are the next two ports.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(10_000);
    let [.., high, low] = std::process::id().to_be_bytes();
    ([127, high.max(1), low, 1], NEXT.fetch_add(3, Ordering::Relaxed)).into()
}

/// One half of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the end that dialled.
    Out,
    /// To the end that dialled.
    Back,
}

/// The traffic of all connections in one direction.
#[derive(Default)]
struct Traffic {
    bytes_read: u64,
    /// During a stall, only bytes before this count may pass.
    limit: Option<u64>,
}

#[derive(Default)]
struct State {
    traffic: [Traffic; 2],
    streams: Vec<TcpStream>,
    connections: u64,
}

struct Shared {
    round_trip: Duration,
    state: Mutex<State>,
    changed: Condvar,
    listening: Mutex<Option<(TcpListener, JoinHandle<()>)>>,
}

/// Passes each connection on to a target, until it is closed. Its clones control the same relay.
#[derive(Clone)]
pub struct Relay {
    /// Where it listens.
    pub address: SocketAddr,
    /// Where it leads.
    pub target: SocketAddr,
    shared: Arc<Shared>,
}

impl Relay {
    /// Opens a relay at a free address.
    pub fn to(target: SocketAddr) -> io::Result<Self> {
        Self::with_round_trip(target, Duration::ZERO)
    }

    /// Opens one that delays each direction by half of `round_trip`.
    pub fn with_round_trip(target: SocketAddr, round_trip: Duration) -> io::Result<Self> {
        let shared = Shared {
            round_trip,
            state: Mutex::default(),
            changed: Condvar::new(),
            listening: Mutex::default(),
        };
        let relay = Self { address: free_address(), target, shared: Arc::new(shared) };
        relay.open()?;
        Ok(relay)
    }

    /// Takes connections again after [`Self::close`].
    pub fn open(&self) -> io::Result<()> {
        let mut listening = self.shared.listening.lock();
        if listening.is_none() {
            let listener = TcpListener::bind(self.address)?;
            let handle = listener.try_clone()?;
            let relay = self.clone();
            *listening = Some((handle, thread::spawn(move || relay.accept_all(&listener))));
        }
        Ok(())
    }

    /// Breaks every connection, and refuses new ones.
    pub fn close(&self) {
        if let Some((listener, thread)) = self.shared.listening.lock().take() {
            // On Linux this ends a blocked `accept`, which closing the socket would not.
            _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
            _ = thread.join();
        }
        self.cut();
    }

    /// Breaks every connection, and loses what was held up on them.
    pub fn cut(&self) {
        for stream in self.shared.state.lock().streams.drain(..) {
            _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Holds up all that goes in one direction, with nothing closed.
    pub fn stall(&self, direction: Direction) {
        self.stall_after(direction, 0);
    }

    /// Lets through what had been sent when [`Self::bytes`] gave `bytes`, and holds up all that is behind it.
    pub fn stall_after(&self, direction: Direction, bytes: u64) {
        self.shared.state.lock().traffic[direction as usize].limit = Some(bytes);
        self.shared.changed.notify_all();
    }

    /// Lets what was held up go on, even on connections that their nodes have given up.
    pub fn flow(&self) {
        for traffic in &mut self.shared.state.lock().traffic {
            traffic.limit = None;
        }
        self.shared.changed.notify_all();
    }

    /// How many connections it has passed on.
    pub fn connections(&self) -> u64 {
        self.shared.state.lock().connections
    }

    /// How much has been sent in one direction, whether or not it has got through.
    pub fn bytes(&self, direction: Direction) -> u64 {
        self.shared.state.lock().traffic[direction as usize].bytes_read
    }

    fn accept_all(&self, listener: &TcpListener) {
        for near in listener.incoming() {
            match near {
                // A caller that cannot be passed on sees its connection close.
                Ok(near) => _ = self.pass_on(near),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) => return,
            }
        }
    }

    fn pass_on(&self, near: TcpStream) -> io::Result<()> {
        let far = TcpStream::connect(self.target)?;
        let mut state = self.shared.state.lock();
        state.connections += 1;
        state.streams.extend([near.try_clone()?, far.try_clone()?]);
        self.pump(near.try_clone()?, far.try_clone()?, Direction::Out)?;
        self.pump(far, near, Direction::Back)
    }

    /// Copies one direction. Reading and writing have a thread each, so that a stall or a delay never stops the sender.
    fn pump(&self, mut from: TcpStream, mut to: TcpStream, direction: Direction) -> io::Result<()> {
        to.set_nodelay(true)?;
        let (sender, travelling) = mpsc::channel();
        let shared = self.shared.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 18];
            loop {
                let count = from.read(&mut buffer).unwrap_or(0);
                let offset = shared.count(direction, count);
                let due = Instant::now() + shared.round_trip / 2;
                if sender.send((offset, due, buffer[..count].to_vec())).is_err() || count == 0 {
                    return;
                }
            }
        });
        let shared = self.shared.clone();
        thread::spawn(move || {
            for (offset, due, bytes) in travelling {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                shared.wait_for_passage(direction, offset);
                if to.write_all(&bytes).is_err() {
                    break;
                }
            }
            _ = to.shutdown(Shutdown::Write);
        });
        Ok(())
    }
}

impl Shared {
    /// Counts bytes that have been read, and gives how many came before them.
    fn count(&self, direction: Direction, bytes: usize) -> u64 {
        let traffic = &mut self.state.lock().traffic[direction as usize];
        let offset = traffic.bytes_read;
        traffic.bytes_read += bytes as u64;
        offset
    }

    fn wait_for_passage(&self, direction: Direction, offset: u64) {
        self.changed.wait_while(&mut self.state.lock(), |state| {
            state.traffic[direction as usize].limit.is_some_and(|limit| offset >= limit)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wait::{SHORT_PAUSE, holds_within};

    #[test]
    fn a_stall_lets_earlier_bytes_through_and_a_cut_loses_the_rest() {
        let server = TcpListener::bind(free_address()).unwrap();
        let relay = Relay::to(server.local_addr().unwrap()).unwrap();
        relay.stall(Direction::Out);
        let mut near = TcpStream::connect(relay.address).unwrap();
        let (mut far, _) = server.accept().unwrap();
        for total in [3, 6] {
            near.write_all(b"abc").unwrap();
            assert!(
                holds_within(Duration::from_secs(60), SHORT_PAUSE, || relay.bytes(Direction::Out) == total)
            );
        }
        relay.stall_after(Direction::Out, 3);
        far.read_exact(&mut [0; 3]).unwrap();
        relay.cut();
        relay.flow();
        assert_eq!(far.read(&mut [0; 3]).unwrap(), 0);
    }

    #[test]
    fn a_closed_relay_refuses_connections_until_it_is_opened() {
        let relay = Relay::to(free_address()).unwrap();
        relay.close();
        assert_eq!(TcpStream::connect(relay.address).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        relay.open().unwrap();
        assert!(TcpStream::connect(relay.address).is_ok());
    }
}
