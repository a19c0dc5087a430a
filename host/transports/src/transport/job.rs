//! The I/O that the engine asks for, each piece under its time limit.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout;
use towline_store::{Batch, Message};

use super::Undelivered;
use crate::content_type::charset_of;
use crate::engine::Sent;
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Link, Mark, OnDoubt, Record, Timeouts};

/// Messages whose sender is waiting for their delivery, since store and forward is off.
pub(super) struct Direct {
    pub messages: Vec<Message>,
    pub delivered: usize,
    /// The destination's reply to each so far, if the sender wants those.
    pub answers: Option<Vec<Vec<u8>>>,
    pub reply: oneshot::Sender<Result<Vec<Vec<u8>>, Undelivered>>,
}

impl Direct {
    /// The next batch of it.
    pub fn into_cargo(self, max_count: usize, max_bytes: u64) -> Cargo {
        let sizes = self.messages[self.delivered..].iter().scan(0, |sum, message| {
            *sum += message.payload().len() as u64;
            Some(*sum)
        });
        let count = sizes
            .take(if self.answers.is_some() { 1 } else { max_count })
            .take_while(|sum| *sum <= max_bytes)
            .count()
            .max(1);
        Cargo::Direct(self, count)
    }

    pub fn fail(self, failure: &Failure) {
        _ = self.reply.send(Err(Undelivered { delivered: self.delivered, failure: failure.clone() }));
    }
}

/// One batch on its way.
pub(super) enum Cargo {
    Queued(Batch),
    /// It is sent once, and counts as delivered whatever happens.
    Fast(Batch),
    /// So many of its undelivered messages.
    Direct(Direct, usize),
}

impl Cargo {
    pub fn messages(&self) -> &[Message] {
        match self {
            Self::Queued(batch) | Self::Fast(batch) => batch.messages(),
            Self::Direct(direct, count) => &direct.messages[direct.delivered..][..*count],
        }
    }

    pub fn queued(&self) -> Option<&Batch> {
        if let Self::Queued(batch) = self { Some(batch) } else { None }
    }

    pub fn sent(&self) -> Sent {
        let first = self.queued().map(|batch| (batch.positions()[0], batch.messages()[0].backouts()));
        Sent { count: self.messages().len(), first }
    }
}

pub(super) enum Done {
    /// With the destination's record, if it keeps one.
    Connected(Result<(Box<dyn Link>, Option<Record>), Failure>),
    Sent(Option<Box<dyn Link>>, Cargo, Result<String, Failure>),
}

#[derive(Clone)]
pub(super) struct Job {
    pub destination: Arc<dyn Destination>,
    pub timeouts: Timeouts,
    pub address: usize,
    /// See [`Stages::first_ip`].
    pub first_ip: usize,
    pub mark: Mark,
}

impl Job {
    /// Connects, and asks how far the destination has got if it can say.
    pub async fn open(&self) -> Result<(Box<dyn Link>, Option<Record>), Failure> {
        let mut link = self.connect().await?;
        if self.destination.on_doubt() != OnDoubt::Ask {
            return Ok((link, None));
        }
        let limit = self.timeouts.execution.0;
        link.set_time_limit(limit);
        let last = timeout(limit, link.last_batch(&self.mark))
            .await
            .map_err(|_| Failure::execution_timeout(limit))?;
        Ok((link, Some(last?)))
    }

    async fn connect(&self) -> Result<Box<dyn Link>, Failure> {
        let limit = self.timeouts.connection.0;
        let mut stages = Stages::with_first_ip(self.first_ip);
        let connected = timeout(limit, self.destination.connect(self.address, &mut stages)).await;
        connected.map_err(|_| Failure::connection_timeout(limit))?
    }

    /// Sends on `link`, or on a further one when batches run side by side.
    pub async fn send(self, mut link: Option<Box<dyn Link>>, mut cargo: Cargo) -> Done {
        let attempt = async {
            // Intake has checked these too, but perhaps under other settings.
            let unfit = cargo.messages().iter().find_map(|message| {
                self.destination.check_payload(message.payload(), charset_of(message)).err()
            });
            if let Some(reason) = unfit {
                return Err(Failure::new(FailureKind::Refused, reason));
            }
            let link = match &mut link {
                Some(link) => link,
                None => link.insert(self.connect().await?),
            };
            let limit = self.timeouts.execution.0;
            link.set_time_limit(limit);
            let exchange = async {
                let Cargo::Direct(Direct { messages, delivered, answers: Some(answers), .. }, _) = &mut cargo
                else {
                    return link.send(cargo.messages(), &self.mark).await;
                };
                let (detail, answer) = link.request(&messages[*delivered]).await?;
                answers.push(answer);
                Ok(detail)
            };
            timeout(limit, exchange).await.map_err(|_| Failure::execution_timeout(limit))?
        };
        let result = attempt.await;
        Done::Sent(link, cargo, result)
    }
}
