//! The shape of `towline.yaml`. The doc comments become the schema's descriptions.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_mapping::LookupSettings;
use towline_pipeline::{MapSettings, RouterSettings};
use towline_queue_manager::{LocalQueue, ProcessSettings, QueueSettings};
use towline_settings::{FilePath, Megabytes, SettingsError, Tree};

use super::ConsoleSettings;
use super::listeners::Listener;
use super::transports::TransportSettings;

/// A Towline node. Any value may use `${NAME}` or `${NAME:-DEFAULT}` for an environment variable, or `${file:PATH}` for a file's content.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "towline.yaml")]
pub(super) struct Settings {
    // These four settings are used before the rest is read, and are here for the schema.
    /// The node itself.
    node: NodeSettings,
    /// More files with these same sections. `*` is a wildcard. A name defined twice is an error.
    #[schemars(extend("type" = ["string", "array"]))]
    include: Vec<String>,
    /// Files whose settings replace these, key by key and in order. `*` is a wildcard, and `null` removes a key.
    #[serde(rename = "override")]
    #[schemars(extend("type" = ["string", "array"]))]
    overrides: Vec<String>,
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
    /// Tables that the maps' expressions read by key, by name.
    lookups: IndexMap<String, LookupSettings>,
    /// The maps, by name.
    pub maps: IndexMap<String, MapSettings>,
    /// The routers, by name. Each sends an event to several maps, or to those that one of its fields selects.
    pub routers: IndexMap<String, RouterSettings>,
}

/// The node's name and folders. Paths are relative to the file that names them.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NodeSettings {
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

impl NodeSettings {
    /// Reads the `node` section. Only `data_dir` is needed to reach a running node, so any other key whose variable is
    /// unset takes its default. It also gives the error for `staging_dir`, if that is so.
    pub fn read(tree: &Tree) -> Result<(Self, Option<SettingsError>), SettingsError> {
        let mut tree = tree.clone();
        let mut unresolved_staging = None;
        for key in ["name", "disk_reserve", "staging_dir"] {
            let Some(node) = tree.get_mut("node") else { break };
            // A path's text is not remembered as a secret, as any other would be.
            if let Some(error) = node.read_at::<FilePath>(key).err().filter(SettingsError::is_unresolved) {
                node.take(key);
                unresolved_staging = (key == "staging_dir").then(|| error.under("node"));
            }
        }
        Ok((tree.read_at("node")?.unwrap_or_default(), unresolved_staging))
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
