//! The `wmq` listener.

use libmqm_sys as mq;
use towline_connector::{
    Failure, Gap, ListenerContext, Position, Source, SourceContext, SourceSettings, Subscription, Target,
    Trace, async_trait,
};
use towline_settings::SettingsError;

use crate::backout::Backout;
use crate::call::{Call, Object, Opened};
use crate::client::Client;
use crate::connection::QueueManager;
use crate::repeats::Repeats;
use crate::settings::connection_settings;
use crate::subscription::{Input, WmqSubscription};
use crate::{probe, reasons};

/// With the longest messages allowed, a batch must still fit in memory.
const MAX_BATCH: u64 = 100;
const MAX_BATCH_BYTES: u64 = 400 << 20;

connection_settings! {
    /// Takes messages off an IBM MQ queue or topic, through IBM's client library.
    pub struct WmqListenerSettings {
        /// The map or router that their events are for.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        /// Keep other readers off the queue, so that order holds.
        #[serde(default)]
        exclusive: bool,
        /// With `topic`, the name of the durable subscription. Without this, `towline-NODE-LISTENER`.
        subscription: Option<String>,
        /// Answers each request on its ReplyToQ, with the map's `outputs` as JSON.
        #[serde(default)]
        answer_requests: bool,
    }
}

struct WmqSource {
    settings: WmqListenerSettings,
    manager: QueueManager,
    object: Object,
    /// The name of the subscription, if the object is a topic.
    subscription: String,
    target: Target,
    position_key: String,
}

impl SourceSettings for WmqListenerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let (manager, object) = (self.queue_manager()?, self.object()?);
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        if self.subscription.as_ref().is_some_and(|name| name.is_empty() || self.topic.is_none()) {
            return Err(SettingsError::new("this names a subscription to a `topic`").under("subscription"));
        }
        let subscription =
            self.subscription.clone().unwrap_or_else(|| format!("towline-{}-{}", context.node, context.name));
        let position_key = format!("wmq/{}/{}", context.name, self.queue.as_ref().unwrap_or(&subscription));
        Ok(Box::new(WmqSource { settings: self, manager, object, subscription, target, position_key }))
    }
}

#[async_trait]
impl Source for WmqSource {
    fn addresses(&self) -> Vec<String> {
        self.manager.addresses()
    }

    fn queue_name(&self) -> Option<&str> {
        self.settings.queue.as_deref().or(self.settings.topic.as_deref())
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let mut client = self.manager.connect(address, &mut Trace::default()).await?;
        let input = self.open_input(&mut client, context).await;
        let input = client.or_disconnect(input).await?;
        Ok(Box::new(WmqSubscription::new(client, input, context).await))
    }

    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        let mut client = self.manager.connect(address, trace).await?;
        let checked = probe::check_input(&mut client, &self.object, self.settings.exclusive, trace).await;
        client.disconnect().await;
        checked
    }
}

impl WmqSource {
    async fn open_input(&self, client: &mut Client, context: &SourceContext) -> Result<Input, Failure> {
        let WmqListenerSettings { queue, exclusive, answer_requests, max_message_length, .. } =
            &self.settings;
        let opened = match &self.object {
            Object::Topic(topic) => self.subscribe(client, topic, context).await?,
            queue => {
                client
                    .open(queue, if *exclusive { mq::MQOO_INPUT_EXCLUSIVE } else { mq::MQOO_INPUT_SHARED })
                    .await?
            }
        };
        let longest = max_message_length.map_or(1, |size| size.0.max(1));
        Ok(Input {
            handle: opened.handle,
            is_for_map: self.target.map().is_some(),
            queue: queue.as_deref().map(Into::into),
            backout: Backout::inquire(client, &opened).await?,
            position_key: self.position_key.clone(),
            // A reply leaves only with its commit, so no request waits for another.
            max_batch: if *answer_requests { 1 } else { MAX_BATCH.min(MAX_BATCH_BYTES / longest) as usize },
            answers_requests: *answer_requests,
        })
    }

    /// Resumes the durable subscription, or makes it. One that we had, and that has gone, is a gap.
    async fn subscribe(
        &self,
        client: &mut Client,
        topic: &str,
        context: &SourceContext,
    ) -> Result<Opened, Failure> {
        let name = &self.subscription;
        let call = |options| Call::Subscribe {
            topic: topic.into(),
            name: name.clone(),
            options: options | mq::MQSO_DURABLE,
        };
        let failure = |reason| reasons::failure(&format!("MQSUB {name}"), reason);
        let had_one = context.position(&self.position_key).await.is_some();
        // Unlike a mere resume, this fails if the subscription is to another topic.
        let mut subscribed = client.try_call(call(mq::MQSO_ALTER)).await?;
        if let Err(mq::MQRC_NO_SUBSCRIPTION) = subscribed {
            subscribed = client.try_call(call(mq::MQSO_CREATE)).await?;
            if had_one && subscribed.is_ok() {
                let detail = format!(
                    "the queue manager no longer had the subscription {name}; what was published meanwhile is lost"
                );
                context.record_gap(Gap { messages: None, detail: &detail, position: None }).await?;
            }
        }
        let opened = subscribed.map_err(failure)?.into_opened();
        if !had_one {
            context
                .save_position(Position {
                    key: self.position_key.clone(),
                    value: Repeats::default().position([].iter()),
                })
                .await?;
        }
        Ok(opened)
    }
}
