//! The state queue, which makes delivery exactly once. Each unit of work replaces one message there, which names its batch.

use libmqm_sys as mq;
use serde::{Deserialize, Serialize};
use towline_connector::{BatchMark, Failure, FailureKind};
use xxhash_rust::xxh3::xxh3_128;

use crate::attributes::own_id;
use crate::call::{Call, Descriptor, Id, MqMessage, PUT_OPTIONS};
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
    /// Opens the queue, and gives the number of the last batch that was committed for `mark`'s store and transport.
    pub async fn open(client: &mut Client, name: &str, mark: &BatchMark) -> Result<(Self, u64), Failure> {
        // A lost connection's open unit of work hides the state message. Exclusive input waits that out.
        let queue = Self { handle: client.open(name, mq::MQOO_INPUT_EXCLUSIVE | mq::MQOO_OUTPUT).await? };
        let found = client.get(queue.get(mark)).await?;
        client.back_out().await;
        let Some(message) = found else { return Ok((queue, 0)) };
        let state: State = serde_json::from_slice(&message.body).map_err(|_| {
            Failure::new(FailureKind::Misconfigured, format!("the state message on {name} is unreadable"))
        })?;
        Ok((queue, state.batch))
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

/// The failure of a call on the state queue, which is never a payload's fault.
pub(crate) fn state_failure(reason: i32) -> Failure {
    let failure = reasons::failure("the state queue", reason);
    if failure.kind == FailureKind::Refused {
        Failure { kind: FailureKind::Misconfigured, ..failure }
    } else {
        failure
    }
}
