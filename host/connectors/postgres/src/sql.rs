//! The statements. Names are always in quotes, and values are never in their text.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::Unfit;

/// What each message does to the table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    /// It adds a row.
    #[default]
    Insert,
    /// It adds a row, or changes the one with its `key`, which needs a unique index.
    Upsert,
    /// It changes the rows with its `key`, and is refused if there is none.
    Update,
}

/// What is done with each message. The table's or the procedure's name is quoted already.
pub(crate) enum Action {
    Table { name: String, operation: Operation, key: Vec<String>, bulk: bool },
    Call(String),
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a name that may begin with its schema's.
pub(crate) fn qualified(name: &str) -> String {
    name.splitn(2, '.').map(quoted).collect::<Vec<_>>().join(".")
}

fn list(names: &[String]) -> String {
    names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

/// Gives `"name" OPERATOR $n` for each of the names that `is_wanted`, where `n` is its place among all of them.
fn bindings(names: &[String], operator: &str, is_wanted: impl Fn(&String) -> bool) -> Vec<String> {
    let wanted = names.iter().zip(1..).filter(|(name, _)| is_wanted(name));
    wanted.map(|(name, number)| format!("{} {operator} ${number}", quoted(name))).collect()
}

impl Action {
    /// The statement for one message with these names, whose values are its parameters in order.
    pub fn statement(&self, names: &[String]) -> Result<String, Unfit> {
        let (table, operation, key) = match self {
            Self::Table { name, operation, key, .. } => (name, operation, key),
            Self::Call(name) => {
                return Ok(format!("CALL {name}({})", bindings(names, "=>", |_| true).join(", ")));
            }
        };
        if let Some(missing) = key.iter().find(|column| !names.contains(column)) {
            return Err(Unfit::new(format!("there is no value for the key `{missing}`")));
        }
        let changes = bindings(names, "=", |name| !key.contains(name)).join(", ");
        let parameters: Vec<String> = (1..=names.len()).map(|number| format!("${number}")).collect();
        let insert = format!("INSERT INTO {table} ({}) VALUES ({})", list(names), parameters.join(", "));
        Ok(match operation {
            Operation::Insert => insert,
            Operation::Upsert if changes.is_empty() => {
                format!("{insert} ON CONFLICT ({}) DO NOTHING", list(key))
            }
            Operation::Upsert => format!("{insert} ON CONFLICT ({}) DO UPDATE SET {changes}", list(key)),
            Operation::Update if changes.is_empty() => {
                return Err(Unfit::new("there is nothing but the key to set"));
            }
            Operation::Update => format!(
                "UPDATE {table} SET {changes} WHERE {}",
                bindings(names, "=", |name| key.contains(name)).join(" AND ")
            ),
        })
    }

    /// The statement for many such messages, if there is one.
    pub fn bulk_statement(&self, names: &[String]) -> Option<String> {
        let Self::Table { name, operation: Operation::Insert, bulk: true, .. } = self else { return None };
        Some(format!("COPY {name} ({}) FROM STDIN", list(names)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_quoted_and_parameters_keep_their_places() {
        let key = vec!["id".to_owned()];
        let action =
            Action::Table { name: qualified("plant.parts"), operation: Operation::Update, key, bulk: true };
        let statement = action.statement(&["a\"b".into(), "id".into()]).unwrap();
        assert_eq!(statement, r#"UPDATE "plant"."parts" SET "a""b" = $1 WHERE "id" = $2"#);
        assert!(action.statement(&["other".into()]).is_err());
    }
}
