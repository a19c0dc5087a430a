//! The limits that each end offers, and how the two offers are reconciled.

use std::time::Duration;

use towline_connector::channel::Terms;
use towline_settings::{Period, SettingsError, Size};

pub const DEFAULT_HEARTBEAT: Period = Period::seconds(15);
pub const MAX_MESSAGE_LENGTH: Size = Size(101_000_000);
const MIN_HEARTBEAT_MS: u64 = 100;
const MAX_HEARTBEAT_MS: u64 = 3_600_000;

/// Checks one end's settings, and gives the terms that it offers.
pub fn offer(batch_size: u32, heartbeat: Period, max_message_length: Size) -> Result<Terms, SettingsError> {
    let heartbeat_ms = u64::try_from(heartbeat.0.as_millis()).unwrap_or(u64::MAX);
    if !(MIN_HEARTBEAT_MS..=MAX_HEARTBEAT_MS).contains(&heartbeat_ms) {
        return Err(SettingsError::new("this must be from 100ms to 1h").under("heartbeat"));
    }
    if max_message_length.0 > MAX_MESSAGE_LENGTH.0 {
        let error = SettingsError::new(format!("the limit is {MAX_MESSAGE_LENGTH}"));
        return Err(error.under("max_message_length"));
    }
    Ok(Terms { batch_size, heartbeat_ms, max_message_length: max_message_length.0 })
}

/// The lower of each pair of limits. The peer's are not trusted to be usable.
pub fn agree(own: Terms, peer: Terms) -> Terms {
    Terms {
        batch_size: own.batch_size.min(peer.batch_size).max(1),
        heartbeat_ms: own.heartbeat_ms.min(peer.heartbeat_ms).max(MIN_HEARTBEAT_MS),
        max_message_length: own.max_message_length.min(peer.max_message_length),
    }
}

/// How long an end may stay silent before it sends a heartbeat.
pub fn heartbeat(terms: Terms) -> Duration {
    Duration::from_millis(terms.heartbeat_ms)
}
