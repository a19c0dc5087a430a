//! The table in which each batch's number is committed along with its rows.

use tokio_postgres::Client;
use tokio_postgres::types::Type;
use towline_connector::{BatchMark, Failure, FailureKind};

use crate::errors::to_failure;

pub(crate) const NO_STATE_TABLE: &str =
    "let the user create and change the `state_table`, or set `exactly_once: false`";

const COLUMNS: &str =
    "store text, transport text, batch bigint NOT NULL, link bigint NOT NULL, PRIMARY KEY (store, transport)";

/// Asks the server whether a condition holds, with `name` as its `$1`.
pub(crate) async fn holds(client: &Client, condition: &str, name: &str) -> Result<bool, Failure> {
    let query = format!("SELECT coalesce({condition}, false)");
    let row = client.query_typed_one(&query, &[(&name, Type::TEXT)]).await;
    row.and_then(|row| row.try_get(0)).map_err(to_failure)
}

pub(crate) async fn exists(client: &Client, table: &str) -> Result<bool, Failure> {
    holds(client, "to_regclass($1) IS NOT NULL", table).await
}

pub(crate) async fn create_if_missing(client: &Client, table: &str) -> Result<(), Failure> {
    if exists(client, table).await? {
        return Ok(());
    }
    match client.batch_execute(&format!("CREATE TABLE IF NOT EXISTS {table} ({COLUMNS})")).await {
        // Another transport may have made it at the same moment.
        Err(error) if !exists(client, table).await? => Err(to_failure(error).hint(NO_STATE_TABLE)),
        _ => Ok(()),
    }
}

/// One link's hold on its transport's row. It lasts until a later link claims that row.
pub(crate) struct Claim {
    /// The statement that records a batch, with the link's random token in it.
    update: String,
}

impl Claim {
    /// Claims the row, and gives the number of its last batch. This waits out an earlier link's transaction, and the fresh
    /// token stops any that is still on its way.
    pub async fn take(client: &Client, table: &str, mark: &BatchMark) -> Result<(Self, u64), Failure> {
        let link = fastrand::i64(0..);
        let claim = format!(
            "INSERT INTO {table} (store, transport, batch, link) VALUES ($1, $2, 0, {link}) \
             ON CONFLICT (store, transport) DO UPDATE SET link = {link} RETURNING batch"
        );
        let store = store_id(mark);
        let row =
            client.query_typed_one(&claim, &[(&store, Type::TEXT), (&mark.transport, Type::TEXT)]).await;
        let number: i64 = row.and_then(|row| row.try_get(0)).map_err(to_failure)?;
        let update =
            format!("UPDATE {table} SET batch = $3 WHERE store = $1 AND transport = $2 AND link = {link}");
        Ok((Self { update }, number as u64))
    }

    /// Records a batch's number in the open transaction.
    pub async fn record(&self, client: &Client, mark: &BatchMark) -> Result<(), Failure> {
        let store = store_id(mark);
        let number = mark.stamp.unit.number as i64;
        let changed = client
            .execute_typed(
                &self.update,
                &[(&store, Type::TEXT), (&mark.transport, Type::TEXT), (&number, Type::INT8)],
            )
            .await;
        if changed.map_err(to_failure)? != 1 {
            let problem = "another connection has taken over this transport's record";
            return Err(Failure::new(FailureKind::LinkDown, problem));
        }
        Ok(())
    }
}

fn store_id(mark: &BatchMark) -> String {
    format!("{:032x}", mark.store)
}
