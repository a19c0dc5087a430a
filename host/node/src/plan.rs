//! What a node makes of its configuration. A reload replaces the plan, and work in progress ends under the old one.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use indexmap::IndexMap;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use towline_store::{Ledger, Overflow, Policy, QueueId, Store};
use towline_transports::{Attempt, Destination, Journal, Rejection, Transport, TransportSpec};

use crate::config::{OnOverflow, TransportConfig};
use crate::intake::unknown;
use crate::mapping_log::{MappingLog, Shelf};
use crate::queues::{Directory, Events};
use crate::status::RefusalRun;
use crate::{Config, Converter, Converters, Outlet};

/// Even on one core, an event whose plugin hangs must not keep its map's other events waiting.
const MIN_TURNS: usize = 4;

pub(crate) struct Plan {
    pub config: Arc<Config>,
    pub converters: Converters,
    pub routes: IndexMap<String, Arc<Route>>,
    pub maps: IndexMap<String, Arc<Mapping>>,
    pub directory: Directory,
}

/// What stays from plan to plan.
pub(crate) struct Fixtures<'a> {
    pub store: &'a Arc<Store>,
    pub events: &'a Arc<Events>,
    pub shelf: &'a Shelf,
}

/// A transport, with what intake needs to know of it.
pub(crate) struct Route {
    pub name: String,
    pub queue: QueueId,
    pub transport: Arc<Transport>,
    pub destination: Arc<dyn Destination>,
    pub stores: bool,
    pub on_overflow: OnOverflow,
    pub max_bytes: u64,
    /// Its queue's counts before it started.
    pub opening_ledger: Ledger,
    pub log: Option<Arc<MappingLog>>,
    /// How many of its possible losses the node has recorded as incidents.
    pub noted_losses: AtomicU64,
    fingerprint: Option<u64>,
}

/// A map or a router, and where its payloads go.
pub(crate) struct Mapping {
    pub converter: Arc<Converter>,
    /// Each transport that any of its maps has.
    pub routes: Vec<Arc<Route>>,
    /// Which of those each outlet of each map is.
    pub route_of: Vec<Vec<usize>>,
    /// Bounds the threads, and so the plugin instances, that it can keep busy.
    pub turns: Arc<Semaphore>,
    pub has_secrets: bool,
    pub refusals: RefusalRun,
}

impl Plan {
    /// It takes over the transports of an `old` one that still suit. The others must have finished.
    pub fn new(
        config: Arc<Config>,
        converters: Converters,
        old: Option<&Self>,
        fixtures: &Fixtures,
    ) -> io::Result<Self> {
        let Fixtures { store, events, shelf } = fixtures;
        Fixtures::announce(&config, events, shelf);
        // What a transport leaves behind is kept, whatever its TTL was.
        for name in
            old.iter().flat_map(|old| old.routes.keys()).filter(|name| !config.transports.contains_key(*name))
        {
            store.declare(name, Policy::default());
        }
        // Limits that drop messages wait for `enforce`, since a reload may yet be undone.
        for (name, policy) in policies(&config)
            .filter(|(name, _)| old.is_none_or(|old| policies(&old.config).all(|(other, _)| other != *name)))
        {
            store.declare(name, Policy { ttl: None, on_overflow: Overflow::Refuse, ..policy });
        }
        let mut routes = IndexMap::new();
        for (name, transport) in &config.transports {
            let route = match old.and_then(|old| old.routes.get(name)).filter(|route| route.suits(&config)) {
                Some(route) => route.clone(),
                None => Arc::new(Route::start(name, transport, &config, fixtures)?),
            };
            routes.insert(name.clone(), route);
        }
        converters.plugins.fill_cache();
        converters.mappers.values().for_each(|mapper| mapper.recall(store));
        let mapping =
            |(name, converter): (&String, _)| (name.clone(), Arc::new(Mapping::new(converter, &routes)));
        Ok(Self {
            maps: converters.by_name.iter().map(mapping).collect(),
            directory: Directory::new(&config.queues, old.map(|old| &old.directory), &routes, store),
            config,
            converters,
            routes,
        })
    }

    /// Gives each queue its limits.
    pub fn enforce(&self, store: &Store) {
        policies(&self.config).for_each(|(name, policy)| _ = store.declare(name, policy));
    }

    /// The names of the queues that hold messages, those of the transports included.
    pub fn declared_queues(&self) -> HashSet<&String> {
        policies(&self.config).map(|(name, _)| name).collect()
    }

    pub fn mapping(&self, name: &str) -> Result<Arc<Mapping>, Rejection> {
        self.maps.get(name).cloned().ok_or_else(|| unknown("map", name, self.maps.keys()))
    }

    pub fn route(&self, name: &str) -> Result<Arc<Route>, Rejection> {
        self.routes.get(name).cloned().ok_or_else(|| unknown("transport", name, self.routes.keys()))
    }
}

impl Fixtures<'_> {
    /// Says which queues' losses are to be recorded. A store can find some as soon as it opens.
    pub fn announce(config: &Config, events: &Events, shelf: &Shelf) {
        events.watch(policies(config).map(|(name, _)| name));
        config
            .transports
            .iter()
            .for_each(|(name, transport)| shelf.set(name, transport.mapping_log.as_ref()));
    }
}

impl Mapping {
    fn new(converter: &Arc<Converter>, routes: &IndexMap<String, Arc<Route>>) -> Self {
        let mut used = IndexMap::new();
        let mut number =
            |outlet: &Outlet| used.insert_full(outlet.transport.clone(), routes[&outlet.transport].clone()).0;
        let route_of =
            converter.mappers.iter().map(|mapper| mapper.outlets.iter().map(&mut number).collect()).collect();
        let turns = std::thread::available_parallelism().map_or(1, usize::from).max(MIN_TURNS);
        Self {
            converter: converter.clone(),
            routes: used.into_values().collect(),
            route_of,
            turns: Arc::new(Semaphore::new(turns)),
            has_secrets: converter.has_secrets(),
            refusals: RefusalRun::default(),
        }
    }

    /// The `max_storage` of the smallest queue that it goes to.
    pub fn smallest_queue_bytes(&self) -> u64 {
        self.routes.iter().map(|route| route.max_bytes).min().unwrap_or(u64::MAX)
    }
}

fn policies(config: &Config) -> impl Iterator<Item = (&String, Policy)> {
    config.queues.policies().chain(config.transports.iter().map(|(name, transport)| (name, transport.policy)))
}

fn fingerprint(config: &Config, transport: &str) -> Option<u64> {
    config.outline.parts.get(&format!("transport {transport}")).copied()
}

impl Route {
    /// Whether its queue makes room when it is full.
    pub fn evicts(&self) -> bool {
        self.on_overflow == OnOverflow::DeleteOldest
    }

    /// Whether it can go on as it is under this configuration.
    pub fn suits(&self, config: &Config) -> bool {
        self.fingerprint == fingerprint(config, &self.name) && !self.transport.has_ended()
    }

    fn start(
        name: &str,
        own: &TransportConfig,
        config: &Config,
        Fixtures { store, events, shelf }: &Fixtures,
    ) -> io::Result<Self> {
        let (name, queue, events) = (name.to_owned(), QueueId::of(name), Arc::clone(events));
        let (opening_ledger, log) = (store.status(queue).ledger, shelf.of(queue));
        let journal = log
            .clone()
            .map(|log| Box::new(move |attempt: &Attempt| log.record(attempt, Timestamp::now())) as Journal);
        let (destination, rules, initial_state) =
            (own.destination.clone(), own.rules.clone(), own.initial_state);
        let spec = TransportSpec {
            name: name.clone(),
            queue,
            destination: destination.clone(),
            rules,
            initial_state,
            journal,
        };
        let observer = Box::new({
            let name = name.clone();
            move |happening| events.happened(&name, happening)
        });
        Ok(Self {
            transport: Arc::new(Transport::start(spec, Arc::clone(store), observer)?),
            fingerprint: fingerprint(config, &name),
            noted_losses: AtomicU64::new(0),
            stores: own.stores,
            on_overflow: own.on_overflow,
            max_bytes: own.policy.max_bytes,
            name,
            queue,
            destination,
            opening_ledger,
            log,
        })
    }
}
