//! Writes the rows of one transaction. Each run of messages with the same names takes one COPY or one statement.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::FuturesOrdered;
use futures_util::{SinkExt, TryStreamExt};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};
use towline_connector::{Content, Failure, FailureKind, Message, Unfit};

use crate::errors::{copy_start_failure, is_unknown_name, refusal, row_failure, to_failure};
use crate::rows::{self, TextValue};
use crate::shape::{Method, Shape};
use crate::sql::{Action, Operation};

/// A COPY is sent in pieces of this size, so that the server starts on one while the next is being made.
const COPY_PIECE_BYTES: usize = 16 * 1024;
const MAX_SHAPES: usize = 100;

/// The shapes that a link has looked up, by their names.
pub(crate) type Shapes = HashMap<Vec<String>, Arc<Shape>>;

/// A shape that is ready to be written.
pub(crate) struct Prepared {
    shape: Arc<Shape>,
    /// Missing under [`Method::Unnamed`].
    statement: Option<Statement>,
}

pub(crate) struct RowWriter<'a> {
    client: &'a Client,
    action: &'a Action,
    shapes: &'a mut Shapes,
    /// This transaction's prepared statements, by their text. Dropping one closes it.
    statements: HashMap<String, Statement>,
}

impl<'a> RowWriter<'a> {
    pub fn new(client: &'a Client, action: &'a Action, shapes: &'a mut Shapes) -> Self {
        Self { client, action, shapes, statements: HashMap::new() }
    }

    /// Gets ready to write messages that have the same names as `message`.
    pub async fn prepare(&mut self, message: &Message) -> Result<Prepared, Failure> {
        let shape = self.shape_of(message).await?;
        if shape.method == Method::Unnamed {
            return Ok(Prepared { shape, statement: None });
        }
        if let Some(statement) = self.statements.get(&shape.statement).cloned() {
            return Ok(Prepared { shape, statement: Some(statement) });
        }
        let statement = self.client.prepare(&shape.statement).await.map_err(to_failure)?;
        if statement.params().iter().any(|kind| Type::from_oid(kind.oid()).is_none()) {
            // The library has prepared a statement of its own to look the type up, which ends only with the connection.
            return Err(Failure::new(FailureKind::LinkDown, "a column's type has changed"));
        }
        self.statements.insert(shape.statement.clone(), statement.clone());
        Ok(Prepared { shape, statement: Some(statement) })
    }

    async fn shape_of(&mut self, message: &Message) -> Result<Arc<Shape>, Failure> {
        let names = rows::names(message.payload())?;
        if let Some(shape) = self.shapes.get(&names) {
            return Ok(shape.clone());
        }
        let shape =
            Shape::describe(self.client, self.action, names.clone(), unknown_name_means(message)).await?;
        if self.shapes.len() >= MAX_SHAPES {
            self.shapes.clear();
            self.statements.clear();
        }
        let shape = Arc::new(shape);
        self.shapes.insert(names, shape.clone());
        Ok(shape)
    }

    /// Writes the first messages that have this shape, and gives how many they are.
    pub async fn write(&self, prepared: &Prepared, messages: &[Message]) -> Result<usize, Failure> {
        let Prepared { shape, statement } = prepared;
        match statement {
            Some(statement) if shape.method == Method::Copy => self.copy(shape, statement, messages).await,
            _ => self.execute(shape, statement.as_ref(), messages).await,
        }
    }

    async fn copy(
        &self,
        shape: &Shape,
        statement: &Statement,
        messages: &[Message],
    ) -> Result<usize, Failure> {
        let sink = self.client.copy_in::<_, Bytes>(statement).await;
        let mut sink = pin!(sink.map_err(copy_start_failure)?);
        let mut piece = Vec::with_capacity(2 * COPY_PIECE_BYTES);
        let mut count = 0;
        for message in messages {
            let start = piece.len();
            let write = |value: Option<&str>| rows::write_for_copy(value, &mut piece);
            if !rows::values(message.payload(), &shape.names, &shape.conversions, write)? {
                piece.truncate(start);
                break;
            }
            // The tab after the last value becomes the end of the line.
            piece.pop();
            piece.push(b'\n');
            count += 1;
            if piece.len() >= COPY_PIECE_BYTES {
                let full = std::mem::replace(&mut piece, Vec::with_capacity(2 * COPY_PIECE_BYTES));
                sink.send(full.into()).await.map_err(to_failure)?;
                tokio::task::yield_now().await;
            }
        }
        sink.feed(piece.into()).await.map_err(to_failure)?;
        sink.finish().await.map_err(row_failure)?;
        Ok(count)
    }

    /// Runs the statement for each message. The runs are sent in order, without waiting for each other.
    async fn execute(
        &self,
        shape: &Shape,
        statement: Option<&Statement>,
        messages: &[Message],
    ) -> Result<usize, Failure> {
        let mut running = FuturesOrdered::new();
        for message in messages {
            let mut values = Vec::with_capacity(shape.names.len());
            let keep = |value: Option<&str>| values.push(TextValue::new(value));
            if !rows::values(message.payload(), &shape.names, &shape.conversions, keep)? {
                break;
            }
            running.push_back(async move {
                if let Some(statement) = statement {
                    return self.client.execute_raw(statement, values).await;
                }
                let untyped = values.iter().map(|value| (value as &(dyn ToSql + Sync), Type::UNKNOWN));
                let untyped = Vec::from_iter(untyped);
                self.client.execute_typed(&shape.statement, &untyped).await
            });
        }
        let changed: Vec<u64> = running.try_collect().await.map_err(|error| {
            if is_unknown_name(&error) && unknown_name_means(&messages[0]) == FailureKind::Refused {
                return refusal(to_failure(error));
            }
            row_failure(error)
        })?;
        if matches!(self.action, Action::Table { operation: Operation::Update, .. }) && changed.contains(&0) {
            return Err(Unfit::new("no row has its key").into());
        }
        Ok(changed.len())
    }
}

/// A map's pairs all have the same names, so an unknown one is the configuration's fault. A JSON object can have a stray
/// one, which is that message's own.
fn unknown_name_means(message: &Message) -> FailureKind {
    if message.content() == Content::Fields { FailureKind::Misconfigured } else { FailureKind::Refused }
}
