//! The list of listeners. Those that speak a protocol sit with it in the transports crate, and the rest are here.

mod file;
mod queue;
mod schedule;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_mapping::InputFormat;
use towline_settings::SettingsError;
use towline_transports::{
    AmqpListenerSettings, ChannelListenerSettings, HttpListenerSettings, KafkaListenerSettings, Known,
    MqttListenerSettings, RequesterSettings, TcpListenerSettings, WmqListenerSettings,
};

use self::file::FileListenerSettings;
use self::queue::QueueListenerSettings;
use self::schedule::ScheduleSettings;
use crate::intake::Receiver;
use crate::status::RefusalRun;
use crate::{Config, Node};

/// A way in.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listener {
    /// Where it takes events from.
    from: ListenerSettings,
    /// The format of all that it takes, whatever a map's `read.format`, a content type or a file's name says.
    format: Option<InputFormat>,
}

/// Where a listener takes events from.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ListenerSettings {
    Amqp(Box<AmqpListenerSettings>),
    Channel(Box<ChannelListenerSettings>),
    File(FileListenerSettings),
    Http(Box<HttpListenerSettings>),
    Kafka(Box<KafkaListenerSettings>),
    Mqtt(Box<MqttListenerSettings>),
    Queue(QueueListenerSettings),
    Requester(Box<RequesterSettings>),
    Schedule(Box<ScheduleSettings>),
    Tcp(Box<TcpListenerSettings>),
    Wmq(Box<WmqListenerSettings>),
}

/// What `status` shows of a listener. Its counts are since the node started.
#[derive(Default)]
pub(crate) struct ListenerState {
    pub name: String,
    pub address: Mutex<String>,
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
    pub refusals: RefusalRun,
    pub trouble: Mutex<Option<String>>,
}

impl ListenerState {
    fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn count(&self, events: u64) {
        self.accepted.fetch_add(events, Ordering::Relaxed);
        self.refusals.end();
    }
}

impl Listener {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, name: &str, known: &Known, config: &Config) -> Result<(), SettingsError> {
        let (key, checked) = match &self.from {
            ListenerSettings::Amqp(settings) => ("amqp", settings.check(known)),
            ListenerSettings::Channel(settings) => ("channel", settings.check(known)),
            ListenerSettings::File(settings) => ("file", settings.check(known, config)),
            ListenerSettings::Http(settings) => ("http", settings.check()),
            ListenerSettings::Kafka(settings) => ("kafka", settings.check(known)),
            ListenerSettings::Mqtt(settings) => ("mqtt", settings.check(known)),
            ListenerSettings::Queue(settings) => ("queue", settings.check(known, config)),
            ListenerSettings::Requester(settings) => ("requester", settings.check(known)),
            ListenerSettings::Schedule(settings) => ("schedule", settings.check(known, config)),
            ListenerSettings::Tcp(settings) => ("tcp", settings.check(known)),
            ListenerSettings::Wmq(settings) => ("wmq", settings.check(known)),
        };
        checked.map_err(|error| error.under(key).under("from"))?;
        let target = config.outline.listeners.get(name).and_then(|way| way.to.as_deref());
        let reads_events = match self.from {
            ListenerSettings::Channel(_) | ListenerSettings::Requester(_) | ListenerSettings::Schedule(_) => {
                false
            }
            _ => target.is_none_or(|target| known.maps.contains(&target)),
        };
        if self.format.is_some() && !reads_events {
            let error =
                SettingsError::new("this listener reads no input for a map, so a format would be ignored");
            return Err(error.help("remove it").under("format"));
        }
        Ok(())
    }

    /// Its settings, if it is an `mqtt` listener.
    pub fn mqtt(&self) -> Option<&MqttListenerSettings> {
        if let ListenerSettings::Mqtt(settings) = &self.from { Some(settings) } else { None }
    }

    /// Whether the other end of this channel can dial it.
    pub fn has_channel(&self, name: &str) -> bool {
        matches!(&self.from, ListenerSettings::Channel(settings) if settings.has_channel(name))
    }

    /// Gives its address, and a task that ends once `stop` has changed and its work in progress is done.
    pub async fn listen(
        &self,
        name: &str,
        node: &Arc<Node>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let state = node
            .listeners
            .lock()
            .entry(name.into())
            .or_insert_with(|| Arc::new(ListenerState::new(name)))
            .clone();
        *state.trouble.lock() = None;
        let receiver = Arc::new(Receiver { node: node.clone(), format: self.format, state: state.clone() });
        self.start(name, receiver, stop)
            .await
            .inspect(|(address, _)| state.address.lock().clone_from(address))
    }

    async fn start(
        &self,
        name: &str,
        receiver: Arc<Receiver>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        match &self.from {
            ListenerSettings::Amqp(settings) => {
                settings.listen(name, receiver, stop).map_err(io::Error::other)
            }
            ListenerSettings::Channel(settings) => settings.listen(receiver, stop).await,
            ListenerSettings::File(settings) => settings.listen(name, receiver, stop).await,
            ListenerSettings::Http(settings) => settings.listen(receiver, stop).await,
            ListenerSettings::Kafka(settings) => {
                settings.listen(name, receiver, stop).map_err(io::Error::other)
            }
            ListenerSettings::Mqtt(settings) => settings
                .listen(&format!("{}-{name}", receiver.node.project.name), receiver, stop)
                .map_err(io::Error::other),
            ListenerSettings::Queue(settings) => settings.listen(name, receiver, stop),
            ListenerSettings::Requester(settings) => {
                settings.listen(receiver, stop).map_err(io::Error::other)
            }
            ListenerSettings::Schedule(settings) => {
                settings.listen(name, receiver, stop).map_err(io::Error::other)
            }
            ListenerSettings::Tcp(settings) => settings.listen(receiver, stop).await,
            ListenerSettings::Wmq(settings) => settings.listen(receiver, stop).map_err(io::Error::other),
        }
    }
}

/// A source that has no caller to tell must be sure that what it hands over is kept.
fn check_stored_map(map: &str, known: &Known, config: &Config) -> Result<(), SettingsError> {
    known.check_target(&towline_transports::Target::Map(map.into()))?;
    let mut transports = config.entrances[map].maps.iter().flat_map(|map| &map.transports);
    match transports.find(|name| !config.transports[*name].stores) {
        Some(name) => {
            Err(SettingsError::new(format!("this listener needs store and forward, and `{name}` has it off"))
                .under("map"))
        }
        None => Ok(()),
    }
}
