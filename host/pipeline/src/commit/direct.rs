//! Delivers a submission while its caller waits, for a transport with store and forward off.

use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::{Accepted, FailureKind, Rejection, RejectionKind};
use towline_delivery::Undelivered;
use towline_mapping_log::{Attempt, Fate};
use towline_store::{Message, Store, Transaction};

use super::keys::Outcome;
use super::{Commit, FileProgress, MapEffects, MessageSource};
use crate::routing::Route;

struct DirectDelivery {
    store: Arc<Store>,
    commit: Commit,
    route: Arc<Route>,
    messages: Vec<Message>,
    /// How many of the first messages an earlier attempt with the same key has delivered.
    skipped: usize,
}

pub(super) async fn deliver(store: Arc<Store>, mut commit: Commit) -> Result<Accepted, Rejection> {
    let mut writes = commit.writes.iter().filter(|write| !write.messages.is_empty());
    let only = writes.next().filter(|_| writes.next().is_none());
    let Some((route, messages)) =
        only.and_then(|write| Some((write.route.clone()?, write.messages.unqueued())))
    else {
        let problem =
            "these events are for several transports, and one has store and forward off; send them apart";
        return Err(Rejection::new(RejectionKind::Invalid, problem));
    };
    // A destination may see a message whose delivery fails, is abandoned or ends in a crash. So its `$sequence` is synced
    // before it goes, and `on_change` no longer knows what the destination has.
    if let Some(MapEffects { map, states, .. }) = &mut commit.map_effects
        && let Err(error) = states.sync_in_doubt(&map.converter, &store).await
    {
        commit.count_rejected_for_now(&store);
        return Err(Rejection::unavailable(error));
    }
    commit.write_logs();
    let earlier = commit.key.as_mut().and_then(|key| key.earlier.take());
    let skipped =
        earlier.as_ref().map_or(0, |earlier| delivered_before(earlier, &commit).min(messages.len()));
    let mut outcome = earlier.map_or_else(|| commit.accepted.clone().into(), |earlier| *earlier);
    let mut delivery = DirectDelivery { store, commit, route, messages, skipped };
    delivery
        .log_withdrawn(&delivery.messages[..skipped], "an earlier request with the same key delivered it");
    match delivery.send(&mut outcome).await {
        Ok(()) => delivery.finish(outcome).await,
        Err(undelivered) => {
            if undelivered.delivered > skipped {
                delivery.save_progress(outcome, undelivered.delivered).await;
            }
            Err(delivery.give_up(undelivered))
        }
    }
}

/// The messages have arrived, whether or not this record of it can be kept.
async fn record_delivery(commit: &mut Commit, transaction: Transaction, store: &Store) {
    match &mut commit.map_effects {
        Some(effects) => effects.states.keep_delivered(transaction, store).await,
        None => _ = store.commit(transaction).await,
    }
}

/// The index of the first message that came of this event, or of a later one.
fn first_message_of(sources: &[MessageSource], event: usize) -> usize {
    sources.partition_point(|source| source.event < event)
}

/// How many of this attempt's messages an earlier attempt has delivered.
fn delivered_before(earlier: &Outcome, commit: &Commit) -> usize {
    match commit.map_effects.as_ref().zip(earlier.stopped_at) {
        Some((MapEffects { sources, .. }, (event, count))) => {
            (first_message_of(sources, event) + count).min(first_message_of(sources, event + 1))
        }
        None => earlier.delivered_part.unwrap_or(0),
    }
}

impl DirectDelivery {
    /// Delivers the messages that are not skipped, and adds their replies to `outcome`.
    /// A failure counts the skipped ones as delivered.
    async fn send(&self, outcome: &mut Outcome) -> Result<(), Undelivered> {
        let Self { route, messages, skipped, .. } = self;
        if *skipped == messages.len() {
            return Ok(());
        }
        let after = |earlier: usize, undelivered: Undelivered| Undelivered {
            delivered: earlier + undelivered.delivered,
            ..undelivered
        };
        let with_replies = self.commit.map_effects.as_ref().filter(|effects| {
            effects.sources.iter().any(|source| effects.map.converter.mappers[source.mapper].reply.is_some())
        });
        let Some(MapEffects { map, sources, .. }) = with_replies else {
            let sent = route.transport.deliver(messages[*skipped..].to_vec(), false).await;
            return sent.map(drop).map_err(|undelivered| after(*skipped, undelivered));
        };
        // Each request goes by itself, so that a failure loses none of the earlier replies.
        for (index, (message, source)) in messages.iter().zip(sources).enumerate().skip(*skipped) {
            let replies = route.transport.deliver(vec![message.clone()], true).await;
            for reply in replies.map_err(|undelivered| after(index, undelivered))? {
                match map.converter.mappers[source.mapper].outputs(reply).await {
                    Ok(outputs) => outcome.accepted.outputs.extend(outputs),
                    Err(rejection) => _ = outcome.bad_reply.get_or_insert(Box::new(rejection)),
                }
            }
        }
        Ok(())
    }

    /// Records that all messages have been delivered, and gives the caller's answer.
    async fn finish(self, mut outcome: Outcome) -> Result<Accepted, Rejection> {
        let Self { store, mut commit, skipped, .. } = self;
        outcome.accepted.delivered = true;
        outcome.delivered_part = None;
        outcome.stopped_at = None;
        let mut has_effects = false;
        if let Some(effects) = &mut commit.map_effects {
            // Other callers may have sent changes since the skipped messages went, so those say nothing of the present.
            if skipped > 0 {
                for state in effects.states.each() {
                    state.stay_in_doubt();
                }
            }
            effects.map.streak.end();
            has_effects = effects.states.has_changes() || effects.filtered.iter().any(|count| *count > 0);
        }
        if has_effects || commit.key.is_some() || commit.file.is_some() || !commit.values.is_empty() {
            let mut transaction = Transaction::default();
            commit.add_to(&mut transaction, &outcome);
            record_delivery(&mut commit, transaction, &store).await;
        }
        if let Some(key) = &commit.key {
            key.remember(outcome.clone());
        }
        outcome.answer()
    }

    /// Lets a retry with the same key, or of the same file, go on after the first `delivered` messages.
    async fn save_progress(&mut self, mut outcome: Outcome, delivered: usize) {
        outcome.delivered_part = Some(delivered);
        outcome.stopped_at = self.commit.map_effects.as_ref().and_then(|MapEffects { sources, .. }| {
            let event = sources.get(delivered)?.event;
            Some((event, delivered - first_message_of(sources, event)))
        });
        let mut transaction = Transaction::default();
        if let Some(file) = &self.commit.file
            && let Some((event, _)) = outcome.stopped_at
        {
            FileProgress { to: file.from + event as u64, ..file.clone() }.add_to(&mut transaction);
            // The file goes on from that event, so `previous` must have those before it.
            if let Some(MapEffects { map, states, .. }) = &mut self.commit.map_effects {
                for state in states.each() {
                    state.stay_in_doubt();
                    state.roll_back_from(event);
                }
                states.add_to(&map.converter, &mut transaction);
            }
        } else if let Some(effects) = &mut self.commit.map_effects {
            // A retry maps all of the events again, and must make the same messages of them.
            effects.states.roll_back();
        }
        if let Some(key) = &self.commit.key {
            key.add_to(&mut transaction, &outcome);
            key.remember(outcome);
        }
        record_delivery(&mut self.commit, transaction, &self.store).await;
    }

    fn give_up(&self, undelivered: Undelivered) -> Rejection {
        let Undelivered { delivered, failure } = undelivered;
        let rest = &self.messages[delivered..];
        let is_final = failure.kind == FailureKind::Refused;
        if is_final || !self.commit.comes_again() {
            let mut transaction = Transaction::default();
            transaction.count_refused(self.route.queue, rest.len() as u64);
            self.store.commit_later(transaction);
        }
        self.log_withdrawn(rest, &failure.message);
        let kind = if is_final { RejectionKind::Invalid } else { RejectionKind::Unavailable };
        let doubt = if failure.kind == FailureKind::InDoubt { ", and more may have arrived" } else { "" };
        let total = self.messages.len();
        Rejection::new(
            kind,
            format!("transport {} delivered {delivered} of {total}{doubt}: {failure}", self.route.name),
        )
    }

    fn log_withdrawn(&self, messages: &[Message], detail: &str) {
        if let Some(log) = self.route.log.as_ref().filter(|_| !messages.is_empty()) {
            let ids = messages.iter().map(Message::id).collect();
            log.record(&Attempt { ids: &ids, fate: Fate::Withdrawn, detail }, Timestamp::now());
        }
    }
}
