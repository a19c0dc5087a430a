//! Starts and stops a node.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use towline_queue::{IdSource, Layout, Ledger, Loss, OpenError, OsDisk, QueueId, Reason, Store, SystemClock};
use towline_transports::{
    Attempt, Destination, Fate, Journal, Receivers, Transport, TransportSpec, TransportStatus,
};

use crate::admin::Host;
use crate::config::{OnOverflow, ProcessSettings, TransportConfig};
use crate::intake::Keys;
use crate::listeners::Listener;
use crate::mapping_log::MappingLog;
use crate::queues::{Directory, Events};
use crate::{Config, Converter, Converters, Outlet, Project, admin};

/// Requests and batches in progress get this long to end, which leaves time to stop within 10 s.
const GRACE: Duration = Duration::from_secs(6);

/// Even on one core, an event whose plugin hangs must not keep its map's other events waiting.
const MIN_TURNS: usize = 4;

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Its data directory could not be opened.
    #[error("cannot open the data directory {}: {source}", path.display())]
    Data {
        /// The directory.
        path: PathBuf,
        /// Why not.
        source: OpenError,
    },
    /// A socket or a thread could not be had.
    #[error(transparent)]
    System(#[from] io::Error),
}

/// A data directory that this process has to itself.
pub struct DataDir {
    path: PathBuf,
    disk: OsDisk,
}

impl DataDir {
    /// Takes the directory, making it if it is missing.
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let disk = OsDisk::open(&path.join("queue"))
            .map_err(|source| StartError::Data { path: path.into(), source })?;
        Ok(Self { path: path.into(), disk })
    }

    /// Where the logs of the data directory at `path` are.
    pub fn logs(path: &Path) -> PathBuf {
        path.join("logs")
    }
}

/// A transport, with what intake needs to know of it.
pub(crate) struct Route {
    pub name: String,
    pub queue: QueueId,
    pub transport: Transport,
    pub destination: Arc<dyn Destination>,
    pub stores: bool,
    pub on_overflow: OnOverflow,
    pub max_bytes: u64,
    /// Its queue's counts before it started.
    pub opening_ledger: Ledger,
    pub log: Option<Arc<MappingLog>>,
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
        }
    }

    /// The `max_storage` of the smallest queue that it goes to.
    pub fn smallest_queue_bytes(&self) -> u64 {
        self.routes.iter().map(|route| route.max_bytes).min().unwrap_or(u64::MAX)
    }
}

/// A node at work.
pub struct Node {
    pub(crate) name: String,
    pub(crate) config_path: PathBuf,
    data_dir: PathBuf,
    pub(crate) store: Arc<Store>,
    pub(crate) ids: IdSource,
    pub(crate) keys: Keys,
    /// The files that have a chunk on its way to being committed.
    pub(crate) files_in_progress: Mutex<HashSet<String>>,
    pub(crate) routes: IndexMap<String, Arc<Route>>,
    pub(crate) maps: IndexMap<String, Arc<Mapping>>,
    pub(crate) map_names: Vec<String>,
    pub(crate) directory: Directory,
    pub(crate) processes: IndexMap<String, ProcessSettings>,
    pub(crate) receivers: Receivers,
    pub(crate) events: Arc<Events>,
    event_writer: JoinHandle<()>,
    listeners: IndexMap<String, Listener>,
    /// Whether it serves as a node, rather than being open for one command.
    pub(crate) running: AtomicBool,
    servers: Mutex<Vec<JoinHandle<()>>>,
    pub(crate) stop: watch::Sender<()>,
}

impl Node {
    /// Opens the store. Nothing listens or connects yet.
    pub fn start(
        project: &Project,
        config: Config,
        converters: &Converters,
        data: DataDir,
    ) -> Result<Arc<Self>, StartError> {
        let open_log = |(name, transport): (&String, &TransportConfig)| {
            let log = MappingLog::new(name, transport.mapping_log.clone()?, &data.path, &project.staging_dir);
            Some((QueueId::of(name), Arc::new(log)))
        };
        let logs: HashMap<QueueId, Arc<MappingLog>> = config.transports.iter().filter_map(open_log).collect();
        let stored = config.queues.policies().map(|(name, _)| name).chain(config.transports.keys());
        let (events, bell) = Events::new(&project.name, stored);
        let observer = Box::new({
            let (logs, events) = (logs.clone(), events.clone());
            move |loss: &Loss| {
                logs.get(&loss.queue).into_iter().for_each(|log| log_loss(log, loss));
                events.lost(loss);
            }
        });
        let store =
            Store::open(Arc::new(data.disk), Arc::new(SystemClock::default()), Layout::default(), observer);
        let store = Arc::new(store.map_err(|source| StartError::Data { path: data.path.clone(), source })?);

        config.queues.policies().for_each(|(name, policy)| _ = store.declare(name, policy));
        let event_writer = tokio::spawn(events.clone().write(bell, store.clone(), IdSource::new()?));
        let mut routes = IndexMap::new();
        for (name, transport) in config.transports {
            let log = logs.get(&QueueId::of(&name)).cloned();
            routes
                .insert(name.clone(), Arc::new(Route::start(&name, transport, &store, log, events.clone())?));
        }
        converters.fill_cache();
        converters.mappers.values().for_each(|mapper| mapper.recall(&store));
        let mapping =
            |(name, converter): (&String, _)| (name.clone(), Arc::new(Mapping::new(converter, &routes)));
        Ok(Arc::new(Self {
            name: project.name.clone(),
            config_path: project.path.clone(),
            data_dir: data.path,
            ids: IdSource::new()?,
            keys: Keys::new(store.clone()),
            files_in_progress: Mutex::default(),
            maps: converters.by_name.iter().map(mapping).collect(),
            map_names: config.entrances.into_keys().collect(),
            directory: Directory::new(config.queues, &routes, &store),
            processes: config.processes,
            receivers: Receivers::new(store.clone()),
            events,
            event_writer,
            listeners: config.listeners,
            running: AtomicBool::new(false),
            servers: Mutex::default(),
            stop: watch::Sender::default(),
            routes,
            store,
        }))
    }

    /// Opens the admin socket and the listeners, and starts the transports and triggers.
    pub async fn serve(self: &Arc<Self>) -> Result<(), StartError> {
        self.servers.lock().push(admin::serve(self.clone(), &self.data_dir, Host::Node)?);
        self.running.store(true, Ordering::Relaxed);
        for (name, address) in self.listen(|_| true).await? {
            tracing::info!("listener {name} is at {address}");
        }
        self.routes.values().for_each(|route| route.transport.activate());
        self.servers.lock().extend(self.serve_queues());
        let status = self.status().await;
        for (name, queue) in status.queues.iter().filter(|(_, queue)| !queue.declared) {
            tracing::warn!(
                "{} messages are kept for {name}, which the configuration no longer names",
                queue.depth
            );
        }
        tracing::info!("node {} is running", self.name);
        Ok(())
    }

    /// Starts some transports for a command, and any listener by which they reach this node's own queues.
    /// Gives those that it has started.
    pub async fn deliver_for_command<'a>(self: &Arc<Self>, transports: &'a [String]) -> Vec<&'a String> {
        let own_channel = |name: &String| {
            self.routes.get(name)?.destination.channel().filter(|channel| channel.manager == self.name)
        };
        let is_needed = |listener: &Listener| {
            transports.iter().filter_map(own_channel).any(|channel| listener.has_channel(&channel.name))
        };
        let listening = self.listen(is_needed).await.inspect_err(|error| tracing::warn!("{error}"));
        // Whatever else has that port is not this node, so its messages wait.
        let started: Vec<&String> =
            transports.iter().filter(|name| listening.is_ok() || own_channel(name).is_none()).collect();
        started.iter().filter_map(|name| self.routes.get(*name)).for_each(|route| route.transport.activate());
        started
    }

    /// Gives each listener's name and address.
    async fn listen(
        self: &Arc<Self>,
        is_wanted: impl Fn(&Listener) -> bool,
    ) -> io::Result<Vec<(&str, String)>> {
        let mut addresses = Vec::new();
        for (name, listener) in self.listeners.iter().filter(|(_, listener)| is_wanted(listener)) {
            // A new store's id must be on disk before a sender hears it.
            _ = self.store.settle().await;
            let listening = listener.listen(name, self).await;
            let (address, task) =
                listening.map_err(|error| io::Error::other(format!("listener {name}: {error}")))?;
            self.servers.lock().push(task);
            addresses.push((name.as_str(), address));
        }
        Ok(addresses)
    }

    /// Lets other commands ask for its status while a command has it open.
    pub fn serve_commands(self: &Arc<Self>) -> io::Result<()> {
        self.servers.lock().push(admin::serve(self.clone(), &self.data_dir, Host::Command)?);
        Ok(())
    }

    /// A transport's counts before this node started it.
    pub fn opening_ledger(&self, transport: &str) -> Option<Ledger> {
        self.routes.get(transport).map(|route| route.opening_ledger)
    }

    /// Waits until a transport has delivered all that it can without waiting for its destination.
    pub async fn drain(&self, transport: &str) {
        let Some(route) = self.routes.get(transport) else { return };
        let (mut status, mut departures) = (route.transport.status(), self.store.departures(route.queue));
        let has_work = |status: &TransportStatus| {
            status.is_flowing() && self.store.status(route.queue).ledger.queued > status.stranded()
        };
        while has_work(&status.borrow_and_update().clone()) {
            tokio::select! {
                changed = status.changed() => if changed.is_err() { return },
                _ = departures.changed() => {}
            }
        }
    }

    /// Stops taking events, lets what is in progress end, and closes the store. Anything unfinished
    /// stays queued.
    pub async fn shut_down(&self) {
        self.stop.send_replace(());
        let servers = std::mem::take(&mut *self.servers.lock());
        let transports: Vec<_> = self.routes.values().map(|route| route.transport.finish()).collect();
        let ended = async {
            for transport in transports {
                transport.await;
            }
            for server in servers {
                _ = server.await;
            }
        };
        _ = timeout(GRACE, ended).await;
        _ = timeout(Duration::from_secs(1), self.events.flush()).await;
        self.event_writer.abort();
        self.store.close();
    }
}

impl Route {
    /// Whether its queue makes room when it is full.
    pub fn evicts(&self) -> bool {
        self.on_overflow == OnOverflow::DeleteOldest
    }

    fn start(
        name: &str,
        config: TransportConfig,
        store: &Arc<Store>,
        log: Option<Arc<MappingLog>>,
        events: Arc<Events>,
    ) -> io::Result<Self> {
        let TransportConfig { destination, rules, initial_state, policy, on_overflow, stores, .. } = config;
        let (name, queue) = (name.to_owned(), store.declare(name, policy));
        let opening_ledger = store.status(queue).ledger;
        let journal =
            log.clone().map(|log| Box::new(move |attempt: &Attempt| log.record(attempt)) as Journal);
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
        let transport = Transport::start(spec, store.clone(), observer)?;
        Ok(Self {
            name,
            queue,
            transport,
            destination,
            stores,
            on_overflow,
            max_bytes: policy.max_bytes,
            opening_ledger,
            log,
        })
    }
}

fn log_loss(log: &MappingLog, loss: &Loss) {
    let fate = match loss.reason {
        Reason::Delivered => Fate::Delivered,
        Reason::DeadLettered => Fate::DeadLettered,
        Reason::Expired => Fate::Expired,
        Reason::Evicted => Fate::Evicted,
        Reason::Purged => Fate::Purged,
        Reason::Damaged => Fate::Damaged,
    };
    log.record(&Attempt { ids: &loss.ids, fate, detail: &format!("{} message(s)", loss.count) });
}
