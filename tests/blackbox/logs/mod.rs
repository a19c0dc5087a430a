//! The mapping log, and what it must not show.

mod log_search;
mod mapping_log;
mod secrets;
