//! Native libraries: in a worker process by default, or in this one.

mod isolated;
mod library;

pub(crate) use self::isolated::Isolated;
pub use self::isolated::{WORKER_ROLE, serve_worker};
pub(crate) use self::library::Library;
