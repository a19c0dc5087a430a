//! Messages that bypass the queue while their sender waits, because store and forward is off.

use tokio::sync::oneshot;
use towline_connector::{Failure, Message};

/// Why messages that bypassed the queue did not all arrive.
#[derive(Debug)]
pub struct Undelivered {
    /// How many of them were confirmed first.
    pub delivered: usize,
    /// What stopped the rest.
    pub failure: Failure,
}

pub(super) struct Direct {
    pub messages: Vec<Message>,
    /// How many of them are confirmed.
    pub delivered: usize,
    /// The destination's reply to each of those, if the sender wants replies.
    pub replies: Option<Vec<Vec<u8>>>,
    pub caller: oneshot::Sender<Result<Vec<Vec<u8>>, Undelivered>>,
}

impl Direct {
    /// How many messages its next batch holds.
    pub fn next_batch_len(&self, max_count: usize, max_bytes: u64) -> usize {
        let max_count = if self.replies.is_some() { 1 } else { max_count };
        let sizes = self.messages[self.delivered..].iter().scan(0, |sum, message| {
            *sum += message.payload().len() as u64;
            Some(*sum)
        });
        sizes.take(max_count).take_while(|sum| *sum <= max_bytes).count().max(1)
    }

    pub fn fail(self, failure: &Failure) {
        _ = self.caller.send(Err(Undelivered { delivered: self.delivered, failure: failure.clone() }));
    }
}
