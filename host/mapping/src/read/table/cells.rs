//! Cuts one row of delimited text into cells. The `csv` crate cannot do this job: it takes one-byte delimiters
//! alone, lets an unclosed quote swallow the rest of a file, and does not tell which values were quoted.

use std::ops::Range;

use crate::json::BYTE_ORDER_MARK;

/// As many as a spreadsheet can have.
const MAX_COLUMNS: usize = 16_384;

/// A row's values, without their quotes or the spaces around them.
pub(crate) struct Cells {
    text: Vec<u8>,
    ranges: Vec<Range<usize>>,
    /// True if the row is one line with no quote and no NUL, which is then its `text`.
    pub is_plain: bool,
}

/// Why no row could be read.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NoRow {
    /// The input so far ends within the row.
    NeedMore,
    Malformed(&'static str),
}

impl Default for Cells {
    /// Has room for a usual row. Where each row comes alone, growing by steps would cost more than reading it.
    fn default() -> Self {
        Self { text: Vec::with_capacity(512), ranges: Vec::with_capacity(32), is_plain: false }
    }
}

impl Cells {
    /// Reads the row that `input` starts with, and gives its length with its line end.
    pub fn read(&mut self, input: &[u8], delimiter: &[u8], complete: bool) -> Result<usize, NoRow> {
        self.text.clear();
        self.ranges.clear();
        if let [delimiter] = delimiter
            && let Some(length) = self.read_plain(input, *delimiter)
        {
            self.is_plain = true;
            return Ok(length);
        }
        self.is_plain = false;
        self.ranges.clear();
        let is_space = |byte: &u8| matches!(byte, b' ' | b'\t') && *byte != delimiter[0];
        let skip_spaces = |at: usize| at + input[at..].iter().take_while(|byte| is_space(byte)).count();
        // Files that have been joined together keep their byte order marks.
        let mut at = if input.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        while self.ranges.len() < MAX_COLUMNS {
            let start = self.text.len();
            at = skip_spaces(at);
            if input.get(at) == Some(&b'"') {
                at = skip_spaces(self.read_quoted(input, at + 1, complete)?);
            } else {
                let value = &input[at..at + unquoted_length(&input[at..], delimiter)];
                at += value.len();
                // Files write `="007"` to keep a spreadsheet from dropping leading zeros.
                let value = match value {
                    [b'=', b'"', inner @ .., b'"'] if !inner.contains(&b'"') => inner,
                    _ => value,
                };
                self.text.extend_from_slice(
                    &value[..value.len() - value.iter().rev().take_while(|byte| is_space(byte)).count()],
                );
            }
            self.ranges.push(start..self.text.len());
            // A byte between values keeps two broken characters from passing for a whole one.
            self.text.push(b',');
            match &input[at..] {
                rest if rest.starts_with(delimiter) => at += delimiter.len(),
                [b'\n', ..] => return Ok(at + 1),
                rest if !complete && rest.len() <= delimiter.len() => return Err(NoRow::NeedMore),
                [b'\r', b'\n', ..] => return Ok(at + 2),
                [b'\r', ..] => return Ok(at + 1),
                [] => return Ok(at),
                _ => {
                    return Err(NoRow::Malformed(
                        "text follows a closing quote; a quote within quotes is written twice",
                    ));
                }
            }
        }
        Err(NoRow::Malformed("a row has more than the limit of 16,384 values"))
    }

    /// Reads a row that needs no unquoting, as most do, with one pass and one copy. Gives `None` for any other.
    #[inline]
    fn read_plain(&mut self, input: &[u8], delimiter: u8) -> Option<usize> {
        let end = memchr::memchr3(b'\n', b'\r', b'"', input)?;
        let length = match input[end..] {
            [b'\n', ..] => end + 1,
            [b'\r', b'\n', ..] => end + 2,
            _ => return None,
        };
        let line = &input[..end];
        if line.starts_with(BYTE_ORDER_MARK) || memchr::memchr(0, line).is_some() {
            return None;
        }
        let mut start = 0;
        for end in memchr::memchr_iter(delimiter, line).take(MAX_COLUMNS) {
            self.ranges.push(without_spaces(line, start..end));
            start = end + 1;
        }
        self.ranges.push(without_spaces(line, start..line.len()));
        (self.ranges.len() <= MAX_COLUMNS).then(|| self.text.extend_from_slice(line))?;
        Some(length)
    }

    /// Reads a quoted value that starts at `at`, and gives the offset after its closing quote.
    fn read_quoted(&mut self, input: &[u8], mut at: usize, complete: bool) -> Result<usize, NoRow> {
        loop {
            let unclosed =
                if complete { NoRow::Malformed("a quote is never closed") } else { NoRow::NeedMore };
            let quote = at + memchr::memchr(b'"', &input[at..]).ok_or(unclosed)?;
            let is_doubled = input.get(quote + 1) == Some(&b'"');
            self.text.extend_from_slice(&input[at..quote + usize::from(is_doubled)]);
            if !is_doubled {
                return Ok(quote + 1);
            }
            at = quote + 2;
        }
    }

    pub fn is_blank(&self) -> bool {
        // DOS ends a file with Ctrl-Z.
        self.ranges.iter().all(|range| matches!(self.text[range.clone()], [] | [0x1a]))
    }

    /// The values, or `None` if they are not UTF-8.
    pub fn values(&self) -> Option<impl ExactSizeIterator<Item = &str> + Clone> {
        let text = str::from_utf8(&self.text).ok()?;
        Some(self.ranges.iter().map(move |range| text.get(range.clone()).unwrap_or_default()))
    }

    /// The values, with a replacement character for what is not text.
    pub fn lossy_values(&self) -> Vec<String> {
        self.ranges.iter().map(|range| String::from_utf8_lossy(&self.text[range.clone()]).into()).collect()
    }

    /// Whether it has NULs that are not the padding at a value's end, or has nothing else.
    #[inline]
    pub fn has_stray_nuls(&self) -> bool {
        if self.is_plain || memchr::memchr(0, &self.text).is_none() {
            return false;
        }
        let has_text_after_nul = |range: &Range<usize>| {
            self.text[range.clone()].iter().skip_while(|byte| **byte != 0).any(|byte| *byte != 0)
        };
        self.text.iter().all(|byte| matches!(byte, 0 | b',')) || self.ranges.iter().any(has_text_after_nul)
    }
}

#[inline(always)]
fn without_spaces(line: &[u8], mut range: Range<usize>) -> Range<usize> {
    while let [b' ' | b'\t', ..] = line[range.clone()] {
        range.start += 1;
    }
    while let [.., b' ' | b'\t'] = line[range.clone()] {
        range.end -= 1;
    }
    range
}

/// The first line of `text` without its end, and its length with that, unless `text` stops short of the end.
pub(super) fn first_line(text: &[u8], is_complete: bool) -> Option<(&[u8], usize)> {
    let end = memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len());
    let length = match text[end..] {
        [] | [b'\r'] if !is_complete => return None,
        [] => end,
        [b'\r', b'\n', ..] => end + 2,
        _ => end + 1,
    };
    Some((text[..end].strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text[..end]), length))
}

fn unquoted_length(input: &[u8], delimiter: &[u8]) -> usize {
    let ends = |at: &usize| matches!(input[*at], b'\r' | b'\n') || input[*at..].starts_with(delimiter);
    memchr::memchr3_iter(delimiter[0], b'\r', b'\n', input).find(ends).unwrap_or(input.len())
}

/// Where each line of `text` starts. A line can end in any of the three ways.
pub(super) fn line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    let is_end = |at: &usize| text[*at] == b'\n' || text.get(at + 1) != Some(&b'\n');
    [0].into_iter().chain(memchr::memchr2_iter(b'\n', b'\r', text).filter(is_end).map(|at| at + 1))
}

/// How many lines end in `text`.
pub(crate) fn line_ends(text: &[u8]) -> u64 {
    line_starts(text).count() as u64 - 1
}

/// Whether a value starts as a number, a date or a time does. Headings and units seldom do.
#[inline]
pub(super) fn starts_with_digit(value: &str) -> bool {
    matches!(value.as_bytes(), [b'0'..=b'9', ..] | [b'-' | b'+' | b'.', b'0'..=b'9', ..])
}
