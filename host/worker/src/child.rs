//! The worker's end.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, kill_current_process_group};

use crate::{read_frame, write_frame};

/// The node, as its worker sees it.
pub struct Parent(BufWriter<UnixStream>);

impl Parent {
    /// Takes over the socket that this process was started with.
    pub fn connect() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.local_addr().map_err(|_| io::Error::other("only a node can start a worker"))?;
        // Foreign code that reads its standard input must not eat our frames.
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        let watched = socket.try_clone()?;
        // A worker that is stuck in foreign code would otherwise outlive a node that was killed.
        std::thread::Builder::new().stack_size(64 * 1024).spawn(move || {
            while poll(&mut [PollFd::new(&watched, PollFlags::RDHUP)], None).is_err() {}
            _ = kill_current_process_group(Signal::KILL);
        })?;
        Ok(Self(BufWriter::with_capacity(64 * 1024, socket)))
    }

    /// Sends what has been queued, and waits for the next frame.
    pub fn receive(&mut self, frame: &mut Vec<u8>) -> io::Result<()> {
        self.flush()?;
        read_frame(self.0.get_mut(), frame, usize::MAX)
    }

    /// Queues a frame.
    pub fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        write_frame(&mut self.0, frame)
    }

    /// Sends what has been queued.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
