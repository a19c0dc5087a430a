//! Connects to whichever of a name's IP addresses answers first, as RFC 8305 describes.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long an address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// Tries the addresses in order, and abandons none until one has connected. It fails with the last error.
pub(super) async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    if let [only] = addresses {
        return TcpStream::connect(only).await;
    }
    let mut waiting = addresses.iter().copied();
    let mut attempts = JoinSet::new();
    let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(address));
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(ended)) => match ended? {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            },
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}
