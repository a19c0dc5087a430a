//! Refuses a cursor behind which rows could appear.

use tokio_postgres::Column;
use tokio_postgres::types::Type;
use towline_connector::{Failure, FailureKind};

use super::session::Session;

const HAS_SUMMER_TIME: &str = "select where extract(timezone from date_trunc('year', now())) \
                               <> extract(timezone from date_trunc('year', now()) + interval '6 months')";
const HAS_CACHED_SEQUENCE: &str = "select from pg_attribute join pg_depend on refobjid = attrelid and refobjsubid = attnum \
                                   join pg_sequence on seqrelid = objid where attrelid = $1 and attnum = $2 and seqcache > 1";

pub(super) struct CursorColumn {
    pub type_name: String,
    pub is_time: bool,
}

impl CursorColumn {
    pub async fn check(session: &Session) -> Result<Self, Failure> {
        let refuse = |problem: &str, hint| Err(Failure::new(FailureKind::Misconfigured, problem).hint(hint));
        if session.finds("select where pg_is_in_recovery()", &[]).await? {
            return refuse(
                "the server is a standby, which cannot tell what is yet to commit",
                "poll the primary",
            );
        }
        let statement = session.cursor_statement().await?;
        let column = statement.columns().first();
        let kind = column.map_or(&Type::UNKNOWN, Column::type_);
        let is_time = match *kind {
            Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC => false,
            Type::TIMESTAMP if session.finds(HAS_SUMMER_TIME, &[]).await? => {
                let hint = "add `COLUMN at time zone 'UTC'` to the query if it holds UTC, or use an id or a timestamptz";
                return refuse(
                    "the cursor has no time zone, and the server's clock goes back each autumn",
                    hint,
                );
            }
            Type::TIMESTAMP | Type::TIMESTAMPTZ => true,
            _ => {
                let hint = "use an id or a timestamp, or mark the rows with `then`";
                return refuse(
                    &format!("the cursor is of the type {kind}, which need not grow with each row"),
                    hint,
                );
            }
        };
        if let Some((table, number)) = column.and_then(|column| column.table_oid().zip(column.column_id()))
            && session.finds(HAS_CACHED_SEQUENCE, &[&table.to_string(), &number.to_string()]).await?
        {
            let hint = "give it `cache 1`, or use a timestamp, or mark the rows with `then`";
            return refuse(
                "the cursor's sequence has a cache, so sessions use its numbers out of order",
                hint,
            );
        }
        Ok(Self { type_name: kind.name().into(), is_time })
    }
}
