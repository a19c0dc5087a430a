//! From `towline.yaml` to a checked configuration. Nothing here touches the data directory.

mod client_ids;
mod compile;
mod console;
mod files;
mod fingerprints;
mod listeners;
mod project;
mod schema;
mod settings;
mod tags;
#[cfg(test)]
mod tests;
mod transports;
mod validate;

use std::collections::HashSet;

use indexmap::IndexMap;
use towline_connector::DEAD_LETTER_QUEUE;
use towline_mapping_log::InputPath;
use towline_pipeline::{ConverterConfig, TransportConfig};
use towline_queue_manager::QueueDefinitions;
use towline_settings::SettingsError;
use towline_store::Policy;

pub use self::console::ConsoleSettings;
pub(crate) use self::fingerprints::{Fingerprints, TRIGGERS};
pub(crate) use self::listeners::ListenerConfig;
pub use self::project::Project;
pub use self::schema::schema;
pub use self::validate::Validations;

/// A configuration that has passed every check that needs no connection.
pub struct Config {
    pub(crate) listeners: IndexMap<String, ListenerConfig>,
    pub(crate) transports: IndexMap<String, TransportConfig>,
    pub(crate) queues: std::sync::Arc<QueueDefinitions>,
    /// The maps, and then the routers.
    pub(crate) converters: IndexMap<String, ConverterConfig>,
    /// The `console` section.
    pub console: ConsoleSettings,
    /// See [`Project::hash`].
    pub hash: String,
    /// See [`Project::input_paths`].
    pub input_paths: Vec<InputPath>,
    pub(crate) fingerprints: Fingerprints,
}

impl Config {
    /// The queues that take dead letters.
    pub(crate) fn backout_queues(&self) -> HashSet<&str> {
        let of_transports = self.transports.values().map(|transport| transport.rules.backout.queue.as_str());
        of_transports.chain(self.queues.backout_queues()).chain([DEAD_LETTER_QUEUE]).collect()
    }

    /// The channels that its listeners can receive on.
    pub(crate) fn receiving_channels(&self) -> impl Iterator<Item = &String> + Clone {
        self.listeners
            .values()
            .flat_map(|listener| listener.info.channels.iter().chain(&listener.info.requested_channel))
    }

    /// The limits of every queue that holds messages, those of the transports included.
    pub(crate) fn policies(&self) -> impl Iterator<Item = (&String, Policy)> {
        self.queues.policies().chain(self.transports.iter().map(|(name, transport)| (name, transport.policy)))
    }
}

/// Builds each member of a section, and places any error under that member.
fn build_section<N: AsRef<str>, S, T>(
    key: &str,
    members: impl IntoIterator<Item = (N, S)>,
    mut build: impl FnMut(&str, S) -> Result<T, SettingsError>,
) -> Result<IndexMap<String, T>, SettingsError> {
    let member = |(name, settings): (N, S)| {
        let name = name.as_ref();
        let built = towline_connector::check_name(name).and_then(|()| build(name, settings));
        built.map(|built| (name.to_owned(), built)).map_err(|error| error.under(name).under(key))
    };
    members.into_iter().map(member).collect()
}

/// Adds the listeners that belong to the node itself.
fn with_built_in_listeners(registry: &towline_connector::Registry) -> towline_connector::Registry {
    let mut registry = registry.clone();
    towline_queue_manager::register(&mut registry);
    registry
}
