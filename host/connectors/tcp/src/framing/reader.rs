//! Cuts frames off the front of what has been received.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use towline_connector::{LengthPrefix, Record};

use super::Framing;

/// Text that is outside any frame.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Stray {
    pub bytes: Bytes,
    /// True if it has a terminator, so that its sender awaits an answer.
    pub is_ended: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Cut {
    Frame(Bytes),
    Stray(Stray),
}

pub(crate) struct FrameReader<'a> {
    framing: &'a Framing,
    limit: usize,
    /// No terminator starts before this.
    searched: usize,
    /// True once the sender has closed its side.
    pub has_ended: bool,
}

impl Stray {
    pub fn reason(&self) -> &'static str {
        if self.is_ended {
            "the frame has no start marker"
        } else {
            "this came before a start marker, with no terminator"
        }
    }
}

impl<'a> FrameReader<'a> {
    /// A reader of frames of at most `limit` bytes.
    pub fn new(framing: &'a Framing, limit: usize) -> Self {
        Self { framing, limit, searched: 0, has_ended: false }
    }

    /// The first frame, if all of it is there, or the stray bytes before it.
    fn take(&mut self, received: &mut BytesMut) -> io::Result<Option<Cut>> {
        let (header, length, trailer) = match self.framing {
            Framing::Marked { terminator, .. } => {
                let found = memchr::memmem::find(&received[self.searched..], terminator);
                self.searched = found
                    .map_or((received.len() + 1).saturating_sub(terminator.len()), |at| self.searched + at);
                (0, self.searched as u64, terminator.len())
            }
            Framing::Prefixed { prefix: LengthPrefix { bytes, little_endian }, padding } => {
                let size = usize::from(*bytes);
                let Some(mut prefix) = received.get(..size) else { return Ok(None) };
                (
                    size + padding,
                    if *little_endian { prefix.get_uint_le(size) } else { prefix.get_uint(size) },
                    0,
                )
            }
            Framing::FixedLength(length) => (0, *length as u64, 0),
            Framing::Connection => {
                (0, received.len() as u64, usize::from(!self.has_ended || received.is_empty()))
            }
        };
        if length > self.limit as u64 {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("a frame is longer than {} bytes", self.limit),
            ));
        }
        let mut body = header..header + length as usize;
        if received.len() < body.end + trailer {
            return Ok(None);
        }
        self.searched = 0;
        if let Framing::Marked { start, .. } = self.framing {
            match find_start(&received[..body.end], start) {
                Some(0) => body.start = start.len(),
                Some(at) => {
                    return Ok(Some(Cut::Stray(Stray {
                        bytes: received.split_to(at).freeze(),
                        is_ended: false,
                    })));
                }
                None => {
                    let bytes = received.split_to(body.end + trailer).freeze().slice(body);
                    return Ok(Some(Cut::Stray(Stray { bytes, is_ended: true })));
                }
            }
        }
        Ok(Some(Cut::Frame(received.split_to(body.end + trailer).freeze().slice(body))))
    }

    /// Moves each whole frame that is not blank into `frames`, up to any stray text or fault.
    pub fn take_all(
        &mut self,
        received: &mut BytesMut,
        frames: &mut Vec<Record>,
    ) -> io::Result<Option<Stray>> {
        let is_marked = matches!(self.framing, Framing::Marked { .. });
        while let Some(cut) = self.take(received)? {
            match cut {
                // People and programs leave line ends and padding between frames.
                Cut::Frame(frame) if is_marked && frame.trim_ascii().is_empty() => {}
                Cut::Stray(stray) if stray.bytes.iter().all(|byte| *byte <= b' ') => {}
                Cut::Frame(frame) => frames.push(Record::new(frame)),
                Cut::Stray(stray) => return Ok(Some(stray)),
            }
        }
        Ok(None)
    }

    /// Reads one reply, with or without its start marker, and drops whatever has come after it.
    pub async fn read(mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let mut received = BytesMut::with_capacity(256);
        loop {
            match self.take(&mut received)? {
                Some(Cut::Frame(bytes) | Cut::Stray(Stray { bytes, is_ended: true })) => {
                    return Ok(bytes.into());
                }
                Some(Cut::Stray(_)) => {}
                None if self.has_ended => return Err(io::ErrorKind::UnexpectedEof.into()),
                None => self.has_ended = stream.read_buf(&mut received).await? == 0,
            }
        }
    }
}

/// Where a frame starts in what comes before its terminator. No text has a control character such as STX in it, so a
/// second one means that the sender has given a frame up and begun again.
pub(super) fn find_start(bytes: &[u8], start: &[u8]) -> Option<usize> {
    match start {
        [] => Some(0),
        [control] if control.is_ascii_control() && !control.is_ascii_whitespace() => {
            memchr::memrchr(*control, bytes)
        }
        _ => memchr::memmem::find(bytes, start),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(framing: &Framing, bytes: &[u8], piece: usize) -> (Vec<Cut>, bool) {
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
        let prefixes = [(1, false, 0), (2, true, 0), (4, false, 4), (8, true, 0)].map(
            |(bytes, little_endian, padding)| Framing::Prefixed {
                prefix: LengthPrefix { bytes, little_endian },
                padding,
            },
        );
        let others =
            [Framing::ended_by(b"\n"), Framing::ended_by(b"$E$"), Framing::mllp(), Framing::FixedLength(3)];
        for (index, framing) in prefixes.into_iter().chain(others).enumerate() {
            let mut sample = Vec::new();
            for payload in ["first $", "", "the third, which is longer"] {
                framing.write(payload.as_bytes(), &mut sample);
            }
            towline_fuzzing::fuzz(&format!("framing-{index}"), 5000, &[sample], |bytes, rng| {
                let at_once = cut(&framing, bytes, usize::MAX);
                assert_eq!(cut(&framing, bytes, rng.usize(1..9)), at_once);
                at_once.1
            });
        }
    }
}
