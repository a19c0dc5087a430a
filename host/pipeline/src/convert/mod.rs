//! Turns what a caller sent into payloads: through a decoder or an input format, to one map or several, and through
//! their conditions, formats and plugins. Intake, `send` and the `map` and `plugin` commands all use this one path.

mod arrival;
mod body;
mod converter;
mod decoder;
mod encoding;
mod form;
mod growth;
mod load;
mod mapper;
mod metadata;
mod original;
mod pieces;
mod product;
mod rejections;
mod run;
mod states;
mod steps;
mod unsynced;
mod upload;

pub(crate) use self::arrival::AbandonOnDrop;
pub use self::arrival::{Arrival, Replay};
pub use self::body::decode_text;
pub(crate) use self::body::{outline, read_records};
pub use self::converter::Converter;
pub use self::load::Converters;
pub(crate) use self::mapper::check_payload;
pub use self::mapper::{MapTransport, Mapper};
pub(crate) use self::original::original_of;
pub use self::product::{Product, Provenance};
pub use self::rejections::empty_body;
pub(crate) use self::states::{MapStates, SharedState, StoredKeys, Turn};
pub use self::steps::Step;
pub use self::upload::Upload;
