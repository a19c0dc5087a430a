//! The worker process's connection to the node.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, kill_current_process_group};

use crate::channel::{CHUNK_BYTES, Channel};

/// The node, as its worker sees it.
pub struct Parent {
    channel: Channel,
    queued: Vec<u8>,
}

impl Parent {
    /// Takes over the socket and the file that this process was started with.
    pub fn connect() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.local_addr().map_err(|_| io::Error::other("only a node can start a worker"))?;
        let chunks = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // Foreign code that uses its standard streams must not touch either.
        rustix::stdio::dup2_stdout(io::stderr())?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        let watched = socket.try_clone()?;
        // A worker that is stuck in foreign code would otherwise outlive a node that was killed.
        std::thread::Builder::new().stack_size(64 * 1024).spawn(move || {
            while poll(&mut [PollFd::new(&watched, PollFlags::RDHUP)], None).is_err() {}
            _ = kill_current_process_group(Signal::KILL);
        })?;
        Ok(Self { channel: Channel::new(socket, chunks), queued: Vec::new() })
    }

    /// Sends the replies that are queued, and waits for the next request.
    pub fn receive(&mut self, request: &mut Vec<u8>) -> io::Result<()> {
        self.flush()?;
        self.channel.receive(request, usize::MAX)
    }

    /// Queues a reply.
    #[inline]
    pub fn send(&mut self, reply: &[u8]) -> io::Result<()> {
        self.queued.extend_from_slice(&u32::try_from(reply.len()).map_err(io::Error::other)?.to_le_bytes());
        self.queued.extend_from_slice(reply);
        if self.queued.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Sends the replies that are queued.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.queued.is_empty() {
            self.channel.send(&self.queued)?;
            self.queued.clear();
            self.queued.shrink_to(2 * CHUNK_BYTES);
        }
        Ok(())
    }
}
