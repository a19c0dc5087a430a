//! Finds the events in JSON input: one object, an array of them, or one after another as in JSON lines.

use jiter::{Jiter, JiterErrorType, JsonErrorType};

use crate::json_values::{Stop, read_object};
use crate::{Event, EventError, Fault, Inputs};

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// How deeply arrays and objects may nest inside an event's field. The parser sets this limit.
pub const MAX_NESTING: usize = 200;

/// What may come next, between events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    EventOrArray,
    EventOrArrayEnd,
    CommaOrArrayEnd,
    EventAfterComma,
}

/// What [`JsonEvents::next`] found.
#[derive(Debug, PartialEq, Eq)]
pub enum Next<'a> {
    /// An event, as it was written.
    Event(&'a [u8]),
    /// The input so far stops short of a whole event.
    NeedMore,
    /// The end of the input.
    End,
}

/// A place in JSON input, which may arrive in pieces.
#[derive(Debug, Default)]
pub struct JsonEvents {
    expect: Expect,
    /// Within the present piece.
    offset: usize,
    event_offset: usize,
    /// In the pieces that have been dropped.
    earlier_lines: u64,
}

impl JsonEvents {
    /// Reads the next event of `input` into `event`. `complete` says that no more input will follow.
    pub fn next<'a>(
        &mut self,
        input: &'a [u8],
        complete: bool,
        inputs: &Inputs,
        event: &mut Event,
    ) -> Result<Next<'a>, EventError> {
        loop {
            let Some(&byte) = input.get(self.offset) else {
                return match (complete, self.expect) {
                    (false, _) => Ok(Next::NeedMore),
                    (true, Expect::EventOrArray) => Ok(Next::End),
                    (true, _) => Err(self.syntax(input, "the array is never closed")),
                };
            };
            self.expect = match (byte, self.expect) {
                (b' ' | b'\t' | b'\r' | b'\n', expect) => expect,
                // Files that have been joined together keep their byte order marks.
                (0xef, Expect::EventOrArray) if input[self.offset..].starts_with(BYTE_ORDER_MARK) => {
                    self.offset += BYTE_ORDER_MARK.len() - 1;
                    self.expect
                }
                (0xef, _) if !complete && input.len() - self.offset < BYTE_ORDER_MARK.len() => {
                    return Ok(Next::NeedMore);
                }
                (b'[', Expect::EventOrArray) => Expect::EventOrArrayEnd,
                (b']', Expect::EventOrArrayEnd | Expect::CommaOrArrayEnd) => Expect::EventOrArray,
                (b',', Expect::CommaOrArrayEnd) => Expect::EventAfterComma,
                (_, Expect::CommaOrArrayEnd) => return Err(self.syntax(input, "expected `,` or `]`")),
                (b']', Expect::EventAfterComma) => return Err(self.syntax(input, "trailing comma")),
                (b'{', _) => return self.read_event(input, complete, inputs, event),
                (b'/' | b'#' | b'`', _) => {
                    return Err(self.syntax(input, "JSON has no comments or code fences"));
                }
                _ => return Err(self.error(input, self.offset, Fault::NotAnObject)),
            };
            self.offset += 1;
        }
    }

    /// Where in the input the last event started.
    pub fn event_offset(&self) -> usize {
        self.event_offset
    }

    /// Drops from `input` what has been read, before more is added to it.
    pub fn drop_read(&mut self, input: &mut Vec<u8>) {
        self.earlier_lines = self.line_at(input, self.offset) - 1;
        input.drain(..self.offset);
        (self.offset, self.event_offset) = (0, 0);
    }

    fn read_event<'a>(
        &mut self,
        input: &'a [u8],
        complete: bool,
        inputs: &Inputs,
        event: &mut Event,
    ) -> Result<Next<'a>, EventError> {
        let rest = &input[self.offset..];
        let mut json = Jiter::new(rest);
        self.event_offset = self.offset;
        let (at, fault) = match read_object(&mut json, inputs, event) {
            Ok(()) => match str::from_utf8(&rest[..json.current_index()]) {
                Ok(text) => {
                    self.offset += text.len();
                    if self.expect != Expect::EventOrArray {
                        self.expect = Expect::CommaOrArrayEnd;
                    }
                    return Ok(Next::Event(text.as_bytes()));
                }
                Err(error) => (error.valid_up_to(), Fault::NotUtf8),
            },
            // The piece may end inside a number or a word, which then reads as a wrong one.
            Err(Stop::Fault(..)) if !complete && json.current_index() >= rest.len() => {
                return Ok(Next::NeedMore);
            }
            Err(Stop::Syntax(error)) if !complete && error.index + 1 >= rest.len() => {
                return Ok(Next::NeedMore);
            }
            Err(Stop::Fault(at, fault)) => (at, fault),
            Err(Stop::Syntax(error)) => syntax_fault(rest, error.index, error.error_type),
        };
        Err(self.error(input, self.offset + at, fault))
    }

    fn syntax(&self, input: &[u8], message: &str) -> EventError {
        self.error(
            input,
            self.offset.min(input.trim_ascii_end().len()),
            Fault::Syntax("JSON", message.into()),
        )
    }

    fn error(&self, input: &[u8], at: usize, fault: Fault) -> EventError {
        EventError { line: self.line_at(input, at), fault }
    }

    /// The line that an offset in `input` lies on.
    pub fn line_at(&self, input: &[u8], at: usize) -> u64 {
        self.earlier_lines + memchr::memchr_iter(b'\n', &input[..at.min(input.len())]).count() as u64 + 1
    }
}

impl Inputs {
    /// Reads an event that [`JsonEvents`] has found. A fault comes with its offset in that.
    pub fn read(&self, json: &[u8], event: &mut Event) -> Result<(), (usize, Fault)> {
        read_object(&mut Jiter::new(json), self, event).map_err(|stop| match stop {
            Stop::Fault(at, fault) => (at, fault),
            Stop::Syntax(error) => syntax_fault(json, error.index, error.error_type),
        })
    }
}

/// A parser notices an unfinished line only on the next one, so the blame goes to the text before.
fn syntax_fault(event: &[u8], at: usize, error: JiterErrorType) -> (usize, Fault) {
    let before = event[..at.min(event.len())].trim_ascii_end();
    let at = if event.get(at).is_none_or(|byte| *byte == b'{') { before.len().saturating_sub(1) } else { at };
    let fault = match error {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => Fault::TooDeep,
        JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => Fault::NotUtf8,
        other => Fault::Syntax("JSON", other.to_string()),
    };
    (at, fault)
}
