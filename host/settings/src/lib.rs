//! Reads YAML into typed settings.
//!
//! A file is parsed into a [`Tree`] that remembers where each value was written. Trees are merged for
//! includes, overrides and defaults, and only then read into Rust types. `${NAME}` and `${file:PATH}` are replaced
//! in that last step, so a value can never change the structure around it.

mod deserializer;
mod error;
mod escapes;
mod fingerprint;
mod overrides;
mod parse;
mod quote;
mod secrets;
mod shorthand;
mod shown;
mod spellings;
mod substitute;
mod tree;
mod values;

pub use error::{SettingsError, suggest};
pub use secrets::{Secret, mask};
pub use shorthand::{Piece, Shorthand, pieces};
pub use spellings::star_out;
pub use tree::Tree;
pub use values::{Count, FilePath, MAX_TIME, Marker, Megabytes, Period, Size, Zone};
