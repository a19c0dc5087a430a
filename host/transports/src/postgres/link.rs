//! A connection, on which each batch is one transaction.
//!
//! A pooler may give each transaction another server connection, and share that with other clients. So nothing
//! outlasts a transaction: settings are local, and a prepared statement is closed before the commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::FuturesOrdered;
use futures_util::{SinkExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};
use towline_store::{Content, Message};

use super::errors::{is_unknown_name, sort, sort_for_commit, sort_for_copy_start, sort_for_rows};
use super::rows::{self, Cell};
use super::shape::{Method, Shape};
use super::sql::{Action, Operation};
use super::{Plan, table};
use crate::stages::Stages;
use crate::{Failure, FailureKind, Link, Mark, Pair, Record, Unit};

/// The server starts on a piece while the next is being made.
const COPY_PIECE_BYTES: usize = 16 * 1024;
const MAX_SHAPES: usize = 100;

pub(super) struct PostgresLink {
    plan: Arc<Plan>,
    client: Client,
    connection: AbortHandle,
    shapes: Shapes,
    /// The statement that records a batch. It works only until a later link has read the record.
    recording: Option<String>,
    time_limit: Duration,
}

type Shapes = HashMap<Vec<String>, Arc<Shape>>;

/// The statements of one transaction, by their text. Dropping one closes it.
type Statements = HashMap<String, Statement>;

/// A shape, with its statement if that is prepared.
type Writer = (Arc<Shape>, Option<Statement>);

fn refused(problem: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Refused, problem)
}

/// A map's pairs all have the same names, but one JSON object can have a stray one, which is its own fault.
fn unknown_name_means(message: &Message) -> FailureKind {
    if message.content() == Content::Fields { FailureKind::Misconfigured } else { FailureKind::Refused }
}

/// Gets ready to write messages that have the same names as `message`.
async fn writer_for(
    message: &Message,
    client: &Client,
    action: &Action,
    shapes: &mut Shapes,
    statements: &mut Statements,
) -> Result<Writer, Failure> {
    let names = rows::names(message.payload()).map_err(refused)?;
    let shape = match shapes.get(&names) {
        Some(shape) => shape.clone(),
        None => {
            let shape =
                Arc::new(Shape::describe(client, action, names.clone(), unknown_name_means(message)).await?);
            if shapes.len() >= MAX_SHAPES {
                shapes.clear();
                statements.clear();
            }
            shapes.insert(names, shape.clone());
            shape
        }
    };
    if shape.method == Method::Unnamed {
        return Ok((shape, None));
    } else if let Some(statement) = statements.get(&shape.statement).cloned() {
        return Ok((shape, Some(statement)));
    }
    let statement = client.prepare(&shape.statement).await.map_err(sort)?;
    if statement.params().iter().any(|kind| Type::from_oid(kind.oid()).is_none()) {
        // The library now keeps a statement of its own, which ends only with the connection.
        return Err(Failure::new(FailureKind::LinkDown, "a column's type has changed"));
    }
    statements.insert(shape.statement.clone(), statement.clone());
    Ok((shape, Some(statement)))
}

impl PostgresLink {
    pub fn new(plan: Arc<Plan>, client: Client, connection: AbortHandle) -> Self {
        Self { plan, client, connection, shapes: Shapes::new(), recording: None, time_limit: Duration::MAX }
    }

    /// Writes the first messages that have this shape, and gives how many they are.
    async fn copy(
        &self,
        shape: &Shape,
        statement: &Statement,
        messages: &[Message],
    ) -> Result<usize, Failure> {
        let sink = self.client.copy_in::<_, Bytes>(statement).await;
        let mut sink = std::pin::pin!(sink.map_err(sort_for_copy_start)?);
        let (mut piece, mut count) = (Vec::with_capacity(2 * COPY_PIECE_BYTES), 0);
        for message in messages {
            let start = piece.len();
            let write = |value: Option<&str>| rows::write_for_copy(value, &mut piece);
            if !rows::values(message.payload(), &shape.names, &shape.cares, write).map_err(refused)? {
                piece.truncate(start);
                break;
            }
            piece.pop();
            piece.push(b'\n');
            count += 1;
            if piece.len() >= COPY_PIECE_BYTES {
                sink.send(std::mem::replace(&mut piece, Vec::with_capacity(2 * COPY_PIECE_BYTES)).into())
                    .await
                    .map_err(sort)?;
                tokio::task::yield_now().await;
            }
        }
        sink.feed(piece.into()).await.map_err(sort)?;
        sink.finish().await.map_err(sort_for_rows).map(|_| count)
    }

    /// The same, with a statement for each. They are sent in order, without waiting for each other.
    async fn execute(
        &self,
        shape: &Shape,
        statement: Option<&Statement>,
        messages: &[Message],
    ) -> Result<usize, Failure> {
        let mut running = FuturesOrdered::new();
        for message in messages {
            let mut cells = Vec::with_capacity(shape.names.len());
            if !rows::values(message.payload(), &shape.names, &shape.cares, |value| {
                cells.push(Cell::new(value))
            })
            .map_err(refused)?
            {
                break;
            }
            running.push_back(async move {
                if let Some(statement) = statement {
                    return self.client.execute_raw(statement, cells).await;
                }
                let values =
                    Vec::from_iter(cells.iter().map(|cell| (cell as &(dyn ToSql + Sync), Type::UNKNOWN)));
                self.client.execute_typed(&shape.statement, &values).await
            });
        }
        let changed: Vec<u64> = running.try_collect().await.map_err(|error| {
            if is_unknown_name(&error) && unknown_name_means(&messages[0]) == FailureKind::Refused {
                return refused(sort(error).message);
            }
            sort_for_rows(error)
        })?;
        if matches!(self.plan.action, Action::Table { operation: Operation::Update, .. })
            && changed.contains(&0)
        {
            return Err(refused("no row has its key"));
        }
        Ok(changed.len())
    }

    /// The limits keep a lost link from holding its locks. A commit must be on disk before it is confirmed.
    fn beginning(&self) -> String {
        format!(
            "BEGIN; SET LOCAL statement_timeout = {0}; SET LOCAL idle_in_transaction_session_timeout = {0}; \
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
            (self.time_limit.as_millis() * 4 / 5).clamp(1, i32::MAX as u128)
        )
    }

    /// Begins the transaction, and records the batch's number in it.
    async fn begin(
        client: &Client,
        beginning: &str,
        recording: Option<&str>,
        mark: &Mark,
    ) -> Result<(), Failure> {
        let record = async {
            let Some(statement) = recording else { return Ok(1) };
            let store = format!("{:032x}", mark.store);
            let number = mark.stamp.unit.number as i64;
            let values: [(&(dyn ToSql + Sync), Type); 3] =
                [(&store, Type::TEXT), (&mark.transport, Type::TEXT), (&number, Type::INT8)];
            client.execute_typed(statement, &values).await
        };
        match tokio::try_join!(biased; client.batch_execute(beginning), record) {
            Ok(((), 1)) => Ok(()),
            Ok(_) => Err(Failure::new(
                FailureKind::LinkDown,
                "another connection has taken over this transport's record",
            )),
            Err(error) => Err(sort(error).before_sending()),
        }
    }

    async fn transact(&mut self, mut messages: &[Message], mark: &Mark) -> Result<(), Failure> {
        let Some(first) = messages.first() else { return Ok(()) };
        let beginning = self.beginning();
        let mut statements = Statements::new();
        // These share a round trip. Both run to their end, since an abandoned statement would never be closed.
        let (begun, writer) = tokio::join!(
            biased;
            Self::begin(&self.client, &beginning, self.recording.as_deref(), mark),
            writer_for(first, &self.client, &self.plan.action, &mut self.shapes, &mut statements),
        );
        let mut writer = begun.and(writer)?;
        loop {
            let count = match &writer {
                (shape, Some(statement)) if shape.method == Method::Copy => {
                    self.copy(shape, statement, messages).await?
                }
                (shape, statement) => self.execute(shape, statement.as_ref(), messages).await?,
            };
            messages = &messages[count..];
            let Some(next) = messages.first() else { break };
            writer =
                writer_for(next, &self.client, &self.plan.action, &mut self.shapes, &mut statements).await?;
        }
        drop((writer, statements));
        self.client.batch_execute("COMMIT").await.map_err(sort_for_commit)
    }

    async fn ensure_state_table(&self, table: &str) -> Result<(), Failure> {
        if table::exists(&self.client, table).await? {
            return Ok(());
        }
        let columns = "store text, transport text, batch bigint NOT NULL, link bigint NOT NULL, PRIMARY KEY (store, transport)";
        match self.client.batch_execute(&format!("CREATE TABLE IF NOT EXISTS {table} ({columns})")).await {
            // Another transport may have made it at the same moment.
            Err(error) if !table::exists(&self.client, table).await? => {
                Err(sort(error).hint(table::NO_STATE_TABLE))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for PostgresLink {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

#[async_trait]
impl Link for PostgresLink {
    async fn send(&mut self, messages: &[Message], mark: &Mark) -> Result<String, Failure> {
        let Err(failure) = self.transact(messages, mark).await else { return Ok("committed".into()) };
        // The table may have been changed.
        self.shapes.clear();
        // A link that has ended is closed with its transaction open, so that a pooler drops the server's end too.
        if failure.kind != FailureKind::LinkDown && !failure.ends_link {
            _ = self.client.batch_execute("ROLLBACK").await;
        }
        Err(failure)
    }

    fn set_time_limit(&mut self, limit: Duration) {
        self.time_limit = limit;
    }

    async fn last_batch(&mut self, mark: &Mark) -> Result<Record, Failure> {
        let (table, link) = (self.plan.state_table.as_deref().unwrap_or_default(), fastrand::i64(0..));
        self.ensure_state_table(table).await?;
        // This waits out an earlier link's transaction, and the new token stops any that is still on its way.
        let claim = format!(
            "INSERT INTO {table} (store, transport, batch, link) VALUES ($1, $2, 0, {link}) \
             ON CONFLICT (store, transport) DO UPDATE SET link = {link} RETURNING batch"
        );
        self.client.batch_execute(&self.beginning()).await.map_err(sort)?;
        let store = format!("{:032x}", mark.store);
        let claimed =
            self.client.query_typed_one(&claim, &[(&store, Type::TEXT), (&mark.transport, Type::TEXT)]).await;
        let number: i64 = claimed.and_then(|row| row.try_get(0)).map_err(sort)?;
        self.client.batch_execute("COMMIT").await.map_err(sort)?;
        let record =
            format!("UPDATE {table} SET batch = $3 WHERE store = $1 AND transport = $2 AND link = {link}");
        self.recording = Some(record);
        Ok(Record { keeper: 0, last: Unit { number: number as u64, id: 0 } })
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        table::probe(&self.client, &self.plan, stages).await
    }

    async fn compare(&mut self, map: &str, pairs: &[Pair], stages: &mut Stages) -> Result<(), Failure> {
        stages.begin("map");
        let compared = table::compare(&self.client, &self.plan.action, pairs).await;
        compared.map_err(|failure| Failure { message: format!("{map}: {}", failure.message), ..failure })?;
        stages.pass(format!("the {} values of {map} fit", pairs.len()));
        Ok(())
    }
}
