//! How operators reach a node: the admin socket, the console and the metrics.
//!
//! Every call is one entry of the table in `routes.rs`. The console serves that table over TCP, the admin socket serves it
//! over a Unix socket, [`Api::openapi`] describes it, and [`Client`] has a typed method for each call that a command makes.
//!
//! ```no_run
//! # async fn run(project: towline_node::Project) -> Result<(), towline_node::StartError> {
//! let node = towline_api::Api::default().add_to(towline_node::Node::builder(project)).open()?;
//! node.serve().await?;
//! # Ok(()) }
//! ```

mod blocking;
mod call;
mod chunk;
mod client;
mod console;
mod log;
mod metrics;
mod openapi;
mod router;
mod routes;
mod socket;
mod staging;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

use parking_lot::Mutex;
use towline_node::NodeBuilder;

pub use crate::call::{Resumption, command_name};
pub use crate::chunk::{SentChunk, SentPart};
pub use crate::client::{Client, ClientError};
use crate::console::{Console, ConsoleAddress};
pub use crate::log::ReplayRequest;
pub use crate::openapi::Operation;
pub use crate::routes::{ImportedChunk, ResetOptions, ResolveOptions, ValidateOptions};
pub use crate::socket::{AdminSocket, SocketOwner};

/// What one node's admin socket and console share.
#[derive(Clone, Default)]
pub struct Api {
    /// Where the console is, while there is one.
    console: Arc<Mutex<Option<ConsoleAddress>>>,
    listener_operations: Arc<[Operation]>,
}

impl Api {
    /// An API whose OpenAPI description also has these operations, which the program's listeners serve.
    pub fn describing(listener_operations: Vec<Operation>) -> Self {
        Self { listener_operations: listener_operations.into(), ..Self::default() }
    }

    /// Gives a node its admin socket and its console. Both open when the node starts to serve.
    pub fn add_to(self, node: NodeBuilder) -> NodeBuilder {
        node.service(AdminSocket { api: self.clone(), owner: SocketOwner::Node }).service(Console(self))
    }

    /// The OpenAPI 3.1 document.
    pub fn openapi(&self) -> serde_json::Value {
        let routes = routes::all();
        let console = routes.iter().filter_map(router::Route::console_operation);
        openapi::document(self.listener_operations.iter().chain(console))
    }
}
