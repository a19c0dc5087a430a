//! An input as a map declares it.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{SettingsError, Shorthand};

use crate::paths::{EVERY, NAME, OWN_TEXT, Place, steps};
use crate::time::{check_time_format, unix_digits};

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
    Decimal,
    Timestamp,
    Bytes,
    List,
}

impl InputType {
    #[inline]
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

    #[inline]
    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub(crate) fn is_number(self) -> bool {
        !matches!(self, Self::String | Self::Bool | Self::Timestamp | Self::Bytes | Self::List)
    }
}

/// Inputs by name, each as its type alone or in full.
pub type InputsSettings = IndexMap<String, Shorthand<InputSettings, InputType>>;

/// A type, or these keys.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputSettings {
    /// Its type, or that of its items.
    #[serde(rename = "type")]
    pub(crate) kind: InputType,
    /// Where it is in an event, such as `sensor.values[0]` or `points[*].x`, or its column's heading. The texts at a list of paths are joined by spaces. Without this, its name.
    #[serde(default)]
    #[schemars(extend("type" = ["string", "array"]))]
    pub(super) path: Vec<String>,
    /// A regular expression that takes a part of the text: its one group, or else all that it matches.
    #[serde(rename = "match")]
    pub(super) pattern: Option<String>,
    /// For a list, the fields of each of its objects. Each is as in `inputs`.
    #[schemars(with = "Option<IndexMap<String, serde_json::Value>>")]
    pub(super) fields: Option<InputsSettings>,
    /// It may be missing or null.
    #[serde(default)]
    pub(crate) optional: bool,
    /// Keeps it, and the map's payloads, out of logs, errors and views.
    #[serde(default)]
    pub(crate) secret: bool,
    /// Its value when it is missing or null.
    pub(super) default: Option<serde_json::Value>,
    /// It is an array.
    #[serde(default)]
    pub(super) array: bool,
    /// It is an array of exactly so many items.
    pub(crate) items: Option<u32>,
    /// For a string, the most characters; for bytes, the most bytes.
    pub(crate) max_length: Option<u32>,
    /// For a decimal, how many decimals it has.
    pub(crate) decimals: Option<u8>,
    /// For a decimal, the most digits in all.
    pub(crate) digits: Option<u8>,
    /// For a timestamp, a pattern such as `%d%m%Y %H%M`, or `unix`, `unix_ms`, `unix_us` or `unix_ns`. For bytes, `hex` in place of base64.
    pub(crate) format: Option<String>,
}

impl From<InputType> for InputSettings {
    fn from(kind: InputType) -> Self {
        Self {
            kind,
            path: Vec::new(),
            pattern: None,
            fields: None,
            optional: false,
            secret: false,
            default: None,
            array: false,
            items: None,
            max_length: None,
            decimals: None,
            digits: None,
            format: None,
        }
    }
}

impl InputSettings {
    /// Rejects keys that do not suit the type, or each other.
    pub(super) fn check(&self) -> Result<(), SettingsError> {
        use InputType::{Bytes, Decimal, List, String, Timestamp};
        let Self { kind, max_length, decimals, digits, format, .. } = self;
        let is_known_format = |format: &str| match kind {
            Timestamp => format.contains('%') || unix_digits(format).is_some(),
            _ => *kind == Bytes && ["hex", "base64"].contains(&format),
        };
        let misplaced = [
            ("max_length", max_length.is_some() && ![String, Bytes].contains(kind)),
            ("decimals", decimals.is_some() && *kind != Decimal),
            ("digits", digits.is_some() && *kind != Decimal),
            ("format", format.as_ref().is_some_and(|format| !is_known_format(format))),
            ("fields", self.fields.is_some() && *kind != List),
            ("match", self.pattern.is_some() && *kind == List),
            ("default", self.default.is_some() && *kind == List),
        ];
        if let Some((key, _)) = misplaced.into_iter().find(|(_, is_misplaced)| *is_misplaced) {
            let error = SettingsError::new(format!("this does not suit the type {}", kind_name(*kind)));
            return Err(error.under(key));
        } else if digits.is_some_and(|digits| digits < decimals.unwrap_or(0).max(1)) {
            let error = SettingsError::new("no number has so few digits, as its decimals count too");
            return Err(error.under("digits"));
        } else if let (Timestamp, Some(format)) = (kind, format) {
            check_time_format(format).map_err(|error| error.under("format"))?;
        }
        self.path.iter().try_for_each(|path| check_path(path)).map_err(|error| error.under("path"))
    }

    /// Whether it is an array, by a key or by a `*` in its path.
    pub(super) fn is_array(&self) -> bool {
        let has_wildcard = self.path.iter().any(|path| steps(path).any(|step| step == EVERY));
        self.array || self.items.is_some() || has_wildcard || self.kind == InputType::List
    }

    /// What one of its values must be, in words for an error.
    pub(crate) fn description(&self) -> String {
        let Self { kind, max_length, decimals, digits, format, .. } = self;
        let limit = |limit: Option<u32>, unit| {
            limit.map(|limit| format!(" of up to {limit} {unit}")).unwrap_or_default()
        };
        match (kind, kind.integer_range(), format) {
            (_, Some(range), _) => {
                format!("a whole number from {} to {} ({})", range.start(), range.end(), kind_name(*kind))
            }
            (InputType::List, ..) => "a list of objects".into(),
            (InputType::Bool, ..) => "true or false".into(),
            (InputType::Float32 | InputType::Float64, ..) => {
                format!("a number that a {} can hold", kind_name(*kind))
            }
            (InputType::Decimal, ..) => {
                let decimals =
                    decimals.map(|decimals| format!(" with up to {decimals} decimals")).unwrap_or_default();
                format!("a number{}{decimals}", limit(digits.map(Into::into), "digits"))
            }
            (InputType::Timestamp, _, Some(format)) => format!("a timestamp in the format `{format}`"),
            (InputType::Timestamp, ..) => {
                "a timestamp such as \"2027-01-01T08:15:00Z\", or as its `format` says".into()
            }
            (InputType::Bytes, _, format) => {
                format!("{}{}", format.as_deref().unwrap_or("base64"), limit(*max_length, "bytes"))
            }
            _ => format!("a string{}", limit(*max_length, "characters")),
        }
    }
}

fn kind_name(kind: InputType) -> String {
    format!("{kind:?}").to_lowercase()
}

fn check_path(path: &str) -> Result<(), SettingsError> {
    if steps(path).filter(|step| *step == EVERY).count() > 1 {
        Err(SettingsError::new("a path takes one `*` at most"))
    } else if ![OWN_TEXT, NAME].contains(&path) && Place::split(path).1.next().is_none() {
        Err(SettingsError::new("this path names no field"))
    } else {
        Ok(())
    }
}
