//! The input formats, and the way from any of them to typed events.
//!
//! JSON says what type each value has, so it is read from its text in one pass. Tables, XML and raw input have only
//! text, so their parsers first cut it into [`flat::FlatEvents`], guided by the maps' names and types. So does
//! that of JSON documents with records within them.

mod batch;
mod cell_writer;
mod flat;
mod json_records;
mod keys;
mod notes;
mod outer;
mod parser;
mod raw_event;
mod reader;
mod record;
mod record_schema;
mod reply;
mod router;
mod schema;
mod table;
mod xml;

use std::io::{self, Read};

pub use self::batch::Batch;
pub use self::parser::{Parser, Piece};
pub use self::raw_event::RawEvent;
pub use self::reader::{Events, Reader};
pub use self::router::Routing;
pub use self::schema::InputSchema;
pub(crate) use self::table::{Cells, NoRow, line_ends};

/// How much of the start of the input is looked at to find its layout.
const SAMPLE_BYTES: usize = 256 * 1024;

/// Input that a parser has yet to read.
type Unread<'a> = Box<dyn Read + Send + 'a>;

fn read_up_to(input: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
