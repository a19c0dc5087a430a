//! `csv`, whose header names the columns, and `delimited`, whose positions do.

mod cells;
mod header;
mod rows;
mod suspects;
mod title;

use std::io::Read;

use self::cells::line_ends;
use self::header::{Header, Heading, RowKind};
use self::rows::Rows;
use self::suspects::{Suspects, check_delimited, suspect};
use super::Source;
use super::record::{Evidence, Writer};
use super::source::Shape;
use crate::write::json_string;
use crate::{EventError, Fault, ReadError};

/// The delimiters that are found with no setting.
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// How many rows are looked at for their decimal mark.
const SAMPLE_ROWS: usize = 1000;

pub(super) struct Table<'a> {
    source: &'a Source,
    rows: Rows<'a>,
    /// The latest header.
    header: Option<Header>,
    /// Whether there are lines above the first header.
    has_title: bool,
    suspects: Suspects,
    writer: Writer<'a>,
}

impl<'a> Table<'a> {
    pub fn open(
        source: &'a Source,
        text: Box<dyn Read + Send + 'a>,
        has_header: bool,
    ) -> Result<Self, ReadError> {
        let delimiter = source.read.delimiter.as_ref().map_or(b",".into(), |marker| marker.0.clone());
        let mut rows = Rows::open(text, delimiter)?;
        let header = if has_header { title::read_header(source, &mut rows) } else { Ok(None) };
        if has_header && !header.as_ref().is_ok_and(Option::is_some) {
            check_text(&rows.buffer)?;
        }
        let header = header?;
        let has_title = rows.line > 2;
        if has_header && header.is_none() && rows.next()?.is_some() {
            let problem = match source.read.header_line {
                Some(_) => "there is no header on the line that `read.header_line` names",
                None => "there is no header near the start",
            };
            return Err(Fault::Syntax("CSV", problem.into()).at(1).into());
        }
        let writer = Writer::new(source, &Evidence::default(), true);
        let mut table = Self { source, rows, header, has_title, suspects: Suspects::default(), writer };
        table.writer = Writer::new(source, &table.evidence(), table.rows.delimiter == b",");
        Ok(table)
    }

    /// What the first rows' numbers say.
    fn evidence(&mut self) -> Evidence {
        let (Rows { buffer, at, delimiter, complete, cells, .. }, mut evidence) =
            (&mut self.rows, Evidence::default());
        let mut rest = &buffer[*at..];
        for _ in 0..SAMPLE_ROWS {
            let Ok(length @ 1..) = cells.read(rest, delimiter, *complete) else { break };
            rest = &rest[length..];
            let Some(values) = cells.values() else { break };
            // Under another header, the numbers are in other columns.
            let kind = self.header.as_ref().map(|header| header.classify(self.source, values.clone()));
            if matches!(kind, Some(RowKind::NewHeader)) {
                break;
            }
            let Ok(group) = self.source.group(selected(self.source, self.header.as_ref(), values.clone()))
            else {
                continue;
            };
            for (index, value) in values.enumerate() {
                let key = match &self.header {
                    Some(header) => {
                        if let Some(Heading::Key(key)) = header.columns.get(index) {
                            Some(*key)
                        } else {
                            None
                        }
                    }
                    None => group.positions.get(index).copied().flatten(),
                };
                if key.and_then(|key| group.columns[key]).is_some_and(|column| column.shape == Shape::Number)
                {
                    self.source.items(value).for_each(|item| evidence.add(item));
                }
            }
        }
        evidence
    }

    pub fn fill(&mut self, out: &mut Vec<u8>, limit: usize) -> Result<bool, ReadError> {
        while out.len() < limit {
            let Some(line) = self.rows.next()? else {
                self.suspects.finish()?;
                return Ok(true);
            };
            self.take_row(line, out)?;
        }
        Ok(false)
    }

    /// Writes the row that has been read as an event, unless it is a header.
    fn take_row(&mut self, line: u64, out: &mut Vec<u8>) -> Result<(), EventError> {
        let at_line = |fault: Fault| fault.at(line);
        let values = self.rows.cells.values().ok_or_else(|| at_line(Fault::NotUtf8))?;
        if self.rows.cells.has_stray_nuls() {
            let problem = "the row has NUL characters in it; if the file is in UTF-16, say so in \
                           `read.encoding`, and if it is damaged, mend the line";
            return Err(at_line(Fault::Layout(problem.into())));
        }
        let is_wary = !self.source.read.all_rows;
        match self.header.as_ref().map(|header| header.classify(self.source, values.clone())) {
            Some(RowKind::SameHeader) => return self.suspects.finish_at_header(self.has_title),
            Some(RowKind::NewHeader) => {
                let names = values.map(Into::into).collect();
                self.header = Some(Header::new(self.source, names).map_err(at_line)?);
                return self.suspects.finish_at_header(self.has_title);
            }
            Some(RowKind::Unclear) if is_wary => {
                let problem = "the row could be a header with other columns; start a new file there, \
                               or if it is a record, set `read.all_rows`";
                return Err(at_line(Fault::Layout(problem.into())));
            }
            _ => {}
        }
        let header = self.header.as_ref();
        let group = self.source.group(selected(self.source, header, values.clone())).map_err(at_line)?;
        let width = header.map_or(group.positions.len(), |header| header.width);
        self.check_width(values.clone(), width).map_err(at_line)?;
        match header {
            Some(header) if is_wary => self.suspects.check(header, values.clone(), line)?,
            None if is_wary => check_delimited(self.source, group, values.clone()).map_err(at_line)?,
            _ => {}
        }
        self.writer.begin(line, out);
        for (index, value) in values.enumerate().take(width) {
            match (header.map(|header| &header.columns[index]), group.positions.get(index)) {
                (Some(Heading::Key(key)), _) | (None, Some(Some(key))) => {
                    self.writer.cell(group, *key, value, out).map_err(at_line)?
                }
                (Some(Heading::Extra(lead)), _) => {
                    self.writer.lead(lead, out);
                    json_string(value.as_bytes(), out);
                }
                _ => {}
            }
        }
        self.writer.end(out);
        Ok(())
    }

    /// In a row that is too long or too short, any value may be in the wrong column.
    #[inline]
    fn check_width<'t>(
        &self,
        values: impl ExactSizeIterator<Item = &'t str>,
        width: usize,
    ) -> Result<(), Fault> {
        let count = values.len();
        let counts = || {
            let values = if count == 1 { "value" } else { "values" };
            format!("the row has {count} {values}, and there are {width} columns")
        };
        if count > width && values.skip(width).any(|value| !value.is_empty()) {
            return Err(Fault::Layout(format!(
                "{}; a value with the delimiter in it needs quotes",
                counts()
            )));
        }
        let Some(header) = self.header.as_ref().filter(|_| count < width) else { return Ok(()) };
        if !self.rows.has_line_end() {
            let problem = "the last row lacks values and a line end, so it looks cut off; \
                           complete it, or if it is a footer, delete it";
            return Err(Fault::Layout(problem.into()));
        } else if self.source.read.all_rows {
            return Ok(());
        }
        Err(match header.keys().find(|(index, key)| *index >= count && self.source.needs(*key)) {
            Some((_, key)) => Fault::Layout(format!(
                "{}, so field `{}` is missing; complete it, or if it is no record, delete it",
                counts(),
                self.source.keys[key].path
            )),
            None => suspect(&counts()),
        })
    }
}

/// The value that selects a row's maps, if one does.
fn selected<'t>(
    source: &Source,
    header: Option<&Header>,
    mut values: impl Iterator<Item = &'t str>,
) -> Option<&'t str> {
    let position =
        |header: &Header| header.columns.iter().position(|column| matches!(column, Heading::Key(0)));
    values
        .nth(source.is_selected().then(|| header.map_or(Some(source.position), position))??)
        .filter(|value| !value.is_empty())
}

/// Input in another encoding is a likelier cause than a missing header.
fn check_text(sample: &[u8]) -> Result<(), EventError> {
    let broken = str::from_utf8(sample)
        .err()
        .filter(|error| error.error_len().is_some())
        .map(|error| error.valid_up_to());
    broken
        .or_else(|| memchr::memchr(0, sample))
        .map_or(Ok(()), |at| Err(Fault::NotUtf8.at(1 + line_ends(&sample[..at]))))
}
