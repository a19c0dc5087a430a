//! Shows, counts and purges the messages that a search finds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use towline_connector::Rejection;
use towline_mapping_log::Fate;
use towline_pipeline::Pipeline;
use towline_store::{Bookmark, Message, Reason, Transaction};

use super::{Search, log_removed};
use crate::read_blocking;
use crate::view::{MessageView, Page};

/// How many messages a filter chose.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chosen {
    /// Their number.
    pub messages: u64,
    /// Where the queue ended then. A purge that is given this spares what has come since.
    pub end: Bookmark,
}

/// Gives a [`Page`]. What is under lease is hidden, as in IBM MQ, but a transport's batch in flight is shown.
pub async fn browse(search: Search) -> Result<Box<RawValue>, Rejection> {
    let is_temporary = search.target.is_some();
    let with_claimed = search.is_transport;
    let render = move |messages: &[Message], next| {
        let messages = messages.iter().map(|message| MessageView::browsed(message, is_temporary)).collect();
        to_raw_value(&Page { lease: None, next, messages })
    };
    search.page(with_claimed, render).await
}

pub async fn count(search: Search) -> Result<Chosen, Rejection> {
    read_blocking(move || {
        let mut messages = 0;
        search.store.reader().peek(search.queue, search.after, true, |at, message| {
            messages += u64::from(search.matches(at, message));
            messages < search.left
        })?;
        Ok(Chosen { messages, end: search.end })
    })
    .await
}

pub async fn purge(pipeline: &Pipeline, mut search: Search, end: Option<Bookmark>) -> Result<u64, Rejection> {
    search.end = end.unwrap_or(search.end);
    let mut purged = 0;
    loop {
        let batch = search.claim_alike(u64::MAX, |_| ()).await?;
        if batch.is_empty() {
            return Ok(purged);
        }
        let ids = batch.ids();
        let count = batch.len() as u64;
        search.advance(batch.positions());
        let mut transaction = Transaction::default();
        transaction.remove(batch, Reason::Purged);
        let committed = pipeline.store().commit(transaction).await;
        committed
            .map_err(|error| Rejection::unavailable(format!("{purged} were purged, and then {error}")))?;
        purged += count;
        log_removed(pipeline, search.queue, &ids, Fate::Purged, Timestamp::now());
    }
}
