//! The statements. Names are always in quotes, and values are never in their text.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What each message does to the table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Operation {
    /// It adds a row.
    #[default]
    Insert,
    /// It adds a row, or changes the one with its `key`, which needs a unique index.
    Upsert,
    /// It changes the rows with its `key`, and is refused if there is none.
    Update,
}

/// Its table's or procedure's name is in quotes.
pub(super) enum Action {
    Table { name: String, operation: Operation, key: Vec<String>, bulk: bool },
    Call(String),
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name that may begin with its schema's.
pub(super) fn qualified(name: &str) -> String {
    name.splitn(2, '.').map(quoted).collect::<Vec<_>>().join(".")
}

pub(super) fn list(names: &[String]) -> String {
    names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

impl Action {
    /// The statement for one message with these names, whose values are its parameters in order.
    pub fn statement(&self, names: &[String]) -> Result<String, String> {
        let each =
            |keep: &dyn Fn(&String) -> bool, between: &str, write: &dyn Fn(String, usize) -> String| {
                let kept = names.iter().zip(1..).filter(|(name, _)| keep(name));
                kept.map(|(name, number)| write(quoted(name), number)).collect::<Vec<_>>().join(between)
            };
        let (table, operation, key) = match self {
            Self::Table { name, operation, key, .. } => (name, operation, key),
            Self::Call(name) => {
                return Ok(format!(
                    "CALL {name}({})",
                    each(&|_| true, ", ", &|name, number| format!("{name} => ${number}"))
                ));
            }
        };
        if let Some(missing) = key.iter().find(|column| !names.contains(column)) {
            return Err(format!("there is no value for the key `{missing}`"));
        }
        let assign = |name, number| format!("{name} = ${number}");
        let changes = each(&|name| !key.contains(name), ", ", &assign);
        let insert = format!(
            "INSERT INTO {table} ({}) VALUES ({})",
            list(names),
            each(&|_| true, ", ", &|_, number| format!("${number}"))
        );
        Ok(match operation {
            Operation::Insert => insert,
            Operation::Upsert if changes.is_empty() => {
                format!("{insert} ON CONFLICT ({}) DO NOTHING", list(key))
            }
            Operation::Upsert => format!("{insert} ON CONFLICT ({}) DO UPDATE SET {changes}", list(key)),
            Operation::Update if changes.is_empty() => {
                return Err("there is nothing but the key to set".into());
            }
            Operation::Update => format!(
                "UPDATE {table} SET {changes} WHERE {}",
                each(&|name| key.contains(name), " AND ", &assign)
            ),
        })
    }

    /// The statement for many such messages, if there is one.
    pub fn bulk_statement(&self, names: &[String]) -> Option<String> {
        let Self::Table { name, operation: Operation::Insert, bulk: true, .. } = self else { return None };
        Some(format!("COPY {name} ({}) FROM STDIN", list(names)))
    }
}
