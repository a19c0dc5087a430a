//! The mapping log: for each message, its input, its payload and every attempt to deliver it.
//!
//! Each transport has files named `NAME_SERIAL.log`, of JSON lines. The first line gives the format version. A `message`
//! line is written when a message is accepted, and an `attempt` line for each batch, naming its messages as runs of ids.
//! `original` lines keep a record as it came. Rejected submissions and local queues have files of the same form. Each log
//! has a thread that writes its lines in batches, with no sync. An index beside each file tells a search which blocks to
//! read. With `keep`, rolled files are compressed into the `history` module's archives.
//!
//! Write through [`MappingLogs`], and read with [`search`]. The [`logs`] module has a node's other logs.

mod appender;
mod attempt;
mod disk;
mod entry;
mod files;
mod history;
mod index;
mod lines;
mod log;
pub mod logs;
mod manager;
mod original;
mod search;
mod settings;
mod staging;
#[cfg(test)]
mod tests;
mod values;

pub use attempt::{Attempt, Fate};
pub use entry::{Entry, LoggedAttempt, LoggedPlugin, LoggedRefusal, MessageStatus, UnknownStatus};
pub use files::Folders;
pub use lines::{Input, Lineage, Lines};
pub use log::MappingLog;
pub use manager::MappingLogs;
pub use original::{ORIGINAL_PART_BYTES, Original};
pub use search::{
    BadCursor, BadQuery, BadTime, Cursor, Filter, InputPath, Order, Originals, Query, Searched, kept_since,
    maps_of, parse_time, search,
};
pub use settings::{BadMessageSize, MappingLogSettings, MessageSize};

const FORMAT_VERSION: u32 = 1;
const HEADER_START: &str = r#"{"type":"log","#;
const MESSAGE_START: &str = r#"{"type":"message","#;
const ATTEMPT_START: &str = r#"{"type":"attempt","#;
const ORIGINAL_START: &str = r#"{"type":"original","#;
/// The name of the log of rejected submissions. A transport's name cannot start with `@`.
const REJECTIONS: &str = "@refused";
