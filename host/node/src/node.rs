//! Starts and stops a node.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use towline_store::{IdSource, Layout, Ledger, Loss, OpenError, OsDisk, Reason, Store, SystemClock};
use towline_transports::{Attempt, Fate, Receivers, TransportStatus};

use crate::admin::{Audit, Host};
use crate::console::Door;
use crate::intake::Keys;
use crate::listeners::{Listener, ListenerState};
use crate::logs::Inventory;
use crate::mapping_log::{MappingLog, Shelf};
use crate::plan::{Fixtures, Plan};
use crate::queues::Events;
use crate::services::{GRACE, Services};
use crate::status::History;
use crate::{Config, Converters, IncidentKind, Project, admin};

/// Two of these follow [`GRACE`], and leave time to stop within 10 s.
const CLOSING_STEP: Duration = Duration::from_millis(1900);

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
    pub(crate) path: PathBuf,
    disk: OsDisk,
    pub(crate) inventory: Arc<Inventory>,
}

impl DataDir {
    /// Takes the directory, making it if it is missing.
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let disk = OsDisk::open(&path.join("queue"))
            .map_err(|source| StartError::Data { path: path.into(), source })?;
        Ok(Self { path: path.into(), disk, inventory: Arc::new(Inventory::load(path)) })
    }

    /// Where the logs of the data directory at `path` are.
    pub fn logs(path: &Path) -> PathBuf {
        path.join("logs")
    }
}

/// A node at work.
pub struct Node {
    /// As it was at the start.
    pub(crate) project: Project,
    pub(crate) store: Arc<Store>,
    pub(crate) ids: IdSource,
    pub(crate) keys: Keys,
    /// The files that have a chunk on its way to being committed.
    pub(crate) files_in_progress: Mutex<HashSet<String>>,
    plan: RwLock<Arc<Plan>>,
    pub(crate) receivers: Receivers,
    pub(crate) events: Arc<Events>,
    /// The tasks that write the events and look after the logs.
    pub(crate) upkeep: [JoinHandle<()>; 2],
    pub(crate) shelf: Arc<Shelf>,
    pub(crate) audit: Audit,
    pub(crate) history: History,
    /// Whoever changes what is running holds this.
    pub(crate) services: tokio::sync::Mutex<Services>,
    pub(crate) listeners: Mutex<IndexMap<String, Arc<ListenerState>>>,
    pub(crate) console: Mutex<Option<Door>>,
    /// Why the last reload failed, if it did.
    pub(crate) reload_error: Mutex<Option<String>>,
    /// Why each queue's trigger last failed, until it next succeeds.
    pub(crate) failing_triggers: Mutex<IndexMap<String, String>>,
    /// Whether it serves as a node, rather than being open for one command.
    pub(crate) running: AtomicBool,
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
        data.inventory.verify_all();
        let shelf = Arc::new(Shelf::new(project, data.inventory.clone()));
        let (events, bell) = Events::new(&project.name);
        let observer = Box::new({
            let (shelf, events) = (shelf.clone(), events.clone());
            move |loss: &Loss| {
                shelf.of(loss.queue).into_iter().for_each(|log| log_loss(&log, loss));
                events.lost(loss);
            }
        });
        Fixtures::announce(&config, &events, &shelf);
        let store = Store::open(Arc::new(data.disk), Arc::new(SystemClock), Layout::default(), observer);
        let store = Arc::new(store.map_err(|source| StartError::Data { path: data.path.clone(), source })?);
        let fixtures = Fixtures { store: &store, events: &events, shelf: &shelf };
        let plan = Plan::new(Arc::new(config), converters.clone(), None, &fixtures)?;
        plan.enforce(&store);
        let node = Arc::new(Self {
            project: project.clone(),
            ids: IdSource::new()?,
            keys: Keys::new(store.clone()),
            files_in_progress: Mutex::default(),
            plan: RwLock::new(Arc::new(plan)),
            receivers: Receivers::new(store.clone()),
            upkeep: [
                tokio::spawn(events.clone().write(bell, store.clone(), IdSource::new()?)),
                tokio::spawn(shelf.clone().keep_up()),
            ],
            events,
            shelf,
            audit: Audit::new(&data.path, data.inventory.clone()),
            history: History::default(),
            services: tokio::sync::Mutex::default(),
            listeners: Mutex::default(),
            console: Mutex::default(),
            reload_error: Mutex::default(),
            failing_triggers: Mutex::default(),
            running: AtomicBool::new(false),
            stop: watch::Sender::default(),
            store,
        });
        if data.inventory.replace_store(node.store.id()) {
            let detail =
                "the folder of the queues has been emptied or replaced, and any messages in it are gone";
            tracing::error!("{detail}");
            node.note_incident(IncidentKind::QueuesReplaced, &project.name, detail);
        }
        Ok(node)
    }

    pub(crate) fn plan(&self) -> Arc<Plan> {
        self.plan.read().clone()
    }

    pub(crate) fn replace_plan(&self, plan: Plan) {
        // The old one is dropped outside the lock, since ending its plugins can take time.
        let _old = std::mem::replace(&mut *self.plan.write(), Arc::new(plan));
    }

    pub(crate) fn fixtures(&self) -> Fixtures<'_> {
        Fixtures { store: &self.store, events: &self.events, shelf: &self.shelf }
    }

    /// Opens the admin socket, the listeners and the console, and starts the transports and triggers.
    pub async fn serve(self: &Arc<Self>) -> Result<(), StartError> {
        let mut services = self.services.lock().await;
        services.keep("admin", admin::serve(self.clone(), Host::Node)?);
        services.keep("watch", tokio::spawn(self.clone().keep_watch(self.stop.subscribe())));
        self.running.store(true, Ordering::Relaxed);
        services.start(self).await?;
        self.report_kept().await;
        tracing::info!("node {} is running", self.project.name);
        Ok(())
    }

    /// Starts some transports for a command, and any listener by which they reach this node's own queues.
    /// Gives those that it has started.
    pub async fn deliver_for_command<'a>(self: &Arc<Self>, transports: &'a [String]) -> Vec<&'a String> {
        let (plan, mut services) = (self.plan(), self.services.lock().await);
        let own_channel = |name: &String| {
            plan.routes
                .get(name)?
                .destination
                .channel()
                .filter(|channel| channel.manager == self.project.name)
        };
        let is_needed = |listener: &Listener| {
            transports.iter().filter_map(own_channel).any(|channel| listener.has_channel(&channel.name))
        };
        let listening = services.listen(self, is_needed).await.inspect_err(|error| tracing::warn!("{error}"));
        // Whatever else has that port is not this node, so its messages wait.
        let started: Vec<&String> =
            transports.iter().filter(|name| listening.is_ok() || own_channel(name).is_none()).collect();
        started.iter().filter_map(|name| plan.routes.get(*name)).for_each(|route| route.transport.activate());
        started
    }

    /// Lets other commands ask for its status while a command has it open.
    pub async fn serve_commands(self: &Arc<Self>) -> io::Result<()> {
        self.services.lock().await.keep("admin", admin::serve(self.clone(), Host::Command)?);
        Ok(())
    }

    /// A transport's counts before this node started it.
    pub fn opening_ledger(&self, transport: &str) -> Option<Ledger> {
        self.plan().routes.get(transport).map(|route| route.opening_ledger)
    }

    /// Waits until a transport has delivered all that it can without waiting for its destination.
    pub async fn drain(&self, transport: &str) {
        let Ok(route) = self.plan().route(transport) else { return };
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
        self.running.store(false, Ordering::Relaxed);
        self.stop.send_replace(());
        // A reload in progress may keep the lock for long, and may then start others.
        self.plan().routes.values().for_each(|route| drop(route.transport.finish()));
        let ended = async {
            // The admin socket's sessions are awaited without the lock, which one of them may want.
            let mut services = std::mem::take(&mut *self.services.lock().await);
            let transports: Vec<_> =
                self.plan().routes.values().map(|route| route.transport.finish()).collect();
            services.stop_for(None).await;
            for transport in transports {
                transport.await;
            }
        };
        _ = timeout(GRACE, ended).await;
        self.close_files().await;
    }

    /// Each step has a time limit, since its disk may hang. Whatever has been acknowledged is synced already.
    async fn close_files(&self) {
        let shelf = self.shelf.clone();
        let logs = spawn_blocking(move || {
            shelf.flush();
            shelf.copy_to_staging();
        });
        _ = timeout(CLOSING_STEP, async { tokio::join!(logs, self.events.flush()) }).await;
        self.note_findings();
        for task in &self.upkeep {
            task.abort();
        }
        let (store, shelf) = (self.store.clone(), self.shelf.clone());
        let closed = spawn_blocking(move || {
            store.close();
            shelf.flush();
            shelf.disk.inventory.close();
        });
        _ = timeout(CLOSING_STEP, closed).await;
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
        Reason::Moved => Fate::Moved,
    };
    log.record(
        &Attempt { ids: &loss.ids, fate, detail: &format!("{} message(s)", loss.count) },
        Timestamp::now(),
    );
}
