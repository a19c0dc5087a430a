//! The contract for a listener that runs a loop of its own, such as a server that answers its callers.
//! A connector that takes from a broker or a machine implements [`crate::Source`] instead.

mod definitions;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::SettingsError;

pub use self::definitions::{Definitions, ListenerContext};
use crate::files::FileIntake;
use crate::queues::QueueManager;
use crate::{ClientId, Code, Failure, Intake, ServerAddress, Tag, Target, Validation};

/// The settings under a listener's `from`. Their doc comments become the reference and the editor's help.
pub trait ListenerSettings: DeserializeOwned + JsonSchema {
    /// Checks the settings and reads the files that they name. It opens no port and no connection.
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError>;
}

/// A way into a node.
#[async_trait]
pub trait Listener: Send + Sync {
    /// What the node needs to know about it.
    fn info(&self) -> ListenerInfo;

    /// Starts listening. The node calls this again after a crash, or when a reload is undone.
    async fn start(&self, node: NodeHandle) -> io::Result<Listening>;

    /// For `validate`: checks each address without taking a message or disturbing a running node.
    /// `is_running` says that the node is running it now. For one that has a port, it says that the node holds that port.
    async fn validate(&self, is_running: bool) -> Vec<Validation>;

    /// See [`crate::Source::list_tags`].
    async fn list_tags(&self, _under: Option<&str>) -> Result<Vec<Tag>, Failure> {
        Err(Tag::unlisted())
    }

    /// The file of code that it runs, if it is given one.
    fn code(&self) -> Option<&dyn Code> {
        None
    }

    /// Fails if a port that it needs is taken. A reload asks before it switches anything over.
    async fn check_ports(&self) -> io::Result<()> {
        Ok(())
    }
}

/// What the node needs to know about a listener.
#[derive(Debug, Clone, Default)]
pub struct ListenerInfo {
    /// Where all of its records go, unless each caller chooses. The node checks that this is defined.
    pub target: Option<Target>,
    /// True if it gives a map no input but JSON of its own making, so that the listener's `format` would mean nothing.
    pub ignores_format: bool,
    /// True if it can tell nobody of a failed delivery, so that its transports must have store and forward on.
    pub needs_store_and_forward: bool,
    /// Set if it makes its own events, which are all like this one. The node checks that the target can read it.
    pub sample_event: Option<String>,
    /// The port that it opens, if it opens one.
    pub port: Option<ServerAddress>,
    /// The channels that other nodes can dial here.
    pub channels: Vec<String>,
    /// The channel that it receives on, if it dials the sender.
    pub requested_channel: Option<String>,
    /// Set if it connects under a fixed id that no other connection may use.
    pub client_id: Option<ClientId>,
    /// See [`crate::Source::position_key`].
    pub position_key: Option<String>,
}

/// The parts of a node that a running listener can use.
#[derive(Clone)]
pub struct NodeHandle {
    /// Takes records for maps and transports.
    pub intake: Arc<dyn Intake>,
    /// Takes whole files for maps.
    pub files: Arc<dyn FileIntake>,
    /// Serves the node's queues.
    pub queues: Arc<dyn QueueManager>,
    /// Changes when the listener must stop.
    pub stop: watch::Receiver<()>,
}

/// A listener that has started.
pub struct Listening {
    /// Where it listens, as operators should see it.
    pub address: String,
    /// Ends once [`NodeHandle::stop`] has changed and the work in progress is done.
    pub task: JoinHandle<()>,
}
