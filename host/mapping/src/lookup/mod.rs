//! The `lookups` section: tables that expressions read by key.

mod columns;
mod file;
mod index;
mod inline;
mod table;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use towline_settings::{SettingsError, Tree, suggest};

use self::columns::ColumnType;
use self::file::LookupFile;
pub(crate) use self::table::Table;
use crate::error::excerpt;
use crate::expression::{Kind, Outcome, Stop, Value};

const SECTION: &str = "lookups";

/// Keys with their values, such as `{1: PASS, 2: FAIL}`, where a value can have columns of its own. Or a file, with these keys.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(private_interfaces, missing_docs, reason = "this only gives the schema; `Lookups` reads the tree")]
pub enum LookupSettings {
    File(LookupFile),
    Inline(serde_json::Map<String, serde_json::Value>),
}

impl<'de> Deserialize<'de> for LookupSettings {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Ok(Self::Inline(serde_json::Map::new()))
    }
}

/// A configuration's lookups. Each is loaded when it is first needed, and shared for as long as anything uses it.
#[derive(Clone, Default)]
pub struct Lookups {
    section: Option<Arc<Tree>>,
    loaded: Arc<Mutex<HashMap<String, Weak<Table>>>>,
}

/// Keeps tables in memory, so that maps which are compiled meanwhile need not load them again.
pub struct LoadedLookups(#[expect(dead_code, reason = "it is only held")] Vec<Arc<Table>>);

impl Lookups {
    /// Takes the section from a whole configuration. It reads no file yet.
    pub fn of(configuration: &Tree) -> Self {
        Self { section: configuration.get(SECTION).cloned().map(Arc::new), loaded: Arc::default() }
    }

    /// Loads and checks every table, whether a map uses it or not.
    pub fn load_all(&self) -> Result<LoadedLookups, SettingsError> {
        self.names().into_iter().map(|name| self.table(name)).collect::<Result<_, _>>().map(LoadedLookups)
    }

    /// Whether an expression might read a lookup. This needs no valid expression, and loads nothing.
    pub fn may_be_used_by(&self, expression: &str) -> bool {
        self.section.is_some() && expression.contains(SECTION)
    }

    fn names(&self) -> Vec<&str> {
        self.section.as_deref().map(Tree::keys).unwrap_or_default()
    }

    pub(crate) fn table(&self, name: &str) -> Result<Arc<Table>, SettingsError> {
        let found = self.section.as_ref().and_then(|section| Some((section, section.get(name)?)));
        let Some((section, settings)) = found else {
            let help = match self.names() {
                names if names.is_empty() => "define it under `lookups`, beside `maps`".into(),
                names => suggest(name, names),
            };
            return Err(SettingsError::new(format!("there is no lookup `{name}`")).help(help));
        };
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = loaded.get(name).and_then(Weak::upgrade) {
            return Ok(table);
        }
        let table = if LookupFile::is_meant_by(settings) {
            settings.read().and_then(|file: LookupFile| file.load(name))
        } else {
            inline::load(name, section)
        };
        let table = Arc::new(table.map_err(|error| section.locate(error.under(name)).under(SECTION))?);
        loaded.insert(name.into(), Arc::downgrade(&table));
        Ok(table)
    }
}

/// What an expression reads from a table: a column, or whether the key is there.
#[derive(Clone)]
pub(crate) struct Lookup {
    table: Arc<Table>,
    column: Option<(usize, ColumnType)>,
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{SECTION}.{}", self.table.name)
    }
}

impl Lookup {
    pub fn of_keys(table: Arc<Table>) -> Self {
        Self { table, column: None }
    }

    /// With no name, the table must have just one column.
    pub fn of_column(table: Arc<Table>, name: Option<&str>) -> Result<Self, SettingsError> {
        let column = table.column(name)?;
        Ok(Self { column: Some((column, table.column_type(column)?)), table })
    }

    /// Rejects a table in which no number could be found, or one could be found twice.
    pub fn prepare_for_numbers(&self) -> Result<(), SettingsError> {
        self.table.by_number().map(drop).map_err(SettingsError::new)
    }

    pub fn kind(&self) -> Kind {
        self.column.map_or(Kind::Bool, |(_, of)| of.kind)
    }

    /// Why its column has text, where numbers may have been meant.
    pub fn why_text(&self) -> Option<String> {
        let (column, _) = self.column.filter(|(_, of)| of.kind == Kind::Text)?;
        self.table.why_text(&self.table.columns[column])
    }

    pub fn has_gaps(&self) -> bool {
        self.column.is_some_and(|(_, of)| of.has_gaps)
    }

    pub fn find(&self, key: &Value) -> Outcome<'_> {
        let row = match key {
            Value::Number(number) => self.table.row_of_number(*number),
            Value::Text(text) | Value::LongDecimal(text) => self.table.row_of_text(text),
            other => self.table.row_of_text(&other.borrowed().into_text()?),
        };
        match (self.column, row) {
            (None, _) => Ok(Value::Bool(row.is_some())),
            (Some((column, of)), Some(row)) => Ok(of.value(self.table.cell(row, column))),
            (Some(_), None) => Err(Stop::quoting(
                format!("`{self:?}` lacks the key"),
                format!("`{self:?}` has no key \"{}\"", excerpt(key.borrowed().into_text()?.as_bytes())),
            )),
        }
    }
}
