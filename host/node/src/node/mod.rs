//! The life of a node: starting its tasks, serving, and stopping.

mod builder;
mod one_command;
mod operations;
mod positions;
mod reload;
mod supervisor;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use towline_mapping_log::logs::AuditLog;
use towline_pipeline::Pipeline;
use towline_queue_manager::QueueManager;

pub use self::builder::{DataDir, NodeBuilder, StartError};
pub use self::reload::Reloaded;
pub use self::supervisor::Fatal;
use crate::config::{Config, ListenerConfig, Project, TRIGGERS};
use crate::parts::Parts;
use crate::status::Monitor;
use crate::tasks::{GRACE, Group, Tasks};

/// Something that runs beside a node and uses it, such as its console.
#[async_trait]
pub trait Service: Send + Sync + 'static {
    /// A service that is named after a section of the configuration is restarted when that section changes. Any other
    /// lasts as long as the node, and starts before the listeners.
    fn name(&self) -> &'static str;

    /// Starts it, unless its settings turn it off. The task ends once `stop` has changed.
    async fn start(&self, node: &Arc<Node>, stop: watch::Receiver<()>) -> io::Result<Option<JoinHandle<()>>>;

    /// Where it can be reached. `status` shows that of the service named `console`.
    fn address(&self) -> Option<String> {
        None
    }
}

/// A node with its data directory open.
pub struct Node {
    /// The files as they were at the start.
    project: Project,
    parts: Arc<Parts>,
    monitor: Arc<Monitor>,
    services: Vec<Arc<dyn Service>>,
    /// Whoever changes what is running holds this lock.
    tasks: Mutex<Tasks>,
    /// Changes once the node begins to stop.
    stop: watch::Sender<()>,
}

impl Node {
    /// Begins to build a node for these files.
    pub fn builder(project: Project) -> NodeBuilder {
        NodeBuilder::new(project)
    }

    /// Its files, as they were at the start.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// The configuration that it runs on now.
    pub fn config(&self) -> Arc<Config> {
        self.parts.config()
    }

    /// The part that takes events in.
    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.parts.pipeline
    }

    /// The part that serves its queues.
    pub fn queues(&self) -> &Arc<QueueManager> {
        &self.parts.queues
    }

    /// The log of operators' actions.
    pub fn audit(&self) -> &AuditLog {
        &self.parts.audit
    }

    /// The part that reports its status and its problems.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Starts the services, the listeners, the transports and the triggers.
    pub async fn serve(self: &Arc<Self>) -> Result<(), StartError> {
        let mut tasks = self.tasks.lock().await;
        let config = self.config();
        for service in
            self.services.iter().filter(|service| config.fingerprints.get(service.name()).is_none())
        {
            self.launch(&**service, &mut tasks).await?;
        }
        let mut group = self.group("monitor");
        group.tasks.push(tokio::spawn(self.monitor.clone().watch(group.stop.subscribe())));
        tasks.add("monitor", group);
        self.monitor.set_running(true);
        self.start_missing(&mut tasks).await?;
        self.report_kept_queues().await;
        tracing::info!("node {} is running", self.project.name);
        Ok(())
    }

    /// Stops taking events, lets the work in progress end, and closes the store. Anything unfinished stays queued.
    pub async fn shut_down(&self) {
        self.monitor.set_running(false);
        self.stop.send_replace(());
        // A reload in progress may keep the lock for long, and may then start other transports.
        drop(self.finish_transports());
        let ended = async {
            // The tasks are awaited without the lock, since a request that one of them serves may want it.
            let tasks = std::mem::take(&mut *self.tasks.lock().await);
            let transports = self.finish_transports();
            tasks.stop_all().await;
            for transport in transports {
                transport.await;
            }
        };
        _ = timeout(GRACE, ended).await;
        self.parts.close().await;
    }

    fn finish_transports(&self) -> Vec<impl Future<Output = ()> + use<>> {
        self.pipeline().routing().routes.values().map(|route| route.transport.finish()).collect()
    }

    /// Starts all that the configuration has and that is not running.
    async fn start_missing(self: &Arc<Self>, tasks: &mut Tasks) -> io::Result<()> {
        for (name, address) in self.start_listeners(tasks, |_| true).await? {
            tracing::info!("listener {name} is at {address}");
        }
        for service in &self.services {
            if !tasks.has(service.name()) {
                let started = self.launch(&**service, tasks).await;
                started.map_err(|error| io::Error::other(format!("{}: {error}", service.name())))?;
            }
        }
        self.parts.enforce_limits();
        for route in self.pipeline().routing().routes.values() {
            route.transport.activate();
        }
        if !tasks.has(TRIGGERS) {
            let mut group = self.group(TRIGGERS);
            group.tasks = self.queues().start(&group.stop.subscribe());
            tasks.add(TRIGGERS, group);
        }
        Ok(())
    }

    /// Starts the wanted listeners that are not running, and gives the name and the address of each.
    async fn start_listeners(
        &self,
        tasks: &mut Tasks,
        is_wanted: impl Fn(&ListenerConfig) -> bool,
    ) -> io::Result<Vec<(String, String)>> {
        // A new store's id must be on disk before a sender hears it.
        _ = self.parts.store.settle().await;
        let config = self.config();
        let mut addresses = Vec::new();
        for (name, listener) in config.listeners.iter().filter(|(_, listener)| is_wanted(listener)) {
            let part = format!("listener {name}");
            if !tasks.has(&part) {
                let mut group = self.group(&part);
                let started = self.parts.start_listener(name, listener, group.stop.subscribe()).await;
                let (address, task) =
                    started.map_err(|error| io::Error::other(format!("{part}: {error}")))?;
                group.tasks.push(task);
                tasks.add(&part, group);
                addresses.push((name.clone(), address));
            }
        }
        Ok(addresses)
    }

    async fn launch(self: &Arc<Self>, service: &dyn Service, tasks: &mut Tasks) -> io::Result<()> {
        let name = service.name();
        let group = self.group(name);
        let task = service.start(self, group.stop.subscribe()).await;
        if name == "console" {
            self.monitor.set_console_address(service.address());
        }
        tasks.add(name, Group { may_await_reload: true, tasks: Vec::from_iter(task?), ..group });
        Ok(())
    }

    /// An empty group of tasks. One that lasts as long as the node is told to stop as soon as the node begins to.
    fn group(&self, name: &str) -> Group {
        let fingerprint = self.config().fingerprints.get(name);
        let stop = if fingerprint.is_some() { watch::Sender::default() } else { self.stop.clone() };
        Group { fingerprint, may_await_reload: false, stop, tasks: Vec::new() }
    }
}
