//! Moves a refused message to the backout queue, or failing that to the dead-letter queue.

use std::sync::Arc;

use jiff::Timestamp;
use towline_queue::{Draft, IdRuns, Message, Messages, QueueId, Reader, Reason, Store, Transaction};

use super::TransportSpec;
use crate::DEAD_LETTER_QUEUE;
use crate::engine::Poison;

fn shelters(spec: &TransportSpec) -> [&str; 2] {
    [&spec.rules.backout.queue, DEAD_LETTER_QUEUE]
}

/// The message as a dead letter: under the same id, with where, when and why, and with no expiry.
fn dead_letter(spec: &TransportSpec, message: &Message, priority: u8, reason: &str) -> Messages {
    let mut attributes = message.attributes();
    let story =
        [("origin", spec.name.clone()), ("time", Timestamp::now().to_string()), ("reason", reason.into())];
    attributes.headers.extend(story.map(|(name, value)| (format!("dead-letter-{name}"), value)));
    let draft = Draft::new(message.id(), message.event_time_us(), message.content());
    let mut messages = Messages::default();
    messages.push(&Draft { priority, attributes: Some(&attributes), ..draft }, message.payload());
    messages
}

pub(super) fn has_room(spec: &TransportSpec, store: &Store, message: &Message, reason: &str) -> bool {
    let size = dead_letter(spec, message, 0, reason).stored_size();
    shelters(spec).iter().any(|name| store.has_room(QueueId::of(name), size))
}

/// Gives the message's id and its new queue, or nothing if it has left meanwhile.
pub(super) async fn move_aside<'a>(
    spec: &'a TransportSpec,
    store: &Store,
    reader: &mut Reader,
    poison: &Poison,
) -> Result<Option<(IdRuns, &'a str)>, String> {
    let mut obstacle = String::new();
    for name in shelters(spec) {
        let batch = reader.claim_at(spec.queue, poison.position).map_err(|error| error.to_string())?;
        let Some(message) = batch.messages().first() else { return Ok(None) };
        let (ids, letter) =
            (batch.ids(), dead_letter(spec, message, poison.position.priority, &poison.reason));
        let mut change = Transaction::default();
        change.remove(batch, Reason::DeadLettered).append(QueueId::of(name), Arc::new(letter));
        match store.commit(change).await {
            Ok(()) => return Ok(Some((ids, name))),
            Err(error) => obstacle = error.to_string(),
        }
    }
    Err(obstacle)
}
