//! Plugins in a worker process: native libraries and scripts.
//!
//! The node sends the plugin, and gets an empty reply or the reason why it does not load. After that it sends a batch of
//! requests, and gets a reply for each.

mod instance;
mod launch;
mod serve;

pub(crate) use self::instance::Isolated;
pub use self::launch::Launch;
pub(crate) use self::serve::{Callee, serve};
pub use self::serve::{WORKER_ROLE, serve_worker};
