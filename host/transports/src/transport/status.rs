//! What a transport tells operators about itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{FailureKind, State};

/// A transport's latest failure. It stays after the transport has recovered.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastError {
    /// When it happened.
    pub time: Timestamp,
    /// What it meant.
    pub kind: FailureKind,
    /// What happened, and the likely cause.
    pub message: String,
}

/// A transport at one moment. The counts are since the node started.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TransportStatus {
    /// Its state.
    pub state: State,
    /// Whether messages are piling up behind a fault or an operator's hold, or are still being worked off.
    pub storing_and_forwarding: bool,
    /// How many messages were sent with no answer, and wait for the destination or an operator to say if they arrived.
    pub in_doubt: u64,
    /// The address that it uses, or will try next.
    pub address: String,
    /// Its latest failure.
    pub last_error: Option<LastError>,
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
    pub started_at: Option<Timestamp>,
    /// When a batch was last confirmed.
    pub last_sent_at: Option<Timestamp>,
}

impl TransportStatus {
    /// Whether messages are leaving, or will without anyone's help or any waiting.
    pub fn is_flowing(&self) -> bool {
        matches!(self.state, State::Inactive | State::Binding | State::Running)
    }
}
