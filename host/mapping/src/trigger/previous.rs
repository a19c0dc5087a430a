//! A map's `previous`: some values of the last event with the same key.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::Period;

/// Lets `when` and `compute` read the last event with the same key, sent or not, as `previous.NAME`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PreviousSettings {
    /// The values that say what the event is about, such as a station's name. Without this, all events are about one thing.
    #[schemars(extend("type" = ["string", "array"]))]
    pub(crate) key: Vec<String>,
    /// A key that has had no event for this long is forgotten. Set it where keys never return, as with serial numbers. 0 is for ever.
    ttl: Period,
}
