//! A lookup's rows. Each column keeps its cells' text end to end, so a table takes little more memory than its file.

use std::path::PathBuf;
use std::sync::OnceLock;

use towline_settings::{SettingsError, suggest};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::columns::{ColumnType, read_number};
use super::index::Index;
use crate::InputType;
use crate::error::excerpt;
use crate::expression::Number;
use crate::names::normalized;
use crate::number::DecimalMark;

/// The text of a cell that has no value. A NUL is padding in a file, and is dropped.
const NO_VALUE: &str = "\0";

#[derive(Default)]
pub(super) struct Column {
    pub name: String,
    /// The type that the settings give it. Without one, its values show its type.
    pub declared: Option<InputType>,
    text: String,
    /// Where each cell ends in `text`.
    ends: Vec<u32>,
    of: OnceLock<Result<ColumnType, String>>,
}

impl Column {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn push(&mut self, cell: Option<&str>) {
        self.text.push_str(cell.unwrap_or(NO_VALUE));
        self.ends.push(self.text.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    fn cell(&self, row: usize) -> Option<&str> {
        let start = if row == 0 { 0 } else { self.ends[row - 1] };
        Some(&self.text[start as usize..self.ends[row] as usize]).filter(|cell| *cell != NO_VALUE)
    }

    /// The row and the text of each cell that has a value.
    pub fn values(&self) -> impl Iterator<Item = (usize, &str)> + Clone {
        (0..self.len()).filter_map(|row| Some((row, self.cell(row)?)))
    }
}

/// Where a table's rows come from, and how their numbers are written.
#[derive(Default)]
pub(super) struct Source {
    /// The file, with the line of each row. An inline table has none.
    pub file: Option<(PathBuf, Vec<u32>)>,
    pub decimal_mark: Option<DecimalMark>,
    /// True if `1.234` has decimals unless another number shows otherwise, as in a file with commas between values.
    pub usually_has_points: bool,
}

pub(crate) struct Table {
    pub name: String,
    keys: Column,
    pub(super) columns: Vec<Column>,
    pub(super) source: Source,
    by_text: Index,
    /// This is built only if a number is looked up, since `7` and `007` are different keys until then.
    by_number: OnceLock<Result<(Index, DecimalMark), String>>,
}

impl Table {
    /// Rejects a repeated key, and a value that does not suit its column's declared type.
    pub(super) fn new(
        name: &str,
        keys: Column,
        columns: Vec<Column>,
        source: Source,
    ) -> Result<Self, SettingsError> {
        let by_text = Index::with_room_for(keys.len());
        let mut table =
            Self { name: name.into(), keys, columns, source, by_text, by_number: OnceLock::new() };
        for column in table.columns.iter_mut().chain([&mut table.keys]) {
            column.text.shrink_to_fit();
            column.ends.shrink_to_fit();
        }
        for (row, key) in table.keys.values() {
            let has_key = |other| table.keys.cell(other) == Some(key);
            if let Err(earlier) = table.by_text.insert(row, xxh3_64(key.as_bytes()), has_key) {
                let key = excerpt(key.as_bytes());
                let error =
                    format!("{}: the key \"{key}\" is also at {}", table.place(row), table.place(earlier));
                return Err(SettingsError::new(error));
            }
        }
        for column in (0..table.columns.len()).filter(|column| table.columns[*column].declared.is_some()) {
            table.column_type(column)?;
        }
        Ok(table)
    }

    /// Where a row was written, for an error.
    pub(super) fn place(&self, row: usize) -> String {
        match &self.source.file {
            Some((path, lines)) => format!("{} line {}", path.display(), lines[row]),
            None => format!("`lookups.{}.{}`", self.name, self.keys.cell(row).unwrap_or_default()),
        }
    }

    /// The column with a name, or with none the only column.
    pub(super) fn column(&self, name: Option<&str>) -> Result<usize, SettingsError> {
        let names = || self.columns.iter().map(|column| column.name.as_str());
        let table = &self.name;
        let Some(name) = name else {
            return match &self.columns[..] {
                [_] => Ok(0),
                [] => Err(SettingsError::new(format!("`lookups.{table}` has only keys"))
                    .help(format!("write `key in lookups.{table}`"))),
                _ => Err(SettingsError::new(format!("name a column, as in `lookups.{table}[key].NAME`"))
                    .help(suggest("", names()))),
            };
        };
        match named(name, names())[..] {
            [column] => Ok(column),
            [] if names().all(str::is_empty) => {
                Err(SettingsError::new(format!("`lookups.{table}` has no columns")))
            }
            [] => Err(SettingsError::new(format!("`lookups.{table}` has no column `{name}`"))
                .help(suggest(name, names()))),
            _ => Err(SettingsError::new(format!("`lookups.{table}` has several columns named `{name}`"))),
        }
    }

    pub(super) fn column_type(&self, column: usize) -> Result<ColumnType, SettingsError> {
        let column = &self.columns[column];
        column.of.get_or_init(|| self.type_of(column)).clone().map_err(SettingsError::new)
    }

    #[inline]
    pub(super) fn cell(&self, row: usize, column: usize) -> Option<&str> {
        self.columns[column].cell(row)
    }

    #[inline]
    pub(super) fn row_of_text(&self, key: &str) -> Option<usize> {
        self.by_text.find(xxh3_64(key.as_bytes()), |row| self.keys.cell(row) == Some(key))
    }

    #[inline]
    pub(super) fn row_of_number(&self, number: Number) -> Option<usize> {
        let (index, mark) = self.by_number().ok()?;
        let key = number.canonical();
        index.find(hash(key), |row| self.number_key(row, *mark) == Some(key))
    }

    pub(super) fn by_number(&self) -> Result<&(Index, DecimalMark), &String> {
        self.by_number.get_or_init(|| self.index_numbers()).as_ref()
    }

    fn index_numbers(&self) -> Result<(Index, DecimalMark), String> {
        let mark = self.decimal_mark_of(&self.keys)?;
        let mut index = Index::with_room_for(self.keys.len());
        let mut has_numbers = self.keys.len() == 0;
        for row in 0..self.keys.len() {
            let Some(key) = self.number_key(row, mark) else { continue };
            has_numbers = true;
            if let Err(earlier) =
                index.insert(row, hash(key), |other| self.number_key(other, mark) == Some(key))
            {
                let (here, there) = (self.place(row), self.place(earlier));
                return Err(format!(
                    "{here}: this key is the same number as that at {there}; look it up by a text"
                ));
            }
        }
        if !has_numbers {
            return Err(format!("this looks up a number, and no key of `lookups.{}` is one", self.name));
        }
        Ok((index, mark))
    }

    #[inline]
    fn number_key(&self, row: usize, mark: DecimalMark) -> Option<(i128, i32)> {
        let key = self.keys.cell(row)?;
        if mark == DecimalMark::Point
            && let Some(number) = Number::parse_short(key)
        {
            return Some(number.canonical());
        }
        let number = match key.strip_prefix("0x") {
            Some(digits) => Number::integer(u64::from_str_radix(digits, 16).ok()?.into()),
            // A code such as `1E5` is not meant as a number.
            None if key.contains(['e', 'E']) => return None,
            None => read_number(key, mark)?,
        };
        Some(number.canonical())
    }
}

/// The positions of the headings that are this name. If none is exactly, case, spaces and punctuation do not count.
pub(super) fn named<'a>(name: &str, headings: impl Iterator<Item = &'a str> + Clone) -> Vec<usize> {
    let positions = |is_match: &dyn Fn(&str) -> bool| -> Vec<usize> {
        headings
            .clone()
            .enumerate()
            .filter(|(_, heading)| is_match(heading))
            .map(|(index, _)| index)
            .collect()
    };
    let exact = positions(&|heading| heading == name);
    let wanted = normalized(name);
    if exact.is_empty() && !wanted.is_empty() {
        positions(&|heading| normalized(heading) == wanted)
    } else {
        exact
    }
}

#[inline]
fn hash((digits, exponent): (i128, i32)) -> u64 {
    xxh3_64_with_seed(&digits.to_le_bytes(), exponent as u64)
}
