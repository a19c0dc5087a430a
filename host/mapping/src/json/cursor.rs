//! Finds the events in JSON input: one object, an array of them, or one after another as in JSON lines.

use std::borrow::Cow;
use std::cell::OnceCell;

use jiter::Jiter;

use super::{BYTE_ORDER_MARK, JsonError, LONGEST_WORD, read_object, replace_non_finite};
use crate::{Event, EventError, Fault, Inputs, MAX_EVENT_BYTES};

/// The part of some JSON input that is in memory.
#[derive(Debug, Default)]
pub(crate) struct JsonText<'a> {
    given: Cow<'a, [u8]>,
    /// The same with its non-finite numbers replaced, once one has been met. The text before that one is unchanged.
    mended: OnceCell<Vec<u8>>,
    /// True if no more input will follow.
    pub is_complete: bool,
    /// How many lines ended in the text that has been dropped.
    earlier_lines: u64,
}

impl<'a> JsonText<'a> {
    pub fn whole(text: Cow<'a, [u8]>) -> Self {
        Self { given: text, is_complete: true, ..Self::default() }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.mended.get().map_or(&self.given, Vec::as_slice)
    }

    /// The line that an offset lies on.
    pub fn line_at(&self, offset: usize) -> u64 {
        let before = &self.bytes()[..offset.min(self.bytes().len())];
        self.earlier_lines + memchr::memchr_iter(b'\n', before).count() as u64 + 1
    }

    /// Drops the text that `cursor` has passed, and adds `more` to the rest.
    pub fn advance(&mut self, cursor: &mut JsonCursor, more: Vec<u8>) {
        if let Some(mended) = self.mended.take() {
            self.given = mended.into();
        }
        let passed = std::mem::take(&mut cursor.offset);
        self.earlier_lines = self.line_at(passed) - 1;
        if passed == self.given.len() {
            self.given = more.into();
        } else {
            let bytes = self.given.to_mut();
            bytes.drain(..passed);
            bytes.extend_from_slice(&more);
        }
    }

    /// Replaces the non-finite numbers after an offset. Returns true if that has changed the text.
    #[cold]
    fn mend(&self, from: usize) -> bool {
        self.mended.get().is_none()
            && replace_non_finite(&self.given, from).is_some_and(|mended| self.mended.set(mended).is_ok())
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
    has_passed_event: bool,
}

impl JsonCursor {
    /// Moves to the start of the next event and gives its offset, unless the text ends first.
    #[inline]
    pub fn seek(&mut self, text: &JsonText) -> Result<Option<usize>, EventError> {
        let input = text.bytes();
        while let Some(&byte) = input.get(self.offset) {
            self.expect = match (byte, self.expect) {
                (b' ' | b'\t' | b'\r' | b'\n', expect) => expect,
                // Controllers send their buffers whole, with NULs after the text.
                (0, Expect::EventOrArray) if self.has_passed_event => self.expect,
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
        let rest = &text.bytes()[self.offset..];
        if !text.is_complete && rest.len() < self.retry_length {
            return Ok(None);
        }
        let mut json = Jiter::new(rest);
        // An event may be read again, and its times must count only once.
        let clocks = (!event.clocks.is_empty()).then(|| event.clocks.clone());
        let read = read_object(&mut json, inputs, event);
        if read.is_err() {
            event.clocks = clocks.unwrap_or_default();
        }
        let (at, fault) = match read {
            Ok(()) => match str::from_utf8(&rest[..json.current_index()]) {
                Ok(object) if object.len() > MAX_EVENT_BYTES => (0, Fault::TooLarge),
                Ok(object) => return Ok(Some(self.pass_event(object.len()))),
                Err(error) => (error.valid_up_to(), Fault::NotUtf8),
            },
            Err(error) if text.is_complete || !is_at_end(&error, &json, rest.len()) => match error {
                JsonError::Syntax(_) if text.mend(self.offset) => return self.read(text, inputs, event),
                error => error.locate(rest),
            },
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
        self.has_passed_event = true;
        if self.expect != Expect::EventOrArray {
            self.expect = Expect::CommaOrArrayEnd;
        }
        self.offset
    }

    fn malformed(&self, text: &JsonText, message: &str) -> EventError {
        let at = self.offset.min(text.bytes().trim_ascii_end().len());
        Fault::Syntax("JSON", message.into()).at(text.line_at(at))
    }
}

/// Whether more text could cure an error. Text that ends inside a number or a word reads as a wrong one.
fn is_at_end(error: &JsonError, json: &Jiter, length: usize) -> bool {
    match error {
        JsonError::Content(..) => json.current_index() >= length,
        JsonError::Syntax(error) => error.index + LONGEST_WORD >= length,
    }
}
