//! A Towline node: it reads a configuration, wires the parts together, and keeps them running through reloads and crashes.
//!
//! ```no_run
//! # async fn run(registry: towline_connector::Registry) -> Result<(), Box<dyn std::error::Error>> {
//! use towline_node::{Node, Project};
//!
//! let project = Project::open("towline.yaml".as_ref(), &registry)?;
//! let node = Node::builder(project).open()?;
//! node.serve().await?;
//! tokio::signal::ctrl_c().await?;
//! node.shut_down().await;
//! # Ok(()) }
//! ```
//!
//! A node needs Tokio's multi-threaded runtime. The `api` crate adds the admin socket and the console, each as a [`Service`].

mod config;
mod node;
mod parts;
mod status;
mod tasks;

pub use config::{Config, ConsoleSettings, Project, Validations, schema};
pub use node::{DataDir, Fatal, Node, NodeBuilder, Reloaded, Service, StartError};
pub use status::{
    Charts, ListenerReport, Losses, MapReport, Monitor, Problem, QueueReport, Rates, Status, TransportReport,
    WhenFull,
};
