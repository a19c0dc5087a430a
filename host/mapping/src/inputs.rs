//! A map's typed inputs.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{SettingsError, Shorthand, suggest};

use crate::paths::{Branch, EVERY, Node, steps};
use crate::time::{Calendar, check_time_format, unix_digits};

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

    #[inline]
    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub(crate) fn is_number(self) -> bool {
        !matches!(self, Self::String | Self::Bool | Self::Timestamp | Self::Bytes)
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
    /// Where it is in an event, such as `sensor.values[0]` or `points[*].x`, or its column's heading. Without this, its name.
    path: Option<String>,
    /// It may be missing or null.
    #[serde(default)]
    pub(crate) optional: bool,
    /// Keeps it, and the map's payloads, out of logs, errors and views.
    #[serde(default)]
    pub(crate) secret: bool,
    /// Its value when it is missing or null.
    default: Option<serde_json::Value>,
    /// It is an array.
    #[serde(default)]
    array: bool,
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
            path: None,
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

/// One input, checked.
#[derive(Debug)]
pub(crate) struct Input {
    pub settings: InputSettings,
    /// Its path, or its name. An event may also give a whole path as one key.
    pub key: String,
    pub is_array: bool,
    /// Its default, as JSON.
    pub default: Option<String>,
    /// True if a number or a boolean is taken as its text, as for the field that selects a router's maps.
    pub takes_any_scalar: bool,
    /// The slot of an earlier input whose `*` stands for the same items.
    pub parallel_to: Option<usize>,
}

impl Input {
    fn compile(name: &str, settings: &InputSettings) -> Result<Self, SettingsError> {
        use InputType::{Bytes, Decimal, String, Timestamp};
        let InputSettings { kind, max_length, decimals, digits, format, .. } = settings;
        let misplaced = [
            ("max_length", max_length.is_some() && ![String, Bytes].contains(kind)),
            ("decimals", decimals.is_some() && *kind != Decimal),
            ("digits", digits.is_some() && *kind != Decimal),
            (
                "format",
                format.as_ref().is_some_and(|format| match kind {
                    Timestamp => !format.contains('%') && unix_digits(format).is_none(),
                    _ => *kind != Bytes || !["hex", "base64"].contains(&format.as_str()),
                }),
            ),
        ];
        if let Some((key, _)) = misplaced.into_iter().find(|(_, is_misplaced)| *is_misplaced) {
            return Err(
                SettingsError::new(format!("this does not suit the type {}", kind_name(*kind))).under(key)
            );
        } else if name.starts_with('$') {
            return Err(SettingsError::new("only a macro's name starts with `$`")
                .help("give the input another name, and this as its `path`"));
        }
        let wildcards =
            settings.path.iter().flat_map(|path| steps(path)).filter(|step| *step == EVERY).count();
        if wildcards > 1 {
            return Err(SettingsError::new("a path takes one `*` at most").under("path"));
        } else if settings.path.as_ref().is_some_and(|path| steps(path).next().is_none()) {
            return Err(SettingsError::new("this path names no field").under("path"));
        } else if digits.is_some_and(|digits| digits < decimals.unwrap_or(0).max(1)) {
            return Err(
                SettingsError::new("no number has so few digits, as its decimals count too").under("digits")
            );
        } else if let (Timestamp, Some(format)) = (kind, format) {
            check_time_format(format).map_err(|error| error.under("format"))?;
        }
        Ok(Self {
            key: settings.path.clone().unwrap_or_else(|| name.into()),
            is_array: settings.array || settings.items.is_some() || wildcards > 0,
            default: settings.default.as_ref().map(ToString::to_string),
            takes_any_scalar: false,
            parallel_to: None,
            settings: settings.clone(),
        })
    }

    /// The part of its path before the `*`, if it has one.
    fn array_path(&self) -> Option<&str> {
        let path = self.settings.path.as_deref().filter(|path| steps(path).any(|step| step == EVERY))?;
        Some(path.split_once(EVERY)?.0)
    }

    /// Whether its path has several steps. Such a field can come from the metadata, as `mqtt.topic` does.
    pub fn is_nested(&self) -> bool {
        steps(&self.key).nth(1).is_some()
    }

    pub fn may_be_missing(&self) -> bool {
        self.settings.optional || self.default.is_some()
    }

    /// If it is a time that is counted from 1970, how many of the count's digits are decimals of a second.
    pub fn unix_digits(&self) -> Option<usize> {
        self.settings.format.as_deref().and_then(unix_digits)
    }

    /// What one of its values must be, in words for an error.
    pub fn description(&self) -> String {
        let InputSettings { kind, max_length, decimals, digits, format, .. } = &self.settings;
        let limit = |limit: Option<u32>, unit| {
            limit.map(|limit| format!(" of up to {limit} {unit}")).unwrap_or_default()
        };
        match (kind, kind.integer_range(), format) {
            (_, Some(range), _) => {
                format!("a whole number from {} to {} ({})", range.start(), range.end(), kind_name(*kind))
            }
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

/// A map's inputs, in the order of an event's slots.
#[derive(Debug, Default)]
pub struct Inputs {
    pub(crate) by_name: IndexMap<String, Input>,
    pub(crate) root: Branch,
    pub(crate) calendar: Calendar,
    /// Whether there are inputs, and an event may lack all of them.
    pub(crate) are_all_optional: bool,
}

impl Inputs {
    /// Checks the settings, but for their defaults. `records` are the names in `read.record`.
    pub(crate) fn compile(
        settings: &InputsSettings,
        calendar: Calendar,
        records: &[String],
    ) -> Result<Self, SettingsError> {
        let mut inputs = Self { calendar, ..Self::default() };
        for (name, input) in settings {
            inputs.add(name, &input.0).map_err(|error| error.under(name))?;
        }
        inputs.are_all_optional = !settings.is_empty() && inputs.by_name.values().all(Input::may_be_missing);
        inputs.mark_records(records);
        Ok(inputs)
    }

    /// What a router reads: just the field at `path`, if it has one, as optional text.
    pub(crate) fn selector(path: Option<&str>, records: &[String]) -> Result<Self, SettingsError> {
        let mut inputs = Self::default();
        if let Some(path) = path {
            let settings =
                InputSettings { path: Some(path.into()), optional: true, ..InputType::String.into() };
            inputs.add(path, &settings)?;
            inputs.by_name[0].takes_any_scalar = true;
        }
        inputs.mark_records(records);
        Ok(inputs)
    }

    fn mark_records(&mut self, records: &[String]) {
        for name in records.iter().filter_map(|name| steps(name).next()) {
            self.root.children.entry(name.into()).or_insert(Node::Records);
        }
    }

    fn add(&mut self, name: &str, settings: &InputSettings) -> Result<(), SettingsError> {
        let mut input = Input::compile(name, settings)?;
        let slot = self.by_name.len();
        if let Some(array) = input.array_path() {
            input.parallel_to = self.by_name.values().position(|other| other.array_path() == Some(array));
        }
        self.root.add(&[&input.key], slot)?;
        let steps: Vec<&str> = settings.path.iter().flat_map(|path| steps(path)).collect();
        if steps.len() > 1 {
            self.root.add(&steps, slot)?;
        }
        self.by_name.insert(name.into(), input);
        Ok(())
    }

    /// The inputs' names, in the order of their slots.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// The name of the input in a slot, for an error.
    pub(crate) fn name(&self, slot: usize) -> String {
        self.by_name.keys()[slot].clone()
    }

    pub(crate) fn slot(&self, name: &str) -> Result<usize, SettingsError> {
        let unknown = || {
            SettingsError::new(format!("`{name}` is not one of the map's inputs"))
                .help(suggest(name, self.names()))
        };
        self.by_name.get_index_of(name).ok_or_else(unknown)
    }
}
