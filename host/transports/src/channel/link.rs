//! A sender's connection, once terms are agreed.

use std::collections::VecDeque;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use towline_settings::{Period, Size};
use towline_store::Message;

use super::batch;
use super::connection::{Connection, Fault, Traffic};
use super::dial::link_down;
use super::frame::{Breach, Control, Terms};
use crate::failure::excerpt;
use crate::stages::Stages;
use crate::{Failure, FailureKind, Link, Mark, News, Pipeline, Record, Shortfall};

/// How many batches may be on their way at once.
const WINDOW: usize = 8;

/// A connection of a channel.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct LinkReport {
    /// What its ends agreed.
    #[serde(flatten)]
    pub terms: Terms,
    /// How many batches it carries at once.
    pub window: usize,
    /// What has crossed it.
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// What a batch on its way is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// The answer to the batch of this number.
    Answer(u64),
    /// Only the end of this write.
    Write(u64),
}

pub(super) struct ChannelLink {
    connection: Connection,
    terms: Terms,
    awaited: VecDeque<Awaited>,
    /// Batches up to this number were behind one that failed, so their answers are no news.
    abandoned_up_to: u64,
    last_pushed: u64,
    superseded: watch::Receiver<()>,
}

impl ChannelLink {
    pub fn new(connection: Connection, terms: Terms, superseded: watch::Receiver<()>) -> Self {
        Self { connection, terms, awaited: VecDeque::new(), abandoned_up_to: 0, last_pushed: 0, superseded }
    }

    /// The outer error is the connection's, and the inner one the batch's.
    async fn listen(&mut self) -> Result<Result<News, Failure>, Fault> {
        let confirmed = |reply: String| Ok(Ok(News::Confirmed(reply)));
        if let Some(&Awaited::Write(write)) = self.awaited.front() {
            let has_left = self.connection.has_written(write).await?;
            return if has_left {
                confirmed("sent without confirmation".into())
            } else {
                Ok(Ok(News::Progress))
            };
        }
        let awaited = self.awaited.front().copied();
        let is_due = |batch| awaited == Some(Awaited::Answer(batch));
        loop {
            return match self.connection.read_control().await? {
                Control::Progress => Ok(Ok(News::Progress)),
                Control::OutOfStep { batch } if batch <= self.abandoned_up_to => continue,
                Control::Committed { batch, dead_lettered: 0 } if is_due(batch) => {
                    confirmed("committed".into())
                }
                Control::Committed { batch, dead_lettered } if is_due(batch) => {
                    confirmed(format!("committed; the receiver dead-lettered {dead_lettered} of this batch"))
                }
                Control::NotPlaced { batch, fits, reason } if is_due(batch) => {
                    let failure = Failure::new(FailureKind::NotNow, excerpt(reason.as_bytes()));
                    Ok(Err(Failure { shortfall: Some(Shortfall::Now(fits as usize)), ..failure }))
                }
                Control::OutOfStep { batch } if is_due(batch) => Ok(Err(Failure::new(
                    FailureKind::InDoubt,
                    "the receiver's last batch is not this node's",
                ))),
                _ => Err(Breach::Unexpected("the answer to a batch").into()),
            };
        }
    }
}

#[async_trait]
impl Pipeline for ChannelLink {
    fn report(&self) -> LinkReport {
        LinkReport { terms: self.terms, window: WINDOW, traffic: self.connection.traffic() }
    }

    fn check(&self, messages: &[Message]) -> Result<(), Failure> {
        let fits = batch::fitting(self.terms, messages);
        let Some(unfit) = messages.get(fits) else { return Ok(()) };
        let (length, limit) = (batch::length(unfit), self.terms.max_message_length);
        let problem = format!(
            "a message of {length} bytes is too long; the channel takes {limit}, with up to 1MiB of attributes"
        );
        Err(Failure { shortfall: Some(Shortfall::Now(fits)), ..Failure::new(FailureKind::Refused, problem) })
    }

    fn push(&mut self, messages: &[Message], mark: Option<&Mark>) {
        let stamp = mark.map(|mark| mark.stamp);
        let (frames, segments) = batch::encode(messages, stamp);
        let write = self.connection.send_frames(frames, 1 + segments);
        self.last_pushed = stamp.map_or(self.last_pushed, |stamp| stamp.unit.number);
        self.awaited
            .push_back(stamp.map_or(Awaited::Write(write), |stamp| Awaited::Answer(stamp.unit.number)));
    }

    async fn hear(&mut self) -> Result<News, Failure> {
        let mut superseded = self.superseded.clone();
        // Whatever ended the connection, the batches on it may have arrived.
        let in_doubt =
            |fault: Fault| Failure { kind: FailureKind::InDoubt, ..fault.into_failure(FailureKind::InDoubt) };
        let news = tokio::select! {
            biased;
            news = self.listen() => news.unwrap_or_else(|fault| Err(in_doubt(fault))),
            Ok(()) = superseded.changed() => Err(Failure::new(FailureKind::InDoubt, "the requester has dialled again")),
        };
        match &news {
            Ok(News::Progress) => {}
            Ok(News::Confirmed(_)) => _ = self.awaited.pop_front(),
            Err(_) => (self.awaited, self.abandoned_up_to) = (VecDeque::new(), self.last_pushed),
        }
        news
    }
}

#[async_trait]
impl Link for ChannelLink {
    async fn send(&mut self, messages: &[Message], mark: &Mark) -> Result<String, Failure> {
        self.check(messages)?;
        self.push(messages, Some(mark));
        loop {
            if let News::Confirmed(reply) = self.hear().await? {
                return Ok(reply);
            }
        }
    }

    fn pipeline(&mut self) -> Option<&mut dyn Pipeline> {
        Some(self)
    }

    async fn last_batch(&mut self, mark: &Mark) -> Result<Record, Failure> {
        self.connection
            .send(&Control::Ask { store: format!("{:032x}", mark.store), transport: mark.transport.clone() });
        let record = match self.connection.read_control().await.map_err(link_down)? {
            Control::Record { store, last } => {
                u128::from_str_radix(&store, 16).ok().map(|keeper| Record { keeper, last })
            }
            _ => None,
        };
        record.filter(|record| record.keeper != 0).ok_or_else(|| link_down(Breach::Unexpected("its record")))
    }

    async fn close(&mut self) {
        self.connection.close(&Control::Close).await;
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        let (heartbeat, length) = (Period(self.terms.heartbeat()), Size::<1>(self.terms.max_message_length));
        stages.begin("terms");
        stages.pass(format!(
            "batches of {}, a heartbeat every {heartbeat}, messages up to {length}",
            self.terms.batch_size
        ));
        Ok(())
    }
}
