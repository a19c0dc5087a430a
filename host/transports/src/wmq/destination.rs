//! The `wmq` destination: each batch is one unit of work.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use libmqm_sys as mq;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_charset::Charset;
use towline_settings::{Period, SettingsError};
use towline_store::{Content, Message, MessageId};
use xxhash_rust::xxh3::xxh3_128;

use super::call::{Answer, Call, Descriptor, Id, MqMessage, Value};
use super::client::Client;
use super::connection::{Connector, name_at, with_connection};
use super::message::{Fields, own_id};
use super::{headers, probe, reasons};
use crate::failure::excerpt;
use crate::stages::Stages;
use crate::{
    Attribute, AttributeSettings, Destination, Failure, FailureKind, Home, Link, Mark, OnDoubt, Record,
    Shortfall, Unit,
};

pub(super) const PUT_OPTIONS: i32 = mq::MQPMO_SYNCPOINT | mq::MQPMO_FAIL_IF_QUIESCING;

with_connection! {
    /// Puts payloads on an IBM MQ queue, through IBM's client library.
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

struct Plan {
    connector: Connector,
    queue: String,
    state_queue: Option<String>,
    reply_queue: Option<String>,
    /// How long a request is waited for.
    patience: Duration,
    on_doubt: OnDoubt,
    rfh2: bool,
    attributes: AttributeSettings,
    fields: Fields,
}

pub(crate) struct WmqDestination(Arc<Plan>);

impl WmqSettings {
    pub(crate) fn build(&self, home: &Home) -> Result<WmqDestination, SettingsError> {
        let state_queue =
            self.state_queue.as_ref().map(|name| name_at("state_queue", name, 48)).transpose()?;
        if state_queue.as_ref() == Some(&self.queue) {
            return Err(SettingsError::new("this must be another queue than `queue`").under("state_queue"));
        }
        if self
            .reply_queue
            .as_ref()
            .is_some_and(|name| *name == self.queue || Some(name) == state_queue.as_ref())
        {
            let error = SettingsError::new("this must be another queue than `queue` and `state_queue`");
            return Err(error.under("reply_queue"));
        }
        let on_doubt = match (&state_queue, self.in_doubt) {
            (Some(_), InDoubt::Hold) => {
                let error = SettingsError::new("with a `state_queue`, a batch in doubt resolves itself");
                return Err(error.help("remove one of the two").under("in_doubt"));
            }
            (Some(_), InDoubt::Resend) => OnDoubt::Ask,
            (None, InDoubt::Hold) => OnDoubt::Hold,
            (None, InDoubt::Resend) => OnDoubt::Resend,
        };
        let attributes = self.attributes.clone().unwrap_or_default();
        let (connector, fields) = (self.connector()?, Fields::from_settings(&attributes)?);
        Ok(WmqDestination(Arc::new(Plan {
            connector,
            queue: self.queue.clone(),
            state_queue,
            reply_queue: self
                .reply_queue
                .as_ref()
                .map(|name| name_at("reply_queue", name, 48))
                .transpose()?,
            patience: home.rules.timeouts.execution.0,
            on_doubt,
            rfh2: self.rfh2,
            attributes,
            fields,
        })))
    }
}

impl Plan {
    /// A message, and its put options.
    fn message(
        &self,
        stamp: (MessageId, Duration, i64),
        payload: &[u8],
        content: Content,
        headers: &[(String, String)],
    ) -> Result<(MqMessage, i32), String> {
        let ((id, age, time_us), fields) = (stamp, self.fields.with(headers)?);
        let map = (content == Content::Fields).then(|| headers::jms_map(payload)).transpose()?;
        let mut message = fields.message(id, age, map.as_ref().map_or(payload, String::as_bytes), content)?;
        if self.rfh2 || map.is_some() || !fields.properties.is_empty() {
            headers::add_rfh2(
                &mut message,
                (&self.queue, map.is_some()),
                time_us / 1000,
                &fields.properties,
            )?;
        }
        Ok((message, fields.put_options))
    }
}

#[async_trait]
impl Destination for WmqDestination {
    fn addresses(&self) -> Vec<String> {
        self.0.connector.addresses().iter().map(|address| format!("{} on {address}", self.0.queue)).collect()
    }

    fn on_doubt(&self) -> OnDoubt {
        self.0.on_doubt
    }

    fn attributes(&self) -> Option<&AttributeSettings> {
        Some(&self.0.attributes)
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), String> {
        Fields::default().set_from(name, attribute)
    }

    fn takes_pairs(&self) -> bool {
        true
    }

    fn check_replies(&self) -> Result<(), &'static str> {
        self.0.reply_queue.as_ref().map(drop).ok_or("it needs a `reply_queue`")
    }

    fn can_quote(&self) -> bool {
        false
    }

    fn check_payload(&self, _: &[u8], _: Charset) -> Result<(), &'static str> {
        Ok(())
    }

    fn check_message(
        &self,
        payload: &[u8],
        content: Content,
        headers: &[(String, String)],
    ) -> Result<(), String> {
        self.0.message((MessageId(0), Duration::ZERO, 0), payload, content, headers).map(drop)
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let mut client = self.0.connector.connect(address, stages).await?;
        stages.begin("open");
        let queue = client.open(&self.0.queue, mq::MQOO_OUTPUT).await?;
        stages.pass(format!("{} is open for output", self.0.queue));
        Ok(Box::new(WmqLink { plan: self.0.clone(), client, queue, state: None, replies: None }))
    }
}

struct WmqLink {
    plan: Arc<Plan>,
    client: Client,
    queue: i32,
    state: Option<i32>,
    replies: Option<i32>,
}

/// What the state queue holds for each store and transport.
#[derive(Serialize, Deserialize)]
struct State {
    store: String,
    transport: String,
    batch: u64,
}

/// A store that was made anew finds no state message of its own, and so skips nothing.
fn state_id(mark: &Mark) -> Id {
    own_id(xxh3_128(&[&mark.store.to_be_bytes()[..], mark.transport.as_bytes()].concat()))
}

fn get_state(queue: i32, mark: &Mark) -> Call {
    Call::Get { queue, options: 0, wait_ms: 0, correlation_id: Some(state_id(mark)), needed: false }
}

fn put_state(queue: i32, mark: &Mark) -> Call {
    let state = State {
        store: format!("{:032x}", mark.store),
        transport: mark.transport.clone(),
        batch: mark.stamp.unit.number,
    };
    let descriptor = Descriptor {
        correlation_id: state_id(mark),
        format: headers::STRING_FORMAT.into(),
        ccsid: headers::UTF_8,
        ..Descriptor::default()
    };
    let message = MqMessage { descriptor, body: serde_json::to_vec(&state).unwrap_or_default() };
    Call::Put { queue, options: PUT_OPTIONS | mq::MQPMO_SYNC_RESPONSE, message }
}

#[async_trait]
impl Link for WmqLink {
    async fn last_batch(&mut self, mark: &Mark) -> Result<Record, Failure> {
        // A lost connection's open unit of work hides the state message. Exclusive input waits that out.
        let name = self.plan.state_queue.as_deref().unwrap_or_default();
        let queue = self.client.open(name, mq::MQOO_INPUT_EXCLUSIVE | mq::MQOO_OUTPUT).await?;
        self.state = Some(queue);
        let found = self.client.get(get_state(queue, mark)).await?;
        self.client.back_out().await;
        let state = found.map(|message| serde_json::from_slice::<State>(&message.body)).transpose();
        let unreadable = |_| {
            Failure::new(FailureKind::Misconfigured, format!("the state message on {name} is unreadable"))
        };
        let number = state.map_err(unreadable)?.map_or(0, |state| state.batch);
        Ok(Record { keeper: 0, last: Unit { number, id: 0 } })
    }

    async fn send(&mut self, messages: &[Message], mark: &Mark) -> Result<String, Failure> {
        let mut calls: Vec<Call> = self
            .state
            .into_iter()
            .flat_map(|state| [get_state(state, mark), put_state(state, mark)])
            .collect();
        let first_put = calls.len();
        for (index, message) in messages.iter().enumerate() {
            let stamp = (message.id(), message.age(), message.event_time_us());
            let built =
                self.plan.message(stamp, message.payload(), message.content(), &message.attributes().headers);
            let refused = |problem| Failure {
                shortfall: Some(Shortfall::Now(index)),
                ..Failure::new(FailureKind::Refused, problem)
            };
            let (message, options) = built.map_err(refused)?;
            // A lone put waits for its own answer, which is how a bad message is found for certain.
            let waits = messages.len() == 1 || options & mq::MQPMO_SYNC_RESPONSE != 0;
            let response = if waits { mq::MQPMO_SYNC_RESPONSE } else { mq::MQPMO_ASYNC_RESPONSE };
            calls.push(Call::Put { queue: self.queue, options: PUT_OPTIONS | options | response, message });
        }
        // A commit does not report a failed asynchronous put of a non-persistent message, so ask first.
        calls.extend((messages.len() > 1).then_some(Call::CheckPuts).into_iter().chain([Call::Commit]));
        let commit = calls.len() - 1;

        let Answer { values, failure: Some(reason) } = self.client.run(calls).await? else {
            return Ok("committed".into());
        };
        let failure = match values.len().saturating_sub(1) {
            at if at == commit => reasons::commit_failure(reason),
            at if at < first_put => state_failure(reason),
            at => {
                let good = if let Some(Value::Count(count)) = values.last() {
                    *count as usize
                } else {
                    at - first_put
                };
                put_failure(&self.plan.queue, reason, good.min(messages.len() - 1))
            }
        };
        self.client.back_out().await;
        // Reading the errors clears them, and they must not be put down to the next batch.
        _ = self.client.run(vec![Call::CheckPuts]).await;
        Err(failure)
    }

    async fn request(&mut self, message: &Message) -> Result<(String, Vec<u8>), Failure> {
        let name = self.plan.reply_queue.clone().unwrap_or_default();
        let replies = match self.replies {
            Some(handle) => handle,
            None => *self.replies.insert(self.client.open(&name, mq::MQOO_INPUT_SHARED).await?),
        };
        // A request that nobody waits for any longer must not be acted on, so it expires.
        let own = [
            ("message_type", "request".into()),
            ("expiry", Period(self.plan.patience).to_string()),
            ("reply_to_queue", name),
        ];
        let headers =
            [own.map(|(name, value)| (name.into(), value)).into(), message.attributes().headers].concat();
        let built = self.plan.message(
            (message.id(), Duration::ZERO, message.event_time_us()),
            message.payload(),
            message.content(),
            &headers,
        );
        let (request, options) = built.map_err(|problem| Failure::new(FailureKind::Refused, problem))?;
        let correlation_id = Some(request.descriptor.message_id);
        let options = PUT_OPTIONS | options & !mq::MQPMO_NEW_MSG_ID | mq::MQPMO_SYNC_RESPONSE;
        self.client
            .call(
                &format!("MQPUT {}", self.plan.queue),
                Call::Put { queue: self.queue, options, message: request },
            )
            .await?;
        self.client.commit().await?;
        let awaited = async {
            loop {
                let options = mq::MQGMO_CONVERT | mq::MQGMO_PROPERTIES_FORCE_MQRFH2;
                if let Some(reply) = self
                    .client
                    .get(Call::Get { queue: replies, options, wait_ms: 1000, correlation_id, needed: false })
                    .await?
                {
                    self.client.commit().await?;
                    return headers::unwrap(&reply).map_err(|problem| {
                        Failure::new(FailureKind::InDoubt, format!("the reply is unreadable: {problem}"))
                    });
                }
            }
        };
        // The request has been committed, so no failure now may pass for one that lets it be sent again.
        let reply =
            awaited.await.map_err(|failure| Failure { kind: FailureKind::InDoubt, ..failure })?.payload;
        Ok((format!("replied: {}", excerpt(&reply)), reply))
    }

    async fn close(&mut self) {
        self.client.disconnect().await;
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        probe::inquire(&mut self.client, &self.plan.queue, self.plan.state_queue.as_deref(), stages).await
    }

    async fn round_trip(&mut self, queue: &str, stages: &mut Stages) -> Result<(), Failure> {
        probe::round_trip(&mut self.client, queue, stages).await
    }
}

/// Trouble with the state message is never a payload's fault.
fn state_failure(reason: i32) -> Failure {
    let failure = reasons::failure("the state queue", reason);
    if failure.kind == FailureKind::Refused {
        Failure { kind: FailureKind::Misconfigured, ..failure }
    } else {
        failure
    }
}

/// `good` puts of the batch succeeded. When the queue or the unit of work filled up, that many will fit.
fn put_failure(queue: &str, reason: i32, good: usize) -> Failure {
    let failure = reasons::failure(&format!("MQPUT {queue}"), reason);
    match reason {
        mq::MQRC_SYNCPOINT_LIMIT_REACHED if good > 0 => {
            Failure { kind: FailureKind::NotNow, shortfall: Some(Shortfall::Always(good)), ..failure }
        }
        mq::MQRC_Q_FULL => Failure { shortfall: Some(Shortfall::Now(good)), ..failure },
        _ => failure,
    }
}
