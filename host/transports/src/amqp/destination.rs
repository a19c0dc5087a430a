//! The `amqp` transport.

use std::sync::Arc;

use async_trait::async_trait;
use fe2o3_amqp::Sender;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::types::definitions::{AmqpError, ErrorCondition, LinkError, SenderSettleMode};
use fe2o3_amqp::types::messaging::{Outcome, Target};
use tokio::sync::mpsc;
use towline_charset::Charset;
use towline_settings::SettingsError;
use towline_store::{Content, Message};

use super::connection::{Conversation, QUEUE_CAPABILITY, failure, link_failure};
use super::message::{Envelope, check_name};
use crate::names::check_no_placeholder;
use crate::receipts::{Receipts, Tally};
use crate::server::{Server, server_settings};
use crate::stages::Stages;
use crate::{Attribute, AttributeSettings, Destination, Failure, FailureKind, Home, Link, Mark, OnRefused};

server_settings! {
    /// Sends durable messages over AMQP 1.0, as JMS consumers expect them.
    pub struct AmqpSettings {
        /// The queue. RabbitMQ's are written `/queues/NAME`.
        address: String,
        /// The address is a topic.
        #[serde(default)]
        is_topic: bool,
        /// The broker's virtual host. RabbitMQ's are written `vhost:NAME`.
        virtual_host: Option<String>,
        /// `correlation_id`, `group_id`, `subject`, `reply_to_queue`, `priority`, `expiry` and `property.NAME`.
        #[serde(default)]
        attributes: AttributeSettings,
    }
}

pub(crate) struct AmqpDestination(Arc<Plan>);

struct Plan {
    server: Server,
    address: String,
    capability: &'static str,
    virtual_host: Option<String>,
    attributes: AttributeSettings,
    envelope: Envelope,
    /// What is in flight behind a refused message would pass it.
    is_strict: bool,
    receipts: Receipts,
}

struct AmqpLink {
    plan: Arc<Plan>,
    address: usize,
    is_detached: bool,
    sender: Sender,
    conversation: Conversation,
}

fn apply(envelope: &mut Envelope, name: &str, attribute: &Attribute) -> Result<(), String> {
    check_name(name)?;
    if let Attribute::Constant(value) = attribute { envelope.set(name, value) } else { Ok(()) }
}

impl AmqpSettings {
    pub(crate) fn build(&self, home: &Home) -> Result<AmqpDestination, SettingsError> {
        check_no_placeholder("address", &self.address)?;
        let mut envelope = Envelope::default();
        for (name, attribute) in &self.attributes {
            apply(&mut envelope, name, attribute)
                .map_err(|problem| SettingsError::new(problem).under(name).under("attributes"))?;
        }
        Ok(AmqpDestination(Arc::new(Plan {
            server: self.server(super::PORTS)?,
            address: self.address.clone(),
            capability: if self.is_topic { "topic" } else { QUEUE_CAPABILITY },
            virtual_host: self.virtual_host.clone(),
            attributes: self.attributes.clone(),
            envelope,
            is_strict: home.rules.on_refused == OnRefused::Hold,
            receipts: Receipts::default(),
        })))
    }
}

#[async_trait]
impl Destination for AmqpDestination {
    fn addresses(&self) -> Vec<String> {
        self.0.server.addresses(&self.0.address)
    }

    fn takes_one_at_a_time(&self) -> bool {
        self.0.is_strict
    }

    fn check_payload(&self, _: &[u8], _: Charset) -> Result<(), &'static str> {
        Ok(())
    }

    fn takes_pairs(&self) -> bool {
        true
    }

    fn attributes(&self) -> Option<&AttributeSettings> {
        Some(&self.0.attributes)
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), String> {
        apply(&mut Envelope::default(), name, attribute)
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), String> {
        headers.iter().try_for_each(|(name, value)| Envelope::default().set(name, value))
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(AmqpLink::open(self.0.clone(), address, stages).await?))
    }
}

/// Why a message was not taken, if it was not.
fn refusal(outcome: Outcome) -> Option<Failure> {
    // Brokers reject with words of their own when they are busy or broken, so only these blame the message.
    let is_its_fault = |condition: &ErrorCondition| {
        use AmqpError::{DecodeError, FrameSizeTooSmall, InvalidField, NotImplemented, PreconditionFailed};
        *condition == LinkError::MessageSizeExceeded.into()
            || [DecodeError, FrameSizeTooSmall, InvalidField, NotImplemented, PreconditionFailed]
                .map(Into::into)
                .contains(condition)
    };
    Some(match outcome {
        Outcome::Accepted(_) => return None,
        Outcome::Rejected(rejected) => match rejected.error {
            Some(error) if error.condition == AmqpError::UnauthorizedAccess.into() => link_failure(error),
            Some(error) => failure(
                if is_its_fault(&error.condition) { FailureKind::Refused } else { FailureKind::NotNow },
                error,
            ),
            None => Failure::new(FailureKind::NotNow, "the broker rejected it, and gave no reason")
                .hint("the queue is likely full"),
        },
        _ => Failure::new(FailureKind::NotNow, "the broker released it")
            .hint("no queue is bound to that address"),
    })
}

impl AmqpLink {
    async fn open(plan: Arc<Plan>, address: usize, stages: &mut Stages) -> Result<Self, Failure> {
        let mut conversation =
            Conversation::open(&plan.server, address, plan.virtual_host.as_deref(), stages).await?;
        stages.begin("destination");
        let target =
            Target::builder().address(&plan.address).capabilities(vec![plan.capability.into()]).build();
        let builder =
            Sender::builder().name("towline").target(target).sender_settle_mode(SenderSettleMode::Unsettled);
        let sender = builder
            .attach(&mut conversation.session)
            .await
            .map_err(|error| link_failure(error).before_sending())?;
        Ok(Self { plan, address, sender, conversation, is_detached: false })
    }

    /// Outcomes are tallied while later messages still wait for credit.
    async fn exchange(&mut self, tally: &mut Tally<'_>) -> Result<(), Failure> {
        let (due, (started, mut outcomes)) = (tally.due.clone(), mpsc::unbounded_channel());
        let send = async {
            let started = started;
            for (index, message) in due.iter().enumerate() {
                let refused =
                    |problem: String| Ok(Some((index, Failure::new(FailureKind::Refused, problem))));
                let sent = match self.plan.envelope.clone().around(message) {
                    Ok(message) => self.sender.send_batchable(message).await,
                    Err(problem) => return refused(problem),
                };
                match sent {
                    Ok(outcome) => _ = started.send((index, outcome)),
                    Err(error @ (SendError::MessageSizeExceeded(_) | SendError::MessageEncodeError)) => {
                        return refused(error.to_string());
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(None)
        };
        let hear = async {
            let mut first = None;
            while let Some((index, outcome)) = outcomes.recv().await {
                match refusal(outcome.await?) {
                    Some(refusal) => _ = first.get_or_insert((index, refusal)),
                    None => tally.confirm(index),
                }
            }
            Ok(first)
        };
        let ended = tokio::select! {
            biased;
            ended = async { tokio::try_join!(hear, send) } => ended,
            failure = self.conversation.lost() => return Err(failure),
        };
        self.is_detached = ended.is_err();
        match ended {
            Ok((heard, unsent)) => {
                heard.or(unsent).map_or(Ok(()), |(index, failure)| Err(tally.blame(index, failure)))
            }
            // A broker that has announced no limit can still close the link over one.
            Err(error) if due.len() == 1 && format!("{error:?}").contains("MessageSizeExceeded") => {
                Err(failure(FailureKind::Refused, error))
            }
            Err(error) => Err(link_failure(error)),
        }
    }
}

#[async_trait]
impl Link for AmqpLink {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        if self.is_detached || self.conversation.has_ended() {
            *self = Self::open(self.plan.clone(), self.address, &mut Stages::default()).await?;
        }
        self.exchange(&mut self.plan.receipts.begin(messages)).await.map(|()| "accepted".into())
    }

    async fn close(&mut self) {
        self.conversation.close().await;
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.pass(format!("a link to {} is attached", self.plan.address));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp::types::definitions::Error;
    use fe2o3_amqp::types::messaging::Rejected;

    use super::*;

    #[test]
    fn only_a_rejection_that_is_about_the_message_counts_against_it() {
        let kind = |condition: ErrorCondition| {
            refusal(Outcome::Rejected(Rejected { error: Some(Error::new(condition, None, None)) }))
                .unwrap()
                .kind
        };
        assert_eq!(kind(AmqpError::DecodeError.into()), FailureKind::Refused);
        assert_eq!(kind(LinkError::MessageSizeExceeded.into()), FailureKind::Refused);
        for busy in ["com.microsoft:server-busy", "failed"] {
            assert_eq!(kind(ErrorCondition::Custom(busy.into())), FailureKind::NotNow);
        }
    }
}
