//! A node's queue manager: what each queue name stands for, and what applications, operators and channels can do with it.
//!
//! Each module depends only on those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `queue_listener` | the `queue` listener, which feeds a local queue to a map |
//! | `handle` | one listener's handle on the queue manager |
//! | `manager` | the [`QueueManager`], which holds the parts below |
//! | `channels`, `triggers`, `tools` | senders' receipts; triggers and their processes; browse, purge, retry, export and import |
//! | `writing` | puts messages on any kind of queue |
//! | `directory` | what each name stands for, which a reload replaces |
//! | `local` | local and temporary queues, with their gets and leases |
//! | `view`, `config` | a message as JSON; the settings and their checks |

mod channels;
mod config;
mod directory;
mod handle;
mod local;
mod manager;
mod queue_listener;
#[cfg(test)]
mod tests;
mod tools;
mod triggers;
mod view;
mod writing;

pub use channels::ReceiverStatus;
pub use config::{LocalQueue, ProcessSettings, QueueDefinitions, QueueSettings};
pub use directory::QueueListing;
pub use local::LeaseGuard;
pub use manager::QueueManager;
pub use tools::{Chosen, ExportPage, Exported, Retried, Scope};
use towline_connector::{MAX_PRIORITY, Registry, Rejection, RejectionKind};
pub use view::{DeadLetterView, MessageView, Page};

/// Adds the `queue` listener.
pub fn register(registry: &mut Registry) {
    registry.add_listener::<queue_listener::QueueListenerSettings>("queue");
}

fn invalid(problem: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Invalid, problem)
}

fn check_priority(priority: Option<u8>) -> Result<(), Rejection> {
    if priority.is_some_and(|priority| priority > MAX_PRIORITY) {
        return Err(invalid("`priority` is a number from 0 to 9"));
    }
    Ok(())
}

/// Reads from the store on a thread where waiting for the disk keeps no other task waiting.
async fn read_blocking<T: Send + 'static>(
    read: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, Rejection> {
    tokio::task::spawn_blocking(read).await.map_err(Rejection::unavailable)?.map_err(Rejection::unavailable)
}
