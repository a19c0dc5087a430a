//! A transport's `mapping_log` section.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use towline_settings::{Megabytes, Period, Size};

/// A record of each message: its input, its payload and every attempt to deliver it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MappingLogSettings {
    /// With `false`, a log that `defaults` turns on is off for this transport.
    pub enabled: bool,
    /// The size at which a file rolls over. A bare number is MB.
    pub size: Megabytes,
    /// How many files are kept, unless `keep` is set.
    pub files: NonZeroU32,
    /// Compress each file when it rolls over, and keep it for this long, such as `400d`. With 0, `files` applies.
    pub keep: Period,
    /// Keep each CSV, XML or other record as it came, so that a replay can read it again. This needs `message_size: entire`.
    pub originals: bool,
    /// How many bytes of each input and each payload are kept, or `entire`.
    pub message_size: MessageSize,
    /// Copy each file to the staging folder when it rolls over.
    pub copy_rolled_to_staging: bool,
    /// The most that those copies may take. Beyond it, the oldest are deleted. A bare number is MB.
    pub staging_size: Megabytes,
}

impl Default for MappingLogSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            size: Size(10_000_000),
            files: const { NonZeroU32::new(10).unwrap() },
            keep: Period::default(),
            originals: true,
            message_size: MessageSize(None),
            copy_rolled_to_staging: false,
            staging_size: Size(1_000_000_000),
        }
    }
}

impl MappingLogSettings {
    pub(crate) fn keeps_originals(&self) -> bool {
        self.originals && self.message_size.0.is_none()
    }
}

// A doc comment would replace the description in the schema.
#[expect(missing_docs, reason = "`MappingLogSettings::message_size` describes it")]
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("type" = ["string", "number"]))]
pub struct MessageSize(pub Option<Size>);

/// The text is not a [`MessageSize`].
#[derive(Debug, thiserror::Error)]
#[error("expected `entire` or a size such as 512")]
pub struct BadMessageSize;

impl TryFrom<String> for MessageSize {
    type Error = BadMessageSize;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_str() {
            "entire" => Ok(Self(None)),
            _ => Size::try_from(text).map(|size| Self(Some(size))).or(Err(BadMessageSize)),
        }
    }
}

impl Serialize for MessageSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.map_or("entire".into(), |size| size.to_string()))
    }
}
