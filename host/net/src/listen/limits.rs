//! Limits the callers of each listener, and of all listeners together. They share the process's open files with the
//! store, the transports and the admin socket, for which a reserve is kept.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};
use tokio::task::{AbortHandle, yield_now};

/// A connection is closed to make room only after it has been idle for this long.
const MIN_IDLE_TIME: Duration = Duration::from_secs(3);
/// The reserve is a quarter of the limit on open files, within these bounds.
const MIN_RESERVE: u64 = 160;
const MAX_RESERVE: u64 = 4096;
/// A listener may have this many callers whatever the others have, so that the console can always be reached.
const OWN_SHARE: usize = 8;

struct Connection {
    peer: Peer,
    task: AbortHandle,
}

type Connections = Vec<Connection>;

/// Each listener's connections. Those that have ended are removed only when a limit seems to be reached.
static LISTENERS: Mutex<BTreeMap<u64, Connections>> = Mutex::new(BTreeMap::new());

/// The other end of a connection. At a limit, the connection that has been idle longest is closed to make room.
#[derive(Clone)]
pub struct Peer {
    /// Its address.
    pub address: SocketAddr,
    /// The name in its certificate, once it has shown one.
    pub name: Option<String>,
    idle_since: Arc<Mutex<Option<Instant>>>,
}

/// Keeps a connection from being closed to make room, until this is dropped.
pub struct Working<'a>(&'a Peer);

impl Peer {
    /// The other end of a new connection.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, name: None, idle_since: Arc::new(Mutex::new(Some(Instant::now()))) }
    }

    /// The fields that every listener with a port has in its metadata, as a JSON object.
    pub fn metadata(&self) -> Value {
        // On a socket for both families, an IPv4 caller has an IPv6 form.
        let address = self.address.ip().to_canonical();
        json!({"peer": address, "peer_port": self.address.port(), "caller": self.name})
    }

    /// Marks the connection as busy. Call it only for a whole request, so that a slow sender cannot hold its place.
    pub fn work(&self) -> Working<'_> {
        *self.idle_since.lock() = None;
        Working(self)
    }
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        *self.0.idle_since.lock() = Some(Instant::now());
    }
}

/// One listener's share of the connections.
pub(super) struct ConnectionLimit {
    id: u64,
    limit: usize,
}

enum Room {
    Free,
    /// An idle connection is being closed.
    Made,
    Full,
}

impl ConnectionLimit {
    pub fn new(limit: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), limit }
    }

    pub fn add(&self, peer: Peer, task: AbortHandle) {
        LISTENERS.lock().entry(self.id).or_default().push(Connection { peer, task });
    }

    /// Says whether there is room for one more, after closing an idle connection if need be.
    pub async fn make_room(&self) -> bool {
        let room = self.find_room();
        if let Room::Made = room {
            // The other connection keeps its descriptor until its task has had a turn.
            yield_now().await;
        }
        !matches!(room, Room::Full)
    }

    fn find_room(&self) -> Room {
        let shared_limit = shared_limit();
        let mut listeners = LISTENERS.lock();
        let own = |listeners: &BTreeMap<u64, Connections>| listeners.get(&self.id).map_or(0, Vec::len);
        let is_full = |listeners: &BTreeMap<u64, Connections>| {
            let all: usize = listeners.values().map(Vec::len).sum();
            own(listeners) >= self.limit || (own(listeners) >= OWN_SHARE && all >= shared_limit)
        };
        if is_full(&listeners) {
            for connections in listeners.values_mut() {
                connections.retain(|connection| !connection.task.is_finished());
            }
        }
        if !is_full(&listeners) {
            return Room::Free;
        }
        let is_own_reached = own(&listeners) >= self.limit;
        let candidates = listeners.iter_mut().filter(|(id, _)| !is_own_reached || **id == self.id);
        let idle = candidates.filter_map(|(_, connections)| Some((longest_idle(connections)?, connections)));
        match idle.min_by_key(|(longest, _)| *longest) {
            Some(((since, index), connections)) if since.elapsed() >= MIN_IDLE_TIME => {
                connections.swap_remove(index).task.abort();
                Room::Made
            }
            _ => Room::Full,
        }
    }
}

impl Drop for ConnectionLimit {
    fn drop(&mut self) {
        LISTENERS.lock().remove(&self.id);
    }
}

/// Finds the connection that has been idle longest, and gives the start of that time and its index.
fn longest_idle(connections: &Connections) -> Option<(Instant, usize)> {
    let connections = connections.iter().enumerate();
    connections.filter_map(|(index, Connection { peer, .. })| Some(((*peer.idle_since.lock())?, index))).min()
}

/// How many callers all listeners may have together.
fn shared_limit() -> usize {
    let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserve = (open_files / 4).clamp(MIN_RESERVE, MAX_RESERVE);
    usize::try_from(open_files.saturating_sub(reserve)).unwrap_or(usize::MAX)
}
