//! The queue manager: what each queue name stands for, and what applications and channels can do with it.

mod consignment;
mod events;
mod lease;
mod local;
mod process;
mod put;
mod read;
mod temporary;
mod trigger;
mod view;

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::to_raw_value;
use towline_queue::{QueueId, Store};
use towline_transports::{
    Consignment, Obstacle, QueueCall, QueueManager, Receivers, Rejection, RejectionKind, Reply,
    SenderChannel, Transport, definition_of,
};

pub(crate) use self::events::{EventKind, Events};
pub use self::lease::Tether;
use self::local::Local;
use self::temporary::Model;
pub use self::view::{DeadLetterView, MessageView, Page};
use crate::Node;
use crate::config::{QueueSettings, Queues};
use crate::intake::{Receiver, unavailable, unknown};
use crate::node::Route;

/// What a name stands for, past any alias.
#[derive(Clone)]
enum Entry {
    Local(Arc<Local>),
    Model(Arc<Model>),
    /// With the queue's name at the far end.
    Remote(Arc<Route>, Option<String>),
}

pub(crate) struct Directory {
    pub settings: Queues,
    entries: IndexMap<String, Entry>,
}

/// A queue, as `queue list` shows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct QueueListing {
    /// Its name.
    pub name: String,
    /// `local`, `alias`, `remote`, `model`, or `transmission` for a transport's own queue.
    pub kind: String,
    /// How many messages wait in it, or in the queue that it stands for.
    pub depth: u64,
    /// Where an alias or a remote queue leads.
    pub to: Option<String>,
}

impl Directory {
    pub fn new(settings: Queues, routes: &IndexMap<String, Arc<Route>>, store: &Arc<Store>) -> Self {
        let entry = |name: &String, queue: &QueueSettings| match queue {
            QueueSettings::Local(local) => Some(Entry::Local(Arc::new(Local::new(name, local, store)))),
            QueueSettings::Model(model) => Some(Entry::Model(Arc::new(Model::new(name, model, store)))),
            QueueSettings::Remote(remote) => {
                Some(Entry::Remote(routes[&remote.transport].clone(), remote.queue.clone()))
            }
            QueueSettings::Alias(_) => None,
        };
        let bases: IndexMap<&String, Entry> =
            settings.0.iter().filter_map(|(name, queue)| Some((name, entry(name, queue)?))).collect();
        let resolve = |name: &String| Some((name.clone(), bases[settings.base(name)?.0].clone()));
        Self { entries: settings.0.keys().filter_map(resolve).collect(), settings }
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
    /// Starts what a running node does for its queues: triggers, events of their levels, and the end of idle temporary ones.
    pub(crate) fn serve_queues(self: &Arc<Self>) -> Vec<tokio::task::JoinHandle<()>> {
        let mut tasks = trigger::start_all(self);
        for (name, entry) in &self.directory.entries {
            if let Entry::Model(model) = entry
                && model.name == *name
            {
                tasks.push(tokio::spawn(model.clone().keep_tidy(self.stop.subscribe())));
            }
        }
        tasks.push(tokio::spawn(events::watch_levels(self.clone(), self.stop.subscribe())));
        tasks
    }

    pub(crate) fn list_queues(&self) -> Vec<QueueListing> {
        let depth = |queue| self.store.status(queue).ledger.queued;
        let declared = self.directory.entries.iter().map(|(name, entry)| {
            let (kind, to) = match &self.directory.settings.0[name] {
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
        let transmission = self.routes.iter().map(|(name, route)| QueueListing {
            name: name.clone(),
            kind: "transmission".into(),
            depth: depth(route.queue),
            to: Some(route.transport.status().borrow().address.clone()),
        });
        declared.chain(transmission).collect()
    }

    /// Answers an application. A lease that it takes ends with `tether`, if there is one.
    pub(crate) async fn call_queue(
        self: &Arc<Self>,
        name: &str,
        call: QueueCall,
        tether: Option<&mut Tether>,
    ) -> Result<Reply, Rejection> {
        let answer = match call {
            QueueCall::Browse(browse) => return self.browse(name, browse).await.map(Reply::Json),
            QueueCall::Get(get) => return self.get(self.directory.local(name)?, get, tether).await,
            QueueCall::End(lease, ending) => {
                json!(self.end_lease(&*self.directory.local(name)?, &lease, ending).await?)
            }
            QueueCall::Close(consumer) => json!({"closed": self.directory.local(name)?.close(&consumer)}),
            QueueCall::Open => json!({"queue": self.directory.model(name)?.open(self.ids.series().take())?}),
            QueueCall::Delete => json!({"purged": self.directory.model(name)?.delete(name).await?}),
        };
        to_raw_value(&answer).map(Reply::Json).map_err(unavailable)
    }
}

#[async_trait]
impl QueueManager for Receiver {
    fn name(&self) -> &str {
        &self.node.name
    }

    fn receivers(&self) -> &Receivers {
        &self.node.receivers
    }

    fn sender(&self, name: &str) -> Option<(&SenderChannel, &Transport)> {
        let mut senders = self
            .node
            .routes
            .values()
            .filter_map(|route| Some((route.destination.channel()?, &route.transport)));
        senders.find(|(channel, _)| channel.name == name)
    }

    fn check_queue(&self, queue: &str) -> Result<(), Obstacle> {
        self.node.inlet_for_peer(queue).map(drop)
    }

    fn consignment(&self, bytes: usize) -> Box<dyn Consignment + '_> {
        Box::new(consignment::Parts::new(&self.node, bytes))
    }

    async fn call(&self, queue: &str, call: QueueCall) -> Result<Reply, Rejection> {
        self.node.call_queue(queue, call, None).await
    }
}

fn invalid(problem: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Invalid, problem)
}
