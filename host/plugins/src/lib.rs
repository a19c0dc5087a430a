//! Runs payload plugins.
//!
//! A [`Plugin`] is a file: a WASM module or a native library. A [`Transform`] is one of its functions with
//! a config and limits, and keeps instances to run it on. Both kinds of plugin speak the same bytes, which
//! the SDK's `wire` module defines, so only the way to make a call differs: see `wasm` and `native`.

mod error;
mod instance;
mod log;
mod native;
mod plugin;
mod reply;
mod request;
mod settings;
mod transform;
#[cfg_attr(not(feature = "wasm"), path = "wasm/disabled.rs")]
mod wasm;

pub use error::{Failed, Fault};
pub use native::{WORKER_ROLE, serve_worker};
pub use plugin::{Description, Kind, Plugin, Plugins};
pub use reply::{Payload, Reply};
pub use request::{EventContext, Requests};
pub use settings::{Isolation, PluginChoice, PluginSettings};
pub use transform::Transform;
