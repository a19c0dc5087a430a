//! What `validate` asks of a database. Nothing here changes it.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};
use towline_connector::{Failure, FailureKind, MapPairs, Pair, PairKind, Trace};

use crate::database::Database;
use crate::errors::to_failure;
use crate::rows::TextValue;
use crate::sql::{Action, Operation};
use crate::state_table::{NO_STATE_TABLE, exists, holds};

const PROCEDURE_EXISTS: &str =
    "EXISTS (SELECT FROM pg_proc, parse_ident($1) parts WHERE proname = parts[cardinality(parts)])";
const MAY_CHANGE: &str = "(SELECT bool_and(has_table_privilege($1::text, each)) FROM unnest('{SELECT,INSERT,UPDATE}'::text[]) each)";
const MAY_CREATE: &str = "has_schema_privilege(coalesce(\
    (SELECT parts[1] FROM parse_ident($1) parts WHERE cardinality(parts) > 1), current_schema()), 'CREATE')";
const COLUMNS: &str = "SELECT attname::text, format_type(atttypid, atttypmod), typcategory::text, attnotnull, \
    atthasdef OR attidentity <> '' FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

/// The sequences behind a table's defaults that this user cannot draw from, each with its column.
const CLOSED_SEQUENCES: &str = "SELECT attname::text, refobjid::regclass::text FROM pg_attrdef \
    JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum \
    JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid \
    JOIN pg_sequence ON refclassid = 'pg_class'::regclass AND seqrelid = refobjid \
    WHERE adrelid = to_regclass($1) AND NOT has_sequence_privilege(seqrelid, 'USAGE, UPDATE')";
/// Whether this user has a privilege on any column, and so could use the table with some payload.
const MAY_INSERT: &str = "has_any_column_privilege($1::text, 'INSERT')";
const MAY_UPDATE: &str = "has_any_column_privilege($1::text, 'UPDATE')";

struct Column {
    name: String,
    kind: String,
    /// The type's category, such as N for numbers or S for strings.
    category: String,
    is_required: bool,
    has_default: bool,
}

fn misconfigured(problem: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Misconfigured, problem)
}

pub(crate) async fn probe(
    client: &Client,
    database: &Database,
    maps: &[MapPairs],
    trace: &mut Trace,
) -> Result<(), Failure> {
    trace.begin("destination");
    let (name, is_there) = match &database.action {
        Action::Table { name, .. } => (name, exists(client, name).await?),
        Action::Call(name) => (name, holds(client, PROCEDURE_EXISTS, name).await?),
    };
    if !is_there {
        let hint = "names are exact, and may need their schema's in front";
        return Err(misconfigured(format!("there is no {name}")).hint(hint));
    }
    if let Action::Table { operation, .. } = &database.action
        && !holds(client, if *operation == Operation::Update { MAY_UPDATE } else { MAY_INSERT }, name).await?
    {
        return Err(misconfigured(format!("permission denied for table {name}")));
    }
    let unchecked =
        if maps.is_empty() { "; no payload is compared with it, as no map makes `pairs`" } else { "" };
    trace.pass(format!("{name} exists{unchecked}"));

    if let Some(table) = &database.state_table {
        trace.begin("state");
        let is_there = exists(client, table).await?;
        if !holds(client, if is_there { MAY_CHANGE } else { MAY_CREATE }, table).await? {
            return Err(if is_there {
                misconfigured(format!("this user needs SELECT, INSERT and UPDATE on {table}"))
            } else {
                misconfigured(format!("this user cannot create {table}")).hint(NO_STATE_TABLE)
            });
        }
        trace.pass(format!("{table} can be {}", if is_there { "changed" } else { "made" }));
    }

    for MapPairs { map, pairs } in maps {
        trace.begin("map");
        let compared = compare(client, &database.action, pairs).await;
        compared.map_err(|failure| Failure { message: format!("{map}: {}", failure.message), ..failure })?;
        trace.pass(format!("the {} values of {map} fit", pairs.len()));
    }
    Ok(())
}

/// Checks that a map's pairs fit the table's columns or the procedure's arguments.
async fn compare(client: &Client, action: &Action, pairs: &[Pair]) -> Result<(), Failure> {
    let names: Vec<String> = pairs.iter().map(|pair| pair.name.clone()).collect();
    let statement = action.statement(&names).map_err(misconfigured)?;
    let Action::Table { name, operation, .. } = action else {
        return check_call(client, &statement, names.len()).await;
    };
    let rows = client.query_typed(COLUMNS, &[(name, Type::TEXT)]).await;
    let columns: Vec<Column> =
        rows.and_then(|rows| rows.iter().map(Column::read).collect()).map_err(to_failure)?;
    let mut problems: Vec<String> = pairs.iter().filter_map(|pair| problem(pair, &columns)).collect();
    if *operation != Operation::Update {
        for Column { name, .. } in columns.iter().filter(|column| column.is_required && !column.has_default) {
            if !names.contains(name) {
                problems.push(format!("nothing fills `{name}`, which is NOT NULL"));
            }
        }
        let closed = closed_sequences(client, name).await.map_err(to_failure)?;
        for (column, sequence) in closed.iter().filter(|(column, _)| !names.contains(column)) {
            problems.push(format!("`{column}` is filled from {sequence}, on which this user lacks USAGE"));
        }
    }
    if !problems.is_empty() {
        return Err(misconfigured(problems.join("; ")));
    }
    // Planning the statement checks the privileges, and that the key has its index.
    let null = TextValue::new(None);
    let nulls = vec![(&null as &(dyn ToSql + Sync), Type::UNKNOWN); names.len()];
    client.execute_typed(&format!("EXPLAIN {statement}"), &nulls).await.map(drop).map_err(to_failure)
}

/// Planning a statement does not check the right to use a sequence, since a default is worked out only when the statement runs.
async fn closed_sequences(
    client: &Client,
    table: &str,
) -> Result<Vec<(String, String)>, tokio_postgres::Error> {
    let rows = client.query_typed(CLOSED_SEQUENCES, &[(&table, Type::TEXT)]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// A call cannot be planned without being run. Sent with no values, it is parsed, and then fails for want of them.
async fn check_call(client: &Client, statement: &str, arguments: usize) -> Result<(), Failure> {
    if arguments == 0 {
        return Err(misconfigured("the map has no pairs"));
    }
    match client.execute_typed(statement, &[]).await {
        Err(error) if error.code() != Some(&SqlState::PROTOCOL_VIOLATION) => Err(to_failure(error)),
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

/// Says why a pair does not fit its column, if it does not.
fn problem(pair: &Pair, columns: &[Column]) -> Option<String> {
    let Pair { name, kind, is_optional } = pair;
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
