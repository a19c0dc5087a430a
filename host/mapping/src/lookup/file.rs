//! A lookup that is read from a CSV file, as spreadsheets save them.

use std::fs::File;
use std::io::Read;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{FilePath, Marker, SettingsError, Tree, suggest};

use super::table::{Column, Source, Table, named};
use crate::InputType;
use crate::encoding::Encoding;
use crate::expression::Kind;
use crate::number::DecimalMark;
use crate::read::{Cells, NoRow, line_ends};

const KEYS: [&str; 6] = ["file", "key", "columns", "delimiter", "encoding", "decimal_mark"];
const DELIMITERS: [&[u8]; 4] = [b",", b";", b"\t", b"|"];
/// How many rows a title above the header may have.
const MAX_TITLE_ROWS: usize = 100;
/// A table is held in memory, and counts its cells' offsets in 32 bits.
const MAX_FILE_BYTES: u64 = 1_000_000_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LookupFile {
    /// A CSV file with a header. A reload reads it again.
    file: FilePath,
    /// The heading of the column that has the keys.
    key: String,
    /// The types of columns, by heading. Any other has numbers or booleans if all its values are plainly such, and else text.
    #[serde(default)]
    columns: IndexMap<String, InputType>,
    /// What stands between values. Without this, the comma, semicolon, tab or `|` that the header has.
    delimiter: Option<Marker>,
    /// What the file is in, unless it has a byte order mark. Without this, UTF-8.
    encoding: Option<Encoding>,
    /// What comes before a number's decimals. Without this, what the file's numbers show.
    decimal_mark: Option<DecimalMark>,
}

/// Goes through a file's rows that are not blank.
struct Rows<'a> {
    rest: &'a [u8],
    delimiter: &'a [u8],
    /// The line of the last row, and that of the next.
    line: u64,
    next_line: u64,
    cells: Cells,
}

impl<'a> Rows<'a> {
    fn new(text: &'a [u8], delimiter: &'a [u8]) -> Self {
        Self { rest: text, delimiter, line: 0, next_line: 1, cells: Cells::default() }
    }

    fn next(&mut self) -> Result<Option<Vec<&str>>, &'static str> {
        while !self.rest.is_empty() {
            self.line = self.next_line;
            let length = self.cells.read(self.rest, self.delimiter, true).map_err(|error| match error {
                NoRow::Malformed(problem) => problem,
                NoRow::NeedMore => "the file ends within a row",
            })?;
            let (row, rest) = self.rest.split_at(length);
            self.next_line += line_ends(row);
            self.rest = rest;
            if !self.cells.is_blank() {
                let values = self.cells.values().filter(|_| !self.cells.has_stray_nuls());
                let values =
                    values.ok_or("this is not UTF-8 text; name its encoding in the lookup's `encoding`")?;
                return Ok(Some(values.map(|value| value.trim_end_matches('\0')).collect()));
            }
        }
        Ok(None)
    }
}

impl LookupFile {
    /// Whether these settings name a file. An inline table can have the key `file` among others.
    pub fn is_meant_by(settings: &Tree) -> bool {
        let keys = settings.keys();
        let path = settings.read_at::<String>("file").ok().flatten();
        let names_file = path.is_some_and(|path| path.contains(['.', '/']));
        keys.contains(&"file")
            && (names_file || keys.contains(&"key") || keys.iter().all(|key| KEYS.contains(key)))
    }

    pub fn load(&self, name: &str) -> Result<Table, SettingsError> {
        let text = self.read().map_err(|error| error.under("file"))?;
        let (mut rows, header) = self.find_header(&text)?;
        let [key] = named(&self.key, header.iter().map(String::as_str))[..] else {
            return Err(self.fault(rows.line, "several columns have the key's heading"));
        };
        let mut columns: Vec<Column> = header.iter().map(|heading| Column::new(heading)).collect();
        self.declare(&mut columns)?;
        let mut lines = Vec::new();
        loop {
            let problem = match rows.next() {
                Ok(None) => break,
                // Files that have been joined together repeat their header.
                Ok(Some(values)) if values == header => continue,
                Ok(Some(values)) if values.len() != header.len() => {
                    format!("this row has {} values, and the header has {}", values.len(), header.len())
                }
                Ok(Some(values)) if values[key].is_empty() => "this row has no key".into(),
                Ok(Some(values)) => {
                    for (column, value) in columns.iter_mut().zip(values) {
                        column.push(Some(value).filter(|value| !value.is_empty()));
                    }
                    lines.push(rows.line as u32);
                    continue;
                }
                Err(problem) => problem.into(),
            };
            return Err(self.fault(rows.line, &problem));
        }
        let usually_has_points = rows.delimiter == b",";
        drop(text);
        let keys = columns.remove(key);
        columns.retain(|column| !column.name.is_empty());
        let file = Some((self.file.0.clone(), lines));
        Table::new(name, keys, columns, Source { file, decimal_mark: self.decimal_mark, usually_has_points })
    }

    fn read(&self) -> Result<Vec<u8>, SettingsError> {
        let path = &self.file.0;
        let unreadable = |error| SettingsError::new(format!("cannot read {}: {error}", path.display()));
        // Opening a pipe would wait for a writer.
        let found = path.metadata().map_err(unreadable)?;
        if !found.is_file() || found.len() > MAX_FILE_BYTES {
            return Err(SettingsError::new(format!("{} is not a file of up to 1GB", path.display())));
        }
        let charset = self.encoding.map(|encoding| encoding.0).unwrap_or_default();
        let file = File::open(path).map_err(unreadable)?.take(MAX_FILE_BYTES);
        let mut text = Vec::with_capacity(found.len() as usize);
        charset.decoding(file).read_to_end(&mut text).map_err(unreadable)?;
        Ok(text)
    }

    /// Finds the first row that has the key's heading, with the delimiter that gives it the most columns.
    fn find_header<'a>(&'a self, text: &'a [u8]) -> Result<(Rows<'a>, Vec<String>), SettingsError> {
        let delimiters = self.delimiter.as_ref().map_or(DELIMITERS.to_vec(), |marker| vec![&marker.0]);
        let mut found = Vec::new();
        let mut headings = Vec::new();
        let mut first_fault = None;
        for delimiter in delimiters {
            let mut rows = Rows::new(text, delimiter);
            for _ in 0..MAX_TITLE_ROWS {
                let values: Vec<String> = match rows.next() {
                    Ok(Some(values)) => values.into_iter().map(Into::into).collect(),
                    Ok(None) => break,
                    Err(problem) => {
                        first_fault.get_or_insert((rows.line, problem));
                        break;
                    }
                };
                if !named(&self.key, values.iter().map(String::as_str)).is_empty() {
                    found.push((rows, values));
                    break;
                } else if values.len() > headings.len() {
                    headings = values;
                }
            }
        }
        let best = found
            .into_iter()
            .min_by_key(|(rows, header)| (header.len() == 1, rows.line, usize::MAX - header.len()));
        best.ok_or_else(|| match first_fault {
            Some((line, problem)) if headings.len() < 2 => self.fault(line, problem),
            _ => SettingsError::new(format!("{} has no column `{}`", self.file.0.display(), self.key))
                .help(suggest(&self.key, headings.iter().map(String::as_str)))
                .under("key"),
        })
    }

    fn declare(&self, columns: &mut [Column]) -> Result<(), SettingsError> {
        for (name, kind) in &self.columns {
            let here = |error: SettingsError| error.under(name).under("columns");
            let headings = || columns.iter().map(|column| column.name.as_str());
            if matches!(Kind::of(*kind), Kind::Time | Kind::Bytes | Kind::Object) {
                let error = SettingsError::new("a column has strings, booleans or numbers");
                return Err(here(error.help("`at(text)` makes a time of a string")));
            }
            let [column] = named(name, headings())[..] else {
                let error =
                    SettingsError::new(format!("{} has no one column of this name", self.file.0.display()));
                return Err(here(error.help(suggest(name, headings()))));
            };
            columns[column].declared = Some(*kind);
        }
        Ok(())
    }

    fn fault(&self, line: u64, problem: &str) -> SettingsError {
        SettingsError::new(format!("{} line {line}: {problem}", self.file.0.display())).under("file")
    }
}
