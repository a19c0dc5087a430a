//! One commit: a submission's messages, and all that must be synced with them or not at all.

mod abandoned;
mod committer;
mod contents;
mod direct;
mod keys;
mod memory;
mod offsets;
mod state_queue;
mod states;
mod write;

pub(crate) use self::committer::Committer;
pub use self::contents::Commit;
pub use self::contents::position_key;
pub(crate) use self::contents::{MapEffects, MessageSource, Share, map_counter};
pub(crate) use self::keys::{Keys, Lookup, Reservation};
pub use self::memory::MemoryLease;
pub(crate) use self::memory::MemoryPool;
pub(crate) use self::offsets::set_offset;
pub use self::offsets::{FileClaim, FileOffsets, FileProgress};
pub(crate) use self::state_queue::StateQueue;
pub use self::write::QueueWrite;
