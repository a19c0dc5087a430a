//! How a value is written as text.

use jiff::Timestamp;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_charset::Charset;
use towline_settings::{SettingsError, Zone};
use unicode_normalization::UnicodeNormalization;

use crate::encoding::Encoding;
use crate::number::{drop_exponent, set_decimals};
use crate::time::unix_digits;
use crate::{InputType, Value};

/// Declares settings that also have a style's keys. `serde(flatten)` would lose the positions of errors.
macro_rules! with_style {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $visibility struct $name {
            $($fields)*
            /// How many decimals a number has. One with more is an error, unless `round` is set.
            decimals: Option<u8>,
            /// Round a number to its `decimals`, with halves away from zero.
            round: Option<bool>,
            /// What comes before the decimals. `none` implies them, as in a COBOL record.
            decimal_mark: Option<Mark>,
            /// A pattern such as `%d.%m.%Y %H:%M:%S`, or `unix`, `unix_ms`, `unix_us` or `unix_ns`. Without this, RFC 3339.
            time_format: Option<String>,
            /// The zone that times are written in, such as `Europe/Berlin` or `+01:00`. Without this, UTC.
            time_zone: Option<Zone>,
            /// The words for true and for false, such as `[Y, N]`.
            booleans: Option<Vec<String>>,
            /// How bytes are written. Without this, in base64.
            bytes: Option<BytesAs>,
        }

        impl $name {
            /// Rejects a setting that none of the values of these types would use.
            pub(super) fn check_types(&self, kinds: &[InputType]) -> Result<(), SettingsError> {
                let has_number = kinds.iter().any(|kind| kind.is_number());
                let has_time = kinds.contains(&InputType::Timestamp);
                let unused = [
                    ("decimals", self.decimals.is_some() && !has_number, "a number"),
                    ("round", self.round.is_some() && !has_number, "a number"),
                    ("decimal_mark", self.decimal_mark.is_some() && !has_number, "a number"),
                    ("time_format", self.time_format.is_some() && !has_time, "a timestamp"),
                    ("time_zone", self.time_zone.is_some() && !has_time, "a timestamp"),
                    ("booleans", self.booleans.is_some() && !kinds.contains(&InputType::Bool), "a bool"),
                    ("bytes", self.bytes.is_some() && !kinds.contains(&InputType::Bytes), "bytes"),
                ];
                match unused.into_iter().find(|(_, is_unused, _)| *is_unused) {
                    Some((key, _, kind)) => {
                        let error = SettingsError::new(format!("`{key}` has no effect here, as it is for {kind}"));
                        Err(error.help("delete it, or change the input's type").under(key))
                    }
                    None => Ok(()),
                }
            }

            /// The style `base`, overridden by these settings.
            fn over(&self, base: &Style) -> Result<Style, SettingsError> {
                let Self { decimals, round, decimal_mark, time_format, time_zone, booleans, bytes, .. } = self.clone();
                let base = base.clone();
                let style = Style {
                    decimals: decimals.or(base.decimals),
                    round: round.unwrap_or(base.round),
                    decimal_mark: decimal_mark.or(base.decimal_mark),
                    time_format: time_format.or(base.time_format),
                    time_zone: time_zone.or(base.time_zone),
                    booleans: booleans.or(base.booleans),
                    bytes: bytes.or(base.bytes),
                    ..base
                };
                style.check().map(|()| style)
            }
        }
    };
}

with_style! {
    /// How the payload's text is written. A field can say otherwise for itself.
    pub struct WriteSettings {
        /// An encoding's name or CCSID, such as `utf-16le`, `latin-1`, `windows-1250`, `shift_jis`, `cp850` or `ibm1141`. Without this, UTF-8.
        encoding: Option<Encoding>,
    }
}

with_style! {
    /// An input's or a macro's name, or these keys.
    pub(crate) struct FieldSettings {
        /// The input or macro.
        pub(super) input: Option<String>,
        /// In place of `input`, constant text.
        pub(super) value: Option<String>,
        /// Pad it to this many bytes, or in UTF-16 code units. A longer value is an error.
        width: Option<u16>,
        /// Which side it keeps to. Without this, numbers keep right and the rest left.
        align: Option<Align>,
        /// What it is padded with. Without this, spaces.
        pad: Option<String>,
    }
}

impl From<String> for FieldSettings {
    fn from(input: String) -> Self {
        Self { input: Some(input), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Mark {
    Point,
    Comma,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum BytesAs {
    Base64,
    Hex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Align {
    Left,
    Right,
}

/// Why a value cannot be written in its style. Each text goes on from the value's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum StyleError {
    #[error("has {character:?}, and {} does not", charset.name())]
    NotInCharset { character: char, charset: Charset },
    #[error("takes {length} places, and its width is {width}")]
    TooWide { length: usize, width: usize },
    #[error("has more than {0} decimals; `round: true` would round it")]
    TooManyDecimals(u8),
    #[error("does not suit its `time_format`: {0}")]
    TimeFormat(jiff::Error),
}

impl StyleError {
    /// Words for it that tell nothing of the value.
    pub fn discreet(&self) -> &'static str {
        match self {
            Self::NotInCharset { .. } => "has a character that the payload's encoding lacks",
            Self::TooWide { .. } => "is longer than its `width`",
            Self::TooManyDecimals(_) => "has more decimals than its `decimals`",
            Self::TimeFormat(_) => "does not suit its `time_format`",
        }
    }
}

/// The settings that apply to one field: its own, and else those of the map's `write`.
#[derive(Debug, Clone, Default)]
pub(super) struct Style {
    decimals: Option<u8>,
    round: bool,
    decimal_mark: Option<Mark>,
    time_format: Option<String>,
    time_zone: Option<Zone>,
    booleans: Option<Vec<String>>,
    bytes: Option<BytesAs>,
    /// The width, the side and the padding.
    column: Option<(usize, Option<Align>, u8)>,
    pub charset: Charset,
    /// Whether `decimals` is the field's own, and so also for a whole number.
    has_own_decimals: bool,
}

impl WriteSettings {
    pub(crate) fn zone(&self) -> Option<&Zone> {
        self.time_zone.as_ref()
    }

    pub(super) fn style(&self) -> Result<Style, SettingsError> {
        self.over(&Style {
            charset: self.encoding.map(|encoding| encoding.0).unwrap_or_default(),
            ..Style::default()
        })
    }
}

impl FieldSettings {
    /// The style of a field whose value is of the type `kind`.
    pub(super) fn style(&self, base: &Style, kind: InputType) -> Result<Style, SettingsError> {
        let pad = match self.pad.as_deref().unwrap_or(" ").as_bytes() {
            [pad @ b' '..=b'~'] => *pad,
            _ => return Err(SettingsError::new("expected one plain character").under("pad")),
        };
        if self.width.is_none() && (self.pad.is_some() || self.align.is_some()) {
            return Err(SettingsError::new("`pad` and `align` need a `width`"));
        } else if pad.is_ascii_digit() && (pad != b'0' || self.align == Some(Align::Left)) {
            return Err(SettingsError::new("this padding would change a number").under("pad"));
        }
        let align = self.align.or((pad == b'0').then_some(Align::Right));
        let column = self.width.map(|width| (width.into(), align, pad));
        let style = Style { column, has_own_decimals: self.decimals.is_some(), ..self.over(base)? };
        self.check_types(&[kind])?;
        let has_fraction = kind.is_number() && kind.integer_range().is_none();
        if self.width == Some(0) {
            return Err(SettingsError::new("no value fits a width of 0").under("width"));
        } else if self.width.is_some() && style.charset.is_stateful() {
            let problem = format!("a value has no fixed length in {}", style.charset.name());
            return Err(SettingsError::new(problem)
                .help("use a `delimiter`, or another encoding")
                .under("width"));
        } else if style.decimals.is_none() && self.round == Some(true) {
            return Err(SettingsError::new("`round` needs `decimals`"));
        } else if style.decimals.is_none() && has_fraction && style.decimal_mark == Some(Mark::None) {
            return Err(SettingsError::new("`decimal_mark: none` needs `decimals`"));
        }
        Ok(style)
    }
}

impl Style {
    fn check(&self) -> Result<(), SettingsError> {
        if self.booleans.as_ref().is_some_and(|words| words.len() != 2) {
            return Err(SettingsError::new("expected two words, such as [Y, N]").under("booleans"));
        }
        let Some(format) = self.time_format.as_ref().filter(|format| unix_digits(format).is_none()) else {
            return Ok(());
        };
        if !format.contains('%') {
            return Err(
                SettingsError::new("expected a pattern such as %Y-%m-%d %H:%M:%S").under("time_format")
            );
        }
        let sample = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        strtime::format(format, &sample)
            .map(drop)
            .map_err(|error| SettingsError::new(error).under("time_format"))
    }

    pub fn has_width(&self) -> bool {
        self.column.is_some()
    }

    /// Whether it writes every value as [`Value::write`] does.
    pub fn is_plain(&self) -> bool {
        let Self { decimals, decimal_mark, time_format, time_zone, booleans, bytes, column, charset, .. } =
            self;
        let is_plain_number = decimals.is_none() && decimal_mark.is_none();
        let is_plain_time = time_format.is_none() && time_zone.is_none();
        is_plain_number
            && is_plain_time
            && booleans.is_none()
            && bytes.is_none()
            && column.is_none()
            && *charset == Charset::Utf8
    }

    /// Whether this value is written without quotes in JSON.
    pub fn is_bare_json(&self, value: Value) -> bool {
        self.column.is_none()
            && match value {
                Value::Bool(_) => self.booleans.is_none(),
                Value::Time(..) => self.time_format.as_deref().and_then(unix_digits).is_some(),
                Value::Integer(_) if !self.has_own_decimals => true,
                _ => is_number(value) && self.decimal_mark.is_none_or(|mark| mark == Mark::Point),
            }
    }

    /// Adds a value that is no array.
    pub fn write(&self, value: Value, out: &mut Vec<u8>) -> Result<(), StyleError> {
        let start = out.len();
        match (value, &self.booleans) {
            (Value::Bool(value), Some(words)) => out.extend_from_slice(words[usize::from(!value)].as_bytes()),
            (Value::Bytes(bytes), _) if self.bytes == Some(BytesAs::Hex) => {
                out.extend(hex::encode_upper(bytes).bytes())
            }
            (Value::Time(time, text), _) => self.write_time(time, text, out)?,
            _ => value.write(out),
        }
        if is_number(value) && (self.has_own_decimals || !matches!(value, Value::Integer(_))) {
            self.finish_number(out, start)?;
        }
        let length = self.fit_charset(out, start)?;
        let Some((width, align, pad)) = self.column else { return Ok(()) };
        let missing = width.checked_sub(length).ok_or(StyleError::TooWide { length, width })?;
        let at = match align.unwrap_or(if is_number(value) { Align::Right } else { Align::Left }) {
            Align::Left => out.len(),
            Align::Right => start + usize::from(pad == b'0' && is_number(value) && out[start] == b'-'),
        };
        // Zeros would make a missing number look like a real one.
        let pad = if matches!(value, Value::Absent) && pad == b'0' { b' ' } else { pad };
        out.resize(out.len() + missing, pad);
        if at + missing < out.len() {
            out[at..].rotate_right(missing);
        }
        Ok(())
    }

    /// Gives the encoded length of the text from `start`. Most sets have accented letters but no combining accents, so
    /// text that does not fit as it is gets composed.
    fn fit_charset(&self, out: &mut Vec<u8>, start: usize) -> Result<usize, StyleError> {
        let charset = self.charset;
        let text = str::from_utf8(&out[start..]).unwrap_or_default();
        if let Ok(length) = charset.length(text) {
            return Ok(length);
        }
        let composed = String::from_iter(text.nfc());
        out.truncate(start);
        out.extend_from_slice(composed.as_bytes());
        charset.length(&composed).map_err(|character| StyleError::NotInCharset { character, charset })
    }

    fn finish_number(&self, out: &mut Vec<u8>, start: usize) -> Result<(), StyleError> {
        if self.decimals.is_some() || self.column.is_some() {
            drop_exponent(out, start);
        }
        if let Some(decimals) = self.decimals
            && !set_decimals(out, start, decimals.into(), self.round)
        {
            return Err(StyleError::TooManyDecimals(decimals));
        }
        match (self.decimal_mark, out[start..].iter().position(|byte| *byte == b'.')) {
            (Some(Mark::Comma), Some(at)) => out[start + at] = b',',
            (Some(Mark::None), Some(at)) => {
                out.remove(start + at);
                let first = start + usize::from(out[start] == b'-');
                let zeros = out[first..out.len() - 1].iter().take_while(|digit| **digit == b'0').count();
                out.drain(first..first + zeros);
            }
            _ => {}
        }
        Ok(())
    }

    fn write_time(&self, time: Timestamp, text: &str, out: &mut Vec<u8>) -> Result<(), StyleError> {
        let zone = self.time_zone.as_ref().map_or(TimeZone::UTC, |zone| zone.0.clone());
        match (self.time_format.as_deref().map(|format| (format, unix_digits(format))), &self.time_zone) {
            (None, None) => out.extend_from_slice(text.as_bytes()),
            (None, Some(_)) => {
                let decimals = text.rsplit_once('.').map_or(0, |(_, rest)| rest.len() - 1);
                out.extend(format!("{:.decimals$}", time.display_with_offset(zone.to_offset(time))).bytes());
            }
            (Some((_, Some(digits))), _) => {
                Value::Integer(time.as_nanosecond().div_euclid(10_i128.pow(9 - digits as u32))).write(out)
            }
            (Some((format, None)), _) => {
                let written = BrokenDownTime::from(&time.to_zoned_datetime(zone)).format(format, &mut *out);
                written.map_err(StyleError::TimeFormat)?;
            }
        }
        Ok(())
    }
}

fn is_number(value: Value) -> bool {
    matches!(value, Value::Integer(_) | Value::Float32(_) | Value::Float64(_) | Value::Decimal(_))
}
