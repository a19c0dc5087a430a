//! Shows, counts and purges the messages that a search finds.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use towline_connector::Rejection;
use towline_mapping_log::Fate;
use towline_pipeline::Pipeline;
use towline_store::{Bookmark, Message, Reason, Transaction};

use super::reasons::{Groups, ReasonGroup, group_of};
use super::{LastRetry, Search, log_removed, origins_of};
use crate::read_blocking;
use crate::view::{MessageView, Page};

/// How many messages a filter chose.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Chosen {
    /// Their number.
    pub messages: u64,
    /// How many of them the node's latest retry had sent again.
    pub failed_again: u64,
    /// The 20 commonest reasons of the dead letters among them.
    pub reasons: Vec<ReasonGroup>,
    /// How many others are left out only because no mapping log says which map made them.
    pub unlogged: u64,
    /// Where the queue ended then. A retry or a purge that is given this spares what has come since.
    #[schemars(with = "Vec<u64>")]
    pub end: Bookmark,
}

/// Gives a [`Page`]. What is under lease is hidden, as in IBM MQ, but a transport's batch in flight is shown.
pub async fn browse(search: Search, last_retry: LastRetry) -> Result<Box<RawValue>, Rejection> {
    let is_temporary = search.target.is_some();
    let with_claimed = search.is_transport;
    let render = move |messages: &[Message], next| {
        let view = |message| {
            let mut view = MessageView::browsed(message, is_temporary);
            if let Some(letter) = &mut view.dead_letter {
                letter.failed_again = last_retry.has(message.id());
            }
            view
        };
        to_raw_value(&Page { lease: None, next, messages: messages.iter().map(view).collect() })
    };
    search.page(with_claimed, render).await
}

pub async fn count(search: Search, last_retry: LastRetry) -> Result<Chosen, Rejection> {
    read_blocking(move || {
        let mut messages = 0;
        let mut failed_again = 0;
        let mut groups = Groups::default();
        search.store.reader().peek(search.queue, search.after, true, |at, message| {
            if search.matches(at, message) {
                messages += 1;
                if let Some(group) = group_of(&message.attributes().headers) {
                    groups.add(group);
                    failed_again += u64::from(last_retry.has(message.id()));
                }
            }
            messages < search.left
        })?;
        Ok(Chosen {
            messages,
            failed_again,
            reasons: groups.largest(),
            unlogged: search.unlogged,
            end: search.end,
        })
    })
    .await
}

pub async fn purge(pipeline: &Pipeline, mut search: Search) -> Result<u64, Rejection> {
    let mut purged = 0;
    loop {
        let batch = search.claim_alike(u64::MAX, |_| ()).await?;
        if batch.is_empty() {
            return Ok(purged);
        }
        let ids = batch.ids();
        let origins = origins_of(&batch);
        let count = batch.len() as u64;
        search.advance(batch.positions());
        let mut transaction = Transaction::default();
        transaction.remove(batch, Reason::Purged);
        let committed = pipeline.store().commit(transaction).await;
        committed
            .map_err(|error| Rejection::unavailable(format!("{purged} were purged, and then {error}")))?;
        purged += count;
        for (queue, ids) in origins.into_iter().chain([(search.queue, ids)]) {
            log_removed(pipeline, queue, &ids, Fate::Purged, Timestamp::now());
        }
    }
}
