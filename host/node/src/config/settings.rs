//! The shape of `towline.yaml`. The doc comments become the schema's descriptions.

use std::num::{NonZeroU16, NonZeroU32};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use towline_plugins::PluginSettings;
use towline_settings::{FilePath, Megabytes, Period, Size};
use towline_transports::{Backout, BatchLimits, DestinationSettings, OnRefused, Retry, Timeouts};

use super::maps::{MapSettings, RouterSettings};
use super::queues::{LocalQueue, ProcessSettings, QueueSettings};
use crate::console::ConsoleSettings;
use crate::listeners::Listener;

pub(super) const DEFAULT_STORAGE: Megabytes = Size(1_000_000_000);

/// A Towline node. Any value may use `${NAME}` for an environment variable or `${file:PATH}` for a file's content.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "towline.yaml")]
pub(crate) struct Settings {
    // These three are used before the rest is read, and are here for the schema.
    /// The node itself.
    node: NodeSettings,
    /// More files with these same sections. `*` is a wildcard. A name defined twice is an error.
    #[schemars(extend("type" = ["string", "array"]))]
    include: Vec<String>,
    /// Settings that every transport and queue inherits unless it has its own.
    defaults: Defaults,
    /// The web console, with the admin API, metrics and health checks.
    pub console: ConsoleSettings,
    /// The ways in, by name.
    pub listeners: IndexMap<String, Listener>,
    /// The ways out, by name. Each has a queue of its own.
    pub transports: IndexMap<String, TransportSettings>,
    /// The queues, by name. Each is one of `local`, `alias`, `remote` and `model`. DEAD.LETTER and NODE.EVENTS exist without being declared.
    pub queues: IndexMap<String, QueueSettings>,
    /// The programs that triggers can start, by name.
    pub processes: IndexMap<String, ProcessSettings>,
    /// The maps, by name.
    pub maps: IndexMap<String, MapSettings>,
    /// The routers, by name. Each sends an event to several maps, or to those that one of its fields selects.
    pub routers: IndexMap<String, RouterSettings>,
}

/// The node's name and folders. Paths are relative to the file that names them.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeSettings {
    /// Its name, which is also its queue manager's.
    pub name: String,
    /// Where it keeps its queues and logs. Without this, `data` beside the main file.
    pub data_dir: Option<FilePath>,
    /// Its file area, which holds plugins and takes copies of rolled logs. Without this, `staging` beside the main file.
    pub staging_dir: Option<FilePath>,
    /// With less than this free on its disk, the oldest mapping logs are deleted to leave room for the queues. Without this, 256MB. It counts up to a quarter of the disk.
    pub disk_reserve: Option<Megabytes>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self { name: "TOWLINE".into(), data_dir: None, staging_dir: None, disk_reserve: None }
    }
}

/// Any of a transport's settings but `to`, and `local` for queues.
#[derive(Default, Deserialize, JsonSchema)]
struct Defaults {
    #[serde(flatten)]
    _transport: TransportSettings,
    /// For local queues.
    #[serde(default, rename = "local")]
    _local: LocalQueue,
}

/// A way out: a destination, a queue in front of it, and the rules for draining that queue.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TransportSettings {
    /// Where it delivers.
    pub to: Option<DestinationSettings>,
    /// Connect when the node starts, rather than at the first message.
    pub load_at_init: bool,
    /// Its state until an operator starts, stops or suspends it, which is then remembered.
    pub initial_state: InitialState,
    pub timeouts: Timeouts,
    pub retry: Retry,
    pub backout: Backout,
    pub on_refused: OnRefused,
    pub batch: BatchLimits,
    /// How many batches may be on their way at once, each on its own connection. Above 1, order is given up.
    pub concurrency: NonZeroU16,
    pub store_and_forward: StoreAndForward,
    /// Turns on the mapping log.
    pub mapping_log: Option<MappingLogSettings>,
    /// A plugin that makes the payloads for all of its maps.
    pub custom_payload: Option<PluginSettings>,
}

impl Default for TransportSettings {
    fn default() -> Self {
        Self {
            to: None,
            load_at_init: false,
            initial_state: InitialState::Started,
            timeouts: Timeouts::default(),
            retry: Retry::default(),
            backout: Backout::default(),
            on_refused: OnRefused::default(),
            batch: BatchLimits::default(),
            concurrency: NonZeroU16::MIN,
            store_and_forward: StoreAndForward::default(),
            mapping_log: None,
            custom_payload: None,
        }
    }
}

/// Whether a transport delivers from the start.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InitialState {
    Started,
    Stopped,
}

/// The transport's queue on disk.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoreAndForward {
    /// With `false` nothing is stored: the caller waits for delivery, and hears if it fails.
    pub enabled: bool,
    /// How long a message may wait before it is dropped and counted as expired. 0 is for ever.
    pub ttl: Period,
    /// The most that the queue holds, counting 62 bytes for each message beside its payload. A bare number is MB.
    pub max_storage: Megabytes,
    pub on_overflow: OnOverflow,
    /// With `false`, new messages take turns with the backlog after an outage, and order is given up.
    pub process_queue_first: bool,
}

impl Default for StoreAndForward {
    fn default() -> Self {
        Self {
            enabled: true,
            ttl: Period::default(),
            max_storage: DEFAULT_STORAGE,
            on_overflow: OnOverflow::DiscardNew,
            process_queue_first: true,
        }
    }
}

/// What a full queue does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnOverflow {
    /// Refuses new messages, and tells their sender.
    DiscardNew,
    /// Drops its oldest messages, and counts them as evicted.
    DeleteOldest,
    /// Makes the sender wait for room.
    Block,
}

/// A record of each message: its input, its payload and every attempt to deliver it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MappingLogSettings {
    /// With `false`, a log that `defaults` turns on is off for this transport.
    pub enabled: bool,
    /// The size at which a file rolls over. A bare number is MB.
    pub size: Megabytes,
    /// How many files are kept.
    pub files: NonZeroU32,
    /// How many bytes of each input and each payload are kept, or `entire`.
    pub message_size: MessageSize,
    /// Copy each file to the staging folder when it rolls over.
    pub copy_rolled_to_staging: bool,
    /// The most that those copies may take. Beyond it, the oldest are deleted. A bare number is MB.
    pub staging_size: Megabytes,
}

impl Default for MappingLogSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            size: Size(10_000_000),
            files: const { NonZeroU32::new(10).unwrap() },
            message_size: MessageSize(None),
            copy_rolled_to_staging: false,
            staging_size: DEFAULT_STORAGE,
        }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("type" = ["string", "number"]))]
pub(crate) struct MessageSize(pub Option<Size>);

impl TryFrom<String> for MessageSize {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_str() {
            "entire" => Ok(Self(None)),
            _ => Size::try_from(text)
                .map(|size| Self(Some(size)))
                .or(Err("expected `entire` or a size such as 512")),
        }
    }
}

impl Serialize for MessageSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.map_or("entire".into(), |size| size.to_string()))
    }
}

/// The JSON Schema of `towline.yaml`.
pub fn schema() -> serde_json::Value {
    let mut schema =
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Settings>();
    allow_substitution(&mut schema);
    schema.to_value()
}

/// Lets a number or a boolean be written as `${NAME}`.
fn allow_substitution(schema: &mut schemars::Schema) {
    if let Some(kind) = schema.get("type").filter(|kind| *kind == "integer" || *kind == "boolean").cloned() {
        schema.insert("type".into(), serde_json::json!([kind, "string"]));
        schema.insert("pattern".into(), r"^\d+$|\$\{".into());
    }
    schemars::transform::transform_subschemas(&mut allow_substitution, schema);
}
