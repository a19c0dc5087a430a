//! Turns events into payloads. It knows nothing of queues or networks.
//!
//! An [`InputSchema`] knows the fields that a map or a router wants. Its [`Parser`] cuts input of any format into
//! [`Piece`]s, and a [`Reader`] goes through their events, reading each one straight into the typed slots of a reused
//! [`Event`]. [`Map::evaluate`] adds the computed values and applies `when`, a [`Trigger`] says whether the event has
//! changed, and [`Map::render`] writes its payload.
//!
//! | Module | Job |
//! |---|---|
//! | `inputs`, `scalar`, `time` | a map's slots, and one value's way into its slot |
//! | `read`, `json` | the input formats, and the records within a document |
//! | `expression`, `compute`, `lookup` | the language; the order and the types of computed values; the tables |
//! | `trigger` | `previous` and `on_change` |
//! | `write` | the payload formats |

mod compute;
mod encoding;
mod error;
mod event;
mod expression;
mod inputs;
mod json;
mod lookup;
mod map;
mod names;
mod number;
mod paths;
mod read;
mod read_settings;
mod scalar;
mod secrets;
mod time;
mod trigger;
mod write;
mod xml_text;

pub use compute::ComputeSettings;
pub use error::{EventError, Fault, ReadError};
pub use event::{Event, List, Value};
pub use inputs::{InputSettings, InputType, Inputs, InputsSettings, ShownValue};
pub use lookup::{LoadedLookups, LookupSettings, Lookups};
pub use map::{Format, Map, MapSpec, PayloadKind};
pub use read::{Batch, Events, InputSchema, Parser, Piece, RawEvent, Reader, Routing};
pub use read_settings::{InputFormat, ReadSettings};
pub use trigger::{
    Change, Logged, MapState, Numbers, OnChangeSettings, PreviousEvent, PreviousSettings, Retrace, Trigger,
    Undo,
};
pub use write::{
    AsciiSettings, Field, JsonSettings, Macros, PairsSettings, TemplateSettings, WriteSettings, XmlSettings,
    check_constant,
};

/// No event and no payload may be larger.
pub const MAX_EVENT_BYTES: usize = 100_000_000;

/// How deeply arrays and objects may nest inside an event's field. The JSON parser sets this limit.
pub const MAX_NESTING: usize = 200;

/// Facts about where some input came from. Maps read them as further fields of each event, such as `mqtt.topic`.
type Metadata = serde_json::Map<String, serde_json::Value>;
