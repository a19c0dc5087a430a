//! From `towline.yaml` to a checked configuration. Nothing here touches the data directory.

mod client_ids;
mod compile;
mod maps;
mod outline;
mod project;
mod queues;
mod settings;

pub use self::compile::Config;
pub(crate) use self::compile::TransportConfig;
pub(crate) use self::maps::{Entrance, MapConfig};
pub(crate) use self::outline::Outline;
pub use self::project::Project;
pub(crate) use self::queues::{
    EVENT_QUEUE, LocalQueue, ModelQueue, ProcessSettings, QueueSettings, Queues, TriggerKind, TriggerSettings,
};
pub use self::settings::schema;
pub(crate) use self::settings::{MappingLogSettings, MessageSize, OnOverflow};
