//! The running transports, and the maps that feed them.
//!
//! A reload replaces the whole table. A submission in progress ends with the entries that it started with.

mod group_limit;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::IndexMap;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use towline_connector::{Destination, Envelope, Rejection, Target};
use towline_delivery::{AttemptLog, SizeLimit, Transport, TransportSpec};
use towline_mapping_log::{Attempt, MappingLog, MappingLogs, Original};
use towline_store::{Ledger, QueueId, Store};

use self::group_limit::GroupLimit;
use crate::config::{OnOverflow, TransportConfig};
use crate::convert::{Converter, Converters, check_payload};
use crate::health::{Events, RejectionStreak};

/// Even on one core, an event whose plugin hangs must not keep its map's other events waiting.
const MIN_THREADS: usize = 4;
/// A queue counts as full, before a message is in hand, if it has less room than this or than an eighth of its size.
const LIKELY_MESSAGE_BYTES: u64 = 1 << 20;

/// A node's transports and maps, by name.
pub struct RoutingTable {
    /// The converters that the maps were built from, which a reload starts from.
    pub converters: Converters,
    /// The transports.
    pub routes: IndexMap<String, Arc<Route>>,
    /// The maps and the routers.
    pub maps: IndexMap<String, Arc<RoutedMap>>,
}

/// A running transport, with what intake needs to know about it.
pub struct Route {
    /// The transport's name.
    pub name: String,
    /// Its queue.
    pub queue: QueueId,
    /// The running transport.
    pub transport: Arc<Transport>,
    /// Where it delivers.
    pub destination: Arc<dyn Destination>,
    size_limit: SizeLimit,
    /// False if store and forward is off.
    pub stores: bool,
    /// What its queue does when it is full.
    pub on_overflow: OnOverflow,
    /// Its queue's counts before it started.
    pub opening_ledger: Ledger,
    /// Its mapping log, if that is on.
    pub log: Option<Arc<MappingLog>>,
    max_bytes: u64,
    fingerprint: u64,
    /// How many of its possible losses have been recorded as incidents.
    noted_losses: AtomicU64,
}

/// A map or a router, with the routes that its payloads take.
pub struct RoutedMap {
    /// What turns its events into payloads.
    pub converter: Arc<Converter>,
    /// Each transport that any of its maps has, once.
    pub routes: Vec<Arc<Route>>,
    /// Its rejections since it last accepted anything.
    pub streak: RejectionStreak,
    /// For each transport of each map, its index in `routes`.
    route_indexes: Vec<Vec<usize>>,
    /// Bounds the threads, and so the plugin instances, that it can keep busy.
    pub(crate) threads: Arc<Semaphore>,
    pub(crate) group_limit: GroupLimit,
    pub(crate) has_secrets: bool,
    /// True if a log keeps its input as that came. Input that may have a secret is never kept.
    pub keeps_originals: bool,
}

impl RoutingTable {
    /// `routes` must have every transport that the converters name.
    pub(crate) fn new(routes: IndexMap<String, Arc<Route>>, converters: Converters) -> Self {
        let mut maps = IndexMap::new();
        for (name, converter) in &converters.by_name {
            maps.insert(name.clone(), Arc::new(RoutedMap::new(converter, &routes)));
        }
        Self { converters, routes, maps }
    }

    /// The map or router of this name.
    pub fn map(&self, name: &str) -> Result<&Arc<RoutedMap>, Rejection> {
        self.maps.get(name).ok_or_else(|| Rejection::unknown("map", name, self.maps.keys()))
    }

    /// The transport of this name.
    pub fn route(&self, name: &str) -> Result<&Arc<Route>, Rejection> {
        self.routes.get(name).ok_or_else(|| Rejection::unknown("transport", name, self.routes.keys()))
    }

    /// True if what was sent to this map can have a secret in it. What is sent to a misspelt name can have any map's.
    pub fn may_be_secret(&self, map: Option<&str>) -> bool {
        map.is_some_and(|name| match self.maps.get(name) {
            Some(map) => map.has_secrets,
            None => self.maps.values().any(|map| map.has_secrets),
        })
    }

    /// Whether the words for where a record came from could hold a secret, as a topic can.
    pub(crate) fn may_have_secret_source(&self, map: Option<&str>) -> bool {
        map.and_then(|name| self.maps.get(name))
            .is_some_and(|map| map.converter.schema.may_have_secret_metadata())
    }

    /// The transports that a record for `target` can reach.
    pub(crate) fn routes_of(&self, target: &Target) -> &[Arc<Route>] {
        let routes = match target {
            Target::Map(name) => self.maps.get(name).map(|map| &map.routes[..]),
            Target::Transport(name) => self.routes.get(name).map(std::slice::from_ref),
        };
        routes.unwrap_or_default()
    }

    /// A transport whose full queue would probably turn away the next record for `target`.
    pub(crate) fn full_route(&self, target: &Target, store: &Store) -> Option<&Arc<Route>> {
        let routes = self.routes_of(target);
        let map = target.map().and_then(|name| self.maps.get(name));
        // A router's next record may be for another transport than the full one.
        let may_choose = map.is_some_and(|map| map.converter.mappers.len() > 1);
        if may_choose && !routes.iter().all(|route| route.is_full(store)) {
            return None;
        }
        routes.iter().find(|route| route.is_full(store))
    }
}

impl RoutedMap {
    fn new(converter: &Arc<Converter>, routes: &IndexMap<String, Arc<Route>>) -> Self {
        let mut used = IndexMap::new();
        let mut route_indexes = Vec::new();
        for mapper in &converter.mappers {
            let names = mapper.transports.iter().map(|transport| &transport.name);
            route_indexes.push(names.map(|name| used.insert_full(name, routes[name].clone()).0).collect());
        }
        let threads = std::thread::available_parallelism().map_or(1, usize::from).max(MIN_THREADS);
        let has_secrets = converter.schema.has_secrets();
        let mut logs = used.values().filter_map(|route| route.log.as_ref());
        Self {
            keeps_originals: !has_secrets && logs.any(|log| log.keeps_originals()),
            converter: converter.clone(),
            routes: used.into_values().collect(),
            streak: RejectionStreak::default(),
            route_indexes,
            threads: Arc::new(Semaphore::new(threads)),
            group_limit: GroupLimit::new(converter.has_plugin()),
            has_secrets,
        }
    }

    /// Whether its submissions should first try a short turn at the maps' states.
    pub(crate) fn takes_short_turns(&self) -> bool {
        self.converter.mappers.iter().any(|mapper| mapper.state.is_some()) && self.stores_all()
    }

    /// Whether all of its transports have store and forward on.
    pub(crate) fn stores_all(&self) -> bool {
        self.routes.iter().all(|route| route.stores)
    }

    /// The `max_storage` of the smallest queue that its payloads go to.
    pub fn smallest_queue_bytes(&self) -> u64 {
        self.routes.iter().map(|route| route.max_bytes).min().unwrap_or(u64::MAX)
    }

    /// Writes a part of a file to the logs that keep originals. This blocks while they are behind.
    pub fn log_original(&self, original: &Original, offset: u64, bytes: &[u8]) {
        for log in self.routes.iter().filter_map(|route| route.log.as_ref()).filter(|_| self.keeps_originals)
        {
            let mut lines = log.lines(Timestamp::now(), 0);
            lines.add_original(original, offset, bytes);
            log.write(&lines);
        }
    }

    /// The index in `routes` of one map's transport.
    #[inline]
    pub(crate) fn route_index(&self, mapper: usize, transport: usize) -> usize {
        self.route_indexes[mapper][transport]
    }
}

impl Route {
    pub(crate) fn start(
        name: &str,
        config: &TransportConfig,
        store: &Arc<Store>,
        events: Arc<Events>,
        logs: &Arc<MappingLogs>,
    ) -> io::Result<Self> {
        let queue = QueueId::of(name);
        let opening_ledger = store.status(queue).ledger;
        let log = logs.of(queue);
        let log_attempts = |log: Arc<MappingLog>| -> AttemptLog {
            Box::new(move |attempt: &Attempt| log.record(attempt, Timestamp::now()))
        };
        let spec = TransportSpec {
            name: name.into(),
            queue,
            destination: config.destination.clone(),
            rules: config.rules.clone(),
            initial_state: config.initial_state,
            attempt_log: log.clone().map(log_attempts),
            logs: Some(logs.clone()),
        };
        let source = name.to_owned();
        let observer = Box::new(move |event| events.record_of_transport(&source, event));
        Ok(Self {
            name: name.into(),
            queue,
            transport: Arc::new(Transport::start(spec, store.clone(), observer)?),
            destination: config.destination.clone(),
            size_limit: config.rules.max_message_size,
            stores: config.stores,
            on_overflow: config.on_overflow,
            opening_ledger,
            log,
            max_bytes: config.policy.max_bytes,
            fingerprint: config.fingerprint,
            noted_losses: AtomicU64::new(0),
        })
    }

    /// True if its queue drops its oldest messages to make room.
    pub fn evicts(&self) -> bool {
        self.on_overflow == OnOverflow::DeleteOldest
    }

    /// True if its destination is another queue manager.
    pub fn is_channel(&self) -> bool {
        self.destination.capabilities().channel.is_some()
    }

    /// True if it can go on running after a reload that gives its name these settings, or none.
    pub fn suits(&self, config: Option<&TransportConfig>) -> bool {
        config.is_some_and(|config| config.fingerprint == self.fingerprint) && !self.transport.has_ended()
    }

    /// Rejects a message that its destination could never take.
    pub fn check(&self, message: &Envelope) -> Result<(), Rejection> {
        check_payload(
            &self.name,
            &*self.destination,
            self.size_limit,
            message.payload,
            message.content,
            &message.attributes.headers,
        )
    }

    /// Why the transport may have lost messages, if it has found a new sign of that since the last call.
    pub(crate) fn take_possible_loss(&self) -> Option<String> {
        let status = self.transport.status();
        let status = status.borrow();
        let noted = self.noted_losses.fetch_max(status.possible_losses, Ordering::Relaxed);
        (noted < status.possible_losses).then(|| status.last_possible_loss.clone().unwrap_or_default())
    }

    fn is_full(&self, store: &Store) -> bool {
        let needed = LIKELY_MESSAGE_BYTES.min(store.capacity(self.queue).bytes / 8);
        self.stores && !self.evicts() && store.room(self.queue).bytes < needed
    }
}
