//! The list of protocols.

use std::io;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::SettingsError;

use crate::{Destination, Intake, Target, file, http, tcp, wmq};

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
            pub fn build(&self) -> Result<Arc<dyn Destination>, SettingsError> {
                match self {
                    $(Self::$variant(settings) => Ok(Arc::new(settings.build().map_err(|error| error.under($key))?))),*
                }
            }
        }
    };
}

destinations! {
    "file" => File(file::FileSettings),
    "http" => Http(http::HttpSettings),
    "tcp" => Tcp(tcp::TcpSettings),
    "wmq" => Wmq(wmq::WmqSettings),
    "wmq_rest" => WmqRest(wmq::WmqRestSettings),
}

/// Where a listener takes events from.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the schema takes each choice's description from its settings")]
pub enum ListenerSettings {
    Http(http::HttpListenerSettings),
    Wmq(Box<wmq::WmqListenerSettings>),
}

impl ListenerSettings {
    /// Checks the settings, and gives the map or transport that they name, if they name one.
    pub fn check(&self) -> Result<Option<Target>, SettingsError> {
        match self {
            Self::Http(settings) => settings.check().map(|()| None).map_err(|error| error.under("http")),
            Self::Wmq(settings) => settings.check().map(Some).map_err(|error| error.under("wmq")),
        }
    }

    /// Starts listening. Gives the address, and a task that ends once `stop` has changed and the
    /// requests in progress have been answered.
    pub async fn listen(
        &self,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        match self {
            Self::Http(settings) => settings.listen(intake, stop).await,
            Self::Wmq(settings) => settings.listen(intake, stop).map_err(io::Error::other),
        }
    }
}
