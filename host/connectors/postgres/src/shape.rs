//! How messages with the same names are written, which depends on the types of their columns or arguments.

use tokio_postgres::Client;
use tokio_postgres::types::{Oid, Type};
use towline_connector::{Failure, FailureKind, excerpt};

use crate::errors::{NAMES_ARE_EXACT, to_failure};
use crate::rows::Conversion;
use crate::sql::Action;

/// These two queries give a row for each name, with its type and that type's modifier.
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

/// A list of names, and how to write a message that has them.
pub(crate) struct Shape {
    pub names: Vec<String>,
    pub conversions: Vec<Conversion>,
    pub statement: String,
    pub method: Method,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    /// One COPY carries all of the messages.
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
        let statement = bulk.map_or_else(|| action.statement(&names), Ok)?;
        // A domain has a row of its own, and then one for the type that it is based on.
        let query = format!(
            "WITH RECURSIVE kinds(name, kind, modifier) AS ({source} UNION ALL \
             SELECT name, typbasetype, greatest(modifier, typtypmod) FROM kinds JOIN pg_type ON pg_type.oid = kind \
             WHERE typtype = 'd') SELECT name, kind, modifier FROM kinds"
        );
        let rows = client.query_typed(&query, &[(target, Type::TEXT), (&names, Type::TEXT_ARRAY)]).await;
        let mut conversions = vec![Conversion::None; names.len()];
        let mut unknown: Vec<&String> = names.iter().collect();
        for row in rows.map_err(to_failure)? {
            let name: &str = row.try_get(0).map_err(to_failure)?;
            let Some(index) = names.iter().position(|other| other == name) else { continue };
            unknown.retain(|other| *other != name);
            match Type::from_oid(row.try_get::<_, Oid>(1).map_err(to_failure)?) {
                Some(kind) => conversions[index] = Conversion::of(&kind, row.try_get(2).map_err(to_failure)?),
                None if method == Method::Prepared => method = Method::Unnamed,
                None => {}
            }
        }
        // A call's names are left for the server to judge, since it may find another procedure than this query did.
        if matches!(action, Action::Table { .. })
            && let Some(name) = unknown.first()
        {
            let problem = format!("column \"{}\" of {target} does not exist", excerpt(name.as_bytes()));
            return Err(Failure::new(unknown_column, problem).hint(NAMES_ARE_EXACT));
        }
        Ok(Self { names, conversions, statement, method })
    }
}
