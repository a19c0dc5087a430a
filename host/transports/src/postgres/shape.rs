//! How messages with the same names are written, which depends on the types of their columns or arguments.

use tokio_postgres::Client;
use tokio_postgres::types::{Oid, Type};

use super::errors::{NAMES_ARE_EXACT, sort};
use super::rows::Care;
use super::sql::Action;
use crate::failure::excerpt;
use crate::{Failure, FailureKind};

/// Each gives a name, its type and that type's modifier.
const COLUMNS: &str = "SELECT attname::text COLLATE \"C\", atttypid, atttypmod FROM pg_attribute \
    WHERE attrelid = $1::regclass AND attname = ANY($2) AND attnum > 0 AND NOT attisdropped";
const ARGUMENTS: &str = "SELECT name COLLATE \"C\", kind, -1 FROM (\
        SELECT proargnames AS names, coalesce(proallargtypes, proargtypes::oid[]) AS kinds \
        FROM pg_proc, parse_ident($1) parts \
        WHERE prokind = 'p' AND proname = parts[cardinality(parts)] AND proargnames @> $2 \
        AND CASE cardinality(parts) WHEN 1 THEN pg_function_is_visible(pg_proc.oid) \
            ELSE pronamespace = to_regnamespace(quote_ident(parts[1])) END \
        ORDER BY pronargs LIMIT 1\
    ) chosen, unnest(names, kinds) AS argument(name, kind)";

pub(super) struct Shape {
    pub names: Vec<String>,
    pub cares: Vec<Care>,
    pub statement: String,
    pub method: Method,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Copy,
    /// One statement is prepared for the batch, and run for each message.
    Prepared,
    /// An unnamed statement is parsed for each message. The client library would look up any type that is not
    /// built in with a statement that it keeps prepared, which a pooler cannot allow.
    Unnamed,
}

impl Shape {
    /// Asks the catalog. `unknown_column` is what it means if the table lacks one of the names.
    pub async fn describe(
        client: &Client,
        action: &Action,
        names: Vec<String>,
        unknown_column: FailureKind,
    ) -> Result<Self, Failure> {
        let bulk = action.bulk_statement(&names);
        let (target, source, mut method) = match action {
            Action::Table { name, .. } if bulk.is_some() => (name, COLUMNS, Method::Copy),
            Action::Table { name, .. } => (name, COLUMNS, Method::Prepared),
            Action::Call(name) => (name, ARGUMENTS, Method::Unnamed),
        };
        let statement = bulk.map_or_else(|| action.statement(&names), Ok);
        let statement = statement.map_err(|problem| Failure::new(FailureKind::Refused, problem))?;
        // A domain has a row of its own, and then one for the type that it is based on.
        let query = format!(
            "WITH RECURSIVE kinds(name, kind, modifier) AS ({source} UNION ALL \
             SELECT name, typbasetype, greatest(modifier, typtypmod) FROM kinds JOIN pg_type ON pg_type.oid = kind \
             WHERE typtype = 'd') SELECT name, kind, modifier FROM kinds"
        );
        let rows = client.query_typed(&query, &[(target, Type::TEXT), (&names, Type::TEXT_ARRAY)]).await;
        let mut cares = vec![Care::None; names.len()];
        let mut unknown: Vec<&String> = names.iter().collect();
        for row in rows.map_err(sort)? {
            let name: &str = row.try_get(0).map_err(sort)?;
            let Some(index) = names.iter().position(|other| other == name) else { continue };
            unknown.retain(|other| *other != name);
            match Type::from_oid(row.try_get::<_, Oid>(1).map_err(sort)?) {
                Some(kind) => cares[index] = Care::of(&kind, row.try_get(2).map_err(sort)?),
                None if method == Method::Prepared => method = Method::Unnamed,
                None => {}
            }
        }
        // A call's names are left for the server to judge, since it may find another procedure than this query did.
        if let (Action::Table { .. }, Some(name)) = (action, unknown.first()) {
            let problem = format!("column \"{}\" of {target} does not exist", excerpt(name.as_bytes()));
            return Err(Failure::new(unknown_column, problem).hint(NAMES_ARE_EXACT));
        }
        Ok(Self { names, cares, statement, method })
    }
}
