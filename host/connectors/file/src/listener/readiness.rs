//! Decides whether a file is complete, from its writer, its last bytes and how long it has rested.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use towline_connector::files::RecordEnd;

use super::writers::Writer;

/// A closed file that ends within a record may be between two appends, so it must rest this many times `settle`.
const BETWEEN_APPENDS: u32 = 3;
/// A file that ends within a record rests this many times `settle` if its writer cannot be seen at all.
const INVISIBLE_WRITER: u32 = 15;
/// After this many times `settle`, a writer that has not been seen to close its file is no longer waited for in silence.
const UNCLOSED_WRITER: u32 = 30;

/// How a file ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Whole,
    /// The file is empty, or ends within a record.
    Cut,
    /// Its format has no mark at the end, or it cannot be read.
    Unmarked,
}

/// Whether a file can be taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Complete,
    /// The file will soon be complete unless it changes, so newer files wait for it.
    Resting,
    /// The file is being written, and newer files may pass it.
    InUse,
    /// Only a guess could call it complete, so it stays until an operator or its writer acts.
    Doubtful,
}

impl Ending {
    /// How the first `length` bytes of a file end.
    pub fn of(file: Option<&File>, length: u64, record_end: RecordEnd) -> Self {
        let mut end = [0; 2];
        if length == 0 {
            return Self::Cut;
        } else if file.is_none_or(|file| file.read_at(&mut end, length.saturating_sub(2)).is_err()) {
            return Self::Unmarked;
        }
        // In little-endian UTF-16, a zero byte follows the last character.
        let last = if end[1] == 0 { end[0] } else { end[1] };
        match (record_end, last) {
            (RecordEnd::Unmarked, _) => Self::Unmarked,
            // The last two are EBCDIC's new line and DOS's end of file.
            (_, b'\n' | b'\r' | 0x15 | 0x1a) => Self::Whole,
            (RecordEnd::Bracket, b'}' | b']' | b'>') => Self::Whole,
            _ => Self::Cut,
        }
    }
}

impl Readiness {
    /// Judges a file that has `rested` for at least `settle`.
    pub fn of(writer: Writer, ending: Ending, rested: Duration, settle: Duration) -> Self {
        let has_rested = |times: u32| rested >= settle.saturating_mul(times);
        match (writer, ending) {
            (Writer::Open, _) => Self::InUse,
            (Writer::Unclosed, _) if !has_rested(UNCLOSED_WRITER) => Self::InUse,
            // Any rows that follow are read from `done`.
            (Writer::Unclosed, Ending::Whole) => Self::Complete,
            (Writer::Unclosed, _) => Self::Doubtful,
            (_, Ending::Whole | Ending::Unmarked) => Self::Complete,
            (_, Ending::Cut) if !has_rested(BETWEEN_APPENDS) => Self::Resting,
            (Writer::Invisible, Ending::Cut) if !has_rested(INVISIBLE_WRITER) => Self::Resting,
            (Writer::Unknown, Ending::Cut) => Self::Doubtful,
            (Writer::Finished | Writer::Invisible, Ending::Cut) => Self::Complete,
        }
    }
}
