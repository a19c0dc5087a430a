//! The settings of queues, triggers and processes.

use std::num::{NonZeroU16, NonZeroU64};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::DEAD_LETTER_QUEUE;
use towline_mapping_log::MappingLogSettings;
use towline_settings::{Count, FilePath, Megabytes, Period, Secret, SettingsError, Size};

const DEFAULT_STORAGE: Megabytes = Size(1_000_000_000);

/// A queue.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's type describes it")]
pub enum QueueSettings {
    Local(LocalQueue),
    Alias(AliasQueue),
    Remote(RemoteQueue),
    Model(ModelQueue),
}

/// A queue on this node, which applications read. When it is full it refuses new messages.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LocalQueue {
    /// The most that it holds. A bare number is MB.
    pub max_storage: Megabytes,
    /// The most messages that it holds. For NODE.EVENTS, `unlimited` means 1000.
    pub max_depth: Count,
    /// How long a get has to commit before it is backed out, unless it asks for another time.
    pub lease: Period,
    /// Let only one consumer use it at a time.
    pub exclusive: bool,
    /// Turns on a log of its puts and gets. NODE.EVENTS has none.
    pub mapping_log: Option<MappingLogSettings>,
    pub(crate) backout: QueueBackout,
    pub(crate) trigger: Option<TriggerSettings>,
}

impl Default for LocalQueue {
    fn default() -> Self {
        Self {
            max_storage: DEFAULT_STORAGE,
            max_depth: Count(None),
            lease: Period::seconds(30),
            exclusive: false,
            mapping_log: None,
            backout: QueueBackout::default(),
            trigger: None,
        }
    }
}

/// What to do with a message that consumers keep backing out.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueueBackout {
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
pub struct AliasQueue {
    /// That queue.
    pub queue: String,
}

/// A queue at the far end of a transport. What is put on it waits in the transport's own queue.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoteQueue {
    /// The transport.
    pub transport: String,
    /// For a `node` transport, the queue's name at the far end. Without this, a put's `target`, or else the transport's `queue`.
    pub queue: Option<String>,
}

/// A pattern for temporary queues, such as for replies. They end with the node's run.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelQueue {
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
pub struct TriggerSettings {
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
        Self {
            kind: TriggerKind::First,
            depth: None,
            process: None,
            initiation_queue: None,
            data: None,
            interval: Period::seconds(60),
        }
    }
}

/// When it fires.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TriggerKind {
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
pub struct ProcessSettings {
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
    /// Refuses a command that could not be run, or a timeout of 0.
    pub fn check(&self) -> Result<(), SettingsError> {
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
