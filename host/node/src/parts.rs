//! The parts that hold a node's messages, opened together and given each configuration together.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use towline_connector::NodeHandle;
use towline_mapping_log::logs::{AuditLog, Inventory};
use towline_mapping_log::{Attempt, Fate, MappingLogs};
use towline_pipeline::{Converters, Events, IncidentKind, ListenerIntake, ListenerState, Pipeline};
use towline_queue_manager::QueueManager;
use towline_store::{
    IdSource, Layout, Loss, OpenError, OsDisk, Overflow, Policy, Reason, Store, SystemClock,
};

use crate::config::{Config, ListenerConfig, Project};

/// Closing takes two steps of this length, which leaves time to stop within 10 s.
const CLOSING_STEP: Duration = Duration::from_millis(1900);

pub(crate) struct Parts {
    /// The node's name.
    pub name: String,
    pub store: Arc<Store>,
    pub logs: Arc<MappingLogs>,
    pub audit: AuditLog,
    pub events: Arc<Events>,
    pub pipeline: Arc<Pipeline>,
    pub queues: Arc<QueueManager>,
    /// The counts and problems of the listeners that have been started.
    pub listeners: Mutex<IndexMap<String, Arc<ListenerState>>>,
    config: RwLock<Arc<Config>>,
    /// The tasks that write the events and look after the logs.
    upkeep: [JoinHandle<()>; 2],
}

impl Parts {
    /// Opens the store. No transport exists until [`Self::configure`].
    pub fn open(
        project: &Project,
        config: Arc<Config>,
        disk: OsDisk,
        inventory: Arc<Inventory>,
        stop: watch::Receiver<()>,
    ) -> Result<Self, OpenError> {
        inventory.verify_all();
        let logs = Arc::new(MappingLogs::new(project.log_folders(), project.disk_reserve, inventory));
        let (events, event_writer) = Events::new(&project.name);
        // A store can find losses as soon as it opens.
        watch_for_losses(&config, &events, &logs);
        let observer = Box::new({
            let (logs, events) = (logs.clone(), events.clone());
            move |loss: &Loss| {
                log_loss(&logs, loss);
                events.lost(loss);
            }
        });
        let store =
            Arc::new(Store::open(Arc::new(disk), Arc::new(SystemClock), Layout::default(), observer)?);
        let pipeline =
            Pipeline::new(&project.name, store.clone(), events.clone(), logs.clone(), stop.clone())?;
        if logs.inventory().replace_store(store.id()) {
            let detail =
                "the folder of the queues has been emptied or replaced, and any messages in it are gone";
            tracing::error!("{detail}");
            pipeline.incidents().note(IncidentKind::QueuesReplaced, &project.name, detail);
        }
        Ok(Self {
            name: project.name.clone(),
            upkeep: [
                tokio::spawn(event_writer.run(store.clone(), IdSource::new()?)),
                tokio::spawn(logs.clone().maintain()),
            ],
            queues: QueueManager::new(pipeline.clone(), &project.name, &project.path, stop),
            audit: AuditLog::new(logs.inventory().clone()),
            listeners: Mutex::default(),
            config: RwLock::new(config),
            store,
            logs,
            events,
            pipeline,
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    /// Gives every part a configuration, in place of any `previous` one. The transports that it changes must have finished.
    pub fn configure(
        &self,
        config: Arc<Config>,
        converters: Converters,
        previous: Option<&Config>,
    ) -> io::Result<()> {
        watch_for_losses(&config, &self.events, &self.logs);
        // What a removed transport leaves behind is kept, whatever its TTL was.
        let previous_transports = previous.iter().flat_map(|previous| previous.transports.keys());
        for name in previous_transports.filter(|name| !config.transports.contains_key(*name)) {
            self.store.declare(name, Policy::default());
        }
        // Limits that drop messages wait for `enforce_limits`, since a reload may yet be undone.
        let known: HashSet<&String> =
            previous.iter().flat_map(|previous| previous.policies()).map(|(name, _)| name).collect();
        for (name, policy) in config.policies().filter(|(name, _)| !known.contains(name)) {
            self.store.declare(name, Policy { ttl: None, on_overflow: Overflow::Refuse, ..policy });
        }
        self.pipeline.reconfigure(&config.transports, converters)?;
        self.queues.reconfigure(config.queues.clone());
        self.listeners.lock().retain(|name, _| config.listeners.contains_key(name));
        *self.config.write() = config;
        Ok(())
    }

    /// Gives each queue all of its limits, and drops the state that no map uses. Neither can be undone.
    pub fn enforce_limits(&self) {
        self.pipeline.remove_unused_state();
        for (name, policy) in self.config().policies() {
            self.store.declare(name, policy);
        }
    }

    /// Starts a listener, and gives its address and its task.
    pub async fn start_listener(
        &self,
        name: &str,
        config: &ListenerConfig,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let state = self
            .listeners
            .lock()
            .entry(name.into())
            .or_insert_with(|| Arc::new(ListenerState::new(name)))
            .clone();
        *state.problem.lock() = None;
        let intake = Arc::new(ListenerIntake::new(self.pipeline.clone(), config.format, state.clone()));
        let queues = self.queues.for_listener(intake.clone());
        let listening =
            config.listener.start(NodeHandle { intake: intake.clone(), files: intake, queues, stop }).await?;
        state.address.lock().clone_from(&listening.address);
        Ok((listening.address, listening.task))
    }

    /// Records as incidents what the transports and the logs have found since the last call.
    pub fn note_incidents(&self) {
        self.pipeline.note_possible_losses();
        let incidents = self.pipeline.incidents();
        for log in self.logs.all() {
            if let Some(cause) = log.take_new_gap() {
                let detail = format!("the mapping log of {} has a gap: {cause}", log.name());
                incidents.note(IncidentKind::LogGap, log.name(), &detail);
            }
        }
        for finding in self.logs.inventory().take_findings() {
            tracing::error!("{finding}");
            incidents.note(IncidentKind::LogGap, &self.name, &finding);
        }
    }

    pub fn has_lost_upkeep(&self) -> bool {
        self.upkeep.iter().any(JoinHandle::is_finished)
    }

    fn stop_upkeep(&self) {
        for task in &self.upkeep {
            task.abort();
        }
    }

    /// Closes the logs and the store. Each step has a time limit, since its disk may hang, and whatever has been
    /// acknowledged is synced already.
    pub async fn close(&self) {
        let logs = self.logs.clone();
        let flushed = spawn_blocking(move || {
            logs.flush();
            logs.copy_to_staging();
            logs.keep_history();
        });
        _ = timeout(CLOSING_STEP, async { tokio::join!(flushed, self.events.flush()) }).await;
        self.note_incidents();
        self.stop_upkeep();
        let (store, logs) = (self.store.clone(), self.logs.clone());
        let closed = spawn_blocking(move || {
            store.close();
            logs.flush();
            logs.inventory().close();
        });
        _ = timeout(CLOSING_STEP, closed).await;
    }
}

/// The upkeep tasks hold the store, and would otherwise keep the data directory locked.
impl Drop for Parts {
    fn drop(&mut self) {
        self.stop_upkeep();
    }
}

/// Tells the events and the mapping logs which queues there are, so that each loss is recorded under its name.
fn watch_for_losses(config: &Config, events: &Events, logs: &MappingLogs) {
    events.watch(config.policies().map(|(name, _)| name));
    for (name, transport) in &config.transports {
        logs.configure(name, transport.mapping_log.as_ref());
    }
    for (name, settings) in config.queues.logs() {
        logs.configure(name, settings);
    }
}

fn log_loss(logs: &MappingLogs, loss: &Loss) {
    let fate = match loss.reason {
        Reason::Delivered => Fate::Delivered,
        Reason::DeadLettered => Fate::DeadLettered,
        Reason::Expired => Fate::Expired,
        Reason::Evicted => Fate::Evicted,
        Reason::Purged => Fate::Purged,
        Reason::Damaged => Fate::Damaged,
        Reason::Moved => Fate::Moved,
    };
    logs.record(loss.queue, &Attempt { ids: &loss.ids, fate, detail: &format!("{} message(s)", loss.count) });
}
