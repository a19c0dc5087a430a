//! Takes all of a query's rows, and marks or deletes each once it is synced.
//!
//! The position lists the rows that are synced but perhaps not marked, so that after a crash they are only marked.

use std::collections::{HashSet, VecDeque};

use tokio::time::sleep;
use towline_connector::{Failure, FailureKind, Position, Received, SourceContext, Subscription, async_trait};

use super::Poll;
use super::session::{Fetched, Session};

const PAGE_ROWS: usize = 1000;

/// A row's key and hash.
type RowId = (String, String);

pub(super) struct Outbox {
    session: Session,
    then: String,
    context: SourceContext,
    /// The rows that the stored position lists.
    unmarked: Vec<RowId>,
    pending: VecDeque<RowId>,
    /// True if the position is from an earlier connection, so that its keys may have been given to other rows since.
    has_resumed: bool,
    is_idle: bool,
}

impl Outbox {
    pub async fn resume(session: Session, then: String, context: SourceContext) -> Self {
        let stored = context.position(&session.poll.key).await;
        let unmarked = stored.and_then(|stored| serde_json::from_slice(&stored).ok()).unwrap_or_default();
        Self { session, then, context, unmarked, pending: VecDeque::new(), has_resumed: true, is_idle: false }
    }

    fn position<'a>(&self, rows: impl Iterator<Item = &'a RowId>) -> Position {
        let value = serde_json::to_vec(&Vec::from_iter(rows)).unwrap_or_default();
        Position { key: self.session.poll.key.clone(), value }
    }

    /// Runs `then` for the synced rows. It is undone if they stay in the query, since they would be taken over and over.
    async fn mark(&mut self) -> Result<(), Failure> {
        let Poll { rows, cursor, .. } = &*self.session.poll;
        let among_them = format!("{cursor} = any($1)");
        if self.has_resumed {
            let there = self.session.fetch(&among_them, &[&array(&self.unmarked)], 2 * PAGE_ROWS).await?;
            let there: HashSet<RowId> = there.into_iter().map(|row| (row.cursor, row.hash)).collect();
            self.unmarked.retain(|row| there.contains(row));
        }
        let keys = array(&self.unmarked);
        self.session.query("begin", &[]).await?;
        self.session.query(&self.then, &[&keys]).await?;
        if self.session.finds(&format!("select from {rows} where {among_them}"), &[&keys]).await? {
            let failure = Failure::new(
                FailureKind::Misconfigured,
                "`query` still gives the rows that `then` has marked",
            );
            return Err(
                failure.hint("`query` needs a condition that leaves them out, such as `where not sent`")
            );
        }
        self.session.query("commit", &[]).await?;
        self.unmarked.clear();
        self.context.save_position(self.position(self.unmarked.iter())).await
    }

    async fn next_page(&self) -> Result<Vec<Fetched>, Failure> {
        // One row more shows whether the last key is unique.
        let condition = format!("{} is not null", self.session.poll.cursor);
        let mut rows = self.session.fetch(&condition, &[], PAGE_ROWS + 1).await?;
        if let Some(pair) = rows.windows(2).find(|pair| pair[0].cursor == pair[1].cursor) {
            let problem = format!(
                "two rows have the cursor {}, so `then` could mark one that is not taken",
                pair[0].cursor
            );
            return Err(
                Failure::new(FailureKind::Misconfigured, problem).hint("`cursor` must name a unique column")
            );
        }
        rows.truncate(PAGE_ROWS);
        Ok(rows)
    }
}

/// The rows' keys, as PostgreSQL writes an array.
fn array(rows: &[RowId]) -> String {
    let quoted = |(key, _): &RowId| format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
    format!("{{{}}}", rows.iter().map(quoted).collect::<Vec<_>>().join(","))
}

#[async_trait]
impl Subscription for Outbox {
    async fn receive(&mut self) -> Result<Received, Failure> {
        if !self.unmarked.is_empty() {
            self.mark().await?;
        }
        self.has_resumed = false;
        if self.is_idle {
            self.session.report_nulls(&self.context).await?;
            sleep(self.session.poll.every).await;
        }
        let rows = self.next_page().await?;
        self.is_idle = rows.len() < PAGE_ROWS;
        let (pending, records) = rows.into_iter().map(|row| ((row.cursor, row.hash), row.record)).unzip();
        self.pending = pending;
        Ok(Received::Records(records))
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        Some(self.position(self.unmarked.iter().chain(self.pending.iter().take(count))))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.unmarked.extend(self.pending.drain(..count));
        if self.pending.is_empty() { self.mark().await } else { Ok(()) }
    }
}
