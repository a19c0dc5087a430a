//! Lets an early answer be read. A server may answer before it has read a request, as with 413 or 401, and then close
//! the connection. hyper gives up at the write error that follows, and the answer would go unread.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::Stream;

/// A stream that hides a closed connection from its writer. Its reader finds that out, after any answer.
pub(super) struct Socket {
    stream: Box<dyn Stream>,
    /// True while part of a request has not left.
    is_behind: Arc<AtomicBool>,
    has_failed: bool,
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>, is_behind: Arc<AtomicBool>) -> Self {
        Self { stream, is_behind, has_failed: false }
    }

    /// Gives `pretended` in place of an error that says that the server has closed the connection.
    fn forgive<T>(&mut self, result: Poll<io::Result<T>>, pretended: T) -> Poll<io::Result<T>> {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        self.has_failed |= matches!(result, Poll::Ready(Err(_)));
        self.is_behind.store(self.has_failed || result.is_pending(), Ordering::Relaxed);
        match result {
            Poll::Ready(Err(error))
                if matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset) =>
            {
                Poll::Ready(Ok(pretended))
            }
            result => result,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.forgive(result, bytes.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.forgive(result, slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.stream).poll_flush(context);
        self.forgive(result, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
