//! A connection, on which each batch is one transaction.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::FuturesOrdered;
use futures_util::{SinkExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio_postgres::{Client, Statement};
use towline_queue::{Content, Message};

use super::errors::{sort, sort_for_commit, sort_for_rows};
use super::rows::{self, Care, Cell};
use super::sql::{Action, Operation, list};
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
    shapes: HashMap<Vec<String>, Arc<Shape>>,
    /// The statement that records a batch. It works only until a later link has read the record.
    recording: Option<Statement>,
}

/// How messages with the same names are written.
struct Shape {
    names: Vec<String>,
    cares: Vec<Care>,
    statement: Statement,
    is_bulk: bool,
}

fn refused(problem: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Refused, problem)
}

impl PostgresLink {
    pub fn new(plan: Arc<Plan>, client: Client, connection: AbortHandle) -> Self {
        Self { plan, client, connection, shapes: HashMap::new(), recording: None }
    }

    async fn shape(&mut self, names: Vec<String>) -> Result<Arc<Shape>, Failure> {
        if let Some(shape) = self.shapes.get(&names) {
            return Ok(shape.clone());
        }
        let (action, bulk) = (&self.plan.action, self.plan.action.bulk_statement(&names));
        let (is_bulk, text) =
            (bulk.is_some(), bulk.map_or_else(|| action.statement(&names), Ok).map_err(refused)?);
        let statement = self.client.prepare(&text).await.map_err(sort)?;
        let cares = match action {
            Action::Call(_) => statement.params().iter().map(|kind| Care::of(kind, -1)).collect(),
            Action::Table { name, .. } => {
                // Preparing this needs no privilege to read.
                let described = self
                    .client
                    .prepare(&format!("SELECT {} FROM {name}", list(&names)))
                    .await
                    .map_err(sort)?;
                described
                    .columns()
                    .iter()
                    .map(|column| Care::of(column.type_(), column.type_modifier()))
                    .collect()
            }
        };
        if self.shapes.len() >= MAX_SHAPES {
            self.shapes.clear();
        }
        let shape = Arc::new(Shape { names: names.clone(), cares, statement, is_bulk });
        self.shapes.insert(names, shape.clone());
        Ok(shape)
    }

    /// Writes the first messages that have this shape, and gives how many they are.
    async fn copy(&self, shape: &Shape, messages: &[Message]) -> Result<usize, Failure> {
        let mut sink = std::pin::pin!(self.client.copy_in::<_, Bytes>(&shape.statement).await.map_err(sort)?);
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
    async fn execute(&self, shape: &Shape, messages: &[Message]) -> Result<usize, Failure> {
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
            running.push_back(self.client.execute_raw(&shape.statement, cells));
        }
        let changed: Vec<u64> = running.try_collect().await.map_err(sort_for_rows)?;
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
            self.plan.patience.mul_f64(0.8).as_millis().clamp(1, i32::MAX as u128)
        )
    }

    async fn transact(&mut self, mut messages: &[Message], mark: &Mark) -> Result<(), Failure> {
        let (store, number, beginning) =
            (format!("{:032x}", mark.store), mark.stamp.unit.number as i64, self.beginning());
        let record = async {
            let Some(statement) = &self.recording else { return Ok(1) };
            self.client.execute(statement, &[&store, &mark.transport, &number]).await
        };
        let begun = tokio::try_join!(biased; self.client.batch_execute(&beginning), record);
        if begun.map_err(|error| sort(error).before_sending())?.1 != 1 {
            return Err(Failure::new(
                FailureKind::LinkDown,
                "another connection has taken over this transport's record",
            ));
        }
        while let Some(first) = messages.first() {
            let shape =
                self.shape(rows::names(first.payload()).map_err(refused)?).await.map_err(|failure| {
                    // A map's pairs all have the same names, but one JSON object can have a stray one.
                    let is_stray = first.content() != Content::Fields
                        && ["42703", "42883"].iter().any(|code| failure.message.starts_with(code));
                    if is_stray { refused(failure.message) } else { failure }
                })?;
            let count = if shape.is_bulk {
                self.copy(&shape, messages).await
            } else {
                self.execute(&shape, messages).await
            }?;
            messages = &messages[count..];
        }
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
        _ = self.client.batch_execute("ROLLBACK").await;
        Err(failure)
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
        let claimed =
            self.client.query_one(&claim, &[&format!("{:032x}", mark.store), &mark.transport]).await;
        let number: i64 = claimed.and_then(|row| row.try_get(0)).map_err(sort)?;
        self.client.batch_execute("COMMIT").await.map_err(sort)?;
        let record =
            format!("UPDATE {table} SET batch = $3 WHERE store = $1 AND transport = $2 AND link = {link}");
        self.recording = Some(self.client.prepare(&record).await.map_err(sort)?);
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
