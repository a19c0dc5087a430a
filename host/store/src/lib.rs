//! The durable store: many queues in one commit order.
//!
//! # Invariants
//!
//! 1. A transaction is acknowledged, and becomes visible to readers, only after its sync.
//! 2. At most one group of transactions is unsynced at any time. So broken bytes with nothing valid
//!    after them are a torn tail, and broken bytes anywhere else are damage.
//! 3. Every segment starts with a summary of the whole catalog. The newest summary and the commits
//!    after it give the exact state; the segment before it is kept in case that summary is damaged.
//! 4. The checkpoint only caches where messages lie. Losing it costs a scan and nothing else.
//! 5. A message leaves a queue only through `Op::Remove`, with a [`Reason`], so the [`Ledger`] balances.
//! 6. A segment is freed only after the commit that emptied it is synced, and never while a [`Snapshot`] has it.
//! 7. A file that is removed or cut short costs messages that are counted as damaged, or is recorded as [`FileDamage`].
//!
//! # Files
//!
//! | Name | Holds |
//! |---|---|
//! | `NUMBER-SALT.seg` | a header, a summary, then groups: messages followed by their commit |
//! | `spare-SALT` | space for the next segments, which lets a full disk drain |
//! | `checkpoint` | the cached index |
//! | `head` | which segment is the newest, and how far it is synced |
//! | `stopped` | how far the log had got at the last clean stop |
//! | `damaged-NUMBER-OFFSET` | bytes that failed their checksum, set aside |
//! | `trimmed-NUMBER-OFFSET` | a torn tail, set aside |
//! | `lock` | nothing; the process that has the store open holds a lock on it |
//!
//! `segment.rs`, `entry.rs` and the `message` crate give the byte layouts. All integers are little-endian.

mod batch;
mod catalog;
mod chain;
mod checkpoint;
mod clock;
mod disk;
mod entry;
mod error;
mod format_1;
mod group;
mod head_mark;
mod index;
mod inspection;
mod keys;
mod ledger;
mod log;
mod mailbox;
mod op;
mod reader;
mod recovery;
mod scan;
mod segment;
mod shared;
mod snapshot;
mod stop_mark;
mod store;
#[cfg(test)]
mod tests;
mod transaction;
mod upkeep;
mod writer;

pub use batch::{Batch, Bookmark, Members, Position};
pub use catalog::{FileDamage, Overflow, Policy, QueueId, QueueStatus};
pub use chain::Chain;
pub use clock::{Clock, SystemClock};
pub use disk::{Disk, DiskFile, OsDisk};
pub use error::{CommitError, OpenError};
pub use keys::CorrelationKey;
pub use ledger::{Ledger, Reason};
pub use log::Layout;
pub use reader::{Pick, Pinned, Reader, Selection};
pub use snapshot::{Snapshot, SnapshotFile};
pub use store::{Receipt, Room, Store};
pub use towline_message::{
    Attributes, Content, Draft, IdRun, IdRuns, IdSeries, IdSource, MAX_PRIORITY, Message, MessageId, Messages,
};
pub use transaction::Transaction;
pub use writer::{Loss, LossObserver};
