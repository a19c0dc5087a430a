//! A connection's bytes, with or without TLS.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

const LINGER: Duration = Duration::from_secs(2);

/// A connection that can be read and written.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Closes a connection, and drains it for a moment. Closing on a caller that is still writing would reset the
/// connection and hide our answer from it.
pub async fn linger(mut stream: impl Stream) {
    let drained = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = timeout(LINGER, drained).await;
}
