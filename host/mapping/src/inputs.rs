//! A map's typed inputs.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{SettingsError, suggest};

/// The type of an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it all, and docs would clutter the schema")]
pub enum InputType {
    String,
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float32,
    Float64,
    Timestamp,
}

impl InputType {
    pub(crate) fn integer_range(self) -> Option<RangeInclusive<i128>> {
        let signed = |bits: u32| Some(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1);
        let unsigned = |bits: u32| Some(0..=(1 << bits) - 1);
        match self {
            Self::Int8 => signed(8),
            Self::Int16 => signed(16),
            Self::Int32 => signed(32),
            Self::Int64 => signed(64),
            Self::Uint8 => unsigned(8),
            Self::Uint16 => unsigned(16),
            Self::Uint32 => unsigned(32),
            Self::Uint64 => unsigned(64),
            _ => None,
        }
    }

    pub(crate) fn description(self) -> String {
        let name = format!("{self:?}").to_lowercase();
        match (self, self.integer_range()) {
            (_, Some(range)) => format!("a whole number from {} to {} ({name})", range.start(), range.end()),
            (Self::Bool, _) => "true or false".into(),
            (Self::Float32 | Self::Float64, _) => format!("a number that a {name} can hold"),
            (Self::Timestamp, _) => "a timestamp with a zone, such as \"2027-01-01T08:15:00Z\"".into(),
            _ => "a string".into(),
        }
    }
}

/// The inputs in the order of their slots.
#[derive(Debug)]
pub(crate) struct Inputs(pub IndexMap<String, InputType>);

impl Inputs {
    /// Events mostly list their fields in one order, so trying the `likely` slot first saves a hash.
    #[inline]
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        match self.0.get_index(likely) {
            Some((expected, _)) if expected == name => Some(likely),
            _ => self.0.get_index_of(name),
        }
    }

    /// The slots that a payload's `fields` name, or all of them.
    pub fn slots(&self, fields: Option<&[String]>) -> Result<Vec<usize>, SettingsError> {
        let Some(fields) = fields else { return Ok((0..self.0.len()).collect()) };
        if fields.is_empty() {
            return Err(SettingsError::new("the list is empty")
                .help("leave it out to use every input")
                .under("fields"));
        }
        let slot = |(index, name): (usize, &String)| {
            self.0.get_index_of(name).ok_or_else(|| {
                let error = SettingsError::new(format!("`{name}` is not one of the map's inputs"));
                error
                    .help(suggest(name, self.0.keys().map(String::as_str)))
                    .under(index.to_string())
                    .under("fields")
            })
        };
        fields.iter().enumerate().map(slot).collect()
    }
}
