//! The sending end of a channel: the `node` destination.

mod destination;
mod link;
mod settings;

pub use self::destination::NodeDestination;
pub use self::settings::NodeSettings;
