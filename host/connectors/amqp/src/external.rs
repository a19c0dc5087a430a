//! Logs in with SASL EXTERNAL, which the library allows only where it makes the TLS handshake itself.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_connector::{Failure, FailureKind};
use towline_net::{Stream, broken};

use crate::encoding::{Described, Item};

const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
/// A `sasl-init` frame with the mechanism EXTERNAL and an empty response.
const INIT: &[u8] = b"\0\0\0\x1a\x02\x01\0\0\0\x53\x41\xc0\x0d\x02\xa3\x08EXTERNAL\xa0\0";
const MECHANISMS: Described = (0x40, "amqp:sasl-mechanisms:list");
const OUTCOME: Described = (0x44, "amqp:sasl-outcome:list");
const OK: u64 = 0;
const TEMPORARY_FAULT: u64 = 4;
const MAX_FRAME_BYTES: u32 = 4096;

pub(crate) async fn log_in(socket: &mut impl Stream) -> Result<(), Failure> {
    let lost = |error: io::Error| broken(FailureKind::LinkDown, &error);
    let unsuited = |problem| Failure::new(FailureKind::Misconfigured, problem);
    write(socket, &PROTOCOL_HEADER).await.map_err(lost)?;
    if socket.read_u64().await.map_err(lost)?.to_be_bytes() != PROTOCOL_HEADER {
        return Err(unsuited("the server does not speak AMQP 1.0 with SASL").hint("see `port`"));
    }
    let frame = read_frame(socket).await.map_err(lost)?;
    let offered = first_field(&frame, MECHANISMS).map_or(&[][..], |field| field.data);
    if memchr::memmem::find(offered, b"EXTERNAL").is_none() {
        let failure = unsuited("the broker does not offer the mechanism EXTERNAL");
        return Err(
            failure.hint("it does not ask for client certificates on that port, or takes none as a login")
        );
    }
    write(socket, INIT).await.map_err(lost)?;
    let frame = read_frame(socket).await.map_err(lost)?;
    match first_field(&frame, OUTCOME).and_then(|code| code.unsigned()) {
        Some(OK) => Ok(()),
        Some(TEMPORARY_FAULT) => {
            Err(Failure::new(FailureKind::LinkDown, "the broker cannot check logins now"))
        }
        _ => Err(Failure::bad_login("the broker turned the login down")
            .hint("the broker knows no user by the client certificate's name")),
    }
}

async fn write(socket: &mut impl Stream, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes).await?;
    socket.flush().await
}

/// Reads a frame, and gives what follows its size.
async fn read_frame(socket: &mut impl Stream) -> io::Result<Vec<u8>> {
    let size = socket.read_u32().await?;
    if !(8..=MAX_FRAME_BYTES).contains(&size) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the broker sent a malformed frame"));
    }
    let mut frame = vec![0; size as usize - 4];
    socket.read_exact(&mut frame).await.map(|_| frame)
}

fn first_field(frame: &[u8], expected: Described) -> Option<Item<'_>> {
    let header_words = usize::from(*frame.first()?);
    let mut body = frame.get(4 * header_words.checked_sub(1)?..)?;
    Item::read(&mut body).ok().filter(|item| item.is(expected))?.field(0)
}
