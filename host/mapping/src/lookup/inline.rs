//! A lookup that is written in the YAML. Its values have the types that YAML gives them, and keep their digits.

use indexmap::IndexMap;
use serde_json::Value as Json;
use towline_settings::{SettingsError, Tree};

use super::table::{Column, Source, Table};
use crate::InputType;
use crate::number::DecimalMark;

/// Loads the lookup with this name in the `lookups` section.
pub(super) fn load(name: &str, section: &Tree) -> Result<Table, SettingsError> {
    let keys = section.get(name).map(Tree::keys).unwrap_or_default();
    if keys.is_empty() {
        return Err(SettingsError::new(
            "expected keys and values, such as {1: PASS, 2: FAIL}, or a `file` and its `key`",
        ));
    }
    let mut key_column = Column::new("key");
    // Single values are in a column with no name.
    let mut columns: IndexMap<String, Column> = IndexMap::new();
    let mut section = section.clone();
    for (row, (key, value)) in keys.into_iter().zip(section.members_mut(name)).enumerate() {
        key_column.push(Some(key));
        add_row(value, row, &mut columns).map_err(|error| error.under(key))?;
    }
    for column in columns.values_mut() {
        fill(column, key_column.len());
    }
    let source = Source { decimal_mark: Some(DecimalMark::Point), ..Source::default() };
    Table::new(name, key_column, columns.into_values().collect(), source)
}

fn add_row(value: &Tree, row: usize, columns: &mut IndexMap<String, Column>) -> Result<(), SettingsError> {
    let names = value.keys();
    let mut cells: Vec<_> = names.iter().filter_map(|name| Some((*name, value.get(name)?))).collect();
    if cells.is_empty() {
        cells.push(("", value));
    }
    for (name, cell) in cells {
        let kind = match cell.read()? {
            Json::Null => continue,
            Json::Bool(_) => InputType::Bool,
            Json::Number(number) if number.is_i64() => InputType::Int64,
            Json::Number(_) => InputType::Decimal,
            Json::String(_) => InputType::String,
            _ => return Err(SettingsError::new("expected a single value, or columns that each have one")),
        };
        let column = columns.entry(name.into()).or_insert_with(|| Column::new(name));
        column.declared = Some(match column.declared {
            Some(earlier) if earlier != kind && earlier.is_number() && kind.is_number() => InputType::Decimal,
            Some(earlier) if earlier != kind => InputType::String,
            _ => kind,
        });
        fill(column, row);
        column.push(Some(&cell.read::<String>()?));
    }
    if columns.len() > 1 && columns.contains_key("") {
        return Err(SettingsError::new("either every value has columns, or none has"));
    }
    Ok(())
}

/// Gives the column empty cells until it has so many.
fn fill(column: &mut Column, rows: usize) {
    while column.len() < rows {
        column.push(None);
    }
}
