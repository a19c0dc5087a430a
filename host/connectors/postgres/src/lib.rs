//! The `postgres` destination: each message's pairs are a row, or a procedure's arguments.

mod database;
mod destination;
mod errors;
mod link;
mod rows;
mod shape;
mod sql;
mod state_table;
mod validate;
mod writer;

use towline_connector::Registry;

/// Adds the `postgres` destination.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::PostgresSettings>("postgres");
}
