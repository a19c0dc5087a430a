//! The list of protocols.

use std::io;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::SettingsError;

use crate::{Destination, Home, Known, QueueManager, channel, file, http, tcp, wmq};

macro_rules! destinations {
    ($($key:literal => $variant:ident($settings:ty)),* $(,)?) => {
        /// Where a transport delivers.
        #[derive(Debug, Deserialize, JsonSchema)]
        #[expect(missing_docs, reason = "the schema takes each choice's description from its settings")]
        pub enum DestinationSettings {
            $(#[serde(rename = $key)] $variant(Box<$settings>)),*
        }

        impl DestinationSettings {
            /// Checks the settings and reads the files that they name. It connects to nothing.
            pub fn build(&self, home: &Home) -> Result<Arc<dyn Destination>, SettingsError> {
                match self {
                    $(Self::$variant(settings) => Ok(Arc::new(settings.build(home).map_err(|error| error.under($key))?))),*
                }
            }
        }
    };
}

destinations! {
    "file" => File(file::FileSettings),
    "http" => Http(http::HttpSettings),
    "node" => Node(channel::NodeSettings),
    "tcp" => Tcp(tcp::TcpSettings),
    "wmq" => Wmq(wmq::WmqSettings),
    "wmq_rest" => WmqRest(wmq::WmqRestSettings),
}

/// Where a listener takes events from.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the schema takes each choice's description from its settings")]
pub enum ListenerSettings {
    Channel(Box<channel::ChannelListenerSettings>),
    Http(Box<http::HttpListenerSettings>),
    Requester(Box<channel::RequesterSettings>),
    Wmq(Box<wmq::WmqListenerSettings>),
}

impl ListenerSettings {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        match self {
            Self::Channel(settings) => settings.check(known).map_err(|error| error.under("channel")),
            Self::Http(settings) => settings.check().map_err(|error| error.under("http")),
            Self::Requester(settings) => settings.check(known).map_err(|error| error.under("requester")),
            Self::Wmq(settings) => settings.check(known).map_err(|error| error.under("wmq")),
        }
    }

    /// Whether the other end of this channel can dial it.
    pub fn has_channel(&self, name: &str) -> bool {
        matches!(self, Self::Channel(settings) if settings.has_channel(name))
    }

    /// Starts listening. Gives the address, and a task that ends once `stop` has changed and the
    /// requests in progress have been answered.
    pub async fn listen(
        &self,
        manager: Arc<dyn QueueManager>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        match self {
            Self::Channel(settings) => settings.listen(manager, stop).await,
            Self::Http(settings) => settings.listen(manager, stop).await,
            Self::Requester(settings) => settings.listen(manager, stop).map_err(io::Error::other),
            Self::Wmq(settings) => settings.listen(manager, stop).map_err(io::Error::other),
        }
    }
}
