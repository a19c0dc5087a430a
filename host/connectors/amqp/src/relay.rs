//! Carries frames between the socket and the library, and takes each message's bytes out on the way.
//!
//! The library gives no access to a message that it cannot decode, nor to what a broker says of itself. So it runs the
//! protocol on transfers with no payload, and the listener collects the bytes here.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use towline_net::Stream;

use crate::encoding::{Described, Item, number};

pub(crate) const BUFFER_BYTES: usize = 256 * 1024;
/// The size of a protocol header, and of the fixed part of a frame's header.
const HEADER_BYTES: usize = 8;
/// This is above the frame size that the library asks for, so the library refuses whatever is larger.
const MAX_FRAME_BYTES: usize = 1 << 20;
/// How long the socket is still read after a write has failed, since the broker may have answered before it hung up.
const READ_AFTER_WRITE_ERROR: Duration = Duration::from_secs(1);

const OPEN: Described = (0x10, "amqp:open:list");
const OPEN_PROPERTIES: usize = 9;
const ATTACH: Described = (0x12, "amqp:attach:list");
const ATTACH_OFFERED_CAPABILITIES: usize = 11;
const DETACH: Described = (0x16, "amqp:detach:list");
const TRANSFER: Described = (0x14, "amqp:transfer:list");
const TRANSFER_HANDLE: usize = 0;
const TRANSFER_DELIVERY_ID: usize = 1;
const TRANSFER_DELIVERY_TAG: usize = 2;
const TRANSFER_MESSAGE_FORMAT: usize = 3;
const TRANSFER_MORE: usize = 5;
const TRANSFER_ABORTED: usize = 9;

/// A message as the broker sent it.
pub(crate) struct RawMessage {
    pub bytes: Bytes,
    /// Its message format, of which 0 is the standard one.
    pub format: u32,
    /// The last 8 bytes of its delivery tag.
    pub tag: u64,
}

/// A message whose last frame has not come.
struct PartialMessage {
    delivery_id: u32,
    format: u32,
    tag: u64,
    bytes: Vec<u8>,
}

/// What has been taken from the broker's frames.
#[derive(Default)]
pub(crate) struct Captured {
    /// The broker's version, if it is RabbitMQ.
    pub rabbitmq_version: Option<String>,
    /// Whether the broker offered filter expressions on the last link.
    pub offers_filters: bool,
    /// The whole messages, by delivery id. A message is here before the library hears of its last frame.
    pub messages: HashMap<u32, RawMessage>,
    /// The unfinished messages, by link handle.
    partial: HashMap<u64, PartialMessage>,
}

/// What to do when the library detaches a link.
#[derive(Clone, Copy)]
pub(crate) enum Detaches {
    Send,
    /// The library closes any link that is dropped, and a broker then deletes a durable subscription with its messages.
    HangUp,
}

/// Runs until the broker has closed the socket.
pub(crate) async fn relay(
    socket: Box<dyn Stream>,
    library: DuplexStream,
    captured: Arc<Mutex<Captured>>,
    detaches: Detaches,
) {
    let (from_broker, mut to_broker) = tokio::io::split(socket);
    let (from_library, to_library) = tokio::io::split(library);
    let outward = async {
        let mut from_library = BufReader::with_capacity(BUFFER_BYTES, from_library);
        let copied = match detaches {
            Detaches::Send => tokio::io::copy_buf(&mut from_library, &mut to_broker).await.map(drop),
            Detaches::HangUp => copy_until_detach(&mut from_library, &mut to_broker).await,
        };
        if copied.is_ok() {
            _ = to_broker.shutdown().await;
        }
        // The library must not block on writing while it has answers to read.
        let mut nowhere = tokio::io::sink();
        _ = tokio::time::timeout(
            READ_AFTER_WRITE_ERROR,
            tokio::io::copy_buf(&mut from_library, &mut nowhere),
        )
        .await;
    };
    tokio::select! {
        _ = relay_inward(from_broker, to_library, &captured) => {}
        () = outward => {}
    }
}

async fn copy_until_detach(
    mut from_library: impl AsyncRead + Unpin,
    mut to_broker: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    while from_library.read_exact(&mut header).await.is_ok() {
        let mut frame = header.to_vec();
        if !header.starts_with(b"AMQP") {
            frame.resize(HEADER_BYTES.max(number(&header[..4]) as usize), 0);
            from_library.read_exact(&mut frame[HEADER_BYTES..]).await?;
        }
        if Item::read(&mut &frame[HEADER_BYTES..]).is_ok_and(|performative| performative.is(DETACH)) {
            break;
        }
        to_broker.write_all(&frame).await?;
        to_broker.flush().await?;
    }
    Ok(())
}

async fn relay_inward(
    mut from_broker: impl AsyncRead + Unpin,
    mut to_library: impl AsyncWrite + Unpin,
    captured: &Mutex<Captured>,
) -> io::Result<()> {
    let mut input = BytesMut::new();
    let mut output = Vec::new();
    loop {
        input.reserve(BUFFER_BYTES);
        if from_broker.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        captured.lock().take_frames(&mut input, &mut output);
        to_library.write_all(&output).await?;
        output.clear();
    }
}

impl Captured {
    /// Moves the whole frames from `input` to `output`, each transfer without its payload.
    fn take_frames(&mut self, input: &mut BytesMut, output: &mut Vec<u8>) {
        while input.len() >= HEADER_BYTES {
            let size = number(&input[..4]) as usize;
            // This is a protocol header, or something for the library to refuse.
            if !(HEADER_BYTES..=MAX_FRAME_BYTES).contains(&size) {
                output.extend_from_slice(&input[..HEADER_BYTES]);
                input.advance(HEADER_BYTES);
                continue;
            }
            let Some(frame) = input.get(..size) else { return };
            let kept = size - self.take_payload(frame);
            output.extend_from_slice(&(kept as u32).to_be_bytes());
            output.extend_from_slice(&frame[4..kept]);
            input.advance(size);
        }
    }

    /// Notes what a frame says, and gives the size of its payload if it is a transfer.
    fn take_payload(&mut self, frame: &[u8]) -> usize {
        let mut rest = frame.get(HEADER_BYTES.max(4 * usize::from(frame[4]))..).unwrap_or_default();
        let Ok(performative) = Item::read(&mut rest) else { return 0 };
        if performative.is(TRANSFER) {
            self.add_transfer(performative, rest);
            return rest.len();
        } else if performative.is(OPEN) {
            let property = |name| performative.field(OPEN_PROPERTIES)?.get(name)?.text();
            if property("product") == Some(b"RabbitMQ") {
                self.rabbitmq_version =
                    Some(String::from_utf8_lossy(property("version").unwrap_or_default()).into());
            }
        } else if performative.is(ATTACH) {
            let offered = performative.field(ATTACH_OFFERED_CAPABILITIES).map_or(&[][..], |field| field.data);
            self.offers_filters = memchr::memmem::find(offered, b"AMQP_FILTEX_").is_some();
        }
        0
    }

    fn add_transfer(&mut self, transfer: Item, payload: &[u8]) {
        let unsigned = |index| transfer.field(index).and_then(|field| field.unsigned()).unwrap_or(0);
        let flag = |index| transfer.field(index).and_then(|field| field.boolean()).unwrap_or(false);
        let handle = unsigned(TRANSFER_HANDLE);
        let mut message = self.partial.remove(&handle).unwrap_or_else(|| PartialMessage {
            delivery_id: unsigned(TRANSFER_DELIVERY_ID) as u32,
            format: unsigned(TRANSFER_MESSAGE_FORMAT) as u32,
            tag: transfer.field(TRANSFER_DELIVERY_TAG).map_or(0, |tag| number(tag.data)),
            bytes: Vec::new(),
        });
        if flag(TRANSFER_ABORTED) {
            return;
        }
        message.bytes.extend_from_slice(payload);
        if flag(TRANSFER_MORE) {
            self.partial.insert(handle, message);
        } else {
            let PartialMessage { delivery_id, format, tag, bytes } = message;
            self.messages.insert(delivery_id, RawMessage { bytes: bytes.into(), format, tag });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transfer(fields: &[&[u8]], payload: &[u8]) -> Vec<u8> {
        let list = fields.concat();
        let body =
            [&[0, 0x53, 0x14, 0xc0, list.len() as u8 + 1, fields.len() as u8], &list[..], payload].concat();
        [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0, 0, 0], &body].concat()
    }

    /// A message in two frames, one that is aborted, and one in a single frame.
    fn frames(payloads: [&[u8]; 5]) -> Vec<u8> {
        let first = |id: u8, more: u8, payload| {
            transfer(&[&[0x43], &[0x52, id], &[0xa0, 1, id], &[0x43], &[0x42], &[more]], payload)
        };
        let mut aborted = [&[0x40][..]; 10];
        aborted[0] = &[0x43];
        aborted[9] = &[0x41];
        [
            b"AMQP\0\x01\0\0\0\0\0\x08\x02\0\0\0".to_vec(),
            first(1, 0x41, payloads[0]),
            transfer(&[&[0x43]], payloads[1]),
            first(2, 0x41, payloads[2]),
            transfer(&aborted, payloads[3]),
            first(3, 0x42, payloads[4]),
        ]
        .concat()
    }

    fn capture(bytes: &[u8], piece: usize) -> (Vec<(u32, Bytes)>, Vec<u8>) {
        let mut captured = Captured::default();
        let mut input = BytesMut::new();
        let mut output = Vec::new();
        for chunk in bytes.chunks(piece) {
            input.extend_from_slice(chunk);
            captured.take_frames(&mut input, &mut output);
        }
        let mut messages =
            Vec::from_iter(captured.messages.into_iter().map(|(id, message)| (id, message.bytes)));
        messages.sort();
        (messages, output)
    }

    #[test]
    fn messages_are_put_together_however_their_bytes_arrive() {
        let sample = frames([b"ab", b"cd", b"x", b"y", b"ef"]);
        assert_eq!(capture(&sample, 1), (vec![(1, "abcd".into()), (3, "ef".into())], frames([b""; 5])));
        towline_fuzzing::fuzz("amqp-frames", 5000, &[sample], |bytes, rng| {
            let at_once = capture(bytes, usize::MAX);
            assert_eq!(capture(bytes, rng.usize(1..9)), at_once);
            !at_once.0.is_empty()
        });
    }
}
