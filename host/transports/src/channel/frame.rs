//! The frames of the channel protocol, to and from bytes.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::failure::excerpt;
use crate::{Stamp, Unit};

const MAGIC: &[u8; 8] = b"TOWLINE\0";
const VERSION: u16 = 1;
const PREAMBLE_SIZE: usize = 10;
const HEADER_SIZE: usize = 9;
const CONTROL: u8 = 1;
const SEGMENT: u8 = 2;
/// The most that a frame holds. A batch, and so a large message, is cut into segments of this size.
pub(super) const SEGMENT_SIZE: usize = 32 * 1024;
const MIN_HEARTBEAT_MS: u64 = 100;

/// What each end offers, and then what both keep to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    /// The most messages in a batch.
    pub batch_size: u32,
    /// An end that has sent nothing for this long sends a heartbeat.
    pub heartbeat_ms: u64,
    /// The most bytes in a message's payload and attributes.
    pub max_message_length: u64,
}

impl Terms {
    /// The lower of each.
    pub(super) fn meet(self, other: Self) -> Self {
        Self {
            batch_size: self.batch_size.min(other.batch_size).max(1),
            heartbeat_ms: self.heartbeat_ms.min(other.heartbeat_ms).max(MIN_HEARTBEAT_MS),
            max_message_length: self.max_message_length.min(other.max_message_length),
        }
    }

    pub(super) fn heartbeat(self) -> Duration {
        Duration::from_millis(self.heartbeat_ms)
    }
}

/// What the end that dials wants to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Sender,
    Requester,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Control {
    /// From the end that dials. `manager` is the one that it expects to reach.
    Open {
        channel: String,
        manager: String,
        role: Role,
        token: Option<String>,
    },
    Accept,
    /// To a requester: the sender will dial it instead.
    CallBack,
    /// From the sender. `manager` is the one that it expects to send to.
    Propose {
        node: String,
        manager: String,
        queue: String,
        terms: Terms,
    },
    Agree {
        terms: Terms,
    },
    /// From the sender, which takes over from any earlier connection of the same store and transport.
    Ask {
        store: String,
        transport: String,
    },
    Record {
        store: String,
        last: Unit,
    },
    /// Segments with `bytes` in all come next. A batch with no stamp gets no answer.
    Batch {
        stamp: Option<Stamp>,
        messages: u32,
        bytes: u64,
    },
    /// A batch is still arriving.
    Progress,
    Committed {
        batch: u64,
        dead_lettered: u32,
    },
    /// Nothing of the batch was kept, though its first `fits` messages could have been.
    NotPlaced {
        batch: u64,
        fits: u32,
        reason: String,
    },
    /// The batch does not follow the last that was committed.
    OutOfStep {
        batch: u64,
    },
    Heartbeat,
    /// Ends the connection. `lasting` says that someone must mend the settings.
    Refuse {
        reason: String,
        lasting: bool,
    },
    /// Ends the connection in good order.
    Close,
}

#[derive(Debug, PartialEq)]
pub(super) enum Frame {
    Control(Control),
    Segment(Bytes),
}

/// How a peer has broken the protocol.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Breach {
    #[error("it does not speak Towline's channel protocol")]
    Foreign,
    #[error("it speaks version {0} of the channel protocol, and this node version {VERSION}")]
    Version(u16),
    #[error("it announced a frame of {0} bytes, and the limit is {SEGMENT_SIZE}")]
    Oversized(u32),
    #[error("a frame failed its checksum")]
    Checksum,
    #[error("it sent a frame that cannot be read: {0}")]
    Unreadable(String),
    #[error("it sent something else when {0} was due")]
    Unexpected(&'static str),
    #[error("it sent a bad batch: {0}")]
    Batch(&'static str),
}

pub(super) fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

impl Control {
    pub fn write(&self, out: &mut Vec<u8>) {
        write(CONTROL, &serde_json::to_vec(self).unwrap_or_default(), out);
    }
}

pub(super) fn write_segments(content: &[u8], out: &mut Vec<u8>) {
    out.reserve(content.len() + content.len().div_ceil(SEGMENT_SIZE) * HEADER_SIZE);
    content.chunks(SEGMENT_SIZE).for_each(|segment| write(SEGMENT, segment, out));
}

fn write(kind: u8, content: &[u8], out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(&(content.len() as u32).to_le_bytes());
    out.extend_from_slice(&(xxh3_64(content) as u32).to_le_bytes());
    out.extend_from_slice(content);
}

/// Finds the frames in what a peer has sent so far.
#[derive(Default)]
pub(super) struct Decoder {
    pub received: BytesMut,
    is_past_preamble: bool,
}

impl Decoder {
    pub fn has_heard_nothing(&self) -> bool {
        self.received.is_empty() && !self.is_past_preamble
    }

    /// The next frame, if all of it is there.
    pub fn next(&mut self) -> Result<Option<Frame>, Breach> {
        if !self.is_past_preamble {
            if !MAGIC.starts_with(&self.received[..self.received.len().min(MAGIC.len())]) {
                return Err(Breach::Foreign);
            }
            let Some(mut version) = self.received.get(MAGIC.len()..PREAMBLE_SIZE) else { return Ok(None) };
            match version.get_u16_le() {
                VERSION => self.received.advance(PREAMBLE_SIZE),
                other => return Err(Breach::Version(other)),
            }
            self.is_past_preamble = true;
        }
        let Some(mut header) = self.received.get(..HEADER_SIZE) else { return Ok(None) };
        let (kind, length, checksum) = (header.get_u8(), header.get_u32_le(), header.get_u32_le());
        if length as usize > SEGMENT_SIZE {
            return Err(Breach::Oversized(length));
        } else if self.received.len() < HEADER_SIZE + length as usize {
            return Ok(None);
        }
        self.received.advance(HEADER_SIZE);
        let content = self.received.split_to(length as usize).freeze();
        match kind {
            _ if xxh3_64(&content) as u32 != checksum => Err(Breach::Checksum),
            SEGMENT => Ok(Some(Frame::Segment(content))),
            CONTROL => match serde_json::from_slice(&content) {
                Ok(control) => Ok(Some(Frame::Control(control))),
                Err(error) => Err(Breach::Unreadable(excerpt(error.to_string().as_bytes()))),
            },
            _ => Err(Breach::Unreadable(format!("its kind is {kind}"))),
        }
    }
}
