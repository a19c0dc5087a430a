//! Finds a table's first header, and makes sure that the lines above it are a title and not records.

use std::collections::HashSet;

use super::cells::{Cells, first_line, line_ends, line_starts, starts_with_digit};
use super::header::Header;
use super::labels::{Labels, TitleLine};
use super::rows::Rows;
use crate::number::DecimalMark;
use crate::read::record_schema::RecordSchema;
use crate::read::schema::Shape;
use crate::scalar::boolean;
use crate::{EventError, Fault};

const DELIMITERS: [&[u8]; 4] = [b",", b";", b"\t", b"|"];
/// How far down the header may be.
pub(super) const MAX_TITLE_LINES: usize = 2000;
/// A line that would do as the header may be a title, if a better one comes within so many lines.
const LOOK_AHEAD_LINES: usize = 40;

/// A line near the start of the input, cut at one delimiter.
struct Line<'a> {
    start: usize,
    end: usize,
    delimiter: &'a [u8],
    values: Vec<String>,
}

/// Finds the header and goes past it. `labels` get their values from the lines above it.
pub(super) fn read_header(
    schema: &RecordSchema,
    rows: &mut Rows,
    labels: Option<&mut Labels>,
) -> Result<Option<Header>, EventError> {
    let named = schema.read.delimiter.as_ref().map(|marker| [&marker.0[..]]);
    let delimiters = named.as_ref().map_or(&DELIMITERS[..], |named| named);
    let Some(mut line) = best_line(schema, rows, delimiters) else { return Ok(None) };
    let line_at = |offset| 1 + line_ends(&rows.buffer[..offset]);
    let mut header = Header::new(schema, std::mem::take(&mut line.values))
        .map_err(|fault| fault.at(line_at(line.start)))?;
    if schema.read.header_line.is_none() {
        if let Some(earlier) = earlier_header(schema, &header, &rows.buffer[..line.start], line.delimiter) {
            (line, header) = earlier;
        }
        let title = &rows.buffer[..line.start];
        let records = delimiters
            .iter()
            .filter_map(|each| first_record(schema, &header, title, each, labels.as_deref()));
        if let Some(start) = records.min() {
            let problem = format!(
                "this could be a record, but the header is below it, on line {0}; move it below a header, \
                 or if it is a title, set `read.header_line` to {0}, or leave it out with `read.skip`",
                line_at(line.start)
            );
            return Err(Fault::Layout(problem).at(line_at(start)));
        }
    }
    if let Some(labels) = labels {
        let title = &rows.buffer[..line.start];
        let mut numbers = line_starts(title).zip(1..);
        let title = lines(schema, title, line.delimiter).map(|line| TitleLine {
            number: numbers.find(|(start, _)| *start == line.start).map_or(1, |(_, number)| number),
            text: String::from_utf8_lossy(&title[line.start..line.end]).trim_end().into(),
            cells: line.values,
        });
        check_text(&rows.buffer[..line.start])?;
        labels.read_first(title.collect(), &String::from_utf8_lossy(line.delimiter))?;
    }
    // A comma in a lone column of numbers is part of them.
    let is_lone =
        header.names.len() == 1 && named.is_none() && schema.own_keys().all(|key| schema.keys[key].is_number);
    rows.line = line_at(line.end);
    rows.at = line.end;
    rows.delimiter = if is_lone { b";".into() } else { line.delimiter.into() };
    Ok(Some(header))
}

/// The first line that names the most columns. If it lacks a needed one, the caller reports that.
fn best_line<'d>(schema: &RecordSchema, rows: &mut Rows, delimiters: &[&'d [u8]]) -> Option<Line<'d>> {
    let (skipped, tried) = schema.read.header_line.map_or((0, MAX_TITLE_LINES), |line| (line.get() - 1, 1));
    let needed = schema.needed_keys().count();
    let mut best: Option<((usize, usize), Line)> = None;
    let mut look_ahead = LOOK_AHEAD_LINES;
    let wanted = schema.own_keys().count();
    let starts =
        line_starts(&rows.buffer).skip(skipped).filter(|start| !is_skipped(schema, &rows.buffer[*start..]));
    for start in starts.take(tried) {
        for delimiter in delimiters {
            let Ok(length) = rows.cells.read(&rows.buffer[start..], delimiter, rows.complete) else {
                continue;
            };
            let Some(names) = rows.cells.values().filter(|_| !rows.cells.is_blank()) else { continue };
            let score = score(schema, names.clone());
            let is_better = |(other, line): &(_, Line)| {
                score > *other || (score == *other && line.start == start && names.len() > line.values.len())
            };
            if best.as_ref().is_none_or(is_better) {
                let values = names.map(Into::into).collect();
                best = Some((score, Line { start, end: start + length, delimiter, values }));
            }
        }
        let Some(((found, known), _)) = best else { continue };
        look_ahead -= usize::from(found == needed && known > 0);
        if known == wanted || look_ahead == 0 {
            break;
        }
    }
    best.map(|(_, line)| line)
}

/// How many needed keys some names stand for, and how many keys in all.
fn score<'t>(schema: &RecordSchema, names: impl Iterator<Item = &'t str> + Clone) -> (usize, usize) {
    let keys: HashSet<usize> =
        schema.keys_of_headings(names).into_iter().flatten().map(|(key, _)| key).collect();
    (keys.iter().filter(|key| schema.needs(**key)).count(), keys.len())
}

fn is_skipped(schema: &RecordSchema, text: &[u8]) -> bool {
    schema
        .skip
        .as_ref()
        .is_some_and(|skip| first_line(text, true).is_some_and(|(line, _)| skip.is_match(line)))
}

/// The lines of a title that are neither blank nor skipped. Each is cut on its own, so that a stray quote hides no other.
fn lines<'d>(schema: &RecordSchema, title: &[u8], delimiter: &'d [u8]) -> impl Iterator<Item = Line<'d>> {
    let mut cells = Cells::default();
    line_starts(title)
        .filter(|start| *start < title.len() && !is_skipped(schema, &title[*start..]))
        .filter_map(move |start| {
            let length = cells.read(&title[start..], delimiter, true).ok().filter(|_| !cells.is_blank())?;
            Some(Line { start, end: start + length, delimiter, values: cells.lossy_values() })
        })
}

/// A header with rows under it, to which the one that was found only adds columns.
fn earlier_header<'d>(
    schema: &RecordSchema,
    header: &Header,
    title: &[u8],
    delimiter: &'d [u8],
) -> Option<(Line<'d>, Header)> {
    let mut lines = lines(schema, title, delimiter);
    let line = lines.find(|line| line.filled().all(|name| header.has_heading(name)))?;
    lines.next()?;
    let earlier = Header::new(schema, line.values.clone()).ok()?;
    Some((line, earlier))
}

/// Where the first line of a title starts that could be a record, of this header or of one in the title.
fn first_record(
    schema: &RecordSchema,
    header: &Header,
    title: &[u8],
    delimiter: &[u8],
    labels: Option<&Labels>,
) -> Option<usize> {
    let mut width_of_header_above = None;
    let last_start = line_starts(title).filter(|start| *start < title.len()).last();
    let is_set_apart = lines(schema, title, delimiter).last().map(|line| line.start) != last_start;
    for line in lines(schema, title, delimiter) {
        // A spreadsheet's note of its delimiter.
        let is_note = title[line.start..].starts_with(b"sep=");
        // Where a map reads labels, a title that is set apart can have others beside them.
        let is_labelled = labels.zip(line.values.first()).is_some_and(|(labels, first)| {
            let is_word = first.contains(char::is_alphabetic) && !first.contains(char::is_numeric);
            line.filled().any(|cell| labels.is_label(cell))
                || (is_set_apart && is_word && width_of_header_above.is_none())
        });
        if is_note || is_labelled || (is_set_apart && line.is_padded_phrase()) {
            continue;
        } else if width_of_header_above == Some(line.values.len())
            || line.could_be_record(schema, header, title)
        {
            return Some(line.start);
        }
        let is_name = |value: &str| schema.keys.names.contains(value) || header.has_heading(value);
        let is_header = line.filled().any(is_name)
            && line.filled().all(|value| is_name(value) || !starts_with_digit(value));
        width_of_header_above = is_header.then_some(line.values.len());
    }
    None
}

impl Line<'_> {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether it has several words in its first cell, and then only empty cells. A spreadsheet saves a title so.
    fn is_padded_phrase(&self) -> bool {
        matches!(&self.values[..], [first, _, ..] if first.contains(' ')) && self.filled().count() == 1
    }

    fn could_be_record(&self, schema: &RecordSchema, header: &Header, title: &[u8]) -> bool {
        let value = |index: usize| self.values.get(index).map_or("", String::as_str);
        let mut has_input = false;
        let mut has_typed_input = false;
        let mut all_fit = true;
        for (index, key) in header.keys().filter(|(index, _)| !value(*index).is_empty()) {
            let shape = schema.column(key).map_or(Shape::Text, |column| column.shape);
            let fits = schema.items(value(index)).all(|item| fits(shape, item));
            has_input = true;
            has_typed_input |= fits && shape != Shape::Text;
            all_fit &= fits;
        }
        let filled = self.filled().count();
        let is_mostly_filled = 2 * filled > header.width;
        let has_needed = header.keys().all(|(index, key)| !schema.needs(key) || !value(index).is_empty());
        let is_valid = has_input && all_fit && (is_mostly_filled || has_needed);
        // Such a row may be damaged, or from before the columns were changed.
        let is_similar = (is_mostly_filled && has_typed_input)
            || (filled == header.width && self.filled().any(|value| fits(Shape::Number, value)));
        let is_prose = title[self.start..self.end].windows(2).any(|pair| pair == b", ");
        let is_wide_enough = self.values.len() >= header.width || (is_mostly_filled && !is_prose);
        (is_valid && is_wide_enough) || is_similar
    }
}

fn fits(shape: Shape, value: &str) -> bool {
    match shape {
        Shape::Text => true,
        Shape::Encoded => value.contains(|each: char| each.is_ascii_digit()),
        Shape::Number => DecimalMark::readings(value) != (false, false),
        Shape::Bool => boolean(value).is_some(),
    }
}

/// Rejects lines that are not UTF-8.
pub(super) fn check_text(sample: &[u8]) -> Result<(), EventError> {
    let broken = str::from_utf8(sample)
        .err()
        .filter(|error| error.error_len().is_some())
        .map(|error| error.valid_up_to());
    broken
        .or_else(|| memchr::memchr(0, sample))
        .map_or(Ok(()), |at| Err(Fault::NotUtf8.at(1 + line_ends(&sample[..at]))))
}
