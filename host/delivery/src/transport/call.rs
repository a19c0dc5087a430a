//! The calls that a driver makes to its destination, each under its time limit.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use towline_connector::content_type::charset_of;
use towline_connector::{
    BatchMark, Confirmation, Destination, Failure, FailureKind, LastCommit, Link, Message, OnDoubt,
    Shortfall, Trace,
};
use towline_store::Batch;

use super::confirmed::ConfirmedIds;
use super::direct::Direct;
use crate::SizeLimit;
use crate::engine::{BatchSummary, Key};

/// One batch on its way to the destination.
pub(super) enum Outgoing {
    /// It comes from the queue. It has a key with `order_by`.
    Queued(Batch, Option<Key>),
    /// It is sent once, and counts as delivered whatever happens.
    Unconfirmed(Batch),
    /// It is the next so many of these messages.
    Direct(Direct, usize),
}

impl Outgoing {
    pub fn messages(&self) -> &[Message] {
        match self {
            Self::Queued(batch, _) | Self::Unconfirmed(batch) => batch.messages(),
            Self::Direct(direct, count) => &direct.messages[direct.delivered..][..*count],
        }
    }

    pub fn queued(&self) -> Option<&Batch> {
        if let Self::Queued(batch, _) = self { Some(batch) } else { None }
    }

    pub fn summary(&self) -> BatchSummary {
        let first = self.queued().map(|batch| (batch.positions()[0], batch.messages()[0].backouts()));
        let key = if let Self::Queued(_, key) = self { *key } else { None };
        BatchSummary { count: self.messages().len(), first, key }
    }
}

/// How a call ended.
pub(super) enum Answer {
    /// The result of connecting, with the destination's last commit if it keeps one.
    Connected(Result<(Box<dyn Link>, Option<LastCommit>), Failure>),
    /// The result of a send, with the link if there is one, and the time that it took.
    Sent(Option<Box<dyn Link>>, Outgoing, Result<Confirmation, Failure>, Duration),
}

/// All that one call needs, so that it can run as a task beside the driver.
pub(super) struct Call {
    pub destination: Arc<dyn Destination>,
    pub confirmed: Arc<ConfirmedIds>,
    pub connection_timeout: Duration,
    pub execution_timeout: Duration,
    pub size_limit: SizeLimit,
    pub address: usize,
    /// See [`Trace::first_ip`].
    pub first_ip: usize,
    pub mark: BatchMark,
}

impl Call {
    /// Connects, and asks the destination for its last commit if it keeps one.
    pub async fn open(&self) -> Result<(Box<dyn Link>, Option<LastCommit>), Failure> {
        let mut link = self.connect().await?;
        if self.destination.capabilities().on_doubt != OnDoubt::Ask {
            return Ok((link, None));
        }
        let asked = link.exactly_once().ok_or_else(|| unsupported("keeps no record of batches"))?;
        let last = self.in_time(asked.last_commit(&self.mark, self.execution_timeout)).await?;
        Ok((link, Some(last)))
    }

    /// Sends on `link`, or on a new one when batches run side by side.
    pub async fn send(self, mut link: Option<Box<dyn Link>>, mut outgoing: Outgoing) -> Answer {
        let began = Instant::now();
        let result = self.try_send(&mut link, &mut outgoing).await;
        Answer::Sent(link, outgoing, result, began.elapsed())
    }

    async fn try_send(
        &self,
        link: &mut Option<Box<dyn Link>>,
        outgoing: &mut Outgoing,
    ) -> Result<Confirmation, Failure> {
        // Intake has checked the payloads too, but perhaps under other settings.
        for message in outgoing.messages() {
            self.size_limit.check(message.payload())?;
            self.destination.check_payload(message.payload(), charset_of(message))?;
        }
        let link = match link {
            Some(link) => link,
            None => link.insert(self.connect().await?),
        };
        let Outgoing::Direct(Direct { messages, delivered, replies: Some(replies), .. }, _) = outgoing else {
            return self.send_unconfirmed(&mut **link, outgoing.messages()).await;
        };
        let requester = link.request_reply().ok_or_else(|| unsupported("gives no replies"))?;
        let (confirmation, reply) = self.in_time(requester.request(&messages[*delivered])).await?;
        replies.push(reply);
        Ok(confirmation)
    }

    /// Sends those of the messages that no earlier attempt has had confirmed.
    async fn send_unconfirmed(
        &self,
        link: &mut dyn Link,
        messages: &[Message],
    ) -> Result<Confirmation, Failure> {
        let Some(indexes) = self.confirmed.unconfirmed(messages) else {
            return self.send_all(link, messages).await;
        };
        let rest = Vec::from_iter(indexes.iter().map(|index| messages[*index].clone()));
        let mut result = if rest.is_empty() {
            Ok(Confirmation::new("confirmed in an earlier attempt"))
        } else {
            self.send_all(link, &rest).await
        };
        match &mut result {
            Ok(_) => self.confirmed.forget(messages),
            // The engine counts in the whole batch.
            Err(Failure { shortfall: Some(Shortfall::Now(index)), .. }) => {
                *index = indexes.get(*index).copied().unwrap_or(messages.len());
            }
            Err(_) => {}
        }
        result
    }

    async fn send_all(&self, link: &mut dyn Link, messages: &[Message]) -> Result<Confirmation, Failure> {
        let mut batch = towline_connector::Batch::new(messages, &self.mark, self.execution_timeout);
        let result = self.in_time(link.send(&mut batch)).await;
        if result.is_err() {
            self.confirmed.remember(batch.confirmed());
        }
        result
    }

    async fn connect(&self) -> Result<Box<dyn Link>, Failure> {
        let mut trace = Trace::with_first_ip(self.first_ip);
        let connected =
            timeout(self.connection_timeout, self.destination.connect(self.address, &mut trace)).await;
        connected.map_err(|_| trace.timed_out(self.connection_timeout))?
    }

    async fn in_time<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        timeout(self.execution_timeout, call)
            .await
            .map_err(|_| Failure::execution_timeout(self.execution_timeout))?
    }
}

/// The failure of a link that lacks what its destination's capabilities promise.
fn unsupported(lack: &str) -> Failure {
    Failure::new(FailureKind::Misconfigured, format!("this destination {lack}"))
}
