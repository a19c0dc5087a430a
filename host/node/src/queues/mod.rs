//! The queue manager: what each queue name stands for, and what applications and channels can do with it.

mod browse;
mod consignment;
mod events;
mod hops;
mod lease;
mod local;
mod process;
mod put;
mod read;
mod retry;
mod temporary;
mod transfer;
mod trigger;
mod view;

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::to_raw_value;
use towline_store::{QueueId, Store};
use towline_transports::{
    Consignment, Destination, Obstacle, QueueCall, QueueManager, Receivers, Rejection, RejectionKind, Reply,
    Transport, definition_of,
};

pub use self::browse::Chosen;
pub(crate) use self::events::{EventKind, Events, Levels};
pub(crate) use self::lease::Tether;
use self::local::Local;
pub use self::retry::Retried;
use self::temporary::Model;
pub use self::transfer::{ExportPage, Exported};
pub use self::view::{DeadLetterView, MessageView, Page};
use crate::Node;
use crate::config::{QueueSettings, Queues};
use crate::intake::{Receiver, unavailable, unknown};
use crate::plan::Route;

/// What a name stands for, past any alias.
#[derive(Clone)]
enum Entry {
    Local(Arc<Local>),
    Model(Arc<Model>),
    /// With the queue's name at the far end.
    Remote(Arc<Route>, Option<String>),
}

pub(crate) struct Directory {
    entries: IndexMap<String, Entry>,
}

/// A queue, as `queue list` shows it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueListing {
    /// Its name.
    pub name: String,
    /// `local`, `alias`, `remote`, `model`, or `transport` for a transport's own queue.
    pub kind: String,
    /// How many messages wait in it, or in the queue that it stands for.
    pub depth: u64,
    /// Where an alias or a remote queue leads.
    pub to: Option<String>,
}

impl Directory {
    pub fn new(
        settings: &Queues,
        old: Option<&Self>,
        routes: &IndexMap<String, Arc<Route>>,
        store: &Arc<Store>,
    ) -> Self {
        let entry = |name: &String, queue: &QueueSettings| {
            Some(match (queue, old.and_then(|old| old.entries.get(name))) {
                (QueueSettings::Local(local), Some(Entry::Local(old))) if old.name == *name => {
                    Entry::Local(Arc::new(Local::new(name, local, store).succeeding(old)))
                }
                (QueueSettings::Local(local), _) => Entry::Local(Arc::new(Local::new(name, local, store))),
                (QueueSettings::Model(model), Some(Entry::Model(old))) if old.name == *name => {
                    Entry::Model(Arc::new(Model::new(name, model, store).succeeding(old)))
                }
                (QueueSettings::Model(model), _) => Entry::Model(Arc::new(Model::new(name, model, store))),
                (QueueSettings::Remote(remote), _) => {
                    Entry::Remote(routes[&remote.transport].clone(), remote.queue.clone())
                }
                (QueueSettings::Alias(_), _) => return None,
            })
        };
        let bases: IndexMap<&String, Entry> =
            settings.0.iter().filter_map(|(name, queue)| Some((name, entry(name, queue)?))).collect();
        let resolve = |name: &String| Some((name.clone(), bases[settings.base(name)?.0].clone()));
        Self { entries: settings.0.keys().filter_map(resolve).collect() }
    }

    fn find(&self, name: &str) -> Result<Entry, Rejection> {
        match self.entries.get(definition_of(name)) {
            Some(entry) if definition_of(name) == name => Ok(entry.clone()),
            Some(Entry::Model(model)) => model.find(name).map(Entry::Local),
            _ => Err(unknown("queue", name, self.entries.keys())),
        }
    }

    fn local(&self, name: &str) -> Result<Arc<Local>, Rejection> {
        match self.find(name)? {
            Entry::Local(local) => Ok(local),
            Entry::Model(_) => Err(invalid(format!("{name} is a model; open it to get a temporary queue"))),
            Entry::Remote(..) => {
                Err(invalid(format!("{name} is a remote queue, so it can be read only at its far end")))
            }
        }
    }

    fn model(&self, name: &str) -> Result<Arc<Model>, Rejection> {
        match self.find(definition_of(name))? {
            Entry::Model(model) => Ok(model),
            _ => Err(invalid(format!("{name} is neither a model nor a temporary queue"))),
        }
    }

    /// How many gets are waiting or under lease on a local queue.
    pub fn open_gets(&self, name: &str) -> usize {
        self.local(name).map_or(0, |local| local.open_gets())
    }
}

impl Node {
    /// Starts the triggers, and what ends idle temporary queues.
    pub(crate) fn serve_queues(
        self: &Arc<Self>,
        stop: &tokio::sync::watch::Receiver<()>,
    ) -> Vec<tokio::task::JoinHandle<()>> {
        let mut tasks = trigger::start_all(self, stop);
        for (name, entry) in &self.plan().directory.entries {
            if let Entry::Model(model) = entry
                && model.name == *name
            {
                tasks.push(tokio::spawn(model.clone().keep_tidy(stop.clone())));
            }
        }
        tasks
    }

    pub(crate) fn list_queues(&self) -> Vec<QueueListing> {
        let plan = self.plan();
        let depth = |queue| self.store.status(queue).ledger.queued;
        let declared = plan.directory.entries.iter().map(|(name, entry)| {
            let (kind, to) = match &plan.config.queues.0[name] {
                QueueSettings::Local(_) => ("local", None),
                QueueSettings::Model(_) => ("model", None),
                QueueSettings::Alias(alias) => ("alias", Some(alias.queue.clone())),
                QueueSettings::Remote(remote) => {
                    let far = remote.queue.as_ref().map(|queue| format!("{queue} by ")).unwrap_or_default();
                    ("remote", Some(format!("{far}transport {}", remote.transport)))
                }
            };
            let queue = match entry {
                Entry::Local(local) => local.id,
                Entry::Model(model) => QueueId::of(&model.name),
                Entry::Remote(route, _) => route.queue,
            };
            QueueListing { name: name.clone(), kind: kind.into(), depth: depth(queue), to }
        });
        let of_transports = plan.routes.iter().map(|(name, route)| QueueListing {
            name: name.clone(),
            kind: "transport".into(),
            depth: depth(route.queue),
            to: Some(route.transport.status().borrow().address.clone()),
        });
        declared.chain(of_transports).collect()
    }

    /// Answers an application. A lease that it takes ends with `tether`, if there is one.
    pub(crate) async fn call_queue(
        self: &Arc<Self>,
        name: &str,
        call: QueueCall,
        tether: Option<&mut Tether>,
    ) -> Result<Reply, Rejection> {
        let directory = &self.plan().directory;
        let answer = match call {
            QueueCall::Browse(browse) => return self.browse(name, browse).await.map(Reply::Json),
            QueueCall::Get(get) => return self.get(directory.local(name)?, get, tether).await,
            QueueCall::End(lease, ending) => {
                json!(self.end_lease(&*directory.local(name)?, &lease, ending).await?)
            }
            QueueCall::Close(consumer) => json!({"closed": directory.local(name)?.close(&consumer)}),
            QueueCall::Open => json!({"queue": directory.model(name)?.open(self.ids.series().take())?}),
            QueueCall::Delete => json!({"purged": directory.model(name)?.delete(name).await?}),
        };
        to_raw_value(&answer).map(Reply::Json).map_err(unavailable)
    }
}

#[async_trait]
impl QueueManager for Receiver {
    fn name(&self) -> &str {
        &self.node.project.name
    }

    fn receivers(&self) -> &Receivers {
        &self.node.receivers
    }

    fn sender(&self, name: &str) -> Option<(Arc<dyn Destination>, Arc<Transport>)> {
        let is_meant =
            |route: &&Arc<Route>| route.destination.channel().is_some_and(|channel| channel.name == name);
        self.node
            .plan()
            .routes
            .values()
            .find(is_meant)
            .map(|route| (route.destination.clone(), route.transport.clone()))
    }

    fn check_queue(&self, queue: &str) -> Result<(), Obstacle> {
        self.node.inlet_for_peer(queue).map(drop)
    }

    fn consignment(&self, bytes: usize) -> Box<dyn Consignment + '_> {
        Box::new(consignment::Parts::new(&self.node, bytes))
    }

    fn count_received(&self, messages: u64) {
        self.state.count(messages);
    }

    async fn call(&self, queue: &str, call: QueueCall) -> Result<Reply, Rejection> {
        self.node.call_queue(queue, call, None).await
    }
}

fn invalid(problem: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Invalid, problem)
}
