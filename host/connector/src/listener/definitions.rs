//! What a listener may need to know about the configuration around it.

use towline_settings::SettingsError;

use crate::{NodeFolders, Target, check_defined};

/// The place of a listener in its configuration.
#[derive(Clone, Copy)]
pub struct ListenerContext<'a> {
    /// The node's name.
    pub node: &'a str,
    /// The listener's name.
    pub name: &'a str,
    /// The node's folders.
    pub folders: NodeFolders<'a>,
    /// What else the configuration defines.
    pub defined: &'a Definitions,
}

/// The names that a configuration defines.
#[derive(Debug, Default)]
pub struct Definitions {
    /// The maps and the routers.
    pub maps: Vec<String>,
    /// The maps and the routers whose events can have secrets.
    pub maps_with_secrets: Vec<String>,
    /// The transports.
    pub transports: Vec<String>,
    /// The queues.
    pub queues: Vec<String>,
    /// The queues that a listener can take from: local ones and their aliases, other than the dead-letter queue.
    pub consumable_queues: Vec<String>,
    /// The channels of the transports that wait for a requester.
    pub served_channels: Vec<String>,
}

impl Definitions {
    /// Refuses a map or a transport that is not defined.
    pub fn check_target(&self, target: &Target) -> Result<(), SettingsError> {
        let (key, name, defined) = match target {
            Target::Map(name) => ("map", name, &self.maps),
            Target::Transport(name) => ("transport", name, &self.transports),
        };
        check_defined(key, name, defined.iter().map(String::as_str)).map_err(|error| error.under(key))
    }

    /// Refuses a queue that is not defined.
    pub fn check_queue(&self, queue: &str) -> Result<(), SettingsError> {
        check_defined("queue", queue, self.queues.iter().map(String::as_str))
    }
}
