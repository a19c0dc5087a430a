//! Runs plugins.
//!
//! A [`Plugin`] is a file: a WASM module, a native library, or a script in JavaScript or Python. A [`Transform`] is one of
//! its functions with a config and limits, and keeps instances to run it on. All kinds of plugin answer in the same bytes,
//! which the SDK's `wire` module defines, so only the way to make a call differs: see `wasm`, `native` and `process`.
//! A plugin that is a connector is started with [`Launch`].

mod error;
mod file;
mod instance;
mod loader;
mod log;
mod native;
mod plugin;
mod process;
mod reply;
mod request;
mod script;
mod settings;
mod transform;
#[cfg_attr(not(feature = "wasm"), path = "wasm/disabled.rs")]
mod wasm;

pub use error::{Failed, Fault};
pub use file::{Kind, PluginFile};
pub use loader::Plugins;
pub use log::Log;
pub use plugin::{Description, Exports, Plugin};
pub use process::{Launch, WORKER_ROLE, serve_worker};
pub use reply::{Payload, Reply, one_line};
pub use request::{Circumstances, EventContext, Requests};
pub use settings::{Isolation, PluginChoice, PluginSettings, StepChoice};
pub use transform::Transform;
