//! Where one message ends and the next begins.

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncReadExt};
use towline_settings::{Marker, SettingsError};

/// How messages are set apart.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Framing {
    /// This follows each message: text, or bytes such as `0x0d0x0a`.
    Terminator(Marker),
    /// Each message follows its length, which does not count the prefix.
    LengthPrefix {
        /// The size of the prefix: 1, 2, 4 or 8.
        #[serde(default = "four")]
        bytes: u8,
        /// Whether the low byte comes first.
        #[serde(default)]
        little_endian: bool,
    },
    /// deviceWISE's 8-byte header: a big-endian length of 4 bytes, then 4 zero bytes.
    Devicewise,
}

fn four() -> u8 {
    4
}

impl Default for Framing {
    fn default() -> Self {
        Self::Terminator(Marker(b"\n".into()))
    }
}

impl Framing {
    pub fn check(&self) -> Result<(), SettingsError> {
        match self {
            Self::LengthPrefix { bytes: 1 | 2 | 4 | 8, .. } | Self::Terminator(_) | Self::Devicewise => {
                Ok(())
            }
            Self::LengthPrefix { .. } => {
                Err(SettingsError::new("expected 1, 2, 4 or 8").under("bytes").under("length_prefix"))
            }
        }
    }

    /// The size of the length, whether it is little-endian, and how many zero bytes follow it.
    fn header(&self) -> (usize, bool, usize) {
        match self {
            Self::LengthPrefix { bytes, little_endian } => ((*bytes).into(), *little_endian, 0),
            Self::Devicewise => (4, false, 4),
            Self::Terminator(_) => (0, false, 0),
        }
    }

    pub fn check_payload(&self, payload: &[u8]) -> Result<(), &'static str> {
        let Self::Terminator(Marker(terminator)) = self else {
            let fits = (payload.len() as u128) < 1 << (8 * self.header().0);
            return if fits {
                Ok(())
            } else {
                Err("the payload is too long for the transport's length prefix")
            };
        };
        // The end of a payload may also combine with the real terminator into an earlier one.
        let mut framed = Vec::new();
        self.write(payload, &mut framed);
        match memchr::memmem::find(&framed, terminator) == Some(framed.len() - terminator.len()) {
            true => Ok(()),
            false => Err("the payload has the transport's terminator in it"),
        }
    }

    /// Frames a payload. One that already ends with the terminator gets no second one.
    pub fn write(&self, payload: &[u8], out: &mut Vec<u8>) {
        let (size, little_endian, padding) = self.header();
        match little_endian {
            true => out.extend_from_slice(&(payload.len() as u64).to_le_bytes()[..size]),
            false => out.extend_from_slice(&(payload.len() as u64).to_be_bytes()[8 - size..]),
        }
        out.extend_from_slice(&[0; 4][..padding]);
        out.extend_from_slice(payload);
        if let Self::Terminator(Marker(terminator)) = self
            && !payload.ends_with(terminator)
        {
            out.extend_from_slice(terminator);
        }
    }

    /// Reads one message of at most `limit` bytes.
    pub async fn read(&self, stream: &mut (impl AsyncBufRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
        let too_long =
            || io::Error::new(io::ErrorKind::InvalidData, format!("a frame is longer than {limit} bytes"));
        let mut frame = Vec::new();
        if let Self::Terminator(Marker(terminator)) = self {
            while !frame.ends_with(terminator) {
                if frame.len() >= limit + terminator.len() {
                    return Err(too_long());
                }
                frame.push(stream.read_u8().await?);
            }
            frame.truncate(frame.len() - terminator.len());
            return Ok(frame);
        }
        let (size, little_endian, padding) = self.header();
        let mut header = [0; 8];
        stream.read_exact(&mut header[..size + padding]).await?;
        if little_endian {
            header[..size].reverse();
        }
        let length = header[..size].iter().fold(0, |length: u64, byte| length << 8 | u64::from(*byte));
        frame.resize(usize::try_from(length).ok().filter(|length| *length <= limit).ok_or_else(too_long)?, 0);
        stream.read_exact(&mut frame).await?;
        Ok(frame)
    }
}
