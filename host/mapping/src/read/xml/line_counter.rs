//! The text that the XML parser reads.

use std::io::{self, BufRead, BufReader, Read};

use crate::read::Unread;
use crate::{Fault, MAX_EVENT_BYTES};

/// Counts the lines that the parser has used, and keeps one token or record from filling the memory.
pub(super) struct LineCounter<'a> {
    text: BufReader<Unread<'a>>,
    pub line: u64,
    /// How many of the next bytes are known to have no line end.
    rest_of_line: usize,
    allowance: usize,
}

impl<'a> LineCounter<'a> {
    pub fn new(text: Unread<'a>) -> Self {
        let text = BufReader::with_capacity(1 << 16, text);
        Self { text, line: 1, rest_of_line: 0, allowance: MAX_EVENT_BYTES }
    }

    /// Restarts the count towards the size limit. The scanner does so between records.
    #[inline]
    pub fn renew_allowance(&mut self) {
        self.allowance = MAX_EVENT_BYTES;
    }
}

impl Read for LineCounter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for LineCounter<'_> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.allowance == 0 { Err(io::Error::other(Fault::TooLarge)) } else { self.text.fill_buf() }
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.rest_of_line = self.rest_of_line.checked_sub(count).unwrap_or_else(|| {
            let (used, rest) = self.text.buffer().split_at(count);
            self.line += memchr::memchr_iter(b'\n', used).count() as u64;
            memchr::memchr(b'\n', rest).unwrap_or(rest.len())
        });
        self.allowance = self.allowance.saturating_sub(count);
        self.text.consume(count);
    }
}
