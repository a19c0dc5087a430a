//! A map's `read` settings.

mod check;

use std::num::NonZeroUsize;
use std::path::Path;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use towline_charset::Charset;
use towline_settings::{Marker, SettingsError, Zone};

use crate::encoding::Encoding;
use crate::json::{read_default, read_default_item};
use crate::number::DecimalMark;
use crate::scalar::Notation;
use crate::time::{Calendar, ClockChange, DateOrder};
use crate::{Event, Inputs, InputsSettings};

/// How events are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "docs/inputs.md describes them, and docs here would clutter the schema")]
pub enum InputFormat {
    Json,
    #[serde(alias = "ndjson")]
    Jsonl,
    #[serde(alias = "tsv")]
    Csv,
    Delimited,
    Xml,
    Raw,
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(StrDeserializer::new(&name.to_lowercase()))
    }
}

impl InputFormat {
    /// Its name in the settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Jsonl => "jsonl",
            Self::Csv => "csv",
            Self::Delimited => "delimited",
            Self::Xml => "xml",
            Self::Raw => "raw",
        }
    }

    /// The format that a file's extension suggests.
    pub fn of_file(path: &Path) -> Option<Self> {
        path.extension()?
            .to_str()?
            .parse()
            .ok()
            .filter(|format| !matches!(format, Self::Delimited | Self::Raw))
    }

    /// The format that a content type suggests.
    pub fn of_content_type(content_type: &str) -> Option<Self> {
        let kind = content_type.split(';').next()?.trim().to_ascii_lowercase();
        let kinds = [
            ("json", Self::Json),
            ("jsonl", Self::Jsonl),
            ("csv", Self::Csv),
            ("tab-separated-values", Self::Csv),
            ("xml", Self::Xml),
        ];
        kinds.into_iter().find(|(ending, _)| kind.ends_with(ending)).map(|(_, format)| format)
    }
}

/// How input is read. Most files need none of this.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReadSettings {
    /// The format. Without this, as the file's extension or the content type says, and else JSON.
    pub format: Option<InputFormat>,
    /// The encoding of input that has no byte order mark or XML declaration, by the names of `write.encoding`. Without this, UTF-8.
    pub(crate) encoding: Option<Encoding>,
    /// What stands between values. Without this, for `csv` what the header has, and for `delimited` a comma.
    pub(crate) delimiter: Option<Marker>,
    /// What stands between an array's items in one value. Without this, `|`.
    pub(crate) array_delimiter: Option<Marker>,
    /// For `csv`, the line of the header, from 1. All above it is a title. Without this, the header is found.
    pub(crate) header_line: Option<NonZeroUsize>,
    /// In a table, a row is a record even if it is short, or looks like units or a footer. Without this, such a row is an error.
    pub(crate) all_rows: bool,
    /// For `delimited`, the input in each position. Any other name skips one. Without this, the inputs in order.
    pub(crate) columns: Option<Vec<String>>,
    /// What holds one event, or a list of such: an XML element's name, or the path of a JSON array. Without this, the element that has the inputs, or the whole object.
    #[schemars(extend("type" = ["string", "array"]))]
    pub(crate) record: Vec<String>,
    /// For a table, regular expressions for the lines that are not data, such as `^#`.
    #[schemars(extend("type" = ["string", "array"]))]
    pub(crate) skip: Vec<String>,
    /// The values that stand for no reading, such as `N/A` or `-9999`.
    #[schemars(extend("type" = ["string", "array"]))]
    pub(crate) missing: Vec<String>,
    /// What comes before a number's decimals. Without this, what the input's first numbers show.
    pub(crate) decimal_mark: Option<DecimalMark>,
    /// The order of the numbers in a date such as 03/04/2027.
    pub(crate) date_order: Option<DateOrder>,
    /// The zone of times that name none, such as `Europe/Berlin`, `UTC` or `+01:00`.
    pub(crate) time_zone: Option<Zone>,
    /// Which moment is meant by a local time that the change of the clocks repeats or skips. `in_order` goes by the times before it in the same input.
    pub(crate) clock_change: Option<ClockChange>,
}

impl ReadSettings {
    /// Compiles inputs that are read with these settings, and checks that each default can be read as its input.
    pub(crate) fn compile_inputs(&self, settings: &InputsSettings) -> Result<Inputs, SettingsError> {
        let calendar = Calendar {
            zone: self.time_zone.clone(),
            order: self.date_order,
            clock_change: self.clock_change,
        };
        let inputs = Inputs::compile(settings, Notation::new(calendar, self.decimal_mark, &self.missing))?;
        let mut event = Event::default();
        event.reset(inputs.by_name.len());
        for (slot, (name, input)) in inputs.by_name.iter().enumerate() {
            let Some(default) = &input.default else { continue };
            let in_default = |fault| SettingsError::new(fault).under("default");
            if let Some(list) = input.list.map(|list| inputs.name(list)) {
                let read = read_default_item(default, &inputs, slot, &mut event);
                read.map_err(|fault| {
                    in_default(fault).under(&name[list.len() + 1..]).under("fields").under(list)
                })?;
            } else {
                read_default(default, &inputs, slot, &mut event)
                    .map_err(|fault| in_default(fault).under(name))?;
            }
        }
        Ok(inputs)
    }

    /// Whether it says how values are read, and not only how records are found.
    pub(crate) fn has_value_settings(&self) -> bool {
        let has_time_settings =
            self.time_zone.is_some() || self.date_order.is_some() || self.clock_change.is_some();
        has_time_settings || !self.missing.is_empty()
    }

    /// The encoding of input that names none itself.
    pub fn charset(&self) -> Charset {
        self.encoding.map(|encoding| encoding.0).unwrap_or_default()
    }

    /// What stands between a table's values, if that is set.
    pub fn delimiter(&self) -> Option<&[u8]> {
        self.delimiter.as_ref().map(|marker| &marker.0[..])
    }

    /// The format of some input. The setting counts for more than what the input `suggests`, unless that is JSON.
    pub fn format_of(&self, suggests: Option<InputFormat>) -> InputFormat {
        match (self.format, suggests) {
            (Some(InputFormat::Raw), _) => InputFormat::Raw,
            (_, Some(InputFormat::Json | InputFormat::Jsonl)) | (None, None) => InputFormat::Json,
            (Some(format), _) | (None, Some(format)) => format,
        }
    }

    /// Whether the settings name an encoding.
    pub fn names_encoding(&self) -> bool {
        self.encoding.is_some()
    }
}
