//! A link, on which each batch is one transaction.
//!
//! A pooler may give each transaction another server connection, and share that with other clients. So nothing
//! outlasts a transaction: settings are local, and a prepared statement is closed before the commit.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Client;
use towline_connector::{
    Batch, BatchMark, Confirmation, ExactlyOnce, Failure, FailureKind, LastCommit, Link, Probe, Trace,
    UnitOfWork, async_trait,
};

use crate::database::{Connection, Database};
use crate::errors::{commit_failure, to_failure};
use crate::state_table::{self, Claim};
use crate::validate;
use crate::writer::{RowWriter, Shapes};

pub(crate) struct PostgresLink {
    database: Arc<Database>,
    connection: Connection,
    shapes: Shapes,
    /// Set under `exactly_once`, once the node has asked for the last commit.
    claim: Option<Claim>,
}

impl PostgresLink {
    pub fn new(database: Arc<Database>, connection: Connection) -> Self {
        Self { database, connection, shapes: Shapes::new(), claim: None }
    }

    async fn transact(&mut self, batch: &Batch<'_>) -> Result<(), Failure> {
        let client = &self.connection.client;
        let mut messages = batch.messages();
        let Some(first) = messages.first() else { return Ok(()) };
        let record = async {
            match &self.claim {
                Some(claim) => claim.record(client, batch.mark).await,
                None => Ok(()),
            }
        };
        let begun = async { tokio::try_join!(biased; begin(client, batch.time_limit), record) };
        let mut writer = RowWriter::new(client, &self.database.action, &mut self.shapes);
        // These share a round trip. Both run to their end, since an abandoned statement would never be closed.
        let (begun, prepared) = tokio::join!(biased; begun, writer.prepare(first));
        begun.map_err(Failure::before_sending)?;
        let mut prepared = prepared?;
        loop {
            let count = writer.write(&prepared, messages).await?;
            messages = &messages[count..];
            let Some(next) = messages.first() else { break };
            prepared = writer.prepare(next).await?;
        }
        // Dropping these closes the prepared statements.
        drop(prepared);
        drop(writer);
        client.batch_execute("COMMIT").await.map_err(commit_failure)
    }
}

/// Begins a transaction. Its time limits keep a lost link from holding its locks, and its commit will be on disk before it
/// is confirmed.
async fn begin(client: &Client, time_limit: Duration) -> Result<(), Failure> {
    let milliseconds = (time_limit.as_millis() * 4 / 5).clamp(1, i32::MAX as u128);
    let statements = format!(
        "BEGIN; SET LOCAL statement_timeout = {milliseconds}; \
         SET LOCAL idle_in_transaction_session_timeout = {milliseconds}; \
         SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
    );
    client.batch_execute(&statements).await.map_err(to_failure)
}

#[async_trait]
impl Link for PostgresLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let Err(failure) = self.transact(batch).await else { return Ok(Confirmation::new("committed")) };
        // The table may have been changed.
        self.shapes.clear();
        // A link that has ended is closed with its transaction open, so that a pooler drops the server's end too.
        if failure.kind != FailureKind::LinkDown && !failure.ends_link {
            _ = self.connection.client.batch_execute("ROLLBACK").await;
        }
        Err(failure)
    }

    async fn probe(&mut self, probe: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        validate::probe(&self.connection.client, &self.database, probe.maps, trace).await
    }

    fn exactly_once(&mut self) -> Option<&mut dyn ExactlyOnce> {
        if self.database.state_table.is_some() { Some(self) } else { None }
    }
}

#[async_trait]
impl ExactlyOnce for PostgresLink {
    async fn last_commit(&mut self, mark: &BatchMark, time_limit: Duration) -> Result<LastCommit, Failure> {
        let client = &self.connection.client;
        let table = self.database.state_table.as_deref().unwrap_or_default();
        state_table::create_if_missing(client, table).await?;
        begin(client, time_limit).await?;
        let (claim, number) = Claim::take(client, table, mark).await?;
        client.batch_execute("COMMIT").await.map_err(to_failure)?;
        self.claim = Some(claim);
        Ok(LastCommit { receiver_store: 0, keeps_ids: false, unit: UnitOfWork { number, id: 0 } })
    }
}
