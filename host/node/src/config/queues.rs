//! The `queues` and `processes` sections, and the checks that they fit together.

use std::num::{NonZeroU16, NonZeroU64};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::{Count, FilePath, Megabytes, Period, Secret, SettingsError};
use towline_store::{Overflow, Policy};
use towline_transports::{DEAD_LETTER_QUEUE, check_defined, check_name};

use super::TransportConfig;
use super::settings::DEFAULT_STORAGE;

/// The queue of the node's own events. It exists without being declared.
pub(crate) const EVENT_QUEUE: &str = "NODE.EVENTS";
const EVENT_QUEUE_DEPTH: u64 = 1000;

/// A queue.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum QueueSettings {
    Local(LocalQueue),
    Alias(AliasQueue),
    Remote(RemoteQueue),
    Model(ModelQueue),
}

/// A queue on this node, which applications read. When it is full it refuses new messages.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LocalQueue {
    /// The most that it holds. A bare number is MB.
    pub max_storage: Megabytes,
    /// The most messages that it holds. For NODE.EVENTS, `unlimited` means 1000.
    pub max_depth: Count,
    /// How long a get has to commit before it is backed out, unless it asks for another time.
    pub lease: Period,
    /// Let only one consumer use it at a time.
    pub exclusive: bool,
    pub backout: QueueBackout,
    pub trigger: Option<TriggerSettings>,
}

impl Default for LocalQueue {
    fn default() -> Self {
        Self {
            max_storage: DEFAULT_STORAGE,
            max_depth: Count(None),
            lease: Period::seconds(30),
            exclusive: false,
            backout: QueueBackout::default(),
            trigger: None,
        }
    }
}

/// What to do with a message that consumers keep backing out.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QueueBackout {
    /// After this many backouts it is moved aside.
    pub threshold: Count,
    /// The local queue that it moves to. If that is full, DEAD.LETTER; if that is too, it stays.
    pub queue: String,
}

impl Default for QueueBackout {
    fn default() -> Self {
        Self { threshold: Count(Some(3)), queue: DEAD_LETTER_QUEUE.into() }
    }
}

/// Another name for a queue.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AliasQueue {
    /// That queue.
    pub queue: String,
}

/// A queue at the far end of a transport. What is put on it waits in the transport's own queue.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RemoteQueue {
    /// The transport.
    pub transport: String,
    /// For a `node` transport, the queue's name at the far end. Without this, a put's `target`, or else the transport's `queue`.
    pub queue: Option<String>,
}

/// A pattern for temporary queues, such as for replies. They end with the node's run.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelQueue {
    /// The most that its temporary queues hold together. A bare number is MB.
    pub max_storage: Megabytes,
    /// How many there may be at once.
    pub max_queues: NonZeroU16,
    /// One that nobody has read for this long is deleted, with its messages.
    pub idle: Period,
}

impl Default for ModelQueue {
    fn default() -> Self {
        Self {
            max_storage: DEFAULT_STORAGE,
            max_queues: const { NonZeroU16::new(1000).unwrap() },
            idle: Period::seconds(600),
        }
    }
}

/// Starts a process, or writes to an initiation queue, when messages arrive.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TriggerSettings {
    #[serde(rename = "type")]
    pub kind: TriggerKind,
    /// For `depth`, how many messages must be waiting.
    pub depth: Option<NonZeroU64>,
    /// The process to start, from `processes`.
    pub process: Option<String>,
    /// In place of `process`, the queue that takes a trigger message.
    pub initiation_queue: Option<String>,
    /// Text for the process or the trigger message.
    pub data: Option<String>,
    /// For `first` and `depth`, fire again after no consumer has come for this long. 0 never does.
    pub interval: Period,
}

impl Default for TriggerSettings {
    fn default() -> Self {
        let interval = Period::seconds(60);
        Self {
            kind: TriggerKind::First,
            depth: None,
            process: None,
            initiation_queue: None,
            data: None,
            interval,
        }
    }
}

/// When it fires.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TriggerKind {
    /// When the queue stops being empty.
    First,
    /// Once for each message.
    Every,
    /// When the queue reaches `depth`.
    Depth,
}

/// A program for triggers to start.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProcessSettings {
    /// The program and its arguments, as a list. No shell reads them.
    pub command: Vec<String>,
    /// Where it runs, and where a relative program is looked for. Without this, the main file's folder.
    pub directory: Option<FilePath>,
    /// Its environment variables. Of the node's own it gets only PATH, HOME, LANG and TZ.
    pub env: Option<IndexMap<String, Secret>>,
    /// How many may run at once.
    pub max_running: NonZeroU16,
    /// After this long it is killed, with any processes that it started.
    pub timeout: Period,
}

impl Default for ProcessSettings {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            directory: None,
            env: None,
            max_running: NonZeroU16::MIN,
            timeout: Period::seconds(300),
        }
    }
}

impl ProcessSettings {
    pub(super) fn check(&self) -> Result<(), SettingsError> {
        match self.command.as_slice() {
            [] => Err(SettingsError::new("`command` is missing")),
            [line] if line.contains(' ') && !line.starts_with('/') => {
                let error =
                    SettingsError::new("no shell reads this, so it would be taken as one program's name");
                Err(error.help("write it as a list, such as [./load.sh, --all]").under("command"))
            }
            _ => self.timeout.check_above_zero("timeout"),
        }
    }
}

/// All of a node's queues, by name.
pub(crate) struct Queues(pub IndexMap<String, QueueSettings>);

impl Queues {
    /// Adds the queues that exist without being declared.
    pub(super) fn new(mut declared: IndexMap<String, QueueSettings>, defaults: LocalQueue) -> Self {
        // The queue that `defaults` names as every queue's backout queue has inherited its own name.
        if let Some(QueueSettings::Local(shared)) = declared.get_mut(&defaults.backout.queue)
            && shared.backout.queue == defaults.backout.queue
        {
            shared.backout.queue = DEAD_LETTER_QUEUE.into();
        }
        declared.entry(DEAD_LETTER_QUEUE.into()).or_insert(QueueSettings::Local(defaults));
        declared.entry(EVENT_QUEUE.into()).or_insert(QueueSettings::Local(LocalQueue::default()));
        Self(declared)
    }

    /// What a name stands for, past any aliases. It is nothing if they lead nowhere, or in a circle.
    pub fn base(&self, name: &str) -> Option<(&String, &QueueSettings)> {
        let mut found = self.0.get_key_value(name)?;
        for _ in 0..self.0.len() {
            let (_, QueueSettings::Alias(alias)) = found else { return Some(found) };
            found = self.0.get_key_value(&alias.queue)?;
        }
        None
    }

    /// The limits of each queue that holds messages.
    pub fn policies(&self) -> impl Iterator<Item = (&String, Policy)> {
        self.0.iter().filter_map(|(name, queue)| {
            let (max_bytes, max_depth) = match queue {
                QueueSettings::Local(local) => (local.max_storage.0, local.max_depth.0),
                QueueSettings::Model(model) => (model.max_storage.0, None),
                QueueSettings::Alias(_) | QueueSettings::Remote(_) => return None,
            };
            let (unlimited, on_overflow) = if name == EVENT_QUEUE {
                (EVENT_QUEUE_DEPTH, Overflow::DeleteOldest)
            } else {
                (u64::MAX, Overflow::Refuse)
            };
            Some((
                name,
                Policy { max_bytes, max_depth: max_depth.unwrap_or(unlimited), on_overflow, ttl: None },
            ))
        })
    }

    pub(super) fn check_backout_queue(&self, name: &str) -> Result<(), SettingsError> {
        let error = match self.0.get(name) {
            Some(QueueSettings::Local(_)) if name != EVENT_QUEUE => return Ok(()),
            Some(_) => SettingsError::new("a backout queue must be an ordinary local queue"),
            None => SettingsError::new(format!("there is no queue `{name}`"))
                .help(format!("declare it as `queues: {{{name}: {{local: {{}}}}}}`")),
        };
        Err(error.under("queue").under("backout"))
    }

    pub(super) fn check(
        &self,
        (name, queue): (&str, &QueueSettings),
        transports: &IndexMap<String, TransportConfig>,
        processes: &IndexMap<String, ProcessSettings>,
    ) -> Result<(), SettingsError> {
        match queue {
            QueueSettings::Local(local) => {
                self.check_local(name, local, processes).map_err(|error| error.under("local"))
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

    fn check_target(&self, name: &str) -> Result<(&String, &QueueSettings), SettingsError> {
        check_defined("queue", name, self.0.keys().map(String::as_str))?;
        self.base(name).ok_or_else(|| SettingsError::new("the aliases from here lead to no queue"))
    }

    fn check_local(
        &self,
        name: &str,
        local: &LocalQueue,
        processes: &IndexMap<String, ProcessSettings>,
    ) -> Result<(), SettingsError> {
        local.lease.check_above_zero("lease")?;
        if local.backout.threshold == Count(Some(0)) {
            let error =
                SettingsError::new("this must be more than 0").help("`unlimited` never moves a message");
            return Err(error.under("threshold").under("backout"));
        }
        self.check_backout_queue(&local.backout.queue)?;
        let onward = std::iter::successors(self.backout_queue_of(name), |next| self.backout_queue_of(next));
        if onward.take(self.0.len()).any(|next| next == name) {
            let error =
                SettingsError::new(format!("a message that is moved aside would come back to {name}"));
            return Err(error
                .help("name another queue, or leave this out for DEAD.LETTER")
                .under("queue")
                .under("backout"));
        }
        let checked = local.trigger.iter().try_for_each(|trigger| self.check_trigger(trigger, processes));
        checked.map_err(|error| error.under("trigger"))
    }

    /// Messages never move on from the dead-letter queue.
    fn backout_queue_of(&self, name: &str) -> Option<&str> {
        match self.0.get(name)? {
            QueueSettings::Local(local) if name != DEAD_LETTER_QUEUE => Some(&local.backout.queue),
            _ => None,
        }
    }

    fn check_trigger(
        &self,
        trigger: &TriggerSettings,
        processes: &IndexMap<String, ProcessSettings>,
    ) -> Result<(), SettingsError> {
        if (trigger.kind == TriggerKind::Depth) != trigger.depth.is_some() {
            return Err(SettingsError::new("`type: depth` and `depth` go together"));
        }
        let queue = match (&trigger.process, &trigger.initiation_queue) {
            (Some(process), None) => {
                return check_defined("process", process, processes.keys().map(String::as_str))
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
            Some(_) if transport.destination.channel().is_none() => {
                Err(SettingsError::new("only a `node` transport can send to another queue than its own")
                    .under("queue"))
            }
            Some(queue) => check_name(queue).map_err(|error| error.under("queue")),
            None => Ok(()),
        }
    }
}
