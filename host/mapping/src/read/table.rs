//! `csv`, whose header names the columns, and `delimited`, whose positions do.

use std::collections::HashSet;
use std::io::Read;

use super::cells::{Cells, NoRow, line_ends};
use super::record::{Evidence, Writer};
use super::{MAX_EVENT_BYTES, SAMPLE_BYTES, Source};
use crate::error::excerpt;
use crate::paths::steps;
use crate::write::json_string;
use crate::{EventError, Fault, ReadError};

const DELIMITERS: [&[u8]; 4] = [b",", b";", b"\t", b"|"];
/// How far down the header may be, and how many rows are looked at for their decimal mark.
const SAMPLE_ROWS: usize = 1000;
/// A line that would do as the header may be a title, if a better one comes within so many line ends.
const TITLE_LINES: usize = 40;
/// A longer name of an unwanted column is not repeated in each event.
const MAX_EXTRA_NAME: usize = 200;

/// What a column holds.
enum Heading {
    Key(usize),
    /// No map wants it, but the mapping log and plugins get it under this name.
    Extra(Vec<u8>),
    Ignored,
}

struct Header {
    names: Vec<String>,
    columns: Vec<Heading>,
}

/// Rows, from input that arrives in pieces.
struct Rows<'a> {
    text: Box<dyn Read + Send + 'a>,
    buffer: Vec<u8>,
    at: usize,
    complete: bool,
    line: u64,
    delimiter: Vec<u8>,
    cells: Cells,
}

pub(super) struct Table<'a> {
    source: &'a Source,
    rows: Rows<'a>,
    header: Option<Header>,
    writer: Writer<'a>,
}

impl Rows<'_> {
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

    /// Reads the next row that is not blank into `cells`, and gives its line.
    fn next(&mut self) -> Result<Option<u64>, ReadError> {
        while !self.complete || self.at < self.buffer.len() {
            match self.cells.read(&self.buffer[self.at..], &self.delimiter, self.complete) {
                Ok(length) => {
                    let line = self.line;
                    self.line += line_ends(&self.buffer[self.at..self.at + length]);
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

    /// Finds the first line that names the most columns, and goes past it. It may lack some, which is then the error.
    fn find_header(&mut self, source: &Source) -> Option<(Vec<String>, u64)> {
        let named = source.read.delimiter.as_ref().map(|marker| [&marker.0[..]]);
        let starts = [0].into_iter().chain(memchr::memchr2_iter(b'\n', b'\r', &self.buffer).map(|at| at + 1));
        let needed = (0..source.keys.len()).filter(|key| source.needs(*key)).count();
        let (mut best, mut patience) = (None, TITLE_LINES);
        for start in starts.take(2 * SAMPLE_ROWS) {
            for delimiter in named.as_ref().map_or(&DELIMITERS[..], |named| named) {
                let Ok(length) = self.cells.read(&self.buffer[start..], delimiter, self.complete) else {
                    continue;
                };
                let Some(names) = self.cells.values().filter(|_| !self.cells.is_blank()) else { continue };
                let keys: HashSet<usize> =
                    names.clone().filter_map(|name| Some(source.key_of(name)?.0)).collect();
                let score = (keys.iter().filter(|key| source.needs(**key)).count(), keys.len());
                let is_better = |(other, at, count, ..): &(_, _, _, _, _, _)| {
                    score > *other || (score == *other && *at == start && names.len() > *count)
                };
                if best.as_ref().is_none_or(is_better) {
                    best = Some((
                        score,
                        start,
                        names.len(),
                        length,
                        delimiter.to_vec(),
                        names.map(Into::into).collect(),
                    ));
                }
            }
            let Some(((found, known), ..)) = best else { continue };
            patience -= usize::from(found == needed && known > 0);
            if known == source.keys.len() || patience == 0 {
                break;
            }
        }
        let (_, start, count, length, mut delimiter, names) = best?;
        // A comma in a lone column of numbers is part of them.
        if count == 1 && named.is_none() && source.keys.iter().all(|key| key.is_number) {
            delimiter = b";".into();
        }
        (self.at, self.delimiter, self.line) =
            (start + length, delimiter, 1 + line_ends(&self.buffer[..start + length]));
        Some((names, 1 + line_ends(&self.buffer[..start])))
    }
}

impl Header {
    fn new(source: &Source, names: Vec<String>) -> Result<Self, Fault> {
        let found: Vec<Option<(usize, bool)>> = names.iter().map(|name| source.key_of(name)).collect();
        let (mut columns, mut taken, mut extras) = (Vec::new(), HashSet::new(), HashSet::new());
        let exact: HashSet<usize> =
            found.iter().flatten().filter(|(_, is_exact)| *is_exact).map(|(key, _)| *key).collect();
        for (name, key) in names.iter().zip(&found) {
            columns.push(match key.filter(|(key, is_exact)| *is_exact || !exact.contains(key)) {
                Some((key, _)) if !taken.insert(key) => {
                    return Err(Fault::Repeated(source.keys[key].path.clone()));
                }
                Some((key, _)) => Heading::Key(key),
                None if name.is_empty()
                    || name.len() > MAX_EXTRA_NAME
                    || !extras.insert(name)
                    || source.keys.iter().any(|key| steps(&key.path).next() == Some(name)) =>
                {
                    Heading::Ignored
                }
                None => {
                    let mut lead = Vec::new();
                    json_string(name.as_bytes(), &mut lead);
                    Heading::Extra([&lead[..], b":"].concat())
                }
            });
        }
        // The likes of `Torque (Nm)` must not pass for a column that is absent.
        let with_units: HashSet<usize> =
            extras.iter().filter_map(|name| Some(source.key_of(name.split_once(['(', '['])?.0)?.0)).collect();
        let missing: Vec<&str> = (0..source.keys.len())
            .filter(|key| (source.needs(*key) || with_units.contains(key)) && !taken.contains(key))
            .map(|key| source.keys[key].path.as_str())
            .collect();
        if taken.is_empty() && !source.keys.is_empty() {
            return Err(Fault::Syntax(
                "CSV",
                "no line is a header with the map's inputs; rows with no header are the format `delimited`"
                    .into(),
            ));
        } else if !missing.is_empty() {
            let has = excerpt(names.join(", ").as_bytes());
            return Err(Fault::Syntax(
                "CSV",
                format!(
                    "the header ({has}) has no column `{}`; an input's `path` can name its column",
                    missing.join("`, `")
                ),
            ));
        }
        Ok(Self { names, columns })
    }
}

impl<'a> Table<'a> {
    pub fn open(
        source: &'a Source,
        text: Box<dyn Read + Send + 'a>,
        has_header: bool,
    ) -> Result<Self, ReadError> {
        let delimiter = source.read.delimiter.as_ref().map_or(b",".into(), |marker| marker.0.clone());
        let mut rows = Rows {
            text,
            buffer: Vec::with_capacity(512),
            at: 0,
            complete: false,
            line: 1,
            delimiter,
            cells: Cells::default(),
        };
        rows.read_more()?;
        let header = has_header.then(|| rows.find_header(source)).flatten();
        let header = header
            .map(|(names, line)| Header::new(source, names).map_err(|fault| fault.at(line)))
            .transpose();
        if has_header && !header.as_ref().is_ok_and(Option::is_some) {
            check_text(&rows.buffer)?;
        }
        let mut table =
            Self { source, rows, header: header?, writer: Writer::new(source, &Evidence::default(), true) };
        if has_header && table.header.is_none() && table.rows.next()?.is_some() {
            return Err(Fault::Syntax("CSV", "there is no header near the start".into()).at(1).into());
        }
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
                if key
                    .and_then(|key| group.columns[key])
                    .is_some_and(|column| column.shape == super::source::Shape::Number)
                {
                    self.source.items(value).for_each(|item| evidence.add(item));
                }
            }
        }
        evidence
    }

    pub fn fill(&mut self, out: &mut Vec<u8>, limit: usize) -> Result<bool, ReadError> {
        while out.len() < limit {
            let Some(line) = self.rows.next()? else { return Ok(true) };
            self.write_row(line, out).map_err(|fault| fault.at(line))?;
        }
        Ok(false)
    }

    fn write_row(&mut self, line: u64, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (values, header) = (self.rows.cells.values().ok_or(Fault::NotUtf8)?, self.header.as_ref());
        // Files that have been joined together repeat their header.
        if header.is_some_and(|header| values.len() > 1 && values.clone().eq(&header.names)) {
            return Ok(());
        }
        let group = self.source.group(selected(self.source, header, values.clone()))?;
        let width = header.map_or(group.positions.len(), |header| header.columns.len());
        // A value under a nameless last column has slipped there, too.
        let named = header.map_or(width, |header| {
            header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
        });
        if values.clone().skip(named).any(|value| !value.is_empty()) {
            let problem = format!(
                "the row has {} values, and there are {named} columns; a value with the delimiter in it needs quotes",
                values.len()
            );
            return Err(Fault::Syntax("CSV", problem));
        } else if header.is_some()
            && values.len() < named
            && !matches!(self.rows.buffer[..self.rows.at], [.., b'\n' | b'\r'])
        {
            return Err(Fault::Syntax(
                "CSV",
                "the last row lacks values and a line end, so it looks cut off".into(),
            ));
        }
        self.writer.begin(line, out);
        for (index, value) in values.enumerate().take(width) {
            match (header.map(|header| &header.columns[index]), group.positions.get(index)) {
                (Some(Heading::Key(key)), _) | (None, Some(Some(key))) => {
                    self.writer.cell(group, *key, value, out)?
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
