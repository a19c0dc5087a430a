//! Turns events into payloads. It knows nothing of queues or networks.
//!
//! A [`Map`] is compiled once from its settings. [`JsonEvents`] reads each event straight into the
//! typed slots of one reused [`Event`], and [`Map::render`] writes the payload from those.

mod ascii;
mod error;
mod event;
mod inputs;
mod json_events;
mod json_payload;
mod json_values;
mod map;

pub use ascii::AsciiSettings;
pub use error::{EventError, Fault};
pub use event::{Event, Value};
pub use inputs::InputType;
pub use json_events::{JsonEvents, MAX_NESTING, Next};
pub use json_payload::JsonSettings;
pub use map::{Format, Map};
