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
/// The hidden queue of idempotency keys. No user's queue can have a name that starts with `#`.
pub const KEYS_QUEUE: &str = "#idempotency-keys";
