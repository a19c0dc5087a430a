//! Where one message ends and the next begins.

mod reader;
mod settings;

use towline_connector::{Charset, LengthPrefix, Unfit};

pub(crate) use self::reader::{FrameReader, Stray};
pub(crate) use self::settings::FramingSettings;

/// How messages are set apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Each message is between these. `start` can be empty.
    Marked {
        start: Vec<u8>,
        terminator: Vec<u8>,
    },
    /// Each message follows its length and `padding` zero bytes.
    Prefixed {
        prefix: LengthPrefix,
        padding: usize,
    },
    FixedLength(usize),
    /// A message ends with its connection.
    Connection,
}

impl Framing {
    /// Refuses a payload that would not read back as one frame.
    pub fn check_payload(&self, payload: &[u8]) -> Result<(), Unfit> {
        match self {
            Self::Marked { start, terminator } => {
                // The end of a payload may also combine with the real terminator into an earlier one.
                let mut framed = Vec::new();
                self.write(payload, &mut framed);
                if memchr::memmem::find(&framed, terminator) != Some(framed.len() - terminator.len()) {
                    Err(Unfit::new("the payload has the transport's terminator in it"))
                } else if reader::find_start(&framed[..framed.len() - terminator.len()], start) != Some(0) {
                    Err(Unfit::new("the payload has the transport's start marker in it"))
                } else {
                    Ok(())
                }
            }
            Self::Prefixed { prefix, .. } => prefix.check_payload(payload),
            Self::FixedLength(length) if payload.len() != *length => Err(Unfit::new(format!(
                "the payload has {} bytes, and the transport's `fixed_length` is {length}",
                payload.len()
            ))),
            Self::FixedLength(_) | Self::Connection => Ok(()),
        }
    }

    /// Refuses a payload whose last character merely ends with the terminator's bytes, as `ポ` ends with `|` in Shift_JIS.
    /// It would get no terminator of its own, and so lose part of that character.
    pub fn check_last_character(&self, payload: &[u8], charset: Charset) -> Result<(), Unfit> {
        if let Self::Marked { terminator, .. } = self
            && charset != Charset::Utf8
            && let Some(rest) = payload.strip_suffix(&terminator[..])
            && let Some(last) = charset.decode(payload).and_then(|text| text.chars().next_back())
            && !last.is_ascii()
            && charset.decode(rest).is_none()
        {
            return Err(Unfit::new("the payload's last character has the transport's terminator in it"));
        }
        Ok(())
    }

    /// Frames a payload. One that already ends with the terminator gets no second one. A listener's answer is brought
    /// to a fixed length with spaces.
    pub fn write(&self, payload: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Marked { start, terminator } => {
                out.extend_from_slice(start);
                out.extend_from_slice(payload.strip_suffix(&terminator[..]).unwrap_or(payload));
                out.extend_from_slice(terminator);
            }
            Self::Prefixed { prefix, padding } => {
                prefix.write(payload, out);
                out.resize(out.len() + padding, 0);
                out.extend_from_slice(payload);
            }
            Self::FixedLength(length) => {
                let end = out.len() + length;
                out.extend_from_slice(payload);
                out.resize(end, b' ');
            }
            Self::Connection => out.extend_from_slice(payload),
        }
    }
}
