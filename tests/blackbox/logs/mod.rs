//! The mapping log, and what it must not show.

mod history;
mod log_search;
mod mapping_log;
mod replay;
mod secrets;
