//! Where one message ends and the next begins.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use towline_connector::{Charset, LengthPrefix, Record, Unfit};
use towline_settings::{Marker, SettingsError};

/// How messages are set apart.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Framing {
    /// This follows each message: text, or bytes such as `0x0d0x0a`.
    Terminator(Marker),
    /// Each message follows its length, which does not count the prefix.
    LengthPrefix(LengthPrefix),
    /// deviceWISE's 8-byte header: a big-endian length of 4 bytes, then 4 zero bytes.
    Devicewise,
}

impl Default for Framing {
    fn default() -> Self {
        Self::Terminator(Marker(b"\n".into()))
    }
}

/// The layout of what comes before each payload.
struct Header {
    prefix: LengthPrefix,
    /// How many zero bytes follow the length.
    padding: usize,
}

impl Framing {
    pub fn check(&self) -> Result<(), SettingsError> {
        if let Self::LengthPrefix(prefix) = self { prefix.check() } else { Ok(()) }
    }

    fn header(&self) -> Header {
        match *self {
            Self::LengthPrefix(prefix) => Header { prefix, padding: 0 },
            Self::Devicewise => {
                Header { prefix: LengthPrefix { bytes: 4, little_endian: false }, padding: 4 }
            }
            Self::Terminator(_) => {
                Header { prefix: LengthPrefix { bytes: 0, little_endian: false }, padding: 0 }
            }
        }
    }

    /// Refuses a payload that would not read back as one frame.
    pub fn check_payload(&self, payload: &[u8]) -> Result<(), Unfit> {
        if let Self::Terminator(Marker(terminator)) = self {
            // The end of a payload may also combine with the real terminator into an earlier one.
            let mut framed = Vec::new();
            self.write(payload, &mut framed);
            if memchr::memmem::find(&framed, terminator) != Some(framed.len() - terminator.len()) {
                return Err(Unfit::new("the payload has the transport's terminator in it"));
            }
            return Ok(());
        }
        self.header().prefix.check_payload(payload)
    }

    /// Refuses a payload whose last character merely ends with the terminator's bytes, as `ポ` ends with `|` in Shift_JIS.
    /// It would get no terminator of its own, and so lose part of that character.
    pub fn check_last_character(&self, payload: &[u8], charset: Charset) -> Result<(), Unfit> {
        if let Self::Terminator(Marker(terminator)) = self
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

    /// Frames a payload. One that already ends with the terminator gets no second one.
    pub fn write(&self, payload: &[u8], out: &mut Vec<u8>) {
        let Header { prefix, padding } = self.header();
        prefix.write(payload, out);
        out.extend_from_slice(&[0; 4][..padding]);
        out.extend_from_slice(payload);
        if let Self::Terminator(Marker(terminator)) = self
            && !payload.ends_with(terminator)
        {
            out.extend_from_slice(terminator);
        }
    }

    /// Whether a frame is just the blank line that people and programs leave between others.
    fn is_blank(&self, frame: &[u8]) -> bool {
        matches!(self, Self::Terminator(_)) && frame.trim_ascii().is_empty()
    }
}

/// Cuts frames off the front of what has been received.
pub(crate) struct FrameReader<'a> {
    framing: &'a Framing,
    limit: usize,
    /// No terminator starts before this.
    searched: usize,
}

impl<'a> FrameReader<'a> {
    /// A reader of frames of at most `limit` bytes.
    pub fn new(framing: &'a Framing, limit: usize) -> Self {
        Self { framing, limit, searched: 0 }
    }

    /// The first frame, if all of it is there.
    pub fn take(&mut self, received: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let Header { prefix: LengthPrefix { bytes, little_endian }, padding } = self.framing.header();
        let size = usize::from(bytes);
        let (length, trailer) = match (self.framing, received.get(..size)) {
            (Framing::Terminator(Marker(terminator)), _) => {
                let found = memchr::memmem::find(&received[self.searched..], terminator);
                self.searched = found
                    .map_or((received.len() + 1).saturating_sub(terminator.len()), |at| self.searched + at);
                (self.searched as u64, terminator.len())
            }
            (_, Some(mut prefix)) if little_endian => (prefix.get_uint_le(size), 0),
            (_, Some(mut prefix)) => (prefix.get_uint(size), 0),
            (_, None) => return Ok(None),
        };
        if length > self.limit as u64 {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("a frame is longer than {} bytes", self.limit),
            ));
        }
        let start = size + padding;
        let end = start + length as usize;
        if received.len() < end + trailer {
            return Ok(None);
        }
        self.searched = 0;
        Ok(Some(received.split_to(end + trailer).freeze().slice(start..end)))
    }

    /// Moves each whole frame that is not blank into `frames`. Those before a bad one are still given.
    pub fn take_all(&mut self, received: &mut BytesMut, frames: &mut Vec<Record>) -> io::Result<()> {
        while let Some(frame) = self.take(received)? {
            if !self.framing.is_blank(&frame) {
                frames.push(Record::new(frame));
            }
        }
        Ok(())
    }

    /// Reads one frame, and drops whatever has come after it.
    pub async fn read(mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let mut received = BytesMut::with_capacity(256);
        loop {
            if let Some(frame) = self.take(&mut received)? {
                return Ok(frame.into());
            } else if stream.read_buf(&mut received).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(framing: &Framing, bytes: &[u8], piece: usize) -> (Vec<Bytes>, bool) {
        let mut frames = FrameReader::new(framing, 40);
        let mut received = BytesMut::new();
        let mut whole = Vec::new();
        let is_good = bytes.chunks(piece).all(|piece| {
            received.extend_from_slice(piece);
            std::iter::from_fn(|| frames.take(&mut received).transpose())
                .all(|frame| frame.map(|frame| whole.push(frame)).is_ok())
        });
        (whole, is_good && received.is_empty())
    }

    #[test]
    fn any_bytes_give_the_same_frames_however_they_arrive() {
        let prefixes = [(1, false), (2, true), (4, false), (8, true)]
            .map(|(bytes, little_endian)| Framing::LengthPrefix(LengthPrefix { bytes, little_endian }));
        for framing in prefixes.into_iter().chain([
            Framing::default(),
            Framing::Terminator(Marker(b"$E$".into())),
            Framing::Devicewise,
        ]) {
            let mut sample = Vec::new();
            for payload in ["first $", "", "the third, which is longer"] {
                framing.write(payload.as_bytes(), &mut sample);
            }
            towline_fuzzing::fuzz(5000, &[sample], |bytes, rng| {
                let at_once = cut(&framing, bytes, usize::MAX);
                assert_eq!(cut(&framing, bytes, rng.usize(1..9)), at_once);
                at_once.1
            });
        }
    }
}
