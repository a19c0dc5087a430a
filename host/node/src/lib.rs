//! A Towline node: it puts the store, the maps and the transports together.
//!
//! An event comes from a listener or the admin socket to `intake`, which has `convert` map it, commits it to the
//! store and writes it to the `mapping_log`. From there each transport drains its own queue, and `queues`
//! serves the others to applications, triggers and channels.

pub mod admin;
mod config;
mod convert;
mod exceptions;
mod intake;
mod listeners;
pub mod mapping_log;
mod node;
mod queues;
mod status;

pub use config::{Config, Project, schema};
pub use convert::{Converter, Converters, HeaderSource, Mapper, Memories, Origin, Outlet, Passage, Product};
pub use exceptions::{Echo, log_exceptions, log_to_terminal};
pub use intake::{Chunk, FileProgress, Upload};
pub use node::{DataDir, Node, StartError};
pub use queues::{DeadLetterView, MessageView, Page, QueueListing, Tether};
pub use status::{MapReport, QueueReport, Status, TransportReport};
