//! The `wmq` destination: each batch is one unit of work.

use std::time::Duration;

use libmqm_sys as mq;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::{
    Attribute, AttributeSettings, Batch, BatchMark, Capabilities, Charset, Confirmation, Content,
    Destination, DestinationSettings, Envelope, ExactlyOnce, Failure, FailureKind, LastCommit, Link, Message,
    MessageId, Metadata, OnDoubt, Probe, Replies, RequestReply, Shortfall, Trace, TransportInfo, Unfit,
    async_trait, excerpt,
};
use towline_settings::{Period, SettingsError};

use crate::attributes::MqAttributes;
use crate::call::{Answer, Call, GET_OPTIONS, Id, MqMessage, NO_ID, Object, Opened, PUT_OPTIONS, Value};
use crate::client::Client;
use crate::connection::QueueManager;
use crate::decode::decode;
use crate::jms::{self, JmsHeader};
use crate::names::name_setting;
use crate::settings::connection_settings;
use crate::state::{StateQueue, state_failure};
use crate::{metadata, probe, reasons};

connection_settings! {
    /// Puts payloads on an IBM MQ queue or topic, through IBM's client library.
    #[derive(Clone)]
    pub struct WmqSettings {
        /// A local queue on the same queue manager, for this transport alone. It makes delivery exactly once.
        state_queue: Option<String>,
        #[serde(default)]
        in_doubt: InDoubt,
        /// For a map with `outputs`, the local queue on which replies come. A reply has its request's MsgId as its CorrelId.
        reply_queue: Option<String>,
        /// Put an MQRFH2 header in front of every message, as a JMS client would. One with properties always has it.
        #[serde(default)]
        rfh2: bool,
        /// MQMD fields, put options and JMS properties, by name. A map's own attributes replace these.
        attributes: Option<AttributeSettings>,
    }
}

/// Without a state queue, what to do with a batch whose commit had no answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum InDoubt {
    /// Send it again under the same message ids.
    #[default]
    Resend,
    /// Stop until `towline transport resolve`.
    Hold,
}

/// Each link has a copy of this.
#[derive(Clone)]
struct WmqDestination {
    settings: WmqSettings,
    manager: QueueManager,
    /// The queue or the topic.
    object: Object,
    /// How long the node waits for a reply.
    reply_timeout: Duration,
    /// The constants among the attributes.
    attributes: MqAttributes,
    capabilities: Capabilities,
}

struct WmqLink {
    destination: WmqDestination,
    client: Client,
    /// The transport's queue or topic.
    queue: Opened,
    state_queue: Option<StateQueue>,
    /// The handle of the reply queue, once it has been needed.
    reply_queue: Option<i32>,
}

impl DestinationSettings for WmqSettings {
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let names = [("state_queue", &self.state_queue), ("reply_queue", &self.reply_queue)];
        for (key, name) in names {
            name.as_ref().map(|name| name_setting(key, name)).transpose()?;
        }
        if self.state_queue.is_some() && self.state_queue == self.queue {
            return Err(SettingsError::new("this must be another queue than `queue`").under("state_queue"));
        }
        if self.reply_queue.is_some() && [&self.queue, &self.state_queue].contains(&&self.reply_queue) {
            let error = SettingsError::new("this must be another queue than `queue` and `state_queue`");
            return Err(error.under("reply_queue"));
        }
        let on_doubt = match (&self.state_queue, self.in_doubt) {
            (Some(_), InDoubt::Hold) => {
                let error = SettingsError::new("with a `state_queue`, a batch in doubt resolves itself");
                return Err(error.help("remove one of the two").under("in_doubt"));
            }
            (Some(_), InDoubt::Resend) => OnDoubt::Ask,
            (None, InDoubt::Hold) => OnDoubt::Hold,
            (None, InDoubt::Resend) => OnDoubt::Resend,
        };
        let (manager, object) = (self.queue_manager()?, self.object()?);
        if self.topic.iter().flat_map(|topic| topic.split('/')).any(|level| matches!(level, "+" | "#")) {
            return Err(
                SettingsError::new("a topic to publish on cannot have the levels `+` or `#`").under("topic")
            );
        }
        let settings = self.attributes.clone().unwrap_or_default();
        let attributes = MqAttributes::from_settings(&settings)?;
        let has_replies = self.reply_queue.is_some();
        let capabilities = Capabilities {
            takes_pairs: true,
            attributes: Some(settings),
            replies: if has_replies { Replies::Given } else { Replies::NotAsSet("it needs a `reply_queue`") },
            round_trips: true,
            may_quote_messages: false,
            on_doubt,
            ..Capabilities::PLAIN
        };
        let reply_timeout = transport.execution_timeout;
        Ok(Box::new(WmqDestination {
            settings: self,
            manager,
            object,
            reply_timeout,
            attributes,
            capabilities,
        }))
    }
}

impl WmqDestination {
    /// Gives the MQ message, and its own put options. `age` is how much of its expiry is used up.
    fn encode(
        &self,
        envelope: &Envelope,
        headers: &[(String, String)],
        age: Duration,
    ) -> Result<(MqMessage, i32), Unfit> {
        let Envelope { id, event_time_us, payload, content, .. } = *envelope;
        let attributes = self.attributes.with(headers)?;
        let map = (content == Content::Fields).then(|| jms::map_body(payload)).transpose()?;
        let mut message =
            attributes.message(id, age, map.as_ref().map_or(payload, String::as_bytes), content)?;
        let class = map.map(|_| "map").or(attributes.jms_class);
        let properties = &attributes.properties;
        if self.settings.rfh2 || class.is_some() || !properties.is_empty() {
            JmsHeader { destination: &self.object, class, time_ms: event_time_us / 1000, properties }
                .add_to(&mut message);
        }
        Ok((message, attributes.put_options))
    }
}

#[async_trait]
impl Destination for WmqDestination {
    fn addresses(&self) -> Vec<String> {
        self.manager.addresses().iter().map(|address| format!("{} on {address}", self.object)).collect()
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), Unfit> {
        MqAttributes::default().set_attribute(name, attribute)
    }

    fn check_encoding(&self, charset: Charset) -> Result<(), Unfit> {
        match charset.ccsid() {
            Some(_) => Ok(()),
            None => {
                Err(Unfit::new(format!("no CCSID is known for {}, and IBM MQ needs one", charset.name())))
            }
        }
    }

    fn takes_header(&self, name: &str) -> bool {
        MqAttributes::has(name)
    }

    fn carried_headers(&self, metadata: &Metadata) -> Vec<(String, String)> {
        metadata::attributes(metadata, &self.capabilities)
    }

    fn check_message(
        &self,
        payload: &[u8],
        content: Content,
        headers: &[(String, String)],
    ) -> Result<(), Unfit> {
        self.encode(&Envelope::new(MessageId(0), 0, content, payload), headers, Duration::ZERO).map(drop)
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let mut client = self.manager.connect(address, trace).await?;
        trace.begin("open");
        let opened = client.open(&self.object, mq::MQOO_OUTPUT).await;
        let queue = client.or_disconnect(opened).await?;
        trace.pass(format!("{} is open for output", self.object));
        Ok(Box::new(WmqLink {
            destination: self.clone(),
            client,
            queue,
            state_queue: None,
            reply_queue: None,
        }))
    }
}

#[async_trait]
impl Link for WmqLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let messages = batch.messages();
        let mut calls =
            Vec::from_iter(self.state_queue.into_iter().flat_map(|queue| queue.replace(batch.mark)));
        let first_put = calls.len();
        for (index, message) in messages.iter().enumerate() {
            let envelope = Envelope::of(message);
            let encoded = self.destination.encode(&envelope, &envelope.attributes.headers, message.age());
            let (message, options) = encoded.map_err(|unfit| Failure::from(unfit).at_message(index))?;
            // A lone put waits for its own answer, which is how a bad message is found for certain.
            let waits = messages.len() == 1 || options & mq::MQPMO_SYNC_RESPONSE != 0;
            let response = if waits { mq::MQPMO_SYNC_RESPONSE } else { mq::MQPMO_ASYNC_RESPONSE };
            calls.push(Call::Put {
                queue: self.queue.handle,
                options: PUT_OPTIONS | options | response,
                message,
            });
        }
        // A commit does not report a failed asynchronous put of a non-persistent message, so ask first.
        if messages.len() > 1 {
            calls.push(Call::CheckPuts);
        }
        let commit = calls.len();
        calls.push(Call::Commit);

        let Answer { values, failure: Some(reason) } = self.client.run(calls).await? else {
            return Ok(Confirmation::new("committed"));
        };
        let failed_call = values.len().saturating_sub(1);
        let failure = if failed_call == commit {
            reasons::commit_failure(reason)
        } else if failed_call < first_put {
            state_failure(reason)
        } else {
            let good = match values.last() {
                Some(Value::Count(count)) => *count as usize,
                _ => failed_call - first_put,
            };
            put_failure(&self.destination.object, reason, good.min(messages.len() - 1))
        };
        self.client.back_out().await;
        // Reading the errors clears them, and they must not be put down to the next batch.
        _ = self.client.run(vec![Call::CheckPuts]).await;
        Err(failure)
    }

    async fn probe(&mut self, probe: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        let WmqDestination { settings, object, .. } = &self.destination;
        let (state_queue, reply_queue) = (settings.state_queue.as_deref(), settings.reply_queue.as_deref());
        probe::check_others(&mut self.client, &self.queue, state_queue, reply_queue, trace).await?;
        probe::inquire(&mut self.client, object, trace).await?;
        if let Some(queue) = probe.round_trip {
            probe::round_trip(&mut self.client, queue, trace).await?;
        }
        Ok(())
    }

    async fn close(&mut self) {
        self.client.disconnect().await;
    }

    fn exactly_once(&mut self) -> Option<&mut dyn ExactlyOnce> {
        self.destination.settings.state_queue.is_some().then_some(self)
    }

    fn request_reply(&mut self) -> Option<&mut dyn RequestReply> {
        self.destination.settings.reply_queue.is_some().then_some(self)
    }
}

#[async_trait]
impl ExactlyOnce for WmqLink {
    async fn last_commit(&mut self, mark: &BatchMark, _: Duration) -> Result<LastCommit, Failure> {
        let name = self.destination.settings.state_queue.as_deref().unwrap_or_default();
        let opened = StateQueue::open(&mut self.client, name, &self.queue, mark).await;
        let (queue, last) = self.client.or_disconnect(opened).await?;
        self.state_queue = Some(queue);
        Ok(last)
    }
}

#[async_trait]
impl RequestReply for WmqLink {
    async fn request(&mut self, message: &Message) -> Result<(Confirmation, Vec<u8>), Failure> {
        let name = self.destination.settings.reply_queue.clone().unwrap_or_default();
        let reply_queue = match self.reply_queue {
            Some(handle) => handle,
            None => *self
                .reply_queue
                .insert(self.client.open(&Object::queue(&name), mq::MQOO_INPUT_SHARED).await?.handle),
        };
        let mut headers = vec![
            ("message_type".into(), "request".into()),
            // A request that nobody waits for any longer must not be acted on, so it expires.
            ("expiry".into(), Period(self.destination.reply_timeout).to_string()),
            ("reply_to_queue".into(), name),
        ];
        headers.extend(message.attributes().headers);
        let (request, options) = self.destination.encode(&Envelope::of(message), &headers, Duration::ZERO)?;
        let md = &request.descriptor;
        let passes_own = md.report & mq::MQRO_PASS_CORREL_ID != 0 && md.correlation_id != NO_ID;
        let request_id = if passes_own { md.correlation_id } else { md.message_id };
        let options = PUT_OPTIONS | options & !mq::MQPMO_NEW_MSG_ID | mq::MQPMO_SYNC_RESPONSE;
        let put = Call::Put { queue: self.queue.handle, options, message: request };
        self.client.call(&format!("MQPUT {}", self.destination.object), put).await?;
        self.client.commit().await?;
        // The request has been committed, so no failure now may pass for one that lets it be sent again.
        let in_doubt = |failure| Failure { kind: FailureKind::InDoubt, ..failure };
        let reply = wait_for_reply(&mut self.client, reply_queue, request_id).await.map_err(in_doubt)?;
        Ok((Confirmation::new(format!("replied: {}", excerpt(&reply))), reply))
    }
}

async fn wait_for_reply(client: &mut Client, queue: i32, request_id: Id) -> Result<Vec<u8>, Failure> {
    let correlation_id = Some(request_id);
    loop {
        let get = Call::Get { queue, options: GET_OPTIONS, wait_ms: 1000, correlation_id, needed: false };
        let reply = match client.try_call(get).await? {
            // The worker now has room to convert it.
            Err(mq::MQRC_CONVERTED_MSG_TOO_BIG) => client.try_back_out().await.map(|()| None)?,
            got => got.map_err(|reason| reasons::failure("MQGET", reason))?.into_message(),
        };
        if let Some(reply) = reply {
            client.commit().await?;
            let unreadable =
                |unfit| Failure::new(FailureKind::InDoubt, format!("the reply is unreadable: {unfit}"));
            return Ok(decode(&reply).map_err(unreadable)?.payload);
        }
    }
}

/// `good` puts of the batch succeeded. When the queue or the unit of work filled up, that many will fit.
fn put_failure(queue: &Object, reason: i32, good: usize) -> Failure {
    let failure = reasons::failure(&format!("MQPUT {queue}"), reason);
    match reason {
        mq::MQRC_SYNCPOINT_LIMIT_REACHED if good > 0 => {
            Failure { kind: FailureKind::NotNow, shortfall: Some(Shortfall::Always(good)), ..failure }
        }
        mq::MQRC_Q_FULL => failure.at_message(good),
        _ => failure,
    }
}
