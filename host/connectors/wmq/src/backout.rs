//! Treats a bad message as its queue's BOTHRESH and BOQNAME, and its queue manager's DEADQ, say.

use std::fmt;

use libmqm_sys as mq;
use towline_connector::{BadRecord, Failure};

use crate::call::{MqMessage, Object, Opened};
use crate::client::Client;
use crate::{headers, reasons};

/// What a queue manager says to do with the bad messages of one queue.
pub(crate) struct Backout {
    queue: String,
    manager: String,
    /// The queue's BOTHRESH, or 0 if it has none or the user may not inquire.
    threshold: i32,
    backout_queue: String,
    dead_letter_queue: String,
}

impl Backout {
    /// Asks the queue that the listener's name leads to, since an alias has no such attributes.
    pub async fn inquire(client: &mut Client, opened: &Opened) -> Result<Self, Failure> {
        let selectors = [mq::MQIA_BACKOUT_THRESHOLD, mq::MQCA_BACKOUT_REQ_Q_NAME, mq::MQCA_Q_NAME];
        // A subscription's queue comes with no name, but its own handle allows an inquiry.
        let of_queue = if opened.queue.is_empty() {
            client.inquire_open(opened.handle, &selectors).await?
        } else {
            client.inquire(&Object::queue(&opened.queue), &selectors).await?
        };
        let of_manager =
            client.inquire(&Object::Manager, &[mq::MQCA_DEAD_LETTER_Q_NAME, mq::MQCA_Q_MGR_NAME]).await?;
        let ((numbers, queue_names), (_, manager_names)) =
            (of_queue.unwrap_or_default(), of_manager.unwrap_or_default());
        let [backout_queue, queue] = queue_names.try_into().unwrap_or_default();
        let [dead_letter_queue, manager] = manager_names.try_into().unwrap_or_default();
        Ok(Self {
            queue,
            manager,
            threshold: numbers.first().copied().unwrap_or(0),
            backout_queue,
            dead_letter_queue,
        })
    }

    /// Whether the queue manager has a threshold, and a queue for what reaches it. Otherwise the node keeps a bad message.
    pub fn is_set(&self) -> bool {
        self.threshold > 0 && !(self.backout_queue.is_empty() && self.dead_letter_queue.is_empty())
    }

    /// Moves a bad message that has reached the threshold, within the unit of work that got it. It goes to the backout
    /// queue as it is, or else to the dead-letter queue with a header. If neither takes it, the node does.
    pub async fn handle(
        &self,
        client: &mut Client,
        mut message: MqMessage,
        reason: &str,
    ) -> Result<BadRecord, Failure> {
        // The count alone makes no message bad, since outages raise that of good ones too.
        if message.descriptor.backout_count < self.threshold {
            return Ok(BadRecord::Revoked);
        }
        let queue = &self.queue;
        for (name, is_dead_letter) in [(&self.backout_queue, false), (&self.dead_letter_queue, true)] {
            if name.is_empty() {
                continue;
            }
            if is_dead_letter {
                headers::add_dead_letter_header(&mut message, queue, &self.manager);
            }
            let Err(code) = client.put_one(&Object::queue(name), message.clone()).await? else {
                tracing::warn!("listener on {queue}: a message is being moved to {name}: {reason}");
                return Ok(BadRecord::Moved);
            };
            tracing::warn!(
                "listener on {queue}: a bad message cannot be moved: {}",
                reasons::failure(name, code)
            );
        }
        Ok(BadRecord::DeadLetter)
    }
}

impl fmt::Display for Backout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.is_set() {
            return f.write_str("a bad message goes to the node's DEAD.LETTER");
        }
        let queue = if self.backout_queue.is_empty() { &self.dead_letter_queue } else { &self.backout_queue };
        write!(f, "a bad message goes to {queue} after {} backouts", self.threshold)
    }
}
