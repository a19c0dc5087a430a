//! The `framing` setting.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::LengthPrefix;
use towline_settings::{Marker, SettingsError, Shorthand};

use super::Framing;

pub(crate) type FramingSettings = Shorthand<FramingFields, FramingName>;

/// The marks or the lengths that set messages apart.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FramingFields {
    /// With `terminator`, this comes before each message, such as `0x02`.
    start: Option<Marker>,
    /// This follows each message: text, or bytes such as `0x0d0x0a`.
    terminator: Option<Marker>,
    length_prefix: Option<LengthPrefix>,
    /// Each message has this many bytes.
    fixed_length: Option<NonZeroUsize>,
    #[serde(skip)]
    name: Option<FramingName>,
}

/// A framing that needs no more than its name.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FramingName {
    /// HL7's: `0x0b` before each message, and `0x1c0x0d` after it.
    Mllp,
    /// A message is all that its connection carries.
    Connection,
    /// deviceWISE's 8-byte header: a big-endian length of 4 bytes, then 4 zero bytes.
    Devicewise,
    /// A big-endian length of 4 bytes.
    LengthPrefix,
}

impl From<FramingName> for FramingFields {
    fn from(name: FramingName) -> Self {
        Self { name: Some(name), ..Self::default() }
    }
}

impl Framing {
    /// Checks the setting. Without one, each message ends with a line feed.
    pub fn from_settings(settings: Option<&FramingSettings>) -> Result<Self, SettingsError> {
        let Some(settings) = settings else { return Ok(Self::ended_by(b"\n")) };
        settings.0.clone().build().map_err(|error| error.under("framing"))
    }

    pub fn mllp() -> Self {
        Self::Marked { start: b"\x0b".into(), terminator: b"\x1c\r".into() }
    }

    pub fn ended_by(terminator: &[u8]) -> Self {
        Self::Marked { start: Vec::new(), terminator: terminator.into() }
    }
}

impl FramingFields {
    fn build(self) -> Result<Framing, SettingsError> {
        match self.name {
            Some(FramingName::Mllp) => return Ok(Framing::mllp()),
            Some(FramingName::Connection) => return Ok(Framing::Connection),
            Some(FramingName::Devicewise) => {
                return Ok(Framing::Prefixed { prefix: LengthPrefix::default(), padding: 4 });
            }
            Some(FramingName::LengthPrefix) => {
                return Ok(Framing::Prefixed { prefix: LengthPrefix::default(), padding: 0 });
            }
            None => {}
        }
        match (self.start, self.terminator, self.length_prefix, self.fixed_length) {
            (None, Some(Marker(terminator)), None, None) => Ok(Framing::ended_by(&terminator)),
            (Some(Marker(start)), Some(Marker(terminator)), None, None) => {
                if memchr::memmem::find(&[&start[..], &terminator].concat(), &terminator) != Some(start.len())
                {
                    return Err(SettingsError::new("this cannot be told from the terminator").under("start"));
                }
                Ok(Framing::Marked { start, terminator })
            }
            (None, None, Some(prefix), None) => {
                prefix.check().map(|()| Framing::Prefixed { prefix, padding: 0 })
            }
            (None, None, None, Some(length)) => Ok(Framing::FixedLength(length.get())),
            _ => Err(SettingsError::new("give one of `terminator`, `length_prefix` and `fixed_length`")
                .help("a `start` goes with a `terminator`")),
        }
    }
}
