//! Finds the events in JSON input: one object, an array of them, or one after another as in JSON lines.

use std::borrow::Cow;

use jiter::Jiter;

use super::{BYTE_ORDER_MARK, JsonError, read_object};
use crate::{Event, EventError, Fault, Inputs, MAX_EVENT_BYTES};

/// The part of some JSON input that is in memory.
#[derive(Debug, Default)]
pub(crate) struct JsonText<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// True if no more input will follow.
    pub is_complete: bool,
    /// How many lines ended in the text that has been dropped.
    pub earlier_lines: u64,
}

impl JsonText<'_> {
    /// The line that an offset lies on.
    pub fn line_at(&self, offset: usize) -> u64 {
        let before = &self.bytes[..offset.min(self.bytes.len())];
        self.earlier_lines + memchr::memchr_iter(b'\n', before).count() as u64 + 1
    }

    /// Drops the text that `cursor` has passed, and adds `more` to the rest.
    pub fn advance(&mut self, cursor: &mut JsonCursor, more: Vec<u8>) {
        let passed = std::mem::take(&mut cursor.offset);
        self.earlier_lines = self.line_at(passed) - 1;
        if passed == self.bytes.len() {
            self.bytes = more.into();
        } else {
            let bytes = self.bytes.to_mut();
            bytes.drain(..passed);
            bytes.extend_from_slice(&more);
        }
    }
}

/// What may come next, between events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    EventOrArray,
    EventOrArrayEnd,
    CommaOrArrayEnd,
    EventAfterComma,
}

/// A position in a [`JsonText`].
#[derive(Debug, Default)]
pub(crate) struct JsonCursor {
    expect: Expect,
    offset: usize,
    /// An event that was cut short is not tried again until this much of it is there. Doubling this each time
    /// keeps a large event from being parsed over and over.
    retry_length: usize,
}

impl JsonCursor {
    /// Moves to the start of the next event and gives its offset, unless the text ends first.
    #[inline]
    pub fn seek(&mut self, text: &JsonText) -> Result<Option<usize>, EventError> {
        let input = &*text.bytes;
        while let Some(&byte) = input.get(self.offset) {
            self.expect = match (byte, self.expect) {
                (b' ' | b'\t' | b'\r' | b'\n', expect) => expect,
                // Files that have been joined together keep their byte order marks.
                (0xef, Expect::EventOrArray) if input[self.offset..].starts_with(BYTE_ORDER_MARK) => {
                    self.offset += BYTE_ORDER_MARK.len() - 1;
                    self.expect
                }
                (0xef, _) if !text.is_complete && input.len() - self.offset < BYTE_ORDER_MARK.len() => {
                    return Ok(None);
                }
                (b'[', Expect::EventOrArray) => Expect::EventOrArrayEnd,
                (b']', Expect::EventOrArrayEnd | Expect::CommaOrArrayEnd) => Expect::EventOrArray,
                (b',', Expect::CommaOrArrayEnd) => Expect::EventAfterComma,
                (_, Expect::CommaOrArrayEnd) => return Err(self.malformed(text, "expected `,` or `]`")),
                (b']', Expect::EventAfterComma) => return Err(self.malformed(text, "trailing comma")),
                (b'{', _) => return Ok(Some(self.offset)),
                (b'/' | b'#' | b'`', _) => {
                    return Err(self.malformed(text, "JSON has no comments or code fences"));
                }
                _ => return Err(Fault::NotAnObject.at(text.line_at(self.offset))),
            };
            self.offset += 1;
        }
        if text.is_complete && self.expect != Expect::EventOrArray {
            return Err(self.malformed(text, "the array is never closed"));
        }
        Ok(None)
    }

    /// Reads the event that [`Self::seek`] has found, and gives the offset of its end, unless the text ends first.
    #[inline]
    pub fn read(
        &mut self,
        text: &JsonText,
        inputs: &Inputs,
        event: &mut Event,
    ) -> Result<Option<usize>, EventError> {
        let rest = &text.bytes[self.offset..];
        if !text.is_complete && rest.len() < self.retry_length {
            return Ok(None);
        }
        let mut json = Jiter::new(rest);
        let (at, fault) = match read_object(&mut json, inputs, event) {
            Ok(()) => match str::from_utf8(&rest[..json.current_index()]) {
                Ok(object) if object.len() > MAX_EVENT_BYTES => (0, Fault::TooLarge),
                Ok(object) => return Ok(Some(self.pass_event(object.len()))),
                Err(error) => (error.valid_up_to(), Fault::NotUtf8),
            },
            Err(error) if text.is_complete || !is_at_end(&error, &json, rest.len()) => error.locate(rest),
            Err(_) if rest.len() >= MAX_EVENT_BYTES => (0, Fault::TooLarge),
            Err(_) => {
                self.retry_length = (2 * rest.len()).min(MAX_EVENT_BYTES);
                return Ok(None);
            }
        };
        Err(fault.at(text.line_at(self.offset + at)))
    }

    #[inline]
    fn pass_event(&mut self, length: usize) -> usize {
        self.offset += length;
        self.retry_length = 0;
        if self.expect != Expect::EventOrArray {
            self.expect = Expect::CommaOrArrayEnd;
        }
        self.offset
    }

    fn malformed(&self, text: &JsonText, message: &str) -> EventError {
        let at = self.offset.min(text.bytes.trim_ascii_end().len());
        Fault::Syntax("JSON", message.into()).at(text.line_at(at))
    }
}

/// Whether more text could cure an error. Text that ends inside a number or a word reads as a wrong one.
fn is_at_end(error: &JsonError, json: &Jiter, length: usize) -> bool {
    match error {
        JsonError::Content(..) => json.current_index() >= length,
        JsonError::Syntax(error) => error.index + 1 >= length,
    }
}
