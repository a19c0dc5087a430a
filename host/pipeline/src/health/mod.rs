//! What the node reports about itself: its events, its incidents and each listener's counts.

mod events;
mod incidents;
mod levels;
mod listener;
mod streak;

pub use self::events::{EventKind, EventWriter, Events};
pub(crate) use self::incidents::Incident;
pub use self::incidents::{IncidentKind, IncidentReport, Incidents};
pub use self::levels::QueueLevels;
pub use self::listener::ListenerState;
pub use self::streak::RejectionStreak;

/// The queue of the node's own events. It exists without being declared.
pub const EVENT_QUEUE: &str = "NODE.EVENTS";
/// The hidden queue of idempotency keys.
pub(crate) const KEYS_QUEUE: &str = "#idempotency-keys";

/// True for a queue in which the node keeps its own state. No user's queue can have a name that starts with `#`.
pub fn is_hidden_queue(name: &str) -> bool {
    name.starts_with('#')
}
