//! Bytes between two processes that take turns: the node sends one chunk, and the worker answers with any number.
//!
//! The bytes go through a file in memory that both have open, and the socket only says how many there
//! are. Sending them through the socket would make the kernel allocate and clear pages for every batch.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

/// A worker sends a chunk once it is this large.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
/// Large buffers start just past a page boundary. Some processors copy twenty times more slowly between
/// places that are so nearly aligned, so each turn starts in the middle of a page.
const START: u64 = 2048;

pub(crate) struct Channel {
    pub socket: UnixStream,
    file: File,
    /// How far into the file this turn has got.
    at: u64,
    is_sending: bool,
}

impl Channel {
    pub fn new(socket: UnixStream, file: File) -> Self {
        Self { socket, file, at: START, is_sending: false }
    }

    /// Sends a chunk. That ends the other side's turn, so all that it sent must have been received.
    pub fn send(&mut self, chunk: &[u8]) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_sending, true)
            && std::mem::replace(&mut self.at, START) > 2 * CHUNK_BYTES as u64
        {
            self.file.set_len(0)?;
        }
        self.file.write_all_at(chunk, self.at)?;
        self.at += chunk.len() as u64;
        self.socket.write_all(&(chunk.len() as u64).to_le_bytes())
    }

    /// Receives a chunk. Fails with `FileTooLarge` if it is longer than `limit`.
    pub fn receive(&mut self, chunk: &mut Vec<u8>, limit: usize) -> io::Result<()> {
        if std::mem::take(&mut self.is_sending) {
            self.at = START;
        }
        let mut size = [0; 8];
        self.socket.read_exact(&mut size)?;
        let size = usize::try_from(u64::from_le_bytes(size)).ok().filter(|size| *size <= limit);
        chunk.resize(size.ok_or(io::ErrorKind::FileTooLarge)?, 0);
        chunk.shrink_to(2 * CHUNK_BYTES);
        self.file.read_exact_at(chunk, self.at)?;
        self.at += chunk.len() as u64;
        Ok(())
    }
}
