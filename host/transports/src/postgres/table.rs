//! What `validate` asks of a database. Nothing here changes it.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::Plan;
use super::errors::sort;
use super::rows::Cell;
use super::sql::{Action, Operation};
use crate::stages::Stages;
use crate::{Failure, FailureKind, Pair, PairKind};

pub(super) const NO_STATE_TABLE: &str =
    "let the user create and change the `state_table`, or set `exactly_once: false`";

const COLUMNS: &str = "SELECT attname::text, format_type(atttypid, atttypmod), typcategory::text, attnotnull, \
    atthasdef OR attidentity <> '' FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

struct Column {
    name: String,
    kind: String,
    /// A letter, such as N for numbers.
    category: String,
    is_required: bool,
    has_default: bool,
}

fn misfit(problem: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Misconfigured, problem)
}

async fn holds(client: &Client, condition: &str, name: &str) -> Result<bool, Failure> {
    let row =
        client.query_typed_one(&format!("SELECT coalesce({condition}, false)"), &[(&name, Type::TEXT)]).await;
    row.and_then(|row| row.try_get(0)).map_err(sort)
}

pub(super) async fn exists(client: &Client, table: &str) -> Result<bool, Failure> {
    holds(client, "to_regclass($1) IS NOT NULL", table).await
}

pub(super) async fn probe(client: &Client, plan: &Plan, stages: &mut Stages) -> Result<(), Failure> {
    stages.begin("destination");
    let (name, condition) = match &plan.action {
        Action::Table { name, .. } => (name, "to_regclass($1) IS NOT NULL"),
        Action::Call(name) => (
            name,
            "EXISTS (SELECT FROM pg_proc, parse_ident($1) parts WHERE proname = parts[cardinality(parts)])",
        ),
    };
    if !holds(client, condition, name).await? {
        return Err(misfit(format!("there is no {name}"))
            .hint("names are exact, and may need their schema's in front"));
    }
    stages.pass(format!("{name} exists"));
    let Some(table) = &plan.state_table else { return Ok(()) };
    stages.begin("state");
    let (condition, detail) = if exists(client, table).await? {
        (
            "(SELECT bool_and(has_table_privilege($1::text, each)) FROM unnest('{SELECT,INSERT,UPDATE}'::text[]) each)",
            "can be changed",
        )
    } else {
        (
            "has_schema_privilege(coalesce((SELECT parts[1] FROM parse_ident($1) parts WHERE cardinality(parts) > 1), current_schema()), 'CREATE')",
            "can be made",
        )
    };
    if !holds(client, condition, table).await? {
        return Err(misfit(format!("this user cannot use {table}")).hint(NO_STATE_TABLE));
    }
    stages.pass(format!("{table} {detail}"));
    Ok(())
}

pub(super) async fn compare(client: &Client, action: &Action, pairs: &[Pair]) -> Result<(), Failure> {
    let names: Vec<String> = pairs.iter().map(|pair| pair.name.clone()).collect();
    let statement = action.statement(&names).map_err(misfit)?;
    let Action::Table { name, operation, .. } = action else {
        return check_call(client, &statement, names.len()).await;
    };
    let rows = client.query_typed(COLUMNS, &[(name, Type::TEXT)]).await;
    let columns: Vec<Column> = rows.and_then(|rows| rows.iter().map(Column::read).collect()).map_err(sort)?;
    let mut problems: Vec<String> = pairs.iter().filter_map(|pair| problem(pair, &columns)).collect();
    let unfilled = columns
        .iter()
        .filter(|column| column.is_required && !column.has_default && !names.contains(&column.name));
    problems.extend(
        unfilled
            .filter(|_| *operation != Operation::Update)
            .map(|column| format!("nothing fills `{}`, which is NOT NULL", column.name)),
    );
    if !problems.is_empty() {
        return Err(misfit(problems.join("; ")));
    }
    // Planning it checks the privileges, and that the key has its index.
    let null = Cell::new(None);
    let nulls = vec![(&null as &(dyn ToSql + Sync), Type::UNKNOWN); names.len()];
    client.execute_typed(&format!("EXPLAIN {statement}"), &nulls).await.map(drop).map_err(sort)
}

/// A call cannot be planned without being run. Sent with no values, it is parsed, and then fails for want of them.
async fn check_call(client: &Client, statement: &str, arguments: usize) -> Result<(), Failure> {
    if arguments == 0 {
        return Err(misfit("the map has no pairs"));
    }
    match client.execute_typed(statement, &[]).await {
        Err(error) if error.code() != Some(&SqlState::PROTOCOL_VIOLATION) => Err(sort(error)),
        _ => Ok(()),
    }
}

impl Column {
    fn read(row: &Row) -> Result<Self, tokio_postgres::Error> {
        Ok(Self {
            name: row.try_get(0)?,
            kind: row.try_get(1)?,
            category: row.try_get(2)?,
            is_required: row.try_get(3)?,
            has_default: row.try_get(4)?,
        })
    }
}

fn problem(Pair { name, kind, is_optional }: &Pair, columns: &[Column]) -> Option<String> {
    let Some(column) = columns.iter().find(|column| column.name == *name) else {
        let help = towline_settings::suggest(name, columns.iter().map(|column| column.name.as_str()));
        return Some(format!("there is no column `{name}` ({help})"));
    };
    let is_whole = ["smallint", "integer", "bigint"].contains(&column.kind.as_str());
    let (what, fits) = match kind {
        PairKind::Text => ("text", true),
        PairKind::Integer => ("a whole number", ["N", "B"].contains(&column.category.as_str())),
        PairKind::Number => ("a number with decimals", column.category == "N" && !is_whole),
        PairKind::Boolean => ("a boolean", column.category == "B"),
        PairKind::Time => ("a time", column.kind.starts_with("timestamp")),
        PairKind::Bytes => ("bytes", column.kind == "bytea"),
    };
    if !fits && column.category != "S" {
        return Some(format!("`{name}` is {what}, and its column is {}", column.kind));
    }
    (*is_optional && column.is_required).then(|| format!("`{name}` is optional, and its column is NOT NULL"))
}
