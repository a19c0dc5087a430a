//! A JSON document that is read a value at a time, so that only one value need be in memory.

use std::io::Read;

use jiter::Jiter;

use crate::json::{BYTE_ORDER_MARK, JsonError, LONGEST_WORD, replace_non_finite};
use crate::read::{SAMPLE_BYTES, Unread};
use crate::{Fault, MAX_EVENT_BYTES, ReadError};

pub(super) struct Text<'a> {
    input: Unread<'a>,
    buffer: Vec<u8>,
    /// Where the next token starts in the buffer.
    at: usize,
    is_complete: bool,
    /// The line that `at` is on.
    pub line: u64,
}

impl<'a> Text<'a> {
    pub fn new(input: Unread<'a>) -> Self {
        Self { input, buffer: Vec::with_capacity(1024), at: 0, is_complete: false, line: 1 }
    }

    fn read_more(&mut self) -> Result<(), ReadError> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        if self.buffer.len() >= MAX_EVENT_BYTES {
            return Err(Fault::TooLarge.at(self.line).into());
        }
        // Doubling keeps a long value from being parsed over and over.
        let wanted = self.buffer.len().max(SAMPLE_BYTES);
        self.is_complete = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(())
    }

    /// The first byte of the next token, unless the input has ended.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>, ReadError> {
        loop {
            match self.buffer.get(self.at) {
                Some(b' ' | b'\t' | b'\r') => self.at += 1,
                Some(b'\n') => {
                    self.at += 1;
                    self.line += 1;
                }
                None if !self.is_complete => self.read_more()?,
                byte => return Ok(byte.copied()),
            }
        }
    }

    /// Passes the byte that [`Self::peek`] has given.
    #[inline]
    pub fn pass_byte(&mut self) {
        self.at += 1;
    }

    /// Passes a byte order mark, which files that have been joined together keep. Returns false if there is none.
    pub fn pass_byte_order_mark(&mut self) -> Result<bool, ReadError> {
        if !self.is_complete && self.buffer.len() - self.at < BYTE_ORDER_MARK.len() {
            self.read_more()?;
        }
        let has_mark = self.buffer[self.at..].starts_with(BYTE_ORDER_MARK);
        self.at += if has_mark { BYTE_ORDER_MARK.len() } else { 0 };
        Ok(has_mark)
    }

    /// Passes the value that [`Self::peek`] has found, and gives its text.
    #[inline]
    pub fn value(&mut self) -> Result<&str, ReadError> {
        let length = self.value_length()?;
        let value = &self.buffer[self.at..self.at + length];
        let first_line = self.line;
        self.at += length;
        self.line += line_ends(value);
        str::from_utf8(value)
            .map_err(|error| Fault::NotUtf8.at(first_line + line_ends(&value[..error.valid_up_to()])).into())
    }

    fn value_length(&mut self) -> Result<usize, ReadError> {
        loop {
            let rest = &self.buffer[self.at..];
            let mut json = Jiter::new(rest);
            // A number or a word that reaches the end of the buffer may go on.
            let may_go_on = |end: usize| !self.is_complete && end + LONGEST_WORD >= rest.len();
            match json.next_skip() {
                Ok(()) if json.current_index() > MAX_EVENT_BYTES => {
                    return Err(Fault::TooLarge.at(self.line).into());
                }
                Ok(()) if !may_go_on(json.current_index()) => return Ok(json.current_index()),
                Err(error) if !may_go_on(error.index) => match replace_non_finite(&self.buffer, self.at) {
                    Some(mended) => self.buffer = mended,
                    None => {
                        let (at, fault) = JsonError::from(error).locate(rest);
                        return Err(fault.at(self.line + line_ends(&rest[..at.min(rest.len())])).into());
                    }
                },
                _ => self.read_more()?,
            }
        }
    }

    pub fn malformed(&self, problem: &str) -> ReadError {
        Fault::Syntax("JSON", problem.into()).at(self.line).into()
    }
}

#[inline]
fn line_ends(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
