//! A Towline node: it puts the store, the maps and the transports together.
//!
//! An event comes from a listener or the admin socket to `intake`, which has `convert` map it, commits it to the
//! store and writes it to the `mapping_log`. From there each transport drains its own queue, and `queues`
//! serves the others to applications, triggers and channels. Operators reach `admin` by command or by `console`.

pub mod admin;
mod config;
mod console;
mod convert;
mod intake;
mod listeners;
mod logs;
pub mod mapping_log;
mod node;
mod plan;
mod queues;
mod reload;
mod retired;
mod services;
mod status;
mod supervisor;

pub use config::{Config, Project, schema};
pub use console::openapi;
pub use convert::{Converter, Converters, HeaderSource, Mapper, Memories, Origin, Outlet, Passage, Product};
pub use intake::{Chunk, FileProgress, Replayed, Upload};
pub use logs::{Echo, log_exceptions, log_to_terminal};
pub use node::{DataDir, Node, StartError};
pub use queues::{Chosen, DeadLetterView, ExportPage, Exported, MessageView, Page, QueueListing, Retried};
pub use reload::Reloaded;
pub use status::{
    IncidentKind, IncidentReport, ListenerReport, MapReport, QueueReport, Rates, Status, TransportReport,
};
pub use supervisor::Fatal;
