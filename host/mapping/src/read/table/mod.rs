//! `csv`, whose header names the columns, and `delimited`, whose positions do.

mod cells;
mod header;
mod non_records;
mod rows;
mod title;

use self::cells::line_ends;
use self::header::{Header, Heading, RowKind};
use self::non_records::{NonRecords, check_delimited, doubtful_row};
use self::rows::Rows;
use super::Unread;
use super::cell_writer::{CellWriter, MarksSeen};
use super::flat::{FlatEvents, Kind};
use super::record_schema::RecordSchema;
use super::schema::{Group, SELECTOR_KEY, Shape};
use crate::{EventError, Fault, ReadError};

/// The delimiters that are found with no setting.
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// How many rows are looked at for their decimal mark.
const SAMPLE_ROWS: usize = 1000;

pub(super) struct TableParser<'a> {
    schema: RecordSchema<'a>,
    rows: Rows<'a>,
    /// The latest header.
    header: Option<Header>,
    /// The key of that header's first extra column, once its names are in the piece that is being filled.
    first_extra: Option<usize>,
    /// Whether there are lines above the first header.
    has_title: bool,
    non_records: NonRecords,
    writer: CellWriter<'a>,
}

impl<'a> TableParser<'a> {
    pub fn open(schema: RecordSchema<'a>, text: Unread<'a>, has_header: bool) -> Result<Self, ReadError> {
        let delimiter = schema.read.delimiter.as_ref().map_or(b",".into(), |marker| marker.0.clone());
        let mut rows = Rows::open(text, delimiter)?;
        let header = if has_header { title::read_header(&schema, &mut rows) } else { Ok(None) };
        if has_header && !header.as_ref().is_ok_and(Option::is_some) {
            check_text(&rows.buffer)?;
        }
        let header = header?;
        let has_title = rows.line > 2;
        if has_header && header.is_none() && rows.next()?.is_some() {
            let problem = match schema.read.header_line {
                Some(_) => "there is no header on the line that `read.header_line` names",
                None => "there is no header near the start",
            };
            return Err(Fault::Syntax("CSV", problem.into()).at(1).into());
        }
        let marks_seen = sample_marks(&schema, header.as_ref(), &mut rows);
        let writer = CellWriter::new(schema.schema, &marks_seen, rows.delimiter == b",");
        Ok(Self {
            schema,
            rows,
            header,
            first_extra: None,
            has_title,
            non_records: NonRecords::default(),
            writer,
        })
    }

    /// Adds events until `out` has the size `limit`. Returns true if the table has ended.
    pub fn fill(&mut self, out: &mut FlatEvents, limit: usize) -> Result<bool, ReadError> {
        self.first_extra = None;
        while out.size() < limit {
            let Some(line) = self.rows.next()? else {
                self.non_records.finish()?;
                return Ok(true);
            };
            self.take_row(line, out)?;
        }
        Ok(false)
    }

    /// Adds the row that has been read as an event, unless it is a header.
    fn take_row(&mut self, line: u64, out: &mut FlatEvents) -> Result<(), EventError> {
        let at_line = |fault: Fault| fault.at(line);
        let schema = &self.schema;
        let values = self.rows.cells.values().ok_or_else(|| at_line(Fault::NotUtf8))?;
        if self.rows.cells.has_stray_nuls() {
            let problem = "the row has NUL characters in it; if the file is in UTF-16, say so in \
                           `read.encoding`, and if it is damaged, mend the line";
            return Err(at_line(Fault::Layout(problem.into())));
        }
        let checks_rows = !schema.read.all_rows;
        match self.header.as_ref().map(|header| header.classify(schema, values.clone())) {
            Some(RowKind::SameHeader) => return self.non_records.finish_at_header(self.has_title),
            Some(RowKind::NewHeader) => {
                let names = values.map(Into::into).collect();
                self.header = Some(Header::new(schema, names).map_err(at_line)?);
                self.first_extra = None;
                return self.non_records.finish_at_header(self.has_title);
            }
            Some(RowKind::Unclear) if checks_rows => {
                let problem = "the row could be a header with other columns; start a new file there, \
                               or if it is a record, set `read.all_rows`";
                return Err(at_line(Fault::Layout(problem.into())));
            }
            _ => {}
        }
        let group = group_of_row(schema, self.header.as_ref(), values.clone()).map_err(at_line)?;
        let Some(header) = &self.header else {
            self.check_width(values.clone(), schema.positions(group).count()).map_err(at_line)?;
            if checks_rows {
                check_delimited(schema, group, values.clone()).map_err(at_line)?;
            }
            out.begin(line);
            for (key, value) in schema.positions(group).zip(values) {
                let Some(key) = key else { continue };
                self.writer.field(group, key, value, out).map_err(at_line)?;
            }
            return Ok(());
        };
        self.check_width(values.clone(), header.width).map_err(at_line)?;
        if checks_rows {
            self.non_records.check(header, values.clone(), line)?;
        }
        let first_extra = *self.first_extra.get_or_insert_with(|| out.add_extra_names(&header.extra_names));
        out.begin(line);
        for (heading, value) in header.columns[..header.width].iter().zip(values) {
            match heading {
                Heading::Key(key) => self.writer.field(group, *key, value, out).map_err(at_line)?,
                Heading::Extra(number) => out.push(first_extra + number, Kind::Extra, value),
                Heading::Ignored => {}
            }
        }
        Ok(())
    }

    /// Rejects a row that is too long or too short, since any of its values may be in the wrong column.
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
        } else if self.schema.read.all_rows {
            return Ok(());
        }
        Err(match header.keys().find(|(index, key)| *index >= count && self.schema.needs(*key)) {
            Some((_, key)) => Fault::Layout(format!(
                "{}, so field `{}` is missing; complete it, or if it is no record, delete it",
                counts(),
                self.schema.keys[key].path
            )),
            None => doubtful_row(&counts()),
        })
    }
}

/// The decimal marks that the first rows' numbers show. It leaves `rows` where it is.
fn sample_marks(schema: &RecordSchema, header: Option<&Header>, rows: &mut Rows) -> MarksSeen {
    let mut seen = MarksSeen::default();
    let mut rest = &rows.buffer[rows.at..];
    for _ in 0..SAMPLE_ROWS {
        let Ok(length @ 1..) = rows.cells.read(rest, &rows.delimiter, rows.complete) else { break };
        rest = &rest[length..];
        let Some(values) = rows.cells.values() else { break };
        // Under another header, the numbers are in other columns.
        if let Some(RowKind::NewHeader) = header.map(|header| header.classify(schema, values.clone())) {
            break;
        }
        let Ok(group) = group_of_row(schema, header, values.clone()) else { continue };
        let mut positions = schema.positions(group);
        for (index, value) in values.enumerate() {
            let key = header.map_or_else(|| positions.next().flatten(), |header| header.key_at(index));
            if key.and_then(|key| group.columns[key]).is_some_and(|column| column.shape == Shape::Number) {
                for item in schema.items(value) {
                    seen.add(item);
                }
            }
        }
    }
    seen
}

/// The maps that a row is for.
#[inline]
fn group_of_row<'a, 't>(
    schema: &RecordSchema<'a>,
    header: Option<&Header>,
    mut values: impl Iterator<Item = &'t str>,
) -> Result<&'a Group, Fault> {
    let position = match header {
        _ if !schema.has_selector() => None,
        Some(header) => header.keys().find(|(_, key)| *key == SELECTOR_KEY).map(|(index, _)| index),
        None => Some(schema.selector_position),
    };
    schema.group_for(position.and_then(|position| values.nth(position)).filter(|value| !value.is_empty()))
}

/// Rejects a sample that is not UTF-8. Where no header is found, that is the likelier cause.
fn check_text(sample: &[u8]) -> Result<(), EventError> {
    let broken = str::from_utf8(sample)
        .err()
        .filter(|error| error.error_len().is_some())
        .map(|error| error.valid_up_to());
    broken
        .or_else(|| memchr::memchr(0, sample))
        .map_or(Ok(()), |at| Err(Fault::NotUtf8.at(1 + line_ends(&sample[..at]))))
}
