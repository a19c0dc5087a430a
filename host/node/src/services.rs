//! The parts of a node that run as tasks, each of which can be stopped by itself: listeners, the console, triggers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::listeners::Listener;
use crate::{Config, Node, console};

/// Requests and batches in progress get this long to end, which leaves time to stop within 10 s.
pub(crate) const GRACE: Duration = Duration::from_secs(6);
const PORT_CLOSING: Duration = Duration::from_millis(250);
const TRIGGERS: &str = "triggers";
const CONSOLE: &str = "console";

/// By their names in a configuration's outline.
#[derive(Default)]
pub(crate) struct Services(IndexMap<String, Service>);

struct Service {
    /// That of the settings that it was started with. One with none lasts as long as the node.
    fingerprint: Option<u64>,
    stop: watch::Sender<()>,
    tasks: Vec<JoinHandle<()>>,
}

fn fingerprint(config: &Config, service: &str) -> Option<u64> {
    if service == TRIGGERS {
        Some(config.outline.triggers)
    } else {
        config.outline.parts.get(service).copied()
    }
}

impl Services {
    /// Adds a task that ends by itself once the node is stopping.
    pub fn keep(&mut self, name: &str, task: JoinHandle<()>) {
        self.0.insert(
            name.into(),
            Service { fingerprint: None, stop: watch::Sender::default(), tasks: vec![task] },
        );
    }

    /// Whether a task that should last as long as the node has ended.
    pub fn has_lost_essential(&self) -> bool {
        let lasting = self.0.values().filter(|service| service.fingerprint.is_none());
        lasting.flat_map(|service| &service.tasks).any(JoinHandle::is_finished)
    }

    /// The names of those that have a task that has panicked. The next switch of configuration replaces them.
    pub async fn take_crashed(&mut self) -> Vec<String> {
        let mut crashed = Vec::new();
        for (name, service) in &mut self.0 {
            for task in Vec::from_iter(service.tasks.extract_if(.., |task| task.is_finished())) {
                if task.await.is_err() && service.fingerprint.take().is_some() {
                    crashed.push(name.clone());
                }
            }
        }
        crashed
    }

    /// Stops those that a configuration has changed or lacks, or with none all of them.
    pub async fn stop_for(&mut self, config: Option<&Config>) {
        let is_stale = |name: &String, service: &mut Service| {
            config.is_none_or(|config| fingerprint(config, name) != service.fingerprint)
        };
        let (stale, deadline): (Vec<_>, _) =
            (self.0.extract_if(.., is_stale).collect(), Instant::now() + GRACE);
        stale.iter().for_each(|(_, service)| service.stop.send_replace(()));
        for (name, Service { tasks, stop: _open, .. }) in stale {
            for mut task in tasks {
                if name == CONSOLE && config.is_some() {
                    // One of its own requests may be waiting for this reload, so only its port is waited for.
                    _ = timeout(PORT_CLOSING, task).await;
                } else if timeout_at(deadline, &mut task).await.is_err() {
                    task.abort();
                    _ = task.await;
                }
            }
        }
    }

    /// Finds a port that is taken, before anything has been switched over.
    pub async fn try_ports(&self, config: &Config) -> io::Result<()> {
        for (name, way) in &config.outline.listeners {
            if let Some(bind) =
                way.bind.as_ref().filter(|_| !self.0.contains_key(&format!("listener {name}")))
            {
                bind.listen().await.map_err(|error| io::Error::other(format!("listener {name}: {error}")))?;
            }
        }
        Ok(())
    }

    /// Starts the wanted listeners that are not running, and gives each one's name and address.
    pub async fn listen(
        &mut self,
        node: &Arc<Node>,
        is_wanted: impl Fn(&Listener) -> bool,
    ) -> io::Result<Vec<(String, String)>> {
        let (config, mut addresses) = (node.plan().config.clone(), Vec::new());
        node.listeners.lock().retain(|name, _| config.listeners.contains_key(name));
        // A new store's id must be on disk before a sender hears it.
        _ = node.store.settle().await;
        for (name, listener) in config.listeners.iter().filter(|(_, listener)| is_wanted(listener)) {
            let (key, stop) = (format!("listener {name}"), watch::Sender::default());
            if !self.0.contains_key(&key) {
                let listening = listener.listen(name, node, stop.subscribe()).await;
                let (address, task) =
                    listening.map_err(|error| io::Error::other(format!("{key}: {error}")))?;
                self.add(key, &config, stop, vec![task]);
                addresses.push((name.clone(), address));
            }
        }
        Ok(addresses)
    }

    /// Starts all that the node's plan has and that is not running.
    pub async fn start(&mut self, node: &Arc<Node>) -> io::Result<()> {
        for (name, address) in self.listen(node, |_| true).await? {
            tracing::info!("listener {name} is at {address}");
        }
        let plan = node.plan();
        if !self.0.contains_key(CONSOLE) {
            let stop = watch::Sender::default();
            let task = console::serve(node, &plan.config.console, stop.subscribe()).await;
            let task = task.map_err(|error| io::Error::other(format!("console: {error}")))?;
            self.add(CONSOLE.into(), &plan.config, stop, task.into_iter().collect());
        }
        plan.enforce(&node.store);
        plan.routes.values().for_each(|route| route.transport.activate());
        if !self.0.contains_key(TRIGGERS) {
            let stop = watch::Sender::default();
            node.failing_triggers.lock().clear();
            let tasks = node.serve_queues(&stop.subscribe());
            self.add(TRIGGERS.into(), &plan.config, stop, tasks);
        }
        Ok(())
    }

    fn add(&mut self, name: String, config: &Config, stop: watch::Sender<()>, tasks: Vec<JoinHandle<()>>) {
        let fingerprint = fingerprint(config, &name);
        self.0.insert(name, Service { fingerprint, stop, tasks });
    }
}
