//! Puts messages on a queue of any kind, for an application, an operator, a channel or a trigger.

mod multi_queue;
mod put;
mod target;

pub use self::multi_queue::MultiQueueWrite;
pub use self::put::prepare_put;
pub use self::target::PutTarget;
