//! What a transport tells operators about itself.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::FailureKind;
use towline_connector::channel::{LinkReport, Speed};
use towline_settings::mask;

use crate::State;
use crate::engine::{Journal, Scope};

/// A transport's latest failure. It stays after the transport has recovered.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LastError {
    /// When it happened.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// What it meant.
    pub kind: FailureKind,
    /// What happened, and the likely cause.
    pub message: String,
}

/// A transport at one moment. The counts are since the node started.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct TransportStatus {
    /// Its state.
    pub state: State,
    /// Whether an operator, or `initial_state`, has stopped or suspended it.
    pub stop_requested: bool,
    /// Whether messages are piling up behind a fault or an operator's hold, or are still being worked off.
    pub storing_and_forwarding: bool,
    /// Whether its last attempt failed. A refusal counts only from the tenth message in a row.
    #[serde(default)]
    pub is_failing: bool,
    /// How often it has found that messages which were counted as delivered without a confirmation may be lost.
    #[serde(default)]
    pub possible_losses: u64,
    /// What happened the last time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_possible_loss: Option<String>,
    /// How many messages were sent with no answer, and wait for the destination or an operator to say if they arrived.
    pub in_doubt: u64,
    /// With `order_by`, how many keys wait behind a message that has failed.
    #[serde(default)]
    pub held_keys: u64,
    /// Set while its backlog is limited by the time that each message waits for its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round_trip_limit: Option<RoundTripLimit>,
    /// The address that it uses, or will try next.
    pub address: String,
    /// Its latest failure.
    pub last_error: Option<LastError>,
    /// When it will try again, while it waits after a failure.
    #[schemars(with = "Option<String>")]
    pub next_retry_at: Option<Timestamp>,
    /// How many short retries remain. None means unlimited.
    pub short_retries_left: Option<u64>,
    /// How many long retries remain. None means unlimited.
    pub long_retries_left: Option<u64>,
    /// Confirmed batches.
    pub batches_sent: u64,
    /// Confirmed messages.
    pub messages_sent: u64,
    /// The size of their payloads.
    pub bytes_sent: u64,
    /// When it was last started.
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    /// When a batch was last confirmed.
    #[schemars(with = "Option<String>")]
    pub last_sent_at: Option<Timestamp>,
    /// Its channel, if it is the sending end of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<ChannelStatus>,
    /// The same for each receiver, if it spreads its batches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub receivers: Vec<TransportStatus>,
}

/// How fast a backlog leaves, when each message waits for an answer of its own.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct RoundTripLimit {
    /// How long an answer takes on average.
    pub milliseconds: u64,
    /// How many messages are on their way at once.
    pub at_once: u64,
    /// The rate that this gives.
    pub messages_a_second: f64,
}

/// The sending end of a channel. "Current" is the last batch sent, and "last" the last one confirmed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "each is the setting, or MQ's channel status field, of the same name")]
pub struct ChannelStatus {
    pub name: String,
    pub manager: String,
    pub sequence_wrap: u64,
    pub non_persistent_speed: Speed,
    pub current_sequence: u64,
    pub last_sequence: u64,
    pub current_unit_of_work: Option<String>,
    pub last_unit_of_work: Option<String>,
    pub messages_in_current_batch: u64,
    pub saved_batches: Vec<SavedBatch>,
    /// The present connection, or the latest.
    pub link: Option<LinkReport>,
}

/// A batch that has been sent and not yet answered. It is in doubt if its link has gone.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SavedBatch {
    /// Its id.
    pub unit_of_work: String,
    /// The sequence number of its last message.
    pub last_sequence: u64,
    /// How many messages it has.
    pub messages: u64,
    /// Where it was sent.
    pub address: String,
}

impl SavedBatch {
    pub(super) fn all_at(journal: &Journal, scope: &Scope) -> Vec<Self> {
        let mut saved = Vec::new();
        for receiver in journal.receivers(scope) {
            saved.extend(receiver.open.iter().map(|batch| Self {
                unit_of_work: batch.stamp.unit.to_string(),
                last_sequence: batch.stamp.sequence,
                messages: batch.members.count(),
                address: mask(&receiver.address).into_owned(),
            }));
        }
        saved
    }
}

impl TransportStatus {
    /// Whether messages are leaving, or will without anyone's help or any waiting.
    pub fn is_flowing(&self) -> bool {
        matches!(self.state, State::Inactive | State::Binding | State::Running)
    }

    /// How many messages must wait for a receiver that is down, however well the others do.
    pub fn stranded(&self) -> u64 {
        self.receivers.iter().filter(|each| !each.is_flowing()).map(|each| each.in_doubt).sum()
    }
}
