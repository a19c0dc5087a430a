//! An open connection to a destination, and the optional things that one can do.

use async_trait::async_trait;
use towline_message::Message;

use crate::channel::LinkReport;
use crate::{Batch, BatchMark, Confirmation, ExactlyOnce, Failure, Probe, Trace};

/// An open connection to a destination. Dropping it closes it.
#[async_trait]
pub trait Link: Send {
    /// Sends a batch. Success means that the destination has confirmed every message of it.
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure>;

    /// For `validate`: checks the login and the destination as far as possible without delivering a message.
    async fn probe(&mut self, _probe: &Probe<'_>, _trace: &mut Trace) -> Result<(), Failure> {
        Ok(())
    }

    /// Ends the connection in good order, where merely dropping it would do harm.
    async fn close(&mut self) {}

    /// A link gives itself here if its destination states [`crate::OnDoubt::Ask`].
    fn exactly_once(&mut self) -> Option<&mut dyn ExactlyOnce> {
        None
    }

    /// A link gives itself here if its destination states [`crate::Replies::Given`].
    fn request_reply(&mut self) -> Option<&mut dyn RequestReply> {
        None
    }

    /// A link gives itself here if it carries several batches at once. The node then never calls [`Self::send`].
    fn pipelined(&mut self) -> Option<&mut dyn Pipelined> {
        None
    }
}

/// A link that gets a reply to each message.
#[async_trait]
pub trait RequestReply: Send {
    /// Sends one message, and gives its confirmation with the whole body of the reply.
    async fn request(&mut self, message: &Message) -> Result<(Confirmation, Vec<u8>), Failure>;
}

/// A link that carries several batches at once, and answers them in order. Once a batch has failed, no batch behind it is
/// answered. Those are in doubt if the failed one is, and otherwise did not arrive.
#[async_trait]
pub trait Pipelined: Send {
    /// What the two ends have agreed, and the traffic so far.
    fn report(&self) -> LinkReport;

    /// Refuses a batch that is known to fail, before it joins the others.
    fn check(&self, messages: &[Message]) -> Result<(), Failure>;

    /// Starts a batch on its way. One without a mark is confirmed as soon as it has been written.
    fn push(&mut self, messages: &[Message], mark: Option<&BatchMark>);

    /// Waits for progress of the oldest unanswered batch. With no such batch, it ends only if the link fails.
    /// Dropping the future loses nothing.
    async fn progress(&mut self) -> Result<Progress, Failure>;
}

/// How the oldest batch on a pipelined link is doing.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is still being transferred, so its time limit starts again.
    Transferring,
    /// The destination has confirmed it.
    Confirmed(Confirmation),
}
