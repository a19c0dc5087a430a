//! Takes a submission through its map to one commit.
//!
//! Each module depends only on those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `intake` | the [`Pipeline`], which turns records into a [`Commit`], and each listener's handle on it |
//! | `commit` | syncs a [`Commit`] or delivers it directly, with its idempotency key, its maps' state and its share of memory |
//! | `routing` | the running transports and the maps that feed them, which a reload replaces |
//! | `health` | the node's events and incidents, and each listener's counts |
//! | `convert` | runs maps, routers and plugins; it stores nothing, so commands use it with no node |
//! | `config` | the settings of maps and routers, and their checks against the transports |

mod commit;
mod config;
mod convert;
mod health;
mod intake;
mod routing;
#[cfg(test)]
mod tests;

pub use commit::{Commit, FileClaim, FileOffsets, FileProgress, MemoryLease, QueueWrite, position_key};
pub use config::{ConverterConfig, MapConfig, MapSettings, OnOverflow, RouterSettings, TransportConfig};
pub use convert::{
    Arrival, Converter, Converters, MapTransport, Mapper, Product, Provenance, Replay, Step, Upload,
    decode_text, empty_body,
};
pub use health::{
    EVENT_QUEUE, EventKind, EventWriter, Events, IncidentKind, IncidentReport, Incidents, ListenerState,
    QueueLevels, RejectionStreak, is_hidden_queue,
};
pub use intake::{ListenerIntake, MapCounts, Pipeline, Rejected, Replayed, record_of_dead_letter};
pub use routing::{Route, RoutedMap, RoutingTable};
pub use towline_connector::files::Chunk;
