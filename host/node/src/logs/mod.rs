//! What the node's log files have in common. Each is written by a thread of its own, so that a disk that hangs holds
//! up nothing else, and each is in an inventory, so that its removal is noticed.

mod exceptions;
mod inventory;
mod rolling;
mod spool;

pub use self::exceptions::{Echo, log_exceptions, log_to_terminal};
pub(crate) use self::inventory::Inventory;
pub(crate) use self::rolling::RollingFile;
pub(crate) use self::spool::Spool;
