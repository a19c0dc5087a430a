//! The frames of the channel protocol, to and from bytes.

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use towline_connector::channel::Terms;
use towline_connector::{BatchStamp, UnitOfWork, excerpt};
use xxhash_rust::xxh3::xxh3_64;

use super::ProtocolError;

const MAGIC: &[u8; 8] = b"TOWLINE\0";
pub(super) const VERSION: u16 = 1;
const PREAMBLE_SIZE: usize = 10;
const HEADER_SIZE: usize = 9;
const CONTROL: u8 = 1;
const SEGMENT: u8 = 2;
/// The most that a frame holds. A batch, and so a large message, is cut into segments of this size.
pub const SEGMENT_SIZE: usize = 32 * 1024;

/// What the end that dials wants to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Sender,
    Requester,
}

/// A frame that carries no messages. It travels as JSON, so the names here are part of the protocol.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    /// The end that dials logs in. `manager` is the queue manager that it expects to reach.
    Open { channel: String, manager: String, role: Role, token: Option<String> },
    /// The listener accepts the login.
    Accept,
    /// The listener tells a requester that the sender will dial it instead.
    CallBack,
    /// The sender offers its terms. `manager` is the queue manager that it expects to send to.
    Propose { node: String, manager: String, queue: String, terms: Terms },
    /// The receiver gives the terms that both ends keep to.
    Agree { terms: Terms },
    /// The sender asks for its last batch, and takes over from any earlier connection of the same store and transport.
    Ask { store: String, transport: String },
    /// The receiver gives its own store's id, and the last batch that it committed for this sender.
    #[serde(rename = "record")]
    LastCommit { store: String, last: UnitOfWork },
    /// Segments with `bytes` in all come next. A batch with no stamp gets no answer.
    Batch { stamp: Option<BatchStamp>, messages: u32, bytes: u64 },
    /// A batch is still arriving.
    Progress,
    /// The batch is synced at the receiver.
    Committed { batch: u64, dead_lettered: u32 },
    /// Nothing of the batch was kept, though its first `fits` messages could have been.
    NotPlaced { batch: u64, fits: u32, reason: String },
    /// The batch does not follow the last that was committed.
    OutOfStep { batch: u64 },
    /// An idle end is still there.
    Heartbeat,
    /// Ends the connection. `lasting` says that someone must mend the settings.
    #[serde(rename = "refuse")]
    Deny { reason: String, lasting: bool },
    /// Ends the connection in good order.
    Close,
}

#[derive(Debug, PartialEq)]
pub(super) enum Frame {
    Control(Control),
    Segment(Bytes),
}

/// The bytes with which each end starts a connection.
pub(super) fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

impl Control {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        write_frame(CONTROL, &serde_json::to_vec(self).unwrap_or_default(), out);
    }
}

pub(super) fn write_segments(content: &[u8], out: &mut Vec<u8>) {
    out.reserve(content.len() + content.len().div_ceil(SEGMENT_SIZE) * HEADER_SIZE);
    for segment in content.chunks(SEGMENT_SIZE) {
        write_frame(SEGMENT, segment, out);
    }
}

fn write_frame(kind: u8, content: &[u8], out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(&(content.len() as u32).to_le_bytes());
    out.extend_from_slice(&checksum(content).to_le_bytes());
    out.extend_from_slice(content);
}

fn checksum(content: &[u8]) -> u32 {
    xxh3_64(content) as u32
}

/// Finds the frames in what a peer has sent so far.
#[derive(Default)]
pub(super) struct Decoder {
    pub received: BytesMut,
    is_past_preamble: bool,
}

impl Decoder {
    pub fn has_received_nothing(&self) -> bool {
        self.received.is_empty() && !self.is_past_preamble
    }

    /// Checks as much of the preamble as has come, and says whether that is all of it.
    pub fn read_preamble(&mut self) -> Result<bool, ProtocolError> {
        if self.is_past_preamble {
            return Ok(true);
        }
        if !MAGIC.starts_with(&self.received[..self.received.len().min(MAGIC.len())]) {
            return Err(ProtocolError::Foreign);
        }
        let Some(mut version) = self.received.get(MAGIC.len()..PREAMBLE_SIZE) else { return Ok(false) };
        match version.get_u16_le() {
            VERSION => self.received.advance(PREAMBLE_SIZE),
            other => return Err(ProtocolError::Version(other)),
        }
        self.is_past_preamble = true;
        Ok(true)
    }

    /// The next frame, if all of it is there.
    pub fn next(&mut self) -> Result<Option<Frame>, ProtocolError> {
        if !self.read_preamble()? {
            return Ok(None);
        }
        let Some(mut header) = self.received.get(..HEADER_SIZE) else { return Ok(None) };
        let kind = header.get_u8();
        let length = header.get_u32_le();
        let stated_checksum = header.get_u32_le();
        if length as usize > SEGMENT_SIZE {
            return Err(ProtocolError::Oversized(length));
        }
        if self.received.len() < HEADER_SIZE + length as usize {
            return Ok(None);
        }
        self.received.advance(HEADER_SIZE);
        let content = self.received.split_to(length as usize).freeze();
        if checksum(&content) != stated_checksum {
            return Err(ProtocolError::Checksum);
        }
        match kind {
            SEGMENT => Ok(Some(Frame::Segment(content))),
            CONTROL => match serde_json::from_slice(&content) {
                Ok(control) => Ok(Some(Frame::Control(control))),
                Err(error) => Err(ProtocolError::Unreadable(excerpt(error.to_string().as_bytes()))),
            },
            _ => Err(ProtocolError::Unreadable(format!("its kind is {kind}"))),
        }
    }
}
