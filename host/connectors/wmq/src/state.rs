//! The state queue, which makes delivery exactly once. Each unit of work replaces one message there, which names its batch.

use libmqm_sys as mq;
use serde::{Deserialize, Serialize};
use towline_connector::{BatchMark, Failure, FailureKind, LastCommit, UnitOfWork};
use xxhash_rust::xxh3::xxh3_128;

use crate::attributes::own_id;
use crate::call::{Call, Descriptor, Id, MqMessage, Object, Opened, PUT_OPTIONS};
use crate::client::Client;
use crate::{headers, reasons};

/// An open state queue.
#[derive(Clone, Copy)]
pub(crate) struct StateQueue {
    handle: i32,
}

/// What the state queue holds for each store and transport.
#[derive(Serialize, Deserialize)]
struct State {
    store: String,
    transport: String,
    batch: u64,
}

/// The CorrelId of a state message. A store that was made anew finds none of its own, and so skips nothing.
fn state_id(mark: &BatchMark) -> Id {
    own_id(xxh3_128(&[&mark.store.to_be_bytes()[..], mark.transport.as_bytes()].concat()))
}

impl StateQueue {
    /// Opens the queue, and gives the last batch that this queue manager has committed for `mark`'s store and transport.
    pub async fn open(
        client: &mut Client,
        name: &str,
        data: &Opened,
        mark: &BatchMark,
    ) -> Result<(Self, LastCommit), Failure> {
        // A lost connection's open unit of work hides the state message. Exclusive input waits that out.
        let opened = client.open(&Object::queue(name), mq::MQOO_INPUT_EXCLUSIVE | mq::MQOO_OUTPUT).await?;
        check_apart(name, &opened, data)?;
        let queue = Self { handle: opened.handle };
        // Each member of a group has a state queue of its own. The identifier also tells a queue manager that was made anew.
        let identifier = client.inquire(&Object::Manager, &[mq::MQCA_Q_MGR_IDENTIFIER]).await?;
        let identifier = identifier.map_or(opened.manager, |(_, names)| names.concat());
        let found = client.get(queue.get(mark)).await?;
        client.back_out().await;
        let unreadable = |_| {
            Failure::new(FailureKind::Misconfigured, format!("the state message on {name} is unreadable"))
        };
        let state = found
            .map(|message| serde_json::from_slice::<State>(&message.body))
            .transpose()
            .map_err(unreadable)?;
        let unit = UnitOfWork { number: state.map_or(0, |state| state.batch), id: 0 };
        Ok((queue, LastCommit { receiver_store: xxh3_128(identifier.as_bytes()), keeps_ids: false, unit }))
    }

    fn get(self, mark: &BatchMark) -> Call {
        Call::Get {
            queue: self.handle,
            options: 0,
            wait_ms: 0,
            correlation_id: Some(state_id(mark)),
            needed: false,
        }
    }

    /// The calls that replace the state message with one for this batch.
    pub fn replace(self, mark: &BatchMark) -> [Call; 2] {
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
        [
            self.get(mark),
            Call::Put { queue: self.handle, options: PUT_OPTIONS | mq::MQPMO_SYNC_RESPONSE, message },
        ]
    }
}

/// Refuses a queue that an alias makes the same as the one for the transport's messages.
pub(crate) fn check_apart(name: &str, own: &Opened, data: &Opened) -> Result<(), Failure> {
    if (&own.queue, &own.manager) == (&data.queue, &data.manager) {
        let problem = format!("{name} and `queue` both lead to {}", own.queue);
        return Err(
            Failure::new(FailureKind::Misconfigured, problem).hint("it needs a local queue of its own")
        );
    }
    Ok(())
}

/// The failure of a call on the state queue, which is never a payload's fault.
pub(crate) fn state_failure(reason: i32) -> Failure {
    let failure = reasons::failure("the state queue", reason);
    if failure.kind == FailureKind::Refused {
        Failure { kind: FailureKind::Misconfigured, ..failure }
    } else {
        failure
    }
}
