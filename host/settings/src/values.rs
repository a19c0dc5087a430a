//! Kinds of value that many settings share.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

use crate::SettingsError;

/// The type name that asks the deserializer to resolve a path against the file that names it.
pub(crate) const FILE_PATH: &str = "FilePath";
/// Longer times are refused, so that adding one to a clock cannot overflow.
pub const MAX_TIME: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A path, relative to the file that names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct FilePath(pub PathBuf);

/// A length of time, such as `500ms`, `10 s` or `1h 30m`. A bare number is seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(pub Duration);

impl Period {
    /// A period of whole seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// The time, unless it is the zero that stands for "never".
    pub fn unless_zero(self) -> Option<Duration> {
        Some(self.0).filter(|time| !time.is_zero())
    }

    /// Refuses zero, as the value of `key`.
    pub fn check_above_zero(self, key: &str) -> Result<(), SettingsError> {
        self.unless_zero().map(drop).ok_or_else(|| SettingsError::new("this must be more than 0").under(key))
    }
}

impl TryFrom<String> for Period {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = match text.trim().parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) if text.split(|each: char| !each.is_alphabetic()).any(|unit| unit == "M") => {
                return Err("`M` could be minutes or months; write `5m` or `30d`");
            }
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        };
        time.filter(|time| *time <= MAX_TIME)
            .map(Self)
            .ok_or("expected a time such as 500ms, 10s, 5m, 2h or 7d")
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A number of bytes, such as `512KB`, `20 MB` or `1GiB`. A bare number counts units of `BARE` bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size<const BARE: u64 = 1>(pub u64);

/// A [`Size`] whose bare numbers are megabytes.
pub type Megabytes = Size<1_000_000>;

impl<const BARE: u64> TryFrom<String> for Size<BARE> {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = match text.trim().parse::<f64>() {
            Ok(units) => units.is_finite().then_some((units * BARE as f64) as u64),
            Err(_) => text.trim().parse().ok().map(|size: bytesize::ByteSize| size.0),
        };
        bytes
            .filter(|bytes| *bytes > 0)
            .map(Self)
            .ok_or("expected a size above zero, such as 512KB, 20MB or 1GB")
    }
}

impl<const BARE: u64> fmt::Display for Size<BARE> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1000, "KB")];
        let (unit, name) =
            units.into_iter().find(|(unit, _)| self.0.is_multiple_of(*unit)).unwrap_or((1, "B"));
        write!(f, "{}{name}", self.0 / unit)
    }
}

/// Bytes that mark something on the wire, such as a delimiter. It is taken as written, unless it is
/// nothing but escapes: `\t`, `\r`, `\n`, `\x03` or `0x03`. So it makes no difference how it is quoted.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Marker(pub Vec<u8>);

impl TryFrom<String> for Marker {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut rest = text.as_bytes();
        let mut bytes = Vec::new();
        let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        loop {
            let (byte, length) = match rest {
                [] if bytes.is_empty() => return Err("this cannot be empty"),
                [] => return Ok(Self(bytes)),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', b'r', ..] => (Some(b'\r'), 2),
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\' | b'0', b'x', _, _, ..] => (hex(&rest[2..4]), 4),
                _ => (None, 0),
            };
            let Some(byte) = byte else {
                let mixed = !bytes.is_empty()
                    || ["\\r", "\\n", "\\t", "\\x"].iter().any(|escape| text.contains(escape));
                return if mixed {
                    Err("text with escapes in it needs double quotes")
                } else {
                    Ok(Self(text.into_bytes()))
                };
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

/// A whole number, or `unlimited`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Count(pub Option<u64>);

impl TryFrom<String> for Count {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim() {
            "unlimited" => Ok(Self(None)),
            number => number
                .parse()
                .map(|count| Self(Some(count)))
                .or(Err("expected a whole number or `unlimited`")),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(count) => count.fmt(f),
            None => f.write_str("unlimited"),
        }
    }
}

/// A time zone: a name such as `Europe/Berlin` or `UTC`, or an offset such as `+01:00`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, description = "")]
pub struct Zone(#[schemars(with = "String")] pub TimeZone);

impl TryFrom<String> for Zone {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let zone = DateTimeParser::new().parse_time_zone(name.trim());
        zone.map(Self).or(Err("expected a zone that this machine knows, such as Europe/Berlin or UTC, or an offset such as +01:00"))
    }
}

/// These are written as text or as a number, and serialised only to show defaults in the schema.
macro_rules! text_or_number {
    ($([$($generics:tt)*] $type:ty: $name:literal),*) => {$(
        impl<$($generics)*> Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<$($generics)*> JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["string", "number"]})
            }
        }
    )*};
}

text_or_number!([] Period: "time", [const BARE: u64] Size<BARE>: "size", [] Count: "count", [] Marker: "marker");
