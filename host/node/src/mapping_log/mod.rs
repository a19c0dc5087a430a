//! The mapping log: for each message, its input, its payload and every attempt to deliver it.
//!
//! Each transport has files named `NAME_SERIAL.log`, of JSON lines. The first line gives the format
//! version. A `message` line is written when a message is accepted, and an `attempt` line for each
//! batch, naming its messages as runs of ids. Lines are written in batches and are not synced.

mod files;
mod lines;
mod reader;
mod writer;

pub(crate) use self::lines::{Cause, Lines};
pub use self::reader::{Entry, Filter, LoggedAttempt, LoggedPlugin, MessageStatus, read};
pub(crate) use self::writer::MappingLog;

const FORMAT_VERSION: u32 = 1;
const HEADER_START: &str = r#"{"type":"log","#;
const MESSAGE_START: &str = r#"{"type":"message","#;
const ATTEMPT_START: &str = r#"{"type":"attempt","#;
