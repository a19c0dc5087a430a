//! Treats a bad message as its queue's BOTHRESH and BOQNAME, and its queue manager's DEADQ, say.

use std::collections::HashMap;

use libmqm_sys as mq;
use towline_connector::{BadRecord, Failure, FailureKind};

use crate::call::{Call, MqMessage, PUT_OPTIONS};
use crate::client::Client;
use crate::headers;

/// What a queue manager says to do with the bad messages of one queue.
pub(crate) struct Backout {
    pub queue: String,
    manager: String,
    threshold: i32,
    backout_queue: String,
    dead_letter_queue: String,
    /// The handles of those two queues, once they have been needed.
    handles: HashMap<String, i32>,
}

impl Backout {
    /// Without the authority to inquire nothing is known, and a bad message holds the queue.
    pub async fn inquire(client: &mut Client, queue: &str, manager: &str) -> Self {
        let selectors = [mq::MQIA_BACKOUT_THRESHOLD, mq::MQCA_BACKOUT_REQ_Q_NAME];
        let (numbers, backout_queue) = client.inquire(queue, &selectors).await.unwrap_or_default();
        let (_, dead_letter_queue) =
            client.inquire("", &[mq::MQCA_DEAD_LETTER_Q_NAME]).await.unwrap_or_default();
        Self {
            queue: queue.into(),
            manager: manager.into(),
            threshold: numbers.first().copied().unwrap_or(0),
            // An alias has no such attributes, and gets stars for a name.
            backout_queue: backout_queue.trim_matches('*').to_owned(),
            dead_letter_queue,
            handles: HashMap::new(),
        }
    }

    /// Moves a bad message that has reached the threshold, within the unit of work that got it. It goes to the backout
    /// queue as it is, or else to the dead-letter queue with a header.
    pub async fn handle(
        &mut self,
        client: &mut Client,
        mut message: MqMessage,
        reason: &str,
    ) -> Result<BadRecord, Failure> {
        if self.threshold <= 0 {
            return Err(held(reason, "the queue has no BOTHRESH, or we may not inquire about it"));
        }
        // The count alone makes no message bad, since outages raise that of good ones too.
        if message.descriptor.backout_count < self.threshold {
            return Ok(BadRecord::Revoked);
        }
        let mut obstacle = "the queue has no BOQNAME, and the queue manager no DEADQ".to_owned();
        for (name, is_dead_letter) in
            [(self.backout_queue.clone(), false), (self.dead_letter_queue.clone(), true)]
        {
            if name.is_empty() {
                continue;
            }
            if is_dead_letter {
                headers::add_dead_letter_header(&mut message, &self.queue, &self.manager);
            }
            match self.put(client, &name, message.clone()).await {
                Ok(()) => {
                    tracing::warn!(
                        "listener on {}: a message is being moved to {name}: {reason}",
                        self.queue
                    );
                    return Ok(BadRecord::Moved);
                }
                Err(failure) => obstacle = failure.message,
            }
        }
        Err(held(reason, &obstacle))
    }

    async fn put(&mut self, client: &mut Client, name: &str, message: MqMessage) -> Result<(), Failure> {
        if !self.handles.contains_key(name) {
            self.handles.insert(name.into(), client.open(name, mq::MQOO_OUTPUT).await?);
        }
        let put =
            Call::Put { queue: self.handles[name], options: PUT_OPTIONS | mq::MQPMO_SYNC_RESPONSE, message };
        client.call(&format!("MQPUT {name}"), put).await.map(drop)
    }
}

fn held(reason: &str, obstacle: &str) -> Failure {
    let message = format!("a bad message holds the queue ({reason}), and cannot be moved: {obstacle}");
    Failure::new(FailureKind::Misconfigured, message)
}
