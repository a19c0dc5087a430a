//! All of a node's queues and processes, and the checks that they fit together.

use indexmap::IndexMap;
use towline_connector::{DEAD_LETTER_QUEUE, check_defined, check_name};
use towline_mapping_log::MappingLogSettings;
use towline_pipeline::{EVENT_QUEUE, TransportConfig};
use towline_settings::{Count, SettingsError};
use towline_store::{Overflow, Policy};

use super::settings::{
    LocalQueue, ProcessSettings, QueueSettings, RemoteQueue, TriggerKind, TriggerSettings,
};

const EVENT_QUEUE_DEPTH: u64 = 1000;

/// All of a node's queues and processes, by name.
#[derive(Default)]
pub struct QueueDefinitions {
    pub(crate) queues: IndexMap<String, QueueSettings>,
    pub(crate) processes: IndexMap<String, ProcessSettings>,
}

impl QueueDefinitions {
    /// Adds the queues that exist without being declared. `defaults` are the settings that every local queue inherits.
    pub fn new(
        mut queues: IndexMap<String, QueueSettings>,
        processes: IndexMap<String, ProcessSettings>,
        defaults: LocalQueue,
    ) -> Self {
        // The queue that `defaults` names as every queue's backout queue has inherited its own name.
        if let Some(QueueSettings::Local(shared)) = queues.get_mut(&defaults.backout.queue)
            && shared.backout.queue == defaults.backout.queue
        {
            shared.backout.queue = DEAD_LETTER_QUEUE.into();
        }
        queues.entry(DEAD_LETTER_QUEUE.into()).or_insert(QueueSettings::Local(defaults));
        queues.entry(EVENT_QUEUE.into()).or_insert(QueueSettings::Local(LocalQueue::default()));
        Self { queues, processes }
    }

    /// The names of the queues of every kind.
    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.queues.keys()
    }

    /// The names that a `queue` listener can take from. The dead-letter queue has nowhere to move a bad message to.
    pub fn consumable(&self) -> Vec<String> {
        let is_consumable = |name: &&String| matches!(self.resolve(name), Some((queue, QueueSettings::Local(_))) if queue != DEAD_LETTER_QUEUE);
        self.names().filter(is_consumable).cloned().collect()
    }

    /// The settings of each local queue's log, or `None` if it has none.
    pub fn logs(&self) -> impl Iterator<Item = (&String, Option<&MappingLogSettings>)> {
        self.queues.iter().filter_map(|(name, queue)| match queue {
            QueueSettings::Local(local) if name != EVENT_QUEUE => Some((name, local.mapping_log.as_ref())),
            _ => None,
        })
    }

    /// The backout queue of each local queue.
    pub fn backout_queues(&self) -> impl Iterator<Item = &str> {
        self.queues.values().filter_map(|queue| match queue {
            QueueSettings::Local(local) => Some(local.backout.queue.as_str()),
            _ => None,
        })
    }

    /// The queue that a name stands for, past any aliases. There is none if they lead nowhere, or in a circle.
    pub(crate) fn resolve(&self, name: &str) -> Option<(&String, &QueueSettings)> {
        let mut found = self.queues.get_key_value(name)?;
        for _ in 0..self.queues.len() {
            let (_, QueueSettings::Alias(alias)) = found else { return Some(found) };
            found = self.queues.get_key_value(&alias.queue)?;
        }
        None
    }

    /// The limits of each queue that holds messages.
    pub fn policies(&self) -> impl Iterator<Item = (&String, Policy)> {
        self.queues.iter().filter_map(|(name, queue)| {
            let (max_bytes, max_depth) = match queue {
                QueueSettings::Local(local) => (local.max_storage.0, local.max_depth.0),
                QueueSettings::Model(model) => (model.max_storage.0, None),
                QueueSettings::Alias(_) | QueueSettings::Remote(_) => return None,
            };
            let holds_events = name == EVENT_QUEUE;
            let max_depth = max_depth.unwrap_or(if holds_events { EVENT_QUEUE_DEPTH } else { u64::MAX });
            let on_overflow = if holds_events { Overflow::DeleteOldest } else { Overflow::Refuse };
            Some((name, Policy { max_bytes, max_depth, on_overflow, ttl: None, is_searched: true }))
        })
    }

    /// Refuses a backout queue that is not an ordinary local queue.
    pub fn check_backout_queue(&self, name: &str) -> Result<(), SettingsError> {
        let error = match self.queues.get(name) {
            Some(QueueSettings::Local(_)) if name != EVENT_QUEUE => return Ok(()),
            Some(_) => SettingsError::new("a backout queue must be an ordinary local queue"),
            None => SettingsError::new(format!("there is no queue `{name}`"))
                .help(format!("declare it as `queues: {{{name}: {{local: {{}}}}}}`")),
        };
        Err(error.under("queue").under("backout"))
    }

    /// Checks that the queue of this name fits the other queues, the processes and the transports.
    pub fn check(
        &self,
        name: &str,
        transports: &IndexMap<String, TransportConfig>,
    ) -> Result<(), SettingsError> {
        check_defined("queue", name, self.names().map(String::as_str))?;
        match &self.queues[name] {
            QueueSettings::Local(local) => {
                self.check_local(name, local).map_err(|error| error.under("local"))
            }
            _ if [DEAD_LETTER_QUEUE, EVENT_QUEUE].contains(&name) => {
                Err(SettingsError::new("this queue must be `local`"))
            }
            QueueSettings::Alias(alias) => {
                self.check_target(&alias.queue).map(drop).map_err(|error| error.under("queue").under("alias"))
            }
            QueueSettings::Remote(remote) => remote.check(transports).map_err(|error| error.under("remote")),
            QueueSettings::Model(model) => {
                model.idle.check_above_zero("idle").map_err(|error| error.under("model"))
            }
        }
    }

    /// Refuses a name that leads to no queue, and otherwise resolves it.
    fn check_target(&self, name: &str) -> Result<(&String, &QueueSettings), SettingsError> {
        check_defined("queue", name, self.queues.keys().map(String::as_str))?;
        self.resolve(name).ok_or_else(|| SettingsError::new("the aliases from here lead to no queue"))
    }

    fn check_local(&self, name: &str, local: &LocalQueue) -> Result<(), SettingsError> {
        local.lease.check_above_zero("lease")?;
        if local.backout.threshold == Count(Some(0)) {
            let error =
                SettingsError::new("this must be more than 0").help("`unlimited` never moves a message");
            return Err(error.under("threshold").under("backout"));
        }
        self.check_backout_queue(&local.backout.queue)?;
        let onward = std::iter::successors(self.backout_queue_of(name), |next| self.backout_queue_of(next));
        if onward.take(self.queues.len()).any(|next| next == name) {
            let error =
                SettingsError::new(format!("a message that is moved aside would come back to {name}"));
            return Err(error
                .help("name another queue, or leave this out for DEAD.LETTER")
                .under("queue")
                .under("backout"));
        }
        let Some(trigger) = &local.trigger else { return Ok(()) };
        self.check_trigger(trigger).map_err(|error| error.under("trigger"))
    }

    /// Where a local queue's messages are moved aside to. They never move on from the dead-letter queue.
    fn backout_queue_of(&self, name: &str) -> Option<&str> {
        match self.queues.get(name)? {
            QueueSettings::Local(local) if name != DEAD_LETTER_QUEUE => Some(&local.backout.queue),
            _ => None,
        }
    }

    fn check_trigger(&self, trigger: &TriggerSettings) -> Result<(), SettingsError> {
        if (trigger.kind == TriggerKind::Depth) != trigger.depth.is_some() {
            return Err(SettingsError::new("`type: depth` and `depth` go together"));
        }
        let queue = match (&trigger.process, &trigger.initiation_queue) {
            (Some(process), None) => {
                return check_defined("process", process, self.processes.keys().map(String::as_str))
                    .map_err(|error| error.under("process"));
            }
            (None, Some(queue)) => queue,
            _ => return Err(SettingsError::new("give either `process` or `initiation_queue`")),
        };
        let problem = match self.check_target(queue).map_err(|error| error.under("initiation_queue"))? {
            (_, QueueSettings::Local(LocalQueue { trigger: Some(next), .. }))
                if next.initiation_queue.is_some() =>
            {
                "an initiation queue cannot write trigger messages of its own"
            }
            (name, base) if name == EVENT_QUEUE || matches!(base, QueueSettings::Model(_)) => {
                "nothing can be put on this queue"
            }
            _ => return Ok(()),
        };
        Err(SettingsError::new(problem).under("initiation_queue"))
    }
}

impl RemoteQueue {
    fn check(&self, transports: &IndexMap<String, TransportConfig>) -> Result<(), SettingsError> {
        check_defined("transport", &self.transport, transports.keys().map(String::as_str))
            .map_err(|error| error.under("transport"))?;
        let transport = &transports[&self.transport];
        match &self.queue {
            _ if !transport.stores => {
                Err(SettingsError::new("this transport has store and forward off").under("transport"))
            }
            Some(_) if transport.destination.capabilities().channel.is_none() => {
                Err(SettingsError::new("only a `node` transport can send to another queue than its own")
                    .under("queue"))
            }
            Some(queue) => check_name(queue).map_err(|error| error.under("queue")),
            None => Ok(()),
        }
    }
}
