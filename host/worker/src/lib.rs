//! Runs foreign code in a child process, where a crash, a hang or a runaway allocation cannot reach the node.
//!
//! The child is this same program, started as `PROGRAM worker ROLE`. The two exchange frames over a socket:
//! a 4-byte little-endian length, then that many bytes.

mod child;
mod parent;
mod printed;

pub use child::Parent;
pub use parent::{Ended, Worker};
pub use printed::Printed;

use std::io::{self, Read, Write};

fn write_frame(stream: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&u32::try_from(frame.len()).map_err(io::Error::other)?.to_le_bytes())?;
    stream.write_all(frame)
}

/// Fails with `FileTooLarge` if the frame is longer than `limit`.
fn read_frame(stream: &mut impl Read, frame: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    frame.resize(length, 0);
    stream.read_exact(frame)
}
