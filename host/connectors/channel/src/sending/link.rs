//! A sender's connection, once terms are agreed. It carries several batches at once.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::watch;
use towline_connector::channel::{LinkReport, Terms};
use towline_connector::{
    Batch, BatchMark, Confirmation, ExactlyOnce, Failure, FailureKind, LastCommit, Link, Message, Pipelined,
    Probe, Progress, Trace, async_trait, excerpt,
};
use towline_settings::{Period, Size};

use crate::protocol::{Connection, ConnectionError, Control, batch, link_down, terms};

/// How many batches may be on their way at once.
const WINDOW: usize = 8;

/// What a batch on its way is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// The answer to the batch of this number.
    Answer(u64),
    /// The end of the write of this number, for a batch that gets no answer.
    Write(u64),
}

pub(super) struct ChannelLink {
    connection: Connection,
    terms: Terms,
    awaited: VecDeque<Awaited>,
    /// Batches up to this number were behind one that failed, so their answers are ignored.
    abandoned_up_to: u64,
    last_pushed: u64,
    /// Changes when the requester dials again.
    superseded: watch::Receiver<()>,
}

impl ChannelLink {
    pub fn new(connection: Connection, terms: Terms, superseded: watch::Receiver<()>) -> Self {
        Self { connection, terms, awaited: VecDeque::new(), abandoned_up_to: 0, last_pushed: 0, superseded }
    }

    async fn next_progress(&mut self) -> Result<Progress, Failure> {
        let awaited = self.awaited.front().copied();
        if let Some(Awaited::Write(write)) = awaited {
            let has_left = self.connection.has_written(write).await.map_err(in_doubt)?;
            return Ok(if has_left {
                confirmed("sent without confirmation")
            } else {
                Progress::Transferring
            });
        }
        let is_due = |batch| awaited == Some(Awaited::Answer(batch));
        loop {
            return match self.connection.read_control().await.map_err(in_doubt)? {
                Control::Progress => Ok(Progress::Transferring),
                Control::OutOfStep { batch } if batch <= self.abandoned_up_to => continue,
                Control::Committed { batch, dead_lettered: 0 } if is_due(batch) => Ok(confirmed("committed")),
                Control::Committed { batch, dead_lettered } if is_due(batch) => Ok(confirmed(format!(
                    "committed; the receiver dead-lettered {dead_lettered} of this batch"
                ))),
                Control::NotPlaced { batch, fits, reason } if is_due(batch) => {
                    Err(Failure::new(FailureKind::NotNow, excerpt(reason.as_bytes()))
                        .at_message(fits as usize))
                }
                Control::OutOfStep { batch } if is_due(batch) => {
                    Err(Failure::new(FailureKind::InDoubt, "the receiver's last batch is not this node's"))
                }
                _ => Err(in_doubt(ConnectionError::unexpected("the answer to a batch"))),
            };
        }
    }
}

fn confirmed(detail: impl Into<String>) -> Progress {
    Progress::Confirmed(Confirmation::new(detail))
}

/// Whatever ended the connection, the batches on it may have arrived.
fn in_doubt(error: ConnectionError) -> Failure {
    Failure { kind: FailureKind::InDoubt, ..error.into_failure(FailureKind::InDoubt) }
}

#[async_trait]
impl Pipelined for ChannelLink {
    fn report(&self) -> LinkReport {
        LinkReport { terms: self.terms, window: WINDOW, traffic: self.connection.traffic() }
    }

    fn check(&self, messages: &[Message]) -> Result<(), Failure> {
        let allowed = batch::count_allowed(self.terms, messages);
        let Some(unfit) = messages.get(allowed) else { return Ok(()) };
        let problem = format!(
            "a message of {} bytes is too long; the channel takes {}, with up to 1MiB of attributes",
            batch::message_length(unfit),
            self.terms.max_message_length
        );
        Err(Failure::new(FailureKind::Refused, problem).at_message(allowed))
    }

    fn push(&mut self, messages: &[Message], mark: Option<&BatchMark>) {
        let stamp = mark.map(|mark| mark.stamp);
        let write = self.connection.send_batch(messages, stamp);
        match stamp {
            Some(stamp) => {
                self.last_pushed = stamp.unit.number;
                self.awaited.push_back(Awaited::Answer(stamp.unit.number));
            }
            None => self.awaited.push_back(Awaited::Write(write)),
        }
    }

    async fn progress(&mut self) -> Result<Progress, Failure> {
        let mut superseded = self.superseded.clone();
        let progress = tokio::select! {
            biased;
            progress = self.next_progress() => progress,
            Ok(()) = superseded.changed() => Err(Failure::new(FailureKind::InDoubt, "the requester has dialled again")),
        };
        match &progress {
            Ok(Progress::Transferring) => {}
            Ok(Progress::Confirmed(_)) => _ = self.awaited.pop_front(),
            Err(_) => {
                self.awaited.clear();
                self.abandoned_up_to = self.last_pushed;
            }
        }
        progress
    }
}

#[async_trait]
impl ExactlyOnce for ChannelLink {
    async fn last_commit(&mut self, mark: &BatchMark, _: Duration) -> Result<LastCommit, Failure> {
        let store = format!("{:032x}", mark.store);
        self.connection.send(&Control::Ask { store, transport: mark.transport.clone() });
        if let Control::LastCommit { store, last } =
            self.connection.read_control().await.map_err(link_down)?
            && let Ok(receiver_store @ 1..) = u128::from_str_radix(&store, 16)
        {
            return Ok(LastCommit { receiver_store, keeps_ids: true, unit: last });
        }
        Err(link_down(ConnectionError::unexpected("its record")))
    }
}

#[async_trait]
impl Link for ChannelLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        self.check(batch.messages())?;
        self.push(batch.messages(), Some(batch.mark));
        loop {
            if let Progress::Confirmed(confirmation) = self.progress().await? {
                return Ok(confirmation);
            }
        }
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        trace.begin("terms");
        trace.pass(format!(
            "batches of {}, a heartbeat every {}, messages up to {}",
            self.terms.batch_size,
            Period(terms::heartbeat(self.terms)),
            Size::<1>(self.terms.max_message_length)
        ));
        Ok(())
    }

    async fn close(&mut self) {
        self.connection.close(&Control::Close).await;
    }

    fn exactly_once(&mut self) -> Option<&mut dyn ExactlyOnce> {
        Some(self)
    }

    fn pipelined(&mut self) -> Option<&mut dyn Pipelined> {
        Some(self)
    }
}
