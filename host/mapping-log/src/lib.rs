//! The mapping log: for each message, its input, its payload and every attempt to deliver it.
//!
//! Each transport has files named `NAME_SERIAL.log`, of JSON lines. The first line gives the format version. A `message`
//! line is written when a message is accepted, and an `attempt` line for each batch, naming its messages as runs of ids.
//! Rejected submissions go to files of the same form. Each log has a thread that writes its lines in batches, with no
//! sync. An index beside each file tells a search which blocks to read.
//!
//! Write through [`MappingLogs`], and read with [`search`]. The [`logs`] module has a node's other logs.

mod appender;
mod attempt;
mod block;
mod disk;
mod entry;
mod files;
mod filter;
mod index;
mod lines;
mod log;
pub mod logs;
mod manager;
mod search;
mod settings;
mod staging;
#[cfg(test)]
mod tests;

pub use attempt::{Attempt, Fate};
pub use entry::{Entry, LoggedAttempt, LoggedPlugin, LoggedRefusal, MessageStatus, UnknownStatus};
pub use files::Folders;
pub use filter::{BadTime, Filter, parse_time};
pub use lines::{Input, Lines};
pub use log::MappingLog;
pub use manager::MappingLogs;
pub use search::{Cursor, Order, search};
pub use settings::{BadMessageSize, MappingLogSettings, MessageSize};

const FORMAT_VERSION: u32 = 1;
const HEADER_START: &str = r#"{"type":"log","#;
const MESSAGE_START: &str = r#"{"type":"message","#;
const ATTEMPT_START: &str = r#"{"type":"attempt","#;
/// The name of the log of rejected submissions. A transport's name cannot start with `@`.
const REJECTIONS: &str = "@refused";
