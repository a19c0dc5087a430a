//! The `postgres` destination: each message's pairs are a row, or a procedure's arguments. The `postgres` listener
//! polls a query, and each row is an event.

mod database;
mod destination;
mod errors;
mod link;
mod poller;
mod rows;
mod shape;
mod sql;
mod state_table;
mod validate;
mod writer;

use towline_connector::Registry;

/// Adds the `postgres` destination and listener.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::PostgresSettings>("postgres");
    registry.add_source::<poller::PollerSettings>("postgres");
}
