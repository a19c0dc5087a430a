//! The `wmq` listener.

use std::sync::Arc;

use libmqm_sys as mq;
use parking_lot::Mutex;
use towline_connector::{
    Failure, ListenerContext, Source, SourceContext, SourceSettings, Subscription, Target, Trace, async_trait,
};
use towline_settings::SettingsError;

use crate::connection::QueueManager;
use crate::probe;
use crate::settings::connection_settings;
use crate::subscription::{History, WmqSubscription};

/// With the longest messages allowed, a batch must still fit in memory.
const MAX_BATCH: u64 = 100;
const MAX_BATCH_BYTES: u64 = 400 << 20;

connection_settings! {
    /// Takes messages off an IBM MQ queue, through IBM's client library.
    pub struct WmqListenerSettings {
        /// The map or router that their events are for.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        /// Keep other readers off the queue, so that order holds.
        #[serde(default)]
        exclusive: bool,
    }
}

struct WmqSource {
    settings: WmqListenerSettings,
    manager: QueueManager,
    target: Target,
    history: Arc<Mutex<History>>,
}

impl SourceSettings for WmqListenerSettings {
    fn build(self, _: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let manager = self.queue_manager()?;
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        let longest = self.max_message_length.map_or(1, |size| size.0.max(1));
        let max_batch = MAX_BATCH.min(MAX_BATCH_BYTES / longest) as usize;
        let history = History { max_batch, next_batch: max_batch, committed: Default::default() };
        Ok(Box::new(WmqSource { settings: self, manager, target, history: Arc::new(Mutex::new(history)) }))
    }
}

#[async_trait]
impl Source for WmqSource {
    fn addresses(&self) -> Vec<String> {
        self.manager.addresses()
    }

    fn queue_name(&self) -> Option<&str> {
        Some(&self.settings.queue)
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    async fn open(&self, address: usize, _: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let WmqListenerSettings { queue, exclusive, manager, .. } = &self.settings;
        let client = self.manager.connect(address, &mut Trace::default()).await?;
        let input = if *exclusive { mq::MQOO_INPUT_EXCLUSIVE } else { mq::MQOO_INPUT_SHARED };
        Ok(Box::new(WmqSubscription::open(client, queue, input, manager, self.history.clone()).await?))
    }

    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        let mut client = self.manager.connect(address, trace).await?;
        let checked =
            probe::check_input(&mut client, &self.settings.queue, self.settings.exclusive, trace).await;
        client.disconnect().await;
        checked
    }
}
