//! A payload's length, written in front of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::SettingsError;

use crate::Unfit;

/// Each message follows its length, which does not count the prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LengthPrefix {
    /// The size of the prefix: 1, 2, 4 or 8.
    pub bytes: u8,
    /// Whether the low byte comes first.
    pub little_endian: bool,
}

impl Default for LengthPrefix {
    fn default() -> Self {
        Self { bytes: 4, little_endian: false }
    }
}

impl LengthPrefix {
    /// Refuses a size that no reader knows.
    pub fn check(self) -> Result<(), SettingsError> {
        if matches!(self.bytes, 1 | 2 | 4 | 8) {
            return Ok(());
        }
        Err(SettingsError::new("expected 1, 2, 4 or 8").under("bytes").under("length_prefix"))
    }

    /// Refuses a payload whose length the prefix cannot hold.
    pub fn check_payload(self, payload: &[u8]) -> Result<(), Unfit> {
        if payload.len() as u128 >= 1 << (8 * self.bytes) {
            return Err(Unfit::new("the payload is too long for the transport's length prefix"));
        }
        Ok(())
    }

    /// Writes the prefix for a payload.
    pub fn write(self, payload: &[u8], out: &mut Vec<u8>) {
        let (length, size) = (payload.len() as u64, usize::from(self.bytes));
        if self.little_endian {
            out.extend_from_slice(&length.to_le_bytes()[..size]);
        } else {
            out.extend_from_slice(&length.to_be_bytes()[8 - size..]);
        }
    }
}
