//! Turns events into payloads. It knows nothing of queues or networks.
//!
//! A [`Source`] turns any input format into JSON events, and says which maps each is for. [`JsonEvents`] reads
//! each event straight into the typed slots of one reused [`Event`], a [`Trigger`] says whether it is to be
//! sent, and [`Map::render`] writes its payload.

mod condition;
mod encoding;
mod error;
mod event;
mod inputs;
mod json_events;
mod json_shape;
mod json_values;
mod map;
mod number;
mod paths;
mod read;
mod secrets;
mod time;
mod trigger;
mod write;

pub use error::{EventError, Fault, ReadError};
pub use event::{Event, List, Value};
pub use inputs::{InputSettings, InputType, Inputs, InputsSettings};
pub use json_events::{JsonEvents, MAX_NESTING, Next};
pub use map::{Format, Map, MapSpec, PayloadKind};
pub use read::{InputFormat, JsonStream, MAX_EVENT_BYTES, ReadSettings, Routing, Source};
pub use towline_settings::Zone;
pub use trigger::{Memory, OnChangeSettings, Trigger};
pub use write::{
    AsciiSettings, Field, JsonSettings, Macros, PairsSettings, TemplateSettings, WriteSettings, XmlSettings,
    check_constant,
};
