//! The mapping log: for each message, its input, its payload and every attempt to deliver it.
//!
//! Each transport has files named `NAME_SERIAL.log`, of JSON lines. The first line gives the format
//! version. A `message` line is written when a message is accepted, and an `attempt` line for each
//! batch, naming its messages as runs of ids. Each log has a thread that writes its lines in batches, with no sync.
//! What listeners refuse is in files of the same form. An `index` tells a search which stretches to read.

mod appender;
mod disk;
mod entry;
mod files;
mod index;
mod lines;
mod search;
mod shelf;
mod staging;
mod stretch;
#[cfg(test)]
mod tests;
mod writer;

pub use self::entry::{Entry, Filter, LoggedAttempt, LoggedPlugin, LoggedRefusal, MessageStatus, moment};
pub use self::files::Folders;
pub(crate) use self::lines::{Cause, Lines};
pub use self::search::{Cursor, Order, search};
pub(crate) use self::shelf::Shelf;
pub(crate) use self::writer::MappingLog;

const FORMAT_VERSION: u32 = 1;
const HEADER_START: &str = r#"{"type":"log","#;
const MESSAGE_START: &str = r#"{"type":"message","#;
const ATTEMPT_START: &str = r#"{"type":"attempt","#;
/// The name of the log of refusals. No transport's can start so.
const REFUSALS: &str = "@refused";
