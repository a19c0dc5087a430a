//! The rows of a table, from input that arrives in pieces.

use std::io::Read;

use regex::bytes::RegexSet;

use super::cells::{Cells, NoRow, first_line, line_ends};
use crate::read::{SAMPLE_BYTES, Unread};
use crate::{Fault, MAX_EVENT_BYTES, ReadError};

pub(super) struct Rows<'a> {
    text: Unread<'a>,
    pub buffer: Vec<u8>,
    /// Where the next row starts in the buffer.
    pub at: usize,
    /// Whether the buffer reaches the end of the input.
    pub complete: bool,
    /// The line of the next row.
    pub line: u64,
    pub delimiter: Vec<u8>,
    /// The last row that was read.
    pub cells: Cells,
    /// Where that row starts in the buffer.
    start: usize,
    /// Matches the lines that are not data.
    skip: Option<&'a RegexSet>,
}

impl<'a> Rows<'a> {
    /// Reads the start of `text`, in which the header can then be looked for.
    pub fn open(text: Unread<'a>, delimiter: Vec<u8>, skip: Option<&'a RegexSet>) -> Result<Self, ReadError> {
        let buffer = Vec::with_capacity(512);
        let mut rows = Self {
            text,
            buffer,
            at: 0,
            complete: false,
            line: 1,
            delimiter,
            cells: Cells::default(),
            start: 0,
            skip,
        };
        rows.read_more()?;
        Ok(rows)
    }

    fn read_more(&mut self) -> Result<(), ReadError> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        if self.buffer.len() >= MAX_EVENT_BYTES {
            return Err(Fault::Syntax(
                "CSV",
                "a row is longer than 100MB, so a quote is likely never closed".into(),
            )
            .at(self.line)
            .into());
        }
        // Doubling keeps a long row from being parsed over and over.
        let wanted = self.buffer.len().max(SAMPLE_BYTES);
        self.complete = self.text.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(())
    }

    /// Reads the next row that is neither blank nor skipped into `cells`, and gives its line.
    pub fn next(&mut self) -> Result<Option<u64>, ReadError> {
        while !self.complete || self.at < self.buffer.len() {
            if let Some(skip) = self.skip {
                // A line is tried before it is cut, since one that is not data can have a stray quote.
                let Some((line, length)) = first_line(&self.buffer[self.at..], self.complete) else {
                    self.read_more()?;
                    continue;
                };
                if skip.is_match(line) {
                    self.line += 1;
                    self.at += length;
                    continue;
                }
            }
            match self.cells.read(&self.buffer[self.at..], &self.delimiter, self.complete) {
                Ok(length) => {
                    let line = self.line;
                    let row = &self.buffer[self.at..self.at + length];
                    self.line += if self.cells.is_plain { 1 } else { line_ends(row) };
                    self.start = self.at;
                    self.at += length;
                    if !self.cells.is_blank() {
                        return Ok(Some(line));
                    }
                }
                Err(NoRow::NeedMore) => self.read_more()?,
                Err(NoRow::Malformed(problem)) => {
                    return Err(Fault::Syntax("CSV", problem.into()).at(self.line).into());
                }
            }
        }
        Ok(None)
    }

    /// The last row that was read, as it is written.
    pub fn row(&self) -> &str {
        let row = str::from_utf8(&self.buffer[self.start..self.at]).unwrap_or_default();
        row.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])
    }

    /// Whether the last row that was read has a line end.
    pub fn has_line_end(&self) -> bool {
        matches!(self.buffer[..self.at], [.., b'\n' | b'\r'])
    }
}
