//! Runs a poller's statements, with all values as text.

use std::sync::Arc;

use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Statement};
use towline_connector::{Concern, Content, Failure, FailureKind, Record, SourceContext};

use super::Poll;
use crate::database::Connection;
use crate::errors::to_failure;
use crate::rows::TextValue;

const NULL_CURSORS: &str = "the query has rows whose cursor is null, and those are never taken";

pub(super) struct Session {
    pub connection: Connection,
    pub poll: Arc<Poll>,
}

/// One row of the query.
pub(super) struct Fetched {
    pub cursor: String,
    /// The MD5 of its JSON.
    pub hash: String,
    pub record: Record,
}

impl Session {
    /// Runs a statement. The server gives each parameter the type that its place needs.
    pub async fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<Row>, Failure> {
        let literals: Vec<_> = parameters.iter().map(|text| TextValue(Some((*text).into()))).collect();
        let typed: Vec<_> =
            literals.iter().map(|literal| (literal as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
        self.in_time(self.connection.client.query_typed(sql, &typed)).await
    }

    /// The first column of a statement's rows, which must be text. Nulls are left out.
    pub async fn texts(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>, Failure> {
        let rows = self.query(sql, parameters).await?;
        rows.iter()
            .filter_map(|row| row.try_get::<_, Option<String>>(0).map_err(to_failure).transpose())
            .collect()
    }

    /// Whether a statement gives any row.
    pub async fn finds(&self, sql: &str, parameters: &[&str]) -> Result<bool, Failure> {
        Ok(!self.query(&format!("{sql} limit 1"), parameters).await?.is_empty())
    }

    pub async fn prepare(&self, sql: &str) -> Result<Statement, Failure> {
        self.in_time(self.connection.client.prepare(sql)).await
    }

    /// A statement that has only the cursor's column.
    pub async fn cursor_statement(&self) -> Result<Statement, Failure> {
        self.prepare(&format!("select {} from {}", self.poll.cursor, self.poll.rows)).await
    }

    /// The first `limit` rows that meet a condition, by cursor and then by hash, and any more that tie with the last.
    pub async fn fetch(
        &self,
        condition: &str,
        parameters: &[&str],
        limit: usize,
    ) -> Result<Vec<Fetched>, Failure> {
        let Poll { rows, cursor, .. } = &*self.poll;
        let sql = format!(
            "select to_json({cursor}) #>> '{{}}', {HASH}, row_to_json(towline_row)::text from {rows} where {condition} \
             order by {cursor}, 2 fetch first {limit} rows with ties"
        );
        let read = |row: &Row| {
            let record = Record { content: Content::Json, ..Record::new(row.try_get::<_, String>(2)?) };
            Ok(Fetched { cursor: row.try_get(0)?, hash: row.try_get(1)?, record })
        };
        self.query(&sql, parameters).await?.iter().map(read).collect::<Result<_, _>>().map_err(to_failure)
    }

    /// Shows in `status` whether rows are passed over for want of a cursor.
    pub async fn report_nulls(&self, context: &SourceContext) -> Result<(), Failure> {
        let Poll { rows, cursor, .. } = &*self.poll;
        let has_nulls = self.finds(&format!("select from {rows} where {cursor} is null"), &[]).await?;
        context.set_problem(Concern::Part, has_nulls.then_some(NULL_CURSORS));
        Ok(())
    }

    async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        let limit = self.poll.timeout;
        let late = |_| {
            let hint = "the server is hung, or the query needs an index on its cursor or a longer `timeout`";
            Failure::new(FailureKind::LinkDown, format!("no answer within {limit:?}")).hint(hint)
        };
        timeout(limit, call).await.map_err(late)?.map_err(to_failure)
    }
}

/// A row's hash, as SQL. Its order is the same under every locale.
pub(super) const HASH: &str = "md5(row_to_json(towline_row)::text) collate \"C\"";
