//! Runs foreign code in a child process, where a crash, a hang or a runaway allocation cannot reach the node.
//!
//! The child is this same program, started as `PROGRAM worker ROLE`, or an interpreter. The node sends it a request, and gets
//! any number of replies. Those travel in chunks, each reply after its 4-byte little-endian length.

mod channel;
mod child;
mod command;
mod parent;
mod printed;

pub use child::Parent;
pub use command::{foreign_command, own_command};
pub use parent::{Ended, KillGuard, OUT_OF_MEMORY_CODE, Worker};
pub use printed::Printed;
