//! Runs foreign code in a child process, where a crash, a hang or a runaway allocation cannot reach the node.
//!
//! The child is this same program, started as `PROGRAM worker ROLE`. The node sends it a request, and gets
//! any number of replies. Those travel in chunks, each reply after its 4-byte little-endian length.

mod channel;
mod child;
mod parent;
mod printed;

pub use child::Parent;
pub use parent::{Ended, KillGuard, Worker};
pub use printed::Printed;
