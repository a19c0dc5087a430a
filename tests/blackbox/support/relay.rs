//! A stretch of network between two nodes, which a test can cut, stall or lengthen.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::free_address;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Out,
    Back,
}

#[derive(Default)]
struct State {
    stalled: Vec<Way>,
    streams: Vec<TcpStream>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    connections: AtomicU64,
    bytes_out: AtomicU64,
}

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        Self::with_round_trip(target, Duration::ZERO)
    }

    pub fn with_round_trip(target: SocketAddr, round_trip: Duration) -> Self {
        Self::open(free_address(), target, round_trip)
    }

    pub fn at(address: SocketAddr, target: SocketAddr) -> Self {
        Self::open(address, target, Duration::ZERO)
    }

    fn open(address: SocketAddr, target: SocketAddr, round_trip: Duration) -> Self {
        let shared = Arc::new(Shared::default());
        let (listener, for_thread) = (TcpListener::bind(address).unwrap(), shared.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(target) else { continue };
                for_thread.connections.fetch_add(1, Ordering::Relaxed);
                let copy = |stream: &TcpStream| stream.try_clone().unwrap();
                for_thread.state.lock().unwrap().streams.extend([copy(&near), copy(&far)]);
                pump(copy(&near), copy(&far), Way::Out, round_trip / 2, for_thread.clone());
                pump(far, near, Way::Back, round_trip / 2, for_thread.clone());
            }
        });
        Self { address, shared }
    }

    /// Breaks every connection, and loses what was held up on them.
    pub fn cut(&self) {
        self.shared
            .state
            .lock()
            .unwrap()
            .streams
            .drain(..)
            .for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    /// Holds up all that goes one way, with nothing closed.
    pub fn stall(&self, way: Way) {
        self.shared.state.lock().unwrap().stalled.push(way);
    }

    /// Lets what was held up go on, even on connections that their nodes have given up.
    pub fn flow(&self) {
        self.shared.state.lock().unwrap().stalled.clear();
        self.shared.changed.notify_all();
    }

    pub fn connections(&self) -> u64 {
        self.shared.connections.load(Ordering::Relaxed)
    }

    /// How much the dialling end has sent, whether or not it has got through.
    pub fn bytes_out(&self) -> u64 {
        self.shared.bytes_out.load(Ordering::Relaxed)
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, way: Way, delay: Duration, shared: Arc<Shared>) {
    let ((sender, travelling), counter) = (mpsc::channel::<(Instant, Vec<u8>)>(), shared.clone());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            counter.bytes_out.fetch_add(if way == Way::Out { count as u64 } else { 0 }, Ordering::Relaxed);
            if sender.send((Instant::now() + delay, buffer[..count].into())).is_err() || count == 0 {
                return;
            }
        }
    });
    thread::spawn(move || {
        for (due, bytes) in travelling {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            drop(
                shared.changed.wait_while(shared.state.lock().unwrap(), |state| state.stalled.contains(&way)),
            );
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    });
}
