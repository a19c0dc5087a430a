//! The `queues` and `processes` sections of a configuration.

mod definitions;
mod settings;

pub use self::definitions::QueueDefinitions;
pub use self::settings::{
    LocalQueue, ModelQueue, ProcessSettings, QueueSettings, TriggerKind, TriggerSettings,
};
