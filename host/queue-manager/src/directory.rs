//! What each queue name stands for under one configuration.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::Rejection;
use towline_connector::queues::definition_of;
use towline_pipeline::{Pipeline, Route};
use towline_store::{QueueId, Store};

use crate::config::{QueueDefinitions, QueueSettings};
use crate::invalid;
use crate::local::{Model, Queue};

/// What a name stands for, past any alias.
#[derive(Clone)]
pub enum Entry {
    /// A local queue, or a temporary one.
    Local(Arc<Queue>),
    Model(Arc<Model>),
    Remote {
        route: Arc<Route>,
        /// The queue's name at the far end.
        far_name: Option<String>,
    },
}

/// The queues of one configuration.
#[derive(Default)]
pub struct Directory {
    pub definitions: Arc<QueueDefinitions>,
    /// The transports, each of which has a queue of its own.
    pub routes: IndexMap<String, Arc<Route>>,
    entries: IndexMap<String, Entry>,
}

/// The directory in force, which a reload replaces. Work in progress ends under the one that it began with.
#[derive(Clone, Default)]
pub struct CurrentDirectory(Arc<RwLock<Arc<Directory>>>);

impl CurrentDirectory {
    pub fn get(&self) -> Arc<Directory> {
        self.0.read().clone()
    }

    /// Switches to these queues and the pipeline's present transports. Leases and temporary queues are carried over.
    pub fn replace(&self, definitions: Arc<QueueDefinitions>, pipeline: &Arc<Pipeline>) {
        let previous = self.get();
        let directory = Directory::new(definitions, pipeline, &previous);
        *self.0.write() = Arc::new(directory);
    }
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
    fn new(definitions: Arc<QueueDefinitions>, pipeline: &Arc<Pipeline>, previous: &Self) -> Self {
        let routes = pipeline.routing().routes.clone();
        let mut resolved = IndexMap::new();
        for (name, settings) in &definitions.queues {
            let before = previous.entries.get(name);
            let entry = match settings {
                QueueSettings::Local(settings) => {
                    let mut queue = Queue::new(name, settings, pipeline);
                    if let Some(Entry::Local(before)) = before
                        && before.name == *name
                    {
                        queue.take_over_from(before);
                    }
                    Entry::Local(Arc::new(queue))
                }
                QueueSettings::Model(settings) => {
                    let mut model = Model::new(name, settings, pipeline);
                    if let Some(Entry::Model(before)) = before
                        && before.name == *name
                    {
                        model.take_over_from(before);
                    }
                    Entry::Model(Arc::new(model))
                }
                QueueSettings::Remote(remote) => {
                    let Some(route) = routes.get(&remote.transport) else { continue };
                    Entry::Remote { route: route.clone(), far_name: remote.queue.clone() }
                }
                QueueSettings::Alias(_) => continue,
            };
            resolved.insert(name, entry);
        }
        let entry = |name: &String| Some((name.clone(), resolved.get(definitions.resolve(name)?.0)?.clone()));
        let entries = definitions.names().filter_map(entry).collect();
        Self { definitions, routes, entries }
    }

    pub fn find(&self, name: &str) -> Result<Entry, Rejection> {
        match self.entries.get(definition_of(name)) {
            Some(entry) if definition_of(name) == name => Ok(entry.clone()),
            Some(Entry::Model(model)) => model.find(name).map(Entry::Local),
            _ => Err(Rejection::unknown("queue", name, self.entries.keys())),
        }
    }

    /// The local or temporary queue that a name stands for.
    pub fn local(&self, name: &str) -> Result<Arc<Queue>, Rejection> {
        match self.find(name)? {
            Entry::Local(queue) => Ok(queue),
            Entry::Model(_) => Err(invalid(format!("{name} is a model; open it to get a temporary queue"))),
            Entry::Remote { .. } => {
                Err(invalid(format!("{name} is a remote queue, so it can be read only at its far end")))
            }
        }
    }

    /// The model that a name stands for, or from which the temporary queue of that name was made.
    pub fn model(&self, name: &str) -> Result<Arc<Model>, Rejection> {
        match self.find(definition_of(name))? {
            Entry::Model(model) => Ok(model),
            _ => Err(invalid(format!("{name} is neither a model nor a temporary queue"))),
        }
    }

    /// Each model once, however many aliases it has.
    pub fn models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.entries.iter().filter_map(|(name, entry)| match entry {
            Entry::Model(model) if model.name == *name => Some(model),
            _ => None,
        })
    }

    /// The transport that sends on a channel.
    pub fn channel_route(&self, channel: &str) -> Option<&Arc<Route>> {
        self.routes.values().find(|route| {
            route.destination.capabilities().channel.as_ref().is_some_and(|own| own.name == channel)
        })
    }

    /// The declared queues, and then those of the transports.
    pub fn list(&self, store: &Store) -> Vec<QueueListing> {
        let depth = |queue| store.status(queue).ledger.queued;
        let declared = self.entries.iter().map(|(name, entry)| {
            let (kind, to) = match &self.definitions.queues[name] {
                QueueSettings::Local(_) => ("local", None),
                QueueSettings::Model(_) => ("model", None),
                QueueSettings::Alias(alias) => ("alias", Some(alias.queue.clone())),
                QueueSettings::Remote(remote) => {
                    let far = remote.queue.as_ref().map(|queue| format!("{queue} by ")).unwrap_or_default();
                    ("remote", Some(format!("{far}transport {}", remote.transport)))
                }
            };
            let queue = match entry {
                Entry::Local(queue) => queue.id,
                Entry::Model(model) => QueueId::of(&model.name),
                Entry::Remote { route, .. } => route.queue,
            };
            QueueListing { name: name.clone(), kind: kind.into(), depth: depth(queue), to }
        });
        let of_transports = self.routes.iter().map(|(name, route)| QueueListing {
            name: name.clone(),
            kind: "transport".into(),
            depth: depth(route.queue),
            to: Some(route.transport.status().borrow().address.clone()),
        });
        declared.chain(of_transports).collect()
    }
}
