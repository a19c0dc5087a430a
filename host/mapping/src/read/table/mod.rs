//! `csv`, whose header names the columns, and `delimited`, whose positions do.

mod cells;
mod header;
mod labels;
mod non_records;
mod rows;
mod title;

use self::cells::first_line;
pub(crate) use self::cells::{Cells, NoRow, line_ends};
use self::header::{Header, Heading, RowKind};
use self::labels::{Labels, TitleLine};
use self::non_records::{NonRecords, check_delimited, doubtful_row};
use self::rows::Rows;
use super::Unread;
use super::cell_writer::{CellWriter, MarksSeen};
use super::flat::{FlatEvents, Kind};
use super::keys::Keys;
use super::record_schema::RecordSchema;
use super::schema::{Group, SELECTOR_KEY, Shape};
use crate::{EventError, Fault, ReadError};

/// The delimiters that are found with no setting.
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// How many rows are looked at for their decimal mark.
const SAMPLE_ROWS: usize = 1000;

pub(super) fn has_labels(keys: &Keys) -> bool {
    Labels::new(keys).is_some()
}

pub(super) struct TableParser<'a> {
    schema: RecordSchema<'a>,
    rows: Rows<'a>,
    /// The latest header.
    header: Option<Header>,
    /// The key of that header's first extra column, once its names are in the piece that is being filled.
    first_extra: Option<usize>,
    /// Whether there are lines above the first header.
    has_title: bool,
    /// What the maps read from a title, if anything.
    labels: Option<Labels>,
    /// True if the next row is the first under a later title.
    starts_report: bool,
    /// With no header, the latest row's maps and the key at each of their positions.
    positions: Option<(&'a Group, Vec<Option<usize>>)>,
    non_records: NonRecords,
    writer: CellWriter<'a>,
}

impl<'a> TableParser<'a> {
    pub fn open(schema: RecordSchema<'a>, text: Unread<'a>, has_header: bool) -> Result<Self, ReadError> {
        let delimiter = schema.read.delimiter.as_ref().map_or(b",".into(), |marker| marker.0.clone());
        let mut rows = Rows::open(text, delimiter, schema.schema.skip.as_ref())?;
        let mut labels = Labels::new(&schema.keys).filter(|_| has_header);
        let header =
            if has_header { title::read_header(&schema, &mut rows, labels.as_mut()) } else { Ok(None) };
        if has_header && !header.as_ref().is_ok_and(Option::is_some) {
            // Where no header is found, another encoding is the likelier cause.
            title::check_text(&rows.buffer)?;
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
        let marks_seen = sample_marks(&schema, header.as_ref(), labels.as_ref(), &mut rows);
        let writer = CellWriter::new(schema.schema, &marks_seen, rows.delimiter == b",");
        Ok(Self {
            schema,
            rows,
            header,
            first_extra: None,
            has_title,
            labels,
            starts_report: false,
            positions: None,
            non_records: NonRecords::default(),
            writer,
        })
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    /// Adds events until `out` has the size `limit`. Returns true if the table has ended.
    pub fn fill(&mut self, out: &mut FlatEvents, limit: usize) -> Result<bool, ReadError> {
        self.first_extra = None;
        while out.size() < limit {
            let Some(line) = self.rows.next()? else {
                self.labels.as_ref().map_or(Ok(()), Labels::check_no_title)?;
                self.non_records.finish()?;
                return Ok(true);
            };
            if self.rows.cells.has_stray_nuls() {
                let problem = "the row has NUL characters in it; if the file is in UTF-16, say so in \
                               `read.encoding`, and if it is damaged, mend the line";
                return Err(Fault::Layout(problem.into()).at(line).into());
            } else if self.header.is_some() {
                self.take_row(line, out)?;
            } else {
                self.take_delimited_row(line, out).map_err(|fault| fault.at(line))?;
            }
        }
        Ok(false)
    }

    fn take_delimited_row(&mut self, line: u64, out: &mut FlatEvents) -> Result<(), Fault> {
        let schema = &self.schema;
        let values = self.rows.cells.values().ok_or(Fault::NotUtf8)?;
        let group = group_of_row(schema, None, None, values.clone())?;
        self.positions.take_if(|(other, _)| !std::ptr::eq(*other, group));
        let (_, positions) = self.positions.get_or_insert_with(|| (group, schema.positions(group).collect()));
        // A map that reads only the row's own text has no columns.
        if !positions.is_empty() || schema.keys.own_text.is_none() {
            check_not_too_long(values.clone(), positions.len())?;
        }
        if !schema.read.all_rows {
            check_delimited(schema, positions, values.clone())?;
        }
        out.begin(line);
        for (key, value) in positions.iter().zip(values) {
            let Some(key) = key else { continue };
            self.writer.field(group, *key, value, out)?;
        }
        schema.keys.own_text.map_or(Ok(()), |key| self.writer.field(group, key, self.rows.row(), out))
    }

    /// Adds the row that has been read as an event, unless it is a header or a line of a title.
    fn take_row(&mut self, line: u64, out: &mut FlatEvents) -> Result<(), EventError> {
        let at_line = |fault: Fault| fault.at(line);
        let schema = &self.schema;
        let Some(header) = &self.header else { return Ok(()) };
        let values = self.rows.cells.values().ok_or_else(|| at_line(Fault::NotUtf8))?;
        let is_label = |labels: &Labels| labels.is_label(values.clone().next().unwrap_or_default());
        let kind = match header.classify(schema, values.clone()) {
            RowKind::Unclear
                if self.labels.as_ref().is_some_and(|labels| labels.awaits_header() && !is_label(labels)) =>
            {
                RowKind::NewHeader
            }
            kind => kind,
        };
        if let RowKind::SameHeader | RowKind::NewHeader = kind {
            let names = matches!(kind, RowKind::NewHeader).then(|| values.map(Into::into).collect());
            self.starts_report |= self.labels.as_ref().is_some_and(Labels::awaits_header);
            return self.take_header(names, line);
        } else if let Some(labels) = &mut self.labels {
            if is_label(labels) {
                let cells = values.map(Into::into).collect();
                return labels.take_line(TitleLine { number: line, text: self.rows.row().into(), cells });
            }
            labels.check_no_title()?;
        }
        if matches!(kind, RowKind::Unclear) && !schema.read.all_rows {
            let problem = "the row could be a header with other columns; start a new file there, \
                           or if it is a record, set `read.all_rows`";
            return Err(at_line(Fault::Layout(problem.into())));
        }
        let group =
            group_of_row(schema, Some(header), self.labels.as_ref(), values.clone()).map_err(at_line)?;
        if values.len() != header.width {
            self.check_width(header, &values.clone().collect::<Vec<_>>()).map_err(at_line)?;
        }
        if !schema.read.all_rows {
            self.non_records.check(header, values.clone(), line)?;
        }
        let first_extra = *self.first_extra.get_or_insert_with(|| out.add_extra_names(&header.extra_names));
        out.begin(line);
        if std::mem::take(&mut self.starts_report) {
            out.mark_new_report();
        }
        for (heading, value) in header.columns[..header.width].iter().zip(values) {
            match heading {
                Heading::Key(key) => self.writer.field(group, *key, value, out).map_err(at_line)?,
                Heading::Extra(number) => out.push(first_extra + number, Kind::Extra, value),
                Heading::Ignored => {}
            }
        }
        for (key, value) in self.labels.iter().flat_map(|labels| &labels.values) {
            self.writer.field(group, *key, value, out).map_err(at_line)?;
        }
        let Some(key) = schema.keys.own_text else { return Ok(()) };
        self.writer.field(group, key, self.rows.row(), out).map_err(at_line)
    }

    /// Takes a later header, with its `names` if they differ from those before.
    fn take_header(&mut self, names: Option<Vec<String>>, line: u64) -> Result<(), EventError> {
        if let Some(names) = names {
            self.header = Some(Header::new(&self.schema, names).map_err(|fault| fault.at(line))?);
            self.first_extra = None;
        }
        if let Some(labels) = &mut self.labels {
            labels.take_header(&String::from_utf8_lossy(&self.rows.delimiter))?;
        }
        self.non_records.finish_at_header(self.has_title)
    }

    /// Rejects a row that is too long or too short, since any of its values may be in the wrong column.
    fn check_width(&self, header: &Header, values: &[&str]) -> Result<(), Fault> {
        let count = values.len();
        if count > header.width {
            // A header that ends with a delimiter has a column with no heading, unless that could hold the decimals of
            // the number before it.
            let is_digits = |value: &str| value.bytes().all(|byte| byte.is_ascii_digit());
            let could_be_decimals = self.rows.delimiter == b","
                && is_digits(values[header.width])
                && values[..header.width]
                    .iter()
                    .any(|value| !value.is_empty() && is_digits(value.trim_start_matches('-')));
            let is_unnamed = count == header.names.len() && !could_be_decimals;
            return if is_unnamed {
                Ok(())
            } else {
                check_not_too_long(values.iter().copied(), header.width)
            };
        } else if !self.rows.has_line_end() {
            let problem = "the last row lacks values and a line end, so it looks cut off; \
                           complete it, or if it is a footer, leave it out with `read.skip`";
            return Err(Fault::Layout(problem.into()));
        } else if self.schema.read.all_rows {
            return Ok(());
        }
        Err(match header.keys().find(|(index, key)| *index >= count && self.schema.needs(*key)) {
            Some((_, key)) => Fault::Layout(format!(
                "{}, so field `{}` is missing; complete it, or if it is no record, leave it out with `read.skip`",
                counts(count, header.width),
                self.schema.keys[key].path
            )),
            None => doubtful_row(&counts(count, header.width)),
        })
    }
}

#[inline]
fn check_not_too_long<'t>(values: impl ExactSizeIterator<Item = &'t str>, width: usize) -> Result<(), Fault> {
    let count = values.len();
    if count > width && values.skip(width).any(|value| !value.is_empty()) {
        return Err(Fault::Layout(format!(
            "{}; a value with the delimiter in it needs quotes",
            counts(count, width)
        )));
    }
    Ok(())
}

fn counts(count: usize, width: usize) -> String {
    let values = if count == 1 { "value" } else { "values" };
    format!("the row has {count} {values}, and there are {width} columns")
}

/// The decimal marks that the first rows' numbers show. It leaves `rows` where it is.
fn sample_marks(
    schema: &RecordSchema,
    header: Option<&Header>,
    labels: Option<&Labels>,
    rows: &mut Rows,
) -> MarksSeen {
    let mut seen = MarksSeen::default();
    let mut rest = &rows.buffer[rows.at..];
    for _ in 0..SAMPLE_ROWS {
        if let Some((skip, (line, length))) = schema.skip.as_ref().zip(first_line(rest, rows.complete))
            && skip.is_match(line)
        {
            rest = &rest[length..];
            continue;
        }
        let Ok(length @ 1..) = rows.cells.read(rest, &rows.delimiter, rows.complete) else { break };
        rest = &rest[length..];
        let Some(values) = rows.cells.values() else { break };
        // Under another header, the numbers are in other columns.
        if let Some(RowKind::NewHeader) = header.map(|header| header.classify(schema, values.clone())) {
            break;
        }
        let Ok(group) = group_of_row(schema, header, labels, values.clone()) else { continue };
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
    labels: Option<&Labels>,
    mut values: impl Iterator<Item = &'t str>,
) -> Result<&'a Group, Fault> {
    let mut in_title = labels.iter().flat_map(|labels| &labels.values).filter(|_| schema.has_selector());
    if let Some((_, value)) = in_title.find(|(key, _)| *key == SELECTOR_KEY) {
        return schema.group_for(Some(value));
    }
    let position = match header {
        _ if !schema.has_selector() => None,
        Some(header) => header.keys().find(|(_, key)| *key == SELECTOR_KEY).map(|(index, _)| index),
        None => Some(schema.selector_position),
    };
    schema.group_for(position.and_then(|position| values.nth(position)).filter(|value| !value.is_empty()))
}
