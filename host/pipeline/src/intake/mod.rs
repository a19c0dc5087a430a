//! Takes submissions in: maps them, commits them, logs them, and only then says yes.

mod collector;
mod dead_letter;
mod files;
mod groups;
mod input;
mod listener;
mod pipeline;

pub use self::dead_letter::record_of_dead_letter;
pub use self::input::Replayed;
pub use self::listener::{ListenerIntake, Rejected};
pub use self::pipeline::{MapCounts, Pipeline};
